//! `jms bridge`, between real processes.

use crate::support::{Shell, numbered};

#[test]
fn a_selection_and_a_subscription_cross_with_their_ids() {
    let shell = Shell::new();
    let id = shell.run("send q a --property far=yes --print-ids").ok();
    shell.run("send q b").ok();
    let flags = "--to file:remote --idle 0s";
    let counters = shell.run(&format!(r#"bridge q q {flags} --selector "far = 'yes'""#));
    assert_eq!(counters.exits(0, &["ready"]), "forwarded=1 dead-lettered=0 batches=1 retries=0\n");
    assert_eq!(shell.drain_json("q --url file:remote")[0]["headers"]["JMSMessageID"], id.trim());
    assert_eq!(shell.drain("q"), "b\n");

    let relay = format!("bridge topic:news.> news {flags} --durable relay");
    shell.run(&relay).ok();
    shell.run("send topic:news.eu c").ok();
    shell.run(&relay).ok();
    assert_eq!(shell.drain("news --url file:remote"), "c\n");
    shell.run("unsubscribe relay").ok();
}

#[test]
fn a_directory_names_both_sides_and_what_is_refused_is_told() {
    let shell = Shell::new();
    let contents = "default-factory = 'local'\ndestinations.outbox = 'shop.outbox'\n\
        [factories]\nlocal = 'file:jms-data'\nfar = 'file:remote?max-message-size=3'";
    std::fs::write(shell.path("jms.toml"), contents).unwrap();
    shell.run("send shop.outbox a large b").ok();
    let outcome = shell.run("bridge outbox orders --to far --idle 0s --config jms.toml");
    let counters = outcome.exits(1, &["dead-lettered", "max-message-size"]);
    assert!(counters.starts_with("forwarded=2 dead-lettered=1 "));
    assert_eq!(shell.drain("orders --url file:remote"), "a\nb\n");
    assert_eq!(shell.drain("DLQ.shop.outbox"), "large\n");
}

#[test]
fn an_idle_bridge_says_what_it_has_left() {
    let shell = Shell::new();
    shell.run("send q later --delay 1h").ok();
    shell.run("bridge q r --idle 0s --to file:far").exits(0, &["still holds 1"]);
}

#[test]
fn a_bridge_that_cannot_work_is_bad_input() {
    let shell = Shell::new();
    for (arguments, mention) in [
        ("q q --to file:./jms-data", "feed its own source"),
        ("q q --to file:./jms-data/../jms-data", "feed its own source"),
        ("topic:t q --to file:far", "--durable"),
        ("q topic:t.* --to file:far", "pattern"),
        ("q r --to remote", "--to: the URL does not begin with a scheme"),
        ("q r --to file:far?colour=red", "colour"),
        ("q r --to file:far --selector a=", "selector"),
        ("q r --to file:far --batch 0", "1..=1024"),
        ("q r --to file:far --max-backoff 0s", "--max-backoff"),
        ("q r", "--to"),
    ] {
        let outcome = shell.run(&format!("bridge {arguments}"));
        assert_eq!(outcome.stderr.to_lowercase().matches("error").count(), 1, "{}", outcome.stderr);
        outcome.exits(2, &[mention]);
    }
}

#[cfg(unix)]
mod failures {
    use super::*;
    use crate::support::Running;

    fn lines(numbers: std::ops::Range<usize>) -> String {
        numbers.map(|number| format!("{number}\n")).collect()
    }

    fn kill(mut running: Running) {
        running.child.kill().unwrap();
        let outcome = running.finish();
        assert_eq!(outcome.code, None, "it ended before the kill: {}", outcome.stderr);
    }

    fn start(shell: &Shell, arguments: &str) -> Running {
        let mut running = shell.start(arguments);
        running.await_mention("ready\n");
        running
    }

    /// Gives the server of `file:remote`, and its host and port.
    fn serve(shell: &Shell, address: &str, flags: &str) -> (Running, String) {
        let mut server =
            start(shell, &format!("serve --url file:remote --listen {address} {flags}"));
        let address = server.read_lines(1).trim().strip_prefix("http://").unwrap().to_owned();
        (server, address)
    }

    /// A loopback address that no other test listens on, so that a port stays free while its
    /// server is down.
    fn own_host() -> String {
        let [_, high, middle, low] = std::process::id().to_be_bytes();
        match cfg!(target_os = "linux") {
            true => format!("127.{}.{middle}.{low}", high + 1),
            false => "127.0.0.1".to_owned(),
        }
    }

    #[test]
    fn kills_lose_nothing_repeat_nothing_and_keep_the_order() {
        const ROUND: usize = 200;
        let shell = Shell::new();
        let bridge = "bridge q out --url file:local?max-deliveries=2 --to file:remote --batch 8";
        let mut receiver = start(&shell, "receive out --url file:remote");
        let (mut arrived, mut count) = (String::new(), 0);
        for round in 0..12 {
            shell
                .feed("send q --lines --url file:local", lines(round * ROUND..(round + 1) * ROUND))
                .ok();
            let running = shell.start(bridge);
            let enough = round * ROUND + 1 + round * 5;
            arrived += &receiver.read_lines(enough - count);
            count = enough;
            kill(running);
        }
        shell.run("send q last --url file:local").ok();
        shell.run(&format!("{bridge} --idle 0s")).ok();
        arrived += &receiver.read_lines(12 * ROUND + 1 - count);
        assert!(arrived == numbered(12 * ROUND) + "last\n");
        assert_eq!(shell.drain("DLQ.q --url file:local"), "");
    }

    #[test]
    fn a_service_keeps_sending_while_the_server_and_the_bridge_come_and_go() {
        let shell = Shell::new();
        // It owns the server's store throughout, and sees each message as it arrives.
        let mut receiver = start(&shell, "receive out --url file:remote");
        let (server, address) = serve(&shell, &format!("{}:0", own_host()), "");
        kill(server);
        let bridge = format!(
            "bridge q out --to soap://{address}?reconnect-max-backoff=50ms --max-backoff 500ms --batch 8"
        );
        let mut running = shell.start(&bridge);
        running.await_mention("the target failed; trying again");

        // The bridge owns the directory, and the sender takes it over at the first kill.
        let mut sender = shell.start("send q --lines --print-ids");
        let mut send = |numbers: std::ops::Range<usize>| {
            sender.write(&lines(numbers.clone()));
            sender.read_lines(numbers.len());
        };
        send(0..300);
        let (server, _) = serve(&shell, &address, "");
        let mut arrived = receiver.read_lines(20);
        kill(running);
        send(300..600);
        let mut running = shell.start(&bridge);
        arrived += &receiver.read_lines(300);
        kill(server);
        send(600..900);
        running.await_mention("trying again");
        let (_server, _) = serve(&shell, &address, "");
        running.await_mention("the target works again");
        send(900..901);
        arrived += &receiver.read_lines(581);
        assert!(arrived == numbered(901));

        running.signal("TERM");
        assert!(running.finish().ok().starts_with("forwarded="));
        assert_eq!(shell.drain("DLQ.q"), "");
    }

    #[test]
    fn a_server_refuses_what_is_too_large_and_is_known_for_the_store_behind_it() {
        let shell = Shell::new();
        let (_server, address) = serve(&shell, "127.0.0.1:0", "--max-request-size 100KiB");
        shell.feed("send q --lines", format!("a\n{}\nb\n", "x".repeat(200_000))).ok();
        let counters = shell
            .run(&format!("bridge q q --to soap://{address} --idle 0s"))
            .exits(1, &["refused 1 message"]);
        assert!(counters.starts_with("forwarded=2 dead-lettered=1 "), "{counters}");

        let round = shell.run(&format!("bridge q q --url file:remote --to soap://{address}"));
        round.exits(2, &["feed its own source"]);
        shell
            .run(&format!("bridge q back --url soap://{address} --to file:jms-data --idle 0s"))
            .ok();
        assert_eq!(shell.drain("back"), "a\nb\n");
    }
}
