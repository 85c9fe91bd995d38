//! A parsed selector.

use std::sync::Arc;

use super::field::Field;
use super::like::Pattern;
use super::number::{Number, Operator};

/// Chains of operators are lists, so only brackets make the tree deep. That bounds the recursion
/// of everything that walks or drops it.
pub(super) enum Expression {
    Boolean(bool),
    Number(Number),
    String(Arc<str>),
    Field(Field),
    /// A plus is kept too, because it makes anything but a number unknown.
    Sign {
        negative: bool,
        operand: Box<Self>,
    },
    Arithmetic {
        first: Box<Self>,
        rest: Box<[(Operator, Self)]>,
    },
    Compare {
        comparison: Comparison,
        sides: Box<[Self; 2]>,
    },
    Between {
        negated: bool,
        value_low_high: Box<[Self; 3]>,
    },
    In {
        negated: bool,
        field: Field,
        sorted_strings: Box<[Arc<str>]>,
    },
    Like {
        negated: bool,
        field: Field,
        pattern: Box<Pattern>,
    },
    IsNull {
        negated: bool,
        field: Field,
    },
    Not(Box<Self>),
    And(Box<[Self]>),
    Or(Box<[Self]>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    pub(super) fn needs_order(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    Condition,
    Number,
    String,
}

impl Type {
    pub(super) fn described(self) -> &'static str {
        match self {
            Self::Condition => "a condition",
            Self::Number => "a number",
            Self::String => "a string",
        }
    }
}

impl Expression {
    /// `None` where the type depends on the message.
    pub(super) fn known_type(&self) -> Option<Type> {
        match self {
            Self::Field(_) => None,
            Self::String(_) => Some(Type::String),
            Self::Number(_) | Self::Sign { .. } | Self::Arithmetic { .. } => Some(Type::Number),
            Self::Boolean(_)
            | Self::Compare { .. }
            | Self::Between { .. }
            | Self::In { .. }
            | Self::Like { .. }
            | Self::IsNull { .. }
            | Self::Not(_)
            | Self::And(_)
            | Self::Or(_) => Some(Type::Condition),
        }
    }
}
