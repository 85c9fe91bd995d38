//! Which subscriptions a message goes to. The selectors run here, and the database checks that the
//! subscriptions are still the ones that were read.

use std::collections::HashMap;
use std::sync::Arc;

use jms_core::{Destination, Envelope, Result, Selector};
use parking_lot::Mutex;
use tokio_postgres::Row;
use uuid::Uuid;

use super::{Process, Settings};
use crate::database::{Columns, given};
use crate::request::{Route, Target, is_delayed};
use crate::stored::{home_of, key_of, selector_of};

const MOST_TOPICS: usize = 4096;

/// A row of `subscriptions`.
pub(crate) struct Subscriber {
    pub(crate) target: Target,
    pub(crate) name: Option<String>,
    pub(crate) client_id: Option<String>,
    pub(crate) is_shared: bool,
    pub(crate) selector: Option<Selector>,
    pub(crate) no_local: Option<Uuid>,
}

impl Subscriber {
    pub(crate) fn of(row: &Row) -> Result<Self> {
        let target = Target {
            queue: row.read("queue")?,
            destination: row.read::<&str>("destination")?.parse()?,
            is_lasting: row.read("is_durable")?,
        };
        Ok(Self {
            target,
            name: row.read("name")?,
            client_id: row.read("client_id")?,
            is_shared: row.read("is_shared")?,
            selector: selector_of(row.read("selector")?)?,
            no_local: row.read("no_local")?,
        })
    }

    pub(crate) fn wants(&self, envelope: &Envelope, sender: Option<Uuid>) -> bool {
        (self.no_local.is_none() || self.no_local != sender)
            && self.selector.as_ref().is_none_or(|selector| selector.matches(envelope))
    }
}

pub(crate) struct Subscribers {
    pub(crate) all: Vec<Subscriber>,
    pub(crate) basis: (usize, i64),
}

#[derive(Default)]
pub(super) struct Cache(Mutex<HashMap<Destination, Arc<Subscribers>>>);

impl Cache {
    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}

/// Runs selectors away from the thread that renews the lease, since they can be slow.
pub(crate) async fn decide<T: Send + 'static>(
    has_selectors: bool,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if has_selectors { jms_net::blocking(work).await } else { work() }
}

impl Process {
    pub(crate) async fn subscribers(&self, topic: &Destination) -> Result<Arc<Subscribers>> {
        if let Some(known) = self.routes.0.lock().get(topic) {
            return Ok(known.clone());
        }
        let (key, has_patterns) = (home_of(topic), !topic.is_temporary());
        let parameters = given![key, has_patterns];
        let rows = self.database.query("SELECT * FROM jms.routes($1, $2)", parameters).await?;
        let mut found = Subscribers { all: Vec::new(), basis: (rows.len(), 0) };
        for row in &rows {
            found.basis.1 = found.basis.1.max(row.read("number")?);
            found.all.extend(
                Some(Subscriber::of(row)?).filter(|one| one.target.destination.matches(topic)),
            );
        }
        let (found, mut cache) = (Arc::new(found), self.routes.0.lock());
        if cache.len() >= MOST_TOPICS {
            cache.clear();
        }
        cache.insert(topic.clone(), found.clone());
        Ok(found)
    }

    /// A topic holds a delayed message back itself if that `has_key`, or if it retains.
    pub(crate) async fn route(
        &self,
        envelope: &Envelope,
        has_key: bool,
        sender: Option<Uuid>,
        settings: &Settings,
    ) -> Result<Route> {
        let (headers, destination) = (envelope.headers(), &envelope.headers().destination);
        let waits = || is_delayed(headers) && headers.delivery_time > self.now();
        if destination.is_queue() || ((has_key || settings.retains(destination)) && waits()) {
            return Ok(Route::direct(destination));
        }
        self.route_now(envelope, sender, settings).await
    }

    pub(crate) async fn route_now(
        &self,
        envelope: &Envelope,
        sender: Option<Uuid>,
        settings: &Settings,
    ) -> Result<Route> {
        let topic = &envelope.headers().destination;
        let retained = settings.retains(topic).then(|| {
            let name = settings.policy(topic).last_value_key.as_deref();
            let value: Option<String> =
                name.and_then(|name| envelope.message().property(name).ok()?);
            value.map_or(Uuid::nil(), |value| key_of(&[&value]))
        });
        let (subscribers, envelope) = (self.subscribers(topic).await?, envelope.clone());
        decide(subscribers.all.iter().any(|one| one.selector.is_some()), move || {
            let wanting = subscribers.all.iter().filter(|one| one.wants(&envelope, sender));
            let targets = wanting.map(|one| one.target.clone()).collect();
            Ok(Route { targets, is_deferred: false, retained, basis: Some(subscribers.basis) })
        })
        .await
    }
}
