//! The one error type.

use std::borrow::Cow;
use std::sync::Arc;

use serde::de::{self, EnumAccess, IntoDeserializer, VariantAccess};
use serde::{Deserialize, Deserializer, Serialize};

/// The result of every fallible call in this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

// Append only: both the position and the name of a kind cross the wire.
/// What went wrong, for code to match on. Later releases may add kinds, and one that another process
/// reports and this release lacks arrives as `Other`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call does not fit the object's state or mode, such as a send after `close`.
    IllegalState,
    /// A value is out of range or malformed.
    InvalidArgument,
    /// A URL, one of its parameters or a setting is malformed, unknown or out of range.
    InvalidConfiguration,
    /// The client id is malformed, or another connection has it.
    InvalidClientId,
    /// A destination or subscription is malformed, unknown or deleted.
    InvalidDestination,
    /// A selector does not parse.
    InvalidSelector,
    /// A body or value was read as a type that it does not convert to.
    MessageFormat,
    /// A read went past the end of a stream or bytes body.
    MessageEof,
    /// Text was read as a number and is not one, or is out of range.
    NumberFormat,
    /// A message, a transaction or a record is over its size limit.
    LimitExceeded,
    /// A destination, the memory budget or the disk is full.
    ResourceAllocation,
    /// Credentials were rejected, or the action is not allowed.
    Security,
    /// The transaction did not commit: nothing was sent, and what it received comes again.
    TransactionRolledBack,
    /// A send, acknowledgement or commit may or may not have taken effect.
    OutcomeUnknown,
    /// The processing deadline passed, and the message went back to its destination; or a request
    /// or a shutdown ran out of time.
    DeadlineExceeded,
    /// The connection broke.
    ConnectionLost,
    /// The provider does not offer this; see [`Capabilities`](crate::Capabilities).
    Unsupported,
    /// The store's directory cannot be read or written, or is not a store of this version.
    Storage,
    /// Another process has the store's directory open.
    StoreLocked,
    /// Stored data fails its checksum or is missing.
    StoreDamaged,
    /// None of the others.
    Other,
    /// Another peer that the call needs cannot be reached.
    PeerUnavailable,
    /// The connection broke after the message was received, so it may be delivered again. The
    /// connection restores itself, and the session goes on.
    Interrupted,
}

/// A failure: its [kind](Error::kind), a description that names the cause and the remedy, and
/// whether [a retry can help](Error::is_retryable). Descriptions are for people, and may change.
///
/// ```
/// use jms_api::{Destination, ErrorKind};
///
/// let error = Destination::topic("prices..gold").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::InvalidDestination);
/// assert!(!error.is_retryable());
/// ```
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[error("{description}")]
struct Details {
    #[serde(deserialize_with = "kind_or_other")]
    kind: ErrorKind,
    description: Cow<'static, str>,
    retryable: bool,
    code: Option<String>,
    #[source]
    #[serde(skip)]
    source: Option<Cause>,
}

/// `#[serde(other)]` would have to stay on the last variant, whose position a new kind changes.
fn kind_or_other<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ErrorKind, D::Error> {
    struct Lenient;

    fn known<'de>(variant: impl IntoDeserializer<'de>) -> ErrorKind {
        ErrorKind::deserialize(variant.into_deserializer()).unwrap_or(ErrorKind::Other)
    }

    impl<'de> de::DeserializeSeed<'de> for Lenient {
        type Value = ErrorKind;

        fn deserialize<D: Deserializer<'de>>(self, variant: D) -> Result<ErrorKind, D::Error> {
            variant.deserialize_identifier(self)
        }
    }

    impl<'de> de::Visitor<'de> for Lenient {
        type Value = ErrorKind;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a kind of error")
        }

        fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<ErrorKind, A::Error> {
            let (kind, contents) = access.variant_seed(self)?;
            contents.unit_variant().map(|()| kind)
        }

        fn visit_u64<E>(self, position: u64) -> Result<ErrorKind, E> {
            Ok(u32::try_from(position).map_or(ErrorKind::Other, known))
        }

        fn visit_str<E>(self, name: &str) -> Result<ErrorKind, E> {
            Ok(known(name))
        }
    }

    deserializer.deserialize_enum("ErrorKind", &[], Lenient)
}

/// Unlike an `Arc`, it is no error itself, so `source()` gives the cause, which can be downcast.
#[derive(Clone, Debug)]
struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl std::ops::Deref for Cause {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Error {
    pub(crate) fn invalid(description: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::InvalidArgument, description)
    }

    /// Says in which part of some input it is.
    pub(crate) fn at(self, place: impl std::fmt::Display) -> Self {
        Self::new(self.kind(), format!("{place}: {self}"))
    }

    /// Makes an error. It is retryable if errors of its kind usually are.
    pub fn new(kind: ErrorKind, description: impl Into<Cow<'static, str>>) -> Self {
        let retryable = matches!(
            kind,
            ErrorKind::ResourceAllocation
                | ErrorKind::TransactionRolledBack
                | ErrorKind::ConnectionLost
                | ErrorKind::StoreLocked
                | ErrorKind::PeerUnavailable
                | ErrorKind::Interrupted
        );
        Self(Box::new(Details {
            kind,
            description: description.into(),
            retryable,
            code: None,
            source: None,
        }))
    }

    /// Attaches the underlying cause.
    #[must_use]
    pub fn with_source(
        mut self,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        self.0.source = Some(Cause(source.into().into()));
        self
    }

    /// Attaches the provider's own code for the failure.
    #[must_use]
    pub fn with_code(mut self, code: impl Into<String>) -> Self {
        self.0.code = Some(code.into());
        self
    }

    /// Says whether a retry can help.
    #[must_use]
    pub fn with_retryable(mut self, retryable: bool) -> Self {
        self.0.retryable = retryable;
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same work may succeed later, and is safe to repeat.
    pub fn is_retryable(&self) -> bool {
        self.0.retryable
    }

    /// The provider's own code for the failure, if it has one.
    pub fn code(&self) -> Option<&str> {
        self.0.code.as_deref()
    }

    /// This error as the reason why a transaction did not commit.
    pub(crate) fn into_rolled_back(self) -> Self {
        if self.kind() == ErrorKind::TransactionRolledBack {
            return self;
        }
        let retryable = self.is_retryable() || self.kind() == ErrorKind::DeadlineExceeded;
        let description = format!("the transaction was rolled back: {self}");
        Self::new(ErrorKind::TransactionRolledBack, description)
            .with_retryable(retryable)
            .with_source(self)
    }

    /// This error as the answer to a command that had already left.
    pub(crate) fn into_unconfirmed(self) -> Self {
        if self.kind() != ErrorKind::ConnectionLost {
            return self;
        }
        let description = format!("the call may or may not have taken effect: {self}");
        Self::new(ErrorKind::OutcomeUnknown, description).with_source(self)
    }
}

// Compact, because this is what `fn main() -> Result<()>` prints.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.description)
    }
}

/// The source does not travel; descriptions are complete without it.
impl Serialize for Error {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Box::deserialize(deserializer).map(Self)
    }
}

/// For reading numbers from a bytes body with `?`.
#[diagnostic::do_not_recommend]
impl From<bytes::TryGetError> for Error {
    fn from(error: bytes::TryGetError) -> Self {
        let bytes::TryGetError { requested, available } = error;
        Self::new(
            ErrorKind::MessageEof,
            format!("cannot read {requested} bytes: only {available} are left in the body"),
        )
    }
}

/// Quotes a caller's text for an error description, cut short so that errors stay readable.
pub(crate) fn quoted(text: &str) -> String {
    const SHOWN_CHARS: usize = 60;
    let text = crate::passwords::without_passwords(text);
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// What a caught panic said.
pub fn panic_text(panic: &(dyn std::any::Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_from_a_later_release_arrives_as_other() {
        let format = bincode::config::standard();
        let error = Error::new(ErrorKind::Interrupted, "why");
        let json = serde_json::to_string(&error).unwrap();
        let mut bytes = bincode::serde::encode_to_vec(&error, format).unwrap();
        for (name, position, kind) in
            [("Interrupted", 22, ErrorKind::Interrupted), ("Later", 200, ErrorKind::Other)]
        {
            bytes[0] = position;
            let by_name: Error = serde_json::from_str(&json.replace("Interrupted", name)).unwrap();
            let (by_position, _) = bincode::serde::decode_from_slice(&bytes, format).unwrap();
            for read in [by_name, by_position] {
                assert_eq!((read.kind(), &*read.to_string()), (kind, "why"));
                assert!(read.is_retryable());
            }
        }
    }

    #[test]
    fn a_source_is_the_cause_itself() {
        let error =
            Error::new(ErrorKind::Storage, "outer").with_source(std::io::Error::other("inner"));
        assert!(
            std::error::Error::source(&error).is_some_and(|cause| cause.is::<std::io::Error>())
        );
    }
}
