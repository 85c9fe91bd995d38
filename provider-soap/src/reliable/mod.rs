//! WS-ReliableMessaging and WS-Reliability: their messages, and the sending end.
//!
//! Here every protocol's messages are numbered from 1. WS-Reliability's are one lower on the wire.

#[cfg(feature = "server")]
pub(crate) mod ranges;
#[cfg(feature = "server")]
pub(crate) mod replies;
#[cfg(feature = "server")]
pub(crate) mod requests;
#[cfg(feature = "server")]
pub(crate) mod source;

use serde::{Deserialize, Serialize};

#[cfg(feature = "server")]
pub(crate) use self::{
    requests::{Control, Headers},
    source::{Source, Verdict},
};

/// A protocol that delivers once and only once, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

    pub(crate) fn action(self, name: &str) -> String {
        format!("{}/{name}", self.namespace())
    }
}
