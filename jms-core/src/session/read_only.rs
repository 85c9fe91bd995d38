//! A backend for a URL with `read-only=true`, whose links only look.

use std::sync::Arc;

use async_trait::async_trait;

use super::lifecycle::illegal_state;
use crate::backend::{Administer, Answer, Backend, Backups, Command, EventSink, Hello, Link};
use crate::{Metadata, Result};

pub(super) struct ReadOnly<T: ?Sized>(pub(super) Arc<T>);

#[async_trait]
impl Backend for ReadOnly<dyn Backend> {
    async fn connect(&self, hello: Hello, events: EventSink) -> Result<(Arc<dyn Link>, Metadata)> {
        // To claim a client id would keep it from the service whose URL this is.
        let (link, metadata) = self.0.connect(Hello { client_id: None, ..hello }, events).await?;
        Ok((Arc::new(ReadOnly(link)), metadata))
    }

    fn backups(&self) -> Option<Arc<dyn Backups>> {
        self.0.backups()
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }
}

impl Link for ReadOnly<dyn Link> {
    fn call(&self, command: Command) -> Answer {
        if only_looks(&command) {
            return self.0.call(command);
        }
        Answer::Now(Err(illegal_state(
            "the connection is read-only; to send, receive or change anything, take read-only out \
             of its URL",
        )))
    }
}

fn only_looks(command: &Command) -> bool {
    match command {
        Command::OpenSession { .. }
        | Command::CloseSession { .. }
        | Command::Detach { .. }
        | Command::Browse(_)
        | Command::ReadRecords { .. }
        | Command::Close => true,
        Command::Administer(request) => match &**request {
            Administer::Stats { .. } | Administer::Settings => true,
            Administer::Sweep(sweep) => sweep.dry_run,
            _ => false,
        },
        _ => false,
    }
}
