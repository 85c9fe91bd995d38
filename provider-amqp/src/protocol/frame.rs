//! Frames: a size, a channel, a performative and perhaps a payload.

use bytes::{Buf, Bytes, BytesMut};
use jms_core::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{shape, violation};

pub(crate) const LARGEST_FRAME: usize = 128 << 10;
pub(super) const HEADER_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Amqp = 0,
    Sasl = 1,
}

/// One with no body is a heartbeat.
pub(crate) struct Frame {
    pub(crate) channel: u16,
    pub(crate) body: Bytes,
}

impl Frame {
    /// Gives the performative, and what follows it.
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<(T, Bytes)> {
        let (performative, _) =
            shape::split_value(&self.body).ok_or_else(|| violation("a frame is malformed"))?;
        let decoded = serde_amqp::from_slice(performative)
            .map_err(|error| violation(format!("a frame is malformed: {error}")))?;
        Ok((decoded, self.body.slice(performative.len()..)))
    }
}

/// Takes a frame off the input, if a whole one is there.
pub(crate) fn take(input: &mut BytesMut) -> Result<Option<Frame>> {
    let Some(mut header) = input.get(..HEADER_BYTES) else { return Ok(None) };
    let (size, start) = (header.get_u32() as usize, usize::from(header.get_u8()) * 4);
    let (_kind, channel) = (header.get_u8(), header.get_u16());
    if size > LARGEST_FRAME {
        return Err(violation(format!(
            "a frame has {size} bytes, and the limit is {LARGEST_FRAME}"
        )));
    }
    if !(HEADER_BYTES..=size).contains(&start) {
        return Err(violation("a frame has an impossible size"));
    }
    Ok((input.len() >= size)
        .then(|| Frame { channel, body: input.split_to(size).freeze().split_off(start) }))
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_amqp::to_vec(value).map_err(|error| {
        Error::new(ErrorKind::MessageFormat, format!("AMQP cannot carry this: {error}"))
    })
}

pub(crate) fn write(
    out: &mut Vec<u8>,
    kind: Kind,
    channel: u16,
    performative: &[u8],
    payload: &[u8],
) {
    let size = (HEADER_BYTES + performative.len() + payload.len()) as u32;
    out.extend(size.to_be_bytes());
    out.extend([HEADER_BYTES as u8 / 4, kind as u8]);
    out.extend(channel.to_be_bytes());
    out.extend_from_slice(performative);
    out.extend_from_slice(payload);
}
