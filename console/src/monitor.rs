//! The provider's statistics, which all users share so that many pages cost no more than one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use jms_core::internal::millis_of;
use jms_core::{Capability, ErrorKind, Result, Stats, StoreSettings};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::connections::Connections;
use crate::history::History;

const SAMPLING: Duration = Duration::from_secs(5);
const FRESH: Duration = Duration::from_secs(1);
/// Statistics are taken for no more than one part in this many of the time, with nobody looking and
/// with somebody.
const UNWATCHED_SHARE: u32 = 50;
const WATCHED_SHARE: u32 = 10;

pub(crate) struct Snapshot {
    pub(crate) stats: Vec<Stats>,
    pub(crate) settings: StoreSettings,
    pub(crate) disk_bytes: Option<u64>,
    /// By the provider's clock, in milliseconds since the Unix epoch.
    pub(crate) time: u64,
    taken: Instant,
    cost: Duration,
}

#[derive(Default)]
pub(crate) struct Monitor {
    latest: tokio::sync::Mutex<Option<Arc<Snapshot>>>,
    is_outdated: AtomicBool,
    history: Mutex<History>,
}

impl Monitor {
    /// Has the next look show what has just been done.
    pub(crate) fn note_change(&self) {
        self.is_outdated.store(true, SeqCst);
    }

    pub(crate) fn history(&self) -> History {
        self.history.lock().clone()
    }

    pub(crate) async fn snapshot(&self, connections: &Connections) -> Result<Arc<Snapshot>> {
        let mut latest = self.latest.lock().await;
        let is_outdated = self.is_outdated.swap(false, SeqCst);
        latest.take_if(|one| {
            is_outdated || one.taken.elapsed() >= FRESH.max(one.cost * WATCHED_SHARE)
        });
        if let Some(fresh) = &*latest {
            return Ok(fresh.clone());
        }
        let connection = connections.own().await?;
        let (admin, began) = (connection.admin(), Instant::now());
        let (stats, settings) = (admin.stats().await?, admin.settings().await?);
        let is_measured = connection.metadata().capabilities().has(Capability::Inspection);
        let disk_bytes = if is_measured { Some(admin.disk_usage().await?) } else { None };
        let (time, taken) = (millis_of(connection.now()), Instant::now());
        Ok(latest
            .insert(Arc::new(Snapshot {
                stats,
                settings,
                disk_bytes,
                time,
                taken,
                cost: taken - began,
            }))
            .clone())
    }

    /// Keeps the history. It ends only if the provider has no statistics.
    pub(crate) async fn record(&self, connections: &Connections) {
        let mut last = None;
        loop {
            let pause = match self.snapshot(connections).await {
                Ok(snapshot) => {
                    let length = last.replace(snapshot.taken).map(|last| snapshot.taken - last);
                    self.history.lock().add(&snapshot.stats, snapshot.time, length);
                    snapshot.cost * UNWATCHED_SHARE
                }
                Err(error) if error.kind() == ErrorKind::Unsupported => return,
                // Whoever looks is given the error.
                Err(_) => SAMPLING,
            };
            sleep(pause.clamp(SAMPLING, 12 * SAMPLING)).await;
        }
    }
}
