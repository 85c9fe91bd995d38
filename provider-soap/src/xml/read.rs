//! From bytes to a tree, and what this crate asks of a tree's nodes.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use roxmltree::{Document, Node};

use super::fragment::declared_by;
use super::{Bounds, QName, SCHEMA_INSTANCE};
use crate::support::{excerpt, shortened};

/// A byte order mark wins over the transport's `charset`, and that over the XML declaration.
pub(crate) fn decode<'a>(bytes: &'a [u8], charset: Option<&str>) -> Result<Cow<'a, str>, String> {
    let (encoding, skipped) = match (Encoding::for_bom(bytes), bytes) {
        (Some(marked), _) => marked,
        (None, [0, b'<', ..]) => (UTF_16BE, 0),
        (None, [b'<', 0, ..]) => (UTF_16LE, 0),
        (None, _) => match charset.or_else(|| declared_encoding(bytes)) {
            // These bytes are not UTF-16, whatever a string writer declared.
            Some(label) => Encoding::for_label_no_replacement(label.as_bytes())
                .map(|encoding| (encoding.output_encoding(), 0))
                .ok_or_else(|| {
                    format!("the encoding {} is not known; use UTF-8", excerpt(label))
                })?,
            None => (UTF_8, 0),
        },
    };
    (encoding.decode_without_bom_handling_and_without_replacement(&bytes[skipped..]))
        .ok_or_else(|| format!("the bytes are not valid {}; check the charset", encoding.name()))
}

fn declared_encoding(bytes: &[u8]) -> Option<&str> {
    let declaration = bytes.trim_ascii_start().strip_prefix(b"<?xml")?;
    let declaration = &declaration[..memchr::memchr(b'?', declaration)?];
    let (_, rest) = std::str::from_utf8(declaration).ok()?.split_once("encoding")?;
    rest.split(['"', '\'']).nth(1)
}

pub(crate) fn parse(text: &str, bounds: Bounds) -> Result<Document<'_>, String> {
    // Templates leave blank lines before the declaration, and C strings a NUL after the end.
    let text = trim(text.trim_start_matches('\u{FEFF}').trim_end_matches('\0'));
    bounds.check(text)?;
    let document = Document::parse(text).map_err(|error| match error {
        roxmltree::Error::DtdDetected => "the XML has a DTD, which SOAP forbids".to_owned(),
        other => format!("the XML is not well-formed: {}", shortened(&other.to_string())),
    })?;
    // The parser takes `p:xmlns` for a declaration of the default namespace.
    let is_misread = |element: Node<'_, '_>| {
        declared_by(&text[element.range()]).iter().any(|name| name.ends_with(":xmlns"))
    };
    if text.contains(":xmlns") && document.descendants().filter(Node::is_element).any(is_misread) {
        return Err("an attribute with a prefix is named xmlns, which is reserved".to_owned());
    }
    Ok(document)
}

pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches([' ', '\t', '\r', '\n'])
}

pub(crate) fn from_base64(text: &str) -> Result<Vec<u8>, String> {
    let without_blanks = || text.split_ascii_whitespace().collect::<String>();
    (BASE64_STANDARD.decode(text).or_else(|_| BASE64_STANDARD.decode(without_blanks())))
        .map_err(|error| format!("the text is not base64: {error}"))
}

/// Children are found by local name, since real clients put them in the wrong namespace or none.
pub(crate) trait NodeExt<'a, 'i: 'a>: Copy {
    fn node(self) -> Node<'a, 'i>;

    fn namespace(self) -> &'a str {
        self.node().tag_name().namespace().unwrap_or_default()
    }

    fn local(self) -> &'a str {
        self.node().tag_name().name()
    }

    fn qname(self) -> QName {
        QName::known(self.namespace(), self.local())
    }

    fn elements(self) -> impl Iterator<Item = Node<'a, 'i>> {
        self.node().children().filter(Node::is_element)
    }

    fn all(self, local: &str) -> impl Iterator<Item = Node<'a, 'i>> {
        self.elements().filter(move |child| child.local() == local)
    }

    fn child(self, local: &str) -> Option<Node<'a, 'i>> {
        self.all(local).next()
    }

    fn required(self, local: &str) -> Result<Node<'a, 'i>, String> {
        self.child(local).ok_or_else(|| format!("{} has no {local}", shortened(self.local())))
    }

    /// All the text inside, across comments and child elements.
    fn content(self) -> Cow<'a, str> {
        let mut texts =
            self.node().descendants().filter(Node::is_text).filter_map(|one| one.text());
        let first = texts.next().unwrap_or_default();
        texts.fold(Cow::Borrowed(first), |all, text| all + text)
    }

    fn token(self) -> String {
        trim(&self.content()).to_owned()
    }

    fn boolean(self) -> Result<bool, String> {
        match trim(&self.content()) {
            text if is_true(text) => Ok(true),
            text if text == "0" || text.eq_ignore_ascii_case("false") => Ok(false),
            text => Err(format!("{} is {}; write true or false", self.local(), excerpt(text))),
        }
    }

    fn is_set(self, namespace: &str, attribute: &str) -> bool {
        self.node().attribute((namespace, attribute)).is_some_and(|value| is_true(trim(value)))
    }

    fn is_nil(self) -> bool {
        self.is_set(SCHEMA_INSTANCE, "nil")
    }

    /// Reads `prefix:name` in this element's scope.
    fn resolve(self, text: &str) -> Result<QName, String> {
        let (prefix, local) = match trim(text).split_once(':') {
            Some((prefix, local)) => (Some(prefix), local),
            None => (None, trim(text)),
        };
        let namespace = match (self.node().lookup_namespace_uri(prefix), prefix) {
            (None, Some(prefix)) => {
                return Err(format!("the prefix {} is not declared", excerpt(prefix)));
            }
            (namespace, _) => namespace.unwrap_or_default(),
        };
        QName::new(namespace, local).map_err(|error| error.to_string())
    }
}

fn is_true(text: &str) -> bool {
    text == "1" || text.eq_ignore_ascii_case("true")
}

impl<'a, 'i: 'a> NodeExt<'a, 'i> for Node<'a, 'i> {
    fn node(self) -> Self {
        self
    }
}
