//! Reads any XPath expression, and evaluates it on any document.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (expression, document) = text.split_once('\0').unwrap_or((text, ""));
    jms_provider_soap::fuzzing::xpath(expression, document);
});
