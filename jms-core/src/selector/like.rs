//! LIKE patterns.
//!
//! A pattern is cut at each `%` into runs, each of which matches a fixed number of characters.
//! The earliest place for one run leaves the most room for the next, so no choice is ever undone.

use std::mem;

use super::gapped::{Gapped, Prefixes};

#[derive(PartialEq)]
pub(super) struct Pattern {
    /// The run before the first `%`, or the whole pattern if it has none.
    head: Run,
    /// The runs between two `%`, which have to be searched for.
    middle: Vec<Sought>,
    /// The run after the last `%`, which must end where the text does.
    tail: Option<Run>,
}

/// Literal texts with `_` between them.
#[derive(Default, PartialEq)]
struct Run(Vec<Piece>);

/// Any `skipped` characters, and then `literal`.
#[derive(PartialEq)]
struct Piece {
    skipped: usize,
    literal: String,
}

/// A run whose first and last `_` are counted apart from what lies between them.
#[derive(PartialEq)]
struct Sought {
    before: usize,
    core: Core,
    after: usize,
}

#[derive(PartialEq)]
enum Core {
    Literal(String),
    Gapped(Box<Gapped>),
}

/// How far a match has come, so that it can be set aside and taken up again.
#[derive(Default)]
pub(super) struct Progress {
    /// The middle runs that have been found.
    found: usize,
    /// The bytes that are left of the text between head and tail, once the search has begun.
    bytes_left: Option<usize>,
    prefixes: Prefixes,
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
        let mut runs = runs.into_iter();
        Some(match runs.next() {
            Some(head) => Self { head, middle: runs.map(Sought::new).collect(), tail: Some(run) },
            None => Self { head: run, middle: Vec::new(), tail: None },
        })
    }

    /// The most work that a match takes apart from its searches.
    pub(super) fn walk(&self) -> usize {
        const RUN_WORK: usize = 16;
        let ends = self.head.0.iter().chain(self.tail.iter().flat_map(|tail| &tail.0));
        let middle = self.middle.iter().map(|run| match &run.core {
            Core::Literal(literal) => RUN_WORK + run.before + literal.len() + run.after,
            Core::Gapped(_) => RUN_WORK + run.before + run.after,
        });
        ends.map(|piece| 1 + piece.skipped + piece.literal.len()).chain(middle).sum()
    }

    /// The most work that a match takes for each byte of the text.
    pub(super) fn work_per_byte(&self) -> usize {
        let each = self.middle.iter().map(|run| match &run.core {
            Core::Literal(_) => 1,
            Core::Gapped(gapped) => gapped.work_per_char(),
        });
        each.max().unwrap_or(0)
    }

    /// Takes what it does from `work`, and gives `None` if that ran out. It can overdraw by one
    /// pass over the text.
    pub(super) fn matches(
        &self,
        text: &str,
        progress: &mut Progress,
        work: &mut usize,
    ) -> Option<bool> {
        let Some(rest) = strip_start(&self.head.0, text) else { return Some(false) };
        let Some(tail) = &self.tail else { return Some(rest.is_empty()) };
        let Some(mut rest) = strip_end(&tail.0, rest) else { return Some(false) };
        let mut is_resumed = progress.bytes_left.is_some();
        if let Some(left) = progress.bytes_left {
            rest = rest.get(rest.len().saturating_sub(left)..).unwrap_or_default();
        }
        for run in self.middle.iter().skip(progress.found) {
            let before = if mem::take(&mut is_resumed) { 0 } else { run.before };
            let Some(mut unread) = skip(before, rest) else { return Some(false) };
            let is_found = match &run.core {
                Core::Literal(literal) => {
                    let after = unread.split_once(literal.as_str()).map(|(_, after)| after);
                    *work = work.saturating_sub(unread.len() - after.map_or(0, str::len));
                    after.inspect(|after| unread = after).is_some()
                }
                Core::Gapped(gapped) => {
                    let outcome = gapped.find(&mut unread, &mut progress.prefixes, work);
                    progress.bytes_left = Some(unread.len());
                    outcome?
                }
            };
            match skip(run.after, unread).filter(|_| is_found) {
                Some(after) => (rest, progress.found) = (after, progress.found + 1),
                None => return Some(false),
            }
        }
        Some(true)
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

impl Sought {
    fn new(Run(mut pieces): Run) -> Self {
        let after = pieces.pop_if(|last| last.literal.is_empty()).map_or(0, |last| last.skipped);
        let before = pieces.first_mut().map_or(0, |first| mem::take(&mut first.skipped));
        let core = if pieces.len() > 1 {
            let places = pieces.iter().flat_map(|piece| {
                std::iter::repeat_n(None, piece.skipped).chain(piece.literal.chars().map(Some))
            });
            Core::Gapped(Box::new(Gapped::new(places)))
        } else {
            Core::Literal(pieces.pop().map(|piece| piece.literal).unwrap_or_default())
        };
        Self { before, core, after }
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
