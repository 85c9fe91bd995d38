//! Message ids, formatted only when someone asks.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::{Error, ErrorKind, Result};

const LONGEST_ID_BYTES: usize = 1024;

/// `JMSMessageID`: text that begins with `ID:` and names one send, anywhere and for good.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MessageId(Form);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Form {
    Counted { origin: [u8; 16], number: u64 },
    Foreign(Arc<str>),
}

impl MessageId {
    /// The id of a sender's `number`th message; `origin` is that sender's random identity.
    pub fn from_parts(origin: [u8; 16], number: u64) -> Self {
        Self(Form::Counted { origin, number })
    }

    /// The origin and number, unless the id came from other software.
    pub fn parts(&self) -> Option<([u8; 16], u64)> {
        match self.0 {
            Form::Counted { origin, number } => Some((origin, number)),
            Form::Foreign(_) => None,
        }
    }

    /// The length of an id that came from other software, which is kept as text.
    pub(super) fn foreign_len(&self) -> usize {
        match &self.0 {
            Form::Counted { .. } => 0,
            Form::Foreign(text) => text.len(),
        }
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Counted { origin, number } => {
                write!(f, "ID:{:032x}-{number}", u128::from_be_bytes(*origin))
            }
            Form::Foreign(text) => f.write_str(text),
        }
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let well_formed = text.len() <= LONGEST_ID_BYTES && !text.contains(char::is_control);
        let Some(rest) = text.strip_prefix("ID:").filter(|_| well_formed) else {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                format!(
                    "{} is not a message id, which begins with `ID:`, has no control characters \
                     and is at most {LONGEST_ID_BYTES} bytes long",
                    quoted(text)
                ),
            ));
        };
        let counted = rest.split_once('-').and_then(|(origin, number)| {
            let origin = u128::from_str_radix(origin, 16).ok()?.to_be_bytes();
            Some(Self::from_parts(origin, number.parse().ok()?))
        });
        Ok(counted.filter(|id| id.to_string() == text).unwrap_or(Self(Form::Foreign(text.into()))))
    }
}

impl TryFrom<String> for MessageId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<MessageId> for String {
    fn from(id: MessageId) -> Self {
        id.to_string()
    }
}
