//! Reads any topic expression, and tries it on any topic.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (expression, topic) = text.split_once('\n').unwrap_or((text, "{urn:t}a/b"));
    jms_provider_soap::fuzzing::topics(expression, topic);
});
