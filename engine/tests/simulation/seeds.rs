//! Runs a scenario for many seeds, or replays one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use jms_core::Result;

use crate::coverage::Coverage;

/// Runs one seed, with its trace if that is asked for. An error is a store that stopped, or did not
/// open, with no fault to excuse it.
pub(crate) trait Scenario:
    Fn(u64, bool) -> Result<Coverage> + Copy + Send + Sync + 'static
{
}

impl<F: Fn(u64, bool) -> Result<Coverage> + Copy + Send + Sync + 'static> Scenario for F {}

/// A thread gives up after this many failures, which are enough to go on with.
const MOST_FAILURES: usize = 5;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a setting is a number"))
}

/// On a thread that is named for the seed, so that a panic or a hang shows which one it is.
fn run_seed(scenario: impl Scenario, seed: u64, is_traced: bool) -> Option<Coverage> {
    let run = move || scenario(seed, is_traced).expect("the store goes on");
    let running = thread::Builder::new().name(format!("seed {seed}")).spawn(run);
    running.unwrap().join().ok()
}

/// Gives what the seeds covered, or nothing if one seed was replayed.
pub(crate) fn run_seeds(scenario: impl Scenario, seeds: u64) -> Option<Coverage> {
    if let Some(seed) = setting("JMS_SIM_SEED") {
        assert!(run_seed(scenario, seed, true).is_some(), "seed {seed} fails");
        return None;
    }
    let first = setting("JMS_SIM_FIRST_SEED").unwrap_or(0);
    let end = Instant::now() + Duration::from_secs(setting("JMS_SIM_SECONDS").unwrap_or(0));
    let next = AtomicU64::new(first);
    let work = || {
        let (mut coverage, mut passed, mut failed) = (Coverage::default(), 0, Vec::new());
        while failed.len() < MOST_FAILURES
            && let seed = next.fetch_add(1, Ordering::Relaxed)
            && (seed < first + seeds || Instant::now() < end)
        {
            if let Some(covered) = run_seed(scenario, seed, false) {
                coverage.add(covered);
                passed += 1;
            } else {
                failed.push(seed);
            }
        }
        (coverage, passed, failed)
    };

    let (mut coverage, mut passed, mut failed) = (Coverage::default(), 0_u64, Vec::new());
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        for thread in (0..cores).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            let share = thread.join().unwrap();
            coverage.add(share.0);
            passed += share.1;
            failed.extend(share.2);
        }
    });
    println!("{passed} seeds passed, from {first} on");
    assert!(failed.is_empty(), "seeds {failed:?} fail; replay one with JMS_SIM_SEED");
    Some(coverage)
}
