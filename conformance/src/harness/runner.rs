//! The suite under `cargo test`.

use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

use super::{Case, Need, Outcome, Suite};

/// The `main` of a test target that has `harness = false`. Each case is a test, and one that is
/// skipped shows as ignored, with the reason.
#[derive(Debug)]
#[must_use]
pub struct Runner {
    suite: Suite,
    may_lack: Option<Vec<Need>>,
}

impl Runner {
    /// Runs every case that the command line selects.
    pub fn new(suite: Suite) -> Self {
        Self { suite, may_lack: None }
    }

    /// Fails a case that is skipped for anything else, so that losing a capability is noticed.
    pub fn skip_only_for(mut self, needs: impl IntoIterator<Item = Need>) -> Self {
        self.may_lack = Some(needs.into_iter().collect());
        self
    }

    /// Reads the usual arguments of a test binary, and runs the tests.
    pub fn main(self) -> ExitCode {
        let runtime = match Runtime::new() {
            Ok(runtime) => runtime,
            Err(error) => {
                eprintln!("cannot start a Tokio runtime: {error}");
                return ExitCode::FAILURE;
            }
        };
        let cases = crate::cases().into_iter().map(|case| (case, OnceCell::new())).collect();
        let run = Arc::new(Run { runner: self, runtime, cases });
        let trials: Vec<_> = (run.cases.iter().enumerate())
            .map(|(index, (case, _))| {
                let run = run.clone();
                Trial::ignorable_test(case.name(), move || run.judge(index))
            })
            .collect();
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

    fn judge(&self, index: usize) -> Result<Completion, Failed> {
        let outcome = self.outcome(index);
        let reason = outcome.reason().unwrap_or_default();
        let may_lack = |need| self.runner.may_lack.as_ref().is_none_or(|list| list.contains(need));
        match outcome {
            Outcome::Passed => Ok(Completion::Completed),
            Outcome::Skipped(needs) if needs.iter().all(may_lack) => {
                Ok(Completion::ignored_with(reason))
            }
            _ => Err(format!("{}: {reason}", self.cases[index].0.rules().join(", ")).into()),
        }
    }
}
