//! The model finds a wrong provider, and says so briefly.

use std::sync::Arc;

use jms_core::backend::{
    Answer, Backend, Command, EventSink, Hello, Outcome, Provider, Transport, factory,
};
use jms_core::{ConnectionOptions, Metadata, Policies, Result, async_trait};
use jms_provider_mem::MemProvider;

use crate::{Case, Suite};

/// A backend or link that changes each command on its way in.
struct Tampering<T>(T, fn(&mut Command));

#[async_trait]
impl Backend for Tampering<Arc<dyn Backend>> {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let (link, metadata) = self.0.connect(hello, events).await?;
        Ok((Arc::new(Tampering(link, self.1)), metadata))
    }
}

impl Transport for Tampering<Arc<dyn Transport>> {
    fn call(&self, mut command: Command) -> Answer {
        self.1(&mut command);
        self.0.call(command)
    }
}

async fn assert_found(tamper: fn(&mut Command), symptom: &str) {
    assert_found_by(&super::cases()[0], tamper, symptom).await;
}

async fn assert_found_by(case: &Case, tamper: fn(&mut Command), symptom: &str) {
    let suite = Suite::new(move || async move {
        let backend = MemProvider::new().open("mem://".parse()?, Policies::new()).await?;
        Ok(factory(Arc::new(Tampering(backend, tamper)), ConnectionOptions::new()))
    });
    let reason = suite.run(case).await.reason().expect("a failure");
    assert!(reason.contains(symptom) && reason.lines().count() <= 20, "{reason}");
}

fn turn_retry_into(command: &mut Command, wrong: Outcome) {
    if let Command::Settle { outcome: outcome @ Outcome::Retry, .. } = command {
        *outcome = wrong;
    }
}

#[tokio::test]
async fn a_message_that_is_lost_on_its_way_back_is_found() {
    let tamper = |command: &mut Command| turn_retry_into(command, Outcome::Acknowledge);
    assert_found(tamper, "is missing").await;
    let unordered = super::cases().into_iter().find(|case| case.name().ends_with("lose_nothing"));
    assert_found_by(&unordered.unwrap(), tamper, "is missing").await;
}

#[tokio::test]
async fn a_redelivery_that_is_not_counted_is_found() {
    assert_found(|command| turn_retry_into(command, Outcome::Release), "after 1 deliveries").await;
}

#[tokio::test]
async fn a_selector_that_is_ignored_is_found() {
    let tamper = |command: &mut Command| {
        if let Command::Attach(attach) = command
            && attach.destination.is_queue()
        {
            attach.selector = None;
        }
    };
    assert_found(tamper, "not for this consumer").await;
}

#[tokio::test]
async fn a_transaction_that_is_reordered_is_found() {
    let tamper = |command: &mut Command| {
        if let Command::Commit(commit) = command {
            commit.sends.reverse();
        }
    };
    assert_found(tamper, "overtook").await;
}
