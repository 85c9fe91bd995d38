//! The dispatcher with its clock, as the engine's driver runs it.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use jms_core::Error;
use jms_core::backend::{Answer, Command};
use jms_engine::driver::{Alarm, Driver, Machine};
use jms_engine::{Engine, Replies};

use crate::counters::Counters;
use crate::dispatcher::{Dispatcher, Holding};
use crate::time::{Moment, micros};
use crate::wire::ConnectionNo;

#[derive(Clone, Copy)]
pub(super) struct Clock(pub(super) Instant);

impl Clock {
    pub(super) fn steady(self) -> u64 {
        micros(self.0.elapsed())
    }

    pub(super) fn now(self) -> Moment {
        let wall = micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Moment { wall, steady: self.steady() }
    }

    pub(super) fn until(self, steady: u64) -> Duration {
        Duration::from_micros(steady.saturating_sub(self.steady()))
    }
}

pub(crate) type Shared = Driver<Networked>;

pub(crate) struct Networked {
    pub(super) dispatcher: Dispatcher,
    pub(super) clock: Clock,
    pub(super) network: Alarm,
    pub(crate) counters: Counters,
    /// What was left when the peer closed.
    pub(super) left: Option<Vec<Holding>>,
}

impl Networked {
    pub(super) fn start(dispatcher: Dispatcher, clock: Clock, bell: mio::Waker) -> Arc<Shared> {
        let (network, counters) = Default::default();
        Driver::new(Self { dispatcher, clock, network, counters, left: None }, bell, clock.0)
    }

    pub(crate) fn holdings(&self) -> Vec<Holding> {
        self.left.clone().unwrap_or_else(|| self.dispatcher.holdings())
    }
}

impl Machine for Networked {
    type Core = Dispatcher;
    type Connection = ConnectionNo;
    type Bell = mio::Waker;

    fn step<T>(&mut self, act: impl FnOnce(&mut Dispatcher) -> T) -> (T, Replies) {
        self.dispatcher.step(self.clock.now(), act)
    }

    fn engine(&self) -> &Engine {
        self.dispatcher.engine()
    }

    fn with_engine<T>(dispatcher: &mut Dispatcher, act: impl FnOnce(&mut Engine) -> T) -> T {
        dispatcher.with_engine(act)
    }

    fn command(dispatcher: &mut Dispatcher, connection: ConnectionNo, command: Command) -> Answer {
        dispatcher.command(connection, command)
    }

    fn fail(dispatcher: &mut Dispatcher, error: &Error) {
        dispatcher.fail(error);
    }

    fn is_bell_due(&mut self) -> bool {
        self.network.is_too_late_for(|| self.dispatcher.next_turn_due())
    }

    /// The thread has timers of its own, so even a bell that failed would only make it late.
    fn ring(shared: &Arc<Shared>) {
        if let Err(error) = shared.bell.wake() {
            tracing::error!(%error, "the network thread cannot be woken");
        }
    }
}
