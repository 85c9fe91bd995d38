//! `check` and `repair`.

use std::fs;

use crate::support::Shell;

const SEGMENT: &str = "jms-data/0000000001.journal";

#[test]
fn a_healthy_store_is_described_and_left_alone() {
    let shell = Shell::new();
    shell.run("send q a b").ok();
    let before = fs::read(shell.path(SEGMENT)).unwrap();
    let report = shell.run("check").ok();
    assert!(report.contains("2 messages in queue:q") && report.ends_with("healthy\n"), "{report}");
    assert_eq!(shell.run("repair").ok(), "healthy, so nothing was changed\n");
    assert!(fs::read(shell.path(SEGMENT)).unwrap() == before);
}

#[test]
fn damage_is_found_and_the_rest_salvaged() {
    let shell = Shell::new();
    for text in ["first", "second", "third"] {
        shell.run(&format!("send q {text}")).ok();
    }
    let mut damaged = fs::read(shell.path(SEGMENT)).unwrap();
    let at = damaged.windows(6).position(|bytes| bytes == b"second").unwrap();
    damaged[at] ^= 1;
    fs::write(shell.path(SEGMENT), &damaged).unwrap();

    let report = shell.run("check").exits(1, &["jms repair"]);
    assert!(report.contains("damage: 0000000001.journal"), "{report}");
    shell.run("browse q").exits(1, &["jms repair"]);
    let report = shell.run("repair").ok();
    assert!(report.contains("lost: 0000000001.journal at offset"), "{report}");
    assert!(fs::read(shell.path("jms-data/damaged-1/0000000001.journal")).unwrap() == damaged);
    shell.run("check").ok();
    assert_eq!(shell.drain("q"), "first\nthird\n");
}

#[test]
fn a_store_that_is_absent_or_open_is_refused() {
    let shell = Shell::new();
    for command in ["check", "repair"] {
        shell.run(command).exits(2, &["jms-data"]);
        shell.run(&format!("{command} --url mem://")).exits(2, &["file:PATH"]);
    }
    assert!(!shell.path("jms-data").exists());
    let _holder = shell.start("receive q").when_ready();
    shell.run("repair").exits(2, &["locked"]);
}

#[test]
fn a_repair_keeps_a_backoff() {
    let shell = Shell::new();
    shell.run("send q x --url file:jms-data?backoff=1h&max-backoff=1h").ok();
    for _ in 0..2 {
        shell.run("receive q --count 1 --exec false");
    }
    std::fs::remove_file(shell.path("jms-data/store")).unwrap();
    shell.run("repair").ok();
    assert_eq!(shell.drain("q"), "");
    shell.run("retry q").ok();
    assert_eq!(shell.drain("q"), "x\n");
}
