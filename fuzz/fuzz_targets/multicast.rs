//! Gives a peer any datagrams, and any packets and frames from a neighbour that holds the key.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let accepted = jms_provider_multicast::fuzzing::run(input);
    assert!(accepted.is_some_and(|datagrams| datagrams >= 2), "the link was never made");
});
