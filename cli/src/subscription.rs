//! What `--durable` and `--shared` mean, the same for every command.

use jms_api::{Destination, Source, Start, Subscription};

use crate::failure::{Failure, Result};

/// The subscription that the two flags name, if they name one.
pub(crate) fn named(
    durable: Option<String>,
    shared: Option<String>,
) -> Result<Option<Subscription>> {
    Ok(match (durable, shared) {
        (None, None) => None,
        (Some(name), None) => Some(Subscription::Durable { name, no_local: false }),
        (None, Some(name)) => Some(Subscription::Shared { name }),
        (Some(name), Some(same)) if name == same => Some(Subscription::SharedDurable { name }),
        (Some(durable), Some(shared)) => {
            return Err(Failure::bad_input(format!(
                "--durable is {durable:?} and --shared is {shared:?}; for a shared durable \
                 subscription, give both the same name"
            )));
        }
    })
}

/// The client id of an unshared durable subscription, unless one is given.
pub(crate) fn derived_client_id(name: &str) -> String {
    format!("jms-{name}")
}

/// A shared subscription gets none: only one connection at a time can have an id.
pub(crate) fn default_client_id(subscription: Option<&Subscription>) -> Option<String> {
    subscription.filter(|one| !one.is_shared())?.name().map(derived_client_id)
}

pub(crate) fn source(
    destination: &Destination,
    subscription: Option<Subscription>,
    selector: Option<String>,
    start: Option<Start>,
) -> Result<Source> {
    let source = match subscription {
        None => Source::from(destination),
        Some(subscription) if destination.is_topic() => {
            Source::subscription(destination, subscription)
        }
        Some(_) => {
            return Err(Failure::bad_input(format!(
                "{destination} is a queue, and only a topic has subscriptions; write topic:{}",
                destination.name()
            )));
        }
    };
    let source = start.into_iter().fold(source, Source::start);
    Ok(selector.into_iter().fold(source, Source::selector))
}
