//! What a producer offers: Subscribe and GetCurrentMessage, and pausing a subscription.

use std::sync::Arc;

use jms_core::{Capability, Destination, ErrorKind};
use jms_net::admission::Right;

use super::address::{Address, Collection, pull_point_id};
use super::dispatch::{Exchange, Failure};
use super::filter::{Matcher, topic_expression};
use super::mapping;
use super::request::Asked;
use super::resources::Entry;
use super::stored::{Kind, Stored, Subscription};
use super::wsrf::acceptable;
use crate::soap::Fault;
use crate::support::random_id;
use crate::wsn::{Callback, Edition, Family, Operation, Query, Terms};
use crate::xml::Xml;
use crate::xml::time::Time;

impl Exchange {
    /// The application's resource that produces here, or nothing for the broker.
    fn producer(&self, operation: Operation) -> Result<Option<Arc<Entry>>, Failure> {
        match &self.address {
            Address::Broker => Ok(None),
            Address::Service(..) => Ok(Some(self.core.resources.find(&self.address)?)),
            _ => Err(self.unsupported(operation.name).into()),
        }
    }

    pub(super) async fn check_callback(&self, callback: &Callback) -> Result<(), Fault> {
        let pull_point = pull_point_id(&callback.consumer)
            .map(|id| Address::Resource(Collection::PullPoints, id.to_owned()));
        if let Some(address) = pull_point.filter(|at| self.core.resources.find(at).is_ok()) {
            return self.permit_use_of(&address);
        }
        if callback.consumer.public_address() == Address::Broker.endpoint(&self.base).address()
            && self.address == Address::Broker
        {
            return Err(Fault::sender("the broker cannot be subscribed to itself"));
        }
        self.core.front.check_callback(&callback.consumer).await
    }

    pub(super) async fn subscribe(
        &self,
        operation: Operation,
        terms: Terms,
        termination: Asked,
    ) -> Result<Xml, Failure> {
        let (edition, producer) = (operation.edition, self.producer(operation)?);
        let unsupported =
            |reason: String| edition.fault(Family::Notification, "TopicNotSupported", reason);
        let matcher = Matcher::compile(&terms.filter, edition)?;
        let terminates = acceptable(termination, edition, "UnacceptableInitialTerminationTime")?;
        if let Some(producer) = &producer {
            let offered = self.core.topics_of(&*producer.stored()?);
            if !offered.iter().any(|topic| matcher.topics.iter().all(|one| one.matches(topic))) {
                return Err(unsupported("the resource has no such property or topic".into()).into());
            }
        }
        self.check_callback(&terms.callback).await?;

        let producer = producer.map(|entry| entry.id.clone());
        let pattern = mapping::within(producer.as_deref(), &matcher.cover());
        // A pattern is as long as its plainest topic.
        let plain = Destination::topic(pattern.replace(['*', '>'], "_"))
            .map_err(|error| unsupported(error.to_string()))?;
        match self.core.store.check_target(&plain).await {
            Err(error) if error.kind() == ErrorKind::InvalidDestination => {
                return Err(unsupported(error.to_string()).into());
            }
            checked => checked?,
        }
        let topic = Destination::topic(pattern)?;
        self.permit(Right::Receive, &topic)?;
        let selector = matcher
            .narrowing(producer.is_none())
            .filter(|_| self.core.store.offers(Capability::TopicSelectors));
        let (id, version) = (
            random_id()?,
            if edition == Edition::Draft {
                terms.callback.addressing
            } else {
                edition.addressing()
            },
        );
        let subscription = Subscription { terms, is_paused: false, producer, topic, selector };
        let stored = Stored::new(
            &self.caller.client,
            &self.base,
            terminates,
            Kind::Subscription(Box::new(subscription)),
        );
        self.core.create(&id, stored).await?;
        let reference = Collection::Subscriptions.endpoint(&self.base, &id);
        Ok(operation.response(|w| {
            reference.write(w.open("w:SubscriptionReference"), version).close().when(
                edition == Edition::Standard,
                |w| {
                    w.leaf("w:CurrentTime", Time::now())
                        .open("w:TerminationTime")
                        .text_or_nil(terminates)
                },
            )
        }))
    }

    pub(super) fn current_message(
        &self,
        operation: Operation,
        query: &Query,
    ) -> Result<Xml, Failure> {
        let (edition, producer) = (operation.edition, self.producer(operation)?);
        let refuse = |name, reason: &str| edition.fault(Family::Notification, name, reason);
        let several = if edition == Edition::Draft {
            "InvalidTopicExpression"
        } else {
            "MultipleTopicsSpecified"
        };
        let topic = topic_expression(query, edition)?
            .single()
            .ok_or_else(|| refuse(several, "name one topic, with no wildcard"))?;
        if let Some(producer) = &producer
            && !self.core.topics_of(&*producer.stored()?).contains(&topic)
        {
            return Err(
                refuse("TopicNotSupported", "the resource has no such property or topic").into()
            );
        }
        let destination = mapping::topic_destination(
            Some(&topic),
            producer.as_ref().map(|entry| entry.id.as_str()),
        )
        .map_err(|error| refuse("TopicNotSupported", &error.to_string()))?;
        self.permit(Right::Receive, &destination)?;
        let payload = (self.core.current.get(&destination, &topic)).ok_or_else(|| {
            refuse(
                "NoCurrentMessageOnTopic",
                "the server has seen no message on this topic since it started",
            )
        })?;
        Ok(operation.response(|w| payload.write(w, edition)))
    }

    pub(super) async fn pause(&self, is_paused: bool) -> Result<(), Failure> {
        let pause = |stored: &mut Stored| {
            if let Kind::Subscription(subscription) = &mut stored.kind {
                subscription.is_paused = is_paused;
            }
            Ok(())
        };
        self.core.change(&self.entry_in(&[Collection::Subscriptions])?, pause).await
    }
}
