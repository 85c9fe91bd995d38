//! A consumer that asks to keep a durable subscription never discards its backlog.
#![allow(clippy::unwrap_used, reason = "a test stops at its first failure")]

use jms_api::ErrorKind;
use jms_api::prelude::*;

#[tokio::test]
async fn it_resumes_under_the_stored_selector_and_refuses_any_other_change() {
    let connection = jms_api::connect("mem://?client-id=c").await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let source = |topic| Source::durable(topic, "audit").unwrap().keep_existing();
    drop(session.create_consumer(source("t").selector("n > 1")).await.unwrap());
    let producer = session.create_producer(&Destination::topic("t").unwrap()).await.unwrap();
    let send = |n: i32| producer.send(Message::empty().with_property("n", n).unwrap());
    send(2).await.unwrap();

    for changed in [source("t").selector("n > 0"), source("other")] {
        let error = session.create_consumer(changed).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::IllegalState);
        assert!(error.to_string().contains("topic:t with the selector \"n > 1\""), "{error}");
    }
    let mut consumer = session.create_consumer(source("t")).await.unwrap();
    send(1).await.unwrap();
    send(3).await.unwrap();
    for n in [2, 3] {
        let delivery = consumer.try_receive().await.unwrap().into_delivery().unwrap();
        assert_eq!(delivery.property::<i32>("n").unwrap(), Some(n));
    }
}
