//! The socket in a store's directory, which only its user can open.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use jms_engine::disk::{Disk, FsDisk};
use tokio::net::UnixStream;

// The journal ignores dot files.
const SOCKET: &str = ".socket";
const NURSERY: &str = ".socket.new";
/// What an address holds on every system, less its final zero.
const ADDRESS_BYTES: usize = 103;

/// Removes the socket's file when it is dropped.
#[derive(Debug)]
pub(super) struct Bound {
    /// Not a path, which may lead to another store by then.
    directory: FsDisk,
    /// Keeps clients waiting, and not turned away, from the last accept until the lock is free.
    _listener: UnixListener,
}

/// Only the holder of the directory's lock may call this. It replaces a stale socket.
pub(super) fn bind(directory: &Path, locked: &FsDisk) -> io::Result<(Bound, UnixListener)> {
    // A socket gets its mode from the umask, so it is made where nobody else can reach it.
    let nursery = directory.join(NURSERY);
    let _ = fs::remove_dir_all(&nursery);
    DirBuilder::new().mode(0o700).create(&nursery)?;
    let bound = (|| {
        let address = Address::in_directory(&nursery)?;
        let listener = UnixListener::bind(&address.path)?;
        listener.set_nonblocking(true)?;
        let copy = listener.try_clone()?;
        fs::set_permissions(nursery.join(SOCKET), Permissions::from_mode(0o600))?;
        locked.rename(&format!("{NURSERY}/{SOCKET}"), SOCKET)?;
        Ok((Bound { directory: locked.clone(), _listener: copy }, listener))
    })();
    let _ = fs::remove_dir(&nursery).or_else(|_| fs::remove_dir_all(&nursery));
    bound
}

impl Drop for Bound {
    fn drop(&mut self) {
        // One that stays is only stale.
        let _ = self.directory.remove(SOCKET);
    }
}

pub(super) async fn connect(directory: &Path) -> io::Result<UnixStream> {
    let address = Address::in_directory(directory)?;
    UnixStream::connect(&address.path).await
}

/// The user at the other end, if that is not this process's.
pub(super) fn other_user(stream: &UnixStream) -> io::Result<Option<u32>> {
    let peer = stream.peer_cred()?.uid();
    Ok((peer != rustix::process::geteuid().as_raw()).then_some(peer))
}

/// A path to the socket that fits an address.
struct Address {
    path: PathBuf,
    _directory: Option<File>,
}

impl Address {
    fn in_directory(directory: &Path) -> io::Result<Self> {
        let path = directory.join(SOCKET);
        if path.as_os_str().len() <= ADDRESS_BYTES || cfg!(not(target_os = "linux")) {
            return Ok(Self { path, _directory: None });
        }
        let directory = File::open(directory)?;
        let path = format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd()).into();
        Ok(Self { path, _directory: Some(directory) })
    }
}
