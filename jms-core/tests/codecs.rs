//! The serde forms of what crosses a transport, in JSON and in bincode, and object bodies.

#![allow(clippy::unwrap_used, reason = "a helper that cannot do its job should fail its test")]

mod message_strategies;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use bincode::config::{Config, standard};
use jms_core::backend::*;
use jms_core::{
    Destination, Envelope, Error, ErrorKind, Message, MessageId, ObjectBody, RedeliveryPolicy,
    Selector, Subscription,
};
use message_strategies::*;
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

trait Wire: Serialize + DeserializeOwned + Debug {}
impl<T: Serialize + DeserializeOwned + Debug> Wire for T {}

fn config() -> impl Config {
    standard().with_limit::<{ 1 << 20 }>()
}

fn to_bincode(value: &impl Wire) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, config()).unwrap()
}

/// Compares `Debug` text, which commands have in place of equality, and in which NaN equals NaN.
fn assert_round_trips<T: Wire>(value: &T) {
    let bytes = to_bincode(value);
    let (back, used): (T, _) = bincode::serde::decode_from_slice(&bytes, config()).unwrap();
    assert_eq!((format!("{back:?}"), used), (format!("{value:?}"), bytes.len()));

    let json = serde_json::to_string(value).unwrap();
    let back: T = serde_json::from_str(&json).map_err(|error| (error, &json)).unwrap();
    assert_eq!(format!("{back:?}"), format!("{value:?}"), "through {json}");
}

/// Bytes are either refused, or give a value that is as sound as any other.
fn assert_refused_or_sound<T: Wire>(bytes: &[u8]) {
    if let Ok((value, _)) = bincode::serde::decode_from_slice::<T, _>(bytes, config()) {
        assert_round_trips(&value);
    }
    if let Ok(value) = serde_json::from_slice::<T>(bytes) {
        assert_round_trips(&value);
    }
}

fn duration() -> impl Strategy<Value = Duration> {
    (number(), 0..1_000_000_000u32).prop_map(|(seconds, nanos)| Duration::new(seconds, nanos))
}

fn selector() -> impl Strategy<Value = Option<Selector>> {
    let texts = select(vec!["", " a = 'it''s'\n", "é LIKE '\\%' ESCAPE '\\' OR JMSPriority > 4"]);
    option::of(texts.prop_map(|text| text.parse().unwrap()))
}

fn outgoing() -> impl Strategy<Value = Outgoing> {
    let dedup = prop_oneof![
        (text(), duration()).prop_map(|(key, window)| Dedup::Key { key, window }),
        (text(), number()).prop_map(|(stream, number)| Dedup::Sequence { stream, number }),
    ];
    (envelope(), option::of(dedup)).prop_map(|(envelope, dedup)| {
        let mut outgoing = Outgoing::from(envelope);
        outgoing.dedup = dedup.map(Box::new);
        outgoing
    })
}

prop_compose! {
    fn commit()(
        ids in [number(), number()],
        sends in vec(outgoing(), 0..3),
        acknowledged in vec(number().prop_map(Tag), 0..3),
        records in vec((text(), option::of(bytes())), 0..3),
    ) -> Commit {
        let mut commit = Commit::new(SessionId(ids[0]), OperationId(ids[1]));
        (commit.sends, commit.acknowledged) = (sends, acknowledged);
        commit.records = records.into_iter().map(|(key, value)| RecordChange::new(key, value)).collect();
        commit
    }
}

prop_compose! {
    fn attach()(
        ids in [number(), number()],
        destination in destination(),
        (kind, name, no_local) in (0..5usize, text(), any::<bool>()),
        selector in selector(),
        retries in option::of((any::<u32>(), duration(), duration(), any::<bool>())),
        (deadline, keep_existing) in (option::of(duration()), any::<bool>()),
    ) -> Attach {
        let subscriptions = [
            Subscription::Plain { no_local },
            Subscription::Durable { name: name.clone(), no_local },
            Subscription::Shared { name: name.clone() },
            Subscription::SharedDurable { name },
        ];
        let mut attach = Attach::new(SessionId(ids[0]), ConsumerId(ids[1]), destination);
        attach.subscription = subscriptions.get(kind).cloned();
        (attach.selector, attach.deadline, attach.keep_existing) = (selector, deadline, keep_existing);
        attach.redelivery = retries.map(|(limit, first, longest, keep)| {
            RedeliveryPolicy::new().max_deliveries(limit).backoff(first, longest).keep_order(keep)
        });
        attach
    }
}

prop_compose! {
    fn take()(
        (consumer, [demand, messages, bytes]) in (number(), any::<[u32; 3]>()),
        acknowledged in vec(number().prop_map(Tag), 0..4),
        wait in select(vec![Wait::No, Wait::ForNotice, Wait::ForMessages]),
        last in select(vec![LastAttempts::Mixed, LastAttempts::Alone, LastAttempts::Withheld]),
    ) -> Fetch {
        let mut take = Fetch::new(ConsumerId(consumer), demand);
        (take.wait, take.credit, take.last_attempts) = (wait, Credit { messages, bytes }, last);
        take.acknowledged = Few::from_iter(acknowledged);
        take
    }
}

fn outcome() -> impl Strategy<Value = Outcome> {
    prop_oneof![
        select(vec![Outcome::Acknowledge, Outcome::Release, Outcome::Retry]),
        duration().prop_map(Outcome::RetryAfter),
        text().prop_map(Outcome::DeadLetter),
    ]
}

prop_compose! {
    /// One command of every kind.
    fn commands()(
        [first, second] in [number(), number()],
        (outgoing, commit, attach, take) in (outgoing(), commit(), attach(), take()),
        (tags, outcome, flag) in (vec(number().prop_map(Tag), 0..4), outcome(), any::<bool>()),
        (name, after, from_now) in (text(), option::of(text()), duration()),
        (destination, selector) in (destination(), selector()),
    ) -> Vec<Command> {
        let (session, consumer) = (SessionId(first), ConsumerId(first));
        let operation = OperationId(second);
        let mut browse = Browse::new(destination.clone());
        (browse.selector, browse.as_operator, browse.from) = (selector, flag, second);
        vec![
            Command::OpenSession { session },
            Command::CloseSession { session },
            Command::Send { session, operation, outgoing },
            Command::Commit(Box::new(commit)),
            Command::Withdraw { session, operation },
            Command::Attach(Box::new(attach)),
            Command::Detach { consumer },
            Command::Fetch(take),
            Command::Lease { consumer, priority: jms_core::Priority::HIGHEST },
            Command::StopFetching { consumer, unseen_from: Tag(second) },
            Command::Settle { session, tags: Few::from_iter(tags), outcome, lazy: flag },
            Command::ExtendDeadline { session, tag: Tag(second), from_now },
            Command::Browse(Box::new(browse)),
            Command::ReadRecords { prefix: name.clone(), after },
            Command::CreateTemporary { destination: destination.clone() },
            Command::DeleteTemporary { destination },
            Command::Unsubscribe { name },
            Command::Close,
        ]
    }
}

prop_compose! {
    /// One reply of every kind, and an error.
    fn replies()(
        envelopes in vec(envelope(), 0..3),
        (next, count, flag) in (option::of(number()), any::<u32>(), any::<bool>()),
        state in select(vec![MessageState::Waiting, MessageState::Ready, MessageState::Held]),
        records in vec((text(), bytes()), 0..3),
        description in text(),
    ) -> Vec<Result<Reply, Error>> {
        let offers = envelopes.iter().map(|envelope| {
            let mut offer = Transfer::new(envelope.clone(), Tag(next.unwrap_or(0)), count);
            offer.last_attempt = flag;
            offer
        });
        let messages = envelopes.iter().map(|one| Browsed::new(one.clone(), count, state)).collect();
        vec![
            Ok(Reply::Done),
            Ok(Reply::Duplicate),
            Ok(Reply::Credit(Credit { messages: count, bytes: !count })),
            Ok(Reply::Fetched(offers.collect())),
            Ok(Reply::AskAgain),
            Ok(Reply::Page { messages, next }),
            Ok(Reply::Records(records)),
            Err(Error::new(ErrorKind::OutcomeUnknown, description).with_retryable(flag)),
        ]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    number: u64,
    note: Option<String>,
    price: f64,
    items: BTreeMap<String, Vec<i32>>,
}

fn order() -> impl Strategy<Value = Order> {
    let items = btree_map(text(), vec(any::<i32>(), 0..4), 0..4);
    (number(), option::of(text()), any::<f64>(), items)
        .prop_map(|(number, note, price, items)| Order { number, note, price, items })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn messages_round_trip(envelope in envelope()) {
        assert_round_trips(&envelope);
        assert_round_trips(envelope.message());
    }

    #[test]
    fn ids_and_destinations_round_trip_as_their_text(id in message_id(), to in destination()) {
        assert_round_trips(&(id.clone(), to.clone()));
        prop_assert_eq!(serde_json::to_value(&id)?, id.to_string());
        prop_assert_eq!(serde_json::to_value(&to)?, to.to_string());
        prop_assert_eq!(id.to_string().parse::<MessageId>()?, id);
        prop_assert_eq!(to.to_string().parse::<Destination>()?, to);
    }

    #[test]
    fn commands_round_trip(commands in commands()) {
        commands.iter().for_each(assert_round_trips);
    }

    #[test]
    fn replies_round_trip(replies in replies()) {
        replies.iter().for_each(assert_round_trips);
    }

    #[test]
    fn object_bodies_round_trip(order in order()) {
        for body in [ObjectBody::json(&order)?, ObjectBody::bincode(&order)?] {
            assert_round_trips(&body);
            prop_assert_eq!(&body.decode::<Order>()?, &order);
        }
    }

    #[test]
    fn bad_object_bodies_are_format_errors(order in order(), edits in edits(), noise in bytes()) {
        for body in [ObjectBody::json(&order)?, ObjectBody::bincode(&order)?] {
            let read = |data: Vec<u8>| ObjectBody::new(body.content_type(), data).decode::<Order>();
            let cut = body.data()[..edits[0].0.index(body.data().len())].to_vec();
            prop_assert_eq!(read(cut).unwrap_err().kind(), ErrorKind::MessageFormat);
            for data in [edited(body.data().to_vec(), &edits), noise.to_vec()] {
                prop_assert!(read(data).err().is_none_or(|e| e.kind() == ErrorKind::MessageFormat));
            }
        }
    }

    #[test]
    fn noise_is_refused_or_sound(noise in bytes()) {
        assert_refused_or_sound::<Envelope>(&noise);
        assert_refused_or_sound::<Command>(&noise);
        assert_refused_or_sound::<Result<Reply, Error>>(&noise);
    }

    #[test]
    fn edited_commands_are_refused_or_sound(commands in commands(), edits in edits()) {
        for command in &commands {
            assert_refused_or_sound::<Command>(&edited(to_bincode(command), &edits));
            assert_refused_or_sound::<Command>(&edited(serde_json::to_vec(command)?, &edits));
        }
    }
}

#[test]
fn decoding_enforces_what_the_constructors_do() {
    let valid = Message::empty().with_property("qty", 3).unwrap();
    let valid = serde_json::to_string(&valid).unwrap();
    for name in ["", "a=b", "a\\tb", "JMSPriority", "JMSXDeliveryCount", "JMSXGroupID"] {
        assert!(serde_json::from_str::<Message>(&valid.replace("qty", name)).is_err(), "{name}");
    }
    // Other software's messages keep names that a selector cannot use.
    assert!(serde_json::from_str::<Message>(&valid.replace("qty", "a b")).is_ok());
    assert!(serde_json::from_str::<MessageId>(r#""42""#).is_err());
    assert!(serde_json::from_str::<Destination>(r#""topic:a..b""#).is_err());
    assert!(serde_json::from_str::<jms_core::Priority>("10").is_err());
    assert!(serde_json::from_str::<jms_core::MapBody>(r#"{"": "Null"}"#).is_err());
    assert!(serde_json::from_str::<Selector>(r#""a = ""#).is_err());
}
