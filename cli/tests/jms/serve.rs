//! `jms serve`, and the other commands on its `soap:` URL.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::{Running, Shell, numbered};

/// Gives the server, and its host and port.
pub(crate) fn serve(shell: &Shell, flags: &str) -> (Running, String) {
    let mut server = shell.start(&format!("serve --listen 127.0.0.1:0 {flags}")).when_ready();
    let address = server.read_lines(1).trim().strip_prefix("http://").unwrap().to_owned();
    (server, address)
}

/// Gives the status, and the whole response.
pub(crate) fn http(address: &str, request_line: &str, headers: &str, body: &str) -> (u16, String) {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    let head = format!("Host: {address}\r\nConnection: close\r\nContent-Length: {}", body.len());
    let request = format!("{request_line} HTTP/1.1\r\n{head}\r\n{headers}\r\n{body}");
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response)
}

fn get(address: &str, path: &str, headers: &str) -> (u16, String) {
    http(address, &format!("GET {path}"), headers, "")
}

/// A check has a time limit, which a loaded machine may miss.
fn get_until(address: &str, path: &str, headers: &str, wanted: &str) -> (u16, String) {
    let mut responses = (0..30).map(|_| get(address, path, headers));
    responses.find(|(_, text)| text.contains(wanted)).expect(wanted)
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

#[cfg(target_os = "linux")]
#[test]
fn with_no_users_another_system_user_gets_in_only_by_no_auth() {
    use std::os::unix::fs::MetadataExt;
    use std::os::unix::process::CommandExt;
    const NOBODY: u32 = 65_534;
    let shell = Shell::new();
    // Only root can start a process of another user.
    if shell.path("").metadata().unwrap().uid() != 0 {
        return;
    }
    let status_for_nobody = |address: &str, request_line: &str| {
        let script = format!(
            "exec 3<>/dev/tcp/{}; printf '{request_line} HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3",
            address.replace(':', "/")
        );
        let mut bash = std::process::Command::new("bash");
        let output = bash.args(["-c", &script]).uid(NOBODY).current_dir("/").output().unwrap();
        String::from_utf8(output.stdout).unwrap()[9..12].parse::<u16>().unwrap()
    };
    // An empty POST that is admitted gets as far as its missing Content-Type.
    for (flags, post, is_shut_out) in [("--name a", 403, true), ("--name b --no-auth", 415, false)]
    {
        let (_server, address) = serve(&shell, flags);
        assert_eq!(status_for_nobody(&address, "POST /jms"), post);
        assert_eq!(status_for_nobody(&address, "GET /metrics") == 403, is_shut_out);
        assert_ne!(status_for_nobody(&address, "GET /health"), 403);
        assert_eq!(http(&address, "POST /jms", "", "").0, 415);
    }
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
        ("--max-backoff 0s", "raise it"),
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

#[test]
fn metrics_show_each_destination_as_it_is_now_and_what_the_server_sent() {
    let shell = Shell::new();
    let (_server, address) = serve(&shell, "");
    let url = format!("--url soap://{address}");
    shell.run(&format!("{url} send orders 1 2 3")).ok();
    let odd = ["--url", &format!("soap://{address}"), "send", r#"a"b\c"#, "1"];
    assert!(shell.command("").args(odd).status().unwrap().success());
    shell.run(&format!("{url} subscribe topic:news --durable mine")).ok();
    let _receiver = shell.start(&format!("{url} receive idle")).when_ready();
    let notify = r#"<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope"><s:Body>
        <Notify xmlns="http://docs.oasis-open.org/wsn/b-2"><NotificationMessage>
        <Topic Dialect="http://docs.oasis-open.org/wsn/t-1/TopicExpression/Simple">news</Topic>
        <Message><up xmlns=""/></Message>
        </NotificationMessage></Notify></s:Body></s:Envelope>"#;
    let soap = "Content-Type: application/soap+xml\r\n";
    assert_eq!(http(&address, "POST /broker", soap, notify).0, 202);

    let (status, page) = get_until(&address, "/metrics", "", "\njms_provider_up 1\n");
    assert_eq!(status, 200);
    for line in [
        "Content-Type: text/plain; version=0.0.4; charset=utf-8",
        r#"jms_destination_depth{destination="orders",kind="queue"} 3"#,
        r#"jms_destination_depth{destination="a\"b\\c",kind="queue"} 1"#,
        r#"jms_destination_depth{destination="news",kind="topic",subscription="mine",client_id="jms-mine"} 1"#,
        r#"jms_destination_in_flight{destination="orders",kind="queue"} 0"#,
        r#"jms_destination_consumers{destination="idle",kind="queue"} 1"#,
    ] {
        assert!(page.lines().any(|one| one == line), "{line} is not in\n{page}");
    }
    let value = |start: &str, mention: &str| -> f64 {
        let line = page.lines().find(|line| line.starts_with(start) && line.contains(mention));
        line.expect(start).rsplit(' ').next().unwrap().parse().unwrap()
    };
    assert!(value("jms_destination_oldest_age_seconds{", "orders") > 0.0);
    assert_eq!(value("messaging_client_sent_messages{", "news"), 1.0);
    assert_eq!(value("messaging_client_operation_duration_bucket{", "+Inf"), 1.0);

    shell.run(&format!("{url} receive orders --count 3")).ok();
    assert!(!get_until(&address, "/metrics", "", "_depth{").1.contains("orders"));
    assert_eq!(http(&address, "POST /metrics", "", "").0, 405);
}

#[test]
fn health_follows_the_provider_and_only_users_see_metrics_or_a_cause() {
    const ANN: &str = "Authorization: Basic YW5uOmE=\r\n";
    let shell = Shell::new();
    std::fs::write(shell.path("users"), "ann:a").unwrap();
    let (provider, behind) = serve(&shell, "--lease 1h");
    let flags = format!("--url soap://{behind} --state-dir state --users users --name front");
    let (_server, address) = serve(&shell, &flags);
    assert_eq!(get_until(&address, "/health", "", "\r\n\r\nok\n").0, 200);
    for credentials in ["", "Authorization: Basic YW5uOmI=\r\n"] {
        let (status, text) = get(&address, "/metrics", credentials);
        assert_eq!(status, 401);
        assert!(text.contains("Basic realm") && !text.contains("jms_"), "{text}");
    }

    provider.stop();
    get_until(&address, "/health", "", "unavailable");
    let [stranger, user, metrics] = std::thread::scope(|scope| {
        let address = &address;
        [("/health", ""), ("/health", ANN), ("/metrics", ANN)]
            .map(|(path, headers)| scope.spawn(move || get(address, path, headers)))
            .map(|asking| asking.join().unwrap())
    });
    provider.signal("CONT");
    assert_eq!([stranger.0, user.0, metrics.0], [503, 503, 200]);
    assert!(stranger.1.ends_with("\r\n\r\nunavailable\n"), "{}", stranger.1);
    assert!(user.1.contains("unavailable: the provider has not answered"), "{}", user.1);
    assert!(metrics.1.contains("\njms_provider_up 0\n"), "{}", metrics.1);
    assert_eq!(get_until(&address, "/health", "", "\r\n\r\nok\n").0, 200);
}
