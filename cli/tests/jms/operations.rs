//! An operator's commands.

use serde_json::{Value as Json, json};

use crate::support::{Shell, json_lines, numbered};

fn stats(shell: &Shell) -> Vec<Json> {
    serde_json::from_str(&shell.run("stats --json").ok()).unwrap()
}

fn depth(shell: &Shell, destination: &str) -> u64 {
    let found = stats(shell).into_iter().find(|one| one["destination"] == destination);
    found.map_or(0, |one| one["depth"].as_u64().unwrap())
}

#[test]
fn stats_show_queues_and_subscriptions() {
    let shell = Shell::new();
    shell.run("send orders a b").ok();
    shell.run("send orders late --delay 1h").ok();
    shell.run(r#"subscribe topic:news --durable audit --selector "n = 1""#).ok();
    shell.run("pause idle").ok();

    let table = shell.run("stats").ok();
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[1], ["queue:idle", "-", "0", "0", "0", "0", "0", "-", "paused"], "{table}");
    assert_eq!(rows[2][..6], ["queue:orders", "-", "3", "1", "0", "0"], "{table}");
    assert_eq!(rows[3][..3], ["topic:news", "jms-audit/audit", "0"], "{table}");
    let all = stats(&shell);
    assert!(all[1]["oldest_age_seconds"].is_number());
    let id = all[2]["subscription"]["id"].as_u64().unwrap();
    let audit = json!({"id": id, "name": "audit", "client_id": "jms-audit", "durable": true, "shared": false, "selector": "n = 1"});
    assert_eq!(all[2]["subscription"], audit);

    assert_eq!(shell.run("browse orders").exits(0, &["passed over 1 message"]), "a\nb\n");
    let late = &json_lines(&shell.run("browse orders --all --jsonl").ok())[2];
    assert_eq!(
        (&late["text"], &late["properties"]["JMSXState"]["value"]),
        (&json!("late"), &json!(1))
    );
}

#[test]
fn destructive_commands_say_how_many_they_touched() {
    let shell = Shell::new();
    shell.feed("send q --lines", numbered(10)).ok();
    shell.run("send q odd --property kind=odd").ok();
    assert_eq!(shell.run("purge q --dry-run").ok(), "would purge 11 messages from queue:q\n");
    assert_eq!(
        shell.run(r#"purge q --selector "kind = 'odd'""#).ok(),
        "purged 1 message from queue:q\n"
    );
    assert_eq!(shell.run("move q r --count 3").ok(), "moved 3 messages from queue:q to queue:r\n");
    assert_eq!(
        shell.run("move q topic:t").exits(1, &["left 7 messages that no subscription"]),
        "moved 0 messages from queue:q to topic:t\n"
    );
    shell.run("subscribe topic:t --durable d").ok();
    shell.run("move q topic:t --count 2").ok();
    assert_eq!(shell.run("delete topic:t").ok(), "deleted 2 messages from topic:t\n");
    assert_eq!(shell.run("delete q").ok(), "deleted 5 messages from queue:q\n");
    assert_eq!(stats(&shell).len(), 1);
    assert_eq!(shell.drain("r"), numbered(3));
}

#[test]
fn dead_letters_go_back_to_their_origins() {
    let shell = Shell::new();
    shell.run("send DLQ.all a --property JMS_DeadLetterOrigin=queue:first").ok();
    shell.run("send DLQ.all b --property JMS_DeadLetterOrigin=queue:second").ok();
    shell.run("send DLQ.all stray").ok();
    let report = shell.run("redrive DLQ.all").exits(1, &["left 1 message", "jms move"]);
    assert_eq!(report, "redrove 2 messages from queue:DLQ.all\n");
    assert_eq!(
        ["first", "second", "DLQ.all"].map(|queue| shell.drain(queue)),
        ["a\n", "b\n", "stray\n"]
    );
}

#[test]
fn a_pause_outlasts_the_command() {
    let shell = Shell::new();
    shell.run("send q a").ok();
    assert_eq!(shell.run("pause q").ok(), "paused queue:q\n");
    assert_eq!(shell.run("receive q --idle 0s").exits(0, &["left 1 message in queue:q"]), "");
    assert_eq!(shell.run("resume q").ok(), "resumed queue:q\n");
    assert_eq!(shell.drain("q"), "a\n");
}

#[test]
fn mistakes_are_named_and_change_nothing() {
    let shell = Shell::new();
    for command in ["stats", "purge q", "pause q", "backup copy", "browse q", "unsubscribe d"] {
        shell.run(command).exits(2, &["there is no store in"]);
    }
    assert!(!shell.path("jms-data").exists() && !shell.path("copy").exists());
    shell.run("send q a").ok();
    for command in ["purge q", "move q r", "redrive q", "receive q", "bridge q r --to file:other"] {
        shell.run(&format!(r#"{command} --selector " ""#)).exits(2, &["blank"]);
    }
    shell.run(r#"purge q --config """#).exits(2, &["--config is empty"]);
    shell.run("move q amqp://host").exits(2, &["looks like a URL"]);
    shell.run("bridge q r --to mem://").exits(2, &["ends with this command"]);
    shell.run("purge topic:t").exits(2, &["name a queue"]);
    shell.run("move q q").exits(2, &["already"]);
    shell.run(r#"purge q --selector "n >""#).exits(2, &["column"]);
    shell.run("backup jms-data").exits(2, &["is not empty"]);
    shell.run("backup copy --url mem://").exits(2, &["file:PATH"]);
    assert_eq!(shell.drain("q"), "a\n");
}

#[test]
fn a_running_service_is_watched_checked_and_backed_up() {
    let shell = Shell::new();
    shell.run("send kept a b").ok();
    let receiver = shell.start("receive q").when_ready();
    let mut watcher = shell.start("stats --watch --json --interval 10ms");
    let first = &json_lines(&watcher.read_lines(1))[0];
    let holder = format!("jms (pid {})", receiver.child.id());
    assert_eq!(first[1]["holders"][0]["holder"], holder, "{first}");
    shell.run("send kept c").ok();
    while json_lines(&watcher.read_lines(1))[0][0]["depth"] != 3 {}

    shell.run("delete q").exits(1, &["has consumers"]);
    assert!(shell.run("check").ok().contains("3 messages in queue:kept"));
    assert!(shell.run("backup copy").ok().starts_with("copied and verified"));
    assert_eq!(shell.drain("kept --url file:copy"), "a\nb\nc\n");
}

#[test]
fn a_killed_move_loses_and_repeats_nothing() {
    const COUNT: usize = 40_000;
    let shell = Shell::new();
    shell.feed("send from --lines", numbered(COUNT)).ok();
    let journal_files = || std::fs::read_dir(shell.path("jms-data")).unwrap().flatten();
    let size = || {
        journal_files().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum::<u64>()
    };
    for _ in 0..3 {
        let (before, mut mover) = (size(), shell.start("move from to"));
        // The journal grows only once the move is under way.
        while size() == before && mover.child.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        drop(mover);
        assert_eq!(depth(&shell, "queue:from") + depth(&shell, "queue:to"), COUNT as u64);
    }
    shell.run("move from to").ok();
    assert!(shell.drain("to") == numbered(COUNT));
}

#[test]
fn a_directory_with_no_store_does_not_get_one_from_a_look() {
    let shell = Shell::new();
    std::fs::create_dir(shell.path("empty")).unwrap();
    shell.run("browse q --url file:empty").exits(2, &["store"]);
    for url in ["file:empty", "multicast://239.255.0.1:1?dir=empty&interface=127.0.0.1"] {
        for command in ["stats", "purge q --dry-run", "check", "backup copy"] {
            shell.run(&format!("{command} --url {url}")).exits(2, &["store"]);
        }
    }
    assert!(std::fs::read_dir(shell.path("empty")).unwrap().next().is_none());
}

#[cfg(unix)]
#[test]
fn a_bulk_that_leaves_messages_with_a_consumer_fails() {
    let shell = Shell::new();
    shell.run("send q a b").ok();
    // It holds the first message for as long as it has output that nobody reads.
    let mut holder = shell.start(r#"receive q --exec "echo begun; exec yes""#);
    holder.read_lines(1);
    let report = shell.run("move q r").exits(1, &["left 1 message that consumers hold"]);
    assert_eq!(report, "moved 1 message from queue:q to queue:r\n");
}

#[test]
fn unsubscribing_says_what_it_deleted() {
    let shell = Shell::new();
    shell.run("subscribe topic:t --durable d").ok();
    shell.run("send topic:t a b").ok();
    assert_eq!(shell.run("unsubscribe d").ok(), "deleted the subscription \"d\" with 2 messages\n");
}
