//! Hosts, a network and a clock that jumps from one event to the next. Applications are tasks.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use fastrand::Rng;
use futures::channel::oneshot;
use futures::executor::LocalPool;
use futures::task::LocalSpawnExt;

use super::host::{Host, Layout};
use super::model::Model;
use super::network::Network;
use crate::dispatcher::Dispatcher;
use crate::time::earliest;

/// No honest instant has nearly this many events.
const MOST_STEPS_IN_AN_INSTANT: u32 = 100_000;

pub(super) struct State {
    pub(super) now: u64,
    pub(super) random: Rng,
    pub(super) layout: Layout,
    pub(super) hosts: Vec<Host>,
    pub(super) network: Network,
    pub(super) model: Model,
    /// Once set, applications only finish what they have begun.
    pub(super) is_calm: bool,
    pub(super) crashes_after_commits: bool,
    sleepers: BTreeMap<(u64, u64), oneshot::Sender<()>>,
    last_number: u64,
    trace: DefaultHasher,
    is_traced: bool,
}

#[derive(Clone)]
pub(super) struct World(Rc<RefCell<State>>);

impl State {
    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(super) fn note(&mut self, event: std::fmt::Arguments<'_>) {
        let line = format!("{:>9} {event}", self.now);
        line.hash(&mut self.trace);
        if self.is_traced {
            println!("{line}");
        }
    }

    pub(super) fn trace(&self) -> u64 {
        self.trace.finish()
    }

    pub(super) fn peer(&self, host: usize) -> Option<&Dispatcher> {
        self.hosts[host].process.as_ref().map(|process| &process.dispatcher)
    }

    /// Whether the first host has heard all that the second says when a link begins.
    pub(super) fn has_met(&self, host: usize, other: usize) -> bool {
        let store = self.hosts[other].store.map(|store| store.to_string());
        self.peer(host).is_some_and(|peer| {
            peer.peers().iter().any(|one| Some(one.store_id()) == store.as_deref())
        })
    }

    pub(super) fn has_link(&self, host: usize, other: usize) -> bool {
        self.peer(host)
            .zip(self.hosts[other].store)
            .is_some_and(|(peer, store)| peer.has_link_to(store))
    }

    fn next_event(&mut self) -> Option<u64> {
        let Self { hosts, layout, random, now, .. } = self;
        let hosts = hosts.iter_mut().map(|host| host.next_event(*now, layout, random)).min();
        earliest([
            hosts,
            self.network.next_arrival(),
            self.sleepers.keys().next().map(|(time, _)| *time),
        ])
    }

    fn work(&mut self) {
        let Self { hosts, layout, random, network, now, model, .. } = self;
        while let Some(datagram) = network.take_arrived(*now) {
            hosts[datagram.to].accept(datagram, layout);
        }
        for host in hosts {
            if host.process.is_none() {
                model.forget_what_was_not_stored(host.number);
            }
            host.work(*now, layout, random, network);
        }
        while let Some(sleeper) =
            self.sleepers.first_entry().filter(|first| first.key().0 <= self.now)
        {
            sleeper.remove().send(()).ok();
        }
    }
}

impl World {
    pub(super) fn now(&self) -> u64 {
        self.get().now
    }

    pub(super) fn next_number(&self) -> u64 {
        self.get().next_number()
    }

    #[track_caller]
    pub(super) fn get(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    pub(super) fn chance(&self, percent: u8) -> bool {
        self.get().random.u8(0..100) < percent
    }

    pub(super) fn below(&self, bound: u64) -> u64 {
        self.get().random.u64(..bound)
    }

    pub(super) fn is_calm(&self) -> bool {
        self.get().is_calm
    }

    pub(super) fn sleep(&self, micros: u64) -> impl Future<Output = ()> + Unpin + use<> {
        let (sender, woken) = oneshot::channel();
        let mut state = self.get();
        let key = (state.now + micros, state.next_number());
        state.sleepers.insert(key, sender);
        futures::FutureExt::map(woken, drop)
    }

    pub(super) async fn dawdle(&self, most: u64) {
        self.sleep(self.below(most)).await;
    }
}

pub(super) struct Simulation {
    pub(super) world: World,
    pool: LocalPool,
}

impl Simulation {
    pub(super) fn new(seed: u64, layout: Layout, is_traced: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let state = State {
            now: 0,
            hosts: (0..layout.hosts).map(|number| Host::new(number, random.u64(..))).collect(),
            network: Network::new(random.u64(..), layout.hosts),
            random,
            layout,
            model: Model::default(),
            is_calm: false,
            crashes_after_commits: false,
            sleepers: BTreeMap::new(),
            last_number: 0,
            trace: DefaultHasher::new(),
            is_traced,
        };
        Self { world: World(Rc::new(RefCell::new(state))), pool: LocalPool::new() }
    }

    pub(super) fn spawn<F: Future<Output = ()> + 'static>(&self, task: impl FnOnce(World) -> F) {
        self.pool.spawner().spawn_local(task(self.world.clone())).unwrap();
    }

    /// Runs everything until this task ends, which must be within `patience`.
    pub(super) fn run<T: 'static>(
        &mut self,
        patience: u64,
        task: impl AsyncFnOnce(World) -> T + 'static,
    ) -> T {
        let (sender, mut outcome) = oneshot::channel();
        self.spawn(async |world| drop(sender.send(task(world).await)));
        let (deadline, mut steps) = (self.world.get().now + patience, 0);
        loop {
            self.pool.run_until_stalled();
            if let Some(outcome) = outcome.try_recv().unwrap() {
                return outcome;
            }
            let mut state = self.world.get();
            let next = state.next_event().unwrap_or(u64::MAX).max(state.now);
            assert!(next <= deadline, "what should have happened did not");
            steps = if next > state.now { 0 } else { steps + 1 };
            assert!(steps < MOST_STEPS_IN_AN_INSTANT, "a peer is spinning");
            state.now = next;
            state.work();
        }
    }
}
