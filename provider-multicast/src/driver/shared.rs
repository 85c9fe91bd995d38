//! The dispatcher behind its lock, and how its two threads are woken.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use jms_core::Error;
use jms_engine::{Engine, EngineAccess, Exit};
use parking_lot::{Condvar, Mutex};

use crate::counters::Counters;
use crate::dispatcher::{Dispatcher, Holding};
use crate::time::{Moment, micros};

pub(super) const AWAKE: u64 = 0;
pub(super) const FOR_EVER: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub(super) struct Clock(pub(super) Instant);

impl Clock {
    pub(super) fn steady(self) -> u64 {
        micros(self.0.elapsed())
    }

    pub(super) fn wall() -> u64 {
        micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    pub(super) fn now(self) -> Moment {
        Moment { wall: Self::wall(), steady: self.steady() }
    }

    pub(super) fn until(self, steady: u64) -> Duration {
        Duration::from_micros(steady.saturating_sub(self.steady()))
    }
}

pub(crate) struct Shared {
    pub(super) state: Mutex<State>,
    pub(super) clock: Clock,
    pub(super) journal_bell: Condvar,
    network_bell: mio::Waker,
    pub(crate) exit: Arc<Exit>,
}

pub(super) struct State {
    pub(super) dispatcher: Dispatcher,
    /// Each thread is woken only for work that is due before it would wake by itself.
    pub(super) network_wakes_at: u64,
    pub(super) journal_wakes_at: u64,
    pub(super) network_has_ended: bool,
    pub(super) counters: Counters,
    /// What was left when the peer closed.
    pub(super) left: Vec<Holding>,
}

/// Whether a sleeping thread has to be woken for work that is due then.
fn rouse(wakes_at: &mut u64, due: impl FnOnce() -> Option<u64>) -> bool {
    let is_sooner = *wakes_at != AWAKE && due().is_some_and(|due| due < *wakes_at);
    if is_sooner {
        *wakes_at = AWAKE;
    }
    is_sooner
}

impl Shared {
    pub(super) fn new(dispatcher: Dispatcher, clock: Clock, network_bell: mio::Waker) -> Arc<Self> {
        let state = State {
            dispatcher,
            network_wakes_at: AWAKE,
            journal_wakes_at: AWAKE,
            network_has_ended: false,
            counters: Counters::default(),
            left: Vec::new(),
        };
        let (journal_bell, exit) = Default::default();
        Arc::new(Self { state: Mutex::new(state), clock, journal_bell, network_bell, exit })
    }

    pub(crate) fn step<T>(&self, act: impl FnOnce(&mut Dispatcher) -> T) -> T {
        let mut guard = self.state.lock();
        let State { dispatcher, network_wakes_at, journal_wakes_at, .. } = &mut *guard;
        let (outcome, effects) = dispatcher.step(self.clock.now(), act);
        let wake_network = rouse(network_wakes_at, || dispatcher.next_turn_due());
        let wake_journal = rouse(journal_wakes_at, || dispatcher.journal_due());
        drop(guard);
        if wake_journal {
            self.journal_bell.notify_one();
        }
        if wake_network {
            self.wake_network();
        }
        effects.run();
        outcome
    }

    fn wake_network(&self) {
        // It has timers of its own, so even a bell that failed would only make it late.
        self.network_bell
            .wake()
            .unwrap_or_else(|error| tracing::error!(%error, "the network thread cannot be woken"));
    }

    pub(super) fn fail(&self, error: &Error) {
        self.step(|dispatcher| dispatcher.fail(error));
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn kill(&self) {
        self.step(Dispatcher::kill);
        self.journal_bell.notify_one();
    }

    pub(crate) fn counters(&self) -> Counters {
        self.state.lock().counters
    }

    pub(crate) fn holdings(&self) -> Vec<Holding> {
        let state = self.state.lock();
        if state.network_has_ended { state.left.clone() } else { state.dispatcher.holdings() }
    }
}

impl EngineAccess for &Shared {
    fn step<T>(&mut self, act: impl FnOnce(&mut Engine) -> T) -> T {
        Shared::step(self, |dispatcher| dispatcher.with_engine(act))
    }
}
