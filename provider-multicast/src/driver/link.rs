//! A connection's link to the peer in this process.

use std::sync::Arc;
use std::task::{Poll, Waker};

use jms_core::Envelope;
use jms_core::backend::{Answer, Command, ConsumerId, Link, SessionId, TakeShortcut};
use jms_engine::LinkId;
use parking_lot::Mutex;

use super::{Running, Shared};
use crate::dispatcher::Tap;
use crate::wire::ConnectionNo;

pub(crate) struct PeerLink {
    number: ConnectionNo,
    engine_link: LinkId,
    shared: Arc<Shared>,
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
        Self { number, engine_link, shared, ownership }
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
        self.shared.try_send(self.engine_link, session, envelope)
    }

    fn take_shortcut(&self, consumer: ConsumerId) -> Option<Box<dyn TakeShortcut>> {
        let (connection, shared) = (self.number, self.shared.clone());
        Some(Box::new(Shortcut { connection, consumer, shared, tap: Arc::default() }))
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
    consumer: ConsumerId,
    shared: Arc<Shared>,
    tap: Arc<Tap>,
}

impl TakeShortcut for Shortcut {
    fn try_take(&mut self, waker: Option<&Waker>) -> Poll<Option<Envelope>> {
        let Self { connection, consumer, shared, tap } = self;
        tap.try_take(waker).unwrap_or_else(|| {
            shared.state.lock().dispatcher.open_tap_and_take(*connection, *consumer, tap, waker)
        })
    }
}
