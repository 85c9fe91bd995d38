//! One ordered, reliable stream each way between two runs of two peers.

use std::net::SocketAddrV4;

use super::inbound::Inbound;
use super::outbound::Outbound;
use super::senders::Sender;
use super::transmits::{Target, Transmits};
use crate::time::{MILLISECOND, SECOND, earliest};
use crate::wire::{Control, Data, Identity, LinkNo, Raw, SenderId, Status};

const LONGEST_STATUS_INTERVAL: u64 = 200 * MILLISECOND;
/// So many statuses in a row would have to be lost for a live link to time out.
const STATUSES_PER_TIMEOUT: u64 = 20;
const SIZE_PROBE_INTERVAL: u64 = SECOND;

pub(super) struct Link {
    pub(super) number: LinkNo,
    pub(super) their_number: LinkNo,
    pub(super) sender: SenderId,
    pub(super) identity: Identity,
    pub(super) address: SocketAddrV4,
    pub(super) inbound: Inbound,
    pub(super) outbound: Outbound,
    /// Whether the peer says that our datagrams to the group reach it.
    pub(super) hears_group: bool,
    /// Whether the peer says that our datagrams of the full size reach it.
    pub(super) hears_full_size: bool,
    /// Whether one of the peer's has come by each `Path`.
    pub(super) full_size_came: [bool; 2],
    next_size_probe: u64,
    /// Since when it has had blocks to send and no window for them.
    pub(super) blocked_since: Option<u64>,
    /// It has held the others up for too long, and is served alone until it draws level.
    pub(super) is_lagging: bool,
    /// Only a status shows that the peer still has this link, and can reach us by unicast.
    pub(super) status_heard_at: u64,
    pub(super) block_heard_at: u64,
    /// The counter of the latest status, or 0 while the peer may still lack the link.
    status_counter: u64,
    status_sent_at: u64,
}

impl Link {
    pub(super) fn new(
        now: u64,
        (number, their_number): (LinkNo, LinkNo),
        sender: SenderId,
        identity: Identity,
        address: SocketAddrV4,
    ) -> Self {
        let mut inbound = Inbound::default();
        inbound.report_by(now);
        Self {
            number,
            their_number,
            sender,
            identity,
            address,
            inbound,
            outbound: Outbound::default(),
            hears_group: false,
            hears_full_size: false,
            full_size_came: [false; 2],
            next_size_probe: now,
            blocked_since: None,
            is_lagging: false,
            status_heard_at: now,
            block_heard_at: now,
            status_counter: 0,
            status_sent_at: now,
        }
    }

    pub(super) fn note_status(&mut self, now: u64, counter: u64, status: &Status<'_>) {
        if counter > self.status_counter {
            (self.status_counter, self.status_heard_at) = (counter, now);
            (self.hears_group, self.hears_full_size) = (status.hears_group, status.hears_full_size);
            self.outbound.note_status(now, status);
        }
    }

    /// When it is given up: the peer is silent, or talks and takes nothing.
    pub(super) fn expires_at(&self, timeout: u64) -> u64 {
        let stuck_since =
            self.outbound.is_waiting_for_status().then_some(self.outbound.progress_at);
        self.status_heard_at.min(stuck_since.unwrap_or(u64::MAX)) + timeout
    }

    fn status_due(&self, timeout: u64) -> u64 {
        let idle =
            self.status_sent_at + LONGEST_STATUS_INTERVAL.min(timeout / STATUSES_PER_TIMEOUT);
        // Until the peer has answered, a status goes ahead of each probe to finish the handshake.
        let with_probe = self.outbound.probe_due().filter(|_| self.status_counter == 0);
        earliest([self.inbound.status_due, with_probe]).map_or(idle, |due| due.min(idle))
    }

    pub(super) fn next_timer(&self, timeout: u64) -> Option<u64> {
        let repair =
            if self.outbound.has_repairs_to_send() { Some(0) } else { self.outbound.probe_due() };
        earliest([Some(self.status_due(timeout)), Some(self.expires_at(timeout)), repair])
    }

    pub(super) fn send_status_if_due(
        &mut self,
        now: u64,
        timeout: u64,
        window: u32,
        sender: &Sender,
        out: &mut Transmits,
    ) {
        if self.status_due(timeout) > now {
            return;
        }
        self.status_sent_at = now;
        let held = self.inbound.report();
        let (hears_group, [by_group, by_unicast]) =
            (sender.is_heard_by_group(now), self.full_size_came);
        let status = Status {
            link: self.number,
            your_link: self.their_number,
            next: self.inbound.next,
            held: Raw(&held),
            window,
            seen: sender.seen,
            hears_group,
            hears_full_size: by_unicast && (by_group || !hears_group),
        };
        out.push_control(self.address, &Control::Status(status));
        self.probe_size_if_due(now, out);
    }

    /// A tunnel or a switch may drop large datagrams without a word, so only the peer can tell. The
    /// two paths can differ: within one host, only the group's crosses the interface.
    fn probe_size_if_due(&mut self, now: u64, out: &mut Transmits) {
        if self.hears_full_size || self.status_counter == 0 || now < self.next_size_probe {
            return;
        }
        self.next_size_probe = now + SIZE_PROBE_INTERVAL;
        out.push_probe(Target::Peer(self.address));
        if self.hears_group {
            out.push_probe(Target::Group { includes_this_host: true });
        }
    }

    /// Repairs go by unicast, within the window and ahead of new blocks, so loss cannot snowball.
    pub(super) fn send_repairs(&mut self, now: u64, out: &mut Transmits) -> u64 {
        let (target, link) = (Target::Peer(self.address), self.number);
        self.outbound.repair(now, |number, block, is_last| {
            out.push(target, |bytes| Data::write(bytes, is_last, &[(link, number)], block))
        })
    }
}
