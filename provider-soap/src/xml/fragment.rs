//! Cutting an element out of its document, with the namespace declarations that it needs.

use std::collections::BTreeSet;

use super::write::escaped_attribute;
use super::{Node, NodeExt, SCHEMA_INSTANCE, is_name_char};

/// Every word that a colon follows. Prefixes are used in text too, where no parser sees them.
fn prefixes_in<'a>(text: &'a str, mut found: impl FnMut(&'a str)) {
    for colon in memchr::memchr_iter(b':', text.as_bytes()) {
        let before = &text[..colon];
        let word = &before[before.trim_end_matches(is_name_char).len()..];
        found(word);
        // In XPath, `1-p:a` is a subtraction.
        found(word.trim_start_matches(|c: char| c.is_ascii_digit() || matches!(c, '-' | '.')));
    }
}

/// The prefixes in scope at `node` that `texts` may use, with their namespaces.
pub(super) fn used_prefixes<'t>(
    node: Node<'_, '_>,
    texts: impl IntoIterator<Item = &'t str>,
) -> Vec<(String, String)> {
    let mut unused: BTreeSet<&str> = node.namespaces().filter_map(|one| one.name()).collect();
    for text in texts {
        prefixes_in(text, |word| _ = unused.remove(word));
    }
    let named = node.namespaces().filter_map(|one| Some((one.name()?, one.uri())));
    (named.filter(|(prefix, _)| *prefix != "xml" && !unused.contains(prefix)))
        .map(|(prefix, uri)| (prefix.to_owned(), uri.to_owned()))
        .collect()
}

pub(super) fn cut_out(node: Node<'_, '_>) -> String {
    let source = &node.document().input_text()[node.range()];
    let declared = declared_by(source);
    // A character reference can spell a prefix, too.
    let spelt = source.contains("&#").then(|| {
        let values = node.descendants().flat_map(|one| one.attributes().map(|one| one.value()));
        node.descendants().filter(Node::is_text).filter_map(|one| one.text()).chain(values)
    });
    let mut declarations = String::new();
    let mut declare = |attribute: &str, uri: &str| {
        if !declared.contains(&attribute) {
            declarations.extend([" ", attribute, "=\""]);
            declarations.push_str(&escaped_attribute(uri));
            declarations.push('"');
        }
    };
    for (prefix, uri) in used_prefixes(node, spelt.into_iter().flatten().chain([source])) {
        declare(&format!("xmlns:{prefix}"), &uri);
    }
    let may_use = |uri: &&str| {
        let is_typed = |one: Node<'_, '_>| one.has_attribute((SCHEMA_INSTANCE, "type"));
        !uri.is_empty() && node.descendants().any(|one| one.namespace() == *uri || is_typed(one))
    };
    if let Some(uri) = node.default_namespace().filter(may_use) {
        declare("xmlns", uri);
    }
    with_attributes(source, &declarations)
}

fn name_end(element: &str) -> usize {
    element.find([' ', '\t', '\r', '\n', '/', '>']).unwrap_or(element.len())
}

/// `attributes` is markup, and begins with a blank.
pub(super) fn with_attributes(element: &str, attributes: &str) -> String {
    let (name, rest) = element.split_at(name_end(element));
    [name, attributes, rest].concat()
}

/// The names of the attributes of a well-formed element, declarations included.
pub(super) fn declared_by(element: &str) -> Vec<&str> {
    let (mut rest, mut names) = (&element[name_end(element)..], Vec::new());
    while let Some(at) = rest.find(['=', '>']).filter(|at| rest[*at..].starts_with('=')) {
        names.push(super::trim(&rest[..at]));
        let quoted = rest[at + 1..].trim_ascii_start();
        let Some((quote, value)) = quoted.split_at_checked(1) else { break };
        rest = value.split_once(quote).map_or("", |(_, after)| after);
    }
    names
}
