//! The workloads of `jms bench` on bare `fe2o3-amqp`: `jms-amqp-bare PORT WORKLOAD SECONDS THREADS`.
//!
//! Like `jms bench`, it has one connection, and a session for each producer and consumer.

mod messages;

use std::time::{Duration, Instant, SystemTime};

use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::transaction::{
    Controller, Transaction, TransactionDischarge, TransactionPosting, TransactionRetirement,
};
use fe2o3_amqp::types::definitions::SenderSettleMode;
use fe2o3_amqp::types::messaging::{Data, Outcome, Source, Target};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use tokio::net::TcpStream;
use tokio::runtime::Builder;
use tokio::task::JoinSet;

use self::messages::{Expected, Numbered};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const TRANSACTION_SIZE: usize = 100;
/// The prefetch of the other two clients.
const CREDIT: u32 = 1000;
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum Workload {
    Queue,
    Durable16,
    DurableTx,
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [port, workload, seconds, threads] = &arguments[..] else {
        return Err("usage: jms-amqp-bare PORT WORKLOAD SECONDS one|all".into());
    };
    let workload = match workload.as_str() {
        "queue" => Workload::Queue,
        "durable-16" => Workload::Durable16,
        "durable-tx" => Workload::DurableTx,
        other => return Err(format!("no workload is named {other}").into()),
    };
    let mut builder = match threads.as_str() {
        "one" => Builder::new_current_thread(),
        "all" => Builder::new_multi_thread(),
        _ => return Err("the threads are `one` or `all`".into()),
    };
    let work = run(port.parse()?, workload, Duration::try_from_secs_f64(seconds.parse()?)?);
    let rate = builder.enable_all().build()?.block_on(work)?;
    println!(r#"{{"messages_per_second": {rate}}}"#);
    Ok(())
}

async fn run(port: u16, workload: Workload, duration: Duration) -> Result<f64> {
    let socket = TcpStream::connect(("127.0.0.1", port)).await?;
    socket.set_nodelay(true)?;
    let queue = format!("bench.{:x}", SystemTime::UNIX_EPOCH.elapsed()?.as_nanos());
    let mut connection = Connection::builder()
        .container_id(&queue)
        .sasl_profile(SaslProfile::Plain { username: "jms".into(), password: "secret".into() })
        .open_with_stream(socket)
        .await?;
    let producers = if workload == Workload::Durable16 { 16 } else { 1 };
    let is_transacted = workload == Workload::DurableTx;

    let mut session = Session::begin(&mut connection).await?;
    let receiver = Receiver::builder()
        .name("consumer")
        .source(Source::builder().address(&queue).capabilities(vec!["queue".into()]).build())
        .credit_mode(CreditMode::Auto(CREDIT))
        .attach(&mut session)
        .await?;
    let mut controller = None;
    if is_transacted {
        controller = Some(Controller::attach(&mut session, "consuming").await?);
    }
    let consuming = tokio::spawn(consume(receiver, controller, workload, Expected::new(producers)));

    let (mut sessions, mut senders) = (vec![session], Vec::new());
    for index in 0..producers {
        let mut session = Session::begin(&mut connection).await?;
        let is_persistent = workload != Workload::Queue;
        let mode =
            if is_persistent { SenderSettleMode::Unsettled } else { SenderSettleMode::Settled };
        let sender = Sender::builder()
            .name(format!("producer {index}"))
            .target(Target::builder().address(&queue).capabilities(vec!["queue".into()]).build())
            .sender_settle_mode(mode)
            .attach(&mut session)
            .await?;
        let mut controller = None;
        if is_transacted {
            controller = Some(Controller::attach(&mut session, "producing").await?);
        }
        let messages = Numbered::new(&queue, index, workload);
        senders.push(Producer { sender, controller, messages });
        sessions.push(session);
    }

    let start = Instant::now();
    let mut producing: JoinSet<_> =
        senders.into_iter().map(|one| one.send_until(start + duration, workload)).collect();
    let mut finished = Vec::new();
    while let Some(producer) = producing.join_next().await {
        finished.push(producer??);
    }
    let _receiver = tokio::time::timeout(PATIENCE, consuming).await???;
    let elapsed = start.elapsed();
    connection.close().await?;
    let sent: u64 = finished.iter().map(|producer| producer.messages.count).sum();
    Ok(sent as f64 / elapsed.as_secs_f64())
}

struct Producer {
    sender: Sender,
    controller: Option<Controller>,
    messages: Numbered,
}

impl Producer {
    /// Gives itself back, since dropping a link closes it.
    async fn send_until(mut self, deadline: Instant, workload: Workload) -> Result<Self> {
        let stride = match workload {
            Workload::Queue => 256,
            Workload::Durable16 => 1,
            Workload::DurableTx => TRANSACTION_SIZE,
        };
        while Instant::now() < deadline {
            self.send(stride, false).await?;
        }
        self.send(1, true).await?;
        Ok(self)
    }

    async fn send(&mut self, count: usize, is_last: bool) -> Result<()> {
        let Some(controller) = &self.controller else {
            for _ in 0..count {
                accepted(self.sender.send(self.messages.next(is_last)).await?)?;
            }
            return Ok(());
        };
        let transaction = Transaction::declare(controller, None).await?;
        let mut outcomes = Vec::with_capacity(count);
        for _ in 0..count {
            let message = self.messages.next(is_last);
            outcomes.push(transaction.post_batchable(&mut self.sender, message).await?);
        }
        // The commit must not go ahead if a send has failed.
        for outcome in outcomes {
            accepted(outcome.await?)?;
        }
        Ok(transaction.commit().await?)
    }
}

fn accepted(outcome: Outcome) -> Result<()> {
    if outcome.is_accepted() { Ok(()) } else { Err(format!("a send ended as {outcome:?}").into()) }
}

/// Gives its links back, since dropping one closes it.
async fn consume(
    mut receiver: Receiver,
    controller: Option<Controller>,
    workload: Workload,
    mut expected: Expected,
) -> Result<(Receiver, Option<Controller>)> {
    while !expected.is_finished() {
        let mut transaction = None;
        if let Some(controller) = &controller {
            transaction = Some(Transaction::declare(controller, None).await?);
        }
        let mut unacknowledged = Vec::new();
        for _ in 0..TRANSACTION_SIZE {
            let (delivery, message) = receiver.recv::<Data>().await?.into_parts();
            expected.check(&message.body)?;
            match &transaction {
                Some(transaction) => transaction.accept(&mut receiver, delivery).await?,
                None if workload == Workload::Queue => receiver.accept(delivery).await?,
                None => unacknowledged.push(delivery),
            }
            if expected.is_finished() {
                break;
            }
        }
        if let Some(transaction) = transaction {
            transaction.commit().await?;
        } else if !unacknowledged.is_empty() {
            // As dups-ok allows.
            receiver.accept_all(unacknowledged).await?;
        }
    }
    Ok((receiver, controller))
}
