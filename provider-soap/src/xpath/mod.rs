//! XPath 1.0 for filters that strangers write: an expression is bounded in length and nesting, and
//! its evaluation by a budget.

mod axes;
mod budget;
mod comparison;
mod evaluation;
mod functions;
mod lexer;
mod number;
mod parser;
mod selection;
mod strings;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;

use evaluation::{Evaluator, Focus};
use syntax::Expr;
use tree::Item;

/// An expression that is valid and well typed, with its prefixes resolved.
#[derive(Clone, Debug)]
pub(crate) struct XPath {
    expr: Expr,
}

/// The evaluation was stopped, so the answer is not known.
#[derive(Debug)]
pub(crate) struct OverBudget;

impl XPath {
    /// `prefixes` are (prefix, namespace) pairs, and `xml` is always bound. The error is a sentence
    /// that names the cause and the column, or the limit.
    pub(crate) fn parse(text: &str, prefixes: &[(String, String)]) -> Result<Self, String> {
        parser::parse(text, prefixes).map(|expr| Self { expr })
    }

    /// The expression as a boolean, at `context` with position and size 1. A unit of `budget` buys
    /// a visit to a node, an operation, or up to 32 bytes of string.
    pub(crate) fn holds(
        &self,
        context: roxmltree::Node<'_, '_>,
        budget: u64,
    ) -> Result<bool, OverBudget> {
        Evaluator::new(context.document(), budget).boolean(&self.expr, Focus::on(Item::of(context)))
    }
}
