//! WS-Notification and WSRF as messages, for both of their ends.

mod client;
mod edition;
mod expression;
mod notification;
mod properties;
mod query;
mod subscribe;
mod topic;

pub use client::Client;
pub use edition::Edition;
pub(crate) use edition::{Family, Operation};
pub(crate) use expression::{Dialect, TopicExpression};
pub use notification::{Notification, Payload};
pub use properties::{PropertyChange, ValueChange};
pub(crate) use query::{Query, SELECTOR_DIALECT};
pub use subscribe::Subscribe;
pub(crate) use subscribe::{Callback, Filter, Terms};
pub use topic::Topic;

/// Of payloads that are not XML, and of our own policy and dialect.
pub(crate) const NAMESPACE: &str = crate::soap::OWN_NAMESPACE;
