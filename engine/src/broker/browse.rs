//! Reading a queue without consuming.

use jms_core::Result;
use jms_core::backend::{Answer, Browse, Browsed, MessageState, Reply};

use super::Engine;
use crate::state::backlog::SCAN_LIMIT;
use crate::state::clients::ask_again_later;
use crate::state::ids::{ConnectionId, Place};

const PAGE_BYTES: usize = 1 << 20;

/// The result of work that may have to wait for the disk, or give way to other work.
#[derive(Debug)]
pub enum Progress<T> {
    /// It is done.
    Done(T),
    /// Nothing was done. Call again once this has answered.
    AskAgainAfter(Answer),
}

/// Part of a queue.
#[derive(Debug)]
pub struct Page {
    /// The messages in the order of delivery, each with its place.
    pub messages: Vec<(u64, Browsed)>,
    /// The place at which the next page starts, if there is one.
    pub next: Option<u64>,
}

impl Engine {
    pub(super) fn browse(&mut self, connection: ConnectionId, browse: &Browse) -> Result<Answer> {
        if browse.queue.is_temporary() {
            self.connections.check_owns(connection, &browse.queue)?;
        }
        Ok(match self.read_page(browse) {
            Progress::Done(Page { messages, next }) => {
                let messages = messages.into_iter().map(|(_, message)| message).collect();
                Answer::Now(Ok(Reply::Page { messages, next }))
            }
            Progress::AskAgainAfter(answer) => answer,
        })
    }

    /// Reads part of a queue, for a host that merges it with other engines' parts.
    pub fn page(&mut self, browse: &Browse) -> Progress<Page> {
        match self.queues.named(&browse.queue) {
            Some(queue) if !self.recall_all(Some(queue)) => {
                Progress::AskAgainAfter(self.leases.defer(None))
            }
            _ => self.read_page(browse),
        }
    }

    fn read_page(&mut self, browse: &Browse) -> Progress<Page> {
        let (mut messages, mut bytes, mut next) = (Vec::new(), 0, None);
        let found =
            self.queues.named(&browse.queue).and_then(|id| Some((id, self.queues.get(&id)?)));
        let Some((id, queue)) = found else {
            return Progress::Done(Page { messages, next });
        };
        let from = |place| queue.backlog.visible(place, browse.as_operator);
        for (scanned, (entry, state)) in from(Place(browse.from)).enumerate() {
            let envelope = self.store.envelope_of(entry);
            if scanned == 0 && envelope.is_none() {
                self.store.read_ahead(from(entry.place).map(|(entry, _)| entry));
                return Progress::AskAgainAfter(ask_again_later(&mut self.askers));
            }
            let Some(envelope) = envelope.filter(|_| scanned < SCAN_LIMIT && bytes < PAGE_BYTES)
            else {
                next = Some(entry.place.0);
                break;
            };
            let is_expired =
                envelope.headers().is_expired_at(self.now.wall) && state != MessageState::Held;
            match self.selector_work.selects(browse.selector.as_ref(), entry.place.seq(), envelope)
            {
                Some(true) if !is_expired => {}
                Some(_) => continue,
                None if scanned == 0 => {
                    return Progress::AskAgainAfter(Answer::Now(Ok(Reply::AskAgain)));
                }
                None => {
                    next = Some(entry.place.0);
                    break;
                }
            }
            let mut one =
                Browsed::new(envelope.clone(), queue.backlog.delivery_count(entry), state);
            if let Some(backoff) = queue.backlog.backoff_of(entry.place, self.now.steady) {
                (one.state, one.next_attempt) = (MessageState::Waiting, Some(backoff.retry_at));
            }
            let failure = queue.backlog.failures.get(&entry.place);
            one.last_error = failure.and_then(|failure| failure.error.as_deref()).map(Into::into);
            messages.push((entry.place.0, one));
            bytes += envelope.footprint();
        }
        if messages.iter().any(|(_, one)| one.state == MessageState::Held) {
            let holders = self.holders_in(id, queue);
            for (place, one) in &mut messages {
                one.holder = holders.get(&Place(*place)).map(|holder| (*holder).to_owned());
            }
        }
        Progress::Done(Page { messages, next })
    }
}
