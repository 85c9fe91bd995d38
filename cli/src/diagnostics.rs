//! Standard error. Everything that goes there comes through here, and loses its passwords.

use std::env;
use std::fmt::Display;
use std::io::{self, Write};

use tracing::{Level, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use crate::progress;

/// Writes a line.
pub(crate) fn say(line: impl Display) {
    // There is nowhere to report that standard error has failed.
    let _ = Redacted.write_all(format!("{line}\n").as_bytes());
}

/// Shows what the library warns of, such as a torn tail that it recovered from.
pub(crate) fn show_library_warnings() {
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(Level::WARN)
        .with_writer(|| Redacted)
        .with_target(false)
        .without_time()
        .log_internal_errors(false);
    // This fails only if there is a subscriber already.
    let _ = subscriber.finish().with(filter_fn(|event| !is_reported_anyway(event))).try_init();
}

/// The error that ends a bridge is also the command's.
fn is_reported_anyway(event: &Metadata<'_>) -> bool {
    *event.level() == Level::ERROR && event.target().starts_with("jms_api::bridge")
}

/// Standard error, for whole lines. A URL in the wrong place comes back in a usage error, so the
/// passwords of all arguments are hidden, and not only that of `--url`.
struct Redacted;

impl Write for Redacted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut text = String::from_utf8_lossy(bytes).into_owned();
        let ours = env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"JMS_"));
        for argument in env::args_os().chain(ours.map(|(_, value)| value)) {
            for (lead, password) in passwords_in(&argument.to_string_lossy()) {
                text = hide(&text, lead, password);
            }
        }
        progress::hidden_during(|| io::stderr().write_all(text.as_bytes())).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

/// Each password of a URL, with the text that leads up to it.
fn passwords_in(url: &str) -> impl Iterator<Item = (&str, &str)> {
    const PARAMETER: &str = "password=";
    let of_user = url.find("//").and_then(|start| {
        let (credentials, _host) = url[start..].rsplit_once('@')?;
        Some(credentials.split_at(credentials.find(':')? + 1))
    });
    let of_parameter =
        url.split_once(PARAMETER).and_then(|(_, rest)| Some((PARAMETER, rest.split('&').next()?)));
    of_user.into_iter().chain(of_parameter)
}

/// An error may cut what it quotes short, or escape it, so this hides as much as matches.
fn hide(text: &str, lead: &str, password: &str) -> String {
    let escaped = format!("{password:?}");
    let spellings = [password, &escaped[1..escaped.len() - 1]];
    let mut pieces = text.split(lead);
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |shown, piece| {
        let matched = spellings.map(|spelling| {
            let same = piece.chars().zip(spelling.chars()).take_while(|(one, other)| one == other);
            same.map(|(one, _)| one.len_utf8()).sum::<usize>()
        });
        format!("{shown}{lead}***{}", &piece[matched[0].max(matched[1])..])
    })
}
