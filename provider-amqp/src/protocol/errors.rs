//! AMQP's errors as ours, and ours as AMQP's.

use std::fmt::Display;

use fe2o3_amqp_types::definitions;
use jms_core::{Error, ErrorKind};
use serde_amqp::Value;

pub(crate) fn lost(cause: impl Display) -> Error {
    Error::new(ErrorKind::ConnectionLost, cause.to_string())
}

pub(crate) fn violation(what: impl Display) -> Error {
    lost(format!("the other end broke the protocol: {what}"))
        .with_code("amqp:connection:framing-error")
}

pub(crate) fn client_id_in_use(id: &str) -> Error {
    let description =
        format!("another connection has the client id {id:?}; close it, or use another id");
    Error::new(ErrorKind::InvalidClientId, description)
}

/// What says nothing about the request itself is `ConnectionLost`, so that it is tried again.
pub(crate) fn error_of(error: Option<&definitions::Error>) -> Error {
    let Some(error) = error else { return lost("the broker ended it, and gave no reason") };
    let condition = match serde_amqp::to_value(&error.condition) {
        Ok(Value::Symbol(symbol)) => symbol.into_inner(),
        _ => "amqp:internal-error".to_owned(),
    };
    let said = error.description.as_deref().unwrap_or("no description");
    let invalid_field = error.info.as_ref().and_then(|info| info.get("invalid-field"));
    let kind = match condition.strip_prefix("amqp:").unwrap_or(&condition) {
        "unauthorized-access" => ErrorKind::Security,
        "not-found" | "resource-deleted" => ErrorKind::InvalidDestination,
        "invalid-field" if matches!(invalid_field, Some(Value::Symbol(field)) if field.as_str() == "container-id") => {
            ErrorKind::InvalidClientId
        }
        "invalid-field" | "decode-error" => ErrorKind::InvalidArgument,
        "resource-limit-exceeded" => ErrorKind::ResourceAllocation,
        "link:message-size-exceeded" => ErrorKind::LimitExceeded,
        "not-implemented" => ErrorKind::Unsupported,
        "resource-locked" | "illegal-state" | "not-allowed" | "precondition-failed" => {
            ErrorKind::IllegalState
        }
        "transaction:rollback" | "transaction:timeout" | "transaction:unknown-id" => {
            ErrorKind::TransactionRolledBack
        }
        "connection:forced"
        | "connection:redirect"
        | "connection:framing-error"
        | "link:detach-forced"
        | "internal-error" => ErrorKind::ConnectionLost,
        _ => ErrorKind::Other,
    };
    Error::new(kind, format!("the broker says {condition}: {}", said.escape_debug()))
        .with_code(condition)
}

/// For an error that is an answer, and so no sign that the connection has gone.
pub(crate) fn refusal_of(error: Option<&definitions::Error>) -> Error {
    match error.map(|error| error_of(Some(error))) {
        None => Error::new(ErrorKind::Other, "the broker refused, and gave no reason"),
        Some(error) if error.kind() == ErrorKind::ConnectionLost => {
            Error::new(ErrorKind::Other, error.to_string())
                .with_code(error.code().unwrap_or_default())
        }
        Some(error) => error,
    }
}

/// An error as a client is told it. A code that is an AMQP condition stands.
#[cfg(feature = "server")]
pub(super) fn condition_of(error: &Error, most_bytes: usize) -> definitions::Error {
    let by_kind = match error.kind() {
        ErrorKind::Security => "amqp:unauthorized-access",
        ErrorKind::InvalidDestination => "amqp:not-found",
        ErrorKind::InvalidArgument | ErrorKind::InvalidClientId | ErrorKind::InvalidSelector => {
            "amqp:invalid-field"
        }
        ErrorKind::MessageFormat => "amqp:decode-error",
        ErrorKind::LimitExceeded | ErrorKind::ResourceAllocation => "amqp:resource-limit-exceeded",
        ErrorKind::Unsupported => "amqp:not-implemented",
        ErrorKind::IllegalState => "amqp:illegal-state",
        ErrorKind::TransactionRolledBack => "amqp:transaction:rollback",
        ErrorKind::ConnectionLost | ErrorKind::Interrupted => "amqp:connection:forced",
        _ => "amqp:internal-error",
    };
    let condition = error.code().filter(|code| code.starts_with("amqp:")).unwrap_or(by_kind);
    let text = error.to_string();
    let description = (0..=most_bytes.min(text.len())).rev().find_map(|end| text.get(..end));
    let field = || super::fields([("invalid-field", Value::Symbol("container-id".into()))]);
    definitions::Error {
        condition: definitions::ErrorCondition::Custom(condition.into()),
        description: description.map(str::to_owned),
        info: (error.kind() == ErrorKind::InvalidClientId).then(|| Box::new(field())),
    }
}
