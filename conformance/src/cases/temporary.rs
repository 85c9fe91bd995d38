//! Temporary queues and topics.

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_reply_finds_its_way_back, "HDR-9 TMP-2"),
        case!(a_topic_takes_no_durable_subscription, "TMP-4", DurableSubscriptions),
    ];
    let kinds = [Holder::Queue, Holder::Plain];
    cases.extend(each!(each_is_unique_and_outlives_its_session, "TMP-1", kinds));
    cases.extend(each!(only_its_connection_consumes, "TMP-2", kinds));
    cases.extend(each!(it_is_deleted_once_it_has_no_consumer, "TMP-3 ERR-3", kinds));
    cases.extend(each!(it_ends_with_its_connection, "TMP-3 ERR-3", kinds));
    cases.into_iter().map(|case| case.needing(TemporaryDestinations)).collect()
}

async fn create(session: &dyn Session, kind: Holder) -> Result<Destination> {
    match kind {
        Holder::Queue => session.create_temporary_queue().await,
        _ => session.create_temporary_topic().await,
    }
}

async fn each_is_unique_and_outlives_its_session(env: Env, kind: Holder) -> Checked {
    let connection = env.connect().await?;
    let maker = connection.create_session(Auto).await?;
    let (first, second) = (create(&*maker, kind).await?, create(&*maker, kind).await?);
    let foreign = create(&*env.session(Auto).await?, kind).await?;
    ensure!(first != second && first != foreign, "{first} was handed out twice");
    ensure_eq!((first.is_temporary(), first.is_queue()), (true, kind == Holder::Queue));
    maker.close().await?;
    let mut consumer =
        connection.create_session(Auto).await?.create_consumer((&first).into()).await?;
    env.send(&second, "other").await?;
    env.send(&first, "a").await?;
    env.expect_only(&mut consumer, "a").await.map(drop)
}

async fn only_its_connection_consumes(env: Env, kind: Holder) -> Checked {
    let (owner, stranger) = (env.session(Auto).await?, env.session(Auto).await?);
    let temporary = create(&*owner, kind).await?;
    stranger.create_consumer((&temporary).into()).await.refused(InvalidDestination)?;
    stranger.delete_temporary(&temporary).await.refused(InvalidDestination)?;
    let mut consumer = owner.create_consumer((&temporary).into()).await?;
    send_all(&stranger.create_producer(&temporary).await?, "a").await?;
    env.expect_only(&mut consumer, "a").await.map(drop)
}

async fn it_is_deleted_once_it_has_no_consumer(env: Env, kind: Holder) -> Checked {
    let session = env.session(Auto).await?;
    let temporary = create(&*session, kind).await?;
    let mut consumer = session.create_consumer((&temporary).into()).await?;
    env.send(&temporary, "unread").await?;
    session.delete_temporary(&temporary).await.refused(IllegalState)?;
    consumer.close().await?;
    session.delete_temporary(&temporary).await?;
    env.send(&temporary, "a").await.refused(InvalidDestination)?;
    session.create_consumer(temporary.into()).await.refused(InvalidDestination)?;
    session.delete_temporary(&env.queue("lasting")?).await.refused(InvalidDestination).map(drop)
}

async fn it_ends_with_its_connection(env: Env, kind: Holder) -> Checked {
    let connection = env.connect().await?;
    let temporary = create(&*connection.create_session(Auto).await?, kind).await?;
    let producer = env.producer(SendOptions::new().to(&temporary)).await?;
    producer.send(Message::empty()).await?;
    connection.close().await?;
    producer.send(Message::empty()).await.refused(InvalidDestination).map(drop)
}

async fn a_reply_finds_its_way_back(env: Env) -> Checked {
    let session = env.session(Auto).await?;
    let replies = session.create_temporary_queue().await?;
    let request = env.round_trip(Message::empty().with_reply_to(replies.clone())).await?;
    env.send(request.reply_to().present("the reply-to")?, "answer").await?;
    env.expect_only(&mut session.create_consumer(replies.into()).await?, "answer").await.map(drop)
}

async fn a_topic_takes_no_durable_subscription(env: Env) -> Checked {
    let session = env.connect_as("client").await?.create_session(Auto).await?;
    let durable = Subscription::Durable { name: env.subscription_name("s"), no_local: false };
    let source = Source::subscription(&session.create_temporary_topic().await?, durable);
    session.create_consumer(source).await.refused(InvalidDestination).map(drop)
}
