//! Parses any text, and evaluates what parses. After a zero byte come the message's values.

#![no_main]

use arbitrary::Unstructured;
use jms_core::backend::SelectorIndex;
use jms_core::{
    Destination, Envelope, ErrorKind, Headers, Message, MessageId, PropertyValue, Selector,
};

/// One property of each type, under its initial; `y` is the byte, `h` the short and `s` the string.
fn envelope(mut values: Unstructured<'_>) -> arbitrary::Result<Envelope> {
    let text: &str = values.arbitrary()?;
    let properties: [(_, PropertyValue); 8] = [
        ("s", text.into()),
        ("b", values.arbitrary::<bool>()?.into()),
        ("y", values.arbitrary::<i8>()?.into()),
        ("h", values.arbitrary::<i16>()?.into()),
        ("i", values.arbitrary::<i32>()?.into()),
        ("l", values.arbitrary::<i64>()?.into()),
        ("f", values.arbitrary::<f32>()?.into()),
        ("d", values.arbitrary::<f64>()?.into()),
    ];
    let mut message = Message::empty().with_type(text);
    properties.into_iter().for_each(|(name, value)| message.set_property(name, value).unwrap());
    let (id, queue) = (MessageId::from_parts([0; 16], 1), Destination::queue("q").unwrap());
    Ok(Envelope::new(Headers::new(id, queue, values.arbitrary()?), message))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (text, values) = input.split_at(input.iter().take_while(|byte| **byte != 0).count());
    let text = String::from_utf8_lossy(text);
    let selector = match Selector::parse(&text) {
        Ok(selector) => selector,
        Err(error) => return assert_eq!(error.kind(), ErrorKind::InvalidSelector),
    };
    let Ok(envelope) = envelope(Unstructured::new(values)) else { return };
    let matches = selector.matches(&envelope);

    let (mut index, mut found) = (SelectorIndex::default(), 0);
    index.insert((), Some(&selector));
    index.for_each_match(&envelope, |()| found += 1);
    assert_eq!(found, u32::from(matches), "the index disagrees");

    if !selector.selects_all() {
        let evaluate = |text: String| {
            let parsed = Selector::parse_within(&text, Selector::MAX_BYTES, Selector::MAX_DEPTH);
            parsed.unwrap().matches(&envelope)
        };
        assert_eq!(evaluate(format!("NOT (NOT ({text}))")), matches);
        assert!(!(matches && evaluate(format!("NOT ({text})"))));
    }
});
