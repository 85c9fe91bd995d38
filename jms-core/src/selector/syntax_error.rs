//! Mistakes in a selector's text, and how their place is reported.

use crate::error::quoted;
use crate::{Error, ErrorKind};

pub(super) type Parsing<T> = Result<T, SyntaxError>;

/// Boxed, because the recursive parser holds several results in each stack frame.
pub(super) struct SyntaxError(Box<Details>);

struct Details {
    offset: usize,
    problem: String,
}

impl SyntaxError {
    /// `offset` is in bytes from the start of the selector.
    pub(super) fn new(offset: usize, problem: impl Into<String>) -> Self {
        Self(Box::new(Details { offset, problem: problem.into() }))
    }

    pub(super) fn expected(offset: usize, expected: &str, found: &str) -> Self {
        Self::new(offset, format!("expected {expected}, found {found}"))
    }

    pub(super) fn with_hint(mut self, hint: &str) -> Self {
        self.0.problem.extend(["; ", hint]);
        self
    }

    pub(super) fn located_in(self, text: &str) -> Error {
        const LINE_BREAKS: [char; 2] = ['\n', '\r'];
        let Details { offset, problem } = *self.0;
        let before = text.get(..offset).unwrap_or(text);
        let column = before.chars().rev().take_while(|c| !LINE_BREAKS.contains(c)).count() + 1;
        let place = if text.contains(LINE_BREAKS) {
            let line = before.matches(LINE_BREAKS).count() - before.matches("\r\n").count() + 1;
            format!("line {line}, column {column}")
        } else {
            format!("column {column}")
        };
        Error::new(
            ErrorKind::InvalidSelector,
            format!("the selector {} is invalid at {place}: {problem}", quoted(text)),
        )
    }
}
