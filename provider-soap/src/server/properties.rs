//! The resource properties of each kind of resource. Both editions' names are always there.

use std::collections::BTreeSet;

use super::Core;
use super::stored::{Kind, Stored, Subscription};
use crate::pfjm;
use crate::soap::Addressing;
use crate::wsn::{Dialect, Edition, Family, NAMESPACE, Operation, Topic};
use crate::xml::time::Time;
use crate::xml::{QName, Writer, Xml};

const STANDARD_PRODUCER: [&str; 3] = ["TopicExpression", "FixedTopicSet", "TopicExpressionDialect"];
const DRAFT_PRODUCER: [&str; 3] = ["Topic", "FixedTopicSet", "TopicExpressionDialects"];

fn leaf(name: &QName, value: impl std::fmt::Display) -> Xml {
    Writer::build(|w| w.open_named(name).text(value))
}

fn edition_of(name: &QName, family: Family) -> Option<Edition> {
    [Edition::Standard, Edition::Draft]
        .into_iter()
        .find(|edition| edition.namespace(family) == name.namespace())
}

fn producer_names(edition: Edition) -> [&'static str; 3] {
    if edition == Edition::Draft { DRAFT_PRODUCER } else { STANDARD_PRODUCER }
}

fn producer_property(
    name: &QName,
    is_fixed: bool,
    topics: impl FnOnce() -> BTreeSet<Topic>,
) -> Option<Vec<Xml>> {
    if edition_of(name, Family::Topics).is_some() && name.local() == "TopicSet" {
        return Some(vec![topic_set(name, &topics())]);
    }
    let edition = edition_of(name, Family::Notification)?;
    let element = |topic: &Topic| {
        Writer::build(|w| topic.to_query(edition).write(w, (name.namespace(), name.local()), ""))
    };
    Some(match producer_names(edition).iter().position(|local| *local == name.local())? {
        0 => topics().iter().map(element).collect(),
        1 => vec![leaf(name, is_fixed)],
        _ => Dialect::ALL.map(|dialect| leaf(name, dialect.uri(edition))).into(),
    })
}

/// The topics as a tree of elements. The schema has no place for a root that has no namespace.
fn topic_set(name: &QName, topics: &BTreeSet<Topic>) -> Xml {
    Writer::build(|w| {
        w.open_in("wstop:TopicSet", name.namespace());
        let mut open: &[QName] = &[];
        for steps in topics.iter().filter(|topic| !topic.namespace().is_empty()).map(Topic::steps) {
            let shared = open.iter().zip(steps).take_while(|(one, other)| one == other).count();
            w.each(shared..open.len(), |w, _| w.close()).each(&steps[shared..], Writer::open_named);
            w.attribute("wstop:topic", true);
            open = steps;
        }
        w
    })
}

fn subscription_property(subscription: &Subscription, name: &QName) -> Option<Vec<Xml>> {
    let edition = edition_of(name, Family::Notification)?;
    let known = match edition {
        Edition::Standard => [
            "ConsumerReference",
            "TopicExpression",
            "SubscriptionPolicy",
            "Filter",
            "MessageContent",
            "ProducerProperties",
        ],
        Edition::Draft => [
            "ConsumerReference",
            "TopicExpression",
            "SubscriptionPolicy",
            "UseNotify",
            "Selector",
            "Precondition",
        ],
    };
    let mut terms = subscription.terms.clone();
    terms.callback.consumer = terms.callback.consumer.without_credentials();
    let request =
        Operation::named(edition, "Subscribe")?.request(|w| terms.write(w, edition, None));
    let inside = request.child("Filter").map(|filter| filter.children()).unwrap_or_default();
    let own =
        request.children().into_iter().chain(inside).filter(|element| element.name() == *name);
    known.contains(&name.local()).then(|| own.collect())
}

impl Core {
    fn broker_topics(&self) -> BTreeSet<Topic> {
        let registrations =
            self.resources.matching(|_, stored| matches!(stored.kind, Kind::Registration(_)));
        let registered = registrations
            .iter()
            .flat_map(|entry| entry.matcher.topics.iter().filter_map(|one| one.single()));
        self.current.topics().into_iter().chain(registered).collect()
    }

    pub(super) fn broker_property(
        &self,
        name: &QName,
        is_visible: impl Fn(&Topic) -> bool,
    ) -> Option<Vec<Xml>> {
        if edition_of(name, Family::Broker).is_some() && name.local() == "RequiresRegistration" {
            return Some(vec![leaf(name, false)]);
        }
        producer_property(name, false, || {
            self.broker_topics().into_iter().filter(is_visible).collect()
        })
    }

    pub(super) fn factory_property(&self, name: &QName) -> Option<Vec<Xml>> {
        let provider = self.store.connection().metadata().provider_name();
        (name.namespace() == pfjm::NAMESPACE && name.local() == "provider")
            .then(|| vec![leaf(name, provider)])
    }

    pub(super) fn resource_property(&self, stored: &Stored, name: &QName) -> Option<Vec<Xml>> {
        let (local, one) = (name.local(), |element| Some(vec![element]));
        let is_in = |family| edition_of(name, family).is_some();
        let is_pfjms = name.namespace() == pfjm::NAMESPACE;
        match &stored.kind {
            _ if is_in(Family::Lifetime) && local == "CurrentTime" => one(leaf(name, Time::now())),
            _ if is_in(Family::Lifetime) && local == "TerminationTime" => {
                one(Writer::build(|w| w.open_named(name).text_or_nil(stored.terminates)))
            }
            _ if (is_in(Family::Notification) || is_in(Family::Broker))
                && local == "CreationTime" =>
            {
                one(leaf(name, stored.created))
            }
            Kind::Subscription(subscription) => subscription_property(subscription, name),
            Kind::Registration(registration) if is_in(Family::Broker) => match local {
                "Demand" => one(leaf(name, !registration.demands.is_empty())),
                "PublisherReference" => Some(
                    registration
                        .publisher
                        .iter()
                        .map(|one| {
                            Writer::build(|w| {
                                one.without_credentials().write(w.open_named(name), Addressing::W3c)
                            })
                        })
                        .collect(),
                ),
                "Topic" => {
                    let full = Dialect::Full.uri(Edition::Standard);
                    Some(
                        registration
                            .topics
                            .iter()
                            .map(|one| {
                                Writer::build(|w| one.write(w, (name.namespace(), local), &full))
                            })
                            .collect(),
                    )
                }
                _ => None,
            },
            Kind::Publisher { topic } if is_pfjms && local == "topic" => {
                one(leaf(name, topic.name()))
            }
            Kind::Subscriber(subscriber) if is_pfjms && local == "topic" => {
                one(leaf(name, subscriber.topic.name()))
            }
            Kind::Subscriber(subscriber) if is_pfjms && local == "subscriptionName" => {
                one(leaf(name, &subscriber.name))
            }
            Kind::Application(application) => application
                .properties
                .get(name)
                .cloned()
                .or_else(|| producer_property(name, true, || self.topics_of(stored))),
            _ => None,
        }
    }

    /// What a ProducerProperties filter on the broker is tested against.
    pub(super) fn broker_document(&self, edition: Edition) -> Xml {
        let names = producer_names(edition)
            .map(|local| QName::known(edition.namespace(Family::Notification), local));
        let more = [(Family::Topics, "TopicSet"), (Family::Broker, "RequiresRegistration")];
        let names = names
            .into_iter()
            .chain(more.map(|(family, local)| QName::known(edition.namespace(family), local)));
        document(names.flat_map(|name| self.broker_property(&name, |_| true).unwrap_or_default()))
    }
}

pub(super) fn document(properties: impl IntoIterator<Item = Xml>) -> Xml {
    Xml::parent(&QName::known(NAMESPACE, "ResourceProperties"), properties)
}
