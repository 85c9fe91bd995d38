//! Messages and names as the tables hold them.

use jms_core::json::{read_message, write_briefly};
use jms_core::{Destination, Envelope, Headers, Message, MessageId, Result, Selector};
use ring::digest::{SHA256, digest};
use serde::Serialize;
use tokio_postgres::Row;
use uuid::Uuid;

use crate::database::{Columns, unreadable};

/// The states of an entry, which `tables.sql` describes.
pub(crate) mod state {
    pub(crate) const RETURNED: i16 = 0;
    pub(crate) const BACKING_OFF: i16 = 1;
    pub(crate) const FRESH: i16 = 2;
    pub(crate) const HELD: i16 = 3;
    pub(crate) const SNOOZED: i16 = 4;
    pub(crate) const DELAYED: i16 = 5;
    pub(crate) const UNROUTED: i16 = 6;
}

/// What `jms.key_of` gives for the parts with line feeds between them.
pub(crate) fn key_of(parts: &[&str]) -> Uuid {
    Uuid::from_slice(&digest(&SHA256, parts.join("\n").as_bytes()).as_ref()[..16])
        .unwrap_or_default()
}

/// The queue of this name, or the topic's own.
pub(crate) fn home_of(destination: &Destination) -> Uuid {
    key_of(&[&destination.to_string()])
}

pub(crate) fn group_of(envelope: &Envelope) -> Option<i32> {
    envelope.message().group().map(|group| key_of(&[group]).as_fields().0.cast_signed() & i32::MAX)
}

/// A time or a wait, which stays far enough from the end of a `bigint` to be added to another.
pub(crate) fn millis(value: impl TryInto<i64>) -> i64 {
    const MOST: i64 = 1 << 60;
    value.try_into().map_or(MOST, |value| value.min(MOST))
}

/// PostgreSQL's text cannot hold a NUL.
pub(crate) fn printable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

pub(crate) fn encode(envelope: &Envelope) -> Result<String> {
    let mut line = Vec::with_capacity(envelope.stored_size() + 128);
    write_briefly(&mut line, envelope)?;
    String::from_utf8(line).map_err(unreadable)
}

pub(crate) fn decode(destination: &str, line: &str) -> Result<Envelope> {
    let draft = read_message(line, usize::MAX)?;
    let headers = draft.headers.complete(MessageId::from_parts([0; 16], 0), destination.parse()?);
    Ok(Envelope::decoded(headers, draft.message))
}

/// What a row that cannot be read is shown and dead-lettered as: a message whose text is the row's.
pub(crate) fn decode_or_wrap(destination: &str, line: &str) -> Result<Envelope> {
    decode(destination, line).or_else(|_| {
        let id = MessageId::from_parts(key_of(&[line]).into_bytes(), 0);
        Ok(Envelope::new(Headers::new(id, destination.parse()?, 0), Message::text(line)))
    })
}

pub(crate) fn selector_of(bytes: Option<&[u8]>) -> Result<Option<Selector>> {
    bytes.map(|bytes| Selector::parse(&String::from_utf8_lossy(bytes))).transpose()
}

/// One entry as it was seen. A step that names it does nothing to an entry that has changed since.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Place {
    pub(crate) queue: Uuid,
    pub(crate) state: i16,
    pub(crate) rank: i16,
    pub(crate) id: i64,
    pub(crate) holder: i64,
    pub(crate) deliveries: i32,
}

pub(crate) fn snoozes_of(row: &Row) -> Result<u16> {
    Ok(row.read::<i32>("snoozes")?.try_into().unwrap_or(u16::MAX))
}

/// A row of `entries`.
pub(crate) struct Entry {
    pub(crate) place: Place,
    pub(crate) envelope: Envelope,
    pub(crate) failures: u32,
    pub(crate) snoozes: u16,
}

impl Entry {
    pub(crate) fn of(row: &Row) -> Result<Self> {
        let place = Place {
            queue: row.read("queue")?,
            state: row.read("state")?,
            rank: row.read("rank")?,
            id: row.read("id")?,
            holder: row.read("holder")?,
            deliveries: row.read("deliveries")?,
        };
        Self::at(place, decode_or_wrap(row.read("destination")?, row.read("message")?)?, row)
    }

    pub(crate) fn at(place: Place, envelope: Envelope, row: &Row) -> Result<Self> {
        let failures = row.read::<i32>("failures")?.unsigned_abs();
        Ok(Self { place, envelope, failures, snoozes: snoozes_of(row)? })
    }
}
