//! The commands. Each is a module with its arguments and a `run`.

mod browse;
mod receive;
mod selector;
mod send;
mod subscribe;
mod unsubscribe;

use clap::Subcommand;

use crate::failure::Result;
use crate::interrupt::Interrupt;
use crate::provider::Provider;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Send messages to a queue or a topic
    Send(send::Arguments),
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
}

impl Command {
    pub(crate) async fn run(self, provider: &Provider, interrupt: &Interrupt) -> Result<()> {
        match self {
            Self::Send(arguments) => send::run(arguments, provider, interrupt).await,
            Self::Receive(arguments) => receive::run(arguments, provider, interrupt).await,
            Self::Browse(arguments) => browse::run(arguments, provider, interrupt).await,
            Self::Subscribe(arguments) => subscribe::run(arguments, provider).await,
            Self::Unsubscribe(arguments) => unsubscribe::run(arguments, provider).await,
            Self::Selector(arguments) => selector::run(arguments, interrupt).await,
        }
    }
}
