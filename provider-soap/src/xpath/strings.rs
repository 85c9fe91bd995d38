//! The work of the string functions. XPath counts characters, not bytes.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use memchr::memmem;

use super::budget::{Budget, Metered};
use super::lexer::BLANKS;
use super::number::round;

/// To prepare a search or a table, however short the strings are.
const UNITS_PER_SETUP: usize = 4;

/// Where `needle` first is, in linear time.
pub(super) fn find(text: &str, needle: &str, budget: &Budget) -> Metered<Option<Range<usize>>> {
    if needle.len() > text.len() {
        return Ok(None);
    }
    // A needle is read several times over before the search begins.
    budget.charge(UNITS_PER_SETUP + needle.len() / 2)?;
    budget.charge_scan(text)?;
    Ok(memmem::find(text.as_bytes(), needle.as_bytes()).map(|at| at..at + needle.len()))
}

/// `range` must be on character boundaries.
pub(super) fn slice(text: Cow<'_, str>, range: Range<usize>) -> Cow<'_, str> {
    match text {
        Cow::Borrowed(text) => Cow::Borrowed(&text[range]),
        Cow::Owned(text) => Cow::Owned(text[range].to_owned()),
    }
}

pub(super) fn substring<'a>(
    text: Cow<'a, str>,
    start: f64,
    length: Option<f64>,
    budget: &Budget,
) -> Metered<Cow<'a, str>> {
    let start = round(start);
    let end = length.map_or(f64::INFINITY, |length| start + round(length));
    if start.is_nan() || end.is_nan() || end <= start {
        return Ok(Cow::Borrowed(""));
    }
    budget.charge_scan(&text)?;
    // The casts saturate, which deals with negative and infinite positions.
    let (skipped, through) = ((start - 1.0) as usize, (end - 1.0) as usize);
    let from = offset(&text, skipped);
    let until = from + offset(&text[from..], through - skipped);
    Ok(slice(text, from..until))
}

/// The length in bytes of the first `characters`, or of all if there are fewer.
fn offset(text: &str, characters: usize) -> usize {
    let mut rest = text.chars();
    if let Some(last) = characters.checked_sub(1) {
        rest.nth(last);
    }
    text.len() - rest.as_str().len()
}

pub(super) fn normalize_space(text: &str, budget: &Budget) -> Metered<String> {
    budget.charge_scan(text)?;
    let mut normal = String::with_capacity(text.len());
    for word in text.split(BLANKS).filter(|word| !word.is_empty()) {
        if !normal.is_empty() {
            normal.push(' ');
        }
        budget.append(&mut normal, word)?;
    }
    Ok(normal)
}

pub(super) fn translate(text: &str, from: &str, to: &str, budget: &Budget) -> Metered<String> {
    budget.charge(UNITS_PER_SETUP + from.len())?;
    budget.charge_scan(text)?;
    // The outer `None` leaves a character as it is, and the inner one removes it.
    let (mut ascii, mut others) = ([None; 128], HashMap::new());
    let mut replacements = to.chars();
    for original in from.chars() {
        let replacement = replacements.next();
        if let Some(entry) = ascii.get_mut(original as usize) {
            entry.get_or_insert(replacement);
        } else {
            others.entry(original).or_insert(replacement);
        }
    }
    let mut translated = String::with_capacity(text.len());
    for original in text.chars() {
        let entry = match ascii.get(original as usize) {
            Some(&entry) => entry,
            None => {
                budget.charge(original.len_utf8() / 2)?;
                others.get(&original).copied()
            }
        };
        if let Some(replacement) = entry.unwrap_or(Some(original)) {
            translated.push(replacement);
        }
    }
    Ok(translated)
}

/// Whether `language` is `wanted`, or `wanted` with a suffix that begins with a hyphen.
pub(super) fn is_language(language: &str, wanted: &str, budget: &Budget) -> Metered<bool> {
    let Some((head, suffix)) = language.split_at_checked(wanted.len()) else { return Ok(false) };
    budget.charge_scan(head)?;
    Ok(head.eq_ignore_ascii_case(wanted) && (suffix.is_empty() || suffix.starts_with('-')))
}
