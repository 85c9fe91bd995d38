//! `schedule`.

use serde_json::{Value as Json, json};

use crate::support::{Shell, json_lines};

fn listed(shell: &Shell) -> Json {
    json_lines(&shell.run("schedule list --json").ok()).remove(0)
}

#[test]
fn a_schedule_is_added_listed_and_removed() {
    let shell = Shell::new();
    let add = r#"schedule add leap topic:days hello --cron "30 6 29 2 *" --zone Asia/Kathmandu"#;
    let added = shell.run(add).ok();
    assert!(added.contains("-02-29T06:30:00+05:45"), "{added}");
    assert_eq!(shell.run("schedule list").ok(), added);
    let leap = &listed(&shell)[0];
    assert_eq!((&leap["zone"], &leap["text"]), (&json!("Asia/Kathmandu"), &json!("hello")));
    assert_eq!(leap["next"].as_array().unwrap().len(), 3);

    shell.run("subscribe topic:days --durable d").ok();
    shell.run("schedule run leap").ok();
    assert_eq!(shell.run("browse topic:days --subscription d").ok(), "hello\n");
    shell.run("schedule remove leap").ok();
    shell.run("schedule run leap").exits(2, &["no schedule \"leap\""]);
    shell.run("schedule remove leap").exits(2, &["no schedule \"leap\""]);
    assert_eq!(listed(&shell), json!([]));
}

#[test]
fn adding_it_again_changes_nothing() {
    let shell = Shell::new();
    shell.run("schedule add s q a --every 1500001ms").ok();
    let before = listed(&shell);
    shell.run("schedule add s q a --every 1500001ms").ok();
    assert_eq!(listed(&shell), before);
}

#[test]
fn several_processes_get_each_occurrence_once() {
    let shell = Shell::new();
    shell.run("schedule add s q tick --every 20ms --catch-up all --property n:int=1").ok();
    let receivers = [(); 3].map(|()| shell.start("receive q --count 10 --jsonl"));
    let received = receivers.into_iter().flat_map(|one| json_lines(&one.finish().ok()));
    let time_of = |one: Json| one["properties"]["JMS_ScheduledTime"].as_i64().unwrap();
    let mut times: Vec<_> = received.map(time_of).collect();
    times.sort_unstable();
    assert_eq!(times, (0..30).map(|number| times[0] + 20 * number).collect::<Vec<_>>());
}

#[test]
fn a_bad_line_zone_or_interval_is_named_and_makes_no_store() {
    let shell = Shell::new();
    for (flags, mention) in [
        (r#"--cron "0 25 * * *""#, "hour"),
        (r#"--cron "0 2 * *""#, "4 fields"),
        (r#"--cron "0 2 31 2 *""#, "never comes"),
        (r#"--cron "0 2 * * *" --zone Mars/Olympus"#, "Mars/Olympus"),
        ("--every 0s", "interval"),
        ("--every 5", "unit"),
        ("--every 5m --zone UTC", "--zone"),
        ("--every 5m --catch-up some", "once, all or none"),
        ("", "--cron"),
    ] {
        shell.run(&format!("schedule add s q a {flags}")).exits(2, &[mention]);
    }
    shell.run("schedule list").exits(2, &["no store"]);
}
