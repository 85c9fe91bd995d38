//! `jms serve`, and the other commands on its `soap:` URL.

use crate::support::{Running, Shell, numbered};

/// Gives the server, and its host and port.
fn serve(shell: &Shell, flags: &str) -> (Running, String) {
    let mut server = shell.start(&format!("serve --listen 127.0.0.1:0 {flags}")).when_ready();
    let address = server.read_lines(1).trim().strip_prefix("http://").unwrap().to_owned();
    (server, address)
}

#[test]
fn commands_work_through_a_server_that_stops_in_order_on_sigterm() {
    let shell = Shell::new();
    let (server, address) = serve(&shell, "");
    let url = format!("--url soap://{address}");
    let mut receiver =
        shell.start(&format!("{url}?reconnect-timeout=0s receive topic:news")).when_ready();
    shell.feed(&format!("{url} send topic:news --lines"), numbered(500)).ok();
    assert_eq!(receiver.read_lines(500), numbered(500));
    shell.run(&format!("{url} send orders kept")).ok();

    server.signal("TERM");
    assert_eq!(server.finish().ok(), "");
    receiver.finish().exits(1, &["connection"]);
    assert!(shell.run("check").ok().ends_with("healthy\n"));
    assert_eq!(shell.drain("orders"), "kept\n");
}

#[test]
fn users_come_from_a_file_as_any_editor_saves_it() {
    let shell = Shell::new();
    std::fs::write(shell.path("users"), "\u{FEFF}# staff\r\nann: a:b \r\n\r\nbob:c").unwrap();
    let (_server, address) = serve(&shell, "--users users");
    shell.run(&format!("--url soap://ann:a:b@{address} send q 1")).ok();
    shell.run(&format!("--url soap://bob:c@{address} send q 2")).ok();
    shell.run(&format!("--url soap://{address} send q 3")).exits(1, &["credentials"]);
}

#[test]
fn wrong_settings_are_told_before_a_store_is_made() {
    let shell = Shell::new();
    for (name, text) in
        [("bare", "ann:a\nsecret\n"), ("twice", "ann:a\nann:b"), ("empty", "# nobody")]
    {
        std::fs::write(shell.path(name), text).unwrap();
    }
    for (flags, mention) in [
        ("--users bare", "line 2"),
        ("--users twice", "earlier line"),
        ("--users empty", "no user"),
        ("--users missing", "missing"),
        ("--allow-callback example.invalid", "network"),
        ("--tls-cert bare --tls-key bare", "private key"),
        ("--max-depth 1", "max-depth"),
        ("--lease 1ms", "lease"),
        ("--public-url nowhere", "public-url"),
    ] {
        let outcome = shell.run(&format!("serve --listen 127.0.0.1:0 {flags}"));
        assert!(!outcome.stderr.contains("secret"));
        outcome.exits(2, &[mention]);
    }
    assert!(!shell.path("jms-data").exists());
}
