//! The parts of a selector that a hash table can answer, and the keys that they are filed under.
//!
//! Equality of numbers is not transitive under promotion: two longs can differ and both equal one
//! float. So a value has one key, and a literal is filed under the key of every value equal to it.

use std::sync::Arc;

use super::expression::{Comparison, Expression};
use super::field::Field;
use super::number::{EXACT_IN_FLOAT, Number};

/// Integers of smaller magnitude convert to double without rounding.
const EXACT_IN_DOUBLE: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Scalar(Scalar),
    String(Arc<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Scalar {
    Boolean(bool),
    Integer(i64),
    FloatBits(u32),
    DoubleBits(u64),
}

impl Scalar {
    pub(super) fn of(value: Number) -> Self {
        let double = value.to_double();
        match value {
            Number::Int(int) => Self::Integer(int.into()),
            Number::Long(long) => Self::Integer(long),
            // Small whole numbers, -0.0 among them, behave alike in every type and share a key.
            _ if double.fract() == 0.0 && double.abs() < EXACT_IN_FLOAT => {
                Self::Integer(double as i64)
            }
            Number::Float(float) => Self::FloatBits(float.to_bits()),
            Number::Double(_) => Self::DoubleBits(double.to_bits()),
        }
    }
}

/// A condition that is true exactly when the field's value has one of the keys.
pub(super) struct Term<'a> {
    pub(super) field: &'a Field,
    /// Each key once.
    pub(super) keys: Vec<Key>,
}

impl<'a> Term<'a> {
    pub(super) fn of(condition: &'a Expression) -> Option<Self> {
        let mut keys = Vec::new();
        let field = collect_keys(condition, &mut keys)?;
        keys.sort_unstable();
        keys.dedup();
        Some(Self { field, keys })
    }

    /// Adds the terms of a top-level AND, each of which a selected message must satisfy.
    pub(super) fn collect_required(condition: &'a Expression, terms: &mut Vec<Self>) {
        match condition {
            Expression::And(parts) => {
                for part in parts {
                    Self::collect_required(part, terms);
                }
            }
            other => terms.extend(Self::of(other)),
        }
    }
}

fn collect_keys<'a>(condition: &'a Expression, keys: &mut Vec<Key>) -> Option<&'a Field> {
    match condition {
        Expression::Field(field) => {
            keys.push(Key::Scalar(Scalar::Boolean(true)));
            Some(field)
        }
        Expression::Compare { comparison: Comparison::Equal, sides } => match &**sides {
            [Expression::Field(field), literal] | [literal, Expression::Field(field)] => {
                collect_literal_keys(literal, keys).map(|()| field)
            }
            _ => None,
        },
        Expression::In { negated: false, field, sorted_strings } => {
            keys.extend(sorted_strings.iter().cloned().map(Key::String));
            Some(field)
        }
        Expression::Or(alternatives) => {
            let (first, others) = alternatives.split_first()?;
            let field = collect_keys(first, keys)?;
            others.iter().all(|other| collect_keys(other, keys) == Some(field)).then_some(field)
        }
        _ => None,
    }
}

fn collect_literal_keys(literal: &Expression, keys: &mut Vec<Key>) -> Option<()> {
    match literal {
        Expression::Boolean(value) => keys.push(Key::Scalar(Scalar::Boolean(*value))),
        Expression::String(text) => keys.push(Key::String(text.clone())),
        Expression::Number(number) => {
            keys.extend(values_equal_to(*number)?.map(|value| Key::Scalar(Scalar::of(value))));
        }
        _ => return None,
    }
    Some(())
}

/// The long, float and double that equal a literal; `None` if a range of longs may round to it.
fn values_equal_to(literal: Number) -> Option<impl Iterator<Item = Number>> {
    let double = literal.to_double();
    let long = match literal {
        Number::Int(int) => int.into(),
        Number::Long(long) => long,
        Number::Float(_) if double.abs() < EXACT_IN_FLOAT => double as i64,
        Number::Double(_) if double.abs() < EXACT_IN_DOUBLE => double as i64,
        Number::Float(_) | Number::Double(_) => return None,
    };
    let nearest = [Number::Long(long), Number::Float(literal.to_float()), Number::Double(double)];
    Some(nearest.into_iter().filter(move |value| value.compare(literal).is_some_and(|o| o.is_eq())))
}
