//! Resources from their making to their end. Every change is stored before it shows.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::stream::{self, StreamExt, TryStreamExt};
use jms_core::{Error, ErrorKind, Result, Session};
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::Core;
use super::address::Address;
use super::dispatch::Failure;
use super::filter::Matcher;
use super::publishing::Publication;
use super::pull::Puller;
use super::stored::{Kind, Stored};
use crate::inbound::Share;
use crate::support::{from_json, hashed_id, to_json};
use crate::xml::time::Time;

const PREFIX: &str = "resource/";
const LARGEST_RECORD_BYTES: usize = 64 << 10;
/// How long the reason for an end is kept.
const MOURNING: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long the subscriptions to a destroyed resource have to deliver what they hold.
const LAST_DELIVERIES: Duration = Duration::from_secs(60);
/// So that they share their syncs.
const SIDE_BY_SIDE: usize = 64;

/// Why an address has no resource.
pub(super) struct Gone(pub(super) String);

impl Gone {
    fn unknown() -> Self {
        Self("the resource is not known; it has been destroyed, or has expired".into())
    }
}

pub(super) struct Entry {
    pub(super) id: String,
    /// Nothing once it has ended.
    state: watch::Sender<Option<Arc<Stored>>>,
    pub(super) matcher: Matcher,
    /// Held through each change.
    pub(super) live: tokio::sync::Mutex<Live>,
    /// The provider failed while it was being made or removed, and it is to be opened again.
    is_stalled: AtomicBool,
    _share: Share,
}

/// What a resource has open.
#[derive(Default)]
pub(super) struct Live {
    pub(super) session: Option<Box<dyn Session>>,
    pub(super) worker: Option<Worker>,
    pub(super) puller: Option<Puller>,
}

/// A task that ends when this is dropped.
pub(super) struct Worker(pub(super) JoinHandle<()>);

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Entry {
    pub(super) fn stored(&self) -> Result<Arc<Stored>, Gone> {
        self.state.borrow().clone().ok_or_else(Gone::unknown)
    }

    /// Waits for a removal that is under way.
    pub(super) async fn has_ended(&self) -> bool {
        let _turn = self.live.lock().await;
        self.stored().is_err()
    }

    pub(super) fn watch(&self) -> watch::Receiver<Option<Arc<Stored>>> {
        self.state.subscribe()
    }
}

#[derive(Default)]
pub(super) struct Resources {
    index: RwLock<Index>,
    /// Touched whenever who listens may have changed.
    pub(super) interest: watch::Sender<()>,
    /// Held while a resource whose id is not random is looked up and made.
    pub(super) naming: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Index {
    by_id: HashMap<String, Arc<Entry>>,
    aliases: HashMap<String, String>,
    /// The subscriptions that have a precondition, by the id of their producer.
    conditional: HashMap<String, Vec<Arc<Entry>>>,
}

pub(super) fn service_id(name: &str) -> String {
    hashed_id(&["service", name])
}

impl Resources {
    pub(super) fn get(&self, id: &str) -> Option<Arc<Entry>> {
        self.index.read().by_id.get(id).cloned()
    }

    pub(super) fn find(&self, address: &Address) -> Result<Arc<Entry>, Gone> {
        let entry = match address {
            Address::Resource(_, id) | Address::Service(_, Some(id)) => {
                let index = self.index.read();
                index.by_id.get(index.aliases.get(id).unwrap_or(id)).cloned()
            }
            Address::Service(name, None) => self.get(&service_id(name)),
            Address::Broker | Address::Factory | Address::Link => None,
        };
        let entry = entry.ok_or_else(Gone::unknown)?;
        let stored = entry.stored()?;
        match &stored.kind {
            Kind::Ended { reason, .. } => {
                Err(Gone(format!("the server ended the subscription: {reason}")))
            }
            _ if stored.is_at(&entry.id, address) && !stored.has_expired() => Ok(entry),
            _ => Err(Gone::unknown()),
        }
    }

    pub(super) fn matching(&self, wanted: impl Fn(&Entry, &Stored) -> bool) -> Vec<Arc<Entry>> {
        let is_wanted = |entry: &&Arc<Entry>| {
            entry.state.borrow().as_ref().is_some_and(|stored| wanted(entry, stored))
        };
        self.index.read().by_id.values().filter(is_wanted).cloned().collect()
    }

    pub(super) fn conditional_on(&self, producer: &str) -> Vec<Arc<Entry>> {
        self.index.read().conditional.get(producer).cloned().unwrap_or_default()
    }

    pub(super) fn clear(&self) {
        let _dropped_unlocked = std::mem::take(&mut *self.index.write());
    }

    /// Makes a change show. With no state, the entry goes.
    fn set(&self, entry: &Arc<Entry>, state: Option<Stored>) {
        let mut index = self.index.write();
        let (state, id) = (state.map(Arc::new), &entry.id);
        let before = entry.state.send_replace(state.clone());
        before
            .iter()
            .flat_map(|stored| stored.aliases())
            .for_each(|alias| _ = index.aliases.remove(&alias));
        index.aliases.extend(
            state.iter().flat_map(|stored| stored.aliases()).map(|alias| (alias, id.clone())),
        );
        match state {
            Some(_) => index.by_id.insert(id.clone(), entry.clone()),
            None => index.by_id.remove(id),
        };
        let kind = before.as_ref().or(state.as_ref()).map(|stored| &stored.kind);
        if let Some(Kind::Subscription(subscription)) = kind
            && let Some(producer) =
                subscription.producer.as_ref().filter(|_| entry.matcher.has_preconditions())
        {
            let mut all = index.conditional.remove(producer).unwrap_or_default();
            all.retain(|other| other.id != *id);
            all.extend(state.is_some().then(|| entry.clone()));
            index.conditional.extend((!all.is_empty()).then(|| (producer.clone(), all)));
        }
        drop(index);
        if matches!(kind, Some(Kind::Subscription(_) | Kind::Subscriber(_))) {
            self.interest.send_replace(());
        }
    }
}

fn record(id: &str, stored: Option<&Stored>) -> Result<(String, Option<bytes::Bytes>)> {
    let value = stored.map(to_json).transpose()?;
    check_size(value.as_ref().map_or(0, |value| value.len()))?;
    Ok((format!("{PREFIX}{id}"), value))
}

pub(super) fn check_size(bytes: usize) -> Result<()> {
    if bytes > LARGEST_RECORD_BYTES {
        let description = format!(
            "a resource's terms or properties pass the limit of {LARGEST_RECORD_BYTES} bytes"
        );
        return Err(Error::new(ErrorKind::LimitExceeded, description));
    }
    Ok(())
}

impl Core {
    pub(super) async fn recall_resources(self: &Arc<Self>) -> Result<()> {
        let mut entries = Vec::new();
        for (key, value) in self.store.read_all(PREFIX).await? {
            let stored: Stored = from_json(&value)?;
            let matcher = Matcher::of(&stored)
                .map_err(|fault| Error::new(ErrorKind::StoreDamaged, fault.to_string()))?;
            let entry = self.entry(
                key.trim_start_matches(PREFIX),
                matcher,
                self.quota.take_regardless(&stored.client),
            );
            self.resources.set(&entry, Some(stored));
            entries.push(entry);
        }
        // Pull points first, since subscriptions fill them.
        entries.sort_by_key(|entry| {
            !entry.stored().is_ok_and(|stored| matches!(stored.kind, Kind::PullPoint))
        });
        let open = |entry: Arc<Entry>| async move {
            self.open(&entry, &mut *entry.live.lock().await).await
        };
        stream::iter(entries).map(Ok).try_for_each_concurrent(SIDE_BY_SIDE, open).await
    }

    fn entry(&self, id: &str, matcher: Matcher, share: Share) -> Arc<Entry> {
        let (state, live) = (watch::Sender::new(None), tokio::sync::Mutex::default());
        Arc::new(Entry {
            id: id.to_owned(),
            state,
            matcher,
            live,
            is_stalled: false.into(),
            _share: share,
        })
    }

    async fn open(self: &Arc<Self>, entry: &Arc<Entry>, live: &mut Live) -> Result<()> {
        let Ok(stored) = entry.stored() else { return Ok(()) };
        match &stored.kind {
            Kind::Subscription(one) => {
                self.open_feed(entry, live, &one.topic, one.selector.as_deref()).await
            }
            Kind::Subscriber(one) => self.open_feed(entry, live, &one.topic, None).await,
            Kind::PullPoint => self.open_pull_point(entry, live).await,
            Kind::Registration(one) if !one.demands.is_empty() => {
                live.worker =
                    Some(Worker(self.front.tasks.spawn(self.clone().meet_demand(entry.clone()))));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// The record comes first, so that no durable subscription is ever without one.
    pub(super) async fn create(
        self: &Arc<Self>,
        id: &str,
        stored: Stored,
    ) -> Result<Arc<Entry>, Failure> {
        let entry = self.entry(id, Matcher::of(&stored)?, self.quota.take(&stored.client)?);
        let mut live = entry.live.lock().await;
        self.store.change(vec![record(id, Some(&stored))?]).await?;
        if let Some(mourned) = self.resources.get(id) {
            self.resources.set(&mourned, None);
        }
        self.resources.set(&entry, Some(stored.clone()));
        if let Err(error) = self.open(&entry, &mut live).await {
            // The subscription may have been made all the same.
            let undone = async {
                self.release(&entry, &stored, &mut live).await?;
                self.store.change(vec![record(id, None)?]).await
            };
            let remains =
                undone.await.err().map(|_| Stored { terminates: Some(Time::now()), ..stored });
            entry.is_stalled.store(remains.is_some(), Relaxed);
            self.resources.set(&entry, remains);
            return Err(error.into());
        }
        drop(live);
        Ok(entry)
    }

    pub(super) async fn change(
        &self,
        entry: &Arc<Entry>,
        change: impl FnOnce(&mut Stored) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.change_and_publish(entry, |stored| change(stored).map(|()| Vec::new())).await
    }

    /// Stores the change together with the notifications that it gives.
    pub(super) async fn change_and_publish(
        &self,
        entry: &Arc<Entry>,
        change: impl FnOnce(&mut Stored) -> Result<Vec<Publication>, Failure>,
    ) -> Result<(), Failure> {
        let _turn = entry.live.lock().await;
        let mut stored = Stored::clone(&*entry.stored()?);
        let publications = change(&mut stored)?;
        let change = record(&entry.id, Some(&stored))?;
        self.publish(publications, vec![change], Some(&stored)).await?;
        self.resources.set(entry, Some(stored));
        Ok(())
    }

    /// Removes a resource if `is_due` says so once it is the resource's turn. With a `reason`, the
    /// server's own, that is kept in its place.
    pub(super) async fn remove_if(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        is_due: impl FnOnce(&Stored) -> bool,
        reason: Option<String>,
    ) -> Result<(), Failure> {
        let mut live = entry.live.lock().await;
        let stored = entry.stored()?;
        if !is_due(&stored) {
            return Ok(());
        }
        let remains = reason.map(|reason| {
            let kind = Kind::Ended { address: stored.aliases().pop(), reason };
            Stored::new(&stored.client, &stored.base, Some(Time::now().after(MOURNING)), kind)
        });
        let removed = async {
            self.release(entry, &stored, &mut live).await?;
            let changes = vec![
                record(&entry.id, remains.as_ref())?,
                (super::callback::record_key(&entry.id), None),
            ];
            self.publish(self.farewell(entry, &stored), changes, Some(&stored)).await
        };
        if let Err(fault) = removed.await {
            self.reopen(entry, &mut live).await;
            return Err(fault.into());
        }
        self.resources.set(entry, None);
        if let Some(remains) = remains {
            let share = self.quota.take_regardless("");
            self.resources.set(&self.entry(&entry.id, Matcher::default(), share), Some(remains));
        }
        drop(live);
        self.end_dependants(entry, &stored).await
    }

    /// After a removal that failed, whose record may be gone nonetheless.
    async fn reopen(self: &Arc<Self>, entry: &Arc<Entry>, live: &mut Live) {
        let Ok(stored) = entry.stored() else { return };
        let reopened = async {
            if live.session.is_some() || live.worker.is_some() {
                return Ok(());
            }
            self.store.change(vec![record(&entry.id, Some(&stored))?]).await?;
            self.open(entry, live).await
        };
        entry.is_stalled.store(reopened.await.is_err(), Relaxed);
    }

    pub(super) async fn reopen_stalled(self: &Arc<Self>) {
        for entry in self.resources.matching(|entry, _| entry.is_stalled.load(Relaxed)) {
            self.reopen(&entry, &mut *entry.live.lock().await).await;
        }
    }

    /// Deletes what the resource holds with the provider. This comes before its record goes.
    async fn release(
        self: &Arc<Self>,
        entry: &Entry,
        stored: &Stored,
        live: &mut Live,
    ) -> Result<()> {
        if let Some(mut worker) = live.worker.take() {
            worker.0.abort();
            _ = (&mut worker.0).await;
        }
        live.puller = None;
        if let Some(session) = live.session.take() {
            session.close().await?;
        }
        match &stored.kind {
            Kind::Subscription(_) | Kind::Subscriber(_) => self.delete_feed(entry).await,
            Kind::PullPoint => self.empty_pull_point(&entry.id).await,
            Kind::Registration(registration) => {
                self.withdraw_demand(registration);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    async fn end_dependants(&self, entry: &Entry, stored: &Stored) -> Result<(), Failure> {
        let wait = match stored.kind {
            Kind::Application(_) => LAST_DELIVERIES,
            Kind::PullPoint => Duration::ZERO,
            _ => return Ok(()),
        };
        let end = Time::now().after(wait);
        for dependant in self.resources.matching(|_, other| other.depends_on(&entry.id)) {
            let shorten = |stored: &mut Stored| {
                stored.terminates = Some(stored.terminates.map_or(end, |own| own.min(end)));
                Ok(())
            };
            if let Err(failure @ Failure::Fault(_)) = self.change(&dependant, shorten).await {
                return Err(failure);
            }
        }
        Ok(())
    }

    /// Destroys a resource. A subscriber of PFJM WS leaves its durable subscription behind.
    pub(super) async fn destroy_if(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        is_due: impl FnOnce(&Stored) -> bool,
    ) -> Result<(), Failure> {
        if !matches!(entry.stored()?.kind, Kind::Subscriber(_)) {
            return self.remove_if(entry, is_due, None).await;
        }
        let detach = |stored: &mut Stored| {
            if let (true, Kind::Subscriber(subscriber)) = (is_due(stored), &mut stored.kind) {
                (subscriber.address, subscriber.callback, stored.terminates) = (None, None, None);
            }
            Ok(())
        };
        self.change(entry, detach).await
    }

    pub(super) async fn remove_expired(self: &Arc<Self>) {
        let now = Time::now();
        let expired =
            self.resources.matching(|_, stored| stored.terminates.is_some_and(|time| time <= now));
        let destroy = |entry| async move {
            if let Err(Failure::Fault(fault)) = self.destroy_if(&entry, Stored::has_expired).await {
                tracing::warn!(%fault, "an expired resource cannot be removed yet");
            }
        };
        stream::iter(expired).for_each_concurrent(SIDE_BY_SIDE, destroy).await;
    }
}
