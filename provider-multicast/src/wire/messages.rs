//! A frame of messages that all go to the same queues.
//!
//! Most messages follow one from the same producer, and then only three small steps stand for
//! their headers.

use jms_core::{Envelope, Headers, MessageId};
use serde::{Deserialize, Serialize};

use super::frame::{MESSAGES, begin_frame, end_frame};
use super::{Id, Malformed, Raw, put, take};

/// Bounds what a frame of tiny messages can grow to in memory.
const MOST_MESSAGES: usize = 1024;
/// A frame is decoded only when it is whole, so a long one delays its first message.
const FULL_BYTES: usize = 32 << 10;
/// The least that a message costs in credit beside its bytes.
const MESSAGE_COST: u64 = 256;

#[derive(Serialize, Deserialize)]
enum Carried<'a> {
    Whole {
        seq: u64,
        #[serde(borrow)]
        message: Raw<'a>,
    },
    Following {
        seq_step: u64,
        id_step: u64,
        time_step: u64,
        #[serde(borrow)]
        content: Raw<'a>,
    },
}

/// Turns the headers of one message into those of a later one from the same session.
#[inline]
fn advance(headers: &mut Headers, id_step: u64, time_step: u64) -> Option<()> {
    let (origin, number) = headers.message_id.parts()?;
    headers.message_id = MessageId::from_parts(origin, number.wrapping_add(id_step));
    headers.timestamp = headers.timestamp.wrapping_add(time_step);
    headers.delivery_time = headers.delivery_time.wrapping_add(time_step);
    if headers.expiration != 0 {
        headers.expiration = headers.expiration.wrapping_add(time_step);
    }
    Some(())
}

/// The memory that messages take, encoded or decoded.
fn cost(bytes: usize, messages: usize, footprint: u32) -> u64 {
    (bytes as u64 + messages as u64 * MESSAGE_COST).max(footprint.into())
}

/// The messages stay encoded until they are wanted, which saves memory and keeps the cache warm.
#[derive(Debug)]
pub(crate) struct Batch {
    /// At every peer that the frame goes to. Each picks out its own.
    pub(crate) queues: Vec<Id>,
    /// What it takes from the credit of each queue.
    pub(crate) cost: u64,
    bytes: Vec<u8>,
    read_bytes: usize,
    /// The next message, if it has been decoded.
    next: Option<(u64, Envelope)>,
    last: Option<(u64, Headers)>,
}

impl Batch {
    pub(super) fn read(mut bytes: &[u8]) -> Result<Self, Malformed> {
        let (queues, footprint) = take(&mut bytes)?;
        let (mut rest, mut messages) = (bytes, 0);
        while !rest.is_empty() {
            take::<Carried<'_>>(&mut rest)?;
            messages += 1;
        }
        let (cost, bytes) = (cost(bytes.len(), messages, footprint), bytes.to_vec());
        let mut batch = Self { queues, cost, bytes, read_bytes: 0, next: None, last: None };
        batch.next = Some(batch.pop()?.filter(|_| messages <= MOST_MESSAGES).ok_or(Malformed)?);
        Ok(batch)
    }

    /// The next message, with its origin's number for it.
    #[inline]
    pub(crate) fn pop(&mut self) -> Result<Option<(u64, Envelope)>, Malformed> {
        let mut rest = &self.bytes[self.read_bytes..];
        if self.next.is_some() || rest.is_empty() {
            return Ok(self.next.take());
        }
        let carried = take(&mut rest)?;
        self.read_bytes = self.bytes.len() - rest.len();
        Ok(Some(match carried {
            Carried::Whole { seq, message } => {
                let envelope = jms_engine::read_message(message.0).map_err(|_| Malformed)?;
                self.last = Some((seq, envelope.headers().clone()));
                (seq, envelope)
            }
            Carried::Following { seq_step, id_step, time_step, content } => {
                let (seq, headers) = self.last.as_mut().ok_or(Malformed)?;
                *seq = seq.wrapping_add(seq_step);
                advance(headers, id_step, time_step).ok_or(Malformed)?;
                let message = jms_engine::read_content(content.0).map_err(|_| Malformed)?;
                (*seq, Envelope::decoded(headers.clone(), message))
            }
        }))
    }

    /// Undoes the last `pop`.
    pub(crate) fn put_back(&mut self, seq: u64, envelope: Envelope) {
        self.next = Some((seq, envelope));
    }
}

/// It can be used again once it has finished a frame.
#[derive(Default)]
pub(crate) struct BatchWriter {
    out: Vec<u8>,
    messages: usize,
    footprint: u32,
    last: Option<(u64, Headers)>,
    scratch: Vec<u8>,
}

impl BatchWriter {
    #[inline]
    pub(crate) fn push(&mut self, seq: u64, envelope: &Envelope) {
        self.messages += 1;
        let footprint = u32::try_from(envelope.footprint()).unwrap_or(u32::MAX);
        self.footprint = self.footprint.saturating_add(footprint);
        self.scratch.clear();
        if let Some([seq_step, id_step, time_step]) = self.step_to(seq, envelope.headers()) {
            jms_engine::write_content(&mut self.scratch, envelope.message());
            let content = Raw(&self.scratch);
            put(&mut self.out, &Carried::Following { seq_step, id_step, time_step, content });
        } else {
            self.last = Some((seq, envelope.headers().clone()));
            jms_engine::write_message(&mut self.scratch, envelope);
            put(&mut self.out, &Carried::Whole { seq, message: Raw(&self.scratch) });
        }
    }

    #[inline]
    fn step_to(&mut self, seq: u64, headers: &Headers) -> Option<[u64; 3]> {
        let (last_seq, last) = self.last.as_mut()?;
        let id_step = headers.message_id.parts()?.1.checked_sub(last.message_id.parts()?.1)?;
        let time_step = headers.timestamp.checked_sub(last.timestamp)?;
        let seq_step = seq.checked_sub(std::mem::replace(last_seq, seq))?;
        advance(last, id_step, time_step)?;
        (last == headers).then_some([seq_step, id_step, time_step])
    }

    pub(crate) fn messages(&self) -> usize {
        self.messages
    }

    pub(crate) fn cost(&self) -> u64 {
        cost(self.out.len(), self.messages, self.footprint)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.messages == MOST_MESSAGES || self.out.len() >= FULL_BYTES
    }

    /// Appends the frame to a stream, unless it has no message.
    pub(crate) fn finish(&mut self, queues: &[Id], stream: &mut Vec<u8>) {
        if self.messages > 0 {
            let start = begin_frame(stream, MESSAGES);
            put(stream, &(queues, self.footprint));
            stream.extend_from_slice(&self.out);
            end_frame(stream, start);
        }
        (self.messages, self.footprint, self.last) = (0, 0, None);
        for buffer in [&mut self.out, &mut self.scratch] {
            buffer.clear();
            buffer.shrink_to(2 * FULL_BYTES);
        }
    }
}
