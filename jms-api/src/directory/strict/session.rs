//! Sessions that refuse a producer or a browser as it is made, and not at its first use.

use std::sync::Arc;
use std::time::SystemTime;

use jms_core::backend::Backend;
use jms_core::{
    AckMode, Admin, BrowseOptions, Browser, Bytes, Connection, ConnectionFactory,
    ConnectionOptions, Consumer, Destination, Events, Metadata, Producer, Result, Schedule,
    SendOptions, Session, SessionKey, Source, StoredSchedule, Transaction, async_trait,
};

use super::Listing;

#[derive(Debug)]
pub(in crate::directory) struct StrictFactory {
    pub(in crate::directory) inner: Arc<dyn ConnectionFactory>,
    pub(in crate::directory) listing: Listing,
}

#[async_trait]
impl ConnectionFactory for StrictFactory {
    async fn create_connection_with(
        &self,
        options: ConnectionOptions,
    ) -> Result<Arc<dyn Connection>> {
        let inner = self.inner.create_connection_with(options).await?;
        Ok(Arc::new(StrictConnection { inner, listing: self.listing.clone() }))
    }

    fn backend(&self) -> Option<Arc<dyn Backend>> {
        self.inner.backend()
    }

    fn limits(&self) -> crate::Limits {
        self.inner.limits()
    }

    async fn close(&self) -> Result<()> {
        self.inner.close().await
    }
}

#[derive(Debug)]
struct StrictConnection {
    inner: Arc<dyn Connection>,
    listing: Listing,
}

#[async_trait]
impl Connection for StrictConnection {
    async fn create_session(&self, mode: AckMode) -> Result<Box<dyn Session>> {
        let inner = self.inner.create_session(mode).await?;
        Ok(Box::new(StrictSession { inner, listing: self.listing.clone() }))
    }

    async fn start(&self) -> Result<()> {
        self.inner.start().await
    }

    async fn stop(&self) -> Result<()> {
        self.inner.stop().await
    }

    async fn close(&self) -> Result<()> {
        self.inner.close().await
    }

    fn client_id(&self) -> Option<&str> {
        self.inner.client_id()
    }

    fn metadata(&self) -> &Metadata {
        self.inner.metadata()
    }

    fn is_in_process(&self) -> bool {
        self.inner.is_in_process()
    }

    fn now(&self) -> SystemTime {
        self.inner.now()
    }

    fn events(&self) -> Events {
        self.inner.events()
    }

    fn admin(&self) -> Box<dyn Admin> {
        self.inner.admin()
    }
}

#[derive(Debug)]
struct StrictSession {
    inner: Box<dyn Session>,
    listing: Listing,
}

#[async_trait]
impl Session for StrictSession {
    fn ack_mode(&self) -> AckMode {
        self.inner.ack_mode()
    }

    fn key(&self) -> SessionKey {
        self.inner.key()
    }

    async fn create_producer_with(&self, defaults: SendOptions) -> Result<Box<dyn Producer>> {
        defaults.destination().map_or(Ok(()), |destination| self.listing.check(destination))?;
        self.inner.create_producer_with(defaults).await
    }

    async fn create_consumer(&self, source: Source) -> Result<Box<dyn Consumer>> {
        self.inner.create_consumer(source).await
    }

    async fn create_browser_with(
        &self,
        queue: &Destination,
        options: BrowseOptions,
    ) -> Result<Box<dyn Browser>> {
        self.listing.check(queue)?;
        self.inner.create_browser_with(queue, options).await
    }

    async fn create_temporary_queue(&self) -> Result<Destination> {
        self.inner.create_temporary_queue().await
    }

    async fn create_temporary_topic(&self) -> Result<Destination> {
        self.inner.create_temporary_topic().await
    }

    async fn delete_temporary(&self, destination: &Destination) -> Result<()> {
        self.inner.delete_temporary(destination).await
    }

    async fn unsubscribe(&self, name: &str) -> Result<()> {
        self.inner.unsubscribe(name).await
    }

    async fn acknowledge(&mut self) -> Result<()> {
        self.inner.acknowledge().await
    }

    async fn recover(&mut self) -> Result<()> {
        self.inner.recover().await
    }

    fn transaction(&mut self) -> Transaction<'_> {
        self.inner.transaction()
    }

    async fn commit(&mut self) -> Result<()> {
        self.inner.commit().await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.inner.rollback().await
    }

    fn abandon_transaction(&mut self) {
        self.inner.abandon_transaction();
    }

    fn put_record(&mut self, key: &str, value: Bytes) -> Result<()> {
        self.inner.put_record(key, value)
    }

    fn delete_record(&mut self, key: &str) -> Result<()> {
        self.inner.delete_record(key)
    }

    async fn records(&self, prefix: &str) -> Result<Vec<(String, Bytes)>> {
        self.inner.records(prefix).await
    }

    async fn cancel_delayed(&self, destination: &Destination, key: &str) -> Result<bool> {
        self.inner.cancel_delayed(destination, key).await
    }

    async fn put_schedule(&self, schedule: Schedule) -> Result<()> {
        self.inner.put_schedule(schedule).await
    }

    async fn remove_schedule(&self, name: &str) -> Result<bool> {
        self.inner.remove_schedule(name).await
    }

    async fn schedules(&self) -> Result<Vec<StoredSchedule>> {
        self.inner.schedules().await
    }

    async fn close(&self) -> Result<()> {
        self.inner.close().await
    }
}
