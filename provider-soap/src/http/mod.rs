//! HTTP as a client: where it may connect, whom it trusts, and one exchange.

mod allow;
mod client;
mod connector;
mod tls;

pub(crate) use allow::AllowList;
pub(crate) use client::{Answer, Http, Target, basic_credentials, charset_of};
pub(crate) use connector::REFUSED;
pub(crate) use tls::{certificates_in, cryptography};
