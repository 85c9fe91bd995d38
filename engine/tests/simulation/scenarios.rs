//! Runs with a script, for promises that chance would seldom put to the test.

use jms_core::Result;
use jms_core::backend::Outcome;
use jms_engine::SyncMode;

use crate::coverage::Event;
use crate::plan::MAX_DELIVERIES;
use crate::queues::{Filter, Queue, Target};
use crate::run::Run;

const QUEUE: Target = Target::Queue(Queue::Open);

/// Replays one workload for each of its disk operations, and crashes there.
pub(crate) fn crash_at_every_operation(run: &mut Run) -> Result<()> {
    let seed = run.world.dice.below(u32::MAX.into());
    for operation in 0.. {
        for end in [Run::kill, Run::lose_power] {
            let coverage = std::mem::take(&mut run.world.coverage);
            *run = Run::new(seed, run.world.trace.is_some());
            (run.world.coverage, run.world.plan.sync) = (coverage, SyncMode::Always);
            run.world.plan.options.segment_bytes = 2 << 10;
            run.open()?;
            let crashed = run.crashes_within(operation, |run| {
                // An old message among much garbage makes compaction copy.
                assert!(run.try_send(QUEUE)?);
                churn(run, 12, |_| ())?;
                run.be_busy(70)?;
                run.close()?;
                run.open()?;
                run.be_busy(30)?;
                run.close()
            });
            if !crashed {
                return Ok(());
            }
            run.disk.reseed(operation);
            end(run);
            run.recover()?;
            run.be_busy(10)?;
            run.close()?;
        }
    }
    Ok(())
}

/// Fills the disk, reopens it while it is full, and empties it one acknowledgement at a time.
pub(crate) fn full_disk(run: &mut Run) -> Result<()> {
    let world = &mut run.world;
    world.plan.capacity = Some(world.plan.small_disk(&mut world.dice));
    world.plan.quota_bytes = None;
    run.open()?;
    for _ in 0..2 {
        run.world.attach(0, Queue::Narrow, Filter::All);
        let refusals = run.world.coverage.of(Event::RefusedByFullDisk);
        loop {
            // In bursts, which leave little padding for compaction to win back.
            for _ in 0..8 {
                let target = run.world.dice.pick(&[QUEUE, Target::News]);
                run.world.send_plain(target);
            }
            if !run.try_send(QUEUE)? {
                break;
            }
        }
        assert!(run.world.coverage.of(Event::RefusedByFullDisk) > refusals);
        match run.world.dice.below(3) {
            0 => run.close()?,
            _ => run.crash(),
        }
        run.recover()?;

        // This leaves garbage among the queue's messages, so that compaction has to copy them.
        let operations = run.world.dice.below(120);
        run.crashes_within(operations, |run| {
            let consumer = run.world.attach(0, Queue::Narrow, Filter::All);
            while run.consume_one(consumer)?.is_some() {
                run.try_send(QUEUE)?;
            }
            Ok(())
        });
        run.crash();
        run.recover()?;

        let consumer = run.world.attach(0, Queue::Open, Filter::All);
        for _ in 0..run.world.dice.below(100) {
            run.consume_one(consumer)?;
        }
        let operations = run.world.dice.below(200);
        run.crashes_within(operations, Run::drain);
        run.crash();
        run.recover()?;
        run.drain()?;
        run.world.replace_session(0);
    }
    Ok(())
}

/// Consumers empty a full disk while the journal writer compacts it for a send, and then all is quiet.
pub(crate) fn drained_during_compaction(run: &mut Run) -> Result<()> {
    let world = &mut run.world;
    world.plan.capacity = Some(world.plan.small_disk(&mut world.dice));
    (world.plan.quota_bytes, world.plan.longest_body) = (None, 3000);
    run.open()?;
    while run.try_send(QUEUE)? {}
    let consumer = run.world.attach(0, Queue::Open, Filter::All);
    let mut held = Vec::new();
    while let Some(holding) = run.take_one(consumer)? {
        held.push(holding);
    }
    // Enough to be worth a compaction, and too little for the send.
    let large = held.len() * 500;
    run.world.sessions[0].held = held.split_off(held.len() / 5);
    run.world.settle(0, &held, Outcome::Acknowledge, false);
    run.world.send_large(QUEUE, large);
    run.world.plan.interleaving = 40;
    run.world.meanwhile = Some(|world| {
        let held = std::mem::take(&mut world.sessions[0].held);
        world.settle(0, &held, Outcome::Acknowledge, false);
    });
    run.catch_up()?;
    run.world.meanwhile = None;
    if run.world.model.copies.is_empty() {
        let send = run.world.send_large(QUEUE, large);
        run.come_to_rest()?;
        assert!(run.world.model.is_confirmed(send), "an empty store is too full for a send");
    }
    run.drain()
}

/// One message kills its consumer's process each time that it is handed over.
pub(crate) fn poison_message(run: &mut Run) -> Result<()> {
    (run.world.plan.capacity, run.world.plan.quota_bytes) = (None, None);
    run.open()?;
    let sent: Vec<_> = (0..5).map(|_| run.world.send_plain(QUEUE)).collect();
    run.catch_up()?;
    let poison = (Queue::Open, run.world.dice.pick(&sent));
    let (mut crashes, mut consumed) = (0, 0);
    let mut consumer = run.world.attach(0, Queue::Open, Filter::All);
    while let Some(holding) = run.take_one(consumer)? {
        if holding.key != poison {
            run.world.settle(0, &[holding], Outcome::Acknowledge, false);
            run.catch_up()?;
            consumed += 1;
            continue;
        }
        crashes += 1;
        assert!(crashes <= MAX_DELIVERIES + 1, "the message is never dead-lettered");
        // Other traffic, so that the count has compaction to survive too.
        let messages = run.world.dice.below(40);
        churn(run, messages, |_| ())?;
        run.crash();
        run.recover()?;
        consumer = run.world.attach(0, Queue::Open, Filter::All);
    }
    assert_eq!((crashes, consumed), (MAX_DELIVERIES + 1, sent.len() - 1));
    run.catch_up()?;
    let undertaker = run.world.attach(0, Queue::Dead, Filter::All);
    assert_eq!(run.consume_one(undertaker)?, Some(poison));
    Ok(())
}

/// An idle subscription holds one old message while many segments of others come and go.
pub(crate) fn idle_subscription(run: &mut Run) -> Result<()> {
    (run.world.plan.capacity, run.world.plan.quota_bytes) = (None, None);
    run.open()?;
    let idle = run.world.attach(0, Queue::Narrow, Filter::All);
    run.world.detach(idle.id);
    assert!(run.try_send(Target::News)?);

    let plan = &run.world.plan;
    // Twice the live data and a segment, the segment being filled, and what is allocated ahead.
    let live = 2 * (plan.longest_body + 1024);
    let bound = 2 * live + 4 * plan.options.segment_bytes + 3 * plan.options.largest_allocation;
    churn(run, 400, |run| {
        let sizes = run.segments().into_iter().map(|name| run.disk.contents(&name).unwrap().len());
        let bytes = sizes.sum::<usize>() as u64;
        assert!(bytes <= bound, "the journal has {bytes} bytes, for {live} that are live");
    })?;
    run.crash();
    run.recover()?;
    let woken = run.world.attach(0, Queue::Narrow, Filter::All);
    assert_eq!(run.consume_one(woken)?, Some((Queue::Narrow, 0)));
    Ok(())
}

/// A consumer acknowledges a message of a subscription whose replacement is not yet safe.
pub(crate) fn acknowledged_after_replacement(run: &mut Run) -> Result<()> {
    run.open()?;
    let consumer = run.world.attach(0, Queue::Narrow, Filter::All);
    assert!(run.try_send(Target::News)?);
    let holding = run.take_one(consumer)?.unwrap();
    run.world.detach(consumer.id);
    run.world.attach(1, Queue::Narrow, Filter::Red);
    if run.world.dice.one_in(2) {
        run.world.settle(0, &[holding], Outcome::Acknowledge, false);
    } else {
        run.world.sessions[0].held.push(holding);
        let change = run.world.model.begin();
        run.world.commit(0, change, Vec::new(), Vec::new());
    }
    run.crash();
    run.open()
}

/// A message is sent to a topic whose only subscription has ended, but not yet safely.
pub(crate) fn sent_after_unsubscribing(run: &mut Run) -> Result<()> {
    run.open()?;
    let consumer = run.world.attach(0, Queue::Narrow, Filter::All);
    run.world.detach(consumer.id);
    run.catch_up()?;
    run.world.unsubscribe(Queue::Narrow);
    run.world.send_plain(Target::News);
    run.crash();
    run.open()
}

/// Passes messages through a queue of their own, one at a time.
fn churn(run: &mut Run, messages: u64, check: impl Fn(&Run)) -> Result<()> {
    let consumer = run.world.attach(1, Queue::Bounded, Filter::All);
    for _ in 0..messages {
        assert!(run.try_send(Target::Queue(Queue::Bounded))?);
        assert!(run.consume_one(consumer)?.is_some());
        check(run);
    }
    Ok(())
}
