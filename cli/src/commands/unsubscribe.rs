//! `jms unsubscribe`.

use clap::Args;
use jms_api::{AckMode, ErrorKind};

use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::provider::Provider;
use crate::subscription::derived_client_id;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The name that was given to --durable
    name: String,

    /// Delete the shared subscription of this name, even if there is an unshared one too
    #[arg(long)]
    shared: bool,
}

pub(super) async fn run(
    Arguments { name, shared }: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    // The client ids that `subscribe` could have used.
    let owners = match provider.client_id()? {
        Some(given) => vec![Some(given)],
        None if shared => vec![None],
        None => vec![Some(derived_client_id(&name)), None],
    };
    provider
        .with_factory(async |factory| {
            let mut misses = Vec::new();
            for owner in owners {
                let miss = provider.connected(factory, owner, async |connection| {
                    let unsubscribing = async {
                        connection.create_session(AckMode::Auto).await?.unsubscribe(&name).await
                    };
                    match interrupt.or_give_up(unsubscribing).await? {
                        Ok(()) => Ok(None),
                        Err(error) if error.kind() == ErrorKind::InvalidDestination => {
                            Ok(Some(error.to_string()))
                        }
                        Err(error) => Err(error.into()),
                    }
                });
                let Some(miss) = miss.await? else { return Ok(()) };
                misses.push(miss);
            }
            misses.dedup();
            Err(Failure::bad_input(misses.join("\n")))
        })
        .await
}
