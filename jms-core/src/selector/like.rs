//! LIKE patterns.
//!
//! A pattern is cut at each `%` into runs, each of which matches a fixed number of characters.
//! The earliest place for one run leaves the most room for the next, so no choice is ever undone.

use std::mem;

pub(super) struct Pattern {
    /// The run before the first `%`, or the whole pattern if it has none.
    head: Run,
    /// The run after each `%`. The last must end where the text does.
    after_wildcards: Vec<Run>,
}

/// Literal texts with `_` between them.
#[derive(Default)]
struct Run(Vec<Piece>);

/// Any `skipped` characters, and then `literal`.
struct Piece {
    skipped: usize,
    literal: String,
}

impl Pattern {
    /// `None` if the escape character is followed by anything but a wildcard or itself.
    pub(super) fn new(pattern: &str, escape: Option<char>) -> Option<Self> {
        let mut runs = Vec::new();
        let mut run = Run::default();
        let mut chars = pattern.chars();
        while let Some(c) = chars.next() {
            match c {
                _ if Some(c) == escape => {
                    run.push_literal(chars.next().filter(|next| [c, '%', '_'].contains(next))?);
                }
                '%' if run.0.is_empty() && !runs.is_empty() => {}
                '%' => runs.push(mem::take(&mut run)),
                '_' => run.push_any(),
                _ => run.push_literal(c),
            }
        }
        runs.push(run);
        Some(Self { head: runs.remove(0), after_wildcards: runs })
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        let Some(rest) = strip_start(&self.head.0, text) else { return false };
        let Some((tail, middle)) = self.after_wildcards.split_last() else {
            return rest.is_empty();
        };
        let Some(rest) = strip_end(&tail.0, rest) else { return false };
        middle.iter().try_fold(rest, |rest, run| strip_through_first(&run.0, rest)).is_some()
    }
}

impl Run {
    fn push_literal(&mut self, c: char) {
        match self.0.last_mut() {
            Some(piece) => piece.literal.push(c),
            None => self.0.push(Piece { skipped: 0, literal: c.into() }),
        }
    }

    fn push_any(&mut self) {
        match self.0.last_mut() {
            Some(piece) if piece.literal.is_empty() => piece.skipped += 1,
            _ => self.0.push(Piece { skipped: 1, literal: String::new() }),
        }
    }
}

fn skip(count: usize, text: &str) -> Option<&str> {
    let mut chars = text.chars();
    if let Some(last) = count.checked_sub(1) {
        chars.nth(last)?;
    }
    Some(chars.as_str())
}

fn strip_start<'a>(pieces: &[Piece], text: &'a str) -> Option<&'a str> {
    pieces.iter().try_fold(text, |text, piece| {
        skip(piece.skipped, text)?.strip_prefix(piece.literal.as_str())
    })
}

fn strip_end<'a>(pieces: &[Piece], text: &'a str) -> Option<&'a str> {
    pieces.iter().try_rfold(text, |text, piece| {
        let mut chars = text.strip_suffix(piece.literal.as_str())?.chars();
        if let Some(last) = piece.skipped.checked_sub(1) {
            chars.nth_back(last)?;
        }
        Some(chars.as_str())
    })
}

/// What follows the earliest match. Linear in the text unless `_` stands between two literals.
fn strip_through_first<'a>(pieces: &[Piece], text: &'a str) -> Option<&'a str> {
    let Some((first, others)) = pieces.split_first() else { return Some(text) };
    let mut text = skip(first.skipped, text)?;
    loop {
        let found = &text[text.find(first.literal.as_str())?..];
        match strip_start(others, &found[first.literal.len()..]) {
            Some(rest) => return Some(rest),
            // Only `_` followed, so the text ran out, and a later start has less of it.
            None if others.iter().all(|piece| piece.literal.is_empty()) => return None,
            None => text = skip(1, found)?,
        }
    }
}
