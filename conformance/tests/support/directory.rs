//! Copying and moving a store.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::{fs, io};

use tempfile::TempDir;

/// Copies a directory that is being written to. Two equal readings in a row show a state that the
/// directory really had.
pub(super) fn snapshot(live: &Path) -> io::Result<TempDir> {
    let mut previous = None;
    let files = loop {
        match read_files(live) {
            Ok(files) if previous.as_ref() == Some(&files) => break files,
            Ok(files) => previous = Some(files),
            Err(gone) if gone.kind() == io::ErrorKind::NotFound && live.exists() => previous = None,
            Err(error) => return Err(error),
        }
    };
    let copy = TempDir::new()?;
    files.iter().try_for_each(|(name, contents)| fs::write(copy.path().join(name), contents))?;
    Ok(copy)
}

fn read_files(directory: &Path) -> io::Result<BTreeMap<OsString, Vec<u8>>> {
    let read = |entry: fs::DirEntry| Ok((entry.file_name(), fs::read(entry.path())?));
    let mut entries = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| entry.file_name() != ".socket");
    entries.into_iter().map(read).collect()
}

pub(super) fn move_files(from: &Path, to: &Path) -> io::Result<()> {
    let entries = fs::read_dir(from)?.collect::<io::Result<Vec<_>>>()?;
    entries.iter().try_for_each(|entry| fs::rename(entry.path(), to.join(entry.file_name())))
}
