//! `jms bench`. Every workload uses only the public API, so it runs on any provider.

mod backlog;
mod consumers;
mod flow;
mod latency;
mod numbered;
mod process;
mod report;
mod rest;
mod round_trip;
mod shape;
mod stream;
mod tally;

use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use jms_api::{AckMode, Connection, ConnectionFactory, DeliveryMode, Destination};

use self::report::{Measured, Report};
use self::shape::{Consuming, Decoration, Sending, Shape};
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::options;
use crate::output::Output;
use crate::provider::Provider;

/// How long a message may take to arrive before it counts as lost.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    /// One producer, and an auto-ack receive loop
    Queue,
    /// One producer, and an auto-ack listener
    Listener,
    /// One producer, and a container on its defaults
    Container,
    /// As container, with a handler that sends each message on
    Relay,
    /// As container, with a handler of batches of 100
    Batch,
    /// As queue, with 4 receive loops
    Competing,
    /// As queue, acknowledging each message individually
    Individual,
    /// As queue, with messages in 1,000 groups
    Grouped,
    /// As queue, with a time to live
    Expiring,
    /// The time from a send to a container's handler, at a fixed --rate
    Latency,
    /// A topic, one producer, 3 auto-ack listeners
    Fanout,
    /// A topic, 1,000 listeners with k = N, each message matching one
    Selectors,
    /// The same with k >= N AND k < N + 1
    Ranges,
    /// Non-persistent request and reply, one at a time
    Request,
    /// Persistent queue, one producer that waits for every send, one dups-ok listener
    #[value(name = "durable-1")]
    Durable1,
    /// The same with 16 producers
    #[value(name = "durable-16")]
    Durable16,
    /// Persistent queue, producer and listener each committing every 100
    DurableTx,
    /// Open the provider, then send and receive one persistent message
    Startup,
    /// Add --count persistent messages to the queue bench.backlog, and leave them there
    Fill,
    /// Take --count of those back
    Drain,
    /// As fill, to the queue bench.keyed, each held back for a day under its own key
    FillKeyed,
    /// Cancel --count of those, one at a time
    Cancel,
    /// As fill, to the topic bench.history, which the URL must have retain its messages
    FillTopic,
    /// Read --count of those from the start
    Replay,
    /// Pass --count persistent messages while the subscription bench.idle holds an older one
    Compaction,
    /// 10,000 queues, each with a consumer that waits
    Idle,
    /// Publish to the topic bench.stream, non-persistent, for subscribers in other processes
    Publish,
    /// Receive one run of publish, and time it from its first send
    Subscribe,
    /// As publish, but persistent and pipelined
    DurablePublish,
    /// As subscribe, but durable and dups-ok
    DurableSubscribe,
}

#[derive(Args)]
pub(crate) struct Arguments {
    workload: Workload,

    /// The size of each body, such as 128 or 64KiB; at least 8
    #[arg(long, value_name = "SIZE", default_value_t = 128, value_parser = options::size)]
    size: usize,

    /// How many seconds to send for
    #[arg(long, value_name = "N", default_value = "3", value_parser = seconds)]
    seconds: Duration,

    /// How long publish sends for before the run that is timed
    #[arg(long, hide = true, value_name = "N", value_parser = seconds)]
    warm_up: Option<Duration>,

    /// Send persistent messages, 100 to a transaction, in the workloads from queue to ranges
    #[arg(long)]
    persistent: bool,

    /// Run in another process, while this one owns the file: directory
    #[arg(long)]
    second_process: bool,

    /// The messages a second that latency offers
    #[arg(long, value_name = "N", default_value = "10000")]
    rate: NonZeroU32,

    /// The consumers, a container's workers, or the queues of idle
    #[arg(long = "consumers", visible_alias = "subscribers", value_name = "N")]
    subscribers: Option<NonZeroUsize>,

    /// The messages of the workloads from fill to compaction
    #[arg(long, value_name = "N", default_value = "1000000")]
    count: NonZeroU64,

    /// The number of the first message of fill or drain
    #[arg(long, hide = true, value_name = "N", default_value_t = 0)]
    first: u32,

    /// Print the figures as a JSON line
    #[arg(long)]
    json: bool,
}

/// What every workload is given.
struct Bench<'a> {
    factory: &'a Arc<dyn ConnectionFactory>,
    connection: &'a dyn Connection,
    /// Fresh for each run, so that runs meet neither each other nor real data.
    name: String,
    size: usize,
    duration: Duration,
}

impl Bench<'_> {
    fn queue(&self) -> Result<Destination> {
        Ok(Destination::queue(&self.name)?)
    }

    fn topic(&self) -> Result<Destination> {
        Ok(Destination::topic(&self.name)?)
    }
}

pub(super) async fn run(
    arguments: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let Arguments { workload, size, seconds: duration, .. } = arguments;
    numbered::check_size(size, provider.max_message_bytes()?)?;
    if arguments.second_process {
        return provider.with_connection(None, async |_| process::run_again(provider).await).await;
    }
    let name = format!("bench.{:08x}", getrandom::u32().map_err(Failure::failed)?);
    let own_id = matches!(workload, Workload::DurableSubscribe).then(|| name.clone());
    let (client_id, launch) = (provider.client_id()?.or(own_id), Instant::now());
    let report = provider.with_factory(async |factory| {
        let work = async |connection: &dyn Connection| {
            let opening = launch.elapsed();
            let bench = Bench { factory, connection, name, size, duration };
            let measured = interrupt.unless_requested(measure(&bench, &arguments)).await;
            let name = workload.to_possible_value().map(|value| value.get_name().to_owned());
            let measured = measured.ok_or_else(Failure::interrupted)??;
            Ok(Report::new(name.unwrap_or_default(), opening, measured))
        };
        provider.connected(factory, client_id, work).await
    });
    let report = report.await?;
    let mut output = Output::new(interrupt);
    if arguments.json {
        output.line(serde_json::to_string(&report).map_err(Failure::failed)?);
    } else {
        output.line(report);
    }
    Ok(output.flush().await?)
}

async fn measure(bench: &Bench<'_>, arguments: &Arguments) -> Result<Measured> {
    let subscribers = |default| arguments.subscribers.map_or(default, usize::from);
    let count = arguments.count.get();
    let first = u64::from(arguments.first);
    let numbers = first..first.saturating_add(count);
    let flow = async |shape: Shape| {
        let shape = Shape { consumers: subscribers(shape.consumers as usize) as u64, ..shape };
        flow::run(bench, if arguments.persistent { shape.persistent() } else { shape }).await
    };
    let by = |consuming| Shape { consuming, ..Shape::QUEUE };
    let listener = by(Consuming::Listener(AckMode::Auto));
    let topic = |consumers, decoration| Shape { is_topic: true, consumers, decoration, ..listener };
    let waiting = |producers| Shape {
        delivery_mode: DeliveryMode::Persistent,
        producers,
        ..by(Consuming::Listener(AckMode::DupsOk))
    };
    match arguments.workload {
        Workload::Queue => flow(Shape::QUEUE).await,
        Workload::Listener => flow(listener).await,
        Workload::Container => flow(by(Consuming::Container)).await,
        Workload::Relay => flow(by(Consuming::Relay)).await,
        Workload::Batch => flow(by(Consuming::Batch)).await,
        Workload::Competing => flow(Shape { consumers: 4, ..Shape::QUEUE }).await,
        Workload::Individual => flow(by(Consuming::Receive(AckMode::Individual))).await,
        Workload::Grouped => flow(Shape { decoration: Decoration::Group, ..Shape::QUEUE }).await,
        Workload::Expiring => {
            flow(Shape { decoration: Decoration::TimeToLive, ..Shape::QUEUE }).await
        }
        Workload::Latency => {
            let sending = Sending::AtRate(arguments.rate.get());
            flow(Shape { sending, ..by(Consuming::Container) }).await
        }
        Workload::Fanout => flow(topic(3, Decoration::Nothing)).await,
        Workload::Selectors => flow(topic(1000, Decoration::Key)).await,
        Workload::Ranges => flow(topic(1000, Decoration::KeyInRange)).await,
        Workload::Durable1 => flow::run(bench, waiting(1)).await,
        Workload::Durable16 => flow::run(bench, waiting(16)).await,
        Workload::DurableTx => {
            flow::run(bench, by(Consuming::Listener(AckMode::Transacted)).persistent()).await
        }
        Workload::Request => round_trip::requests(bench).await,
        Workload::Startup => round_trip::one_message(bench).await,
        Workload::Fill => backlog::fill(bench, numbers).await,
        Workload::Drain => backlog::drain(bench, numbers).await,
        Workload::FillKeyed => backlog::fill_keyed(bench, numbers).await,
        Workload::Cancel => backlog::cancel(bench, numbers).await,
        Workload::FillTopic => backlog::fill_topic(bench, numbers).await,
        Workload::Replay => backlog::replay(bench, numbers).await,
        Workload::Compaction => backlog::pass_an_idle_subscription(bench, count).await,
        Workload::Publish => {
            stream::publish(bench, DeliveryMode::NonPersistent, arguments.warm_up).await
        }
        Workload::DurablePublish => {
            stream::publish(bench, DeliveryMode::Persistent, arguments.warm_up).await
        }
        Workload::Subscribe => stream::subscribe(bench).await,
        Workload::DurableSubscribe => stream::subscribe_durably(bench).await,
        Workload::Idle => rest::idle(bench, subscribers(10_000)).await,
    }
}

fn seconds(text: &str) -> Result<Duration> {
    let duration = text.parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    (duration.filter(|duration| !duration.is_zero()))
        .ok_or_else(|| Failure::bad_input("write a positive number of seconds, such as 3 or 0.5"))
}

/// Waits for the end of a task that runs on the runtime's own threads.
async fn joined<T>(task: tokio::task::JoinHandle<Result<T>>) -> Result<T> {
    task.await.map_err(Failure::failed)?
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let lost = |_| Failure::failed(format!("a message was lost: it did not come in {PATIENCE:?}"));
    tokio::time::timeout(PATIENCE, work).await.map_err(lost)?
}

fn closed() -> Failure {
    Failure::failed("the provider closed a consumer")
}
