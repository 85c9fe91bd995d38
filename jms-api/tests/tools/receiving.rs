//! Receiving from a provider in another process.

use jms_api::ErrorKind;
use jms_api::prelude::*;

use crate::container::support::{Broker, queue, soon, started};

#[tokio::test]
async fn a_timed_receive_lets_a_remote_provider_finish_its_search() {
    let broker = Broker::new().await;
    let session = broker.direct.create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&queue("in")).await.unwrap();
    // Many times what one step of a search looks at.
    for n in 0..40_000 {
        producer.send(Message::empty().with_property("n", n).unwrap()).await.unwrap();
    }
    let connection = started(&*broker.restoring_factory()).await;
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let last = Source::from(queue("in")).selector("n = 39999");
    let mut consumer = session.create_consumer(last).await.unwrap();
    let moment = std::time::Duration::from_nanos(1);
    assert!(matches!(consumer.receive_timeout(moment).await.unwrap(), Received::Message(_)));
    assert!(matches!(consumer.receive_timeout(moment).await.unwrap(), Received::TimedOut));

    broker.go_down(ErrorKind::ConnectionLost);
    assert!(matches!(soon(consumer.receive_timeout(moment)).await.unwrap(), Received::TimedOut));
}
