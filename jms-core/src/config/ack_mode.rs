//! The modes of acknowledgement.

use serde::{Deserialize, Serialize};

/// When a received message counts as consumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum AckMode {
    /// When `receive` returns it, or the listener returns `Ok`. After a crash, only the last
    /// message or batch can come again.
    Auto,
    /// At [`Session::acknowledge`](crate::Session::acknowledge), which covers all that the session has received.
    Client,
    /// As `Auto`, but recorded lazily: faster, and a crash can repeat several messages.
    DupsOk,
    /// At the commit, together with the session's sends.
    Transacted,
    /// At its own [`Delivery::ack`](crate::Delivery::ack), from any task and in any order. A
    /// delivery that is dropped is redelivered.
    Individual,
}
