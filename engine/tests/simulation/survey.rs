//! Finds out all that a store holds, by opening a snapshot of it and using it as a client would.

use std::collections::BTreeMap;

use jms_core::backend::{
    Command, ConsumerId, Fetch, OperationId, Outgoing, Reply, SessionId, Transfer,
};
use jms_core::{Bytes, DeliveryMode, Envelope, Headers, Message, MessageId, RedeliveryPolicy};
use jms_engine::disk::SimDisk;
use jms_engine::journal::Options;
use jms_engine::{JournalWriter, Now, Settings};

use crate::host::Host;
use crate::journal_support::ENTROPY;
use crate::model::Token;
use crate::plan::LONGEST_WAIT_MILLIS;
use crate::queues::{Filter, Queue, Target};

const SESSION: SessionId = SessionId(0);
const PROBE_ORIGIN: [u8; 16] = [9; 16];

#[derive(Default)]
pub(crate) struct Survey {
    /// What each queue delivers at once, in order.
    pub(crate) ready: BTreeMap<Queue, Vec<Transfer>>,
    /// What it delivers once every delay has ended.
    pub(crate) delayed: BTreeMap<Queue, Vec<Transfer>>,
    pub(crate) subscriptions: BTreeMap<Queue, Filter>,
    pub(crate) records: BTreeMap<String, Bytes>,
    /// For each token, whether a send with it is taken for a repeat.
    pub(crate) remembered: Vec<bool>,
}

impl Survey {
    pub(crate) fn of(disk: &SimDisk, options: Options, now: Now, tokens: &[Token]) -> Self {
        let mut survey = Self::default();
        let mut client = Surveyor::open(disk, options, now);
        survey.read_queues(
            &mut client,
            Queue::DURABLE.into_iter().chain(Queue::QUEUES),
            Filter::All,
        );
        let read = Command::ReadRecords { prefix: String::new(), after: None };
        let Reply::Records(records) = client.call(read) else { panic!("records were expected") };
        survey.records = records.into_iter().collect();
        for token in tokens {
            let mut repeat = client.probe(token.target);
            repeat.dedup.clone_from(&token.first_send.dedup);
            survey.remembered.push(matches!(client.send(repeat), Reply::Duplicate));
        }

        // Attaching with the wrong selector has replaced these, so they need a new snapshot.
        let mut missing = Queue::DURABLE.to_vec();
        missing.retain(|queue| !survey.subscriptions.contains_key(queue));
        if !missing.is_empty() {
            survey.read_queues(&mut Surveyor::open(disk, options, now), missing, Filter::Red);
        }
        survey
    }

    fn read_queues(
        &mut self,
        client: &mut Surveyor,
        queues: impl IntoIterator<Item = Queue>,
        filter: Filter,
    ) {
        // Only a subscription that was there before the consumer can have got a probe.
        for topic in [Target::News, Target::Sport] {
            let probe = client.probe(topic);
            client.send(probe);
        }
        let consumers: Vec<_> =
            queues.into_iter().map(|queue| (queue, client.attach(queue, filter))).collect();
        for &(queue, consumer) in &consumers {
            let (probes, offers): (Vec<_>, _) =
                client.drain(consumer).into_iter().partition(|one| {
                    one.envelope.headers().message_id.parts().is_some_and(|id| id.0 == PROBE_ORIGIN)
                });
            self.subscriptions.extend(probes.first().map(|_| (queue, filter)));
            self.ready.insert(queue, offers);
        }
        client.host.pass_time(LONGEST_WAIT_MILLIS);
        for (queue, consumer) in consumers {
            self.delayed.insert(queue, client.drain(consumer));
        }
    }
}

/// The one client of a store that has no bounds and no faults.
struct Surveyor {
    host: Host,
    writer: JournalWriter,
}

impl Surveyor {
    fn open(disk: &SimDisk, options: Options, now: Now) -> Self {
        let disk = disk.snapshot();
        disk.set_capacity(None);
        // Large segments keep compaction, which the survey has no use for, from taking its time.
        let options = Options { segment_bytes: 1 << 20, reserve_slack: 0, ..options };
        let mut settings = Settings::default();
        settings.store = Some(jms_core::StoreSettings::default());
        let opened = JournalWriter::open(Box::new(disk), options, settings, ENTROPY, now);
        let (writer, engine) = opened.expect("a snapshot opens like its disk");
        let mut surveyor = Self { host: Host::new(engine, now), writer };
        // This ends every backoff, and no delay or time to live.
        surveyor.host.now.steady += LONGEST_WAIT_MILLIS;
        surveyor.call(Command::OpenSession { session: SESSION });
        surveyor
    }

    fn call(&mut self, command: Command) -> Reply {
        self.host.call(command);
        loop {
            if let Some((_, reply)) = self.host.next_reply() {
                return reply.unwrap();
            }
            assert!(
                self.host.wakes(&self.writer),
                "a command waits, but the journal writer sleeps"
            );
            self.writer.work(&mut self.host).unwrap();
        }
    }

    fn probe(&self, target: Target) -> Outgoing {
        let id = MessageId::from_parts(PROBE_ORIGIN, 0);
        let mut headers = Headers::new(id, target.destination(), self.host.now.wall);
        headers.delivery_mode = DeliveryMode::NonPersistent;
        Envelope::new(headers, Message::empty().with_property("red", true).unwrap()).into()
    }

    fn send(&mut self, outgoing: Outgoing) -> Reply {
        let operation = OperationId(self.host.next_number());
        self.call(Command::Send { session: SESSION, operation, outgoing })
    }

    fn attach(&mut self, queue: Queue, filter: Filter) -> ConsumerId {
        let consumer = ConsumerId(self.host.next_number());
        let mut attach = queue.attach(SESSION, consumer, filter);
        attach.redelivery = Some(RedeliveryPolicy::new().unlimited());
        self.call(Command::Attach(Box::new(attach)));
        consumer
    }

    fn drain(&mut self, consumer: ConsumerId) -> Vec<Transfer> {
        let mut all = Vec::new();
        loop {
            match self.call(Command::Fetch(Fetch::new(consumer, u32::MAX))) {
                Reply::Fetched(offers) if offers.is_empty() => return all,
                Reply::Fetched(offers) => all.extend(offers.into_items()),
                _ => {}
            }
        }
    }
}
