//! Durable subscriptions: making, changing and removing them.

use jms_core::property_names::{DEAD_LETTER_REASON, DEAD_LETTER_SUBSCRIPTION};

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(an_unshared_one_belongs_to_a_client_id, "DUR-2"),
        case!(an_unshared_one_has_one_consumer, "DUR-3"),
        case!(no_local_leaves_out_the_client_id, "DUR-5", NoLocal),
        case!(changing_no_local_starts_afresh, "DUR-4", NoLocal),
        case!(shared_and_unshared_cannot_share_a_name, "DUR-8", SharedSubscriptions),
    ];
    let durable = [Holder::Durable, Holder::SharedDurable];
    cases.extend(each!(new_terms_start_afresh, "DUR-4 DUR-7", durable, TopicSelectors));
    cases.extend(each!(new_terms_lose_no_backlog, "DUR-4", durable, TopicSelectors));
    cases.extend(each!(another_spelling_is_the_same_terms, "DUR-4", durable, TopicSelectors));
    cases.extend(each!(keep_existing_never_replaces, "DUR-1 DUR-4", durable, TopicSelectors));
    cases.extend(each!(unsubscribe_deletes_the_backlog, "DUR-9", durable));
    cases.extend(each!(unsubscribe_is_refused_while_in_use, "DUR-10", HOLDING_MODES));
    cases.into_iter().map(|case| case.needing(DurableSubscriptions)).collect()
}

/// A session whose subscription is inactive, with the message `backlog`.
async fn with_backlog(env: &Env, source: &Source) -> Result<Box<dyn Session>> {
    let (session, mut consumer) = env.subscriber(Auto, source).await?;
    consumer.close().await?;
    env.send(source.destination(), "backlog").await?;
    Ok(session)
}

fn no_local(env: &Env) -> Result<Source> {
    let name = env.subscription_name("s");
    Ok(Source::subscription(&env.topic("t")?, Subscription::Durable { name, no_local: true }))
}

async fn an_unshared_one_belongs_to_a_client_id(env: Env) -> Checked {
    let source = Holder::Durable.source(&env)?;
    env.consumer(Auto, source.clone()).await.refused(IllegalState)?;
    let owner = with_backlog(&env, &source).await?;
    let other = env.connect_as("other").await?.create_session(Auto).await?;
    other.unsubscribe(&env.subscription_name("s")).await.refused(InvalidDestination)?;
    env.expect_only(&mut other.create_consumer(source.clone()).await?, "").await?;
    env.expect_only(&mut owner.create_consumer(source).await?, "backlog").await.map(drop)
}

async fn an_unshared_one_has_one_consumer(env: Env) -> Checked {
    let (source, connection) = (Holder::Durable.source(&env)?, env.connect_as("client").await?);
    let (first, second) =
        (connection.create_session(Auto).await?, connection.create_session(Auto).await?);
    let mut consumer = first.create_consumer(source.clone()).await?;
    env.send(source.destination(), "a b").await?;
    first.create_consumer(source.clone()).await.refused(IllegalState)?;
    second.create_consumer(source.clone()).await.refused(IllegalState)?;
    env.expect(&mut consumer, "a").await?;
    consumer.close().await?;
    env.expect_only(&mut second.create_consumer(source).await?, "b").await.map(drop)
}

async fn no_local_leaves_out_the_client_id(env: Env) -> Checked {
    let source = no_local(&env)?;
    let (session, _consumer) = env.subscriber(Auto, &source).await?;
    send_all(&session.create_producer(source.destination()).await?, "own").await?;
    env.close_connections().await?;
    let session = env.connect_as("client").await?.create_session(Auto).await?;
    send_all(&session.create_producer(source.destination()).await?, "later").await?;
    env.send(source.destination(), "foreign").await?;
    env.expect_only(&mut session.create_consumer(source).await?, "foreign").await.map(drop)
}

async fn changing_no_local_starts_afresh(env: Env) -> Checked {
    let session = with_backlog(&env, &Holder::Durable.source(&env)?).await?;
    let changed = no_local(&env)?.discard_backlog();
    env.expect_only(&mut session.create_consumer(changed).await?, "").await.map(drop)
}

async fn new_terms_start_afresh(env: Env, holder: Holder) -> Checked {
    let (original, other, name) =
        (holder.source(&env)?, env.topic("other")?, env.subscription_name("s"));
    let moved = match holder {
        Holder::Durable => Source::durable(other.name(), name)?,
        _ => Source::shared_durable(other.name(), name)?,
    };
    let session = with_backlog(&env, &original).await?;
    for changed in [original.clone().selector("JMSPriority = 4"), moved] {
        let mut consumer = session.create_consumer(changed.clone().discard_backlog()).await?;
        env.send(changed.destination(), "fresh backlog").await?;
        env.expect(&mut consumer, "fresh").await?;
        consumer.close().await?;
    }
    env.send(original.destination(), "missed").await?;
    let dead_letters = original.destination().dead_letter_queue();
    env.expect_only(&mut session.create_consumer(original.discard_backlog()).await?, "").await?;
    env.expect_left(dead_letters, "").await
}

async fn new_terms_lose_no_backlog(env: Env, holder: Holder) -> Checked {
    let original = holder.source(&env)?;
    let session = with_backlog(&env, &original).await?;
    env.send(original.destination(), "more").await?;
    env.catch_up().await?;
    let mut fresh = match session.create_consumer(original.clone().selector("n = 1")).await {
        Ok(fresh) => fresh,
        refusal => {
            refusal.refused(IllegalState)?;
            let mut kept = session.create_consumer(original).await?;
            return env.expect_only(&mut kept, "backlog more").await.map(drop);
        }
    };
    env.expect_only(&mut fresh, "").await?;
    let dead_letters = original.destination().dead_letter_queue();
    let mut dead = session.create_consumer(dead_letters.into()).await?;
    for letter in env.expect_only(&mut dead, "backlog more").await? {
        letter.property::<String>(DEAD_LETTER_REASON)?.present("the reason")?;
        ensure_eq!(letter.property(DEAD_LETTER_SUBSCRIPTION)?, Some(env.subscription_name("s")));
    }
    Ok(())
}

async fn another_spelling_is_the_same_terms(env: Env, holder: Holder) -> Checked {
    let source = holder.source(&env)?;
    let spelled = |text| source.clone().selector(text);
    let session = with_backlog(&env, &spelled("JMSPriority=4 AND JMSType IS NULL")).await?;
    let respelled = spelled("(JMSPriority = 0x4) and (JMSType is null)");
    session.create_consumer(respelled.clone().keep_existing()).await?.close().await?;
    env.expect_only(&mut session.create_consumer(respelled).await?, "backlog").await.map(drop)
}

async fn keep_existing_never_replaces(env: Env, holder: Holder) -> Checked {
    let source = holder.source(&env)?.keep_existing();
    let session = with_backlog(&env, &source.clone().selector("JMSType IS NULL")).await?;
    session.create_consumer(source.clone().selector("n = 1")).await.refused(IllegalState)?;
    let mut resumed = session.create_consumer(source.clone()).await?;
    env.send_message(source.destination(), Message::text("unwanted").with_type("t")).await?;
    env.expect_only(&mut resumed, "backlog").await.map(drop)
}

async fn shared_and_unshared_cannot_share_a_name(env: Env) -> Checked {
    let (shared, unshared) = (Holder::SharedDurable.source(&env)?, Holder::Durable.source(&env)?);
    for (first, second) in [(&shared, &unshared), (&unshared, &shared)] {
        let session = with_backlog(&env, first).await?;
        session.create_consumer(second.clone()).await.refused(IllegalState)?;
        let mut consumer = session.create_consumer(first.clone()).await?;
        env.expect_only(&mut consumer, "backlog").await?;
        consumer.close().await?;
        session.unsubscribe(&env.subscription_name("s")).await?;
        env.close_connections().await?;
    }
    Ok(())
}

async fn unsubscribe_deletes_the_backlog(env: Env, holder: Holder) -> Checked {
    let (source, name) = (holder.source(&env)?, env.subscription_name("s"));
    let session = with_backlog(&env, &source).await?;
    session.unsubscribe(&name).await?;
    session.unsubscribe(&name).await.refused(InvalidDestination)?;
    env.send(source.destination(), "missed").await?;
    env.expect_only(&mut session.create_consumer(source).await?, "").await.map(drop)
}

async fn unsubscribe_is_refused_while_in_use(env: Env, mode: AckMode) -> Checked {
    let (source, name) = (Holder::Durable.source(&env)?, env.subscription_name("s"));
    let (mut session, mut consumer) = env.subscriber(mode, &source).await?;
    session.unsubscribe(&name).await.refused(IllegalState)?;
    env.send(source.destination(), "a").await?;
    let held = env.expect(&mut consumer, "a").await?;
    consumer.close().await?;
    session.unsubscribe(&name).await.refused(IllegalState)?;
    settle(&mut *session, held).await?;
    Ok(session.unsubscribe(&name).await?)
}
