//! What an engine and its journal can be told.

use std::str::FromStr;
use std::time::Duration;

use jms_core::backend::ProviderUrl;
use jms_core::{Error, ErrorKind, Policies, Result, StoreSettings};
use serde::{Deserialize, Serialize};

/// When the journal is synced to disk, from the safest to the weakest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

/// What an engine is opened with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The policies and bounds that replace the store's own, if there are any.
    pub store: Option<StoreSettings>,
    /// When the journal is synced.
    pub sync: SyncMode,
    /// For [`SyncMode::Interval`].
    pub sync_interval: Duration,
}

impl Settings {
    /// Takes the parameters of an engine, and of its journal if it `is_durable`.
    ///
    /// The URL's destination parameters change the policy of destinations that no rule matches.
    pub fn take_from(url: &mut ProviderUrl, policies: Policies, is_durable: bool) -> Result<Self> {
        let store = url.take_store_settings(policies, is_durable)?;
        let mut settings = Self { store: store.filter(|_| !url.is_read_only()), ..Self::default() };
        if is_durable {
            settings.sync = url.take("sync")?.unwrap_or_default();
            let interval = url.take_duration("sync-interval")?;
            if interval.is_some() && settings.sync != SyncMode::Interval {
                let description = "sync-interval has no effect without sync=interval; add that";
                return Err(Error::new(ErrorKind::InvalidConfiguration, description));
            }
            settings.sync_interval = interval.unwrap_or(settings.sync_interval);
        }
        Ok(settings)
    }

    /// How the journal is synced.
    pub fn syncing(&self) -> Syncing {
        Syncing { mode: self.sync, interval: self.sync_interval }
    }

    /// Whether a URL that asks for `wanted` can join an engine that was opened with these settings,
    /// and change nothing.
    pub fn can_serve(&self, wanted: &Self) -> bool {
        (wanted.store.is_none() || wanted.store == self.store) && self.syncing() <= wanted.syncing()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self { store: None, sync: SyncMode::default(), sync_interval: Duration::from_secs(1) }
    }
}

/// A mode with its interval. Of two, the lesser is the safer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Syncing {
    pub(crate) mode: SyncMode,
    pub(crate) interval: Duration,
}

impl Syncing {
    /// What a process that writes nothing asks for.
    pub const WEAKEST: Self = Self { mode: SyncMode::Never, interval: Duration::MAX };
}
