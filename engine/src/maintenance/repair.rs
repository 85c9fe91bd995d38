//! The steps of a repair, each of which is safe to repeat.
//!
//! From first to last, `store` is a note of how far the repair has come. Recovery takes the note for
//! damage, so nothing opens the store meanwhile. One rename then puts the new `store` in its place.

use std::io;
use std::path::Path;

use jms_core::{Error, ErrorKind, Result};

use super::rebuild::rebuild;
use super::view::View;
use super::{Repaired, check};
use crate::disk::{Access, Disk, FsDisk};
use crate::journal::{Options, STORE_FILE, is_log_file, on_directory, on_file};

/// No release reads format version 0.
const NOTE_START: &str = "JMSSTORE\0\0\0\0\nRun `jms repair` to finish: ";
// The journal ignores dot files.
const NEXT_NOTE: &str = ".store.note";
const NEW_STORE: &str = ".store.repaired";
/// Far more than a `store` file or a note has.
const MOST_STORE_BYTES: u64 = 1 << 20;

/// Names a subdirectory of a store, without creating it. Renaming a file of the store to
/// `NAME/FILE` must move it there.
pub type Subdirectories<'a> = dyn Fn(&str) -> Box<dyn Disk> + 'a;

/// Replaces a damaged store with one that holds all that is intact, or finishes doing so. The
/// original files move to a subdirectory. A healthy store is left alone, and gives `None`.
///
/// # Errors
///
/// As for [`check`], and if the disk fails or is full. Repairing again then carries on.
pub fn repair(directory: &Path) -> Result<Option<Repaired>> {
    let subdirectory = |name: &str| Box::new(FsDisk::new(directory.join(name))) as Box<dyn Disk>;
    repair_on(&FsDisk::new(directory), &subdirectory, Options::default())
}

/// As [`repair`], on any disk, and with these sizes for the new journal.
pub fn repair_on(
    disk: &(impl Disk + Clone + 'static),
    subdirectories: &Subdirectories<'_>,
    options: Options,
) -> Result<Option<Repaired>> {
    // Looking first keeps a lock file out of a directory that is healthy, or not ours.
    if Progress::read(disk)?.is_none() && check(disk)?.is_healthy() {
        return disk
            .lock(Access::Read)
            .map(|_| None)
            .map_err(|error| on_directory(disk, "lock", error));
    }
    let _lock = disk.lock(Access::Write).map_err(|error| on_directory(disk, "write to", error))?;
    let view = |store_file| View { disk: disk.clone(), store_file };
    let progress = match Progress::read(disk)? {
        Some(progress) => progress,
        None if check(&view(STORE_FILE))?.is_healthy() => return Ok(None),
        None => begin(disk, subdirectories)?,
    };
    // An earlier run may have been killed before it synced its note.
    sync(disk)?;

    let name = originals_name(progress.number);
    let originals = subdirectories(&name);
    if !progress.has_moved {
        create(&*originals)?;
        for file in files(disk)?.iter().filter(|file| is_log_file(file)) {
            rename(disk, file, &format!("{name}/{file}"))?;
        }
        sync(&*originals)?;
        sync(disk)?;
        Progress { has_moved: true, ..progress }.write(disk)?;
    }

    for file in files(disk)?.iter().filter(|file| is_log_file(file) || *file == NEW_STORE) {
        disk.remove(file).map_err(|error| on_file(disk, "delete", file, error))?;
    }
    sync(disk)?;
    let repaired = rebuild(&*originals, disk, Box::new(view(NEW_STORE)), options)?;
    if let Some(damage) = check(&view(NEW_STORE))?.journal.damage.first() {
        let path = disk.display_name();
        let description =
            format!("the new store in {path} is bad in {damage}; check the disk, and repair again");
        return Err(Error::new(ErrorKind::Storage, description));
    }
    // Saved first, or a kill could leave a repaired store and no word of what it lacks.
    write_file(disk, &report_name(progress.number), repaired.to_string().as_bytes())?;
    sync(disk)?;
    rename(disk, NEW_STORE, STORE_FILE)?;
    sync(disk)?;
    Ok(Some(repaired))
}

fn originals_name(number: u32) -> String {
    format!("damaged-{number}")
}

fn report_name(number: u32) -> String {
    format!("{}.txt", originals_name(number))
}

/// Saves the original `store`, and replaces it with the first note.
fn begin(disk: &dyn Disk, subdirectories: &Subdirectories<'_>) -> Result<Progress> {
    let (names, mut number) = (files(disk)?, 1);
    // A run that was killed in this step has left no more than a copy of `store`.
    while names.contains(&report_name(number))
        || files(&*subdirectories(&originals_name(number)))?.iter().any(|file| file != STORE_FILE)
    {
        number += 1;
    }
    if let Some(bytes) = read_store_file(disk)? {
        let originals = subdirectories(&originals_name(number));
        create(&*originals)?;
        write_file(&*originals, STORE_FILE, &bytes)?;
        sync(&*originals)?;
    }
    let progress = Progress { number, has_moved: false };
    progress.write(disk)?;
    Ok(progress)
}

/// What the note says.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// Of the directory for the originals.
    number: u32,
    /// Whether they are all there, so that any segment in the store is a new one.
    has_moved: bool,
}

impl Progress {
    pub(super) fn read(disk: &dyn Disk) -> Result<Option<Self>> {
        Ok(read_store_file(disk)?.and_then(|bytes| {
            let note = str::from_utf8(&bytes).ok()?.strip_prefix(NOTE_START)?;
            let number = note.trim_end().rsplit('-').next()?.parse().ok()?;
            let stages = [false, true].map(|has_moved| Self { number, has_moved });
            stages.into_iter().find(|stage| stage.note().as_bytes() == bytes)
        }))
    }

    fn note(self) -> String {
        let stage = if self.has_moved { "rebuilding from" } else { "moving files to" };
        format!("{NOTE_START}{stage} {}\n", originals_name(self.number))
    }

    fn write(self, disk: &dyn Disk) -> Result<()> {
        write_file(disk, NEXT_NOTE, self.note().as_bytes())?;
        rename(disk, NEXT_NOTE, STORE_FILE)?;
        sync(disk)
    }
}

fn read_store_file(disk: &dyn Disk) -> Result<Option<Vec<u8>>> {
    if !files(disk)?.iter().any(|file| file == STORE_FILE) {
        return Ok(None);
    }
    let read = disk.open(STORE_FILE, Access::Read).and_then(|file| {
        let mut bytes = vec![0; file.len()?.min(MOST_STORE_BYTES) as usize];
        file.read_at(0, &mut bytes).map(|()| Some(bytes))
    });
    read.map_err(|error| on_file(disk, "read", STORE_FILE, error))
}

fn write_file(disk: &dyn Disk, name: &str, bytes: &[u8]) -> Result<()> {
    disk.create(name)
        .and_then(|file| file.write_at(0, bytes).and_then(|()| file.sync()))
        .map_err(|error| on_file(disk, "write", name, error))
}

fn files(disk: &dyn Disk) -> Result<Vec<String>> {
    match disk.list() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed.map_err(|error| on_directory(disk, "read", error)),
    }
}

fn create(disk: &dyn Disk) -> Result<()> {
    disk.create_dir().map_err(|error| on_directory(disk, "create", error))
}

fn rename(disk: &dyn Disk, from: &str, to: &str) -> Result<()> {
    disk.rename(from, to).map_err(|error| on_file(disk, "move", from, error))
}

fn sync(disk: &dyn Disk) -> Result<()> {
    disk.sync_dir().map_err(|error| on_directory(disk, "sync", error))
}
