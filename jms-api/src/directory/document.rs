//! The shape of the file: TOML, read into tables of settings.
//!
//! No error here quotes a line or a value, since either may hold a password.

use jms_core::Result;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::setting::{Origin, Setting, Table, shown};

pub(super) const STRICT: &str = "strict";
pub(super) const DEFAULT_FACTORY: &str = "default-factory";
pub(super) const FACTORIES: &str = "factories";
pub(super) const DESTINATIONS: &str = "destinations";
pub(super) const TOP_KEYS: [&str; 4] = [STRICT, DEFAULT_FACTORY, FACTORIES, DESTINATIONS];
/// The keys that `NAME = "…"` is short for, in each of the two sections.
pub(super) const URL: &str = "url";
pub(super) const NAME: &str = "name";

pub(super) struct Document {
    pub(super) top: Table,
    pub(super) factories: Vec<Table>,
    pub(super) destinations: Vec<Table>,
}

impl Document {
    pub(super) fn parse(bytes: &[u8], file: &Origin) -> Result<Self> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let reader = Reader::new(&text, file);
        if let Some(at) = text.find(|c| c == '\0' || (is_malformed && c == '\u{FFFD}')) {
            return Err(reader.origin(at).refuses("this is not UTF-8; save the file as UTF-8"));
        }
        let root = DeTable::parse(&text).map_err(|error| {
            let Some(span) = error.span() else { return file.refuses(error.message()) };
            let (before, after) = text.split_at_checked(span.start).unwrap_or_default();
            let before = before.rsplit('\n').next().unwrap_or_default();
            let line = before.chars().chain(after.chars().take_while(|c| *c != '\n'));
            let (column, problem) = (before.chars().count() + 1, error.message());
            let hint = look_alike_in(line).unwrap_or_default();
            let origin = reader.origin(span.start);
            origin.refuses(format_args!("not TOML at column {column}: {problem}{hint}"))
        })?;
        reader.document(root.get_ref())
    }
}

/// Text that is pasted from a document or a web page can look right, and not be.
fn look_alike_in(mut line: impl Iterator<Item = char>) -> Option<&'static str> {
    line.find_map(|c| match c {
        '\u{A0}' => Some("; the line has a no-break space, so type its blanks again"),
        '‘' | '’' | '“' | '”' => {
            Some("; the line has curly quotes, so type its quotes again")
        }
        _ => None,
    })
}

struct Reader<'a> {
    file: &'a Origin,
    line_ends: Vec<usize>,
}

struct Entry<'a> {
    key: &'a str,
    value: &'a DeValue<'a>,
    origin: Origin,
}

impl<'a> Reader<'a> {
    fn new(text: &str, file: &'a Origin) -> Self {
        Self { file, line_ends: text.match_indices('\n').map(|(at, _)| at).collect() }
    }

    fn origin(&self, offset: usize) -> Origin {
        self.file.at_line(self.line_ends.partition_point(|end| *end < offset) + 1)
    }

    /// In the order of the file.
    fn entries<'t>(&self, table: &'t DeTable<'t>) -> Vec<Entry<'t>> {
        let mut pairs: Vec<_> = table.iter().collect();
        pairs.sort_by_key(|(key, _)| key.span().start);
        let entries = pairs.into_iter().map(|(key, value)| Entry {
            key: key.get_ref(),
            value: value.get_ref(),
            origin: self.origin(key.span().start),
        });
        entries.collect()
    }

    fn document(&self, root: &DeTable<'_>) -> Result<Document> {
        let top = Table::new(String::new(), self.file.clone(), Vec::new());
        let mut document = Document { top, factories: Vec::new(), destinations: Vec::new() };
        for entry in self.entries(root) {
            match entry.key {
                FACTORIES => document.factories = self.section(&entry, URL)?,
                DESTINATIONS => document.destinations = self.section(&entry, NAME)?,
                STRICT | DEFAULT_FACTORY => document.top.set(entry.into_setting()?),
                other => return Err(entry.origin.refuses_key("the file", other, TOP_KEYS)),
            }
        }
        Ok(document)
    }

    fn section(&self, section: &Entry<'_>, short_for: &'static str) -> Result<Vec<Table>> {
        let misshapen = |origin: &Origin| {
            origin.refuses(format_args!("give each of the {0} a table [{0}.NAME]", section.key))
        };
        let tables = section.value.as_table().ok_or_else(|| misshapen(&section.origin))?;
        let table = |entry: Entry<'_>| {
            let (name, origin) = (entry.key.to_owned(), entry.origin.clone());
            if name.is_empty() || name.contains([':', '@', '=']) || name.contains(char::is_control)
            {
                return Err(origin.refuses(format_args!(
                    "{} cannot be looked up; choose a label with no `:`, `@` or `=`, and give the \
                     table a key {short_for}",
                    shown(&name)
                )));
            }
            let settings = match entry.value {
                DeValue::Table(keys) => self
                    .entries(keys)
                    .into_iter()
                    .map(Entry::into_setting)
                    .collect::<Result<_>>()?,
                DeValue::String(_) => vec![Entry { key: short_for, ..entry }.into_setting()?],
                _ => return Err(misshapen(&origin)),
            };
            Ok(Table::new(name, origin, settings))
        };
        self.entries(tables).into_iter().map(table).collect()
    }
}

impl Entry<'_> {
    fn into_setting(self) -> Result<Setting> {
        let value = match self.value {
            DeValue::Array(items) => {
                let items = items.iter().map(Spanned::get_ref).map(text_of);
                items.collect::<Option<Vec<_>>>().map(|items| items.join(","))
            }
            single => text_of(single),
        };
        let key = shown(self.key);
        let value = value.ok_or_else(|| match self.value {
            DeValue::Table(_) => self.origin.refuses(format_args!(
                "{key} cannot be a table; a name with dots is quoted, as in [destinations.\"a.b\"]"
            )),
            _ => self.origin.refuses(format_args!("{key} takes text, a number, true or false")),
        })?;
        Ok(Setting { key: self.key.to_owned(), value, origin: self.origin })
    }
}

fn text_of(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Boolean(on) => Some(on.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string())
        }
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}
