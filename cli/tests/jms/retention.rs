//! `--from`, and what the other commands show of a retained topic.

use crate::support::{Shell, json_lines};

/// A store whose topics retain, and `topic:t` has been sent `a1 b1 a2`. It gives their ids too.
fn with_a_past() -> (Shell, Vec<String>) {
    let shell = Shell::new();
    let send = |text: &str| {
        let url = "file:jms-data?retain=7d&last-value-key=item";
        let sent = shell.run(&format!(
            "send topic:t {text} --property item={} --print-ids --url {url}",
            &text[..1]
        ));
        assert_eq!(sent.stderr, "");
        sent.ok().trim().to_owned()
    };
    let ids = ["a1", "b1", "a2"].map(send).into();
    (shell, ids)
}

#[test]
fn a_receiver_begins_where_it_is_told() {
    let (shell, ids) = with_a_past();
    for (from, expected) in [
        ("start", "a1\nb1\na2\n"),
        ("last", "b1\na2\n"),
        ("2020-01-01", "a1\nb1\na2\n"),
        ("2020-01-01T00:00:00Z", "a1\nb1\na2\n"),
        ("2h", "a1\nb1\na2\n"),
        ("0s", ""),
        (&ids[0], "b1\na2\n"),
        (r#"start --selector "item = 'a'""#, "a1\na2\n"),
    ] {
        assert_eq!(shell.drain(&format!("topic:t --from {from}")), expected, "{from}");
    }
    assert_eq!(shell.drain("topic:t"), "");
}

#[test]
fn a_durable_subscription_replays_once() {
    let (shell, _) = with_a_past();
    shell.run("subscribe topic:t --durable d --from start").ok();
    shell.run("send topic:t c1").ok();
    assert_eq!(shell.drain("topic:t --durable d --count 1"), "a1\n");
    assert_eq!(shell.drain("topic:t --durable d --from start"), "b1\na2\nc1\n");
    assert_eq!(shell.drain("topic:t --durable d --from start"), "");
}

#[test]
fn a_start_that_cannot_be_had_is_refused() {
    let (shell, _) = with_a_past();
    shell.run("receive topic:t --from first").exits(2, &["--from", "start, last"]);
    shell.run("receive topic:t --from ID:unknown").exits(2, &["ID:unknown"]);
    shell.run("receive q --from start").exits(2, &["retains nothing"]);
    shell.run("receive topic:t --from start --url file:other").exits(2, &["retain"]);
}

#[test]
fn an_operator_sees_copies_and_deletes_the_past() {
    let (shell, _) = with_a_past();
    assert!(shell.run("stats").ok().contains("topic:t retains 3 messages"));
    assert_eq!(json_lines(&shell.run("stats --json").ok())[0][0]["retained"], 3);
    assert!(shell.run("check").ok().contains("3 retained messages in topic:t"));
    shell.run("backup copy").ok();
    shell.run("delete topic:t").ok();
    assert_eq!(shell.drain("topic:t --from start"), "");
    assert_eq!(shell.drain("topic:t --from start --url file:copy"), "a1\nb1\na2\n");
}

#[test]
fn a_bad_rate_is_named() {
    let shell = Shell::new();
    for (rate, part) in
        [("10", "no period"), ("ten/1s", "count"), ("10/soon", "period"), ("0/1s", "count")]
    {
        shell.run(&format!("send q a --url file:jms-data?rate={rate}")).exits(2, &["rate", part]);
    }
}

#[test]
fn a_later_policy_takes_nothing_from_a_replay_and_does_not_reorder_it() {
    for policy in ["retain=1ms", "max-deliveries=3"] {
        let (shell, _) = with_a_past();
        shell.run("subscribe topic:t --durable d --from start").ok();
        shell.run(&format!("send topic:t c1 --url file:jms-data?{policy}")).ok();
        assert_eq!(shell.drain("topic:t --durable d"), "a1\nb1\na2\nc1\n", "{policy}");
    }
}

#[test]
fn a_past_that_a_pattern_has_yet_to_read_is_not_deleted() {
    let (shell, _) = with_a_past();
    shell.run("subscribe topic:* --durable d --from start").ok();
    shell.run("delete topic:t").exits(1, &["still replaying"]);
    assert_eq!(shell.drain("topic:* --durable d"), "a1\nb1\na2\n");
    shell.run("delete topic:t").ok();
}
