//! The traffic to try the console with.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::support::{PATIENCE, Shell, authority};

#[test]
fn the_console_soon_shows_dead_letters() {
    let shell = Shell::new(env!("CARGO_BIN_EXE_traffic"));
    let (_process, url) = shell.start(&["--listen", "127.0.0.1:0"]).when_serving();
    let (began, mut overview) = (Instant::now(), String::new());
    while !overview.contains("queue:DLQ.payments") {
        assert!(began.elapsed() < PATIENCE, "{overview}");
        std::thread::sleep(Duration::from_millis(100));
        let mut stream = TcpStream::connect(authority(&url)).unwrap();
        stream.write_all(b"GET /api/overview HTTP/1.0\r\n\r\n").unwrap();
        overview.clear();
        stream.read_to_string(&mut overview).unwrap();
    }
}
