//! Grid arithmetic: a service splits an expression among workers, and merges their answers.

mod board;
mod expression;
mod jms;
mod pfjm;
mod properties;
mod soap;
mod work;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Parser, Subcommand, ValueEnum};
use jms_examples::Stop;

use crate::expression::Expression;
use crate::work::Operation;

/// Evaluates an expression with multiplying and dividing workers.
#[derive(Parser)]
struct Arguments {
    /// How the service and its workers talk.
    #[arg(long, global = true, default_value = "jms")]
    style: Style,
    #[command(flatten)]
    settings: Settings,
    #[command(subcommand)]
    role: Role,
}

#[derive(Args)]
struct Settings {
    /// The provider. In the SOAP styles only the service opens it.
    #[arg(long, global = true, env = "JMS_URL", hide_env_values = true)]
    #[arg(default_value = "file:./jms-data")]
    url: String,
    /// In the SOAP styles, the service's address. The service can take port 0 for any free one.
    #[arg(long, global = true, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    address: String,
    /// How long an expression may take.
    #[arg(long, global = true, default_value = "1m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Settings {
    /// A client waits longer than the service, which can tell better what is missing.
    fn client_timeout(&self) -> Duration {
        self.timeout.saturating_add(Duration::from_secs(5))
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Style {
    /// Queues, with request and reply.
    Jms,
    /// Topics with durable subscriptions, over PFJM WS.
    Pfjm,
    /// Changes of the service's resource properties.
    Properties,
}

#[derive(Subcommand)]
enum Role {
    /// Takes expressions, hands out their products and quotients, and does their sums.
    Service,
    /// Does the tasks of one operation.
    Worker(Worker),
    /// Prints the value of an expression of whole numbers. Division rounds towards zero.
    Eval {
        #[arg(allow_hyphen_values = true)]
        expression: String,
    },
}

#[derive(Args)]
struct Worker {
    operation: Operation,
    /// Takes this long over each task, which leaves time to kill it midway.
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    delay: Duration,
    /// Over PFJM WS, a worker takes the place of the last one with its name and operation.
    #[arg(long, default_value = "first")]
    name: String,
}

#[tokio::main]
async fn main() -> ExitCode {
    jms_examples::exit_code(run().await)
}

async fn run() -> Result<()> {
    let Arguments { style, settings, role } = Arguments::parse();
    let stop = Stop::listen()?;
    match (role, style) {
        (Role::Service, Style::Jms) => jms::service(&settings, &stop).await,
        (Role::Service, Style::Pfjm) => pfjm::service(&settings, &stop).await,
        (Role::Service, Style::Properties) => properties::service(&settings, &stop).await,
        (Role::Worker(it), Style::Jms) => jms::worker(&settings, it, &stop).await,
        (Role::Worker(it), Style::Pfjm) => pfjm::worker(&settings, it, &stop).await,
        (Role::Worker(it), Style::Properties) => properties::worker(&settings, it, &stop).await,
        (Role::Eval { expression }, _) => {
            // A mistake needs no service to find it.
            expression.parse::<Expression>()?;
            let value = match style {
                Style::Jms => jms::eval(&settings, &expression, &stop).await?,
                Style::Pfjm | Style::Properties => {
                    soap::eval(&settings, &expression, &stop).await?
                }
            };
            println!("{value}");
            Ok(())
        }
    }
}
