//! HTTP/1 on a [`Listener`](crate::listener::Listener).

mod serving;
mod socket;

pub use self::serving::Serving;
pub use self::socket::Socket;
