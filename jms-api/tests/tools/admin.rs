//! An operator beside an application that is busy.

use std::time::Duration;

use jms_api::prelude::*;
use jms_api::{ErrorKind, Progress, Selection};

async fn send_numbers(session: &dyn Session, queue: &Destination, count: usize) {
    let producer = session.create_producer(queue).await.unwrap();
    for n in 0..count {
        drop(producer.start_send(Message::text(format!("{n:01000}"))).await.unwrap());
    }
    producer.close().await.unwrap();
}

#[tokio::test]
async fn messages_that_are_only_on_disk_are_measured_and_moved() {
    let directory = tempfile::tempdir().unwrap();
    let url = format!("{}?cache-size=64KiB", jms_api::file_url(directory.path()));
    let queues: Vec<_> = (0..40).map(|n| Destination::queue(format!("q{n:02}")).unwrap()).collect();
    let connection = jms_api::connect(&url).await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    for queue in &queues {
        send_numbers(&*session, queue, 50).await;
    }
    connection.close().await.unwrap();

    let admin = jms_api::connect(&url).await.unwrap().admin();
    let stats = admin.stats().await.unwrap();
    assert!(stats.iter().map(|one| &one.destination).eq(&queues));
    assert!(stats.iter().all(|one| one.depth == 50 && one.oldest_age.is_some()));
    let moved = admin.move_messages(&queues[0], &queues[1], Selection::new()).await.unwrap();
    assert_eq!((moved.messages, admin.stats().await.unwrap()[0].depth), (50, 100));
}

#[tokio::test]
async fn a_move_from_disk_to_memory_stops_at_the_bound_on_memory() {
    let directory = tempfile::tempdir().unwrap();
    let url = format!("{}?max-total-memory-size=16KiB", jms_api::file_url(directory.path()));
    let connection = jms_api::connect(&url).await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let (queue, topic) = (Destination::queue("q").unwrap(), Destination::topic("t").unwrap());
    send_numbers(&*session, &queue, 100).await;
    let _subscriber = session.create_consumer((&topic).into()).await.unwrap();

    let admin = connection.admin();
    let error = admin.move_messages(&queue, &topic, Selection::new()).await.unwrap_err();
    assert!(error.to_string().contains("max-total-memory-size"), "{error}");
    let depths: Vec<_> = admin.stats().await.unwrap().iter().map(|one| one.depth).collect();
    assert!(matches!(depths[..], [left, moved @ 1..=17] if left + moved == 100), "{depths:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redrive_ends_although_its_messages_keep_coming_back() {
    const COUNT: usize = 5000;
    let connection = jms_api::connect("mem://?max-deliveries=1").await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let (queue, admin) = (Destination::queue("q").unwrap(), connection.admin());
    send_numbers(&*session, &queue, COUNT).await;
    let consumer = session.create_consumer((&queue).into()).await.unwrap();
    let _failing = consumer.listen(|_, _| async { Err("still broken".into()) }).unwrap();
    while admin.stats().await.unwrap()[0].depth < COUNT as u64
        || admin.stats().await.unwrap()[0].destination == queue
    {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let redriven = admin.redrive(&queue.dead_letter_queue(), Selection::new()).await.unwrap();
    assert_eq!(redriven.messages, COUNT as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_taken_under_load_opens_whole() {
    let directory = tempfile::tempdir().unwrap();
    let connection =
        jms_api::connect(&jms_api::file_url(directory.path().join("live"))).await.unwrap();
    let mut session = connection.create_session(AckMode::Transacted).await.unwrap();
    let queue = Destination::queue("q").unwrap();
    let producer = session.create_producer(&queue).await.unwrap();
    let (confirm, mut confirmed) = tokio::sync::watch::channel(0);
    let writing = tokio::spawn(async move {
        for n in 1..=2000 {
            for _ in 0..3 {
                producer.send(Message::bytes(vec![7; 4000])).await.unwrap();
            }
            session.commit().await.unwrap();
            confirm.send_replace(3 * n);
        }
    });
    for round in 1..=4 {
        let before = *confirmed.wait_for(|count| *count >= 1200 * round).await.unwrap();
        let (copy, progress) = (directory.path().join(format!("copy-{round}")), Progress::new());
        let bytes = connection.admin().backup(&copy, progress.clone()).await.unwrap();
        assert!(bytes >= progress.done() && progress.done() > before * 4000);
        let restored = jms_api::connect(&jms_api::file_url(copy)).await.unwrap();
        let depth = restored.admin().stats().await.unwrap()[0].depth;
        assert!(depth >= before && depth.is_multiple_of(3), "{depth} after {before}");
        restored.close().await.unwrap();
    }
    writing.await.unwrap();
}

#[tokio::test]
async fn a_broker_in_memory_has_no_backup() {
    let admin = jms_api::connect("mem://").await.unwrap().admin();
    let refused = admin.backup("unused".as_ref(), Progress::new()).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unsupported);
}
