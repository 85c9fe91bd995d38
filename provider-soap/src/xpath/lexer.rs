//! From text to tokens, by the rules of section 3.7 of XPath 1.0.

use super::number;
use super::syntax::{Arithmetic, Comparator};
use crate::xml::{is_name_char, is_name_start};

const MOST_QUOTED_CHARS: usize = 40;

pub(super) const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'t> {
    Number(f64),
    Literal(&'t str),
    /// A name test, in which `local` may be `*`.
    Name {
        prefix: Option<&'t str>,
        local: &'t str,
    },
    /// The name of a function or a node type, with the `(` after it.
    Call(&'t str),
    /// The name of an axis, with the `::` after it.
    Axis(&'t str),
    Or,
    And,
    Comparator(Comparator),
    Arithmetic(Arithmetic),
    Pipe,
    Slash,
    DoubleSlash,
    Dot,
    DoubleDot,
    At,
    Comma,
    OpenParenthesis,
    CloseParenthesis,
    OpenBracket,
    CloseBracket,
    End,
}

/// Each comes before those that it begins with.
const SYMBOLS: [(&str, Token<'static>); 19] = [
    ("//", Token::DoubleSlash),
    ("/", Token::Slash),
    ("..", Token::DoubleDot),
    (".", Token::Dot),
    ("@", Token::At),
    (",", Token::Comma),
    ("|", Token::Pipe),
    ("(", Token::OpenParenthesis),
    (")", Token::CloseParenthesis),
    ("[", Token::OpenBracket),
    ("]", Token::CloseBracket),
    ("+", Token::Arithmetic(Arithmetic::Add)),
    ("-", Token::Arithmetic(Arithmetic::Subtract)),
    ("=", Token::Comparator(Comparator::Equal)),
    ("!=", Token::Comparator(Comparator::NotEqual)),
    ("<=", Token::Comparator(Comparator::LessOrEqual)),
    ("<", Token::Comparator(Comparator::Less)),
    (">=", Token::Comparator(Comparator::GreaterOrEqual)),
    (">", Token::Comparator(Comparator::Greater)),
];

impl Token<'_> {
    /// After these, `*` and `div` are operators and not names.
    fn ends_operand(self) -> bool {
        matches!(self, Self::Number(_) | Self::Literal(_) | Self::Name { .. })
            || matches!(self, Self::Dot | Self::DoubleDot)
            || matches!(self, Self::CloseParenthesis | Self::CloseBracket)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Lexeme<'t> {
    pub(super) token: Token<'t>,
    pub(super) text: &'t str,
    /// In characters, from 1.
    pub(super) column: usize,
}

/// The last lexeme is `Token::End`.
pub(super) fn tokenize(mut rest: &str) -> Result<Vec<Lexeme<'_>>, String> {
    let (mut lexemes, mut column) = (Vec::<Lexeme<'_>>::new(), 1);
    loop {
        let start = rest.trim_start_matches(BLANKS);
        column += rest.len() - start.len();
        let follows_operand = lexemes.last().is_some_and(|last| last.token.ends_operand());
        let token;
        (token, rest) = split_token(start, follows_operand, column)?;
        let text = &start[..start.len() - rest.len()];
        lexemes.push(Lexeme { token, text, column });
        column += text.chars().count();
        if token == Token::End {
            return Ok(lexemes);
        }
    }
}

fn split_token(
    text: &str,
    follows_operand: bool,
    column: usize,
) -> Result<(Token<'_>, &str), String> {
    let Some(first) = text.chars().next() else { return Ok((Token::End, text)) };
    if let Some((digits, rest)) = number::split_numeral(text) {
        return Ok((Token::Number(digits.parse().unwrap_or(f64::NAN)), rest));
    }
    if matches!(first, '"' | '\'') {
        let (literal, rest) = (text[1..].split_once(first))
            .ok_or_else(|| format!("the string at column {column} has no closing {first}"))?;
        return Ok((Token::Literal(literal), rest));
    }
    if let Some((name, rest)) = split_name_or_star(text) {
        return Ok(match operator_named(name) {
            Some(operator) if follows_operand => (operator, rest),
            _ => split_named(text, name, rest),
        });
    }
    if first == '$' {
        return Err(format!("there is a variable at column {column}, but a filter has none"));
    }
    (SYMBOLS.iter().find_map(|&(symbol, token)| Some((token, text.strip_prefix(symbol)?))))
        .ok_or_else(|| format!("the character {first:?} at column {column} is not expected"))
}

fn operator_named(name: &str) -> Option<Token<'static>> {
    match name {
        "or" => Some(Token::Or),
        "and" => Some(Token::And),
        "*" => Some(Token::Arithmetic(Arithmetic::Multiply)),
        "div" => Some(Token::Arithmetic(Arithmetic::Divide)),
        "mod" => Some(Token::Arithmetic(Arithmetic::Remainder)),
        _ => None,
    }
}

/// `text` is `name` and then `rest`, which decides what the name stands for.
fn split_named<'t>(text: &'t str, name: &'t str, rest: &'t str) -> (Token<'t>, &'t str) {
    let (prefix, local, rest) = match rest.strip_prefix(':').and_then(split_name_or_star) {
        Some((local, rest)) if name != "*" => (Some(name), local, rest),
        _ => (None, name, rest),
    };
    let (whole, next) = (&text[..text.len() - rest.len()], rest.trim_start_matches(BLANKS));
    match (next.strip_prefix('('), next.strip_prefix("::")) {
        (Some(rest), _) if local != "*" => (Token::Call(whole), rest),
        (_, Some(rest)) => (Token::Axis(whole), rest),
        _ => (Token::Name { prefix, local }, rest),
    }
}

fn split_name_or_star(text: &str) -> Option<(&str, &str)> {
    if text.starts_with(is_name_start) {
        Some(text.split_at(text.find(|c| !is_name_char(c)).unwrap_or(text.len())))
    } else {
        text.starts_with('*').then(|| text.split_at(1))
    }
}

/// A piece of the expression, fit for an error message.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(MOST_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
