//! Removing what a case leaves with its provider.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use jms_core::{
    AckMode, BrowseOptions, Capability, ConnectionOptions, Destination, ErrorKind, Result, Session,
};

use super::Env;

/// More than the backoff of any message that a case leaves in a queue.
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);

/// The names under which a case may have stored something.
#[derive(Default)]
pub(super) struct Leftovers {
    pub(super) queues: BTreeSet<Destination>,
    pub(super) subscriptions: BTreeSet<String>,
    pub(super) client_ids: BTreeSet<String>,
    pub(super) records: BTreeSet<String>,
    pub(super) schedules: BTreeSet<String>,
    pub(super) delay_keys: BTreeSet<(Destination, String)>,
}

impl Leftovers {
    pub(super) async fn remove(self, env: &Env) -> Result<()> {
        let offers = |capability| env.capabilities().has(capability);
        if offers(Capability::DurableSubscriptions) && !self.subscriptions.is_empty() {
            self.unsubscribe(env).await?;
        }
        if offers(Capability::KeyedRecords) && !self.records.is_empty() {
            let mut session = env.session(AckMode::Transacted).await?;
            self.records.iter().try_for_each(|key| session.delete_record(key))?;
            session.commit().await?;
        }
        let session = env.session(AckMode::Auto).await?;
        for name in self.schedules.iter().filter(|_| offers(Capability::Schedules)) {
            session.remove_schedule(name).await?;
        }
        for (destination, key) in self.delay_keys.iter().filter(|_| offers(Capability::DelayKeys)) {
            session.cancel_delayed(destination, key).await?;
        }
        self.drain(env, &*session).await
    }

    async fn unsubscribe(&self, env: &Env) -> Result<()> {
        let named = self.client_ids.iter().map(|id| ConnectionOptions::new().client_id(id));
        for options in named.chain([ConnectionOptions::new()]) {
            let session = env.connect_with(options).await?.create_session(AckMode::Auto).await?;
            for name in &self.subscriptions {
                match session.unsubscribe(name).await {
                    Err(unknown) if unknown.kind() == ErrorKind::InvalidDestination => {}
                    other => other?,
                }
            }
        }
        Ok(())
    }

    async fn drain(&self, env: &Env, session: &dyn Session) -> Result<()> {
        for queue in &self.queues {
            let mut consumer = session.create_consumer(queue.into()).await?;
            // A faulty provider could give the same messages for ever.
            let (mut seen, mut wait) = (HashSet::new(), Duration::ZERO);
            while let Some(batch) = consumer.receive_batch(1000, wait).await? {
                let known = seen.len();
                seen.extend(batch.iter().map(|one| one.headers().message_id.clone()));
                wait = if seen.len() > known {
                    Duration::ZERO
                } else if wait.is_zero() && has_any(env, session, queue).await? {
                    LONGEST_BACKOFF
                } else {
                    break;
                };
            }
        }
        Ok(())
    }
}

/// Whether a queue that gives no message has one all the same, such as a retry that backs off.
async fn has_any(env: &Env, session: &dyn Session, queue: &Destination) -> Result<bool> {
    if !env.capabilities().has(Capability::OperatorBrowsing) {
        return Ok(false);
    }
    let everything = BrowseOptions::new().operator_view();
    Ok(session.create_browser_with(queue, everything).await?.next().await?.is_some())
}
