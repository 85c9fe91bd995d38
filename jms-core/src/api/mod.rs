//! The traits that applications are written against.

mod admin;
mod browser;
mod connection;
mod consumer;
mod listener;
mod producer;
mod progress;
mod session;
mod transaction;

pub use admin::{Admin, ConsumerStats, Selection, Stats, Swept};
pub use browser::{BrowseOptions, Browser};
pub use connection::{Connection, ConnectionEvent, ConnectionFactory, Events, Metadata, PeerInfo};
pub use consumer::{Backlog, Consumer, ConsumerExt, Received};
pub use listener::{ListenOptions, ListenerResult, MessageListener};
pub use producer::{Producer, Receipt};
pub use progress::Progress;
pub use session::{AckMode, Session, SessionKey};
pub use transaction::Transaction;
