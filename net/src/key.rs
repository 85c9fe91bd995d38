//! The secret key that the peers of a multicast domain share.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jms_core::Result;
use jms_core::internal::random_bytes;
use tempfile::NamedTempFile;

use crate::files::{NamedFile, lines};
use crate::invalid;

const SHORTEST_KEY_BYTES: usize = 16;
const LONGEST_KEY_BYTES: usize = 4096;
const REMEDY: &str = "give every peer the same key-file=PATH, and make that file with \
                      `head -c 32 /dev/urandom | base64`";

/// Reads a key, which is any bytes. Blanks around it and the kind of line end in it do not count,
/// since editors and secret stores change those. This blocks.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let file = NamedFile::new("key-file", path);
    let key = match String::from_utf8(file.read()?) {
        Ok(text) => lines(text.trim()).collect::<Vec<_>>().join("\n").into_bytes(),
        Err(binary) => binary.as_bytes().trim_ascii().to_vec(),
    };
    if !(SHORTEST_KEY_BYTES..=LONGEST_KEY_BYTES).contains(&key.len()) {
        return Err(file.error(format_args!(
            "it must hold from {SHORTEST_KEY_BYTES} to {LONGEST_KEY_BYTES} bytes; make it with \
             `head -c 32 /dev/urandom | base64`"
        )));
    }
    Ok(key)
}

/// Where the key of the system user who runs this process is kept.
pub fn own_path() -> Result<PathBuf> {
    let home = std::env::home_dir().filter(|home| home.is_absolute()).ok_or_else(|| {
        invalid(format!("there is no home directory to keep this user's key in; {REMEDY}"))
    })?;
    Ok(home.join(".jms").join("multicast.key"))
}

/// Reads a key that only this system user may know, and first makes it if there is none. Processes
/// that start together all get the same one. This blocks.
pub fn read_or_make(path: &Path) -> Result<Vec<u8>> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            make(path, &random_bytes()?).and_then(|()| fs::metadata(path))
        }
        found => found,
    };
    let shown = path.display();
    let metadata = metadata.map_err(|error| {
        invalid(format!("this user's key cannot be kept at {shown}: {error}; {REMEDY}"))
            .with_source(error)
    })?;
    if !is_private(&metadata) {
        return Err(invalid(format!(
            "the key {shown} is not this user's alone; delete it to get a new one, or {REMEDY}"
        )));
    }
    read(path)
}

/// The file gets its name only once it is whole, and only if no other process was quicker.
fn make(path: &Path, key: &[u8; 32]) -> io::Result<()> {
    let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let builder = &mut DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(builder, 0o700);
    builder.create(directory).or_else(unless_it_exists)?;
    // Only its owner can read a temporary file.
    let mut file = NamedTempFile::new_in(directory)?;
    writeln!(file, "{}", hex::encode(key))?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path).map(drop).or_else(|failed| unless_it_exists(failed.error))
}

fn unless_it_exists(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
}

#[cfg(unix)]
fn is_private(metadata: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o077 == 0
}

/// On Windows a file in the user's profile inherits that folder's private access list.
#[cfg(not(unix))]
fn is_private(_: &fs::Metadata) -> bool {
    true
}
