//! Keys and values that remember where they were written, for errors.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

use jms_core::internal::without_passwords;
use jms_core::{Error, Result};

use super::invalid;

/// Where something was written.
#[derive(Clone)]
pub(super) enum Origin {
    File(Arc<str>),
    Line(Arc<str>, usize),
    /// An environment variable, or whatever else wins over the file.
    Override(String),
}

impl Origin {
    pub(super) fn file(path: &Path) -> Self {
        Self::File(without_passwords(&path.display().to_string()).into())
    }

    pub(super) fn at_line(&self, line: usize) -> Self {
        match self {
            Self::File(path) | Self::Line(path, _) => Self::Line(path.clone(), line),
            Self::Override(_) => self.clone(),
        }
    }

    pub(super) fn is_override(&self) -> bool {
        matches!(self, Self::Override(_))
    }

    pub(super) fn refuses(&self, problem: impl Display) -> Error {
        invalid(format!("{self}: {problem}"))
    }

    /// The error for a key that is not among `known`.
    pub(super) fn refuses_key<'a>(
        &self,
        owner: impl Display,
        key: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Error {
        self.refuses(format_args!("{owner} has no key {}; {}", shown(key), instead_of(key, known)))
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => f.write_str(path),
            Self::Line(path, line) => write!(f, "{path}, line {line}"),
            Self::Override(name) => f.write_str(name),
        }
    }
}

/// A key, and its value as a URL would have it before escaping.
#[derive(Clone)]
pub(super) struct Setting {
    pub(super) key: String,
    pub(super) value: String,
    pub(super) origin: Origin,
}

impl Setting {
    pub(super) fn switch(&self) -> Result<bool> {
        let problem = format!("{} is true or false; write one of those", self.key);
        self.value.parse().map_err(|_| self.origin.refuses(problem))
    }
}

/// A factory, a destination, or the keys above them all.
pub(super) struct Table {
    pub(super) name: String,
    pub(super) origin: Origin,
    pub(super) settings: Vec<Setting>,
    /// What overrides have taken the place of.
    pub(super) replaced: Vec<Setting>,
}

impl Table {
    pub(super) fn new(name: String, origin: Origin, settings: Vec<Setting>) -> Self {
        Self { name, origin, settings, replaced: Vec::new() }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.key == key)
    }

    pub(super) fn set(&mut self, setting: Setting) {
        self.replaced.extend(self.settings.extract_if(.., |earlier| earlier.key == setting.key));
        self.settings.push(setting);
    }
}

/// Quotes a name or a key, unless it looks like a URL that was pasted in the wrong place.
pub(super) fn shown(name: &str) -> String {
    const SHOWN_CHARS: usize = 80;
    if name.contains(['@', '=']) {
        return "(not shown, as it may hold a password)".to_owned();
    }
    format!("{:?}", without_passwords(name).chars().take(SHOWN_CHARS).collect::<String>())
}

/// The candidate that `written` is most likely a misspelling of, if any is close.
pub(super) fn nearest<'a>(
    written: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    const COMPARED_CHARS: usize = 80;
    let plain = |text: &str| {
        text.chars().take(COMPARED_CHARS).collect::<String>().to_lowercase().replace('_', "-")
    };
    let written = plain(written);
    let likeness = |other| strsim::normalized_damerau_levenshtein(&written, &plain(other));
    let scored = candidates.into_iter().map(|candidate| (likeness(candidate), candidate));
    let (best, candidate) = scored.max_by(|one, other| one.0.total_cmp(&other.0))?;
    (best >= 0.5).then_some(candidate)
}

/// The remedy for a name that is not among the candidates.
pub(super) fn instead_of<'a>(
    written: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> String {
    let candidates: Vec<_> = candidates.into_iter().collect();
    match nearest(written, candidates.iter().copied()) {
        Some(nearest) => format!("did you mean {nearest}?"),
        None if candidates.is_empty() => "add it to the file".to_owned(),
        None => format!("use one of {}", candidates.join(", ")),
    }
}
