//! Reads any text as a call or a response of the `soap://` link, and as an XML Schema time.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    jms_provider_soap::fuzzing::link(text);
    jms_provider_soap::fuzzing::time(text);
});
