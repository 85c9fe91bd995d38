//! How a link begins: OPEN, ACCEPT, and a first STATUS.
//!
//! Each end picks a link number that its run has never used, and takes the link for real only when
//! that number comes back. So nothing replayed can make or replace a link.

use std::net::SocketAddrV4;

use super::link::Link;
use super::{Arrival, Carrier, MOST_LINKS};
use crate::wire::{Control, Identity, Introduction, LinkNo, SenderId, Status};

pub(super) enum Handshake {
    Opening(LinkNo),
    Accepting { link: LinkNo, their_link: LinkNo, identity: Identity },
}

/// Where a control packet came from.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub(super) sender: SenderId,
    pub(super) address: SocketAddrV4,
    pub(super) counter: u64,
}

impl Carrier {
    pub(super) fn handle_control(&mut self, now: u64, source: Source, control: Control<'_>) {
        match control {
            Control::Status(status) => self.handle_status(now, source, &status),
            Control::Reset { to, your_link } if to == self.id => {
                if self.links.get(&your_link).is_some_and(|link| link.sender == source.sender) {
                    self.unlink(your_link);
                }
            }
            Control::Hello(introduction) => drop(self.meet(now, source, &introduction)),
            Control::Open { to, link, introduction } if to == self.id => {
                self.handle_open(now, source, link, introduction);
            }
            Control::Accept { to, link, your_link, introduction } if to == self.id => {
                let sender = self.senders.0.get(&source.sender);
                let handshake = sender.and_then(|sender| sender.handshake.as_ref());
                if matches!(handshake, Some(Handshake::Opening(own)) if *own == your_link) {
                    self.note_others(now, &introduction.others);
                    self.establish(now, source, (your_link, link), introduction.identity);
                }
            }
            // It was meant for an earlier run at this address.
            Control::Open { .. } | Control::Accept { .. } | Control::Reset { .. } => {}
        }
    }

    fn may_link(&self, with: &Identity) -> bool {
        let existing = self.link_with(with.store);
        !self.is_leaving
            && with.store != self.identity.store
            && existing.map_or(self.links.len() < MOST_LINKS, |link| link.identity.run <= with.run)
    }

    /// False if there can be no link with this run.
    fn meet(&mut self, now: u64, source: Source, introduction: &Introduction) -> bool {
        let identity = &introduction.identity;
        if identity.store == self.identity.store
            && !std::mem::replace(&mut self.has_met_a_twin, true)
        {
            let address = source.address;
            tracing::warn!(%address, "a peer has this store's id; a copied directory cannot be used");
        }
        if !self.may_link(identity) {
            return false;
        }
        self.note_others(now, &introduction.others);
        if self.senders.0.get(&source.sender).is_some_and(|sender| sender.link.is_none()) {
            self.court(now, identity.store, source.address, source.sender);
        }
        true
    }

    pub(super) fn send_open(&mut self, now: u64, to: SenderId, address: SocketAddrV4) {
        let introduction = self.introduction(now);
        let Some(sender) = self.senders.0.get_mut(&to) else { return };
        let link = match sender.handshake {
            Some(Handshake::Opening(link)) => link,
            _ => self.link_numbers.next(),
        };
        sender.handshake = Some(Handshake::Opening(link));
        self.transmits.push_control(address, &Control::Open { to, link, introduction });
    }

    fn handle_open(&mut self, now: u64, source: Source, your_link: LinkNo, theirs: Introduction) {
        if theirs.identity.store > self.identity.store || !self.meet(now, source, &theirs) {
            return;
        }
        let introduction = self.introduction(now);
        let Some(sender) = self.senders.0.get_mut(&source.sender) else { return };
        let current = sender.link.and_then(|link| self.links.get(&link));
        let link = match sender.handshake {
            _ if current.is_some_and(|link| link.their_number >= your_link) => return,
            Some(Handshake::Accepting { their_link, .. }) if their_link > your_link => return,
            Some(Handshake::Accepting { link, their_link, .. }) if their_link == your_link => link,
            _ => self.link_numbers.next(),
        };
        let identity = theirs.identity;
        sender.handshake = Some(Handshake::Accepting { link, their_link: your_link, identity });
        let accept = Control::Accept { to: source.sender, link, your_link, introduction };
        self.transmits.push_control(source.address, &accept);
    }

    fn handle_status(&mut self, now: u64, source: Source, status: &Status<'_>) {
        let numbers = (status.your_link, status.link);
        let confirms = |handshake: &mut Handshake| matches!(handshake, Handshake::Accepting { link, their_link, .. } if (*link, *their_link) == numbers);
        let sender = self.senders.0.get_mut(&source.sender);
        if let Some(Handshake::Accepting { identity, .. }) =
            sender.and_then(|sender| sender.handshake.take_if(confirms))
        {
            self.establish(now, source, numbers, identity);
        }
        let is_it =
            |link: &&mut Link| link.sender == source.sender && link.their_number == status.link;
        match self.links.get_mut(&status.your_link).filter(is_it) {
            Some(link) => link.note_status(now, source.counter, status),
            None => {
                let reset = Control::Reset { to: source.sender, your_link: status.link };
                self.transmits.push_control(source.address, &reset);
            }
        }
    }

    fn establish(
        &mut self,
        now: u64,
        source: Source,
        numbers: (LinkNo, LinkNo),
        identity: Identity,
    ) {
        if !self.may_link(&identity) {
            return;
        }
        let of_sender = self.senders.0.get(&source.sender).and_then(|sender| sender.link);
        let of_store = self.link_with(identity.store).map(|link| link.number);
        [of_sender, of_store].into_iter().flatten().for_each(|replaced| self.unlink(replaced));
        let Some(sender) = self.senders.0.get_mut(&source.sender) else { return };
        (sender.link, sender.handshake) = (Some(numbers.0), None);
        self.discovery.note_linked(identity.store);
        self.arrivals.push(Arrival::Linked(numbers.0, identity.clone()));
        self.links
            .insert(numbers.0, Link::new(now, numbers, source.sender, identity, source.address));
        // The peer sends by the group only once it is told that it is heard there, and so do we.
        self.greet_group(now);
    }
}

#[derive(Default)]
pub(super) struct LinkNumbers(u32);

impl LinkNumbers {
    /// At a thousand handshakes a second, these last seven weeks. The peer's numbers and the
    /// window of counters still stand between a wrapped one and a replay.
    fn next(&mut self) -> LinkNo {
        self.0 = self.0.wrapping_add(1);
        LinkNo(self.0)
    }
}
