//! Browsers.

use std::fmt::Debug;

use async_trait::async_trait;

use crate::{Destination, ReceivedMessage, Result};

/// Reads a queue in the order of delivery, and consumes nothing. It works on a stopped connection.
/// Changes made during the scan may or may not show.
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
    /// [`JMSXState`](crate::property_names::STATE).
    pub fn operator_view(mut self) -> Self {
        self.as_operator = true;
        self
    }
}
