//! Writing XML. Names are this crate's own, and every value is escaped.

use std::fmt::{self, Display, Write};
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Node, NodeExt, QName, SCHEMA_INSTANCE, Xml, from_base64};

/// Never declare a default namespace around a foreign element, which would fall into it.
#[derive(Default)]
pub(crate) struct Writer {
    out: String,
    /// Where the name of each open element is.
    open: Vec<Range<usize>>,
    is_in_tag: bool,
}

pub(crate) fn is_xml_char(c: char) -> bool {
    !matches!(c, '\0'..='\u{8}' | '\u{B}' | '\u{C}' | '\u{E}'..='\u{1F}' | '\u{FFFE}' | '\u{FFFF}')
}

/// Whether a character that begins with this byte may need more than copying.
fn is_special(byte: u8) -> bool {
    byte < 0x20 || matches!(byte, b'<' | b'>' | b'&' | b'"' | 0xEF)
}

/// The length of the start that can be copied. Whole chunks are tested without a branch.
fn plain_length(bytes: &[u8]) -> usize {
    let is_plain = |chunk: &&[u8]| !chunk.iter().fold(false, |any, byte| any | is_special(*byte));
    let whole = bytes.chunks_exact(32).take_while(is_plain).count() * 32;
    whole + bytes[whole..].iter().take_while(|byte| !is_special(**byte)).count()
}

pub(crate) fn is_xml_text(text: &str) -> bool {
    text[plain_length(text.as_bytes())..].chars().all(is_xml_char)
}

/// What XML cannot carry becomes U+FFFD. Returns whether there was none of that.
fn escape(out: &mut String, mut text: &str, is_attribute: bool) -> bool {
    let mut is_exact = true;
    loop {
        let (plain, rest) = text.split_at(plain_length(text.as_bytes()));
        out.push_str(plain);
        let mut rest = rest.chars();
        match rest.next() {
            None => return is_exact,
            Some('<') => out.push_str("&lt;"),
            Some('>') => out.push_str("&gt;"),
            Some('&') => out.push_str("&amp;"),
            Some('\r') => out.push_str("&#13;"),
            Some('"') if is_attribute => out.push_str("&quot;"),
            Some('\n') if is_attribute => out.push_str("&#10;"),
            Some('\t') if is_attribute => out.push_str("&#9;"),
            Some(other) if is_xml_char(other) => out.push(other),
            Some(_) => {
                is_exact = false;
                out.push(char::REPLACEMENT_CHARACTER);
            }
        }
        text = rest.as_str();
    }
}

pub(super) fn escape_attribute(out: &mut String, text: &str) {
    escape(out, text, true);
}

struct Escaping<'a>(&'a mut String, bool);

impl Write for Escaping<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        escape(self.0, text, self.1);
        Ok(())
    }
}

impl Writer {
    /// One element. Whatever is left open is closed.
    pub(crate) fn build(write: impl FnOnce(&mut Self) -> &mut Self) -> Xml {
        let mut writer = Self { out: String::with_capacity(512), ..Self::default() };
        write(&mut writer);
        while !writer.open.is_empty() {
            writer.close();
        }
        Xml(writer.out)
    }

    pub(crate) fn len(&self) -> usize {
        self.out.len()
    }

    fn end_tag(&mut self) {
        if std::mem::take(&mut self.is_in_tag) {
            self.out.push('>');
        }
    }

    pub(crate) fn open(&mut self, name: &str) -> &mut Self {
        self.end_tag();
        self.out.push('<');
        self.open.push(self.out.len()..self.out.len() + name.len());
        self.out.push_str(name);
        self.is_in_tag = true;
        self
    }

    /// Opens `prefix:local`, and declares that prefix.
    pub(crate) fn open_in(&mut self, name: &str, namespace: &str) -> &mut Self {
        let (prefix, _) = name.split_once(':').unwrap_or_default();
        self.open(name).declare(prefix, namespace)
    }

    pub(crate) fn open_named(&mut self, name: &QName) -> &mut Self {
        match name.namespace() {
            "" => self.open(name.local()),
            namespace => self.open_in(&format!("n:{}", name.local()), namespace),
        }
    }

    pub(crate) fn declare(&mut self, prefix: &str, namespace: &str) -> &mut Self {
        self.out.extend([" xmlns:", prefix, "=\""]);
        escape(&mut self.out, namespace, true);
        self.out.push('"');
        self
    }

    pub(crate) fn attribute(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.out.extend([" ", name, "=\""]);
        // Writing to a string cannot fail.
        let _ = write!(Escaping(&mut self.out, true), "{value}");
        self.out.push('"');
        self
    }

    pub(crate) fn optional(&mut self, name: &str, value: Option<impl Display>) -> &mut Self {
        value.into_iter().fold(self, |w, value| w.attribute(name, value))
    }

    pub(crate) fn text(&mut self, text: impl Display) -> &mut Self {
        self.end_tag();
        let _ = write!(Escaping(&mut self.out, false), "{text}");
        self
    }

    /// The content of an element of ours that has none yet. It is base64, and marked so, if XML
    /// cannot carry it or if escaping would make it much longer than that.
    pub(crate) fn exact_text(&mut self, text: &str) -> &mut Self {
        const SLACK_BYTES: usize = 64 << 10;
        let start = self.out.len();
        self.end_tag();
        if escape(&mut self.out, text, false)
            && self.out.len() - start <= text.len() + text.len() / 3 + SLACK_BYTES
        {
            return self;
        }
        self.out.truncate(start);
        self.is_in_tag = true;
        self.attribute("encoding", "base64").base64(text.as_bytes())
    }

    /// Reads what [`exact_text`](Self::exact_text) writes.
    pub(crate) fn read_exact_text(element: Node<'_, '_>) -> Result<String, String> {
        match element.attribute("encoding") {
            None => Ok(element.content().into_owned()),
            Some("base64") => String::from_utf8(from_base64(&element.content())?)
                .map_err(|_| "the encoded text is not UTF-8".to_owned()),
            Some(_) => Err("the only encoding of a text is base64".to_owned()),
        }
    }

    pub(crate) fn base64(&mut self, bytes: &[u8]) -> &mut Self {
        self.end_tag();
        BASE64_STANDARD.encode_string(bytes, &mut self.out);
        self
    }

    pub(crate) fn xml(&mut self, element: &Xml) -> &mut Self {
        self.end_tag();
        self.out.push_str(element.as_str());
        self
    }

    pub(crate) fn close(&mut self) -> &mut Self {
        let Some(name) = self.open.pop() else { return self };
        if std::mem::take(&mut self.is_in_tag) {
            self.out.push_str("/>");
        } else {
            self.out.push_str("</");
            self.out.extend_from_within(name);
            self.out.push('>');
        }
        self
    }

    pub(crate) fn leaf(&mut self, name: &str, text: impl Display) -> &mut Self {
        self.open(name).text(text).close()
    }

    /// The content of an element that has none yet: the value, or nil.
    pub(crate) fn text_or_nil(&mut self, value: Option<impl Display>) -> &mut Self {
        match value {
            Some(value) => self.text(value),
            None => self.declare("xsi", SCHEMA_INSTANCE).attribute("xsi:nil", true),
        }
    }

    /// Declares a prefix on the open tag, and gives the name with it.
    pub(crate) fn prefixed(&mut self, name: &QName) -> String {
        if name.namespace().is_empty() {
            return name.local().to_owned();
        }
        self.declare("q", name.namespace());
        format!("q:{}", name.local())
    }

    pub(crate) fn qname_text(&mut self, name: &QName) -> &mut Self {
        let text = self.prefixed(name);
        self.text(text)
    }

    pub(crate) fn each<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        items.into_iter().fold(self, |w, item| write(w, item))
    }

    pub(crate) fn when(
        &mut self,
        holds: bool,
        write: impl FnOnce(&mut Self) -> &mut Self,
    ) -> &mut Self {
        if holds { write(self) } else { self }
    }

    pub(crate) fn with(&mut self, write: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        write(self)
    }
}
