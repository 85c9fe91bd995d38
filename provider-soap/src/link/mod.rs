//! The whole API over SOAP: the port type at `/jms`, and the `soap://` provider that calls it.
//!
//! A connection has two lanes, each with one numbered request at a time. `Call` carries commands,
//! and brings back the replies that are soon there. `Poll` waits for the others. A request that is
//! sent again under its number takes effect once, and gets the same response.

mod admin;
mod attributes;
mod calls;
mod client;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod messages;
mod provider;
mod replies;
mod unsent;

pub(crate) use attributes::Attributes;
pub(crate) use calls::{Step, read_step};
pub(crate) use messages::write_body;
pub use provider::SoapProvider;
pub(crate) use replies::{Welcome, read_error, write_error, write_response};

use crate::xml::Writer;

pub(crate) const NAMESPACE: &str = "urn:jms-api:link:1";
/// Bounds the work of one request.
pub(crate) const MOST_STEPS: usize = 4096;

/// Opens an element of this port type. Nothing foreign goes inside, so it can be the default.
pub(crate) fn open<'w>(w: &'w mut Writer, name: &str) -> &'w mut Writer {
    w.open(name).attribute("xmlns", NAMESPACE)
}
