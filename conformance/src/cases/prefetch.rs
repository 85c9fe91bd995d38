//! Nothing shows whether a provider sends messages ahead, to a quick consumer or from a quick producer.

use std::sync::Arc;

use super::kit::*;

/// Each queue gets `ALL` messages, and its first consumer receives `SEEN` of them.
const ALL: usize = 160;
const SEEN: usize = 60;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_send_that_went_ahead_is_never_refused_unseen, "DEC-11 ASY-2", SetPolicies),
        case!(a_lost_connection_spends_no_attempt_of_the_unseen, "DEC-7", Cut, RedeliveryControl),
    ];
    let (modes, priority) = (DELIVERY_MODES, Capability::Priority);
    cases.extend(each!(a_newcomer_gets_all_that_is_unseen, "DEC-10 ORD-2", modes));
    cases.extend(each!(a_close_returns_the_unseen_unflagged, "DEC-7 ORD-2", modes));
    cases.extend(each!(a_high_priority_overtakes_the_unseen, "DEC-12", modes, priority));
    cases.extend(each!(a_retry_goes_before_the_unseen, "ORD-2 DEC-3", modes, RedeliveryControl));
    cases.extend(each!(a_browser_shows_the_unseen, "QUE-4", modes, Browsing));
    cases.extend(each!(a_pause_holds_the_unseen, "ADM-1 ADM-4", modes, Administration));
    cases.extend(each!(a_purge_takes_the_unseen, "ADM-2", modes, Administration));
    cases.extend(each!(a_purge_finds_earlier_receives_settled, "ADM-2", modes, Administration));
    cases.extend(each!(what_was_acknowledged_makes_room, "DEC-11", modes, SetPolicies));
    cases.extend(each!(the_unseen_expire, "TTL-2", modes, TimeToLive));
    cases
}

/// A consumer in the middle of a backlog.
struct Stream {
    queue: Destination,
    /// Where the messages were sent, and so where a brokerless peer holds them.
    connection: Arc<dyn Connection>,
    producer: Box<dyn Producer>,
    consumer: Box<dyn Consumer>,
}

impl Stream {
    async fn of(env: &Env, mode: DeliveryMode) -> Checked<Self> {
        let mut stream = Self::filled(env, mode, Auto, |source| source).await?;
        env.expect(&mut stream.consumer, &numbers(0..SEEN)).await.map(|_| stream)
    }

    async fn filled(
        env: &Env,
        mode: DeliveryMode,
        ack_mode: AckMode,
        adjust: fn(Source) -> Source,
    ) -> Checked<Self> {
        let (queue, connection) = (env.queue("q")?, env.connect().await?);
        let options = SendOptions::new().to(&queue).delivery_mode(mode);
        let producer = connection.create_session(Auto).await?.create_producer_with(options).await?;
        send_all(&*producer, &numbers(0..ALL)).await?;
        let (_, consumer) = env.consumer(ack_mode, adjust(Source::from(&queue))).await?;
        Ok(Self { queue, connection, producer, consumer })
    }

    async fn acknowledge_the_first(&mut self, env: &Env) -> Checked {
        for number in 0..SEEN {
            env.expect_one(&mut self.consumer, &number.to_string()).await?.ack().await?;
        }
        Ok(())
    }

    /// Checks that a purge takes all the unseen messages. Gives how many it has found held.
    async fn purge(&mut self, env: &Env) -> Checked<u64> {
        let purged = self.connection.admin().purge(&self.queue, Selection::new()).await?;
        ensure_eq!(purged.messages, (ALL - SEEN) as u64);
        env.expect_only(&mut self.consumer, "").await?;
        Ok(purged.in_flight)
    }
}

async fn a_newcomer_gets_all_that_is_unseen(env: Env, mode: DeliveryMode) -> Checked {
    let mut stream = Stream::of(&env, mode).await?;
    let (_session, mut newcomer) = env.consumer(Auto, &stream.queue).await?;
    let mut texts = Vec::new();
    for _ in SEEN..ALL {
        let message = env.next(&mut newcomer).await?;
        ensure!(!message.is_redelivered(), "{message:?} is flagged");
        texts.push(message.text()?.to_owned());
    }
    ensure_eq!(texts.join(" "), numbers(SEEN..ALL));
    env.expect_only(&mut stream.consumer, "").await.map(drop)
}

async fn a_close_returns_the_unseen_unflagged(env: Env, mode: DeliveryMode) -> Checked {
    let mut stream = Stream::of(&env, mode).await?;
    stream.consumer.close().await?;
    env.expect_left(&stream.queue, &numbers(SEEN..ALL)).await
}

async fn a_high_priority_overtakes_the_unseen(env: Env, mode: DeliveryMode) -> Checked {
    let mut stream = Stream::of(&env, mode).await?;
    let urgent = SendOptions::new().priority(Priority::HIGHEST);
    stream.producer.send_with(Message::text("urgent"), urgent).await?;
    stream.producer.flush().await?;
    env.catch_up().await?;
    let rest = format!("urgent {}", numbers(SEEN..ALL));
    env.expect_only(&mut stream.consumer, &rest).await.map(drop)
}

async fn a_retry_goes_before_the_unseen(env: Env, mode: DeliveryMode) -> Checked {
    let mut stream = Stream::filled(&env, mode, Individual, |source| source).await?;
    stream.acknowledge_the_first(&env).await?;
    env.next(&mut stream.consumer).await?.retry().await?;
    let rest = format!("{SEEN}#2 {}", numbers(SEEN + 1..ALL));
    env.expect_only(&mut stream.consumer, &rest).await.map(drop)
}

async fn a_browser_shows_the_unseen(env: Env, mode: DeliveryMode) -> Checked {
    let stream = Stream::of(&env, mode).await?;
    let session = stream.connection.create_session(Auto).await?;
    env.expect_browsed(session.create_browser(&stream.queue).await?, &numbers(SEEN..ALL)).await
}

async fn a_pause_holds_the_unseen(env: Env, mode: DeliveryMode) -> Checked {
    let mut stream = Stream::filled(&env, mode, Individual, |source| source).await?;
    stream.acknowledge_the_first(&env).await?;
    let admin = stream.connection.admin();
    admin.pause(&stream.queue).await?;
    env.expect_only(&mut stream.consumer, "").await?;
    let stats = admin.stats().await?.into_iter().find(|one| one.destination == stream.queue);
    let stats = stats.present("an entry")?;
    ensure_eq!((stats.depth, stats.in_flight), ((ALL - SEEN) as u64, 0));
    admin.resume(&stream.queue).await?;
    env.expect_only(&mut stream.consumer, &numbers(SEEN..ALL)).await.map(drop)
}

async fn a_purge_takes_the_unseen(env: Env, mode: DeliveryMode) -> Checked {
    let mut stream = Stream::filled(&env, mode, Individual, |source| source).await?;
    stream.acknowledge_the_first(&env).await?;
    ensure_eq!(stream.purge(&env).await?, 0);
    Ok(())
}

/// The last automatic acknowledgement is due only by the next receive, so it may still be on its way.
async fn a_purge_finds_earlier_receives_settled(env: Env, mode: DeliveryMode) -> Checked {
    let in_flight = Stream::of(&env, mode).await?.purge(&env).await?;
    ensure!(in_flight <= 1, "{in_flight} messages are still held");
    Ok(())
}

async fn bound(env: &Env, messages: usize, timeout: Duration) -> Result<()> {
    let policy = DestinationPolicy::new().max_messages(messages as u64).send_timeout(timeout);
    env.set_policies(Policies::new().with(&env.queue("q")?.to_string(), policy)?).await
}

async fn what_was_acknowledged_makes_room(env: Env, mode: DeliveryMode) -> Checked {
    bound(&env, ALL, AN_HOUR).await?;
    let mut stream = Stream::of(&env, mode).await?;
    env.wait(send_all(&*stream.producer, &numbers(ALL..ALL + SEEN))).await??;
    env.expect_only(&mut stream.consumer, &numbers(SEEN..ALL + SEEN)).await.map(drop)
}

/// On a slow machine some of the first expire too, which proves less and is no fault.
async fn the_unseen_expire(env: Env, mode: DeliveryMode) -> Checked {
    let (queue, lifetime) = (env.queue("q")?, 10 * A_MOMENT);
    let (_session, mut consumer) = env.consumer(DupsOk, &queue).await?;
    let options = SendOptions::new().to(&queue).delivery_mode(mode).time_to_live(lifetime);
    env.send_with(options, &numbers(0..ALL)).await?;
    let end = now() + lifetime.as_millis() as u64;
    sleep_past(end - A_MOMENT.as_millis() as u64).await;
    for _ in 0..SEEN {
        drop(consumer.try_receive().await?);
    }
    sleep_past(end).await;
    env.expect_only(&mut consumer, "").await.map(drop)
}

async fn a_lost_connection_spends_no_attempt_of_the_unseen(env: Env) -> Checked {
    let twice = |source: Source| source.redelivery(RedeliveryPolicy::new().max_deliveries(2));
    let mut stream = Stream::filled(&env, DeliveryMode::Persistent, Individual, twice).await?;
    stream.acknowledge_the_first(&env).await?;
    env.cut().await?;
    let (_session, mut consumer) = env.consumer(Individual, twice(stream.queue.into())).await?;
    let mut number = SEEN;
    while number < ALL {
        let message = env.next(&mut consumer).await?;
        ensure!(!message.is_last_attempt(), "{message:?} has spent an attempt");
        // A broker in this process's memory can be cut off only by a test, which loses the latest
        // acknowledgements.
        let is_repeat = message.is_redelivered()
            && message.text()?.parse().is_ok_and(|seen: usize| seen < SEEN);
        if !is_repeat || env.capabilities().has(Persistence) {
            ensure_eq!(message.text()?, number.to_string());
            number += 1;
        }
        message.ack().await?;
    }
    Ok(())
}

async fn a_send_that_went_ahead_is_never_refused_unseen(env: Env) -> Checked {
    bound(&env, ALL, Duration::ZERO).await?;
    let (queue, connection) = (env.queue("q")?, env.connect().await?);
    let session = connection.create_session(Auto).await?;
    let open = || session.create_producer_with(SendOptions::new().to(&queue).non_persistent());
    let (quick, rival) = (open().await?, open().await?);
    for number in 0..ALL - 10 {
        quick.send(Message::text(number.to_string())).await?;
    }
    // It takes the room that the other has been promised.
    send_all(&*rival, &numbers(ALL - 10..ALL)).await?;
    match quick.send(Message::text("one too many")).await {
        Ok(_) => quick.flush().await.refused(ResourceAllocation)?,
        refused => refused.refused(ResourceAllocation)?,
    };
    quick.close().await?;
    env.expect_left(queue, &numbers(0..ALL)).await
}
