//! The two generations of the specifications: their namespaces, actions and faults.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::soap::{Addressing, Fault};
use crate::xml::time::{End, Time};
use crate::xml::{Node, NodeExt, Writer, Xml};

/// A generation of WS-Notification and WSRF.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Edition {
    /// WS-Notification 1.3 and WSRF 1.2, of 2006.
    #[default]
    #[serde(rename = "1.3")]
    Standard,
    /// The drafts of 2004, which Globus Toolkit 4 speaks.
    #[serde(rename = "draft")]
    Draft,
}

/// One specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Notification,
    Broker,
    Topics,
    Properties,
    Lifetime,
    Faults,
    Resource,
}

macro_rules! oasis {
    ($path:literal) => {
        concat!("http://docs.oasis-open.org/", $path)
    };
}

impl Edition {
    /// How to ask for a lifetime. The draft takes only a time, which is counted from `now`.
    pub(crate) fn end_after(self, lifetime: Duration, now: Time) -> End {
        // Some stacks read the seconds as a 32-bit number.
        if self == Self::Standard && i32::try_from(lifetime.as_secs()).is_ok() {
            End::After(lifetime)
        } else {
            End::At(now.after(lifetime))
        }
    }

    /// The draft has no broker, so that is 1.3's.
    pub(crate) fn namespace(self, family: Family) -> &'static str {
        use {Edition::*, Family::*};
        match (self, family) {
            (_, Broker) => oasis!("wsn/br-2"),
            (_, Topics) => oasis!("wsn/t-1"),
            (_, Resource) => oasis!("wsrf/r-2"),
            (Standard, Notification) => oasis!("wsn/b-2"),
            (Standard, Properties) => oasis!("wsrf/rp-2"),
            (Standard, Lifetime) => oasis!("wsrf/rl-2"),
            (Standard, Faults) => oasis!("wsrf/bf-2"),
            (Draft, Notification) => oasis!("wsn/2004/06/wsn-WS-BaseNotification-1.2-draft-01.xsd"),
            (Draft, Properties) => {
                oasis!("wsrf/2004/06/wsrf-WS-ResourceProperties-1.2-draft-01.xsd")
            }
            (Draft, Lifetime) => oasis!("wsrf/2004/06/wsrf-WS-ResourceLifetime-1.2-draft-01.xsd"),
            (Draft, Faults) => oasis!("wsrf/2004/06/wsrf-WS-BaseFaults-1.2-draft-01.xsd"),
        }
    }

    pub(crate) fn addressing(self) -> Addressing {
        match self {
            Self::Standard => Addressing::W3c,
            Self::Draft => Addressing::March2004,
        }
    }

    /// Opens an element of this edition, with the prefix `w` for it and its children.
    pub(crate) fn open<'w>(self, w: &'w mut Writer, family: Family, local: &str) -> &'w mut Writer {
        w.open_in(&["w:", local].concat(), self.namespace(family))
    }

    /// Gives `fault` the standard detail of this name, which `more` may extend.
    pub(crate) fn detailed(
        self,
        fault: Fault,
        (family, name): (Family, &str),
        more: impl FnOnce(&mut Writer) -> &mut Writer,
    ) -> Fault {
        let detail = Writer::build(|w| {
            self.open(w, family, &[name, "Fault"].concat())
                .declare("bf", self.namespace(Family::Faults))
                .leaf("bf:Timestamp", Time::now())
                .leaf("bf:Description", &fault)
                .with(more)
        });
        let fault = fault.with_detail(detail);
        match (self, family) {
            (Self::Draft, _) => fault,
            (_, Family::Notification | Family::Broker) => fault.with_action(oasis!("wsn/fault")),
            _ => fault.with_action(oasis!("wsrf/fault")),
        }
    }

    /// A standard fault that blames the sender.
    pub(crate) fn fault(self, family: Family, name: &str, reason: impl Into<String>) -> Fault {
        self.detailed(Fault::sender(reason), (family, name), |w| w)
    }
}

/// An operation of these specifications, which is named like its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Operation {
    pub(crate) edition: Edition,
    pub(crate) family: Family,
    pub(crate) name: &'static str,
    port_type: &'static str,
    /// What it answers when it cannot be carried out.
    failure: Option<&'static str>,
}

/// The name, its port type in 1.3, the fault for a failure, and whether the draft has it.
const OPERATIONS: [(Family, &str, &str, Option<&str>, bool); 17] = {
    use Family::*;
    const PAUSABLE: &str = "PausableSubscriptionManager";
    [
        (Notification, "Notify", "NotificationConsumer", None, true),
        (Notification, "Subscribe", "NotificationProducer", Some("SubscribeCreationFailed"), true),
        (Notification, "GetCurrentMessage", "NotificationProducer", None, true),
        (Notification, "Renew", "SubscriptionManager", None, false),
        (
            Notification,
            "Unsubscribe",
            "SubscriptionManager",
            Some("UnableToDestroySubscription"),
            false,
        ),
        (Notification, "PauseSubscription", PAUSABLE, Some("PauseFailed"), true),
        (Notification, "ResumeSubscription", PAUSABLE, Some("ResumeFailed"), true),
        (
            Notification,
            "CreatePullPoint",
            "CreatePullPoint",
            Some("UnableToCreatePullPoint"),
            false,
        ),
        (Notification, "GetMessages", "PullPoint", Some("UnableToGetMessages"), false),
        (Notification, "DestroyPullPoint", "PullPoint", Some("UnableToDestroyPullPoint"), false),
        (
            Broker,
            "RegisterPublisher",
            "RegisterPublisher",
            Some("PublisherRegistrationFailed"),
            false,
        ),
        (
            Broker,
            "DestroyRegistration",
            "PublisherRegistrationManager",
            Some("ResourceNotDestroyed"),
            false,
        ),
        (Properties, "GetResourceProperty", "GetResourceProperty", None, true),
        (Properties, "GetMultipleResourceProperties", "GetMultipleResourceProperties", None, true),
        (Properties, "SetResourceProperties", "SetResourceProperties", None, true),
        (Lifetime, "Destroy", "ImmediateResourceTermination", Some("ResourceNotDestroyed"), true),
        (
            Lifetime,
            "SetTerminationTime",
            "ScheduledResourceTermination",
            Some("UnableToSetTerminationTime"),
            true,
        ),
    ]
};

impl Operation {
    /// An operation that the draft lacks is 1.3's.
    pub(crate) fn named(edition: Edition, wanted: &str) -> Option<Self> {
        let (family, name, port_type, failure, is_in_draft) =
            OPERATIONS.into_iter().find(|(_, name, ..)| *name == wanted)?;
        let edition = if is_in_draft { edition } else { Edition::Standard };
        Some(Self { edition, family, name, port_type, failure })
    }

    pub(crate) fn notify(edition: Edition) -> Self {
        let (family, name, port_type, failure, _) = OPERATIONS[0];
        Self { edition, family, name, port_type, failure }
    }

    pub(crate) fn of(request: Node<'_, '_>) -> Option<Self> {
        let editions = [Edition::Standard, Edition::Draft].into_iter();
        (editions.filter_map(|edition| Self::named(edition, request.local())))
            .find(|one| one.edition.namespace(one.family) == request.namespace())
    }

    pub(crate) fn action(self, is_response: bool) -> String {
        let Self { name, port_type, .. } = self;
        let suffix = match (is_response, self.edition, name) {
            (true, ..) => "Response",
            (false, Edition::Draft, _) | (false, _, "Notify") => "",
            (false, Edition::Standard, _) => "Request",
        };
        let namespace = self.edition.namespace(self.family);
        match namespace.strip_suffix("-2") {
            Some(stem) => format!("{stem}w-2/{port_type}/{name}{suffix}"),
            None => format!("{}/{name}{suffix}", namespace.trim_end_matches("-1.2-draft-01.xsd")),
        }
    }

    pub(crate) fn request(self, content: impl FnOnce(&mut Writer) -> &mut Writer) -> Xml {
        Writer::build(|w| self.edition.open(w, self.family, self.name).with(content))
    }

    pub(crate) fn response(self, content: impl FnOnce(&mut Writer) -> &mut Writer) -> Xml {
        let name = [self.name, "Response"].concat();
        Writer::build(|w| self.edition.open(w, self.family, &name).with(content))
    }

    /// Gives a fault that has no detail the one that this operation declares.
    pub(crate) fn failed(self, fault: Fault) -> Fault {
        match self.failure.filter(|_| fault.0.detail.is_none() && fault.0.subcode.is_none()) {
            Some(name) => self.edition.detailed(fault, (self.family, name), |w| w),
            None => fault,
        }
    }
}
