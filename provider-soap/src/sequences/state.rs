//! The state of inbound sequences. A message is stored together with the change to its sequence.
//!
//! The state is read anew for each request, so a commit whose outcome is unknown misleads nobody.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use jms_core::async_trait;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use crate::inbound::{Quota, Share};
use crate::reliable::Reliability;
use crate::reliable::ranges::Ranges;
use crate::reliable::requests::Place;
use crate::soap::{Blame, Endpoint, Fault};
use crate::support::{from_json, to_json};
use crate::xml::time::Time;

/// A sequence that has been idle for this long is forgotten.
const IDLE: Duration = Duration::from_secs(7 * 24 * 3600);
/// Bounds the size of a sequence's record, and of its acknowledgement.
const MOST_RUNS: usize = 512;
/// A message that is held for an earlier one is a keyed record, and those share a bound.
const LARGEST_HELD_BYTES: usize = 64 << 10;
const MOST_HELD_BYTES: u64 = 4 << 20;
const MOST_HELD_BYTES_IN_ALL: u64 = 24 << 20;
const RECORD_OVERHEAD_BYTES: u64 = 192;

/// Where messages are delivered, and where the records of their sequences are kept.
#[async_trait]
pub(crate) trait SequenceStore: Sync {
    type Item: Serialize + DeserializeOwned + Send + Sync;
    type Receipt: Send;

    async fn read(&self, key: &str) -> Result<Option<Bytes>, Fault>;

    /// Delivers the items and changes the records, all or none.
    async fn commit(
        &self,
        items: Vec<Self::Item>,
        changes: Vec<(String, Option<Bytes>)>,
    ) -> Result<Self::Receipt, Fault>;

    /// Whether these may be acknowledged now, and delivered when their turn comes.
    async fn may_hold(&self, items: &[Self::Item]) -> Result<bool, Fault>;
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sequence {
    pub(super) protocol: Reliability,
    client: String,
    pub(super) acks_to: Option<Endpoint>,
    /// What its sender asked for.
    pub(super) expires: Option<Time>,
    /// Until when its messages may be repeated, if they say.
    repeats_until: Option<Time>,
    last_used: Time,
    pub(super) delivered: Ranges,
    pub(super) held: Ranges,
    held_bytes: u64,
    last: Option<u64>,
    pub(super) is_closed: bool,
    pub(super) is_alone: bool,
}

impl Sequence {
    pub(super) fn new(protocol: Reliability, client: &str) -> Self {
        let (
            acks_to,
            expires,
            repeats_until,
            delivered,
            held,
            held_bytes,
            last,
            is_closed,
            is_alone,
        ) = Default::default();
        let (client, last_used) = (client.to_owned(), Time::now());
        Self {
            protocol,
            client,
            acks_to,
            expires,
            repeats_until,
            last_used,
            delivered,
            held,
            held_bytes,
            last,
            is_closed,
            is_alone,
        }
    }

    /// WS-Reliability acknowledges only what has been delivered.
    pub(super) fn acknowledged(&self) -> Ranges {
        match self.protocol {
            Reliability::WsReliability => self.delivered.clone(),
            _ => self.delivered.union(&self.held),
        }
    }

    fn ends(&self) -> Time {
        let is_complete = self.last.is_some_and(|last| self.delivered.first_missing() > last);
        let times = [self.expires, self.repeats_until.filter(|_| is_complete)];
        times.into_iter().flatten().fold(self.last_used.after(IDLE), Time::min)
    }

    /// The number of a held message whose turn has come.
    fn next_held(&self) -> Option<u64> {
        self.held.first().filter(|first| self.is_closed || *first == self.delivered.first_missing())
    }
}

struct Slot {
    turn: Arc<tokio::sync::Mutex<()>>,
    /// When housekeeping must look at it.
    due: Time,
    held_bytes: u64,
    _share: Share,
}

pub(crate) struct Sequences {
    slots: Mutex<HashMap<String, Slot>>,
    held_bytes: AtomicU64,
    pub(super) quota: Quota,
}

/// The sole use of one sequence.
pub(super) struct Turn<'a, K> {
    all: &'a Sequences,
    store: &'a K,
    key: String,
    pub(super) state: Sequence,
    _guard: OwnedMutexGuard<()>,
}

pub(super) enum Accepted<R> {
    Delivered(R),
    /// It is a repeat, or is held, or has to be sent again.
    NotNow,
    Closed,
    Expired(Fault),
}

impl Sequences {
    /// What the keys of sequences begin with.
    pub(crate) const PREFIX: &str = "sequence/";

    pub(crate) fn new(quota: Quota) -> Self {
        Self { slots: Mutex::default(), held_bytes: AtomicU64::new(0), quota }
    }

    pub(crate) fn recall(&self, key: &str, record: &[u8]) -> jms_core::Result<()> {
        let state: Sequence = from_json(record)?;
        self.add(key, self.quota.take_regardless(&state.client));
        self.note(key, &state);
        Ok(())
    }

    /// A slot that never gets a record is removed when it is due.
    pub(super) fn add(&self, key: &str, share: Share) {
        let due = Time::now().after(Duration::from_secs(60));
        let slot = Slot { turn: Arc::default(), due, held_bytes: 0, _share: share };
        self.slots.lock().entry(key.to_owned()).or_insert(slot);
    }

    fn note(&self, key: &str, state: &Sequence) {
        if let Some(slot) = self.slots.lock().get_mut(key) {
            slot.due = if state.next_held().is_some() { Time::now() } else { state.ends() };
            self.held_bytes.fetch_add(state.held_bytes, Relaxed);
            self.held_bytes
                .fetch_sub(std::mem::replace(&mut slot.held_bytes, state.held_bytes), Relaxed);
        }
    }

    fn remove(&self, key: &str) {
        let slot = self.slots.lock().remove(key);
        self.held_bytes.fetch_sub(slot.map_or(0, |slot| slot.held_bytes), Relaxed);
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.slots.lock().contains_key(key)
    }

    /// `fresh` is the state of a sequence that has a slot and no record yet.
    pub(super) async fn turn<'a, K: SequenceStore>(
        &'a self,
        store: &'a K,
        key: String,
        fresh: Option<Sequence>,
    ) -> Result<Option<Turn<'a, K>>, Fault> {
        let current = || self.slots.lock().get(&key).map(|slot| slot.turn.clone());
        let Some(turn) = current() else { return Ok(None) };
        let guard = turn.clone().lock_owned().await;
        if !current().is_some_and(|now| Arc::ptr_eq(&now, &turn)) {
            return Ok(None);
        }
        let stored = store.read(&key).await?.map(|record| from_json(&record)).transpose()?;
        let Some(state) = stored.or(fresh) else {
            self.remove(&key);
            return Ok(None);
        };
        Ok(Some(Turn { all: self, store, key, state, _guard: guard }))
    }

    /// Ends the sequences whose time has come, and delivers what a failure left held.
    pub(crate) async fn keep_house(&self, store: &impl SequenceStore) {
        let now = Time::now();
        let due: Vec<_> = (self.slots.lock().iter())
            .filter(|(_, slot)| slot.due <= now)
            .map(|(key, _)| key.clone())
            .collect();
        for key in due {
            let kept = match self.turn(store, key, None).await {
                Ok(Some(turn)) if turn.state.ends() <= now => turn.end().await.map(drop),
                Ok(Some(mut turn)) => turn.deliver_held().await,
                other => other.map(drop),
            };
            if let Err(fault) = kept {
                tracing::warn!(%fault, "a reliable sequence cannot be brought up to date yet");
            }
        }
    }
}

impl<K: SequenceStore> Turn<'_, K> {
    fn held_key(&self, number: u64) -> String {
        format!("held/{}/{number:020}", self.key.trim_start_matches(Sequences::PREFIX))
    }

    pub(super) async fn store(
        &mut self,
        state: Sequence,
        items: Vec<K::Item>,
        change: Option<(String, Option<Bytes>)>,
    ) -> Result<K::Receipt, Fault> {
        let changes = [(self.key.clone(), Some(to_json(&state)?))].into_iter().chain(change);
        let receipt = self.store.commit(items, changes.collect()).await?;
        self.all.note(&self.key, &state);
        self.state = state;
        Ok(receipt)
    }

    pub(super) async fn accept(
        &mut self,
        place: &Place,
        items: Vec<K::Item>,
    ) -> Result<Accepted<K::Receipt>, Fault> {
        let (mut state, number) = (self.state.clone(), place.number);
        if state.delivered.contains(number) || state.held.contains(number) {
            // Some senders work out the expiry anew for each attempt.
            if place.expires > state.repeats_until {
                state.repeats_until = place.expires;
                self.store(state, Vec::new(), None).await?;
            }
            return Ok(Accepted::NotNow);
        }
        // Its group may have been forgotten, for that reason, since the request was read.
        if let Err(fault) = place.check_expiry() {
            return Ok(Accepted::Expired(fault));
        }
        if state.is_closed || state.last.is_some_and(|last| number > last) {
            return Ok(Accepted::Closed);
        }
        state.last = state.last.or(place.is_last.then_some(number));
        state.repeats_until = state.repeats_until.max(place.expires);
        state.last_used = Time::now();
        let is_next = number == state.delivered.first_missing();
        if is_next || !place.is_ordered {
            state.delivered.add(number);
            if is_next || state.delivered.runs().len() <= MOST_RUNS {
                return self.store(state, items, None).await.map(Accepted::Delivered);
            }
        } else if self.store.may_hold(&items).await? {
            let record = to_json(&items)?;
            let bytes = record.len() as u64 + RECORD_OVERHEAD_BYTES;
            state.held.add(number);
            state.held_bytes += bytes;
            if record.len() <= LARGEST_HELD_BYTES
                && state.held.runs().len() <= MOST_RUNS
                && state.held_bytes <= MOST_HELD_BYTES
                && self.all.held_bytes.load(Relaxed) + bytes <= MOST_HELD_BYTES_IN_ALL
            {
                self.store(state, Vec::new(), Some((self.held_key(number), Some(record)))).await?;
            }
        }
        Ok(Accepted::NotNow)
    }

    pub(super) async fn deliver_held(&mut self) -> Result<(), Fault> {
        while let Some(number) = self.state.next_held() {
            let (mut state, key) = (self.state.clone(), self.held_key(number));
            let record = self.store.read(&key).await?.unwrap_or_default();
            state.held.remove_first();
            state.held_bytes =
                state.held_bytes.saturating_sub(record.len() as u64 + RECORD_OVERHEAD_BYTES);
            // What was acknowledged is delivered even over a gap. WS-Reliability's was not.
            let is_owed = number == state.delivered.first_missing()
                || state.protocol != Reliability::WsReliability;
            let mut items = Vec::new();
            if is_owed {
                state.delivered.add(number);
                items = from_json(&record)?;
            }
            match self.store(state.clone(), items, Some((key.clone(), None))).await {
                Err(fault) if fault.0.blame == Blame::Sender => {
                    tracing::warn!(%fault, "a held message can no longer be delivered, and is dropped");
                    self.store(state, Vec::new(), Some((key, None))).await?
                }
                stored => stored?,
            };
        }
        Ok(())
    }

    pub(super) async fn close(&mut self) -> Result<(), Fault> {
        if !self.state.is_closed {
            self.store(Sequence { is_closed: true, ..self.state.clone() }, Vec::new(), None)
                .await?;
        }
        self.deliver_held().await
    }

    /// Gives the last state.
    pub(super) async fn end(mut self) -> Result<Sequence, Fault> {
        if self.state.held.first().is_some() {
            self.close().await?;
        }
        self.store.commit(Vec::new(), vec![(self.key.clone(), None)]).await?;
        self.all.remove(&self.key);
        Ok(self.state)
    }
}
