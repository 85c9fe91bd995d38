//! An expression as it is written: its dialect, its text and the prefixes that the text uses.

use serde::{Deserialize, Serialize};

use crate::xml::{Node, NodeExt, Writer, Xml, trim};

pub(super) const XPATH_DIALECT: &str = "http://www.w3.org/TR/1999/REC-xpath-19991116";
pub(crate) const SELECTOR_DIALECT: &str = "urn:jms-api:wsn:1/selector";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Query {
    pub(crate) dialect: Option<String>,
    pub(crate) text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) prefixes: Vec<(String, String)>,
}

impl Query {
    /// Stacks leave the dialect out, write it in lower case, or give it a namespace.
    pub(crate) fn read(element: Node<'_, '_>) -> Self {
        let dialect = element.attributes().find(|one| one.name().eq_ignore_ascii_case("Dialect"));
        let dialect = dialect.map(|one| trim(one.value()).to_owned()).filter(|uri| !uri.is_empty());
        let text = element.token();
        // Some wrap the text in an element, which may declare its prefixes.
        let prefixes = Xml::prefixes_for(element.elements().next().unwrap_or(element), &text);
        Self { dialect, text, prefixes }
    }

    pub(crate) fn namespace_of(&self, prefix: &str) -> Option<&str> {
        self.prefixes.iter().find(|(own, _)| own == prefix).map(|(_, uri)| uri.as_str())
    }

    pub(crate) fn is_xpath(&self) -> bool {
        self.dialect.as_deref().is_none_or(|uri| {
            let uri = uri.trim_end_matches('/');
            [XPATH_DIALECT, "http://www.w3.org/TR/xpath"]
                .iter()
                .any(|one| one.eq_ignore_ascii_case(uri))
        })
    }

    /// Writes it as an element, under a prefix that the text does not use. 1.3 needs a dialect.
    pub(crate) fn write<'w>(
        &self,
        w: &'w mut Writer,
        (namespace, local): (&str, &str),
        default_dialect: &str,
    ) -> &'w mut Writer {
        let mut prefix = "w".to_owned();
        while self.namespace_of(&prefix).is_some() {
            prefix.push('w');
        }
        w.open_in(&format!("{prefix}:{local}"), namespace)
            .each(&self.prefixes, |w, (prefix, uri)| w.declare(prefix, uri))
            .attribute("Dialect", self.dialect.as_deref().unwrap_or(default_dialect))
            .text(&self.text)
            .close()
    }
}
