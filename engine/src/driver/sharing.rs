//! The stores that this process has open, so that two URLs of one directory meet.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Weak};

use futures::channel::oneshot;
use jms_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::exit::Exit;

/// What owns an open store. It shuts down when it is dropped.
pub trait Shareable: Send + Sync + 'static {
    /// Tells when the store is unlocked.
    fn exit(&self) -> Arc<Exit>;

    /// False once it has failed, and is on its way to unlocking the store.
    fn is_healthy(&self) -> bool;
}

/// Each directory has a lock of its own, held while it is opened, so that one long recovery delays
/// no other.
type Slot<T> = Arc<Mutex<Option<(Weak<T>, Arc<Exit>)>>>;

/// Finds the owner of a directory again, without keeping it running.
#[derive(Debug)]
pub struct OpenStores<T>(Mutex<BTreeMap<PathBuf, Slot<T>>>);

impl<T: Shareable> Default for OpenStores<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Shareable> OpenStores<T> {
    /// None is open.
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// Gives the directory's owner, which `open` makes if there is none. That runs on a thread of
    /// its own, since recovery blocks. If the caller gives up, the store is closed again.
    pub async fn get_or_open(
        &'static self,
        directory: PathBuf,
        open: impl FnOnce(&Path) -> Result<Arc<T>> + Send + 'static,
    ) -> Result<Arc<T>> {
        Self::on_a_thread(move || self.get_or_open_blocking(&directory, open)).await
    }

    /// Runs `open` on a thread of its own. What it gives is not shared.
    pub async fn on_a_thread(
        open: impl FnOnce() -> Result<Arc<T>> + Send + 'static,
    ) -> Result<Arc<T>> {
        let (sender, opened) = oneshot::channel();
        let work = move || drop(sender.send(open()));
        std::thread::Builder::new().name("jms-open".into()).spawn(work).map_err(|error| {
            let description = format!("a thread to open the store cannot be started: {error}");
            Error::new(ErrorKind::ResourceAllocation, description).with_source(error)
        })?;
        let fault = |_| Error::new(ErrorKind::Storage, "opening the store met an internal fault");
        opened.await.map_err(fault)?
    }

    fn get_or_open_blocking(
        &self,
        directory: &Path,
        open: impl FnOnce(&Path) -> Result<Arc<T>>,
    ) -> Result<Arc<T>> {
        // Absolute, so that the store stays put if the process changes its directory.
        let directory = resolve(directory)?;
        let slot = {
            let mut slots = self.0.lock();
            slots.retain(|_, slot| {
                Arc::strong_count(slot) > 1
                    || slot.lock().as_ref().is_some_and(|(_, exit)| !exit.has_happened())
            });
            slots.entry(directory.clone()).or_default().clone()
        };
        let mut slot = slot.lock();
        if let Some((owner, exit)) = &*slot {
            if let Some(owner) = owner.upgrade().filter(|owner| owner.is_healthy()) {
                return Ok(owner);
            }
            exit.wait();
        }
        let owner = open(&directory)?;
        *slot = Some((Arc::downgrade(&owner), owner.exit()));
        Ok(owner)
    }
}

/// Follows links as far as the path exists, so that two spellings of a directory meet.
fn resolve(path: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(path).map_err(|error| {
        let description =
            format!("{} cannot be located: {error}; give an absolute path", path.display());
        Error::new(ErrorKind::Storage, description).with_source(error)
    })?;
    let mut resolved = PathBuf::new();
    for component in absolute.components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}
