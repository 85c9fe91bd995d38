//! What peers say to each other: version 2 of the format in `docs/multicast-wire.md`.
//!
//! Variants and fields are numbered by position. Golden-byte tests pin them, along with the types of
//! `jms-core` that they hold. Any change needs a new version in the datagram's header, by which
//! peers of different releases refuse each other. Some of these types are also stored in a peer's
//! directory, and those must stay readable.

mod frame;
mod messages;
mod packet;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub(crate) use self::frame::*;
pub(crate) use self::messages::{Batch, BatchWriter};
pub(crate) use self::packet::*;

pub(crate) const LONGEST_NAME_BYTES: usize = 64;

/// The random name of a store, a subscription or an interest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Id(pub(crate) [u8; 16]);

impl Id {
    /// Where a queue's id goes, this means everything that a peer sends by way of its relay.
    pub(crate) const UPLINK: Self = Self([0; 16]);
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Id {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let is_hex = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let number = u128::from_str_radix(text, 16).ok().filter(|_| is_hex).ok_or(Malformed)?;
        Ok(Self(number.to_be_bytes()))
    }
}

/// One run of one peer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) store: Id,
    /// Higher at each opening of the store.
    pub(crate) run: u64,
    pub(crate) name: Option<String>,
}

/// Bytes that do not mean what they should.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

#[inline]
pub(crate) fn put(out: &mut Vec<u8>, value: &impl Serialize) {
    // Only a writer can fail for the types here, and a vector does not.
    let written = postcard::to_io(value, out);
    debug_assert!(written.is_ok());
}

pub(crate) fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    put(&mut bytes, value);
    bytes
}

/// Reads a value from the front of `bytes`. No length in them decides the size of an allocation.
#[inline]
fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T, Malformed> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| Malformed)?;
    *bytes = rest;
    Ok(value)
}

/// Reads a value that fills `bytes`.
pub(crate) fn from_bytes<'a, T: Deserialize<'a>>(mut bytes: &'a [u8]) -> Result<T, Malformed> {
    let value = take(&mut bytes)?;
    if bytes.is_empty() { Ok(value) } else { Err(Malformed) }
}

/// Bytes that are written with one copy, and read with none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) struct Raw<'a>(pub(crate) &'a [u8]);

impl Serialize for Raw<'_> {
    #[inline]
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

#[cfg(test)]
mod tests;
