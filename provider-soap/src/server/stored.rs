//! What is stored of each resource. `docs/soap-wire.md` describes these records.

use std::collections::BTreeMap;

use jms_core::Destination;
use serde::{Deserialize, Serialize};

use super::address::{Address, Collection, pull_point_id};
use crate::soap::{Endpoint, SoapVersion};
use crate::wsn::{Callback, Edition, Query, Terms};
use crate::xml::time::Time;
use crate::xml::{QName, Xml};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Stored {
    /// Whose quota it counts against.
    pub(super) client: String,
    /// What its address began with when it was made.
    pub(super) base: String,
    pub(super) created: Time,
    pub(super) terminates: Option<Time>,
    pub(super) kind: Kind,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    Subscription(Box<Subscription>),
    PullPoint,
    Registration(Box<Registration>),
    Publisher {
        topic: Destination,
    },
    Subscriber(Box<Subscriber>),
    Application(Application),
    /// It was ended by the server, and whoever asks is told why.
    Ended {
        address: Option<String>,
        reason: String,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Subscription {
    pub(super) terms: Terms,
    pub(super) is_paused: bool,
    /// The id of the application's resource that it listens to, unless that is the broker.
    pub(super) producer: Option<String>,
    /// Stored, since a subscription that is opened on other terms would lose its backlog.
    pub(super) topic: Destination,
    pub(super) selector: Option<String>,
}

/// A durable subscription of PFJM WS. Its id is a hash of its user and name.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Subscriber {
    pub(super) name: String,
    pub(super) topic: Destination,
    /// The id in the address of its present subscriber, if it has one.
    pub(super) address: Option<String>,
    pub(super) callback: Option<Callback>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Registration {
    pub(super) publisher: Option<Endpoint>,
    pub(super) edition: Edition,
    pub(super) topics: Vec<Query>,
    /// One for each topic if it is on demand, and otherwise none.
    pub(super) demands: Vec<Demand>,
}

/// The broker's own subscription at an on-demand publisher.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Demand {
    /// The id in the address that the publisher posts to. Each attempt to subscribe has a new one,
    /// so a subscription whose response was lost delivers nothing twice.
    pub(super) token: Option<String>,
    pub(super) subscription: Option<Endpoint>,
    /// By the broker's clock.
    pub(super) renew_at: Option<Time>,
    /// The version that the publisher is spoken to in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) soap: SoapVersion,
}

fn is_default(soap: &SoapVersion) -> bool {
    *soap == SoapVersion::default()
}

impl Demand {
    /// Before the broker has subscribed.
    pub(super) fn new(soap: SoapVersion) -> Self {
        Self { token: None, subscription: None, renew_at: None, soap }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Application {
    pub(super) service: String,
    /// Whether it is at the service's own address.
    pub(super) is_own: bool,
    /// A property that has been deleted stays, with no value.
    pub(super) properties: BTreeMap<QName, Vec<Xml>>,
}

impl Stored {
    pub(super) fn new(client: &str, base: &str, terminates: Option<Time>, kind: Kind) -> Self {
        Self {
            client: client.to_owned(),
            base: base.to_owned(),
            created: Time::now(),
            terminates,
            kind,
        }
    }

    pub(super) fn has_expired(&self) -> bool {
        self.terminates.is_some_and(|time| time <= Time::now())
    }

    /// The other ids that it is found by.
    pub(super) fn aliases(&self) -> Vec<String> {
        match &self.kind {
            Kind::Subscriber(subscriber) => subscriber.address.iter().cloned().collect(),
            Kind::Ended { address, .. } => address.iter().cloned().collect(),
            Kind::Registration(one) => {
                one.demands.iter().filter_map(|demand| demand.token.clone()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether the resource, whose own id is `own`, answers at `address`.
    pub(super) fn is_at(&self, own: &str, address: &Address) -> bool {
        use Collection::*;
        match (&self.kind, address) {
            (Kind::Subscription(_), Address::Resource(Subscriptions, id))
            | (Kind::PullPoint, Address::Resource(PullPoints, id))
            | (Kind::Registration(_), Address::Resource(Registrations, id))
            | (Kind::Publisher { .. }, Address::Resource(Publishers, id)) => id == own,
            (Kind::Registration(_), Address::Resource(Demand, id))
            | (Kind::Subscriber(_), Address::Resource(Subscribers, id)) => id != own,
            (Kind::Application(one), Address::Service(name, id)) => {
                one.service == *name && one.is_own == id.is_none()
            }
            _ => false,
        }
    }

    /// Where its messages go now.
    pub(super) fn active_callback(&self) -> Option<&Callback> {
        let callback = match &self.kind {
            Kind::Subscription(one) => Some(&one.terms.callback).filter(|_| !one.is_paused),
            Kind::Subscriber(one) => one.callback.as_ref(),
            _ => None,
        };
        callback.filter(|_| !self.has_expired())
    }

    /// The resource that a subscription ends with: its producer, or the pull point that it fills.
    pub(super) fn depends_on(&self, id: &str) -> bool {
        let Kind::Subscription(one) = &self.kind else { return false };
        one.producer.as_deref() == Some(id)
            || pull_point_id(&one.terms.callback.consumer) == Some(id)
    }

    pub(super) fn endpoint(&self, own: &str) -> Option<Endpoint> {
        let address = match &self.kind {
            Kind::Subscription(_) => Address::Resource(Collection::Subscriptions, own.to_owned()),
            Kind::PullPoint => Address::Resource(Collection::PullPoints, own.to_owned()),
            Kind::Registration(_) => Address::Resource(Collection::Registrations, own.to_owned()),
            Kind::Publisher { .. } => Address::Resource(Collection::Publishers, own.to_owned()),
            Kind::Subscriber(one) => {
                Address::Resource(Collection::Subscribers, one.address.clone()?)
            }
            Kind::Application(one) => {
                Address::Service(one.service.clone(), (!one.is_own).then(|| own.to_owned()))
            }
            Kind::Ended { .. } => return None,
        };
        Some(address.endpoint(&self.base))
    }
}
