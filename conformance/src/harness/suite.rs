//! Running one case on one provider.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use jms_core::{ConnectionFactory, Result};

use super::fixture::Lent;
use super::{Case, Checked, Env, Failure, Fixture, Need, refusal};

/// How many waits of the whole patience one case may take.
const WAITS_PER_CASE: u32 = 4;

/// How a case ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The provider keeps the case's rules.
    Passed,
    /// It does not, in this way.
    Failed(String),
    /// The case cannot run without these. Any capability among them was refused as it should be.
    Skipped(Vec<Need>),
    /// The provider is [known to fail](Suite::except) the case, for this reason.
    Excepted(String),
}

impl Outcome {
    /// `passed`, `failed` or `skipped`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed(_) => "failed",
            Self::Skipped(_) | Self::Excepted(_) => "skipped",
        }
    }

    /// Why the case failed or was skipped.
    pub fn reason(&self) -> Option<String> {
        let lack = |need: &Need| match need {
            Need::Capability(capability) => format!("the provider does not declare {capability}"),
            Need::Hook(hook) => format!("the fixture has no {hook}"),
        };
        match self {
            Self::Passed => None,
            Self::Failed(reason) | Self::Excepted(reason) => Some(reason.clone()),
            Self::Skipped(needs) => Some(needs.iter().map(lack).collect::<Vec<_>>().join("; ")),
        }
    }
}

type MakeFixture = dyn Fn() -> BoxFuture<'static, Result<Box<dyn Fixture>>> + Send + Sync;

/// A provider, ready to be checked.
///
/// ```
/// # #[tokio::main] async fn main() -> jms_core::Result<()> {
/// let suite = jms_conformance::Suite::sharing(jms_api::factory("mem://").await?);
/// for case in jms_conformance::cases().iter().take(3) {
///     let outcome = suite.run(case).await;
///     println!("{} {:?} {}", case.name(), case.rules(), outcome.label());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Suite {
    make_fixture: Arc<MakeFixture>,
    pub(super) patience: Duration,
    exceptions: Vec<(String, String)>,
}

impl Suite {
    /// Calls `make` for each case's fixture, which can be a bare factory.
    pub fn new<F, Fut>(make: impl Fn() -> Fut + Send + Sync + 'static) -> Self
    where
        F: Fixture + 'static,
        Fut: Future<Output = Result<F>> + Send + 'static,
    {
        let boxed = |made: Result<F>| made.map(|fixture| Box::new(fixture) as Box<dyn Fixture>);
        let make_fixture = Arc::new(move || make().map(boxed).boxed());
        Self { make_fixture, patience: Duration::from_secs(30), exceptions: Vec::new() }
    }

    /// Runs every case on one factory, which must set no client id, and leaves it open.
    pub fn sharing(factory: Arc<dyn ConnectionFactory>) -> Self {
        let lent: Arc<dyn ConnectionFactory> = Arc::new(Lent(factory));
        Self::new(move || ready(Ok(lent.clone())))
    }

    /// Sets how long a case waits for something that must happen: 30 s by default. A whole case
    /// may take four times as long.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Leaves out a case, or all whose names go on from `cases` with `::`, because of a fault in a
    /// broker that the provider cannot make up for. A case that is skipped anyway stays so.
    pub fn except(mut self, cases: impl Into<String>, reason: impl Into<String>) -> Self {
        self.exceptions.push((cases.into(), reason.into()));
        self
    }

    pub(crate) async fn fixture(&self) -> Result<Box<dyn Fixture>> {
        (self.make_fixture)().await
    }

    /// Runs a case, and removes what it sent. Any number can run at once, in a Tokio runtime.
    ///
    /// Cancel safety: a case that is dropped leaves its messages behind.
    pub async fn run(&self, case: &Case) -> Outcome {
        let exception = self.exceptions.iter().find(|(cases, _)| {
            case.name()
                .strip_prefix(cases)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
        });
        let exception = exception.map(|(_, reason)| reason.as_str());
        let checked = async {
            let env = self.guard("starting the fixture", Env::start(self)).await?;
            let outcome = self.guard("the case", run_or_skip(case, &env, exception)).await;
            let finished = self.guard("cleaning up", env.finish()).await;
            outcome.and_then(|outcome| finished.map(|()| outcome))
        };
        checked.await.unwrap_or_else(|failure| Outcome::Failed(failure.to_string()))
    }

    /// Turns a hang or a panic into a failure.
    async fn guard<T>(&self, step: &str, work: impl Future<Output = Checked<T>>) -> Checked<T> {
        let limit = self.patience.saturating_mul(WAITS_PER_CASE);
        match tokio::time::timeout(limit, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(checked)) => checked,
            Ok(Err(_)) => Err(Failure::new(format!("{step} panicked"))),
            Err(_) => Err(Failure::new(format!("{step} did not end within {limit:?}"))),
        }
    }
}

async fn run_or_skip(case: &Case, env: &Env, exception: Option<&str>) -> Checked<Outcome> {
    let mut lacking = Vec::new();
    for &need in case.needs() {
        match need {
            Need::Capability(capability) if !env.capabilities().has(capability) => {
                refusal::check(env, capability).await?;
                env.close_connections().await?;
            }
            Need::Hook(hook) if !env.has_hook(hook) => {}
            _ => continue,
        }
        lacking.push(need);
    }
    if !lacking.is_empty() {
        return Ok(Outcome::Skipped(lacking));
    }
    if let Some(reason) = exception {
        return Ok(Outcome::Excepted(reason.to_owned()));
    }
    (case.body)(env.clone()).await.map(|()| Outcome::Passed)
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Suite").field("patience", &self.patience).finish_non_exhaustive()
    }
}
