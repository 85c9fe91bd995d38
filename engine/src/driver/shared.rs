//! The engine behind its lock, and the two threads that serve it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use jms_core::internal::epoch_millis;
use jms_core::{Error, ErrorKind, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::Notify;

use super::Save;
use super::callers::{Callers, Gathering};
use super::clock::{Clock, PausedClock};
use super::exit::Exit;
use crate::viewer::Viewer;
use crate::{Engine, EngineAccess, Keeper};

/// A few microseconds in all.
const LOCK_TRIES: u32 = 30;
const PAUSES_PER_TRY: u32 = 4;

const AWAKE: u64 = 0;
const FOR_EVER: u64 = u64::MAX;

pub(super) struct Shared {
    state: Mutex<State>,
    journal_bell: Condvar,
    timer_bell: Condvar,
    /// While the clock is a paused one, a task of its runtime does the work of the timer thread.
    is_paused: AtomicBool,
    timer_task_bell: Notify,
    callers: Callers,
    pub(super) exit: Arc<Exit>,
}

struct State {
    engine: Engine,
    clock: Clock,
    /// Each thread is woken only for work that is due before it would wake by itself.
    journal_wakes_at: u64,
    timer_wakes_at: u64,
    has_timer_thread: bool,
    shutting_down: bool,
    save: Option<Save>,
}

impl Shared {
    pub(super) fn new(engine: Engine, clock: Clock) -> Arc<Self> {
        let state = State {
            engine,
            clock,
            journal_wakes_at: AWAKE,
            timer_wakes_at: FOR_EVER,
            has_timer_thread: false,
            shutting_down: false,
            save: None,
        };
        let (journal_bell, timer_bell, is_paused, timer_task_bell, callers, exit) =
            Default::default();
        let state = Mutex::new(state);
        Arc::new(Self {
            state,
            journal_bell,
            timer_bell,
            is_paused,
            timer_task_bell,
            callers,
            exit,
        })
    }

    /// For an engine with no journal, which follows the caller's clock if that is paused.
    pub(super) fn in_memory(engine: Engine) -> Arc<Self> {
        let paused = PausedClock::current();
        let shared = Self::new(engine, Clock::following(paused.clone()));
        if let Some(clock) = paused {
            shared.is_paused.store(true, Relaxed);
            shared.state.lock().has_timer_thread = true;
            clock.runtime().clone().spawn(TimerTask(shared.clone()).run(clock));
        }
        shared
    }

    pub(super) fn wall_clock(&self) -> u64 {
        if self.is_paused.load(Relaxed) {
            self.state.lock().clock.now().wall
        } else {
            epoch_millis()
        }
    }

    pub(super) fn step<T>(self: &Arc<Self>, act: impl FnOnce(&mut Engine) -> T) -> T {
        let mut guard = self.state.try_lock().unwrap_or_else(|| self.lock_contended());
        let state = &mut *guard;
        let (outcome, replies) = state.engine.step(state.clock.now(), act);
        let wake_journal = rouse(&mut state.journal_wakes_at, state.engine.journal_due());
        let wake_timer = rouse(&mut state.timer_wakes_at, state.engine.next_timer());
        let spawn_timer = wake_timer && !std::mem::replace(&mut state.has_timer_thread, true);
        self.callers.set(state.engine.journal_callers());
        drop(guard);

        if wake_journal {
            self.journal_bell.notify_one();
        }
        if spawn_timer {
            self.spawn_timer_thread();
        } else if wake_timer {
            self.ring_timer();
        }
        replies.send();
        outcome
    }

    /// Most commands hold the lock for less time than the system call that `lock` soon resorts to.
    #[cold]
    fn lock_contended(&self) -> MutexGuard<'_, State> {
        for _ in 0..LOCK_TRIES {
            (0..PAUSES_PER_TRY).for_each(|_| std::hint::spin_loop());
            if let Some(guard) = self.state.try_lock() {
                return guard;
            }
        }
        self.state.lock()
    }

    pub(super) fn begin_shutdown(&self, save: Option<Save>) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.shutting_down, true) {
            state.save = save;
        }
        drop(state);
        self.journal_bell.notify_one();
        self.ring_timer();
    }

    fn ring_timer(&self) {
        self.timer_bell.notify_one();
        self.timer_task_bell.notify_one();
    }

    /// Started at the first timer, since many brokers never have one.
    fn spawn_timer_thread(self: &Arc<Self>) {
        let shared = self.clone();
        let spawned = thread::Builder::new().name("jms-timer".into()).spawn(move || {
            while shared.sleep(&shared.timer_bell, |state| {
                (state.engine.next_timer(), &mut state.timer_wakes_at)
            }) {
                shared.step(|_| ());
            }
        });
        if let Err(error) = spawned {
            // Commands fire timers too, and the next one tries again.
            tracing::error!(%error, "the timer thread cannot be started");
            let mut state = self.state.lock();
            (state.has_timer_thread, state.timer_wakes_at) = (false, FOR_EVER);
        }
    }

    pub(super) fn spawn_journal_thread(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let shared = self.clone();
        let spawned = thread::Builder::new().name("jms-journal".into()).spawn(move || {
            let kept = catch_unwind(AssertUnwindSafe(|| work(&shared)));
            shared.exit.announce(kept.unwrap_or_else(|_| {
                let description = "the store has stopped after an internal fault; open it again";
                let error = Error::new(ErrorKind::Storage, description);
                shared.step(|engine| engine.fail(&error));
                Err(error)
            }));
        });
        spawned.map(drop).map_err(|error| {
            let description = format!("the journal's thread cannot be started: {error}");
            Error::new(ErrorKind::ResourceAllocation, description).with_source(error)
        })
    }

    pub(super) fn keep_view(self: &Arc<Self>, mut viewer: Viewer) -> Result<()> {
        while self.sleep(&self.journal_bell, |state| {
            (state.engine.journal_due(), &mut state.journal_wakes_at)
        }) {
            viewer.work(&mut &*self);
        }
        Ok(())
    }

    pub(super) fn keep_journal(self: &Arc<Self>, mut keeper: Keeper) -> Result<()> {
        let (mut engine, mut gathering) = (self, Gathering::new(&self.callers));
        loop {
            let start = Instant::now();
            keeper.work(&mut engine)?;
            gathering.after_round(start, keeper.take_callers());
            let running = self.sleep(&self.journal_bell, |state| {
                let due = state.engine.journal_due().into_iter().chain(keeper.due()).min();
                (due, &mut state.journal_wakes_at)
            });
            if !running {
                let save = self.state.lock().save.take();
                if let Some(save) = save {
                    save(keeper.hand_over(&mut engine)?);
                }
                return keeper.close(&mut engine);
            }
            gathering.before_round();
        }
    }

    /// Sleeps until the time that `schedule` gives has come. False at shutdown.
    fn sleep(
        &self,
        bell: &Condvar,
        schedule: impl Fn(&mut State) -> (Option<u64>, &mut u64),
    ) -> bool {
        let mut state = self.state.lock();
        while !state.shutting_down {
            let now = state.clock.now().steady;
            let (due, wakes_at) = schedule(&mut state);
            if due.is_some_and(|due| due <= now) {
                *wakes_at = AWAKE;
                return true;
            }
            *wakes_at = due.unwrap_or(FOR_EVER);
            wait(bell, &mut state, due);
        }
        false
    }
}

/// Fires the timers of an engine that follows a paused clock.
struct TimerTask(Arc<Shared>);

impl TimerTask {
    async fn run(self, clock: PausedClock) {
        while let Some(due) = self.next_due() {
            tokio::select! {
                () = self.0.timer_task_bell.notified() => {}
                () = clock.sleep_until(due) => self.0.step(|_| ()),
            }
        }
    }

    /// `None` at shutdown.
    fn next_due(&self) -> Option<Option<u64>> {
        let mut state = self.0.state.lock();
        let due = state.engine.next_timer_unless_the_clock_is_set();
        state.timer_wakes_at = due.unwrap_or(FOR_EVER);
        (!state.shutting_down).then_some(due)
    }
}

/// A broker can outlive the runtime, and its clock then must not stand still.
impl Drop for TimerTask {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.clock.unpause();
        self.0.is_paused.store(false, Relaxed);
        (state.has_timer_thread, state.timer_wakes_at) = (state.shutting_down, FOR_EVER);
        drop(state);
        self.0.step(|_| ());
    }
}

/// Whether a sleeping thread has to be woken for work that is due then.
fn rouse(wakes_at: &mut u64, due: Option<u64>) -> bool {
    let is_sooner = due.is_some_and(|due| due < *wakes_at);
    if is_sooner {
        *wakes_at = AWAKE;
    }
    is_sooner
}

fn wait(bell: &Condvar, state: &mut MutexGuard<'_, State>, until: Option<u64>) {
    match until.and_then(|steady| state.clock.instant_of(steady)) {
        Some(instant) => drop(bell.wait_until(state, instant)),
        None => bell.wait(state),
    }
}

impl EngineAccess for &Arc<Shared> {
    fn step<T>(&mut self, act: impl FnOnce(&mut Engine) -> T) -> T {
        Shared::step(self, act)
    }
}
