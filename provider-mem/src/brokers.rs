//! The brokers that this process shares: by name, or by directory.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use futures::channel::oneshot;
use jms_core::{Error, ErrorKind, Result};
use jms_engine::{Broker, Settings, WeakBroker};
use parking_lot::Mutex;

static NAMED: Mutex<BTreeMap<String, Arc<Broker>>> = Mutex::new(BTreeMap::new());

/// Each directory has a lock of its own, held while it is opened, so that one long recovery delays
/// no other.
static DIRECTORIES: Mutex<BTreeMap<PathBuf, Arc<Mutex<Option<WeakBroker>>>>> =
    Mutex::new(BTreeMap::new());

pub(crate) fn named(name: String, settings: Settings) -> Result<Arc<Broker>> {
    let described = format!("mem://{name}");
    let broker =
        NAMED.lock().entry(name).or_insert_with(|| Broker::in_memory(settings.clone())).clone();
    check_compatible(&broker, &settings, described)?;
    Ok(broker)
}

/// Opens on a thread of its own, since recovery blocks. If the caller gives up, the store is closed
/// again.
pub(crate) async fn in_directory(path: PathBuf, settings: Settings) -> Result<Arc<Broker>> {
    let (sender, opened) = oneshot::channel();
    let open = move || drop(sender.send(open_blocking(&path, settings)));
    std::thread::Builder::new().name("jms-open".into()).spawn(open).map_err(|error| {
        let description = format!("a thread to open the store cannot be started: {error}");
        Error::new(ErrorKind::ResourceAllocation, description).with_source(error)
    })?;
    opened
        .await
        .map_err(|_| Error::new(ErrorKind::Storage, "opening the store met an internal fault"))?
}

fn open_blocking(path: &Path, settings: Settings) -> Result<Arc<Broker>> {
    // Absolute, so that the store stays put if the process changes its directory.
    let path = resolve(path)?;
    let slot = {
        let mut directories = DIRECTORIES.lock();
        directories.retain(|_, slot| {
            Arc::strong_count(slot) > 1 || slot.lock().as_ref().is_some_and(|one| !one.has_exited())
        });
        directories.entry(path.clone()).or_default().clone()
    };
    let mut slot = slot.lock();
    if let Some(broker) = slot.as_ref().and_then(WeakBroker::upgrade_or_wait) {
        check_compatible(&broker, &settings, path.display())?;
        return Ok(broker);
    }
    let broker = Broker::open_blocking(&path, settings)?;
    *slot = Some(broker.downgrade());
    Ok(broker)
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

/// A URL with no settings joins a broker as it is, unless that would weaken its syncing.
fn check_compatible(broker: &Broker, wanted: &Settings, name: impl Display) -> Result<()> {
    let current = broker.settings();
    if wanted == current || (*wanted == Settings::default() && wanted.sync == current.sync) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::InvalidConfiguration,
        format!(
            "{name} is open in this process with other settings; give the same ones everywhere"
        ),
    ))
}
