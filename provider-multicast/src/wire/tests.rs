//! Golden bytes: what peers of this version say, and later ones must still understand.

use std::time::Duration;

use jms_core::backend::{ConsumerId, LastAttempts, MessageState, Outcome, SessionId, Tag};
use jms_core::{
    Destination, Envelope, Error, ErrorKind, Headers, Message, MessageId, RedeliveryPolicy,
};
use proptest::prelude::*;

use super::*;
use crate::carrier::seal::{Domain, Sealer};
use crate::composer::Composer;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/wire/golden.txt");

fn envelope(number: u64, timestamp: u64, text: &str) -> Envelope {
    let topic = Destination::topic("t").unwrap();
    Envelope::new(
        Headers::new(MessageId::from_parts([5; 16], number), topic, timestamp),
        Message::text(text),
    )
}

fn packets() -> Vec<(&'static str, Control<'static>)> {
    let identity = Identity { store: Id([1; 16]), run: 300, name: Some("a".into()) };
    let introduction =
        Introduction { identity, others: vec![(Id([2; 16]), "10.0.0.2:7401".parse().unwrap())] };
    let (to, link, your_link) = ([3; 12], LinkNo(4), LinkNo(5));
    let status = Status {
        link,
        your_link,
        next: 6,
        held: Raw(&[2, 1]),
        window: 1024,
        seen: [7, 8],
        hears_group: true,
        hears_full_size: false,
    };
    vec![
        ("hello", Control::Hello(introduction.clone())),
        ("open", Control::Open { to, link, introduction: introduction.clone() }),
        ("accept", Control::Accept { to, link, your_link, introduction }),
        ("status", Control::Status(status)),
        ("reset", Control::Reset { to, your_link }),
    ]
}

fn notices() -> Vec<(&'static str, Notice)> {
    let (id, connection, transaction) = (Id([1; 16]), ConnectionNo(2), TransactionId(3, 4));
    let (session, tags) = (SessionNo(connection, SessionId(5)), vec![Tag(6), Tag(7)]);
    let (consumer_no, selector) =
        (ConsumerNo(session, ConsumerId(8)), Some("n > 1".parse().unwrap()));
    let (topic, queue) = (Destination::topic("t").unwrap(), Destination::queue("q").unwrap());
    let terms = Terms {
        client_id: Some("c".into()),
        name: "s".into(),
        topic: topic.clone(),
        selector: Option::clone(&selector),
    };
    let sharing = Sharing { terms: terms.clone(), is_durable: true };
    let ask = |request| Notice::Request { id: Some(9), request };
    let reply = |response| Notice::Reply { id: 9, result: Ok(response) };
    let want = |source, redelivery, deadline| {
        ask(Request::Want(consumer_no, Want { source, redelivery, deadline }))
    };
    let settle =
        |outcome| ask(Request::Settle { session, tags: tags.clone(), outcome, lazy: false });
    let borrow = |last_attempts| {
        let credit = jms_core::backend::Credit { messages: 12, bytes: 13 };
        ask(Request::Fetch(
            consumer_no,
            Ask { up_to: Some(10), demand: 11, credit, last_attempts, waits: true },
        ))
    };
    let (message, second) = (Whole(envelope(1, 2, "x")), Duration::from_secs(1));
    let seen = |state| Seen {
        place: 1,
        delivery_count: 2,
        state,
        last_error: Some("e".into()),
        next_attempt: Some(3),
        message: message.clone(),
    };
    let recall = |recall| Notice::Recall { connection, consumer: ConsumerId(8), recall };
    let states = [MessageState::Waiting, MessageState::Ready, MessageState::Held];
    vec![
        (
            "subscribed",
            ask(Request::Learn(Fact::Subscribed(
                id,
                Durable { terms, no_local: true, owner: Some(Id([2; 16])) },
            ))),
        ),
        (
            "unsubscribed",
            Notice::Request { id: None, request: Request::Learn(Fact::Unsubscribed(id)) },
        ),
        ("forgotten", ask(Request::Learn(Fact::Forgotten(id)))),
        (
            "subscriber",
            ask(Request::Add(
                id,
                Interest::Subscriber { topic, selector: None, no_local: Some(connection) },
            )),
        ),
        ("member", ask(Request::Add(id, Interest::Member(sharing.clone())))),
        ("temporary", ask(Request::Add(id, Interest::Temporary("temp-queue:x".parse().unwrap())))),
        ("remove", ask(Request::Remove(id))),
        ("claim", ask(Request::Claim("c".into()))),
        ("relay", ask(Request::Relay)),
        ("flush", ask(Request::Flush(Some(id)))),
        (
            "want-queue",
            want(
                Wanted::Queue(queue.clone(), selector),
                Some(RedeliveryPolicy::new()),
                Some(second),
            ),
        ),
        ("want-shared", want(Wanted::Shared(sharing), None, None)),
        ("want-durable", want(Wanted::Durable(id), None, None)),
        ("unwant", ask(Request::Unwant(consumer_no))),
        ("fetch-mixed", borrow(LastAttempts::Mixed)),
        ("fetch-alone", borrow(LastAttempts::Alone)),
        ("fetch-withheld", borrow(LastAttempts::Withheld)),
        ("acknowledge", settle(Outcome::Acknowledge)),
        ("release", settle(Outcome::Release)),
        ("retry", settle(Outcome::Retry)),
        ("failed", settle(Outcome::Failed("e".into()))),
        ("retry-after", settle(Outcome::RetryAfter(second))),
        ("dead-letter", settle(Outcome::DeadLetter("r".into()))),
        (
            "extend-deadline",
            ask(Request::ExtendDeadline { session, tag: Tag(6), from_now: second }),
        ),
        ("end-session", ask(Request::EndSession { session, last_seen: Tag(6), has_died: true })),
        ("prepare", ask(Request::Prepare { session, tags: tags.clone(), transaction })),
        ("outcome", ask(Request::Outcome { transaction, committed: true })),
        ("browse", ask(Request::Browse { queue, selector: None, as_operator: true, from: 1 })),
        ("done", reply(Response::Done)),
        (
            "transfers",
            reply(Response::Transfers(vec![Transferred {
                tag: Tag(6),
                delivery_count: 2,
                last_attempt: true,
                message: message.clone(),
            }])),
        ),
        ("next", reply(Response::Next(1))),
        ("backing-off", reply(Response::BackingOff(1))),
        ("nothing", reply(Response::Nothing)),
        ("page", reply(Response::Page { messages: states.map(seen).into(), next: Some(3) })),
        (
            "error",
            Notice::Reply { id: 9, result: Err(Error::new(ErrorKind::PeerUnavailable, "e")) },
        ),
        ("synced", Notice::Synced { client_ids: vec!["c".into()], doubts: vec![transaction] }),
        ("kept", Notice::Kept { queue: id, seq: 1, credit: 2 }),
        ("evicted", Notice::Evicted { queue: id }),
        ("ready", Notice::Ready { connection, consumer: ConsumerId(8) }),
        ("lease", ask(Request::Lease(consumer_no, jms_core::Priority::DEFAULT))),
        ("stop-fetching", ask(Request::StopFetching { consumer_no, unseen_from: Tag(6) })),
        ("recall", recall(Recall::Everything)),
        ("recall-acknowledgements", recall(Recall::Acknowledgements)),
        ("bye", Notice::Bye { owes: true }),
        (
            "error-with-code",
            Notice::Reply { id: 9, result: Err(Error::new(ErrorKind::Other, "e").with_code("c")) },
        ),
        ("snooze", settle(Outcome::Snooze(second))),
    ]
}

/// The names of an enum's variants, in order, as serde lists them when it meets another.
fn variants<'a, T: Deserialize<'a>>() -> Vec<String> {
    let unknown = serde::de::value::StrDeserializer::<serde::de::value::Error>::new("?");
    let complaint = T::deserialize(unknown).err().unwrap().to_string();
    let (_, expected) = complaint.split_once(", expected ").unwrap();
    expected.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes);
    bytes
}

fn batch_of(messages: &[(u64, Envelope)]) -> (Vec<u8>, u64) {
    let mut batch = BatchWriter::default();
    messages.iter().for_each(|(seq, envelope)| batch.push(*seq, envelope));
    let cost = batch.cost();
    (written(|out| batch.finish(&[Id([1; 16]), Id([2; 16])], out)), cost)
}

fn frames_in(stream: &[u8], block_bytes: usize) -> Result<Vec<Frame>, Malformed> {
    let (mut composer, mut frames) = (Composer::default(), Vec::new());
    stream
        .chunks(block_bytes)
        .try_for_each(|block| composer.push(block, |frame| frames.push(frame)))?;
    Ok(frames)
}

#[test]
fn every_packet_and_frame_has_its_golden_bytes() {
    let mut sealer =
        Sealer::new(&Domain::new("239.1.1.1:7400".parse().unwrap(), b"0123456789abcdef"), [3; 12])
            .unwrap();
    let data = |out: &mut Vec<u8>| {
        Data::write(out, true, &[(LinkNo(1), 2), (LinkNo(3), (1 << 32) + 4)], b"block")
    };
    let sealed = written(|out| assert_eq!(sealer.seal(out, data), 1));
    let batch = batch_of(&[(10, envelope(1, 100, "a")), (12, envelope(4, 105, "b"))]).0;
    let mut all = vec![("datagram", sealed), ("data", written(data)), ("messages", batch)];
    all.extend(packets().iter().map(|(name, packet)| (*name, written(|out| packet.write(out)))));
    all.extend(notices().iter().map(|(name, notice)| (*name, written(|out| notice.write(out)))));
    all.push(("plain-data", written(|out| Data::write(out, false, &[(LinkNo(1), 2)], b"block"))));

    let lines: Vec<_> =
        all.iter().map(|(name, bytes)| format!("{name} {}", hex::encode(bytes))).collect();
    let golden = std::fs::read_to_string(GOLDEN).unwrap();
    assert_eq!(golden.lines().collect::<Vec<_>>(), lines, "now:\n{}\n", lines.join("\n"));
}

#[test]
fn no_kind_of_packet_or_frame_is_left_out() {
    let all = format!("{:?} {:?}", packets(), notices());
    let words: Vec<_> = all.split(|c: char| !c.is_alphanumeric()).collect();
    let kinds = [
        variants::<Control<'_>>(),
        variants::<Fact>(),
        variants::<Interest>(),
        variants::<LastAttempts>(),
        variants::<MessageState>(),
        variants::<Notice>(),
        variants::<Outcome>(),
        variants::<Request>(),
        variants::<Response>(),
        variants::<Wanted>(),
    ];
    for kind in kinds.iter().flatten() {
        assert!(words.contains(&&**kind), "no golden sample is a {kind}");
    }
}

#[test]
fn every_kind_of_error_keeps_its_number() {
    let numbered = "IllegalState InvalidArgument InvalidConfiguration InvalidClientId \
        InvalidDestination InvalidSelector MessageFormat MessageEof NumberFormat LimitExceeded \
        ResourceAllocation Security TransactionRolledBack OutcomeUnknown DeadlineExceeded \
        ConnectionLost Unsupported Storage StoreLocked StoreDamaged Other PeerUnavailable Interrupted";
    assert_eq!(variants::<ErrorKind>().join(" "), numbered);
    for (name, number) in numbered.split(' ').zip(0..) {
        let bytes = [number, 1, b'e', 0, 0];
        let error: Error = from_bytes(&bytes).unwrap();
        assert_eq!((format!("{:?}", error.kind()), to_bytes(&error)), (name.into(), bytes.into()));
    }
}

#[test]
fn every_packet_and_frame_reads_back_and_no_part_of_one_does() {
    for (name, packet) in packets() {
        let bytes = written(|out| packet.write(out));
        assert!((0..bytes.len()).all(|cut| Packet::read(&bytes[..cut]).is_err()), "{name}");
        assert_eq!(Packet::read(&bytes), Ok(Packet::Control(packet)));
    }
    for (name, notice) in notices() {
        let bytes = written(|out| notice.write(out));
        let [Frame::Notice(read)] = &frames_in(&bytes, 3).unwrap()[..] else { panic!("{name}") };
        assert_eq!(written(|out| read.write(out)), bytes, "{name}");
        assert!(
            (LENGTH_BYTES..bytes.len()).all(|cut| Frame::read(&bytes[LENGTH_BYTES..cut]).is_err()),
            "{name}"
        );
    }
}

#[test]
fn the_largest_introduction_fits_a_small_datagram() {
    let identity =
        Identity { store: Id([1; 16]), run: u64::MAX, name: Some("n".repeat(LONGEST_NAME_BYTES)) };
    let others = vec![(Id([2; 16]), "255.255.255.255:65535".parse().unwrap()); MOST_INTRODUCED];
    let (link, introduction) = (LinkNo(u32::MAX), Introduction { identity, others });
    let accept = Control::Accept { to: [3; 12], link, your_link: link, introduction };
    assert!(written(|out| accept.write(out)).len() <= crate::carrier::seal::SMALL_PACKET_BYTES);
}

#[test]
fn a_frame_cannot_claim_more_than_the_largest_or_hold_too_many_messages() {
    let claiming = |length: usize| {
        frames_in(&u32::try_from(length).unwrap().to_le_bytes(), 4).map(|all| all.len())
    };
    assert_eq!(
        [claiming(LARGEST_FRAME_BYTES), claiming(LARGEST_FRAME_BYTES + 1)],
        [Ok(0), Err(Malformed)]
    );
    let with = |count| {
        let messages: Vec<_> = (0..count).map(|number| (number, envelope(number, 1, ""))).collect();
        frames_in(&batch_of(&messages).0, 1000).is_ok()
    };
    assert_eq!([with(1024), with(1025)], [true, false]);
}

fn any_message() -> impl Strategy<Value = (u64, Envelope)> {
    let number = || prop_oneof![0..5_u64, any::<u64>(), Just(u64::MAX)];
    (number(), [number(), number(), number(), number()], 0..3_u8, ".{0,5}").prop_map(
        |(seq, numbers, kind, text)| {
            let mut headers = envelope(numbers[0], numbers[1], "").headers().clone();
            match kind {
                0 => {}
                1 => (headers.expiration, headers.delivery_time) = (numbers[2], numbers[3]),
                _ => headers.message_id = "ID:foreign".parse().unwrap(),
            }
            (seq, Envelope::new(headers, Message::text(text)))
        },
    )
}

proptest! {
    #[test]
    fn a_batch_reads_back_whole_at_the_same_cost_however_it_is_cut(
        messages in proptest::collection::vec(any_message(), 1..20),
        block_bytes in 1..200_usize,
    ) {
        let (bytes, cost) = batch_of(&messages);
        let mut frames = frames_in(&bytes.repeat(2), block_bytes).unwrap();
        let [Frame::Messages(_), Frame::Messages(batch)] = &mut frames[..] else { panic!("{frames:?}") };
        let read: Vec<_> = std::iter::from_fn(|| batch.pop().unwrap()).collect();
        assert_eq!((read, batch.cost), (messages, cost));
    }
}
