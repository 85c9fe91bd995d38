//! The connections of `soap://` clients, each leased until its client falls silent.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use jms_core::backend::remote::Response;
use jms_core::backend::{Backend, EventSink, Hello};
use jms_core::{ConnectionEvent, Error, ErrorKind, Events, Result};
use jms_net::admission::Account;
use parking_lot::Mutex;

use super::Core;
use super::channels::{self, Batch, Connection};
use super::dispatch::Exchange;
use super::request::Link;
use crate::inbound::{Budget, Reply, RequestLimits, Share};
use crate::link::{self, NAMESPACE, Welcome, write_error, write_response};
use crate::soap::Fault;
use crate::support::{random_id, sized};
use crate::xml::Writer;

/// All connections together may hold so many times `max-buffered-size`.
const BUFFERS_UNDER_WAY: usize = 4;

pub(super) struct Links {
    backend: Option<Arc<dyn Backend>>,
    open: Mutex<Open>,
    budget: Budget,
}

#[derive(Default)]
struct Open {
    by_id: HashMap<String, Arc<Connection>>,
    /// The latest attempt of each connection that restores itself, and its id.
    by_key: HashMap<u128, (u64, String)>,
}

/// A fault that the client turns back into the error.
fn fault_for(error: Error) -> Fault {
    let detail = Writer::build(|w| write_error(link::open(w, "Error"), &error));
    Fault::from(error).with_detail(detail)
}

impl Links {
    pub(super) fn new(backend: Option<Arc<dyn Backend>>, limits: &RequestLimits) -> Self {
        let budget = Budget::new(limits.max_buffered_bytes.saturating_mul(BUFFERS_UNDER_WAY));
        Self { backend, open: Mutex::default(), budget }
    }

    fn get(&self, id: &str) -> Result<Arc<Connection>> {
        self.open.lock().by_id.get(id).cloned().ok_or_else(channels::ended)
    }

    pub(super) async fn close_all(&self) {
        let open = std::mem::take(&mut *self.open.lock());
        futures::future::join_all(open.by_id.values().map(|connection| connection.close())).await;
    }

    /// Closes the earlier link of a connection, so that what it held is free for this one.
    async fn supersede(&self, hello: &Hello, id: &str) -> Result<()> {
        let Some(key) = hello.key else { return Ok(()) };
        let earlier = {
            let mut open = self.open.lock();
            if open.by_key.get(&key).is_some_and(|(attempt, _)| *attempt > hello.attempt) {
                return Err(channels::ended());
            }
            let earlier = open.by_key.insert(key, (hello.attempt, id.to_owned()));
            earlier.and_then(|(_, id)| open.by_id.get(&id).cloned())
        };
        if let Some(connection) = earlier {
            connection.close().await;
        }
        Ok(())
    }

    /// False if a later attempt has come meanwhile.
    fn add(&self, id: &str, key: Option<u128>, connection: &Arc<Connection>) -> bool {
        let mut open = self.open.lock();
        open.by_id.insert(id.to_owned(), connection.clone());
        key.is_none_or(|key| open.by_key.get(&key).is_some_and(|(_, latest)| latest == id))
    }

    fn forget(&self, id: &str, key: Option<u128>) {
        let mut open = self.open.lock();
        if let Some(key) =
            key.filter(|key| open.by_key.get(key).is_some_and(|(_, latest)| latest == id))
        {
            open.by_key.remove(&key);
        }
        let connection = open.by_id.remove(id);
        drop(open);
        drop(connection);
    }
}

impl Core {
    async fn connect(
        self: &Arc<Self>,
        hello: Hello,
        account: Account,
        share: Share,
    ) -> Result<Welcome> {
        let backend = self.links.backend.as_ref().ok_or_else(|| {
            Error::new(
                ErrorKind::Unsupported,
                "the server's connection factory lends no backend to soap:// clients",
            )
        })?;
        let (id, key, sink) = (random_id()?, hello.key, EventSink::default());
        self.links.supersede(&hello, &id).await?;
        let events = sink.subscribe();
        let (link, metadata) = account
            .confine(backend.clone())
            .connect(hello, sink)
            .await
            .inspect_err(|_| self.links.forget(&id, key))?;
        let (lease, limits) = (self.options.lease, &self.options.limits);
        let connection = Connection::new(link, lease, share, &self.links.budget);
        if !self.links.add(&id, key, &connection) {
            connection.close().await;
        }
        self.front.tasks.spawn(self.clone().watch_over(
            id.clone(),
            key,
            connection,
            (events, account),
        ));
        let (max_request_bytes, max_nodes) = (limits.max_request_bytes, limits.max_nodes);
        Ok(Welcome {
            revision: link::REVISION,
            connection: id,
            metadata,
            lease,
            max_request_bytes,
            max_nodes,
        })
    }

    async fn watch_over(
        self: Arc<Self>,
        id: String,
        key: Option<u128>,
        connection: Arc<Connection>,
        (mut events, account): (Events, Account),
    ) {
        let forwarding = async {
            while let Some(event) = events.next().await {
                match event {
                    // The client's own reconnection then puts right what the provider's would.
                    ConnectionEvent::Lost(_) | ConnectionEvent::Interrupted(_) => return,
                    event => connection.add_late(Response::Event(event)),
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            () = forwarding => {}
            _ = account.revoked() => {}
            () = connection.until_over() => {}
            () = self.front.tasks.stopping.cancelled() => {}
        }
        connection.close().await;
        self.links.forget(&id, key);
    }
}

impl Exchange {
    pub(super) async fn link(&self, asked: Link) -> Result<Reply, Fault> {
        let links = &self.core.links;
        let (name, batch) = match asked {
            Link::Connect(hello) => {
                let share = self.core.quota.take(&self.caller.client)?;
                let account = self.core.front.admission.account(self.caller.user.as_deref());
                let welcome = self.core.connect(hello, account, share).await.map_err(fault_for)?;
                return Ok(Reply::new(
                    format!("{NAMESPACE}/ConnectResponse"),
                    Writer::build(|w| welcome.write(w)),
                ));
            }
            Link::Call { connection, number, steps } => {
                ("CallResponse", async { links.get(&connection)?.call(number, steps).await }.await)
            }
            Link::Poll { connection, number } => (
                "PollResponse",
                async { links.get(&connection)?.poll(number, &self.socket).await }.await,
            ),
        };
        let batch: Arc<Batch> = batch.map_err(fault_for)?;
        let write = |batch: Arc<Batch>| {
            move || Writer::build(|w| link::open(w, name).each(&batch.responses, write_response))
        };
        Ok(Reply::new(
            format!("{NAMESPACE}/{name}"),
            sized(batch.charge.bytes(), write(batch)).await?,
        ))
    }
}
