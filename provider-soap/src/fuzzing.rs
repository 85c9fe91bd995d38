//! The entry points of the fuzz targets. Each panics if something that must hold does not.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a panic is how a fuzzer is told")]

use jms_core::Destination;

use crate::http::charset_of;
use crate::inbound::{Head, read_envelope, up_to_the_body};
pub use crate::link::fuzzing::link;
use crate::reliable::requests::Name;
use crate::reliable::source::verdict;
use crate::reliable::{Control, Reliability};
use crate::server::Request;
use crate::soap::{Endpoint, Envelope, Fault};
use crate::wsn::{Dialect, Edition, Notification, Payload, Query, Topic, TopicExpression};
use crate::xml::time::Time;
use crate::xml::{self, Bounds, Node, Xml};
use crate::xpath::XPath;

const UNBOUNDED: Bounds = Bounds { depth: usize::MAX, nodes: usize::MAX };

fn prefixes() -> Vec<(String, String)> {
    ["t", "u"].map(|prefix| (prefix.to_owned(), format!("urn:{prefix}"))).into()
}

/// Reads any bytes as a request. Its fault is well-formed, and its notifications can be passed on.
pub fn envelope(bytes: &[u8]) {
    let mut head = Head::default();
    match read_envelope(bytes, (None, Bounds::default()), &mut head, Request::read) {
        Err(fault) => {
            let written = head.answer(Err(fault)).1.unwrap().to_bytes();
            let document = xml::parse(std::str::from_utf8(&written).unwrap(), UNBOUNDED).unwrap();
            assert!(Envelope::read(&document).unwrap().fault().is_some());
        }
        Ok(Request::Notify(notifications)) => {
            let written = Notification::notify(&notifications, Edition::Standard);
            let again = written
                .read(|notify| Notification::read_all(notify, Edition::Standard))
                .unwrap()
                .unwrap();
            let gist = |all: &[Notification]| {
                all.iter().map(|one| (one.topic.clone(), one.payload.text())).collect::<Vec<_>>()
            };
            assert_eq!(gist(&notifications), gist(&again));
        }
        Ok(Request::Other(element)) => assert!(element.read(|_| ()).is_some(), "{element}"),
        Ok(_) => {}
    }
}

/// Reads any bytes as the start of a stranger's request, and as whatever another stack may answer.
pub fn answer(bytes: &[u8]) {
    let first_line = bytes.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let charset = str::from_utf8(first_line).ok().and_then(charset_of);
    _ = up_to_the_body(bytes, charset);
    let Ok(text) = xml::decode(bytes, charset) else { return };
    let Ok(document) = xml::parse(&text, Bounds::default()) else { return };
    let Ok(envelope) = Envelope::read(&document) else { return };
    for protocol in [Reliability::ReliableMessaging, Reliability::WsReliability] {
        _ = verdict(&envelope, &Name { protocol, id: "s".into() }, 2);
    }
    for element in document.descendants().filter(Node::is_element).take(64) {
        _ = (Fault::to_error(element), Time::read(element), Control::read(element));
        _ = Endpoint::read(element).map(|endpoint| endpoint.without_credentials());
        _ = Payload::of_element(element).map(|one| Notification::raw(one).value_change());
    }
}

/// Reads any text as a topic expression. Whatever matches it is within its covering pattern.
pub fn topics(expression: &str, topic: &str) {
    let query = Query { dialect: None, text: expression.to_owned(), prefixes: prefixes() };
    let (Ok(expression), Ok(topic)) =
        (TopicExpression::parse(&query, Dialect::Full), topic.parse::<Topic>())
    else {
        return;
    };
    assert_eq!(topic.to_string().parse::<Topic>().unwrap(), topic);
    if let (true, Ok(cover), Ok(destination)) =
        (expression.matches(&topic), Destination::topic(expression.cover()), topic.destination())
    {
        assert!(cover.matches(&destination));
    }
}

/// Reads any text as XPath, and evaluates it on any document. Its negation gives the opposite.
pub fn xpath(expression: &str, document: &str) {
    const BUDGET: u64 = 100_000;
    let Ok(parsed) = XPath::parse(expression, &prefixes()) else { return };
    let sample =
        r#"<t:a xmlns:t="urn:t" n="1">2<b n="x">3</b><!--c--><t:a><b/>4.5</t:a><?p q?></t:a>"#;
    let document = Xml::parse(document).unwrap_or_else(|_| sample.parse().unwrap());
    let holds = |xpath: &XPath| document.read(|root| xpath.holds(root, BUDGET).ok()).unwrap();
    let negation = XPath::parse(&format!("not({expression})"), &prefixes()).ok();
    if let (Some(plain), Some(negated)) = (holds(&parsed), negation.as_ref().and_then(holds)) {
        assert_ne!(plain, negated);
    }
}

/// Reads any text as a time or a duration. A time, written again, reads back the same.
pub fn time(text: &str) {
    if let Ok(time) = Time::parse_relative(text) {
        assert!(Time::parse(&time.to_string()).unwrap() == time, "{time}");
    }
}
