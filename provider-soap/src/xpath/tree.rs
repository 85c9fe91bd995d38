//! The data model of XPath over a parsed document.

use std::borrow::Cow;

use roxmltree::{Attribute, Document, NS_XML_URI, Namespace, Node, NodeId, NodeType};

use super::budget::{Budget, Metered};

/// A node as XPath counts them, so also an attribute or a namespace. Items sort in document order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Item {
    /// `roxmltree` numbers its nodes in document order.
    pub(super) node: u32,
    pub(super) part: Part,
}

/// `roxmltree` allows no more attributes or namespaces than these indexes can count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Whole,
    /// In scope at every element, though `roxmltree` does not list it.
    XmlNamespace,
    Namespace(u16),
    Attribute(u16),
}

impl Item {
    pub(super) const ROOT: Self = Self::whole(0);

    pub(super) const fn whole(node: u32) -> Self {
        Self { node, part: Part::Whole }
    }

    pub(super) fn of(node: Node<'_, '_>) -> Self {
        Self::whole(node.id().get())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Root,
    Element,
    Attribute,
    Namespace,
    Text,
    Comment,
    Instruction,
}

#[derive(Clone, Copy)]
pub(super) struct Tree<'a> {
    pub(super) document: &'a Document<'a>,
}

impl<'a> Tree<'a> {
    /// For an attribute or a namespace, its element.
    pub(super) fn node(self, item: Item) -> Node<'a, 'a> {
        self.document.get_node(NodeId::new(item.node)).unwrap_or_else(|| self.document.root())
    }

    /// The number of the first node after the item and all inside it.
    pub(super) fn end(self, item: Item) -> u32 {
        match item.part {
            Part::Whole => item.node + self.node(item).descendants().len() as u32,
            _ => item.node + 1,
        }
    }

    /// `None` for what XPath has no node for: an empty CDATA section on its own, and `xmlns=""`.
    pub(super) fn kind(self, item: Item) -> Option<Kind> {
        let node = self.node(item);
        match (item.part, node.node_type()) {
            (Part::Attribute(_), _) => Some(Kind::Attribute),
            (Part::XmlNamespace, _) => Some(Kind::Namespace),
            (Part::Namespace(_), _) => (!self.own_text(item).is_empty()).then_some(Kind::Namespace),
            (Part::Whole, NodeType::Root) => Some(Kind::Root),
            (Part::Whole, NodeType::Element) => Some(Kind::Element),
            (Part::Whole, NodeType::Text) => (!node.text()?.is_empty()).then_some(Kind::Text),
            (Part::Whole, NodeType::Comment) => Some(Kind::Comment),
            (Part::Whole, NodeType::PI) => Some(Kind::Instruction),
        }
    }

    pub(super) fn local_name(self, item: Item) -> &'a str {
        let node = self.node(item);
        match item.part {
            Part::Whole => node.pi().map_or_else(|| node.tag_name().name(), |pi| pi.target),
            Part::XmlNamespace => "xml",
            Part::Namespace(at) => namespace(node, at).and_then(Namespace::name).unwrap_or(""),
            Part::Attribute(at) => attribute(node, at).map_or("", |one| one.name()),
        }
    }

    pub(super) fn namespace_uri(self, item: Item) -> &'a str {
        let node = self.node(item);
        match item.part {
            Part::Whole => node.tag_name().namespace().unwrap_or(""),
            Part::Attribute(at) => {
                attribute(node, at).and_then(|one| one.namespace()).unwrap_or("")
            }
            Part::XmlNamespace | Part::Namespace(_) => "",
        }
    }

    /// The name as it is written. Only the text of the document still has the prefix.
    pub(super) fn qualified_name(self, item: Item) -> &'a str {
        let (node, text, local) =
            (self.node(item), self.document.input_text(), self.local_name(item));
        let written = match item.part {
            Part::Whole if node.is_element() => {
                // The local name is a slice of the text, so its end is known without a search.
                let offset = local.as_ptr().addr().checked_sub(text.as_ptr().addr());
                offset.map(|offset| node.range().start + 1..offset + local.len())
            }
            Part::Attribute(at) => attribute(node, at).map(|one| one.range_qname()),
            _ => None,
        };
        written.and_then(|range| text.get(range)).unwrap_or(local)
    }

    /// Borrows where it can, and leaves the price of reading the text to whoever reads it.
    pub(super) fn string_value(self, item: Item, budget: &Budget) -> Metered<Cow<'a, str>> {
        budget.charge(1)?;
        if !matches!(self.kind(item), Some(Kind::Root | Kind::Element)) {
            return Ok(Cow::Borrowed(self.own_text(item)));
        }
        let mut value = Cow::Borrowed("");
        for node in self.node(item).descendants().skip(1) {
            budget.charge(1)?;
            let Some(text) = node.is_text().then(|| node.text()).flatten() else { continue };
            if value.is_empty() {
                value = Cow::Borrowed(text);
                continue;
            }
            if let Cow::Borrowed(first) = value {
                budget.charge(1)?;
                budget.charge_copy(first)?;
            }
            budget.append(value.to_mut(), text)?;
        }
        Ok(value)
    }

    /// The nearest `xml:lang` on the item or around it.
    pub(super) fn language(self, item: Item, budget: &Budget) -> Metered<Option<&'a str>> {
        for node in self.node(item).ancestors() {
            budget.charge(1 + node.attributes().len())?;
            if let Some(language) = node.attribute((NS_XML_URI, "lang")) {
                return Ok(Some(language));
            }
        }
        Ok(None)
    }

    /// The string-value of an item that can have no children.
    fn own_text(self, item: Item) -> &'a str {
        let node = self.node(item);
        match item.part {
            Part::Whole => node.pi().map_or_else(|| node.text(), |pi| pi.value).unwrap_or(""),
            Part::XmlNamespace => NS_XML_URI,
            Part::Namespace(at) => namespace(node, at).map_or("", Namespace::uri),
            Part::Attribute(at) => attribute(node, at).map_or("", |one| one.value()),
        }
    }
}

fn attribute<'a>(element: Node<'a, 'a>, at: u16) -> Option<Attribute<'a, 'a>> {
    element.attributes().nth(at.into())
}

fn namespace<'a>(element: Node<'a, 'a>, at: u16) -> Option<&'a Namespace<'a>> {
    element.namespaces().nth(at.into())
}
