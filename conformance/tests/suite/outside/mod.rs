//! A provider as someone outside this workspace would write it, from the documented items of
//! `jms-core` alone. It shares no code with our engine.

mod broker;
mod provider;

use jms_api::prelude::*;
use jms_api::{ErrorKind, Registry};
use jms_conformance::{Need, Outcome, Suite};

use self::provider::{OFFERED, TinyProvider};
use crate::run_all;

fn registry() -> Registry {
    Registry::new().with(TinyProvider)
}

#[tokio::test(flavor = "multi_thread")]
async fn it_passes_every_case_that_its_capabilities_allow() {
    let suite = Suite::new(|| async { registry().factory("tiny://").await });
    let is_offered = |need: &Need| matches!(need, Need::Capability(one) if OFFERED.contains(one));
    let mut wrong = run_all(|_| suite.clone()).await;
    wrong.retain(|(case, outcome)| match outcome {
        Outcome::Passed => false,
        Outcome::Skipped(_) => case.needs().iter().all(is_offered),
        _ => true,
    });
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn applications_reach_it_by_url_with_its_own_parameters_and_the_shared_ones() {
    let connection = registry().connect("tiny://?max-deliveries=1&client-id=me").await.unwrap();
    assert_eq!(connection.client_id(), Some("me"));
    let session = connection.create_session(AckMode::Individual).await.unwrap();
    let orders = Destination::queue("orders").unwrap();
    session.create_producer(&orders).await.unwrap().send(Message::text("tea")).await.unwrap();
    let mut consumer = session.create_consumer((&orders).into()).await.unwrap();
    consumer.receive().await.unwrap().unwrap().retry().await.unwrap();
    let mut letters = session.create_browser(&orders.dead_letter_queue()).await.unwrap();
    assert_eq!(letters.next().await.unwrap().unwrap().text().unwrap(), "tea");

    let refusal = registry().connect("tiny://?max-messages=1").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidConfiguration);
}
