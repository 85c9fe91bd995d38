//! Broken links, kills, outages and full providers.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use jms_api::Capability::{
    self, DuplicateDetection, Forwarding, KeyedRecords, RedeliveryControl, Transactions,
};
use jms_api::backend::Command;
use jms_api::prelude::*;
use jms_api::{Error, ErrorKind};

use super::rig::{Broker, Verdict, Wire, bridge, run, until};
use super::{pair, urgent};
use crate::container::support;

const BARE: &[Capability] =
    &[Transactions, KeyedRecords, DuplicateDetection, RedeliveryControl, Forwarding];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Promise {
    Once,
    /// Once, unless the bridge is killed.
    OnceWhileAlive,
    AtLeastOnce,
}

/// Breaks a link, or kills the bridge, before and after each command in turn.
async fn fail_at_every_step(here: &[Capability], there: &[Capability], promise: Promise) {
    let has_ledger_here = !here.contains(&Transactions) && !here.contains(&KeyedRecords);
    let mut has_repeated = false;
    for (is_carried_out, is_fatal) in [(false, false), (true, false), (false, true), (true, true)] {
        for step in 0.. {
            let (local, remote) = pair().await;
            // One id for all, and where the source has the ledger, two that are alike in every way.
            let texts = ["a", "b", "c", if has_ledger_here { "c" } else { "d" }, "e", "f", "g"];
            let first = local.send("in", Message::text("a"), SendOptions::new()).await;
            for text in &texts[1..] {
                local.send("in", Message::text(*text), SendOptions::new().forward(&first)).await;
            }
            let verdict = Verdict::Break { is_carried_out, is_fatal };
            let (wire, steps) = Wire::failing_at(step, verdict.clone());
            let faulty = bridge(&local.through(&wire, here), &remote.through(&wire, there));
            let running = faulty.batch_size(3).stop_when_idle(Duration::ZERO).start().unwrap();
            tokio::select! {
                ended = running.finished() => ended.unwrap(),
                () = until(|| wire.is_down()) => drop(running.shutdown().await.unwrap()),
            }
            // It overtakes what comes again, and the next batches are cut elsewhere.
            local.send("in", Message::text("urgent"), urgent().forward(&first)).await;
            run(bridge(&local.lacking(here), &remote.lacking(there)).batch_size(2)).await.unwrap();

            let context = format!("{verdict:?} at step {step}");
            let mut arrived = remote.drain_texts("out").await;
            assert_eq!(arrived.remove(0), "urgent", "{context}");
            if promise == Promise::AtLeastOnce || (promise == Promise::OnceWhileAlive && is_fatal) {
                has_repeated |= arrived.len() > texts.len();
                let mut seen = std::collections::HashSet::new();
                arrived.retain(|text| seen.insert(text.clone()));
                let mut distinct = texts.to_vec();
                distinct.dedup();
                assert_eq!(arrived, distinct, "{context}");
            } else {
                assert_eq!(arrived, texts, "{context}");
            }
            assert!(local.drain("in").await.is_empty() && local.drain("DLQ.in").await.is_empty());
            assert_eq!(local.record_count().await, 0, "{context}");
            if steps.load(SeqCst) <= step {
                assert!(step > 15, "only {step} steps were tried");
                break;
            }
        }
    }
    assert_eq!(has_repeated, promise != Promise::Once);
}

#[tokio::test]
async fn no_failure_loses_or_repeats_between_full_providers() {
    fail_at_every_step(&[], &[], Promise::Once).await;
}

#[tokio::test]
async fn duplicate_detection_is_all_that_a_target_needs() {
    fail_at_every_step(&[], &[Transactions, KeyedRecords, Forwarding], Promise::Once).await;
}

#[tokio::test]
async fn the_target_keeps_the_records_for_a_source_that_cannot() {
    fail_at_every_step(BARE, &[], Promise::Once).await;
    fail_at_every_step(&[KeyedRecords], &[], Promise::Once).await;
}

#[tokio::test]
async fn without_duplicate_detection_no_failure_loses() {
    fail_at_every_step(&[], &[DuplicateDetection], Promise::AtLeastOnce).await;
    fail_at_every_step(BARE, BARE, Promise::AtLeastOnce).await;
}

#[tokio::test]
async fn with_records_on_neither_side_only_a_kill_repeats() {
    fail_at_every_step(BARE, &[Transactions, KeyedRecords], Promise::OnceWhileAlive).await;
}

fn sends(command: &Command) -> bool {
    matches!(command, Command::Commit(commit) if !commit.sends.is_empty())
}

#[tokio::test]
async fn an_outage_spends_no_delivery_even_where_the_source_cannot_be_told_to_be_patient() {
    let (local, remote) = (Broker::new("max-deliveries=1").await, Broker::new("").await);
    let wire = Wire::new(|_| Verdict::Pass);
    let from = local.lacking(&[RedeliveryControl]);
    wire.set_down(true);
    let running = bridge(&from, &remote.through(&wire, &[])).start().unwrap();
    // The first outage finds the bridge with nothing, and the second with a batch in hand.
    for (round, text) in (1..).zip(["a", "b"]) {
        local.send_texts("in", [text]).await;
        let before = running.counters().retries;
        until(|| running.counters().retries > before + 20).await;
        assert_eq!(running.fault().unwrap().kind(), ErrorKind::ConnectionLost);
        wire.set_down(false);
        until(|| running.counters().forwarded == round).await;
        assert!(running.fault().is_none());
        wire.set_down(true);
    }
    running.shutdown().await.unwrap();
    assert_eq!(remote.drain_texts("out").await, ["a", "b"]);
    assert!(local.drain("DLQ.in").await.is_empty());
}

#[tokio::test]
async fn many_kills_make_no_dead_letter() {
    let (local, remote) = (Broker::new("max-deliveries=2").await, Broker::new("").await);
    local.send_texts("in", 0..3).await;
    for _ in 0..25 {
        let kill = Verdict::Break { is_carried_out: true, is_fatal: true };
        let wire =
            Wire::new(move |command| if sends(command) { kill.clone() } else { Verdict::Pass });
        let (from, to) = (local.through(&wire, &[]), remote.through(&wire, &[]));
        let running = bridge(&from, &to).start().unwrap();
        until(|| wire.is_down()).await;
        assert_eq!(running.shutdown().await.unwrap().forwarded, 0);
        assert_eq!(local.record_count().await, 3);
    }
    assert_eq!(run(bridge(&local.factory, &remote.factory)).await.unwrap().forwarded, 3);
    assert_eq!(remote.drain_texts("out").await, ["0", "1", "2"]);
    assert!(local.drain("DLQ.in").await.is_empty());
}

#[tokio::test]
async fn a_full_target_holds_the_bridge_up_and_keeps_the_order() {
    let local = Broker::new("max-deliveries=1").await;
    let remote = Broker::new("max-messages=2&send-timeout=1ms").await;
    local.send_texts("in", 0..10).await;
    let running = bridge(&local.factory, &remote.factory).batch_size(2).start().unwrap();
    until(|| running.counters().retries > 3).await;
    assert!(running.fault().unwrap().to_string().contains("is full"));
    let source = Source::queue("out").unwrap();
    let mut consumer = remote.session().await.create_consumer(source).await.unwrap();
    for number in 0..10 {
        assert_eq!(consumer.receive().await.unwrap().unwrap().text().unwrap(), number.to_string());
    }
    assert_eq!(running.shutdown().await.unwrap().forwarded, 10);
}

#[tokio::test]
async fn a_batch_that_has_to_be_split_keeps_its_order_at_a_target_that_is_full_for_a_moment() {
    let (local, remote) = pair().await;
    local.send_texts("in", ["large", "a", "b", "c", "d"]).await;
    let has_been_full = AtomicBool::new(false);
    let wire = Wire::new(move |command| {
        let sends = match command {
            Command::Send { outgoing, .. } => std::slice::from_ref(outgoing),
            Command::Commit(commit) => &commit.sends,
            _ => &[],
        };
        let has = |text| {
            sends.iter().any(|one| one.envelope.message().body() == Message::text(text).body())
        };
        if has("large") {
            return Verdict::Refuse(Error::new(ErrorKind::LimitExceeded, "it is too large"));
        }
        if has("b") && !has_been_full.swap(true, SeqCst) {
            return Verdict::RefuseLater(Error::new(ErrorKind::ResourceAllocation, "it is full"));
        }
        Verdict::Pass
    });
    let counters = run(bridge(&local.factory, &remote.through(&wire, &[]))).await.unwrap();
    assert_eq!((counters.retries, counters.dead_lettered), (1, 1));
    assert_eq!(remote.drain_texts("out").await, ["a", "b", "c", "d"]);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_is_down_is_not_taken_for_an_idle_one() {
    let (local, remote) = (support::Broker::new().await, Broker::new("").await);
    let idle_limit = Duration::from_secs(10);
    let running = bridge(&local.restoring_factory(), &remote.factory).stop_when_idle(idle_limit);
    let running = running.start().unwrap();
    running.ready().await.unwrap();
    local.go_down(ErrorKind::ConnectionLost);
    local.fill("in", ["a"]).await;
    tokio::time::sleep(5 * idle_limit).await;
    local.come_up();
    running.finished().await.unwrap();
    assert_eq!(remote.drain_texts("out").await, ["a"]);
}

#[tokio::test]
async fn a_source_with_no_room_for_records_is_drained_all_the_same() {
    for refuses_only_deletions in [false, true] {
        let (local, remote) = pair().await;
        local.send_texts("in", 0..3).await;
        let wire = Wire::new(move |command| match command {
            Command::Commit(commit)
                if commit
                    .records
                    .iter()
                    .any(|one| one.value.is_none() || !refuses_only_deletions) =>
            {
                Verdict::Refuse(Error::new(ErrorKind::ResourceAllocation, "the disk is full"))
            }
            _ => Verdict::Pass,
        });
        let running = bridge(&local.through(&wire, &[]), &remote.factory).start().unwrap();
        until(|| running.counters().forwarded == 3).await;
        assert_eq!(remote.drain_texts("out").await, ["0", "1", "2"]);
    }
}

#[tokio::test]
async fn a_target_that_denies_access_stops_the_bridge_and_nothing_is_dead_lettered() {
    let (local, remote) = pair().await;
    local.send_texts("in", ["a"]).await;
    let denial = Verdict::Refuse(Error::new(ErrorKind::Security, "not allowed"));
    let wire =
        Wire::new(move |command| if sends(command) { denial.clone() } else { Verdict::Pass });
    let error = run(bridge(&local.factory, &remote.through(&wire, &[]))).await.unwrap_err();
    assert!(error.to_string().contains("at the target") && error.to_string().contains("allowed"));
    assert_eq!(local.drain_texts("in").await, ["a"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stop_in_mid_stream_repeats_nothing_even_without_duplicate_detection() {
    let (local, remote) = pair().await;
    local.send_texts("in", 0..3000).await;
    let plain = bridge(&local.lacking(BARE), &remote.lacking(BARE)).batch_size(7);
    let mut forwarded = 0;
    while forwarded < 3000 {
        let running = plain.clone().start().unwrap();
        until(|| running.counters().forwarded > 0).await;
        forwarded += running.shutdown().await.unwrap().forwarded;
    }
    assert!(remote.drain_texts("out").await.into_iter().eq((0..3000).map(|n| n.to_string())));
}
