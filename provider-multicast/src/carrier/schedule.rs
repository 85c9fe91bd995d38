//! Which new blocks leave now, and which of them go to the group.
//!
//! A block that several links share waits until all of them can take it, and then leaves once. A
//! link that holds the others up past the stall limit is served alone until it draws level.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::link::Link;
use super::outbound::Departure;
use super::transmits::Target;
use super::{Carrier, Path};
use crate::serializer::Audience;
use crate::wire::{Data, LinkNo};

impl Carrier {
    pub(super) fn send_new_blocks(&mut self, now: u64) {
        for link in self.links.values_mut() {
            link.is_lagging |=
                link.blocked_since.is_some_and(|since| now >= since + self.settings.stall_limit);
        }
        loop {
            let next = self.links.values().find_map(|link| self.party_of(link));
            let Some((party, count)) = next else { break };
            self.send_together(now, &party, count);
        }
        for link in self.links.values_mut() {
            let has_unsent = link.outbound.head().is_some();
            link.is_lagging &= has_unsent;
            let is_blocked = has_unsent && link.outbound.room() == 0;
            link.blocked_since = is_blocked.then(|| link.blocked_since.unwrap_or(now));
        }
    }

    /// When a link that is blocked stops holding up the others.
    pub(super) fn next_stall(&self) -> Option<u64> {
        let blocked = self.links.values().filter(|link| !link.is_lagging);
        blocked.filter_map(|link| Some(link.blocked_since? + self.settings.stall_limit)).min()
    }

    /// The links that can take this one's next blocks now, and how many blocks.
    fn party_of(&self, link: &Link) -> Option<(Audience, usize)> {
        let (blocks, index) = link.outbound.head()?;
        let mut count = link.outbound.room().min(blocks.count() - index);
        let mut party = Audience::from_slice(&[link.number]);
        let others = blocks.audience.iter().filter(|other| **other != link.number);
        let sharers = others.filter_map(|other| self.links.get(other));
        for other in sharers.filter(|other| other.hears_group && link.hears_group) {
            let (position, room) = (other.outbound.position(), other.outbound.room());
            match position.cmp(&(blocks.serial, index)) {
                // Go no further than where it stands, so as to meet it there.
                Ordering::Greater if position.0 == blocks.serial => {
                    count = count.min(position.1 - index)
                }
                Ordering::Greater => {}
                Ordering::Equal if room > 0 => {
                    party.push(other.number);
                    count = count.min(room);
                }
                _ if other.is_lagging => {}
                _ => return None,
            }
        }
        (count > 0).then_some((party, count))
    }

    fn send_together(&mut self, now: u64, party: &[LinkNo], count: usize) {
        let members = self.links.values_mut().filter(|link| party.contains(&link.number));
        let mut links: SmallVec<[&mut Link; 4]> = members.collect();
        let Some((blocks, first)) = links.first().and_then(|link| link.outbound.head()) else {
            return;
        };
        let blocks = blocks.clone();
        let (target, path) = match &links[..] {
            [alone] => (Target::Peer(alone.address), Path::Unicast),
            several => {
                let includes_this_host =
                    several.iter().any(|link| self.settings.is_this_host(link.address));
                (Target::Group { includes_this_host }, Path::Group)
            }
        };
        let presses = links.iter().any(|link| link.outbound.would_press(count));
        let mut addressees = SmallVec::<[(LinkNo, u64); 4]>::new();
        for index in first..first + count {
            addressees.clear();
            addressees.extend(links.iter().map(|link| (link.number, link.outbound.next_number())));
            let is_urgent = presses && index + 1 == first + count;
            let write =
                |out: &mut Vec<u8>| Data::write(out, is_urgent, &addressees, blocks.get(index));
            let departure =
                Departure { time: now, counter: self.transmits.push(target, write), path };
            links.iter_mut().for_each(|link| link.outbound.advance(departure));
        }
        for link in links {
            link.blocked_since = None;
            link.is_lagging &= path == Path::Unicast;
        }
    }
}
