//! The connections, and what each has to itself: its client id and its temporary destinations.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use jms_core::backend::refusals::{self, gone, no_such_temporary};
use jms_core::backend::{EventSink, Hello, SessionId};
use jms_core::{ConnectionEvent, Destination, Error, ErrorKind, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::ids::ConnectionId;

#[derive(Serialize, Deserialize)]
pub(crate) struct Client {
    pub(crate) client_id: Option<String>,
    /// By which it can resume at the next engine.
    key: Option<u128>,
    /// What an operator is shown.
    pub(crate) label: String,
    #[serde(skip)]
    is_unlisted: bool,
    #[serde(skip)]
    events: EventSink,
    pub(crate) sessions: BTreeSet<SessionId>,
    pub(crate) temporaries: BTreeSet<Destination>,
}

#[derive(Default)]
pub(crate) struct Connections {
    by_id: BTreeMap<ConnectionId, Client>,
    client_ids: FxHashSet<String>,
    temporaries: FxHashMap<Destination, ConnectionId>,
    /// By their keys, the clients of the engine before this one that have not yet resumed.
    awaited: BTreeMap<u128, ConnectionId>,
    /// Those that an operator has closed, until their clients close them too.
    evicted: FxHashSet<ConnectionId>,
}

/// Short and on one line, whatever a remote client has sent.
fn label_of(hello: &Hello) -> String {
    const LONGEST_PART: usize = 128;
    let part = |text: &str| {
        text.chars().filter(|c| !c.is_control()).take(LONGEST_PART).collect::<String>()
    };
    let process = part(hello.process.as_deref().unwrap_or("an unnamed process"));
    match &hello.client_id {
        Some(id) => format!("{process} as {}", part(id)),
        None => process,
    }
}

impl Connections {
    pub(crate) fn get(&self, id: &ConnectionId) -> Option<&Client> {
        self.by_id.get(id)
    }

    pub(crate) fn get_mut(&mut self, id: &ConnectionId) -> Option<&mut Client> {
        self.by_id.get_mut(id)
    }

    pub(crate) fn ids(&self) -> Vec<ConnectionId> {
        self.by_id.keys().copied().collect()
    }

    pub(crate) fn open(&mut self, id: ConnectionId, hello: Hello, events: EventSink) -> Result<()> {
        if let Some(name) = &hello.client_id
            && !self.client_ids.insert(name.clone())
        {
            return Err(refusals::client_id_in_use(name));
        }
        let (label, (sessions, temporaries)) = (label_of(&hello), Default::default());
        let Hello { client_id, key, is_unlisted, .. } = hello;
        self.by_id.insert(
            id,
            Client { client_id, key, label, is_unlisted, events, sessions, temporaries },
        );
        Ok(())
    }

    pub(crate) fn remove(&mut self, id: ConnectionId) -> Option<Client> {
        let Some(client) = self.by_id.remove(&id) else {
            self.evicted.remove(&id);
            return None;
        };
        client.client_id.as_ref().map(|name| self.client_ids.remove(name));
        for temporary in &client.temporaries {
            self.temporaries.remove(temporary);
        }
        Some(client)
    }

    /// Those that an operator is shown, in the order of their ids.
    pub(crate) fn listed_after(
        &self,
        id: ConnectionId,
    ) -> impl Iterator<Item = (&ConnectionId, &Client)> {
        self.by_id.range((Excluded(id), Unbounded)).filter(|(_, client)| !client.is_unlisted)
    }

    /// Tells a client that an operator has closed its connection, which must be removed next. False if
    /// none is listed under this id.
    pub(crate) fn evict(&mut self, id: ConnectionId) -> bool {
        let Some(client) = self.by_id.get(&id).filter(|client| !client.is_unlisted) else {
            return false;
        };
        client.events.publish(ConnectionEvent::Lost(refusals::closed_by_an_operator()));
        let awaited = self.awaited.len();
        self.awaited.retain(|_, other| *other != id);
        self.evicted.extend((self.awaited.len() == awaited).then_some(id));
        true
    }

    #[inline]
    pub(crate) fn check_not_evicted(&self, id: ConnectionId) -> Result<()> {
        if !self.evicted.is_empty() && self.evicted.contains(&id) {
            return Err(refusals::closed_by_an_operator());
        }
        Ok(())
    }

    pub(crate) fn publish_loss(&self, error: &Error) {
        self.by_id
            .values()
            .for_each(|one| one.events.publish(ConnectionEvent::Lost(error.clone())));
    }

    pub(crate) fn has_temporary(&self, destination: &Destination) -> bool {
        self.temporaries.contains_key(destination)
    }

    pub(crate) fn create_temporary(
        &mut self,
        id: ConnectionId,
        destination: Destination,
    ) -> Result<()> {
        let client = self.by_id.get_mut(&id).ok_or_else(|| gone("connection"))?;
        if !destination.is_temporary() || self.temporaries.contains_key(&destination) {
            let description = format!("{destination} is not a new temporary name; make another");
            return Err(Error::new(ErrorKind::InvalidDestination, description));
        }
        client.temporaries.insert(destination.clone());
        self.temporaries.insert(destination, id);
        Ok(())
    }

    pub(crate) fn delete_temporary(&mut self, destination: &Destination) {
        let owner = self.temporaries.remove(destination).and_then(|id| self.by_id.get_mut(&id));
        owner.map(|client| client.temporaries.remove(destination));
    }

    pub(crate) fn check_owns(&self, id: ConnectionId, temporary: &Destination) -> Result<()> {
        match self.temporaries.get(temporary) {
            Some(owner) if *owner == id => Ok(()),
            Some(_) => Err(refusals::foreign_temporary(temporary)),
            None => Err(no_such_temporary(temporary)),
        }
    }

    pub(crate) fn hand_over(&mut self) -> Vec<(ConnectionId, Client)> {
        std::mem::take(self).by_id.into_iter().collect()
    }

    /// Adds a connection of the engine before this one. False if it has no key to resume with.
    pub(crate) fn take_over(&mut self, id: ConnectionId, client: Client) -> bool {
        self.client_ids.extend(client.client_id.clone());
        self.temporaries.extend(client.temporaries.iter().map(|one| (one.clone(), id)));
        let key = client.key;
        self.by_id.insert(id, client);
        key.map(|key| self.awaited.insert(key, id)).is_some()
    }

    pub(crate) fn awaited(&self) -> Vec<u128> {
        self.awaited.keys().copied().collect()
    }

    pub(crate) fn stop_awaiting(&mut self, key: u128) -> Option<ConnectionId> {
        self.awaited.remove(&key)
    }

    pub(crate) fn resume(&mut self, key: u128, events: EventSink) -> Option<ConnectionId> {
        let id = self.stop_awaiting(key)?;
        self.by_id.get_mut(&id)?.events = events;
        Some(id)
    }
}
