//! A network that loses, repeats, reorders, damages and replays datagrams.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};

use fastrand::Rng;

use crate::carrier::{Path, Run, Target};

const REMEMBERED: usize = 256;

#[derive(Clone)]
pub(super) struct Datagram {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) path: Path,
    pub(super) bytes: Vec<u8>,
}

/// Chances are in percent, and are drawn for each receiver.
#[derive(Clone, Debug, Default)]
pub(super) struct Weather {
    pub(super) loss: [u8; 2],
    pub(super) duplication: u8,
    pub(super) damage: u8,
    pub(super) replay: u8,
    /// The most that a datagram is delayed beyond the usual, which reorders them.
    pub(super) jitter: u64,
}

pub(super) struct Network {
    random: Rng,
    hosts: usize,
    pub(super) weather: Weather,
    /// Nothing passes from the first host to the second.
    pub(super) blocked: BTreeSet<(usize, usize)>,
    /// Hosts that multicast does not reach.
    pub(super) deaf: BTreeSet<usize>,
    /// Hosts whose datagrams, either way, are dropped unless they are small.
    pub(super) tunnelled: BTreeSet<usize>,
    in_flight: BTreeMap<(u64, u64), Datagram>,
    pub(super) sent: u64,
    /// Old datagrams, which anyone on the network could send again, to anyone.
    pub(super) remembered: Vec<Datagram>,
}

pub(super) fn address_of(host: usize) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, host as u8 + 1), 7401)
}

impl Network {
    pub(super) fn new(seed: u64, hosts: usize) -> Self {
        Self {
            random: Rng::with_seed(seed),
            hosts,
            weather: Weather::default(),
            blocked: BTreeSet::new(),
            deaf: BTreeSet::new(),
            tunnelled: BTreeSet::new(),
            in_flight: BTreeMap::new(),
            sent: 0,
            remembered: Vec::new(),
        }
    }

    pub(super) fn send(&mut self, now: u64, from: usize, run: &Run<'_>) {
        let (path, receivers): (_, Vec<_>) = match run.target {
            Target::Peer(to) => {
                (Path::Unicast, (0..self.hosts).filter(|host| address_of(*host) == to).collect())
            }
            Target::Group { .. } => (
                Path::Group,
                (0..self.hosts).filter(|host| *host != from && !self.deaf.contains(host)).collect(),
            ),
        };
        for bytes in run.bytes.chunks(run.datagram_bytes) {
            assert!(bytes.len() <= crate::wire::DATAGRAM_BYTES);
            for &to in &receivers {
                self.carry(now, Datagram { from, to, path, bytes: bytes.to_vec() });
            }
        }
    }

    fn happens(&mut self, percent: u8) -> bool {
        percent > 0 && self.random.u8(0..100) < percent
    }

    fn carry(&mut self, now: u64, mut datagram: Datagram) {
        if self.remembered.len() < REMEMBERED {
            self.remembered.push(datagram.clone());
        } else if self.happens(5) {
            self.remembered[self.random.usize(..REMEMBERED)] = datagram.clone();
        }
        if self.happens(self.weather.replay) {
            let old = self.remembered[self.random.usize(..self.remembered.len())].clone();
            let to = self.random.usize(..self.hosts);
            self.deliver(now, Datagram { to, ..old });
        }
        let is_tunnelled =
            [datagram.from, datagram.to].iter().any(|end| self.tunnelled.contains(end));
        if self.blocked.contains(&(datagram.from, datagram.to))
            || (is_tunnelled && datagram.bytes.len() > crate::wire::SMALL_DATAGRAM_BYTES)
            || self.happens(self.weather.loss[datagram.path as usize])
        {
            return;
        }
        if self.happens(self.weather.damage) {
            let at = self.random.usize(..datagram.bytes.len());
            if self.random.bool() {
                datagram.bytes[at] ^= 1 << self.random.u8(0..8);
            } else {
                datagram.bytes.truncate(at);
            }
        }
        if self.happens(self.weather.duplication) {
            self.deliver(now, datagram.clone());
        }
        self.deliver(now, datagram);
    }

    pub(super) fn deliver(&mut self, now: u64, datagram: Datagram) {
        self.sent += 1;
        self.in_flight
            .insert((now + 100 + self.random.u64(0..=self.weather.jitter), self.sent), datagram);
    }

    pub(super) fn next_arrival(&self) -> Option<u64> {
        self.in_flight.first_key_value().map(|((time, _), _)| *time)
    }

    pub(super) fn take_arrived(&mut self, now: u64) -> Option<Datagram> {
        self.in_flight
            .first_entry()
            .filter(|first| first.key().0 <= now)
            .map(|first| first.remove())
    }
}
