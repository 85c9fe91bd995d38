//! What a terminal shows of long work. util-linux's `script` provides one.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use crate::support::Shell;

const CLEAR_LINE: &str = "\x1b[2K";

#[test]
fn a_bulk_send_counts_on_a_terminal_and_clears_its_line() {
    let shell = Shell::new();
    assert!(Command::new("mkfifo").arg(shell.path("input")).status().unwrap().success());
    let mut terminal = Command::new("script")
        .args(["-qec", r#"exec "$PROGRAM" send q --lines < input"#, "/dev/null"])
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .envs([("PROGRAM", env!("CARGO_BIN_EXE_jms")), ("TERM", "xterm")])
        .current_dir(shell.path(""))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = File::create(shell.path("input")).unwrap();
    input.write_all(b"a\nb\nc\n").unwrap();

    // The send lasts until its input ends.
    let (mut screen, mut drawn) = (terminal.stdout.take().unwrap(), Vec::new());
    while !drawn.ends_with(b" 3 sent") {
        let mut byte = [0];
        screen.read_exact(&mut byte).unwrap();
        drawn.extend(byte);
    }
    drop(input);
    screen.read_to_end(&mut drawn).unwrap();
    assert!(terminal.wait().unwrap().success());
    let drawn = String::from_utf8(drawn).unwrap();
    assert!(drawn.ends_with(CLEAR_LINE), "{drawn:?}");
    assert_eq!(shell.drain("q"), "a\nb\nc\n");
}
