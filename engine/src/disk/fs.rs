//! A directory of the real file system.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Access, DirectoryLock, Disk, DiskFile, LOCK_FILE};

/// A directory of the real file system. On Unix, only its owner can read what it creates.
#[derive(Clone, Debug)]
pub struct FsDisk {
    path: PathBuf,
    announcer: Option<Announcer>,
}

#[derive(Clone)]
struct Announcer(Arc<dyn Fn() -> DirectoryLock + Send + Sync>);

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
            announcer: None,
        }
    }

    pub(crate) fn announced_by(
        self,
        announce: impl Fn() -> DirectoryLock + Send + Sync + 'static,
    ) -> Self {
        Self { announcer: Some(Announcer(Arc::new(announce))), ..self }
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
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let file = options(Access::Write).create(true).truncate(true).open(self.path.join(name))?;
        Ok(Box::new(FsFile(file)))
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(FsFile(options(access).open(self.path.join(name))?)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn sync_dir(&self) -> io::Result<()> {
        sync_directory(&self.path)
    }

    fn lock(&self, access: Access) -> io::Result<DirectoryLock> {
        let mut held = Vec::new();
        // The file's lock is the one that works everywhere. The directory's own, where there is
        // such a thing, still holds after someone deletes a lock file that they think is stale.
        match File::open(&self.path).and_then(|directory| Locked::take(directory, access)) {
            Ok(directory) => held.push(directory),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
            Err(_) => {}
        }
        match options(access).create(access == Access::Write).open(self.path.join(LOCK_FILE)) {
            Ok(file) => held.push(Locked::take(file, access)?),
            Err(error) if access == Access::Read && error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        let announcer = self.announcer.as_ref().filter(|_| access == Access::Write);
        // Fields drop in order, so the announcement ends under the lock.
        Ok(Box::new((announcer.map(|Announcer(announce)| announce()), held)))
    }
}

fn options(access: Access) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(access == Access::Write);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

fn sync_directory(path: &Path) -> io::Result<()> {
    // Elsewhere the standard library cannot open a directory.
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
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

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}
