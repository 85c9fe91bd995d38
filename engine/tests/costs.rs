//! Bounds hold, and no command keeps the engine for long. Work is counted in steps, not timed.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test stops at its first failure")]

use futures::FutureExt;
use jms_core::backend::{
    Administer, Answer, Attach, Browse, BulkAction, BulkOperation, Command, Commit, ConsumerId,
    EventSink, Fetch, Few, Hello, OperationId, Outcome, Reply, SessionId,
};
use jms_core::{
    Destination, Envelope, Headers, MapBody, Message, MessageId, Result, StoreSettings,
    Subscription,
};
use jms_engine::disk::SimDisk;
use jms_engine::journal::Options;
use jms_engine::{ConnectionId, Engine, EngineAccess, JournalWriter, Now, Settings};

const SESSION: SessionId = SessionId(1);
/// Every loop here ends long before this.
const MOST_STEPS: usize = 20_000;

struct Stepper {
    engine: Engine,
    now: Now,
}

impl EngineAccess for Stepper {
    fn step<T>(&mut self, act: impl FnOnce(&mut Engine) -> T) -> T {
        let (outcome, replies) = self.engine.step(self.now, act);
        replies.send();
        outcome
    }
}

struct Client {
    stepper: Stepper,
    writer: Option<JournalWriter>,
    connection: ConnectionId,
    last_number: u64,
    /// How often it has had to ask again or to let time pass.
    waits: usize,
}

fn to(name: &str) -> Destination {
    name.parse().unwrap()
}

impl Client {
    fn of(mut engine: Engine, writer: Option<JournalWriter>) -> Self {
        let connection = engine.connect(Hello::default(), EventSink::default()).unwrap();
        engine.handle(connection, Command::OpenSession { session: SESSION });
        let stepper = Stepper { engine, now: Now::default() };
        Self { stepper, writer, connection, last_number: 0, waits: 0 }
    }

    fn in_memory(settings: &str) -> Self {
        Self::of(Engine::new(settings.parse().unwrap()), None)
    }

    fn on_disk(settings: &str) -> Self {
        let (disk, store) = (Box::new(SimDisk::new(1)), settings.parse::<StoreSettings>().ok());
        let mut settings = Settings::default();
        settings.store = Some(store.unwrap());
        let opened =
            JournalWriter::open(disk, Options::default(), settings, [1; 16], Now::default());
        let (writer, engine) = opened.unwrap();
        Self::of(engine, Some(writer))
    }

    fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn start(&mut self, command: Command) -> Answer {
        self.stepper.step(|engine| engine.handle(self.connection, command))
    }

    fn pass_time(&mut self) {
        self.waits += 1;
        assert!(self.waits < MOST_STEPS, "it makes no progress");
        self.stepper.now.steady += 2;
        match &mut self.writer {
            Some(writer) => writer.work(&mut self.stepper).unwrap(),
            None => self.stepper.step(|_| ()),
        }
    }

    fn finish(&mut self, answer: Answer) -> Result<Reply> {
        let mut answer = std::pin::pin!(answer.into_future());
        loop {
            match (&mut answer).now_or_never() {
                Some(reply) => return reply,
                None => self.pass_time(),
            }
        }
    }

    fn call(&mut self, command: Command) -> Result<Reply> {
        loop {
            let answer = self.start(command.clone());
            match self.finish(answer) {
                Ok(Reply::AskAgain) => self.pass_time(),
                reply => return reply,
            }
        }
    }

    fn envelope(&mut self, name: &str, message: Message) -> Envelope {
        let id = MessageId::from_parts([0; 16], self.number());
        Envelope::new(Headers::new(id, to(name), 0), message)
    }

    fn start_send(&mut self, name: &str, message: Message) -> Answer {
        let (outgoing, operation) =
            (self.envelope(name, message).into(), OperationId(self.number()));
        self.start(Command::Send { session: SESSION, operation, outgoing })
    }

    fn send(&mut self, name: &str, message: Message) -> Result<Reply> {
        let answer = self.start_send(name, message);
        self.finish(answer)
    }

    fn commit(&mut self, sends: impl Iterator<Item = (String, Message)>) -> Result<Reply> {
        let mut commit = Commit::new(SESSION, OperationId(self.number()));
        commit.sends = sends.map(|(name, message)| self.envelope(&name, message).into()).collect();
        self.call(Command::Commit(Box::new(commit)))
    }

    fn attach(&mut self, name: &str, selector: Option<&str>) -> ConsumerId {
        let mut attach = Attach::new(SESSION, ConsumerId(self.number()), to(name));
        attach.selector = selector.map(|text| text.parse().unwrap());
        let consumer = attach.consumer;
        self.call(Command::Attach(Box::new(attach))).unwrap();
        consumer
    }

    fn take(&mut self, consumer: ConsumerId) -> Option<jms_core::backend::Transfer> {
        match self.call(Command::Fetch(Fetch::new(consumer, 1))).unwrap() {
            Reply::Fetched(offers) => offers.into_items().next(),
            other => panic!("{other:?}"),
        }
    }

    fn take_text(&mut self, consumer: ConsumerId) -> Option<String> {
        self.take(consumer).map(|offer| text_of(&offer.envelope))
    }

    fn bulk(&mut self, mut bulk: BulkOperation) -> u64 {
        let mut swept = 0;
        loop {
            let command = Command::Administer(Box::new(Administer::BulkOperation(bulk.clone())));
            let Ok(Reply::Swept(step)) = self.call(command) else { panic!("no sweep") };
            (swept, bulk.from) = (swept + step.swept.messages, step.next);
            if step.next.is_none() {
                return swept;
            }
        }
    }

    fn waits_during(&mut self, act: impl FnOnce(&mut Self)) -> usize {
        self.waits = 0;
        act(self);
        self.waits
    }
}

fn text_of(envelope: &Envelope) -> String {
    match envelope.message().body() {
        jms_core::Body::Text(Some(text)) => text.clone(),
        other => panic!("{other:?}"),
    }
}

/// It takes dozens of steps over [`long`], and selects the one that ends with `b`.
fn slow_like() -> String {
    format!("s LIKE '%{}b%'", "a_".repeat(1000))
}

fn long(end: &str) -> Message {
    Message::text(end).with_property("s", "a".repeat(300_000) + end).unwrap()
}

fn with_two_long_messages() -> Client {
    let mut client = Client::in_memory("");
    for end in ["a", "b"] {
        client.send("q", long(end)).unwrap();
    }
    client
}

fn map() -> Message {
    Message::map((0..100).fold(MapBody::new(), |map, n| map.with(format!("k{n}"), n).unwrap()))
}

#[test]
fn a_consumers_slow_selector_takes_many_steps() {
    let mut client = with_two_long_messages();
    let consumer = client.attach("q", Some(&slow_like()));
    let waits = client.waits_during(|client| assert_eq!(client.take_text(consumer).unwrap(), "b"));
    assert!((60..160).contains(&waits), "{waits}");
}

#[test]
fn a_long_selector_over_many_short_messages_takes_many_steps() {
    let mut client = Client::in_memory("");
    client.commit((0..1000).map(|_| ("q".into(), Message::empty()))).unwrap();
    let terms: Vec<_> = (0..2000).map(|n| format!("k > {n}")).collect();
    let consumer = client.attach("q", Some(&terms.join(" OR ")));
    let waits = client.waits_during(|client| assert!(client.take(consumer).is_none()));
    assert!((120..400).contains(&waits), "{waits}");
}

#[test]
fn a_browsers_slow_selector_takes_many_steps() {
    let (mut client, mut browse, mut seen) =
        (with_two_long_messages(), Browse::new(to("q")), vec![]);
    browse.selector = Some(slow_like().parse().unwrap());
    while let Ok(Reply::Page { messages, next }) =
        client.call(Command::Browse(browse.clone().into()))
    {
        seen.extend(messages.iter().map(|one| text_of(&one.envelope)));
        let Some(next) = next else { break };
        browse.from = next;
    }
    assert_eq!(seen, ["b"]);
    assert!((60..160).contains(&client.waits), "{}", client.waits);
}

#[test]
fn a_purges_slow_selector_takes_many_steps() {
    let (mut client, mut purge) =
        (with_two_long_messages(), BulkOperation::new(to("q"), BulkAction::Purge));
    purge.selector = Some(slow_like().parse().unwrap());
    let waits = client.waits_during(|client| assert_eq!(client.bulk(purge), 1));
    assert!((60..160).contains(&waits), "{waits}");
    let consumer = client.attach("q", None);
    assert_eq!(client.take_text(consumer).unwrap(), "a");
}

#[test]
fn a_move_to_a_slow_subscription_takes_many_steps() {
    let mut client = with_two_long_messages();
    let subscriber = client.attach("topic:t", Some(&slow_like()));
    let moving = BulkOperation::new(to("q"), BulkAction::MoveTo(to("topic:t")));
    let waits = client.waits_during(|client| assert_eq!(client.bulk(moving), 1));
    assert!((60..160).contains(&waits), "{waits}");
    assert_eq!(client.take_text(subscriber).unwrap(), "b");
}

#[test]
fn a_slow_subscription_holds_up_only_its_topic_and_keeps_its_order() {
    let mut client = Client::in_memory("send-timeout=1ms");
    let (slow, plain) =
        (client.attach("topic:*", Some(&slow_like())), client.attach("topic:t", None));
    let sends =
        [long("a"), long("b"), Message::text("c")].map(|one| client.start_send("topic:t", one));
    assert_eq!(client.waits_during(|client| drop(client.send("other", long("b")).unwrap())), 0);
    let waits = client.waits_during(|client| {
        sends.into_iter().for_each(|send| drop(client.finish(send).unwrap()));
    });
    assert!((15..40).contains(&waits), "{waits}");
    let mut all = |consumer| std::iter::from_fn(|| client.take_text(consumer)).collect::<String>();
    assert_eq!([all(slow), all(plain)], ["b", "abc"]);
}

#[test]
fn a_transaction_of_many_costly_sends_takes_steps_in_proportion() {
    let mut client = Client::in_memory("");
    let subscriber = client.attach("topic:t", Some("s LIKE '%b%'"));
    let sends = (0..100).map(|n| ("topic:t".into(), long(["a", "b"][n % 2])));
    let waits = client.waits_during(|client| drop(client.commit(sends).unwrap()));
    assert!((15..40).contains(&waits), "{waits}");
    assert_eq!(std::iter::from_fn(|| client.take(subscriber)).count(), 50);
}

#[test]
fn a_selector_that_uses_up_a_step_leaves_the_next_one_to_the_groups_owner() {
    let mut client = Client::in_memory("");
    let huge = Message::text("x").with_property("s", "a".repeat(3 << 20) + "b").unwrap();
    let huge = huge.with_property("k", 1).unwrap().with_group("g");
    let terms: Vec<_> = (0..100).map(|n| format!("k < -{n}")).collect();
    let owner = client.attach("q", Some(&(terms.join(" OR ") + " OR k IS NULL")));
    client.send("q", Message::text("first").with_group("g")).unwrap();
    client.take(owner).unwrap();
    client.send("q", huge).unwrap();
    let other = client.attach("q", Some("s LIKE '%b%'"));
    assert_eq!(client.take_text(other).unwrap(), "x");
}

#[test]
fn consumers_that_come_and_go_make_no_other_scan_the_backlog_again() {
    let mut client = Client::in_memory("");
    let wanted = Message::text("x").with_property("wanted", true).unwrap();
    client.send("q", wanted.with_group("failing")).unwrap();
    client
        .commit((0..20_000).map(|n| ("q".into(), Message::empty().with_group(format!("g{n}")))))
        .unwrap();
    let picky = client.attach("q", Some("wanted"));
    let tags = Few::one(client.take(picky).unwrap().tag);
    let outcome = Outcome::RetryAfter(std::time::Duration::from_secs(3600));
    client.call(Command::Settle { session: SESSION, tags, outcome, lazy: false }).unwrap();
    let scan = |client: &mut Client| client.waits_during(|one| assert!(one.take(picky).is_none()));
    assert!(scan(&mut client) >= 9);

    let consumer = client.attach("q", None);
    let (tags, outcome) = (Few::one(client.take(consumer).unwrap().tag), Outcome::Acknowledge);
    assert_eq!(scan(&mut client), 0);
    client.call(Command::Settle { session: SESSION, tags, outcome, lazy: false }).unwrap();
    client.call(Command::Detach { consumer }).unwrap();
    assert_eq!(scan(&mut client), 0);
}

#[test]
fn a_deep_subscription_ends_at_once_and_is_freed_in_steps() {
    let mut client = Client::in_memory("max-total-memory-size=1MiB");
    let consumer = client.attach("topic:t", None);
    client.commit((0..50_000).map(|_| ("topic:t".into(), Message::empty()))).unwrap();
    client.call(Command::Detach { consumer }).unwrap();
    let waits = client.waits_during(|client| drop(client.send("q", Message::empty()).unwrap()));
    assert!((4..10).contains(&waits), "{waits}");
}

#[test]
fn maps_count_by_their_memory_there_and_by_their_size_on_disk() {
    let fitting =
        |mut client: Client| (0..).take_while(|_| client.send("q", map()).is_ok()).count();
    assert_eq!(fitting(Client::in_memory("max-memory-size=1MiB&send-timeout=1ms")), 59);
    assert_eq!(fitting(Client::on_disk("max-stored-size=100KiB&send-timeout=1ms")), 77);
}

#[test]
fn queues_and_subscriptions_are_held_to_the_bound_on_memory() {
    let mut client = Client::in_memory("max-total-memory-size=8MiB&send-timeout=10ms");
    let mut sends = (0..).map(|n| client.send(&format!("q{n}"), Message::empty()));
    let (queues, error) =
        sends.by_ref().enumerate().find_map(|(n, one)| Some((n, one.err()?))).unwrap();
    assert!((5000..6000).contains(&queues), "{queues}");
    assert!(error.to_string().contains("max-total-memory-size"), "{error}");
    client.send("q0", Message::empty()).unwrap();

    let mut subscribe = |name: &str| {
        let mut attach = Attach::new(SESSION, ConsumerId(client.number()), to("topic:t"));
        attach.subscription = Some(Subscription::SharedDurable { name: name.into() });
        client.call(Command::Attach(Box::new(attach))).is_ok()
    };
    assert_eq!([subscribe("last"), subscribe("too many")], [true, false]);

    let waiting = client.start_send("new", Message::empty());
    for queue in ["q1", "q2", "q3"] {
        client.bulk(BulkOperation::new(to(queue), BulkAction::Purge));
    }
    assert_eq!(client.waits_during(|client| drop(client.finish(waiting).unwrap())), 0);
}

#[test]
fn many_readers_of_a_small_cache_each_get_their_messages() {
    const QUEUES: usize = 40;
    let mut client = Client::on_disk("cache-size=256KiB");
    client.commit((0..QUEUES * 20).map(|n| (format!("q{}", n % QUEUES), map()))).unwrap();
    let mut hungry: Vec<_> = (0..QUEUES).map(|n| client.attach(&format!("q{n}"), None)).collect();
    let mut rounds = 0;
    while !hungry.is_empty() {
        let before = hungry.len();
        hungry.retain(|consumer| {
            let answer = client.start(Command::Fetch(Fetch::new(*consumer, 1)));
            !matches!(answer, Answer::Now(Ok(Reply::Fetched(offers))) if offers.len() == 1)
        });
        assert!(before - hungry.len() <= 16, "more was loaded than the cache may hold");
        client.pass_time();
        rounds += 1;
    }
    assert!(rounds <= QUEUES, "{rounds}");
}

#[test]
fn stats_give_each_of_many_stored_queues_once_in_rounds_that_grow_in_proportion() {
    let rounds = |queues: usize| {
        let mut client = Client::on_disk("cache-size=2MiB");
        client.commit((0..queues).map(|n| (format!("q{n}"), Message::empty()))).unwrap();
        let (mut names, mut page) = (Vec::new(), Some(0));
        client.waits = 0;
        while let Some(from) = page {
            let command = Command::Administer(Box::new(Administer::Stats { from }));
            let Ok(Reply::Stats { entries, next }) = client.call(command) else {
                panic!("no page")
            };
            names.extend(entries.iter().map(|one| one.destination.name().to_owned()));
            page = next;
        }
        assert!(names.into_iter().eq((0..queues).map(|n| format!("q{n}"))));
        client.waits
    };
    let waits = rounds(20_000);
    assert!((1..20_000 / 200).contains(&waits), "{waits}");
}

#[test]
fn retained_topics_are_held_to_the_bound_on_memory_and_listed_in_pages() {
    let mut client = Client::on_disk("retain=7d&max-total-memory-size=8MiB&send-timeout=10ms");
    client.commit((0..4096).map(|n| (format!("topic:t{n:04}"), Message::empty()))).unwrap();
    let error = client.send("topic:more", Message::empty()).unwrap_err();
    assert!(error.to_string().contains("max-total-memory-size"), "{error}");
    client.send("topic:t0000", Message::empty()).unwrap();

    let (mut pages, mut page) = (Vec::new(), Some(0));
    while let Some(from) = page {
        let command = Command::Administer(Box::new(Administer::Stats { from }));
        let Ok(Reply::Stats { entries, next }) = client.call(command) else { panic!("no page") };
        pages.push(entries.iter().map(|one| one.retained).sum::<u64>());
        page = next;
    }
    assert_eq!(pages, [2049, 2048]);

    client.bulk(BulkOperation::new(to("topic:t0001"), BulkAction::Delete));
    client.send("topic:more", Message::empty()).unwrap();
}
