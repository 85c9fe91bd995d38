//! Reads any bytes as the input of `jms send --jsonl`. What it accepts can be dumped and restored.

#![no_main]
#![allow(
    dead_code,
    unused_imports,
    reason = "the command is no library, so its modules come whole"
)]

#[path = "../../cli/src/failure.rs"]
mod failure;
#[path = "../../cli/src/input/mod.rs"]
mod input;
#[path = "../../cli/src/options.rs"]
mod options;

use jms_api::json::{self, Draft};
use jms_api::{Destination, Envelope, MessageId, ReceivedMessage};

const LIMIT: usize = 1 << 20;

fn dumped(Draft { message, headers }: Draft) -> String {
    let queue = Destination::queue("q").unwrap();
    let headers = headers.complete(MessageId::from_parts([0; 16], 1), queue);
    let mut line = Vec::new();
    json::write_message(&mut line, &ReceivedMessage::new(Envelope::new(headers, message), 1))
        .unwrap();
    String::from_utf8(line).unwrap()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut lines = input::Lines::new(bytes, LIMIT);
    for line in std::iter::from_fn(|| lines.next_batch()).flatten().flat_map(|(_, line)| line) {
        _ = line.parse::<options::Property>();
        let Ok(draft) = json::read_message(&line, LIMIT) else { continue };
        // As text, in which NaN equals itself.
        let original = format!("{:?}", draft.message);
        let dump = dumped(draft);
        assert!(!dump.contains(['\n', '\r']), "{dump}");
        let restored = json::read_message(&dump, LIMIT).unwrap();
        assert_eq!(format!("{:?}", restored.message), original);
        assert_eq!(dumped(restored), dump);
    }
});
