//! A client's end of the socket.

use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{sink, stream};
use jms_core::backend::remote::{self, Liveness};
use jms_core::backend::{EventSink, Hello, Reconnection, Transport};
use jms_core::{Error, ErrorKind, Metadata, Result};
use jms_engine::Syncing;
use tokio::time::timeout;

use super::process::Process;
use super::socket;
use super::wire::{
    self, FromOwner, Introduction, MOST_FRAME_BYTES, MOST_GREETING_BYTES, Needs, Reader, Writer,
};

/// Silence is counted in this many ticks, and not by the clock. A client that was itself stopped, or
/// whose machine slept, then does not blame the owner.
const TICKS: u32 = 10;
const TICKS_UNANNOUNCED: u32 = 2;
/// Enough to recover a very large store.
const LONGEST_RECOVERY: Duration = Duration::from_secs(300);

/// Why there is no attachment.
pub(super) enum Miss {
    /// No socket answers.
    Absent(io::Error),
    /// An owner was there, and has gone.
    Ended,
    /// An owner is there, and has no room in its socket's backlog.
    Crowded,
    Refused(Error),
}

/// The process at the other end.
struct Owner {
    process: Process,
    directory: PathBuf,
    timeout: Duration,
}

/// A socket to an owner that has admitted this process.
pub(super) struct Attachment {
    owner: Owner,
    reader: Reader,
    writer: Writer,
}

pub(super) async fn attach(
    directory: &Path,
    syncing: Syncing,
    timeout: Duration,
) -> Result<Attachment, Miss> {
    let foreign = |whose: String| {
        let description = format!(
            "the store {} is open in a process of {whose}, and only one user's processes can share \
             a store; run as that user, or use another directory",
            directory.display()
        );
        Miss::Refused(Error::new(ErrorKind::Security, description))
    };
    let stream = socket::connect(directory).await.map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => foreign("another user".into()),
        io::ErrorKind::WouldBlock => Miss::Crowded,
        _ => Miss::Absent(error),
    })?;
    if let Some(user) = socket::other_user(&stream).map_err(Miss::Absent)? {
        return Err(foreign(format!("user {user}")));
    }
    // It is 0 for a process that is out of this one's sight, as in another container.
    let id = stream.peer_cred().ok().and_then(|peer| u32::try_from(peer.pid()?).ok());
    let process = Process(id.filter(|id| *id != 0));
    let (reader, writer) = wire::split(stream);
    let owner = Owner { process, directory: directory.to_owned(), timeout };
    let mut attachment = Attachment { owner, reader, writer };
    attachment.greet(Needs { syncing, heartbeat: timeout / TICKS }).await?;
    Ok(attachment)
}

/// The error of a client whose owner has been silent for too long.
pub(super) fn silence(kind: ErrorKind, directory: &Path, owner: Process) -> Error {
    let description =
        format!("the store {} is owned by {owner}, which {}", directory.display(), owner.silence());
    Reconnection::notice_of_silence(Error::new(kind, description))
}

impl Owner {
    /// Waits for the owner to say something. Its silence is an error of this kind.
    async fn hear<T>(&self, reading: impl Future<Output = T>, kind: ErrorKind) -> Result<T> {
        let mut reading = pin!(reading);
        for tick in 1..=TICKS {
            match timeout(self.timeout / TICKS, &mut reading).await {
                Ok(read) => return Ok(read),
                Err(_) if tick == TICKS_UNANNOUNCED => {
                    tracing::warn!("{}", silence(kind, &self.directory, self.process));
                }
                Err(_) => {}
            }
        }
        Err(silence(kind, &self.directory, self.process))
    }

    async fn greeting<T: serde::de::DeserializeOwned>(
        &self,
        reader: &mut Reader,
    ) -> Result<T, Miss> {
        let heard = self.hear(reader.read(MOST_GREETING_BYTES), ErrorKind::StoreLocked).await;
        heard.map_err(Miss::Refused)?.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => unsupported(format!(
                "the owner of the store {} cannot be understood: {error}",
                self.directory.display()
            )),
            _ => Miss::Ended,
        })
    }
}

fn unsupported(why: String) -> Miss {
    let description = format!("{why}; build both programs with the same release of jms-api");
    Miss::Refused(Error::new(ErrorKind::Unsupported, description))
}

impl Attachment {
    async fn greet(&mut self, needs: Needs) -> Result<(), Miss> {
        let Self { owner, reader, writer } = self;
        let (path, own) = (owner.directory.display(), Introduction::own());
        // An owner that has hung up may have said why, so only reading tells of the end.
        let _ = writer.write(&own).await;
        let other: Introduction = owner.greeting(reader).await?;
        if !own.shares_a_version_with(&other) {
            return Err(unsupported(format!(
                "the store {path} is open in process {}, which is {other}, and this is {own}",
                other.process
            )));
        }
        let _ = writer.write(needs).await;
        let busy = format!(
            "the store {path} is owned by {}, which is still recovering or closing it",
            owner.process
        );
        let mut waited = Duration::ZERO;
        for beat in 1.. {
            match owner.greeting(reader).await? {
                FromOwner::Admitted => break,
                FromOwner::Refused(error) => return Err(Miss::Refused(error)),
                _ if beat == TICKS_UNANNOUNCED => tracing::warn!("{busy}; waiting for it"),
                _ => {}
            }
            waited += needs.heartbeat;
            if waited > LONGEST_RECOVERY {
                return Err(Miss::Refused(Error::new(ErrorKind::StoreLocked, busy)));
            }
        }
        Ok(())
    }

    pub(super) async fn connect(
        self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let requests = sink::unfold(self.writer, |mut writer, frame| async {
            match writer.write(frame).await {
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput
                    ) =>
                {
                    Err(error)
                }
                // The reader meets the end too, after the replies that came before it.
                _ => Ok(writer),
            }
        });
        let responses = stream::unfold((self.reader, self.owner), |(mut reader, owner)| async {
            loop {
                let heard = owner.hear(reader.read(MOST_FRAME_BYTES), ErrorKind::ConnectionLost);
                let frame = match heard.await.map(wire::unless_ended).transpose()? {
                    Ok(FromOwner::Frame(frame)) => Ok(frame),
                    Ok(_) => continue,
                    Err(silence) => Err(silence),
                };
                return Some((frame, (reader, owner)));
            }
        });
        let (requests, responses) = (Box::pin(requests), Box::pin(responses));
        remote::connect(requests, responses, hello, events, Liveness::unlimited()).await
    }
}
