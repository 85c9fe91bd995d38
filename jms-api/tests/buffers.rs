//! The buffers of a message that has been consumed go back to its sender.
#![allow(clippy::unwrap_used, reason = "a test stops at its first failure")]

use std::sync::Arc;

use bytes::Bytes;
use jms_api::prelude::*;
use jms_api::{Body, MapBody, ObjectBody, StreamBody, Value};

#[tokio::test]
async fn no_buffer_outlives_its_delivery() {
    let connection = jms_api::connect("mem://").await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let bodies: [fn(Bytes) -> Body; 4] = [
        Body::Bytes,
        |bytes| Body::Object(ObjectBody::new("application/octet-stream", bytes)),
        |bytes| Body::Map(MapBody::new().with("data", bytes).unwrap()),
        |bytes| Body::Stream([Value::from(bytes)].into_iter().collect::<StreamBody>()),
    ];
    for destination in ["queue:q", "topic:t"].map(|name| name.parse::<Destination>().unwrap()) {
        let producer = session.create_producer(&destination).await.unwrap();
        let mut consumer = session.create_consumer(destination.into()).await.unwrap();
        for size in [1, 700, 768, 769, 1024, 5000] {
            for body in bodies {
                let pooled: Arc<[u8]> = vec![7; size].into();
                producer.send(Message::new(body(Bytes::from_owner(pooled.clone())))).await.unwrap();
                let received = consumer.receive().await.unwrap().unwrap();
                assert_eq!(*received.body(), body(vec![7; size].into()));
                drop(received);
                assert_eq!(Arc::strong_count(&pooled), 1, "{size} bytes");
            }
        }
    }
}
