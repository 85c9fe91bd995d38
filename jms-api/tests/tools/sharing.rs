//! Several processes on one directory.
#![cfg(unix)]

mod frames;
mod hand_over;
mod owners;
mod process;
mod readers;
mod settings;
mod socket;

use std::sync::Arc;

use futures::StreamExt;
use jms_api::prelude::*;
use jms_api::{ConnectionEvent, Error, Events};

fn queue() -> Destination {
    Destination::queue("q").unwrap()
}

async fn producer(connection: &dyn Connection) -> (Box<dyn Session>, Box<dyn Producer>) {
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&queue()).await.unwrap();
    (session, producer)
}

async fn send(connection: &dyn Connection, text: &str) {
    producer(connection).await.1.send(Message::text(text)).await.unwrap();
}

async fn drain(connection: &dyn Connection) -> Vec<String> {
    let session = connection.create_session(AckMode::DupsOk).await.unwrap();
    let mut consumer = session.create_consumer(queue().into()).await.unwrap();
    let mut texts = Vec::new();
    while let Some(delivery) = consumer.try_receive().await.unwrap().into_delivery() {
        texts.push(delivery.text().unwrap().to_owned());
    }
    session.close().await.unwrap();
    texts
}

async fn connect(url: &str) -> Arc<dyn Connection> {
    jms_api::connect(url).await.unwrap()
}

/// Waits out one change of owner.
async fn restored(events: &mut Events) {
    let events = [events.next().await, events.next().await];
    let is_restored =
        matches!(events, [Some(ConnectionEvent::Interrupted(_)), Some(ConnectionEvent::Restored)]);
    assert!(is_restored, "{events:?}");
}

#[track_caller]
fn assert_mentions(error: &Error, words: &[&str]) {
    for word in words {
        assert!(error.to_string().contains(word), "no {word:?} in {error:?}");
    }
}
