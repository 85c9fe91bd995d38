//! Evaluates an expression against a message, in three-valued logic.

use std::cmp::Ordering;

use super::effort::Meter;
use super::expression::{Comparison, Expression};
use super::field::{Fields, Operand};
use super::like::{Pattern, Progress};
use super::number::Number;

/// `None` is unknown.
type Truth = Option<bool>;

/// Comparing two strings takes a unit of work for this many bytes.
const COMPARED_BYTES: usize = 16;

/// The message that is being judged, and what meters the work if anything does.
pub(super) struct Subject<'a> {
    pub(super) fields: &'a Fields<'a>,
    pub(super) meter: Option<&'a Meter>,
}

impl Subject<'_> {
    /// Runs a test whose cost depends on the message.
    fn test(
        &self,
        most_work: usize,
        test: impl FnOnce(&mut Progress, &mut usize) -> Option<bool>,
    ) -> bool {
        match self.meter {
            Some(meter) if most_work > 0 => meter.test(most_work, test),
            _ => test(&mut Progress::default(), &mut { usize::MAX }) == Some(true),
        }
    }
}

impl Expression {
    pub(super) fn truth(&self, subject: &Subject<'_>) -> Truth {
        match self {
            Self::Boolean(value) => Some(*value),
            Self::Field(field) => match subject.fields.get(field) {
                Operand::Boolean(value) => Some(value),
                _ => None,
            },
            Self::Compare { comparison, sides } => compare_sides(sides, *comparison, subject),
            Self::Between { negated, value_low_high } => between(*negated, value_low_high, subject),
            Self::In { negated, field, sorted_strings } => {
                test_string(subject.fields.get(field), |text| {
                    sorted_strings.binary_search_by(|listed| (**listed).cmp(text)).is_ok()
                        != *negated
                })
            }
            Self::Like { negated, field, pattern } => {
                test_string(subject.fields.get(field), |text| {
                    like(text, pattern, subject) != *negated
                })
            }
            Self::IsNull { negated, field } => {
                Some(matches!(subject.fields.get(field), Operand::Null) != *negated)
            }
            Self::Not(condition) => condition.truth(subject).map(|value| !value),
            Self::And(terms) => decided_by(false, terms.iter().map(|term| term.truth(subject))),
            Self::Or(terms) => decided_by(true, terms.iter().map(|term| term.truth(subject))),
            Self::Number(_) | Self::String(_) | Self::Sign { .. } | Self::Arithmetic { .. } => None,
        }
    }

    fn value<'a>(&'a self, subject: &'a Subject<'_>) -> Operand<'a> {
        match self {
            Self::Field(field) => subject.fields.get(field),
            Self::String(text) => Operand::String(text),
            Self::Number(number) => Operand::Number(*number),
            Self::Sign { .. } | Self::Arithmetic { .. } => {
                self.number(subject).map_or(Operand::Null, Operand::Number)
            }
            condition => condition.truth(subject).map_or(Operand::Null, Operand::Boolean),
        }
    }

    fn number(&self, subject: &Subject<'_>) -> Option<Number> {
        match self {
            Self::Sign { negative, operand } => {
                let number = operand.number(subject)?;
                Some(if *negative { number.negated() } else { number })
            }
            Self::Arithmetic { first, rest } => {
                let mut result = first.number(subject)?;
                for (operator, operand) in rest {
                    result = result.apply(*operator, operand.number(subject)?)?;
                }
                Some(result)
            }
            other => match other.value(subject) {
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

fn like(text: &str, pattern: &Pattern, subject: &Subject<'_>) -> bool {
    // One more, so that a search can see that the text has ended.
    let most_work = pattern.work_per_byte().saturating_mul(text.len() + 1);
    subject.test(most_work, |progress, work| pattern.matches(text, progress, work))
}

fn compare_sides(sides: &[Expression; 2], comparison: Comparison, subject: &Subject<'_>) -> Truth {
    let (left, right) = (sides[0].value(subject), sides[1].value(subject));
    match (left, right) {
        (Operand::String(one), Operand::String(other)) if one.len() == other.len() => {
            let most_work = one.len() / COMPARED_BYTES;
            Some(subject.test(most_work, |_, work| {
                *work = work.saturating_sub(most_work);
                compare(left, comparison, right)
            }))
        }
        _ => compare(left, comparison, right),
    }
}

fn between(negated: bool, value_low_high: &[Expression; 3], subject: &Subject<'_>) -> Truth {
    let [value, low, high] = value_low_high.each_ref().map(|operand| operand.value(subject));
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
