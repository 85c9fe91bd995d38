//! `jms cancel`.

use clap::Args;

use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::options;
use crate::output::print;
use crate::provider::Provider;

#[derive(Args)]
pub(crate) struct Arguments {
    /// queue:NAME or topic:NAME; a bare name is a queue
    #[arg(value_name = "DEST")]
    destination: String,

    /// What was given to `send --key`
    #[arg(value_parser = options::not_blank)]
    key: String,
}

pub(super) async fn run(
    Arguments { destination, key }: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let destination = provider.destination(&destination)?;
    provider.require_store()?;
    let cancelling =
        provider.with_session(async |session| session.cancel_delayed(&destination, &key).await);
    if !cancelling.await? {
        return Err(Failure::failed(format!(
            "no message waits under the key {key:?} in {destination}: it has become due, was \
             cancelled already, or was never sent"
        )));
    }
    print(format!("cancelled the message {key:?} in {destination}"), interrupt).await
}
