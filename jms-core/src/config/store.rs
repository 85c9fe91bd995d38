//! The settings that a store keeps with its messages, and their form as a URL's parameters.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::ProviderUrl;
use super::{DestinationPolicy, Overflow, Policies};
use crate::{Error, ErrorKind, Result};

/// A longer wait is written as this, since not every duration can be read back.
const LONGEST_WAIT: Duration = Duration::from_secs(1 << 40);

/// The policies and bounds of a store. [`Admin::settings`](crate::Admin::settings) gives them.
///
/// As text, the first line is the parameters of a URL. Each later line is a pattern, a `?` and
/// the parameters of the destinations that it matches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoreSettings {
    /// The bounds and retry rules of each destination.
    pub policies: Policies,
    /// The bound on all messages that are held only in memory. A topic's message counts once for
    /// each subscription that holds it. URL: `max-total-memory-size`.
    pub max_memory_bytes: u64,
    /// The bound on all messages that are on disk. URL: `max-total-stored-size`.
    pub max_stored_bytes: Option<u64>,
    /// Memory for copies of messages that are on disk. URL: `cache-size`.
    pub cache_bytes: u64,
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self {
            policies: Policies::default(),
            max_memory_bytes: 512 << 20,
            max_stored_bytes: None,
            cache_bytes: 32 << 20,
        }
    }
}

fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(bits, _)| bytes != 0 && bytes.trailing_zeros() >= *bits) {
        Some((bits, unit)) => format!("{}{unit}", bytes >> bits),
        None => bytes.to_string(),
    }
}

fn duration(wait: Duration) -> String {
    humantime::format_duration(wait.min(LONGEST_WAIT)).to_string().replace(' ', "")
}

fn those_set<const N: usize>(
    all: [(&'static str, Option<String>); N],
) -> impl Iterator<Item = (&'static str, String)> {
    all.into_iter().filter_map(|(name, value)| Some((name, value?)))
}

impl DestinationPolicy {
    /// The names and values of the URL parameters that give this policy.
    pub fn parameters(&self) -> Vec<(&'static str, String)> {
        let overflow = match self.overflow {
            Overflow::Block => "block",
            Overflow::DropOldest => "drop-oldest",
            Overflow::Disconnect => "disconnect",
        };
        let retries = self.redelivery;
        let limit = retries.max_deliveries.map_or("unlimited".into(), |limit| limit.to_string());
        those_set([
            ("max-memory-size", Some(size(self.max_memory_bytes))),
            ("max-stored-size", self.max_stored_bytes.map(size)),
            ("max-messages", self.max_messages.map(|count| count.to_string())),
            ("overflow", Some(overflow.into())),
            ("send-timeout", Some(duration(self.send_timeout))),
            ("max-deliveries", Some(limit)),
            ("backoff", Some(duration(retries.backoff))),
            ("max-backoff", Some(duration(retries.max_backoff))),
            ("keep-order", Some(retries.keep_order.to_string())),
            ("dead-letter-queue", self.dead_letter_queue.as_ref().map(ToString::to_string)),
            ("rate", self.rate.map(|rate| rate.to_string())),
            ("max-in-flight", self.max_in_flight.map(|count| count.to_string())),
            ("retain", self.retain.map(duration)),
            ("retain-size", self.retain_bytes.map(size)),
            ("last-value-key", self.last_value_key.clone()),
        ])
        .collect()
    }
}

impl StoreSettings {
    /// The names and values of the URL parameters that give the store's own bounds, and the policy
    /// of destinations that no pattern matches.
    pub fn parameters(&self) -> Vec<(&'static str, String)> {
        let own = those_set([
            ("max-total-memory-size", Some(size(self.max_memory_bytes))),
            ("max-total-stored-size", self.max_stored_bytes.map(size)),
            ("cache-size", Some(size(self.cache_bytes))),
        ]);
        own.chain(self.policies.fallback().parameters()).collect()
    }
}

fn query(parameters: &[(&str, String)]) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'&').add(b'?');
    let pair =
        |(name, value): &(_, String)| format!("{name}={}", utf8_percent_encode(value, ESCAPED));
    parameters.iter().map(pair).collect::<Vec<_>>().join("&")
}

impl Display for StoreSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&query(&self.parameters()))?;
        (self.policies.rules()).try_for_each(|(pattern, policy)| {
            write!(f, "\n{pattern}?{}", query(&policy.parameters()))
        })
    }
}

impl FromStr for StoreSettings {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let url_of = |query: &str| format!("settings:?{query}").parse::<ProviderUrl>();
        let (mut lines, mut policies) = (text.split('\n'), Policies::new());
        let mut store = url_of(lines.next().unwrap_or_default())?;
        for line in lines {
            let (pattern, query) = line.rsplit_once('?').ok_or_else(|| {
                Error::new(ErrorKind::InvalidConfiguration, "a policy is not PATTERN?PARAMETERS")
            })?;
            let mut url = url_of(query)?;
            policies =
                policies.with(pattern, url.take_durable_policy(DestinationPolicy::new())?)?;
            url.finish()?;
        }
        let settings = store.take_store_settings(policies, true)?;
        store.finish().map(|()| settings.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Destination, RedeliveryPolicy};

    #[test]
    fn settings_read_back_from_their_text() {
        let odd = RedeliveryPolicy::new().unlimited().keep_order(false);
        let odd = DestinationPolicy::new()
            .redelivery(odd.backoff(Duration::new(3700, 1), Duration::ZERO))
            .max_memory_bytes(u64::MAX)
            .max_stored_bytes(1_000_000_001)
            .max_messages(2)
            .rate("7/1h30m".parse().unwrap())
            .max_in_flight(3)
            .retain(Duration::from_secs(45 * 86_400))
            .retain_bytes(5 << 30)
            .last_value_key("größe")
            .overflow(Overflow::DropOldest)
            .send_timeout(LONGEST_WAIT)
            .dead_letter_queue(Destination::queue("50% off?&a=b é").unwrap());
        let policies = Policies::new().with("topic:why?.>", odd.clone()).unwrap();
        let policies = policies.with("queue:*", DestinationPolicy::new()).unwrap();
        let settings = StoreSettings {
            policies: policies.with_fallback(odd).unwrap(),
            max_memory_bytes: 3 << 40,
            max_stored_bytes: Some(1025),
            cache_bytes: 0,
        };
        for settings in [settings, StoreSettings::default()] {
            assert_eq!(settings.to_string().parse::<StoreSettings>().unwrap(), settings);
        }
    }
}
