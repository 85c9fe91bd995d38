//! The `jms` command. `docs/cli.md` is its manual.

#![deny(clippy::print_stdout, clippy::print_stderr, reason = "they panic on a closed pipe")]

mod commands;
mod diagnostics;
mod failure;
mod holdings;
mod input;
mod interrupt;
mod options;
mod output;
mod progress;
mod provider;
mod subscription;
mod table;

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use tokio::runtime::Builder;

use self::commands::Command;
use self::failure::{Failure, Result, Status};
use self::interrupt::Interrupt;
use self::provider::ProviderFlags;

/// Sends, receives and browses JMS messages.
#[derive(Parser)]
#[command(name = "jms", version, after_help = AFTER_HELP)]
struct Arguments {
    #[command(flatten)]
    provider: ProviderFlags,
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
A destination is queue:NAME or topic:NAME; a bare name is one that --config lists, or else a queue.
Exit codes: 0 done, 1 failed, 2 wrong usage or bad input, 3 sent but still waiting at this peer.";

fn main() -> ExitCode {
    let parsed = Arguments::command().try_get_matches().and_then(|matches| {
        Arguments::from_arg_matches(&matches).map(|arguments| (arguments, matches))
    });
    let (arguments, matches) = match parsed {
        Ok(parsed) => parsed,
        Err(error) if error.use_stderr() => {
            diagnostics::say(error.to_string().trim_end());
            return Status::BadInput.into();
        }
        Err(help) => return help.print().map_or(Status::Failed.into(), |()| ExitCode::SUCCESS),
    };
    // The suite provokes the library's warnings on purpose.
    if !matches!(arguments.command, Command::Conformance(_)) {
        diagnostics::show_library_warnings(matches!(arguments.command, Command::Serve(_)));
    }
    match run(arguments, &matches) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            let level = if failure.status() == Status::StillWaiting { "warning" } else { "error" };
            diagnostics::say(format_args!("{level}: {failure}"));
            failure.status().into()
        }
    }
}

fn run(Arguments { provider, command }: Arguments, matches: &ArgMatches) -> Result<()> {
    let cannot_start = |error| Failure::failed(format!("cannot start: {error}"));
    let mut builder = if command.uses_every_core() {
        Builder::new_multi_thread()
    } else {
        Builder::new_current_thread()
    };
    let runtime = builder.enable_all().build().map_err(cannot_start)?;
    let outcome = runtime.block_on(async {
        let interrupt = Interrupt::watch().map_err(cannot_start)?;
        // A shell runs this as it starts, whatever the state of JMS_CONFIG.
        if let Command::Completions(arguments) = command {
            return commands::completions::run(arguments, &interrupt).await;
        }
        let provider =
            interrupt.unless_requested(provider.resolve(matches, interrupt.clone())).await;
        command.run(&provider.ok_or_else(Failure::interrupted)??, &interrupt).await
    });
    // A write to a pipe that nobody reads would hold up an ordinary shutdown for ever.
    runtime.shutdown_background();
    outcome
}
