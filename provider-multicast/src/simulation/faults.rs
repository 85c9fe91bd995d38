//! What goes wrong in a run. Each seed picks a few kinds, so that none always hides another.

use fastrand::Rng;
use jms_engine::disk::{SimDisk, SyncFailure};

use super::host::PEER_TIMEOUT;
use super::network::Weather;
use super::world::{State, World};
use crate::dispatcher::Dispatcher;
use crate::time::{MILLISECOND, SECOND};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    Weather,
    Partition,
    OneWayPartition,
    Deafness,
    Pause,
    Crash,
    CrashInTheJournal,
    FailedSync,
    Restart,
    FullDisk,
    ClockJump,
    Wipe,
}

impl Fault {
    pub(super) const ALL: [Self; 12] = [
        Self::Weather,
        Self::Partition,
        Self::OneWayPartition,
        Self::Deafness,
        Self::Pause,
        Self::Crash,
        Self::CrashInTheJournal,
        Self::FailedSync,
        Self::Restart,
        Self::FullDisk,
        Self::ClockJump,
        Self::Wipe,
    ];
}

fn weather(random: &mut Rng) -> Weather {
    let mut one_of = |choices: &[u8]| choices[random.usize(..choices.len())];
    Weather {
        loss: [one_of(&[0, 1, 5, 20, 60]), one_of(&[0, 1, 5, 20])],
        duplication: one_of(&[0, 0, 5]),
        damage: one_of(&[0, 0, 3]),
        replay: one_of(&[0, 0, 5]),
        jitter: u64::from(one_of(&[0, 1, 20])) * MILLISECOND,
    }
}

pub(super) async fn cause(world: World, kinds: Vec<Fault>) {
    while !kinds.is_empty() {
        world.dawdle(500 * MILLISECOND).await;
        let state = &mut *world.get();
        if state.is_calm {
            return;
        }
        let fault = kinds[state.random.usize(..kinds.len())];
        strike(state, fault);
    }
}

/// Just after a commit is when a coordinator's crash tests the prepared acknowledgements.
pub(super) fn tempt_fate(world: &World, host: usize) {
    let state = &mut *world.get();
    if state.crashes_after_commits && !state.is_calm && state.random.u8(0..10) == 0 {
        state.note(format_args!("host {host} crashes after its commit"));
        let restart = state.now + state.random.u64(..2 * PEER_TIMEOUT);
        state.hosts[host].crash(restart, true);
    }
}

fn strike(state: &mut State, fault: Fault) {
    let (number, other) =
        (state.random.usize(..state.layout.hosts), state.random.usize(..state.layout.hosts));
    state.note(format_args!("{fault:?} at host {number}, with {other}"));
    let State { hosts, network, random, now, model, .. } = state;
    let (later, host) = (*now + random.u64(..2 * PEER_TIMEOUT), &mut hosts[number]);
    match fault {
        Fault::Weather => network.weather = weather(random),
        Fault::Partition | Fault::OneWayPartition
            if !network.blocked.is_empty() && random.u8(0..3) == 0 =>
        {
            network.blocked.clear();
        }
        Fault::Partition => network.blocked.extend([(number, other), (other, number)]),
        Fault::OneWayPartition => network.blocked.extend([(number, other)]),
        Fault::Deafness => {
            if !network.deaf.remove(&number) {
                network.deaf.insert(number);
            }
        }
        Fault::Pause => host.paused_until = later,
        Fault::Crash => host.crash(later, random.bool()),
        Fault::CrashInTheJournal => host.disk.crash_at(host.disk.operations() + random.u64(..8)),
        Fault::FailedSync => {
            let failure =
                if random.bool() { SyncFailure::DropPages } else { SyncFailure::MarkClean };
            host.disk.fail_sync_at(host.disk.syncs() + random.u64(..4), failure);
        }
        Fault::Restart => host.step(*now, Dispatcher::close).unwrap_or_default(),
        Fault::FullDisk => host.disk.set_capacity(random.bool().then(|| host.disk.used_bytes())),
        Fault::ClockJump => host.clock_error = random.i64(-3600..3600) * SECOND as i64,
        // Host 0 may be a relay, and what it holds is then not its senders' to lose.
        Fault::Wipe if number > 0 && model.wiped.is_empty() => {
            host.crash(later, true);
            host.disk = SimDisk::new(random.u64(..));
            model.wiped.extend(host.store);
            for knowers in model.known_by.values_mut() {
                knowers.remove(&number);
            }
        }
        Fault::Wipe => {}
    }
}

pub(super) fn calm(state: &mut State) {
    state.note(format_args!("the faults stop"));
    state.is_calm = true;
    state.network.weather = Weather::default();
    state.network.blocked.clear();
    state.network.deaf.clear();
    state.hosts.iter().for_each(|host| host.disk.set_capacity(None));
}
