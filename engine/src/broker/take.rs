//! Finding a consumer's next messages, and handing them over.

use jms_core::backend::{Answer, Few, LastAttempts, Offer, Presettle, Reply, Tag, Take};
use jms_core::{Envelope, Error, ErrorKind, Result};

use super::Engine;
use super::backlog::{Aside, Entry};
use super::backoff::{Holdup, holdup};
use super::clients::{Held, gone};
use super::ids::{ConsumerRef, LaneId, LinkId, Place};
use super::store::Store;
use super::timers::Timer;

/// Entries that one command may look at. The caller's thread belongs to a runtime, and holds the
/// engine's lock.
pub(super) const SCAN_LIMIT: usize = 2048;
const BATCH_BYTES: usize = 4 << 20;
const READ_AHEAD_MESSAGES: usize = 512;

pub(super) enum Search {
    Found(Candidate),
    /// Nothing can be delivered until something changes.
    Empty,
    /// The message at this place waits for its retry, and holds up the rest.
    BackingOff(Place),
    /// The next message has to be loaded, or its delivery recorded first.
    Disk,
    OutOfTime,
}

pub(super) struct Candidate {
    lane: LaneId,
    pub(super) place: Place,
    is_last_attempt: bool,
    is_stored: bool,
    is_suspect: bool,
    is_selective: bool,
}

impl Engine {
    pub(super) fn take(&mut self, link: LinkId, take: Take) -> Result<Answer> {
        let (id, mut offers) = (ConsumerRef(link, take.consumer), Few::default());
        let ending = self.collect(id, &take, Some(u64::MAX), &mut offers)?;
        Ok(match ending {
            _ if !offers.is_empty() => Answer::Now(Ok(Reply::Taken(offers))),
            Search::Disk => self.wait_for_disk(id),
            Search::OutOfTime => Answer::Now(Ok(Reply::AskAgain)),
            Search::Empty | Search::BackingOff(_) if take.wait => self.wait_for_message(id),
            _ => Answer::Now(Ok(Reply::Taken(offers))),
        })
    }

    /// Hands over messages whose place is at most `up_to`, and says what stopped it.
    #[inline]
    pub(super) fn collect(
        &mut self,
        id: ConsumerRef,
        take: &Take,
        up_to: Option<u64>,
        offers: &mut Few<Offer>,
    ) -> Result<Search> {
        let (mut bytes, mut scan) = (0, SCAN_LIMIT);
        loop {
            let candidate = match self.search(id, &mut scan)? {
                Search::Found(candidate) if Some(candidate.place.0) <= up_to => candidate,
                ending => return Ok(ending),
            };
            let goes_alone = candidate.is_last_attempt && take.last_attempts != LastAttempts::Mixed;
            if goes_alone && (take.last_attempts == LastAttempts::Withheld || !offers.is_empty()) {
                return Ok(Search::Found(candidate));
            }
            let wanted = (take.max as usize).saturating_sub(offers.len());
            if candidate.is_stored
                && !self.is_recorded(&candidate, if goes_alone { 1 } else { wanted })
            {
                return Ok(Search::Disk);
            }
            let Some(offer) = self.hand_over(id, &candidate, take.presettle) else {
                return Ok(Search::Empty);
            };
            bytes += offer.envelope.footprint();
            offers.push(offer);
            if goes_alone || wanted <= 1 || bytes >= BATCH_BYTES {
                return Ok(Search::Empty);
            }
        }
    }

    fn search(&mut self, id: ConsumerRef, scan: &mut usize) -> Result<Search> {
        loop {
            let consumer = self.consumers.get_mut(&id).filter(|consumer| !consumer.closed);
            let consumer = consumer.ok_or_else(|| gone("consumer"))?;
            let lane_id = consumer.lane;
            let lane = self.lanes.get(&lane_id).ok_or_else(|| gone("destination"))?;
            if lane.ended {
                return Err(if lane.is_lasting() { unsubscribed() } else { too_slow() });
            }
            let backlog = &lane.backlog;
            let Some(entry) = consumer.cursor.peek(&backlog.ready).filter(|_| !lane.is_paused)
            else {
                return Ok(Search::Empty);
            };
            let Some(remaining) = scan.checked_sub(1) else { return Ok(Search::OutOfTime) };
            *scan = remaining;

            let place = entry.place;
            let Some(envelope) = envelope_of(entry, &self.store) else {
                read_ahead(backlog.ready.iter_from(place.0), &mut self.store);
                return Ok(Search::Disk);
            };
            if envelope.headers().is_expired_at(self.now.wall) {
                self.discard(lane_id, place);
                continue;
            }
            match self.sieve.selects(consumer.selector.as_ref(), place.seq(), envelope) {
                None => return Ok(Search::OutOfTime),
                Some(true) => {}
                Some(false) => {
                    consumer.cursor.pass(place);
                    continue;
                }
            }
            let Some(owner) = lane.groups.owner(entry, envelope, &mut self.sieve) else {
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
            let history = backlog.history_of(place);
            let limit = consumer.redelivery.max_deliveries.filter(|_| !lane.takes_dead_letters);
            if limit.is_some_and(|limit| history.deliveries >= limit) {
                // Its last delivery ended with a crash, or was to a more patient consumer.
                let envelope = envelope.clone();
                self.dead_letter_ready(lane_id, place, &envelope);
                continue;
            }
            if backlog.backoff_of(place, self.now.steady).is_some() {
                let holdup = holdup(id, &self.consumers, lane, place, envelope, &mut self.sieve);
                let consumer = self.consumers.get_mut(&id).ok_or_else(|| gone("consumer"))?;
                match holdup {
                    None => return Ok(Search::OutOfTime),
                    Some(Holdup::Nothing) => consumer.cursor.pass_backoff(place),
                    Some(Holdup::ItsGroup) => consumer.cursor.stall(place, group),
                    Some(Holdup::Everything) => return Ok(Search::BackingOff(place)),
                }
                continue;
            }
            return Ok(Search::Found(Candidate {
                lane: lane_id,
                place,
                is_last_attempt: limit.is_some_and(|limit| history.deliveries + 1 >= limit),
                is_stored: entry.is_stored(),
                is_suspect: backlog.is_suspect(entry),
                is_selective: consumer.selector.is_some(),
            }));
        }
    }

    /// Whether a crash from now on would leave the message flagged, or counted.
    fn is_recorded(&mut self, candidate: &Candidate, wanted: usize) -> bool {
        if candidate.is_suspect {
            let batch = if candidate.is_selective { 1 } else { wanted.clamp(1, SCAN_LIMIT) };
            self.is_counted(candidate.lane, candidate.place, batch)
        } else {
            self.is_marked(candidate.lane, candidate.place)
        }
    }

    fn hand_over(
        &mut self,
        id: ConsumerRef,
        candidate: &Candidate,
        presettle: Presettle,
    ) -> Option<Offer> {
        let Candidate { lane: lane_id, place, is_stored, .. } = *candidate;
        let (consumer, lane) = (self.consumers.get_mut(&id)?, self.lanes.get_mut(&lane_id)?);
        let loaded = if is_stored { Some(self.store.cached(place.seq())?.clone()) } else { None };
        let entry = lane.backlog.ready.remove(place.0)?;
        let count = lane.backlog.delivery_count(&entry);
        if entry.group != 0 {
            lane.groups.claim(entry.group, id, consumer.selector.as_ref());
            consumer.owns_groups = true;
        }
        if presettle == Presettle::Always || (presettle == Presettle::Unstored && !is_stored) {
            self.consume(lane_id, &entry);
            return Some(Offer::new(loaded.or(entry.in_memory)?, None, count));
        }

        let envelope = loaded.or_else(|| entry.in_memory.clone())?;
        lane.backlog.aside.insert(Aside { entry, held: true });
        consumer.held += 1;
        let (session, deadline) =
            (consumer.session, consumer.deadline.map(|wait| self.now.steady_after(wait)));
        let tag = Tag(self.next_number());
        if let Some(deadline) = deadline {
            self.timers.steady.add(deadline, Timer::Deadline(session, tag));
        }
        let held =
            Held { consumer: id, lane: lane_id, place, envelope: envelope.clone(), deadline };
        self.sessions.get_mut(&session)?.held.insert(tag, held);
        let mut offer = Offer::new(envelope, Some(tag), count);
        offer.last_attempt = candidate.is_last_attempt;
        Some(offer)
    }
}

pub(super) fn unsubscribed() -> Error {
    let description = "the subscription has been deleted from elsewhere; subscribe again";
    Error::new(ErrorKind::InvalidDestination, description)
}

pub(super) fn too_slow() -> Error {
    let description = "the subscription fell too far behind and was disconnected, so it has missed \
                       messages; subscribe again";
    Error::new(ErrorKind::ResourceAllocation, description).with_retryable(false)
}

pub(super) fn envelope_of<'a>(entry: &'a Entry, store: &'a Store) -> Option<&'a Envelope> {
    entry.in_memory.as_ref().or_else(|| store.cached(entry.place.seq()))
}

/// Asks for the first of `entries` to be loaded, and those after it that will be wanted next.
pub(super) fn read_ahead<'a>(entries: impl Iterator<Item = &'a Entry>, store: &mut Store) {
    let mut bytes = 0;
    for entry in entries.take(READ_AHEAD_MESSAGES) {
        if envelope_of(entry, store).is_some() {
            continue;
        }
        // Checked before adding, or a large message could evict the one that is needed now.
        if bytes > 0 && bytes + u64::from(entry.footprint) > store.read_ahead_bytes() {
            return;
        }
        store.want(entry.place.seq(), bytes == 0);
        bytes += u64::from(entry.footprint).max(1);
    }
}
