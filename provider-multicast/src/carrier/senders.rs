//! Whose datagrams have opened, and what is known of each such run.

use std::collections::BTreeMap;

use super::Path;
use super::handshake::Handshake;
use super::replay::ReplayWindow;
use super::seal::{Domain, Header, SenderKey};
use crate::counters::Counters;
use crate::time::SECOND;
use crate::wire::{LinkNo, SenderId};

/// Well above the number of links. Past it, the longest silent that has no link is forgotten.
const MOST_SENDERS: usize = 256;
/// Three HELLOs.
const GROUP_SILENCE: u64 = 3 * SECOND + SECOND / 2;

pub(super) struct Sender {
    key: SenderKey,
    window: ReplayWindow,
    heard_at: u64,
    heard_by_group_at: Option<u64>,
    /// The highest counter on each [`Path`].
    pub(super) seen: [u64; 2],
    pub(super) link: Option<LinkNo>,
    pub(super) handshake: Option<Handshake>,
}

impl Sender {
    pub(super) fn is_heard_by_group(&self, now: u64) -> bool {
        self.heard_by_group_at.is_some_and(|heard| now < heard + GROUP_SILENCE)
    }
}

#[derive(Default)]
pub(super) struct Senders(pub(super) BTreeMap<SenderId, Box<Sender>>);

impl Senders {
    /// Gives the packet in a datagram that is genuine and new. Any other changes only a counter.
    #[inline]
    pub(super) fn open<'a>(
        &mut self,
        now: u64,
        (domain, counters): (&Domain, &mut Counters),
        (header, path): (&Header, Path),
        datagram: &'a mut [u8],
    ) -> Option<(&mut Sender, &'a [u8])> {
        let mut new_key = None;
        let key = match self.0.get(&header.sender) {
            Some(sender) => &sender.key,
            None => new_key.insert(domain.key_of(&header.sender)?),
        };
        let Some(packet) = key.open(header, datagram) else {
            counters.forged += 1;
            return None;
        };
        if let Some(key) = new_key {
            self.add(header.sender, key);
        }
        let sender = self.0.get_mut(&header.sender)?;
        if !sender.window.admit(header.counter) {
            counters.replayed += 1;
            return None;
        }
        sender.heard_at = now;
        sender.seen[path as usize] = sender.seen[path as usize].max(header.counter);
        if path == Path::Group {
            sender.heard_by_group_at = Some(now);
        }
        Some((sender, packet))
    }

    fn add(&mut self, id: SenderId, key: SenderKey) {
        if self.0.len() >= MOST_SENDERS {
            let unlinked = self.0.iter().filter(|(_, sender)| sender.link.is_none());
            let longest_silent =
                unlinked.min_by_key(|(_, sender)| sender.heard_at).map(|(id, _)| *id);
            longest_silent.and_then(|id| self.0.remove(&id));
        }
        let sender = Sender {
            key,
            window: ReplayWindow::default(),
            heard_at: 0,
            heard_by_group_at: None,
            seen: [0; 2],
            link: None,
            handshake: None,
        };
        self.0.insert(id, Box::new(sender));
    }
}
