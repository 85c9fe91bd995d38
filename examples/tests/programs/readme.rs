//! The programs that the README shows and runs.

use crate::support::Shell;

#[test]
fn the_readme_shows_the_hello_program() {
    let (_, program) = include_str!("../../src/bin/hello.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../../../README.md").contains(&format!("```rust\n{program}```")));
}

#[test]
fn hello_receives_what_it_sent() {
    let shell = Shell::new(env!("CARGO_BIN_EXE_hello"));
    assert_eq!(shell.start(&[]).succeeds(), "received 2 teas\n");
}

#[test]
fn orders_bills_each_order_once_on_every_run() {
    let shell = Shell::new(env!("CARGO_BIN_EXE_orders"));
    for _ in 0..2 {
        let printed = shell.start(&[]).succeeds();
        assert!(printed.contains("billed 1000 orders"), "{printed}");
        assert!(printed.contains("found 1000 invoices for 7500.00"), "{printed}");
    }
}
