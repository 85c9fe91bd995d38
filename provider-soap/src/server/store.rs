//! The server's own connection to its provider: sends, and records under the server's name.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, StreamExt};
use hyper::header::HeaderValue;
use jms_core::{
    AckMode, Capability, Connection, ConnectionFactory, ConnectionOptions, Destination, Error,
    ErrorKind, Events, Message, MessageId, Producer, RedeliveryPolicy, Result, SendOptions,
    Session, Source,
};
use jms_net::admission::SERVERS_RECORDS;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::ServerOptions;
use crate::support::{from_json, random_id, to_json};

const FORMAT: u32 = 1;
const IDENTITY: &str = "server";
const MOST_IDLE_SESSIONS: usize = 256;

pub(super) type Sending = (Message, SendOptions);
pub(super) type Change = (String, Option<Bytes>);

#[derive(Serialize, Deserialize)]
struct Identity {
    format: u32,
    id: String,
    /// What its durable subscriptions are under. It also keeps out a second server of this name.
    client_id: String,
}

struct Worker {
    session: Box<dyn Session>,
    producer: Box<dyn Producer>,
}

/// Each request under way has a session of its own, so one that waits for room holds up no other.
struct Sessions {
    connection: Arc<dyn Connection>,
    plain: Mutex<Vec<Worker>>,
    transacted: Mutex<Vec<Worker>>,
}

impl Sessions {
    fn new(connection: Arc<dyn Connection>) -> Self {
        Self { connection, plain: Mutex::default(), transacted: Mutex::default() }
    }

    fn idle(&self, mode: AckMode) -> &Mutex<Vec<Worker>> {
        if mode == AckMode::Transacted { &self.transacted } else { &self.plain }
    }

    async fn borrow(&self, mode: AckMode) -> Result<Worker> {
        if let Some(worker) = self.idle(mode).lock().pop() {
            return Ok(worker);
        }
        let session = self.connection.create_session(mode).await?;
        Ok(Worker { producer: session.create_producer_with(SendOptions::new()).await?, session })
    }

    /// One that has failed is dropped instead, which rolls it back.
    fn give_back(&self, worker: Worker) {
        let mut idle = self.idle(worker.session.ack_mode()).lock();
        if idle.len() < MOST_IDLE_SESSIONS {
            idle.push(worker);
        }
    }

    /// Gives the id of the last message.
    async fn write(
        &self,
        mode: AckMode,
        sends: Vec<Sending>,
        prefix: &str,
        changes: Vec<Change>,
    ) -> Result<Option<MessageId>> {
        let (mut worker, mut last) = (self.borrow(mode).await?, None);
        for (message, options) in sends {
            last = Some(
                worker.producer.send_with(message, options).await?.headers().message_id.clone(),
            );
        }
        for (key, value) in changes {
            match value {
                Some(value) => worker.session.put_record(&[prefix, &key].concat(), value)?,
                None => worker.session.delete_record(&[prefix, &key].concat())?,
            }
        }
        if mode == AckMode::Transacted {
            worker.session.commit().await?;
        }
        self.give_back(worker);
        Ok(last)
    }

    async fn read(&self, prefix: &str) -> Result<Vec<(String, Bytes)>> {
        let worker = self.borrow(AckMode::Auto).await?;
        let records = worker.session.records(prefix).await?;
        self.give_back(worker);
        Ok(records)
    }
}

pub(super) struct Store {
    provider: Sessions,
    /// Where the records are, if not with the provider.
    state: Option<Sessions>,
    prefix: String,
    via: HeaderValue,
}

fn invalid(description: String) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, description)
}

async fn identify(records: &Sessions, prefix: &str, configured: Option<&str>) -> Result<Identity> {
    let capabilities = records.connection.metadata().capabilities();
    if !(capabilities.has(Capability::KeyedRecords) && capabilities.has(Capability::Transactions)) {
        let provider = records.connection.metadata().provider_name();
        return Err(invalid(format!(
            "{provider} cannot keep the server's records; give a state-dir"
        )));
    }
    if let Some((_, record)) = records.read(&[prefix, IDENTITY].concat()).await?.first() {
        let identity: Identity = from_json(record)?;
        if identity.format != FORMAT {
            let description = format!(
                "the server's records are of format {}; upgrade to read them",
                identity.format
            );
            return Err(Error::new(ErrorKind::Storage, description));
        }
        if configured.is_some_and(|id| id != identity.client_id) {
            return Err(invalid(
                "the server's subscriptions are under another client id; take it out of the URL"
                    .into(),
            ));
        }
        return Ok(identity);
    }
    let id = random_id()?;
    let client_id = configured.map_or_else(|| format!("jms-soap-{id}"), str::to_owned);
    let identity = Identity { format: FORMAT, id, client_id };
    let change = (IDENTITY.to_owned(), Some(to_json(&identity)?));
    records.write(AckMode::Transacted, Vec::new(), prefix, vec![change]).await.map(|_| identity)
}

impl Store {
    pub(super) async fn open(
        factory: &dyn ConnectionFactory,
        options: &ServerOptions,
    ) -> Result<(Self, Events)> {
        let (prefix, first) = (
            format!("{SERVERS_RECORDS}{}/", options.name),
            Sessions::new(factory.create_connection().await?),
        );
        let state = match &options.state {
            Some(state) => Some(Sessions::new(
                state.create_connection_with(ConnectionOptions::new().unlisted()).await?,
            )),
            None => None,
        };
        let identity =
            identify(state.as_ref().unwrap_or(&first), &prefix, first.connection.client_id())
                .await?;
        first.connection.close().await?;
        let named = factory.create_connection_with(
            ConnectionOptions::new().unlisted().client_id(&identity.client_id),
        );
        let connection = named.await.map_err(|error| match error.kind() {
            ErrorKind::InvalidClientId => invalid(format!(
                "another server named {:?} uses this store; stop it, or give this one another name",
                options.name
            )),
            _ => error,
        })?;
        connection.start().await?;
        let others = stream::iter(state.as_ref().map(|state| state.connection.events())).flatten();
        let events = Events::new(stream::select(connection.events(), others));
        let via = HeaderValue::try_from(format!("1.1 jms-{}", identity.id)).map_err(|_| {
            Error::new(ErrorKind::StoreDamaged, "the server's stored id is malformed")
        })?;
        Ok((Self { provider: Sessions::new(connection), state, prefix, via }, events))
    }

    pub(super) fn connection(&self) -> &dyn Connection {
        &*self.provider.connection
    }

    /// The provider's, and that of the records if they are apart.
    pub(super) fn connections(&self) -> Vec<Arc<dyn Connection>> {
        self.state.iter().chain([&self.provider]).map(|one| one.connection.clone()).collect()
    }

    pub(super) fn offers(&self, capability: Capability) -> bool {
        self.connection().metadata().capabilities().has(capability)
    }

    /// The source with retries that never end or wait, since the server does its own.
    pub(super) fn patient(&self, source: Source) -> Source {
        let policy = RedeliveryPolicy::new().unlimited().backoff(Duration::ZERO, Duration::ZERO);
        if self.offers(Capability::RedeliveryControl) { source.redelivery(policy) } else { source }
    }

    /// Whether messages and records change in one transaction.
    pub(super) fn is_atomic(&self) -> bool {
        self.state.is_none()
    }

    /// The Via header of this server's callbacks, by which it knows its own.
    pub(super) fn via(&self) -> &HeaderValue {
        &self.via
    }

    pub(super) async fn read_all(&self, prefix: &str) -> Result<Vec<(String, Bytes)>> {
        let records = self
            .state
            .as_ref()
            .unwrap_or(&self.provider)
            .read(&[&self.prefix, prefix].concat())
            .await?;
        let own = |key: &str| key.strip_prefix(&self.prefix).unwrap_or(key).to_owned();
        Ok(records.into_iter().map(|(key, value)| (own(&key), value)).collect())
    }

    pub(super) async fn read(&self, key: &str) -> Result<Option<Bytes>> {
        Ok(self
            .read_all(key)
            .await?
            .into_iter()
            .find(|(found, _)| found == key)
            .map(|(_, value)| value))
    }

    pub(super) async fn change(&self, changes: Vec<Change>) -> Result<()> {
        self.write(Vec::new(), changes).await.map(drop)
    }

    /// All or nothing, as far as the provider can. Gives the id of the last message.
    pub(super) async fn write(
        &self,
        sends: Vec<Sending>,
        mut changes: Vec<Change>,
    ) -> Result<Option<MessageId>> {
        if let Some(state) = self.state.as_ref().filter(|_| !changes.is_empty()) {
            state
                .write(AckMode::Transacted, Vec::new(), &self.prefix, std::mem::take(&mut changes))
                .await?;
            if sends.is_empty() {
                return Ok(None);
            }
        }
        let is_one_step =
            changes.is_empty() && (sends.len() <= 1 || !self.offers(Capability::Transactions));
        let mode = if is_one_step { AckMode::Auto } else { AckMode::Transacted };
        self.provider.write(mode, sends, &self.prefix, changes).await
    }

    /// Fails if nothing can be sent there.
    pub(super) async fn check_target(&self, destination: &Destination) -> Result<()> {
        let worker = self.provider.borrow(AckMode::Auto).await?;
        let checked = worker.session.create_producer(destination).await.map(drop);
        self.provider.give_back(worker);
        checked
    }

    pub(super) async fn close(&self) -> Result<()> {
        let closed = self.provider.connection.close().await;
        match &self.state {
            Some(state) => closed.and(state.connection.close().await),
            None => closed,
        }
    }
}
