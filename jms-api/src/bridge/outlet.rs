//! The target's side: getting each message of a batch confirmed, or refused for good.

use std::sync::Arc;
use std::time::Duration;

use jms_core::{
    AckMode, Capabilities, Capability, Connection, ErrorKind, Message, Producer, Result,
    SendOptions, Session,
};

use super::Bridge;
use super::fault::is_about_the_message;
use super::in_flight::{InFlight, Stage};

/// How long a probe that a provider has accepted may take to come round.
const PROBE_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Outlet {
    pub(super) connection: Arc<dyn Connection>,
    producer: Box<dyn Producer>,
    /// Where the provider has transactions.
    transacted: Option<(Box<dyn Session>, Box<dyn Producer>)>,
}

impl Outlet {
    pub(super) async fn open(bridge: &Bridge) -> Result<Self> {
        let connection = bridge.to.create_connection().await?;
        let open = async |mode| {
            let session = connection.create_session(mode).await?;
            session.create_producer(&bridge.target).await.map(|producer| (session, producer))
        };
        let (_, producer) = open(AckMode::Auto).await?;
        let transacted = match connection.metadata().capabilities().has(Capability::Transactions) {
            true => Some(open(AckMode::Transacted).await?),
            false => None,
        };
        Ok(Self { connection, producer, transacted })
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        self.connection.metadata().capabilities()
    }

    /// For the numbering, if this provider can keep one.
    pub(super) fn records(&mut self) -> Option<&mut dyn Session> {
        let can_keep = super::numbering::can_be_kept_by(self.capabilities());
        let (session, _) = self.transacted.as_mut().filter(|_| can_keep)?;
        Some(&mut **session)
    }

    /// After `Ok`, no message is unconfirmed.
    pub(super) async fn send(&mut self, batch: &mut [InFlight]) -> Result<()> {
        let offered = self.capabilities();
        let Some((session, producer)) = &mut self.transacted else {
            return self.pipeline(batch).await;
        };
        let mut batch: Vec<_> = batch.iter_mut().filter(|one| one.is_unconfirmed()).collect();
        let mut size = batch.len();
        // Halving finds the message that is refused, or how many fit together. With one part under
        // way at a time, none can pass another that the target has no room for.
        while !batch.is_empty() {
            size = size.min(batch.len());
            match commit(&mut **session, &**producer, &batch[..size], offered).await {
                Ok(()) => {
                    batch.drain(..size).for_each(|in_flight| in_flight.stage = Stage::Confirmed);
                    size *= 2;
                }
                Err(error) if !is_about_the_message(&error) => return Err(error),
                Err(_) if size > 1 => size /= 2,
                // It may be too large only for a transaction.
                Err(_) => {
                    let in_flight = batch.remove(0);
                    let (message, options) =
                        (in_flight.delivery.to_message(), in_flight.options(offered));
                    in_flight.stage = match self.producer.send_with(message, options).await {
                        Ok(_) => Stage::Confirmed,
                        Err(error) if is_about_the_message(&error) => Stage::Refused(error),
                        Err(error) => return Err(error),
                    };
                }
            }
        }
        Ok(())
    }

    async fn pipeline(&self, batch: &mut [InFlight]) -> Result<()> {
        let (offered, mut under_way, mut failure) = (self.capabilities(), Vec::new(), None);
        for in_flight in batch.iter_mut().filter(|in_flight| in_flight.is_unconfirmed()) {
            let (message, options) = (in_flight.delivery.to_message(), in_flight.options(offered));
            match self.producer.start_send_with(message, options).await {
                Ok(completion) => under_way.push((in_flight, completion)),
                Err(error) if is_about_the_message(&error) => {
                    in_flight.stage = Stage::Refused(error)
                }
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            }
        }
        for (in_flight, completion) in under_way {
            match completion.await {
                Ok(_) => in_flight.stage = Stage::Confirmed,
                Err(error) if is_about_the_message(&error) => {
                    in_flight.stage = Stage::Refused(error)
                }
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(()), Err)
    }

    /// Whether what is sent here reaches `source`, by way of a temporary queue that is made there.
    /// URLs cannot tell, since one provider has many: a server's, and its store's.
    pub(super) async fn leads_to(&self, source: &dyn Connection) -> Result<bool> {
        let both = [source, &*self.connection].map(|one| one.metadata().capabilities());
        if !both.iter().all(|offered| offered.has(Capability::TemporaryDestinations)) {
            return Ok(false);
        }
        let there = source.create_session(AckMode::Auto).await?;
        let queue = there.create_temporary_queue().await?;
        let here = self.connection.create_session(AckMode::Auto).await?;
        let prober = here.create_producer_with(SendOptions::new().non_persistent()).await?;
        let has_arrived = match prober.send_to(&queue, Message::empty()).await {
            Ok(_) => {
                let mut consumer = there.create_consumer(queue.clone().into()).await?;
                let received = consumer.receive_timeout(PROBE_WAIT).await?;
                consumer.close().await?;
                received.into_delivery().is_some()
            }
            Err(error) => match error.kind() {
                ErrorKind::ConnectionLost | ErrorKind::OutcomeUnknown => return Err(error),
                _ => false,
            },
        };
        there.delete_temporary(&queue).await?;
        Ok(has_arrived)
    }
}

async fn commit(
    session: &mut dyn Session,
    producer: &dyn Producer,
    batch: &[&mut InFlight],
    offered: Capabilities,
) -> Result<()> {
    let mut transaction = session.transaction();
    for in_flight in batch {
        let (message, options) = (in_flight.delivery.to_message(), in_flight.options(offered));
        // The commit reports it.
        if transaction.send_with(producer, message, options).await.is_err() {
            break;
        }
    }
    transaction.commit().await
}
