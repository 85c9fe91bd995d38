//! Whom to greet, and when the peers that are there have all been found.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use super::transmits::Target;
use super::{Carrier, MOST_LINKS};
use crate::time::{MILLISECOND, SECOND, earliest};
use crate::wire::{Control, Id, Introduction, MOST_INTRODUCED, SenderId};

/// Between HELLOs while the peer opens, and between tries to reach a peer that it has heard of.
const EAGER_INTERVAL: u64 = 50 * MILLISECOND;
const HELLO_INTERVAL: u64 = SECOND;
/// How long a peer that was heard of is tried for, and holds up an opening.
const COURTSHIP: u64 = 2 * SECOND;

/// A peer that has been heard, or heard of, and has no link yet.
pub(super) struct Courted {
    address: SocketAddrV4,
    /// Known if it was heard first-hand.
    sender: Option<SenderId>,
    until: u64,
    next_try: u64,
}

pub(super) struct Discovery {
    opened_at: u64,
    next_hello: u64,
    courted: BTreeMap<Id, Courted>,
    /// Where peers were when their links timed out, since a seed may not outlive a partition.
    lost: BTreeMap<Id, SocketAddrV4>,
}

impl Discovery {
    pub(super) fn new(now: u64) -> Self {
        Self { opened_at: now, next_hello: now, courted: BTreeMap::new(), lost: BTreeMap::new() }
    }

    pub(super) fn note_linked(&mut self, store: Id) {
        self.courted.remove(&store);
        self.lost.remove(&store);
    }

    pub(super) fn note_lost(&mut self, store: Id, address: SocketAddrV4) {
        if self.lost.len() >= MOST_LINKS {
            self.lost.pop_first();
        }
        self.lost.insert(store, address);
    }

    pub(super) fn next_timer(&self) -> Option<u64> {
        earliest(self.courted.values().map(|one| Some(one.next_try)).chain([Some(self.next_hello)]))
    }
}

impl Carrier {
    /// Whether the discovery wait is over, and everyone who turned up is linked or given up on.
    pub(super) fn has_discovered(&mut self, now: u64) -> bool {
        let waited = self.discovery.opened_at + self.settings.discovery_wait;
        // A peer that can be heard and never linked must not hold this up for ever.
        now >= waited && (self.discovery.courted.is_empty() || now >= waited + 2 * COURTSHIP)
    }

    pub(super) fn introduction(&self, now: u64) -> Introduction {
        let lively = self.links.values().filter(|link| now < link.status_heard_at + SECOND);
        let others = lively.map(|link| (link.identity.store, link.address)).take(MOST_INTRODUCED);
        Introduction { identity: self.identity.clone(), others: others.collect() }
    }

    /// Tries for a link with a run that has spoken, and has none.
    pub(super) fn court(&mut self, now: u64, store: Id, address: SocketAddrV4, sender: SenderId) {
        let courted = &mut self.discovery.courted;
        if courted.len() < MOST_LINKS || courted.contains_key(&store) {
            let same = courted.get(&store).filter(|one| one.sender == Some(sender));
            let (until, next_try) = (now + COURTSHIP, same.map_or(now, |one| one.next_try));
            courted.insert(store, Courted { address, sender: Some(sender), until, next_try });
        }
    }

    pub(super) fn note_others(&mut self, now: u64, others: &[(Id, SocketAddrV4)]) {
        for &(store, address) in others {
            let is_known = store == self.identity.store || self.link_with(store).is_some();
            // A peer on loopback must not be made to speak beyond it.
            let is_reachable = address.ip().is_loopback() || !self.settings.address.is_loopback();
            if !is_known && is_reachable && self.discovery.courted.len() < MOST_LINKS {
                let courted =
                    Courted { address, sender: None, until: now + COURTSHIP, next_try: now };
                self.discovery.courted.entry(store).or_insert(courted);
            }
        }
    }

    pub(super) fn greet(&mut self, now: u64) {
        self.discovery.courted.retain(|_, one| now < one.until);
        let mut due = Vec::new();
        for (store, one) in self.discovery.courted.iter_mut().filter(|(_, one)| one.next_try <= now)
        {
            one.next_try = now + EAGER_INTERVAL;
            due.push((*store, one.address, one.sender));
        }
        let mut targets = Vec::new();
        for (store, address, sender) in due {
            // The lower store id starts the handshake, and the higher prompts it to.
            match sender.filter(|_| self.identity.store < store) {
                Some(sender) => self.send_open(now, sender, address),
                None => targets.push(Target::Peer(address)),
            }
        }
        if self.discovery.next_hello <= now {
            self.add_regular_targets(now, &mut targets);
        }
        if !targets.is_empty() {
            let hello = Control::Hello(self.introduction(now));
            for target in targets {
                self.transmits.push(target, |out| hello.write(out));
            }
        }
    }

    pub(super) fn greet_group(&mut self, now: u64) {
        if self.settings.has_group {
            let hello = Control::Hello(self.introduction(now));
            self.transmits.push(Target::Group { includes_this_host: true }, |out| hello.write(out));
        }
    }

    fn add_regular_targets(&mut self, now: u64, targets: &mut Vec<Target>) {
        let wait = self.settings.discovery_wait;
        let is_eager = now < self.discovery.opened_at + wait.max(4 * EAGER_INTERVAL);
        self.discovery.next_hello = now + if is_eager { EAGER_INTERVAL } else { HELLO_INTERVAL };
        targets
            .extend(self.settings.has_group.then_some(Target::Group { includes_this_host: true }));
        let deaf = self.links.values().filter(|link| !link.hears_group).map(|link| link.address);
        let mut addresses: Vec<_> =
            (self.settings.seeds.iter().chain(self.discovery.lost.values()))
                .copied()
                .chain(deaf)
                .collect();
        addresses.sort_unstable();
        addresses.dedup();
        targets.extend(addresses.into_iter().map(Target::Peer));
    }
}
