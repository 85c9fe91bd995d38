//! The core function library.

use std::borrow::Cow;
use std::fmt;

use super::budget::Metered;
use super::evaluation::{Evaluator, Focus, Value};
use super::syntax::{Expr, Selection};
use super::tree::{Item, Tree};
use super::{number, strings};

/// What an argument that is left out stands for.
static CONTEXT_NODE: Expr = Expr::Nodes(Selection::Context);

/// A function that converts its arguments, if any, to the types it needs.
#[derive(Clone, Copy, Debug)]
pub(super) enum Function {
    Last,
    Position,
    String,
    Concat,
    StartsWith,
    Contains,
    SubstringBefore,
    SubstringAfter,
    Substring,
    StringLength,
    NormalizeSpace,
    Translate,
    Boolean,
    Not,
    True,
    False,
    Lang,
    Number,
    Floor,
    Ceiling,
    Round,
}

impl Function {
    pub(super) fn gives_number(self) -> bool {
        matches!(self, Self::Last | Self::Position | Self::StringLength)
            || matches!(self, Self::Number | Self::Floor | Self::Ceiling | Self::Round)
    }
}

/// A function of one node-set.
#[derive(Clone, Copy, Debug)]
pub(super) enum SetFunction {
    Count,
    Sum,
    LocalName,
    NamespaceUri,
    Name,
}

impl SetFunction {
    pub(super) fn gives_number(self) -> bool {
        matches!(self, Self::Count | Self::Sum)
    }
}

pub(super) enum Callee {
    OfValues(Function),
    OfSet(SetFunction),
    Id,
}

#[derive(Clone, Copy)]
pub(super) enum Arity {
    Exactly(usize),
    OrOneMore(usize),
    AtLeast(usize),
}

impl Arity {
    pub(super) fn allows(self, given: usize) -> bool {
        match self {
            Self::Exactly(count) => given == count,
            Self::OrOneMore(count) => given == count || given == count + 1,
            Self::AtLeast(count) => given >= count,
        }
    }
}

impl fmt::Display for Arity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(1) => f.write_str("1 argument"),
            Self::Exactly(count) => write!(f, "{count} arguments"),
            Self::OrOneMore(count) => write!(f, "{count} or {} arguments", count + 1),
            Self::AtLeast(count) => write!(f, "{count} or more arguments"),
        }
    }
}

pub(super) fn signature(name: &str) -> Option<(Callee, Arity)> {
    use Arity::{AtLeast, Exactly, OrOneMore};
    use Callee::{Id, OfSet, OfValues};
    Some(match name {
        "last" => (OfValues(Function::Last), Exactly(0)),
        "position" => (OfValues(Function::Position), Exactly(0)),
        "count" => (OfSet(SetFunction::Count), Exactly(1)),
        "id" => (Id, Exactly(1)),
        "local-name" => (OfSet(SetFunction::LocalName), OrOneMore(0)),
        "namespace-uri" => (OfSet(SetFunction::NamespaceUri), OrOneMore(0)),
        "name" => (OfSet(SetFunction::Name), OrOneMore(0)),
        "string" => (OfValues(Function::String), OrOneMore(0)),
        "concat" => (OfValues(Function::Concat), AtLeast(2)),
        "starts-with" => (OfValues(Function::StartsWith), Exactly(2)),
        "contains" => (OfValues(Function::Contains), Exactly(2)),
        "substring-before" => (OfValues(Function::SubstringBefore), Exactly(2)),
        "substring-after" => (OfValues(Function::SubstringAfter), Exactly(2)),
        "substring" => (OfValues(Function::Substring), OrOneMore(2)),
        "string-length" => (OfValues(Function::StringLength), OrOneMore(0)),
        "normalize-space" => (OfValues(Function::NormalizeSpace), OrOneMore(0)),
        "translate" => (OfValues(Function::Translate), Exactly(3)),
        "boolean" => (OfValues(Function::Boolean), Exactly(1)),
        "not" => (OfValues(Function::Not), Exactly(1)),
        "true" => (OfValues(Function::True), Exactly(0)),
        "false" => (OfValues(Function::False), Exactly(0)),
        "lang" => (OfValues(Function::Lang), Exactly(1)),
        "number" => (OfValues(Function::Number), OrOneMore(0)),
        "sum" => (OfSet(SetFunction::Sum), Exactly(1)),
        "floor" => (OfValues(Function::Floor), Exactly(1)),
        "ceiling" => (OfValues(Function::Ceiling), Exactly(1)),
        "round" => (OfValues(Function::Round), Exactly(1)),
        _ => return None,
    })
}

impl<'a> Evaluator<'a> {
    pub(super) fn call(
        &self,
        function: Function,
        arguments: &'a [Expr],
        focus: Focus,
    ) -> Metered<Value<'a>> {
        let budget = &self.budget;
        let argument = |at: usize| arguments.get(at).unwrap_or(&CONTEXT_NODE);
        let boolean = |at| self.boolean(argument(at), focus);
        let number = |at| self.number(argument(at), focus);
        let string = |at| self.string(argument(at), focus);
        Ok(match function {
            Function::Last => Value::Number(focus.size as f64),
            Function::Position => Value::Number(focus.position as f64),
            Function::String => Value::String(string(0)?),
            Function::Concat => {
                let mut joined = String::new();
                for at in 0..arguments.len() {
                    budget.append(&mut joined, &string(at)?)?;
                }
                Value::String(joined.into())
            }
            Function::StartsWith => {
                let (text, start) = (string(0)?, string(1)?);
                Value::Boolean(budget.equal(text.get(..start.len()).unwrap_or(""), &start)?)
            }
            Function::Contains => {
                Value::Boolean(strings::find(&string(0)?, &string(1)?, budget)?.is_some())
            }
            Function::SubstringBefore => {
                let text = string(0)?;
                let found = strings::find(&text, &string(1)?, budget)?;
                Value::String(strings::slice(text, 0..found.map_or(0, |found| found.start)))
            }
            Function::SubstringAfter => {
                let text = string(0)?;
                let found = strings::find(&text, &string(1)?, budget)?;
                let after = found.map_or(0..0, |found| found.end..text.len());
                Value::String(strings::slice(text, after))
            }
            Function::Substring => {
                let length = (arguments.len() > 2).then(|| number(2)).transpose()?;
                Value::String(strings::substring(string(0)?, number(1)?, length, budget)?)
            }
            Function::StringLength => {
                let text = string(0)?;
                budget.charge_copy(&text)?;
                Value::Number(text.chars().count() as f64)
            }
            Function::NormalizeSpace => {
                Value::String(strings::normalize_space(&string(0)?, budget)?.into())
            }
            Function::Translate => Value::String(
                strings::translate(&string(0)?, &string(1)?, &string(2)?, budget)?.into(),
            ),
            Function::Boolean => Value::Boolean(boolean(0)?),
            Function::Not => Value::Boolean(!boolean(0)?),
            Function::True => Value::Boolean(true),
            Function::False => Value::Boolean(false),
            Function::Lang => Value::Boolean(match self.tree.language(focus.item, budget)? {
                Some(language) => strings::is_language(language, &string(0)?, budget)?,
                None => false,
            }),
            Function::Number => Value::Number(number(0)?),
            Function::Floor => Value::Number(number(0)?.floor()),
            Function::Ceiling => Value::Number(number(0)?.ceil()),
            Function::Round => Value::Number(number::round(number(0)?)),
        })
    }

    pub(super) fn call_on_set(&self, function: SetFunction, items: &[Item]) -> Metered<Value<'a>> {
        let of_first = |name: fn(Tree<'a>, Item) -> &'a str| {
            Value::String(Cow::Borrowed(items.first().map_or("", |&first| name(self.tree, first))))
        };
        Ok(match function {
            SetFunction::Count => Value::Number(items.len() as f64),
            SetFunction::Sum => Value::Number(
                items.iter().try_fold(0.0, |sum, &item| Ok(sum + self.number_value(item)?))?,
            ),
            SetFunction::LocalName => of_first(Tree::local_name),
            SetFunction::NamespaceUri => of_first(Tree::namespace_uri),
            SetFunction::Name => of_first(Tree::qualified_name),
        })
    }
}
