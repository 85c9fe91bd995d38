//! The commands on a `multicast:` URL, with a process for each peer, on loopback.

use crate::support::{Running, Shell, json_lines, numbered};

/// Gives the `--url` of the peer with a name, in a group that no other test has.
fn group() -> impl Fn(&str, &str) -> String {
    let [a, b, c, _] = getrandom::u32().unwrap().to_le_bytes();
    move |name, more| {
        format!(
            "--url multicast://239.253.{a}.{b}:{}?dir={name}&name={name}&{more}",
            20_000 + u16::from(c)
        )
    }
}

#[test]
fn peers_with_no_key_file_meet_only_those_of_their_own_user() {
    let (own, other, url) = (Shell::new(), Shell::new(), group());
    let mut receiver =
        own.start(&format!("{} receive topic:t --count 1", url("a", ""))).when_ready();
    let stranger =
        other.run(&format!("{} send topic:t forged", url("b", "require=a&peer-timeout=3s")));
    stranger.exits(1, &["\"a\""]);
    own.run(&format!("{} send topic:t genuine", url("c", "require=a"))).ok();
    assert_eq!(receiver.read_lines(1), "genuine\n");
    assert!(receiver.finish().stderr.contains("key-file"));

    let mut homeless = own.command(&format!("{} send topic:t x", url("d", "")));
    let refused = homeless.env("HOME", own.path("missing")).output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("key-file=PATH"), "{refused:?}");
    assert!(!own.path("d").exists());
}

fn stop(running: Running) -> String {
    running.signal("TERM");
    running.finish().ok()
}

#[test]
fn two_terminals_exchange_messages_through_a_queue_and_a_topic() {
    let (shell, url) = (Shell::new(), group());
    for destination in ["orders", "topic:news"] {
        let receiver = shell
            .start(&format!("{} receive {destination} --count 2000", url("a", "")))
            .when_ready();
        let receiver = std::thread::spawn(|| receiver.finish());
        shell
            .feed(
                &format!("{} send {destination} --lines", url("b", "require=a&linger=60s")),
                numbered(2000),
            )
            .ok();
        assert_eq!(receiver.join().unwrap().ok(), numbered(2000));
    }
}

#[test]
fn a_send_that_nobody_has_taken_exits_with_3_and_a_peer_delivers_it_later() {
    let (shell, url) = (Shell::new(), group());
    shell
        .run(&format!("{} send orders x y", url("a", "")))
        .exits(3, &["2 messages for queue:orders", "jms peer"]);
    shell.run(&format!("{} send topic:unheard z", url("a", ""))).ok();
    shell
        .run(&format!("{} send other z --non-persistent", url("a", "")))
        .exits(3, &["end with this process"]);
    assert!(shell.run(&format!("{} check", url("a", ""))).ok().contains("total: 2 messages"));

    let journal = || std::fs::read(shell.path("a/0000000001.journal")).unwrap();
    let before = journal();
    assert_eq!(shell.run(&format!("{} browse orders", url("a", ""))).ok(), "x\ny\n");
    assert!(journal() == before, "a look changed the peer's directory");

    let peer = shell.start(&format!("{} peer", url("a", ""))).when_ready();
    shell.run(&format!("{} send orders z", url("a", ""))).exits(2, &[]);
    let beside_it = url("a", "require=a&stall-limit=60s");
    assert_eq!(shell.run(&format!("{beside_it} browse orders")).ok(), "x\ny\n");
    assert_eq!(
        shell.run(&format!("{} browse orders", url("b", "require=a&stall-limit=60s"))).ok(),
        "x\ny\n"
    );
    assert!(!shell.path("b").exists());
    assert_eq!(
        shell.run(&format!("{} receive orders --count 2", url("b", "require=a"))).ok(),
        "x\ny\n"
    );
    let said = stop(peer);
    let words: Vec<_> = said.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert!(words.starts_with(&["peer", "holds", "joined", "left", "joined"]), "{said}");
    assert!(
        words.ends_with(&["counters"]) && said.contains(" repairs=") && said.contains(" forged=0"),
        "{said}"
    );
}

#[test]
fn a_relay_lets_a_sender_and_a_subscriber_never_meet() {
    let (shell, url) = (Shell::new(), group());
    let relay = shell.start(&format!("{} peer", url("relay", ""))).when_ready();
    shell.run(&format!("{} subscribe topic:news --durable audit", url("a", "require=relay"))).ok();
    shell.run(&format!("{} send topic:news x y", url("b", "require=relay&via=relay"))).ok();
    let receive =
        format!("{} receive topic:news --durable audit --count 2", url("a", "require=relay"));
    assert_eq!(shell.run(&receive).ok(), "x\ny\n");
    shell.run(&format!("{} unsubscribe audit", url("b", "require=relay"))).ok();
    stop(relay);
    shell
        .run(&format!("{} send topic:news z", url("b", "require=relay&peer-timeout=1s")))
        .exits(1, &["\"relay\""]);
}

#[test]
fn forget_frees_what_waits_for_a_peer_that_is_gone() {
    let (shell, url) = (Shell::new(), group());
    let peer = shell.start(&format!("{} peer", url("a", ""))).when_ready();
    shell.run(&format!("{} subscribe topic:news --durable audit", url("gone", "require=a"))).ok();
    stop(peer);
    let send = format!("{} send topic:news x", url("a", ""));
    let waiting = shell.run(&send);
    let store = waiting.stderr.split("at the peer ").nth(1).unwrap()[..32].to_owned();
    waiting.exits(3, &["1 message for the subscription \"audit\""]);

    shell.run(&format!("{} forget gone", url("a", ""))).exits(2, &["32 hexadecimal"]);
    shell.run(&format!("forget {store}")).exits(2, &["multicast://"]);
    shell.run(&format!("{} forget {store}", url("a", ""))).ok();
    shell.run(&send).ok();
}

#[test]
fn a_stream_is_measured_between_processes() {
    let (shell, url) = (Shell::new(), group());
    for kind in ["", "durable-"] {
        let subscriber =
            shell.start(&format!("{} bench {kind}subscribe --json", url("a", ""))).when_ready();
        let published = shell
            .run(&format!("{} bench {kind}publish --json --seconds 0.05", url("b", "require=a")))
            .ok();
        assert_eq!(
            json_lines(&subscriber.finish().ok())[0]["messages"],
            json_lines(&published)[0]["messages"]
        );
    }
}
