//! The refusals that providers which keep their own queues share.

#![allow(missing_docs, reason = "each says it in its description")]

use crate::{Destination, Error, ErrorKind, MessageId, Result, Selector, Subscription};

pub fn gone(what: &str) -> Error {
    Error::new(ErrorKind::IllegalState, format!("the {what} is closed; create a new one"))
}

pub fn in_use(description: String) -> Error {
    Error::new(ErrorKind::IllegalState, description)
}

pub fn no_such_temporary(destination: &Destination) -> Error {
    Error::new(
        ErrorKind::InvalidDestination,
        format!("{destination} does not exist; it was deleted, or its connection has closed"),
    )
}

pub fn deadline_exceeded() -> Error {
    Error::new(
        ErrorKind::DeadlineExceeded,
        "a message's processing deadline passed, and it was taken back; finish sooner, or extend \
         the deadline",
    )
}

pub fn unsubscribed() -> Error {
    let description = "the subscription has been deleted from elsewhere; subscribe again";
    Error::new(ErrorKind::InvalidDestination, description)
}

pub fn too_slow() -> Error {
    let description = "the subscription fell too far behind and was disconnected, so it has missed \
                       messages; subscribe again";
    Error::new(ErrorKind::ResourceAllocation, description).with_retryable(false)
}

pub fn client_id_in_use(name: &str) -> Error {
    let description =
        format!("another connection has the client id {name:?}; close it, or use another id");
    Error::new(ErrorKind::InvalidClientId, description)
}

pub fn foreign_temporary(temporary: &Destination) -> Error {
    let description =
        format!("{temporary} belongs to another connection; others can only send to it");
    Error::new(ErrorKind::InvalidDestination, description)
}

pub fn has_consumers(destination: &Destination) -> Error {
    in_use(format!("{destination} has consumers, which `jms stats` names; close them first"))
}

pub fn still_replaying(topic: &Destination) -> Error {
    in_use(format!(
        "a subscription is still replaying the past of {topic}; let it catch up, or unsubscribe it"
    ))
}

/// The [code](Error::code) of a refusal that concerns only one message's reply-to.
pub const REPLY_TO: &str = "reply-to";

pub fn no_such_subscription(name: &str, client_id: Option<&str>) -> Error {
    let owner = client_id.map_or("no client id".into(), |id| format!("client id {id:?}"));
    Error::new(
        ErrorKind::InvalidDestination,
        format!("there is no durable subscription {name:?} with {owner}; check both"),
    )
}

pub fn subscription_in_use(name: &str) -> Error {
    in_use(format!(
        "the subscription {name:?} has a consumer or an unsettled message; close and settle those \
         first"
    ))
}

pub fn retains_nothing(topic: &Destination) -> Error {
    let description =
        format!("{topic} retains no messages; set retain or retain-size for it, or give no start");
    Error::new(ErrorKind::InvalidDestination, description)
}

pub fn not_retained(id: &MessageId, topic: &Destination) -> Error {
    let description = format!(
        "{topic} does not retain the message {id}, so what followed it may be gone too; check the id, \
         or start at the beginning or at a time"
    );
    Error::new(ErrorKind::InvalidArgument, description)
}

pub fn dead_letter_already() -> Error {
    in_use("the message is in a dead-letter queue already, and stays there".into())
}

pub fn cancelled_too_late(destination: &Destination, key: &str) -> Error {
    let description = format!(
        "the transaction was rolled back: the message {key:?} of {destination} stopped waiting after \
         the transaction had cancelled it; do the work again"
    );
    Error::new(ErrorKind::TransactionRolledBack, description)
}

/// `bound` is the name of the parameter.
pub fn full(destination: &Destination, bound: &str) -> Error {
    let what = if destination.is_topic() {
        format!("a subscription to {destination} is full, or its delayed messages are too many")
    } else {
        format!("{destination} is full")
    };
    let description =
        format!("{what}, and no room came in time; consume from it, or raise {bound}");
    Error::new(ErrorKind::ResourceAllocation, description)
}

/// A named subscription that a consumer asks for, and that exists.
#[derive(Clone, Copy, Debug)]
pub struct Existing<'a> {
    pub topic: &'a Destination,
    pub is_shared: bool,
    pub selector: Option<&'a Selector>,
    pub has_consumers: bool,
    /// Whether its terms are those that are asked for.
    pub is_unchanged: bool,
}

impl Existing<'_> {
    /// Fails if it can be neither joined nor replaced.
    pub fn check(self, wanted: &Subscription, keep_existing: bool) -> Result<()> {
        let problem = if self.is_shared != wanted.is_shared() {
            let kind = if self.is_shared { "shared" } else { "unshared" };
            format!("exists and is {kind}; use another name, or unsubscribe first")
        } else if keep_existing && !self.is_unchanged {
            let (topic, selector) = (self.topic, self.selector.map_or("", Selector::as_str));
            format!(
                "exists for {topic} with the selector {selector:?}; match those, or unsubscribe first"
            )
        } else if self.has_consumers && !self.is_shared {
            "has a consumer already; close it, or use a shared subscription".to_owned()
        } else if self.has_consumers && !self.is_unchanged {
            "is in use with another topic or selector; match those, or rename it".to_owned()
        } else {
            return Ok(());
        };
        let name = wanted.name().unwrap_or_default();
        Err(in_use(format!("the subscription {name:?} {problem}")))
    }
}

pub fn no_such_subscription_id(topic: &Destination, id: u64) -> Error {
    let description = format!("{topic} has no subscription with the id {id}; it may have ended");
    Error::new(ErrorKind::InvalidDestination, description)
}

pub fn closed_by_an_operator() -> Error {
    Error::new(ErrorKind::ConnectionLost, "an operator has closed the connection")
}
