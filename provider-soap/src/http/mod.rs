//! HTTP as a client: where it may connect, and one exchange.

mod allow;
mod client;
mod connector;

pub(crate) use allow::AllowList;
pub(crate) use client::{Answer, Http, Target, basic_credentials, charset_of};
pub(crate) use connector::REFUSED;
