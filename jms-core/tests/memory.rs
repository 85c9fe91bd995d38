//! A message's footprint, against the memory that it really takes.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a test stops at its first failure")]

use bytes::Bytes;
use jms_core::{Body, Envelope, Headers, MapBody, Message, MessageId, ObjectBody, StreamBody};

fn headers(queue: &str) -> Headers {
    Headers::new(MessageId::from_parts([0; 16], 1), queue.parse().unwrap(), 0)
}

fn sent(message: Message) -> Envelope {
    Envelope::new(headers("q"), message)
}

fn roomy(text: &str) -> String {
    let mut roomy = String::with_capacity(1 << 16);
    roomy.push_str(text);
    roomy
}

fn corner_of_a_buffer() -> Bytes {
    Bytes::from(vec![7; 1 << 16]).slice(1000..3000)
}

fn map_of(entries: usize) -> Message {
    let with = |map: MapBody, n: usize| map.with(format!("k{n:04}"), n as i32).unwrap();
    Message::map((0..entries).fold(MapBody::new(), with))
}

type Shape = (&'static str, fn() -> Envelope);

const SHAPES: [Shape; 15] = [
    ("empty", || sent(Message::empty())),
    ("short text", || sent(Message::text("x"))),
    ("roomy text", || sent(Message::text(roomy("x")))),
    ("corner", || sent(Message::bytes(corner_of_a_buffer()))),
    ("object", || sent(Message::new(Body::Object(ObjectBody::new("a/b", corner_of_a_buffer()))))),
    ("map of one", || sent(map_of(1))),
    ("map of twelve", || sent(map_of(12))),
    ("map of a hundred", || sent(map_of(100))),
    ("roomy map", || {
        let map = MapBody::new().with(roomy("a"), roomy("x")).unwrap();
        sent(Message::map(map.with("b", corner_of_a_buffer()).unwrap()))
    }),
    ("stream of numbers", || {
        sent(Message::stream((0..65).fold(StreamBody::new(), StreamBody::with)))
    }),
    ("stream of texts", || sent(Message::stream((0..100).map(|_| "x").collect()))),
    ("properties", || {
        let with = |message: Message, n| message.with_property(format!("p{n}"), "x").unwrap();
        sent((0..33).fold(Message::empty(), with))
    }),
    ("roomy property", || sent(Message::empty().with_property("p", roomy("x")).unwrap())),
    ("headers", || sent(Message::empty().with_correlation_id(roomy("c")).with_type(roomy("t")))),
    ("long names", || {
        let mut headers = headers(&"q".repeat(250));
        headers.message_id = format!("ID:{}", "x".repeat(1000)).parse().unwrap();
        Envelope::new(headers, Message::empty())
    }),
];

/// The memory that the process has been given, whether or not it has touched it.
fn data_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmData")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

/// The only test of this program, since it measures the whole process.
#[test]
fn every_shape_of_message_takes_about_its_footprint() {
    const RECKONED_BYTES: usize = 4 << 20;
    // Nothing is freed until the end, or a later shape would reuse its memory unseen.
    let mut kept = Vec::with_capacity(SHAPES.len() * RECKONED_BYTES / 256);
    for (name, make) in SHAPES {
        let before = data_bytes();
        kept.extend((0..RECKONED_BYTES / make().footprint()).map(|_| make()));
        let percent = (data_bytes() - before) * 100 / RECKONED_BYTES;
        assert!((60..=140).contains(&percent), "{name} takes {percent}% of its footprint");
    }
}
