//! Standard output when it is a pipe. What is in a pipe has reached nobody yet, and a reader such
//! as `head` takes all that is there and throws the rest away. So each message goes in alone, and
//! counts once it has been read.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use rustix::io::ioctl_fionread;
use rustix::pipe::{PIPE_BUF, fcntl_getpipe_size, fcntl_setpipe_size};
use tokio::io::Interest;
use tokio::net::unix::pipe::Sender;

use crate::output::Unwritten;

/// How often to look at a pipe that does not tell when it has been emptied.
const POLL: Duration = Duration::from_millis(1);

pub(super) struct Pipe {
    end: File,
    /// The same end, only to wait on. It stays blocking, as other processes may share it.
    changes: Sender,
    /// Its capacity before it was cut to one buffer, at which it has room only when it is empty.
    capacity: Option<usize>,
    /// Of the present message.
    written: usize,
}

impl Pipe {
    pub(super) fn of_stdout() -> Option<Self> {
        let end = File::from(io::stdout().as_fd().try_clone_to_owned().ok()?);
        end.metadata().ok().filter(|metadata| metadata.file_type().is_fifo())?;
        let changes = Sender::from_file_unchecked(end.try_clone().ok()?).ok()?;
        Some(Self { end, changes, capacity: None, written: 0 })
    }

    /// Returns once the reader has read all of `message`.
    pub(super) async fn hand_over(&mut self, message: &[u8]) -> Result<(), Unwritten> {
        self.written = 0;
        self.until_empty().await?;
        if self.capacity.is_none() {
            let capacity = fcntl_getpipe_size(&self.end).ok();
            self.capacity = capacity.filter(|_| fcntl_setpipe_size(&self.end, PIPE_BUF).is_ok());
        }
        // An empty pipe takes this much without blocking.
        for part in message.chunks(PIPE_BUF) {
            self.end.write_all(part)?;
            self.written += part.len();
            self.until_empty().await?;
        }
        Ok(())
    }

    /// Whether the reader has any of the message whose hand-over ended like this, or may yet.
    pub(super) fn may_be_seen(&self, unwritten: &Unwritten) -> bool {
        let is_out_of_reach = matches!(unwritten, Unwritten::Closed);
        let unread = if is_out_of_reach { self.unread().unwrap_or(0) } else { 0 };
        self.written as u64 > unread
    }

    fn unread(&self) -> io::Result<u64> {
        Ok(ioctl_fionread(&self.end)?)
    }

    async fn until_empty(&self) -> io::Result<()> {
        while self.unread()? > 0 {
            let change = self.changes.ready(Interest::WRITABLE);
            // Another writer may have changed the capacity, so even a cut pipe is polled, if seldom.
            let pause = if self.capacity.is_some() { 50 * POLL } else { POLL };
            let Ok(change) = tokio::time::timeout(pause, change).await else { continue };
            if change?.is_write_closed() && self.unread()? > 0 {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            // This is how to wait for the next change.
            _ = self.changes.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
        }
        Ok(())
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        // For whatever writes to it next. A small pipe is only slower.
        _ = self.capacity.map(|capacity| fcntl_setpipe_size(&self.end, capacity));
    }
}
