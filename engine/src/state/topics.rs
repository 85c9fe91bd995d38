//! Which subscriptions want a topic's message.

use std::collections::BTreeMap;

use jms_core::backend::SelectorIndex;
use jms_core::internal::{Budget, Findings};
use jms_core::{Destination, DestinationKind, Envelope, Selector};
use rustc_hash::FxHashMap;

use super::ids::QueueId;

#[derive(Default)]
pub(crate) struct Topics {
    exact: FxHashMap<Destination, SelectorIndex<QueueId>>,
    /// Patterns by their shape, and then by their text. Of each shape only one can match a topic,
    /// so a message costs a look-up for each shape, however many patterns there are.
    patterns: BTreeMap<Vec<Level>, FxHashMap<String, SelectorIndex<QueueId>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Literal,
    Any,
    Rest,
}

fn shape_of(pattern: &Destination) -> Vec<Level> {
    let level = |text| match text {
        "*" => Level::Any,
        ">" => Level::Rest,
        _ => Level::Literal,
    };
    pattern.name().split('.').map(level).collect()
}

/// Writes the pattern of this shape that matches the topic, if there is one.
fn write_pattern(shape: &[Level], topic: &str, pattern: &mut String) -> Option<()> {
    let mut levels = topic.split('.');
    pattern.clear();
    for (at, wanted) in shape.iter().enumerate() {
        let level = levels.next()?;
        pattern.extend((at > 0).then_some('.'));
        pattern.push_str(match wanted {
            Level::Literal => level,
            Level::Any => "*",
            Level::Rest => ">",
        });
    }
    (shape.last() == Some(&Level::Rest) || levels.next().is_none()).then_some(())
}

impl Topics {
    pub(crate) fn add(&mut self, topic: &Destination, queue: QueueId, selector: Option<&Selector>) {
        let index = if topic.is_wildcard() {
            let alike = self.patterns.entry(shape_of(topic)).or_default();
            alike.entry(topic.name().to_owned()).or_default()
        } else {
            self.exact.entry(topic.clone()).or_default()
        };
        index.insert(queue, selector);
    }

    pub(crate) fn remove(&mut self, topic: &Destination, queue: QueueId) {
        let leaves_empty = |index: &mut SelectorIndex<QueueId>| {
            index.remove(queue);
            index.is_empty()
        };
        if !topic.is_wildcard() {
            if self.exact.get_mut(topic).is_some_and(leaves_empty) {
                self.exact.remove(topic);
            }
        } else if let shape = shape_of(topic)
            && let Some(alike) = self.patterns.get_mut(&shape)
            && alike.get_mut(topic.name()).is_some_and(leaves_empty)
        {
            alike.remove(topic.name());
            if alike.is_empty() {
                self.patterns.remove(&shape);
            }
        }
    }

    pub(crate) fn is_subscribed_to(&self, topic: &Destination) -> bool {
        self.exact.contains_key(topic)
    }

    /// `None` if the budget ran out, and some may be missing.
    #[inline]
    pub(crate) fn for_each_match(
        &self,
        envelope: &Envelope,
        budget: &mut Budget,
        findings: &mut Findings,
        mut visit: impl FnMut(QueueId),
    ) -> Option<()> {
        let topic = &envelope.headers().destination;
        let mut visit_all = |index: &SelectorIndex<QueueId>| {
            index.for_each_match_within(envelope, budget, findings, &mut visit).then_some(())
        };
        self.exact.get(topic).map_or(Some(()), &mut visit_all)?;
        if self.patterns.is_empty() || topic.kind() != DestinationKind::Topic {
            return Some(());
        }
        let mut pattern = String::with_capacity(topic.name().len());
        for (shape, alike) in &self.patterns {
            if write_pattern(shape, topic.name(), &mut pattern).is_some() {
                alike.get(&pattern).map_or(Some(()), &mut visit_all)?;
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use jms_core::{Headers, Message, MessageId};

    use super::*;

    fn matches_of(topics: &Topics, topic: &Destination) -> Vec<u64> {
        let headers = Headers::new(MessageId::from_parts([0; 16], 1), topic.clone(), 0);
        let (envelope, mut found) = (Envelope::new(headers, Message::empty()), Vec::new());
        let (mut budget, mut findings) = Default::default();
        let visit = |queue: QueueId| found.push(queue.0);
        topics.for_each_match(&envelope, &mut budget, &mut findings, visit).unwrap();
        found.sort_unstable();
        found
    }

    #[test]
    fn every_short_pattern_is_found_by_the_topics_that_it_matches() {
        let (mut names, mut longest) = (Vec::new(), vec![String::new()]);
        for _ in 0..4 {
            let longer = |name: &String| ["a", "b", "*", ">"].map(|last| format!("{name}.{last}"));
            longest = longest.iter().flat_map(longer).collect();
            names.extend(longest.iter().filter_map(|name| Destination::topic(&name[1..]).ok()));
        }
        let mut topics = Topics::default();
        (0..).zip(&names).for_each(|(queue, name)| topics.add(name, QueueId(queue), None));
        for topic in names.iter().filter(|name| !name.is_wildcard()) {
            let matching = (0..).zip(&names).filter(|(_, name)| name.matches(topic));
            let expected: Vec<u64> = matching.map(|(queue, _)| queue).collect();
            assert_eq!(matches_of(&topics, topic), expected, "{topic}");
        }
        (0..).zip(&names).for_each(|(queue, name)| topics.remove(name, QueueId(queue)));
        assert!(topics.exact.is_empty() && topics.patterns.is_empty());
    }

    #[test]
    fn patterns_of_one_shape_cost_one_look_up() {
        let mut topics = Topics::default();
        for queue in 0..1000 {
            topics.add(&Destination::topic(format!("*.c{queue}.>")).unwrap(), QueueId(queue), None);
        }
        assert_eq!(topics.patterns.len(), 1);
        assert_eq!(matches_of(&topics, &Destination::topic("eu.c7.paid").unwrap()), [7]);
    }
}
