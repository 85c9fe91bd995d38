//! Scripted runs in which a peer closes while a send is still on its way to the disk.

use jms_core::backend::Outcome;
use jms_core::{Priority, Subscription};

use super::applications::topic;
use super::client::{Client, when_open};
use super::host::{LINGER, Layout, PEER_TIMEOUT};
use super::model::envelope;
use super::world::{Simulation, World};
use crate::dispatcher::Dispatcher;
use crate::time::SECOND;

const SMALL: usize = 10;
/// More than the journal has allocated, so the send is admitted only after its next round.
const LARGE: usize = 20 << 10;

/// How many messages came from each run of the sender.
async fn deliveries_around_a_close(world: World, size: usize, journal_delay: u64) -> [usize; 2] {
    let sender = Client::connect(&world, 0, None).await.unwrap();
    let subscriber = Client::connect(&world, 1, Some("c")).await.unwrap();
    let durable = Subscription::Durable { name: "s".into(), no_local: false };
    subscriber.attach(&topic(), Some(durable)).await.unwrap();
    let drain = async || {
        let mut count = 0;
        while let offers = subscriber.receive(1, Some(PEER_TIMEOUT)).await.unwrap().0
            && !offers.is_empty()
        {
            subscriber.settle(&offers, Outcome::Acknowledge).await.unwrap();
            count += 1;
        }
        count
    };
    sender.send(envelope(0, &topic(), Priority::DEFAULT, true, SMALL)).await.unwrap();
    assert_eq!(drain().await, 1);

    let now = world.now();
    world.get().hosts[0].process.as_mut().unwrap().journal_runs_at = Some(now + journal_delay);
    // The owner then reads a goodbye together with whatever follows it.
    world.get().hosts[1].paused_until = now + journal_delay + LINGER / 10;
    let sent = sender.send(envelope(1, &topic(), Priority::DEFAULT, true, size));
    world.get().hosts[0].step(now, Dispatcher::close);
    let stay_down = async {
        sent.await.unwrap();
        while world.get().hosts[0].process.is_some() {
            world.sleep(1).await;
        }
        world.get().hosts[0].starts_at = u64::MAX;
    };
    let (before_the_restart, ()) = futures::join!(drain(), stay_down);

    world.get().hosts[0].starts_at = 0;
    when_open(&world, 0).await;
    [before_the_restart, drain().await]
}

fn close_during_a_send(size: usize, journal_delay: u64) -> [usize; 2] {
    Simulation::new(1, Layout::plain(2), false).run(60 * SECOND, async move |world| {
        deliveries_around_a_close(world, size, journal_delay).await
    })
}

#[test]
fn a_close_lingers_for_a_send_that_is_being_written() {
    assert_eq!(close_during_a_send(SMALL, LINGER / 2), [1, 0]);
}

#[test]
fn a_send_that_is_written_after_the_linger_waits_for_the_next_run() {
    assert_eq!(close_during_a_send(SMALL, 2 * LINGER), [0, 1]);
}

#[test]
fn a_send_that_is_admitted_after_a_goodbye_without_debts_comes_once() {
    assert_eq!(close_during_a_send(LARGE, LINGER / 2), [0, 1]);
}
