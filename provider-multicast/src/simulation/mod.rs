//! Whole peers on a simulated clock, network and disk. A seed decides everything in a run.
//!
//! `JMS_SIM_SEED=N` replays one with its trace, `JMS_SIM_FIRST_SEED=N` starts elsewhere, and
//! `JMS_SIM_SECONDS=N` goes on for that long.

mod applications;
mod client;
mod farewells;
mod faults;
mod host;
mod model;
mod network;
mod scenarios;
mod world;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use jms_core::{DestinationPolicy, Policies};

use self::applications::*;
use self::faults::Fault;
use self::host::Layout;
use self::world::{Simulation, State, World};
use crate::dispatcher::Safeguard;
use crate::time::{MILLISECOND, SECOND};

const SEEDS: u64 = 1000;
const STORM: u64 = 3 * SECOND;
/// How soon after the faults stop everything must have arrived and drained.
const RECOVERY: u64 = 30 * SECOND;

type Tally = BTreeMap<&'static str, u64>;

fn layout(random: &mut Rng, removed: Option<Safeguard>) -> Layout {
    let mut layout = Layout::plain(random.usize(2..=4));
    layout.has_group = random.u8(0..4) > 0;
    layout.buffer_bytes = if random.u8(0..4) == 0 { 32 << 10 } else { 8 << 20 };
    layout.disk_delay = if random.bool() { 200 } else { 20 * MILLISECOND };
    layout.via = (random.u8(0..5) == 0).then_some(1);
    layout.removed = removed;
    if random.u8(0..4) == 0 {
        let bounded =
            DestinationPolicy::new().max_messages(12).send_timeout(Duration::from_millis(300));
        layout.engine.store.get_or_insert_default().policies =
            Policies::new().with_fallback(bounded).unwrap();
    }
    if random.bool() {
        layout.engine.store.get_or_insert_default().cache_bytes = 4 << 10;
    }
    layout
}

/// Gives the hash of the run's trace, and what it covered.
fn run(seed: u64, removed: Option<Safeguard>, is_traced: bool) -> (u64, Tally) {
    let mut random = Rng::with_seed(seed);
    let layout = layout(&mut random, removed);
    let kinds: Vec<_> = Fault::ALL.into_iter().filter(|_| random.u8(0..3) == 0).collect();
    let (hosts, mut simulation) =
        (layout.hosts, Simulation::new(random.u64(..), layout.clone(), is_traced));
    simulation.world.get().note(format_args!("{kinds:?} in {layout:?}"));
    simulation.world.get().crashes_after_commits = kinds.contains(&Fault::Crash);

    for host in 0..hosts {
        simulation.spawn(|world| producer(world, host));
        simulation.spawn(|world| claimant(world, host));
    }
    for _ in 0..2 {
        simulation.spawn(|world| mover(world, random.usize(..hosts)));
        simulation.spawn(|world| durable_subscriber(world, random.usize(..hosts)));
        simulation.spawn(|world| shared_worker(world, random.usize(..hosts)));
        simulation.spawn(|world| plain_subscriber(world, random.usize(..hosts)));
    }
    simulation.spawn(|world| queue_reader(world, SOLO));
    simulation.spawn(|world| queue_reader(world, OUTPUT));
    simulation.spawn(|world| faults::cause(world, kinds));
    simulation.run(STORM + 2 * RECOVERY, storm_and_recovery);

    let state = &mut *simulation.world.get();
    let carriers = state
        .hosts
        .iter()
        .filter_map(|host| host.process.as_ref())
        .map(|one| one.carrier.counters());
    let (repairs, rejected) =
        carriers.fold((0, 0), |sum, one| (sum.0 + one.repairs, sum.1 + one.rejected()));
    state.model.tally.extend([("repairs", repairs), ("rejected datagrams", rejected)]);
    state.model.client_id_users.clear();
    let datagrams = state.network.sent;
    state.note(format_args!("{datagrams} datagrams"));
    (state.trace(), std::mem::take(&mut state.model.tally))
}

async fn storm_and_recovery(world: World) {
    world.sleep(STORM).await;
    faults::calm(&mut world.get());
    let wiped = world.get().model.wiped.first().copied();
    if let Some(store) = wiped {
        loop {
            client::when_open(&world, 0).await;
            let now = world.now();
            let forgotten = world.get().hosts[0].step(now, |peer| peer.forget(store));
            if let Some(Ok(answer)) = forgotten
                && answer.await.is_ok()
            {
                break;
            }
            world.sleep(100 * MILLISECOND).await;
        }
        world.get().model.count("forgotten stores");
    }
    loop {
        world.sleep(200 * MILLISECOND).await;
        let state = world.get();
        let Some(debt) = first_debt(&state) else { return };
        assert!(state.now < STORM + RECOVERY, "long after the faults have stopped, {debt}");
    }
}

fn first_debt(state: &State) -> Option<String> {
    for host in 0..state.layout.hosts {
        let Some(peer) =
            state.peer(host).filter(|peer| peer.peers().len() + 1 == state.layout.hosts)
        else {
            return Some(format!("host {host} is not linked with all the others"));
        };
        if Some(peer.subscription_names()) != state.peer(0).map(|first| first.subscription_names())
        {
            return Some(format!("the registries of hosts 0 and {host} differ"));
        }
        if let Some(name) =
            peer.subscription_names().iter().find(|name| state.model.abandoned.contains(*name))
        {
            return Some(format!("{name} is not deleted"));
        }
        if !peer.holdings().is_empty()
            || !peer.coordinators().is_empty()
            || peer.unconfirmed_commits() > 0
        {
            return Some(format!(
                "host {host} has pins, commits to tell of, or {:?}",
                peer.holdings()
            ));
        }
    }
    state.model.first_debt()
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a setting is a number"))
}

/// On a thread that is named for the seed, so that a panic shows which one it is.
fn try_seed(seed: u64, removed: Option<Safeguard>) -> Result<Tally, String> {
    let running = thread::Builder::new()
        .name(format!("seed {seed}"))
        .spawn(move || run(seed, removed, false).1);
    running
        .unwrap()
        .join()
        .map_err(|panic| panic.downcast_ref::<String>().cloned().unwrap_or_default())
}

#[test]
fn every_promise_is_kept_under_every_fault() {
    if let Some(seed) = setting("JMS_SIM_SEED") {
        return drop(run(seed, None, true));
    }
    let first = setting("JMS_SIM_FIRST_SEED").unwrap_or(0);
    let (next, end) = (
        AtomicU64::new(first),
        Instant::now() + Duration::from_secs(setting("JMS_SIM_SECONDS").unwrap_or(0)),
    );
    let work = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let seeds = seeds.take_while(|seed| *seed < first + SEEDS || Instant::now() < end);
        seeds.map(|seed| (seed, try_seed(seed, None))).collect::<Vec<_>>()
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let outcomes: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let failed: Vec<_> =
        outcomes.iter().filter(|(_, outcome)| outcome.is_err()).map(|(seed, _)| seed).collect();
    assert!(failed.is_empty(), "seeds {failed:?} fail; replay one with JMS_SIM_SEED");

    let mut total = Tally::new();
    for (what, count) in outcomes.iter().flat_map(|(_, tally)| tally).flatten() {
        *total.entry(what).or_default() += count;
    }
    println!("{} seeds passed, from {first} on: {total:#?}", outcomes.len());
    for what in [
        "commits",
        "forgotten stores",
        "prefetched deliveries",
        "redeliveries",
        "refused client ids",
        "refused sends",
        "rejected datagrams",
        "repairs",
        "resumptions elsewhere",
        "sends of unknown fate",
        "unsubscriptions",
    ] {
        assert!(total.get(what).is_some_and(|count| *count >= 50), "the seeds had too few {what}");
    }
}

#[test]
fn a_seed_always_gives_the_same_trace() {
    let traces = || (0..10).map(|seed| run(seed, None, false).0).collect::<Vec<_>>();
    let first = traces();
    assert_eq!(first, traces());
    assert_ne!(first[0], first[1]);
}

fn fails_without(safeguard: Safeguard, signs: &[&str]) {
    let mut failures = (0..SEEDS).filter_map(|seed| try_seed(seed, Some(safeguard)).err());
    let failure = failures.next().unwrap_or_else(|| panic!("no seed fails without {safeguard:?}"));
    assert!(signs.iter().any(|sign| failure.contains(sign)), "without {safeguard:?}, {failure}");
}

#[test]
fn without_prepared_acknowledgements_a_message_is_consumed_twice() {
    fails_without(
        Safeguard::Prepare,
        &["after its acknowledgement", "two transactions", "acknowledged twice"],
    );
}

#[test]
fn without_the_sync_before_kept_a_message_is_lost() {
    fails_without(Safeguard::SyncBeforeKept, &["has not reached"]);
}

#[test]
fn without_watermarks_a_message_is_repeated() {
    fails_without(
        Safeguard::Watermark,
        &["after its acknowledgement", "twice unflagged", "acknowledged twice"],
    );
}

#[test]
fn without_the_barrier_a_subscription_misses_a_message() {
    fails_without(
        Safeguard::Barrier,
        &["before it had not", "has not reached", "the same client id"],
    );
}
