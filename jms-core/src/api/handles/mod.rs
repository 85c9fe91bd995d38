//! The one implementation of the traits. Each object is a thin handle on a core of the session layer.

mod admin;
mod browser;
mod connection;
mod consumer;
mod context;
mod factory;
mod listener;
mod producer;
mod session;
mod stream;

pub use consumer::Closer;
pub use context::ListenerContext;
pub use factory::{factory, open_factory};
pub use listener::Listening;
pub use stream::Deliveries;
