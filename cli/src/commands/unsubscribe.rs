//! `jms unsubscribe`.

use clap::Args;
use jms_api::{AckMode, Connection, ErrorKind, Stats, Subscription};

use crate::diagnostics::messages;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::print;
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
    // Any peer can delete a subscription, even a new one.
    if !provider.has_scheme("multicast") {
        provider.require_store()?;
    }
    provider
        .with_factory(async |factory| {
            let mut misses = Vec::new();
            for owner in owners {
                let miss = provider.connected(factory, owner, async |connection| {
                    let unsubscribing = async {
                        let backlog = backlog_of(&name, connection).await;
                        let session = connection.create_session(AckMode::Auto).await?;
                        session.unsubscribe(&name).await.map(|()| backlog)
                    };
                    match interrupt.or_give_up(unsubscribing).await? {
                        Ok(backlog) => {
                            let held = backlog.map_or("whatever it held".to_owned(), messages);
                            let report = format!("deleted the subscription {name:?} with {held}");
                            print(report, interrupt).await.map(|()| None)
                        }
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

/// The messages of this connection's durable subscription, if the provider tells.
async fn backlog_of(name: &str, connection: &dyn Connection) -> Option<u64> {
    let is_it = |one: &Stats| {
        let kind = one.subscription.as_ref().filter(|kind| kind.is_durable());
        kind.and_then(Subscription::name) == Some(name)
            && one.client_id.as_deref() == connection.client_id()
    };
    connection.admin().stats().await.ok()?.into_iter().find(is_it).map(|one| one.depth)
}
