//! The thirteen axes.

use std::ops::Range;

use roxmltree::Node;

use super::tree::{Item, Kind, Part, Tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Axis {
    Ancestor,
    AncestorOrSelf,
    Attribute,
    Child,
    Descendant,
    DescendantOrSelf,
    Following,
    FollowingSibling,
    Itself,
    Namespace,
    Parent,
    Preceding,
    PrecedingSibling,
}

impl Axis {
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "ancestor" => Self::Ancestor,
            "ancestor-or-self" => Self::AncestorOrSelf,
            "attribute" => Self::Attribute,
            "child" => Self::Child,
            "descendant" => Self::Descendant,
            "descendant-or-self" => Self::DescendantOrSelf,
            "following" => Self::Following,
            "following-sibling" => Self::FollowingSibling,
            "namespace" => Self::Namespace,
            "parent" => Self::Parent,
            "preceding" => Self::Preceding,
            "preceding-sibling" => Self::PrecedingSibling,
            "self" => Self::Itself,
            _ => return None,
        })
    }

    pub(super) fn is_reverse(self) -> bool {
        matches!(
            self,
            Self::Ancestor | Self::AncestorOrSelf | Self::Preceding | Self::PrecedingSibling
        )
    }

    /// The kind of node that a name test picks.
    pub(super) fn principal_kind(self) -> Kind {
        match self {
            Self::Attribute => Kind::Attribute,
            Self::Namespace => Kind::Namespace,
            _ => Kind::Element,
        }
    }

    pub(super) fn walk(self, tree: Tree<'_>, from: Item) -> Walk<'_> {
        let (node, is_whole) = (tree.node(from), from.part == Part::Whole);
        let parent = || if is_whole { node.parent() } else { Some(node) };
        let first = match self {
            Self::Itself | Self::AncestorOrSelf | Self::DescendantOrSelf => Some(from),
            Self::Parent => parent().map(Item::of),
            Self::Namespace if is_whole && node.is_element() => {
                Some(Item { part: Part::XmlNamespace, ..from })
            }
            _ => None,
        };
        let rest = match self {
            Self::Ancestor | Self::AncestorOrSelf => Rest::Linked(parent(), Node::parent),
            Self::Descendant | Self::DescendantOrSelf => Rest::Run(from.node + 1..tree.end(from)),
            Self::Following => Rest::Run(tree.end(from)..tree.end(Item::ROOT)),
            Self::Preceding => Rest::Before(0..from.node, node.parent()),
            Self::Itself | Self::Parent => Rest::Nothing,
            _ if !is_whole => Rest::Nothing,
            Self::Child => Rest::Linked(node.first_child(), Node::next_sibling),
            Self::FollowingSibling => Rest::Linked(node.next_sibling(), Node::next_sibling),
            Self::PrecedingSibling => Rest::Linked(node.prev_sibling(), Node::prev_sibling),
            Self::Attribute => Rest::Parts(from.node, 0..node.attributes().len(), Part::Attribute),
            Self::Namespace => Rest::Parts(from.node, 0..node.namespaces().len(), Part::Namespace),
        };
        Walk { first, rest }
    }
}

/// Yields the items of an axis, nearest first, each in constant time. It yields `None` for a node
/// that it passes over, since that too must be paid for.
pub(super) struct Walk<'a> {
    first: Option<Item>,
    rest: Rest<'a>,
}

enum Rest<'a> {
    Nothing,
    Run(Range<u32>),
    /// Backwards, without this ancestor and those above it.
    Before(Range<u32>, Option<Node<'a, 'a>>),
    Linked(Option<Node<'a, 'a>>, fn(&Node<'a, 'a>) -> Option<Node<'a, 'a>>),
    Parts(u32, Range<usize>, fn(u16) -> Part),
}

impl Iterator for Walk<'_> {
    type Item = Option<Item>;

    fn next(&mut self) -> Option<Option<Item>> {
        if let Some(first) = self.first.take() {
            return Some(Some(first));
        }
        Some(match &mut self.rest {
            Rest::Nothing => return None,
            Rest::Run(nodes) => Some(Item::whole(nodes.next()?)),
            Rest::Before(nodes, ancestor) => {
                let item = Item::whole(nodes.next_back()?);
                if ancestor.map(Item::of) == Some(item) {
                    *ancestor = ancestor.and_then(|node| node.parent());
                    None
                } else {
                    Some(item)
                }
            }
            Rest::Linked(next, link) => {
                let node = (*next)?;
                *next = link(&node);
                Some(Item::of(node))
            }
            Rest::Parts(node, indexes, part) => {
                Some(Item { node: *node, part: part(indexes.next()?.try_into().ok()?) })
            }
        })
    }
}
