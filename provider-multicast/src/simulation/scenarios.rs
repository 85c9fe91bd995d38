//! Scripted runs, for the promises that are about cost and time, and about what outsiders can do.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use jms_core::backend::Outcome;
use jms_core::{Destination, DestinationPolicy, ErrorKind, Policies, Priority, Subscription};

use super::applications::topic;
use super::client::{Client, when_open};
use super::host::{KEY, Layout, PEER_TIMEOUT, STALL_LIMIT, group};
use super::model::{envelope, number_of};
use super::network::Datagram;
use super::world::{Simulation, World};
use crate::Counters;
use crate::carrier::Path;
use crate::carrier::seal::{Domain, Sealer};
use crate::time::{MILLISECOND, SECOND};

const MINUTE: u64 = 60 * SECOND;
const PLAIN: Subscription = Subscription::Plain { no_local: false };
const SIZE: usize = 1000;

fn counters(world: &World, host: usize) -> Counters {
    world.get().hosts[host].process.as_ref().unwrap().carrier.counters()
}

async fn subscriber(world: &World, host: usize) -> Client {
    let client = Client::connect(world, host, None).await.unwrap();
    client.attach(&topic(), Some(PLAIN)).await.unwrap();
    client
}

async fn publish(world: &World, numbers: std::ops::Range<u64>, size: usize) {
    let publisher = Client::connect(world, 0, None).await.unwrap();
    for number in numbers {
        publisher.send(envelope(number, &topic(), Priority::DEFAULT, false, size)).await.unwrap();
    }
}

/// Gives the longest wait between two messages.
async fn expect(world: &World, client: &Client, mut numbers: std::ops::Range<u64>) -> u64 {
    let (mut longest, mut last) = (0, world.now());
    while !numbers.is_empty() {
        let (offers, _) = client
            .receive(u32::try_from(numbers.end - numbers.start).unwrap(), Some(MINUTE))
            .await
            .unwrap();
        offers
            .iter()
            .for_each(|offer| assert_eq!(Some(number_of(&offer.envelope)), numbers.next()));
        (longest, last) = (longest.max(world.now() - last), world.now());
        client.settle(&offers, Outcome::Acknowledge).await.unwrap();
    }
    longest
}

/// The bytes that leave a publisher for each byte of payload.
fn cost_of_publishing(layout: Layout, loss: u8) -> f64 {
    const MESSAGES: u64 = 2000;
    let subscribers = 1..layout.hosts;
    Simulation::new(1, layout, false).run(MINUTE, async move |world| {
        let mut clients = Vec::new();
        for host in subscribers {
            clients.push(subscriber(&world, host).await);
        }
        world.sleep(PEER_TIMEOUT / 4).await;
        world.get().network.weather.loss = [loss; 2];
        let before = counters(&world, 0);
        publish(&world, 0..MESSAGES, SIZE).await;
        for client in &clients {
            expect(&world, client, 0..MESSAGES).await;
        }
        let after = counters(&world, 0);
        assert_eq!(after.repairs > before.repairs, loss > 0);
        (after.bytes_sent - before.bytes_sent) as f64 / (MESSAGES as usize * SIZE) as f64
    })
}

#[test]
fn a_block_leaves_once_however_many_subscribe() {
    let [one, three, many] =
        [1, 3, 32].map(|subscribers| cost_of_publishing(Layout::plain(subscribers + 1), 0));
    // Each addressee adds eight bytes to a datagram, and sixteen to a frame.
    assert!(one < 1.07 && three < 1.09 && many < 1.35, "{one}, {three} and {many}");
    let without_multicast = cost_of_publishing(Layout { has_group: false, ..Layout::plain(4) }, 0);
    assert!((3.0..3.3).contains(&without_multicast), "{without_multicast}");
}

#[test]
fn only_what_was_lost_is_sent_again() {
    let cost = cost_of_publishing(Layout::plain(4), 5);
    assert!(cost < 1.07 * 1.25, "three subscribers that each lose 5% cost {cost}");
}

#[test]
fn datagrams_are_as_large_as_the_path_to_every_subscriber_carries() {
    for tunnelled in [None, Some(0), Some(2)] {
        Simulation::new(1, Layout::plain(3), false).run(MINUTE, async move |world| {
            world.get().network.tunnelled.extend(tunnelled);
            let clients = [subscriber(&world, 1).await, subscriber(&world, 2).await];
            world.sleep(PEER_TIMEOUT / 4).await;
            let before = counters(&world, 0);
            publish(&world, 0..20, 100 * SIZE).await;
            for client in &clients {
                expect(&world, client, 0..20).await;
            }
            let after = counters(&world, 0);
            let mean = (after.bytes_sent - before.bytes_sent)
                / (after.datagrams_sent - before.datagrams_sent);
            assert_eq!((mean > 1250, after.repairs), (tunnelled.is_none(), 0), "{mean} bytes");
        });
    }
}

#[test]
fn a_small_socket_buffer_does_not_overflow() {
    // This also checks that nothing was repaired.
    assert!(cost_of_publishing(Layout { buffer_bytes: 208 << 10, ..Layout::plain(4) }, 0) < 1.1);
}

#[test]
fn a_subscriber_that_stops_delays_the_others_by_the_stall_limit_and_then_catches_up() {
    const MESSAGES: u64 = 9000;
    for whole_host_stops in [true, false] {
        let mut layout = Layout::plain(4);
        let policy = DestinationPolicy::new().max_memory_bytes(8 << 20);
        layout.engine.store.get_or_insert_default().policies =
            Policies::new().with_fallback(policy).unwrap();
        let mut simulation = Simulation::new(2, layout, false);
        let [quick, other, stopped] = simulation.run(MINUTE, async |world| {
            let clients = [
                subscriber(&world, 1).await,
                subscriber(&world, 2).await,
                subscriber(&world, 3).await,
            ];
            world.sleep(PEER_TIMEOUT / 4).await;
            clients
        });
        if whole_host_stops {
            let state = &mut *simulation.world.get();
            state.hosts[3].paused_until = state.now + PEER_TIMEOUT * 3 / 4;
        }
        simulation.spawn(async |world| publish(&world, 0..MESSAGES, SIZE).await);
        simulation.run(MINUTE, async move |world| {
            let within_bound = if whole_host_stops { MESSAGES * 2 / 3 } else { MESSAGES };
            let keep_up = async |client| expect(&world, client, 0..within_bound).await;
            let (wait, _) = futures::join!(keep_up(&quick), keep_up(&other));
            assert!(
                (STALL_LIMIT / 2..STALL_LIMIT * 5 / 4).contains(&wait),
                "the others waited {wait} µs"
            );
            futures::join!(
                expect(&world, &stopped, 0..MESSAGES),
                expect(&world, &quick, within_bound..MESSAGES),
                expect(&world, &other, within_bound..MESSAGES)
            );

            let before = counters(&world, 0).bytes_sent;
            publish(&world, 0..1000, SIZE).await;
            for client in [&quick, &other, &stopped] {
                expect(&world, client, 0..1000).await;
            }
            assert!(
                counters(&world, 0).bytes_sent - before < 1200 * SIZE as u64,
                "they are still served apart"
            );
        });
    }
}

#[test]
fn a_stalled_subscriber_blocks_its_publisher_at_twice_the_bound() {
    const BOUND: u64 = 1 << 20;
    let mut layout = Layout::plain(2);
    layout.engine.store.get_or_insert_default().policies =
        Policies::new().with_fallback(DestinationPolicy::new().max_memory_bytes(BOUND)).unwrap();
    Simulation::new(3, layout, false).run(MINUTE, async |world| {
        let (stalled, publisher) =
            (subscriber(&world, 1).await, Client::connect(&world, 0, None).await.unwrap());
        let message = |number| envelope(number, &topic(), Priority::DEFAULT, false, SIZE);
        let mut sent = 0;
        let refusal = loop {
            match publisher.send(message(sent)).await {
                Ok(_) => sent += 1,
                Err(error) => break error,
            }
        };
        assert_eq!(refusal.kind(), ErrorKind::ResourceAllocation);
        let held = sent * message(0).footprint() as u64;
        assert!((BOUND * 19 / 10..BOUND * 21 / 10).contains(&held), "{held} bytes are held");
        expect(&world, &stalled, 0..sent).await;
    });
}

#[test]
fn the_largest_message_crosses_a_lossy_network() {
    Simulation::new(4, Layout::plain(3), false).run(MINUTE, async |world| {
        let clients = [subscriber(&world, 1).await, subscriber(&world, 2).await];
        world.get().network.weather.loss = [5; 2];
        publish(&world, 0..1, 16 << 20).await;
        for client in clients {
            let offers = client.receive(1, Some(MINUTE)).await.unwrap().0;
            assert!(
                offers[0].envelope == envelope(0, &topic(), Priority::DEFAULT, false, 16 << 20)
            );
        }
    });
}

#[test]
fn when_multicast_dies_the_peers_go_on_by_unicast() {
    Simulation::new(5, Layout::plain(3), false).run(MINUTE, async |world| {
        let mut clients = [subscriber(&world, 1).await, subscriber(&world, 2).await];
        world.sleep(PEER_TIMEOUT / 4).await;
        world.get().network.deaf.extend(0..3);
        let mut repairs = Vec::new();
        for _ in 0..2 {
            publish(&world, 0..500, SIZE).await;
            for client in &clients {
                expect(&world, client, 0..500).await;
            }
            repairs.push(counters(&world, 0).repairs);
            world.sleep(5 * SECOND).await;
        }
        assert!(repairs[0] > 0 && repairs[1] == repairs[0], "{repairs:?}");
        assert!(!clients.iter_mut().any(Client::has_lost_a_peer));
    });
}

#[test]
fn garbage_forgeries_and_replays_are_counted_and_change_nothing() {
    Simulation::new(6, Layout::plain(2), false).run(MINUTE, async |world| {
        let mut client = subscriber(&world, 1).await;
        publish(&world, 0..50, SIZE).await;
        expect(&world, &client, 0..50).await;
        world.sleep(PEER_TIMEOUT).await;
        let (before, disk_before) = (counters(&world, 1), world.get().hosts[1].disk.operations());

        let genuine: Vec<_> = world
            .get()
            .network
            .remembered
            .iter()
            .filter(|one| one.to == 1)
            .map(|one| one.bytes.clone())
            .collect();
        let sealed_under = |domain: Domain| {
            let (mut bytes, mut sealer) = (Vec::new(), Sealer::new(&domain, [9; 12]).unwrap());
            sealer.seal(&mut bytes, |out| out.extend([77; 40]));
            bytes
        };
        let cut_short = genuine.iter().map(|bytes| bytes[..bytes.len() - 1].to_vec());
        let garbage = [
            vec![],
            vec![0; 1],
            vec![b'J'; 41],
            vec![0; 1408],
            vec![b'J'; 9000],
            sealed_under(Domain::new(group(), KEY)),
        ];
        let foreign = [
            Domain::new(group(), b"another key"),
            Domain::new("239.1.1.2:7400".parse().unwrap(), KEY),
        ];
        let mut of_version_1 = genuine[0].clone();
        of_version_1[1] = 1;
        for bytes in genuine
            .iter()
            .cloned()
            .chain(cut_short)
            .chain([of_version_1])
            .chain(garbage.clone())
            .chain(foreign.map(sealed_under))
        {
            let now = world.now();
            world
                .get()
                .network
                .deliver(now, Datagram { from: 0, to: 1, path: Path::Unicast, bytes });
        }
        world.sleep(PEER_TIMEOUT).await;

        let after = counters(&world, 1);
        let rises = |of: fn(&Counters) -> u64| (of(&after) - of(&before)) as usize;
        assert!(genuine.len() > 50);
        assert_eq!([rises(|c| c.replayed), rises(|c| c.forged)], [genuine.len(); 2]);
        assert_eq!([rises(|c| c.malformed), rises(|c| c.foreign)], [garbage.len(), 3]);
        assert_eq!(world.get().hosts[1].disk.operations(), disk_before);
        assert!(client.receive(1, None).await.unwrap().0.is_empty() && !client.has_lost_a_peer());
        publish(&world, 50..60, SIZE).await;
        expect(&world, &client, 50..60).await;
    });
}

#[test]
fn a_recording_of_a_whole_link_does_nothing_to_a_later_run() {
    Simulation::new(7, Layout::plain(2), false).run(MINUTE, async |world| {
        let client = subscriber(&world, 1).await;
        publish(&world, 0..20, SIZE).await;
        expect(&world, &client, 0..20).await;
        let (now, recording) = (world.now(), world.get().network.remembered.clone());
        world.get().hosts[0].crash(u64::MAX, false);
        world.get().hosts[1].crash(now, false);
        let client = subscriber(&world, 1).await;
        for datagram in recording.into_iter().filter(|one| one.to == 1) {
            let now = world.now();
            world.get().network.deliver(now, datagram);
            world.sleep(MILLISECOND).await;
            assert!(!world.get().has_link(1, 0));
        }
        assert!(client.receive(1, Some(SECOND)).await.unwrap().0.is_empty());
    });
}

#[test]
fn a_client_id_that_a_partition_let_two_peers_have_is_taken_from_one() {
    let mut simulation = Simulation::new(8, Layout::plain(2), false);
    simulation.world.get().network.blocked.extend([(0, 1), (1, 0)]);
    simulation.run(MINUTE, async |world| {
        let mut clients = Vec::new();
        for host in 0..2 {
            clients.push(Client::connect(&world, host, Some("one")).await.unwrap());
        }
        world.get().network.blocked.clear();
        world.sleep(2 * SECOND).await;
        let stores: Vec<_> = world.get().hosts.iter().map(|host| host.store).collect();
        assert_eq!(
            [clients[0].is_alive(), clients[1].is_alive()],
            [stores[0] < stores[1], stores[1] < stores[0]]
        );
    });
}

#[test]
fn a_silent_holder_delays_a_queues_consumer_once() {
    let queue = jms_core::Destination::queue("work").unwrap();
    let mut simulation = Simulation::new(9, Layout::plain(3), false);
    let waited = Rc::new(Cell::new(0));
    let total = waited.clone();
    simulation.run(MINUTE, async move |world| {
        when_open(&world, 2).await;
        let (sender, reader) = (
            Client::connect(&world, 0, None).await.unwrap(),
            Client::connect(&world, 1, None).await.unwrap(),
        );
        reader.attach(&queue, None).await.unwrap();
        world.get().hosts[2].crash(u64::MAX, false);
        for number in 0..20 {
            sender.send(envelope(number, &queue, Priority::DEFAULT, true, 10)).await.unwrap();
            total.set(total.get() + expect(&world, &reader, number..number + 1).await);
        }
    });
    assert!((STALL_LIMIT..STALL_LIMIT * 5 / 4).contains(&waited.get()), "{} µs", waited.get());
}

#[test]
fn a_peer_whose_disk_hangs_delays_a_subscription_for_a_bounded_time() {
    Simulation::new(10, Layout::plain(2), false).run(MINUTE, async |world| {
        let mut client = Client::connect(&world, 0, Some("c")).await.unwrap();
        world.get().hosts[1].process.as_mut().unwrap().journal_runs_at = Some(u64::MAX);
        let (began, durable) =
            (world.now(), Subscription::Durable { name: "s".into(), no_local: false });
        client.attach(&topic(), Some(durable)).await.unwrap();
        assert!(client.has_lost_a_peer() && world.now() - began < 3 * PEER_TIMEOUT);
    });
}

#[test]
fn a_relay_that_restarts_neither_repeats_a_message_nor_routes_before_it_has_met_the_others() {
    let layout = Layout { via: Some(1), ..Layout::plain(3) };
    Simulation::new(11, layout, false).run(MINUTE, async |world| {
        let (client, sender) =
            (subscriber(&world, 2).await, Client::connect(&world, 1, None).await.unwrap());
        world.sleep(PEER_TIMEOUT / 4).await;
        world.get().hosts[0].process.as_mut().unwrap().journal_runs_at = Some(u64::MAX);
        sender.send(envelope(0, &topic(), Priority::DEFAULT, true, SIZE)).await.unwrap();
        assert!(client.receive(1, Some(PEER_TIMEOUT / 4)).await.unwrap().0.is_empty());

        let now = world.now();
        world.get().hosts[0].crash(now, true);
        world.get().hosts[2].paused_until = now + 50 * MILLISECOND;
        expect(&world, &client, 0..1).await;
        assert!(client.receive(1, Some(PEER_TIMEOUT)).await.unwrap().0.is_empty());
    });
}

#[test]
fn a_sender_whose_relay_is_full_can_move_the_older_messages_that_another_peer_holds() {
    let mut layout = Layout { via: Some(1), ..Layout::plain(3) };
    let bounded = DestinationPolicy::new().max_messages(4).send_timeout(Duration::from_millis(300));
    layout.engine.store.get_or_insert_default().policies =
        Policies::new().with_fallback(bounded).unwrap();
    Simulation::new(12, layout, false).run(MINUTE, async |world| {
        let [input, output] = ["input", "output"].map(|name| Destination::queue(name).unwrap());
        let message = |to| envelope(world.next_number(), to, Priority::DEFAULT, true, SIZE);
        let holder = Client::connect(&world, 2, None).await.unwrap();
        let mover = Client::connect(&world, 1, None).await.unwrap();
        for _ in 0..2 {
            holder.send(message(&input)).await.unwrap();
        }
        while mover.send(message(&input)).await.is_ok() {}
        mover.attach(&input, None).await.unwrap();
        let move_one = async || {
            let offers = mover.receive(1, Some(MINUTE)).await.unwrap().0;
            mover.commit(&offers, vec![message(&output)], false).await
        };
        move_one().await.unwrap();

        world.get().hosts[0].crash(u64::MAX, false);
        world.sleep(2 * PEER_TIMEOUT).await;
        assert_eq!(move_one().await.unwrap_err().kind(), ErrorKind::ResourceAllocation);
    });
}
