//! Removing what a case leaves with its provider.

use std::collections::BTreeSet;
use std::time::Duration;

use jms_core::{AckMode, Capability, ConnectionOptions, Destination, ErrorKind, Result};

use super::Env;

/// The names under which a case may have stored something.
#[derive(Default)]
pub(super) struct Leftovers {
    pub(super) queues: BTreeSet<Destination>,
    pub(super) subscriptions: BTreeSet<String>,
    pub(super) client_ids: BTreeSet<String>,
    pub(super) records: BTreeSet<String>,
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
        self.drain(env).await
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

    async fn drain(&self, env: &Env) -> Result<()> {
        let session = env.session(AckMode::Auto).await?;
        for queue in &self.queues {
            let mut consumer = session.create_consumer(queue.into()).await?;
            while consumer.receive_batch(1000, Duration::ZERO).await?.is_some_and(|b| !b.is_empty())
            {
            }
        }
        Ok(())
    }
}
