//! Reads any bytes as a SOAP request, and as an answer.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    jms_provider_soap::fuzzing::envelope(bytes);
    jms_provider_soap::fuzzing::answer(bytes);
});
