//! What once-only delivery across a network stands on: duplicate detection, keyed records and
//! forwarding.

use super::kit::*;
use super::transactions::Mover;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_key_is_remembered_for_each_destination, "EXT-1", DuplicateDetection),
        case!(a_key_is_forgotten_after_its_window, "EXT-1", DuplicateDetection),
        case!(a_sequence_can_fill_its_gaps, "EXT-1", DuplicateDetection),
        case!(only_a_commit_makes_a_send_a_repeat, "EXT-1", DuplicateDetection, Transactions),
        case!(many_records_are_read_by_prefix_in_order, "EXT-2", KeyedRecords, Transactions),
        case!(forwarding_keeps_the_id_and_the_timestamp, "EXT-3", Forwarding),
    ];
    let endings = [Ending::Close, Ending::Cut, Ending::Restart, Ending::Crash];
    cases.extend(each!(a_repeat_is_still_dropped, "EXT-1 REL-3", endings, DuplicateDetection));
    cases.extend(each!(
        records_commit_with_messages,
        "EXT-2 TX-3",
        endings,
        KeyedRecords,
        Transactions
    ));
    cases
}

/// Long enough for any case, and short, since a key cannot be removed.
fn keyed(env: &Env) -> SendOptions {
    SendOptions::new().dedup_key(env.name("key"), env.patience() * 4)
}

async fn is_repeat(producer: &dyn Producer, text: &str, options: SendOptions) -> Result<bool> {
    Ok(producer.send_with(Message::text(text), options).await?.is_duplicate())
}

async fn a_key_is_remembered_for_each_destination(env: Env) -> Checked {
    for queue in [env.queue("first")?, env.queue("second")?] {
        let producer = env.producer(SendOptions::new().to(&queue)).await?;
        ensure_eq!(is_repeat(&producer, "a", keyed(&env)).await?, false);
        env.expect_left(&queue, "a").await?;
        ensure_eq!(is_repeat(&producer, "again", keyed(&env)).await?, true);
        env.expect_left(queue, "").await?;
    }
    Ok(())
}

async fn a_key_is_forgotten_after_its_window(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let producer = env.producer(SendOptions::new().to(&queue)).await?;
    let brief = SendOptions::new().dedup_key(env.name("key"), A_MOMENT);
    producer.send_with(Message::text("a"), brief.clone()).await?;
    tokio::time::sleep(2 * A_MOMENT).await;
    ensure_eq!(is_repeat(&producer, "b", brief).await?, false);
    env.expect_left(queue, "a b").await
}

async fn a_sequence_can_fill_its_gaps(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let producer = env.producer(SendOptions::new().to(&queue)).await?;
    for (number, repeats) in
        [(1, false), (4, false), (1, true), (2, false), (2, true), (4, true), (3, false)]
    {
        let options = SendOptions::new().dedup_sequence(env.name("stream"), number);
        ensure_eq!(is_repeat(&producer, &number.to_string(), options).await?, repeats);
    }
    env.expect_left(queue, "1 4 2 3").await
}

async fn only_a_commit_makes_a_send_a_repeat(env: Env) -> Checked {
    let mut mover = Mover::of(&env, "").await?;
    mover.producer.send_with(Message::text("discarded"), keyed(&env)).await?;
    mover.session.rollback().await?;
    for round in ["a again", "again"] {
        for text in round.split(' ') {
            mover.producer.send_with(Message::text(text), keyed(&env)).await?;
        }
        send_all(&mover.producer, "plain").await?;
        mover.session.commit().await?;
    }
    mover.leaves(&env, "", "a plain plain").await
}

async fn a_repeat_is_still_dropped(env: Env, ending: Ending) -> Checked {
    let queue = env.queue("q")?;
    let numbered = SendOptions::new().dedup_sequence(env.name("stream"), 7);
    for (repeats, expected) in [(false, "a b"), (true, "")] {
        let producer = env.producer(SendOptions::new().to(&queue)).await?;
        ensure_eq!(is_repeat(&producer, "a", keyed(&env)).await?, repeats);
        ensure_eq!(is_repeat(&producer, "b", numbered.clone()).await?, repeats);
        env.expect_left(&queue, expected).await?;
        ending.happen(&env).await?;
    }
    Ok(())
}

async fn records_commit_with_messages(env: Env, ending: Ending) -> Checked {
    let [kept, deleted, open] = ["r.kept", "r.deleted", "r.open"].map(|key| env.record_key(key));
    let mut mover = Mover::of(&env, "a b").await?;
    mover.session.put_record(&kept, "old".into())?;
    mover.session.put_record(&deleted, "old".into())?;
    mover.session.commit().await?;
    mover.work(&env, "a", "x").await?;
    mover.session.put_record(&kept, "new".into())?;
    mover.session.delete_record(&deleted)?;
    mover.session.commit().await?;
    mover.work(&env, "b", "y").await?;
    mover.session.put_record(&open, "new".into())?;
    mover.session.delete_record(&kept)?;

    let expected = [(kept, Bytes::from("new"))];
    ensure_eq!(mover.session.records(&env.name("r.")).await?, expected);
    ending.happen(&env).await?;
    ensure_eq!(env.session(Auto).await?.records(&env.name("r.")).await?, expected);
    env.expect_left(&mover.from, "b+").await?;
    env.expect_left(&mover.to, "x?").await
}

async fn many_records_are_read_by_prefix_in_order(env: Env) -> Checked {
    let mut session = env.session(Transacted).await?;
    let keys: Vec<_> = (0..1500).map(|n| env.record_key(&format!("b.{n:04}"))).collect();
    for key in keys.iter().rev().chain(&["a", "b", "c"].map(|label| env.record_key(label))) {
        session.put_record(key, Bytes::new())?;
    }
    session.commit().await?;
    let found = session.records(&env.name("b.")).await?;
    ensure!(found.iter().map(|(key, _)| key).eq(&keys), "{} records, or unsorted", found.len());
    Ok(())
}

async fn forwarding_keeps_the_id_and_the_timestamp(env: Env) -> Checked {
    let (original, queue) = (env.round_trip(Message::text("a")).await?, env.queue("q")?);
    sleep_past(original.headers().timestamp).await;
    let (session, mut consumer) = env.consumer(Auto, &queue).await?;
    let options = SendOptions::new().forward(original.headers());
    session.create_producer(&queue).await?.send_with(original.to_message(), options).await?;
    let mut expected = original.headers().clone();
    expected.destination = queue;
    ensure_eq!(env.expect_one(&mut consumer, "a").await?.headers(), &expected);
    Ok(())
}
