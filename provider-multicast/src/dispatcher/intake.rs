//! The owner's side of pushing: takes each message in once, and gives credit as room allows.
//!
//! For each origin and durable queue a *watermark* holds the highest number taken in. It is written
//! in the same batch as the messages, and the origin hears of it once that is on disk.

use std::collections::{BTreeMap, VecDeque};

use jms_core::backend::{Answer, Command, Reply, Responder, SessionId};
use jms_core::{DeliveryMode, Envelope, Result};
use jms_engine::hosting::{QueueKey, Route};
use smallvec::SmallVec;

use super::neighbours::Parting;
use super::registry::MOST_NOTE_BYTES;
use super::requests::Patience;
use super::{Dispatcher, Safeguard, damaged_note, read_note};
use crate::time::MILLISECOND;
use crate::wire::{Batch, Id, LinkNo, Notice, Request, to_bytes};

const WATERMARK: &str = "watermark/";
/// The most cost that an origin may have under way for one queue.
const WINDOW: u64 = 4 << 20;
/// Nothing tells when a consumer has made room, so a full queue is looked at by the clock.
const FIRST_RECHECK: u64 = MILLISECOND;
const LAST_RECHECK: u64 = 32 * MILLISECOND;
/// An origin's messages keep their order by sharing a session, which outlives its links.
const SESSIONS: u8 = 16;

pub(super) fn session_of(origin: Id) -> SessionId {
    SessionId((origin.0[15] % SESSIONS).into())
}

#[derive(Clone, Copy, Default)]
struct Watermark {
    taken: u64,
    safe: u64,
}

#[derive(Default)]
pub(super) struct Intake {
    /// The queues here that other peers forward to, and whether each is durable.
    owned: BTreeMap<Id, bool>,
    /// By origin and queue.
    watermarks: BTreeMap<(Id, Id), Watermark>,
    recheck: u64,
    waits_for_room: bool,
    /// What goes on after the next try to take in.
    pub(super) waiters: Vec<super::Job>,
    pub(super) due: Option<u64>,
}

impl Intake {
    pub(super) fn note_journal_round(&mut self) {
        if std::mem::take(&mut self.waits_for_room) {
            self.due = Some(0);
        }
    }

    pub(super) fn is_owner_of(&self, queue: Id) -> bool {
        self.owned.contains_key(&queue)
    }

    pub(super) fn is_safe(&self) -> bool {
        self.watermarks.values().all(|watermark| watermark.safe == watermark.taken)
    }

    fn is_durable(&self, queue: Id) -> bool {
        queue == Id::UPLINK || self.owned.get(&queue) == Some(&true)
    }
}

/// The cost of one queue's messages on one link.
#[derive(Default)]
struct Account {
    arrived: u64,
    taken: u64,
    granted: u64,
}

/// What one neighbour is sending here.
#[derive(Default)]
pub(super) struct Inflow {
    accounts: BTreeMap<Id, Account>,
    /// The queues whose credit may be due to rise.
    unsettled: std::collections::BTreeSet<Id>,
    /// What waits for room: for subscriptions, and to be routed. Credit bounds both.
    waiting: [VecDeque<Batch>; 2],
    /// Its goodbye, which waits behind those, and whether it still owed messages.
    bye: Option<bool>,
}

impl Dispatcher {
    pub(super) fn restore_intake(&mut self) -> Result<()> {
        for number in 0..SESSIONS {
            self.command_now(
                self.own_connection,
                Command::OpenSession { session: SessionId(number.into()) },
            )?;
        }
        for (key, note) in self.engine.notes(WATERMARK) {
            let (origin, queue) = key.split_once('/').unwrap_or_default();
            let ids = (origin.parse().map_err(damaged_note)?, queue.parse().map_err(damaged_note)?);
            let seq = read_note(note)?;
            self.intake.watermarks.insert(ids, Watermark { taken: seq, safe: seq });
        }
        Ok(())
    }

    pub(super) fn become_owner_of(&mut self, queue: Id, is_durable: bool) {
        if self.intake.owned.insert(queue, is_durable).is_none() {
            self.links().into_iter().for_each(|link| self.invite_forwarding_queue(link, queue));
        }
    }

    pub(super) fn cease_to_be_owner_of(&mut self, queue: Id) {
        if self.intake.owned.remove(&queue) == Some(true) {
            self.forget_watermarks(|_, other| other == queue);
        }
        for neighbour in self.neighbours.values_mut() {
            neighbour.inflow.accounts.remove(&queue);
        }
    }

    pub(super) fn forget_watermarks(&mut self, is_over: impl Fn(Id, Id) -> bool) {
        let over = self
            .intake
            .watermarks
            .keys()
            .copied()
            .filter(|(origin, queue)| is_over(*origin, *queue));
        for (origin, queue) in over.collect::<Vec<_>>() {
            self.intake.watermarks.remove(&(origin, queue));
            self.with_engine(|engine| {
                engine.put_note(&format!("{WATERMARK}{origin}/{queue}"), None)
            });
        }
    }

    pub(super) fn invite_forwarding_queues(&mut self, link: LinkNo) {
        for queue in self.intake.owned.keys().copied().collect::<Vec<_>>() {
            self.invite_forwarding_queue(link, queue);
        }
    }

    /// An origin sends nothing for a queue until it has this first `Kept`.
    pub(super) fn invite_forwarding_queue(&mut self, link: LinkNo, queue: Id) {
        let Some(neighbour) = self.neighbours.get_mut(&link) else { return };
        let is_known = self.intake.watermarks.contains_key(&(neighbour.identity.store, queue));
        if self.intake.is_durable(queue) && !is_known && self.engine.note_bytes() > MOST_NOTE_BYTES
        {
            return tracing::error!(peer = %neighbour.info(), "too many peers are remembered to take from another");
        }
        neighbour.inflow.accounts.entry(queue).or_default();
        self.report(link, queue, true);
    }

    /// Sends `Kept` if it `has_news`, or if the credit can rise by enough to be worth a frame.
    fn report(&mut self, link: LinkNo, queue: Id, has_news: bool) {
        let room =
            if queue == Id::UPLINK { WINDOW } else { self.engine.room_in(queue.0).min(WINDOW) };
        let Some(neighbour) = self.neighbours.get_mut(&link) else { return };
        let inflow = &mut neighbour.inflow;
        let Some(account) = inflow.accounts.get_mut(&queue) else {
            inflow.unsettled.remove(&queue);
            return;
        };
        let left = account.granted.saturating_sub(account.taken);
        let rises = room > left + room / 4;
        if rises || has_news {
            account.granted = account.granted.max(account.taken + room);
        }
        if account.granted <= account.taken {
            inflow.unsettled.insert(queue);
        } else {
            inflow.unsettled.remove(&queue);
        }
        if rises || has_news {
            let watermark = self.intake.watermarks.get(&(neighbour.identity.store, queue));
            let kept = Notice::Kept {
                queue,
                seq: watermark.map_or(0, |one| one.safe),
                credit: account.granted,
            };
            self.intake.recheck = FIRST_RECHECK;
            self.notify(link, &kept);
        }
    }

    pub(super) fn receive_batch(&mut self, link: LinkNo, mut batch: Batch) {
        let Some(inflow) = self.neighbours.get_mut(&link).map(|one| &mut one.inflow) else {
            return;
        };
        batch.queues.sort_unstable();
        batch.queues.dedup();
        batch.queues.retain(|queue| inflow.accounts.contains_key(queue));
        // What is stored comes again in the next run, and the rest has no consumer left.
        if batch.queues.is_empty() || self.phase.is_closing() {
            return;
        }
        let is_for_relay = batch.queues.contains(&Id::UPLINK);
        let mut is_allowed = !is_for_relay || batch.queues.len() == 1;
        for queue in &batch.queues {
            if let Some(account) = inflow.accounts.get_mut(queue) {
                is_allowed &= account.arrived < account.granted;
                account.arrived += batch.cost;
            }
        }
        inflow.waiting[usize::from(is_for_relay)].push_back(batch);
        if !is_allowed {
            self.expel(link, "it sent messages without credit");
        }
    }

    pub(super) fn receive_bye(&mut self, link: LinkNo, owes: bool) {
        self.neighbours.get_mut(&link).into_iter().for_each(|one| one.inflow.bye = Some(owes));
    }

    pub(super) fn run_intake(&mut self) {
        let mut must_look_again = false;
        for link in self.links() {
            self.take_in_from(link);
            let unsettled = self.neighbours.get(&link).map(|one| one.inflow.unsettled.clone());
            unsettled.into_iter().flatten().for_each(|queue| self.report(link, queue, false));
            let Some(neighbour) = self.neighbours.get(&link) else { continue };
            let (inflow, origin) = (&neighbour.inflow, neighbour.identity.store);
            let is_waiting = inflow.waiting.iter().any(|batches| !batches.is_empty());
            must_look_again |= is_waiting || !inflow.unsettled.is_empty();
            self.intake.waits_for_room |= is_waiting;
            match inflow.bye.filter(|_| !is_waiting) {
                Some(true) => self.cut(link, Parting::Lost),
                Some(false) => {
                    // It will repeat nothing, and a peer with a new directory each time is common.
                    self.forget_watermarks(|other, _| other == origin);
                    self.cut(link, Parting::Left);
                }
                None => {}
            }
        }
        let intake = &mut self.intake;
        self.mailbox.lock().extend(intake.waiters.drain(..));
        if intake.due.is_some_and(|due| due <= self.now.steady) {
            intake.recheck = (2 * intake.recheck).min(LAST_RECHECK);
        }
        intake.due = must_look_again.then(|| self.now.steady + intake.recheck.max(FIRST_RECHECK));
    }

    /// Takes in what has come from a neighbour, as far as there is room.
    pub(super) fn take_in_from(&mut self, link: LinkNo) {
        let Some(origin) = self.store_at(link) else { return };
        let mut raised = BTreeMap::new();
        // A relay routes nothing until it has heard of the subscriptions that there are.
        for queue in 0..if self.phase.is_opening() { 1 } else { 2 } {
            while let Some(batch) = self.inflow(link).and_then(|one| one.waiting[queue].pop_front())
            {
                let (queues, cost) = (batch.queues.clone(), batch.cost);
                let untaken = match self.phase.is_closing() {
                    true => None,
                    false => self.take_in_batch(origin, batch, &mut raised),
                };
                let Some(inflow) = self.inflow(link) else { break };
                if let Some(batch) = untaken {
                    inflow.waiting[queue].push_front(batch);
                    break;
                }
                for queue in queues {
                    inflow.accounts.get_mut(&queue).into_iter().for_each(|one| one.taken += cost);
                    inflow.unsettled.insert(queue);
                }
            }
        }
        if !raised.is_empty() {
            self.write_watermarks(origin, raised);
        }
    }

    fn inflow(&mut self, link: LinkNo) -> Option<&mut Inflow> {
        self.neighbours.get_mut(&link).map(|neighbour| &mut neighbour.inflow)
    }

    /// Gives the batch back if there is no room for all of it.
    fn take_in_batch(
        &mut self,
        origin: Id,
        mut batch: Batch,
        raised: &mut BTreeMap<Id, u64>,
    ) -> Option<Batch> {
        let watermark_of = |queue: Id| {
            let stored = self.intake.watermarks.get(&(origin, queue)).map_or(0, |one| one.taken);
            self.intake.is_durable(queue).then(|| raised.get(&queue).copied().unwrap_or(stored))
        };
        let queues: SmallVec<[_; 4]> =
            batch.queues.iter().map(|queue| (*queue, watermark_of(*queue))).collect();
        let all: SmallVec<[QueueKey; 4]> = batch.queues.iter().map(|queue| queue.0).collect();
        let taken_up_to = queues
            .iter()
            .filter_map(|(_, mark)| *mark)
            .max()
            .filter(|_| self.has(Safeguard::Watermark));
        let mut highest = None;

        let untaken = loop {
            let (seq, envelope) = match batch.pop() {
                Ok(Some(message)) => message,
                Ok(None) => break None,
                Err(_) => {
                    self.link_to(origin)
                        .into_iter()
                        .for_each(|link| self.expel(link, "a message makes no sense"));
                    break None;
                }
            };
            let is_persistent = envelope.headers().delivery_mode == DeliveryMode::Persistent;
            let taken = if is_persistent && Some(seq) <= taken_up_to {
                let new =
                    queues.iter().filter(|(_, mark)| Some(seq) > *mark).map(|(queue, _)| queue.0);
                self.take_in_one(origin, envelope, &new.collect::<Vec<_>>())
            } else {
                self.take_in_one(origin, envelope, &all)
            };
            if let Err(envelope) = taken {
                batch.put_back(seq, envelope);
                break Some(batch);
            }
            highest = highest.max(is_persistent.then_some(seq));
        };
        for (queue, watermark) in queues {
            raised.extend(
                highest.zip(watermark).map(|(highest, watermark)| (queue, highest.max(watermark))),
            );
        }
        untaken
    }

    #[inline]
    fn take_in_one(
        &mut self,
        origin: Id,
        envelope: Envelope,
        queues: &[QueueKey],
    ) -> Result<(), Envelope> {
        let (link, session) = (self.own_connection, session_of(origin));
        match queues {
            [] => Ok(()),
            [queue] if *queue == Id::UPLINK.0 => self.route_as_relay(origin, session, envelope),
            queues => self
                .with_engine(|engine| engine.take_in(link, session, envelope, Route::To(queues))),
        }
    }

    fn write_watermarks(&mut self, origin: Id, raised: BTreeMap<Id, u64>) {
        for (&queue, &seq) in &raised {
            self.intake.watermarks.entry((origin, queue)).or_default().taken = seq;
            self.with_engine(|engine| {
                engine.put_note(&format!("{WATERMARK}{origin}/{queue}"), Some(&to_bytes(&seq)))
            });
        }
        let report = move |this: &mut Self, synced: Result<Reply>| {
            for (queue, seq) in raised.into_iter().filter(|_| synced.is_ok()) {
                if let Some(watermark) = this.intake.watermarks.get_mut(&(origin, queue)) {
                    watermark.safe = watermark.safe.max(seq);
                    this.link_to(origin)
                        .into_iter()
                        .for_each(|link| this.report(link, queue, true));
                }
            }
        };
        if self.has(Safeguard::SyncBeforeKept) {
            self.after_sync(report);
        } else {
            report(self, Ok(Reply::Done));
        }
    }

    /// Goes on once what linked peers had for this queue, or for all, can be received here.
    pub(super) fn catch_up(
        &mut self,
        queue: Option<Id>,
        then: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        let links = self.lively_links();
        for &link in &links {
            let unsettled = self.inflow(link).map(|inflow| inflow.unsettled.clone());
            unsettled.into_iter().flatten().for_each(|queue| self.report(link, queue, false));
        }
        let requests = links.into_iter().map(|link| (link, Request::Flush(queue))).collect();
        self.gather(requests, Patience::Brief, |this, _| {
            this.when_taken_in(this.now.steady + this.settings.stall_limit, Box::new(then))
        });
    }

    /// Messages can wait for the journal to make room, but a full disk must not hold up a receive.
    fn when_taken_in(&mut self, deadline: u64, then: super::Job) {
        let is_waiting = self.neighbours.values().any(|one| !one.inflow.waiting[0].is_empty());
        if is_waiting && self.now.steady < deadline {
            self.intake.waiters.push(Box::new(move |this| this.when_taken_in(deadline, then)));
        } else {
            self.after_sync(|this, _| then(this));
        }
    }

    /// Goes on with one of the engine's commands once the queue has caught up.
    pub(super) fn after_catching_up(
        &mut self,
        queue: Option<Id>,
        command: impl FnOnce(&mut Self) -> Answer + Send + 'static,
    ) -> Answer {
        let (responder, pending) = Responder::pair();
        self.catch_up(queue, move |this| {
            let answer = command(this);
            this.after(answer, |this, reply| this.respond(responder, reply));
        });
        Answer::Later(pending)
    }

    pub(crate) fn catch_up_on_all(&mut self) -> Answer {
        let (responder, pending) = Responder::pair();
        self.catch_up(None, |this| {
            this.respond(responder, this.engine.check_healthy().map(|()| Reply::Done))
        });
        Answer::Later(pending)
    }
}
