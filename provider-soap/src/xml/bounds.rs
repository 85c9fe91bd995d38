//! A scan that measures a document before it is parsed, since the parser's work and memory grow
//! faster than the text where attributes or namespaces pile up.

use memchr::{memchr, memchr3, memmem};

const MOST_ATTRIBUTES: usize = 256;
const MOST_PREFIXES_IN_SCOPE: usize = 256;
/// Each element that is cut out of the document may need them all.
const MOST_DECLARED_BYTES_IN_SCOPE: usize = 32 << 10;
/// An element that declares a prefix gets a copy of those in scope, and this many fill a node.
const PREFIXES_PER_NODE: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub(crate) depth: usize,
    /// Elements, attributes, texts and comments.
    pub(crate) nodes: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { depth: 128, nodes: 500_000 }
    }
}

/// The namespace declarations in scope.
#[derive(Clone, Copy, Default)]
struct Scope {
    prefixes: usize,
    bytes: usize,
}

impl Bounds {
    /// What is malformed may pass, since the parser then stops no later than this scan.
    pub(super) fn check(self, text: &str) -> Result<(), String> {
        let (mut rest, mut nodes, mut scopes) = (text.as_bytes(), 0, Vec::<Scope>::new());
        while let Some(at) = memchr(b'<', rest) {
            nodes += usize::from(at > 0);
            rest = &rest[at + 1..];
            let skipped = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>")];
            if rest.starts_with(b"/") {
                scopes.pop();
                rest = after(rest, ">");
            } else if let Some((start, end)) =
                skipped.iter().find(|(start, _)| rest.starts_with(start.as_bytes()))
            {
                nodes += 1;
                rest = after(&rest[start.len()..], end);
            } else {
                let inherited = scopes.last().copied().unwrap_or_default();
                let (mut scope, mut attributes) = (inherited, 0);
                let is_empty = scan_tag(&mut rest, &mut scope, &mut attributes);
                nodes += 1 + attributes;
                if scope.prefixes > inherited.prefixes {
                    nodes += scope.prefixes / PREFIXES_PER_NODE;
                }
                self.check_element(scopes.len() + 1, attributes, scope)?;
                if !is_empty {
                    scopes.push(scope);
                }
            }
            if nodes > self.nodes {
                return Err(format!("the XML has more than {} nodes (max-nodes)", self.nodes));
            }
        }
        Ok(())
    }

    fn check_element(self, depth: usize, attributes: usize, scope: Scope) -> Result<(), String> {
        if depth > self.depth {
            Err(format!("the XML is nested more than {} deep (max-depth)", self.depth))
        } else if attributes > MOST_ATTRIBUTES {
            Err(format!("an element has more than the limit of {MOST_ATTRIBUTES} attributes"))
        } else if scope.prefixes > MOST_PREFIXES_IN_SCOPE
            || scope.bytes > MOST_DECLARED_BYTES_IN_SCOPE
        {
            Err(format!(
                "the namespace declarations in scope pass the limit of {MOST_PREFIXES_IN_SCOPE} \
                 prefixes or {MOST_DECLARED_BYTES_IN_SCOPE} bytes"
            ))
        } else {
            Ok(())
        }
    }
}

fn after<'a>(bytes: &'a [u8], end: &str) -> &'a [u8] {
    let found = match end.as_bytes() {
        [only] => memchr(*only, bytes),
        several => memmem::find(bytes, several),
    };
    found.map_or(&[], |at| &bytes[at + end.len()..])
}

/// Moves past a start tag, and returns whether it also ends its element.
fn scan_tag(rest: &mut &[u8], scope: &mut Scope, attributes: &mut usize) -> bool {
    while let Some(at) = memchr3(b'>', b'"', b'\'', rest) {
        let (before, mark, after) = (&rest[..at], rest[at], &rest[at + 1..]);
        *rest = after;
        if mark == b'>' {
            return before.ends_with(b"/");
        }
        let Some(length) = memchr(mark, after) else { break };
        *rest = &after[length + 1..];
        *attributes += 1;
        if before.split(u8::is_ascii_whitespace).any(|word| word.starts_with(b"xmlns")) {
            scope.prefixes += 1;
            scope.bytes += before.trim_ascii().len() + length;
        }
    }
    *rest = &[];
    true
}

#[cfg(test)]
mod tests {
    use super::Bounds;

    #[test]
    fn a_document_passes_at_its_own_measure_and_not_below() {
        for (text, depth, nodes) in [
            ("<a><b></b><b></b></a>", 2, 3),
            ("<a x='>' y=\"/'\">1<b/>2</a>", 2, 6),
            ("<a><!--<b><b>--><![CDATA[</a><b>]]><?p <b>?><b><c/></b></a>", 3, 6),
        ] {
            let passes = |depth, nodes| Bounds { depth, nodes }.check(text).is_ok();
            assert!(
                passes(depth, nodes) && !passes(depth - 1, nodes) && !passes(depth, nodes - 1),
                "{text}"
            );
        }
    }
}
