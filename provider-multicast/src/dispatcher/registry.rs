//! What every peer stores for good: durable subscriptions, their ends, and forgotten stores.
//!
//! Facts are only ever added, so two registries merge by union, in any order.

use std::collections::{BTreeMap, BTreeSet};

use jms_core::backend::{Answer, Reply, Responder};
use jms_core::{Error, ErrorKind, Result, Subscription};
use jms_engine::hosting::{HostedQueue, QueueRole};

use super::neighbours::Parting;
use super::{Dispatcher, damaged_note, read_note};
use crate::wire::{Durable, Fact, Id, LinkNo, Request, Terms, to_bytes};

const SUBSCRIBED: &str = "subscribed/";
const UNSUBSCRIBED: &str = "unsubscribed/";
const FORGOTTEN: &str = "forgotten/";

/// A peer makes no new subscription past half of this, so an honest one is never refused.
pub(super) const MOST_NOTE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct Registry {
    pub(super) live: BTreeMap<Id, Durable>,
    ended: BTreeSet<Id>,
    forgotten: BTreeSet<Id>,
    /// Made here and not yet on disk, so no other peer may hear of them.
    pub(super) unsynced: BTreeSet<Id>,
}

impl Registry {
    pub(super) fn is_forgotten(&self, store: Id) -> bool {
        self.forgotten.contains(&store)
    }

    /// There is more than one only if they were made at once, or across a partition.
    pub(super) fn called(&self, client_id: Option<&str>, name: &str) -> Vec<(Id, Durable)> {
        let named = self.live.iter().filter(|(_, one)| one.terms.is_called(client_id, name));
        named.map(|(id, durable)| (*id, durable.clone())).collect()
    }

    /// Shared subscriptions with the same terms are one, whose queue bears one of their ids.
    pub(super) fn sharing<'a>(&'a self, terms: &'a Terms) -> impl Iterator<Item = Id> {
        let alike =
            self.live.iter().filter(move |(_, one)| one.owner.is_none() && one.terms == *terms);
        alike.map(|(id, _)| *id)
    }

    fn is_new(&self, fact: &Fact) -> bool {
        match fact {
            Fact::Subscribed(id, durable) => {
                let is_dead = self.ended.contains(id)
                    || durable.owner.is_some_and(|owner| self.is_forgotten(owner));
                !is_dead && !self.live.contains_key(id)
            }
            Fact::Unsubscribed(id) => !self.ended.contains(id),
            Fact::Forgotten(store) => !self.is_forgotten(*store),
        }
    }
}

impl Terms {
    pub(super) fn is_called(&self, client_id: Option<&str>, name: &str) -> bool {
        self.name == name && self.client_id.as_deref() == client_id
    }

    pub(super) fn queue(&self, key: Id, role: QueueRole, kind: Subscription) -> HostedQueue {
        let Self { client_id, topic: destination, selector, .. } = self.clone();
        HostedQueue { key: key.0, role, destination, kind, client_id, connection: None, selector }
    }
}

pub(super) fn registry_is_full() -> Error {
    let description =
        "the peers remember too many durable subscriptions, past and present, to make another";
    Error::new(ErrorKind::ResourceAllocation, description).with_retryable(false)
}

fn forgotten_here() -> Error {
    let description = "the other peers were told to forget this directory, so it cannot join them \
                       again; use a new one, and read this one with group=off and no peers";
    Error::new(ErrorKind::Security, description)
}

impl Dispatcher {
    pub(super) fn restore_registry(&mut self) -> Result<()> {
        let ids =
            |prefix| self.engine.notes(prefix).map(|(id, _)| id.parse().map_err(damaged_note));
        self.registry.ended = ids(UNSUBSCRIBED).collect::<Result<_>>()?;
        self.registry.forgotten = ids(FORGOTTEN).collect::<Result<_>>()?;
        let entry =
            |(id, note): (&str, _)| Ok((id.parse().map_err(damaged_note)?, read_note(note)?));
        self.registry.live = self.engine.notes(SUBSCRIBED).map(entry).collect::<Result<_>>()?;
        // A repair can lose a queue and keep its note, or the other way round.
        for queue in self.engine.queue_summaries() {
            if let Some((key, _)) =
                queue.hosted.filter(|(key, _)| self.registry.ended.contains(&Id(*key)))
            {
                self.with_engine(|engine| engine.close_queue(key));
            }
        }
        for (id, durable) in self.registry.live.clone() {
            self.open_durable_queue(id, &durable);
            self.serve_if_owner(id);
        }
        Ok(())
    }

    pub(super) fn share_registry(&mut self, link: LinkNo) {
        let Registry { live, ended, forgotten, unsynced } = &self.registry;
        // Ends first, or new messages could go into the queue of a shared subscription that is over.
        let facts: Vec<_> = (forgotten.iter().copied().map(Fact::Forgotten))
            .chain(ended.iter().copied().map(Fact::Unsubscribed))
            .chain(
                live.iter()
                    .filter(|(id, _)| !unsynced.contains(id))
                    .map(|(id, one)| Fact::Subscribed(*id, one.clone())),
            )
            .collect();
        facts.into_iter().for_each(|fact| self.tell(link, Request::Learn(fact)));
    }

    /// Learns from a neighbour, and passes the news on to those who may not be linked with it.
    pub(super) fn hear_fact(&mut self, from: LinkNo, fact: Fact) -> Result<()> {
        if fact == Fact::Forgotten(self.me.store) {
            self.fail(&forgotten_here());
            return Ok(());
        }
        if !self.registry.is_new(&fact) {
            return Ok(());
        }
        let is_usable = match &fact {
            Fact::Subscribed(id, Durable { terms: Terms { topic, .. }, .. }) => {
                *id != Id::UPLINK && topic.is_topic() && !topic.is_temporary()
            }
            Fact::Unsubscribed(id) => *id != Id::UPLINK,
            Fact::Forgotten(_) => true,
        };
        if !is_usable || self.engine.note_bytes() > MOST_NOTE_BYTES {
            self.expel(from, "its registry is too large, or makes no sense");
            return Err(registry_is_full());
        }
        self.learn(&fact);
        for link in self.links().into_iter().filter(|link| *link != from) {
            self.tell(link, Request::Learn(fact.clone()));
        }
        if let Fact::Subscribed(id, _) = fact {
            self.serve_if_owner(id);
        }
        Ok(())
    }

    /// Writes a new fact down, and acts on it.
    pub(super) fn learn(&mut self, fact: &Fact) {
        match fact {
            Fact::Subscribed(id, durable) => {
                let Terms { client_id, name, .. } = &durable.terms;
                if durable.owner.is_some()
                    && !self.registry.called(client_id.as_deref(), name).is_empty()
                {
                    tracing::warn!(
                        name,
                        ?client_id,
                        "a durable subscription was made twice; each has its own copies"
                    );
                }
                self.put_note(SUBSCRIBED, *id, Some(&to_bytes(durable)));
                self.registry.live.insert(*id, durable.clone());
                self.open_durable_queue(*id, durable);
            }
            Fact::Unsubscribed(id) => {
                self.put_note(UNSUBSCRIBED, *id, Some(&[]));
                self.registry.ended.insert(*id);
                self.end_durable(*id);
            }
            Fact::Forgotten(store) => {
                self.put_note(FORGOTTEN, *store, Some(&[]));
                self.registry.forgotten.insert(*store);
                self.link_to(*store).into_iter().for_each(|link| self.cut(link, Parting::Lost));
                let ownerless =
                    self.registry.live.iter().filter(|(_, one)| one.owner == Some(*store));
                for id in ownerless.map(|(id, _)| *id).collect::<Vec<_>>() {
                    self.end_durable(id);
                }
                self.forget_watermarks(|origin, _| origin == *store);
                self.forget_transactions_with(*store);
                self.forget_relay(*store);
            }
        }
    }

    fn put_note(&mut self, prefix: &str, id: Id, value: Option<&[u8]>) {
        self.with_engine(|engine| engine.put_note(&format!("{prefix}{id}"), value));
    }

    fn open_durable_queue(&mut self, id: Id, Durable { terms, no_local, owner }: &Durable) {
        let name = terms.name.clone();
        let (role, kind) = match owner {
            None if self.shared_durable_queue(terms).is_some() => return,
            None => (QueueRole::Local, Subscription::SharedDurable { name }),
            Some(owner) => (
                if *owner == self.me.store { QueueRole::Local } else { QueueRole::Forwarding },
                Subscription::Durable { name, no_local: *no_local },
            ),
        };
        self.with_engine(|engine| engine.open_queue(terms.queue(id, role, kind)));
    }

    pub(super) fn shared_durable_queue(&self, terms: &Terms) -> Option<Id> {
        self.registry.sharing(terms).find(|id| self.engine.has_queue(id.0))
    }

    /// Every peer must have been told of the subscription first.
    pub(super) fn serve_if_owner(&mut self, id: Id) {
        if self.registry.live.get(&id).is_some_and(|durable| durable.owner == Some(self.me.store)) {
            self.become_owner_of(id, true);
        }
    }

    fn end_durable(&mut self, id: Id) {
        self.put_note(SUBSCRIBED, id, None);
        self.with_engine(|engine| engine.close_queue(id.0));
        let Some(durable) = self.registry.live.remove(&id) else { return };
        self.forwarding.forget(id);
        self.cease_to_be_owner_of(id);
        let heir = self.registry.sharing(&durable.terms).next().filter(|_| durable.owner.is_none());
        heir.into_iter().for_each(|heir| self.open_durable_queue(heir, &durable));
        self.wake_all_fetches();
    }

    /// Writes facts down, and answers once every linked peer has too.
    pub(super) fn proclaim(&mut self, facts: Vec<Fact>) -> Answer {
        facts.iter().for_each(|fact| self.learn(fact));
        let (responder, pending) = Responder::pair();
        self.after_sync(|this, synced| {
            if synced.is_err() {
                return this.respond(responder, synced);
            }
            let requests =
                facts.into_iter().flat_map(|fact| this.to_everyone(&Request::Learn(fact)));
            this.barrier(requests.collect(), |this, agreed| {
                this.respond(responder, agreed.map(|()| Reply::Done))
            });
        });
        Answer::Later(pending)
    }

    /// Gives up for good on a store, and frees what was held for it.
    pub(crate) fn forget(&mut self, store: Id) -> Result<Answer> {
        self.check_running()?;
        let refuse =
            |problem: &str| Err(Error::new(ErrorKind::IllegalState, format!("{store} {problem}")));
        if store == self.me.store {
            return refuse("is this peer's own store; forget it from another peer");
        }
        if self.link_to(store).is_some() {
            return refuse("is running; stop it first, if it is never to return");
        }
        Ok(self.proclaim(vec![Fact::Forgotten(store)]))
    }
}
