//! Writing XML. Names are this crate's own, and every value is escaped.

use std::borrow::Cow;
use std::fmt::Display;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use quick_xml::escape::{escape, partial_escape};
use quick_xml::events::{BytesStart, BytesText, Event};

use super::{Node, NodeExt, QName, SCHEMA_INSTANCE, Xml, from_base64};

/// Never declare a default namespace around a foreign element, which would fall into it.
pub(crate) struct Writer {
    out: quick_xml::Writer<Vec<u8>>,
    /// The element that has no content yet, and so can still take attributes.
    tag: Option<BytesStart<'static>>,
    open: Vec<BytesStart<'static>>,
}

pub(crate) fn is_xml_char(c: char) -> bool {
    !matches!(c, '\0'..='\u{8}' | '\u{B}' | '\u{C}' | '\u{E}'..='\u{1F}' | '\u{FFFE}' | '\u{FFFF}')
}

/// Whether it has no control character, and none that begins like U+FFFE. It takes no branch.
fn is_plain(text: &str) -> bool {
    !text.bytes().fold(false, |any, byte| any | (byte < 0x20) | (byte == 0xEF))
}

pub(crate) fn is_xml_text(text: &str) -> bool {
    is_plain(text) || text.chars().all(is_xml_char)
}

/// Keeps a reader from normalising these blanks. What XML cannot carry becomes U+FFFD.
fn protected<'a>(escaped: Cow<'a, str>, blanks: &[char]) -> Cow<'a, str> {
    if is_plain(&escaped) {
        return escaped;
    }
    let carried = escaped.replace(|c| !is_xml_char(c), "\u{FFFD}");
    let protect = |text: String, c: &char| text.replace(*c, &format!("&#{};", u32::from(*c)));
    blanks.iter().fold(carried, protect).into()
}

fn escaped_text(text: &str) -> Cow<'_, str> {
    protected(partial_escape(text), &['\r'])
}

pub(super) fn escaped_attribute(text: &str) -> Cow<'_, str> {
    protected(escape(text), &['\r', '\n', '\t'])
}

impl Writer {
    /// One element. Whatever is left open is closed.
    pub(crate) fn build(write: impl FnOnce(&mut Self) -> &mut Self) -> Xml {
        let out = quick_xml::Writer::new(Vec::with_capacity(512));
        let mut writer = Self { out, tag: None, open: Vec::new() };
        write(&mut writer);
        while writer.tag.is_some() || !writer.open.is_empty() {
            writer.close();
        }
        // Only text has been written.
        Xml(String::from_utf8(writer.out.into_inner()).unwrap_or_default())
    }

    pub(crate) fn len(&self) -> usize {
        self.out.get_ref().len() + self.tag.as_ref().map_or(0, |tag| tag.len())
    }

    fn write(&mut self, event: Event<'_>) -> &mut Self {
        // Writing to memory cannot fail.
        let _ = self.out.write_event(event);
        self
    }

    fn end_tag(&mut self) -> &mut Self {
        if let Some(tag) = self.tag.take() {
            self.write(Event::Start(tag.borrow())).open.push(tag);
        }
        self
    }

    fn markup(&mut self, markup: &str) -> &mut Self {
        self.end_tag().write(Event::Text(BytesText::from_escaped(markup)))
    }

    pub(crate) fn open(&mut self, name: &str) -> &mut Self {
        let mut content = String::with_capacity(128);
        content.push_str(name);
        self.end_tag().tag = Some(BytesStart::new(content));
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
        self.attribute(&["xmlns:", prefix].concat(), namespace)
    }

    pub(crate) fn attribute(&mut self, name: &str, value: impl Display) -> &mut Self {
        let value = value.to_string();
        if let Some(tag) = &mut self.tag {
            tag.push_attribute((name.as_bytes(), escaped_attribute(&value).as_bytes()));
        }
        self
    }

    pub(crate) fn optional(&mut self, name: &str, value: Option<impl Display>) -> &mut Self {
        value.into_iter().fold(self, |w, value| w.attribute(name, value))
    }

    pub(crate) fn text(&mut self, text: impl Display) -> &mut Self {
        self.markup(&escaped_text(&text.to_string()))
    }

    /// The content of an element of ours that has none yet. It is base64, and marked so, if XML
    /// cannot carry it or if escaping would make it much longer than that.
    pub(crate) fn exact_text(&mut self, text: &str) -> &mut Self {
        const SLACK_BYTES: usize = 64 << 10;
        let is_short =
            |escaped: &Cow<'_, str>| escaped.len() <= text.len() + text.len() / 3 + SLACK_BYTES;
        match is_xml_text(text).then(|| escaped_text(text)).filter(is_short) {
            Some(escaped) => self.markup(&escaped),
            None => self.attribute("encoding", "base64").base64(text.as_bytes()),
        }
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
        self.markup(&BASE64_STANDARD.encode(bytes))
    }

    pub(crate) fn xml(&mut self, element: &Xml) -> &mut Self {
        self.markup(element.as_str())
    }

    pub(crate) fn close(&mut self) -> &mut Self {
        if let Some(tag) = self.tag.take() {
            return self.write(Event::Empty(tag));
        }
        self.open.pop().iter().fold(self, |w, tag| w.write(Event::End(tag.to_end())))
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
