//! WS-ReliableMessaging and WS-Reliability, at both ends.
//!
//! Here every protocol's messages are numbered from 1. WS-Reliability's are one lower on the wire.

#[cfg(feature = "server")]
mod destination;
#[cfg(feature = "server")]
mod ranges;
#[cfg(feature = "server")]
mod replies;
#[cfg(feature = "server")]
mod requests;
#[cfg(feature = "server")]
mod sequences;
#[cfg(feature = "server")]
mod source;

use serde::{Deserialize, Serialize};

#[cfg(feature = "server")]
pub(crate) use self::{
    destination::Context,
    requests::{Control, Headers},
    sequences::{Keeper, Sequences},
    source::{Source, Verdict},
};

/// A protocol that delivers once and only once, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reliability {
    /// WS-ReliableMessaging 1.1 and 1.2.
    #[serde(rename = "wsrm-200702")]
    ReliableMessaging,
    /// WS-ReliableMessaging of February 2005, which is the default of CXF and WCF.
    #[serde(rename = "wsrm-200502")]
    ReliableMessaging2005,
    /// OASIS WS-Reliability 1.1.
    #[serde(rename = "ws-reliability")]
    WsReliability,
}

impl Reliability {
    const ALL: [Self; 3] =
        [Self::ReliableMessaging, Self::ReliableMessaging2005, Self::WsReliability];

    /// The protocol's namespace, by which a subscriber asks for it.
    pub fn namespace(self) -> &'static str {
        match self {
            Self::ReliableMessaging => "http://docs.oasis-open.org/ws-rx/wsrm/200702",
            Self::ReliableMessaging2005 => "http://schemas.xmlsoap.org/ws/2005/02/rm",
            Self::WsReliability => "http://docs.oasis-open.org/wsrm/2004/06/ws-reliability-1.1.xsd",
        }
    }

    pub(crate) fn of(namespace: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|protocol| protocol.namespace() == namespace)
    }

    /// A subscriber that names none gets the current one.
    pub(crate) fn requested(text: &str) -> Option<Self> {
        if text.is_empty() { Some(Self::ReliableMessaging) } else { Self::of(text) }
    }

    fn action(self, name: &str) -> String {
        format!("{}/{name}", self.namespace())
    }
}
