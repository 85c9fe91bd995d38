//! A connection to a machine in this process.

use std::sync::Arc;
use std::time::Duration;

use jms_core::backend::{Answer, Command, Transport};
use parking_lot::Mutex;

use super::shared::{Driver, Machine};

/// A fetch that finds the lock taken stays away this long. A consumer that keeps up with its producer
/// then gets several messages at once, and does not take the lock from it for each.
const FETCH_PAUSE: Duration = Duration::from_micros(5);

/// The transport of a connection that the machine has admitted. It holds `owner` until it closes,
/// so that handles which are still around after that do not keep the store locked.
pub fn connect<M: Machine, O: Send + Sync + 'static>(
    driver: &Arc<Driver<M>>,
    connection: M::Connection,
    owner: Arc<O>,
) -> Arc<dyn Transport> {
    let ownership = Mutex::new(Ownership::Owner(owner));
    Arc::new(InProcess { connection, driver: driver.clone(), ownership })
}

struct InProcess<M: Machine, O> {
    connection: M::Connection,
    driver: Arc<Driver<M>>,
    ownership: Mutex<Ownership<O>>,
}

enum Ownership<O> {
    Owner(Arc<O>),
    Released { was_last: bool },
}

impl<M: Machine, O> InProcess<M, O> {
    fn close(&self) -> Answer {
        let closed = self.driver.step(|core| M::command(core, self.connection, Command::Close));
        let mut ownership = self.ownership.lock();
        let was_last =
            match std::mem::replace(&mut *ownership, Ownership::Released { was_last: false }) {
                Ownership::Owner(owner) => Arc::into_inner(owner).is_some(),
                Ownership::Released { was_last } => was_last,
            };
        *ownership = Ownership::Released { was_last };
        if was_last { self.driver.exit.answer() } else { closed }
    }
}

impl<M: Machine, O: Send + Sync> Transport for InProcess<M, O> {
    fn call(&self, command: Command) -> Answer {
        let pause = match &command {
            Command::Close => return self.close(),
            Command::Fetch(_) => FETCH_PAUSE,
            _ => Duration::ZERO,
        };
        self.driver.step_after(pause, |core| M::command(core, self.connection, command))
    }

    fn wall_clock(&self) -> u64 {
        M::wall_clock(&self.driver)
    }

    fn is_in_process(&self) -> bool {
        true
    }
}

impl<M: Machine, O> Drop for InProcess<M, O> {
    fn drop(&mut self) {
        self.close();
    }
}
