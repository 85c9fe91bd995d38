//! Getting one notification to a subscription's consumer, however long that takes.

use std::sync::Arc;
use std::time::SystemTime;

use hyper::header::VIA;
use jms_core::internal::Backoff;
use jms_core::{Error, ErrorKind, Headers, MessageId, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Core;
use super::address::pull_point_id;
use super::publishing::Publication;
use super::resources::Entry;
use super::stored::{Kind, Stored};
use crate::http::Target;
use crate::reliable::{Reliability, Source, Verdict};
use crate::soap::Outgoing;
use crate::support::{from_json, hashed_id, to_json, uuid_of};
use crate::wsn::{Callback, Notification, Operation};
use crate::xml::Bounds;

/// A crash leaves one behind at most, and the oldest are forgotten.
const MOST_UNSETTLED: usize = 16;

pub(super) fn record_key(id: &str) -> String {
    format!("outbound/{id}")
}

/// The numbers that a reliable subscription has given. A message gets its number, on disk, before
/// it is sent, so after a crash it is sent under the same one, and no other message is.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Outbound {
    /// A hash of the consumer's address and the protocol, which these sequences belong to.
    consumer: String,
    /// The sequence that new messages join, and its last number.
    sequence: Option<(String, u64)>,
    /// Messages that may come again, each with its sequence and number.
    unsettled: Vec<(MessageId, String, u64)>,
}

pub(super) struct Courier {
    core: Arc<Core>,
    entry: Arc<Entry>,
    changes: watch::Receiver<Option<Arc<Stored>>>,
    stopping: CancellationToken,
    /// Read when it is first needed.
    outbound: Option<Outbound>,
    /// Whether the stored numbers list a message that is settled.
    is_untidy: bool,
    /// Whether the consumer has acknowledged the last number of the sequence.
    is_caught_up: bool,
    current: Option<MessageId>,
}

impl Core {
    fn callback_envelope(&self, callback: &Callback) -> Result<(Target, Outgoing)> {
        let mut target = self.front.callback_target(&callback.consumer)?;
        target.headers.insert(VIA, self.store.via().clone());
        let envelope = Outgoing {
            version: callback.soap,
            addressing: Some(callback.addressing),
            action: Operation::notify(callback.edition).action(false),
            to: Some(callback.consumer.clone()),
            ..Outgoing::default()
        };
        Ok((target, envelope))
    }

    /// Tells the consumer, once and in the background, that it can forget the sequence.
    pub(super) async fn end_outbound_sequence(&self, entry: &Entry) -> Result<()> {
        let stored = entry.stored().ok();
        let Some(callback @ Callback { reliability: Some(protocol), .. }) =
            stored.as_ref().and_then(|one| one.active_callback())
        else {
            return Ok(());
        };
        let record = self.store.read(&record_key(&entry.id)).await?;
        if let Some(Outbound { sequence: Some((id, last)), .. }) =
            record.map(|record| from_json(&record)).transpose()?
        {
            let ((target, envelope), http, protocol) =
                (self.callback_envelope(callback)?, self.front.http.clone(), *protocol);
            self.front.tasks.spawn(async move {
                _ = Source { http: &http, target: &target, protocol, envelope: &envelope }
                    .terminate(&id, last)
                    .await;
            });
        }
        Ok(())
    }
}

impl Courier {
    pub(super) fn new(core: Arc<Core>, entry: Arc<Entry>, stopping: CancellationToken) -> Self {
        let changes = entry.watch();
        Self {
            core,
            entry,
            changes,
            stopping,
            outbound: None,
            is_untidy: false,
            is_caught_up: false,
            current: None,
        }
    }

    /// True once the message is delivered or has expired, and false if the server stops first.
    pub(super) async fn deliver(
        &mut self,
        headers: &Headers,
        mut notification: Notification,
    ) -> bool {
        let (mut backoff, mut failures) =
            (Backoff::at_once_then_up_to(self.core.options.max_backoff), 0u64);
        self.current = None;
        loop {
            let Some(stored) = self.changes.borrow_and_update().clone() else { return false };
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
            if headers.is_expired_at(now.try_into().unwrap_or(u64::MAX)) {
                return true;
            }
            let callback = stored.active_callback();
            if let Some(callback) = callback {
                notification.subscription = stored.endpoint(&self.entry.id);
                let Err(error) = self.attempt(callback, &headers.message_id, &notification).await
                else {
                    return true;
                };
                failures += 1;
                // The first failure is often a kept connection that has just been closed.
                if failures == 2 {
                    tracing::warn!(%error, "a consumer does not take its notifications, which are kept and retried");
                }
            }
            tokio::select! {
                biased;
                () = self.stopping.cancelled() => return false,
                _ = self.changes.changed() => backoff = Backoff::at_once_then_up_to(self.core.options.max_backoff),
                () = backoff.wait(), if callback.is_some() => {}
            }
        }
    }

    async fn attempt(
        &mut self,
        callback: &Callback,
        id: &MessageId,
        notification: &Notification,
    ) -> Result<()> {
        let core = self.core.clone();
        let is_ours = |id: &&str| {
            core.resources.get(id).is_some_and(|entry| {
                entry.stored().is_ok_and(|one| matches!(one.kind, Kind::PullPoint))
            })
        };
        if let Some(pull_point) = pull_point_id(&callback.consumer).filter(is_ours) {
            let key = callback.reliability.map(|_| hashed_id(&[&self.entry.id, &id.to_string()]));
            let publication = Publication::PullPoint {
                id: pull_point.to_owned(),
                notification: notification.clone(),
                key,
            };
            let published = core.publish(vec![publication], Vec::new(), None).await;
            return published
                .map(drop)
                .map_err(|fault| Error::new(ErrorKind::Other, fault.to_string()));
        }
        let (target, mut envelope) = core.callback_envelope(callback)?;
        envelope.message_id = Some(uuid_of(&hashed_id(&[&self.entry.id, &id.to_string()])));
        envelope.body = Some(match callback.is_raw {
            true => notification.payload.to_element(callback.edition),
            false => Notification::notify(std::slice::from_ref(notification), callback.edition),
        });
        let http = &*core.front.http;
        let Some(protocol) = callback.reliability else {
            let answer = http.send(&target, &envelope).await?;
            return if answer.status.is_success() {
                Ok(())
            } else {
                answer.read_success(Bounds::default(), |_| Ok(()))
            };
        };
        self.attempt_reliably(
            &Source { http, target: &target, protocol, envelope: &envelope },
            callback,
            id,
        )
        .await
    }

    async fn attempt_reliably(
        &mut self,
        source: &Source<'_>,
        callback: &Callback,
        id: &MessageId,
    ) -> Result<()> {
        let mut outbound = self.outbound(callback, source.protocol).await?;
        self.current = Some(id.clone());
        let known = outbound.unsettled.iter().find(|(other, ..)| other == id);
        let (sequence, number) = match known {
            Some((_, sequence, number)) => (sequence.clone(), *number),
            None => {
                let (sequence, last) = self.sequence_to_join(source, &outbound).await?;
                outbound.sequence = Some((sequence.clone(), last + 1));
                outbound.unsettled.push((id.clone(), sequence.clone(), last + 1));
                outbound.unsettled.drain(..outbound.unsettled.len().saturating_sub(MOST_UNSETTLED));
                self.is_caught_up = false;
                self.save(outbound.clone()).await?;
                (sequence, last + 1)
            }
        };
        let refuse = |description| Err(Error::new(ErrorKind::Other, description));
        match source.send(&sequence, number).await? {
            Verdict::Acknowledged => {
                self.is_caught_up |= outbound.sequence == Some((sequence, number));
                Ok(())
            }
            Verdict::NotYet => refuse("the consumer has not acknowledged the message"),
            Verdict::SequenceGone => {
                outbound.unsettled.retain(|(_, other, _)| *other != sequence);
                outbound.sequence.take_if(|(open, _)| *open == sequence);
                self.outbound = Some(outbound);
                refuse("the consumer no longer knows the sequence, so another begins")
            }
        }
    }

    /// Order holds only within a sequence, so the open one goes on if it can. It cannot after a
    /// number that never arrived, for which an ordered consumer would wait for ever.
    async fn sequence_to_join(
        &self,
        source: &Source<'_>,
        outbound: &Outbound,
    ) -> Result<(String, u64)> {
        if let Some((open, last)) = &outbound.sequence {
            if self.is_caught_up || source.can_follow(open, *last).await? {
                return Ok((open.clone(), *last));
            }
            if outbound.unsettled.iter().all(|(_, sequence, _)| sequence != open) {
                _ = source.terminate(open, *last).await;
            }
        }
        Ok((source.create().await?, 0))
    }

    async fn outbound(&mut self, callback: &Callback, protocol: Reliability) -> Result<Outbound> {
        if self.outbound.is_none() {
            let record = self.core.store.read(&record_key(&self.entry.id)).await?;
            let stored: Outbound =
                record.map(|record| from_json(&record)).transpose()?.unwrap_or_default();
            self.is_caught_up = stored.unsettled.is_empty();
            self.outbound = Some(stored);
        }
        let consumer = hashed_id(&[callback.consumer.address(), protocol.namespace()]);
        let same = self.outbound.clone().filter(|outbound| outbound.consumer == consumer);
        Ok(same.unwrap_or_else(|| Outbound { consumer, ..Outbound::default() }))
    }

    async fn save(&mut self, outbound: Outbound) -> Result<()> {
        self.core
            .store
            .change(vec![(record_key(&self.entry.id), Some(to_json(&outbound)?))])
            .await?;
        (self.outbound, self.is_untidy) = (Some(outbound), false);
        Ok(())
    }

    pub(super) fn is_numbering(&self) -> bool {
        self.outbound.is_some()
    }

    /// The provider has, or has not, confirmed that the last message will not come again.
    pub(super) fn note_acknowledged(&mut self, is_confirmed: bool) {
        if let (Some(outbound), Some(id), true) =
            (&mut self.outbound, self.current.take(), is_confirmed)
        {
            outbound.unsettled.retain(|(other, ..)| *other != id);
            self.is_untidy = true;
        }
    }

    /// Nothing waits, so the sequence can go on after a restart without asking the consumer.
    pub(super) async fn note_idle(&mut self) -> Result<()> {
        match self.outbound.clone().filter(|_| self.is_untidy && self.is_caught_up) {
            Some(outbound) => self.save(outbound).await,
            None => Ok(()),
        }
    }
}
