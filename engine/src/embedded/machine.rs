//! An engine with its clock, and the thread or task that fires its timers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jms_core::Error;
use jms_core::backend::{Answer, Command};
use jms_core::internal::epoch_millis;
use parking_lot::Condvar;
use tokio::sync::Notify;

use super::clock::{Clock, PausedClock};
use crate::driver::{Alarm, Driver, Machine};
use crate::{ConnectionId, Engine, Handover, Replies};

pub(super) type Shared = Driver<Embedded>;

pub(super) struct Embedded {
    engine: Engine,
    clock: Clock,
    timer: Alarm,
    /// Saves a handover for the store's next owner.
    pub(super) save: Option<Box<dyn FnOnce(Handover) + Send>>,
}

#[derive(Default)]
pub(super) struct TimerBell {
    /// The thread starts at the first timer, since many brokers never have one.
    is_started: AtomicBool,
    thread: Condvar,
    /// While the clock is a paused one, a task of its runtime does the work of the thread.
    is_paused: AtomicBool,
    task: Notify,
}

impl TimerBell {
    pub(super) fn ring(&self) {
        self.thread.notify_one();
        self.task.notify_one();
    }
}

impl Embedded {
    pub(super) fn start(engine: Engine, clock: Clock) -> Arc<Shared> {
        let (start, paused, mut timer) = (clock.start(), clock.paused(), Alarm::default());
        timer.set(None);
        let shared =
            Driver::new(Self { engine, clock, timer, save: None }, TimerBell::default(), start);
        if let Some(clock) = paused {
            shared.bell.is_paused.store(true, Relaxed);
            shared.bell.is_started.store(true, Relaxed);
            clock.runtime().clone().spawn(TimerTask(shared.clone()).run(clock));
        }
        shared
    }
}

impl Machine for Embedded {
    type Core = Engine;
    type Connection = ConnectionId;
    type Bell = TimerBell;

    #[inline]
    fn step<T>(&mut self, act: impl FnOnce(&mut Engine) -> T) -> (T, Replies) {
        self.engine.step(self.clock.now(), act)
    }

    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn with_engine<T>(engine: &mut Engine, act: impl FnOnce(&mut Engine) -> T) -> T {
        act(engine)
    }

    fn command(engine: &mut Engine, connection: ConnectionId, command: Command) -> Answer {
        engine.handle(connection, command)
    }

    fn fail(engine: &mut Engine, error: &Error) {
        engine.fail(error);
    }

    #[inline]
    fn is_bell_due(&mut self) -> bool {
        self.timer.is_too_late_for(|| self.engine.next_timer())
    }

    fn ring(shared: &Arc<Shared>) {
        if shared.bell.is_started.swap(true, Relaxed) {
            return shared.bell.ring();
        }
        let fire_timers = |shared: &Arc<Shared>| {
            while shared.sleep(&shared.bell.thread, |state| {
                let Self { engine, clock, timer, .. } = &mut state.machine;
                let due = engine.next_timer();
                timer.set(due);
                (due.and_then(|due| clock.instant_of(due)), timer)
            }) {
                shared.step(|_| ());
            }
            Ok(())
        };
        if let Err(error) = shared.spawn("jms-timer", fire_timers, |_, _| ()) {
            // Commands fire timers too, and the next one tries again.
            tracing::error!(%error);
            shared.bell.is_started.store(false, Relaxed);
            shared.lock().timer.set(None);
        }
    }

    fn wall_clock(shared: &Shared) -> u64 {
        if shared.bell.is_paused.load(Relaxed) {
            shared.lock().clock.now().wall
        } else {
            epoch_millis()
        }
    }
}

/// Fires the timers of an engine that follows a paused clock.
struct TimerTask(Arc<Shared>);

impl TimerTask {
    async fn run(self, clock: PausedClock) {
        while !self.0.is_stopping() {
            tokio::select! {
                () = self.0.bell.task.notified() => {}
                () = clock.sleep_until(self.next_due()) => self.0.step(|_| ()),
            }
        }
    }

    fn next_due(&self) -> Option<u64> {
        let mut machine = self.0.lock();
        let due = machine.engine.next_timer_unless_the_clock_is_set();
        machine.timer.set(due);
        due
    }
}

/// A broker can outlive the runtime, and its clock then must not stand still.
impl Drop for TimerTask {
    fn drop(&mut self) {
        self.0.bell.is_started.store(self.0.is_stopping(), Relaxed);
        let mut machine = self.0.lock();
        machine.clock.unpause();
        self.0.bell.is_paused.store(false, Relaxed);
        machine.timer.set(None);
        drop(machine);
        self.0.step(|_| ());
    }
}
