//! Runs each example as a user would.
#![allow(clippy::unwrap_used, reason = "a test stops at its first failure")]

use std::path::Path;
use std::process::Command;

fn run(program: &str, directory: &Path) -> String {
    let output = Command::new(program).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_readme_shows_the_hello_program() {
    let (_, program) = include_str!("../src/bin/hello.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../../README.md").contains(&format!("```rust\n{program}```")));
}

#[test]
fn hello_receives_what_it_sent() {
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(run(env!("CARGO_BIN_EXE_hello"), directory.path()), "received 2 teas\n");
}

#[test]
fn orders_bills_each_order_once_on_every_run() {
    let directory = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let printed = run(env!("CARGO_BIN_EXE_orders"), directory.path());
        assert!(printed.contains("billed 1000 orders"), "{printed}");
        assert!(printed.contains("found 1000 invoices for 7500.00"), "{printed}");
    }
}
