//! An operator's commands.

use clap::Subcommand;

use crate::failure::Result;
use crate::interrupt::Interrupt;
use crate::provider::Provider;

#[derive(Subcommand)]
pub(crate) enum Command {}

impl Command {
    pub(crate) async fn run(self, _: &Provider, _: &Interrupt) -> Result<()> {
        match self {}
    }
}
