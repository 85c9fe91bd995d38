//! The requests that wait for a reply, and matching replies to them.
//!
//! A responder echoes the request's correlation id, or gives its message id instead. That one is
//! known only when the send has returned, which its reply can overtake.

use std::collections::{HashMap, VecDeque};

use jms_core::internal::random_bytes;
use jms_core::{Error, ErrorKind, MessageId, ReceivedMessage, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(super) struct Pending {
    /// Begins each correlation id, which ends with the request's number.
    prefix: String,
    most_early_replies: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_number: u64,
    waiting: HashMap<u64, oneshot::Sender<Result<ReceivedMessage>>>,
    numbers: HashMap<MessageId, u64>,
    sends_under_way: usize,
    /// Replies that may be for those sends.
    early: VecDeque<(MessageId, ReceivedMessage)>,
    /// Why no reply will ever come.
    ended: Option<Error>,
}

impl State {
    fn answer(&mut self, number: u64, reply: ReceivedMessage) {
        match self.waiting.remove(&number) {
            Some(waiter) => drop(waiter.send(Ok(reply))),
            None => drop_unwanted(&reply),
        }
    }

    fn end_send(&mut self) {
        self.sends_under_way -= 1;
        if self.sends_under_way == 0 {
            self.early.drain(..).for_each(|(_, reply)| drop_unwanted(&reply));
        }
    }
}

fn drop_unwanted(reply: &ReceivedMessage) {
    tracing::debug!(id = %reply.message_id(), "no request waits for this reply, so it is dropped");
}

impl Pending {
    pub(super) fn new(max_in_flight: usize) -> Result<Self> {
        let random = u64::from_le_bytes(random_bytes()?);
        Ok(Self {
            prefix: format!("{random:016x}-"),
            // Late replies share the room, until they are the oldest in it.
            most_early_replies: max_in_flight.saturating_add(64),
            state: Mutex::default(),
        })
    }

    pub(super) fn begin(&self) -> Result<Ticket<'_>> {
        let mut state = self.state.lock();
        if let Some(error) = &state.ended {
            return Err(error.clone());
        }
        let (waiter, reply) = oneshot::channel();
        state.last_number += 1;
        state.sends_under_way += 1;
        let number = state.last_number;
        state.waiting.insert(number, waiter);
        Ok(Ticket { pending: self, number, message_id: None, reply })
    }

    pub(super) fn deliver(&self, reply: ReceivedMessage) {
        let correlation = reply.correlation_id().unwrap_or_default();
        let mut state = self.state.lock();
        if let Some(Ok(number)) = correlation.strip_prefix(&self.prefix).map(str::parse) {
            return state.answer(number, reply);
        }
        let Ok(id) = correlation.parse::<MessageId>() else { return drop_unwanted(&reply) };
        if let Some(&number) = state.numbers.get(&id) {
            state.answer(number, reply);
        } else if state.sends_under_way == 0 {
            drop_unwanted(&reply);
        } else {
            if state.early.len() == self.most_early_replies {
                state.early.pop_front();
            }
            state.early.push_back((id, reply));
        }
    }

    /// Fails the requests that are waiting. They may have been carried out.
    pub(super) fn fail_waiting(&self, cause: &Error) {
        let description =
            format!("no reply can come, and the request may have been handled: {cause}");
        let error = Error::new(cause.kind(), description).with_retryable(false);
        for (_, waiter) in self.state.lock().waiting.drain() {
            drop(waiter.send(Err(error.clone())));
        }
    }

    /// Fails those, and all later ones. The first cause stands.
    pub(super) fn end(&self, cause: Error) {
        let cause = self.state.lock().ended.get_or_insert(cause).clone();
        self.fail_waiting(&cause);
    }
}

/// One request's place, which is given up when this is dropped.
pub(super) struct Ticket<'a> {
    pending: &'a Pending,
    number: u64,
    message_id: Option<MessageId>,
    reply: oneshot::Receiver<Result<ReceivedMessage>>,
}

impl Ticket<'_> {
    pub(super) fn correlation_id(&self) -> String {
        format!("{}{}", self.pending.prefix, self.number)
    }

    pub(super) fn note_sent(&mut self, id: MessageId) {
        let mut state = self.pending.state.lock();
        let at = state.early.iter().position(|(correlation, _)| *correlation == id);
        if let Some((_, reply)) = at.and_then(|at| state.early.remove(at)) {
            state.answer(self.number, reply);
        }
        state.numbers.insert(id.clone(), self.number);
        state.end_send();
        self.message_id = Some(id);
    }

    /// It is cancel safe.
    pub(super) async fn reply(&mut self) -> Result<ReceivedMessage> {
        (&mut self.reply).await.unwrap_or_else(|_| Err(closed()))
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut state = self.pending.state.lock();
        state.waiting.remove(&self.number);
        match &self.message_id {
            Some(id) => drop(state.numbers.remove(id)),
            None => state.end_send(),
        }
    }
}

pub(super) fn closed() -> Error {
    let description = "the requestor or its connection is closed; open a new one";
    Error::new(ErrorKind::IllegalState, description)
}
