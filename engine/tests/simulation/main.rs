//! The engine and its journal on a faulty disk, with a fake clock. See `docs/simulation.md`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests fail this way")]

mod audit;
mod clients;
mod coverage;
mod faults;
mod host;
mod jobs;
#[path = "../../../journal/tests/support/mod.rs"]
mod journal_support;
mod model;
mod plan;
mod prefetch;
mod queues;
mod replacement;
mod replies;
mod run;
mod scenarios;
mod seeds;
mod solo;
mod survey;
mod workload;

use coverage::Event::{self, *};
use run::Run;
use seeds::Scenario;

fn simulate(scenario: fn(&mut Run) -> jms_core::Result<()>, seeds: u64, must_meet: &[Event]) {
    let on_a_new_run = move |seed, is_traced| {
        let mut run = Run::new(seed, is_traced);
        scenario(&mut run).map(|()| run.world.coverage)
    };
    cover(on_a_new_run, seeds, must_meet);
}

fn cover(scenario: impl Scenario, seeds: u64, must_meet: &[Event]) {
    if let Some(coverage) = seeds::run_seeds(scenario, seeds) {
        coverage.assert_met(must_meet);
    }
}

#[test]
fn time_pace_and_history_hold_under_crashes() {
    let shared = [Kill, PowerLoss, CleanClose, Handover, CrashInRecovery, AtomicityChecked];
    cover(jobs::run, 100, &[&shared, Event::OF_JOBS].concat());
}

#[test]
fn promises_hold_under_mixed_faults() {
    simulate(faults::mixed_faults, 1000, Event::OF_MESSAGES);
}

#[test]
fn promises_hold_after_a_crash_at_every_operation() {
    let must_meet = [CrashInCompaction, CrashInRecovery, TornTail, AtomicityChecked];
    simulate(scenarios::crash_at_every_operation, 4, &must_meet);
}

#[test]
fn a_full_disk_refuses_sends_and_can_be_drained() {
    simulate(scenarios::full_disk, 24, &[RefusedByFullDisk, CrashInCompaction]);
}

#[test]
fn a_full_disk_that_is_drained_during_compaction_takes_sends() {
    simulate(scenarios::drained_during_compaction, 40, &[CommandBetweenKeeperSteps]);
}

#[test]
fn a_message_that_crashes_its_consumer_is_dead_lettered() {
    simulate(scenarios::poison_message, 24, &[SegmentRetired, PowerLoss, KillWithWeakSync]);
}

#[test]
fn an_idle_subscription_does_not_pin_the_journal() {
    simulate(scenarios::idle_subscription, 12, &[SegmentRetired]);
}

#[test]
fn an_acknowledgement_outlasts_a_replacement_that_a_crash_undoes() {
    simulate(scenarios::acknowledged_after_replacement, 8, &[SubscriptionReplaced]);
}

#[test]
fn a_subscription_that_a_crash_brings_back_has_no_gap() {
    simulate(scenarios::sent_after_unsubscribing, 4, &[SubscriptionRecovered]);
}

#[test]
fn a_seed_decides_the_trace_and_every_byte_on_disk() {
    let outcome = |seed| {
        let mut run = Run::new(seed, true);
        faults::mixed_faults(&mut run).unwrap();
        (run.world.trace, journal_support::files(&run.disk))
    };
    let mut previous = None;
    for seed in 0..10 {
        let first = Some(outcome(seed));
        assert!(first == Some(outcome(seed)), "seed {seed} ran in two ways");
        assert!(first != previous, "seed {seed} ran like the one before");
        previous = first;
    }
}
