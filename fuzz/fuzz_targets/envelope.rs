//! Reads any bytes as a SOAP request.

#![no_main]

libfuzzer_sys::fuzz_target!(|request: &[u8]| jms_provider_soap::fuzzing::envelope(request));
