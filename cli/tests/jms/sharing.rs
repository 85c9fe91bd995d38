//! Several commands on one directory.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use crate::support::{Running, Shell, numbered};

/// A command that holds the store and touches no message. The first is the owner.
fn bystander(shell: &Shell) -> Running {
    shell.start("receive nothing").when_ready()
}

#[test]
fn a_receiver_prints_what_another_process_sends() {
    let shell = Shell::new();
    let receiver = shell.start("receive q --count 3").when_ready();
    shell.run("send q one").ok();
    shell.feed("send q --lines", "two\nthree\n").ok();
    assert_eq!(receiver.finish().ok(), "one\ntwo\nthree\n");
    assert!(!shell.path("jms-data/.socket").exists());
}

#[test]
fn a_receiver_goes_on_when_the_sender_that_owned_the_store_ends() {
    let shell = Shell::new();
    let mut sender = shell.start("send q --lines --print-ids");
    sender.write("one\n");
    sender.read_lines(1);
    let mut receiver = shell.start("receive q --count 3").when_ready();
    sender.write("two\n");
    assert_eq!(receiver.read_lines(2), "one\ntwo\n");
    while !shell.run("browse q").ok().is_empty() {}
    drop(sender.child.stdin.take());
    sender.finish().ok();
    shell.run("send q three").ok();
    assert_eq!(receiver.finish().ok(), "three\n");
}

#[test]
fn senders_that_race_for_a_new_directory_each_store_their_lines_once() {
    const SENDERS: usize = 6;
    let shell = Shell::new();
    thread::scope(|scope| {
        for queue in 0..SENDERS {
            let shell = &shell;
            scope.spawn(move || shell.feed(&format!("send q{queue} --lines"), numbered(300)).ok());
        }
    });
    for queue in 0..SENDERS {
        assert_eq!(shell.drain(&format!("q{queue}")), numbered(300));
    }
}

#[test]
fn a_sender_outlives_killed_owners_and_stores_each_line_once() {
    let (shell, is_enough) = (Shell::new(), AtomicBool::new(false));
    let mut owner = bystander(&shell);
    let mut sender =
        shell.start("send q --lines --print-ids --url file:jms-data?send-window=64KiB");
    let mut stdin = sender.child.stdin.take().unwrap();
    let (mut ids, is_enough) = (String::new(), &is_enough);
    let lines = thread::scope(|scope| {
        let feeder = scope.spawn(move || {
            let numbers = (0..).take_while(|_| !is_enough.load(SeqCst));
            // Wide, so that the pipe holds few.
            numbers.take_while(|n| stdin.write_all(format!("{n:200}\n").as_bytes()).is_ok()).count()
        });
        // Dropped at a failure too, which ends the feeder.
        let mut sender = sender;
        for count in [1, 300, 50, 700] {
            ids += &sender.read_lines(count);
            // Held back until another owner is there, or the sender would take over.
            owner.stop();
            sender.stop();
            owner.child.kill().unwrap();
            owner.child.wait().unwrap();
            owner = bystander(&shell);
            sender.signal("CONT");
        }
        ids += &sender.read_lines(2000);
        owner.child.kill().unwrap();
        ids += &sender.read_lines(500);
        is_enough.store(true, SeqCst);
        sender.stdout.as_mut().unwrap().read_to_string(&mut ids).unwrap();
        sender.finish().exits(0, &["interrupted"]);
        feeder.join().unwrap()
    });
    let stored = shell.drain_json("q");
    assert_eq!((stored.len(), ids.lines().count()), (lines, lines));
    for (number, (id, message)) in ids.lines().zip(&stored).enumerate() {
        assert_eq!(message["text"], format!("{number:200}"));
        assert_eq!(message["headers"]["JMSMessageID"], id);
    }
}

#[test]
fn a_stopped_owner_is_waited_for_and_never_replaced() {
    let shell = Shell::new();
    let owner = shell.start("receive q --count 1").when_ready();
    owner.stop();
    let mut sender = shell.start("send q waited");
    sender.await_mention(&format!("process {} (jms), which is stopped", owner.child.id()));
    owner.signal("CONT");
    assert_eq!(owner.finish().ok(), "waited\n");
    sender.finish().ok();
}

#[test]
fn clients_of_a_stopped_owner_time_out_and_obey_signals() {
    let (shell, url) = (Shell::new(), "--url file:jms-data?owner-timeout=4s");
    let owner = bystander(&shell);
    let client = shell.start(&format!("receive q {url}")).when_ready();
    owner.stop();
    let process = format!("process {}", owner.child.id());
    let late = ["send q x", "stats"].map(|command| shell.start(&format!("{command} {url}")));
    client.signal("TERM");
    assert!(client.finish().stderr.contains(&process));
    late.into_iter().for_each(|one| drop(one.finish().exits(2, &[&process, "stopped"])));
}

#[test]
fn an_owner_that_ends_in_order_takes_no_message_with_it() {
    let shell = Shell::new();
    let owner = bystander(&shell);
    let mut subscriber = shell.start("receive topic:news --count 3000").when_ready();
    // More than its pipe holds, so most wait in the store.
    let news: String = (0..3000).map(|number| format!("{number:200}\n")).collect();
    shell.feed("send topic:news --lines", &news).ok();
    shell.run("send jobs a b c --non-persistent").ok();
    owner.signal("TERM");
    owner.finish().ok();
    assert_eq!(shell.run("browse jobs").ok(), "a\nb\nc\n");
    assert_eq!(subscriber.read_lines(3000), news);
    let ended = subscriber.finish();
    assert_eq!((ended.code, &*ended.stderr), (Some(0), ""));
}

#[test]
fn a_command_that_only_looks_keeps_nothing_from_a_service_and_changes_no_setting() {
    let shell = Shell::new();
    let url = "--url file:jms-data?client-id=service&max-messages=2&send-timeout=0s";
    shell.run(&format!("send q 1 2 {url}")).ok();
    let mut watcher = shell.start(&format!("stats --watch --json --interval 10ms {url}"));
    watcher.read_lines(1);
    watcher.stop();
    assert_eq!(shell.drain(&format!("q --count 1 {url}")), "1\n");
    watcher.signal("CONT");
    while !watcher.read_lines(1).contains(r#""depth":1,"#) {}

    for look in ["stats", "browse q", "purge q --dry-run"] {
        shell.run(&format!("{look} --url file:jms-data?max-messages=1&overflow=drop-oldest")).ok();
    }
    shell.run("send q 3").ok();
    shell.run("send q 4").exits(1, &["is full"]);
    assert!(shell.run("stats").ok().ends_with("\nsettings: max-messages=2 send-timeout=0s\n"));
    assert!(shell.run("stats --json").ok().contains(r#""max-messages":"2""#));
    assert!(shell.run("stats --settings").ok().contains("max-deliveries=10"));
}

#[test]
fn a_backoff_outlasts_its_process_and_is_shown() {
    let shell = Shell::new();
    shell.run("send q poison --url file:jms-data?backoff=1h").ok();
    let worker = shell.start("receive q --exec false").when_ready();
    while !shell.run("stats").ok().contains("queue:q has 1 backing off; next attempt in 60m") {}
    worker.signal("TERM");
    worker.finish();

    let stats = shell.run("stats --json").ok();
    assert!(
        stats.contains(r#""backing_off":1"#) && stats.contains(r#""last_error":"the"#),
        "{stats}"
    );
    shell.run("browse q --all").exits(0, &["is backing off; next attempt in", "last error: the"]);
    let shown = shell.run("browse q --all --jsonl").ok();
    assert!(shown.contains("JMS_LastError") && shown.contains("JMS_NextAttempt"), "{shown}");
    assert_eq!(shell.drain("q"), "");
    shell.feed("send copy --jsonl", shown).ok();
}

#[test]
fn a_stale_socket_troubles_neither_a_copy_nor_maintenance() {
    let shell = Shell::new();
    let owner = bystander(&shell);
    shell.run("send q kept").ok();
    drop(owner);
    assert!(shell.path("jms-data/.socket").exists());
    let mut copy = Command::new("cp");
    assert!(
        copy.arg("-R")
            .args(["jms-data", "copy"].map(|name| shell.path(name)))
            .status()
            .unwrap()
            .success()
    );
    shell.run("check").ok();
    std::fs::write(shell.path("jms-data/store"), "damaged").unwrap();
    shell.run("repair").ok();
    assert_eq!(shell.drain("q"), "kept\n");
    assert_eq!(shell.drain("q --url file:copy"), "kept\n");
}
