//! A directory of the real file system.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(not(unix), path = "other.rs")]
mod system;

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use self::system::Directory;
use super::{Access, DirectoryLock, Disk, DiskFile, FileStatus, LOCK_FILE};

/// Changes that are closer together than this can be given the same time. It is twice the longest
/// tick of a kernel's clock, or of the clock of a file system that counts only seconds.
const FINE_TICK: Duration = Duration::from_millis(32);
const COARSE_TICK: Duration = Duration::from_secs(4);

/// A directory of the real file system. On Unix, only its owner can read what it creates.
///
/// It and its clones keep to the first directory that any of them finds at the path. If that is
/// moved or deleted, they never touch another that takes its place.
#[derive(Clone, Debug)]
pub struct FsDisk {
    path: PathBuf,
    directory: Arc<OnceLock<Directory>>,
    announcer: Option<Announcer>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Opening {
    Read,
    Write,
    /// Creates the file, or empties it.
    Empty,
    /// Creates the file, or opens it for writing.
    Lock,
}

type Announce = dyn Fn(&FsDisk) -> DirectoryLock + Send + Sync;

#[derive(Clone)]
struct Announcer(Arc<Announce>);

impl std::fmt::Debug for Announcer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Announcer")
    }
}

impl FsDisk {
    /// Names the directory without touching it. A relative path is resolved now, so that a later
    /// change of working directory does not move the store.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        Self {
            path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
            directory: Arc::default(),
            announcer: None,
        }
    }

    /// Has `announce` run as soon as the directory is locked, and keeps what it gives until the lock ends.
    pub fn announced_by(
        self,
        announce: impl Fn(&FsDisk) -> DirectoryLock + Send + Sync + 'static,
    ) -> Self {
        Self { announcer: Some(Announcer(Arc::new(announce))), ..self }
    }

    /// The id of the process that last locked the directory to write.
    pub fn last_locker(&self) -> Option<u32> {
        let text =
            io::read_to_string(self.directory().ok()?.open_file(LOCK_FILE, Opening::Read).ok()?);
        text.ok()?.trim().parse().ok()
    }

    fn directory(&self) -> io::Result<&Directory> {
        match self.directory.get() {
            Some(directory) => Ok(directory),
            None => Directory::open(&self.path).map(|found| self.directory.get_or_init(|| found)),
        }
    }

    fn open_file(&self, name: &str, opening: Opening) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(FsFile(self.directory()?.open_file(name, opening)?)))
    }
}

impl Disk for FsDisk {
    fn display_name(&self) -> String {
        self.path.display().to_string()
    }

    fn display_file(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }

    fn create_dir(&self) -> io::Result<()> {
        if self.directory.get().is_some() {
            // Nothing is made in the place of one that has gone.
            self.names_version()?;
        }
        let missing = self.path.ancestors().take_while(|path| !path.exists()).count();
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.path)?;

        let mut parents = self.path.ancestors().skip(1);
        if missing == 0 {
            // Whoever made the directory may not have synced its parent. We may not be allowed to.
            let _ = parents.next().map(sync_directory);
        }
        parents.take(missing).try_for_each(sync_directory)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.directory()?.list()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_file(name, Opening::Empty)
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        self.open_file(name, if access == Access::Write { Opening::Write } else { Opening::Read })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.directory()?.remove(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.directory()?.rename(from, to)
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.directory()?.sync()
    }

    fn lock(&self, access: Access) -> io::Result<DirectoryLock> {
        let (directory, mut held) = (self.directory()?, Vec::new());
        // The file's lock is the one that works everywhere. The directory's own, where there is
        // such a thing, still holds after someone deletes a lock file that they think is stale.
        match directory.reopen().and_then(|directory| Locked::take(directory, access)) {
            Ok(directory) => held.push(directory),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
            Err(_) => {}
        }
        let opening = if access == Access::Write { Opening::Lock } else { Opening::Read };
        match directory.open_file(LOCK_FILE, opening) {
            Ok(file) => {
                let locked = Locked::take(file, access)?;
                if access == Access::Write {
                    // It is only for another process's error, so a full disk may prevent it.
                    let _ = (&locked.0).write_all(format!("{:10}", std::process::id()).as_bytes());
                }
                held.push(locked);
            }
            Err(error) if access == Access::Read && error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        let announcer = self.announcer.as_ref().filter(|_| access == Access::Write);
        // Fields drop in order, so the announcement ends under the lock.
        Ok(Box::new((announcer.map(|Announcer(announce)| announce(self)), held)))
    }

    fn status_of(&self, name: &str) -> io::Result<FileStatus> {
        self.directory()?.status_of(name)
    }

    fn names_version(&self) -> io::Result<Option<Duration>> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let changed = self.directory()?.status_at(&self.path)?.changed;
        let tick = if changed.subsec_nanos() == 0 { COARSE_TICK } else { FINE_TICK };
        Ok((now.abs_diff(changed) > tick).then_some(changed))
    }
}

fn sync_directory(path: &Path) -> io::Result<()> {
    Directory::open(path)?.sync()
}

#[derive(Debug)]
struct Locked(File);

impl Locked {
    fn take(file: File, access: Access) -> io::Result<Self> {
        match access {
            Access::Read => file.try_lock_shared()?,
            Access::Write => file.try_lock()?,
        }
        Ok(Self(file))
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being spawned shares the descriptor.
        let _ = self.0.unlock();
    }
}

struct FsFile(File);

impl DiskFile for FsFile {
    #[cfg(unix)]
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(&self.0, buffer, offset)
    }

    #[cfg(not(unix))]
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        io::Seek::seek(&mut &self.0, io::SeekFrom::Start(offset))?;
        io::Read::read_exact(&mut &self.0, buffer)
    }

    #[cfg(unix)]
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::write_all_at(&self.0, bytes, offset)
    }

    #[cfg(not(unix))]
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        io::Seek::seek(&mut &self.0, io::SeekFrom::Start(offset))?;
        io::Write::write_all(&mut &self.0, bytes)
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn status(&self) -> io::Result<FileStatus> {
        system::file_status(&self.0)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}
