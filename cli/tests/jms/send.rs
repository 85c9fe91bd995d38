//! `jms send`: its sources and its flags.

use std::fs;

use serde_json::json;

use crate::support::{Shell, numbered};

#[test]
fn each_argument_is_a_message_and_a_bare_name_is_a_queue() {
    let shell = Shell::new();
    assert_eq!(shell.run(r#"send q "two words" "" -5"#).ok(), "");
    shell.run("send queue://q -- --flag").ok();
    assert_eq!(shell.drain("queue:q"), "two words\n\n-5\n--flag\n");
}

#[test]
fn a_hundred_thousand_lines_come_back_identically_and_once() {
    let words =
        ["Ångström's", "", "東京", " blank at each end ", "😀\t\"\\", "a\u{2028}b\rc", "\0"];
    let text: String = (0..100_000)
        .map(|n| format!("{}\n", words[n % words.len()].replace('a', &n.to_string())))
        .collect();
    let shell = Shell::new();
    let ids = shell.feed("send orders --lines --print-ids", &text).ok();
    assert_eq!(ids.lines().collect::<std::collections::HashSet<_>>().len(), 100_000);
    assert!(shell.drain("orders") == text);
    assert_eq!(shell.drain("orders"), "");
}

#[test]
fn marks_line_ends_and_utf16_make_no_difference() {
    let marked = "\u{feff}é\r\n\r\n😀";
    let utf16 = |split: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(split).collect();
    let shell = Shell::new();
    for input in [marked.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        shell.feed("send q --lines", Vec::<u8>::as_slice(&input)).ok();
        assert_eq!(shell.drain("q"), "é\n\n😀\n");
    }
    for nothing in ["", "\u{feff}"] {
        shell.feed("send q --lines", nothing).ok();
    }
    assert_eq!(shell.drain("q"), "");
}

#[test]
fn ids_print_in_order_while_the_input_stays_open() {
    let shell = Shell::new();
    let mut sender = shell.start("send q --lines --print-ids");
    let mut ids = String::new();
    // The second write ends within a line, which must not hold up the line before it.
    for input in ["aa\n", "b\nc", "\n"] {
        sender.write(input);
        ids += &sender.read_lines(1);
    }
    drop(sender.child.stdin.take());
    assert_eq!(sender.finish().ok(), "");
    let messages = shell.drain_json("q");
    let stored: Vec<_> = messages.iter().map(|one| &one["headers"]["JMSMessageID"]).collect();
    assert_eq!(stored, ids.lines().collect::<Vec<_>>());
    assert_eq!(messages[2]["text"], "c");
}

#[test]
fn a_file_is_one_bytes_message() {
    let shell = Shell::new();
    fs::write(shell.path("blob"), b"\xff\x00\n").unwrap();
    shell.run("send q --file blob").ok();
    shell.feed("send q --file -", b"\xfe").ok();
    assert_eq!(shell.run("browse q").stdout, b"\xff\x00\n\n\xfe\n");
    assert_eq!(shell.run("browse q --raw").stdout, b"\xff\x00\n\xfe");
    assert_eq!(shell.run("receive q --count 1").stdout, b"\xff\x00\n");
    assert_eq!(shell.drain_json("q")[0]["bytes"], "/g==");
}

#[test]
fn properties_are_strings_unless_typed() {
    let shell = Shell::new();
    let flags = "s=1 e= u=a:b=c b:boolean=true y:byte=-1 h:short=2 i:int=3 l:long=4 f:float=0.1 \
                 d:double=5";
    let flags: String = flags.split(' ').map(|flag| format!(" --property {flag}")).collect();
    shell.run(&format!("send q x {flags}")).ok();
    let typed = |name, value| json!({"type": name, "value": value});
    assert_eq!(
        shell.drain_json("q")[0]["properties"],
        json!({
            "s": "1", "e": "", "u": "a:b=c", "b": true, "y": typed("byte", json!(-1)),
            "h": typed("short", json!(2)), "i": typed("int", json!(3)), "l": 4,
            "f": typed("float", json!(0.1)), "d": 5.0, "JMSXDeliveryCount": typed("int", json!(1)),
        })
    );
}

#[test]
fn priority_lifetime_delay_and_persistence_take_effect() {
    let shell = Shell::new();
    shell.run("send q low --priority 0 --ttl 5m").ok();
    shell.run("send q high --priority 9 --delay 1ms").ok();
    shell.run("send q late --delay 1h").ok();
    shell.run("send q never --delay 2h --ttl 1h").exits(2, &["expire before"]);
    let high = shell.run(r#"receive q --count 1 --jsonl --selector "JMSPriority = 9""#).ok();
    let (high, rest) = (crate::support::json_lines(&high), shell.drain_json("q"));
    let since_send = |message: &serde_json::Value, name: &str| {
        let headers = &message["headers"];
        headers[name].as_u64().unwrap() - headers["JMSTimestamp"].as_u64().unwrap()
    };
    assert_eq!((&high[0]["text"], since_send(&high[0], "JMSDeliveryTime")), (&json!("high"), 1));
    assert_eq!((rest.len(), &rest[0]["headers"]["JMSPriority"]), (1, &json!(0)));
    assert_eq!(since_send(&rest[0], "JMSExpiration"), 300_000);
}

#[test]
fn transactions_commit_every_n_and_at_the_end() {
    let shell = Shell::new();
    let mut sender = shell.start("send q --lines --transaction 2 --print-ids");
    sender.write("a\nb\nc\n");
    sender.read_lines(2);
    drop(sender.child.stdin.take());
    assert_eq!(sender.finish().ok().lines().count(), 1);
    assert_eq!(shell.drain("q"), "a\nb\nc\n");
}

#[test]
fn a_dedup_id_makes_a_second_run_add_only_what_is_new() {
    let shell = Shell::new();
    shell.feed("send q --lines --dedup-id job", numbered(3)).ok();
    let again = shell.feed("send q --lines --dedup-id job --print-ids", numbered(5));
    assert_eq!(again.exits(0, &["3 messages were sent already"]).lines().count(), 5);
    shell.feed("send q --lines --dedup-id job --transaction 4", numbered(6)).ok();
    assert_eq!(shell.drain("q"), numbered(6));

    shell.run("send q new-key --dedup-id other").ok();
    shell.run("send r new-queue --dedup-id job").ok();
    assert_eq!(shell.drain("q") + &shell.drain("r"), "new-key\nnew-queue\n");
}

#[test]
fn a_full_queue_fails_at_its_line() {
    let shell = Shell::new();
    let send = "send q --lines --print-ids --url file:jms-data?max-messages=3&send-timeout=10ms";
    let mentions = ["line 4: queue:q is full", "3 messages were sent before it"];
    assert_eq!(shell.feed(send, numbered(6)).exits(1, &mentions).lines().count(), 3);
    shell.feed(&format!("{send} --transaction 2"), "a\n").exits(1, &["line 1", "0 messages"]);
    assert_eq!(shell.drain("q"), numbered(3));
}

#[test]
fn no_id_is_printed_that_no_message_has() {
    let shell = Shell::new();
    let first = shell.run("send q a --dedup-id job --print-ids").ok();
    let second = shell.run("send q a b --dedup-id job --print-ids").ok();
    let stored = shell.drain_json("q");
    let id = |at: usize| stored[at]["headers"]["JMSMessageID"].as_str().unwrap();
    assert_eq!(first + &second, format!("{}\nduplicate\n{}\n", id(0), id(1)));
}

#[test]
fn a_dedup_id_refuses_another_input() {
    let shell = Shell::new();
    shell.run("send q head a --dedup-id job").ok();
    for other in ["b c d", "head b c", "head", "head a b --property day=2"] {
        shell.run(&format!("send q {other} --dedup-id job")).exits(2, &["does not begin with"]);
    }
    assert_eq!(shell.drain("q"), "head\na\n");
}

#[test]
fn a_dedup_id_goes_on_after_a_bad_line_has_been_mended() {
    let shell = Shell::new();
    let send = "send q --jsonl --dedup-id job";
    shell.feed(send, "{\"text\": \"a\"}\n{\"text\": b}").exits(2, &["1 message was sent"]);
    shell.feed(send, "{\"text\": \"a\"}\n{\"text\": \"b\"}").ok();
    assert_eq!(shell.drain("q"), "a\nb\n");
}

#[test]
fn two_senders_at_once_cannot_share_a_dedup_id() {
    let shell = Shell::new();
    let mut first = shell.start("send q --lines --dedup-id job --print-ids");
    first.write("head\n");
    first.read_lines(1);
    shell.run("send q head a --dedup-id job").ok();
    first.write("b\n");
    first.finish().exits(1, &["another command"]);
    assert_eq!(shell.drain("q"), "head\na\n");
}

#[test]
fn non_persistent_messages_are_stored_if_the_store_would_close_on_them() {
    let shell = Shell::new();
    shell.run("send q a --non-persistent").exits(0, &["stored 1 message as persistent"]);
    let _owner = shell.start("receive other").when_ready();
    assert_eq!(shell.run("send q b --non-persistent").stderr, "");
    let modes: Vec<_> =
        shell.drain_json("q").iter().map(|one| one["headers"]["JMSDeliveryMode"].clone()).collect();
    assert_eq!(modes, ["PERSISTENT", "NON_PERSISTENT"]);
}

#[test]
fn a_send_that_nobody_gets_says_so() {
    let shell = Shell::new();
    shell.run("send q a --url mem://").exits(0, &["ends with this command"]);
    shell.run("send topic:prices.tea a").exits(0, &["no subscription"]);
    shell.run("subscribe topic:prices.* --durable d").ok();
    assert_eq!(shell.run("send topic:prices.tea a").stderr, "");
}
