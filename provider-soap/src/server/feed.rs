//! The task of one subscription, which passes its messages on one at a time, in order.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use jms_core::{AckMode, Capability, Consumer, Delivery, Destination, ErrorKind, Result, Source};
use jms_net::admission::Right;
use tokio::time::{Instant, sleep, sleep_until};

use super::Core;
use super::callback::Courier;
use super::dispatch::Failure;
use super::filter::all_hold;
use super::mapping::{self, WITHHELD};
use super::resources::{Entry, Live, Worker};
use super::stored::Kind;
use crate::support::sized;
use crate::wsn::{Edition, Notification};

/// How often a backlog is measured while a message is in hand. It is also how long a consumer must
/// have been stuck before a bound of the provider's ends its subscription.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// So many dead letters share a sync.
const DEAD_LETTERS_AT_ONCE: usize = 256;

fn durable_name(entry: &Entry) -> String {
    format!("wsn-{}", mapping::mark_of(&entry.id))
}

impl Core {
    pub(super) async fn open_feed(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        live: &mut Live,
        topic: &Destination,
        selector: Option<&str>,
    ) -> Result<()> {
        let source = selector
            .into_iter()
            .fold(Source::durable(topic.name(), durable_name(entry))?, Source::selector);
        let session = self.store.connection().create_session(AckMode::Individual).await?;
        let consumer = session.create_consumer(self.store.patient(source).keep_existing()).await?;
        let feed = Feed {
            core: self.clone(),
            entry: entry.clone(),
            consumer,
            next_check: Instant::now() + CHECK_INTERVAL,
        };
        (live.session, live.worker) =
            (Some(session), Some(Worker(self.front.tasks.spawn(feed.run()))));
        Ok(())
    }

    /// Boxed, since a removal that fails starts the feed again, whose type would contain itself.
    fn remove_boxed<'a>(
        self: &'a Arc<Self>,
        entry: &'a Arc<Entry>,
        reason: String,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        self.remove_if(entry, |_| true, Some(reason)).boxed()
    }

    pub(super) async fn delete_feed(&self, entry: &Entry) -> Result<()> {
        let session = self.store.connection().create_session(AckMode::Auto).await?;
        match session.unsubscribe(&durable_name(entry)).await {
            Err(error) if error.kind() != ErrorKind::InvalidDestination => Err(error),
            _ => self.end_outbound_sequence(entry).await,
        }
    }
}

struct Feed {
    core: Arc<Core>,
    entry: Arc<Entry>,
    consumer: Box<dyn Consumer>,
    next_check: Instant,
}

enum Handled {
    Yes,
    Stopping,
    /// With the reason, and how many messages wait.
    Overflowed(String, u64),
}

impl Feed {
    async fn run(mut self) {
        let stopping = self.core.front.tasks.stopping.child_token();
        let mut courier = Courier::new(self.core.clone(), self.entry.clone(), stopping.clone());
        while let Some(received) = stopping.run_until_cancelled(self.next(&mut courier)).await {
            let delivery = match received {
                Ok(Some(delivery)) => delivery,
                Ok(None) => return,
                Err(error) => {
                    tracing::warn!(%error, "a subscription cannot receive from the provider");
                    stopping.run_until_cancelled(sleep(CHECK_INTERVAL)).await;
                    continue;
                }
            };
            match self.handle(&delivery, &mut courier).await {
                // A number is given again only if its message is sure not to come again.
                Handled::Yes if courier.is_numbering() => {
                    courier.note_acknowledged(delivery.ack().await.is_ok())
                }
                // It takes effect once polled. After a crash, the last few may be repeated.
                Handled::Yes => drop(delivery.ack().now_or_never()),
                Handled::Stopping => return,
                Handled::Overflowed(reason, count) => {
                    match self.dead_letter_backlog(delivery, &reason, count).await {
                        Ok(()) => return self.end(reason),
                        Err(error) => {
                            tracing::warn!(%error, "a full subscription goes on, since its backlog cannot be dead-lettered");
                        }
                    }
                }
            }
        }
    }

    async fn next(&mut self, courier: &mut Courier) -> Result<Option<Delivery>> {
        if courier.is_numbering() {
            if let Some(delivery) =
                self.consumer.receive_timeout(CHECK_INTERVAL).await?.into_delivery()
            {
                return Ok(Some(delivery));
            }
            courier.note_idle().await?;
        }
        self.consumer.receive().await
    }

    async fn handle(&mut self, delivery: &Delivery, courier: &mut Courier) -> Handled {
        let Some(notification) = self.select(delivery).await else { return Handled::Yes };
        let (admission, stored) = (self.core.front.admission.clone(), self.entry.stored());
        let stopping = self.core.front.tasks.stopping.clone();
        let mut delivering = std::pin::pin!(async {
            if let Some(stored) = stored.ok().filter(|_| admission.has_permissions()) {
                let permitted = admission.until_permitted(
                    &stored.client,
                    Right::Receive,
                    delivery.destination(),
                );
                if stopping.run_until_cancelled(permitted).await.is_none() {
                    return false;
                }
            }
            courier.deliver(delivery.headers(), notification).await
        });
        let started = Instant::now();
        loop {
            tokio::select! {
                biased;
                is_done = delivering.as_mut() => return if is_done { Handled::Yes } else { Handled::Stopping },
                () = sleep_until(self.next_check) => {}
            }
            self.next_check = Instant::now() + CHECK_INTERVAL;
            if let Some(overflowed) = self.overflow(started.elapsed() >= CHECK_INTERVAL).await {
                return overflowed;
            }
        }
    }

    async fn select(&self, delivery: &Delivery) -> Option<Notification> {
        let (stored, envelope, matcher) =
            (self.entry.stored().ok()?, delivery.envelope().clone(), &self.entry.matcher);
        let is_brokers = !matches!(&stored.kind, Kind::Subscription(one) if one.producer.is_some());
        let topic = matcher.admit(&envelope, is_brokers)?;
        matcher.selects(&envelope).await.then_some(())?;
        let property = |name| mapping::text_property(delivery.envelope().message(), name);
        if !is_brokers
            && property(WITHHELD).is_some_and(|all| all.contains(&mapping::mark_of(&self.entry.id)))
        {
            return None;
        }
        let convert = |envelope: &jms_core::Envelope, topic| {
            mapping::to_notification(envelope.message(), topic)
        };
        let own = topic.clone();
        let converted = sized(envelope.footprint(), move || convert(&envelope, own)).await;
        let mut notification = converted.unwrap_or_else(|_| convert(delivery.envelope(), topic));
        if is_brokers && notification.topic.is_some() {
            let exact = notification.topic.clone().filter(|_| property(mapping::TOPIC).is_some());
            self.core.current.note_delivered(
                delivery.destination(),
                exact,
                &notification.payload,
                delivery.headers().timestamp,
            );
        }
        let edition = match &stored.kind {
            Kind::Subscription(one) => one.terms.callback.edition,
            _ => Edition::Standard,
        };
        if !matcher.content.is_empty()
            && !all_hold(&matcher.content, &notification.payload.to_element(edition)).await
        {
            return None;
        }
        if is_brokers
            && matcher.has_preconditions()
            && !all_hold(&matcher.preconditions, &self.core.broker_document(edition)).await
        {
            return None;
        }
        notification.subscription = None;
        Some(notification)
    }

    async fn overflow(&self, is_stuck: bool) -> Option<Handled> {
        // Where nothing can be dead-lettered, the provider's own bounds are the only ones.
        if !self.core.store.offers(Capability::RedeliveryControl) {
            return None;
        }
        let (backlog, limit) =
            (self.consumer.backlog().await.ok()?, self.core.options.max_backlog_bytes);
        let bound = if backlog.bytes >= limit {
            format!("the max-backlog-size of {limit} bytes")
        } else if backlog.is_full && is_stuck {
            "a bound of the provider's, at which publishers wait".to_owned()
        } else {
            return None;
        };
        let count = backlog.messages;
        Some(Handled::Overflowed(
            format!("its {count} undelivered messages reached {bound}"),
            count,
        ))
    }

    /// Moves the message in hand, and the `count` or so behind it, to their dead-letter queue. What
    /// is published meanwhile follows them, unless that would never end.
    async fn dead_letter_backlog(&mut self, first: Delivery, why: &str, count: u64) -> Result<()> {
        let reason = format!("the server ended the subscription, since {why}");
        first.dead_letter(&reason).await?;
        for _ in 0..=2 * count.div_ceil(DEAD_LETTERS_AT_ONCE as u64) {
            let mut batch = Vec::new();
            while batch.len() < DEAD_LETTERS_AT_ONCE
                && let Some(delivery) = self.consumer.try_receive().await?.into_delivery()
            {
                batch.push(match self.select(&delivery).await {
                    Some(_) => delivery.dead_letter(reason.clone()).boxed(),
                    None => async move { delivery.ack().await }.boxed(),
                });
            }
            if batch.is_empty() {
                break;
            }
            try_join_all(batch).await?;
        }
        Ok(())
    }

    /// On another task, since the removal waits for this one.
    fn end(&self, reason: String) {
        let (core, entry) = (self.core.clone(), self.entry.clone());
        let topic = self.consumer.source().destination();
        tracing::warn!(%topic, reason, "a subscription is ended, and what it held is in its dead-letter queue");
        self.core.front.tasks.spawn(async move {
            if let Err(Failure::Fault(fault)) = core.remove_boxed(&entry, reason).await {
                tracing::warn!(%fault, "a full subscription cannot be ended yet");
            }
        });
    }
}
