//! The sending half of a link: what is queued, what is in flight, and what was lost.
//!
//! A block is lost once the peer has seen a later datagram that took the same path. That needs no
//! timer, and finds a lost repair as quickly as a lost block. A timer covers only the tail.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Path;
use super::congestion::{Congestion, RoundTrip};
use crate::serializer::Blocks;
use crate::time::MILLISECOND;
use crate::wire::{Status, WIDEST_WINDOW};

/// Until the peer says otherwise.
const FIRST_PEER_WINDOW: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    InFlight,
    Lost,
    Arrived,
}

/// When and how a block was last sent.
#[derive(Clone, Copy)]
pub(super) struct Departure {
    pub(super) time: u64,
    pub(super) counter: u64,
    pub(super) path: Path,
}

struct Flight {
    blocks: Arc<Blocks>,
    index: usize,
    departure: Departure,
    fate: Fate,
    is_repair: bool,
}

/// A batch's serial, and a block in it. Links that share a batch can compare theirs.
pub(super) type Position = (u64, usize);

#[derive(Default)]
pub(super) struct Outbound {
    unsent: VecDeque<Arc<Blocks>>,
    /// The next block of the first unsent batch.
    index: usize,
    /// The number of the first of `flights`.
    base: u64,
    flights: VecDeque<Flight>,
    in_flight: usize,
    lost: usize,
    peer_window: Option<usize>,
    congestion: Congestion,
    round_trip: RoundTrip,
    probes: u32,
    /// The last send, or the last news of an arrival.
    active_at: u64,
    /// Since when blocks have been under way with no news of any arriving.
    pub(super) progress_at: u64,
    /// Bytes that are queued or not yet acknowledged.
    pub(super) backlog: usize,
}

impl Outbound {
    pub(super) fn enqueue(&mut self, blocks: Arc<Blocks>) {
        self.backlog += blocks.bytes();
        self.unsent.push_back(blocks);
    }

    pub(super) fn head(&self) -> Option<(&Arc<Blocks>, usize)> {
        Some((self.unsent.front()?, self.index))
    }

    pub(super) fn position(&self) -> Position {
        self.head().map_or((u64::MAX, 0), |(blocks, index)| (blocks.serial, index))
    }

    pub(super) fn is_waiting_for_status(&self) -> bool {
        !self.flights.is_empty()
    }

    /// How many new blocks may be sent now.
    pub(super) fn room(&self) -> usize {
        let by_peer =
            self.peer_window.unwrap_or(FIRST_PEER_WINDOW).saturating_sub(self.flights.len());
        by_peer.min(self.congestion.window.saturating_sub(self.in_flight + self.lost))
    }

    /// Whether so many more blocks would use half of the window.
    pub(super) fn would_press(&self, blocks: usize) -> bool {
        self.room().saturating_sub(blocks) <= self.in_flight + blocks
    }

    pub(super) fn next_number(&self) -> u64 {
        self.base + self.flights.len() as u64
    }

    /// The next block has been sent.
    #[inline]
    pub(super) fn advance(&mut self, departure: Departure) {
        let Some(blocks) = self.unsent.front().cloned() else { return };
        if self.flights.is_empty() {
            self.progress_at = departure.time;
        }
        let index = self.index;
        self.index += 1;
        if self.index == blocks.count() {
            self.unsent.pop_front();
            self.index = 0;
        }
        self.flights.push_back(Flight {
            blocks,
            index,
            departure,
            fate: Fate::InFlight,
            is_repair: false,
        });
        self.in_flight += 1;
        self.active_at = departure.time;
    }

    pub(super) fn note_status(&mut self, now: u64, status: &Status<'_>) {
        let acknowledged = status.next.checked_sub(self.base).and_then(|n| usize::try_from(n).ok());
        let Some(acknowledged) = acknowledged.filter(|n| *n <= self.flights.len()) else { return };
        self.peer_window = Some((status.window as usize).clamp(1, WIDEST_WINDOW));
        let has_come = |offset: usize| match offset.checked_sub(acknowledged) {
            Some(bit) => status.held.0.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1),
            None => true,
        };
        // The paths overtake each other, so a datagram on the other one proves less.
        let (seen_by_either, patience) =
            (status.seen[0].max(status.seen[1]), self.round_trip.patience());
        let is_lost = |departure: Departure| {
            status.seen[departure.path as usize] > departure.counter
                || (seen_by_either > departure.counter
                    && now > departure.time + patience + MILLISECOND)
        };

        let (mut arrived, mut lost, mut sample) = (0, 0, None);
        for (offset, flight) in self.flights.iter_mut().enumerate() {
            match flight.fate {
                Fate::Arrived => {}
                fate if has_come(offset) => {
                    *(if fate == Fate::Lost { &mut self.lost } else { &mut self.in_flight }) -= 1;
                    (flight.fate, arrived) = (Fate::Arrived, arrived + 1);
                    sample = (!flight.is_repair).then_some(flight.departure.time).or(sample);
                }
                Fate::InFlight if is_lost(flight.departure) => {
                    (flight.fate, lost) = (Fate::Lost, lost + 1);
                }
                Fate::InFlight | Fate::Lost => {}
            }
        }
        (self.in_flight, self.lost) = (self.in_flight - lost, self.lost + lost);
        self.base = status.next;
        let freed = self.flights.drain(..acknowledged).map(|one| one.blocks.get(one.index).len());
        self.backlog -= freed.sum::<usize>();
        self.congestion.note(arrived, lost);
        sample.into_iter().for_each(|sent| self.round_trip.note(now.saturating_sub(sent)));
        if arrived > 0 {
            (self.probes, self.active_at, self.progress_at) = (0, now, now);
        }
    }

    /// When silence means that the last blocks, or the status for them, were lost.
    pub(super) fn probe_due(&self) -> Option<u64> {
        (self.in_flight > 0).then(|| self.active_at + self.round_trip.probe_wait(self.probes))
    }

    pub(super) fn has_repairs_to_send(&self) -> bool {
        self.lost > 0 && self.in_flight < self.congestion.window
    }

    /// Sends again what was lost, or one block as a probe. `send` is told which is the last, and
    /// gives the datagram's counter.
    pub(super) fn repair(
        &mut self,
        now: u64,
        mut send: impl FnMut(u64, &[u8], bool) -> u64,
    ) -> u64 {
        let mut allowed = self.lost.min(self.congestion.window.saturating_sub(self.in_flight));
        if allowed == 0 && self.probe_due().is_some_and(|due| due <= now) {
            if let Some(last) = self.flights.iter_mut().rfind(|one| one.fate == Fate::InFlight) {
                last.fate = Fate::Lost;
                (self.in_flight, self.lost) = (self.in_flight - 1, self.lost + 1);
            }
            (allowed, self.probes) = (1, self.probes + 1);
        }
        let numbered = (self.base..).zip(&mut self.flights);
        let mut sent = 0;
        for (number, flight) in numbered.filter(|(_, one)| one.fate == Fate::Lost).take(allowed) {
            sent += 1;
            let counter = send(number, flight.blocks.get(flight.index), sent == allowed);
            flight.departure = Departure { time: now, counter, path: Path::Unicast };
            (flight.fate, flight.is_repair, self.active_at) = (Fate::InFlight, true, now);
        }
        (self.in_flight, self.lost) = (self.in_flight + sent, self.lost - sent);
        sent as u64
    }
}
