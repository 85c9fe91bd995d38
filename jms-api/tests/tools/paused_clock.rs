//! The embedded providers under Tokio's paused clock. The times here are that clock's, and so are exact.

use std::time::{Duration, SystemTime};

use jms_api::prelude::*;
use jms_api::{ErrorKind, Received, Recurrence, Schedule, Start};
use tokio::time::{Instant, sleep};

const HOUR: Duration = Duration::from_secs(3600);

async fn open(url: &str, source: Source) -> (Box<dyn Producer>, Box<dyn Consumer>) {
    let connection = jms_api::connect(url).await.unwrap();
    let session = connection.create_session(AckMode::Individual).await.unwrap();
    let producer = session.create_producer(source.destination()).await.unwrap();
    (producer, session.create_consumer(source).await.unwrap())
}

async fn within(consumer: &mut Box<dyn Consumer>, limit: Duration) -> Option<Delivery> {
    match consumer.receive_timeout(limit).await.unwrap() {
        Received::Message(delivery) => Some(delivery),
        _ => None,
    }
}

fn queue() -> Source {
    Source::queue("q").unwrap()
}

#[tokio::test(start_paused = true)]
async fn delays_and_expiry_follow_it() {
    let (producer, mut consumer) = open("mem://", queue()).await;
    sleep(100 * HOUR).await;
    let (began, later) = (Instant::now(), SendOptions::new().delivery_delay(24 * HOUR));
    producer.send_with(Message::text("reminder"), later).await.unwrap();
    assert!(within(&mut consumer, 23 * HOUR).await.is_none());
    within(&mut consumer, 2 * HOUR).await.unwrap().ack().await.unwrap();
    assert_eq!(began.elapsed(), 24 * HOUR);

    for (text, hours) in [("short", 1), ("long", 3)] {
        let options = SendOptions::new().time_to_live(hours * HOUR);
        producer.send_with(Message::text(text), options).await.unwrap();
    }
    sleep(2 * HOUR).await;
    assert_eq!(within(&mut consumer, HOUR).await.unwrap().text().unwrap(), "long");
}

#[tokio::test(start_paused = true)]
async fn retries_deadlines_and_send_timeouts_follow_it() {
    let url = "mem://?max-messages=1&send-timeout=1h";
    let (producer, mut consumer) = open(url, queue().processing_deadline(5 * HOUR)).await;
    producer.send(Message::empty()).await.unwrap();
    let refusal = producer.send(Message::empty()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ResourceAllocation);

    within(&mut consumer, HOUR).await.unwrap().retry_after(10 * HOUR).await.unwrap();
    assert!(within(&mut consumer, 9 * HOUR).await.is_none());
    let held = within(&mut consumer, 2 * HOUR).await.unwrap();
    assert!(within(&mut consumer, 4 * HOUR).await.is_none());
    assert_eq!(within(&mut consumer, 2 * HOUR).await.unwrap().delivery_count(), 3);
    assert_eq!(held.ack().await.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
}

#[test]
fn a_broker_that_outlives_its_paused_runtime_goes_on_in_real_time() {
    let run = |is_paused| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(is_paused).build().unwrap().block_on(async {
            let (producer, mut consumer) = open("mem://outlives-its-runtime", queue()).await;
            let soon = SendOptions::new().delivery_delay(Duration::from_millis(5));
            producer.send_with(Message::empty(), soon).await.unwrap();
            within(&mut consumer, HOUR / 60).await.unwrap().ack().await.unwrap();
        });
    };
    run(true);
    run(false);
}

#[tokio::test(start_paused = true)]
async fn a_keyed_message_follows_it() {
    let connection = jms_api::connect("mem://").await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let (to, began) = (Destination::topic("t").unwrap(), Instant::now());
    let mut consumer = session.consumer(&to).await.unwrap();
    let producer = session.create_producer(&to).await.unwrap();
    for text in ["first", "second"] {
        let options = SendOptions::new().deliver_at(connection.now() + 24 * HOUR).delay_key("k");
        producer.send_with(Message::text(text), options).await.unwrap();
        sleep(20 * HOUR).await;
    }
    assert_eq!(within(&mut consumer, 99 * HOUR).await.unwrap().text().unwrap(), "second");
    assert_eq!(began.elapsed().as_secs(), (44 * HOUR).as_secs());
    assert!(!session.cancel_delayed(&to, "k").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_daily_job_comes_once_a_day_through_a_year_of_clock_changes() {
    let connection = jms_api::connect("mem://").await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    // Berlin skips 02:30 in spring, and has it twice in autumn.
    let nightly = Recurrence::cron("30 2 * * *", "Europe/Berlin").unwrap();
    let schedule = Schedule::new("s", nightly, queue().destination(), Message::empty());
    session.put_schedule(schedule).await.unwrap();
    let (mut consumer, mut days) = (session.consumer(queue()).await.unwrap(), Vec::new());
    for _ in 0..370 {
        let time = within(&mut consumer, 26 * HOUR).await.unwrap().scheduled_time().unwrap();
        assert_eq!(connection.now().duration_since(time).unwrap().as_secs(), 0);
        days.push(time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs() / 86_400);
    }
    assert_eq!(days, Vec::from_iter(days[0]..days[0] + 370));
}

#[tokio::test(start_paused = true)]
async fn a_rate_follows_it_and_saves_nothing_up() {
    let (producer, mut consumer) = open("mem://?rate=2/1h", queue()).await;
    for _ in 0..2 {
        sleep(100 * HOUR).await;
        let (began, mut minutes) = (Instant::now(), Vec::new());
        for _ in 0..4 {
            producer.send(Message::empty()).await.unwrap();
        }
        for _ in 0..4 {
            within(&mut consumer, HOUR).await.unwrap().ack().await.unwrap();
            minutes.push(began.elapsed().as_secs() / 60);
        }
        assert_eq!(minutes, [0, 30, 60, 90]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fast_rate_is_reached_and_not_passed() {
    let (producer, mut consumer) = open("mem://?rate=5000/1s", queue()).await;
    for _ in 0..10_000 {
        producer.send(Message::empty()).await.unwrap();
    }
    let began = Instant::now();
    for _ in 0..10_000 {
        within(&mut consumer, HOUR).await.unwrap().ack().await.unwrap();
    }
    assert!((1990..2100).contains(&began.elapsed().as_millis()), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn retention_follows_it() {
    let connection = jms_api::connect("mem://?retain=7d").await.unwrap();
    let session = connection.create_session(AckMode::Auto).await.unwrap();
    let topic = Destination::topic("t").unwrap();
    let producer = session.create_producer(&topic).await.unwrap();
    for day in 0..10 {
        sleep(24 * HOUR).await;
        producer.send(Message::text(day.to_string())).await.unwrap();
    }
    sleep(HOUR).await;
    let mut consumer =
        session.consumer(Source::from(&topic).start(Start::Beginning)).await.unwrap();
    assert_eq!(within(&mut consumer, HOUR).await.unwrap().text().unwrap(), "3");
    assert_eq!(
        connection.admin().stats().await.unwrap().iter().map(|one| one.retained).max(),
        Some(7)
    );
}

#[tokio::test(start_paused = true)]
async fn consumers_that_compete_for_a_message_that_backs_off_let_it_move_on() {
    let url = "mem://competing-in-a-backoff";
    let (producer, mut first) = open(url, queue()).await;
    let (_, mut second) = open(url, queue()).await;
    producer.send(Message::empty()).await.unwrap();
    within(&mut first, HOUR).await.unwrap().retry_after(HOUR).await.unwrap();
    let (one, other) = tokio::join!(within(&mut first, 2 * HOUR), within(&mut second, 2 * HOUR));
    assert_eq!(one.xor(other).unwrap().delivery_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn it_stands_still_while_a_call_waits_for_the_disk() {
    let directory = tempfile::TempDir::new().unwrap();
    let url = format!("{}?cache-size=0&retain=7d", jms_api::file_url(&directory));
    let (began, topic) = (Instant::now(), Destination::topic("t").unwrap());
    let work = async {
        for _ in 0..2 {
            let connection = jms_api::connect(&url).await?;
            let mut session = connection.create_session(AckMode::Transacted).await?;
            let producer = session.create_producer_with(SendOptions::new()).await?;
            let mut consumer = session.consumer(queue()).await?;
            for _ in 0..50 {
                producer.send_to(queue().destination(), Message::text("a")).await?;
                producer.send_to(&topic, Message::text("a")).await?;
                session.commit().await?;
                assert!(within(&mut consumer, Duration::from_millis(1)).await.is_some());
                session.commit().await?;
            }
            let mut replay = session.consumer(Source::from(&topic).start(Start::Beginning)).await?;
            assert!(within(&mut replay, Duration::from_millis(1)).await.is_some());
            connection.close().await?;
        }
        Ok::<_, jms_api::Error>(())
    };
    tokio::time::timeout(Duration::from_millis(1), work).await.unwrap().unwrap();
    assert_eq!(began.elapsed(), Duration::ZERO);

    let (_producer, mut consumer) = open(&url, queue()).await;
    assert!(within(&mut consumer, HOUR).await.is_none(), "an empty queue's wait does time out");
}

#[tokio::test(start_paused = true)]
async fn a_container_on_disk_is_waited_for() {
    use jms_api::container::{Context, HandlerResult};
    let directory = tempfile::TempDir::new().unwrap();
    let url = jms_api::file_url(&directory);
    let (_, mut out) = open(&url, Source::queue("out").unwrap()).await;
    let factory = jms_api::factory(&url).await.unwrap();
    let pass_on = async |message: ReceivedMessage, context: Context| {
        context.send(&Destination::queue("out")?, message.to_message()).await?;
        HandlerResult::Ok(())
    };
    let container = Container::builder(factory.clone(), queue()).start(pass_on).await.unwrap();
    let session = factory.connect().await.unwrap().create_session(AckMode::Auto).await.unwrap();
    let producer = session.create_producer(queue().destination()).await.unwrap();
    let work = async {
        for _ in 0..50 {
            producer.send(Message::empty()).await?;
            container.idle().await?;
            out.try_receive().await?.into_delivery().unwrap().ack().await?;
        }
        container.shutdown().await
    };
    tokio::time::timeout(Duration::from_millis(1), work).await.unwrap().unwrap();
}
