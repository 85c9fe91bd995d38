//! Subscriptions that begin in their topic's past.
//!
//! No retained message is routed to such a subscription. It is fed copies from the past instead, a
//! window at a time as its consumers fetch, and in the step in which none is left it joins the live
//! ones. So it misses none, and gets none twice.

use jms_core::backend::refusals::{gone, not_retained, retains_nothing};
use jms_core::backend::{Answer, Attach, Responder};
use jms_core::internal::millis_of;
use jms_core::{Destination, Error, ErrorKind, MessageId, Result, Start};

use super::Engine;
use super::delays::PAUSE;
use super::dispatch::Search;
use crate::format::{Position, Record};
use crate::state::backlog::{SCAN_LIMIT, charge_for};
use crate::state::delay_keys::KeyHash;
use crate::state::history::History;
use crate::state::ids::{ConnectionId, ConsumerRef, Place, QueueId};
use crate::state::operation::{Route, Target, Targets};
use crate::state::readers::{Reader, Reading, Replayer, Retained, Seek};
use crate::state::timers::Timer;

/// A subscription is fed no more while it has this much that no consumer holds.
const WINDOW_MESSAGES: u64 = 8192;
const WINDOW_BYTES: u64 = 4 << 20;
/// The first stretch that a seek looks through, in sequence numbers.
const FIRST_STRETCH: u64 = 1024;
/// What a key takes while its last message is looked for.
const KEY_BYTES: u64 = 64;
const FULL_DISK_MILLIS: u64 = 250;

pub(super) enum Read {
    Done,
    FromDisk,
    /// Nothing is retained from there on.
    End,
}

/// Why feeding has stopped.
#[derive(PartialEq)]
enum Halt {
    Full,
    Disk,
    OutOfTime,
    CaughtUp,
}

impl Engine {
    /// Where a new subscription begins, unless that takes a [seek](Self::seek).
    pub(super) fn position_of<'a>(
        &self,
        topic: &Destination,
        start: &'a Start,
    ) -> Result<Result<Position, &'a MessageId>> {
        let mut histories = self.histories.matching(topic).peekable();
        let may_retain =
            if topic.is_wildcard() { self.histories.is_enabled } else { self.retains(topic) };
        if !may_retain && histories.peek().is_none() {
            return Err(retains_nothing(topic));
        }
        let beginning = self.position_at(0);
        let first_of =
            |seqs: &mut dyn Iterator<Item = u64>| seqs.min().unwrap_or(self.last_seq + 1);
        Ok(Ok(match start {
            Start::Beginning => beginning,
            Start::After(id) => return Ok(Err(id)),
            Start::Time(time) => {
                let since = millis_of(*time);
                Position {
                    since,
                    next: first_of(&mut histories.filter_map(|one| one.first_since(since))),
                    ..beginning
                }
            }
            Start::Last => {
                let first = |one: &History| {
                    if one.policy.last_value_key.is_some() { Some(0) } else { one.last_seq() }
                };
                Position {
                    is_last_only: true,
                    next: first_of(&mut histories.filter_map(first)),
                    ..beginning
                }
            }
            _ => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "the engine does not know this start",
                ));
            }
        }))
    }

    pub(super) fn position_at(&self, next: u64) -> Position {
        Position {
            next,
            newest: self.last_seq,
            began: self.now.wall,
            since: 0,
            is_last_only: false,
        }
    }

    /// Fixes what is too old for a new subscription, so that a later policy takes nothing from it.
    pub(super) fn fix_horizon(&self, pattern: &Destination, position: Position) -> Position {
        let horizons = self.histories.matching(pattern).map(|one| one.horizon(position.began));
        Position { since: position.since.max(horizons.min().unwrap_or(0)), began: 0, ..position }
    }

    pub(super) fn begin_replay(&mut self, id: QueueId, position: Position) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.is_replaying = true;
            self.readers.replayers.insert(id, Replayer::new(queue.destination.clone(), position));
        }
    }

    pub(super) fn end_replay(&mut self, id: QueueId) {
        if self.readers.replayers.remove(&id).is_some() {
            self.queues.get_mut(&id).into_iter().for_each(|queue| queue.is_replaying = false);
            self.trim_what_was_pinned();
        }
    }

    pub(super) fn position_in(&self, id: QueueId) -> Option<Position> {
        self.readers.replayers.get(&id).map(|replayer| replayer.position)
    }

    /// Tells the journal how far a subscription has come, if it keeps that one.
    pub(super) fn write_position(&mut self, id: QueueId) {
        if self.queues.get(&id).is_some_and(|queue| queue.defined_in.is_some()) {
            self.log.write(&Record::Replaying { queue: id.0, position: self.position_in(id) });
        }
    }

    /// Tops up a subscription that replays, and says what a consumer that found nothing has to wait for.
    pub(super) fn feed(&mut self, id: QueueId, is_starved: bool) -> Result<Search> {
        let (before, seq_before) = (self.position_in(id), self.last_seq);
        let halt = self.feed_some(id, is_starved)?;
        if halt == Halt::CaughtUp && before.is_some() {
            self.end_replay(id);
            // A live message must not overtake those that are fed, nor a crash repeat it.
            if self.log.is_enabled() {
                self.log.rerouted_in = self.log.open_batch();
                self.log.hurry();
            }
        }
        if self.position_in(id) != before {
            self.write_position(id);
            self.trim_what_was_pinned();
        }
        let queue = self.queues.get_mut(&id).ok_or_else(|| gone("destination"))?;
        let has_fed = self.last_seq != seq_before;
        if has_fed && self.log.is_enabled() {
            queue.fed_in = self.log.open_batch();
        }
        Ok(match halt {
            _ if queue.fed_in > self.log.safe => Search::NotYet,
            _ if has_fed => Search::OutOfTime,
            Halt::Disk => Search::NotYet,
            Halt::OutOfTime => Search::OutOfTime,
            Halt::Full | Halt::CaughtUp => Search::Empty,
        })
    }

    fn feed_some(&mut self, id: QueueId, mut is_starved: bool) -> Result<Halt> {
        let mut steps = SCAN_LIMIT;
        loop {
            let (Some(replayer), Some(queue)) =
                (self.readers.replayers.get_mut(&id), self.queues.get(&id))
            else {
                return Ok(Halt::CaughtUp);
            };
            if replayer.last_values.len() as u64 * KEY_BYTES > queue.policy.max_memory_bytes {
                return Err(too_many_keys(&queue.destination));
            }
            let Some(next) = replayer.unfed.front() else {
                replayer.move_on();
                let is_surveying = replayer.survey.is_some();
                match self.read_past(Reader::Replay(id)) {
                    Read::End if !is_surveying => return Ok(Halt::CaughtUp),
                    Read::End => self.skip_survey(id),
                    Read::FromDisk => return Ok(Halt::Disk),
                    Read::Done if steps < SCAN_LIMIT / 2 => return Ok(Halt::OutOfTime),
                    Read::Done => steps -= SCAN_LIMIT / 4,
                }
                continue;
            };
            let Some(left) = steps.checked_sub(1) else { return Ok(Halt::OutOfTime) };
            steps = left;

            let selector = queue.subscriber.as_ref().and_then(|one| one.selector.as_ref());
            let is_wanted =
                replayer.wants(next) && !next.envelope.headers().is_expired_at(self.now.wall);
            let is_selected = if is_wanted {
                self.selector_work.selects(selector, next.seq, &next.envelope)
            } else {
                Some(false)
            };
            let Some(is_selected) = is_selected else { return Ok(Halt::OutOfTime) };
            let (seq, envelope) = (next.seq, next.envelope.clone());
            let bytes = u64::from(charge_for(&envelope, self.log.is_enabled()));
            let rank = Place::new(envelope.headers().priority, 0).rank();
            if is_selected {
                let usage = queue.backlog.usage;
                let unheld = usage.messages - queue.held as u64;
                // The past keeps its order, so a higher priority waits until those before it are taken.
                let overtakes =
                    rank < replayer.rank && !(is_starved && queue.fed_in <= self.log.safe);
                let is_ample = unheld >= WINDOW_MESSAGES
                    || (!is_starved && usage.memory_bytes + usage.stored_bytes >= WINDOW_BYTES);
                // The position is stored, so a copy that was not would leave a gap after a restart.
                let target =
                    Target { queue: id, stored: self.log.is_enabled() && queue.is_lasting() };
                if (usage.messages > 0 && overtakes)
                    || (unheld > 0 && is_ample)
                    || queue.reached_bound(target.stored).is_some()
                {
                    return Ok(Halt::Full);
                }
                let route = Route::from(Targets::from_slice(&[target]));
                if self.log.is_enabled()
                    && !self.log.find_room(route.journal_bytes(&envelope), self.now.steady)
                {
                    self.timers.steady.add(self.now.steady + FULL_DISK_MILLIS, Timer::Feed);
                    return Ok(Halt::Disk);
                }
                self.insert_in_order(envelope, route);
                is_starved = false;
            }
            if let Some(replayer) = self.readers.replayers.get_mut(&id) {
                replayer.unfed.pop_front();
                replayer.position.next = seq + 1;
                replayer.arrears = replayer.arrears.saturating_sub(bytes);
                replayer.rank = if is_selected { rank } else { replayer.rank };
            }
        }
    }

    fn skip_survey(&mut self, id: QueueId) {
        self.readers.replayers.entry(id).and_modify(|one| one.unread = one.position.newest + 1);
    }

    pub(super) fn read_past(&mut self, reader: Reader) -> Read {
        if self.readers.waiting.contains(&reader) {
            return Read::FromDisk;
        }
        match self.readers.plan(reader, self.last_seq, &self.histories, &self.store) {
            None => Read::End,
            Some(reading) if reading.needs_disk() => {
                self.readers.waiting.push_back(reader);
                Read::FromDisk
            }
            Some(reading) => {
                self.take_reading(reading);
                Read::Done
            }
        }
    }

    pub(crate) fn has_readers(&self) -> bool {
        !self.readers.waiting.is_empty()
    }

    /// What the writer has to read next. It is planned only now, since the writer moves records.
    pub(crate) fn begin_reading(&mut self) -> Option<Reading> {
        let reader = *self.readers.waiting.front()?;
        let reading = self.readers.plan(reader, self.last_seq, &self.histories, &self.store);
        if reading.is_none() {
            self.stop_waiting_for_disk();
        }
        reading
    }

    pub(crate) fn end_reading(&mut self, reading: Reading) {
        self.take_reading(reading);
        self.stop_waiting_for_disk();
    }

    fn stop_waiting_for_disk(&mut self) {
        match self.readers.waiting.pop_front() {
            Some(Reader::Seek(id)) => self.go_on_seeking(id),
            Some(Reader::Browser(number)) => self.end_browse_of_past(number, Vec::new(), None),
            _ => self.wake_askers(),
        }
    }

    fn take_reading(&mut self, Reading { reader, to, found, .. }: Reading) {
        match reader {
            Reader::Replay(id) => {
                let Some(replayer) = self.readers.replayers.get_mut(&id) else { return };
                replayer.unread = to + 1;
                let Some(survey) = &mut replayer.survey else {
                    return replayer.unfed = found.into();
                };
                for Retained { seq, envelope, .. } in found {
                    let topic = &envelope.headers().destination;
                    let name = self
                        .histories
                        .get(topic)
                        .and_then(|one| one.policy.last_value_key.as_deref());
                    let key: Option<String> =
                        name.and_then(|name| envelope.message().property(name).ok()?);
                    let key = key.as_deref().map_or_else(
                        || KeyHash::of(&[topic.name()]),
                        |key| KeyHash::of(&[topic.name(), key]),
                    );
                    survey.insert(key, seq).map(|older| replayer.last_values.remove(&older));
                    replayer.last_values.insert(seq);
                }
            }
            Reader::Browser(number) => self.end_browse_of_past(number, found, Some(to + 1)),
            Reader::Seek(id) => {
                let Some(seek) = self.readers.seeks.get_mut(&id) else { return };
                seek.unread = to + 1;
                if let Some(hit) =
                    found.iter().rfind(|one| one.envelope.headers().message_id == seek.id)
                {
                    let position = Position { next: hit.seq + 1, ..seek.position };
                    self.end_seek(id, Ok(position));
                }
            }
        }
    }

    /// Looks for the message after which a subscription is to begin, and then attaches its consumer.
    pub(super) fn seek(
        &mut self,
        connection: ConnectionId,
        attach: Attach,
        id: MessageId,
    ) -> Answer {
        let (consumer, (responder, pending)) =
            (ConsumerRef(connection, attach.consumer), Responder::pair());
        let position = self.position_at(self.last_seq.saturating_sub(FIRST_STRETCH));
        let seek = Seek {
            attach,
            id,
            responder,
            position,
            unread: position.next,
            stretch_end: self.last_seq,
        };
        self.end_seek(consumer, Err(gone("consumer")));
        self.readers.seeks.insert(consumer, seek);
        self.go_on_seeking(consumer);
        Answer::Later(pending)
    }

    pub(super) fn go_on_seeking(&mut self, id: ConsumerRef) {
        while let Some(seek) = self.readers.seeks.get_mut(&id) {
            if seek.unread > seek.stretch_end {
                let Position { next: start, newest, .. } = seek.position;
                if start == 0 {
                    let error = not_retained(&seek.id, &seek.attach.destination);
                    return self.end_seek(id, Err(error));
                }
                seek.position.next = start.saturating_sub((newest - start).saturating_mul(3));
                (seek.unread, seek.stretch_end) = (seek.position.next, start - 1);
            }
            let past_the_stretch = seek.stretch_end + 1;
            match self.read_past(Reader::Seek(id)) {
                Read::End => drop(
                    self.readers.seeks.entry(id).and_modify(|one| one.unread = past_the_stretch),
                ),
                Read::FromDisk => return,
                Read::Done => {
                    return self.timers.steady.add(self.now.steady_after(PAUSE), Timer::Seek(id));
                }
            }
        }
    }

    /// Attaches the consumer at this position, or fails its attach.
    pub(super) fn end_seek(&mut self, id: ConsumerRef, found: Result<Position>) {
        let Some(Seek { attach, responder, .. }) = self.readers.seeks.remove(&id) else { return };
        let answer = found.and_then(|position| self.attach_at(id.0, attach, Some(position)));
        self.pass_answer(answer, responder);
        self.trim_what_was_pinned();
    }

    /// For when the engine stops.
    pub(super) fn end_all_seeks(&mut self, error: &Error) {
        for seek in std::mem::take(&mut self.readers.seeks).into_values() {
            self.reply(seek.responder, Err(error.clone()));
        }
        for (.., responder) in std::mem::take(&mut self.readers.browsers).into_values() {
            self.reply(responder, Err(error.clone()));
        }
    }
}

fn too_many_keys(topic: &Destination) -> Error {
    let description = format!(
        "{topic} has too many keys to find the last message of each; raise max-memory-size, or \
         unsubscribe and start at the beginning"
    );
    Error::new(ErrorKind::ResourceAllocation, description).with_retryable(false)
}
