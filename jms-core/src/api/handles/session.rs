//! A session as its owner holds it.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::browser::BrowserHandle;
use super::consumer::ConsumerHandle;
use crate::seam::{Command, Reply};
use crate::session::producer::ProducerCore;
use crate::session::settlement::confirmed;
use crate::session::shared::SessionCore;
use crate::{
    AckMode, BrowseOptions, Browser, Capability, Consumer, Destination, DestinationKind, Error,
    ErrorKind, Producer, Result, Schedule, SendOptions, Session, SessionKey, Source,
    StoredSchedule, Transaction,
};

pub(super) struct SessionHandle(pub(super) Arc<SessionCore>);

impl SessionCore {
    fn check_offers(&self, capability: Capability) -> Result<()> {
        self.check_open()?;
        self.connection.require(capability)
    }

    async fn create_temporary(&self, kind: DestinationKind) -> Result<Destination> {
        self.check_offers(Capability::TemporaryDestinations)?;
        let name = format!("{:032x}-{}", u128::from_be_bytes(self.key.0), self.next_operation().0);
        let destination = Destination::new(kind, name)?;
        match self.call(Command::CreateTemporary { destination: destination.clone() }).await? {
            Reply::Created(renamed) => Ok(renamed),
            _ => Ok(destination),
        }
    }

    pub(super) async fn records(&self, prefix: &str) -> Result<Vec<(String, Bytes)>> {
        self.check_offers(Capability::KeyedRecords)?;
        let mut records: Vec<(String, Bytes)> = Vec::new();
        loop {
            let after = records.last().map(|(key, _)| key.clone());
            match self.call(Command::ReadRecords { prefix: prefix.to_owned(), after }).await? {
                Reply::Records(page) if page.is_empty() => return Ok(records),
                Reply::Records(page) => records.extend(page),
                _ => return Err(Reply::unexpected("a read of records")),
            }
        }
    }
}

#[async_trait]
impl Session for SessionHandle {
    fn ack_mode(&self) -> AckMode {
        self.0.mode
    }

    fn key(&self) -> SessionKey {
        self.0.key
    }

    async fn create_producer_with(&self, defaults: SendOptions) -> Result<Box<dyn Producer>> {
        Ok(Box::new(ProducerCore::new(&self.0, defaults)?))
    }

    async fn create_consumer(&self, source: Source) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(ConsumerHandle::open(&self.0, source).await?))
    }

    async fn create_browser_with(
        &self,
        queue: &Destination,
        options: BrowseOptions,
    ) -> Result<Box<dyn Browser>> {
        Ok(Box::new(BrowserHandle::open(&self.0, queue, options)?))
    }

    async fn create_temporary_queue(&self) -> Result<Destination> {
        self.0.create_temporary(DestinationKind::TemporaryQueue).await
    }

    async fn create_temporary_topic(&self) -> Result<Destination> {
        self.0.create_temporary(DestinationKind::TemporaryTopic).await
    }

    async fn delete_temporary(&self, destination: &Destination) -> Result<()> {
        self.0.check_offers(Capability::TemporaryDestinations)?;
        if !destination.is_temporary() {
            let description =
                format!("{destination} is not temporary, so it cannot be deleted here");
            return Err(Error::new(ErrorKind::InvalidDestination, description));
        }
        self.0.call(Command::DeleteTemporary { destination: destination.clone() }).await.map(drop)
    }

    async fn unsubscribe(&self, name: &str) -> Result<()> {
        self.0.check_offers(Capability::DurableSubscriptions)?;
        self.0.connection.rules().check_subscription_name(name)?;
        confirmed(self.0.call(Command::Unsubscribe { name: name.to_owned() })).await.map(drop)
    }

    async fn acknowledge(&mut self) -> Result<()> {
        self.0.acknowledge_all().await
    }

    async fn recover(&mut self) -> Result<()> {
        self.0.recover().await
    }

    fn transaction(&mut self) -> Transaction<'_> {
        Transaction::new(self)
    }

    async fn commit(&mut self) -> Result<()> {
        self.0.commit(None).await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.0.rollback().await
    }

    fn abandon_transaction(&mut self) {
        self.0.abandon_transaction();
    }

    fn put_record(&mut self, key: &str, value: Bytes) -> Result<()> {
        self.0.change_record(key, Some(value))
    }

    fn delete_record(&mut self, key: &str) -> Result<()> {
        self.0.change_record(key, None)
    }

    async fn records(&self, prefix: &str) -> Result<Vec<(String, Bytes)>> {
        self.0.records(prefix).await
    }

    async fn cancel_delayed(&self, destination: &Destination, key: &str) -> Result<bool> {
        self.0.cancel_delayed(destination, key).await
    }

    async fn put_schedule(&self, schedule: Schedule) -> Result<()> {
        self.0.put_schedule(schedule).await
    }

    async fn remove_schedule(&self, name: &str) -> Result<bool> {
        self.0.remove_schedule(name).await
    }

    async fn schedules(&self) -> Result<Vec<StoredSchedule>> {
        self.0.schedules().await
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }
}

opaque_debug!(SessionHandle);
