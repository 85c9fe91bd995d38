//! Signals, and a standard output that is closed, full or stalled.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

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
    assert!(rest.iter().all(|message| message["headers"]["JMSRedelivered"] == false));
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
    receiver.child.wait().unwrap();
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
fn a_dump_that_a_signal_cuts_short_fails() {
    let shell = filled();
    let mut browser = shell.start("browse q --jsonl");
    browser.read_lines(1);
    browser.signal("TERM");
    browser.child.wait().unwrap();
    browser.finish().exits(1, &["interrupted"]);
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

/// Relays to `server`, but keeps back whatever mentions `word`, and then reports that.
fn relay_that_swallows(word: &'static str, server: String) -> (String, mpsc::Receiver<()>) {
    let (listener, (report, reports)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap().to_string();
    let relay = move |mut client: TcpStream| -> io::Result<()> {
        let (mut upstream, report) = (TcpStream::connect(&server)?, report.clone());
        let (mut from, mut to) = (upstream.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        thread::spawn(move || -> io::Result<()> {
            let (mut seen, mut buffer) = (String::new(), [0; 4096]);
            while let count @ 1.. = client.read(&mut buffer)? {
                seen += &String::from_utf8_lossy(&buffer[..count]);
                if seen.contains(word) {
                    _ = report.send(());
                } else {
                    upstream.write_all(&buffer[..count])?;
                }
            }
            Ok(())
        });
        Ok(())
    };
    thread::spawn(move || listener.incoming().flatten().try_for_each(relay));
    (address, reports)
}

#[test]
fn a_signal_ends_a_command_whose_provider_does_not_answer_as_it_starts() {
    let shell = Shell::new();
    let mut server = shell.start("serve --listen 127.0.0.1:0 --lease 1h").when_ready();
    let server_address = server.read_lines(1).trim().replace("http://", "");
    let commands =
        ["send q x --client-id unheard", "receive unheard", "subscribe topic:unheard --durable d"];
    let signalled = commands.map(|command| {
        let (address, swallowed) = relay_that_swallows("unheard", server_address.clone());
        let running = shell.start(&format!("--url soap://{address} {command}"));
        swallowed.recv().unwrap();
        running.signal("TERM");
        running
    });
    for running in signalled {
        running.finish().exits(1, &["error: interrupted"]);
    }
}

#[test]
fn a_signal_ends_a_command_whose_provider_stops_answering() {
    let shell = Shell::new();
    shell.run("send unheard x").ok();
    let mut server = shell.start("serve --listen 127.0.0.1:0 --lease 1h").when_ready();
    let server_address = server.read_lines(1).trim().replace("http://", "");
    let commands = [
        ("send q unheard", "unheard"),
        ("purge unheard", "unheard"),
        ("receive unheard", "Settle"),
    ];
    let signalled = commands.map(|(command, word)| {
        let (address, swallowed) = relay_that_swallows(word, server_address.clone());
        let mut running = shell.start(&format!("--url soap://{address} {command}"));
        running.read_lines(usize::from(word == "Settle"));
        swallowed.recv().unwrap();
        running.signal("TERM");
        running
    });
    for running in signalled {
        running.finish().exits(1, &["the provider has not answered"]);
    }
}
