//! The seam for providers. Applications need nothing here.
//!
//! Acknowledgement modes, transactions, listeners, stop and close are written once, above this
//! seam. A provider is a [`Provider`] that reads a URL, a [`Backend`] that makes connections, and a
//! [`Transport`] that carries out one connection's [`Command`]s. [`remote`] carries a transport over any
//! transport, and [`Reconnection`] restores one that breaks.
//!
//! Applications reach a provider by adding it to a `jms_api::Registry`. The crate `jms-conformance`
//! checks it. The repository has a whole small provider, in `conformance/tests/suite/outside`.
//!
//! The seam is for providers, and can change between releases. The changelog gives the steps.

pub use crate::api::handles::{factory, open_factory};
pub use crate::seam::*;
