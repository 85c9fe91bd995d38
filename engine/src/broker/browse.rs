//! Reading a queue without consuming.

use jms_core::Result;
use jms_core::backend::{Answer, Browse, Browsed, MessageState, Reply};

use super::Engine;
use super::backlog::{Backlog, Entry};
use super::dispatch::{SCAN_LIMIT, envelope_of, read_ahead};
use super::hosting::{Page, Progress};
use super::ids::{LinkId, Place};
use super::waiting::ask_again_later;

const PAGE_BYTES: usize = 1 << 20;

impl Engine {
    pub(super) fn browse(&mut self, link: LinkId, browse: &Browse) -> Result<Answer> {
        if browse.queue.is_temporary() {
            self.check_owns(link, &browse.queue)?;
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
        match self.queues.get(&browse.queue).copied() {
            Some(lane) if !self.recall_all(Some(lane)) => {
                Progress::AskAgainAfter(self.leases.defer(None))
            }
            _ => self.read_page(browse),
        }
    }

    fn read_page(&mut self, browse: &Browse) -> Progress<Page> {
        let (mut messages, mut bytes, mut next) = (Vec::new(), 0, None);
        let found = self.queues.get(&browse.queue).and_then(|id| self.lanes.get_key_value(id));
        let Some((&id, lane)) = found else {
            return Progress::Done(Page { messages, next });
        };
        let from = |place| visible(&lane.backlog, place, browse.as_operator);
        for (scanned, (entry, state)) in from(Place(browse.from)).enumerate() {
            let envelope = envelope_of(entry, &self.store);
            if scanned == 0 && envelope.is_none() {
                read_ahead(from(entry.place).map(|(entry, _)| entry), &mut self.store);
                return Progress::AskAgainAfter(ask_again_later(&mut self.askers));
            }
            let Some(envelope) = envelope.filter(|_| scanned < SCAN_LIMIT && bytes < PAGE_BYTES)
            else {
                next = Some(entry.place.0);
                break;
            };
            let is_expired =
                envelope.headers().is_expired_at(self.now.wall) && state != MessageState::Held;
            match self.sieve.selects(browse.selector.as_ref(), entry.place.seq(), envelope) {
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
            let mut one = Browsed::new(envelope.clone(), lane.backlog.delivery_count(entry), state);
            if let Some(backoff) = lane.backlog.backoff_of(entry.place, self.now.steady) {
                (one.state, one.next_attempt) = (MessageState::Waiting, Some(backoff.retry_at));
            }
            let failure = lane.backlog.failures.get(&entry.place);
            one.last_error = failure.and_then(|failure| failure.error.as_deref()).map(Into::into);
            messages.push((entry.place.0, one));
            bytes += envelope.footprint();
        }
        if messages.iter().any(|(_, one)| one.state == MessageState::Held) {
            let holders = self.holders_in(id, lane);
            for (place, one) in &mut messages {
                one.holder = holders.get(&Place(*place)).map(|holder| (*holder).to_owned());
            }
        }
        Progress::Done(Page { messages, next })
    }
}

/// The ready entries from a place on, merged for an operator with those that are aside.
pub(super) fn visible(
    backlog: &Backlog,
    from: Place,
    as_operator: bool,
) -> impl Iterator<Item = (&Entry, MessageState)> {
    let mut ready = backlog.ready.iter_from(from.0).peekable();
    let mut aside = backlog.aside.iter_from(from.0).take_while(move |_| as_operator).peekable();
    std::iter::from_fn(move || {
        let next_ready = ready.peek().map(|entry| entry.place);
        match aside.next_if(|one| next_ready.is_none_or(|ready| one.entry.place < ready)) {
            Some(one) if one.held => Some((&one.entry, MessageState::Held)),
            Some(one) => Some((&one.entry, MessageState::Waiting)),
            None => ready.next().map(|entry| (entry, MessageState::Ready)),
        }
    })
}
