//! `jms receive` into a pipe, whose reader may stop anywhere.

use std::io::{BufRead, BufReader};

use serde_json::Value as Json;

use crate::support::{Shell, json_lines, numbered};

fn browsed(shell: &Shell) -> Vec<Json> {
    json_lines(&shell.run("browse q --all --jsonl").ok())
}

fn tried(messages: &[Json]) -> usize {
    messages.iter().filter(|one| one["headers"]["JMSRedelivered"] == true).count()
}

#[test]
fn a_reader_that_stops_early_consumes_only_its_lines_and_spends_no_attempt() {
    let shell = Shell::new();
    shell.feed("send q --lines", numbered(1000)).ok();
    let mut taken = String::new();
    for lines in [0, 1, 1, 10, 300] {
        let mut receiver = shell.start("receive q --idle 1h");
        // It reads as `head` does: all that is there.
        taken += &receiver.read_lines(lines);
        receiver.stdout = None;
        receiver.finish().exits(1, &["closed by its reader"]);
    }
    assert_eq!(taken, numbered(312));
    let left = browsed(&shell);
    assert_eq!((left.len(), &left[0]["text"], tried(&left)), (688, &"312".into(), 0));
}

#[test]
fn a_message_that_was_read_in_part_comes_again_flagged() {
    let shell = Shell::new();
    shell.feed("send q --jsonl", "{\"text\": \"a\\nb\"}\n{}").ok();
    let mut receiver = shell.start("receive q");
    let mut reader = BufReader::with_capacity(1, receiver.stdout.take().unwrap().into_inner());
    reader.read_line(&mut String::new()).unwrap();
    drop(reader);
    receiver.finish().exits(1, &["closed by its reader"]);
    let left = browsed(&shell);
    assert_eq!((left.len(), tried(&left)), (2, 1));
}

#[test]
fn a_receiver_whose_reader_has_stalled_holds_one_message() {
    let shell = Shell::new();
    shell.feed("send q --lines", numbered(3000)).ok();
    let _owner = shell.start("receive other").when_ready();
    let mut receiver = shell.start("receive q");
    receiver.read_lines(700);
    // Those that were read may share their acknowledgement with the one in the pipe.
    let unread = || browsed(&shell).into_iter().rev().take(2300);
    while unread().filter(|one| one["properties"]["JMSXState"]["value"] == 4).count() != 1 {}
    drop(receiver);
    while unread().any(|one| one["properties"]["JMSXState"]["value"] == 4) {}
    assert_eq!(tried(&unread().collect::<Vec<_>>()), 1);
}
