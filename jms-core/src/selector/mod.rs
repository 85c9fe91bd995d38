//! Message selectors: conditions on a message's headers and properties.

mod effort;
mod evaluation;
mod expression;
mod field;
mod gapped;
mod index;
mod index_terms;
mod lexer;
mod like;
mod number;
mod numeral;
mod parser;
mod syntax_error;

use std::fmt;
use std::hash::BuildHasher;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::effort::Meter;
pub use self::effort::{Budget, Findings};
use self::evaluation::Subject;
use self::expression::{Cost, Expression};
use self::field::Fields;
pub use self::index::SelectorIndex;
use crate::{Envelope, Error, ErrorKind, Result};

const DEFAULT_MAX_BYTES: usize = 64 * 1024;
const DEFAULT_MAX_DEPTH: usize = 128;

/// A condition on a message's headers and properties, in the subset of SQL that JMS defines.
///
/// Clones share one allocation. A selector serialises as its text. Two are equal if they differ only
/// in spelling: in spacing, the case of keywords, needless brackets, or how a value is written.
///
/// ```
/// use jms_api::{Destination, Envelope, Headers, Message, MessageId, Selector};
///
/// let order = Message::text("2 teas").with_property("region", "eu")?.with_property("total", 12)?;
/// let headers = Headers::new(MessageId::from_parts([0; 16], 1), Destination::queue("orders")?, 0);
/// let order = Envelope::new(headers, order);
///
/// assert!(Selector::parse("region IN ('eu', 'uk') AND total > 10")?.matches(&order));
/// // An unset property is NULL, and no comparison with NULL is true.
/// assert!(!Selector::parse("coupon <> 'spring'")?.matches(&order));
/// # Ok::<(), jms_api::Error>(())
/// ```
#[derive(Clone)]
pub struct Selector(Arc<Parsed>);

struct Parsed {
    text: Box<str>,
    text_hash: u64,
    condition: Option<Expression>,
    cost: Cost,
}

impl Selector {
    /// The longest text that any limit allows: 1 MiB.
    pub const MAX_BYTES: usize = 1024 * 1024;
    /// The deepest nesting of brackets that any limit allows. It fits a 2 MiB stack.
    pub const MAX_DEPTH: usize = 256;

    /// Parses up to 64 KiB of text with up to 128 levels of brackets. Blank text selects everything.
    ///
    /// Fails with [`ErrorKind::InvalidSelector`], giving the column and what was expected there.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_within(text, DEFAULT_MAX_BYTES, DEFAULT_MAX_DEPTH)
    }

    /// [`parse`](Self::parse) with other limits, which are clamped to
    /// [`MAX_BYTES`](Self::MAX_BYTES) and [`MAX_DEPTH`](Self::MAX_DEPTH).
    pub fn parse_within(text: &str, max_bytes: usize, max_depth: usize) -> Result<Self> {
        let max_bytes = max_bytes.min(Self::MAX_BYTES);
        if text.len() > max_bytes {
            let length = text.len();
            return Err(Error::new(
                ErrorKind::InvalidSelector,
                format!(
                    "the selector is {length} bytes long and the limit is {max_bytes}; shorten it"
                ),
            ));
        }
        let condition = parser::parse(text, max_depth.min(Self::MAX_DEPTH))
            .map_err(|error| error.located_in(text))?;
        let cost = condition.as_ref().map(Expression::cost).unwrap_or_default();
        let text_hash = rustc_hash::FxBuildHasher.hash_one(text);
        Ok(Self(Arc::new(Parsed { text: text.into(), text_hash, condition, cost })))
    }

    /// The text, exactly as it was given.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// Whether this is the empty selector, which stands for no selector.
    pub fn selects_all(&self) -> bool {
        self.0.condition.is_none()
    }

    /// Whether the condition is true of the message, as opposed to false or unknown.
    pub fn matches(&self, envelope: &Envelope) -> bool {
        self.selects(&Fields::of(envelope), None)
    }

    fn selects(&self, fields: &Fields<'_>, meter: Option<&Meter>) -> bool {
        let subject = Subject { fields, meter };
        self.0.condition.as_ref().is_none_or(|condition| condition.truth(&subject) == Some(true))
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Selector").field(&self.as_str()).finish()
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.condition == other.0.condition
    }
}

impl Eq for Selector {}

impl Serialize for Selector {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// Uses the hard ceilings, so that a stored selector loads whatever limits it was made under.
impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse_within(&text, Self::MAX_BYTES, Self::MAX_DEPTH)
            .map_err(serde::de::Error::custom)
    }
}
