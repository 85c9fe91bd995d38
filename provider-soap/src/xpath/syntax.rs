//! A parsed expression. Chains of operators and of steps are lists, so that its depth, and with it
//! all recursion, grows only with the nesting of brackets.

use std::sync::Arc;

use super::axes::Axis;
use super::functions::{Function, SetFunction};

#[derive(Clone, Debug)]
pub(super) enum Expr {
    Number(f64),
    Literal(Box<str>),
    Or(Vec<Expr>),
    And(Vec<Expr>),
    Comparison(Box<Expr>, Vec<(Comparator, Expr)>),
    Arithmetic(Box<Expr>, Vec<(Arithmetic, Expr)>),
    Negation(Box<Expr>),
    Call(Function, Vec<Expr>),
    SetCall(SetFunction, Selection),
    Nodes(Selection),
}

impl Expr {
    pub(super) fn is_number(&self) -> bool {
        match self {
            Self::Number(_) | Self::Arithmetic(..) | Self::Negation(_) => true,
            Self::Call(function, _) => function.gives_number(),
            Self::SetCall(function, _) => function.gives_number(),
            Self::Literal(_) | Self::Nodes(_) => false,
            Self::Or(_) | Self::And(_) | Self::Comparison(..) => false,
        }
    }
}

/// An expression whose value is a node-set.
#[derive(Clone, Debug)]
pub(super) enum Selection {
    Nothing,
    Root,
    Context,
    Union(Vec<Selection>),
    Filter(Box<Selection>, Vec<Expr>),
    Path(Box<Selection>, Vec<Step>),
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub(super) axis: Axis,
    pub(super) test: NodeTest,
    /// The leading predicates that ignore position and size, and so can judge a node on its own.
    pub(super) conditions: Vec<Expr>,
    /// The first predicate that needs position or size, and all after it.
    pub(super) positional: Vec<Expr>,
}

impl Step {
    pub(super) fn new(axis: Axis, test: NodeTest) -> Self {
        Self { axis, test, conditions: Vec::new(), positional: Vec::new() }
    }
}

#[derive(Clone, Debug)]
pub(super) enum NodeTest {
    Node,
    Text,
    Comment,
    Instruction(Option<Box<str>>),
    /// `None` is a wildcard. A namespace is shared, since it can be longer than the expression.
    Name {
        namespace: Option<Arc<str>>,
        local: Option<Box<str>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}
