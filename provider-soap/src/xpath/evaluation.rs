//! The evaluation of expressions, and the conversions between their four types.

use std::borrow::Cow;

use roxmltree::Document;

use super::budget::{Budget, Metered};
use super::number;
use super::syntax::Expr;
use super::tree::{Item, Tree};

#[derive(Debug)]
pub(super) enum Value<'a> {
    Boolean(bool),
    Number(f64),
    String(Cow<'a, str>),
    Nodes(Vec<Item>),
}

impl Value<'_> {
    pub(super) fn is_true(&self) -> bool {
        match self {
            Self::Boolean(boolean) => *boolean,
            Self::Number(number) => *number != 0.0 && !number.is_nan(),
            Self::String(text) => !text.is_empty(),
            Self::Nodes(items) => !items.is_empty(),
        }
    }
}

/// The context node, position and size.
#[derive(Clone, Copy)]
pub(super) struct Focus {
    pub(super) item: Item,
    pub(super) position: usize,
    pub(super) size: usize,
}

impl Focus {
    pub(super) fn on(item: Item) -> Self {
        Self { item, position: 1, size: 1 }
    }
}

pub(super) struct Evaluator<'a> {
    pub(super) tree: Tree<'a>,
    pub(super) budget: Budget,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(document: &'a Document<'a>, budget: u64) -> Self {
        Self { tree: Tree { document }, budget: Budget::new(budget) }
    }

    pub(super) fn value(&self, expr: &'a Expr, focus: Focus) -> Metered<Value<'a>> {
        self.budget.charge(1)?;
        Ok(match expr {
            Expr::Number(number) => Value::Number(*number),
            Expr::Literal(text) => Value::String(Cow::Borrowed(text)),
            Expr::Or(operands) => Value::Boolean(self.any_is(true, operands, focus)?),
            Expr::And(operands) => Value::Boolean(!self.any_is(false, operands, focus)?),
            Expr::Comparison(first, rest) => {
                let mut left = self.value(first, focus)?;
                for (comparator, right) in rest {
                    let right = self.value(right, focus)?;
                    left = Value::Boolean(self.compare(&left, *comparator, &right)?);
                }
                left
            }
            Expr::Arithmetic(first, rest) => {
                let mut left = self.number(first, focus)?;
                for (operator, right) in rest {
                    let right = self.number(right, focus)?;
                    left = number::calculate(left, *operator, right, &self.budget)?;
                }
                Value::Number(left)
            }
            Expr::Negation(operand) => Value::Number(-self.number(operand, focus)?),
            Expr::Call(function, arguments) => self.call(*function, arguments, focus)?,
            Expr::SetCall(function, selection) => {
                self.call_on_set(*function, &self.select(selection, focus.item)?)?
            }
            Expr::Nodes(selection) => Value::Nodes(self.select(selection, focus.item)?),
        })
    }

    pub(super) fn boolean(&self, expr: &'a Expr, focus: Focus) -> Metered<bool> {
        match expr {
            Expr::Nodes(selection) => self.exists(selection, focus.item),
            _ => Ok(self.value(expr, focus)?.is_true()),
        }
    }

    pub(super) fn number(&self, expr: &'a Expr, focus: Focus) -> Metered<f64> {
        self.to_number(&self.value(expr, focus)?)
    }

    pub(super) fn string(&self, expr: &'a Expr, focus: Focus) -> Metered<Cow<'a, str>> {
        match self.value(expr, focus)? {
            Value::Boolean(boolean) => Ok(Cow::Borrowed(if boolean { "true" } else { "false" })),
            Value::Number(number) => number::format(number, &self.budget),
            Value::String(text) => Ok(text),
            Value::Nodes(items) => {
                items.first().map_or(Ok(Cow::Borrowed("")), |&first| self.string_value(first))
            }
        }
    }

    pub(super) fn to_number(&self, value: &Value<'_>) -> Metered<f64> {
        match value {
            Value::Boolean(boolean) => Ok(f64::from(*boolean)),
            Value::Number(number) => Ok(*number),
            Value::String(text) => number::parse(text, &self.budget),
            Value::Nodes(items) => {
                items.first().map_or(Ok(f64::NAN), |&first| self.number_value(first))
            }
        }
    }

    pub(super) fn string_value(&self, item: Item) -> Metered<Cow<'a, str>> {
        self.tree.string_value(item, &self.budget)
    }

    pub(super) fn number_value(&self, item: Item) -> Metered<f64> {
        number::parse(&self.string_value(item)?, &self.budget)
    }

    fn any_is(&self, wanted: bool, operands: &'a [Expr], focus: Focus) -> Metered<bool> {
        any(operands, |operand| Ok(self.boolean(operand, focus)? == wanted))
    }
}

pub(super) fn any<T>(
    candidates: impl IntoIterator<Item = T>,
    mut test: impl FnMut(T) -> Metered<bool>,
) -> Metered<bool> {
    for candidate in candidates {
        if test(candidate)? {
            return Ok(true);
        }
    }
    Ok(false)
}
