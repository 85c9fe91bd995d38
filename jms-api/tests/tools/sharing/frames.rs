//! The memory that a remote link takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::StreamExt;
use futures::channel::mpsc;
use jms_api::backend::remote::{self, Frame, Liveness, Request, Response};
use jms_api::backend::{
    Backend, Browse, Command, EventSink, Hello, OperationId, Provider, Reply, SessionId, Transport,
};
use jms_api::{Envelope, Headers, Message, MessageId, Policies};
use jms_provider_mem::MemProvider;
use tokio::sync::Semaphore;

use super::queue;

const SESSION: SessionId = SessionId(1);
const MESSAGE_BYTES: usize = 400 << 10;

struct Wired {
    backend: Arc<dyn Backend>,
    link: Arc<dyn Transport>,
    /// The client reads only while this is free.
    reading: Arc<Semaphore>,
    most_items: Arc<AtomicUsize>,
}

/// Notes the most items in a frame, of those that `is_large`.
fn counting<T>(most: &Arc<AtomicUsize>, is_large: fn(&&T) -> bool) -> impl Fn(&Frame<T>) + use<T> {
    let most = most.clone();
    move |frame| _ = most.fetch_max(frame.items.iter().filter(is_large).count(), SeqCst)
}

fn browse() -> Command {
    Command::Browse(Box::new(Browse::new(queue())))
}

async fn wired() -> Wired {
    let backend =
        MemProvider::new().open("mem://".parse().unwrap(), Policies::new()).await.unwrap();
    let ((to_server, requests), (to_client, responses)) = (mpsc::channel(0), mpsc::channel(0));
    let (reading, most_items) = (Arc::new(Semaphore::new(1)), Arc::default());
    let sends = counting(&most_items, |one| {
        matches!(one, Request::Call { command: Command::Send { .. }, .. })
    });
    let pages = counting(&most_items, |one| {
        matches!(one, Response::Reply { reply: Ok(Reply::Page { .. }), .. })
    });
    let (served, requests) = (backend.clone(), requests.inspect(sends));
    let (liveness, gate) = (Liveness::unlimited(), reading.clone());
    tokio::spawn(async move { remote::serve(&*served, to_client, requests, liveness).await });
    let responses = responses.inspect(pages).then(move |frame| {
        let gate = gate.clone();
        async move { gate.acquire().await.map(|_| frame).unwrap() }
    });
    let (hello, events) = (Hello::default(), EventSink::default());
    let (link, _) =
        remote::connect(to_server, Box::pin(responses), hello, events, liveness).await.unwrap();
    link.call(Command::OpenSession { session: SESSION }).await.unwrap();
    Wired { backend, link, reading, most_items }
}

fn large_send(number: u64) -> Command {
    let headers = Headers::new(MessageId::from_parts([1; 16], number), queue(), 1);
    let outgoing = Envelope::new(headers, Message::bytes(vec![0; MESSAGE_BYTES])).into();
    Command::Send { session: SESSION, operation: OperationId(number), outgoing }
}

#[tokio::test]
async fn a_frame_ends_at_a_megabyte() {
    let Wired { link, most_items, .. } = wired().await;
    link.call(large_send(0)).await.unwrap();
    for commands in [vec![browse(); 20], (1..20).map(large_send).collect()] {
        let answers: Vec<_> = commands.into_iter().map(|command| link.call(command)).collect();
        for answer in answers {
            answer.await.unwrap();
        }
        assert_eq!(most_items.swap(0, SeqCst), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn the_calls_of_a_client_that_does_not_read_wait() {
    let Wired { backend, link, reading, .. } = wired().await;
    link.call(large_send(0)).await.unwrap();
    let not_reading = reading.acquire().await.unwrap();
    for _ in 0..100 {
        link.call(browse());
    }
    let last = link.call(large_send(1));
    // A paused clock moves on only when every task is idle.
    tokio::time::sleep(Duration::from_secs(3600)).await;
    let (beside, _) = backend.connect(Hello::default(), EventSink::default()).await.unwrap();
    let stored = async || match beside.call(browse()).await {
        Ok(Reply::Page { messages, .. }) => messages.len(),
        other => panic!("{other:?}"),
    };
    assert_eq!(stored().await, 1);
    drop(not_reading);
    last.await.unwrap();
    assert_eq!(stored().await, 2);
}
