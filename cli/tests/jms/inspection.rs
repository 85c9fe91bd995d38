//! Looking into subscriptions and connections, and ending a backoff.

use crate::support::{Shell, json_lines};

#[test]
fn one_subscription_is_browsed_and_swept() {
    let shell = Shell::new();
    for client in ["one", "other"] {
        shell
            .run(&format!(
                "--url file:jms-data?retain=1h --client-id {client} subscribe topic:t --durable d"
            ))
            .ok();
    }
    shell.run("send topic:t a b c").ok();
    shell.run("purge topic:t --subscription d").exits(2, &["more than one", "one/d", "other/d"]);
    shell.run("purge topic:t --subscription one/d --count 1").ok();
    shell.run("move topic:t q --subscription one/d --count 1").ok();
    for (what, left) in [
        ("q", "b\n"),
        ("topic:t --subscription one/d", "c\n"),
        ("topic:t --subscription other/d", "a\nb\nc\n"),
        ("topic:t --retained", "a\nb\nc\n"),
    ] {
        assert_eq!(shell.run(&format!("browse {what}")).ok(), left);
    }
    assert!(shell.run("stats --disk").ok().trim().parse::<u64>().unwrap() > 0);
}

#[test]
fn a_backoff_is_ended() {
    let shell = Shell::new();
    shell.run("--url file:jms-data?backoff=1h&max-backoff=1h send q a").ok();
    shell.run("receive q --count 2 --exec false").exits(1, &[]);
    assert_eq!(shell.run("retry q").ok(), "retried 1 message from queue:q\n");
    assert_eq!(shell.drain("q"), "a\n");
}

#[test]
fn a_connection_is_closed_and_its_client_comes_back() {
    let shell = Shell::new();
    let _owner = shell.start("serve --listen 127.0.0.1:0").when_ready();
    let mut reader = shell.start("--client-id reader receive q").when_ready();
    let id = || {
        let all = json_lines(&shell.run("connections --json").ok()).remove(0);
        let own = all
            .as_array()
            .unwrap()
            .iter()
            .find(|one| one["holder"].as_str().unwrap().ends_with("as reader"));
        own.unwrap()["id"].clone()
    };
    let first = id();
    shell.run(&format!("disconnect {first}")).ok();
    shell.run(&format!("disconnect {first}")).exits(2, &["no connection"]);
    shell.run("send q a").ok();
    assert_eq!(reader.read_lines(1), "a\n");
    assert_ne!(id(), first);
}
