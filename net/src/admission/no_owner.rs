//! Systems that do not tell which user a TCP socket belongs to.

use std::io;
use std::net::SocketAddr;

pub(super) fn can_tell() -> bool {
    false
}

pub(super) fn is_ours(_client: SocketAddr, _server: SocketAddr) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(super) fn are_all_ours(_client: SocketAddr) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}
