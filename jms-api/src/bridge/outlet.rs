//! The target's side: getting each message of a batch confirmed, or refused for good.

use std::sync::Arc;
use std::time::Duration;

use jms_core::{
    AckMode, Capabilities, Capability, Connection, ErrorKind, Message, Producer, Result,
    SendOptions, Session,
};

use super::Bridge;
use super::fault::is_about_the_message;
use super::parcel::{Parcel, Stage};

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

    /// For the ledger, if this provider can keep one.
    pub(super) fn records(&mut self) -> Option<&mut dyn Session> {
        let can_keep = super::ledger::can_be_kept_by(self.capabilities());
        let (session, _) = self.transacted.as_mut().filter(|_| can_keep)?;
        Some(&mut **session)
    }

    /// After `Ok`, no message is unconfirmed.
    pub(super) async fn send(&mut self, batch: &mut [Parcel]) -> Result<()> {
        let offered = self.capabilities();
        let Some((session, producer)) = &mut self.transacted else {
            return self.pipeline(batch).await;
        };
        let mut parcels: Vec<_> = batch.iter_mut().filter(|one| one.is_unconfirmed()).collect();
        let mut size = parcels.len();
        // Halving finds the message that is refused, or how many fit together. With one part under
        // way at a time, none can pass another that the target has no room for.
        while !parcels.is_empty() {
            size = size.min(parcels.len());
            match commit(&mut **session, &**producer, &parcels[..size], offered).await {
                Ok(()) => {
                    parcels.drain(..size).for_each(|parcel| parcel.stage = Stage::Confirmed);
                    size *= 2;
                }
                Err(error) if !is_about_the_message(&error) => return Err(error),
                Err(_) if size > 1 => size /= 2,
                // It may be too large only for a transaction.
                Err(_) => {
                    let parcel = parcels.remove(0);
                    let (message, options) =
                        (parcel.delivery.to_message(), parcel.options(offered));
                    parcel.stage = match self.producer.send_with(message, options).await {
                        Ok(_) => Stage::Confirmed,
                        Err(error) if is_about_the_message(&error) => Stage::Refused(error),
                        Err(error) => return Err(error),
                    };
                }
            }
        }
        Ok(())
    }

    async fn pipeline(&self, batch: &mut [Parcel]) -> Result<()> {
        let (offered, mut under_way, mut failure) = (self.capabilities(), Vec::new(), None);
        for parcel in batch.iter_mut().filter(|parcel| parcel.is_unconfirmed()) {
            let (message, options) = (parcel.delivery.to_message(), parcel.options(offered));
            match self.producer.start_send_with(message, options).await {
                Ok(completion) => under_way.push((parcel, completion)),
                Err(error) if is_about_the_message(&error) => parcel.stage = Stage::Refused(error),
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            }
        }
        for (parcel, completion) in under_way {
            match completion.await {
                Ok(_) => parcel.stage = Stage::Confirmed,
                Err(error) if is_about_the_message(&error) => parcel.stage = Stage::Refused(error),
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
    parcels: &[&mut Parcel],
    offered: Capabilities,
) -> Result<()> {
    let mut transaction = session.transaction();
    for parcel in parcels {
        let (message, options) = (parcel.delivery.to_message(), parcel.options(offered));
        // The commit reports it.
        if transaction.send_with(producer, message, options).await.is_err() {
            break;
        }
    }
    transaction.commit().await
}
