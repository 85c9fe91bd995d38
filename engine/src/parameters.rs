//! The URL parameters that make an engine's settings.

use jms_core::backend::ProviderUrl;
use jms_core::{DestinationPolicy, Error, ErrorKind, Policies, Result};

use crate::{Settings, SyncMode};

impl Settings {
    /// Takes the parameters of an engine, and of its journal if it `is_durable`.
    ///
    /// The URL's destination parameters change the policy of destinations that no rule matches.
    pub fn take_from(url: &mut ProviderUrl, policies: Policies, is_durable: bool) -> Result<Self> {
        let mut settings = Self::default();
        let fallback = take_policy(url, policies.fallback().clone(), is_durable)?;
        settings.policies = policies.with_fallback(fallback)?;
        replace(&mut settings.max_memory_bytes, url.take_size("max-total-memory-size")?);
        if is_durable {
            settings.quota_bytes = url.take_size("quota")?;
            replace(&mut settings.cache_bytes, url.take_size("cache-size")?);
            replace(&mut settings.sync, url.take("sync")?);
            let interval = url.take_duration("sync-interval")?;
            if interval.is_some() && settings.sync != SyncMode::Interval {
                return Err(invalid("sync-interval has no effect without sync=interval; add that"));
            }
            replace(&mut settings.sync_interval, interval);
        }
        if settings.max_memory_bytes == 0 || settings.quota_bytes == Some(0) {
            return Err(invalid("max-total-memory-size or quota is 0, so nothing fits; raise it"));
        }
        Ok(settings)
    }
}

fn take_policy(
    url: &mut ProviderUrl,
    mut policy: DestinationPolicy,
    is_durable: bool,
) -> Result<DestinationPolicy> {
    replace(&mut policy.max_memory_bytes, url.take_size("max-memory-size")?);
    if is_durable {
        replace(&mut policy.max_stored_bytes, url.take_size("max-stored-size")?.map(Some));
    }
    replace(&mut policy.max_messages, url.take_count("max-messages")?.map(Some));
    replace(&mut policy.overflow, url.take("overflow")?);
    replace(&mut policy.send_timeout, url.take_duration("send-timeout")?);
    replace(&mut policy.dead_letter_queue, url.take("dead-letter-queue")?.map(Some));

    let redelivery = &mut policy.redelivery;
    let limit = url.take_with("max-deliveries", |text| match text {
        "unlimited" => Ok(None),
        number => number.parse().map(Some).map_err(|_| "expected a whole number or unlimited"),
    })?;
    replace(&mut redelivery.max_deliveries, limit);
    replace(&mut redelivery.backoff, url.take_duration("backoff")?);
    redelivery.max_backoff = redelivery.max_backoff.max(redelivery.backoff);
    replace(&mut redelivery.max_backoff, url.take_duration("max-backoff")?);
    replace(&mut redelivery.keep_order, url.take("keep-order")?);
    Ok(policy)
}

fn replace<T>(setting: &mut T, given: Option<T>) {
    if let Some(given) = given {
        *setting = given;
    }
}

fn invalid(description: &'static str) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, description)
}
