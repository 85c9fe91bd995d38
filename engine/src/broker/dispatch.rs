//! Finding a consumer's next messages, and transferring them to it.

use jms_core::backend::refusals::{gone, too_slow, unsubscribed};
use jms_core::backend::{
    Answer, Credit, Fetch, Few, LastAttempts, Outcome, Reply, Responder, Tag, Transfer,
};
use jms_core::{Envelope, Result};

use super::Engine;
use super::backoff::{Holdup, holdup};
use crate::state::backlog::{Aside, Entry, SCAN_LIMIT};
use crate::state::clients::{Consumer, Held, Waiter};
use crate::state::ids::{ConnectionId, ConsumerRef, Place, QueueId};
use crate::state::invariant::Invariant;
use crate::state::queue::Queue;
use crate::state::timers::Timer;

const BATCH_BYTES: usize = 4 << 20;

type WayToWait = fn(&mut Engine, ConsumerRef, Waiter);

pub(super) enum Search {
    Found(Candidate),
    /// Nothing can be delivered until something changes.
    Empty,
    /// The message at this place waits for its retry, and holds up the rest.
    BackingOff(Place),
    /// The next message has to be loaded, recorded as delivered, or recalled from another consumer.
    NotYet,
    /// The queue's pace allows this consumer nothing now.
    Throttled,
    OutOfTime,
}

pub(super) struct Candidate {
    pub(super) queue: QueueId,
    pub(super) place: Place,
    pub(super) group: u16,
    is_paced: bool,
    envelope: Envelope,
    is_last_attempt: bool,
    is_stored: bool,
    /// Whether its delivery has to be counted on disk first, in case it kills the process.
    is_counted_ahead: bool,
    is_selective: bool,
    /// Whether nothing is known against it, so that others may be prefetched behind it.
    is_fresh: bool,
    /// Whether it would make the consumer the owner of its group.
    claims_group: bool,
}

impl Candidate {
    /// `owner` is that of the message's group.
    #[inline(always)]
    pub(super) fn of(
        (id, queue): (QueueId, &Queue),
        entry: &Entry,
        envelope: &Envelope,
        consumer: &Consumer,
        owner: Option<ConsumerRef>,
    ) -> Self {
        let (history, is_suspect) =
            (queue.backlog.history_of(entry.place), queue.backlog.is_suspect(entry));
        let is_last_attempt =
            consumer.limit_in(queue).is_some_and(|limit| history.deliveries + 1 >= limit);
        Self {
            queue: id,
            place: entry.place,
            group: entry.group,
            is_paced: queue.pace.is_some(),
            envelope: envelope.clone(),
            is_last_attempt,
            is_stored: entry.is_stored(),
            is_counted_ahead: is_suspect && consumer.is_to_blame_for_dying(),
            is_selective: consumer.selector.is_some(),
            is_fresh: !(is_last_attempt || is_suspect || history.is_in_doubt)
                && history.deliveries == 0,
            claims_group: entry.group != 0 && owner.is_none(),
        }
    }
}

impl Engine {
    pub(super) fn fetch(&mut self, connection: ConnectionId, mut fetch: Fetch) -> Result<Answer> {
        let id = ConsumerRef(connection, fetch.consumer);
        if !fetch.acknowledged.is_empty() {
            let session = self.consumers.get(&id).ok_or_else(|| gone("consumer"))?.session;
            self.settle_all(
                session,
                &std::mem::take(&mut fetch.acknowledged),
                &Outcome::Acknowledge,
            );
        }
        Ok(match self.try_fetch(id, &fetch)? {
            Ok(reply) => Answer::Now(Ok(reply)),
            Err(wait) => {
                let (responder, pending) = Responder::pair();
                wait(self, id, Waiter { fetch, responder });
                Answer::Later(pending)
            }
        })
    }

    pub(super) fn serve_woken(&mut self) {
        for (waiter, id) in std::mem::take(&mut self.woken) {
            match self.try_fetch(id, &waiter.fetch) {
                Ok(Ok(reply)) => self.reply(waiter.responder, Ok(reply)),
                Ok(Err(wait)) => wait(self, id, waiter),
                Err(error) => self.reply(waiter.responder, Err(error)),
            }
        }
    }

    /// Gives the reply, or the way to wait for it.
    #[inline]
    fn try_fetch(&mut self, id: ConsumerRef, fetch: &Fetch) -> Result<Result<Reply, WayToWait>> {
        let mut transfers = Few::default();
        Ok(match self.dispatch(id, fetch, Some(u64::MAX), &mut transfers)? {
            _ if !transfers.is_empty() => Ok(Reply::Fetched(transfers)),
            Search::NotYet => Err(Self::wait_to_ask_again),
            Search::OutOfTime => Ok(Reply::AskAgain),
            Search::Empty | Search::BackingOff(_) | Search::Throttled if fetch.waits() => {
                match self.leases.get_mut(id) {
                    Some(lease) if lease.is_recalled => Ok(Reply::AskAgain),
                    _ => Err(Self::wait_for_message),
                }
            }
            _ => Ok(Reply::Fetched(transfers)),
        })
    }

    /// Transfers messages whose place is at most `up_to`, and says what stopped it.
    #[inline]
    pub(super) fn dispatch(
        &mut self,
        id: ConsumerRef,
        fetch: &Fetch,
        up_to: Option<u64>,
        transfers: &mut Few<Transfer>,
    ) -> Result<Search> {
        let (rank, mut credit) = self.begin_prefetching(id, fetch.credit).unwrap_or_default();
        let (demand, mut bytes, mut scan) = (fetch.demand as usize, 0, SCAN_LIMIT);
        let mut ending = loop {
            let search = match self.search(id, &mut scan)? {
                Search::Found(first) if first.is_paced => self.take_turn(id, fetch, first),
                search => search,
            };
            let candidate = match search {
                Search::Found(candidate) if Some(candidate.place.0) <= up_to => candidate,
                ending => break ending,
            };
            let wanted = demand.saturating_sub(transfers.len());
            let is_fenced = candidate.is_last_attempt && fetch.last_attempts != LastAttempts::Mixed;
            if is_fenced || !candidate.is_fresh {
                credit = Credit::default();
            }
            let is_unwanted = match wanted {
                0 => {
                    credit.messages == 0 || candidate.claims_group || candidate.place.rank() != rank
                }
                _ => is_fenced && (fetch.last_attempts != LastAttempts::Alone || wanted < demand),
            };
            if is_unwanted {
                break Search::Found(candidate);
            }
            if candidate.is_stored
                && !self.is_recorded(&candidate, if is_fenced { 1 } else { wanted })
            {
                break Search::NotYet;
            }
            let turn = candidate.is_paced.then_some((candidate.queue, candidate.group));
            let Some(transfer) = self.transfer(id, candidate).asserted() else {
                break Search::Empty;
            };
            turn.into_iter().for_each(|(queue, group)| self.spend_turn(id, queue, group));
            bytes += transfer.envelope.footprint();
            if transfers.len() == 1 {
                transfers.reserve((demand + credit.messages as usize).min(SCAN_LIMIT) / 4);
            }
            transfers.push(transfer);
            let is_over = match wanted {
                0 | 1 => {
                    transfers.len() >= demand + credit.messages as usize
                        || bytes >= credit.bytes as usize
                }
                _ => is_fenced,
            };
            if is_over || bytes >= BATCH_BYTES {
                break Search::Empty;
            }
        };
        if fetch.credit.messages > 0 && !transfers.is_empty() {
            self.note_use_of_lease(id);
            let now = self.now.steady;
            self.consumers.entry(id).and_modify(|one| one.window.note_given(transfers.len(), now));
        }
        let Some(queue_id) = self.consumers.get(&id).map(|consumer| consumer.queue) else {
            return Ok(ending);
        };
        let Some(queue) = self.queues.get(&queue_id) else { return Ok(ending) };
        let (is_paced, is_fed) =
            (queue.pace.is_some(), queue.is_replaying || queue.fed_in > self.log.safe);
        let is_starved =
            transfers.is_empty() && matches!(ending, Search::Empty) && !queue.is_paused;
        if is_paced {
            match ending {
                Search::Throttled if transfers.is_empty() && fetch.waits() => {
                    self.call_next_in_line(queue_id)
                }
                Search::NotYet | Search::OutOfTime if transfers.is_empty() => {}
                _ => self.leave_pace_line(id, queue_id),
            }
        }
        if is_fed {
            match self.feed(queue_id, is_starved) {
                fed if is_starved => ending = fed?,
                _ => {}
            }
        }
        self.pass_the_wake_on(
            id,
            queue_id,
            transfers.is_empty()
                && !matches!(ending, Search::Found(_) | Search::NotYet | Search::OutOfTime),
        );
        Ok(ending)
    }

    /// The rank and the amount of what may be sent ahead, if the consumer has a lease and is alone.
    fn begin_prefetching(&mut self, id: ConsumerRef, credit: Credit) -> Option<(usize, Credit)> {
        let consumer = self.consumers.get_mut(&id).filter(|_| credit.messages > 0)?;
        let queue =
            self.queues.get_mut(&consumer.queue).filter(|queue| queue.consumers.len() == 1)?;
        let rank = self.leases.rank_for(id)?;
        queue.prefetcher = Some((id, rank));
        Some((rank, consumer.window.share_of(credit, self.now.steady)))
    }

    #[inline(always)]
    fn search(&mut self, id: ConsumerRef, scan: &mut usize) -> Result<Search> {
        loop {
            let consumer = self.consumers.get_mut(&id).filter(|consumer| !consumer.closed);
            let consumer = consumer.ok_or_else(|| gone("consumer"))?;
            let queue_id = consumer.queue;
            let queue = self.queues.get(&queue_id).ok_or_else(|| gone("destination"))?;
            if queue.ended {
                return Err(if queue.is_lasting() { unsubscribed() } else { too_slow() });
            }
            if queue.prefetcher.is_some_and(|(other, _)| other != id) {
                return Ok(Search::NotYet);
            }
            let backlog = &queue.backlog;
            let Some(entry) = consumer.cursor.peek(&backlog.ready).filter(|_| !queue.is_paused)
            else {
                return Ok(Search::Empty);
            };
            let Some(remaining) = scan.checked_sub(1) else { return Ok(Search::OutOfTime) };
            *scan = remaining;

            let place = entry.place;
            let Some(envelope) = self.store.envelope_of(entry) else {
                self.store.read_ahead(backlog.ready.iter_from(place.0));
                return Ok(Search::NotYet);
            };
            if envelope.headers().is_expired_at(self.now.wall) {
                self.discard(queue_id, place);
                continue;
            }
            match self.selector_work.selects(consumer.selector.as_ref(), place.seq(), envelope) {
                None => return Ok(Search::OutOfTime),
                Some(true) => {}
                Some(false) => {
                    consumer.cursor.pass(place);
                    continue;
                }
            }
            let Some(owner) = queue.groups.owner(entry, envelope, &mut self.selector_work) else {
                return Ok(Search::OutOfTime);
            };
            if owner.is_some_and(|owner| owner != id) {
                consumer.cursor.pass_foreign(place);
                continue;
            }
            let group = if entry.group == 0 { None } else { envelope.message().group() };
            if consumer.cursor.pass_if_stalled(place, group) {
                continue;
            }
            if consumer
                .limit_in(queue)
                .is_some_and(|limit| backlog.history_of(place).deliveries >= limit)
            {
                // Its last delivery ended with a crash, or was to a more patient consumer.
                let envelope = envelope.clone();
                self.dead_letter_ready(queue_id, place, &envelope);
                continue;
            }
            if backlog.backoff_of(place, self.now.steady).is_some() {
                let holdup =
                    holdup(id, &self.consumers, queue, place, envelope, &mut self.selector_work);
                let consumer = self.consumers.get_mut(&id).ok_or_else(|| gone("consumer"))?;
                match holdup {
                    None => return Ok(Search::OutOfTime),
                    Some(Holdup::Nothing) => consumer.cursor.pass_backoff(place),
                    Some(Holdup::ItsGroup) => consumer.cursor.stall(place, group),
                    Some(Holdup::Everything) => return Ok(Search::BackingOff(place)),
                }
                continue;
            }
            return Ok(Search::Found(Candidate::of(
                (queue_id, queue),
                entry,
                envelope,
                consumer,
                owner,
            )));
        }
    }

    /// Whether a crash from now on would leave the message flagged, or counted.
    fn is_recorded(&mut self, candidate: &Candidate, wanted: usize) -> bool {
        let Candidate { queue: id, place, .. } = *candidate;
        let Some(queue) = self.queues.get_mut(&id).asserted() else { return false };
        if candidate.is_counted_ahead {
            let batch = if candidate.is_selective { 1 } else { wanted.clamp(1, SCAN_LIMIT) };
            queue.backlog.is_counted(id, place, batch, &mut self.log)
        } else {
            queue.backlog.is_marked(id, place, &mut self.log)
        }
    }

    #[inline(always)]
    fn transfer(&mut self, id: ConsumerRef, candidate: Candidate) -> Option<Transfer> {
        let Candidate { queue: queue_id, place, envelope, is_stored, .. } = candidate;
        let tag = Tag(self.next_number());
        let (consumer, queue) = (self.consumers.get_mut(&id)?, self.queues.get_mut(&queue_id)?);
        let session = self.sessions.get_mut(&consumer.session)?;
        let entry = queue.backlog.ready.remove(place.0)?;
        let mut transfer =
            Transfer::new(envelope.clone(), tag, queue.backlog.delivery_count(&entry));
        (transfer.last_attempt, transfer.is_volatile) = (candidate.is_last_attempt, !is_stored);
        if candidate.claims_group {
            queue.groups.claim(entry.group, id, consumer.selector.as_ref());
            consumer.owns_groups = true;
        }
        transfer.snoozes =
            u16::try_from(queue.backlog.history_of(place).snoozes).unwrap_or(u16::MAX);
        queue.turns().into_iter().for_each(|turns| turns.remove(&entry));
        queue.backlog.aside.insert(Aside { entry, held: true });
        (consumer.held, queue.held) = (consumer.held + 1, queue.held + 1);
        consumer.last_served = tag.0;
        let deadline = consumer.deadline.map(|wait| self.now.steady_after(wait));
        if let Some(deadline) = deadline {
            self.timers.steady.add(deadline, Timer::Deadline(consumer.session, tag));
        }
        session.held.insert(Held { tag, consumer: id, queue: queue_id, place, envelope, deadline });
        Some(transfer)
    }
}
