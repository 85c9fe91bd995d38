//! Numeric literals, in Java's notation.

use super::number::Number;
use crate::identifier::{continues_identifier, is_reserved_word};

const INTEGER_IN_RANGE: &str = "an integer that fits 64 bits";

/// What a faulty literal should have been.
pub(super) type Expected = &'static str;

/// A literal before its sign is known: the lowest int and long are in range only after a minus.
#[derive(Clone, Copy)]
pub(super) enum Numeral {
    Integer { magnitude: u64, is_decimal: bool, is_long: bool },
    Floating(Number),
}

impl Numeral {
    /// Reads the literal at the start of `text`, and returns its length in bytes too.
    pub(super) fn read(text: &str) -> Result<(Self, usize), Expected> {
        let (numeral, rest) = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
            Some(rest) => match split_digits(rest, 16) {
                ("", _) => return Err("hexadecimal digits after `0x`"),
                (digits, rest) => integer(digits, 16, rest)?,
            },
            None => decimal_or_octal(text)?,
        };
        let touching = rest.split(|c| !continues_identifier(c)).next().unwrap_or_default();
        if rest.starts_with('.') || !(touching.is_empty() || is_reserved_word(touching)) {
            return Err("a number such as 12, 12L, 0xFF, 1.5, 1.5f or 2e-3");
        }
        Ok((numeral, text.len() - rest.len()))
    }

    pub(super) fn value(self, after_minus: bool) -> Result<Number, Expected> {
        match self {
            Self::Floating(number) => Ok(if after_minus { number.negated() } else { number }),
            Self::Integer { magnitude, is_decimal, is_long } => {
                let exact = i128::from(magnitude) * if after_minus { -1 } else { 1 };
                match (i32::try_from(exact), i64::try_from(exact)) {
                    (Ok(int), _) if !is_long => Ok(Number::Int(int)),
                    (_, Ok(long)) => Ok(Number::Long(long)),
                    _ if is_decimal => Err(INTEGER_IN_RANGE),
                    // Hexadecimal and octal digits spell a bit pattern, sign bit included.
                    _ => Ok(Number::Long(exact as i64)),
                }
            }
        }
    }
}

fn split_digits(text: &str, radix: u32) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_digit(radix)).unwrap_or(text.len()))
}

fn decimal_or_octal(text: &str) -> Result<(Numeral, &str), Expected> {
    let (whole, mut rest) = split_digits(text, 10);
    if let Some(fraction) = rest.strip_prefix('.') {
        rest = split_digits(fraction, 10).1;
    }
    let significand = &text[..text.len() - rest.len()];
    if let Some(exponent) = rest.strip_prefix(['e', 'E']) {
        match split_digits(exponent.strip_prefix(['+', '-']).unwrap_or(exponent), 10) {
            ("", _) => return Err("digits in the exponent"),
            (_, after) => rest = after,
        }
    }
    let unsuffixed = &text[..text.len() - rest.len()];

    let (number, rest, in_range) = if let Some(rest) = rest.strip_prefix(['f', 'F']) {
        (unsuffixed.parse().map(Number::Float), rest, "a number in the range of a float")
    } else if unsuffixed != whole || rest.starts_with(['d', 'D']) {
        let rest = rest.strip_prefix(['d', 'D']).unwrap_or(rest);
        (unsuffixed.parse().map(Number::Double), rest, "a number in the range of a double")
    } else if whole.len() == 1 || !whole.starts_with('0') {
        return integer(whole, 10, rest);
    } else if whole.contains(['8', '9']) {
        return Err("octal digits (0 to 7) after a leading zero");
    } else {
        return integer(whole, 8, rest);
    };
    let number = number.map_err(|_| in_range)?;
    let underflows = number.to_double() == 0.0 && significand.contains(|c| matches!(c, '1'..='9'));
    if underflows || number.to_double().is_infinite() {
        return Err(in_range);
    }
    Ok((Numeral::Floating(number), rest))
}

fn integer<'a>(digits: &str, radix: u32, rest: &'a str) -> Result<(Numeral, &'a str), Expected> {
    let magnitude = u64::from_str_radix(digits, radix).map_err(|_| INTEGER_IN_RANGE)?;
    let after_suffix = rest.strip_prefix(['l', 'L']);
    let is_long = after_suffix.is_some();
    let numeral = Numeral::Integer { magnitude, is_decimal: radix == 10, is_long };
    Ok((numeral, after_suffix.unwrap_or(rest)))
}
