//! The commands. Each is a module with its arguments and a `run`.

mod bench;
mod bridge;
mod browse;
mod cancel;
pub(crate) mod completions;
mod conformance;
mod maintenance;
mod operations;
mod peer;
mod receive;
mod schedule;
mod schema;
mod selector;
mod send;
mod serve;
mod subscribe;
mod unsubscribe;
mod user;

use clap::Subcommand;

use crate::failure::Result;
use crate::interrupt::Interrupt;
use crate::provider::Provider;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Send messages to a queue or a topic
    Send(send::Arguments),
    /// Cancel a delayed message by its key
    Cancel(cancel::Arguments),
    /// Add, list, run and remove messages that are sent again and again
    #[command(subcommand)]
    Schedule(schedule::Command),
    /// Print messages, and acknowledge those that were printed
    Receive(receive::Arguments),
    /// Print a queue's messages, consuming nothing
    Browse(browse::Arguments),
    /// Create a durable subscription, which collects messages from now on
    Subscribe(subscribe::Arguments),
    /// Delete a durable subscription and the messages that it holds
    Unsubscribe(unsubscribe::Arguments),
    /// Check a selector, or try it on messages
    Selector(selector::Arguments),
    #[command(flatten)]
    Operations(operations::Command),
    /// Verify a store's journal, changing nothing
    Check,
    /// Salvage a damaged store, keeping its original files and listing what was lost
    Repair,
    /// Print the SQL that creates a store in PostgreSQL
    Schema(schema::Arguments),
    /// Serve a web console, a JSON API, SOAP and AMQP 1.0
    Serve(Box<serve::Arguments>),
    /// Add and remove a server's users
    #[command(subcommand)]
    User(user::Command),
    /// Forward messages to another provider, in order, whenever it is up
    Bridge(bridge::Arguments),
    /// Keep a multicast peer up, so that what it holds is delivered
    Peer,
    /// Give up for good on a multicast peer that will not return, and free what was held for it
    Forget(peer::Forgetting),
    /// Run the conformance suite, on names of its own
    Conformance(conformance::Arguments),
    /// Measure the provider
    Bench(bench::Arguments),
    /// Print the script that makes a shell complete these commands and flags
    Completions(completions::Arguments),
}

impl Command {
    pub(crate) fn uses_every_core(&self) -> bool {
        matches!(self, Self::Conformance(_) | Self::Bench(_) | Self::Serve(_))
    }

    pub(crate) async fn run(self, provider: &Provider, interrupt: &Interrupt) -> Result<()> {
        match self {
            Self::Send(arguments) => send::run(arguments, provider, interrupt).await,
            Self::Cancel(arguments) => cancel::run(arguments, provider, interrupt).await,
            Self::Schedule(command) => command.run(provider, interrupt).await,
            Self::Receive(arguments) => receive::run(arguments, provider, interrupt).await,
            Self::Browse(arguments) => browse::run(arguments, provider, interrupt).await,
            Self::Subscribe(arguments) => subscribe::run(arguments, provider, interrupt).await,
            Self::Unsubscribe(arguments) => unsubscribe::run(arguments, provider, interrupt).await,
            Self::Selector(arguments) => selector::run(arguments, interrupt).await,
            Self::Operations(command) => command.run(provider, interrupt).await,
            Self::Check => maintenance::check(provider, interrupt).await,
            Self::Repair => maintenance::repair(provider, interrupt).await,
            Self::Schema(arguments) => schema::run(arguments, interrupt).await,
            Self::Serve(arguments) => serve::run(*arguments, provider, interrupt).await,
            Self::User(command) => command.run(interrupt).await,
            Self::Bridge(arguments) => bridge::run(arguments, provider, interrupt).await,
            Self::Peer => peer::keep_up(provider, interrupt).await,
            Self::Forget(arguments) => peer::forget(arguments, provider, interrupt).await,
            Self::Conformance(arguments) => conformance::run(arguments, provider, interrupt).await,
            Self::Bench(arguments) => bench::run(arguments, provider, interrupt).await,
            Self::Completions(arguments) => completions::run(arguments, interrupt).await,
        }
    }
}
