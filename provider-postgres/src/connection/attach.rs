//! Starting a consumer, and making, joining or replacing its subscription.

use jms_core::backend::Attach;
use jms_core::backend::refusals::{Existing, gone};
use jms_core::{Result, Selector, Subscription};
use serde_json::json;
use uuid::Uuid;

use super::consumers::{Terms, name_key};
use super::{Connection, replay};
use crate::database::{Columns, given, is_outdated};
use crate::process::Subscriber;
use crate::stored::home_of;
use crate::upkeep;

fn bytes_of(selector: Option<&Selector>) -> Option<&[u8]> {
    selector.map(|selector| selector.as_str().as_bytes())
}

struct Attached {
    number: i64,
    queue: Uuid,
    is_replaying: bool,
}

impl Connection {
    pub(super) async fn attach(&mut self, attach: Attach) -> Result<()> {
        self.sessions.get(&attach.session).ok_or_else(|| gone("session"))?;
        if attach.destination.is_temporary() {
            self.check_owns(&attach.destination).await?;
        }
        let (home, kind) = (home_of(&attach.destination), attach.subscription.as_ref());
        let attached = match kind {
            None => self.attach_to_queue(&attach, home).await?,
            Some(kind) => loop {
                match self.subscribe(&attach, kind).await {
                    Err(error) if is_outdated(&error) => {}
                    attached => break attached?,
                }
            },
        };
        let terms = Terms {
            id: attach.consumer,
            number: attached.number,
            queue: attached.queue,
            home,
            subscription_name: kind.and_then(Subscription::name).map(Into::into),
            is_lasting: kind.map_or(!attach.destination.is_temporary(), Subscription::is_durable),
            selector: attach.selector.filter(|_| kind.is_none()),
            destination: attach.destination,
            redelivery: attach.redelivery,
            deadline: attach.deadline,
            discards_dead_letters: attach.discard_dead_letters,
        };
        self.add_consumer(attach.session, terms, attached.is_replaying);
        Ok(())
    }

    async fn attach_to_queue(&self, attach: &Attach, queue: Uuid) -> Result<Attached> {
        let statement = "INSERT INTO jms.consumers (connection, queue, destination, selector) \
                         SELECT $2, $3, $4, $5 FROM jms.enter($1) RETURNING id";
        let (name, selector) = (attach.destination.to_string(), bytes_of(attach.selector.as_ref()));
        let parameters = given![self.process.id, self.id, queue, name, selector];
        Ok(Attached {
            number: self.process.database.value(statement, parameters).await?,
            queue,
            is_replaying: false,
        })
    }

    async fn subscribe(&self, attach: &Attach, kind: &Subscription) -> Result<Attached> {
        let (process, topic, client_id) =
            (&*self.process, &attach.destination, self.client_id.as_deref());
        let key = kind.name().map(|name| name_key(client_id, name, kind.is_durable()));
        let statement = "SELECT *, EXISTS (SELECT FROM jms.consumers WHERE queue = own.queue AND is_open) \
                         AS has_consumers FROM jms.subscriptions AS own WHERE name_key = $1 AND fate IS NULL";
        let row = if key.is_some() {
            process.database.query(statement, given![key]).await?.pop()
        } else {
            None
        };
        let (mut known, mut has_consumers, mut fate, mut is_replaying) = (None, false, None, false);
        if let Some(row) = row {
            let current = Subscriber::of(&row)?;
            let keeps_selector = attach.keep_existing && attach.selector.is_none();
            let existing = Existing {
                topic: &current.target.destination,
                is_shared: current.is_shared,
                selector: current.selector.as_ref(),
                has_consumers: row.read("has_consumers")?,
                is_unchanged: current.target.destination == *topic
                    && current.no_local.is_some() == kind.is_no_local()
                    && (keeps_selector || current.selector == attach.selector),
            };
            existing.check(kind, attach.keep_existing)?;
            (known, has_consumers) = (Some(current.target.queue), existing.has_consumers);
            fate = (!existing.is_unchanged).then_some(if attach.discard_backlog {
                "dropped"
            } else {
                "replaced"
            });
            is_replaying = row.read::<Option<i64>>("replay_to")?.is_some();
        }
        let replay_from = match attach.start.as_ref().filter(|_| known.is_none() || fate.is_some())
        {
            Some(start) => Some(replay::position(process, topic, start).await?),
            None => None,
        };
        let wanted = json!({
            "topic": home_of(topic), "destination": topic, "is_pattern": topic.is_wildcard(),
            "is_durable": kind.is_durable(), "is_shared": kind.is_shared(),
            "name_key": key, "name": kind.name(), "client_id": client_id,
            "selector": bytes_of(attach.selector.as_ref()).map(|text| format!("\\x{}", hex::encode(text))),
            "no_local": kind.is_no_local().then_some(self.sender),
            "replay_from": replay_from, "replays_last": attach.start == Some(jms_core::Start::Last),
        })
        .to_string();
        let statement = "SELECT * FROM jms.subscribe($1, $2, $3::jsonb, $4, $5, $6)";
        let row = process
            .database
            .row(statement, given![process.id, self.id, wanted, known, has_consumers, fate])
            .await?;
        if fate == Some("replaced") {
            // The upkeep finishes what fails here.
            drop(
                upkeep::dead_letter_replaced(process)
                    .await
                    .inspect_err(|error| process.check(error)),
            );
        }
        let is_replaying = is_replaying || replay_from.is_some();
        Ok(Attached { number: row.read("consumer")?, queue: row.read("its_queue")?, is_replaying })
    }
}
