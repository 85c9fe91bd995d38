//! The refusals that several commands share.

use jms_core::{Destination, Error, ErrorKind};

pub(crate) fn gone(what: &str) -> Error {
    Error::new(ErrorKind::IllegalState, format!("the {what} is closed; create a new one"))
}

pub(crate) fn in_use(description: String) -> Error {
    Error::new(ErrorKind::IllegalState, description)
}

pub(crate) fn no_such_temporary(destination: &Destination) -> Error {
    Error::new(
        ErrorKind::InvalidDestination,
        format!("{destination} does not exist; it was deleted, or its connection has closed"),
    )
}

pub(crate) fn deadline_exceeded() -> Error {
    Error::new(
        ErrorKind::DeadlineExceeded,
        "a message's processing deadline passed, and it was taken back; finish sooner, or extend \
         the deadline",
    )
}

pub(crate) fn unsubscribed() -> Error {
    let description = "the subscription has been deleted from elsewhere; subscribe again";
    Error::new(ErrorKind::InvalidDestination, description)
}

pub(crate) fn too_slow() -> Error {
    let description = "the subscription fell too far behind and was disconnected, so it has missed \
                       messages; subscribe again";
    Error::new(ErrorKind::ResourceAllocation, description).with_retryable(false)
}
