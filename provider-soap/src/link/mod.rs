//! The whole API over SOAP: the port type at `/jms`, and the `soap://` provider that calls it.
//!
//! A connection has two channels, each with one numbered request at a time. `Call` carries commands,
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
mod schedules;
mod unsent;

use std::cmp::Ordering;

pub(crate) use attributes::Attributes;
pub(crate) use calls::{Step, read_step};
pub(crate) use messages::write_body;
pub use provider::SoapProvider;
pub(crate) use replies::{Welcome, read_error, write_error, write_response};

use crate::xml::Writer;

pub(crate) const NAMESPACE: &str = "urn:jms-api:link:1";
/// Rises when a client could no longer rely on an older server. A server that names none has 1.
pub(crate) const REVISION: u32 = 2;
/// Bounds the work of one request.
pub(crate) const MOST_STEPS: usize = 4096;

/// Why a client and a server cannot talk, if their revisions differ.
pub(crate) fn check_revisions(client: u32, server: u32) -> Result<(), String> {
    let older = match client.cmp(&server) {
        Ordering::Equal => return Ok(()),
        Ordering::Less => "client",
        Ordering::Greater => "server",
    };
    Err(format!(
        "the client speaks revision {client} of soap:// and the server revision {server}; upgrade \
         the {older}"
    ))
}

/// Opens an element of this port type. Nothing foreign goes inside, so it can be the default.
pub(crate) fn open<'w>(w: &'w mut Writer, name: &str) -> &'w mut Writer {
    w.open(name).attribute("xmlns", NAMESPACE)
}
