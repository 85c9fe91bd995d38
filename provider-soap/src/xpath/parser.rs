//! From tokens to an expression, with its names resolved and its types checked.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use super::axes::Axis;
use super::functions::{Callee, Function, signature};
use super::lexer::{Lexeme, Token, quoted, tokenize};
use super::syntax::{Arithmetic, Comparator, Expr, NodeTest, Selection, Step};

pub(super) const MOST_BYTES: usize = 8 << 10;
/// Of parentheses, predicates and arguments together.
pub(super) const MOST_NESTING: usize = 32;

type Parsed<T> = Result<T, String>;

pub(super) fn parse(text: &str, prefixes: &[(String, String)]) -> Parsed<Expr> {
    if text.len() > MOST_BYTES {
        return Err(format!("the expression is longer than the limit of {MOST_BYTES} bytes"));
    }
    let mut parser = Parser {
        lexemes: tokenize(text)?,
        at: 0,
        nesting: 0,
        reads_position: false,
        prefixes,
        namespaces: HashMap::from([("xml", roxmltree::NS_XML_URI.into())]),
    };
    let expr = parser.or()?;
    parser.expect(Token::End, "an operator")?;
    Ok(expr)
}

struct Parser<'t> {
    lexemes: Vec<Lexeme<'t>>,
    at: usize,
    nesting: usize,
    /// Whether the innermost predicate has called `position` or `last` so far.
    reads_position: bool,
    prefixes: &'t [(String, String)],
    /// Those of the prefixes met so far.
    namespaces: HashMap<&'t str, Arc<str>>,
}

impl<'t> Parser<'t> {
    fn peek(&self) -> Lexeme<'t> {
        self.lexemes[self.at]
    }

    fn advance(&mut self) {
        self.at = (self.at + 1).min(self.lexemes.len() - 1);
    }

    fn take(&mut self, token: Token<'_>) -> bool {
        let is_next = self.peek().token == token;
        if is_next {
            self.advance();
        }
        is_next
    }

    fn expect(&mut self, token: Token<'_>, wanted: &str) -> Parsed<()> {
        if self.take(token) { Ok(()) } else { Err(self.unexpected(wanted)) }
    }

    fn unexpected(&self, wanted: &str) -> String {
        let Lexeme { token, text, column } = self.peek();
        let found = if token == Token::End { "the end".to_owned() } else { quoted(text) };
        format!("expected {wanted} at column {column}, but found {found}")
    }

    fn nested(&mut self) -> Parsed<Expr> {
        if self.nesting == MOST_NESTING {
            let column = self.peek().column;
            return Err(format!(
                "the nesting at column {column} passes the limit of {MOST_NESTING}"
            ));
        }
        self.nesting += 1;
        let expr = self.or();
        self.nesting -= 1;
        expr
    }

    fn or(&mut self) -> Parsed<Expr> {
        self.list(Self::and, Token::Or, Expr::Or)
    }

    fn and(&mut self) -> Parsed<Expr> {
        self.list(Self::equality, Token::And, Expr::And)
    }

    fn equality(&mut self) -> Parsed<Expr> {
        let operators = [Comparator::Equal, Comparator::NotEqual];
        self.chain(Self::ordering, &operators, Token::Comparator, Expr::Comparison)
    }

    fn ordering(&mut self) -> Parsed<Expr> {
        use Comparator::{Greater, GreaterOrEqual, Less, LessOrEqual};
        let operators = [Less, LessOrEqual, Greater, GreaterOrEqual];
        self.chain(Self::sum, &operators, Token::Comparator, Expr::Comparison)
    }

    fn sum(&mut self) -> Parsed<Expr> {
        let operators = [Arithmetic::Add, Arithmetic::Subtract];
        self.chain(Self::product, &operators, Token::Arithmetic, Expr::Arithmetic)
    }

    fn product(&mut self) -> Parsed<Expr> {
        let operators = [Arithmetic::Multiply, Arithmetic::Divide, Arithmetic::Remainder];
        self.chain(Self::signed, &operators, Token::Arithmetic, Expr::Arithmetic)
    }

    fn list(
        &mut self,
        operand: fn(&mut Self) -> Parsed<Expr>,
        separator: Token<'_>,
        join: fn(Vec<Expr>) -> Expr,
    ) -> Parsed<Expr> {
        let mut operands = vec![operand(self)?];
        while self.take(separator) {
            operands.push(operand(self)?);
        }
        Ok(<[Expr; 1]>::try_from(operands).map_or_else(join, |[only]| only))
    }

    fn chain<O: Copy>(
        &mut self,
        operand: fn(&mut Self) -> Parsed<Expr>,
        operators: &[O],
        token: fn(O) -> Token<'t>,
        join: impl FnOnce(Box<Expr>, Vec<(O, Expr)>) -> Expr,
    ) -> Parsed<Expr> {
        let (first, mut rest) = (operand(self)?, Vec::new());
        while let Some(&operator) = operators.iter().find(|&&one| self.take(token(one))) {
            rest.push((operator, operand(self)?));
        }
        Ok(if rest.is_empty() { first } else { join(Box::new(first), rest) })
    }

    fn signed(&mut self) -> Parsed<Expr> {
        let mut signs = 0;
        while self.take(Token::Arithmetic(Arithmetic::Subtract)) {
            signs += 1;
        }
        let operand = self.union()?;
        Ok(match signs {
            0 => operand,
            _ if signs % 2 == 1 => Expr::Negation(Box::new(operand)),
            _ => Expr::Call(Function::Number, vec![operand]),
        })
    }

    fn union(&mut self) -> Parsed<Expr> {
        let column = self.peek().column;
        let first = self.path()?;
        if self.peek().token != Token::Pipe {
            return Ok(first);
        }
        let mut members = vec![node_set(first, column, "a union")?];
        while self.take(Token::Pipe) {
            let column = self.peek().column;
            members.push(node_set(self.path()?, column, "a union")?);
        }
        Ok(Expr::Nodes(Selection::Union(members)))
    }

    fn path(&mut self) -> Parsed<Expr> {
        let Lexeme { token, column, .. } = self.peek();
        let mut steps = Vec::new();
        let start = if starts_step(token) {
            steps.push(self.step()?);
            Selection::Context
        } else if token == Token::Slash && !starts_step(self.lexemes[self.at + 1].token) {
            self.advance();
            return Ok(Expr::Nodes(Selection::Root));
        } else if self.is_at_slash() {
            Selection::Root
        } else {
            let filtered = self.filtered()?;
            if !self.is_at_slash() {
                return Ok(filtered);
            }
            node_set(filtered, column, "a path")?
        };
        while self.is_at_slash() {
            let descends = self.peek().token == Token::DoubleSlash;
            self.advance();
            let mut step = self.step()?;
            if descends && step.axis == Axis::Child && step.positional.is_empty() {
                // The same nodes, in one walk and already in order.
                step.axis = Axis::Descendant;
            } else if descends {
                steps.push(Step::new(Axis::DescendantOrSelf, NodeTest::Node));
            }
            steps.push(step);
        }
        Ok(Expr::Nodes(Selection::Path(Box::new(start), steps)))
    }

    fn is_at_slash(&self) -> bool {
        matches!(self.peek().token, Token::Slash | Token::DoubleSlash)
    }

    fn step(&mut self) -> Parsed<Step> {
        if self.take(Token::Dot) {
            return Ok(Step::new(Axis::Itself, NodeTest::Node));
        }
        if self.take(Token::DoubleDot) {
            return Ok(Step::new(Axis::Parent, NodeTest::Node));
        }
        let mut step = Step::new(self.axis()?, self.node_test()?);
        while let Some((predicate, is_positional)) = self.predicate()? {
            if is_positional || !step.positional.is_empty() {
                step.positional.push(predicate);
            } else {
                step.conditions.push(predicate);
            }
        }
        Ok(step)
    }

    fn axis(&mut self) -> Parsed<Axis> {
        let Lexeme { token: Token::Axis(name), column, .. } = self.peek() else {
            return Ok(if self.take(Token::At) { Axis::Attribute } else { Axis::Child });
        };
        self.advance();
        Axis::named(name).ok_or_else(|| format!("{} at column {column} is no axis", quoted(name)))
    }

    fn node_test(&mut self) -> Parsed<NodeTest> {
        let Lexeme { token, column, .. } = self.peek();
        if let Token::Name { prefix, local } = token {
            self.advance();
            let namespace = match prefix {
                Some(prefix) => Some(self.namespace(prefix, column)?),
                None => (local != "*").then(Arc::default),
            };
            return Ok(NodeTest::Name { namespace, local: (local != "*").then(|| local.into()) });
        }
        let mut test = node_type(token).ok_or_else(|| self.unexpected("a name or a node test"))?;
        self.advance();
        if let (NodeTest::Instruction(target), Token::Literal(name)) =
            (&mut test, self.peek().token)
        {
            *target = Some(name.into());
            self.advance();
        }
        self.expect(Token::CloseParenthesis, "\")\"")?;
        Ok(test)
    }

    fn namespace(&mut self, prefix: &'t str, column: usize) -> Parsed<Arc<str>> {
        if let Some(namespace) = self.namespaces.get(prefix) {
            return Ok(Arc::clone(namespace));
        }
        match self.prefixes.iter().find(|(declared, _)| declared == prefix) {
            Some((_, namespace)) if !namespace.is_empty() => {
                Ok(Arc::clone(self.namespaces.entry(prefix).or_insert(namespace.as_str().into())))
            }
            _ => Err(format!("the prefix {} at column {column} is not declared", quoted(prefix))),
        }
    }

    /// The next predicate, if any, and whether it depends on position or size.
    fn predicate(&mut self) -> Parsed<Option<(Expr, bool)>> {
        if !self.take(Token::OpenBracket) {
            return Ok(None);
        }
        let outer = mem::take(&mut self.reads_position);
        let predicate = self.nested()?;
        self.expect(Token::CloseBracket, "\"]\"")?;
        let is_positional = mem::replace(&mut self.reads_position, outer) || predicate.is_number();
        Ok(Some((predicate, is_positional)))
    }

    fn filtered(&mut self) -> Parsed<Expr> {
        let column = self.peek().column;
        let (primary, mut predicates) = (self.primary()?, Vec::new());
        while let Some((predicate, _)) = self.predicate()? {
            predicates.push(predicate);
        }
        if predicates.is_empty() {
            return Ok(primary);
        }
        let nodes = node_set(primary, column, "a predicate")?;
        Ok(Expr::Nodes(Selection::Filter(Box::new(nodes), predicates)))
    }

    fn primary(&mut self) -> Parsed<Expr> {
        let constant = match self.peek().token {
            Token::Number(number) => Expr::Number(number),
            Token::Literal(text) => Expr::Literal(text.into()),
            Token::Call(name) => return self.call(name),
            _ => {
                self.expect(Token::OpenParenthesis, "a value or a path")?;
                let inner = self.nested()?;
                self.expect(Token::CloseParenthesis, "\")\"")?;
                return Ok(inner);
            }
        };
        self.advance();
        Ok(constant)
    }

    fn call(&mut self, name: &str) -> Parsed<Expr> {
        let column = self.peek().column;
        let (callee, arity) = signature(name).ok_or_else(|| {
            format!("the function {} at column {column} is not in XPath 1.0", quoted(name))
        })?;
        self.advance();
        let (first_column, mut arguments) = (self.peek().column, Vec::new());
        while !self.take(Token::CloseParenthesis) {
            if !arguments.is_empty() {
                self.expect(Token::Comma, "\",\" or \")\"")?;
            }
            arguments.push(self.nested()?);
        }
        let given = arguments.len();
        if !arity.allows(given) {
            return Err(format!("{name}() at column {column} takes {arity}, not {given}"));
        }
        Ok(match callee {
            // Only a DTD can make an attribute an ID.
            Callee::Id => Expr::Nodes(Selection::Nothing),
            Callee::OfSet(function) => {
                let argument = arguments.pop().unwrap_or(Expr::Nodes(Selection::Context));
                Expr::SetCall(function, node_set(argument, first_column, &format!("{name}()"))?)
            }
            Callee::OfValues(function) => {
                self.reads_position |= matches!(function, Function::Position | Function::Last);
                Expr::Call(function, arguments)
            }
        })
    }
}

fn node_set(expr: Expr, column: usize, user: &str) -> Parsed<Selection> {
    match expr {
        Expr::Nodes(selection) => Ok(selection),
        _ => Err(format!("{user} needs a node-set, and the value at column {column} is not one")),
    }
}

fn starts_step(token: Token<'_>) -> bool {
    matches!(token, Token::Name { .. } | Token::Axis(_) | Token::At | Token::Dot | Token::DoubleDot)
        || node_type(token).is_some()
}

fn node_type(token: Token<'_>) -> Option<NodeTest> {
    match token {
        Token::Call("node") => Some(NodeTest::Node),
        Token::Call("text") => Some(NodeTest::Text),
        Token::Call("comment") => Some(NodeTest::Comment),
        Token::Call("processing-instruction") => Some(NodeTest::Instruction(None)),
        _ => None,
    }
}
