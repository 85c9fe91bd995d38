//! An HTTP/1 listener, and the tasks of whatever it serves.

mod listener;
mod socket;
mod tasks;

pub use listener::{Listener, Serving};
pub use socket::Socket;
pub use tasks::Tasks;
