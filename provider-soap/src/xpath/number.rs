//! Numbers: their syntax, their text and their arithmetic.

use std::borrow::Cow;

use super::budget::{Budget, Metered};
use super::lexer::BLANKS;
use super::syntax::Arithmetic;

/// Longer numerals may need arithmetic on big decimals to be rounded correctly.
const MOST_QUICK_DIGITS: usize = 19;
const UNITS_PER_SLOW_DIGIT: usize = 2;
/// Up to here, the shortest digits that name a whole number are all of its digits.
const MOST_EXACT_INTEGER: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
const UNITS_PER_FORMATTED_INTEGER: usize = 2;
/// The search for the shortest digits may fall back on big integers, which grow with the exponent.
const UNITS_PER_FORMATTED_FRACTION: usize = 32;
const FORMATTED_BITS_PER_UNIT: usize = 8;
/// A remainder is found by long division, across the distance between the exponents.
const DIVIDED_BITS_PER_UNIT: usize = 8;

/// Splits off a leading `12`, `12.`, `12.5` or `.5`. XPath has no exponents.
pub(super) fn split_numeral(text: &str) -> Option<(&str, &str)> {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    let whole = digits(text);
    let fraction = text[whole..].strip_prefix('.').map(digits);
    let length = whole + fraction.map_or(0, |fraction| 1 + fraction);
    (whole + fraction.unwrap_or(0) > 0).then(|| text.split_at(length))
}

/// What is not a number is NaN.
pub(super) fn parse(text: &str, budget: &Budget) -> Metered<f64> {
    budget.charge_scan(text)?;
    let text = text.trim_matches(BLANKS);
    let Some((numeral, "")) = split_numeral(text.strip_prefix('-').unwrap_or(text)) else {
        return Ok(f64::NAN);
    };
    if numeral.len() > MOST_QUICK_DIGITS {
        budget.charge(numeral.len().saturating_mul(UNITS_PER_SLOW_DIGIT))?;
    }
    Ok(text.parse().unwrap_or(f64::NAN))
}

/// The fewest digits that tell the number from all others, and never an exponent.
pub(super) fn format(number: f64, budget: &Budget) -> Metered<Cow<'static, str>> {
    Ok(if number.is_nan() {
        Cow::Borrowed("NaN")
    } else if number.is_infinite() {
        Cow::Borrowed(if number > 0.0 { "Infinity" } else { "-Infinity" })
    } else if number.fract() == 0.0 && number.abs() <= MOST_EXACT_INTEGER {
        budget.charge(UNITS_PER_FORMATTED_INTEGER)?;
        Cow::Owned((number as i64).to_string())
    } else {
        let bits = exponent(number).abs_diff(exponent(1.0));
        budget.charge(UNITS_PER_FORMATTED_FRACTION + bits / FORMATTED_BITS_PER_UNIT)?;
        Cow::Owned(number.to_string())
    })
}

pub(super) fn calculate(
    left: f64,
    operator: Arithmetic,
    right: f64,
    budget: &Budget,
) -> Metered<f64> {
    Ok(match operator {
        Arithmetic::Add => left + right,
        Arithmetic::Subtract => left - right,
        Arithmetic::Multiply => left * right,
        Arithmetic::Divide => left / right,
        Arithmetic::Remainder => {
            budget
                .charge(exponent(left).saturating_sub(exponent(right)) / DIVIDED_BITS_PER_UNIT)?;
            left % right
        }
    })
}

/// A half goes up, and a zero keeps the sign. Adding 0.5 first would itself round.
pub(super) fn round(number: f64) -> f64 {
    let floor = number.floor();
    (if number - floor >= 0.5 { floor + 1.0 } else { floor }).copysign(number)
}

/// The binary exponent, with its bias.
fn exponent(number: f64) -> usize {
    (number.abs().to_bits() >> (f64::MANTISSA_DIGITS - 1)) as usize
}
