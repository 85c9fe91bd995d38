//! The brokers that this process shares: by name, or by directory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jms_core::{Error, ErrorKind, Result};
use jms_engine::{Broker, OpenStores, Settings};
use parking_lot::Mutex;

static NAMED: Mutex<BTreeMap<String, Arc<Broker>>> = Mutex::new(BTreeMap::new());

static DIRECTORIES: OpenStores<Broker> = OpenStores::new();

pub(crate) fn named(name: String, settings: Settings) -> Result<Arc<Broker>> {
    let described = format!("mem://{name}");
    let broker =
        NAMED.lock().entry(name).or_insert_with(|| Broker::in_memory(settings.clone())).clone();
    check_compatible(&broker, &settings, &described)?;
    Ok(broker)
}

pub(crate) async fn in_directory(path: PathBuf, settings: Settings) -> Result<Arc<Broker>> {
    let (described, wanted) = (path.display().to_string(), settings.clone());
    let open = |directory: &Path| Broker::open_blocking(directory, settings);
    let broker = DIRECTORIES.get_or_open(path, open).await?;
    check_compatible(&broker, &wanted, &described)?;
    Ok(broker)
}

fn check_compatible(broker: &Broker, wanted: &Settings, name: &str) -> Result<()> {
    if broker.settings().can_serve(wanted) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::InvalidConfiguration,
        format!(
            "{name} is open in this process with other settings; give the same ones everywhere"
        ),
    ))
}
