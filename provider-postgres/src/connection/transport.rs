//! The end of a connection that the session layer calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use jms_core::backend::refusals::gone;
use jms_core::backend::{Answer, Command, Opaque, Reply, Responder, Transport};
use jms_core::{Error, ErrorKind};
use tokio::sync::mpsc::UnboundedSender;
use uuid::Uuid;

use super::Event;
use crate::joining::Store;
use crate::process::Process;

pub(super) struct PostgresTransport {
    /// The session layer's windows bound what waits in it.
    mailbox: UnboundedSender<Event>,
    process: Arc<Process>,
    store: Arc<Store>,
    is_closed: AtomicBool,
}

impl PostgresTransport {
    pub(super) fn new(
        mailbox: UnboundedSender<Event>,
        process: Arc<Process>,
        sender: Uuid,
    ) -> Self {
        let store = Arc::new(Store::of(&process, sender));
        Self { mailbox, process, store, is_closed: AtomicBool::new(false) }
    }
}

impl Transport for PostgresTransport {
    fn call(&self, command: Command) -> Answer {
        let is_close = matches!(command, Command::Close);
        if self.is_closed.fetch_or(is_close, SeqCst) {
            return match command {
                Command::Close | Command::CloseSession { .. } | Command::Detach { .. } => {
                    self.once_closed()
                }
                _ => Answer::Now(Err(gone("connection"))),
            };
        }
        let (responder, pending) = Responder::pair();
        if self.process.has_ended()
            || self.mailbox.send(Event::Command(command, responder)).is_err()
        {
            let description = "the connection to PostgreSQL has broken; connect again";
            return Answer::Now(Err(Error::new(ErrorKind::ConnectionLost, description)));
        }
        Answer::Later(pending)
    }

    fn wall_clock(&self) -> u64 {
        self.process.now()
    }

    fn database(&self) -> Option<Opaque> {
        Some(self.store.clone())
    }
}

impl PostgresTransport {
    /// The task drops what comes after the first close when it has finished that.
    fn once_closed(&self) -> Answer {
        let ((inner, dropped), (responder, pending)) = (Responder::pair(), Responder::pair());
        dropped.on_reply(|_| responder.respond(Ok(Reply::Done)));
        drop(self.mailbox.send(Event::Command(Command::Close, inner)));
        Answer::Later(pending)
    }
}
