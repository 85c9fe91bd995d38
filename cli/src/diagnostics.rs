//! Standard error. Everything that goes there comes through here, and loses its passwords.

use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;

use jms_api::console::AUDIT_TARGET;
use jms_core::internal::Passwords;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use crate::progress;

/// Writes a line.
pub(crate) fn say(line: impl Display) {
    // There is nowhere to report that standard error has failed.
    let _ = Redacted.write_all(format!("{line}\n").as_bytes());
}

/// Shows what the library warns of, such as a torn tail that it recovered from, and what the users of a
/// console do.
pub(crate) fn show_library_warnings(is_server: bool) {
    let level = if is_server { Level::INFO } else { Level::WARN };
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(|| Redacted)
        .with_target(false)
        .with_ansi(false)
        .log_internal_errors(false);
    let shown = filter_fn(is_shown).with_max_level_hint(level);
    // This fails only if there is a subscriber already.
    let _ = match is_server {
        true => subscriber.finish().with(shown).try_init(),
        false => subscriber.without_time().finish().with(shown).try_init(),
    };
}

fn is_shown(event: &Metadata<'_>) -> bool {
    event.target() == AUDIT_TARGET || *event.level() <= Level::WARN && !is_reported_anyway(event)
}

/// The error that ends a bridge is also the command's.
fn is_reported_anyway(event: &Metadata<'_>) -> bool {
    *event.level() == Level::ERROR && event.target().starts_with("jms_api::bridge")
}

/// A count of messages, in words.
pub(crate) fn messages(count: u64) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}

/// A URL in the wrong place comes back in a usage error, so the passwords of all arguments are
/// hidden, and not only that of `--url`.
static PASSWORDS: LazyLock<Passwords> = LazyLock::new(|| {
    let ours = env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"JMS_"));
    let given = env::args_os().skip(1).chain(ours.map(|(_, value)| value));
    Passwords::of(given.map(|text| text.to_string_lossy().into_owned()))
});

/// Standard error, for whole lines.
struct Redacted;

impl Write for Redacted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = PASSWORDS.hide(&String::from_utf8_lossy(bytes));
        progress::hidden_during(|| io::stderr().write_all(text.as_bytes())).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
