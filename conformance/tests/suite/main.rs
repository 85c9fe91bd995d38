//! Tests of the suite itself.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "tests fail by panicking"
)]

mod capabilities;
mod coverage;
mod outside;
mod sharing;
#[path = "../support/mod.rs"]
mod support;
mod tampering;
mod wrong_providers;

use futures::{StreamExt, stream};
use jms_conformance::{Case, Outcome, Suite, cases};

fn case(name: &str) -> Case {
    cases().into_iter().find(|case| case.name() == name).expect("there is no such case")
}

/// Runs every case, several at once, each on the suite that `suite_for` gives it.
async fn run_all(suite_for: impl Fn(&Case) -> Suite) -> Vec<(Case, Outcome)> {
    let runs = stream::iter(cases()).map(|case| {
        let suite = suite_for(&case);
        async move {
            let outcome = suite.run(&case).await;
            (case, outcome)
        }
    });
    runs.buffer_unordered(8).collect().await
}
