//! A connection's link to the peer in this process.

use std::sync::Arc;

use jms_core::backend::{Answer, Command, Link};
use parking_lot::Mutex;

use super::{Running, Shared};
use crate::wire::ConnectionNo;

pub(crate) struct PeerLink {
    number: ConnectionNo,
    shared: Arc<Shared>,
    /// Given up at the close, so that handles which are still around do not keep the peer running.
    ownership: Mutex<Ownership>,
}

enum Ownership {
    Owner(Arc<Running>),
    Released { was_last: bool },
}

impl PeerLink {
    pub(crate) fn new(peer: &Arc<Running>, number: ConnectionNo) -> Self {
        let (shared, ownership) = (peer.shared.clone(), Mutex::new(Ownership::Owner(peer.clone())));
        Self { number, shared, ownership }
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

    fn is_in_process(&self) -> bool {
        true
    }
}

impl Drop for PeerLink {
    fn drop(&mut self) {
        self.close();
    }
}
