//! SOAP 1.1 and 1.2, and WS-Addressing.

mod addressing;
mod envelope;
mod fault;

pub use addressing::Endpoint;
pub(crate) use addressing::{Addressing, Routing};
pub use envelope::SoapVersion;
pub(crate) use envelope::{Envelope, Outgoing};
pub use fault::Fault;
pub(crate) use fault::OWN_NAMESPACE;
pub(crate) use fault::{Blame, TRY_AGAIN};

/// The namespace of WS-Security's header.
pub(crate) const SECURITY: &str =
    "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd";
