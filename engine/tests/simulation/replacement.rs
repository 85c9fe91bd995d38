//! A durable subscription is replaced, and the power fails at each operation of the disk in turn.

use jms_core::backend::{Browse, Command, ConsumerId, Fetch, OperationId, Outcome, Reply};
use jms_core::{Envelope, Headers, Message, MessageId, Result};
use jms_engine::disk::SimDisk;
use jms_engine::{Now, Settings};

use crate::journal_support::Dice;
use crate::plan::Plan;
use crate::queues::{Filter, Queue, Target};
use crate::solo::{SESSION, Solo};

const BACKLOG: u64 = 40;
const NOW: Now = Now { wall: 1_800_000_000_000, steady: 0 };

fn open(disk: &SimDisk) -> Result<Solo> {
    let mut options = Plan::new(&mut Dice::seeded(0)).options;
    // The backlog spans many, and compaction runs while it moves.
    options.segment_bytes = 2 << 10;
    Solo::open(disk, options, Settings::default(), NOW)
}

impl Solo {
    fn subscribe(&mut self, filter: Filter) -> Result<ConsumerId> {
        let consumer = ConsumerId(self.host.next_number());
        let mut attach = Queue::Narrow.attach(SESSION, consumer, filter);
        attach.discard_backlog = false;
        self.call(Command::Attach(Box::new(attach))).map(|_| consumer)
    }

    fn dead_letters(&mut self) -> Vec<u64> {
        let (mut browse, mut numbers) =
            (Browse::new(Target::News.destination().dead_letter_queue()), vec![]);
        browse.as_operator = true;
        loop {
            let page = self.call(Command::Browse(Box::new(browse.clone())));
            let Ok(Reply::Page { messages, next }) = page else { panic!("{page:?}") };
            numbers.extend(
                messages.iter().map(|one| one.envelope.headers().message_id.parts().unwrap().1),
            );
            let Some(next) = next else { return numbers };
            browse.from = next;
        }
    }
}

/// A closed store whose subscription has a backlog. The last message is delayed.
fn store_with_a_backlog() -> Result<SimDisk> {
    let disk = SimDisk::new(0);
    let mut client = open(&disk)?;
    client.subscribe(Filter::All)?;
    for number in 0..BACKLOG {
        let id = MessageId::from_parts([1; 16], number);
        let mut headers = Headers::new(id, Target::News.destination(), NOW.wall);
        headers.delivery_time += if number + 1 == BACKLOG { 1 << 30 } else { 0 };
        let outgoing = Envelope::new(headers, Message::bytes(vec![7; 300])).into();
        client.call(Command::Send {
            session: SESSION,
            operation: OperationId(number),
            outgoing,
        })?;
    }
    client.writer.close(&mut client.host).map(|()| disk)
}

#[test]
fn each_message_is_dead_lettered_once_wherever_the_power_fails() {
    let (original, all) = (store_with_a_backlog().unwrap(), Vec::from_iter(0..BACKLOG));
    for operation in 0.. {
        let disk = original.snapshot();
        let mut client = open(&disk).unwrap();
        disk.crash_at(disk.operations() + operation);
        if client.subscribe(Filter::Red).is_ok() && !disk.has_crashed() {
            assert!(operation > 10, "the backlog moved in {operation} operations");
            disk.crash_at(u64::MAX);
            return assert_eq!(client.dead_letters(), all);
        }
        drop(client);
        disk.reseed(operation);
        disk.power_loss();

        let mut client = open(&disk).unwrap();
        let fresh = client.subscribe(Filter::Red).unwrap();
        (0..500).try_for_each(|_| client.work()).unwrap();
        assert_eq!(client.dead_letters(), all, "after a crash at operation {operation}");
        let taken = client.call(Command::Fetch(Fetch::new(fresh, 1)));
        assert!(matches!(&taken, Ok(Reply::Fetched(offers)) if offers.is_empty()), "{taken:?}");
    }
}

#[test]
fn what_a_closed_consumer_holds_is_dead_lettered_unless_it_is_acknowledged() {
    let mut client = open(&store_with_a_backlog().unwrap()).unwrap();
    let consumer = client.subscribe(Filter::All).unwrap();
    let mut tags = Vec::new();
    for _ in 0..2 {
        let taken = client.call(Command::Fetch(Fetch::new(consumer, 1)));
        let Ok(Reply::Fetched(offers)) = taken else { panic!("{taken:?}") };
        tags.push(offers[0].tag);
    }
    client.call(Command::Detach { consumer }).unwrap();
    client.subscribe(Filter::Red).unwrap();
    assert_eq!(client.dead_letters(), Vec::from_iter(2..BACKLOG));

    for (tag, outcome) in tags.into_iter().zip([Outcome::Acknowledge, Outcome::Retry]) {
        let tags = [tag].into_iter().collect();
        client.call(Command::Settle { session: SESSION, tags, outcome, lazy: false }).unwrap();
    }
    assert_eq!(client.dead_letters(), Vec::from_iter((2..BACKLOG).chain([1])));
}
