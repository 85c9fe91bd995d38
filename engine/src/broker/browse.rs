//! Reading a queue, a subscription or a topic's past without consuming.

use jms_core::Result;
use jms_core::backend::{Answer, Browse, Browsed, MessageState, Reply, Responder};

use super::Engine;
use crate::state::backlog::SCAN_LIMIT;
use crate::state::clients::ask_again_later;
use crate::state::ids::{ConnectionId, Place, QueueId};
use crate::state::readers::{Reader, Retained};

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

fn has_room(browse: &Browse, messages: usize, bytes: usize) -> bool {
    messages < browse.limit.max(1) as usize && bytes < PAGE_BYTES
}

impl Engine {
    fn browse_past(&mut self, browse: &Browse) -> Answer {
        let (number, (responder, pending)) = (self.next_number(), Responder::pair());
        let position = self.position_at(browse.from);
        self.readers.browsers.insert(number, (browse.clone(), position, responder));
        self.read_past(Reader::Browser(number));
        if !self.readers.waiting.contains(&Reader::Browser(number)) {
            self.end_browse_of_past(number, Vec::new(), None);
        }
        Answer::Later(pending)
    }

    /// Answers the browse, if it still waits, with what has been read before `next`.
    pub(super) fn end_browse_of_past(
        &mut self,
        number: u64,
        found: Vec<Retained>,
        mut next: Option<u64>,
    ) {
        let Some((browse, _, responder)) = self.readers.browsers.remove(&number) else { return };
        let (mut messages, mut bytes) = (Vec::new(), 0);
        for Retained { seq, envelope, .. } in found {
            let is_selected = has_room(&browse, messages.len(), bytes)
                .then(|| self.selector_work.selects(browse.selector.as_ref(), seq, &envelope));
            let Some(is_selected) = is_selected.flatten() else {
                next = Some(seq);
                break;
            };
            if is_selected && !envelope.headers().is_expired_at(self.now.wall) {
                bytes += envelope.footprint();
                let mut one = Browsed::new(envelope, 1, MessageState::Ready);
                one.place = Some(seq);
                messages.push(one);
            }
        }
        let last = self.histories.get(&browse.queue).and_then(|history| history.last_seq());
        let next = next.filter(|next| Some(*next) <= last);
        self.reply(responder, Ok(Reply::Page { messages, next }));
    }

    pub(super) fn browse(&mut self, connection: ConnectionId, browse: &Browse) -> Result<Answer> {
        if browse.queue.is_temporary() {
            self.connections.check_owns(connection, &browse.queue)?;
        }
        if browse.retained {
            return Ok(self.browse_past(browse));
        }
        let queue = self.queues.addressed(&browse.queue, browse.subscription)?;
        Ok(match self.read_page(queue, browse) {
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
            queue => self.read_page(queue, browse),
        }
    }

    fn read_page(&mut self, queue: Option<QueueId>, browse: &Browse) -> Progress<Page> {
        let (mut messages, mut bytes, mut next) = (Vec::new(), 0, None);
        let found = queue.and_then(|id| Some((id, self.queues.get(&id)?)));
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
            let Some(envelope) = envelope
                .filter(|_| scanned < SCAN_LIMIT && has_room(browse, messages.len(), bytes))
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
            one.place = Some(entry.place.0);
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
