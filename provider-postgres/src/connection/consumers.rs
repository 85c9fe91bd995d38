//! A connection's consumers and its temporary destinations, and their ends.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jms_core::backend::refusals::{self, gone};
use jms_core::backend::{ConsumerId, Reply, SessionId};
use jms_core::{Backlog, Destination, RedeliveryPolicy, Result, Selector};
use uuid::Uuid;

use super::Connection;
use super::fetching::Waiter;
use super::search::Progress;
use crate::database::given;
use crate::process::Settings;
use crate::stored::{home_of, key_of};

/// What a consumer was attached with.
pub(super) struct Terms {
    pub(super) id: ConsumerId,
    /// Its row, by which its entries are held.
    pub(super) number: i64,
    pub(super) queue: Uuid,
    pub(super) destination: Destination,
    /// What a pause of the destination goes by.
    pub(super) home: Uuid,
    pub(super) subscription_name: Option<String>,
    pub(super) is_lasting: bool,
    /// A subscription's is applied when a message is routed.
    pub(super) selector: Option<Selector>,
    pub(super) redelivery: Option<RedeliveryPolicy>,
    pub(super) deadline: Option<Duration>,
    pub(super) discards_dead_letters: bool,
}

impl Terms {
    /// A dead letter is retried for ever, so nothing waits for it.
    pub(super) fn retries(&self, settings: &Settings) -> RedeliveryPolicy {
        let policy = self.redelivery.unwrap_or(settings.policy(&self.destination).redelivery);
        if self.takes_dead_letters(settings) {
            policy.unlimited().keep_order(false)
        } else {
            policy
        }
    }

    pub(super) fn takes_dead_letters(&self, settings: &Settings) -> bool {
        settings.store.policies.is_dead_letter_queue(&self.destination)
    }
}

pub(super) struct Consumer {
    pub(super) terms: Arc<Terms>,
    pub(super) session: SessionId,
    pub(super) waiter: Option<Waiter>,
    pub(super) progress: Progress,
    /// With those whose settlement is under way.
    pub(super) held: usize,
    /// The most messages that it has wanted to hold at a time.
    pub(super) appetite: usize,
    /// The tag of its last transfer, so that consumers take turns.
    pub(super) last_served: u64,
    pub(super) is_open: bool,
}

/// A queue or subscription that the connection consumes from.
#[derive(Default)]
pub(super) struct Queue {
    pub(super) consumers: BTreeSet<ConsumerId>,
    /// Whether it was last found not to be plain.
    pub(super) needs_search: bool,
}

/// A durable subscription and a non-durable one can have the same name.
pub(super) fn name_key(client_id: Option<&str>, name: &str, is_durable: bool) -> Uuid {
    key_of(&[client_id.unwrap_or_default(), name, if is_durable { "durable" } else { "" }])
}

impl Connection {
    pub(super) fn add_consumer(&mut self, session: SessionId, terms: Terms, needs_search: bool) {
        let queue = self.queues.entry(terms.queue).or_insert_with(|| {
            self.process.hub.watch(terms.queue, &self.bell);
            Queue::default()
        });
        queue.consumers.insert(terms.id);
        queue.needs_search |= needs_search;
        // A consumer that was alone may be waiting for a retry.
        self.process.hub.wake([terms.queue].into_iter());
        let (terms, progress) = (Arc::new(terms), Progress::default());
        let consumer = Consumer {
            terms,
            session,
            waiter: None,
            progress,
            held: 0,
            appetite: 0,
            last_served: self.last_tag,
            is_open: true,
        };
        self.consumers.insert(consumer.terms.id, consumer);
    }

    /// Closes consumers, and forgets those of them that hold nothing.
    pub(super) async fn detach(&mut self, ids: &[ConsumerId]) -> Result<()> {
        let (mut holding, mut done) = (Vec::new(), Vec::new());
        for id in ids {
            self.end_wait(*id);
            let Some(consumer) = self.consumers.get_mut(id) else { continue };
            let (terms, was_open) = (consumer.terms.clone(), std::mem::take(&mut consumer.is_open));
            if consumer.held > 0 {
                holding.extend(was_open.then_some(terms.number));
                continue;
            }
            done.push(terms.number);
            self.consumers.remove(id);
            if let Some(queue) = self.queues.get_mut(&terms.queue)
                && queue.consumers.remove(id)
                && queue.consumers.is_empty()
            {
                self.queues.remove(&terms.queue);
                self.process.hub.unwatch(terms.queue, &self.bell);
            }
        }
        for (numbers, are_done) in [(holding, false), (done, true)] {
            if !numbers.is_empty() {
                // A row that stayed behind would keep its groups and its subscription for good.
                (self
                    .process
                    .waking("SELECT jms.detach($1, $2, false)", given![numbers, are_done])
                    .await)
                    .inspect_err(|error| self.process.end(error.clone()))?;
            }
        }
        Ok(())
    }

    pub(super) async fn measure(&self, id: ConsumerId) -> Result<Reply> {
        let terms = &self.consumers.get(&id).ok_or_else(|| gone("consumer"))?.terms;
        let (usage, mut backlog) = (self.process.count(terms.queue).await?, Backlog::default());
        let settings = self.process.settings();
        let is_full =
            |is_volatile| usage.reached(settings.policy(&terms.destination), is_volatile).is_some();
        (backlog.messages, backlog.bytes) =
            (usage.messages, usage.volatile_bytes + usage.stored_bytes);
        backlog.is_full = is_full(true) || (terms.is_lasting && is_full(false));
        Ok(Reply::Backlog(backlog))
    }

    pub(super) async fn unsubscribe(&self, name: &str) -> Result<()> {
        let (client_id, database) = (self.client_id.as_deref(), &self.process.database);
        let key = name_key(client_id, name, true);
        let refusal: Option<String> =
            database.value("SELECT jms.unsubscribe($1, $2)", given![self.process.id, key]).await?;
        match refusal.as_deref() {
            None => Ok(()),
            Some("absent") => Err(refusals::no_such_subscription(name, client_id)),
            Some(_) => Err(refusals::subscription_in_use(name)),
        }
    }

    pub(super) async fn create_temporary(&mut self, destination: Destination) -> Result<()> {
        let statement = "INSERT INTO jms.temporaries SELECT $2, $3 FROM jms.enter($1) \
                         ON CONFLICT DO NOTHING RETURNING key";
        let key = home_of(&destination);
        if self
            .process
            .database
            .query(statement, given![self.process.id, key, self.id])
            .await?
            .is_empty()
        {
            return Err(refusals::foreign_temporary(&destination));
        }
        self.temporaries.push(destination);
        Ok(())
    }

    pub(super) async fn check_owns(&self, temporary: &Destination) -> Result<()> {
        if self.temporaries.contains(temporary) {
            return Ok(());
        }
        let statement = "SELECT FROM jms.temporaries WHERE key = $1";
        let found = self.process.database.query(statement, given![home_of(temporary)]).await?;
        let refuse = if found.is_empty() {
            refusals::no_such_temporary
        } else {
            refusals::foreign_temporary
        };
        Err(refuse(temporary))
    }

    pub(super) async fn delete_temporary(&mut self, destination: &Destination) -> Result<()> {
        self.check_owns(destination).await?;
        if self.consumers.values().any(|one| one.is_open && one.terms.destination == *destination) {
            return Err(refusals::has_consumers(destination));
        }
        let keys = vec![home_of(destination)];
        self.process.database.query("SELECT jms.delete_temporaries($1)", given![keys]).await?;
        self.temporaries.retain(|other| other != destination);
        Ok(())
    }
}
