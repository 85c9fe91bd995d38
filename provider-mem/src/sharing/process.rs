//! Naming another process to a person.

use std::fmt;
use std::fs;

#[derive(Clone, Copy)]
pub(super) struct Process(pub(super) Option<u32>);

impl Process {
    /// Its name and its state, where the system tells them.
    fn status(self) -> Option<(String, char)> {
        let status = fs::read_to_string(format!("/proc/{}/stat", self.0?)).ok()?;
        let (name, rest) = status.split_once('(')?.1.rsplit_once(") ")?;
        Some((name.escape_debug().to_string(), rest.chars().next()?))
    }

    /// Why it gives no answer, and what to do about that.
    pub(super) fn silence(self) -> &'static str {
        match self.status() {
            Some((_, 'T' | 't')) => "is stopped; let it continue, or end it",
            _ => "does not answer, as it is stopped or overloaded; let it continue, or end it",
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0, self.status()) {
            (Some(id), Some((name, _))) => write!(f, "process {id} ({name})"),
            (Some(id), None) => write!(f, "process {id}"),
            (None, _) => f.write_str("another process"),
        }
    }
}
