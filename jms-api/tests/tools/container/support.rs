//! A provider that can lack capabilities and lose its connections, and ways to look into it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc::channel;
use jms_api::backend::remote::{self, Frame, Liveness, Request};
use jms_api::backend::{Backend, Command, EventSink, Hello, Provider, Reconnection, Transport};
use jms_api::container::{Container, ContainerBuilder};
use jms_api::prelude::*;
use jms_api::{
    Capabilities, Capability, ConnectionOptions, Error, ErrorKind, Metadata, Policies,
    ReceivedMessage, Result, async_trait,
};
use jms_provider_mem::MemProvider;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it never happened")
}

pub(crate) async fn until(mut condition: impl FnMut() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

pub(crate) fn queue(name: &str) -> Destination {
    Destination::queue(name).unwrap()
}

/// An embedded broker, which the code under test reaches over links that can be cut.
#[derive(Clone)]
pub(crate) struct Broker {
    inner: Arc<dyn Backend>,
    lacking: Capabilities,
    servers: Arc<Mutex<Vec<AbortHandle>>>,
    refusal: Arc<Mutex<Option<ErrorKind>>>,
    refused: Arc<AtomicUsize>,
    is_cut_after_a_commit: Arc<AtomicBool>,
    /// Beside the broker, and never cut.
    pub(crate) direct: Arc<dyn Connection>,
}

impl Broker {
    pub(crate) async fn new() -> Self {
        Self::lacking(&[]).await
    }

    pub(crate) async fn lacking(lacking: &[Capability]) -> Self {
        let url = "mem://?max-deliveries=4&backoff=1ms".parse().unwrap();
        let inner = MemProvider::new().open(url, Policies::new()).await.unwrap();
        let direct = started(&*factory_of(inner.clone())).await;
        let (servers, refusal, refused, is_cut_after_a_commit) = Default::default();
        let lacking = lacking.iter().copied().collect();
        Self { inner, lacking, servers, refusal, refused, is_cut_after_a_commit, direct }
    }

    /// Its connections are lost when they are cut.
    pub(crate) fn factory(&self) -> Arc<dyn ConnectionFactory> {
        factory_of(Arc::new(self.clone()))
    }

    /// Its connections are interrupted when they are cut.
    pub(crate) fn restoring_factory(&self) -> Arc<dyn ConnectionFactory> {
        factory_of(Reconnection::default().wrap(Arc::new(self.clone())))
    }

    /// For the queue `in`.
    pub(crate) fn container(&self) -> ContainerBuilder {
        Container::builder(self.factory(), queue("in"))
    }

    /// Cuts every link, and refuses new ones with `kind`.
    pub(crate) fn go_down(&self, kind: ErrorKind) {
        *self.refusal.lock() = Some(kind);
        self.servers.lock().drain(..).for_each(|server| server.abort());
    }

    /// Goes down once it has carried out the next commit.
    pub(crate) fn go_down_after_a_commit(&self) {
        self.is_cut_after_a_commit.store(true, SeqCst);
    }

    pub(crate) fn come_up(&self) {
        *self.refusal.lock() = None;
    }

    pub(crate) fn refusals(&self) -> usize {
        self.refused.load(SeqCst)
    }

    pub(crate) async fn send(&self, to: &str, message: Message) -> jms_api::Receipt {
        let session = self.direct.create_session(AckMode::Auto).await.unwrap();
        session.create_producer(&to.parse().unwrap()).await.unwrap().send(message).await.unwrap()
    }

    pub(crate) async fn fill(&self, to: &str, texts: impl IntoIterator<Item: ToString>) {
        for text in texts {
            self.send(to, Message::text(text.to_string())).await;
        }
    }

    pub(crate) async fn consumer(&self, from: &str) -> Box<dyn Consumer> {
        let session = self.direct.create_session(AckMode::Auto).await.unwrap();
        session.create_consumer(queue(from).into()).await.unwrap()
    }

    pub(crate) async fn next(&self, from: &str) -> ReceivedMessage {
        soon(self.consumer(from).await.receive()).await.unwrap().unwrap().message().clone()
    }

    pub(crate) async fn texts(&self, from: &str, count: usize) -> Vec<String> {
        let mut texts = Vec::new();
        for _ in 0..count {
            texts.push(self.next(from).await.text().unwrap().to_owned());
        }
        texts
    }

    /// Those that are held or backing off count too.
    pub(crate) async fn depth(&self, of: &str) -> u64 {
        self.consumer(of).await.backlog().await.unwrap().messages
    }
}

fn factory_of(backend: Arc<dyn Backend>) -> Arc<dyn ConnectionFactory> {
    jms_api::backend::factory(backend, ConnectionOptions::new())
}

pub(crate) async fn started(factory: &dyn ConnectionFactory) -> Arc<dyn Connection> {
    let connection = factory.create_connection().await.unwrap();
    connection.start().await.unwrap();
    connection
}

#[async_trait]
impl Backend for Broker {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        if let Some(kind) = *self.refusal.lock() {
            self.refused.fetch_add(1, SeqCst);
            return Err(Error::new(kind, "the broker is down"));
        }
        let ((to_server, from_client), (to_client, from_server)) = (channel(64), channel(64));
        let (inner, broker) = (self.inner.clone(), self.clone());
        let from_client = from_client.inspect(move |frame: &Frame<Request>| {
            let commits = |one| matches!(one, &Request::Call { command: Command::Commit(_), .. });
            if frame.items.iter().any(commits) && broker.is_cut_after_a_commit.swap(false, SeqCst) {
                broker.go_down(ErrorKind::ConnectionLost);
            }
        });
        let server = tokio::spawn(async move {
            remote::serve(&*inner, to_client, from_client, Liveness::default()).await
        });
        self.servers.lock().push(server.abort_handle());
        let (link, all) =
            remote::connect(to_server, from_server, hello, events, Liveness::default()).await?;
        let offered = self.lacking.iter().fold(all.capabilities(), Capabilities::without);
        Ok((link, Metadata::new("the test's broker", "1", offered)))
    }
}

/// What handlers have seen, in order.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub(crate) fn add(&self, entry: impl ToString) {
        self.0.lock().push(entry.to_string());
    }

    pub(crate) fn entries(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub(crate) async fn wait_for(&self, count: usize) -> Vec<String> {
        until(|| self.0.lock().len() >= count).await;
        self.entries()
    }
}
