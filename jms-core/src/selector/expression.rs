//! A parsed selector.

use std::sync::Arc;

use super::field::Field;
use super::like::Pattern;
use super::number::{Number, Operator};

/// Chains of operators are lists, so only brackets make the tree deep. That bounds the recursion
/// of everything that walks or drops it.
///
/// The parser gives one tree for all spellings of a condition.
#[derive(PartialEq)]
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

/// What an evaluation takes, in the units of a [`Budget`](super::Budget).
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    /// To visit every node, and read every literal.
    pub(super) walk: usize,
    /// Whether it also searches or compares values, which can be of any length.
    pub(super) depends_on_message: bool,
}

impl Expression {
    pub(super) fn cost(&self) -> Cost {
        const NODE_WORK: usize = 8;
        let (mut cost, mut pending) = (Cost::default(), vec![self]);
        while let Some(node) = pending.pop() {
            cost.walk += NODE_WORK;
            match node {
                Self::Boolean(_) | Self::Number(_) | Self::Field(_) | Self::IsNull { .. } => {}
                Self::String(text) => cost.walk += text.len() / NODE_WORK,
                Self::In { sorted_strings, .. } => {
                    let longest = sorted_strings.iter().map(|text| text.len()).max().unwrap_or(0);
                    let probes = sorted_strings.len().max(1).ilog2() as usize + 1;
                    cost.walk += probes * (NODE_WORK + longest / NODE_WORK);
                }
                Self::Like { pattern, .. } => {
                    cost.walk += pattern.walk();
                    cost.depends_on_message |= pattern.work_per_byte() > 0;
                }
                Self::Compare { sides, .. } => {
                    cost.depends_on_message |= matches!(**sides, [Self::Field(_), Self::Field(_)]);
                    pending.extend(sides.iter());
                }
                Self::Sign { operand, .. } | Self::Not(operand) => pending.push(operand),
                Self::Arithmetic { first, rest } => {
                    pending.push(first);
                    pending.extend(rest.iter().map(|(_, operand)| operand));
                }
                Self::Between { value_low_high, .. } => pending.extend(value_low_high.iter()),
                Self::And(terms) | Self::Or(terms) => pending.extend(terms.iter()),
            }
        }
        cost
    }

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
