//! `jms conformance`.

use std::pin::pin;

use clap::Args;
use futures::{StreamExt, stream};
use jms_conformance::{Case, Outcome, Suite};
use serde::Serialize;

use crate::diagnostics;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::{Output, Unwritten};
use crate::provider::Provider;

/// Most of a case's time goes to waiting for a disk, a network or the clock.
const CASES_AT_ONCE: usize = 4;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Run only the cases whose names contain this
    filter: Option<String>,

    /// Print a JSON line for each case
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(
    Arguments { filter, json }: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    if provider.client_id()?.is_some() {
        return Err(Failure::bad_input("the cases choose their own client ids; give none"));
    }
    let mut cases = jms_conformance::cases();
    cases.retain(|case| filter.as_ref().is_none_or(|part| case.name().contains(part)));
    let width = (cases.iter().map(|case| case.name().len()).max())
        .ok_or_else(|| Failure::bad_input("no case has that in its name"))?;
    let line = |case: &Case, outcome: &Outcome| {
        if json { json_line(case, outcome) } else { Ok(table_row(case, outcome, width)) }
    };
    let outcomes = provider
        .with_factory(async |factory| {
            run_all(&Suite::sharing(factory.clone()), &cases, line, interrupt).await
        })
        .await?;

    let count = |label| outcomes.iter().filter(|outcome| outcome.label() == label).count();
    let (passed, failed, skipped) = (count("passed"), count("failed"), count("skipped"));
    diagnostics::say(format_args!("{passed} passed, {failed} failed, {skipped} skipped"));
    match failed {
        0 if outcomes.len() < cases.len() => Err(Failure::interrupted()),
        0 => Ok(()),
        _ => Err(Failure::failed("the provider does not conform")),
    }
}

/// Whatever happens, a case that has begun runs to its end, where it cleans up.
async fn run_all(
    suite: &Suite,
    cases: &[Case],
    line: impl Fn(&Case, &Outcome) -> Result<String>,
    interrupt: &Interrupt,
) -> Result<Vec<Outcome>> {
    let begun = stream::iter(cases).take_until(interrupt.requested());
    let ending = begun.map(async |case| (case, suite.run(case).await)).buffered(CASES_AT_ONCE);
    let mut ending = pin!(ending);
    let (mut output, mut printed) = (Output::new(interrupt), Ok(()));
    let mut outcomes = Vec::new();
    while let Some((case, outcome)) = ending.next().await {
        if printed.is_ok() {
            output.line(line(case, &outcome)?);
            printed = output.flush().await;
        }
        outcomes.push(outcome);
    }
    printed.or_else(Unwritten::unless_unwanted).map(|()| outcomes)
}

fn table_row(case: &Case, outcome: &Outcome, width: usize) -> String {
    let row = format!("{:8} {:width$}  {}", outcome.label(), case.name(), case.rules().join(" "));
    let reason = outcome.reason().unwrap_or_default();
    reason.lines().fold(row, |row, line| format!("{row}\n{:10} {line}", ""))
}

fn json_line(case: &Case, outcome: &Outcome) -> Result<String> {
    #[derive(Serialize)]
    struct Line<'a> {
        case: &'a str,
        rules: &'a [&'a str],
        result: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    }
    let (result, reason) = (outcome.label(), outcome.reason());
    serde_json::to_string(&Line { case: case.name(), rules: case.rules(), result, reason })
        .map_err(Failure::failed)
}
