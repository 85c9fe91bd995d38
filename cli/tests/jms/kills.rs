//! SIGKILL, after so many lines of a command's output have been read.

use std::collections::HashSet;
use std::io::Write;
use std::thread;

use serde_json::Value as Json;

use crate::support::{Running, Shell, json_lines, numbered};

/// Gives all that the command printed.
fn kill_after(mut running: Running, lines: usize) -> String {
    let read = running.read_lines(lines);
    running.child.kill().unwrap();
    let outcome = running.finish();
    assert_eq!(outcome.code, None, "it ended before the kill: {}", outcome.stderr);
    read + str::from_utf8(&outcome.stdout).unwrap()
}

/// Feeds a sender numbered lines without end, and gives the ids that it printed.
fn kill_sender(shell: &Shell, flags: &str, lines: usize) -> String {
    let mut sender = shell.start(&format!("send q --lines --print-ids {flags}"));
    let mut stdin = sender.child.stdin.take().unwrap();
    thread::scope(|scope| {
        scope.spawn(move || (0..).all(|n| stdin.write_all(format!("{n}\n").as_bytes()).is_ok()));
        kill_after(sender, lines)
    })
}

#[test]
fn a_killed_sender_has_stored_every_id_that_it_printed() {
    let shell = Shell::new();
    for (flags, group) in [("", 1), ("--transaction 7", 7)] {
        for lines in [1, 300, 4000] {
            let ids = kill_sender(&shell, flags, lines);
            let stored = shell.drain_json("q");
            assert!(stored.len() >= ids.lines().count() && stored.len().is_multiple_of(group));
            for (number, message) in stored.iter().enumerate() {
                assert_eq!(message["text"], number.to_string());
            }
            for (id, message) in ids.lines().zip(&stored) {
                assert_eq!(message["headers"]["JMSMessageID"], id);
            }
        }
    }
}

#[test]
fn a_dedup_id_resumes_a_killed_sender() {
    let shell = Shell::new();
    for lines in [1, 2000] {
        kill_sender(&shell, "--dedup-id job", lines);
    }
    let total = shell.run("browse q").ok().lines().count() + 100;
    shell.feed("send q --lines --dedup-id job", numbered(total)).ok();
    assert!(shell.drain("q") == numbered(total));
}

/// Asserts that each of the first `count` numbers came, and that every repeat was flagged.
fn assert_all_came_and_repeats_are_flagged(printed: &[Json], count: usize) {
    let mut seen = HashSet::new();
    for message in printed {
        let number: usize = message["text"].as_str().unwrap().parse().unwrap();
        assert!(seen.insert(number) || message["headers"]["JMSRedelivered"] == true, "{message}");
    }
    assert!(seen == (0..count).collect());
    assert!(printed.len() > count, "no kill caused a repeat");
}

#[test]
fn a_killed_receiver_loses_nothing_and_flags_what_it_repeats() {
    for (destination, flags) in [("q", ""), ("topic:t", "--durable audit")] {
        let shell = Shell::new();
        let source = format!("{destination} {flags}");
        shell.drain(&source);
        shell.feed(&format!("send {destination} --lines"), numbered(12_000)).ok();
        let mut printed = String::new();
        for lines in [1, 1024, 100, 1025, 2500, 900] {
            printed += &kill_after(shell.start(&format!("receive {source} --jsonl")), lines);
        }
        printed += &shell.drain(&format!("{source} --jsonl"));
        assert_all_came_and_repeats_are_flagged(&json_lines(&printed), 12_000);
    }
}

#[test]
fn kills_never_make_dead_letters() {
    let shell = Shell::new();
    // Too large for a pipe, so it is never printed whole and never acknowledged.
    let large = "x".repeat(2 << 20);
    shell.feed("send q --jsonl", format!(r#"{{"text": "first\n{large}"}}"#)).ok();
    for _ in 0..12 {
        kill_after(shell.start("receive q"), 1);
    }
    assert_eq!(shell.drain("DLQ.q"), "");
    let count = &shell.drain_json("q")[0]["properties"]["JMSXDeliveryCount"]["value"];
    assert_eq!(count, 2, "it is flagged, and has spent no attempt");
}
