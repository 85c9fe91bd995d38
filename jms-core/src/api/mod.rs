//! The traits that applications are written against.

mod admin;
mod browser;
mod connection;
mod consumer;
pub(crate) mod handles;
mod listener;
mod producer;
mod session;
mod transaction;

pub use admin::{Admin, Selection};
pub use browser::{BrowseOptions, Browser, Page};
pub use connection::{Connection, ConnectionFactory};
pub use consumer::{Consumer, ConsumerExt};
pub use handles::{Closer, Deliveries, ListenerContext, Listening};
pub use listener::{ListenOptions, ListenerResult, MessageListener};
pub use producer::Producer;
pub use session::{Session, SessionExt};
pub use transaction::Transaction;
