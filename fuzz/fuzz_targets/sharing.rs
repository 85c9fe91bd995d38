//! Reads any bytes as a frame between the processes that share a store.

#![no_main]

use jms_core::backend::remote::{Frame, Request, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn read<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    let Ok(frame) = postcard::from_bytes::<Frame<T>>(bytes) else { return };
    let written = postcard::to_stdvec(&frame).unwrap();
    let again: Frame<T> = postcard::from_bytes(&written).unwrap();
    assert_eq!(postcard::to_stdvec(&again).unwrap(), written);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read::<Request>(bytes);
    read::<Response>(bytes);
});
