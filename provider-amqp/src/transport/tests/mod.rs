//! What a real broker does too seldom or too slowly for a test. The clock is paused, and so moves
//! only when everything waits.

mod puppet;

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use jms_core::backend::{Reconnection, factory};
use jms_core::{
    AckMode, Connection, ConnectionEvent, ConnectionOptions, Consumer, Delivery, Destination,
    ErrorKind, Message, Session, Source,
};
use tokio::time::{sleep, timeout};

use self::puppet::{
    ALARM_CLOCK, FLEETING, FULL, HOPELESS, IMPATIENT, PARTLY_FULL, Puppet, SILENT, TAKEN, VAGUE,
};
use super::state::LONGEST_WAIT;

const A_WHILE: Duration = Duration::from_secs(30);

fn queue(name: &str) -> Destination {
    Destination::queue(name).unwrap()
}

async fn connect(puppet: &Arc<Puppet>) -> Arc<dyn Connection> {
    let backend = Reconnection::default().wrap(puppet.clone());
    let connection = factory(backend, ConnectionOptions::new()).create_connection().await.unwrap();
    connection.start().await.unwrap();
    connection
}

async fn fill(connection: &dyn Connection, name: &str, count: usize) {
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&queue(name)).await.unwrap();
    for _ in 0..count {
        producer.send(Message::text(name)).await.unwrap();
    }
}

async fn about_to_commit(connection: &dyn Connection, to: &str) -> Box<dyn Session> {
    let session = connection.create_session(AckMode::Transacted).await.unwrap();
    let producer = session.create_producer(&queue(to)).await.unwrap();
    producer.send(Message::empty()).await.unwrap();
    session
}

/// Gives what keeps the delivery alive too.
async fn hold_one(
    connection: &dyn Connection,
    name: &str,
) -> (Delivery, (Box<dyn Session>, Box<dyn Consumer>)) {
    fill(connection, name, 1).await;
    let session = connection.create_session(AckMode::Individual).await.unwrap();
    let mut consumer = session.create_consumer(queue(name).into()).await.unwrap();
    (consumer.receive().await.unwrap().unwrap(), (session, consumer))
}

#[tokio::test(start_paused = true)]
async fn a_send_that_is_never_answered_is_in_doubt_and_the_connection_lives() {
    let connection = connect(&Puppet::new("send-timeout=1s")).await;
    let mut events = connection.events();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(&queue(SILENT)).await.unwrap();
    let sent = timeout(LONGEST_WAIT + A_WHILE, producer.send(Message::empty())).await.unwrap();
    assert_eq!(sent.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    fill(&*connection, "sound", 1).await;
    assert!(events.next().now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_given_up_before_its_sends_are_made_waits_for_no_room() {
    let connection = connect(&Puppet::new("send-timeout=1h")).await;
    let mut session = about_to_commit(&*connection, FULL).await;
    assert!(session.commit().now_or_never().is_none());
    timeout(A_WHILE, session.close()).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_consumer_closes_while_another_sessions_commit_waits_for_room() {
    let connection = connect(&Puppet::new("send-timeout=1h")).await;
    fill(&*connection, "sound", 1).await;
    let mut committer = about_to_commit(&*connection, FULL).await;
    let mut holder = committer.create_consumer(queue("sound").into()).await.unwrap();
    holder.receive().await.unwrap().unwrap();
    holder.close().await.unwrap();
    let beside = async {
        sleep(A_WHILE).await;
        let session = connection.create_session(AckMode::Auto).await.unwrap();
        session.create_consumer(queue("sound").into()).await?.close().await?;
        session.close().await
    };
    tokio::select! {
        committed = committer.commit() => panic!("the commit ended with {committed:?}"),
        closed = timeout(A_WHILE + A_WHILE / 2, beside) => closed.unwrap().unwrap(),
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_send_has_no_outcome_is_rolled_back() {
    let connection = connect(&Puppet::new("")).await;
    let committed = about_to_commit(&*connection, VAGUE).await.commit().await;
    assert_eq!(committed.unwrap_err().kind(), ErrorKind::TransactionRolledBack);
}

#[tokio::test(start_paused = true)]
async fn a_message_whose_consumer_the_broker_has_ended_cannot_be_acknowledged() {
    let connection = connect(&Puppet::new("")).await;
    let (delivery, _open) = hold_one(&*connection, FLEETING).await;
    fill(&*connection, "sound", 1).await;
    assert_eq!(delivery.ack().await.unwrap_err().kind(), ErrorKind::Interrupted);
}

#[tokio::test(start_paused = true)]
async fn a_refused_dead_letter_goes_back_only_after_a_wait() {
    let puppet = Puppet::new("");
    let connection = connect(&puppet).await;
    let (delivery, _open) = hold_one(&*connection, HOPELESS).await;
    let refused = delivery.dead_letter("no use").await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::ResourceAllocation);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(puppet.waiting_in(HOPELESS), 0);
    sleep(A_WHILE).await;
    assert_eq!(puppet.waiting_in(HOPELESS), 1);
}

#[tokio::test(start_paused = true)]
async fn a_browser_from_before_a_break_is_given_no_other_browsers_page() {
    let puppet = Puppet::new("");
    let connection = connect(&puppet).await;
    let (mut events, mut browsers) = (connection.events(), Vec::new());
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    for name in ["before", "after"] {
        fill(&*connection, name, 50).await;
        let mut browser = session.create_browser(&queue(name)).await.unwrap();
        browser.next().await.unwrap().unwrap();
        browsers.push(browser);
        if name == "before" {
            puppet.cut();
            while !matches!(events.next().await.unwrap(), ConnectionEvent::Restored) {}
        }
    }
    let error = loop {
        match browsers[0].next().await {
            Ok(message) => assert_eq!(message.unwrap().text().unwrap(), "before"),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ErrorKind::IllegalState);
}

#[tokio::test(start_paused = true)]
async fn a_send_that_one_subscription_rejects_is_not_safe_to_repeat() {
    let connection = connect(&Puppet::new("")).await;
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let topic = Destination::topic(PARTLY_FULL).unwrap();
    for (to, kind) in
        [(topic, ErrorKind::OutcomeUnknown), (queue(PARTLY_FULL), ErrorKind::ResourceAllocation)]
    {
        let sent = session.create_producer(&to).await.unwrap().send(Message::empty()).await;
        assert_eq!(sent.unwrap_err().kind(), kind);
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_was_held_too_long_cannot_be_acknowledged_and_comes_again() {
    let connection = connect(&Puppet::new("")).await;
    let (delivery, (_session, mut consumer)) = hold_one(&*connection, IMPATIENT).await;
    fill(&*connection, ALARM_CLOCK, 1).await;
    assert_eq!(delivery.ack().await.unwrap_err().kind(), ErrorKind::Interrupted);
    let again = timeout(A_WHILE, consumer.receive()).await.unwrap().unwrap().unwrap();
    assert_eq!(again.delivery_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_backoff_outlasts_a_consumer_timeout_and_a_break() {
    for is_cut in [false, true] {
        let puppet = Puppet::new("");
        let connection = connect(&puppet).await;
        let (delivery, (_session, mut consumer)) = hold_one(&*connection, IMPATIENT).await;
        delivery.retry_after(2 * A_WHILE).await.unwrap();
        if is_cut {
            puppet.cut()
        } else {
            fill(&*connection, ALARM_CLOCK, 1).await
        }
        assert!(timeout(A_WHILE, consumer.receive()).await.is_err());
        let again = timeout(2 * A_WHILE, consumer.receive()).await.unwrap().unwrap().unwrap();
        assert_eq!(again.delivery_count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_was_seen_before_a_break_is_counted_on_any_connection() {
    let puppet = Puppet::new("");
    let first = connect(&puppet).await;
    let (_held, (_session, mut consumer)) = hold_one(&*first, "sound").await;
    consumer.close().await.unwrap();
    fill(&*first, "sound", 1).await;
    puppet.cut();
    let second = connect(&puppet).await;
    let session = second.create_session(AckMode::Auto).await.unwrap();
    let mut consumer = session.create_consumer(queue("sound").into()).await.unwrap();
    for count in [2, 1] {
        assert_eq!(consumer.receive().await.unwrap().unwrap().delivery_count(), count);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_ends_the_connection_is_heard_and_not_tried_again() {
    let puppet = Puppet::new("");
    let connection = connect(&puppet).await;
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let mut bystander = session.create_consumer(queue("sound").into()).await.unwrap();
    // Its take is the first to learn of the break.
    let receiving = tokio::spawn(async move { bystander.receive().await.map(drop) });
    sleep(A_WHILE).await;
    let refused = session.create_consumer(Source::shared(TAKEN, "name").unwrap()).await;
    assert_eq!(refused.err().map(|error| error.kind()), Some(ErrorKind::IllegalState));
    assert_eq!(puppet.waiting_in(TAKEN), 1);
    assert!(!receiving.is_finished());
}

/// Artemis frees the id after it has answered the close, and before it hangs up.
#[tokio::test(start_paused = true)]
async fn a_client_id_is_free_once_its_connection_has_closed() {
    let puppet = Puppet::new("");
    let factory = factory(puppet.clone(), ConnectionOptions::new().client_id("id"));
    let connection = factory.create_connection().await.unwrap();
    assert_eq!(puppet.connections(), 1);
    connection.close().await.unwrap();
    assert_eq!(puppet.connections(), 0);
}
