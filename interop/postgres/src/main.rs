//! `jms-postgres-bench CONTENDER URL WORKLOAD TASKS BATCH SECONDS BACKLOG` prints one figure.
//! `interop/bench/postgres.py` runs it, and says what the workloads are.

mod contenders;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jms_api::prelude::*;
use tokio::time::sleep;

use self::contenders::{Contender, Producer};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Counter = Arc<AtomicU64>;

const WARM_UP: Duration = Duration::from_millis(500);
const QUEUE: &str = "bench";

/// Runs `work` for good, and ends the program if it fails.
fn in_background(work: impl Future<Output = Result> + Send + 'static) {
    tokio::spawn(async {
        if let Err(error) = work.await {
            eprintln!("error: {error}");
            std::process::exit(1);
        }
    });
}

/// Counts for this long, or until there have been `most`.
async fn rate(done: &Counter, time: Duration, most: u64) -> f64 {
    while done.load(Relaxed) == 0 {
        sleep(Duration::from_millis(1)).await;
    }
    sleep(WARM_UP).await;
    let (before, began) = (done.load(Relaxed), Instant::now());
    while done.load(Relaxed) < most && began.elapsed() < time {
        sleep(Duration::from_millis(5)).await;
    }
    (done.load(Relaxed) - before) as f64 / began.elapsed().as_secs_f64()
}

/// Sends while fewer than `ahead` messages are unhandled.
async fn produce(
    mut producer: Producer,
    batch: usize,
    sent: Counter,
    done: Counter,
    ahead: u64,
) -> Result {
    loop {
        while sent.load(Relaxed).saturating_sub(done.load(Relaxed)) >= ahead {
            sleep(Duration::from_millis(1)).await;
        }
        producer.send(batch).await?;
        sent.fetch_add(batch as u64, Relaxed);
    }
}

/// The median of the milliseconds from the start of a send to its receipt through another factory.
async fn wake_up(url: &str, time: Duration) -> Result<f64> {
    let (one, other) = (jms_api::connect(url).await?, jms_api::connect(url).await?);
    let producer = one
        .create_session(AckMode::Auto)
        .await?
        .create_producer(&Destination::queue(QUEUE)?)
        .await?;
    let mut consumer =
        other.create_session(AckMode::Auto).await?.create_consumer(Source::queue(QUEUE)?).await?;
    let (mut waits, began) = (Vec::new(), Instant::now());
    while began.elapsed() < time {
        let receiving = async { consumer.receive().await.map(|_| Instant::now()) };
        let sending = async {
            sleep(Duration::from_millis(23)).await;
            let sent = Instant::now();
            producer.send(Message::text("wake")).await.map(|_| sent)
        };
        let (received, sent) = tokio::try_join!(receiving, sending)?;
        waits.push(received - sent);
    }
    waits.sort();
    Ok(waits[waits.len() / 2].as_secs_f64() * 1000.0)
}

#[tokio::main]
async fn main() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name, url, workload, tasks, batch, seconds, backlog] = &arguments[..] else {
        return Err("expected CONTENDER URL WORKLOAD TASKS BATCH SECONDS BACKLOG".into());
    };
    let (tasks, batch, backlog): (usize, usize, u64) =
        (tasks.parse()?, batch.parse()?, backlog.parse()?);
    let (time, sent, done) =
        (Duration::from_secs_f64(seconds.parse()?), Counter::default(), Counter::default());
    let contender = Contender::open(name, url, tasks).await?;
    match workload.as_str() {
        "send" => {
            for _ in 0..tasks {
                in_background(produce(
                    contender.producer().await?,
                    batch,
                    sent.clone(),
                    done.clone(),
                    u64::MAX,
                ));
            }
            println!("{}", rate(&sent, time, u64::MAX).await);
        }
        "work" => {
            let mut producer = contender.producer().await?;
            for _ in 0..backlog / 1000 {
                producer.send(1000).await?;
            }
            contenders::connect(url).await?.batch_execute("ANALYZE").await?;
            contender.work(tasks, batch, &done).await?;
            println!("{}", rate(&done, time, backlog).await);
        }
        // The rate at first, and then in the last of this many seconds beside an open transaction.
        "pinned" => {
            in_background(produce(contender.producer().await?, 100, sent, done.clone(), backlog));
            contender.work(tasks, batch, &done).await?;
            let (window, reader) = (time / 15, contenders::connect(url).await?);
            println!("{}", rate(&done, window, u64::MAX).await);
            reader
                .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
                .await?;
            sleep(time - window).await;
            println!("{}", rate(&done, window, u64::MAX).await);
        }
        "idle" => sleep(time).await,
        "wake" => println!("{}", wake_up(url, time).await?),
        other => return Err(format!("there is no workload {other}").into()),
    }
    std::process::exit(0)
}
