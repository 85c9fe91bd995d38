//! The brokers that this process shares by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use jms_core::{Result, StoreSettings};
use jms_engine::Broker;
use parking_lot::Mutex;

static NAMED: Mutex<BTreeMap<String, Arc<Broker>>> = Mutex::new(BTreeMap::new());

pub(crate) fn named(name: String, settings: Option<StoreSettings>) -> Result<Arc<Broker>> {
    let fresh = || Broker::in_memory(StoreSettings::default());
    let broker = NAMED.lock().entry(name).or_insert_with(fresh).clone();
    settings.iter().try_for_each(|settings| broker.configure(settings))?;
    Ok(broker)
}
