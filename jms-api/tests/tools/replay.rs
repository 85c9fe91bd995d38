//! A subscription that stalls in a retained topic's past.

use jms_api::prelude::*;
use jms_api::{ErrorKind, Start};

#[tokio::test]
async fn a_stalled_non_durable_replay_is_bounded_as_a_live_subscription_is() {
    for overflow in ["block", "disconnect"] {
        let directory = tempfile::tempdir().unwrap();
        let bounds =
            format!("retain-size=64KB&max-memory-size=256KB&send-timeout=0s&overflow={overflow}");
        let url = format!("{}?{bounds}", jms_api::file_url(directory.path()));
        let connection = jms_api::connect(&url).await.unwrap();
        let (session, topic) =
            (connection.create_session(AckMode::Auto).await.unwrap(), "topic:t".parse().unwrap());
        let producer = session.create_producer(&topic).await.unwrap();
        let send = || producer.send(Message::text("x".repeat(10_000)));
        send().await.unwrap();
        let mut stalled =
            session.consumer(Source::from(&topic).start(Start::Beginning)).await.unwrap();

        let mut refusal = None;
        for _ in 0..100 {
            refusal = refusal.or(send().await.err().map(|error| error.kind()));
        }
        let retained: u64 =
            connection.admin().stats().await.unwrap().iter().map(|one| one.retained_bytes).sum();
        assert!(retained < 500_000, "{overflow}: {retained}");
        if overflow == "block" {
            assert_eq!(refusal, Some(ErrorKind::ResourceAllocation));
            while stalled.try_receive().await.unwrap().into_delivery().is_some() {}
            send().await.unwrap();
        } else {
            assert!(refusal.is_none() && stalled.receive().await.is_err());
        }
    }
}
