//! Names of elements.

use std::fmt;
use std::str::FromStr;

use jms_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::is_xml_char;
use crate::support::excerpt;

/// A name in a namespace. Its text is `{namespace}name`, or the name alone if it has none.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct QName {
    namespace: String,
    local: String,
}

impl QName {
    /// The name `local` in `namespace`, which may be empty.
    pub fn new(namespace: impl Into<String>, local: impl Into<String>) -> Result<Self> {
        let (namespace, local) = (namespace.into(), local.into());
        let is_plain = |c| is_xml_char(c) && !matches!(c, '{' | '}');
        let description = if !is_name(&local) {
            format!(
                "{} is not an XML name; begin with a letter, and use no blanks",
                excerpt(&local)
            )
        } else if !namespace.chars().all(is_plain) || is_reserved(&namespace) {
            format!("{} cannot be a namespace; use a URI of your own", excerpt(&namespace))
        } else {
            return Ok(Self { namespace, local });
        };
        Err(Error::new(ErrorKind::InvalidArgument, description))
    }

    /// For a name that a parser has accepted, or that is written in this crate.
    pub(crate) fn known(namespace: &str, local: &str) -> Self {
        Self { namespace: namespace.into(), local: local.into() }
    }

    /// The namespace, which is empty if there is none.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The name within the namespace.
    pub fn local(&self) -> &str {
        &self.local
    }
}

/// No prefix of ours can be bound to these.
fn is_reserved(namespace: &str) -> bool {
    matches!(namespace, roxmltree::NS_XML_URI | roxmltree::NS_XMLNS_URI)
}

/// Whether this is a name without a colon.
pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(is_name_start) && text.chars().all(is_name_char)
}

pub(crate) fn is_name_start(c: char) -> bool {
    matches!(u32::from(c),
        0x41..=0x5A | 0x5F | 0x61..=0x7A | 0xC0..=0xD6 | 0xD8..=0xF6 | 0xF8..=0x2FF | 0x370..=0x37D
        | 0x37F..=0x1FFF | 0x200C..=0x200D | 0x2070..=0x218F | 0x2C00..=0x2FEF | 0x3001..=0xD7FF
        | 0xF900..=0xFDCF | 0xFDF0..=0xFFFD | 0x10000..=0xEFFFF)
}

pub(crate) fn is_name_char(c: char) -> bool {
    is_name_start(c)
        || matches!(c, '-' | '.' | '0'..='9' | '\u{B7}' | '\u{300}'..='\u{36F}' | '\u{203F}' | '\u{2040}')
}

impl fmt::Display for QName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(f, "{{{}}}", self.namespace)?;
        }
        f.write_str(&self.local)
    }
}

impl fmt::Debug for QName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for QName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let qualified = text.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (namespace, local) = qualified.unwrap_or(("", text));
        Self::new(namespace, local)
    }
}

impl TryFrom<String> for QName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<QName> for String {
    fn from(name: QName) -> Self {
        name.to_string()
    }
}
