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
    ]
}

async fn random_programs_keep_the_rules(env: Env) -> Checked {
    explore(&env, Vec::new(), true).await
}

async fn random_programs_with_distinct_names_keep_the_rules(env: Env) -> Checked {
    explore(&env, Vec::new(), false).await
}

async fn random_programs_keep_the_rules_across_restarts(env: Env) -> Checked {
    explore(&env, vec![Step::Restart], false).await
}

async fn random_programs_keep_the_rules_across_crashes(env: Env) -> Checked {
    let restart = env.has_hook(Hook::Restart).then_some(Step::Restart);
    explore(&env, [Step::Crash, Step::Crash].into_iter().chain(restart).collect(), false).await
}

async fn explore(env: &Env, interruptions: Vec<Step>, has_clashing_names: bool) -> Checked {
    let seed = std::env::var("JMS_MODEL_SEED").map_or(Ok(1), |seed| seed.parse::<u64>())?;
    let vocabulary =
        Vocabulary { capabilities: env.capabilities(), interruptions, has_clashing_names };
    for programs in vocabulary.programs(seed, PROGRAMS)?.chunks(PROGRAMS_AT_ONCE) {
        let outcomes = join_all(programs.iter().map(|program| run(env, program))).await;
        for (program, outcome) in programs.iter().zip(outcomes) {
            if let Some(failed) = outcome? {
                let Failed { transcript, failure } = shrink(env, program.clone(), failed).await;
                let steps = transcript.join("\n  ");
                return Err(Failure::new(format!("with seed {seed}:\n  {steps}\n{failure}")));
            }
        }
    }
    Ok(())
}

struct Failed {
    transcript: Vec<String>,
    failure: Failure,
}

/// Runs a program on a fixture of its own.
async fn run(env: &Env, program: &[Step]) -> Checked<Option<Failed>> {
    let env = env.fresh().await?;
    let mut transcript = Vec::new();
    let outcome = Driver::run(&env, program, &mut transcript).await;
    let finished = env.finish().await;
    Ok(outcome.and(finished).err().map(|failure| Failed { transcript, failure }))
}

/// Leaves out steps until every one is needed for a failure, or patience runs out. Proptest's own
/// shrinking tries each step only once, and a step can become needless when a later one goes.
async fn shrink(env: &Env, mut program: Vec<Step>, mut failed: Failed) -> Failed {
    let deadline = Instant::now() + env.patience();
    let mut width = program.len().div_ceil(2);
    while width > 0 {
        let (mut start, length_before) = (0, program.len());
        while start < program.len() && Instant::now() < deadline {
            let mut shorter = program.clone();
            shorter.drain(start..program.len().min(start + width));
            match run(env, &shorter).await {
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
