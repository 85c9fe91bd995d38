//! Message groups.

use jms_core::property_names::GROUP_SEQ;

use super::kit::*;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(the_id_and_the_number_are_carried, "GRP-1 DEC-14"),
        case!(a_group_moves_only_when_its_messages_are_settled, "DEC-13 ORD-2"),
        case!(a_retry_holds_its_group_in_order, "DEC-13 PIT-12", RedeliveryControl),
        case!(a_retry_holds_up_no_other_group, "DEC-13 PIT-12", RedeliveryControl),
        case!(a_rollback_keeps_a_group_in_order, "DEC-13 ORD-2", Transactions),
    ];
    cases.extend(each!(a_group_stays_on_one_consumer, "GRP-2 DEC-13", Holder::COMPETED_FOR));
    cases.extend(each!(busy_consumers_never_split_a_group, "GRP-2 DEC-13", Holder::COMPETED_FOR));
    cases.into_iter().map(|case| case.needing(MessageGroups)).collect()
}

/// Each word's first letter is its group.
pub(super) async fn send_grouped(env: &Env, to: &Destination, list: &str) -> Result<()> {
    let producer = env.producer(SendOptions::new().to(to)).await?;
    for text in list.split_whitespace() {
        producer.send(Message::text(text).with_group(&text[..1])).await?;
    }
    Ok(())
}

async fn the_id_and_the_number_are_carried(env: Env) -> Checked {
    let received =
        env.round_trip(Message::empty().with_group("g").with_property(GROUP_SEQ, 3)?).await?;
    ensure_eq!(received.group(), Some("g"));
    ensure_eq!(received.property(GROUP_SEQ)?, Some(PropertyValue::Int(3)));
    Ok(())
}

async fn a_group_stays_on_one_consumer(env: Env, holder: Holder) -> Checked {
    let source = holder.source(&env)?;
    let (_one, mut first) = env.consumer(Auto, source.clone()).await?;
    let (_two, mut second) = env.consumer(Auto, source.clone()).await?;
    send_grouped(&env, source.destination(), "a1 a2 b1 a3 b2").await?;
    env.expect(&mut first, "a1").await?;
    env.expect_only(&mut second, "b1 b2").await?;
    send_grouped(&env, source.destination(), "b3 a4").await?;
    env.expect_only(&mut first, "a2 a3 a4").await?;
    first.close().await?;
    send_grouped(&env, source.destination(), "a5").await?;
    env.expect_only(&mut second, "b3 a5").await.map(drop)
}

async fn a_group_moves_only_when_its_messages_are_settled(env: Env) -> Checked {
    let queue = env.queue("q")?;
    send_grouped(&env, &queue, "a1 a2 a3").await?;
    let (session, mut first) = env.consumer(Client, &queue).await?;
    let (_other, mut second) = env.consumer(Auto, &queue).await?;
    env.expect(&mut first, "a1").await?;
    first.close().await?;
    env.expect_only(&mut second, "").await?;
    let mut waiting = second.receive();
    ensure!(poll!(&mut waiting).is_pending(), "a group is on two consumers");
    session.close().await?;
    check_seen(env.wait(waiting).await??.present("a1")?.message(), "a1#2")?;
    env.expect_only(&mut second, "a2 a3").await.map(drop)
}

async fn a_retry_holds_its_group_in_order(env: Env) -> Checked {
    let queue = env.queue("q")?;
    send_grouped(&env, &queue, "a1 a2").await?;
    let source = Source::from(queue).redelivery(RedeliveryPolicy::new().keep_order(false));
    let (_session, mut consumer) = env.consumer(Client, source).await?;
    env.expect_one(&mut consumer, "a1").await?.retry_after(A_MOMENT).await?;
    env.expect_only(&mut consumer, "a1#2 a2").await.map(drop)
}

async fn a_retry_holds_up_no_other_group(env: Env) -> Checked {
    // On a subscription, which takes the waiting messages with it when it ends.
    let source = Holder::Plain.source(&env)?;
    let (_session, mut consumer) = env.subscriber(Individual, &source).await?;
    send_grouped(&env, source.destination(), "a1 a2 b1 a3 c1 b2").await?;
    env.expect_one(&mut consumer, "a1").await?.retry_after(AN_HOUR).await?;
    env.expect_one(&mut consumer, "b1").await?.retry_after(A_MOMENT).await?;
    let mut seen = Vec::new();
    for _ in 0..3 {
        let delivery = env.next(&mut consumer).await?;
        seen.push(delivery.text()?.to_owned());
        delivery.ack().await?;
    }
    seen.retain(|text| text != "c1");
    ensure_eq!(seen, ["b1", "b2"]);
    env.send(source.destination(), "ungrouped").await?;
    env.expect_only(&mut consumer, "ungrouped").await.map(drop)
}

async fn a_rollback_keeps_a_group_in_order(env: Env) -> Checked {
    let queue = env.queue("q")?;
    send_grouped(&env, &queue, "a1 a2 a3 b1").await?;
    let (mut session, mut first) = env.consumer(Transacted, &queue).await?;
    env.expect(&mut first, "a1 a2").await?;
    session.rollback().await?;
    env.expect_left(&queue, "b1").await?;
    env.expect_only(&mut first, "a1#2 a2#2 a3").await.map(drop)
}

async fn busy_consumers_never_split_a_group(env: Env, holder: Holder) -> Checked {
    let (source, groups) = (holder.source(&env)?, ["a", "b", "c", "d"]);
    let mut consumers =
        [env.consumer(Auto, source.clone()).await?, env.consumer(Auto, source.clone()).await?];
    let sent: Vec<_> =
        (0..5).flat_map(|number| groups.map(|group| format!("{group}{number}"))).collect();
    send_grouped(&env, source.destination(), &sent.join(" ")).await?;
    let mut seen = Vec::new();
    while seen.len() < sent.len() {
        let [(_, first), (_, second)] = &mut consumers;
        let either = async {
            tokio::select! { one = first.receive() => (0, one), one = second.receive() => (1, one) }
        };
        let (consumer, received) = env.wait(either).await?;
        seen.push((consumer, received?.present("a message")?.text()?.to_owned()));
    }
    for group in groups {
        let own: Vec<_> = seen.iter().filter(|(_, text)| text.starts_with(group)).collect();
        ensure!(own.len() == 5 && own.is_sorted() && own[0].0 == own[4].0, "{seen:?}");
    }
    Ok(())
}
