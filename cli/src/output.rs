//! Standard output. Writes happen off the runtime's thread, so a stalled reader cannot keep a
//! command from stopping.

use std::fmt::Display;
use std::io::{self, Write};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::FutureExt;
use jms_api::json;
use jms_api::{Body, ReceivedMessage};

use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;

/// What a pipe takes whole or not at all, so that a kill does not leave half a line in it.
const ATOMIC_WRITE_BYTES: usize = if cfg!(target_os = "linux") { 4096 } else { 512 };
const FULL_BUFFER_BYTES: usize = 64 << 10;
/// How long a write may go on after Ctrl-C.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Output {
    buffer: Vec<u8>,
    interrupt: Interrupt,
    most_written: Arc<AtomicUsize>,
}

/// How a message is printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// Its body and a newline.
    Line,
    /// As `Line`, but bytes need no newline, since no other message follows.
    Alone,
    /// Only its body.
    Raw,
    /// All of it, as a JSON line.
    Json,
}

impl Form {
    pub(crate) fn write(self, buffer: &mut Vec<u8>, message: &ReceivedMessage) -> Result<()> {
        match message.body() {
            _ if self == Self::Json => json::write_message(buffer, message)?,
            Body::Empty | Body::Text(None) => {}
            Body::Text(Some(text)) => buffer.extend_from_slice(text.as_bytes()),
            Body::Bytes(bytes) => buffer.extend_from_slice(bytes),
            Body::Object(object) => buffer.extend_from_slice(object.data()),
            Body::Map(map) => json::write_map(buffer, map)?,
            Body::Stream(stream) => json::write_stream(buffer, stream)?,
        }
        if !matches!((self, message.body()), (Self::Raw, _) | (Self::Alone, Body::Bytes(_))) {
            buffer.push(b'\n');
        }
        Ok(())
    }
}

/// Why a flush did not write everything.
pub(crate) enum Unwritten {
    /// The reader has gone.
    Closed,
    /// A stop was asked for, and the reader did not take the rest in time.
    Interrupted,
    Failed(io::Error),
}

impl Output {
    pub(crate) fn new(interrupt: &Interrupt) -> Self {
        Self { buffer: Vec::new(), interrupt: interrupt.clone(), most_written: Arc::default() }
    }

    /// Adds a line for the next flush.
    pub(crate) fn line(&mut self, line: impl Display) {
        // Writing to memory cannot fail.
        let _ = writeln!(self.buffer, "{line}");
    }

    /// Adds a message for the next flush.
    pub(crate) fn message(&mut self, message: &ReceivedMessage, form: Form) -> Result<()> {
        form.write(&mut self.buffer, message)
    }

    /// The bytes that wait for the next flush.
    pub(crate) fn buffered(&self) -> usize {
        self.buffer.len()
    }

    /// How far a flush that failed may have come.
    pub(crate) fn most_written(&self) -> usize {
        self.most_written.load(SeqCst)
    }

    /// Ends when a stop has been asked for, and the reader has had its time.
    pub(crate) async fn out_of_time(interrupt: &Interrupt) {
        interrupt.requested().await;
        tokio::time::sleep(GRACE).await;
    }

    /// Writes what has been added. `Ok` means that the operating system has all of it.
    pub(crate) async fn flush(&mut self) -> Result<(), Unwritten> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let (bytes, most_written) = (mem::take(&mut self.buffer), self.most_written.clone());
        let write = tokio::task::spawn_blocking(move || write_lines(&bytes, &most_written));
        tokio::select! {
            biased;
            written = write => Ok(written.map_err(io::Error::other)??),
            () = Self::out_of_time(&self.interrupt) => Err(Unwritten::Interrupted),
        }
    }

    /// Awaits `next`, and flushes first if that takes a wait. Lines thus go out in large writes,
    /// and yet none is held back.
    pub(crate) async fn flush_unless_ready<T>(
        &mut self,
        next: impl Future<Output = T>,
    ) -> Result<T, Unwritten> {
        let mut next = std::pin::pin!(next);
        if self.buffer.len() < FULL_BUFFER_BYTES
            && let Some(ready) = next.as_mut().now_or_never()
        {
            return Ok(ready);
        }
        self.flush().await?;
        Ok(next.await)
    }
}

/// Prints what a command has done.
pub(crate) async fn print(report: String, interrupt: &Interrupt) -> Result<()> {
    let mut output = Output::new(interrupt);
    output.line(report);
    output.flush().await.or_else(Unwritten::unless_unwanted)
}

fn write_lines(bytes: &[u8], most_written: &AtomicUsize) -> io::Result<()> {
    let (mut stdout, mut written) = (stdout()?, 0);
    while written < bytes.len() {
        let rest = &bytes[written..];
        let (near, far) = rest.split_at(rest.len().min(ATOMIC_WRITE_BYTES));
        let is_newline = |byte: &u8| *byte == b'\n';
        let last_newline = (near.iter().rposition(is_newline))
            .or_else(|| far.iter().position(is_newline).map(|at| near.len() + at));
        let lines = &rest[..last_newline.map_or(rest.len(), |at| at + 1)];
        most_written.store(written + lines.len(), SeqCst);
        match stdout.write(lines) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => written += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => {
                most_written.store(written, SeqCst);
                return Err(error);
            }
        }
    }
    stdout.flush()
}

/// `io::Stdout` reports success on a descriptor that is not open for writing.
#[cfg(unix)]
fn stdout() -> io::Result<impl Write> {
    use std::os::fd::AsFd;
    io::stdout().as_fd().try_clone_to_owned().map(std::fs::File::from)
}

#[cfg(not(unix))]
fn stdout() -> io::Result<impl Write> {
    Ok(io::stdout().lock())
}

impl Unwritten {
    /// For a command that changes nothing: a reader that has had enough is no failure.
    pub(crate) fn unless_unwanted(self) -> Result<()> {
        match self {
            Self::Closed | Self::Interrupted => Ok(()),
            Self::Failed(_) => Err(self.into()),
        }
    }
}

impl From<io::Error> for Unwritten {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::Closed,
            _ => Self::Failed(error),
        }
    }
}

impl From<Unwritten> for Failure {
    fn from(unwritten: Unwritten) -> Self {
        match unwritten {
            Unwritten::Closed => Self::failed("standard output was closed by its reader"),
            Unwritten::Interrupted => Self::interrupted(),
            Unwritten::Failed(error) => {
                Self::failed(format!("cannot write to standard output: {error}"))
            }
        }
    }
}
