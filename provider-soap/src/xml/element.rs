//! An element that stands alone.

use std::fmt;
use std::str::FromStr;

use jms_core::{Error, ErrorKind, Result};
use roxmltree::Document;
use serde::{Deserialize, Serialize};

use super::{Bounds, Node, NodeExt, QName, Writer, fragment, is_xml_char};

/// One well-formed XML element, with every namespace declaration that it needs.
///
/// ```
/// # use jms_provider_soap::{QName, Xml};
/// let price = Xml::element(&QName::new("urn:shop", "price")?, "1 < 2")?;
/// let quote = Xml::parent(&QName::new("urn:shop", "quote")?, [price]);
/// assert_eq!(quote.child("price").map(|price| price.text()).as_deref(), Some("1 < 2"));
/// # Ok::<(), jms_core::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Xml(pub(super) String);

impl Xml {
    /// Reads a document, and keeps its root element. It may have no DTD, and is bounded as a
    /// server's requests are by default.
    pub fn parse(document: &str) -> Result<Self> {
        let document = super::parse(document, Bounds::default())
            .map_err(|problem| Error::new(ErrorKind::MessageFormat, problem))?;
        Ok(Self::of(document.root_element()))
    }

    /// An element that holds text. It fails for a character that XML cannot carry.
    pub fn element(name: &QName, text: impl fmt::Display) -> Result<Self> {
        let text = text.to_string();
        if let Some(refused) = text.chars().find(|c| !is_xml_char(*c)) {
            let description =
                format!("XML cannot carry the character {refused:?}; encode the text");
            return Err(Error::new(ErrorKind::MessageFormat, description));
        }
        Ok(Writer::build(|w| w.open_named(name).text(&text)))
    }

    /// An element that holds others.
    pub fn parent(name: &QName, children: impl IntoIterator<Item = Self>) -> Self {
        Writer::build(|w| children.into_iter().fold(w.open_named(name), |w, child| w.xml(&child)))
    }

    /// The element's name.
    pub fn name(&self) -> QName {
        self.read(|root| root.qname()).unwrap_or_else(|| QName::known("", "unreadable"))
    }

    /// All the text inside the element.
    pub fn text(&self) -> String {
        self.read(|root| root.content().into_owned()).unwrap_or_default()
    }

    /// The value of an attribute that has no namespace.
    pub fn attribute(&self, name: &str) -> Option<String> {
        self.read(|root| root.attribute(name).map(str::to_owned))?
    }

    /// The child elements.
    pub fn children(&self) -> Vec<Self> {
        self.read(|root| root.elements().map(Self::of).collect()).unwrap_or_default()
    }

    /// The first child element of this local name, in any namespace.
    pub fn child(&self, local: &str) -> Option<Self> {
        self.read(|root| root.child(local).map(Self::of))?
    }

    /// The markup.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn of(element: Node<'_, '_>) -> Self {
        Self(fragment::cut_out(element))
    }

    /// Only an element that was put together from tens of thousands of namespaces gives nothing.
    pub(crate) fn read<T>(&self, read: impl FnOnce(Node<'_, '_>) -> T) -> Option<T> {
        Document::parse(&self.0).ok().map(|document| read(document.root_element()))
    }

    /// The element with this attribute set to `true`, unless it has the attribute.
    pub(crate) fn marked(&self, namespace: &'static str, attribute: &'static str) -> Self {
        if self.read(|root| root.has_attribute((namespace, attribute))) != Some(false) {
            return self.clone();
        }
        let mut prefixes = (0u32..).map(|number| format!("m{number}"));
        let prefix = prefixes.find(|one| !self.0.contains(one)).unwrap_or_default();
        let markup = format!(r#" xmlns:{prefix}="{namespace}" {prefix}:{attribute}="true""#);
        Self(fragment::with_attributes(&self.0, &markup))
    }

    /// The prefixes in scope at `element` that `text` may use, with their namespaces.
    pub(crate) fn prefixes_for(element: Node<'_, '_>, text: &str) -> Vec<(String, String)> {
        fragment::used_prefixes(element, [text])
    }
}

impl fmt::Display for Xml {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Xml {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Xml {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

/// With no bounds, since what was stored under higher ones must still open.
impl TryFrom<String> for Xml {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let document = super::parse(&text, Bounds { depth: usize::MAX, nodes: usize::MAX })
            .map_err(|problem| Error::new(ErrorKind::MessageFormat, problem))?;
        Ok(Self::of(document.root_element()))
    }
}

impl From<Xml> for String {
    fn from(xml: Xml) -> Self {
        xml.0
    }
}
