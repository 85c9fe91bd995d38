//! A typed client for PFJM WS: topics with durable delivery in three calls.
//!
//! ```
//! # use jms_provider_soap::*;
//! # use jms_core::{ConnectionOptions, Policies, backend::open_factory};
//! # #[tokio::main] async fn main() -> jms_core::Result<()> {
//! # let (provider, options) = (jms_provider_mem::MemProvider::new(), ConnectionOptions::new());
//! # let factory = open_factory(&provider, "mem://".parse()?, &options, Policies::new()).await?;
//! # let (server, listener) = (Server::start(factory, ServerOptions::new()).await?, Listener::bind("127.0.0.1:0").await?);
//! # let url = listener.url();
//! # server.listen(listener)?;
//! # let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
//! # let take = move |one: Notification| { _ = arrived.send(one); async { Ok(()) } };
//! # let consumer = NotificationConsumer::start(Listener::bind("127.0.0.1:0").await?, take)?;
//! let factory = pfjm::Factory::find(Client::new(), &url).await?;
//! let subscriber = factory.create_subscriber("news", "reader").await?;
//! subscriber.subscribe(consumer.endpoint()).await?;
//! factory.create_publisher("news").await?.publish("hello").await?;
//! # assert_eq!(arrivals.recv().await.and_then(|one| one.payload.text()).as_deref(), Some("hello"));
//! # server.close().await }
//! ```
//!
//! Cancel safety: a call that is dropped may still take effect.

use jms_core::{Error, ErrorKind, MessageId, Result};

use crate::soap::Addressing;
use crate::xml::{Node, NodeExt, QName, Writer, is_xml_text};
use crate::{Client, Endpoint, Reliability};

/// The namespace of the three port types.
pub const NAMESPACE: &str = "urn:jms-api:pfjm-ws:1";

/// The JMSFactory of a server.
#[derive(Clone, Debug)]
pub struct Factory(Remote);

/// A JMSPublisher. It lasts until it is destroyed, through restarts of the server.
#[derive(Clone, Debug)]
pub struct Publisher(Remote);

/// A JMSSubscriber, which stands for a durable subscription.
#[derive(Clone, Debug)]
pub struct Subscriber {
    remote: Remote,
    is_resumed: bool,
}

#[derive(Clone, Debug)]
struct Remote {
    client: Client,
    endpoint: Endpoint,
}

impl Remote {
    async fn call<T: Send + 'static>(
        &self,
        operation: &str,
        content: impl FnOnce(&mut Writer) -> &mut Writer,
        read: fn(Node<'_, '_>) -> Result<T, String>,
    ) -> Result<T> {
        let body =
            Writer::build(|w| w.open_in(&["p:", operation].concat(), NAMESPACE).with(content));
        let read = move |body: Option<Node<'_, '_>>| read(body.ok_or("it is empty")?);
        self.client
            .exchange(&self.endpoint, format!("{NAMESPACE}/{operation}"), body, true, read)
            .await
    }

    fn at(&self, endpoint: Endpoint) -> Self {
        Self { client: self.client.clone(), endpoint }
    }
}

fn check_names(names: &[&str]) -> Result<()> {
    if names.iter().all(|name| is_xml_text(name)) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::InvalidDestination, "a name has a character that XML cannot carry"))
}

impl Factory {
    /// Finds the factory of the server at `url`, or at that very URL, and checks that it is one.
    pub async fn find(client: Client, url: &str) -> Result<Self> {
        let base = url.trim_end_matches('/').trim_end_matches("/factory");
        let endpoint = Endpoint::new(format!("{base}/factory"));
        client.property(&endpoint, &QName::known(NAMESPACE, "provider")).await?;
        Ok(Self(Remote { client, endpoint }))
    }

    /// The factory's reference.
    pub fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    /// Makes a publisher for the JMS topic of this name.
    pub async fn create_publisher(&self, topic: &str) -> Result<Publisher> {
        check_names(&[topic])?;
        let created = self.0.call(
            "createJMSPublisherService",
            |w| w.leaf("p:topic", topic),
            |response| Endpoint::read(response.required("publisherReference")?),
        );
        Ok(Publisher(self.0.at(created.await?)))
    }

    /// Makes or resumes the durable subscription of this name, to a JMS topic or pattern. It takes
    /// the place of any earlier subscriber of that name.
    pub async fn create_subscriber(
        &self,
        topic: &str,
        subscription_name: &str,
    ) -> Result<Subscriber> {
        check_names(&[topic, subscription_name])?;
        let created = self.0.call(
            "createJMSSubscriberService",
            |w| w.leaf("p:topic", topic).leaf("p:subscriptionName", subscription_name),
            |response| {
                let endpoint = Endpoint::read(response.required("subscriberReference")?)?;
                Ok((endpoint, response.required("resumed")?.boolean()?))
            },
        );
        let (endpoint, is_resumed) = created.await?;
        Ok(Subscriber { remote: self.0.at(endpoint), is_resumed })
    }
}

impl Publisher {
    /// The publisher that was made earlier at this reference.
    pub fn at(client: Client, endpoint: Endpoint) -> Self {
        Self(Remote { client, endpoint })
    }

    /// The reference, for [`Client::set_termination_time`] or to keep.
    pub fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    /// Sends a persistent text message, and returns when that is safe.
    pub async fn publish(&self, text: &str) -> Result<MessageId> {
        let read = |response: Node<'_, '_>| {
            response
                .required("messageId")?
                .token()
                .parse()
                .map_err(|error: Error| error.to_string())
        };
        let published = self.0.call(
            "publish",
            |w| match is_xml_text(text) {
                true => w.leaf("p:message", text),
                false => w.open("p:encodedMessage").base64(text.as_bytes()),
            },
            read,
        );
        published.await
    }

    /// Ends the publisher.
    pub async fn destroy(self) -> Result<()> {
        self.0.client.destroy(&self.0.endpoint).await
    }
}

impl Subscriber {
    /// The reference, for [`Client::set_termination_time`].
    pub fn endpoint(&self) -> &Endpoint {
        &self.remote.endpoint
    }

    /// Whether the subscription was there already. If you expected it, false means that messages
    /// were missed.
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Starts Notify callbacks to `consumer`, first with all that was missed. Each message comes at
    /// least once, in order.
    pub async fn subscribe(&self, consumer: &Endpoint) -> Result<()> {
        self.start(consumer, None).await
    }

    /// As [`subscribe`](Self::subscribe), and each message comes only once.
    pub async fn subscribe_reliably(
        &self,
        consumer: &Endpoint,
        protocol: Reliability,
    ) -> Result<()> {
        self.start(consumer, Some(protocol)).await
    }

    async fn start(&self, consumer: &Endpoint, protocol: Option<Reliability>) -> Result<()> {
        let started = self.remote.call(
            "subscribe",
            |w| {
                let w = consumer.write(w.open("p:consumerReference"), Addressing::W3c).close();
                w.each(protocol, |w, protocol| w.leaf("p:reliable", protocol.namespace()))
            },
            |_| Ok(()),
        );
        started.await
    }

    /// Ends the subscriber and its callbacks. The subscription goes on collecting messages.
    pub async fn destroy(self) -> Result<()> {
        self.remote.client.destroy(&self.remote.endpoint).await
    }

    /// Ends the subscriber, and deletes the subscription with what it holds.
    pub async fn unsubscribe(self) -> Result<()> {
        self.remote.call("unsubscribe", |w| w, |_| Ok(())).await
    }
}
