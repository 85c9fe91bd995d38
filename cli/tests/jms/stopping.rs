//! Signals, and a standard output that is closed, full or stalled.

use std::fs::File;

use crate::support::{Outcome, Shell, json_lines, numbered};

/// Far more than a pipe holds, as JSON or as ids.
const MESSAGES: usize = 5000;

fn filled() -> Shell {
    let shell = Shell::new();
    shell.feed("send q --lines", numbered(MESSAGES)).ok();
    shell
}

/// After a kill, recovery would flag messages that were never taken.
fn assert_closed_cleanly_with_all_kept(shell: &Shell) {
    let rest = shell.drain_json("q");
    assert_eq!(rest.len(), MESSAGES);
    assert_eq!(rest[0]["headers"]["JMSRedelivered"], true);
    assert_eq!(rest[1024]["headers"]["JMSRedelivered"], false);
}

#[test]
fn a_signal_ends_a_receiver_with_what_it_printed_acknowledged() {
    for signal in ["INT", "TERM"] {
        let shell = Shell::new();
        shell.run("send q a b").ok();
        let mut receiver = shell.start("receive q").when_ready();
        assert_eq!(receiver.read_lines(2), "a\nb\n");
        receiver.signal(signal);
        assert_eq!(receiver.finish().ok(), "");
        assert_eq!(shell.drain("q"), "");
    }
}

#[test]
fn a_signal_ends_a_receiver_whose_reader_has_stalled() {
    let shell = filled();
    let mut receiver = shell.start("receive q --jsonl").when_ready();
    let first = receiver.read_lines(1);
    receiver.signal("TERM");
    let printed = json_lines(&(first + &receiver.finish().ok())).len();
    let rest = shell.drain_json("q");
    let acknowledged = MESSAGES - rest.len();
    assert!(acknowledged <= printed, "{acknowledged} acknowledged, {printed} printed");
    assert_eq!(rest[0]["text"], acknowledged.to_string());
}

#[test]
fn a_receiver_whose_pipe_is_closed_loses_nothing() {
    let shell = filled();
    let mut command = shell.command("receive q");
    command.stdout(std::io::pipe().unwrap().1);
    Outcome::of(&mut command, b"").exits(1, &["standard output was closed"]);
    assert_closed_cleanly_with_all_kept(&shell);
}

#[cfg(target_os = "linux")]
#[test]
fn a_receiver_whose_output_is_full_loses_nothing() {
    let shell = filled();
    let full = || File::options().write(true).open("/dev/full").unwrap();
    Outcome::of(shell.command("receive q").stdout(full()), b"").exits(1, &["cannot write"]);
    Outcome::of(shell.command("browse q").stdout(full()), b"").exits(1, &["cannot write"]);
    assert_closed_cleanly_with_all_kept(&shell);
}

#[test]
fn a_receiver_whose_output_is_read_only_loses_nothing() {
    let shell = filled();
    let read_only = File::open("/dev/null").unwrap();
    Outcome::of(shell.command("receive q").stdout(read_only), b"").exits(1, &["cannot write"]);
    assert_closed_cleanly_with_all_kept(&shell);
}

#[test]
fn a_browser_whose_reader_has_had_enough_ends_quietly() {
    let shell = filled();
    let mut browser = shell.start("browse q --jsonl");
    browser.read_lines(1);
    browser.stdout = None;
    let outcome = browser.finish();
    assert_eq!((outcome.code, &*outcome.stderr), (Some(0), ""));
}

#[test]
fn a_sender_whose_pipe_is_closed_counts_all_that_it_sent() {
    let shell = Shell::new();
    let mut command = shell.command("send q --lines --print-ids");
    command.stdout(std::io::pipe().unwrap().1);
    let outcome = Outcome::of(&mut command, numbered(MESSAGES).as_bytes());
    let counts =
        outcome.stderr.lines().filter_map(|line| line.split(' ').next()?.parse::<usize>().ok());
    let sent = counts.sum();
    outcome.exits(1, &["standard output was closed"]);
    assert_eq!(shell.drain("q"), numbered(sent));
}

#[test]
fn a_signal_ends_a_sender_that_waits_for_input() {
    for (flags, input) in [("", "a\nb\nunfinished"), ("--transaction 2", "a\nb\nuncommitted\n")] {
        let shell = Shell::new();
        let mut sender = shell.start(&format!("send q --lines --print-ids {flags}"));
        sender.write(input);
        sender.read_lines(2);
        sender.signal("INT");
        assert_eq!(sender.finish().exits(1, &["interrupted", "2 messages were sent"]), "");
        assert_eq!(shell.drain("q"), "a\nb\n");
    }
}
