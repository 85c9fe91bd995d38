//! Sharing one thread with the application's other tasks.
#![allow(clippy::unwrap_used, reason = "a test stops at its first failure")]

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use jms_api::prelude::*;

/// A few times Tokio's budget for one turn of a task.
const LONGEST_TURN: usize = 600;

/// Repeats `operation`, and checks that a task which is ready all along gets to run meanwhile.
async fn assert_yields(mut operation: impl AsyncFnMut()) {
    tokio::task::yield_now().await;
    let other = tokio::spawn(async {});
    for _ in 0..LONGEST_TURN {
        operation().await;
    }
    assert!(other.is_finished());
}

#[tokio::test]
async fn calls_that_never_wait_still_let_other_tasks_run() {
    let directory = tempfile::tempdir().unwrap();
    for url in ["mem://".to_owned(), jms_api::file_url(directory.path())] {
        let connection = jms_api::connect(&url).await.unwrap();
        for mode in [AckMode::Auto, AckMode::Client, AckMode::Transacted] {
            let mut session = connection.create_session(mode).await.unwrap();
            let queue = Destination::queue(format!("{mode:?}")).unwrap();
            let producer = session.create_producer(&queue).await.unwrap();
            let mut consumer = session.create_consumer(queue.into()).await.unwrap();
            let unstored = || SendOptions::new().delivery_mode(DeliveryMode::NonPersistent);

            assert_yields(async || drop(consumer.try_receive().await.unwrap())).await;
            assert_yields(async || {
                drop(producer.send_with(Message::empty(), unstored()).await.unwrap())
            })
            .await;
            assert_yields(async || drop(producer.start_send(Message::empty()).await.unwrap()))
                .await;
            if mode == AckMode::Transacted {
                session.commit().await.unwrap();
            }
            assert_yields(async || drop(consumer.receive().await.unwrap())).await;
        }
        connection.close().await.unwrap();
    }
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[tokio::test]
async fn a_receive_is_woken_by_a_message_a_start_and_a_close() {
    let connection = jms_api::connect("mem://").await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let queue = Destination::queue("q").unwrap();
    let producer = session.create_producer(&queue).await.unwrap();
    let mut consumer = session.create_consumer(queue.into()).await.unwrap();
    let wakes = Arc::new(Wakes::default());
    let (waker, was_woken) = (Waker::from(wakes.clone()), || wakes.0.swap(0, SeqCst) > 0);
    let context = &mut Context::from_waker(&waker);

    {
        let mut receive = pin!(consumer.receive());
        assert!(receive.as_mut().poll(context).is_pending());
        producer.send(Message::empty()).await.unwrap();
        assert!(was_woken());
        connection.stop().await.unwrap();
        assert!(receive.as_mut().poll(context).is_pending());
        was_woken();
        connection.start().await.unwrap();
        assert!(was_woken());
        assert!(matches!(receive.poll(context), Poll::Ready(Ok(Some(_)))));
    }
    let mut receive = pin!(consumer.receive());
    assert!(receive.as_mut().poll(context).is_pending());
    connection.close().await.unwrap();
    assert!(was_woken());
    assert!(matches!(receive.poll(context), Poll::Ready(Ok(None))));
}
