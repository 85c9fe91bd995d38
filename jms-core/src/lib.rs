//! Messages, selectors, traits and the shared session layer of `jms-api`.

mod destination;
mod error;
mod identifier;
mod message;
mod selector;

pub use destination::{Destination, DestinationKind};
pub use error::{Error, ErrorKind, Result};
pub use message::*;
pub use selector::{Selector, SelectorIndex};
