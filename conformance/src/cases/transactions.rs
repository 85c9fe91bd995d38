//! Local transactions, and their guard.

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(each_end_begins_the_next, "TX-1 TX-4"),
        case!(a_commit_spans_destinations, "TX-3"),
        case!(a_rollback_spans_destinations, "TX-4 RED-2"),
        case!(a_commit_shows_all_at_once, "TX-3"),
        case!(sessions_of_one_connection_are_apart, "TX-2 TX-4"),
        case!(a_failed_send_fails_the_commit, "TX-6 PIT-18"),
        case!(a_cancelled_send_fails_the_commit, "TX-6 PIT-18"),
        case!(a_send_refused_by_the_provider_undoes_all, "TX-3 TX-6 PIT-18", TemporaryDestinations),
        case!(a_dropped_guard_rolls_back, "FLT-1"),
        case!(a_guard_refuses_another_sessions_parts, "FLT-1"),
    ];
    let places = pairs(&[Holder::Queue, Holder::Plain], &DELIVERY_MODES);
    cases.extend(each!(sends_are_unseen_until_the_commit, "TX-2", places));
    let others = [Auto, Client, DupsOk, Individual];
    let transacted = cases.into_iter().map(|case| case.needing(Transactions));
    transacted.chain(each!(other_modes_refuse_commit_and_rollback, "TX-5", others)).collect()
}

/// A transacted session that moves messages from one queue to another.
pub(super) struct Mover {
    pub(super) from: Destination,
    pub(super) to: Destination,
    pub(super) session: Box<dyn Session>,
    pub(super) consumer: Box<dyn Consumer>,
    pub(super) producer: Box<dyn Producer>,
}

impl Mover {
    /// Connects, and then has another connection send the list to its input.
    pub(super) async fn of(env: &Env, list: &str) -> Result<Self> {
        let (from, to) = (env.queue("q")?, env.queue("out")?);
        let (session, consumer) = env.consumer(Transacted, &from).await?;
        env.send(&from, list).await?;
        Ok(Self { producer: session.create_producer(&to).await?, from, to, session, consumer })
    }

    /// Receives one list and sends another, and leaves the transaction open.
    pub(super) async fn work(&mut self, env: &Env, received: &str, sent: &str) -> Checked {
        env.expect(&mut self.consumer, received).await?;
        Ok(send_all(&self.producer, sent).await?)
    }

    /// Checks what is left in both queues once the session has closed.
    pub(super) async fn leaves(self, env: &Env, input: &str, output: &str) -> Checked {
        self.session.close().await?;
        env.expect_left(self.from, input).await?;
        env.expect_left(self.to, output).await
    }
}

async fn each_end_begins_the_next(env: Env) -> Checked {
    let mut mover = Mover::of(&env, "a b c").await?;
    mover.session.commit().await?;
    mover.session.rollback().await?;
    mover.work(&env, "a", "1").await?;
    mover.session.commit().await?;
    mover.work(&env, "b", "2").await?;
    mover.session.rollback().await?;
    mover.work(&env, "b#2", "3").await?;
    mover.session.commit().await?;
    mover.work(&env, "c", "4").await?;
    mover.leaves(&env, "c#2", "1 3").await
}

async fn sends_are_unseen_until_the_commit(
    env: Env,
    (holder, mode): (Holder, DeliveryMode),
) -> Checked {
    let source = holder.source(&env)?;
    let options = SendOptions::new().to(source.destination()).delivery_mode(mode);
    let (mut session, mut own) = env.consumer(Transacted, source.clone()).await?;
    let (_other, mut consumer) = env.consumer(Auto, source).await?;
    send_all(&session.create_producer_with(options.clone()).await?, "a b").await?;
    env.expect_only(&mut own, "").await?;
    env.send_with(options, "sentinel").await?;
    env.expect_only(&mut consumer, "sentinel").await?;
    session.commit().await?;
    env.expect_only(&mut consumer, "a b").await.map(drop)
}

/// Receives from a queue and a topic, and sends to a queue and a topic.
async fn span_destinations(env: &Env) -> Checked<(Mover, Box<dyn Consumer>, Box<dyn Consumer>)> {
    let (mut mover, news, log) =
        (Mover::of(env, "a b").await?, env.topic("in")?, env.topic("copies")?);
    let mut subscriber = mover.session.create_consumer((&news).into()).await?;
    let (_, observer) = env.consumer(Auto, &log).await?;
    env.send(&news, "n").await?;
    mover.work(env, "a b", "x y").await?;
    env.expect(&mut subscriber, "n").await?;
    send_all(&mover.session.create_producer(&log).await?, "z").await?;
    Ok((mover, subscriber, observer))
}

async fn a_commit_spans_destinations(env: Env) -> Checked {
    let (mut mover, mut subscriber, mut observer) = span_destinations(&env).await?;
    mover.session.commit().await?;
    mover.session.rollback().await?;
    env.expect_only(&mut subscriber, "").await?;
    env.expect_only(&mut observer, "z").await?;
    mover.leaves(&env, "", "x y").await
}

async fn a_rollback_spans_destinations(env: Env) -> Checked {
    let (mut mover, mut subscriber, mut observer) = span_destinations(&env).await?;
    mover.session.rollback().await?;
    mover.session.commit().await?;
    env.expect_only(&mut subscriber, "n#2").await?;
    env.expect_only(&mut observer, "").await?;
    mover.leaves(&env, "a#2 b#2", "").await
}

async fn a_commit_shows_all_at_once(env: Env) -> Checked {
    const ROUNDS: usize = 20;
    let (first, second) = (env.queue("first")?, env.queue("second")?);
    let mut session = env.session(Transacted).await?;
    let producer = session.create_producer_with(SendOptions::new()).await?;
    let (watcher, mut leading) = env.consumer(Auto, &first).await?;
    let mut trailing = watcher.create_consumer((&second).into()).await?;
    let writer = tokio::spawn(async move {
        for round in 0..ROUNDS {
            producer.send_to(&first, Message::text(round.to_string())).await?;
            producer.send_to(&second, Message::text(round.to_string())).await?;
            session.commit().await?;
        }
        Ok::<_, Error>(())
    });
    for round in (0..ROUNDS).map(|round| round.to_string()) {
        env.expect(&mut leading, &round).await?;
        let other_half = trailing.try_receive().await?.into_delivery();
        check_seen(other_half.present("the rest of the transaction")?.message(), &round)?;
    }
    Ok(writer.await??)
}

async fn sessions_of_one_connection_are_apart(env: Env) -> Checked {
    let (connection, queue, mut sessions) = (env.connect().await?, env.queue("q")?, Vec::new());
    for text in ["committed", "discarded", "open"] {
        let session = connection.create_session(Transacted).await?;
        send_all(&session.create_producer(&queue).await?, text).await?;
        sessions.push(session);
    }
    sessions[1].rollback().await?;
    sessions[0].commit().await?;
    env.expect_left(queue, "committed").await
}

async fn other_modes_refuse_commit_and_rollback(env: Env, mode: AckMode) -> Checked {
    let mut session = env.session(mode).await?;
    session.commit().await.refused(IllegalState)?;
    session.rollback().await.refused(IllegalState)?;
    session.transaction().commit().await.refused(IllegalState).map(drop)
}

/// Checks that the open transaction can only roll back, and that the next one is sound.
async fn check_doomed(env: &Env, mut mover: Mover) -> Checked {
    mover.session.commit().await.refused(TransactionRolledBack)?;
    mover.work(env, "a#2", "kept").await?;
    mover.session.commit().await?;
    mover.leaves(env, "", "kept").await
}

async fn a_failed_send_fails_the_commit(env: Env) -> Checked {
    let mut mover = Mover::of(&env, "a").await?;
    mover.work(&env, "a", "lost").await?;
    mover.producer.send_to(&mover.from, Message::empty()).await.refused(InvalidDestination)?;
    check_doomed(&env, mover).await
}

async fn a_cancelled_send_fails_the_commit(env: Env) -> Checked {
    let mut mover = Mover::of(&env, "a").await?;
    mover.work(&env, "a", "lost").await?;
    drop(mover.producer.send(Message::empty()));
    check_doomed(&env, mover).await
}

async fn a_send_refused_by_the_provider_undoes_all(env: Env) -> Checked {
    let mut mover = Mover::of(&env, "a").await?;
    let gone = mover.session.create_temporary_queue().await?;
    mover.work(&env, "a", "lost").await?;
    send_all(&mover.session.create_producer(&gone).await?, "nowhere").await?;
    mover.session.delete_temporary(&gone).await?;
    check_doomed(&env, mover).await
}

async fn a_dropped_guard_rolls_back(env: Env) -> Checked {
    let mut mover = Mover::of(&env, "a b").await?;
    for (expected, commits) in [("a", false), ("a#2", true)] {
        let mut tx = mover.session.transaction();
        let order = env.wait(tx.receive(&mut mover.consumer)).await??.present(expected)?;
        check_seen(&order, expected)?;
        tx.send(&mover.producer, Message::text(format!("bill-{commits}"))).await?;
        if commits {
            tx.commit().await?;
        }
    }
    mover.leaves(&env, "b", "bill-true").await
}

async fn a_guard_refuses_another_sessions_parts(env: Env) -> Checked {
    let (mut own, mut other) = (Mover::of(&env, "a").await?, Mover::of(&env, "").await?);
    let mut tx = own.session.transaction();
    tx.send(&own.producer, Message::text("lost")).await?;
    tx.try_receive(&mut other.consumer).await.refused(IllegalState)?;
    tx.send(&other.producer, Message::text("stray")).await.refused(IllegalState)?;
    tx.commit().await.refused(TransactionRolledBack)?;
    other.session.commit().await?;
    own.leaves(&env, "a", "").await
}
