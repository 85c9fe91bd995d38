//! What close does, and what every call does afterwards.

use std::pin::pin;
use std::sync::Arc;

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_closed_session_leaves_the_others_alone, "SES-4"),
        case!(a_closed_producer_refuses_every_send, "CON-9"),
        case!(a_closed_consumer_refuses_every_receive, "RCV-2 FLT-7"),
        case!(a_closed_browser_refuses_to_go_on, "CON-9", Browsing),
        case!(a_closer_ends_a_waiting_receive, "RCV-2 FLT-7 PIT-15"),
        case!(the_first_receive_after_a_closer_yields_nothing, "RCV-2 FLT-7"),
    ];
    let rules = "CON-6 CON-9 SES-4 SES-5 ACK-6 PIT-3";
    cases.extend(each!(every_later_call_is_refused, rules, pairs(&PARENTS, &ALL_MODES)));
    cases.extend(each!(waiting_receives_end, "CON-6 SES-4 PIT-15", PARENTS));
    cases.extend(each!(a_running_listener_finishes_first, "CON-7 SES-4", PARENTS));
    let holding = pairs(&PARENTS, &HOLDING_MODES);
    cases.extend(each!(what_is_unsettled_comes_again, "CON-8 SES-5 SES-6 RED-2", holding));
    cases.extend(each!(a_consumers_messages_outlive_it, "RCV-3 PIT-13", HOLDING_MODES));
    cases
}

/// What is closed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Parent {
    Connection,
    Session,
}

pub(super) const PARENTS: [Parent; 2] = [Parent::Connection, Parent::Session];

impl Variant for Parent {
    fn with_needs(self, case: Case) -> Case {
        case
    }
}

impl Parent {
    pub(super) async fn close(self, family: &Family) -> Result<()> {
        match self {
            Self::Connection => family.connection.close().await,
            Self::Session => family.session.close().await,
        }
    }
}

pub(super) struct Family {
    connection: Arc<dyn Connection>,
    pub(super) session: Box<dyn Session>,
}

impl Family {
    pub(super) async fn open(env: &Env, mode: AckMode) -> Result<Self> {
        let connection = env.connect().await?;
        Ok(Self { session: connection.create_session(mode).await?, connection })
    }
}

async fn every_later_call_is_refused(env: Env, (parent, mode): (Parent, AckMode)) -> Checked {
    let (queue, mut family) = (env.queue_of("a b c d e").await?, Family::open(&env, mode).await?);
    let session = &family.session;
    let producer = session.create_producer(&queue).await?;
    let open = || session.create_consumer((&queue).into());
    let (mut consumer, to_listen, to_stream) = (open().await?, open().await?, open().await?);
    let browses = env.capabilities().has(Browsing);
    let browser = if browses { Some(session.create_browser(&queue).await?) } else { None };
    let held = env.expect(&mut consumer, "a b c d e").await?;
    parent.close(&family).await?;
    parent.close(&family).await?;

    if parent == Parent::Connection {
        let connection = &family.connection;
        connection.create_session(Auto).await.refused(IllegalState)?;
        connection.start().await.refused(IllegalState)?;
        connection.stop().await.refused(IllegalState)?;
    }
    check_session_is_closed(&mut *family.session, &queue).await?;
    check_producer_is_closed(&producer).await?;
    check_consumer_is_closed(&mut consumer).await?;
    Calls::of(&env, to_listen).map(drop).refused(IllegalState)?;
    to_stream.into_stream().refused(IllegalState)?;
    if let Some(mut browser) = browser {
        browser.next().await.refused(IllegalState)?;
        browser.close().await?;
    }
    check_seen(&held[0], "a")?;
    if HOLDING_MODES.contains(&mode) {
        let [a, b, c, d, e] = <[_; 5]>::try_from(held).ok().present("a delivery")?;
        a.ack().await.refused(IllegalState)?;
        b.retry().await.refused(IllegalState)?;
        c.retry_after(A_MOMENT).await.refused(IllegalState)?;
        d.dead_letter("late").await.refused(IllegalState)?;
        e.extend_deadline(A_MOMENT).await.refused(IllegalState)?;
    }
    Ok(())
}

async fn check_session_is_closed(session: &mut dyn Session, queue: &Destination) -> Checked {
    let temporary = Destination::new(DestinationKind::TemporaryQueue, "gone")?;
    session.create_producer(queue).await.refused(IllegalState)?;
    session.create_producer_with(SendOptions::new()).await.refused(IllegalState)?;
    session.create_consumer(queue.into()).await.refused(IllegalState)?;
    session.create_browser(queue).await.refused(IllegalState)?;
    session.create_temporary_queue().await.refused(IllegalState)?;
    session.create_temporary_topic().await.refused(IllegalState)?;
    session.delete_temporary(&temporary).await.refused(IllegalState)?;
    session.unsubscribe(queue.name()).await.refused(IllegalState)?;
    session.acknowledge().await.refused(IllegalState)?;
    session.recover().await.refused(IllegalState)?;
    session.commit().await.refused(IllegalState)?;
    session.rollback().await.refused(IllegalState)?;
    session.transaction().commit().await.refused(IllegalState)?;
    session.put_record(queue.name(), Bytes::new()).refused(IllegalState)?;
    session.delete_record(queue.name()).refused(IllegalState)?;
    session.records(queue.name()).await.refused(IllegalState)?;
    Ok(session.close().await?)
}

async fn check_producer_is_closed(producer: &dyn Producer) -> Checked {
    let options = || SendOptions::new().non_persistent();
    producer.send(Message::empty()).await.refused(IllegalState)?;
    producer.send_with(Message::empty(), options()).await.refused(IllegalState)?;
    producer.start_send(Message::empty()).await.refused(IllegalState)?;
    producer.start_send_with(Message::empty(), options()).await.refused(IllegalState)?;
    producer.flush().await.refused(IllegalState)?;
    Ok(producer.close().await?)
}

async fn check_consumer_is_closed(consumer: &mut dyn Consumer) -> Checked {
    consumer.receive().await.refused(IllegalState)?;
    consumer.receive_timeout(AN_HOUR).await.refused(IllegalState)?;
    consumer.try_receive().await.refused(IllegalState)?;
    consumer.receive_batch(2, AN_HOUR).await.refused(IllegalState)?;
    consumer.receive_body::<String>().await.refused(IllegalState)?;
    consumer.closer().close().await?;
    Ok(consumer.close().await?)
}

async fn a_closed_producer_refuses_every_send(env: Env) -> Checked {
    let (session, queue) = (env.session(Auto).await?, env.queue("q")?);
    let closed = session.create_producer(&queue).await?;
    closed.close().await?;
    check_producer_is_closed(&closed).await?;
    send_all(&session.create_producer(&queue).await?, "a").await?;
    env.expect_left(queue, "a").await
}

async fn a_closed_consumer_refuses_every_receive(env: Env) -> Checked {
    let queue = env.queue_of("a").await?;
    let (session, mut consumer) = env.consumer(Auto, &queue).await?;
    consumer.close().await?;
    check_consumer_is_closed(&mut consumer).await?;
    Calls::of(&env, consumer).map(drop).refused(IllegalState)?;
    env.expect_only(&mut session.create_consumer(queue.into()).await?, "a").await.map(drop)
}

async fn a_closed_browser_refuses_to_go_on(env: Env) -> Checked {
    let queue = env.queue_of("a b").await?;
    let mut browser = env.session(Auto).await?.create_browser(&queue).await?;
    browser.next().await?.present("a")?;
    browser.close().await?;
    browser.next().await.refused(IllegalState)?;
    Ok(browser.close().await?)
}

async fn a_closed_session_leaves_the_others_alone(env: Env) -> Checked {
    let (queue, family) = (env.queue_of("a b").await?, Family::open(&env, Client).await?);
    let mut other = family.connection.create_session(Client).await?;
    let mut consumer = other.create_consumer((&queue).into()).await?;
    env.expect(&mut consumer, "a").await?;
    family.session.close().await?;
    env.expect_only(&mut consumer, "b").await?;
    other.acknowledge().await?;
    other.close().await?;
    env.expect_left(queue, "").await
}

async fn waiting_receives_end(env: Env, parent: Parent) -> Checked {
    let (queue, family) = (env.queue("q")?, Family::open(&env, Individual).await?);
    let open = || family.session.create_consumer((&queue).into());
    let (mut plain, mut timed, mut batched) = (open().await?, open().await?, open().await?);
    let mut stream = open().await?.into_stream()?;
    let (mut listening, _calls) = Calls::of(&env, open().await?)?;
    let mut waiting = pin!(futures::future::try_join4(
        plain.receive(),
        timed.receive_timeout(AN_HOUR),
        batched.receive_batch(2, AN_HOUR),
        stream.try_next(),
    ));
    ensure!(poll!(&mut waiting).is_pending(), "an empty queue delivered");
    env.wait(parent.close(&family)).await??;
    let ends = env.wait(waiting).await??;
    ensure!(matches!(ends, (None, Received::Closed, None, None)), "the receives gave {ends:?}");
    Ok(env.wait(listening.finished()).await??)
}

async fn a_closer_ends_a_waiting_receive(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (_session, mut consumer) = env.consumer(Auto, &queue).await?;
    let closer = consumer.closer();
    let mut waiting = consumer.receive_timeout(AN_HOUR);
    ensure!(poll!(&mut waiting).is_pending(), "an empty queue delivered");
    env.wait(tokio::spawn(async move { closer.close().await })).await???;
    env.send(&queue, "a").await?;
    let end = env.wait(waiting).await??;
    ensure!(matches!(end, Received::Closed), "the receive gave {end:?}");
    check_consumer_is_closed(&mut consumer).await?;
    env.expect_left(queue, "a").await
}

async fn the_first_receive_after_a_closer_yields_nothing(env: Env) -> Checked {
    let (_session, mut consumer) = env.consumer(Auto, env.queue_of("a").await?).await?;
    consumer.closer().close().await?;
    ensure!(consumer.receive().await?.is_none(), "a closed consumer delivered");
    check_consumer_is_closed(&mut consumer).await
}

async fn a_running_listener_finishes_first(env: Env, parent: Parent) -> Checked {
    let (queue, out) = (env.queue_of("a b").await?, env.queue("out")?);
    let family = Family::open(&env, Auto).await?;
    let consumer = family.session.create_consumer((&queue).into()).await?;
    let (_listening, mut calls) = Calls::of(&env, consumer)?;
    let call = calls.next("a").await?;

    let (mut closing, to) = (pin!(parent.close(&family)), out.clone());
    ensure!(poll!(&mut closing).is_pending(), "close did not wait for the listener");
    call.inside(async move |context| context.send(&to, Message::text("late")).await).await??;
    ensure!(poll!(&mut closing).is_pending(), "close did not wait for the listener");
    call.succeed();
    env.wait(closing).await??;
    env.expect_left(queue, "b").await?;
    env.expect_left(out, "late").await
}

async fn what_is_unsettled_comes_again(env: Env, (parent, mode): (Parent, AckMode)) -> Checked {
    let (queue, out) = (env.queue_of("a b c").await?, env.queue("out")?);
    let family = Family::open(&env, mode).await?;
    let mut consumer = family.session.create_consumer((&queue).into()).await?;
    let _held = env.expect(&mut consumer, "a b").await?;
    send_all(&family.session.create_producer(&out).await?, "sent").await?;
    parent.close(&family).await?;
    env.expect_left(queue, "a#2 b#2 c").await?;
    env.expect_left(out, if mode == Transacted { "" } else { "sent" }).await
}

async fn a_consumers_messages_outlive_it(env: Env, mode: AckMode) -> Checked {
    let queue = env.queue_of("a b").await?;
    let (mut session, mut consumer) = env.consumer(mode, &queue).await?;
    let held = env.expect(&mut consumer, "a").await?;
    consumer.close().await?;
    env.expect_left(&queue, "b").await?;
    give_back(&mut *session).await?;
    drop(held);

    let mut consumer = session.create_consumer((&queue).into()).await?;
    let held = env.expect(&mut consumer, "a#2").await?;
    consumer.close().await?;
    settle(&mut *session, held).await?;
    session.close().await?;
    env.expect_left(queue, "").await
}
