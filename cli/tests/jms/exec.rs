//! `jms receive --exec`.

use std::fs;

use crate::support::{Outcome, Running, Shell, json_lines};

const QUICK_RETRIES: &str = "--url file:jms-data?max-deliveries=3&backoff=0s";

fn exec(shell: &Shell, flags: &str, line: &str) -> Outcome {
    let mut command = shell.command(&format!("receive q {flags} --exec"));
    Outcome::of(command.arg(line).env("JMS_PROPERTY_outer", "x").env("JMS_TYPE", "x"), b"")
}

#[test]
fn the_command_gets_the_message_as_data() {
    let shell = Shell::new();
    let line = r#"{"text": "$(touch a); 'b'", "headers": {"JMSCorrelationID": "c"},
        "properties": {"n": 7, "s": "`touch a`"}}"#;
    shell.feed("send q --jsonl", line.replace('\n', "")).ok();
    let show = r#"cat; echo "|$JMS_PROPERTY_n|$JMS_PROPERTY_s|$JMS_CORRELATION_ID|$JMS_DESTINATION"
        echo "$JMS_DELIVERY_COUNT|${JMS_TYPE-none}|${JMS_PROPERTY_outer-none}""#;
    assert_eq!(
        exec(&shell, "--idle 0s", show).ok(),
        "$(touch a); 'b'|7|`touch a`|c|queue:q\n1|none|none\n"
    );
    assert!(!shell.path("a").exists());
    assert_eq!(shell.drain("q"), "");
}

#[test]
fn a_large_body_is_given_whole_and_need_not_be_read() {
    let shell = Shell::new();
    let body: Vec<_> = (0..=255).cycle().take(1 << 20).collect();
    for line in ["cat > got", "true"] {
        shell.feed("send q --file -", &body).ok();
        exec(&shell, "--count 1", line).ok();
    }
    assert!(fs::read(shell.path("got")).unwrap() == body);
    assert_eq!(shell.drain("q"), "");
}

#[test]
fn a_failure_is_retried_and_then_dead_lettered_with_its_reason() {
    let shell = Shell::new();
    shell.run("send q flaky bad good").ok();
    let line = r#"m=$(cat); echo $m; case $m$JMS_DELIVERY_COUNT in flaky1|bad*) exit 7; esac"#;
    let ran = exec(&shell, &format!("--count 6 {QUICK_RETRIES}"), line);
    assert_eq!(
        ran.exits(1, &["1 dead-lettered, 0 left"]).replace('\n', " "),
        "flaky flaky bad bad bad good "
    );
    let [letter] = &shell.drain_json("DLQ.q")[..] else { panic!("expected one dead letter") };
    let reason = letter["properties"]["JMS_DeadLetterReason"].as_str().unwrap();
    assert!(letter["text"] == "bad" && reason.contains("exit status: 7"), "{letter}");
    assert_eq!(shell.drain("q"), "");
}

#[test]
fn a_command_that_cannot_run_ends_the_receiver() {
    let shell = Shell::new();
    shell.run("send q a b").ok();
    exec(&shell, "", " ").exits(2, &["blank"]);
    exec(&shell, "", "./missing").exits(2, &["cannot run"]);
    exec(&shell, "--count 1", "false").exits(1, &["1 left for a retry"]);
    let left = json_lines(&shell.run("browse q --all --jsonl").ok());
    let error = left[0]["properties"]["JMS_LastError"].as_str().unwrap();
    assert!(left.len() == 2 && error.contains("exit status: 1"), "{left:?}");
}

#[test]
fn a_property_that_no_environment_can_hold_needs_json() {
    let shell = Shell::new();
    shell.feed("send q --jsonl", r#"{"properties": {"p": "a\u0000"}}"#).ok();
    exec(&shell, "--count 1", "true").exits(1, &["does not fit"]);
    let given = json_lines(&exec(&shell, "--count 1 --jsonl", "cat").ok());
    assert_eq!(given[0]["properties"]["p"], "a\0");
}

/// Its command waits for a line from the named pipe `gate`.
fn stopped_at_work(shell: &Shell) -> Running {
    shell.run("send q a b").ok();
    let line = "mkfifo gate; echo begun; read line < gate";
    let mut receiver = shell.start(&format!(r#"receive q --exec "{line}""#));
    receiver.read_lines(1);
    receiver.signal("TERM");
    receiver.await_mention("stopping once");
    receiver
}

#[test]
fn a_signal_lets_the_command_finish() {
    let shell = Shell::new();
    let receiver = stopped_at_work(&shell);
    fs::write(shell.path("gate"), "go\n").unwrap();
    assert_eq!(receiver.finish().ok(), "");
    assert_eq!(shell.drain("q"), "b\n");
}

#[test]
fn a_second_signal_kills_the_command() {
    let shell = Shell::new();
    let mut receiver = stopped_at_work(&shell);
    // Signals within a second of the first count as that one.
    while receiver.child.try_wait().unwrap().is_none() {
        receiver.signal("TERM");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    // The output ends only when the command has.
    receiver.finish().exits(1, &["interrupted again"]);
    assert_eq!(shell.drain("q"), "a\nb\n");
}
