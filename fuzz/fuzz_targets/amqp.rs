//! Reads any bytes as a broker's frames, and as an AMQP message.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    jms_provider_amqp::fuzzing::frames(bytes);
    jms_provider_amqp::fuzzing::message(bytes);
});
