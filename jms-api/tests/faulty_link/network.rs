//! An embedded backend behind a network that can delay, drop, repeat and cut.

use std::sync::{Arc, Mutex};

use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use jms_api::backend::remote::{self, Frame, Liveness, Request, Response};
use jms_api::backend::{Backend, Command, EventSink, Hello, Provider, Reply, Transport};
use jms_api::{Connection, ConnectionOptions, Metadata, Policies, Result, async_trait};
use jms_provider_mem::MemProvider;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::{Duration, sleep};

/// What happens to one frame.
#[derive(Clone)]
pub(crate) enum Fate {
    Pass,
    Delay(Duration),
    /// It waits, with all behind it, until the semaphore has a permit.
    Hold(Arc<Semaphore>),
    Repeat,
    Drop,
    Cut,
}

type Decide<T> = Box<dyn FnMut(&[T]) -> Fate + Send>;
type Rule<T> = Arc<Mutex<Decide<T>>>;

#[derive(Clone)]
pub(crate) struct Network {
    server: Arc<dyn Backend>,
    requests: Rule<Request>,
    responses: Rule<Response>,
}

impl Network {
    pub(crate) async fn new() -> Self {
        let url = "mem://?max-deliveries=unlimited&backoff=0s".parse().unwrap();
        Self {
            server: MemProvider::new().open(url, Policies::new()).await.unwrap(),
            requests: Arc::new(Mutex::new(Box::new(|_| Fate::Pass))),
            responses: Arc::new(Mutex::new(Box::new(|_| Fate::Pass))),
        }
    }

    pub(crate) fn on_every_frame(&self, rule: impl FnMut() -> Fate + Clone + Send + 'static) {
        let (mut outward, mut inward) = (rule.clone(), rule);
        *self.requests.lock().unwrap() = Box::new(move |_| outward());
        *self.responses.lock().unwrap() = Box::new(move |_| inward());
    }

    pub(crate) fn on_next_command(&self, is_it: fn(&Command) -> bool, fate: Fate) {
        let is_it =
            move |one: &Request| matches!(one, Request::Call { command, .. } if is_it(command));
        *self.requests.lock().unwrap() = once(is_it, fate);
    }

    pub(crate) fn on_next_reply(&self, is_it: fn(&Reply) -> bool, fate: Fate) {
        let is_it = move |one: &Response| matches!(one, Response::Reply { reply: Ok(reply), .. } if is_it(reply));
        *self.responses.lock().unwrap() = once(is_it, fate);
    }

    /// A started connection through the network.
    pub(crate) async fn remote(&self) -> Result<Arc<dyn Connection>> {
        started(Arc::new(self.clone())).await
    }

    /// A started connection beside the server, to see what really happened.
    pub(crate) async fn local(&self) -> Arc<dyn Connection> {
        started(self.server.clone()).await.unwrap()
    }
}

async fn started(backend: Arc<dyn Backend>) -> Result<Arc<dyn Connection>> {
    let factory = jms_api::backend::factory(backend, ConnectionOptions::new());
    let connection = factory.create_connection().await?;
    connection.start().await?;
    Ok(connection)
}

fn once<T>(is_it: impl Fn(&T) -> bool + Send + 'static, fate: Fate) -> Decide<T> {
    let mut fate = Some(fate);
    Box::new(move |items| fate.take_if(|_| items.iter().any(&is_it)).unwrap_or(Fate::Pass))
}

fn wire<T>(rule: Rule<T>) -> (mpsc::Sender<Frame<T>>, mpsc::Receiver<Frame<T>>)
where
    T: Serialize + DeserializeOwned + Send + 'static,
{
    let (input, mut sent) = mpsc::channel::<Frame<T>>(1024);
    let (mut arrived, output) = mpsc::channel(1024);
    tokio::spawn(async move {
        while let Some(frame) = sent.next().await {
            let fate = rule.lock().unwrap()(&frame.items);
            match &fate {
                Fate::Cut => return,
                Fate::Drop => continue,
                Fate::Delay(delay) => sleep(*delay).await,
                Fate::Hold(gate) => drop(gate.acquire().await),
                Fate::Pass | Fate::Repeat => {}
            }
            let bytes = serde_json::to_vec(&frame).unwrap();
            for _ in 0..if matches!(fate, Fate::Repeat) { 2 } else { 1 } {
                if arrived.send(serde_json::from_slice(&bytes).unwrap()).await.is_err() {
                    return;
                }
            }
        }
    });
    (input, output)
}

#[async_trait]
impl Backend for Network {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let (to_server, from_client) = wire(self.requests.clone());
        let (to_client, from_server) = wire(self.responses.clone());
        let server = self.server.clone();
        tokio::spawn(async move {
            remote::serve(&*server, to_client, from_client, Liveness::default()).await
        });
        remote::connect(to_server, from_server, hello, events, Liveness::default()).await
    }
}
