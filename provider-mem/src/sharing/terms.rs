//! Settings as processes tell them to each other.

use std::fmt;
use std::time::Duration;

use jms_core::Policies;
use jms_engine::{Settings, SyncMode};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) rules: Rules,
    pub(super) sync: Syncing,
}

/// Every setting but the syncing. A store has one set, and a process that gives none takes any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Rules {
    policies: Policies,
    max_memory_bytes: u64,
    cache_bytes: u64,
    quota_bytes: Option<u64>,
}

/// From the safest to the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Syncing {
    Always,
    Interval(Duration),
    Never,
}

impl Terms {
    pub(super) fn of(settings: &Settings) -> Self {
        let sync = match settings.sync {
            SyncMode::Always => Syncing::Always,
            SyncMode::Interval => Syncing::Interval(settings.sync_interval),
            SyncMode::Never => Syncing::Never,
        };
        Self { rules: Rules::of(settings), sync }
    }

    /// What a process that asked for `asked` opens the store with, when it takes over.
    pub(super) fn inherited_by(&self, asked: &Settings) -> Settings {
        let (own, mut settings) = (Self::of(asked), asked.clone());
        if !own.rules.are_given() {
            self.rules.apply_to(&mut settings);
        }
        (settings.sync, settings.sync_interval) = match self.sync.min(own.sync) {
            Syncing::Always => (SyncMode::Always, asked.sync_interval),
            Syncing::Interval(interval) => (SyncMode::Interval, interval),
            Syncing::Never => (SyncMode::Never, asked.sync_interval),
        };
        settings
    }
}

impl Rules {
    fn of(settings: &Settings) -> Self {
        let Settings { ref policies, max_memory_bytes, cache_bytes, quota_bytes, .. } = *settings;
        Self { policies: policies.clone(), max_memory_bytes, cache_bytes, quota_bytes }
    }

    pub(super) fn apply_to(&self, settings: &mut Settings) {
        settings.policies = self.policies.clone();
        settings.max_memory_bytes = self.max_memory_bytes;
        (settings.cache_bytes, settings.quota_bytes) = (self.cache_bytes, self.quota_bytes);
    }

    pub(super) fn are_given(&self) -> bool {
        *self != Self::of(&Settings::default())
    }

    /// The names of the settings that differ.
    pub(super) fn differences(&self, other: &Self) -> Vec<&'static str> {
        let (a, b) = (self.policies.fallback(), other.policies.fallback());
        let settings = [
            ("max-total-memory-size", self.max_memory_bytes != other.max_memory_bytes),
            ("cache-size", self.cache_bytes != other.cache_bytes),
            ("max-total-stored-size", self.quota_bytes != other.quota_bytes),
            ("max-memory-size", a.max_memory_bytes != b.max_memory_bytes),
            ("max-stored-size", a.max_stored_bytes != b.max_stored_bytes),
            ("max-messages", a.max_messages != b.max_messages),
            ("overflow", a.overflow != b.overflow),
            ("send-timeout", a.send_timeout != b.send_timeout),
            ("dead-letter-queue", a.dead_letter_queue != b.dead_letter_queue),
            ("max-deliveries", a.redelivery.max_deliveries != b.redelivery.max_deliveries),
            ("backoff", a.redelivery.backoff != b.redelivery.backoff),
            ("max-backoff", a.redelivery.max_backoff != b.redelivery.max_backoff),
            ("keep-order", a.redelivery.keep_order != b.redelivery.keep_order),
        ];
        let names: Vec<_> =
            settings.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect();
        if names.is_empty() && self != other { vec!["policies of destinations"] } else { names }
    }
}

/// As in a URL.
impl fmt::Display for Syncing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Always => f.write_str("sync=always"),
            Self::Interval(interval) => {
                let millis = interval.as_nanos().div_ceil(1_000_000);
                write!(f, "sync=interval&sync-interval={millis}ms")
            }
            Self::Never => f.write_str("sync=never"),
        }
    }
}
