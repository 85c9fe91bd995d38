//! A connection's link to the peer in this process.

use std::sync::Arc;
use std::task::{Poll, Waker};

use jms_core::Envelope;
use jms_core::backend::{Answer, Command, ConsumerId, Link, SessionId, TakeShortcut};
use jms_engine::{LinkId, Loan};
use parking_lot::Mutex;

use super::{Running, Shared};
use crate::dispatcher::LARGEST_MESSAGE_BYTES;
use crate::wire::ConnectionNo;

pub(crate) struct PeerLink {
    number: ConnectionNo,
    engine_link: LinkId,
    shared: Arc<Shared>,
    /// A keeper has to be told who sent each message, which takes a command.
    sends_directly: bool,
    /// Given up at the close, so that handles which are still around do not keep the peer running.
    ownership: Mutex<Ownership>,
}

enum Ownership {
    Owner(Arc<Running>),
    Released { was_last: bool },
}

impl PeerLink {
    pub(crate) fn new(peer: &Arc<Running>, number: ConnectionNo, engine_link: LinkId) -> Self {
        let (shared, ownership) = (peer.shared.clone(), Mutex::new(Ownership::Owner(peer.clone())));
        Self {
            number,
            engine_link,
            shared,
            sends_directly: peer.options.peer.via.is_none(),
            ownership,
        }
    }

    fn close(&self) -> Answer {
        let closed = self.shared.step(|dispatcher| dispatcher.command(self.number, Command::Close));
        let mut ownership = self.ownership.lock();
        let was_last =
            match std::mem::replace(&mut *ownership, Ownership::Released { was_last: false }) {
                Ownership::Owner(peer) => Arc::into_inner(peer).is_some(),
                Ownership::Released { was_last } => was_last,
            };
        *ownership = Ownership::Released { was_last };
        if was_last { self.shared.exit.answer() } else { closed }
    }
}

impl Link for PeerLink {
    fn call(&self, command: Command) -> Answer {
        match command {
            Command::Close => self.close(),
            command => self.shared.step(|dispatcher| dispatcher.command(self.number, command)),
        }
    }

    fn try_send(&self, session: SessionId, envelope: Envelope) -> Result<(), Envelope> {
        if !self.sends_directly || envelope.footprint() > LARGEST_MESSAGE_BYTES {
            return Err(envelope);
        }
        self.shared.try_send(self.engine_link, session, envelope)
    }

    fn take_shortcut(&self, consumer: ConsumerId) -> Option<Box<dyn TakeShortcut>> {
        let (connection, shared, loan) = (self.number, self.shared.clone(), Arc::default());
        Some(Box::new(Shortcut { connection, link: self.engine_link, consumer, shared, loan }))
    }

    fn is_in_process(&self) -> bool {
        true
    }
}

impl Drop for PeerLink {
    fn drop(&mut self) {
        self.close();
    }
}

struct Shortcut {
    connection: ConnectionNo,
    link: LinkId,
    consumer: ConsumerId,
    shared: Arc<Shared>,
    loan: Arc<Loan>,
}

impl TakeShortcut for Shortcut {
    fn try_take(&mut self, waker: Option<&Waker>) -> Poll<Option<Envelope>> {
        let Self { connection, link, consumer, shared, loan } = self;
        loan.try_take(waker).unwrap_or_else(|| {
            let dispatcher = &mut shared.state.lock().dispatcher;
            if !dispatcher.reads_only_here(*connection, *consumer) {
                return Poll::Ready(None);
            }
            dispatcher.shortcuts(0).lend_and_take(*link, *consumer, loan, waker)
        })
    }
}
