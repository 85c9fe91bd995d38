//! The brokers that this process shares by name.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use jms_core::{Error, ErrorKind, Result};
use jms_engine::{Broker, Settings};
use parking_lot::Mutex;

static NAMED: Mutex<BTreeMap<String, Arc<Broker>>> = Mutex::new(BTreeMap::new());

pub(crate) fn named(name: String, settings: Settings) -> Result<Arc<Broker>> {
    let described = format!("mem://{name}");
    let broker =
        NAMED.lock().entry(name).or_insert_with(|| Broker::in_memory(settings.clone())).clone();
    check_compatible(broker.settings(), &settings, described)?;
    Ok(broker)
}

/// For a second opener in this process.
pub(crate) fn check_compatible(
    first: &Settings,
    wanted: &Settings,
    name: impl Display,
) -> Result<()> {
    if first.can_serve(wanted) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::InvalidConfiguration,
        format!(
            "{name} is open in this process with other settings; give the same ones everywhere"
        ),
    ))
}
