//! The arithmetic, which is the same in every style.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use futures::future::{BoxFuture, try_join};
use jms_api::async_trait;
use serde::{Deserialize, Serialize};

use crate::expression::Expression;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub(crate) enum Operation {
    Multiply,
    Divide,
}

impl Operation {
    pub(crate) const ALL: [Self; 2] = [Self::Multiply, Self::Divide];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Multiply => "multiply",
            Self::Divide => "divide",
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) operation: Operation,
    left: i64,
    right: i64,
}

/// A number, or why there is none. That is an answer too, since another try would give the same.
pub(crate) type Outcome = Result<i64, String>;

impl Task {
    /// What a worker does. Doing it twice is harmless, so at least once is enough.
    pub(crate) async fn work(self, delay: Duration) -> Outcome {
        eprintln!("working on {self}");
        tokio::time::sleep(delay).await;
        let number = match self.operation {
            Operation::Multiply => self.left.checked_mul(self.right),
            Operation::Divide if self.right == 0 => return Err(format!("{self} divides by zero")),
            Operation::Divide => self.left.checked_div(self.right),
        };
        number.ok_or_else(|| format!("{self} overflows a 64-bit integer"))
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let symbol = if self.operation == Operation::Multiply { '*' } else { '/' };
        write!(f, "{} {symbol} {}", self.left, self.right)
    }
}

/// A style's way to have a task done.
#[async_trait]
pub(crate) trait Workers: Send + Sync {
    async fn ask(&self, task: Task) -> Result<Outcome>;
}

/// What the service does.
pub(crate) async fn evaluate(text: &str, workers: &dyn Workers, limit: Duration) -> Outcome {
    let evaluation = async {
        let expression = text.parse()?;
        let value = tokio::time::timeout(limit, value_of(&expression, workers)).await;
        value.ok().with_context(|| {
            format!("no answer came in {limit:?}; start a worker for each operation")
        })?
    };
    evaluation.await.map_err(|error: Error| format!("{error:#}"))
}

/// The two sides of an operator are worked on side by side. Sums are the service's own job.
fn value_of<'a>(
    expression: &'a Expression,
    workers: &'a dyn Workers,
) -> BoxFuture<'a, Result<i64>> {
    Box::pin(async move {
        let (left, operator, right) = match expression {
            Expression::Number(number) => return Ok(*number),
            Expression::Binary(left, operator, right) => (left, *operator, right),
        };
        let (left, right) = try_join(value_of(left, workers), value_of(right, workers)).await?;
        let overflow = || format!("{left} {operator} {right} overflows a 64-bit integer");
        let operation = match operator {
            '+' => return left.checked_add(right).with_context(overflow),
            '-' => return left.checked_sub(right).with_context(overflow),
            '*' => Operation::Multiply,
            _ => Operation::Divide,
        };
        workers.ask(Task { operation, left, right }).await?.map_err(Error::msg)
    })
}
