//! Providers that lack capabilities, go down, or break at a chosen command.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jms_api::backend::{self, Answer, Backend, Command, EventSink, Hello, Responder, Transport};
use jms_api::bridge::{Bridge, Counters};
use jms_api::prelude::*;
use jms_api::{
    Capability, ConnectionOptions, Error, ErrorKind, Headers, Metadata, ReceivedMessage, Result,
    async_trait,
};

/// A broker in memory, which tests reach with no faults between.
pub(super) struct Broker {
    pub(super) factory: Arc<dyn ConnectionFactory>,
    connection: Arc<dyn Connection>,
}

impl Broker {
    pub(super) async fn new(parameters: &str) -> Self {
        let factory = jms_api::factory(&format!("mem://?{parameters}")).await.unwrap();
        let connection = factory.create_connection().await.unwrap();
        connection.start().await.unwrap();
        Self { factory, connection }
    }

    pub(super) async fn session(&self) -> Box<dyn Session> {
        self.connection.create_session(AckMode::Auto).await.unwrap()
    }

    pub(super) async fn send(&self, to: &str, message: Message, options: SendOptions) -> Headers {
        let producer = self.session().await.create_producer(&to.parse().unwrap()).await.unwrap();
        producer.send_with(message, options).await.unwrap().headers().clone()
    }

    pub(super) async fn send_texts(&self, to: &str, texts: impl IntoIterator<Item: ToString>) {
        for text in texts {
            self.send(to, Message::text(text.to_string()), SendOptions::new()).await;
        }
    }

    pub(super) async fn drain(&self, queue: &str) -> Vec<ReceivedMessage> {
        let session = self.session().await;
        let mut consumer = session.create_consumer(Source::queue(queue).unwrap()).await.unwrap();
        let mut all = Vec::new();
        while let Some(delivery) = consumer.try_receive().await.unwrap().into_delivery() {
            all.push(delivery.message().clone());
        }
        all
    }

    pub(super) async fn drain_texts(&self, queue: &str) -> Vec<String> {
        self.drain(queue).await.iter().map(|message| message.text().unwrap().to_owned()).collect()
    }

    pub(super) async fn record_count(&self) -> usize {
        self.session().await.records("").await.unwrap().len()
    }

    pub(super) fn lacking(&self, lacks: &[Capability]) -> Arc<dyn ConnectionFactory> {
        self.through(&Wire::new(|_| Verdict::Pass), lacks)
    }

    pub(super) fn through(
        &self,
        wire: &Arc<Wire>,
        lacks: &[Capability],
    ) -> Arc<dyn ConnectionFactory> {
        let (inner, wire) = (self.factory.backend().unwrap(), wire.clone());
        let wrapped = Wrapped { inner, wire, lacks: lacks.to_vec() };
        backend::factory(Arc::new(wrapped), ConnectionOptions::new())
    }
}

/// From the queue `in` to the queue `out`, with no waits to speak of.
pub(super) fn bridge(from: &Arc<dyn ConnectionFactory>, to: &Arc<dyn ConnectionFactory>) -> Bridge {
    route(from, Source::queue("in").unwrap(), to, "out")
}

pub(super) fn route(
    from: &Arc<dyn ConnectionFactory>,
    source: Source,
    to: &Arc<dyn ConnectionFactory>,
    target: &str,
) -> Bridge {
    let wait = Duration::from_millis(1);
    Bridge::new(from.clone(), source, to.clone(), target.parse().unwrap()).backoff(wait, wait)
}

/// Runs a bridge until its source is empty.
pub(super) async fn run(bridge: Bridge) -> Result<Counters> {
    let running = bridge.stop_when_idle(Duration::ZERO).start()?;
    running.finished().await.map(|()| running.counters())
}

pub(super) async fn until(condition: impl Fn() -> bool) {
    let polling = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), polling).await.expect("it never came about");
}

#[derive(Clone, Debug)]
pub(super) enum Verdict {
    Pass,
    Refuse(Error),
    /// As a send is refused that has waited for room.
    RefuseLater(Error),
    /// The command's link breaks. If it `is_fatal`, so do all others, and the wire stays down.
    Break {
        is_carried_out: bool,
        is_fatal: bool,
    },
}

/// What lies between a bridge and one or both of its brokers.
pub(super) struct Wire {
    judge: Box<dyn Fn(&Command) -> Verdict + Send + Sync>,
    is_down: AtomicBool,
    links: Mutex<Vec<Arc<FaultyLink>>>,
}

impl Wire {
    pub(super) fn new(judge: impl Fn(&Command) -> Verdict + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { judge: Box::new(judge), is_down: false.into(), links: Mutex::default() })
    }

    /// Gives this verdict on the `step`th command, and a count of the commands.
    pub(super) fn failing_at(step: usize, verdict: Verdict) -> (Arc<Self>, Arc<AtomicUsize>) {
        let count = Arc::new(AtomicUsize::new(0));
        let counting = count.clone();
        let is_due = move || counting.fetch_add(1, SeqCst) == step;
        (Self::new(move |_| if is_due() { verdict.clone() } else { Verdict::Pass }), count)
    }

    pub(super) fn is_down(&self) -> bool {
        self.is_down.load(SeqCst)
    }

    pub(super) fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, SeqCst);
        let links = std::mem::take(&mut *self.links.lock().unwrap());
        links.iter().filter(|_| is_down).for_each(|link| link.snap());
    }
}

fn lost() -> Error {
    Error::new(ErrorKind::ConnectionLost, "the wire is cut")
}

struct Wrapped {
    inner: Arc<dyn Backend>,
    wire: Arc<Wire>,
    lacks: Vec<Capability>,
}

#[async_trait]
impl Backend for Wrapped {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        if self.wire.is_down() {
            return Err(lost());
        }
        let (inner, metadata) = self.inner.connect(hello, events).await?;
        let offered = self.lacks.iter().fold(metadata.capabilities(), |all, one| all.without(*one));
        let wire = Arc::downgrade(&self.wire);
        let link = Arc::new(FaultyLink { inner, wire, is_broken: false.into() });
        self.wire.links.lock().unwrap().push(link.clone());
        Ok((link, Metadata::new("the rig", "1", offered)))
    }
}

struct FaultyLink {
    inner: Arc<dyn Transport>,
    wire: std::sync::Weak<Wire>,
    is_broken: AtomicBool,
}

impl FaultyLink {
    fn snap(&self) {
        if !self.is_broken.swap(true, SeqCst) {
            self.inner.call(Command::Close);
        }
    }
}

impl Transport for FaultyLink {
    fn call(&self, command: Command) -> Answer {
        let Some(wire) = self.wire.upgrade().filter(|_| !self.is_broken.load(SeqCst)) else {
            return Answer::Now(Err(lost()));
        };
        match (wire.judge)(&command) {
            Verdict::Pass => self.inner.call(command),
            Verdict::Refuse(error) => {
                if let Command::Commit(commit) = command {
                    self.inner.call(commit.into_rollback());
                }
                Answer::Now(Err(error))
            }
            Verdict::RefuseLater(error) => {
                let (responder, pending) = Responder::pair();
                tokio::spawn(async { responder.respond(Err(error)) });
                Answer::Later(pending)
            }
            Verdict::Break { is_carried_out, is_fatal } => {
                if is_carried_out {
                    self.inner.call(command);
                }
                self.snap();
                if is_fatal {
                    wire.set_down(true);
                }
                Answer::Later(Responder::pair().1)
            }
        }
    }
}
