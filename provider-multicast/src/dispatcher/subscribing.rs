//! The rules for naming, resuming, replacing and deleting subscriptions, across all peers.

use jms_core::backend::{Answer, Attach};
use jms_core::{Error, ErrorKind, Result, Selector, Subscription};

use super::consumers::Reach;
use super::registry::{MOST_NOTE_BYTES, registry_is_full};
use super::{Dispatcher, unavailable};
use crate::wire::{ConnectionNo, Durable, Fact, Id, Sharing, Terms, Wanted};

fn refuse<T>(name: &str, problem: impl std::fmt::Display) -> Result<T> {
    Err(Error::new(ErrorKind::IllegalState, format!("the subscription {name:?} {problem}")))
}

const OTHER_TERMS: &str = "is in use with another topic or selector; match those, or rename it";

fn keep<T>(existing: &Terms) -> Result<T> {
    let (topic, selector) =
        (&existing.topic, existing.selector.as_ref().map_or("", Selector::as_str));
    let problem = format!(
        "exists for {topic} with the selector {selector:?}; match those, or unsubscribe first"
    );
    refuse(&existing.name, problem)
}

/// A backlog lies with every peer that has sent to it, and some of those may be away. No peer can
/// gather it for a dead-letter queue, or even tell that it is empty.
fn keep_backlog<T>(existing: &Terms) -> Result<T> {
    let (topic, selector) =
        (&existing.topic, existing.selector.as_ref().map_or("", Selector::as_str));
    let problem = format!(
        "exists for {topic} with the selector {selector:?}, and peers cannot dead-letter its \
         backlog; drain it and unsubscribe, or ask to discard the backlog"
    );
    refuse(&existing.name, problem)
}

/// A named subscription, as a new consumer finds or makes it.
pub(super) struct Resolved {
    pub(super) wanted: Wanted,
    /// What every peer must know before the consumer is made.
    pub(super) facts: Vec<Fact>,
}

impl Dispatcher {
    pub(super) fn resolve_subscription(
        &mut self,
        connection: ConnectionNo,
        attach: &Attach,
        kind: &Subscription,
    ) -> Result<Resolved> {
        let terms = Terms {
            client_id: self.connection(connection)?.client_id.clone(),
            name: kind.name().unwrap_or_default().to_owned(),
            topic: attach.destination.clone(),
            selector: attach.selector.clone(),
        };
        if kind.is_durable() {
            self.resolve_durable(connection, terms, kind, attach)
        } else {
            self.resolve_shared(terms, attach.keep_existing)
        }
    }

    fn resolve_shared(&self, mut terms: Terms, keep_existing: bool) -> Result<Resolved> {
        let in_use: Vec<_> = self
            .interests
            .in_use(terms.client_id.as_deref(), &terms.name, false)
            .cloned()
            .collect();
        if let Some(existing) = in_use.first() {
            if keep_existing && terms.selector.is_none() {
                terms.selector.clone_from(&existing.terms.selector);
            }
            if in_use.iter().all(|one| one.terms != terms) {
                return if keep_existing {
                    keep(&existing.terms)
                } else {
                    refuse(&terms.name, OTHER_TERMS)
                };
            }
        }
        Ok(Resolved {
            wanted: Wanted::Shared(Sharing { terms, is_durable: false }),
            facts: Vec::new(),
        })
    }

    fn resolve_durable(
        &mut self,
        connection: ConnectionNo,
        mut terms: Terms,
        kind: &Subscription,
        &Attach { keep_existing, discard_backlog, .. }: &Attach,
    ) -> Result<Resolved> {
        let (is_shared, no_local) = (kind.is_shared(), kind.is_no_local());
        let mut existing = self.registry.called(terms.client_id.as_deref(), &terms.name);
        // Of several owners, this one is best, and then one that can be reached.
        existing.sort_by_key(|(_, one)| {
            one.owner.map(|owner| (owner != self.me.store, self.link_to(owner).is_none()))
        });
        if let Some((_, first)) =
            existing.first().filter(|_| keep_existing && terms.selector.is_none())
        {
            terms.selector.clone_from(&first.terms.selector);
        }
        let is_it = |one: &Durable| {
            one.terms == terms && one.no_local == no_local && one.owner.is_none() == is_shared
        };
        let found = existing.iter().find(|(_, one)| is_it(one)).cloned();
        let is_consumed = self.has_consumers(connection, &existing);
        match (&found, existing.first()) {
            (None, Some((_, other))) if other.owner.is_none() != is_shared => {
                let kind = if is_shared { "unshared" } else { "shared" };
                return refuse(
                    &terms.name,
                    format!("exists and is {kind}; use another name, or unsubscribe first"),
                );
            }
            (None, Some((_, other))) if keep_existing => return keep(&other.terms),
            _ if is_consumed && !is_shared => {
                return refuse(
                    &terms.name,
                    "has a consumer already; close it, or use a shared subscription",
                );
            }
            (None, _) if is_consumed => return refuse(&terms.name, OTHER_TERMS),
            (None, Some((_, other))) if !discard_backlog => return keep_backlog(&other.terms),
            _ => {}
        }

        let mut facts = Vec::new();
        let (id, durable) = match found {
            Some(found) => found,
            None => {
                self.check_required()?;
                if self.engine.note_bytes() > MOST_NOTE_BYTES / 2 {
                    return Err(registry_is_full());
                }
                if !existing.is_empty() {
                    tracing::warn!(
                        name = terms.name,
                        "replaced a durable subscription, and any backlog"
                    );
                }
                facts.extend(existing.iter().map(|(id, _)| Fact::Unsubscribed(*id)));
                let owner = (!is_shared).then_some(self.me.store);
                let (id, durable) =
                    (self.new_id(), Durable { terms: terms.clone(), no_local, owner });
                self.registry.unsynced.insert(id);
                facts
                    .iter()
                    .chain([&Fact::Subscribed(id, durable.clone())])
                    .for_each(|fact| self.learn(fact));
                (id, durable)
            }
        };
        if let Some(owner) =
            durable.owner.filter(|owner| *owner != self.me.store && self.link_to(*owner).is_none())
        {
            return Err(unavailable(format!(
                "the subscription {:?} has its messages at the peer {owner}, which does not answer; \
                 start that peer, or unsubscribe",
                terms.name
            )));
        }
        facts.push(Fact::Subscribed(id, durable));
        let wanted = if is_shared {
            Wanted::Shared(Sharing { terms, is_durable: true })
        } else {
            Wanted::Durable(id)
        };
        Ok(Resolved { wanted, facts })
    }

    /// An unshared subscription has a client id, so its consumer can only be on this connection.
    fn has_consumers(&self, connection: ConnectionNo, named: &[(Id, Durable)]) -> bool {
        let Some((_, Durable { terms, .. })) = named.first() else { return false };
        let mut own =
            self.connections.get(&connection).into_iter().flat_map(|one| one.consumers.values());
        self.interests.in_use(terms.client_id.as_deref(), &terms.name, true).next().is_some()
            || own.any(|consumer| match &consumer.reach {
                Reach::Here(queue) | Reach::Owner { queue, .. } => {
                    named.iter().any(|(id, _)| id == queue)
                }
                Reach::Everywhere(_) => false,
            })
    }

    pub(super) fn unsubscribe(&mut self, connection: ConnectionNo, name: &str) -> Result<Answer> {
        let client_id = self.connection(connection)?.client_id.clone();
        let named = self.registry.called(client_id.as_deref(), name);
        if named.is_empty() {
            let owner = client_id.map_or("no client id".into(), |id| format!("client id {id:?}"));
            let description =
                format!("there is no durable subscription {name:?} with {owner}; check both");
            return Err(Error::new(ErrorKind::InvalidDestination, description));
        }
        let sessions = self.connections.values().flat_map(|one| one.sessions.values());
        let mut remote_tags = sessions.flat_map(|session| session.remote_tags.values());
        if self.has_consumers(connection, &named)
            || named.iter().any(|(id, _)| self.engine.is_queue_in_use(id.0))
            || remote_tags.any(|one| named.iter().any(|(id, _)| one.subscription == Some(*id)))
        {
            return refuse(
                name,
                "has a consumer or an unsettled message; close and settle those first",
            );
        }
        self.check_required()?;
        Ok(self.proclaim(named.into_iter().map(|(id, _)| Fact::Unsubscribed(id)).collect()))
    }
}
