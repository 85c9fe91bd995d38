//! Queues.

use jms_core::{AckMode, Capability, DestinationPolicy, Message, Policies};

use crate::harness::{Checked, Env};
use crate::{Case, Hook};

pub(super) fn cases() -> Vec<Case> {
    let stored = |case: Case| case.needing(Capability::Persistence);
    vec![
        case!(a_queue_holds_messages_without_a_consumer, "QUE-1", Hook::SetPolicies, Hook::Cut),
        stored(case!(a_queue_outlives_its_provider, "REL-1", Hook::Restart, Hook::Crash)),
    ]
}

async fn a_queue_holds_messages_without_a_consumer(env: Env) -> Checked {
    env.set_policies(Policies::new().with_fallback(DestinationPolicy::new().max_messages(1))?)
        .await?;
    send(&env).await?;
    env.cut().await?;
    receive(&env).await
}

async fn a_queue_outlives_its_provider(env: Env) -> Checked {
    send(&env).await?;
    env.crash().await?;
    env.restart().await?;
    receive(&env).await?;
    let other = env.fresh().await?;
    ensure!(other.record_key("k") != env.record_key("k"), "two rounds share their names");
    other.finish().await
}

async fn send(env: &Env) -> Checked {
    let session = env.session(AckMode::Auto).await?;
    session.create_producer(&env.queue("q")?).await?.send(Message::text("a")).await?;
    Ok(())
}

async fn receive(env: &Env) -> Checked {
    let session = env.session(AckMode::Auto).await?;
    let mut consumer = session.create_consumer(env.queue("q")?.into()).await?;
    let received = consumer.try_receive().await?.into_delivery();
    ensure_eq!(received.as_ref().map(|message| message.text()).transpose()?, Some("a"));
    Ok(())
}
