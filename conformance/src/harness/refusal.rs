//! Checks that a capability which is not declared cannot be used.

use std::time::Duration;

use jms_core::{
    AckMode, BrowseOptions, Capability, ConsumerExt, ErrorKind, Message, RedeliveryPolicy, Result,
    SendOptions, Source, Start, Subscription,
};

use super::{Checked, Env, Failure, Refused};

pub(crate) async fn check(env: &Env, capability: Capability) -> Checked {
    let used = make_use_of(env, capability).await;
    // No call asks for these: they are settings of the provider.
    if matches!(capability, Capability::Persistence | Capability::Pacing) {
        return Ok(used?);
    }
    used.refused(ErrorKind::Unsupported).map(drop).map_err(|failure| {
        Failure::new(format!("{capability} is not declared, so it must be refused: {failure}"))
    })
}

pub(crate) async fn make_use_of(env: &Env, capability: Capability) -> Result<()> {
    use Capability::*;
    const AN_HOUR: Duration = Duration::from_secs(3600);

    let connection = env.connect_as("client").await?;
    let session = connection.create_session(AckMode::Auto).await?;
    let (queue, topic) = (env.queue("refused")?, env.topic("unheard")?);
    let (name, options) = (env.subscription_name("refused"), SendOptions::new());
    // Nobody subscribes, so a send that is wrongly accepted leaves nothing behind.
    let producer = session.create_producer(&topic).await?;
    let send = async |options| producer.send_with(Message::empty(), options).await.map(drop);
    let consume = async |source| session.create_consumer(source).await.map(drop);
    let subscribe = |subscription| consume(Source::subscription(&topic, subscription));
    match capability {
        Persistence => send(options).await,
        Transactions => connection.create_session(AckMode::Transacted).await.map(drop),
        QueueSelectors => consume(Source::from(&queue).selector("n = 1")).await,
        TopicSelectors => consume(Source::from(&topic).selector("n = 1")).await,
        DurableSubscriptions => subscribe(Subscription::Durable { name, no_local: false }).await,
        SharedSubscriptions => subscribe(Subscription::Shared { name }).await,
        NoLocal => subscribe(Subscription::Plain { no_local: true }).await,
        Wildcards => consume(env.topic("*")?.into()).await,
        TemporaryDestinations => session.create_temporary_queue().await.map(drop),
        Browsing => session.create_browser(&queue).await.map(drop),
        OperatorBrowsing => {
            let as_operator = BrowseOptions::new().operator_view();
            session.create_browser_with(&queue, as_operator).await.map(drop)
        }
        Priority => send(options.priority(jms_core::Priority::HIGHEST)).await,
        TimeToLive => send(options.time_to_live(AN_HOUR)).await,
        DeliveryDelay => send(options.delivery_delay(AN_HOUR)).await,
        MessageGroups => producer.send(Message::empty().with_group("g")).await.map(drop),
        RedeliveryControl => {
            consume(Source::from(&queue).redelivery(RedeliveryPolicy::new())).await
        }
        ProcessingDeadlines => consume(Source::from(&queue).processing_deadline(AN_HOUR)).await,
        DuplicateDetection => send(options.dedup_key("key", Duration::from_secs(1))).await,
        KeyedRecords => session.records(&env.name("record")).await.map(drop),
        Forwarding => send(options.forward(producer.send(Message::empty()).await?.headers())).await,
        Backlogs => session.create_consumer((&queue).into()).await?.backlog().await.map(drop),
        Administration => connection.admin().stats().await.map(drop),
        Inspection => connection.admin().connections().await.map(drop),
        DelayKeys => send(options.delay_key("key")).await,
        Schedules => session.schedules().await.map(drop),
        Snoozing => {
            let session = connection.create_session(AckMode::Individual).await?;
            let mut consumer = session.create_consumer((&topic).into()).await?;
            session.create_producer(&topic).await?.send(Message::empty()).await?;
            match consumer.receive().await? {
                Some(delivery) => delivery.snooze(AN_HOUR).await,
                None => Ok(()),
            }
        }
        Retention => match consume(Source::from(&topic).start(Start::Beginning)).await {
            Err(retains_nothing) if retains_nothing.kind() == ErrorKind::InvalidDestination => {
                Ok(())
            }
            other => other,
        },
        IdleWaiting => {
            let consumer = session.create_consumer((&topic).into()).await?;
            consumer.listen(async |_, _| Ok(()))?.idle().await
        }
        _ => Ok(()),
    }
}
