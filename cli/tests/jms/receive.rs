//! `jms receive` and `jms browse`.

use crate::support::{Shell, numbered};

#[test]
fn count_takes_no_more_than_it_asks() {
    let shell = Shell::new();
    shell.feed("send q --lines", numbered(1500)).ok();
    assert_eq!(shell.run("receive q --count 0").exits(0, &["ready\n"]), "");
    assert_eq!(shell.run("receive q --count 1100").ok(), numbered(1100));
    let rest = shell.drain_json("q");
    assert_eq!((rest.len(), rest[0]["text"].as_str()), (400, Some("1100")));
    assert!(rest.iter().all(|message| message["headers"]["JMSRedelivered"] == false));
}

#[test]
fn idle_ends_a_count_that_cannot_be_reached() {
    let shell = Shell::new();
    assert_eq!(shell.run("receive q --count 5 --idle 20ms").ok(), "");
}

#[test]
fn batches_fit_a_small_limit_on_unacknowledged_messages() {
    let shell = Shell::new();
    shell.feed("send q --lines", numbered(10)).ok();
    assert_eq!(shell.drain("q --url file:jms-data?max-unacknowledged=3"), numbered(10));
}

#[test]
fn a_selector_leaves_the_rest() {
    let shell = Shell::new();
    shell.run("send q a --property n:int=1").ok();
    shell.run("send q b --property n:int=2").ok();
    assert_eq!(shell.run(r#"browse q --selector "n = 1""#).ok(), "a\n");
    assert_eq!(shell.drain(r#"q --selector "-n = -2""#), "b\n");
    assert_eq!(shell.drain("q"), "a\n");
}

#[test]
fn browsing_consumes_nothing() {
    let shell = Shell::new();
    shell.feed("send q --lines", numbered(3000)).ok();
    assert_eq!(shell.run("browse q --idle 1h").ok(), numbered(3000));
    assert_eq!(shell.run("browse q --count 2").ok(), numbered(2));
    assert!(shell.run("browse q --jsonl").ok() == shell.drain("q --jsonl"));
    shell.run("browse topic:t").exits(2, &["topic:t"]);
}

#[cfg(target_os = "linux")]
#[test]
fn an_outage_is_not_idle_time() {
    let shell = Shell::new();
    shell.run("send q a b").ok();
    let mut server = shell.start("serve --listen 127.0.0.1:0").when_ready();
    let address = server.read_lines(1).trim().replace("http://", "");
    // It cannot come to the end of the queue before its output is read.
    let mut receiver = shell.start(&format!("receive q --idle 1ms --url soap://{address}"));
    receiver.await_mention("ready");
    drop(server);
    let output = receiver.stdout.take().unwrap();
    let reader = std::thread::spawn(move || std::io::read_to_string(output).unwrap());
    receiver.await_mention("waiting for the provider");
    let _server = shell.start(&format!("serve --listen {address}")).when_ready();
    receiver.finish().ok();
    assert!(reader.join().unwrap().ends_with("a\nb\n"));
}
