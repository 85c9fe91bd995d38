//! Reads any bytes as a frame between the processes that share a store.

#![no_main]

use jms_core::backend::remote::{Frame, Request, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn read<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    let Ok(frame) = rmp_serde::from_slice::<Frame<T>>(bytes) else { return };
    let written = rmp_serde::to_vec_named(&frame).unwrap();
    let again: Frame<T> = rmp_serde::from_slice(&written).unwrap();
    assert_eq!(rmp_serde::to_vec_named(&again).unwrap(), written);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read::<Request>(bytes);
    read::<Response>(bytes);
});
