//! The URL parameters that providers share.

use super::ProviderUrl;
use crate::{
    ConnectionOptions, DestinationPolicy, Error, ErrorKind, Policies, Result, StoreSettings,
};

impl ProviderUrl {
    /// Takes the parameters of a destination's policy, over `base`. They are
    /// meant for the [fallback](crate::Policies::fallback) of the provider's policies.
    pub fn take_policy(&mut self, base: DestinationPolicy) -> Result<DestinationPolicy> {
        let mut policy = base;
        policy.max_memory_bytes =
            self.take_size("max-memory-size")?.unwrap_or(policy.max_memory_bytes);
        policy.max_messages = self.take_count("max-messages")?.or(policy.max_messages);
        policy.overflow = self.take("overflow")?.unwrap_or(policy.overflow);
        policy.send_timeout = self.take_duration("send-timeout")?.unwrap_or(policy.send_timeout);
        policy.dead_letter_queue = self.take("dead-letter-queue")?.or(policy.dead_letter_queue);
        policy.rate = self.take("rate")?.or(policy.rate);
        policy.max_in_flight = self.take_count("max-in-flight")?.or(policy.max_in_flight);
        policy.retain = self.take_duration("retain")?.or(policy.retain);
        policy.retain_bytes = self.take_size("retain-size")?.or(policy.retain_bytes);
        policy.last_value_key = self.take("last-value-key")?.or(policy.last_value_key);

        let retries = &mut policy.redelivery;
        let limit = self.take_with("max-deliveries", |text| match text {
            "unlimited" => Ok(None),
            number => number.parse().map(Some).map_err(|_| "expected a whole number or unlimited"),
        })?;
        retries.max_deliveries = limit.unwrap_or(retries.max_deliveries);
        if let Some(backoff) = self.take_duration("backoff")? {
            (retries.backoff, retries.max_backoff) = (backoff, retries.max_backoff.max(backoff));
        }
        retries.max_backoff = self.take_duration("max-backoff")?.unwrap_or(retries.max_backoff);
        retries.keep_order = self.take("keep-order")?.unwrap_or(retries.keep_order);
        policy.validate().map(|()| policy)
    }

    /// As [`take_policy`](Self::take_policy), with `max-stored-size` too.
    pub fn take_durable_policy(&mut self, base: DestinationPolicy) -> Result<DestinationPolicy> {
        let max_stored_bytes = self.take_size("max-stored-size")?.or(base.max_stored_bytes);
        self.take_policy(DestinationPolicy { max_stored_bytes, ..base })
    }

    /// Takes the parameters of a store's settings, and those about its disk if it `is_durable`.
    /// Gives nothing if there are none, and `policies` are the defaults.
    pub fn take_store_settings(
        &mut self,
        policies: Policies,
        is_durable: bool,
    ) -> Result<Option<StoreSettings>> {
        let (mut settings, before) = (StoreSettings::default(), self.parameters_left());
        let has_policies = policies != settings.policies;
        let take = if is_durable { Self::take_durable_policy } else { Self::take_policy };
        let fallback = take(self, policies.fallback().clone())?;
        settings.policies = policies.with_fallback(fallback)?;
        settings.max_memory_bytes =
            self.take_size("max-total-memory-size")?.unwrap_or(settings.max_memory_bytes);
        if is_durable {
            settings.max_stored_bytes = self.take_size("max-total-stored-size")?;
            settings.cache_bytes = self.take_size("cache-size")?.unwrap_or(settings.cache_bytes);
        }
        if settings.max_memory_bytes == 0 || settings.max_stored_bytes == Some(0) {
            return Err(Error::new(
                ErrorKind::InvalidConfiguration,
                "max-total-memory-size or max-total-stored-size is 0, so nothing fits; raise it",
            ));
        }
        Ok((has_policies || self.parameters_left() < before).then_some(settings))
    }

    /// Checks and drops the parameters that every provider has, for opening a backend without
    /// [`open_factory`](crate::backend::open_factory).
    pub fn skip_connection_options(&mut self) -> Result<()> {
        self.take_connection_options(&ConnectionOptions::new()).map(drop)
    }

    /// Takes the parameters that every provider has. They win over `given`, as the URL is what an
    /// operator can change.
    pub(crate) fn take_connection_options(
        &mut self,
        given: &ConnectionOptions,
    ) -> Result<ConnectionOptions> {
        let mut limits = given.limits.clone().unwrap_or_default();
        for (name, limit) in [
            ("max-message-size", &mut limits.max_message_bytes),
            ("max-name-size", &mut limits.max_name_bytes),
            ("max-selector-size", &mut limits.max_selector_bytes),
            ("max-transaction-size", &mut limits.max_transaction_bytes),
            ("max-unacknowledged-size", &mut limits.max_unacknowledged_bytes),
            ("send-window", &mut limits.send_window_bytes),
        ] {
            *limit = self.take_size(name)?.unwrap_or(*limit);
        }
        for (name, limit) in [
            ("max-properties", &mut limits.max_properties),
            ("max-selector-depth", &mut limits.max_selector_depth),
            ("max-unacknowledged", &mut limits.max_unacknowledged),
        ] {
            *limit = self.take_count(name)?.unwrap_or(*limit);
        }
        limits.validate()?;
        let from_url = ConnectionOptions {
            is_unlisted: false,
            client_id: self.take("client-id")?,
            app_id: self.take("app-id")?,
            user_id: self.take("user-id")?,
            transaction_ids: self.take("transaction-ids")?,
            receive_timestamps: self.take("receive-timestamps")?,
            prefetch: self.take_count("prefetch")?,
            limits: Some(limits),
        };
        from_url.over(given)
    }
}
