//! Choosing a store, and directories that will not do.

use std::fs;

use crate::support::{Outcome, Shell};

const FIRST_SEGMENT: &str = "jms-data/0000000001.journal";

#[test]
fn the_flag_beats_the_variable_which_beats_the_default() {
    let shell = Shell::new();
    for arguments in ["send q variable", "--url file:f send q before", "send q after --url file:f"]
    {
        Outcome::of(shell.command(arguments).env("JMS_URL", "file:v"), b"").ok();
    }
    shell.run("send q default").ok();
    shell.run("send q forgotten --url mem://").ok();
    assert_eq!(shell.drain("q --url file:v"), "variable\n");
    assert_eq!(shell.drain("q --url file:f"), "before\nafter\n");
    assert_eq!(shell.drain("q --url file:./jms-data"), "default\n");
}

#[test]
fn a_directory_that_is_locked_and_not_shared_is_refused() {
    let shell = Shell::new();
    shell.run("send q kept").ok();
    let holder = fs::File::open(shell.path("jms-data/lock")).unwrap();
    holder.lock().unwrap();
    shell.run("send q x").exits(2, &["locked", "repair", "use another directory"]);
    // Another test's child may share the descriptor for a moment.
    holder.unlock().unwrap();
    assert_eq!(shell.drain("q"), "kept\n");
}

#[test]
fn what_is_not_our_directory_is_refused_and_left_alone() {
    let shell = Shell::new();
    fs::create_dir(shell.path("photos")).unwrap();
    fs::write(shell.path("photos/cat.jpg"), "cat").unwrap();
    shell.run("send q x --url file:photos").exits(2, &["not a message store", "cat.jpg"]);
    shell.run("send q x --url file:photos/cat.jpg").exits(2, &["not a directory"]);
    shell.run("send q x --url file:photos/cat.jpg/below").exits(2, &["not a directory"]);
    assert_eq!(fs::read_dir(shell.path("photos")).unwrap().count(), 1);
    assert_eq!(fs::read(shell.path("photos/cat.jpg")).unwrap(), b"cat");
}

#[test]
fn a_store_from_a_newer_version_is_refused_and_left_alone() {
    let shell = Shell::new();
    shell.run("send q kept").ok();
    let path = shell.path("jms-data/store");
    let original = fs::read(&path).unwrap();
    let mut newer = original.clone();
    newer[8..12].copy_from_slice(&99_u32.to_le_bytes());
    let checksum = crc32fast::hash(&newer[..32]);
    newer[32..36].copy_from_slice(&checksum.to_le_bytes());
    fs::write(&path, newer).unwrap();
    shell.run("receive q").exits(2, &["version 99", "newer release"]);
    fs::write(&path, original).unwrap();
    assert_eq!(shell.drain("q"), "kept\n");
}

#[test]
fn a_damaged_store_is_a_failure() {
    let shell = Shell::new();
    shell.run("send q x").ok();
    fs::write(shell.path(FIRST_SEGMENT), "not a journal").unwrap();
    shell.run("browse q").exits(1, &["damaged"]);
}

#[test]
fn a_torn_tail_is_warned_of_on_standard_error() {
    let shell = Shell::new();
    shell.run("send q kept").ok();
    let mut segment = fs::read(shell.path(FIRST_SEGMENT)).unwrap();
    *segment.last_mut().unwrap() = 1;
    fs::write(shell.path(FIRST_SEGMENT), &segment).unwrap();
    assert_eq!(shell.run("browse q").ok(), "kept\n");
    assert!(fs::read(shell.path(FIRST_SEGMENT)).unwrap() == segment, "a look changed the store");
    assert_eq!(shell.run("receive q --count 1").exits(0, &["WARN", "unfinished write"]), "kept\n");
}
