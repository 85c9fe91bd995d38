//! The file of permissions: what each user may do with which destinations.

use std::collections::HashMap;
use std::fmt;

use jms_core::property_names::DEAD_LETTER_ORIGIN;
use jms_core::{Destination, Result};
use serde::Deserialize;

use crate::files::{NamedFile, lines};
use crate::invalid;

/// The most levels that `>` stands for in a redrive, under a pattern such as `*.in.>`.
const DEEPEST_TAIL: usize = 8;

/// Something that a user can be granted for a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// To send to it, now or later.
    Send,
    /// To consume from it.
    Receive,
    /// To browse it, and to see its statistics.
    View,
    /// To pause, purge or delete it, or take its messages elsewhere.
    Manage,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Send => "send to",
            Self::Receive => "receive from",
            Self::View => "view",
            Self::Manage => "manage",
        })
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Destination);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        let pattern: Destination = text.trim().parse().map_err(|error| format!("{error}"))?;
        let levels = || pattern.name().split('.');
        if pattern.is_temporary() {
            Err("a temporary destination needs no permission; leave it out".into())
        } else if levels().any(|level| level.len() > 1 && level.contains(['*', '>']))
            || levels().rev().skip(1).any(|level| level == ">")
        {
            Err(format!(
                "{text:?} is no pattern; * stands for a whole level, and > only for the last"
            ))
        } else {
            Ok(Self(pattern))
        }
    }
}

/// One user's table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Grants {
    send: Vec<Pattern>,
    receive: Vec<Pattern>,
    view: Vec<Pattern>,
    manage: Vec<Pattern>,
}

impl Grants {
    pub(super) fn allow(&self, right: Right, destination: &Destination) -> bool {
        let patterns = match right {
            Right::Send => &self.send,
            Right::Receive => &self.receive,
            Right::View => &self.view,
            Right::Manage => &self.manage,
        };
        patterns.iter().any(|Pattern(pattern)| pattern.covers(destination))
    }

    /// A selector for dead letters that came from where the user may send.
    pub(super) fn selector_of_origins(&self) -> String {
        let each = self.send.iter().flat_map(|Pattern(pattern)| origin_fits(pattern));
        each.fold("FALSE".to_owned(), |all, one| format!("{all} OR ({one})"))
    }
}

/// `LIKE` cannot say "one level", but it can count the levels. So a pattern that has a name between a
/// `*` and a `>` needs a condition for each count, up to [`DEEPEST_TAIL`].
fn origin_fits(pattern: &Destination) -> Vec<String> {
    let levels: Vec<_> = pattern.name().split('.').collect();
    let is_wild = |level: &&&str| matches!(**level, "*" | ">");
    let spelled = levels.iter().map(|level| match *level {
        "*" | ">" => "%".to_owned(),
        name => name.replace('!', "!!").replace('%', "!%").replace('_', "!_").replace('\'', "''"),
    });
    let (kind, spelled) =
        (if pattern.is_queue() { "queue" } else { "topic" }, spelled.collect::<Vec<_>>().join("."));
    let like = |more| {
        format!("{DEAD_LETTER_ORIGIN} LIKE '{kind}:{spelled}{}' ESCAPE '!'", ".%".repeat(more))
    };
    let exactly = |more| {
        let too_deep = "%.".repeat(levels.len() + more);
        format!("{} AND {DEAD_LETTER_ORIGIN} NOT LIKE '{too_deep}%'", like(more))
    };
    if levels.last() != Some(&">") {
        vec![exactly(0)]
    } else if levels.iter().skip_while(|level| !is_wild(level)).all(|level| is_wild(&level)) {
        vec![like(0)]
    } else {
        (0..DEEPEST_TAIL).map(exactly).collect()
    }
}

/// This blocks. An error never quotes a line, since this may be the file of users by mistake.
pub(super) fn permissions_in(file: &NamedFile) -> Result<HashMap<String, Grants>> {
    let text = lines(&file.read_text()?).collect::<Vec<_>>().join("\n");
    toml::from_str(&text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = 1 + before.iter().filter(|byte| **byte == b'\n').count();
        invalid(format!(
            "{file}, line {line}: {}; give each user a table such as [\"ann\"], with lists such as \
             send = [\"queue:orders.*\"]",
            error.message()
        ))
    })
}
