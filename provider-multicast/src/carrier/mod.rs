//! Moves blocks between peers and repairs them. It has no socket, clock or thread.
//!
//! Each pair of peers shares one ordered, reliable link. Multicast only puts one block on several
//! links at once, so nothing is lost when it stops working.

mod congestion;
mod discovery;
mod handshake;
mod inbound;
mod link;
mod outbound;
mod replay;
mod schedule;
pub(crate) mod seal;
mod senders;
mod transmits;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use self::discovery::Discovery;
use self::handshake::{LinkNumbers, Source};
use self::link::Link;
use self::seal::{Domain, PACKET_BYTES, Rejection, SMALL_PACKET_BYTES, Sealer};
use self::senders::Senders;
pub(crate) use self::transmits::{Run, Target, Transmits};
use crate::counters::Counters;
use crate::serializer::{Blocks, FrameBatch};
use crate::time::earliest;
use crate::wire::{
    Control, DATAGRAM_BYTES, Frame, Id, Identity, LinkNo, Packet, SenderId, WIDEST_WINDOW,
};

pub(crate) const MOST_LINKS: usize = 64;
/// Credit keeps an honest peer's link far below this. One that asks and never reads is cut off.
const MOST_BACKLOG_BYTES: usize = 256 << 20;
/// What the system charges a socket's buffer for one full datagram.
const BUFFERED_DATAGRAM_BYTES: usize = 2304;
const NARROWEST_PEER_WINDOW: usize = 8;

/// How a datagram travelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Path {
    Group = 0,
    Unicast = 1,
}

#[derive(Clone, Debug)]
pub(crate) struct CarrierSettings {
    /// Where this peer's unicast socket is bound.
    pub(crate) address: Ipv4Addr,
    pub(crate) has_group: bool,
    pub(crate) seeds: Vec<SocketAddrV4>,
    /// What the system granted each socket.
    pub(crate) receive_buffer_bytes: usize,
    pub(crate) discovery_wait: u64,
    pub(crate) peer_timeout: u64,
    pub(crate) stall_limit: u64,
}

impl CarrierSettings {
    fn is_this_host(&self, peer: SocketAddrV4) -> bool {
        self.address.is_unspecified() || self.address.is_loopback() || self.address == *peer.ip()
    }
}

#[derive(Debug)]
pub(crate) enum Arrival {
    Linked(LinkNo, Identity),
    Frame(LinkNo, Frame),
    Unlinked(LinkNo),
}

/// How a link is doing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gauge {
    /// Bytes that are queued or not yet acknowledged.
    pub(crate) backlog: usize,
    /// When a block last moved, either way.
    pub(crate) moved_at: u64,
}

/// What the carrier tells the dispatcher at each turn.
#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) arrivals: Vec<Arrival>,
    pub(crate) gauges: Vec<(LinkNo, Gauge)>,
    pub(crate) has_discovered: bool,
}

/// What the dispatcher tells the carrier at each turn.
#[derive(Debug, Default)]
pub(crate) struct Orders {
    pub(crate) batches: Vec<FrameBatch>,
    pub(crate) cuts: Vec<LinkNo>,
    /// Make no more links.
    pub(crate) is_leaving: bool,
}

pub(crate) struct Carrier {
    id: SenderId,
    identity: Identity,
    settings: CarrierSettings,
    domain: Domain,
    senders: Senders,
    discovery: Discovery,
    links: BTreeMap<LinkNo, Link>,
    link_numbers: LinkNumbers,
    last_serial: u64,
    is_leaving: bool,
    has_met_a_twin: bool,
    /// The causes that have been logged.
    foreigners: Vec<&'static str>,
    arrivals: Vec<Arrival>,
    transmits: Transmits,
    counters: Counters,
}

impl Carrier {
    /// `id` must be random.
    pub(crate) fn new(
        now: u64,
        id: SenderId,
        identity: Identity,
        domain: Domain,
        settings: CarrierSettings,
    ) -> Option<Self> {
        Some(Self {
            id,
            identity,
            settings,
            transmits: Transmits::new(Sealer::new(&domain, id)?),
            domain,
            senders: Senders::default(),
            discovery: Discovery::new(now),
            links: BTreeMap::new(),
            link_numbers: LinkNumbers::default(),
            last_serial: 0,
            is_leaving: false,
            has_met_a_twin: false,
            foreigners: Vec::new(),
            arrivals: Vec::new(),
            counters: Counters::default(),
        })
    }

    /// Takes one datagram, which it opens in place.
    pub(crate) fn receive(
        &mut self,
        now: u64,
        from: SocketAddrV4,
        path: Path,
        datagram: &mut [u8],
    ) {
        let counters = &mut self.counters;
        let header = match self.domain.read_header(datagram) {
            // A peer on loopback stays there, even if its key has been copied to another host.
            Ok(_) if self.settings.address.is_loopback() && !from.ip().is_loopback() => {
                return counters.foreign += 1;
            }
            Ok(header) if header.sender == self.id => return,
            Ok(header) => header,
            Err(Rejection::Malformed) => return counters.malformed += 1,
            Err(Rejection::Foreign(cause)) => {
                if !self.foreigners.contains(&cause) {
                    self.foreigners.push(cause);
                    tracing::warn!(%from, "a peer is heard that cannot link with this one: {cause}");
                }
                return counters.foreign += 1;
            }
        };
        let is_full_size = datagram.len() == DATAGRAM_BYTES;
        let opened = self.senders.open(now, (&self.domain, counters), (&header, path), datagram);
        let Some((sender, packet)) = opened else { return };
        let Ok(packet) = Packet::read(packet) else { return counters.malformed += 1 };
        counters.datagrams_received += 1;
        let link = sender.link.and_then(|link| self.links.get_mut(&link));
        match (packet, link) {
            (Packet::Data(data), Some(link)) => {
                link.full_size_came[path as usize] |= is_full_size;
                let Some(block) = data.number_on(link.their_number) else { return };
                let (number, arrivals) = (link.number, &mut self.arrivals);
                let give = |frame| arrivals.push(Arrival::Frame(number, frame));
                link.block_heard_at = now;
                match link.inbound.accept(now, (block, data.block), data.is_urgent, give) {
                    Ok(is_new) => counters.repeats += u64::from(!is_new),
                    Err(_) => {
                        counters.malformed += 1;
                        tracing::warn!(peer = %link.identity.store, "a peer sent a frame that makes no sense");
                        self.cut(number);
                    }
                }
            }
            (Packet::Data(_), None) => {}
            (Packet::Control(control), _) => {
                let source =
                    Source { sender: header.sender, address: from, counter: header.counter };
                self.handle_control(now, source, control);
            }
        }
    }

    /// Call this after the datagrams that are waiting, or their senders could be taken for silent.
    pub(crate) fn report(&mut self, now: u64) -> Report {
        let has_expired = |link: &&Link| {
            link.expires_at(self.settings.peer_timeout) <= now
                || link.outbound.backlog > MOST_BACKLOG_BYTES
        };
        let expired = self.links.values().filter(has_expired);
        for (number, store, address) in
            expired.map(|link| (link.number, link.identity.store, link.address)).collect::<Vec<_>>()
        {
            self.discovery.note_lost(store, address);
            self.cut(number);
        }
        let gauge = |link: &Link| Gauge {
            backlog: link.outbound.backlog,
            moved_at: link.block_heard_at.max(link.outbound.progress_at),
        };
        Report {
            arrivals: std::mem::take(&mut self.arrivals),
            gauges: self.links.values().map(|link| (link.number, gauge(link))).collect(),
            has_discovered: self.has_discovered(now),
        }
    }

    /// Carries out the orders, and gives the datagrams to send.
    pub(crate) fn obey(&mut self, now: u64, orders: Orders) -> &mut Transmits {
        self.is_leaving = orders.is_leaving;
        for batch in orders.batches.into_iter().filter(|batch| !batch.bytes.is_empty()) {
            self.last_serial += 1;
            let mut links = batch.audience.iter().filter_map(|link| self.links.get(link));
            let size = if links.all(|link| link.hears_full_size) {
                PACKET_BYTES
            } else {
                SMALL_PACKET_BYTES
            };
            let blocks = Arc::new(Blocks::cut(batch, self.last_serial, size));
            for link in &blocks.audience {
                self.links
                    .get_mut(link)
                    .into_iter()
                    .for_each(|one| one.outbound.enqueue(blocks.clone()));
            }
        }
        orders.cuts.into_iter().for_each(|link| self.cut(link));
        if !self.is_leaving {
            self.greet(now);
        }
        let (timeout, window) = (self.settings.peer_timeout, self.window());
        for link in self.links.values_mut() {
            if let Some(sender) = self.senders.0.get(&link.sender) {
                link.send_status_if_due(now, timeout, window, sender, &mut self.transmits);
            }
            self.counters.repairs += link.send_repairs(now, &mut self.transmits);
        }
        self.send_new_blocks(now);
        &mut self.transmits
    }

    /// When a turn is due even if no datagram comes.
    pub(crate) fn next_timer(&self) -> Option<u64> {
        let links = self.links.values().map(|link| link.next_timer(self.settings.peer_timeout));
        let greeting = self.discovery.next_timer().filter(|_| !self.is_leaving);
        earliest(links.chain([
            greeting,
            self.next_stall(),
            (!self.arrivals.is_empty()).then_some(0),
        ]))
    }

    pub(crate) fn counters(&self) -> Counters {
        let Transmits { total_datagrams: datagrams_sent, total_bytes: bytes_sent, .. } =
            self.transmits;
        Counters { datagrams_sent, bytes_sent, ..self.counters }
    }

    /// All windows together fit half of a socket's buffer, so a burst does not overflow it.
    fn window(&self) -> u32 {
        let datagrams = self.settings.receive_buffer_bytes / BUFFERED_DATAGRAM_BYTES / 2;
        (datagrams / self.links.len().max(1)).clamp(NARROWEST_PEER_WINDOW, WIDEST_WINDOW) as u32
    }

    fn link_with(&self, store: Id) -> Option<&Link> {
        self.links.values().find(|link| link.identity.store == store)
    }

    /// Ends a link, and tells the peer.
    fn cut(&mut self, number: LinkNo) {
        if let Some(link) = self.links.get(&number) {
            let reset = Control::Reset { to: link.sender, your_link: link.their_number };
            self.transmits.push_control(link.address, &reset);
            self.unlink(number);
        }
    }

    fn unlink(&mut self, number: LinkNo) {
        if let Some(link) = self.links.remove(&number) {
            self.senders.0.get_mut(&link.sender).into_iter().for_each(|sender| sender.link = None);
            self.arrivals.push(Arrival::Unlinked(number));
        }
    }
}
