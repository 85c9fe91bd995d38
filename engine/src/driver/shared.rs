//! A machine behind its lock, and the thread of its journal.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jms_core::backend::{Answer, Command};
use jms_core::internal::epoch_millis;
use jms_core::{Error, ErrorKind, Result};
use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};

use super::callers::{Callers, Gathering};
use super::exit::Exit;
use crate::broker::{Engine, Replies};
use crate::writer::{EngineAccess, JournalWriter};

/// A few microseconds in all.
const LOCK_TRIES: u32 = 30;
const PAUSES_PER_TRY: u32 = 4;

/// An engine, or something around one, with its clock. It has a second thread, for timers or for the
/// network.
pub trait Machine: Send + Sized + 'static {
    /// What callers act on.
    type Core;
    /// Its name for a connection.
    type Connection: Copy + Send + Sync;
    /// What wakes its second thread.
    type Bell: Send + Sync;

    /// Tells the core the time, runs `act`, and gives the answers that became due.
    fn step<T>(&mut self, act: impl FnOnce(&mut Self::Core) -> T) -> (T, Replies);

    /// The engine, to look at.
    fn engine(&self) -> &Engine;

    /// Runs `act` on the engine, inside a step.
    fn with_engine<T>(core: &mut Self::Core, act: impl FnOnce(&mut Engine) -> T) -> T;

    /// Carries out a command, or starts to.
    fn command(core: &mut Self::Core, connection: Self::Connection, command: Command) -> Answer;

    /// Stops for good.
    fn fail(core: &mut Self::Core, error: &Error);

    /// Whether the last step has left work for which the second thread must be woken.
    fn is_bell_due(&mut self) -> bool;

    /// Wakes the second thread. No lock is held.
    fn ring(driver: &Arc<Driver<Self>>);

    /// The time that messages are stamped with.
    fn wall_clock(_: &Driver<Self>) -> u64 {
        epoch_millis()
    }
}

/// When a thread will wake by itself. By default it is awake.
#[derive(Debug, Default)]
pub struct Alarm(u64);

impl Alarm {
    /// The thread is about to sleep until then, or for ever.
    pub fn set(&mut self, until: Option<u64>) {
        self.0 = until.unwrap_or(u64::MAX);
    }

    /// Whether the thread must be woken for work that is due then. If so, it counts as awake.
    #[inline]
    pub fn is_too_late_for(&mut self, due: impl FnOnce() -> Option<u64>) -> bool {
        let is_too_late = self.0 > 0 && due().is_some_and(|due| due < self.0);
        if is_too_late {
            self.0 = 0;
        }
        is_too_late
    }
}

/// A running [`Machine`].
pub struct Driver<M: Machine> {
    state: Mutex<State<M>>,
    /// When the machine's steady time was 0.
    start: Instant,
    journal_bell: Condvar,
    callers: Callers,
    /// See [`Machine::ring`].
    pub bell: M::Bell,
    /// Is announced when the store is unlocked.
    pub exit: Arc<Exit>,
}

pub(crate) struct State<M> {
    pub(crate) machine: M,
    journal: Alarm,
    is_stopping: bool,
}

impl<M: Machine> Driver<M> {
    /// It has no thread yet.
    pub fn new(machine: M, bell: M::Bell, start: Instant) -> Arc<Self> {
        let state = Mutex::new(State { machine, journal: Alarm::default(), is_stopping: false });
        let (journal_bell, callers, exit) = Default::default();
        Arc::new(Self { state, start, journal_bell, callers, bell, exit })
    }

    /// Runs `act` under the lock, and then wakes and answers whoever it concerns.
    pub fn step<T>(self: &Arc<Self>, act: impl FnOnce(&mut M::Core) -> T) -> T {
        self.step_after(Duration::ZERO, act)
    }

    /// As that. If the lock is taken, it leaves it alone for the length of `pause` first.
    pub(super) fn step_after<T>(
        self: &Arc<Self>,
        pause: Duration,
        act: impl FnOnce(&mut M::Core) -> T,
    ) -> T {
        let mut guard = self.state.try_lock().unwrap_or_else(|| self.lock_contended(pause));
        let State { machine, journal, .. } = &mut *guard;
        let (outcome, replies) = machine.step(act);
        let wakes_journal = journal.is_too_late_for(|| machine.engine().journal_due());
        let rings = machine.is_bell_due();
        self.callers.set(machine.engine().journal_callers());
        drop(guard);

        if wakes_journal {
            self.journal_bell.notify_one();
        }
        if rings {
            M::ring(self);
        }
        replies.send();
        outcome
    }

    /// Most commands hold the lock for less time than the system call that `lock` soon resorts to.
    #[cold]
    fn lock_contended(&self, pause: Duration) -> MutexGuard<'_, State<M>> {
        let end = Instant::now() + pause;
        while Instant::now() < end {
            std::hint::spin_loop();
        }
        for _ in 0..LOCK_TRIES {
            (0..PAUSES_PER_TRY).for_each(|_| std::hint::spin_loop());
            if let Some(guard) = self.state.try_lock() {
                return guard;
            }
        }
        self.state.lock()
    }

    /// The machine, for what needs no step.
    pub fn lock(&self) -> MappedMutexGuard<'_, M> {
        MutexGuard::map(self.state.lock(), |state| &mut state.machine)
    }

    /// Starts a thread. If `work` fails or panics, so does the machine, and `then` is told.
    pub fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Arc<Self>) -> Result<()> + Send + 'static,
        then: impl FnOnce(&Arc<Self>, Result<()>) + Send + 'static,
    ) -> Result<()> {
        let driver = self.clone();
        let spawned = std::thread::Builder::new().name(name.into()).spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| work(&driver))).unwrap_or_else(|_| {
                let description = "the store has stopped after an internal fault; open it again";
                Err(Error::new(ErrorKind::Storage, description))
            });
            then(&driver, outcome.inspect_err(|error| driver.step(|core| M::fail(core, error))));
        });
        spawned.map(drop).map_err(|error| {
            let description = format!("the thread {name} cannot be started: {error}");
            Error::new(ErrorKind::ResourceAllocation, description).with_source(error)
        })
    }

    /// Does the journal's work on this thread until [`stop`](Self::stop).
    pub fn write_journal(
        self: &Arc<Self>,
        writer: &mut JournalWriter,
        after_round: impl Fn(),
    ) -> Result<()> {
        let mut gathering = Gathering::new(&self.callers);
        loop {
            let began = Instant::now();
            writer.work(&mut &*self)?;
            after_round();
            gathering.after_round(began, writer.take_callers());
            if !self.wait_for_journal_work(writer.due()) {
                return Ok(());
            }
            gathering.before_round();
        }
    }

    /// Sleeps until the engine has work for its journal, or until `latest`. False after a stop.
    pub(crate) fn wait_for_journal_work(&self, latest: Option<u64>) -> bool {
        self.sleep(&self.journal_bell, |state| {
            let due = state.machine.engine().journal_due().into_iter().chain(latest).min();
            state.journal.set(due);
            (
                due.and_then(|due| self.start.checked_add(Duration::from_millis(due))),
                &mut state.journal,
            )
        })
    }

    /// Sleeps until the instant that `schedule` gives has come. False after a stop.
    pub(crate) fn sleep(
        &self,
        bell: &Condvar,
        schedule: impl Fn(&mut State<M>) -> (Option<Instant>, &mut Alarm),
    ) -> bool {
        let mut state = self.state.lock();
        while !state.is_stopping {
            match schedule(&mut state) {
                (Some(due), alarm) if due <= Instant::now() => {
                    *alarm = Alarm::default();
                    return true;
                }
                (Some(due), _) => drop(bell.wait_until(&mut state, due)),
                (None, _) => bell.wait(&mut state),
            }
        }
        false
    }

    /// Has the journal's thread close the store.
    pub fn stop(&self) {
        self.state.lock().is_stopping = true;
        self.journal_bell.notify_one();
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.state.lock().is_stopping
    }

    /// For the journal's thread, if it has ended early.
    pub fn wait_for_stop(&self) {
        self.journal_bell.wait_while(&mut self.state.lock(), |state| !state.is_stopping);
    }
}

impl<M: Machine> EngineAccess for &Arc<Driver<M>> {
    fn step<T>(&mut self, act: impl FnOnce(&mut Engine) -> T) -> T {
        Driver::step(self, |core| M::with_engine(core, act))
    }
}

impl<M: Machine> std::fmt::Debug for Driver<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
