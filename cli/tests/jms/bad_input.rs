//! Wrong usage and bad input: exit code 2, the cause, and nothing stored lost.

use std::fs;
use std::io::Write;

use crate::support::{Outcome, Shell, numbered};

#[test]
fn wrong_usage_names_its_cause() {
    let shell = Shell::new();
    shell.run("send q kept").ok();
    let long_name = format!("send {} x", "n".repeat(256));
    for (arguments, cause) in [
        ("", "Usage"),
        ("sned", "send"),
        ("send q", "required"),
        ("send q x --lines", "cannot be used with"),
        ("send q x --priority 10", "from 0 to 9"),
        ("send q x --ttl 5", "500ms"),
        ("send q x --transaction 0", "--transaction"),
        ("send q x --property a", "NAME=VALUE"),
        ("send q x --property a-b=1", "a selector cannot use"),
        ("send q x --property a:integer=1", "not a type"),
        ("send q x --property a:byte=128", "-128 to 127"),
        ("send q x --property a:boolean=yes", "true or false"),
        (r#"send q x --dedup-id """#, "--dedup-id"),
        ("send q --file missing", "cannot read missing"),
        (r#"send "" x"#, "is empty"),
        ("send topic:a..b x", "empty level"),
        ("send topic:a.* x", "pattern"),
        (&long_name, "limit is 255"),
        (r#"receive q --selector "a =""#, "column 4"),
        (r#"browse q --selector "a =""#, "column 4"),
        (r#"subscribe topic:t --durable a --selector "a =""#, "column 4"),
        (r#"subscribe topic:t --durable """#, "is empty"),
        ("subscribe topic:t", "--durable"),
        ("selector", "required"),
        ("stats --watch --interval 0s", "spin"),
        ("send q x --url jms-data", "scheme"),
        ("send q x --url pigeon://loft", "use one of"),
        ("send q x --url file:", "names no directory"),
        ("send q x --url file:jms-data?snyc=never", "no parameter"),
        ("send q x --url mem://?max-message-size=big", "expected a size"),
    ] {
        assert_eq!(shell.run(arguments).exits(2, &[cause]), "", "{arguments}");
    }
    assert_eq!(shell.drain("q"), "kept\n");
}

#[test]
fn a_bad_json_line_is_named_and_those_before_it_are_sent() {
    let shell = Shell::new();
    let deep = format!(r#"{{"map": {{"a": {}{}}}}}"#, "[".repeat(50_000), "]".repeat(50_000));
    for (line, cause) in [
        (r#"{"text": "x""#, "malformed JSON at column 12"),
        (r#"{} {}"#, "trailing characters"),
        (r#"["x"]"#, "expected an object, found an array"),
        (r#"{"txet": "x"}"#, r#"unknown field "txet""#),
        (r#"{"text": "x", "text": "y"}"#, "twice"),
        (r#"{"text": "x", "bytes": ""}"#, "two bodies"),
        (r#"{"text": 1}"#, "text: expected a string"),
        (r#"{"text": "\ud800"}"#, "surrogate"),
        (r#"{"text": "x", "contentType": "text/plain"}"#, "only with an object"),
        (r#"{"bytes": "?"}"#, "base64"),
        (r#"{"map": {"": 1}}"#, "name is empty"),
        (&deep, "found an array"),
        (r#"{"stream": [1, {"type": "char", "value": "ab"}]}"#, "value 2"),
        (r#"{"headers": {"JMSPriorty": 1}}"#, "no such header"),
        (r#"{"headers": {"JMSPriority": 10}}"#, "0 to 9"),
        (r#"{"headers": {"JMSDeliveryMode": "2"}}"#, "NON_PERSISTENT"),
        (r#"{"headers": {"JMSMessageID": "7"}}"#, "ID:"),
        (r#"{"headers": {"JMSTimestamp": -1}}"#, "milliseconds"),
        (r#"{"properties": {"a": null}}"#, "cannot be null"),
        (r#"{"properties": {"a": 9223372036854775808}}"#, "not a long"),
        (r#"{"properties": {"a": {"type": "float", "value": 1e39}}}"#, "not a float"),
        (r#"{"properties": {"a": {"type": "int", "value": 1.5}}}"#, "not an int"),
        (r#"{"properties": {"a": {"type": "int", "value": 1, "unit": 2}}}"#, "do not nest"),
        (r#"{"properties": {"NOT": 1}}"#, "keyword"),
    ] {
        let input = format!("{{\"text\": \"before\"}}\n\n{line}\n{{\"text\": \"after\"}}\n");
        shell.feed("send q --jsonl", input).exits(2, &["line 3: ", cause, "1 message was sent"]);
        assert_eq!(shell.drain("q"), "before\n", "{line}");
    }
}

#[test]
fn the_count_before_bad_input_is_what_is_stored() {
    let input = [numbered(2500).as_bytes(), b"caf\xe9\nafter\n"].concat();
    for (flags, sent) in [("", 2500), ("--transaction 1000", 2000)] {
        let shell = Shell::new();
        let count = format!("\n{sent} messages were sent before it");
        let send = shell.feed(&format!("send q --lines --print-ids {flags}"), &input);
        let ids = send.exits(2, &["line 2501: byte 4 is not UTF-8", &count]);
        assert_eq!(ids.lines().count(), sent);
        assert_eq!(shell.drain("q"), numbered(sent));
    }
}

#[test]
fn text_that_would_be_garbled_is_refused() {
    let shell = Shell::new();
    for (input, cause) in [
        (&b"a\0b\0\n\0"[..], "UTF-16 without"),
        (b"\xff\xfe\0\0a\0\0\0b\0\0\0\n\0\0\0", "UTF-32"),
        (b"\xff\xfea\0b", "half a character"),
        (b"\xff\xfe\x00\xd8\n\0", "half a character"),
        (b"a\rb\r", "carriage returns"),
    ] {
        shell.feed("send q --lines", input).exits(2, &["line 1: ", cause, "0 messages"]);
    }
}

#[test]
fn a_message_over_the_limit_is_refused_from_every_source() {
    let shell = Shell::new();
    fs::write(shell.path("big"), [0; 17]).unwrap();
    let (fits, over) = ("x".repeat(16), "x".repeat(17));
    for (source, input, place) in [
        (&*format!("{fits} {over}"), String::new(), "text 2: "),
        ("--lines", format!("{fits}\r\n{over}\n"), "line 2: "),
        ("--jsonl", format!("{{\"text\":\"{fits}\"}}\n{{\"text\":\"{over}\"}}"), "line 2: "),
        ("--file big", String::new(), "--file: big"),
    ] {
        let send = format!("send q {source} --url file:jms-data?max-message-size=16");
        shell.feed(&send, input).exits(2, &[place, "limit", "max-message-size"]);
    }
    assert_eq!(shell.drain("q"), format!("{fits}\n").repeat(3));
}

#[test]
fn a_line_without_end_is_refused_while_it_is_still_coming() {
    let shell = Shell::new();
    for source in ["--lines", "--jsonl"] {
        let mut sender =
            shell.start(&format!("send q {source} --url mem://?max-message-size=1MiB"));
        while sender.child.stdin.as_mut().unwrap().write_all(&[b'x'; 4096]).is_ok() {}
        sender.finish().exits(2, &["line 1: the line is over the limit"]);
    }
}

#[test]
fn passwords_never_show() {
    let shell = Shell::new();
    let long = format!("pigeon://user:{}@loft", "hunter2".repeat(50));
    for url in ["pigeon://user:hunter2@loft", "pigeon://loft?password=hunter2", &long] {
        for (arguments, code) in [
            ("--help".to_owned(), 0),
            ("send --help".to_owned(), 0),
            ("send q x".to_owned(), 2),
            (format!("send q x --url {url}"), 2),
            (url.to_owned(), 2),
            (format!("receive q {url}"), 2),
            (format!("browse {url}{} --url mem://", "x".repeat(255)), 2),
        ] {
            let outcome = Outcome::of(shell.command(&arguments).env("JMS_URL", url), b"");
            let shown = outcome.stderr.clone() + &outcome.exits(code, &[]);
            assert!(!shown.is_empty() && !shown.contains("hunter"), "{shown}");
        }
    }
}

#[test]
fn the_password_of_a_mistyped_url_never_shows() {
    let shell = Shell::new();
    for url in [
        "soap://svc:hunter2@127.0.0.1:1",
        "soap:/svc:hunter2@127.0.0.1:1",
        "soap//svc:hunter2@127.0.0.1:1",
        "svc:hunter2@127.0.0.1:1",
        "soap://svc;hunter2@127.0.0.1:1?x",
        "amqp://svc:hunter2",
        "soap://svc:hunter2",
        "amqp://svc:a?hunter2=b@127.0.0.1:1",
        "amqp://svc:a hunter2@127.0.0.1:1",
        "soap://127.0.0.1:1?pasword=hunter2",
        "soap://127.0.0.1:1?password=a&hunter2=b",
        "amqp://127.0.0.1:1?reconnect-timeout=1s?password=hunter2",
    ] {
        for arguments in [
            format!("--url soap://svc:first@127.0.0.1:1 bridge out in {url}"),
            format!("receive q --url={url}&stray"),
            format!("receive q --url={url}&stray=1"),
            format!("receive q --count={url}"),
            format!("stats --config {url}"),
            format!("selector {url}"),
        ] {
            let outcome = shell.run(&arguments);
            let shown = outcome.stderr.clone() + &outcome.exits(2, &[]);
            assert!(!shown.contains("hunter"), "{arguments}: {shown}");
        }
    }
}
