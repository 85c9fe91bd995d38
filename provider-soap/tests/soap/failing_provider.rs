//! A provider that fails at chosen commands, under a server or under a link that reconnects.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use jms_core::backend::{
    Answer, Backend, Command, EventSink, Hello, Provider, ProviderUrl, Reconnection, Responder,
    Transport,
};
use jms_core::{
    Connection, ConnectionEvent, Error, ErrorKind, Message, Metadata, Policies, Result, async_trait,
};
use jms_provider_mem::{MemProvider, file_url};
use jms_provider_soap::{Client, Endpoint, Server, ServerOptions, Subscribe};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::support::*;

enum Fate {
    Done,
    Refused,
    /// It takes effect, and its caller gets an error.
    DoneUnconfirmed,
    BreaksTheLink,
}

type Rule = fn(&Command) -> Fate;

#[derive(Default)]
struct Script {
    rule: Mutex<Option<Rule>>,
    broken_links: AtomicUsize,
}

/// The embedded provider, backend or link, under a script.
struct Failing<T>(T, Arc<Script>);

#[async_trait]
impl Provider for Failing<MemProvider> {
    fn schemes(&self) -> &[&str] {
        self.0.schemes()
    }

    async fn open(&self, url: ProviderUrl, policies: Policies) -> Result<Arc<dyn Backend>> {
        let backend = Failing(self.0.open(url, policies).await?, self.1.clone());
        Ok(Reconnection::default().wrap(Arc::new(backend)))
    }
}

#[async_trait]
impl Backend for Failing<Arc<dyn Backend>> {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let (link, metadata) = self.0.connect(hello, events.clone()).await?;
        Ok((Arc::new(Failing((link, events), self.1.clone())), metadata))
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }
}

impl Transport for Failing<(Arc<dyn Transport>, EventSink)> {
    fn call(&self, command: Command) -> Answer {
        let Self((link, events), script) = self;
        let failure = |kind| Error::new(kind, "the provider fails");
        let fate = script.rule.lock().map_or(Fate::Done, |rule| rule(&command));
        let (responder, reply) = Responder::pair();
        match fate {
            Fate::Done => return link.call(command),
            Fate::Refused => responder.respond(Err(failure(ErrorKind::PeerUnavailable))),
            Fate::DoneUnconfirmed => link
                .call(command)
                .on_reply(move |_| responder.respond(Err(failure(ErrorKind::PeerUnavailable)))),
            Fate::BreaksTheLink => {
                script.broken_links.fetch_add(1, SeqCst);
                events.publish(ConnectionEvent::Lost(failure(ErrorKind::ConnectionLost)));
                responder.respond(Err(failure(ErrorKind::ConnectionLost)));
            }
        }
        Answer::Later(reply)
    }
}

struct Stage {
    script: Arc<Script>,
    connection: Arc<dyn Connection>,
    broker: Endpoint,
    _server: Server,
    _directory: TempDir,
}

impl Stage {
    async fn new() -> Self {
        let (script, directory) = (Arc::<Script>::default(), TempDir::new().unwrap());
        let provider = Failing(MemProvider::new(), script.clone());
        let factory = open(&provider, &file_url(directory.path())).await.unwrap();
        let connection = factory.create_connection().await.unwrap();
        let server = Server::start(factory, ServerOptions::new()).await.unwrap();
        let listener = listener().await;
        let broker = Endpoint::new(format!("{}/broker", listener.url()));
        server.listen(listener).unwrap();
        Self { script, connection, broker, _server: server, _directory: directory }
    }

    fn follow(&self, rule: Rule) {
        *self.script.rule.lock() = Some(rule);
    }

    async fn subscriptions(&self) -> usize {
        let all = self.connection.admin().stats().await.unwrap();
        all.iter().filter(|one| one.subscription.is_some()).count()
    }
}

#[tokio::test]
async fn a_subscribe_that_fails_leaves_no_subscription_to_fill_the_store() {
    let (stage, inbox) = (Stage::new().await, Inbox::new().await);
    let subscribe =
        async || Client::new().subscribe(&stage.broker, Subscribe::new(inbox.endpoint())).await;
    stage.follow(|command| match command {
        Command::Attach(_) => Fate::DoneUnconfirmed,
        _ => Fate::Done,
    });
    subscribe().await.unwrap_err();
    assert_eq!(stage.subscriptions().await, 0);

    stage.follow(|command| match command {
        Command::Attach(_) => Fate::DoneUnconfirmed,
        Command::Unsubscribe { .. } => Fate::Refused,
        _ => Fate::Done,
    });
    subscribe().await.unwrap_err();
    assert_eq!(stage.subscriptions().await, 1);
    stage.follow(|_| Fate::Done);
    until(async || stage.subscriptions().await == 0).await;
}

#[tokio::test]
async fn a_pull_point_that_cannot_be_destroyed_opens_again_with_its_messages() {
    let (stage, client) = (Stage::new().await, Client::new());
    let pull_point = client.create_pull_point(&stage.broker).await.unwrap();
    client.notify(&pull_point, &[note("news", "kept")]).await.unwrap();
    stage.follow(|command| match command {
        Command::Attach(_) => Fate::Refused,
        _ => Fate::Done,
    });
    client.destroy_pull_point(&pull_point).await.unwrap_err();
    for error in [
        client.pull(&pull_point, 9).await.unwrap_err(),
        client.notify(&pull_point, &[note("news", "refused")]).await.unwrap_err(),
    ] {
        assert!(error.is_retryable() && error.to_string().contains("not open"), "{error}");
    }

    stage.follow(|_| Fate::Done);
    until(async || client.pull(&pull_point, 0).await.is_ok()).await;
    let pulled = client.pull(&pull_point, 9).await.unwrap();
    assert_eq!(pulled.into_iter().map(|one| one.payload).collect::<Vec<_>>(), ["kept".into()]);
}

#[tokio::test]
async fn a_send_that_breaks_every_link_is_given_up_and_the_connection_goes_on() {
    let stage = Stage::new().await;
    stage.follow(|command| match command {
        Command::Send { .. } => Fate::BreaksTheLink,
        _ => Fate::Done,
    });
    let error = soon(send(&*stage.connection, "q", Message::empty())).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}");
    assert_eq!(stage.script.broken_links.load(SeqCst), 16);
    stage.follow(|_| Fate::Done);
    soon(send(&*stage.connection, "q", Message::empty())).await.unwrap();
}
