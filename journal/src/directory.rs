//! The names of a store's files, and what a directory's names say about it.

use std::io;

use jms_core::Result;

use super::errors;
use super::format::{Identity, STORE_FILE_BYTES, StoreFile, VERSION};
use super::report::Damage;
use crate::disk::{Access, Disk, LOCK_FILE};

/// The file that makes a directory a store.
pub const STORE_FILE: &str = "store";
pub(crate) const RESERVE_FILE: &str = "reserve";
pub(crate) const SYNCED_FILE: &str = "synced";
pub(crate) const FIRST_SEGMENT: u32 = 1;

const SEGMENT_SUFFIX: &str = ".journal";
const ARCHIVE_SUFFIX: &str = ".retained";
const UNFINISHED_SUFFIX: &str = ".unfinished";

/// The name of a segment's file.
pub fn segment_name(number: u32) -> String {
    format!("{number:010}{SEGMENT_SUFFIX}")
}

pub(crate) fn archive_name(number: u32) -> String {
    format!("{number:010}{ARCHIVE_SUFFIX}")
}

/// A file has this name until it is complete and synced, so its real name never shows half of it.
pub(crate) fn unfinished(name: &str) -> String {
    format!("{name}{UNFINISHED_SUFFIX}")
}

/// The checksum keeps apart different tails that were torn at the same place.
pub(crate) fn torn_tail_name(segment: u32, offset: u64, checksum: u32) -> String {
    format!("{segment:010}-{offset}-{checksum:08x}.torn")
}

/// Whether the journal makes files of this name, other than `store`, the lock and the archive's.
pub fn is_log_file(name: &str) -> bool {
    let stem = name.strip_suffix(UNFINISHED_SUFFIX).unwrap_or(name);
    segment_number(stem).is_some()
        || name == RESERVE_FILE
        || stem == SYNCED_FILE
        || name == unfinished(STORE_FILE)
        || name.ends_with(".torn")
}

pub(crate) fn segment_number(name: &str) -> Option<u32> {
    let number = name.strip_suffix(SEGMENT_SUFFIX)?.parse().ok()?;
    (number >= FIRST_SEGMENT && name == segment_name(number)).then_some(number)
}

fn archive_number(name: &str) -> Option<u32> {
    let number = name.strip_suffix(ARCHIVE_SUFFIX)?.parse().ok()?;
    (name == archive_name(number)).then_some(number)
}

/// What a directory holds, when it is not someone else's or a newer version's.
pub(crate) enum Contents {
    /// Nothing, or a creation that had not begun to rename its files.
    Nothing,
    /// A creation that renamed one of its two files. This one is still to be renamed.
    AlmostCreated(String),
    Store(Identity),
    /// A store whose `store` file is missing or bad.
    Unidentified(Damage),
}

pub(crate) struct Listing {
    names: Vec<String>,
    /// In ascending order.
    pub(crate) segments: Vec<u32>,
}

impl Listing {
    pub(crate) fn read(disk: &dyn Disk) -> Result<Self> {
        let mut names = match disk.list() {
            Ok(names) => names,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(errors::on_directory(disk, "read", error)),
        };
        names.retain(|name| !(name.starts_with('.') || name == "lost+found" || name == LOCK_FILE));
        names.sort_unstable();
        let segments = names.iter().filter_map(|name| segment_number(name)).collect();
        Ok(Self { names, segments })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// The numbers of the archive's files, in ascending order.
    pub(crate) fn archives(&self) -> Vec<u32> {
        self.names.iter().filter_map(|name| archive_number(name)).collect()
    }

    /// Files that a crash left half made.
    pub(crate) fn unfinished_files(&self) -> impl Iterator<Item = &String> {
        self.names.iter().filter(|name| {
            let stem = name.strip_suffix(UNFINISHED_SUFFIX);
            stem.is_some_and(|stem| segment_number(stem).is_some() || stem == SYNCED_FILE)
        })
    }

    /// Fails if the directory is not ours, or is from a newer version.
    pub(crate) fn contents(&self, disk: &dyn Disk) -> Result<Contents> {
        let first_segment = segment_name(FIRST_SEGMENT);
        let being_created = [unfinished(STORE_FILE), unfinished(&first_segment)];
        let unidentified =
            |problem: &str| Ok(Contents::Unidentified(Damage::new(STORE_FILE, 0, problem)));

        if !self.has(STORE_FILE) {
            let mut others = self.names.iter().filter(|name| !being_created.contains(name));
            if others.clone().next().is_none() {
                return Ok(Contents::Nothing);
            }
            if self.has(&being_created[0]) && others.clone().eq([&first_segment]) {
                return Ok(Contents::AlmostCreated(STORE_FILE.to_owned()));
            }
            return match others.find(|name| !is_log_file(name) && archive_number(name).is_none()) {
                Some(name) if self.segments.is_empty() => Err(errors::not_ours(disk, name)),
                _ => unidentified("the file is missing"),
            };
        }
        match read_store_file(disk)? {
            StoreFile::Valid(..) if self.segments.is_empty() && self.has(&being_created[1]) => {
                Ok(Contents::AlmostCreated(first_segment))
            }
            StoreFile::Valid(identity, _) => Ok(Contents::Store(identity)),
            StoreFile::Newer(version) => Err(errors::newer(disk, version)),
            StoreFile::Foreign if self.segments.is_empty() => {
                Err(errors::not_ours(disk, STORE_FILE))
            }
            StoreFile::DamagedVersion(version) => unidentified(&format!(
                "it claims the newer format version {version}, but has the checksum of an older one"
            )),
            StoreFile::Foreign | StoreFile::Damaged => unidentified("the file fails its checksum"),
        }
    }

    fn has(&self, name: &str) -> bool {
        self.names.iter().any(|present| present == name)
    }
}

/// Whether the `store` file is of an earlier format version.
pub(crate) fn is_outdated(disk: &dyn Disk) -> Result<bool> {
    Ok(matches!(read_store_file(disk)?, StoreFile::Valid(_, version) if version < VERSION))
}

fn read_store_file(disk: &dyn Disk) -> Result<StoreFile> {
    let read = || {
        let file = disk.open(STORE_FILE, Access::Read)?;
        // One byte more than it should have shows that it has too many.
        let mut bytes = vec![0; file.len()?.min(STORE_FILE_BYTES as u64 + 1) as usize];
        file.read_at(0, &mut bytes)?;
        io::Result::Ok(bytes)
    };
    match read() {
        Ok(bytes) => Ok(Identity::decode(&bytes)),
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => Ok(StoreFile::Foreign),
        Err(error) => Err(errors::on_file(disk, "read", STORE_FILE, error)),
    }
}
