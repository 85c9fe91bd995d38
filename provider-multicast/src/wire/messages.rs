//! A frame of messages that all go to the same lanes.
//!
//! Most messages follow one from the same producer, and then only three small steps stand for
//! their headers.

use std::collections::VecDeque;

use jms_core::{Envelope, Headers, MessageId};
use serde::{Deserialize, Serialize};

use super::frame::{MESSAGES, begin_frame, end_frame};
use super::{Id, Malformed, Raw, put, take};

/// Bounds what a frame of tiny messages can grow to in memory.
const MOST_MESSAGES: usize = 1024;
/// A frame is decoded only when it is whole, so a long one delays its first message.
const FULL_BYTES: usize = 32 << 10;
/// What a message costs in credit beside its bytes: about what it adds in memory.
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

fn cost(bytes: usize, messages: usize) -> u64 {
    bytes as u64 + messages as u64 * MESSAGE_COST
}

#[derive(Debug)]
pub(crate) struct Batch {
    /// At every peer that the frame goes to. Each picks out its own.
    pub(crate) lanes: Vec<Id>,
    /// Each with its origin's number for it.
    pub(crate) messages: VecDeque<(u64, Envelope)>,
    /// What it takes from the credit of each lane.
    pub(crate) cost: u64,
}

impl Batch {
    pub(super) fn read(mut bytes: &[u8]) -> Result<Self, Malformed> {
        let lanes = take(&mut bytes)?;
        let length = bytes.len();
        let mut messages = VecDeque::with_capacity((length / 128).min(MOST_MESSAGES));
        let mut last: Option<(u64, Headers)> = None;
        while !bytes.is_empty() {
            if messages.len() == MOST_MESSAGES {
                return Err(Malformed);
            }
            messages.push_back(match take(&mut bytes)? {
                Carried::Whole { seq, message } => {
                    let envelope = jms_engine::read_message(message.0).map_err(|_| Malformed)?;
                    last = Some((seq, envelope.headers().clone()));
                    (seq, envelope)
                }
                Carried::Following { seq_step, id_step, time_step, content } => {
                    let (seq, headers) = last.as_mut().ok_or(Malformed)?;
                    *seq = seq.wrapping_add(seq_step);
                    advance(headers, id_step, time_step).ok_or(Malformed)?;
                    let message = jms_engine::read_content(content.0).map_err(|_| Malformed)?;
                    (*seq, Envelope::new(headers.clone(), message))
                }
            });
        }
        if messages.is_empty() {
            return Err(Malformed);
        }
        Ok(Self { lanes, cost: cost(length, messages.len()), messages })
    }
}

pub(crate) struct BatchWriter<'a> {
    out: &'a mut Vec<u8>,
    frame_start: usize,
    messages_start: usize,
    messages: usize,
    last: Option<(u64, Headers)>,
    scratch: Vec<u8>,
}

impl<'a> BatchWriter<'a> {
    pub(crate) fn new(out: &'a mut Vec<u8>, lanes: &[Id]) -> Self {
        let frame_start = begin_frame(out, MESSAGES);
        put(out, &lanes);
        let (messages_start, scratch) = (out.len(), Vec::with_capacity(512));
        Self { out, frame_start, messages_start, messages: 0, last: None, scratch }
    }

    #[inline]
    pub(crate) fn push(&mut self, seq: u64, envelope: &Envelope) {
        self.messages += 1;
        self.scratch.clear();
        if let Some([seq_step, id_step, time_step]) = self.step_to(seq, envelope.headers()) {
            jms_engine::write_content(&mut self.scratch, envelope.message());
            let content = Raw(&self.scratch);
            put(self.out, &Carried::Following { seq_step, id_step, time_step, content });
        } else {
            self.last = Some((seq, envelope.headers().clone()));
            jms_engine::write_message(&mut self.scratch, envelope);
            put(self.out, &Carried::Whole { seq, message: Raw(&self.scratch) });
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

    pub(crate) fn cost(&self) -> u64 {
        cost(self.out.len() - self.messages_start, self.messages)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.messages == MOST_MESSAGES || self.out.len() - self.messages_start >= FULL_BYTES
    }

    /// Gives the frame's cost. A frame with no message is taken back.
    pub(crate) fn finish(self) -> u64 {
        let cost = self.cost();
        if self.messages == 0 {
            self.out.truncate(self.frame_start - super::LENGTH_BYTES);
        } else {
            end_frame(self.out, self.frame_start);
        }
        cost
    }
}
