//! What peers have now: plain subscriptions, consumers of shared ones, and temporary destinations.
//!
//! Each is heard first-hand, and ends with the link. So does whatever was held for it.

use std::collections::BTreeMap;

use jms_core::backend::Command;
use jms_core::{Result, Subscription};
use jms_engine::ConnectionId;
use jms_engine::hosting::{HostedQueue, QueueRole};

use super::Dispatcher;
use super::neighbours::weight_of;
use crate::wire::{Id, Interest, LinkNo, Request, Sharing, to_bytes};

#[derive(Default)]
pub(super) struct Interests {
    own: BTreeMap<Id, Interest>,
    /// The shared subscriptions that have consumers anywhere, by `key_of`, with their number.
    shared: BTreeMap<Id, (Sharing, usize)>,
}

impl Interests {
    /// The shared subscriptions of this name that have consumers.
    pub(super) fn in_use<'a>(
        &'a self,
        client_id: Option<&'a str>,
        name: &'a str,
        is_durable: bool,
    ) -> impl Iterator<Item = &'a Sharing> {
        let all = self.shared.values().map(|(sharing, _)| sharing);
        all.filter(move |one| one.is_durable == is_durable && one.terms.is_called(client_id, name))
    }
}

/// The same at every peer, so that consumers who make one subscription at once agree on it.
pub(super) fn key_of(sharing: &Sharing) -> Id {
    let mut key = Id([0; 16]);
    key.0.copy_from_slice(
        &ring::digest::digest(&ring::digest::SHA256, &to_bytes(sharing)).as_ref()[..16],
    );
    key
}

/// Whether other peers forward a queue for it to the peer that has it.
fn is_forwarded(interest: &Interest) -> bool {
    match interest {
        Interest::Subscriber { .. } => true,
        Interest::Temporary(destination) => destination.is_queue(),
        Interest::Member(_) => false,
    }
}

impl Dispatcher {
    /// Takes up an interest of the connection on `link`. Others hear of it when it is announced.
    pub(super) fn declare_interest(
        &mut self,
        id: Id,
        interest: Interest,
        link: Option<ConnectionId>,
    ) {
        self.open_queue_for(id, &interest, QueueRole::Local, link);
        self.interests.own.insert(id, interest);
    }

    /// Gives the requests that tell every peer of an interest, unless it has ended meanwhile.
    pub(super) fn announce_interest(&mut self, id: Id) -> Vec<(LinkNo, Request)> {
        let Some(interest) = self.interests.own.get(&id).cloned() else { return Vec::new() };
        if is_forwarded(&interest) {
            // The credit has to follow the request, which the caller is about to send.
            self.soon(move |this| {
                if this.interests.own.contains_key(&id) {
                    this.become_owner_of(id, false);
                }
            });
        }
        self.to_everyone(&Request::Add(id, interest))
    }

    /// Ends an interest, and gives the requests that tell every peer.
    pub(super) fn withdraw_interest(&mut self, id: Id) -> Vec<(LinkNo, Request)> {
        let Some(interest) = self.interests.own.remove(&id) else { return Vec::new() };
        self.close_queue_for(id, &interest);
        self.cease_to_be_owner_of(id);
        self.to_everyone(&Request::Remove(id))
    }

    pub(super) fn share_interests(&mut self, link: LinkNo) {
        for (id, interest) in self.interests.own.clone() {
            self.tell(link, Request::Add(id, interest));
        }
    }

    pub(super) fn hear_interest(&mut self, link: LinkNo, id: Id, interest: Interest) -> Result<()> {
        let Some(neighbour) = self.neighbours.get_mut(&link) else { return Ok(()) };
        if neighbour.interests.contains_key(&id) || self.engine.has_queue(id.0) {
            return Ok(());
        }
        neighbour.charge(weight_of(&interest))?;
        if let Interest::Temporary(destination) = &interest {
            // It can exist already only if this peer has it too, and then it stays this peer's.
            let create = Command::CreateTemporary { destination: destination.clone() };
            if self.command_now(self.own_connection, create).is_err() {
                return Ok(());
            }
        }
        self.open_queue_for(id, &interest, QueueRole::Forwarding, Some(self.own_connection));
        self.neighbours.get_mut(&link).map(|neighbour| neighbour.interests.insert(id, interest));
        Ok(())
    }

    pub(super) fn hear_interest_end(&mut self, link: LinkNo, id: Id) {
        let Some(neighbour) = self.neighbours.get_mut(&link) else { return };
        if let Some(interest) = neighbour.interests.remove(&id) {
            neighbour.refund(weight_of(&interest));
            self.drop_interests([(id, interest)].into());
        }
    }

    pub(super) fn drop_interests(&mut self, interests: BTreeMap<Id, Interest>) {
        for (id, interest) in &interests {
            self.forwarding.forget(*id);
            self.close_queue_for(*id, interest);
        }
        // Last, since a temporary topic cannot be deleted while it has subscribers.
        for interest in interests.into_values() {
            if let Interest::Temporary(destination) = interest {
                let deleted =
                    self.command_now(self.own_connection, Command::DeleteTemporary { destination });
                deleted.unwrap_or_else(
                    |error| tracing::debug!(%error, "a temporary destination stays"),
                );
            }
        }
    }

    fn open_queue_for(
        &mut self,
        id: Id,
        interest: &Interest,
        role: QueueRole,
        link: Option<ConnectionId>,
    ) {
        let plain = |destination: &jms_core::Destination, selector, no_local| HostedQueue {
            key: id.0,
            role,
            destination: destination.clone(),
            kind: Subscription::Plain { no_local },
            client_id: None,
            connection: link,
            selector,
        };
        let queue = match interest {
            Interest::Subscriber { topic, selector, no_local } if topic.is_topic() => {
                plain(topic, selector.clone(), no_local.is_some())
            }
            Interest::Temporary(queue) if queue.is_queue() => plain(queue, None, false),
            Interest::Member(sharing) => {
                let key = key_of(sharing);
                self.interests.shared.entry(key).or_insert((sharing.clone(), 0)).1 += 1;
                if sharing.is_durable || !sharing.terms.topic.is_topic() {
                    return;
                }
                let kind = Subscription::Shared { name: sharing.terms.name.clone() };
                sharing.terms.queue(key, QueueRole::Local, kind)
            }
            Interest::Subscriber { .. } | Interest::Temporary(_) => return,
        };
        self.with_engine(|engine| engine.open_queue(queue));
    }

    fn close_queue_for(&mut self, id: Id, interest: &Interest) {
        let mut key = id;
        if let Interest::Member(sharing) = interest {
            key = key_of(sharing);
            let Some((_, consumers)) = self.interests.shared.get_mut(&key) else { return };
            *consumers -= 1;
            if *consumers > 0 {
                return;
            }
            self.interests.shared.remove(&key);
        }
        self.with_engine(|engine| engine.close_queue(key.0));
    }
}
