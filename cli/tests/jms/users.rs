//! `jms user`, and a server's users and permissions over HTTP.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::serve::{http, serve};
use crate::support::Shell;

const PERMISSIONS: &str = "[ann]\nsend = ['queue:orders', 'topic:news']\n\n[bob]\nreceive = ['queue:orders', 'topic:news']\nview = ['queue:orders']\n";

fn with_users() -> Shell {
    let shell = Shell::new();
    shell.feed("user add ann --users users", "ann-word\r\n").ok();
    shell.feed("user add bob --users users", "bob-word").ok();
    fs::write(shell.path("permissions"), PERMISSIONS).unwrap();
    shell
}

#[test]
fn the_file_of_users_is_private_has_no_password_and_keeps_its_other_lines() {
    let shell = with_users();
    assert_eq!(shell.path("users").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let before = fs::read_to_string(shell.path("users")).unwrap();
    assert!(before.starts_with("ann:$argon2id$") && !before.contains("word"), "{before}");
    fs::write(shell.path("users"), format!("# staff\n{before}")).unwrap();
    assert!(shell.feed("user add ann --users users", "new").ok().starts_with("changed"));
    shell.run("user remove bob --users users").ok();
    shell.run("user remove bob --users users").exits(1, &["no user"]);
    shell.feed("user add eve --users users", " \n").exits(2, &["empty"]);
    shell.feed("user add a:b --users users", "word").exits(2, &["colon"]);
    let after = fs::read_to_string(shell.path("users")).unwrap();
    assert!(
        after.starts_with("# staff\nann:")
            && after.lines().count() == 2
            && !before.contains(&after[8..])
    );
}

#[test]
fn permissions_hold_for_soap_clients_and_change_on_sighup() {
    let shell = with_users();
    let (mut server, address) = serve(&shell, "--users users --permissions permissions");
    let run = |user: &str, command: &str| {
        shell.run(&format!("--url soap://{user}:{user}-word@{address} {command}"))
    };
    run("ann", "send orders 1 --property JMSXUserID=bob").ok();
    run("ann", "send payments 1").exits(1, &["may not send to queue:payments"]);
    run("ann", "receive orders --idle 0s").exits(1, &["may not receive"]);
    run("bob", "purge orders").exits(1, &["may not manage"]);
    assert!(run("bob", "browse orders --jsonl").ok().contains(r#""JMSXUserID":"ann""#));

    fs::write(shell.path("permissions"), "[ann").unwrap();
    server.signal("HUP");
    server.await_mention("stay as they were");
    run("ann", "send orders 2").ok();
    let receiver = shell
        .start(&format!("--url soap://bob:bob-word@{address} receive topic:news"))
        .when_ready();
    fs::write(shell.path("permissions"), "[ann]\nsend = ['queue:payments']").unwrap();
    server.signal("HUP");
    server.await_mention("are reloaded");
    receiver.finish().exits(1, &["may not receive"]);
    run("ann", "send orders 3").exits(1, &["may not send"]);
    run("ann", "send payments 1").ok();
}

#[test]
fn a_remote_operator_is_logged_and_a_sender_is_not_warned_of_what_it_cannot_see() {
    let shell = with_users();
    fs::write(shell.path("permissions"), PERMISSIONS.replace("view", "manage")).unwrap();
    let (mut server, address) = serve(&shell, "--users users --permissions permissions");
    let run = |user: &str, command: &str| {
        shell.run(&format!("--url soap://{user}:{user}-word@{address} {command}"))
    };
    run("bob", "subscribe topic:news --durable audit").ok();
    let sent = run("ann", "send topic:news 1");
    assert!(!sent.stderr.contains("no subscription"), "{}", sent.stderr);
    run("ann", "send orders 1").ok();
    run("bob", "purge orders").ok();
    server.await_mention(r#"user="bob" action="purge queue:orders" outcome="messages: 1""#);
}

#[test]
fn a_bridge_sets_aside_a_message_whose_reply_to_the_target_refuses() {
    let shell = with_users();
    let (_server, address) = serve(&shell, "--users users --permissions permissions");
    let refused = r#"{"text": "refused", "headers": {"JMSReplyTo": "queue:elsewhere"}}"#;
    shell.feed("send out --jsonl --url file:near", refused).ok();
    shell.run("send out plain --url file:near").ok();
    let target = format!("soap://ann:ann-word@{address}");
    shell.run(&format!("bridge out orders --url file:near --to {target} --idle 1s"));
    assert_eq!(shell.drain("DLQ.out --url file:near"), "refused\n");
    assert_eq!(shell.drain("orders"), "plain\n");
}

#[test]
fn a_server_with_no_users_outlives_a_reload() {
    let shell = Shell::new();
    let (mut server, address) = serve(&shell, "");
    server.signal("HUP");
    server.await_mention("no users to reload");
    shell.run(&format!("--url soap://{address} send orders 1")).ok();
}

#[test]
fn permissions_hold_for_ws_notification_and_metrics() {
    let shell = with_users();
    let (_server, address) = serve(&shell, "--users users --permissions permissions");
    let login = |user: &str| {
        format!(
            "Authorization: Basic {}\r\n",
            BASE64_STANDARD.encode(format!("{user}:{user}-word"))
        )
    };
    let post = |user, body: String| {
        let envelope = format!(
            r#"<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope"><s:Body>{body}</s:Body></s:Envelope>"#
        );
        http(
            &address,
            "POST /broker",
            &format!("{}Content-Type: application/soap+xml\r\n", login(user)),
            &envelope,
        )
    };
    const SIMPLE: &str = r#"Dialect="http://docs.oasis-open.org/wsn/t-1/TopicExpression/Simple""#;
    let notify = |topic| {
        format!(
            r#"<Notify xmlns="http://docs.oasis-open.org/wsn/b-2"><NotificationMessage><Topic {SIMPLE}>{topic}</Topic><Message><up xmlns=""/></Message></NotificationMessage></Notify>"#
        )
    };
    let subscribe = |filter: &str| {
        format!(
            r#"<Subscribe xmlns="http://docs.oasis-open.org/wsn/b-2"><ConsumerReference><Address xmlns="http://www.w3.org/2005/08/addressing">http://{address}/nowhere</Address></ConsumerReference>{filter}</Subscribe>"#
        )
    };
    let news = format!("<Filter><TopicExpression {SIMPLE}>news</TopicExpression></Filter>");
    assert_eq!(post("ann", notify("news")).0, 202);
    for (user, body) in [
        ("ann", notify("prices")),
        ("bob", notify("news")),
        ("ann", subscribe(&news)),
        ("bob", subscribe("")),
    ] {
        let (status, text) = post(user, body);
        assert!(status >= 400 && text.contains("may not"), "{text}");
    }
    assert_eq!(post("bob", subscribe(&news)).0, 200);

    let topics = r#"<GetResourceProperty xmlns="http://docs.oasis-open.org/wsrf/rp-2" xmlns:n="http://docs.oasis-open.org/wsn/b-2">n:TopicExpression</GetResourceProperty>"#;
    for (user, sees_it) in [("bob", true), ("ann", false)] {
        let (status, text) = post(user, topics.into());
        assert_eq!((status, text.contains("news")), (200, sees_it), "{text}");
    }

    shell.run("send orders 1").ok();
    shell.run("send payments 1").ok();
    let pages = (0..30).map(|_| http(&address, "GET /metrics", &login("bob"), "").1);
    assert!(!pages.into_iter().find(|page| page.contains("orders")).unwrap().contains("payments"));
}
