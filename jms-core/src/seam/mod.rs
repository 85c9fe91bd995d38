//! What the session layer and a provider say to each other; see [`backend`](crate::backend).

mod administration;
mod answer;
mod command;
pub(crate) mod dead_letters;
mod events;
mod few;
mod guard;
mod reconnect;
#[doc(hidden)]
pub mod refusals;
pub mod remote;
mod reply;

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub use administration::{Administer, Backups, BulkAction, BulkCursor, BulkOperation, BulkStep};
pub use answer::{Answer, PendingReply, Responder};
pub use command::{
    Attach, Browse, Command, Commit, ConsumerId, Credit, Fetch, LastAttempts, OperationId, Outcome,
    Outgoing, RecordChange, ScheduleChange, SessionId, Tag, Wait,
};
pub use dead_letters::DeadLetter;
pub use events::EventSink;
pub use few::Few;
pub use guard::{Action, Guard, guarded};
pub use reconnect::Reconnection;
pub use reply::{Browsed, MessageState, Reply, Transfer};

pub use crate::config::{Dedup, ProviderUrl, UnknownParameter};
pub use crate::selector::SelectorIndex;
use crate::{Metadata, Policies, Result};

/// Turns URLs of some schemes into backends.
#[async_trait]
pub trait Provider: Send + Sync {
    /// The schemes, in lower case and without the colon.
    fn schemes(&self) -> &[&str];

    /// Opens the backend that `url` names. The parameters that all providers share are already
    /// taken. Take the rest and call [`ProviderUrl::finish`] before touching anything, and refuse
    /// `policies` that the backend cannot honour.
    async fn open(&self, url: ProviderUrl, policies: Policies) -> Result<Arc<dyn Backend>>;
}

/// Makes transports to one broker, store or peer.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Opens a transport, and says what is at its other end. Faults that no call can report go to
    /// `events`.
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)>;

    /// A way to copy the backend's store, if that is on this machine.
    fn backups(&self) -> Option<Arc<dyn Backups>> {
        None
    }

    /// Gives up what the backend itself holds open. Its transports go on working.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// Something of one provider's own, which the session layer only passes on. It crosses no wire.
pub type Opaque = Arc<dyn std::any::Any + Send + Sync>;

/// Who is connecting.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hello {
    /// The client id to claim. If another transport has it, refuse with `InvalidClientId`.
    pub client_id: Option<String>,
    /// Secret, and the same for every transport of a connection that restores itself. A server can close
    /// the earlier transport at once, and need not wait to find that it is dead.
    pub key: Option<u128>,
    /// Rises with each transport that has the same key.
    pub attempt: u64,
    /// Whether it goes on with the sessions, consumers and messages of the transport that had this key,
    /// which a [notice of move](Reconnection::notice_of_move) has ended. Refuse if they are gone.
    pub resumes: bool,
    /// What an operator is shown of who holds a message, such as `billing (pid 4711)`.
    pub process: Option<String>,
    /// The most messages to prefetch for a consumer, if the application has said. It is for a
    /// backend that prefetches by itself, and not under a [lease](Command::Lease).
    pub prefetch: Option<u32>,
    /// Whether it is a server's own, which cannot restore itself, so that an operator is neither
    /// shown it nor can close it. No remote client can say so.
    #[serde(skip)]
    pub is_unlisted: bool,
}

// Without the key, with which anyone could close the connection.
impl std::fmt::Debug for Hello {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hello")
            .field("client_id", &self.client_id)
            .field("attempt", &self.attempt)
            .field("process", &self.process)
            .finish_non_exhaustive()
    }
}

/// One connection to a backend.
pub trait Transport: Send + Sync {
    /// Starts a command, without blocking.
    ///
    /// - Commands take effect in the order of the calls, except that a send or commit that waits
    ///   for room holds up only later sends to the same destination.
    /// - `Answer::Now(Err(ConnectionLost))` means that the command was not carried out. The same
    ///   error later means that it may have been.
    /// - A [`Responder`] can call back into the transport, so answer with no lock held.
    /// - A transport that breaks acts like [`Command::Close`].
    fn call(&self, command: Command) -> Answer;

    /// Whether the provider runs in this process, and so always answers a fetch that does not wait.
    /// A receive that times out looks once more, and then waits for that answer without a limit.
    fn is_in_process(&self) -> bool {
        false
    }

    /// The time that messages are stamped with, in milliseconds since the Unix epoch.
    fn wall_clock(&self) -> u64 {
        crate::runtime::epoch_millis()
    }

    /// The SQL database whose transactions its sends and commits can join, if there is one.
    fn database(&self) -> Option<Opaque> {
        None
    }

    /// How often the transport has broken and gone on; see [`Reconnection`].
    fn interruptions(&self) -> u64 {
        0
    }
}
