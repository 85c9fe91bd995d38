//! What one connection may send and hold.

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(the_defaults_refuse_what_is_too_large, "DEC-18"),
        case!(a_message_may_reach_its_limits_but_not_pass_them, "DEC-18"),
        case!(the_longest_name_works, "DEC-18"),
        case!(selectors_are_limited, "DEC-18", QueueSelectors),
        case!(a_transaction_over_its_limit_rolls_back, "DEC-18 PIT-18", Transactions),
        case!(client_mode_refuses_to_hold_more, "ACK-8"),
        case!(a_stream_waits_for_room_to_hold_more, "ACK-8 PIT-10"),
    ]
}

async fn limited(env: &Env, mode: AckMode, change: fn(&mut Limits)) -> Result<Box<dyn Session>> {
    let mut limits = Limits::default();
    change(&mut limits);
    env.connect_with(ConnectionOptions::new().limits(limits)).await?.create_session(mode).await
}

fn with_properties(count: usize) -> Result<Message> {
    (0..count).try_fold(Message::empty(), |message, n| message.with_property(format!("p{n}"), true))
}

async fn the_defaults_refuse_what_is_too_large(env: Env) -> Checked {
    let producer = env.producer(SendOptions::new().to(&env.queue("q")?)).await?;
    producer.send(Message::bytes(vec![0; (16 << 20) + 1])).await.refused(LimitExceeded)?;
    producer.send(with_properties(1025)?).await.refused(LimitExceeded)?;
    ensure_eq!(env.round_trip(with_properties(1024)?).await?.to_message(), with_properties(1024)?);
    env.expect_left(env.queue("q")?, "").await
}

async fn a_message_may_reach_its_limits_but_not_pass_them(env: Env) -> Checked {
    let session =
        limited(&env, Auto, |limits| (limits.max_message_bytes, limits.max_properties) = (100, 2))
            .await?;
    let producer = session.create_producer(&env.queue("q")?).await?;
    producer.send(Message::bytes(vec![0; 100])).await?;
    producer.send(with_properties(2)?).await?;
    let error = producer.send(Message::bytes(vec![0; 101])).await.refused(LimitExceeded)?;
    ensure!(error.to_string().contains("max-message-size"), "{error:?} names no setting");
    producer.send(with_properties(3)?).await.refused(LimitExceeded).map(drop)
}

async fn the_longest_name_works(env: Env) -> Checked {
    let longest = env.queue(&"x".repeat(255 - env.name("").len()))?;
    env.send(&longest, "a").await?;
    env.expect_left(&longest, "a").await?;
    let too_long = Destination::queue(format!("{}x", longest.name()))?;
    env.send(&too_long, "a").await.refused(InvalidDestination)?;
    env.consumer(Auto, too_long).await.refused(InvalidDestination).map(drop)
}

async fn selectors_are_limited(env: Env) -> Checked {
    let source = Source::from(env.queue_of("a").await?);
    let nested =
        |depth| source.clone().selector(format!("{}TRUE{}", "(".repeat(depth), ")".repeat(depth)));
    env.expect_left(nested(128), "a").await?;
    env.consumer(Auto, nested(129)).await.refused(InvalidSelector)?;
    let long = source.clone().selector(format!("s = '{}'", "x".repeat(64 << 10)));
    env.consumer(Auto, long).await.refused(InvalidSelector)?;
    let session = limited(&env, Auto, |limits| limits.max_selector_depth = 2).await?;
    session.create_consumer(nested(3)).await.refused(InvalidSelector).map(drop)
}

async fn a_transaction_over_its_limit_rolls_back(env: Env) -> Checked {
    let mut session =
        limited(&env, Transacted, |limits| limits.max_transaction_bytes = 5000).await?;
    let queue = env.queue("q")?;
    let producer = session.create_producer(&queue).await?;
    producer.send(Message::bytes(vec![0; 3000])).await?;
    producer.send(Message::bytes(vec![0; 3000])).await.refused(LimitExceeded)?;
    session.commit().await.refused(TransactionRolledBack)?;
    env.expect_left(queue, "").await
}

async fn client_mode_refuses_to_hold_more(env: Env) -> Checked {
    let mut session = limited(&env, Client, |limits| limits.max_unacknowledged = 2).await?;
    let mut consumer = session.create_consumer(env.queue_of("a b c").await?.into()).await?;
    env.expect(&mut consumer, "a b").await?;
    env.wait(consumer.receive()).await?.refused(LimitExceeded)?;
    session.acknowledge().await?;
    env.expect_only(&mut consumer, "c").await.map(drop)
}

async fn a_stream_waits_for_room_to_hold_more(env: Env) -> Checked {
    let session = limited(&env, Individual, |limits| limits.max_unacknowledged = 1).await?;
    let queue = env.queue_of("a b c").await?;
    let mut stream = session.create_consumer((&queue).into()).await?.into_stream()?;
    let held = env.wait(stream.try_next()).await??.present("a")?;
    let mut waiting = stream.try_next();
    ensure!(poll!(&mut waiting).is_pending(), "the session holds more than its limit");
    env.expect(&mut env.consumer(Auto, queue).await?.1, "b").await?;
    held.ack().await?;
    check_seen(env.wait(waiting).await??.present("c")?.message(), "c")
}
