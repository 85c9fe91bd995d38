//! Every kind of command, reply, error and event. The replies are plausible, and no broker's.

use std::collections::BTreeSet;
use std::time::Duration;

use jms_api::backend::*;
use jms_api::{
    Backlog, Capability, ConnectionEvent, ConsumerStats, DeliveryMode, Destination, Envelope,
    Error, ErrorKind, Metadata, PeerInfo, RedeliveryPolicy, Result, Stats, Subscription,
};

use crate::messages::bodies;
use crate::support::variants;

pub(super) type Exchange = (Command, Result<Reply>);

const SESSION: SessionId = SessionId(1);
const CONSUMER: ConsumerId = ConsumerId(2);
const WAIT: Duration = Duration::from_millis(1500);

fn named(text: &str) -> Destination {
    text.parse().unwrap()
}

fn done(command: Command) -> Exchange {
    (command, Ok(Reply::Done))
}

pub(super) fn hello() -> Hello {
    let mut hello = Hello::default();
    (hello.client_id, hello.process) = (Some("golden".into()), Some("billing (pid 7)".into()));
    (hello.key, hello.attempt) = (Some(3), 4);
    hello
}

pub(super) fn metadata() -> Metadata {
    Metadata::new("a script", "1.2", Capability::ALL.iter().copied().collect())
}

/// Those that a server passes on.
pub(super) fn news() -> Vec<ConnectionEvent> {
    let peer = |name: Option<&str>| PeerInfo::new("0123", name.map(String::from));
    vec![
        ConnectionEvent::PeerJoined(peer(Some("a"))),
        ConnectionEvent::PeerLeft(peer(None)),
        ConnectionEvent::PeerLost(peer(Some("b"))),
        ConnectionEvent::Missed(5),
    ]
}

pub(super) fn events() -> Vec<ConnectionEvent> {
    let error = || Error::new(ErrorKind::Storage, "why");
    let own =
        [ConnectionEvent::Lost, ConnectionEvent::ListenerFailed, ConnectionEvent::Interrupted];
    news()
        .into_iter()
        .chain(own.map(|event| event(error())))
        .chain([ConnectionEvent::Restored])
        .collect()
}

pub(super) fn errors() -> Vec<Error> {
    let kind = |name: String| serde_json::from_value(name.into()).unwrap();
    variants::<ErrorKind>().into_iter().map(|name| Error::new(kind(name), "why")).collect()
}

fn attachments() -> Vec<Exchange> {
    let mut queue = Attach::new(SESSION, CONSUMER, named("orders"));
    queue.selector = Some("n < 1 AND s = 'é\"'".parse().unwrap());
    let retries = RedeliveryPolicy::new().max_deliveries(3).backoff(WAIT, 2 * WAIT);
    (queue.redelivery, queue.deadline) = (Some(retries.keep_order(true)), Some(WAIT));
    let kinds = [
        Subscription::Plain { no_local: true },
        Subscription::Durable { name: "a".into(), no_local: false },
        Subscription::Shared { name: "b".into() },
        Subscription::SharedDurable { name: "c".into() },
    ];
    let subscriptions = kinds.into_iter().zip(3..).map(|(kind, number)| {
        let mut attach = Attach::new(SESSION, ConsumerId(number), named("topic:news.>"));
        (attach.keep_existing, attach.subscription) = (kind.is_durable(), Some(kind));
        attach
    });
    [queue].into_iter().chain(subscriptions).map(|one| done(Command::Attach(one.into()))).collect()
}

fn sends() -> Vec<Exchange> {
    let empty = bodies().remove(1);
    let mut headers = empty.headers().clone();
    headers.delivery_mode = DeliveryMode::NonPersistent;
    let send = |envelope: Envelope, dedup: Option<Dedup>, number| {
        let mut outgoing = Outgoing::from(envelope);
        outgoing.dedup = dedup.map(Box::new);
        Command::Send { session: SESSION, operation: OperationId(number), outgoing }
    };
    let mut commit = Commit::new(SESSION, OperationId(5));
    commit.sends = bodies().into_iter().map(Outgoing::from).collect();
    commit.acknowledged = vec![Tag(1), Tag(2)];
    let change = |value| RecordChange::new("k%\n", value);
    commit.records = vec![change(Some(vec![0, 255].into())), change(None)];
    let resend = Dedup::Resend { stream: "link".into(), number: 8, window: WAIT };
    let key = Dedup::Key { key: "order-17".into(), window: WAIT };
    vec![
        done(send(Envelope::new(headers, empty.message().clone()), None, 1)),
        done(send(empty.clone(), Some(Dedup::Sequence { stream: "feed".into(), number: 9 }), 2)),
        (send(empty, Some(key), 3), Ok(Reply::Duplicate)),
        done(send(bodies().remove(2), Some(resend), 4)),
        done(Command::Commit(commit.into())),
        done(Command::Withdraw { session: SESSION, operation: OperationId(5) }),
    ]
}

fn takes() -> Vec<Exchange> {
    let take = |presettle, last_attempts, wait| {
        let mut take = Take::new(CONSUMER, 8);
        (take.presettle, take.last_attempts, take.wait) = (presettle, last_attempts, wait);
        Command::Take(take)
    };
    let offers = bodies().into_iter().zip(1..).map(|(envelope, number)| {
        let mut offer = Offer::new(envelope, Some(Tag(number)), 2);
        offer.last_attempt = number == 1;
        offer
    });
    let nothing = || Ok(Reply::Taken(Few::from_iter([])));
    vec![
        (take(Presettle::Never, LastAttempts::Mixed, true), Ok(Reply::Taken(offers.collect()))),
        (take(Presettle::Unstored, LastAttempts::Alone, false), nothing()),
        (take(Presettle::Always, LastAttempts::Withheld, false), nothing()),
        done(Command::StopTaking { consumer: CONSUMER }),
        done(Command::ExtendDeadline { session: SESSION, tag: Tag(3), from_now: WAIT }),
    ]
}

fn settlements() -> Vec<Exchange> {
    let outcomes = [
        Outcome::Acknowledge,
        Outcome::Release,
        Outcome::Retry,
        Outcome::RetryAfter(WAIT),
        Outcome::DeadLetter("no stock".into()),
    ];
    let settle = |(outcome, tag)| {
        let tags = Few::from_iter([Tag(tag)]);
        done(Command::Settle { session: SESSION, tags, outcome, lazy: tag == 3 })
    };
    outcomes.into_iter().zip(3..).map(settle).collect()
}

fn readings() -> Vec<Exchange> {
    let mut browse = Browse::new(named("orders"));
    (browse.selector, browse.as_operator, browse.from) = (Some("n < 1".parse().unwrap()), true, 6);
    let states = [MessageState::Waiting, MessageState::Ready, MessageState::Held];
    let mut messages = states.map(|state| Browsed::new(bodies().remove(1), 1, state));
    messages[2].holder = Some("billing".into());
    let mut backlog = Backlog::default();
    (backlog.messages, backlog.bytes, backlog.is_full) = (1, 2, true);
    vec![
        (Command::Browse(Browse::new(named("orders")).into()), Ok(Reply::AskAgain)),
        (
            Command::Browse(browse.into()),
            Ok(Reply::Page { messages: messages.into(), next: Some(7) }),
        ),
        (Command::Measure { consumer: CONSUMER }, Ok(Reply::Backlog(backlog))),
        (
            Command::ReadRecords { prefix: "k".into(), after: Some("ka".into()) },
            Ok(Reply::Records(vec![("kb".into(), vec![0, 255].into())])),
        ),
    ]
}

fn administration() -> Vec<Exchange> {
    let ask = |request: Administer| Command::Administer(request.into());
    let (mut stats, mut consumer) = (Stats::new(named("topic:news")), ConsumerStats::default());
    (consumer.holder, consumer.selector, consumer.in_flight) = ("h".into(), Some("a".into()), 1);
    stats.subscription = Some(Subscription::SharedDurable { name: "c".into() });
    (stats.client_id, stats.selector) = (Some("golden".into()), Some("b".into()));
    (stats.depth, stats.delayed, stats.in_flight, stats.bytes) = (2, 3, 4, 5);
    (stats.oldest_age, stats.consumers) = (Some(WAIT), vec![consumer]);
    (stats.is_paused, stats.is_outbound) = (true, true);

    let (mut step, cursor) = (SweepStep::default(), Some(SweepCursor { place: 1, newest: 2 }));
    (step.swept.messages, step.swept.in_flight, step.swept.stranded) = (3, 4, 5);
    (step.examined, step.depth, step.next) = (6, 7, cursor);
    let sweep = |action| {
        let mut sweep = Sweep::new(named("orders"), action);
        if sweep.action == SweepAction::Purge {
            (sweep.selector, sweep.from) = (Some("n < 1".parse().unwrap()), cursor);
            (sweep.limit, sweep.dry_run) = (8, true);
        }
        (ask(Administer::Sweep(sweep)), Ok(Reply::Swept(step)))
    };
    vec![
        (
            ask(Administer::Stats { from: 1 }),
            Ok(Reply::Stats { entries: vec![stats], next: Some(2) }),
        ),
        done(ask(Administer::SetPaused { destination: named("orders"), is_paused: true })),
        sweep(SweepAction::Purge),
        sweep(SweepAction::MoveTo(named("topic:news"))),
        sweep(SweepAction::Redrive),
        sweep(SweepAction::Delete),
    ]
}

pub(super) fn exchanges() -> Vec<Exchange> {
    let destination = named("temp-queue:replies");
    let refusal = Error::new(ErrorKind::Other, "a <why>").with_code("c").with_retryable(true);
    let ending = vec![
        (
            Command::CreateTemporary { destination: destination.clone() },
            Ok(Reply::Created(named("temp-queue:named"))),
        ),
        done(Command::DeleteTemporary { destination }),
        (Command::Unsubscribe { name: "a".into() }, Err(refusal)),
        done(Command::Detach { consumer: CONSUMER }),
        done(Command::CloseSession { session: SESSION }),
        done(Command::Close),
    ];
    let opening = vec![done(Command::OpenSession { session: SESSION })];
    [opening, attachments(), takes(), sends(), settlements(), readings(), administration(), ending]
        .concat()
}

#[test]
fn no_kind_of_command_reply_or_event_is_left_out() {
    let all = serde_json::to_string(&(exchanges(), events())).unwrap();
    let words: BTreeSet<_> = all.split('"').collect();
    let kinds = [
        variants::<Administer>(),
        variants::<Command>(),
        variants::<ConnectionEvent>(),
        variants::<Dedup>(),
        variants::<DeliveryMode>(),
        variants::<LastAttempts>(),
        variants::<MessageState>(),
        variants::<Outcome>(),
        variants::<Presettle>(),
        variants::<Reply>(),
        variants::<Subscription>(),
        variants::<SweepAction>(),
    ];
    for kind in kinds.iter().flatten() {
        assert!(words.contains(&**kind), "the conversation has no {kind}");
    }
}
