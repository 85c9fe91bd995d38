//! A provider whose links refuse what is not listed.

use std::sync::Arc;

use jms_core::backend::{
    Answer, Backend, Backups, Command, EventSink, Hello, Link, Outgoing, Provider, ProviderUrl,
};
use jms_core::{Metadata, Policies, Result, async_trait};

use super::Guard;

pub(in crate::directory) struct StrictProvider<'a> {
    pub(in crate::directory) inner: &'a dyn Provider,
    pub(in crate::directory) guard: Guard,
}

#[async_trait]
impl Provider for StrictProvider<'_> {
    fn schemes(&self) -> &[&str] {
        self.inner.schemes()
    }

    async fn open(&self, url: ProviderUrl, policies: Policies) -> Result<Arc<dyn Backend>> {
        let inner = self.inner.open(url, policies).await?;
        Ok(Arc::new(StrictBackend { inner, guard: self.guard.clone() }))
    }
}

struct StrictBackend {
    inner: Arc<dyn Backend>,
    guard: Guard,
}

#[async_trait]
impl Backend for StrictBackend {
    async fn connect(&self, hello: Hello, events: EventSink) -> Result<(Arc<dyn Link>, Metadata)> {
        let (inner, metadata) = self.inner.connect(hello, events).await?;
        Ok((Arc::new(StrictLink { inner, guard: self.guard.clone() }), metadata))
    }

    fn backups(&self) -> Option<Arc<dyn Backups>> {
        self.inner.backups()
    }

    async fn close(&self) -> Result<()> {
        self.inner.close().await
    }
}

struct StrictLink {
    inner: Arc<dyn Link>,
    guard: Guard,
}

impl StrictLink {
    fn check(&self, command: &Command) -> Result<()> {
        let check_send = |send: &Outgoing| self.guard.check(&send.envelope.headers().destination);
        match command {
            Command::Send { outgoing, .. } => check_send(outgoing),
            Command::Commit(commit) => commit.sends.iter().try_for_each(check_send),
            Command::Attach(attach) => self.guard.check(&attach.destination),
            Command::Browse(browse) => self.guard.check(&browse.queue),
            Command::Administer(request) => {
                request.destinations().try_for_each(|destination| self.guard.check(destination))
            }
            _ => Ok(()),
        }
    }
}

impl Link for StrictLink {
    fn call(&self, command: Command) -> Answer {
        let Err(refusal) = self.check(&command) else { return self.inner.call(command) };
        if let Command::Commit(commit) = command {
            self.inner.call(commit.into_rollback());
        }
        Answer::Now(Err(refusal))
    }

    fn wall_clock(&self) -> u64 {
        self.inner.wall_clock()
    }

    fn is_in_process(&self) -> bool {
        self.inner.is_in_process()
    }

    fn interruptions(&self) -> u64 {
        self.inner.interruptions()
    }
}
