//! Comparisons, by section 3.4 of XPath 1.0. Two node-sets are compared in linear time.

use std::collections::HashSet;

use super::budget::Metered;
use super::evaluation::{Evaluator, Value, any};
use super::syntax::Comparator;
use super::tree::Item;

/// A large table misses the cache at most look-ups.
const UNITS_PER_LOOKUP: usize = 4;

impl Comparator {
    fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }

    /// The comparator that gives the same answer with the operands swapped.
    fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            Self::Equal | Self::NotEqual => self,
        }
    }

    fn holds<T: PartialOrd>(self, left: T, right: T) -> bool {
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::Less => left < right,
            Self::LessOrEqual => left <= right,
            Self::Greater => left > right,
            Self::GreaterOrEqual => left >= right,
        }
    }
}

impl Evaluator<'_> {
    pub(super) fn compare(
        &self,
        left: &Value<'_>,
        comparator: Comparator,
        right: &Value<'_>,
    ) -> Metered<bool> {
        match (left, right) {
            (Value::Nodes(left), Value::Nodes(right)) => self.compare_sets(left, comparator, right),
            (_, Value::Nodes(_)) => self.compare(right, comparator.mirrored(), left),
            (Value::Nodes(_), Value::Boolean(right)) => {
                Ok(comparator.holds(left.is_true(), *right))
            }
            (Value::Nodes(items), Value::String(text)) if comparator.is_equality() => {
                self.compare_to_string(items, comparator, text)
            }
            (Value::Nodes(items), _) => {
                self.compare_to_number(items, comparator, self.to_number(right)?)
            }
            (Value::Boolean(_), _) | (_, Value::Boolean(_)) if comparator.is_equality() => {
                Ok(comparator.holds(left.is_true(), right.is_true()))
            }
            (Value::String(left), Value::String(right)) if comparator.is_equality() => {
                Ok(self.budget.equal(left, right)? == (comparator == Comparator::Equal))
            }
            _ => Ok(comparator.holds(self.to_number(left)?, self.to_number(right)?)),
        }
    }

    fn compare_to_string(&self, items: &[Item], equality: Comparator, text: &str) -> Metered<bool> {
        let wanted = equality == Comparator::Equal;
        any(items, |&item| Ok(self.budget.equal(&self.string_value(item)?, text)? == wanted))
    }

    fn compare_to_number(
        &self,
        items: &[Item],
        comparator: Comparator,
        number: f64,
    ) -> Metered<bool> {
        any(items, |&item| Ok(comparator.holds(self.number_value(item)?, number)))
    }

    fn compare_sets(&self, many: &[Item], comparator: Comparator, few: &[Item]) -> Metered<bool> {
        if many.len() < few.len() {
            return self.compare_sets(few, comparator.mirrored(), many);
        }
        let Some((&first, others)) = few.split_first() else { return Ok(false) };
        let loosest: fn(f64, f64) -> f64 = match comparator {
            Comparator::Equal if !others.is_empty() => return self.share_a_string(many, few),
            // Some pair differs unless every string is the same as the first.
            Comparator::Equal | Comparator::NotEqual => {
                let first = self.string_value(first)?;
                return Ok(self.compare_to_string(many, comparator, &first)?
                    || self.compare_to_string(others, comparator, &first)?);
            }
            Comparator::Less | Comparator::LessOrEqual => f64::max,
            Comparator::Greater | Comparator::GreaterOrEqual => f64::min,
        };
        let mut bound = f64::NAN;
        for &item in few {
            bound = loosest(bound, self.number_value(item)?);
        }
        self.compare_to_number(many, comparator, bound)
    }

    fn share_a_string(&self, many: &[Item], few: &[Item]) -> Metered<bool> {
        let key = |item| {
            let text = self.string_value(item)?;
            self.budget.charge(UNITS_PER_LOOKUP)?;
            self.budget.charge_scan(&text)?;
            Ok(text)
        };
        let mut known = HashSet::with_capacity(few.len());
        for &item in few {
            known.insert(key(item)?);
        }
        any(many, |&item| Ok(known.contains(&key(item)?)))
    }
}
