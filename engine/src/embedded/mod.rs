//! An engine that runs by itself in this process, with the real clock and disk.

mod clock;
mod machine;

use std::path::Path;
use std::sync::Arc;

use jms_core::backend::{Answer, EventSink, Hello, Reply, Transport};
use jms_core::internal::random_bytes;
use jms_core::{Error, ErrorKind, Result, StoreSettings};

use self::clock::{Clock, PausedClock};
use self::machine::{Embedded, Shared};
use crate::disk::{DirectoryLock, Disk, FsDisk};
use crate::driver::{self, Exit, Shareable};
use crate::journal::Options;
use crate::viewer::Viewer;
use crate::{Engine, Handover, JournalWriter, Settings, Syncing};

/// A running engine. Its connections keep it running, and it shuts down when the last owner lets go.
pub struct Broker {
    shared: Arc<Shared>,
}

impl Broker {
    /// A broker that keeps nothing. If the caller's Tokio clock is paused, it follows that clock.
    pub fn in_memory(settings: StoreSettings) -> Arc<Self> {
        let shared =
            Embedded::start(Engine::new(settings), Clock::following(PausedClock::current()));
        shared.exit.announce(Ok(()));
        Arc::new(Self { shared })
    }

    /// Opens or creates the store in a directory. This blocks for as long as recovery takes.
    pub fn open_blocking(directory: &Path, settings: Settings) -> Result<Arc<Self>> {
        Self::open_on(FsDisk::new(directory), settings, |_| Ok(None))
    }

    /// As [`open_blocking`](Self::open_blocking), for an owner that shares the store.
    ///
    /// `announce` runs as soon as `disk` is locked, before recovery. What it gives is dropped just
    /// before the lock is, so the announcements of two owners never overlap. After recovery,
    /// `inherit` gives what the last owner has handed over.
    pub fn open_shared(
        disk: FsDisk,
        settings: Settings,
        announce: impl Fn(&FsDisk) -> DirectoryLock + Send + Sync + 'static,
        inherit: impl FnOnce(&FsDisk) -> Result<Option<Handover>>,
    ) -> Result<Arc<Self>> {
        Self::open_on(disk.announced_by(announce), settings, inherit)
    }

    fn open_on(
        disk: FsDisk,
        settings: Settings,
        inherit: impl FnOnce(&FsDisk) -> Result<Option<Handover>>,
    ) -> Result<Arc<Self>> {
        let (entropy, mut clock) = (random_bytes()?, Clock::new());
        let (mut writer, mut engine) = JournalWriter::open(
            Box::new(disk.clone()),
            Options::default(),
            settings,
            entropy,
            clock.now(),
        )?;
        if engine.is_hosted() {
            let description = format!(
                "{} belongs to a multicast peer; open it with a multicast: URL and dir=",
                disk.display_name()
            );
            return Err(Error::new(ErrorKind::Storage, description));
        }
        if let Some(handover) = inherit(&disk)?
            && let Err(error) = engine.take_over(handover, clock.now())
        {
            tracing::warn!(%error, "what the store's last owner had in memory is lost");
        }
        Self::with_journal_thread(engine, clock, move |mut shared| {
            shared.write_journal(&mut writer, || ())?;
            let save = shared.lock().save.take();
            if let Some(save) = save {
                save(writer.hand_over(&mut shared)?);
            }
            writer.close(&mut shared)
        })
    }

    fn with_journal_thread(
        engine: Engine,
        clock: Clock,
        work: impl FnOnce(&Arc<Shared>) -> Result<()> + Send + 'static,
    ) -> Result<Arc<Self>> {
        let shared = Embedded::start(engine, clock);
        shared.spawn("jms-journal", work, |shared, outcome| shared.exit.announce(outcome))?;
        Ok(Arc::new(Self { shared }))
    }

    /// Shows a store, or a multicast peer's directory, as it is now. This takes no lock and changes
    /// nothing, so give the broker only commands that look. It blocks while it reads the journal.
    pub fn view_blocking(disk: FsDisk, handover: Option<Handover>) -> Result<Arc<Self>> {
        let mut clock = Clock::new();
        let (mut viewer, mut engine) = Viewer::open(disk, clock.now())?;
        if let Some(handover) = handover {
            // If it does not fit, an owner has taken it over meanwhile.
            let _ = engine.take_over(handover, clock.now());
        }
        engine.freeze();
        Self::with_journal_thread(engine, clock, move |mut shared| {
            while shared.wait_for_journal_work(None) {
                viewer.work(&mut shared);
            }
            Ok(())
        })
    }

    /// Replaces the policies and bounds. Nothing is interrupted.
    pub fn configure(&self, settings: &StoreSettings) -> Result<()> {
        self.shared.step(|engine| engine.configure(settings))
    }

    /// How the journal is synced.
    pub fn syncing(&self) -> Syncing {
        self.shared.step(|engine| engine.syncing)
    }

    /// Syncs the journal in this way from now on.
    pub fn set_syncing(&self, syncing: Syncing) {
        self.shared.step(|engine| engine.syncing = syncing);
    }

    /// Shuts down, and tells its connections to move to the next owner. `save` is given what that needs,
    /// while the store is still locked. Without it, the connections end as at any close.
    pub fn hand_over(&self, save: Option<impl FnOnce(Handover) + Send + 'static>) {
        self.shared.step(Engine::begin_handover);
        if let Some(save) = save {
            self.shared.lock().save.get_or_insert(Box::new(save));
        }
        self.stop();
    }

    fn stop(&self) {
        self.shared.stop();
        self.shared.bell.ring();
    }

    /// Disconnects those clients of the last owner that have not resumed and, by their keys, are
    /// not `is_coming`. Gives whether any others are still awaited.
    pub fn await_only(&self, is_coming: impl Fn(u128) -> bool) -> bool {
        let awaited = self.shared.step(|engine| engine.awaited());
        let (coming, gone): (Vec<_>, Vec<_>) = awaited.into_iter().partition(|key| is_coming(*key));
        self.shared.step(|engine| gone.into_iter().for_each(|key| engine.stop_awaiting(key)));
        !coming.is_empty()
    }

    /// Opens a connection.
    pub fn connect(
        self: &Arc<Self>,
        hello: Hello,
        events: EventSink,
    ) -> Result<Arc<dyn Transport>> {
        let id = self.shared.step(|engine| engine.connect(hello, events))?;
        Ok(driver::connect(&self.shared, id, self.clone()))
    }

    /// Lets go of the broker. For its last owner, the answer comes when the store is sealed and
    /// unlocked.
    pub fn release(self: Arc<Self>) -> Answer {
        match Arc::into_inner(self) {
            Some(broker) => broker.shared.exit.answer(),
            None => Answer::Now(Ok(Reply::Done)),
        }
    }
}

impl Shareable for Broker {
    fn exit(&self) -> Arc<Exit> {
        self.shared.exit.clone()
    }

    fn is_healthy(&self) -> bool {
        self.shared.step(|engine| engine.check_healthy()).is_ok()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.stop();
    }
}

impl std::fmt::Debug for Broker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Broker").finish_non_exhaustive()
    }
}
