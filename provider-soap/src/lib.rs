//! The SOAP provider of `jms-api`, which applications reach as `jms_api::soap`.
//!
//! - [`SoapProvider`] opens `soap://` URLs: the whole API, from a remote server.
//! - [`Client`] calls any WS-Notification producer, broker or resource, and [`pfjm`] the PFJM WS
//!   port types.
//! - With the feature `server`, `Server` puts any provider behind those web services,
//!   `NotificationConsumer` takes callbacks, and `Service` adds resources of your own.
//!
//! Beside `jms-core`, this API names only `serde`, and `axum` 0.8 in `Server::router`. The feature
//! `fuzzing` is for this project's own tests, and may change in any release.

// What only the server reads or writes stays beside its counterpart.
#![cfg_attr(not(feature = "server"), allow(dead_code, unused_imports))]

#[cfg(feature = "server")]
mod consumer;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod http;
#[cfg(feature = "server")]
mod inbound;
mod link;
pub mod pfjm;
mod reliable;
#[cfg(feature = "server")]
mod sequences;
#[cfg(feature = "server")]
mod server;
mod soap;
mod support;
mod wsn;
mod xml;
#[cfg(feature = "server")]
mod xpath;

#[cfg(feature = "server")]
pub use consumer::NotificationConsumer;
#[cfg(feature = "server")]
pub use inbound::RequestLimits;
#[cfg(feature = "server")]
pub use jms_net::{admission::Admission, listener::Listener};
pub use link::SoapProvider;
pub use reliable::Reliability;
#[cfg(feature = "server")]
pub use server::{Call, Resource, Server, ServerOptions, Service};
pub use soap::{Endpoint, Fault, SoapVersion};
pub use wsn::{
    Client, Edition, Notification, Payload, PropertyChange, Subscribe, Topic, ValueChange,
};
pub use xml::{QName, Xml};
