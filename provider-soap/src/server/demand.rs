//! Registered publishers, and the broker's subscriptions at those that publish on demand.

use std::sync::Arc;
use std::time::Duration;

use jms_core::internal::Backoff;
use jms_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::Core;
use super::address::{Address, Collection};
use super::dispatch::{Exchange, Failure};
use super::filter::Matcher;
use super::request::Registering;
use super::resources::Entry;
use super::stored::{Demand, Kind, Registration, Stored};
use crate::soap::{Addressing, Endpoint, SoapVersion};
use crate::support::random_id;
use crate::wsn::{
    Callback, Client, Dialect, Edition, Family, Filter, Operation, Query, Terms, Topic,
    TopicExpression,
};
use crate::xml::Xml;
use crate::xml::time::Time;

/// What the broker asks a publisher for. A subscription whose response was lost ends after it.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Gathers the changes of many subscriptions into one look at them all.
const SETTLING: Duration = Duration::from_millis(20);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// The demand is told again after this many of the longest backoff, since only so does a publisher
/// that has lost the subscription say so.
const BACKOFFS_TO_A_REMINDER: u32 = 6;
const SHORTEST_LIFETIME: Duration = Duration::from_secs(2);
const ATTEMPTS_TO_WITHDRAW: usize = 8;

impl Exchange {
    pub(super) async fn register_publisher(
        &self,
        operation: Operation,
        asked: Registering,
    ) -> Result<Xml, Failure> {
        let Registering { publisher, topics, is_on_demand, termination } = asked;
        let reject = |reason: String| {
            Edition::Standard.fault(Family::Broker, "PublisherRegistrationRejected", reason)
        };
        let filter = Filter { topics, ..Filter::default() };
        Matcher::compile(&filter, Edition::Standard)?;
        let terminates = super::wsrf::acceptable(
            termination,
            Edition::Standard,
            "UnacceptableInitialTerminationTime",
        )?;
        if is_on_demand {
            let Some((endpoint, _)) = publisher.as_ref().filter(|_| !filter.topics.is_empty())
            else {
                return Err(reject(
                    "publishing on demand needs a PublisherReference and a Topic".into(),
                )
                .into());
            };
            self.core
                .front
                .check_callback(endpoint)
                .await
                .map_err(|fault| reject(fault.to_string()))?;
        }
        let (id, demands) = (
            random_id()?,
            vec![
                Demand::new(self.head.version);
                if is_on_demand { filter.topics.len() } else { 0 }
            ],
        );
        let (publisher, edition) = publisher.unzip();
        let registration = Registration {
            publisher,
            edition: edition.unwrap_or_default(),
            topics: filter.topics,
            demands,
        };
        let kind = Kind::Registration(Box::new(registration));
        self.core
            .create(&id, Stored::new(&self.caller.client, &self.base, terminates, kind))
            .await?;
        let (own, consumer) = (
            Collection::Registrations.endpoint(&self.base, &id),
            Address::Broker.endpoint(&self.base),
        );
        Ok(operation.response(|w| {
            own.write(w.open("w:PublisherRegistrationReference"), Addressing::W3c).close();
            consumer.write(w.open("w:ConsumerReference"), Addressing::W3c)
        }))
    }
}

fn halfway_through(left: Option<Duration>) -> Option<Time> {
    left.map(|left| Time::now().after((left / 2).max(Duration::from_secs(1))))
}

/// A stack of one version of SOAP answers the other with this fault, or with one of these statuses.
fn is_wrong_version(error: &Error) -> bool {
    matches!(error.code(), Some("VersionMismatch" | "400" | "415"))
}

/// Asks for less and less time, until the publisher accepts. Gives how much it granted.
async fn renew(client: &Client, subscription: &Endpoint) -> Result<Option<Duration>> {
    let refusals = [
        "UnacceptableTerminationTimeFault",
        "UnableToSetTerminationTimeFault",
        "TerminationTimeChangeRejectedFault",
    ];
    let mut lifetime = LIFETIME;
    loop {
        match client.extend(subscription, lifetime).await {
            Err(error)
                if lifetime > SHORTEST_LIFETIME
                    && error.code().is_some_and(|code| refusals.contains(&code)) =>
            {
                lifetime /= 2
            }
            granted => return granted,
        }
    }
}

impl Core {
    fn publishers_client(&self, registration: &Registration, soap: SoapVersion) -> Client {
        Client::over(self.front.http.clone()).edition(registration.edition).soap_version(soap)
    }

    /// Keeps a subscription for each topic, paused while nobody listens to that topic.
    pub(super) async fn meet_demand(self: Arc<Self>, entry: Arc<Entry>) {
        let meeting = async {
            let mut interest = self.resources.interest.subscribe();
            // What the publisher is known to have been told.
            let mut is_paused = vec![None; entry.matcher.topics.len()];
            let (mut backoff, mut failures) =
                (Backoff::at_once_then_up_to(self.options.max_backoff), 0u64);
            let reminders = (self.options.max_backoff.saturating_mul(BACKOFFS_TO_A_REMINDER))
                .clamp(Duration::from_secs(1), LONGEST_REST);
            let mut reminded = Instant::now();
            loop {
                interest.mark_unchanged();
                if reminded.elapsed() >= reminders {
                    is_paused.fill(None);
                    reminded = Instant::now();
                }
                let mut outcome: Result<_> = Ok(reminders.saturating_sub(reminded.elapsed()));
                for (index, is_paused) in is_paused.iter_mut().enumerate() {
                    let rest = self.adjust(&entry, index, is_paused).await;
                    outcome = outcome.and_then(|shortest| Ok(shortest.min(rest?)));
                }
                match outcome {
                    Ok(rest) => {
                        (backoff, failures) =
                            (Backoff::at_once_then_up_to(self.options.max_backoff), 0);
                        _ = tokio::time::timeout(rest, interest.changed()).await;
                        sleep(SETTLING).await;
                    }
                    Err(error) => {
                        failures += 1;
                        if failures == 2 {
                            tracing::warn!(%error, "an on-demand publisher cannot be told of the demand yet");
                        }
                        backoff.wait().await;
                    }
                }
            }
        };
        self.front.tasks.stopping.run_until_cancelled(meeting).await;
    }

    fn has_listener(&self, offered: &TopicExpression) -> bool {
        let listens = |entry: &Entry, stored: &Stored| {
            stored.active_callback().is_some()
                && match &stored.kind {
                    Kind::Subscription(one) => {
                        one.producer.is_none()
                            && entry.matcher.topics.iter().all(|own| own.may_overlap(offered))
                    }
                    Kind::Subscriber(one) => {
                        match offered.single().map(|topic| topic.destination()) {
                            Some(destination) => {
                                destination.is_ok_and(|topic| one.topic.matches(&topic))
                            }
                            None => {
                                one.topic.is_wildcard()
                                    || offered
                                        .namespace_for(&Topic::of_destination("", &one.topic))
                                        .is_some()
                            }
                        }
                    }
                    _ => false,
                }
        };
        !self.resources.matching(listens).is_empty()
    }

    /// Gives how long the subscription for one topic can be left alone.
    async fn adjust(
        &self,
        entry: &Arc<Entry>,
        index: usize,
        is_paused: &mut Option<bool>,
    ) -> Result<Duration> {
        let Ok(stored) = entry.stored() else { return Ok(LONGEST_REST) };
        let Kind::Registration(registration) = &stored.kind else { return Ok(LONGEST_REST) };
        let (Some(demand), Some(offered)) =
            (registration.demands.get(index), entry.matcher.topics.get(index))
        else {
            return Ok(LONGEST_REST);
        };
        let (client, mut demand) =
            (self.publishers_client(registration, demand.soap), demand.clone());
        let Some(subscription) = demand.subscription.clone() else {
            self.subscribe_at_publisher(entry, &stored, registration, (index, demand.soap)).await?;
            *is_paused = Some(false);
            return Ok(Duration::ZERO);
        };
        let renewed = async {
            if demand.renew_at.is_some_and(|time| time <= Time::now()) {
                demand.renew_at = halfway_through(renew(&client, &subscription).await?);
                self.store_demand(entry, index, demand.clone()).await?;
            }
            Ok::<_, Error>(())
        };
        let told = async {
            let wants_pause = !self.has_listener(offered);
            if is_paused.take() != Some(wants_pause) {
                if wants_pause {
                    client.pause(&subscription).await?
                } else {
                    client.resume(&subscription).await?
                }
            }
            *is_paused = Some(wants_pause);
            Ok::<_, Error>(())
        };
        // A publisher that refuses one of these still needs the other.
        let (renewed, told) = (renewed.await, told.await);
        let is_unknown = |error: &Error| error.code() == Some("ResourceUnknownFault");
        if renewed.as_ref().is_err_and(is_unknown) || told.as_ref().is_err_and(is_unknown) {
            self.store_demand(entry, index, Demand::new(demand.soap)).await?;
        }
        renewed.and(told)?;
        Ok(demand.renew_at.map_or(LONGEST_REST, |time| Time::now().until(time)))
    }

    async fn subscribe_at_publisher(
        &self,
        entry: &Arc<Entry>,
        stored: &Stored,
        registration: &Registration,
        (index, first_choice): (usize, SoapVersion),
    ) -> Result<()> {
        let (Some(publisher), Some(topic)) =
            (&registration.publisher, registration.topics.get(index))
        else {
            return Ok(());
        };
        let (edition, mut soap) = (registration.edition, first_choice);
        let needed = Dialect::ALL
            .into_iter()
            .find(|dialect| TopicExpression::parse(topic, *dialect).is_ok());
        let topic = Query { dialect: needed.map(|dialect| dialect.uri(edition)), ..topic.clone() };
        let mut lifetime = Some(LIFETIME);
        loop {
            let token = random_id()?;
            let consumer = Collection::Demand.endpoint(&stored.base, &token);
            let asking = Demand { token: Some(token), ..Demand::new(first_choice) };
            self.store_demand(entry, index, asking.clone()).await?;
            let (client, addressing) =
                (self.publishers_client(registration, soap), edition.addressing());
            let callback =
                Callback { consumer, soap, addressing, edition, is_raw: false, reliability: None };
            let terms = Terms {
                callback,
                filter: Filter { topics: vec![topic.clone()], ..Filter::default() },
            };
            let end = lifetime.map(|lifetime| edition.end_after(lifetime, Time::now()));
            match client.subscribe_on(publisher, &terms, end).await {
                Ok((subscription, granted)) => {
                    let (subscription, renew_at) =
                        (Some(subscription), halfway_through(granted.or(lifetime)));
                    let demand = Demand { subscription, renew_at, soap, ..asking };
                    return self.store_demand(entry, index, demand).await;
                }
                // Whoever registered the publisher may speak another version than it does.
                Err(error) if soap == first_choice && is_wrong_version(&error) => {
                    soap =
                        if soap == SoapVersion::V11 { SoapVersion::V12 } else { SoapVersion::V11 };
                }
                // Then the publisher chooses.
                Err(error)
                    if lifetime.is_some()
                        && error.code() == Some("UnacceptableInitialTerminationTimeFault") =>
                {
                    lifetime = None
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn store_demand(&self, entry: &Arc<Entry>, index: usize, demand: Demand) -> Result<()> {
        let set = |stored: &mut Stored| {
            if let Kind::Registration(registration) = &mut stored.kind
                && let Some(own) = registration.demands.get_mut(index)
            {
                *own = demand;
            }
            Ok(())
        };
        self.change(entry, set)
            .await
            .map_err(|failure| Error::new(ErrorKind::Other, failure.into_fault(None).to_string()))
    }

    /// Ends the broker's subscriptions in the background. Any that it cannot end expire.
    pub(super) fn withdraw_demand(&self, registration: &Registration) {
        for demand in &registration.demands {
            let Some(subscription) = demand.subscription.clone() else { continue };
            let (client, stopping) = (
                self.publishers_client(registration, demand.soap),
                self.front.tasks.stopping.clone(),
            );
            self.front.tasks.spawn(async move {
                let mut backoff = Backoff::at_once_then_up_to(Duration::from_secs(1));
                for _ in 0..ATTEMPTS_TO_WITHDRAW {
                    if !client
                        .unsubscribe(&subscription)
                        .await
                        .is_err_and(|error| error.is_retryable())
                        || stopping.is_cancelled()
                    {
                        break;
                    }
                    backoff.wait().await;
                }
            });
        }
    }
}
