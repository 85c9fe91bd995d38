//! Selectors, through the public API.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a helper that cannot do its job should fail the test that called it"
)]

mod arithmetic;
mod corpus;
mod effort;
mod equality;
mod errors;
mod index;
mod language;
mod like;
mod limits;

use jms_core::{
    Destination, Envelope, ErrorKind, Headers, Message, MessageId, PropertyValue, Selector,
};
use proptest::test_runner::{Config, RngSeed};

fn headers() -> Headers {
    Headers::new(MessageId::from_parts([0; 16], 1), Destination::topic("news").unwrap(), 1000)
}

fn with_a(value: impl Into<PropertyValue>) -> Envelope {
    Envelope::new(headers(), Message::empty().with_property("a", value).unwrap())
}

fn selects(selector: &str, envelope: &Envelope) -> bool {
    Selector::parse(selector).unwrap().matches(envelope)
}

/// `None` is unknown.
fn truth(condition: &str, envelope: &Envelope) -> Option<bool> {
    match (selects(condition, envelope), selects(&format!("NOT ({condition})"), envelope)) {
        (false, false) => None,
        (holds, _) => Some(holds),
    }
}

fn refusal(selector: &str) -> String {
    let error = Selector::parse(selector).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidSelector);
    error.to_string()
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(381), failure_persistence: None, ..Config::default() }
}
