//! Which subscriptions want a topic's message.

use std::collections::BTreeMap;

use jms_core::backend::SelectorIndex;
use jms_core::{Destination, Envelope, Selector};
use rustc_hash::FxHashMap;

use super::ids::LaneId;

#[derive(Default)]
pub(super) struct Topics {
    exact: FxHashMap<Destination, SelectorIndex<LaneId>>,
    /// Patterns, filed under the text before their first wildcard.
    patterns: FxHashMap<String, BTreeMap<Destination, SelectorIndex<LaneId>>>,
}

fn literal_prefix(pattern: &Destination) -> &str {
    let levels = pattern.name().split('.').take_while(|level| !matches!(*level, "*" | ">"));
    &pattern.name()[..levels.map(|level| level.len() + 1).sum()]
}

impl Topics {
    pub(super) fn add(&mut self, topic: &Destination, lane: LaneId, selector: Option<&Selector>) {
        let index = if topic.is_wildcard() {
            let alike = self.patterns.entry(literal_prefix(topic).to_owned()).or_default();
            alike.entry(topic.clone()).or_default()
        } else {
            self.exact.entry(topic.clone()).or_default()
        };
        index.insert(lane, selector);
    }

    pub(super) fn remove(&mut self, topic: &Destination, lane: LaneId) {
        let leaves_empty = |index: &mut SelectorIndex<LaneId>| {
            index.remove(lane);
            index.is_empty()
        };
        if !topic.is_wildcard() {
            if self.exact.get_mut(topic).is_some_and(leaves_empty) {
                self.exact.remove(topic);
            }
        } else if let Some(alike) = self.patterns.get_mut(literal_prefix(topic))
            && alike.get_mut(topic).is_some_and(leaves_empty)
        {
            alike.remove(topic);
            if alike.is_empty() {
                self.patterns.remove(literal_prefix(topic));
            }
        }
    }

    pub(super) fn is_subscribed_to(&self, topic: &Destination) -> bool {
        self.exact.contains_key(topic)
    }

    pub(super) fn for_each_match(&self, envelope: &Envelope, mut visit: impl FnMut(LaneId)) {
        let topic = &envelope.headers().destination;
        if let Some(index) = self.exact.get(topic) {
            index.for_each_match(envelope, &mut visit);
        }
        if self.patterns.is_empty() {
            return;
        }
        let name = topic.name();
        let prefix_ends = std::iter::once(0).chain(name.match_indices('.').map(|(dot, _)| dot + 1));
        for (pattern, index) in
            prefix_ends.filter_map(|end| self.patterns.get(&name[..end])).flatten()
        {
            if pattern.matches(topic) {
                index.for_each_match(envelope, &mut visit);
            }
        }
    }
}
