//! Cuts a selector's text into tokens.

use super::expression::Comparison;
use super::number::Operator;
use super::numeral::Numeral;
use super::syntax_error::{Parsing, SyntaxError};
use crate::error::quoted;
use crate::identifier::{continues_identifier, starts_identifier};

const WHITESPACE: [char; 5] = [' ', '\t', '\x0C', '\n', '\r'];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Identifier,
    String,
    Number,
    Null,
    True,
    False,
    Not,
    And,
    Or,
    Between,
    Like,
    In,
    Is,
    Escape,
    Comparison(Comparison),
    Operator(Operator),
    Open,
    Close,
    Comma,
    /// Text that is no token. The parser reports it, because it knows what was expected.
    Stray,
    End,
}

const KEYWORDS: [(&str, Kind); 11] = [
    ("NULL", Kind::Null),
    ("TRUE", Kind::True),
    ("FALSE", Kind::False),
    ("NOT", Kind::Not),
    ("AND", Kind::And),
    ("OR", Kind::Or),
    ("BETWEEN", Kind::Between),
    ("LIKE", Kind::Like),
    ("IN", Kind::In),
    ("IS", Kind::Is),
    ("ESCAPE", Kind::Escape),
];

/// Longer symbols come before those that they start with.
const SYMBOLS: [(&str, Kind); 19] = [
    ("==", Kind::Stray),
    ("!=", Kind::Stray),
    ("=>", Kind::Stray),
    ("=<", Kind::Stray),
    ("&&", Kind::Stray),
    ("||", Kind::Stray),
    ("<>", Kind::Comparison(Comparison::NotEqual)),
    ("<=", Kind::Comparison(Comparison::LessOrEqual)),
    (">=", Kind::Comparison(Comparison::GreaterOrEqual)),
    ("=", Kind::Comparison(Comparison::Equal)),
    ("<", Kind::Comparison(Comparison::Less)),
    (">", Kind::Comparison(Comparison::Greater)),
    ("+", Kind::Operator(Operator::Add)),
    ("-", Kind::Operator(Operator::Subtract)),
    ("*", Kind::Operator(Operator::Multiply)),
    ("/", Kind::Operator(Operator::Divide)),
    ("(", Kind::Open),
    (")", Kind::Close),
    (",", Kind::Comma),
];

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a str,
    /// In bytes from the start of the selector.
    pub(super) offset: usize,
}

impl<'a> Token<'a> {
    /// The first token at or after `from`.
    pub(super) fn read(selector: &'a str, from: usize) -> Parsing<Self> {
        let rest = selector[from..].trim_start_matches(WHITESPACE);
        let offset = selector.len() - rest.len();
        let mut chars = rest.chars();
        let (kind, length) = match (chars.next(), chars.next()) {
            (None, _) => (Kind::End, 0),
            (Some('\''), _) => (Kind::String, string_length(rest, offset)?),
            (Some('0'..='9'), _) | (Some('.'), Some('0'..='9')) => {
                (Kind::Number, numeral_length(rest, offset)?)
            }
            (Some(first), _) if starts_identifier(first) => word(rest),
            (Some(first), _) => SYMBOLS
                .iter()
                .find(|(symbol, _)| rest.starts_with(symbol))
                .map_or((Kind::Stray, first.len_utf8()), |(symbol, kind)| (*kind, symbol.len())),
        };
        Ok(Self { kind, text: &rest[..length], offset })
    }

    pub(super) fn end(&self) -> usize {
        self.offset + self.text.len()
    }

    /// What a string token stands for.
    pub(super) fn unquoted(&self) -> String {
        let inside = self.text.strip_prefix('\'').and_then(|text| text.strip_suffix('\''));
        inside.unwrap_or_default().replace("''", "'")
    }

    /// The error for finding this token in place of `expected`.
    pub(super) fn instead_of(&self, expected: &str) -> SyntaxError {
        let found = if self.kind == Kind::End { "the end".to_owned() } else { quoted(self.text) };
        let error = SyntaxError::expected(self.offset, expected, &found);
        match self.hint() {
            Some(hint) => error.with_hint(hint),
            None => error,
        }
    }

    fn hint(&self) -> Option<&'static str> {
        Some(match self.text {
            _ if self.kind == Kind::Null => "test for an unset value with IS NULL or IS NOT NULL",
            "==" => "write `=`",
            "!=" => "write `<>`",
            "=>" => "write `>=`",
            "=<" => "write `<=`",
            "&&" | "&" => "write AND",
            "||" | "|" => "write OR",
            "!" => "write NOT",
            "\"" | "`" => "put strings in single quotes, and leave names unquoted",
            "‘" | "’" | "“" | "”" => "replace curly quotes with straight single quotes (')",
            "%" => "`%` has a meaning only inside a quoted LIKE pattern",
            "." => "a name cannot contain a dot",
            text if text.starts_with(char::is_whitespace) => "replace it with an ordinary space",
            _ => return None,
        })
    }
}

fn word(text: &str) -> (Kind, usize) {
    let word = text.split(|c| !continues_identifier(c)).next().unwrap_or(text);
    let keyword = KEYWORDS.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(word));
    (keyword.map_or(Kind::Identifier, |(_, kind)| *kind), word.len())
}

fn string_length(text: &str, offset: usize) -> Parsing<usize> {
    let mut rest = text;
    // A doubled quote reads as one quoted run that ends and another that starts.
    while let Some(inside) = rest.strip_prefix('\'') {
        let Some((_, after)) = inside.split_once('\'') else {
            let expected = "a closing quote for the string that starts here";
            return Err(SyntaxError::expected(offset, expected, "the end")
                .with_hint("inside a string, write a quote as ''"));
        };
        rest = after;
    }
    Ok(text.len() - rest.len())
}

fn numeral_length(text: &str, offset: usize) -> Parsing<usize> {
    Numeral::read(text).map(|(_, length)| length).map_err(|expected| {
        let found = text.split(|c| c != '.' && !continues_identifier(c)).next().unwrap_or(text);
        SyntaxError::expected(offset, expected, &quoted(found))
    })
}
