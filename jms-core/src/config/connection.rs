//! Settings of one connection.

use super::Limits;
use crate::error::quoted;
use crate::{Error, ErrorKind, Result};

/// Settings of one connection. Each can also be a parameter of the URL, which the method names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ConnectionOptions {
    pub(crate) client_id: Option<String>,
    pub(crate) app_id: Option<String>,
    pub(crate) user_id: Option<String>,
    pub(crate) transaction_ids: Option<bool>,
    pub(crate) receive_timestamps: Option<bool>,
    pub(crate) prefetch: Option<u32>,
    pub(crate) limits: Option<Limits>,
    pub(crate) is_unlisted: bool,
}

impl ConnectionOptions {
    /// No client id, no optional properties, default limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the client, for durable subscriptions. One connection at a time can have an id, and
    /// an id that the factory sets cannot be replaced. URL: `client-id`.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.client_id = Some(id.into());
        self
    }

    /// Sets `JMSXAppID` on every message sent. URL: `app-id`.
    pub fn app_id(mut self, id: impl Into<String>) -> Self {
        self.app_id = Some(id.into());
        self
    }

    /// Sets `JMSXUserID` on every message sent. URL: `user-id`.
    pub fn user_id(mut self, id: impl Into<String>) -> Self {
        self.user_id = Some(id.into());
        self
    }

    /// Sets `JMSXProducerTXID` and `JMSXConsumerTXID` in transactions. URL: `transaction-ids`.
    pub fn transaction_ids(mut self, on: bool) -> Self {
        self.transaction_ids = Some(on);
        self
    }

    /// Sets `JMSXRcvTimestamp` on every message received. URL: `receive-timestamps`.
    pub fn receive_timestamps(mut self, on: bool) -> Self {
        self.receive_timestamps = Some(on);
        self
    }

    /// Sets the most messages that a quick consumer may hold ahead of the application; 0 is none.
    /// URL: `prefetch`.
    pub fn prefetch(mut self, messages: u32) -> Self {
        self.prefetch = Some(messages);
        self
    }

    /// Replaces all the [`Limits`].
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = Some(limits);
        self
    }

    /// For a server's own connection, which an operator must not close.
    #[doc(hidden)]
    pub fn unlisted(self) -> Self {
        Self { is_unlisted: true, ..self }
    }

    /// These options, with whatever they leave unset taken from `configured`.
    pub(crate) fn over(self, configured: &Self) -> Result<Self> {
        if let (Some(wanted), Some(fixed)) = (&self.client_id, &configured.client_id)
            && wanted != fixed
        {
            let (wanted, fixed) = (quoted(wanted), quoted(fixed));
            return Err(Error::new(
                ErrorKind::IllegalState,
                format!(
                    "the client id {fixed} is configured, so {wanted} cannot be; give only one"
                ),
            ));
        }
        Ok(Self {
            client_id: self.client_id.or_else(|| configured.client_id.clone()),
            app_id: self.app_id.or_else(|| configured.app_id.clone()),
            user_id: self.user_id.or_else(|| configured.user_id.clone()),
            transaction_ids: self.transaction_ids.or(configured.transaction_ids),
            receive_timestamps: self.receive_timestamps.or(configured.receive_timestamps),
            prefetch: self.prefetch.or(configured.prefetch),
            limits: self.limits.or_else(|| configured.limits.clone()),
            is_unlisted: self.is_unlisted,
        })
    }
}
