//! Browsers.

use std::fmt::Debug;

use async_trait::async_trait;

use crate::{Destination, ReceivedMessage, Result};

/// Reads a queue in the order of delivery, and consumes nothing. It works on a stopped connection.
/// Changes made during the scan may or may not show.
///
/// ```
/// use jms_api::prelude::*;
///
/// # #[tokio::main] async fn main() -> jms_api::Result<()> {
/// # let connection = jms_api::connect("mem://").await?;
/// # let session = connection.create_session(AckMode::Auto).await?;
/// # let orders = Destination::queue("orders")?;
/// # session.create_producer(&orders).await?.send(Message::text("2 teas")).await?;
/// let mut browser = session.create_browser(&orders).await?;
/// while let Some(order) = browser.next().await? {
///     println!("{} is waiting", order.message_id());
/// }
/// # Ok(()) }
/// ```
#[async_trait]
pub trait Browser: Debug + Send + Sync {
    /// The queue.
    fn queue(&self) -> &Destination;

    /// The next message, or `None` at the end.
    ///
    /// Cancel safety: no message is skipped.
    async fn next(&mut self) -> Result<Option<ReceivedMessage>>;

    /// Ends the browser. Closing again does nothing.
    ///
    /// Cancel safety: it never waits.
    async fn close(&mut self) -> Result<()>;
}

/// Settings of a browser.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct BrowseOptions {
    pub(crate) selector: Option<String>,
    pub(crate) as_operator: bool,
    pub(crate) subscription: Option<u64>,
    pub(crate) retained: bool,
}

impl BrowseOptions {
    /// Every message that is ready for delivery.
    pub fn new() -> Self {
        Self::default()
    }

    /// Shows only the messages for which this [`Selector`](crate::Selector) is true.
    pub fn selector(mut self, selector: impl Into<String>) -> Self {
        self.selector = Some(selector.into());
        self
    }

    /// Also shows delayed messages and those that consumers hold, each with its
    /// [`JMSXState`](crate::property_names::STATE). For a topic, it shows the messages that the topic
    /// itself holds back.
    pub fn operator_view(mut self) -> Self {
        self.as_operator = true;
        self
    }

    /// For a topic: shows the messages of the subscription with this
    /// [id](crate::Stats::subscription_id).
    pub fn subscription(mut self, id: u64) -> Self {
        self.subscription = Some(id);
        self
    }

    /// For a topic: shows the messages that it retains, oldest first.
    pub fn retained(mut self) -> Self {
        self.retained = true;
        self
    }
}

/// Some messages, as [`Admin::browse`](crate::Admin::browse) gives them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Page {
    /// The messages. There can be none even though more follow, since one call searches only so far.
    pub messages: Vec<ReceivedMessage>,
    /// Where each message is, for a browse from there or for a [`Selection`](crate::Selection::places).
    /// It is empty unless the provider offers [`Inspection`](crate::Capability::Inspection).
    pub places: Vec<u64>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<u64>,
}
