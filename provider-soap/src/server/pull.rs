//! Pull points. Each is a JMS queue.

use std::time::Duration;

use jms_core::ErrorKind::{Interrupted, OutcomeUnknown, PeerUnavailable};
use jms_core::{AckMode, Capability, Consumer, Destination, Result};

use super::Core;
use super::address::Collection;
use super::dispatch::{Exchange, Failure};
use super::mapping::{self, TOPIC};
use super::resources::{Entry, Live};
use super::stored::{Kind, Stored};
use crate::soap::{Addressing, Fault};
use crate::support::{random_id, sized};
use crate::wsn::{Edition, Operation};
use crate::xml::Xml;

const MOST_MESSAGES: usize = 1024;
/// A response ends with the batch that passes this.
const RESPONSE_BYTES: usize = 4 << 20;

pub(super) struct Puller {
    consumer: Box<dyn Consumer>,
    /// The last response, for a request that is sent again under its MessageID.
    last: Option<(String, Xml)>,
}

pub(super) fn queue_of(id: &str) -> Result<Destination> {
    Destination::queue(format!("wsn-pull.{}", mapping::mark_of(id)))
}

impl Core {
    pub(super) async fn open_pull_point(&self, entry: &Entry, live: &mut Live) -> Result<()> {
        let source = self.store.patient(queue_of(&entry.id)?.into());
        let session = self.store.connection().create_session(AckMode::Client).await?;
        live.puller = Some(Puller { consumer: session.create_consumer(source).await?, last: None });
        live.session = Some(session);
        Ok(())
    }

    pub(super) async fn empty_pull_point(&self, id: &str) -> Result<()> {
        let session = self.store.connection().create_session(AckMode::DupsOk).await?;
        let mut consumer = session.create_consumer(queue_of(id)?.into()).await?;
        while consumer
            .receive_batch(MOST_MESSAGES, Duration::ZERO)
            .await?
            .is_some_and(|batch| !batch.is_empty())
        {}
        session.close().await
    }

    pub(super) async fn check_room_in(&self, entry: &Entry) -> Result<(), Fault> {
        let (live, limit) = (entry.live.lock().await, self.options.max_backlog_bytes);
        let puller =
            live.puller.as_ref().ok_or_else(|| Fault::receiver("the pull point is not open"))?;
        if !self.store.offers(Capability::Backlogs) {
            return Ok(());
        }
        let backlog = puller.consumer.backlog().await?;
        if backlog.is_full || backlog.bytes >= limit {
            let count = backlog.messages;
            return Err(Fault::receiver(format!(
                "the pull point is full with {count} messages (max-backlog-size); take some"
            )));
        }
        Ok(())
    }
}

impl Exchange {
    pub(super) async fn create_pull_point(&self, operation: Operation) -> Result<Xml, Failure> {
        let id = random_id()?;
        self.core
            .create(&id, Stored::new(&self.caller.client, &self.base, None, Kind::PullPoint))
            .await?;
        let reference = Collection::PullPoints.endpoint(&self.base, &id);
        Ok(operation.response(|w| reference.write(w.open("w:PullPoint"), Addressing::W3c)))
    }

    pub(super) async fn get_messages(
        &self,
        operation: Operation,
        most: Option<u64>,
    ) -> Result<Xml, Failure> {
        let entry = self.entry_in(&[Collection::PullPoints])?;
        let live = &mut *entry.live.lock().await;
        entry.stored()?;
        let (Some(session), Some(puller)) = (&mut live.session, &mut live.puller) else {
            return Err(Fault::receiver("the pull point is not open").into());
        };
        let request_id = self.head.routing.message_id.as_ref();
        if let Some((_, response)) = puller.last.as_ref().filter(|(id, _)| Some(id) == request_id) {
            return Ok(response.clone());
        }
        let most = most
            .and_then(|most| usize::try_from(most).ok())
            .map_or(MOST_MESSAGES, |most| most.min(MOST_MESSAGES));
        let taking = async {
            let (mut envelopes, mut bytes) = (Vec::new(), 0);
            while envelopes.len() < most && bytes < RESPONSE_BYTES {
                let batch = puller
                    .consumer
                    .receive_batch(most - envelopes.len(), Duration::ZERO)
                    .await?
                    .unwrap_or_default();
                if batch.is_empty() {
                    break;
                }
                bytes += batch.iter().map(|one| one.envelope().footprint()).sum::<usize>();
                envelopes.extend(batch.iter().map(|one| one.envelope().clone()));
            }
            let is_empty = envelopes.is_empty();
            let response = sized(bytes, move || {
                operation.response(|w| {
                    w.each(envelopes.iter().map(jms_core::Envelope::message), |w, message| {
                        let topic = mapping::text_property(message, TOPIC)
                            .and_then(|text| text.parse().ok());
                        mapping::to_notification(message, topic).write(w, Edition::Standard)
                    })
                })
            });
            let response = response.await?;
            match session.acknowledge().await {
                // They may be gone from the queue, so they are given even if they may come again.
                Err(error)
                    if !matches!(error.kind(), Interrupted | OutcomeUnknown | PeerUnavailable) =>
                {
                    Err(error)
                }
                _ => Ok((response, is_empty)),
            }
        };
        match taking.await {
            Ok((response, is_empty)) => {
                puller.last =
                    request_id.filter(|_| !is_empty).map(|id| (id.clone(), response.clone()));
                Ok(response)
            }
            Err(error) => {
                session.recover().await?;
                Err(error.into())
            }
        }
    }
}
