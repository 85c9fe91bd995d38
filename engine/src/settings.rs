//! What an engine and its journal can be told.

use std::str::FromStr;
use std::time::Duration;

use jms_core::Policies;

/// When the journal is synced to disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SyncMode {
    /// Before every confirmation. Nothing confirmed is lost, even to a power cut.
    #[default]
    Always,
    /// At most [`Settings::sync_interval`] after a write. A killed process loses nothing; a power
    /// cut can lose that long.
    Interval,
    /// When the system sees fit. A killed process loses nothing.
    Never,
}

impl FromStr for SyncMode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "always" => Ok(Self::Always),
            "interval" => Ok(Self::Interval),
            "never" => Ok(Self::Never),
            _ => Err("expected always, interval or never"),
        }
    }
}

/// Settings of one engine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The bounds and retry rules of each destination.
    pub policies: Policies,
    /// The bound on all messages that are held only in memory. A topic's message counts once for
    /// each subscription that holds it.
    pub max_memory_bytes: u64,
    /// Memory for copies of messages that are on disk.
    pub cache_bytes: u64,
    /// The bound on all messages that are on disk.
    pub quota_bytes: Option<u64>,
    /// When the journal is synced.
    pub sync: SyncMode,
    /// For [`SyncMode::Interval`].
    pub sync_interval: Duration,
}

impl Settings {
    /// Whether a URL that asks for `wanted` can join an engine that has these settings. One with no
    /// settings joins it as it is, unless that would weaken its syncing.
    pub fn can_serve(&self, wanted: &Self) -> bool {
        wanted == self || (*wanted == Self::default() && wanted.sync == self.sync)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policies: Policies::default(),
            max_memory_bytes: 512 << 20,
            cache_bytes: 32 << 20,
            quota_bytes: None,
            sync: SyncMode::default(),
            sync_interval: Duration::from_secs(1),
        }
    }
}
