//! Builds an expression from tokens by recursive descent, checking the types that the text shows.
//!
//! Only brackets recurse. The methods on that path keep few locals, because an unoptimised build
//! gives each its own stack slot.

use std::sync::Arc;

use super::expression::{Comparison, Expression, Type};
use super::field::Field;
use super::lexer::{Kind, Token};
use super::like::Pattern;
use super::number::Operator;
use super::numeral::Numeral;
use super::syntax_error::{Parsing, SyntaxError};

const QUOTED_STRING: &str = "a string in single quotes";

/// `None` for blank text.
pub(super) fn parse(text: &str, max_depth: usize) -> Parsing<Option<Expression>> {
    let mut parser = Parser { text, next: Token::read(text, 0)?, depth: 0, max_depth };
    if parser.next.kind == Kind::End {
        return Ok(None);
    }
    let condition = parser.disjunction()?;
    parser.expect(Kind::End, "an operator or the end")?;
    condition.of_type(Type::Condition).map(Some)
}

/// An expression and where its text starts. Boxed to keep stack frames small.
struct Node {
    expression: Box<Expression>,
    offset: usize,
}

impl Node {
    fn new(offset: usize, expression: Expression) -> Self {
        Self { expression: Box::new(expression), offset }
    }

    fn check(&self, wanted: Type) -> Parsing<()> {
        match self.expression.known_type() {
            Some(found) if found != wanted => {
                Err(SyntaxError::expected(self.offset, wanted.described(), found.described()))
            }
            _ => Ok(()),
        }
    }

    fn of_type(self, wanted: Type) -> Parsing<Expression> {
        self.check(wanted)?;
        Ok(*self.expression)
    }

    fn ordered(self) -> Parsing<Expression> {
        self.of_type(Type::Number)
            .map_err(|error| error.with_hint("strings and booleans allow only `=` and `<>`"))
    }

    fn into_field(self, keyword: &str) -> Parsing<Field> {
        match *self.expression {
            Expression::Field(field) => Ok(field),
            _ => Err(SyntaxError::new(
                self.offset,
                format!("expected the name of a property or header before {keyword}"),
            )),
        }
    }
}

struct Parser<'a> {
    text: &'a str,
    next: Token<'a>,
    depth: usize,
    max_depth: usize,
}

/// The method that parses the operands of an operator.
type Level<'a> = fn(&mut Parser<'a>) -> Parsing<Node>;

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Parsing<()> {
        self.next = Token::read(self.text, self.next.end())?;
        Ok(())
    }

    fn accept(&mut self, kind: Kind) -> Parsing<bool> {
        let found = self.next.kind == kind;
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    fn expect(&mut self, kind: Kind, expected: &str) -> Parsing<()> {
        if self.accept(kind)? { Ok(()) } else { Err(self.next.instead_of(expected)) }
    }

    fn string(&mut self) -> Parsing<String> {
        let token = self.next;
        self.expect(Kind::String, QUOTED_STRING)?;
        Ok(token.unquoted())
    }

    fn disjunction(&mut self) -> Parsing<Node> {
        let first = self.conjunction()?;
        match self.next.kind {
            Kind::Or => self.logical_chain(first, Self::conjunction, Expression::Or),
            _ => Ok(first),
        }
    }

    fn conjunction(&mut self) -> Parsing<Node> {
        let first = self.negation()?;
        match self.next.kind {
            Kind::And => self.logical_chain(first, Self::negation, Expression::And),
            _ => Ok(first),
        }
    }

    fn logical_chain(
        &mut self,
        first: Node,
        term: Level<'a>,
        join: fn(Box<[Expression]>) -> Expression,
    ) -> Parsing<Node> {
        let (offset, keyword) = (first.offset, self.next.kind);
        first.check(Type::Condition)?;
        let mut terms = Vec::new();
        add_term(&mut terms, keyword, first);
        while self.accept(keyword)? {
            let next = term(self)?;
            next.check(Type::Condition)?;
            add_term(&mut terms, keyword, next);
        }
        Ok(Node::new(offset, join(terms.into())))
    }

    fn negation(&mut self) -> Parsing<Node> {
        if self.next.kind != Kind::Not {
            return self.predicate();
        }
        let offset = self.next.offset;
        let mut is_odd = false;
        while self.accept(Kind::Not)? {
            is_odd = !is_odd;
        }
        let condition = self.predicate()?;
        condition.check(Type::Condition)?;
        Ok(Node { expression: negate(condition.expression, is_odd), offset })
    }

    fn predicate(&mut self) -> Parsing<Node> {
        let subject = self.sum()?;
        let predicate = match self.next.kind {
            Kind::Comparison(comparison) => self.comparison(subject, comparison),
            Kind::Not | Kind::Between | Kind::In | Kind::Like => self.negatable(subject),
            Kind::Is => self.null_test(subject),
            _ => return Ok(subject),
        };
        match self.next.kind {
            Kind::Comparison(_) if predicate.is_ok() => Err(self.chained_comparison()),
            _ => predicate,
        }
    }

    fn chained_comparison(&self) -> SyntaxError {
        self.next.instead_of("AND or OR").with_hint("comparisons do not chain")
    }

    fn comparison(&mut self, left: Node, comparison: Comparison) -> Parsing<Node> {
        self.advance()?;
        compared(left, comparison, self.sum()?)
    }

    fn negatable(&mut self, subject: Node) -> Parsing<Node> {
        let negated = self.accept(Kind::Not)?;
        match self.next.kind {
            Kind::Between => self.between(subject, negated),
            Kind::In => self.list(subject, negated),
            Kind::Like => self.like(subject, negated),
            _ => Err(self.next.instead_of("BETWEEN, IN or LIKE after NOT")),
        }
    }

    fn between(&mut self, subject: Node, negated: bool) -> Parsing<Node> {
        self.advance()?;
        let low = self.sum()?;
        self.expect(Kind::And, "AND between the bounds")?;
        bounded(subject, negated, low, self.sum()?)
    }

    fn list(&mut self, subject: Node, negated: bool) -> Parsing<Node> {
        let (offset, field) = (subject.offset, subject.into_field("IN")?);
        self.advance()?;
        self.expect(Kind::Open, "`(` after IN")?;
        let mut strings: Vec<Arc<str>> = Vec::new();
        loop {
            if self.next.kind == Kind::Number {
                let hint = "IN takes only strings, so test numbers with `=` and OR";
                return Err(self.next.instead_of(QUOTED_STRING).with_hint(hint));
            }
            strings.push(self.string()?.into());
            if !self.accept(Kind::Comma)? {
                break;
            }
        }
        self.expect(Kind::Close, "`,` or `)`")?;
        strings.sort_unstable();
        strings.dedup();
        Ok(Node::new(offset, Expression::In { negated, field, sorted_strings: strings.into() }))
    }

    fn like(&mut self, subject: Node, negated: bool) -> Parsing<Node> {
        let (offset, field) = (subject.offset, subject.into_field("LIKE")?);
        self.advance()?;
        let pattern_offset = self.next.offset;
        let pattern = self.string()?;
        let escape = if self.accept(Kind::Escape)? { Some(self.escape_character()?) } else { None };
        let pattern = Pattern::new(&pattern, escape).map(Box::new).ok_or_else(|| {
            let problem = "expected `%`, `_` or the escape character after each escape character \
                           in this pattern";
            SyntaxError::new(pattern_offset, problem)
        })?;
        Ok(Node::new(offset, Expression::Like { negated, field, pattern }))
    }

    fn escape_character(&mut self) -> Parsing<char> {
        let token = self.next;
        self.string()?.parse().map_err(|_| token.instead_of("exactly one escape character"))
    }

    fn null_test(&mut self, subject: Node) -> Parsing<Node> {
        let (offset, field) = (subject.offset, subject.into_field("IS")?);
        self.advance()?;
        let negated = self.accept(Kind::Not)?;
        self.expect(Kind::Null, if negated { "NULL" } else { "NULL or NOT NULL" })?;
        Ok(Node::new(offset, Expression::IsNull { negated, field }))
    }

    fn sum(&mut self) -> Parsing<Node> {
        const OPERATORS: [Operator; 2] = [Operator::Add, Operator::Subtract];
        let first = self.product()?;
        match self.next_operator(OPERATORS) {
            Some(_) => self.arithmetic_chain(first, OPERATORS, Self::product),
            None => Ok(first),
        }
    }

    fn product(&mut self) -> Parsing<Node> {
        const OPERATORS: [Operator; 2] = [Operator::Multiply, Operator::Divide];
        let first = self.factor()?;
        match self.next_operator(OPERATORS) {
            Some(_) => self.arithmetic_chain(first, OPERATORS, Self::factor),
            None => Ok(first),
        }
    }

    fn next_operator(&self, among: [Operator; 2]) -> Option<Operator> {
        among.into_iter().find(|operator| self.next.kind == Kind::Operator(*operator))
    }

    fn arithmetic_chain(
        &mut self,
        first: Node,
        operators: [Operator; 2],
        operand: Level<'a>,
    ) -> Parsing<Node> {
        first.check(Type::Number)?;
        let mut rest = Vec::new();
        while let Some(operator) = self.next_operator(operators) {
            self.advance()?;
            let next = operand(self)?;
            next.check(Type::Number)?;
            rest.push((operator, *next.expression));
        }
        Ok(chained(first, rest))
    }

    fn factor(&mut self) -> Parsing<Node> {
        match self.next.kind {
            Kind::Open => self.bracketed(),
            Kind::Operator(Operator::Add | Operator::Subtract) => self.signed(),
            Kind::Number => self.number(false),
            _ => self.leaf(),
        }
    }

    fn bracketed(&mut self) -> Parsing<Node> {
        let offset = self.next.offset;
        if self.depth == self.max_depth {
            return Err(self.too_deep());
        }
        self.advance()?;
        self.depth += 1;
        let inside = self.disjunction()?;
        self.depth -= 1;
        self.expect(Kind::Close, "an operator or `)`")?;
        Ok(Node { offset, ..inside })
    }

    fn too_deep(&self) -> SyntaxError {
        let expected = format!("at most {} levels of nesting", self.max_depth);
        SyntaxError::expected(self.next.offset, &expected, "one more")
    }

    fn signed(&mut self) -> Parsing<Node> {
        let offset = self.next.offset;
        let (mut negative, mut after_minus) = (false, false);
        while let Some(sign) = self.next_operator([Operator::Add, Operator::Subtract]) {
            after_minus = sign == Operator::Subtract;
            negative ^= after_minus;
            self.advance()?;
        }
        // A literal takes the nearest minus as its own.
        let operand = if self.next.kind == Kind::Number {
            negative ^= after_minus;
            self.number(after_minus)
        } else {
            self.factor()
        };
        with_sign(offset, negative, operand?)
    }

    fn number(&mut self, after_minus: bool) -> Parsing<Node> {
        let token = self.next;
        let number = Numeral::read(token.text)
            .and_then(|(numeral, _)| numeral.value(after_minus))
            .map_err(|expected| token.instead_of(expected))?;
        self.advance()?;
        Ok(Node::new(token.offset, Expression::Number(number)))
    }

    fn leaf(&mut self) -> Parsing<Node> {
        let token = self.next;
        let expression = match token.kind {
            Kind::True => Expression::Boolean(true),
            Kind::False => Expression::Boolean(false),
            Kind::String => Expression::String(token.unquoted().into()),
            Kind::Identifier => Expression::Field(Field::named(token.text).ok_or_else(|| {
                token.instead_of(
                    "a property or one of the headers JMSCorrelationID, JMSDeliveryMode, \
                     JMSMessageID, JMSPriority, JMSTimestamp and JMSType",
                )
            })?),
            _ => return Err(token.instead_of("a name, a literal or `(`")),
        };
        self.advance()?;
        if token.kind == Kind::Identifier && self.next.kind == Kind::Open {
            return Err(self.next.instead_of("an operator").with_hint("there are no functions"));
        }
        Ok(Node::new(token.offset, expression))
    }
}

/// Brackets around a chain of the same operator change nothing.
fn add_term(terms: &mut Vec<Expression>, keyword: Kind, term: Node) {
    match (keyword, *term.expression) {
        (Kind::And, Expression::And(inner)) | (Kind::Or, Expression::Or(inner)) => {
            terms.extend(inner);
        }
        (_, other) => terms.push(other),
    }
}

/// An even number of NOTs stays as two, because NOT makes anything but a boolean unknown.
fn negate(mut condition: Box<Expression>, mut is_odd: bool) -> Box<Expression> {
    while let Expression::Not(inner) = *condition {
        (condition, is_odd) = (inner, !is_odd);
    }
    let once = Box::new(Expression::Not(condition));
    if is_odd { once } else { Box::new(Expression::Not(once)) }
}

/// A chain is worked out from the left, so one that begins another is simply its beginning.
fn chained(start: Node, rest: Vec<(Operator, Expression)>) -> Node {
    let chain = match *start.expression {
        Expression::Arithmetic { first, rest: earlier } => {
            Expression::Arithmetic { first, rest: earlier.into_iter().chain(rest).collect() }
        }
        other => Expression::Arithmetic { first: Box::new(other), rest: rest.into() },
    };
    Node::new(start.offset, chain)
}

/// In a comparison, `1`, `1L` and `1.0` are one value. In arithmetic their types matter.
fn comparand(side: Expression) -> Expression {
    match side {
        Expression::Number(number) => Expression::Number(number.simplest_to_compare()),
        other => other,
    }
}

fn compared(left: Node, comparison: Comparison, right: Node) -> Parsing<Node> {
    let offset = left.offset;
    let sides = if comparison.needs_order() {
        [left.ordered()?, right.ordered()?]
    } else {
        if let Some(left_type) = left.expression.known_type() {
            right
                .check(left_type)
                .map_err(|error| error.with_hint("unlike types never compare"))?;
        }
        [*left.expression, *right.expression]
    };
    Ok(Node::new(offset, Expression::Compare { comparison, sides: Box::new(sides.map(comparand)) }))
}

fn bounded(value: Node, negated: bool, low: Node, high: Node) -> Parsing<Node> {
    let offset = value.offset;
    let value_low_high =
        Box::new([value.ordered()?, low.ordered()?, high.ordered()?].map(comparand));
    Ok(Node::new(offset, Expression::Between { negated, value_low_high }))
}

fn with_sign(offset: usize, negative: bool, operand: Node) -> Parsing<Node> {
    let signed = match operand.of_type(Type::Number)? {
        Expression::Number(number) if negative => Expression::Number(number.negated()),
        literal @ Expression::Number(_) => literal,
        Expression::Sign { negative: inner, operand } => {
            Expression::Sign { negative: negative != inner, operand }
        }
        other => Expression::Sign { negative, operand: Box::new(other) },
    };
    Ok(Node::new(offset, signed))
}
