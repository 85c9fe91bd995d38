//! What a provider reports, of itself, its connections and its destinations.

mod connection;
mod progress;
mod stats;

pub use connection::{ConnectionEvent, Events, Metadata, PeerInfo};
pub use progress::Progress;
pub use stats::{Backlog, ConnectionStats, ConsumerStats, Stats, Swept};
