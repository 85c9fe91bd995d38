//! Messages that are sent again and again.

use std::time::SystemTime;

use jms_core::property_names::SCHEDULE;

use super::kit::*;

const STEP: u64 = A_MOMENT.as_millis() as u64;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_cron_line_fires_on_its_second, "SCH-1"),
        case!(putting_it_again_changes_nothing, "SCH-2"),
        case!(a_removed_schedule_sends_no_more, "SCH-2"),
        case!(a_schedule_needs_a_name_and_a_lasting_destination, "SCH-2", TemporaryDestinations),
        case!(changes_wait_for_the_commit, "SCH-2", Transactions),
    ];
    let holders = [Holder::Queue, Holder::Plain];
    cases.extend(each!(each_occurrence_is_sent_once_for_all_who_put_it, "SCH-1", holders));
    let endings = Ending::OF_THE_PROVIDER;
    cases.extend(each!(no_occurrence_is_lost_or_doubled_by_an_ending, "SCH-1 SCH-3", endings));
    cases.extend(each!(a_schedule_outlives_the_provider, "SCH-2 SCH-3", endings));
    cases.into_iter().map(|case| case.needing(Schedules)).collect()
}

fn every(env: &Env, interval: Duration, to: &Destination) -> Result<Schedule> {
    Ok(Schedule::new(env.schedule_name("s"), Recurrence::every(interval)?, to, Message::text("a")))
}

/// The case's schedule, if it is stored.
async fn stored(env: &Env) -> Result<Option<StoredSchedule>> {
    let all = env.session(Auto).await?.schedules().await?;
    Ok(all.into_iter().find(|one| one.schedule.name == env.name("s")))
}

/// The scheduled time of the next message.
async fn occurrence(env: &Env, consumer: &mut dyn Consumer) -> Checked<u64> {
    let message = env.next(consumer).await?;
    ensure_eq!(message.property::<String>(SCHEDULE)?, Some(env.name("s")));
    let time = message.scheduled_time().present("the scheduled time")?;
    let millis = u64::try_from(time.duration_since(SystemTime::UNIX_EPOCH)?.as_millis())?;
    ensure!(millis <= now(), "an occurrence came before its time");
    Ok(millis)
}

async fn each_occurrence_is_sent_once_for_all_who_put_it(env: Env, holder: Holder) -> Checked {
    let source = holder.source(&env)?;
    let (_session, mut consumer) = env.subscriber(Auto, &source).await?;
    let schedule = every(&env, A_MOMENT, source.destination())?.catch_up(CatchUp::All);
    let put = async || env.session(Auto).await?.put_schedule(schedule.clone()).await;
    futures::try_join!(put(), put(), put())?;
    let first = occurrence(&env, &mut consumer).await?;
    for number in 1..6 {
        put().await?;
        ensure_eq!(occurrence(&env, &mut consumer).await?, first + number * STEP);
    }
    Ok(())
}

async fn a_cron_line_fires_on_its_second(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (session, mut consumer) = env.consumer(Auto, &queue).await?;
    let each_second = Recurrence::cron("* * * * * *", "Asia/Kathmandu")?;
    let schedule = Schedule::new(env.schedule_name("s"), each_second, &queue, Message::text("a"));
    let before = now();
    session.put_schedule(schedule).await?;
    let time = occurrence(&env, &mut consumer).await?;
    ensure!(time >= before && time % 1000 == 0, "put at {before}, it fired for {time}");
    Ok(())
}

async fn putting_it_again_changes_nothing(env: Env) -> Checked {
    let (session, queue) = (env.session(Auto).await?, env.queue("q")?);
    let mut schedule = every(&env, AN_HOUR, &queue)?;
    session.put_schedule(schedule.clone()).await?;
    let first = stored(&env).await?.present("the schedule")?;
    ensure_eq!(first.schedule, schedule);
    tokio::time::sleep(A_MOMENT).await;
    session.put_schedule(schedule.clone()).await?;
    ensure_eq!(stored(&env).await?.as_ref(), Some(&first));

    schedule.message = Message::text("b");
    session.put_schedule(schedule.clone()).await?;
    ensure_eq!(stored(&env).await?, Some(StoredSchedule::new(schedule, first.next)));
    session.put_schedule(every(&env, 3 * AN_HOUR, &queue)?).await?;
    let next = stored(&env).await?.present("the schedule")?.next;
    ensure!(next > first.next, "a new recurrence kept the old one's next time");
    env.expect_left(queue, "").await
}

async fn a_removed_schedule_sends_no_more(env: Env) -> Checked {
    let queue = env.queue("q")?;
    let (session, mut consumer) = env.consumer(Auto, &queue).await?;
    session.put_schedule(every(&env, A_MOMENT, &queue)?).await?;
    occurrence(&env, &mut consumer).await?;
    ensure_eq!(session.remove_schedule(&env.name("s")).await?, true);
    ensure_eq!(session.remove_schedule(&env.name("s")).await?, false);
    ensure_eq!(stored(&env).await?, None);
    env.send(&queue, "end").await?;
    env.until_end(&mut consumer).await?;
    tokio::time::sleep(3 * A_MOMENT).await;
    env.expect_only(&mut consumer, "").await.map(drop)
}

async fn a_schedule_needs_a_name_and_a_lasting_destination(env: Env) -> Checked {
    let session = env.session(Auto).await?;
    for to in [session.create_temporary_queue().await?, env.topic("*")?] {
        session.put_schedule(every(&env, AN_HOUR, &to)?).await.refused(InvalidDestination)?;
    }
    let mut nameless = every(&env, AN_HOUR, &env.queue("q")?)?;
    nameless.name.clear();
    session.put_schedule(nameless).await.refused(InvalidArgument).map(drop)
}

async fn changes_wait_for_the_commit(env: Env) -> Checked {
    let mut session = env.session(Transacted).await?;
    let schedule = every(&env, AN_HOUR, &env.queue("q")?)?;
    session.put_schedule(schedule.clone()).await?;
    session.rollback().await?;
    session.put_schedule(schedule.clone()).await?;
    ensure_eq!(stored(&env).await?, None);
    session.commit().await?;

    ensure_eq!(session.remove_schedule(&schedule.name).await?, true);
    session.rollback().await?;
    ensure_eq!(session.remove_schedule(&schedule.name).await?, true);
    stored(&env).await?.present("the schedule")?;
    session.commit().await?;
    ensure_eq!(stored(&env).await?, None);
    Ok(())
}

async fn no_occurrence_is_lost_or_doubled_by_an_ending(env: Env, ending: Ending) -> Checked {
    let queue = env.queue("q")?;
    let schedule = every(&env, A_MOMENT, &queue)?.catch_up(CatchUp::All);
    env.session(Auto).await?.put_schedule(schedule).await?;
    for _ in 0..2 {
        tokio::time::sleep(2 * A_MOMENT).await;
        ending.happen(&env).await?;
    }
    let (_session, mut consumer) = env.consumer(Auto, &queue).await?;
    let (end, mut time) = (now() + STEP, occurrence(&env, &mut consumer).await?);
    while time < end {
        time += STEP;
        ensure_eq!(occurrence(&env, &mut consumer).await?, time);
    }
    Ok(())
}

async fn a_schedule_outlives_the_provider(env: Env, ending: Ending) -> Checked {
    let (session, topic) = (env.session(Auto).await?, env.topic("t")?);
    let yearly = Recurrence::cron("30 2 29 2 *", "Europe/Berlin")?;
    let message = Message::text("a").with_property("region", "eu")?;
    let schedule = Schedule::new(env.schedule_name("s"), yearly, &topic, message);
    session.put_schedule(schedule.catch_up(CatchUp::None)).await?;
    let before = stored(&env).await?.present("the schedule")?;
    ending.happen(&env).await?;
    ensure_eq!(stored(&env).await?, Some(before));

    env.session(Auto).await?.remove_schedule(&env.name("s")).await?;
    ending.happen(&env).await?;
    ensure_eq!(stored(&env).await?, None);
    Ok(())
}
