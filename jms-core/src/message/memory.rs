//! The memory that a message takes, and keeping it to that.
//!
//! A footprint depends only on what a message says, so every process reckons the same one. What it
//! cannot see is given back instead: spare capacity, and the rest of a buffer that a body is cut from.

use std::mem;

use bytes::Bytes;

use super::{Body, Headers, Message, Value};

/// The allocation of an envelope, and its place in a queue.
const ENVELOPE_BYTES: usize = 256;
/// A property's slot in its vector.
const PROPERTY_BYTES: usize = 64;
/// What an allocator adds to a short text.
const ALLOCATION_BYTES: usize = 24;
/// The box of the correlation id, type and reply-to, and their texts' allocations.
const OPTIONAL_HEADERS_BYTES: usize = 128;
/// A map's first node, which has room for eleven entries.
const MAP_BYTES: usize = 576;
/// An entry's share of nodes that can be half empty, and the allocation of its name.
const ENTRY_BYTES: usize = 160;
/// A value's slot in a stream, beyond what counts towards its size.
const SLOT_BYTES: usize = 32;
/// No longer name is kept inside a destination.
const INLINE_NAME_BYTES: usize = 23;

/// What a message counts for on disk. It is more than its record, apart from its destination.
#[inline]
pub(super) fn stored_size(headers: &Headers, message: &Message) -> usize {
    let id = headers.message_id.foreign_len();
    let original = message.original().map_or(0, Bytes::len);
    ENVELOPE_BYTES + PROPERTY_BYTES * message.properties().len() + message.size() + id + original
}

#[inline]
pub(super) fn footprint(headers: &Headers, message: &Message) -> usize {
    let allocation = |value: &Value| match value {
        Value::String(_) | Value::Bytes(_) => ALLOCATION_BYTES,
        _ => 0,
    };
    let structure = match message.body() {
        Body::Empty | Body::Text(_) | Body::Bytes(_) => 0,
        Body::Object(_) => 2 * ALLOCATION_BYTES,
        Body::Map(map) => {
            MAP_BYTES + map.iter().map(|(_, value)| ENTRY_BYTES + allocation(value)).sum::<usize>()
        }
        Body::Stream(stream) => {
            stream.values().iter().map(|value| SLOT_BYTES + allocation(value)).sum()
        }
    };
    let optional = if message.has_optional_headers() { OPTIONAL_HEADERS_BYTES } else { 0 };
    let name = headers.destination.name().len();
    let name = if name > INLINE_NAME_BYTES { ALLOCATION_BYTES + name } else { 0 };
    stored_size(headers, message) + structure + optional + name
}

/// Spare room is given back once it is more than a quarter of what is used, and worth a copy.
/// Shrinking in place would leave a hole that is just too small for the sender's next buffer.
#[inline]
fn is_wasteful(used_bytes: usize, capacity_bytes: usize) -> bool {
    capacity_bytes - used_bytes > 128 + used_bytes / 4
}

#[inline]
pub(super) fn trim_text(text: &mut String) {
    if is_wasteful(text.len(), text.capacity()) {
        *text = text.as_str().to_owned();
    }
}

#[inline]
pub(super) fn trim_vec<T>(items: &mut Vec<T>) {
    if is_wasteful(size_of_val(&**items), items.capacity() * size_of::<T>()) {
        let mut exact = Vec::with_capacity(items.len());
        exact.append(items);
        *items = exact;
    }
}

/// Nothing tells how large a shared buffer is, so one that has another owner is copied.
#[inline]
pub(crate) fn trim_bytes(bytes: &mut Bytes) {
    /// Copying this much is quicker than asking.
    const SMALL_BYTES: usize = 768;

    if bytes.len() <= SMALL_BYTES {
        *bytes = Bytes::copy_from_slice(bytes);
    } else {
        let mut owned = Vec::from(mem::take(bytes));
        trim_vec(&mut owned);
        *bytes = owned.into();
    }
}
