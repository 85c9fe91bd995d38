//! A guest's end of the socket.

use std::io;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{sink, stream};
use jms_core::backend::remote::{self, Liveness};
use jms_core::backend::{EventSink, Hello, Link};
use jms_core::{Error, ErrorKind, Metadata, Result};
use parking_lot::Mutex;
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::socket;
use super::terms::Terms;
use super::wire::{
    self, FromOwner, Introduction, MOST_FRAME_BYTES, MOST_GREETING_BYTES, Reader, Writer,
};

const WAIT_UNANNOUNCED: Duration = Duration::from_secs(3);
/// Enough to recover a very large store.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// Why there is no attachment.
pub(super) enum Miss {
    /// No socket answers.
    Absent(io::Error),
    /// An owner was there, and has gone or has no room in its backlog.
    Ended,
    Refused(Error),
}

/// A socket to an owner that has admitted this process.
pub(super) struct Attachment {
    reader: Reader,
    writer: Writer,
}

/// Also gives the owner's bequest.
pub(super) async fn attach(directory: &Path, wanted: &Terms) -> Result<(Attachment, Terms), Miss> {
    let path = directory.display();
    let foreign = |whose: String| {
        let description = format!(
            "the store {path} is open in a process of {whose}, and only one user's processes can \
             share a store; run as that user, or use another directory"
        );
        Miss::Refused(Error::new(ErrorKind::Security, description))
    };
    let stream = socket::connect(directory).await.map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => foreign("another user".into()),
        io::ErrorKind::WouldBlock => Miss::Ended,
        _ => Miss::Absent(error),
    })?;
    if let Some(user) = socket::other_user(&stream).map_err(Miss::Absent)? {
        return Err(foreign(format!("user {user}")));
    }

    let process = stream.peer_cred().ok().and_then(|peer| peer.pid());
    let owner = process.map_or("another process".into(), |id| format!("process {id}"));
    let silence = format!(
        "the store {path} is locked by {owner}, which does not answer, as it is still recovering \
         the store or is stopped"
    );
    let mut greeting = pin!(greet(stream, directory, wanted));
    if let Ok(greeted) = timeout(WAIT_UNANNOUNCED, &mut greeting).await {
        return greeted;
    }
    tracing::warn!("{silence}; waiting for it");
    timeout(LONGEST_WAIT, greeting).await.unwrap_or_else(|_| {
        let description = format!("{silence}; let it continue, or end it");
        Err(Miss::Refused(Error::new(ErrorKind::StoreLocked, description)))
    })
}

async fn greet(
    stream: UnixStream,
    directory: &Path,
    wanted: &Terms,
) -> Result<(Attachment, Terms), Miss> {
    let path = directory.display();
    let unsupported = |why: String| {
        let description = format!("{why}; build both programs with the same release of jms-api");
        Miss::Refused(Error::new(ErrorKind::Unsupported, description))
    };
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::InvalidData => {
            unsupported(format!("the owner of the store {path} cannot be understood: {error}"))
        }
        _ => Miss::Ended,
    };
    let ((mut reader, mut writer), own) = (wire::split(stream), Introduction::own());
    writer.write(&own).await.map_err(failed)?;
    let owner: Introduction = reader.read(MOST_GREETING_BYTES).await.map_err(failed)?;
    if !own.shares_a_version_with(&owner) {
        return Err(unsupported(format!(
            "the store {path} is open in process {}, which is {owner}, and this is {own}",
            owner.process
        )));
    }
    writer.write(wanted).await.map_err(failed)?;
    let admitted: Result<Terms> = reader.read(MOST_GREETING_BYTES).await.map_err(failed)?;
    Ok((Attachment { reader, writer }, admitted.map_err(Miss::Refused)?))
}

impl Attachment {
    /// Opens a link, which keeps `bequest` up to date.
    pub(super) async fn connect(
        self,
        hello: Hello,
        events: EventSink,
        bequest: Arc<Mutex<Option<Terms>>>,
    ) -> Result<(Arc<dyn Link>, Metadata)> {
        let requests = sink::unfold(self.writer, |mut writer, frame| async {
            match writer.write(frame).await {
                // The reader meets the end too, after the replies that came before it.
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
                _ => Ok(writer),
            }
        });
        let responses = stream::unfold((self.reader, bequest), |(mut reader, bequest)| async {
            loop {
                match wire::unless_ended(reader.read(MOST_FRAME_BYTES).await)? {
                    FromOwner::Frame(frame) => return Some((frame, (reader, bequest))),
                    FromOwner::Bequest(terms) => *bequest.lock() = Some(terms),
                }
            }
        });
        let (requests, responses) = (Box::pin(requests), Box::pin(responses));
        remote::connect(requests, responses, hello, events, Liveness::unlimited()).await
    }
}
