//! An open store whose files someone deletes, moves or replaces.

#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test helpers")]

#[path = "../../journal/tests/support/mod.rs"]
mod journal_support;
#[allow(dead_code, unused_imports, reason = "the rest is for repairs")]
mod repair_support;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use jms_engine::disk::{Disk, FsDisk};
use journal_support::{append, assert_mentions, open, segment_name};
use repair_support::Store;
use tempfile::TempDir;

/// An open store whose segment 1 is closed, and whose segment 2 is the active one.
struct Scene {
    root: TempDir,
    path: PathBuf,
    store: Store,
}

impl Scene {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("store");
        let mut store = Store::open(&FsDisk::new(&path));
        while !path.join(segment_name(2)).exists() {
            store.send("q", &[&"x".repeat(2000)]);
        }
        store.send("q", &["last"]);
        Self { root, path, store }
    }

    /// Waits until the directory's time of change can be relied on, and lets the store note it.
    fn settled(mut self) -> Self {
        while FsDisk::new(&self.path).names_version().unwrap().is_none() {
            std::thread::yield_now();
        }
        self.store.send("q", &["settled"]);
        self
    }

    /// Whether it finds out at a send or while idle, the store stops for good.
    fn assert_stops(mut self, is_idle: bool, parts: &[&str]) {
        if is_idle {
            assert_mentions(&self.store.pass_time(1000).unwrap_err(), parts);
        }
        for _ in 0..2 {
            assert_mentions(&self.store.try_send("q", "refused").unwrap_err(), parts);
        }
    }
}

fn replace_with_a_copy(file: &Path, edit: fn(&mut Vec<u8>)) {
    let (copy, mut bytes) = (file.with_extension("copy"), fs::read(file).unwrap());
    edit(&mut bytes);
    fs::write(&copy, bytes).unwrap();
    fs::rename(copy, file).unwrap();
}

fn files_that_matter() -> [String; 4] {
    [segment_name(1), segment_name(2), "store".into(), "synced".into()]
}

#[test]
fn a_store_stops_once_its_directory_is_gone() {
    let harms: [fn(&Scene); 3] = [
        |scene| fs::remove_dir_all(&scene.path).unwrap(),
        |scene| fs::rename(&scene.path, scene.root.path().join("moved")).unwrap(),
        |scene| {
            fs::rename(&scene.path, scene.root.path().join("moved")).unwrap();
            Store::open(&FsDisk::new(&scene.path)).close();
        },
    ];
    for (harm, is_idle) in harms.into_iter().flat_map(|harm| [(harm, false), (harm, true)]) {
        let scene = Scene::new().settled();
        harm(&scene);
        scene.assert_stops(is_idle, &["moved or deleted"]);
    }
}

#[test]
fn a_store_stops_once_any_file_is_deleted_or_replaced() {
    let harms: [fn(&Path); 2] = [
        |file| fs::remove_file(file).unwrap(),
        |file| replace_with_a_copy(file, |bytes| bytes.fill(0)),
    ];
    for (name, harm) in files_that_matter().iter().flat_map(|name| harms.map(|harm| (name, harm))) {
        for (scene, is_idle) in
            [(Scene::new(), false), (Scene::new().settled(), false), (Scene::new(), true)]
        {
            harm(&scene.path.join(name));
            scene.assert_stops(is_idle, &[name, "while the store was open"]);
        }
    }
}

#[test]
fn even_a_true_copy_cannot_stand_in_for_the_active_segment() {
    let scene = Scene::new().settled();
    replace_with_a_copy(&scene.path.join(segment_name(2)), |_| ());
    scene.assert_stops(false, &[&segment_name(2), "replaced"]);
}

#[test]
fn a_store_stops_once_a_file_is_overwritten_in_place() {
    let mut scene = Scene::new().settled();
    let active = scene.path.join(segment_name(2));
    let earlier = fs::read(&active).unwrap();
    scene.store.send("q", &["later"]);
    fs::write(&active, earlier).unwrap();
    scene.assert_stops(false, &[&segment_name(2), "overwritten"]);

    for name in &files_that_matter()[..3] {
        let scene = Scene::new().settled();
        fs::write(scene.path.join(name), "").unwrap();
        scene.assert_stops(true, &[name, "overwritten"]);
    }
}

#[test]
fn what_loses_nothing_does_not_stop_a_store() {
    let mut scene = Scene::new().settled();
    for name in files_that_matter() {
        fs::set_permissions(scene.path.join(name), fs::Permissions::from_mode(0o640)).unwrap();
    }
    for name in ["lock", "reserve"] {
        fs::remove_file(scene.path.join(name)).unwrap();
    }
    fs::write(scene.path.join("notes.txt"), "mine").unwrap();
    replace_with_a_copy(&scene.path.join(segment_name(1)), |_| ());
    scene.store.send("other", &["kept"]);
    scene.store.pass_time(1000).unwrap();
    scene.store.close();
    assert_eq!(Store::open(&FsDisk::new(&scene.path)).drain("other"), ["kept"]);
}

#[test]
fn a_journal_never_touches_the_store_that_took_its_place() {
    let root = tempfile::tempdir().unwrap();
    let (path, moved) = (root.path().join("store"), root.path().join("moved"));
    let (mut old, _) = open(&FsDisk::new(&path));
    fs::rename(&path, &moved).unwrap();
    let (mut new, _) = open(&FsDisk::new(&path));
    let records = append(&mut new, b"new").unwrap();
    new.close().unwrap();

    old.roll().unwrap();
    old.retire_oldest().unwrap();
    assert_mentions(&old.close().unwrap_err(), &["moved or deleted"]);
    assert_eq!(open(&FsDisk::new(&path)).1, records);
    assert!(!path.join(segment_name(2)).exists());
    assert_eq!(open(&FsDisk::new(&moved)).0.oldest_segment(), 2);
}
