//! Messages as JSON lines.

use serde_json::{Value as Json, json};

use crate::support::{Shell, json_lines};

/// Bodies as `receive --jsonl` writes them.
const BODIES: [&str; 15] = [
    r#""text":"a\n\"é\u0000""#,
    r#""text":"""#,
    r#""text":null"#,
    r#""bytes":"/wA=""#,
    r#""map":{}"#,
    r#""map":{"c":{"type":"char","value":"😀"},"n":null,"type":"int","value":1}"#,
    r#""stream":[-9223372036854775808,9223372036854775807,1.0,-0.0,5e-324,true,"1",null]"#,
    r#""stream":[{"type":"double","value":"NaN"},{"type":"float","value":"-Infinity"}]"#,
    r#""stream":[{"type":"double","value":"Infinity"},{"type":"float","value":7.038531e-26}]"#,
    r#""stream":[{"type":"byte","value":-128},{"type":"short","value":1},{"type":"bytes","value":""}]"#,
    r#""object":{"z": 1, "a": [123456789012345678901234567890, 0.10]}"#,
    r#""object":null"#,
    r#""object":"AAE=","contentType":"application/x-bincode""#,
    // JSON over two lines, and JSON that is cut short.
    r#""object":"Wwpd","contentType":"application/json""#,
    r#""object":"Ww==","contentType":"application/json""#,
];

#[test]
fn every_body_and_type_is_kept() {
    let shell = Shell::new();
    let input: String = BODIES.iter().map(|body| format!("{{{body}}}\n")).collect();
    shell.feed("send q --jsonl", input + "{}\n").ok();
    let dump = shell.drain("q --jsonl");
    let lines: Vec<_> = dump.lines().collect();
    for (line, body) in lines.iter().zip(BODIES) {
        assert!(line.starts_with(&format!(r#"{{{body},"headers":"#)), "{line} lacks {body}");
    }
    assert!(lines[BODIES.len()].starts_with(r#"{"headers":"#));

    shell.feed("send q --jsonl", &dump).ok();
    assert_eq!(shell.drain("q --jsonl"), dump);
}

fn dumped() -> Json {
    json!({
        "text": "x",
        "headers": {
            "JMSMessageID": "ID:elsewhere:1", "JMSDestination": "topic:old", "JMSPriority": 7,
            "JMSDeliveryMode": "PERSISTENT", "JMSTimestamp": 1000, "JMSDeliveryTime": 2000,
            "JMSExpiration": 99_999_999_999_999_u64, "JMSRedelivered": true, "JMSType": "order",
            "JMSCorrelationID": "c", "JMSReplyTo": "topic:replies",
        },
        "properties": {
            "region": "eu", "JMSXGroupID": "g", "JMSXRcvTimestamp": 5,
            "JMSXDeliveryCount": {"type": "int", "value": 4},
        },
    })
}

#[test]
fn headers_are_restored_and_what_a_receipt_added_is_not() {
    let shell = Shell::new();
    shell.feed("send new --jsonl", dumped().to_string()).ok();
    let mut expected = dumped();
    expected["headers"]["JMSDestination"] = json!("queue:new");
    expected["headers"]["JMSRedelivered"] = json!(false);
    expected["properties"]["JMSXDeliveryCount"]["value"] = json!(1);
    expected["properties"].as_object_mut().unwrap().remove("JMSXRcvTimestamp");
    assert_eq!(shell.drain_json("new"), [expected]);
}

#[test]
fn flags_override_the_line() {
    let shell = Shell::new();
    let send = "send q --jsonl --priority 1 --ttl 0s --delay 0s --property region=us";
    shell.feed(send, format!("{}\n{}", dumped(), json!({"headers": {"JMSPriority": 8}}))).ok();
    let [restored, fresh] = &shell.drain_json("q")[..] else { panic!("expected two messages") };
    for message in [restored, fresh] {
        assert_eq!(message["headers"]["JMSPriority"], 1);
        assert_eq!(message["headers"]["JMSExpiration"], 0);
        assert_eq!(message["properties"]["region"], "us");
    }
    assert_eq!(restored["headers"]["JMSDeliveryTime"], 1000);
    assert_eq!(restored["headers"]["JMSMessageID"], "ID:elsewhere:1");
}

#[test]
fn headers_count_without_an_id() {
    let shell = Shell::new();
    let input = r#"{"text": "kept", "headers": {"JMSTimestamp": 5, "JMSType": null}}
        {"text": "expired", "headers": {"JMSExpiration": 5}}
        {"text": "urgent", "headers": {"JMSPriority": 9}}"#;
    let ids = shell.feed("send q --jsonl --print-ids", input).exits(1, &["1 message expired"]);
    let ids: Vec<_> = ids.lines().collect();
    assert_ne!(ids[0], ids[1]);
    let [urgent, kept] = &shell.drain_json("q")[..] else { panic!("expected two messages") };
    assert_eq!(urgent["text"], "urgent");
    assert_eq!(kept["headers"]["JMSTimestamp"], 5);
    assert_eq!(kept["headers"]["JMSMessageID"], ids[0]);
}

#[test]
fn other_spellings_are_read_and_blank_lines_skipped() {
    let shell = Shell::new();
    let input = "\u{feff}\r\n \r\n\u{feff}{\"stream\": [1e2, {\"value\": 3.0, \"type\": \"int\"}, \
                 {\"type\": \"long\", \"value\": \"4\"}, {\"type\": \"double\", \"value\": 5}]}";
    shell.feed("send q --jsonl", input).ok();
    assert_eq!(
        json_lines(&shell.drain("q")),
        [json!([100.0, {"type": "int", "value": 3}, 4, 5.0])]
    );
}

#[test]
fn without_jsonl_each_body_prints_plainly() {
    let shell = Shell::new();
    let input = r#"{} {"text":null} {"bytes":"aGk"} {"map":{"a":1}} {"object":[true]}"#;
    shell.feed("send q --jsonl", input.replace(' ', "\n")).ok();
    assert_eq!(shell.drain("q"), "\n\nhi\n{\"a\":1}\n[true]\n");
}

#[cfg(unix)]
#[test]
fn the_dead_letter_of_a_message_at_its_limits_is_restored() {
    let shell = Shell::new();
    let url = "--url file:jms-data?max-message-size=64&max-properties=1&max-deliveries=1";
    let body = "x".repeat(54);
    shell.run(&format!("send q {body}x --property p=v {url}")).exits(2, &["limit"]);
    shell.run(&format!("send q {body} --property p=v {url}")).ok();
    shell.run(&format!("receive q --count 1 --exec false {url}")).exits(1, &["1 dead-lettered"]);
    let dump = shell.drain("DLQ.q --jsonl");
    shell.feed(&format!("send DLQ.q --jsonl {url}"), dump).ok();
    shell.run("redrive DLQ.q").ok();
    assert_eq!(shell.drain("q"), body + "\n");
}

#[test]
fn an_object_of_any_depth_is_kept() {
    let shell = Shell::new();
    let body = format!("{{\"object\":{}{}", "[".repeat(100_000), "]".repeat(100_000));
    shell.feed("send q --jsonl", format!("{body}}}")).ok();
    assert!(shell.drain("q --jsonl").starts_with(&body));
}
