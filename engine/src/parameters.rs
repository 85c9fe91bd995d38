//! The URL parameters that make an engine's settings.

use jms_core::backend::ProviderUrl;
use jms_core::{Error, ErrorKind, Policies, Result};

use crate::{Settings, SyncMode};

impl Settings {
    /// Takes the parameters of an engine, and of its journal if it `is_durable`.
    ///
    /// The URL's destination parameters change the policy of destinations that no rule matches.
    pub fn take_from(url: &mut ProviderUrl, policies: Policies, is_durable: bool) -> Result<Self> {
        let mut settings = Self::default();
        let fallback = policies.fallback().clone();
        let fallback = if is_durable {
            url.take_durable_policy(fallback)?
        } else {
            url.take_policy(fallback)?
        };
        settings.policies = policies.with_fallback(fallback)?;
        replace(&mut settings.max_memory_bytes, url.take_size("max-total-memory-size")?);
        if is_durable {
            settings.quota_bytes = url.take_size("max-total-stored-size")?;
            replace(&mut settings.cache_bytes, url.take_size("cache-size")?);
            replace(&mut settings.sync, url.take("sync")?);
            let interval = url.take_duration("sync-interval")?;
            if interval.is_some() && settings.sync != SyncMode::Interval {
                return Err(invalid("sync-interval has no effect without sync=interval; add that"));
            }
            replace(&mut settings.sync_interval, interval);
        }
        if settings.max_memory_bytes == 0 || settings.quota_bytes == Some(0) {
            return Err(invalid(
                "max-total-memory-size or max-total-stored-size is 0, so nothing fits; raise it",
            ));
        }
        Ok(settings)
    }
}

fn replace<T>(setting: &mut T, given: Option<T>) {
    if let Some(given) = given {
        *setting = given;
    }
}

fn invalid(description: &'static str) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, description)
}
