//! The suite under `cargo test`.

mod table;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

use self::table::Column;
use crate::harness::{Case, Hook, Need, Outcome, Suite};

/// The `main` of a test target that has `harness = false`. Each case is a test, and one that is
/// skipped shows as ignored, with the reason.
#[derive(Debug)]
#[must_use]
pub struct Runner {
    suite: Suite,
    may_lack: Option<Vec<Need>>,
    column: Option<Column>,
}

impl Runner {
    /// Runs every case that the command line selects.
    pub fn new(suite: Suite) -> Self {
        Self { suite, may_lack: None, column: None }
    }

    /// Fails a case that is skipped for anything else, so that losing a capability is noticed.
    pub fn skip_only_for(mut self, needs: impl IntoIterator<Item = Need>) -> Self {
        self.may_lack = Some(needs.into_iter().collect());
        self
    }

    /// Adds the test `the_table_of_rules_is_current`, which compares the results with this
    /// provider's column of the table in a Markdown page. With `JMS_CONFORMANCE_UPDATE` set, it
    /// writes the column instead.
    pub fn table(mut self, page: impl Into<PathBuf>, provider: impl Into<String>) -> Self {
        self.column = Some(Column { page: page.into(), provider: provider.into() });
        self
    }

    /// Reads the usual arguments of a test binary, and runs the tests.
    pub fn main(mut self) -> ExitCode {
        let runtime = match Runtime::new() {
            Ok(runtime) => runtime,
            Err(error) => {
                eprintln!("cannot start a Tokio runtime: {error}");
                return ExitCode::FAILURE;
            }
        };
        let mut cases = crate::cases();
        // Last and together, for fixtures that share one broker and its restarts.
        cases.sort_by_key(|case| {
            [Hook::Crash, Hook::Restart].map(|hook| case.needs().contains(&hook.into()))
        });
        let cases = cases.into_iter().map(|case| (case, OnceCell::new())).collect();
        let column = self.column.take();
        let run = Arc::new(Run { runner: self, runtime, cases });
        let mut trials: Vec<_> = (run.cases.iter().enumerate())
            .map(|(index, (case, _))| {
                let run = run.clone();
                Trial::ignorable_test(case.name(), move || run.judge(index))
            })
            .collect();
        trials.extend(column.map(|column| {
            Trial::test("the_table_of_rules_is_current", move || Ok(column.check(&run.results())?))
        }));
        libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
    }
}

struct Run {
    runner: Runner,
    runtime: Runtime,
    cases: Vec<(Case, OnceCell<Outcome>)>,
}

impl Run {
    /// Runs the case the first time that it is asked for.
    fn outcome(&self, index: usize) -> &Outcome {
        let (case, outcome) = &self.cases[index];
        self.runtime.block_on(outcome.get_or_init(|| self.runner.suite.run(case)))
    }

    fn results(&self) -> Vec<(&Case, &Outcome)> {
        self.cases
            .iter()
            .enumerate()
            .map(|(index, (case, _))| (case, self.outcome(index)))
            .collect()
    }

    fn judge(&self, index: usize) -> Result<Completion, Failed> {
        let outcome = self.outcome(index);
        let reason = outcome.reason().unwrap_or_default();
        let may_lack = |need| self.runner.may_lack.as_ref().is_none_or(|list| list.contains(need));
        match outcome {
            Outcome::Passed => Ok(Completion::Completed),
            Outcome::Excepted(_) => Ok(Completion::ignored_with(reason)),
            Outcome::Skipped(needs) if needs.iter().all(may_lack) => {
                Ok(Completion::ignored_with(reason))
            }
            _ => Err(format!("{}: {reason}", self.cases[index].0.rules().join(", ")).into()),
        }
    }
}
