//! Has the AMQP listener serve a client that says any bytes: at once, or after a proper beginning.

#![no_main]

/// The header, `open`, `begin`, a sender to the queue `q` on handle 0, a receiver of it on handle 1,
/// and a coordinator on handle 2.
const BEGINNING: [&[u8]; 6] = [
    b"AMQP\0\x01\0\0",
    b"\0\0\0\x11\x02\0\0\0\0S\x10\xc0\x04\x01\xa1\x01c",
    b"\0\0\0\x14\x02\0\0\0\0S\x11\xc0\x07\x04@CR\x40R\x40",
    b"\0\0\0\x1f\x02\0\0\0\0S\x12\xc0\x12\x07\xa1\x01aCB@@@\0S\x29\xc0\x04\x01\xa1\x01q",
    b"\0\0\0\x1f\x02\0\0\0\0S\x12\xc0\x12\x06\xa1\x01bR\x01A@@\0S\x28\xc0\x04\x01\xa1\x01q",
    b"\0\0\0\x1b\x02\0\0\0\0S\x12\xc0\x0e\x07\xa1\x01tR\x02B@@@\0S\x30E",
];

/// Each piece between two bytes of 0xFE becomes a frame of a list with the right size and count, which
/// a fuzzer would rarely hit on: a descriptor, a count, the fields' length, the fields, and a payload.
fn framed(bytes: &[u8]) -> Vec<u8> {
    let mut all = BEGINNING.concat();
    for piece in bytes.split(|byte| *byte == 0xfe) {
        let [code, count, length, rest @ ..] = piece else { continue };
        let length = usize::from(*length).min(rest.len()).min(254) as u8;
        all.extend((14 + rest.len() as u32).to_be_bytes());
        all.extend([2, 0, 0, 0, 0, 0x53, 0x11 + code % 8, 0xc0, length + 1, count % 16]);
        all.extend(rest);
    }
    all
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let said = match bytes {
        [0, rest @ ..] => rest.to_vec(),
        [1, rest @ ..] => [&BEGINNING.concat(), rest].concat(),
        _ => framed(bytes),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let factory = jms_api::factory("mem://").await.unwrap();
        jms_provider_amqp::fuzzing::listener(factory, &said).await;
    });
});
