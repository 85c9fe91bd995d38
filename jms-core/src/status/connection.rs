//! Who is at the other end of a connection, and what happens to it.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::stream::{BoxStream, Stream, StreamExt};
use serde::{Deserialize, Serialize};

use crate::{Capabilities, Error, property_names};

/// Who a provider is, and what it offers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    provider_name: String,
    provider_version: String,
    capabilities: Capabilities,
}

impl Metadata {
    /// Describes a provider.
    pub fn new(
        provider_name: impl Into<String>,
        provider_version: impl Into<String>,
        capabilities: Capabilities,
    ) -> Self {
        let (provider_name, provider_version) = (provider_name.into(), provider_version.into());
        Self { provider_name, provider_version, capabilities }
    }

    /// The version of Jakarta Messaging whose rules this library follows.
    pub fn jms_version(&self) -> &str {
        "3.1"
    }

    /// The provider's name.
    pub fn provider_name(&self) -> &str {
        &self.provider_name
    }

    /// The provider's version.
    pub fn provider_version(&self) -> &str {
        &self.provider_version
    }

    /// What the provider offers.
    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    /// The `JMSX` properties that are supported.
    pub fn jmsx_property_names(&self) -> Vec<&'static str> {
        use crate::Capability::{MessageGroups, OperatorBrowsing, Transactions};
        use property_names::*;

        let optional = [
            (GROUP_ID, MessageGroups),
            (GROUP_SEQ, MessageGroups),
            (PRODUCER_TXID, Transactions),
            (CONSUMER_TXID, Transactions),
            (STATE, OperatorBrowsing),
        ];
        let offered = optional.into_iter().filter(|(_, needs)| self.capabilities.has(*needs));
        let always = [DELIVERY_COUNT, APP_ID, USER_ID, RCV_TIMESTAMP];
        always.into_iter().chain(offered.map(|(name, _)| name)).collect()
    }
}

/// Something that happened to a connection outside any call.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ConnectionEvent {
    /// The connection broke for good. Every later call fails.
    Lost(Error),
    /// A listener returned an error or panicked, or its message could not be settled.
    ListenerFailed(Error),
    /// The reader fell behind, and missed this many events.
    Missed(u64),
    /// A brokerless provider has linked with another peer.
    PeerJoined(PeerInfo),
    /// A peer has closed in order, and owed this one nothing.
    PeerLeft(PeerInfo),
    /// A peer fell silent, restarted, or closed while it still had messages for this one.
    /// Non-durable subscriptions may have missed some of its messages, and so may durable ones of
    /// those that were non-persistent. The rest come when it returns.
    PeerLost(PeerInfo),
    /// The connection broke, and is being restored. Calls wait for that. Open transactions roll
    /// back, unsettled messages come again, and non-durable subscriptions and temporary
    /// destinations lose what they held.
    Interrupted(Error),
    /// The connection works again, with its sessions and consumers.
    Restored,
}

/// Another peer of a brokerless provider.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerInfo {
    store_id: String,
    name: Option<String>,
}

impl PeerInfo {
    /// Describes a peer.
    pub fn new(store_id: impl Into<String>, name: Option<String>) -> Self {
        Self { store_id: store_id.into(), name }
    }

    /// The id of its directory, which stays the same across restarts.
    pub fn store_id(&self) -> &str {
        &self.store_id
    }

    /// The name that its URL gives it.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

impl std::fmt::Display for PeerInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{} {name:?}", self.store_id),
            None => f.write_str(&self.store_id),
        }
    }
}

/// A stream of [`ConnectionEvent`]s. Reading it is cancel safe.
#[must_use = "streams do nothing unless polled"]
pub struct Events(BoxStream<'static, ConnectionEvent>);

impl Events {
    /// Wraps any stream of events.
    pub fn new(events: impl Stream<Item = ConnectionEvent> + Send + 'static) -> Self {
        Self(events.boxed())
    }
}

impl Stream for Events {
    type Item = ConnectionEvent;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

opaque_debug!(Events);
