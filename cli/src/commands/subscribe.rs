//! `jms subscribe`.

use clap::Args;
use jms_api::{AckMode, Capability, Connection, Error, ErrorKind, Source, Start, Stats};

use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::provider::Provider;
use crate::{options, subscription};

const TO_REPLACE: &str =
    "--replace replaces one that has no consumer, and moves its backlog to the dead-letter queue.";
const TO_DISCARD: &str = "--discard deletes a backlog that the provider cannot move.";

#[derive(Args)]
pub(crate) struct Arguments {
    /// topic:NAME, where the level * stands for any one level and a final > for one or more
    topic: String,

    /// The subscription's name. If it exists with another topic or selector, the command fails
    #[arg(long, value_name = "NAME")]
    durable: String,

    /// Let several receivers compete for it; give the same name as --durable
    #[arg(long, value_name = "NAME")]
    shared: Option<String>,

    /// Collect only the messages for which this condition is true
    #[arg(long, allow_hyphen_values = true, value_parser = options::not_blank)]
    selector: Option<String>,

    /// Begin a new subscription in a retained topic's past: start, last, a time, an age such as 2h,
    /// or the id of the message before the first
    #[arg(long, value_name = "WHERE", value_parser = options::start)]
    from: Option<Start>,

    /// Replace one that exists on other terms. Its backlog goes to the dead-letter queue
    #[arg(long)]
    replace: bool,

    /// Delete that backlog instead
    #[arg(long, requires = "replace")]
    discard: bool,
}

pub(super) async fn run(
    arguments: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let Arguments { topic, durable, shared, selector, from, replace, discard } = arguments;
    let subscription = subscription::named(Some(durable), shared)?;
    let client_id = subscription::default_client_id(subscription.as_ref());
    let source =
        subscription::source(&provider.destination(&topic)?, subscription, selector, from)?;
    let (source, remedy) = match (replace, discard) {
        (false, _) => (source.keep_existing(), Some(TO_REPLACE)),
        (true, false) => (source, Some(TO_DISCARD)),
        (true, true) => (source.discard_backlog(), None),
    };
    let subscribe = async |connection: &dyn Connection| {
        let session = connection.create_session(AckMode::Client).await?;
        session.create_consumer(source.clone()).await?.close().await?;
        if replace { Ok(()) } else { check_has_no_other_selector(&source, connection).await }
    };
    let explained = |error: Error| match remedy.filter(|_| error.kind() == ErrorKind::IllegalState)
    {
        Some(remedy) => Failure::from(error).with_note(remedy),
        None => error.into(),
    };
    provider
        .with_connection(client_id, async |connection| {
            interrupt.or_give_up(subscribe(connection)).await?.map_err(explained)
        })
        .await
}

/// A source that names no selector resumes a subscription under the one that it has.
async fn check_has_no_other_selector(
    source: &Source,
    connection: &dyn Connection,
) -> jms_api::Result<()> {
    let can_tell = connection.metadata().capabilities().has(Capability::Administration);
    if source.selector_text().is_some() || !can_tell {
        return Ok(());
    }
    let is_it = |one: &Stats| {
        one.subscription.as_ref() == source.subscription_kind()
            && one.client_id.as_deref() == connection.client_id()
    };
    match connection.admin().stats().await?.into_iter().find(is_it).and_then(|one| one.selector) {
        Some(selector) => Err(Error::new(
            ErrorKind::IllegalState,
            format!("the subscription exists with the selector {selector:?}; match that"),
        )),
        None => Ok(()),
    }
}
