//! The source's side: taking a batch, and letting go of it.

use std::sync::Arc;
use std::time::Duration;

use jms_core::{
    AckMode, Capabilities, Capability, Connection, ConnectionOptions, Consumer, Delivery, Error,
    ErrorKind, RedeliveryPolicy, Result, SendOptions, Session,
};

use super::in_flight::InFlight;
use super::{Bridge, numbering};
use crate::copies::dead_letter;

pub(super) struct Inlet {
    pub(super) connection: Arc<dyn Connection>,
    session: Box<dyn Session>,
    consumer: Box<dyn Consumer>,
    /// For the numbering, if this provider can keep one.
    pub(super) records: Option<Box<dyn Session>>,
    pub(super) numbering_prefix: String,
}

impl Inlet {
    pub(super) async fn open(bridge: &Bridge) -> Result<Self> {
        let connection = connect(bridge).await?;
        let offered = connection.metadata().capabilities();
        let mut source = bridge.source.clone();
        if offered.has(Capability::RedeliveryControl) {
            // A message comes again because of an outage or a kill, and never by its own fault.
            let patient = RedeliveryPolicy::new().unlimited().keep_order(true);
            source = source.redelivery(patient.backoff(Duration::ZERO, Duration::ZERO));
        }
        let is_transacted = offered.has(Capability::Transactions);
        let mode = if is_transacted { AckMode::Transacted } else { AckMode::Client };
        let session = connection.create_session(mode).await?;
        let owner = source.subscription_kind().and(connection.client_id());
        let numbering_prefix = numbering::prefix_of(&bridge.route(owner, None));
        let consumer = session.create_consumer(source).await?;
        let records = match numbering::can_be_kept_by(offered) {
            true => Some(connection.create_session(AckMode::Transacted).await?),
            false => None,
        };
        connection.start().await?;
        Ok(Self { connection, session, consumer, records, numbering_prefix })
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        self.connection.metadata().capabilities()
    }

    /// The batch is empty if the provider has said that it has none.
    pub(super) async fn take(&mut self, most: usize, wait: Duration) -> Result<Vec<InFlight>> {
        let closed = || Error::new(ErrorKind::ConnectionLost, "the provider closed the consumer");
        let mut deliveries = self.consumer.receive_batch(most, wait).await?.ok_or_else(closed)?;
        // A wait also ends when the provider is silent. This call needs its answer.
        if deliveries.is_empty() && !wait.is_zero() {
            let answered = self.consumer.receive_batch(most, Duration::ZERO).await?;
            deliveries = answered.ok_or_else(closed)?;
        }
        Ok(deliveries.into_iter().map(InFlight::new).collect())
    }

    /// The messages that are meant for the bridge and that it cannot have yet, if that is known.
    pub(super) async fn left(&self) -> Option<u64> {
        let backlog = self.consumer.backlog().await.ok()?;
        (backlog.messages > 0 && self.consumer.source().selector_text().is_none())
            .then_some(backlog.messages)
    }

    /// Lets go of all that was taken, and deletes these records in the same step.
    pub(super) async fn acknowledge(&mut self, records: &[String]) -> Result<()> {
        if self.session.ack_mode() != AckMode::Transacted {
            return self.session.acknowledge().await;
        }
        records.iter().try_for_each(|key| self.session.delete_record(key))?;
        self.session.commit().await
    }

    /// False if the message is in a dead-letter queue already, and so was put back.
    pub(super) async fn dead_letter(&self, delivery: Delivery, reason: String) -> Result<bool> {
        if self.capabilities().has(Capability::RedeliveryControl) {
            return match delivery.dead_letter(reason).await {
                Err(error) if error.kind() == ErrorKind::IllegalState => Ok(false),
                outcome => outcome.map(|()| true),
            };
        }
        if delivery.destination().is_dead_letter_queue() {
            return delivery.retry().await.map(|()| false);
        }
        // The provider cannot move it, so a copy is sent before it is acknowledged.
        let (letter, options) =
            dead_letter(&delivery, &reason, self.consumer.source(), &self.connection);
        let producer = self.session.create_producer_with(SendOptions::new()).await?;
        producer.send_with(letter, options).await.map(|_| true)
    }
}

async fn connect(bridge: &Bridge) -> Result<Arc<dyn Connection>> {
    let with_id = |id| bridge.from.create_connection_with(ConnectionOptions::new().client_id(id));
    if let Some(id) = &bridge.client_id {
        return with_id(id.clone()).await;
    }
    // A subscription is found by its client id, or by having none.
    if bridge.source.subscription_kind().is_none() {
        let route = bridge.route(None, bridge.source.selector_text());
        match with_id(format!("jms-bridge-{route}")).await {
            // The factory has an id of its own.
            Err(error) if error.kind() == ErrorKind::IllegalState => {}
            connected => return connected,
        }
    }
    bridge.from.create_connection().await
}
