//! Random programs, run on a provider and judged by a reference model.
//!
//! The programs are the same on every run. `JMS_MODEL_SEED=N` picks others.

mod driver;
mod program;
mod reference;
#[cfg(test)]
mod tests;

use futures::future::join_all;
use jms_core::Capability;
use tokio::time::Instant;

use self::driver::Driver;
use self::program::{Step, Vocabulary};
use self::reference::Order;
use crate::harness::{Checked, Env, Failure};
use crate::{Case, Hook};

const PROGRAMS: usize = 24;
/// Most of a program's time is spent waiting for a disk or a network.
const PROGRAMS_AT_ONCE: usize = 6;

pub(crate) fn cases() -> Vec<Case> {
    vec![
        case!(
            random_programs_with_distinct_names_keep_the_rules,
            "ACK-1 ACK-3 ACK-7 RED-1 ORD-1 QUE-1 SUB-1"
        ),
        case!(
            random_programs_keep_the_rules,
            "ACK-1 ACK-3 ACK-7 ACK-9 RED-1 RED-2 ORD-1 ORD-2 QUE-1 QUE-2 RCV-3 REL-3 SUB-1 SUB-3"
        ),
        case!(
            random_programs_keep_the_rules_across_restarts,
            "ACK-7 REL-1 REL-2",
            Capability::Persistence,
            Hook::Restart
        ),
        case!(
            random_programs_keep_the_rules_across_crashes,
            "ACK-2 ACK-4 ACK-7 RED-3 REL-1 REL-2",
            Capability::Persistence,
            Hook::Crash
        ),
        case!(random_programs_lose_nothing, "ACK-1 ACK-3 ACK-7 QUE-1 SUB-1"),
        case!(
            random_programs_lose_nothing_across_crashes,
            "ACK-7 REL-1 REL-2",
            Capability::Persistence,
            Hook::Crash
        ),
    ]
}

async fn random_programs_keep_the_rules(env: Env) -> Checked {
    Exploration { has_clashing_names: true, ..Exploration::strict(&env) }.explore().await
}

async fn random_programs_with_distinct_names_keep_the_rules(env: Env) -> Checked {
    Exploration::strict(&env).explore().await
}

async fn random_programs_keep_the_rules_across_restarts(env: Env) -> Checked {
    Exploration { interruptions: vec![Step::Restart], ..Exploration::strict(&env) }.explore().await
}

async fn random_programs_keep_the_rules_across_crashes(env: Env) -> Checked {
    Exploration::strict(&env).with_crashes().explore().await
}

async fn random_programs_lose_nothing(env: Env) -> Checked {
    Exploration::of_losses(&env, 2 * PROGRAMS_AT_ONCE).explore().await
}

async fn random_programs_lose_nothing_across_crashes(env: Env) -> Checked {
    Exploration::of_losses(&env, PROGRAMS_AT_ONCE).with_crashes().explore().await
}

struct Exploration<'a> {
    env: &'a Env,
    programs: usize,
    interruptions: Vec<Step>,
    has_clashing_names: bool,
    order: Order,
}

struct Failed {
    transcript: Vec<String>,
    failure: Failure,
}

impl<'a> Exploration<'a> {
    fn strict(env: &'a Env) -> Self {
        let (programs, interruptions, order) = (PROGRAMS, Vec::new(), Order::Judged);
        Self { env, programs, interruptions, has_clashing_names: false, order }
    }

    /// Holds a provider that can reorder what competing consumers give back to all of the other rules.
    fn of_losses(env: &'a Env, programs: usize) -> Self {
        Self { programs, order: Order::Free, ..Self::strict(env) }
    }

    fn with_crashes(self) -> Self {
        let restart = self.env.has_hook(Hook::Restart).then_some(Step::Restart);
        Self {
            interruptions: [Step::Crash, Step::Crash].into_iter().chain(restart).collect(),
            ..self
        }
    }

    async fn explore(&self) -> Checked {
        let seed = std::env::var("JMS_MODEL_SEED").map_or(Ok(1), |seed| seed.parse::<u64>())?;
        let vocabulary = Vocabulary {
            capabilities: self.env.capabilities(),
            interruptions: self.interruptions.clone(),
            has_clashing_names: self.has_clashing_names,
        };
        for programs in vocabulary.programs(seed, self.programs)?.chunks(PROGRAMS_AT_ONCE) {
            let outcomes = join_all(programs.iter().map(|program| self.run(program))).await;
            for (program, outcome) in programs.iter().zip(outcomes) {
                if let Some(failed) = outcome? {
                    let Failed { transcript, failure } = self.shrink(program.clone(), failed).await;
                    let steps = transcript.join("\n  ");
                    return Err(Failure::new(format!("with seed {seed}:\n  {steps}\n{failure}")));
                }
            }
        }
        Ok(())
    }

    /// Runs a program on a fixture of its own.
    async fn run(&self, program: &[Step]) -> Checked<Option<Failed>> {
        let env = self.env.fresh().await?;
        let mut transcript = Vec::new();
        let outcome = Driver::run(&env, program, self.order, &mut transcript).await;
        let finished = env.finish().await;
        Ok(outcome.and(finished).err().map(|failure| Failed { transcript, failure }))
    }

    /// Leaves out steps until every one is needed for a failure, or patience runs out. Proptest's own
    /// shrinking tries each step only once, and a step can become needless when a later one goes.
    async fn shrink(&self, mut program: Vec<Step>, mut failed: Failed) -> Failed {
        let deadline = Instant::now() + self.env.patience();
        let mut width = program.len().div_ceil(2);
        while width > 0 {
            let (mut start, length_before) = (0, program.len());
            while start < program.len() && Instant::now() < deadline {
                let mut shorter = program.clone();
                shorter.drain(start..program.len().min(start + width));
                match self.run(&shorter).await {
                    Ok(Some(again)) => (program, failed) = (shorter, again),
                    _ => start += width,
                }
            }
            if program.len() == length_before {
                width /= 2;
            }
        }
        failed
    }
}
