//! The suite on the real broker that `JMS_BROKER` names: `artemis` or `rabbitmq`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests fail loudly")]

mod broker;
mod exceptions;
mod fixture;

use std::process::ExitCode;
use std::time::Duration;

use jms_conformance::{Runner, Suite};

use self::broker::Broker;
use self::fixture::Relayed;

const RULE_TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/conformance.md");

fn main() -> ExitCode {
    let Ok(kind) = std::env::var("JMS_BROKER") else {
        eprintln!(
            "left out: the AMQP conformance suite needs a broker; set JMS_BROKER to artemis or rabbitmq"
        );
        return ExitCode::SUCCESS;
    };
    let (column, exceptions, lacking) = exceptions::of(&kind);
    let broker = Broker::start(kind);
    let shared = broker.clone();
    // A case that restarts the broker first waits for the others to be ready for that.
    let mut suite = Suite::new(move || Relayed::to(shared.clone())).patience(patience());
    if std::env::var_os("JMS_NO_EXCEPTIONS").is_none() {
        suite = exceptions
            .iter()
            .chain(exceptions::ON_BOTH)
            .fold(suite, |suite, (cases, reason)| suite.except(*cases, *reason));
    }
    if std::env::var_os("JMS_EVERY_RESTART").is_none() {
        let reason = "it restarts the broker dozens of times; set JMS_EVERY_RESTART to run it";
        suite = ["restarts", "crashes"].iter().fold(suite, |suite, ending| {
            suite.except(format!("model::random_programs_keep_the_rules_across_{ending}"), reason)
        });
    }
    let ended = Runner::new(suite).skip_only_for(lacking).table(RULE_TABLE, column).main();
    broker.stop();
    ended
}

fn patience() -> Duration {
    Duration::from_secs(
        std::env::var("JMS_PATIENCE").map_or(90, |seconds| seconds.parse().unwrap()),
    )
}
