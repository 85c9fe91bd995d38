//! Evaluates an expression against a message, in three-valued logic.

use std::cmp::Ordering;

use super::expression::{Comparison, Expression};
use super::field::{Fields, Operand};
use super::number::Number;

/// `None` is unknown.
type Truth = Option<bool>;

impl Expression {
    pub(super) fn truth(&self, fields: &Fields<'_>) -> Truth {
        match self {
            Self::Boolean(value) => Some(*value),
            Self::Field(field) => match fields.get(field) {
                Operand::Boolean(value) => Some(value),
                _ => None,
            },
            Self::Compare { comparison, sides } => {
                compare(sides[0].value(fields), *comparison, sides[1].value(fields))
            }
            Self::Between { negated, value_low_high } => between(*negated, value_low_high, fields),
            Self::In { negated, field, sorted_strings } => test_string(fields.get(field), |text| {
                sorted_strings.binary_search_by(|listed| (**listed).cmp(text)).is_ok() != *negated
            }),
            Self::Like { negated, field, pattern } => {
                test_string(fields.get(field), |text| pattern.matches(text) != *negated)
            }
            Self::IsNull { negated, field } => {
                Some(matches!(fields.get(field), Operand::Null) != *negated)
            }
            Self::Not(condition) => condition.truth(fields).map(|value| !value),
            Self::And(terms) => decided_by(false, terms.iter().map(|term| term.truth(fields))),
            Self::Or(terms) => decided_by(true, terms.iter().map(|term| term.truth(fields))),
            Self::Number(_) | Self::String(_) | Self::Sign { .. } | Self::Arithmetic { .. } => None,
        }
    }

    fn value<'a>(&'a self, fields: &'a Fields<'_>) -> Operand<'a> {
        match self {
            Self::Field(field) => fields.get(field),
            Self::String(text) => Operand::String(text),
            Self::Number(number) => Operand::Number(*number),
            Self::Sign { .. } | Self::Arithmetic { .. } => {
                self.number(fields).map_or(Operand::Null, Operand::Number)
            }
            condition => condition.truth(fields).map_or(Operand::Null, Operand::Boolean),
        }
    }

    fn number(&self, fields: &Fields<'_>) -> Option<Number> {
        match self {
            Self::Sign { negative, operand } => {
                let number = operand.number(fields)?;
                Some(if *negative { number.negated() } else { number })
            }
            Self::Arithmetic { first, rest } => {
                let mut result = first.number(fields)?;
                for (operator, operand) in rest {
                    result = result.apply(*operator, operand.number(fields)?)?;
                }
                Some(result)
            }
            other => match other.value(fields) {
                Operand::Number(number) => Some(number),
                _ => None,
            },
        }
    }
}

/// AND is decided by any false term and OR by any true one; short of that, unknown prevails.
fn decided_by(decisive: bool, terms: impl IntoIterator<Item = Truth>) -> Truth {
    let mut result = Some(!decisive);
    for term in terms {
        match term {
            Some(value) if value == decisive => return term,
            Some(_) => {}
            None => result = None,
        }
    }
    result
}

fn between(negated: bool, value_low_high: &[Expression; 3], fields: &Fields<'_>) -> Truth {
    let [value, low, high] = value_low_high.each_ref().map(|operand| operand.value(fields));
    // NOT BETWEEN is not the negation: a string or NaN is neither inside nor outside.
    if negated {
        let below = compare(value, Comparison::Less, low);
        decided_by(true, [below, compare(value, Comparison::Greater, high)])
    } else {
        let from_low = compare(value, Comparison::GreaterOrEqual, low);
        decided_by(false, [from_low, compare(value, Comparison::LessOrEqual, high)])
    }
}

fn compare(left: Operand<'_>, comparison: Comparison, right: Operand<'_>) -> Truth {
    let equal = match (left, right) {
        (Operand::Null, _) | (_, Operand::Null) => return None,
        (Operand::Number(left), Operand::Number(right)) => {
            return Some(satisfies(left.compare(right), comparison));
        }
        (Operand::String(left), Operand::String(right)) => left == right,
        (Operand::Boolean(left), Operand::Boolean(right)) => left == right,
        _ => return Some(false),
    };
    Some(match comparison {
        Comparison::Equal => equal,
        Comparison::NotEqual => !equal,
        _ => false,
    })
}

fn satisfies(order: Option<Ordering>, comparison: Comparison) -> bool {
    match comparison {
        Comparison::Equal => order.is_some_and(Ordering::is_eq),
        Comparison::NotEqual => order.is_none_or(Ordering::is_ne),
        Comparison::Less => order.is_some_and(Ordering::is_lt),
        Comparison::LessOrEqual => order.is_some_and(Ordering::is_le),
        Comparison::Greater => order.is_some_and(Ordering::is_gt),
        Comparison::GreaterOrEqual => order.is_some_and(Ordering::is_ge),
    }
}

fn test_string(value: Operand<'_>, test: impl FnOnce(&str) -> bool) -> Truth {
    match value {
        Operand::Null => None,
        Operand::String(text) => Some(test(text)),
        Operand::Boolean(_) | Operand::Number(_) => Some(false),
    }
}
