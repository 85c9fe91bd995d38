//! Links that restore themselves, over any backend.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use jms_api::backend::{
    self, Answer, Backend, Command, EventSink, Hello, Provider, Reconnection, Transport,
};
use jms_api::prelude::*;
use jms_api::{
    ConnectionEvent, ConnectionOptions, Error, ErrorKind, Metadata, Policies, Progress, Result,
    async_trait,
};
use jms_provider_mem::MemProvider;
use parking_lot::Mutex;

/// It refuses the queue `private` on every connection but the first, and ends the connection too.
struct Touchy {
    inner: Arc<dyn Backend>,
    first_events: Mutex<Option<EventSink>>,
}

struct TouchyLink {
    inner: Arc<dyn Transport>,
    refuses: bool,
    has_ended: AtomicBool,
}

fn lost() -> Error {
    Error::new(ErrorKind::ConnectionLost, "it has ended")
}

#[async_trait]
impl Backend for Touchy {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let refuses = self.first_events.lock().is_some();
        self.first_events.lock().get_or_insert(events.clone());
        let (inner, metadata) = self.inner.connect(hello, events).await?;
        Ok((Arc::new(TouchyLink { inner, refuses, has_ended: false.into() }), metadata))
    }
}

impl Transport for TouchyLink {
    fn call(&self, command: Command) -> Answer {
        match &command {
            Command::Close => self.inner.call(command),
            _ if self.has_ended.load(SeqCst) => Answer::Now(Err(lost())),
            Command::Attach(attach) if self.refuses && attach.destination.name() == "private" => {
                self.has_ended.store(true, SeqCst);
                Answer::Now(Err(Error::new(ErrorKind::Security, "not for you")))
            }
            _ => self.inner.call(command),
        }
    }
}

#[tokio::test]
async fn a_refused_consumer_does_not_keep_the_others_from_being_restored() {
    let broker = jms_api::factory("mem://").await.unwrap();
    let touchy = Arc::new(Touchy { inner: broker.backend().unwrap(), first_events: None.into() });
    let restoring = Reconnection::default().wrap(touchy.clone());
    let factory = backend::factory(restoring, ConnectionOptions::new());
    let connection = factory.create_connection().await.unwrap();
    connection.start().await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let mut private = session.create_consumer(Source::queue("private").unwrap()).await.unwrap();
    let mut public = session.create_consumer(Source::queue("public").unwrap()).await.unwrap();

    let mut events = connection.events();
    touchy.first_events.lock().as_ref().unwrap().publish(ConnectionEvent::Lost(lost()));
    let restored = async {
        while !matches!(
            futures::StreamExt::next(&mut events).await.unwrap(),
            ConnectionEvent::Restored
        ) {}
    };
    tokio::time::timeout(Duration::from_secs(60), restored).await.unwrap();

    assert_eq!(private.try_receive().await.err().unwrap().kind(), ErrorKind::Security);
    let producer = session.create_producer(&"public".parse().unwrap()).await.unwrap();
    producer.send(Message::text("a")).await.unwrap();
    assert_eq!(public.receive().await.unwrap().unwrap().text().unwrap(), "a");
}

#[tokio::test]
async fn a_backend_that_reconnects_can_still_be_backed_up() {
    let directory = tempfile::tempdir().unwrap();
    let url = jms_api::file_url(directory.path().join("live")).parse().unwrap();
    let store = MemProvider::new().open(url, Policies::new()).await.unwrap();
    let factory = backend::factory(Reconnection::default().wrap(store), ConnectionOptions::new());
    let admin = factory.connect().await.unwrap().admin();
    assert!(admin.backup(&directory.path().join("copy"), Progress::new()).await.unwrap() > 0);
}

#[test]
fn the_key_of_a_connection_never_shows() {
    let mut hello = Hello::default();
    hello.key = Some(47114711);
    assert!(!format!("{hello:?}").contains("4711"));
}
