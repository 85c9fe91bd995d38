//! HTTP/1 on a [`Listener`](crate::listener::Listener).

mod heads;
mod serving;
mod socket;

pub use self::heads::{authorization_in, basic_credentials_in, check_site, client_of};
pub use self::serving::Serving;
pub use self::socket::Socket;
