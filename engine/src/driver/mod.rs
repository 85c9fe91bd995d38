//! Runs an engine in this process, with the real clock and disk.
//!
//! Callers run commands on their own threads, under one lock. The journal and the timers each have
//! a thread, so no runtime thread waits for the disk, and a broker belongs to no one runtime.

mod callers;
mod clock;
mod exit;
mod link;
mod shared;
mod sharing;

use std::path::Path;
use std::sync::Arc;

use jms_core::backend::{Answer, EventSink, Hello, Link, Reply};
use jms_core::internal::random_bytes;
use jms_core::{Error, ErrorKind, Result};

use self::clock::Clock;
pub use self::exit::Exit;
use self::link::BrokerLink;
use self::shared::Shared;
pub use self::sharing::{OpenStores, Shareable};
use crate::disk::{DirectoryLock, FsDisk};
use crate::journal::Options;
use crate::{Engine, Keeper, Settings};

/// A running engine. Its links keep it running, and it shuts down when the last owner lets go.
pub struct Broker {
    shared: Arc<Shared>,
    settings: Settings,
}

impl Broker {
    /// A broker that keeps nothing.
    pub fn in_memory(settings: Settings) -> Arc<Self> {
        let shared = Shared::new(Engine::new(settings.clone()), Clock::new());
        shared.exit.announce(Ok(()));
        Arc::new(Self { shared, settings })
    }

    /// Opens or creates the store in a directory. This blocks for as long as recovery takes.
    pub fn open_blocking(directory: &Path, settings: Settings) -> Result<Arc<Self>> {
        Self::open_on(FsDisk::new(directory), directory, settings)
    }

    /// As [`open_blocking`](Self::open_blocking), for an owner that shows itself to other processes.
    ///
    /// `announce` runs as soon as the directory is locked, before recovery, and is given the very
    /// directory that was locked. What it gives is dropped just before the lock is, so the
    /// announcements of two owners never overlap.
    pub fn open_announced(
        directory: &Path,
        settings: Settings,
        announce: impl Fn(&FsDisk) -> DirectoryLock + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        Self::open_on(FsDisk::new(directory).announced_by(announce), directory, settings)
    }

    fn open_on(disk: FsDisk, directory: &Path, settings: Settings) -> Result<Arc<Self>> {
        let entropy = random_bytes()?;
        let (disk, mut clock) = (Box::new(disk), Clock::new());
        let (keeper, engine) =
            Keeper::open(disk, Options::default(), settings.clone(), entropy, clock.now())?;
        if engine.is_hosted() {
            let description = format!(
                "{} belongs to a multicast peer; open it with a multicast: URL and dir=",
                directory.display()
            );
            return Err(Error::new(ErrorKind::Storage, description));
        }
        let shared = Shared::new(engine, clock);
        shared.spawn_journal_thread(keeper)?;
        Ok(Arc::new(Self { shared, settings }))
    }

    /// The settings that it was opened with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Applies these settings from now on, except for the syncing. Nothing is interrupted.
    pub fn reconfigure(&self, settings: Settings) {
        self.shared.step(|engine| engine.reconfigure(settings));
    }

    /// Opens a link.
    pub fn connect(self: &Arc<Self>, hello: Hello, events: EventSink) -> Result<Arc<dyn Link>> {
        let id = self.shared.step(|engine| engine.connect(hello, events))?;
        Ok(Arc::new(BrokerLink::new(self, id)))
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
        self.shared.begin_shutdown();
    }
}

impl std::fmt::Debug for Broker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Broker").field("settings", &self.settings).finish_non_exhaustive()
    }
}
