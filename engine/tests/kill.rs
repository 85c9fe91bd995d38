//! Kills a real process that is busy with a real store, again and again, and checks what it leaves.
//!
//! Producers send numbered orders. Movers turn each into a receipt and count it in a keyed record,
//! all in one transaction. Both report each confirmation on a pipe.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests fail this way")]

#[path = "../../journal/tests/support/mod.rs"]
mod journal_support;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{self, Stdio};
use std::sync::{Arc, mpsc};
use std::{env, fs, panic, thread};

use jms_core::backend::{
    Answer, Attach, Browse, Browsed, Command, Commit, ConsumerId, Dedup, EventSink, Fetch, Hello,
    OperationId, Outgoing, RecordChange, Reply, SessionId, Transport,
};
use jms_core::{
    Destination, DestinationPolicy, Envelope, Headers, Message, MessageId, Policies,
    RedeliveryPolicy,
};
use jms_engine::{Broker, Settings};
use journal_support::Dice;

/// Makes the test a child. It holds the sync mode, each producer's next number, and the store.
const CHILD: &str = "JMS_KILL_CHILD";
const REPORT: &str = "report: ";
const PRODUCERS: u8 = 2;
const MOVERS: u8 = 2;
const ROUNDS: usize = 12;
/// So that a segment lasts for about a round.
const ORDER_BYTES: usize = 96 << 10;
const RECEIPT_BYTES: usize = 64;

/// A producer, and its number for the order.
type Order = (u8, u64);

fn queue(name: &str) -> Destination {
    Destination::queue(name).unwrap()
}

fn envelope(queue_name: &str, (producer, number): Order, bytes: usize) -> Envelope {
    let headers = Headers::new(MessageId::from_parts([producer; 16], number), queue(queue_name), 1);
    let pattern = (number * 251 + u64::from(producer)).to_le_bytes();
    Envelope::new(headers, Message::bytes(pattern.repeat(bytes / pattern.len())))
}

fn order_of(envelope: &Envelope) -> Order {
    let (origin, number) = envelope.headers().message_id.parts().unwrap();
    (origin[0], number)
}

fn wait_for(answer: Answer) -> Reply {
    let (sender, receiver) = mpsc::sync_channel(1);
    answer.on_reply(move |reply| sender.send(reply).unwrap());
    receiver.recv().unwrap().unwrap()
}

/// A connection with one session.
struct Client(Arc<dyn Transport>);

impl Client {
    const SESSION: SessionId = SessionId(1);

    fn new(broker: &Arc<Broker>) -> Self {
        let client = Self(broker.connect(Hello::default(), EventSink::default()).unwrap());
        client.call(Command::OpenSession { session: Self::SESSION });
        client
    }

    fn call(&self, command: Command) -> Reply {
        loop {
            match wait_for(self.0.call(command.clone())) {
                Reply::AskAgain => {}
                reply => return reply,
            }
        }
    }

    fn produce(&self, producer: u8, first: u64) {
        for number in first.. {
            let mut outgoing = Outgoing::from(envelope("orders", (producer, number), ORDER_BYTES));
            let stream = producer.to_string();
            outgoing.dedup = Some(Box::new(Dedup::Sequence { stream, number }));
            let operation = OperationId(number);
            self.call(Command::Send { session: Self::SESSION, operation, outgoing });
            println!("{REPORT}sent {producer} {number}");
        }
    }

    fn move_orders(&self, mover: u8) {
        let (key, consumer) = (format!("moved/{mover}"), ConsumerId(1));
        let mut attach = Attach::new(Self::SESSION, consumer, queue("orders"));
        attach.redelivery = Some(RedeliveryPolicy::new().unlimited());
        self.call(Command::Attach(Box::new(attach)));
        let (mut take, mut moved) = (Fetch::new(consumer, 3), self.total_of(&key));
        take.wait = jms_core::backend::Wait::ForMessages;
        for transaction in 1.. {
            let Reply::Fetched(offers) = self.call(Command::Fetch(take.clone())) else {
                panic!("no offers")
            };
            let mut commit = Commit::new(Self::SESSION, OperationId(transaction));
            let orders: Vec<_> = offers.iter().map(|offer| order_of(&offer.envelope)).collect();
            for (offer, &order) in offers.iter().zip(&orders) {
                println!("{REPORT}took {} {}", order.0, order.1);
                commit.acknowledged.push(offer.tag);
                commit.sends.push(envelope("receipts", order, RECEIPT_BYTES).into());
                moved += 1;
            }
            let value = Some(moved.to_le_bytes().to_vec().into());
            commit.records.push(RecordChange::new(key.clone(), value));
            self.call(Command::Commit(Box::new(commit)));
            orders.iter().for_each(|order| println!("{REPORT}moved {} {}", order.0, order.1));
        }
    }

    fn total_of(&self, prefix: &str) -> u64 {
        let read = Command::ReadRecords { prefix: prefix.into(), after: None };
        let Reply::Records(records) = self.call(read) else { panic!("no records") };
        records.iter().map(|(_, value)| u64::from_le_bytes(value[..].try_into().unwrap())).sum()
    }

    /// The queue's messages, each checked against what was sent.
    fn browse(&self, name: &str, bytes: usize) -> Vec<(Order, u32)> {
        let (mut browse, mut all) = (Browse::new(queue(name)), Vec::new());
        loop {
            let page = self.call(Command::Browse(Box::new(browse.clone())));
            let Reply::Page { messages, next } = page else { panic!("no page") };
            for Browsed { envelope: found, delivery_count, .. } in messages {
                let order = order_of(&found);
                assert!(found == envelope(name, order, bytes), "{order:?} has changed");
                all.push((order, delivery_count));
            }
            let Some(next) = next else { return all };
            browse.from = next;
        }
    }
}

fn be_the_child(instructions: &str) {
    // A thread that fails must end the process, or the parent would wait for ever.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |failure| {
        report(failure);
        process::exit(1);
    }));
    let mut words = instructions.splitn(2 + usize::from(PRODUCERS), ' ');
    let mut settings = Settings::default();
    settings.sync = words.next().unwrap().parse().unwrap();
    let store = settings.store.insert(jms_core::StoreSettings::default());
    store.cache_bytes = 1 << 20;
    let bounded = DestinationPolicy::new().max_messages(40).send_timeout(std::time::Duration::MAX);
    store.policies = Policies::new().with("queue:orders", bounded).unwrap();
    let firsts: Vec<_> = words.by_ref().take(PRODUCERS.into()).collect();
    let broker = &Broker::open_blocking(Path::new(words.next().unwrap()), settings).unwrap();
    thread::scope(|scope| {
        for (producer, first) in (0..).zip(firsts) {
            scope.spawn(move || Client::new(broker).produce(producer, first.parse().unwrap()));
        }
        for mover in 0..MOVERS {
            scope.spawn(move || Client::new(broker).move_orders(mover));
        }
    });
}

/// What the children have reported.
#[derive(Default)]
struct Reports {
    /// For each producer, how many sends were confirmed.
    sent: [u64; PRODUCERS as usize],
    taken: BTreeSet<Order>,
    moved: BTreeSet<Order>,
}

impl Reports {
    /// Runs a child, and kills it after this many reports.
    fn run_child(&mut self, test: &str, sync: &str, store: &Path, reports: u64) {
        // A send that was not confirmed is made again, and dropped if it had got in.
        let firsts = self.sent.map(|sent| sent.to_string()).join(" ");
        let mut child = process::Command::new(env::current_exe().unwrap())
            .args([test, "--exact", "--nocapture"])
            .env(CHILD, format!("{sync} {firsts} {}", store.display()))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut count = 0;
        for line in BufReader::new(child.stdout.take().unwrap()).lines() {
            let line = line.unwrap();
            let Some((_, report)) = line.split_once(REPORT) else { continue };
            self.note(report);
            count += 1;
            if count == reports {
                child.kill().unwrap();
            }
        }
        let status = child.wait().unwrap();
        assert!(count >= reports, "the child ended by itself: {status}");
    }

    fn note(&mut self, report: &str) {
        let [what, producer, number] = report.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{report:?} is not a report");
        };
        let order: Order = (producer.parse().unwrap(), number.parse().unwrap());
        assert!(what == "sent" || !self.moved.contains(&order), "{order:?} came back");
        match what {
            "sent" => self.sent[usize::from(order.0)] = order.1 + 1,
            "took" => drop(self.taken.insert(order)),
            _ => drop(self.moved.insert(order)),
        }
    }

    /// Opens a copy, so that the next child has the crash to recover from too.
    fn check(&self, store: &Path) {
        let copy = tempfile::tempdir().unwrap();
        for name in file_names(store).iter().filter(|name| *name != "reserve") {
            fs::copy(store.join(name), copy.path().join(name)).unwrap();
        }
        let broker = Broker::open_blocking(copy.path(), Settings::default()).unwrap();
        let client = Client::new(&broker);
        let orders = client.browse("orders", ORDER_BYTES);
        let receipts = client.browse("receipts", RECEIPT_BYTES);
        assert_eq!(client.total_of("moved/"), receipts.len() as u64, "a transaction is half done");
        drop(client);
        wait_for(broker.release());

        for (order, count) in &orders {
            assert!(!self.moved.contains(order), "{order:?} was acknowledged, and is back");
            assert!(*count > 1 || !self.taken.contains(order), "{order:?} is not flagged");
        }
        for (producer, confirmed) in (0..).zip(self.sent) {
            let numbers = |all: &[(Order, u32)]| -> Vec<u64> {
                all.iter().filter(|(order, _)| order.0 == producer).map(|one| one.0.1).collect()
            };
            let mut found = numbers(&orders);
            assert!(found.is_sorted(), "orders are out of order: {found:?}");
            found.extend(numbers(&receipts));
            found.sort_unstable();
            let is_whole = |end| found.iter().copied().eq(0..end);
            assert!(is_whole(confirmed) || is_whole(confirmed + 1), "{confirmed} sent: {found:?}");
        }
    }
}

fn file_names(directory: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(directory).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_killed_process_loses_and_repeats_nothing() {
    if let Ok(instructions) = env::var(CHILD) {
        return be_the_child(&instructions);
    }
    let (store, mut reports, mut dice) =
        (tempfile::tempdir().unwrap(), Reports::default(), Dice(9));
    for sync in ["always", "always", "interval", "never"].iter().cycle().take(ROUNDS) {
        let test = "a_killed_process_loses_and_repeats_nothing";
        reports.run_child(test, sync, store.path(), 1 + dice.below(800));
        reports.check(store.path());
    }
    let names = file_names(store.path());
    println!("{:?} sent, {} moved, and left {names:?}", reports.sent, reports.moved.len());
    // The first receipts are still there, so compaction has carried them out of the first segments.
    let first_segments = [1, 2].map(journal_support::segment_name);
    assert!(first_segments.iter().all(|name| !names.contains(name)), "no compaction: {names:?}");
}
