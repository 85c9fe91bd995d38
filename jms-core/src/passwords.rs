//! Keeping passwords out of errors, also those of a URL that is mistyped or in the wrong place.

use std::ops::Range;

use percent_encoding::percent_decode_str;

const HIDDEN: &str = "***";
/// Where a parser may cut a password that has one of these and no escape for it.
const SEPARATORS: [char; 10] = ['?', '&', '=', '/', '#', '@', ',', ':', ';', ' '];
const QUOTES: [char; 3] = ['"', '\'', '`'];
/// How much of what comes before a password tells it from other text.
const LEAD_CHARS: usize = 8;

/// `text`, without whatever in it may be a password.
pub fn without_passwords(text: &str) -> String {
    replaced(text, [after_user(text), of_parameter(text)].into_iter().flatten().collect())
}

/// The passwords in some input, to be hidden from errors that may quote any part of it.
#[derive(Clone, Default)]
pub struct Passwords {
    /// Each with the text that leads up to it.
    whole: Vec<(String, String)>,
    pieces: Vec<String>,
}

opaque_debug!(Passwords);

impl Passwords {
    /// Finds those in each text.
    pub fn of(texts: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut found = Self::default();
        texts.into_iter().for_each(|text| found.add(text.as_ref()));
        found
    }

    fn add(&mut self, text: &str) {
        let (of_user, of_parameter) = (after_user(text), of_parameter(text));
        for span in [&of_user, &of_parameter].into_iter().flatten() {
            let before = text[..span.start].char_indices().rev().take(LEAD_CHARS);
            // A flag's `=` is not quoted with its value.
            let lead = before.enumerate().take_while(|(n, (_, c))| *n == 0 || *c != '=').last();
            let lead = &text[lead.map_or(span.start, |(_, (at, _))| at)..span.start];
            self.whole.extend(spellings(lead).into_iter().zip(spellings(&text[span.clone()])));
        }
        of_user.into_iter().for_each(|span| self.add_pieces(&text[span]));
        // What follows an `&` in a password is taken for a parameter's name.
        for (index, pair) in text[of_parameter.unwrap_or_default()].split('&').enumerate() {
            self.add_pieces(pair.split_once('=').filter(|_| index > 0).map_or(pair, |one| one.0));
        }
        // A blank in a password splits its URL in two.
        if let Some((start, _)) = text.rsplit_once('@').filter(|(start, _)| !start.contains(':')) {
            self.add_pieces(start);
        }
    }

    fn add_pieces(&mut self, password: &str) {
        let pieces = password.split(SEPARATORS).chain([password]).filter(|one| !one.is_empty());
        self.pieces.extend(pieces.flat_map(spellings));
    }

    /// `error`, without them. An error may cut what it quotes short, so this hides as much of a
    /// password as follows its lead, and any piece of one that stands in quotes.
    pub fn hide(&self, error: &str) -> String {
        let mut spans = Vec::new();
        for (lead, password) in &self.whole {
            for start in error.match_indices(lead.as_str()).map(|(at, _)| at + lead.len()) {
                let same = error[start..].chars().zip(password.chars()).take_while(|(a, b)| a == b);
                spans.push(start..start + same.map(|(c, _)| c.len_utf8()).sum::<usize>());
            }
        }
        for start in error.match_indices(QUOTES).map(|(at, _)| at + 1) {
            let stands_there = |piece: &&String| {
                let rest = error[start..].strip_prefix(piece.as_str());
                rest.is_some_and(|rest| rest.starts_with(QUOTES) || rest.starts_with(SEPARATORS))
            };
            spans.extend(self.pieces.iter().filter(stands_there).map(|p| start..start + p.len()));
        }
        replaced(error, spans)
    }
}

/// As it was typed, as an error escapes it, and as a URL's reader decodes it.
fn spellings(text: &str) -> [String; 3] {
    let escaped = |text: &str| {
        let quoted = format!("{text:?}");
        quoted[1..quoted.len() - 1].to_owned()
    };
    [text.to_owned(), escaped(text), escaped(&percent_decode_str(text).decode_utf8_lossy())]
}

fn replaced(text: &str, mut spans: Vec<Range<usize>>) -> String {
    spans.retain(|span| !span.is_empty());
    spans.sort_unstable_by_key(|span| span.start);
    let (mut shown, mut end) = (String::new(), None);
    for span in spans {
        if end.is_none_or(|end| span.start > end) {
            shown += &text[end.unwrap_or(0)..span.start];
            shown += HIDDEN;
        }
        end = end.max(Some(span.end));
    }
    shown + &text[end.unwrap_or(0)..]
}

/// The password of `SCHEME://USER:PASSWORD@HOST`, of which any other part may be missing.
fn after_user(text: &str) -> Option<Range<usize>> {
    let user = text.find(":/").map_or(0, |at| at + 1);
    let colon_before = |end: usize| Some(user + text.get(user..end)?.find(':')? + 1);
    if let Some(end) = text.rfind('@') {
        let start = colon_before(end).or_else(|| Some(text[..end].find(':')? + 1))?;
        return Some(start..end);
    }
    // With no `@`, whatever is in the place of a port and is no number.
    let end = user + text[user..].find('?').unwrap_or(text.len() - user);
    let start = colon_before(end).filter(|start| user > 0 && !text[..*start].contains('['))?;
    let port = text[start..end].split([',', '/']).next()?;
    (!port.bytes().all(|byte| byte.is_ascii_digit())).then_some(start..end)
}

/// All from the value of the first parameter that is named like a password or a key, since that may
/// have an `&` in it.
fn of_parameter(text: &str) -> Option<Range<usize>> {
    let names_a_secret = |at: &usize| {
        let is_in_name = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_');
        let name = text[..*at].rsplit(|c| !is_in_name(c)).next().unwrap_or_default().to_lowercase();
        let words = ["pas", "pw", "sword", "secret", "token"];
        (name == "key" || words.iter().any(|word| name.contains(word))) && !name.ends_with("file")
    };
    let start = text.match_indices('=').map(|(at, _)| at).find(names_a_secret)? + 1;
    Some(start..text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_found_however_its_url_is_mistyped() {
        for (text, shown) in [
            ("amqp://me:s3cret@host:5672", "amqp://me:***@host:5672"),
            ("amqp:/me:s3cret@host", "amqp:/me:***@host"),
            ("amqp//me:s3cret@host", "amqp//me:***@host"),
            ("amqp:me:s3cret@host", "amqp:***@host"),
            ("me:/s3@cr?et@host", "me:***@host"),
            ("amqp://me;s3cret@host", "amqp:***@host"),
            ("amqp://me:s3cret", "amqp://me:***"),
            ("soap://host?user=me;Pasword=s3cret&a=b", "soap://host?user=me;Pasword=***"),
        ] {
            assert_eq!(without_passwords(text), shown);
        }
        for text in ["amqp://a:1,b:2/v", "soap://[::1]:80", "queue:a", "x:?password-file=p", "a@b"]
        {
            assert_eq!(without_passwords(text), text);
        }
    }

    #[test]
    fn what_an_error_quotes_of_any_of_them_is_hidden() {
        let passwords = Passwords::of([
            "soap://me:first@a",
            "--to=soap://me:fi\"nal@b",
            "soap://c?password=x&tail=y",
        ]);
        for (error, shown) in [
            (
                "'soap://me:fi\"nal@b' and soap://me:first@a",
                "'soap://me:***@b' and soap://me:***@a",
            ),
            (r#""soap://me:fi\"n"…"#, r#""soap://me:***"…"#),
            (r#"no parameter "tail"; first try"#, r#"no parameter "***"; first try"#),
        ] {
            assert_eq!(passwords.hide(error), shown);
        }
    }
}
