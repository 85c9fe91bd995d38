//! A store's settings, as `jms stats` shows them.

use jms_api::{Destination, DestinationPolicy, StoreSettings};
use serde_json::{Value, json};

type Parameters = Vec<(&'static str, String)>;

fn unless_default(mut given: Parameters) -> Parameters {
    let defaults = StoreSettings::default().parameters();
    given.retain(|parameter| !defaults.contains(parameter));
    given
}

fn as_object(parameters: Parameters) -> Value {
    parameters.into_iter().collect()
}

fn as_words(parameters: &Parameters) -> String {
    let words: Vec<_> = parameters.iter().map(|(name, value)| format!("{name}={value}")).collect();
    if words.is_empty() { "the defaults".into() } else { words.join(" ") }
}

/// A line for the store, and one for each pattern. Defaults are left out unless `is_whole`.
pub(super) fn lines(settings: &StoreSettings, is_whole: bool) -> Vec<String> {
    let shown = |parameters| if is_whole { parameters } else { unless_default(parameters) };
    let own = Some(shown(settings.parameters())).filter(|parameters| !parameters.is_empty());
    let of_pattern = |(pattern, policy): (&Destination, &DestinationPolicy)| {
        format!("settings of {pattern}: {}", as_words(&shown(policy.parameters())))
    };
    let own = own.map(|parameters| format!("settings: {}", as_words(&parameters)));
    own.into_iter().chain(settings.policies.rules().map(of_pattern)).collect()
}

pub(super) fn as_json(settings: &StoreSettings) -> Value {
    let patterns = settings.policies.rules().map(|(pattern, policy)| {
        json!({"pattern": pattern.to_string(), "settings": as_object(policy.parameters())})
    });
    json!({"settings": as_object(settings.parameters()), "patterns": patterns.collect::<Value>()})
}

/// Those of a destination's policy that are not the defaults.
pub(super) fn of_destination(settings: &StoreSettings, destination: &Destination) -> Value {
    let policy = settings.policies.for_destination(destination);
    let is_default = *policy == DestinationPolicy::new();
    as_object(if is_default { Vec::new() } else { unless_default(policy.parameters()) })
}
