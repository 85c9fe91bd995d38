//! `send --key`, `send --at` and `cancel`.

use crate::support::{Outcome, Shell, json_lines};

#[test]
fn a_later_send_replaces_and_a_cancel_says_whether_it_was_in_time() {
    for (to, source) in [("q", "q"), ("topic:t", "topic:t --durable d")] {
        let shell = Shell::new();
        shell.run("subscribe topic:t --durable d").ok();
        let first = shell.run(&format!("send {to} first --delay 24h --key k"));
        assert_eq!((first.code, first.stderr.as_str()), (Some(0), ""));
        shell.run(&format!("send {to} second --delay 24h --key k")).exits(0, &["replaced"]);
        assert!(shell.run(&format!("cancel {to} k")).ok().contains("cancelled"));
        shell.run(&format!("cancel {to} k")).exits(1, &["no message waits", "\"k\""]);

        shell.run(&format!("send {to} third --delay 24h --key k")).ok();
        shell.run(&format!("send {to} fourth --delay 1ms --key k")).exits(0, &["replaced"]);
        assert_eq!(shell.run(&format!("receive {source} --count 1")).ok(), "fourth\n");
        shell.run(&format!("cancel {to} k")).exits(1, &["become due"]);
        assert!(shell.run("check").ok().contains("total: 0 messages"));
    }
}

#[test]
fn a_key_takes_one_message() {
    let shell = Shell::new();
    shell.run("send q a b --delay 1h --key k").exits(2, &["one message"]);
    shell.run("cancel q k").exits(2, &["no store"]);
    shell.feed("send q --lines --key k", "a\nb\n").exits(2, &["line 2", "1 message was sent"]);
    assert_eq!(shell.drain("q"), "a\n");
    shell.run(r#"send q a --key " ""#).exits(2, &["blank"]);
}

#[test]
fn a_dump_keeps_its_keys() {
    let shell = Shell::new();
    shell.run("send q a --delay 24h --key k").ok();
    let dump = shell.run("browse q --all --jsonl").ok();
    shell.feed("send copy --jsonl", dump).ok();
    shell.run("cancel copy k").ok();
    shell.run("cancel q k").ok();
}

#[test]
fn a_time_is_local_unless_it_has_an_offset() {
    let shell = Shell::new();
    let in_berlin = |time: &str| {
        let mut send = shell.command(&format!(r#"send q a --at "{time}""#));
        Outcome::of(send.env("TZ", "Europe/Berlin"), b"")
    };
    let same = [
        "2100-01-05T08:00:00Z",
        "2100-01-05 10:00+02:00",
        "2100-01-05 09:00",
        " 2100-01-05T09:00:00 ",
    ];
    for time in same {
        in_berlin(time).ok();
    }
    let sent = json_lines(&shell.run("browse q --all --jsonl").ok());
    assert_eq!(sent.len(), same.len());
    assert!(
        sent.iter().all(|one| one["headers"]["JMSDeliveryTime"] == 4_102_819_200_000_u64),
        "{sent:?}"
    );

    in_berlin("2100-03-28 02:30").exits(2, &["skip or repeat"]);
    in_berlin("tomorrow").exits(2, &["--at", "such as"]);
    shell.run("send q a --at 2100-01-05 --delay 1h").exits(2, &["--delay"]);
    shell.run("send q a --at 2100-01-05 --ttl 1h").exits(2, &["expire before"]);
}

#[test]
fn a_move_says_when_a_key_is_taken() {
    let shell = Shell::new();
    for queue in ["a", "b"] {
        shell.run(&format!("send {queue} x --delay 1h --key k")).ok();
    }
    shell.run("move a b").exits(1, &["left 1 message that would double a delay key of queue:b"]);
}
