//! What differs between brokers. Which one it is is learnt from its `open` frame.

mod filters;
mod management;
mod names;
mod rabbitmq;
mod standard;

use fe2o3_amqp_types::messaging::{Modified, Outcome, Source, Target};
use fe2o3_amqp_types::performatives::Open;
use jms_core::{
    Capabilities, Capability, Destination, DestinationKind, Error, ErrorKind, Metadata, Result,
    Selector,
};

pub(crate) use self::management::Management;
pub(crate) use self::rabbitmq::{has_several_consumers, unbind, until_deleted_or_read};
use crate::mapping::{Dialect, Party};
use crate::protocol::{LinkId, property, symbols};
use crate::transport::{Shared, Terms, illegal_state};

const PREFETCH: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Broker {
    Artemis,
    RabbitMq,
    /// It is addressed as the AMQP JMS mapping says, and trusted with little.
    Other,
}

/// What to do about a subscription that has the wanted name and other terms.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnOtherTerms {
    Refuse,
    /// Replace it, if its backlog can be dead-lettered.
    SaveBacklog,
    DiscardBacklog,
}

/// A consumer's link, and what holds for it.
pub(crate) struct Subscribed {
    pub(crate) link: LinkId,
    pub(crate) terms: Terms,
    /// What to [`unbind`] when the consumer closes.
    pub(crate) binding: Option<String>,
    /// The name to ask RabbitMQ about it by.
    pub(crate) queue: Option<String>,
    /// The most messages to fetch ahead.
    pub(crate) prefetch: u32,
    /// Whether to fetch earlier returns again, since a returned message does not go back to its place.
    pub(crate) gathers_returns: bool,
    /// RabbitMQ's classic queues do not.
    pub(crate) counts_failures: bool,
    /// Whether a message that was only fetched may be held back once it is returned.
    pub(crate) may_delay_returns: bool,
}

pub(crate) fn in_use(name: &str) -> Error {
    illegal_state(format!(
        "the subscription {name:?} has a consumer or an unsettled message; close and settle those first"
    ))
}

fn no_such_subscription(shared: &Shared, name: &str) -> Error {
    let owner = shared
        .identity
        .client_id
        .as_ref()
        .map_or("no client id".into(), |id| format!("client id {id:?}"));
    Error::new(
        ErrorKind::InvalidDestination,
        format!("there is no durable subscription {name:?} with {owner}; check both"),
    )
}

/// The terms to go on with, given those of the subscription that exists under the wanted name.
fn kept(mut wanted: Terms, existing: &Terms) -> Result<Terms> {
    wanted.selector = wanted.selector.or_else(|| existing.selector.clone());
    if wanted == *existing {
        return Ok(wanted);
    }
    let (name, selector) = (
        wanted.name().unwrap_or_default(),
        existing.selector.as_ref().map_or("", Selector::as_str),
    );
    Err(illegal_state(format!(
        "the subscription {name:?} exists for {} with the selector {selector:?}; match those, or unsubscribe first",
        existing.destination
    )))
}

fn stored_selector(text: &str) -> Result<Option<Selector>> {
    let selector = Selector::parse_within(text, Selector::MAX_BYTES, Selector::MAX_DEPTH)?;
    Ok(Some(selector).filter(|one| !one.selects_all()))
}

/// A consumer's source. What it leaves unsettled counts as failed, where the broker honours that.
fn source_at(address: String) -> Source {
    let failed = Modified {
        delivery_failed: Some(true),
        undeliverable_here: None,
        message_annotations: None,
    };
    Source {
        address: Some(address),
        default_outcome: Some(Outcome::Modified(failed)),
        outcomes: symbols(&[
            "amqp:accepted:list",
            "amqp:rejected:list",
            "amqp:released:list",
            "amqp:modified:list",
        ]),
        ..Source::default()
    }
}

impl Broker {
    pub(crate) fn of(open: &Open) -> Self {
        match property(open, "product") {
            Some(product) if product.contains("artemis") => Self::Artemis,
            Some("RabbitMQ") => Self::RabbitMq,
            _ => Self::Other,
        }
    }

    pub(crate) fn metadata(self, open: &Open) -> Metadata {
        use Capability::*;
        let everywhere =
            [Persistence, TimeToLive, Forwarding, TopicSelectors, NoLocal, TemporaryDestinations];
        let on_both = [DurableSubscriptions, SharedSubscriptions, Wildcards, RedeliveryControl];
        let on_artemis =
            [Transactions, QueueSelectors, Browsing, Priority, DeliveryDelay, MessageGroups];
        let offered: Capabilities = (everywhere.into_iter())
            .chain(on_both.into_iter().filter(|_| self != Self::Other))
            .chain(on_artemis.into_iter().filter(|_| self == Self::Artemis))
            .collect();
        let name = format!("{} over AMQP", property(open, "product").unwrap_or("a broker"));
        Metadata::new(name, property(open, "version").unwrap_or("unknown"), offered)
    }

    /// Claims the client id, where opening has not.
    pub(crate) async fn prepare(self, shared: &Shared) -> Result<()> {
        if self == Self::RabbitMq { rabbitmq::claim_client_id(shared).await } else { Ok(()) }
    }

    pub(crate) async fn release(self, shared: &Shared) -> Result<()> {
        if self == Self::RabbitMq { rabbitmq::release_client_id(shared).await } else { Ok(()) }
    }

    pub(crate) fn target_of(self, destination: &Destination) -> Result<Target> {
        let capabilities =
            symbols(&[standard::capability_of(destination)]).filter(|_| self != Self::RabbitMq);
        Ok(Target {
            address: Some(self.address_of(destination)?),
            capabilities,
            ..Target::default()
        })
    }

    /// Makes a destination exist, where using it does not.
    pub(crate) async fn declare(self, shared: &Shared, destination: &Destination) -> Result<()> {
        if self == Self::RabbitMq { rabbitmq::declare(shared, destination).await } else { Ok(()) }
    }

    pub(crate) async fn subscribe(
        self,
        shared: &Shared,
        wanted: Terms,
        on_other_terms: OnOtherTerms,
    ) -> Result<Subscribed> {
        match self {
            Self::RabbitMq => rabbitmq::subscribe(shared, wanted, on_other_terms).await,
            _ => standard::subscribe(shared, wanted, on_other_terms).await,
        }
    }

    pub(crate) async fn unsubscribe(self, shared: &Shared, name: &str) -> Result<()> {
        match self {
            Self::RabbitMq => rabbitmq::unsubscribe(shared, name).await,
            _ => standard::unsubscribe(shared, name).await,
        }
    }

    pub(crate) async fn browse(
        self,
        shared: &Shared,
        queue: &Destination,
        selector: Option<&Selector>,
    ) -> Result<LinkId> {
        standard::browse(shared, queue, selector).await
    }

    /// Gives the destination under the broker's name for it, and any link that it lives by.
    pub(crate) async fn create_temporary(
        self,
        shared: &Shared,
        asked: &Destination,
    ) -> Result<(Destination, Option<LinkId>)> {
        match self {
            Self::RabbitMq => {
                rabbitmq::create_temporary(shared, asked).await.map(|()| (asked.clone(), None))
            }
            _ => standard::create_temporary(shared, asked)
                .await
                .map(|(made, link)| (made, Some(link))),
        }
    }

    pub(crate) async fn delete_temporary(
        self,
        shared: &Shared,
        destination: &Destination,
        link: Option<LinkId>,
    ) -> Result<()> {
        match link {
            Some(link) => shared.detach(link, true).await,
            None => rabbitmq::delete_temporary(shared, destination).await,
        }
    }
}

impl Dialect for Broker {
    fn party(&self) -> Party {
        if *self == Self::RabbitMq { Party::RabbitMq } else { Party::Broker }
    }

    fn address_of(&self, destination: &Destination) -> Result<String> {
        if *self == Self::RabbitMq {
            rabbitmq::address_of(destination)
        } else {
            Ok(names::written(destination))
        }
    }

    fn destination_at(&self, address: &str, kind: Option<DestinationKind>) -> Option<Destination> {
        if *self == Self::RabbitMq {
            rabbitmq::destination_at(address, kind)
        } else {
            Destination::new(kind.unwrap_or(DestinationKind::Queue), names::read(address)).ok()
        }
    }
}
