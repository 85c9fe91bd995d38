//! Expressions over 64-bit integers, with `+ - * /` and brackets.

use std::iter::Peekable;
use std::str::{Chars, FromStr};

use anyhow::{Context, Error, Result, anyhow, ensure};

/// This also bounds the depth of recursion, and the tasks that one expression makes.
const LONGEST: usize = 500;

pub(crate) enum Expression {
    Number(i64),
    /// One of `+ - * /`, between two operands.
    Binary(Box<Self>, char, Box<Self>),
}

impl FromStr for Expression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(text.len() <= LONGEST, "the expression is longer than {LONGEST} bytes");
        let mut parser = Parser { rest: text.chars().peekable(), column: 1 };
        let expression = parser.sum()?;
        parser.skip_blanks();
        match parser.rest.peek() {
            None => Ok(expression),
            Some(_) => Err(parser.expected("an operator")),
        }
    }
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    column: usize,
}

impl Parser<'_> {
    fn sum(&mut self) -> Result<Expression> {
        self.chain("+-", |parser| parser.chain("*/", Self::operand))
    }

    fn chain(
        &mut self,
        operators: &str,
        operand: fn(&mut Self) -> Result<Expression>,
    ) -> Result<Expression> {
        let mut left = operand(self)?;
        while let Some(operator) = self.symbol(operators) {
            left = Expression::Binary(left.into(), operator, operand(self)?.into());
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Expression> {
        match self.symbol("(-") {
            Some('(') => {
                let inside = self.sum()?;
                self.symbol(")").map(|_| inside).ok_or_else(|| self.expected("an operator or `)`"))
            }
            Some(_) => {
                Ok(Expression::Binary(Expression::Number(0).into(), '-', self.operand()?.into()))
            }
            None => {
                let digits: String =
                    std::iter::from_fn(|| self.take(|c| c.is_ascii_digit())).collect();
                ensure!(!digits.is_empty(), self.expected("a whole number or `(`"));
                let number = digits.parse().ok().map(Expression::Number);
                number.with_context(|| format!("{digits} overflows a 64-bit integer"))
            }
        }
    }

    fn symbol(&mut self, symbols: &str) -> Option<char> {
        self.skip_blanks();
        self.take(|c| symbols.contains(c))
    }

    fn skip_blanks(&mut self) {
        while self.take(char::is_whitespace).is_some() {}
    }

    fn take(&mut self, is_wanted: impl Fn(char) -> bool) -> Option<char> {
        self.rest.next_if(|c| is_wanted(*c)).inspect(|_| self.column += 1)
    }

    fn expected(&mut self, what: &str) -> Error {
        let found = self.rest.peek().map_or("the end".into(), |c| format!("{c:?}"));
        anyhow!("expected {what} at column {}, and found {found}", self.column)
    }
}
