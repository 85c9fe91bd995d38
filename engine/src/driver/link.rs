//! A link to a broker in this process.

use std::sync::Arc;

use jms_core::backend::{Answer, Command, Link};
use parking_lot::Mutex;

use super::Broker;
use super::shared::Shared;
use crate::LinkId;

pub(super) struct BrokerLink {
    id: LinkId,
    shared: Arc<Shared>,
    /// Given up at the close, so that handles which are still around do not keep the store locked.
    ownership: Mutex<Ownership>,
}

enum Ownership {
    Owner(Arc<Broker>),
    Released { was_last: bool },
}

impl BrokerLink {
    pub(super) fn new(broker: &Arc<Broker>, id: LinkId) -> Self {
        Self {
            id,
            shared: broker.shared.clone(),
            ownership: Mutex::new(Ownership::Owner(broker.clone())),
        }
    }

    fn close(&self) -> Answer {
        let closed = self.shared.step(|engine| engine.handle(self.id, Command::Close));
        let mut ownership = self.ownership.lock();
        let was_last =
            match std::mem::replace(&mut *ownership, Ownership::Released { was_last: false }) {
                Ownership::Owner(broker) => Arc::into_inner(broker).is_some(),
                Ownership::Released { was_last } => was_last,
            };
        *ownership = Ownership::Released { was_last };
        if was_last { self.shared.exit.answer() } else { closed }
    }
}

impl Link for BrokerLink {
    fn call(&self, command: Command) -> Answer {
        match command {
            Command::Close => self.close(),
            command => self.shared.step(|engine| engine.handle(self.id, command)),
        }
    }

    fn wall_clock(&self) -> u64 {
        self.shared.wall_clock()
    }

    fn is_in_process(&self) -> bool {
        true
    }
}

impl Drop for BrokerLink {
    fn drop(&mut self) {
        self.close();
    }
}
