//! Links as the AMQP JMS mapping describes them, and as Artemis takes them.

use fe2o3_amqp_types::messaging::{
    DistributionMode, Source, Target, TerminusDurability, TerminusExpiryPolicy,
};
use fe2o3_amqp_types::performatives::Attach;
use jms_core::{Destination, DestinationKind, Error, ErrorKind, Result, Selector, Subscription};
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use super::{
    Broker, OnOtherTerms, PREFETCH, Subscribed, filters, in_use, kept, names, no_such_subscription,
    source_at, stored_selector,
};
use crate::protocol::{self, LinkId, fields, symbols, violation};
use crate::transport::{Shared, Terms, illegal_state};

const SELECTOR_KEY: &str = "jms-selector";
/// What Artemis calls the filters of a subscription that it has.
const FOUND_SELECTOR: &str = "apache.org:selector-filter:string";
const FOUND_NO_LOCAL: &str = "apache.org:no-local-filter:list";
const SELECTOR_FILTER: u64 = 0x0000_468C_0000_0004;
/// Artemis closes the whole connection with these codes.
const EXISTS_ON_OTHER_TERMS: [&str; 2] = ["AMQ229082", "AMQ229083"];
const DELETE_ON_CLOSE: u64 = 0x2b;

fn described(code: u64, value: Value) -> Value {
    Value::Described(Box::new(Described { descriptor: Descriptor::Code(code), value }))
}

pub(super) fn capability_of(destination: &Destination) -> &'static str {
    match destination.kind() {
        DestinationKind::Queue => "queue",
        DestinationKind::Topic => "topic",
        DestinationKind::TemporaryQueue => "temporary-queue",
        DestinationKind::TemporaryTopic => "temporary-topic",
    }
}

fn source_of(destination: &Destination, filter: Option<String>) -> Source {
    let filter =
        filter.map(|text| fields([(SELECTOR_KEY, described(SELECTOR_FILTER, text.into()))]));
    let (capabilities, expiry_policy) =
        (symbols(&[capability_of(destination)]), TerminusExpiryPolicy::LinkDetach);
    Source { filter, capabilities, expiry_policy, ..source_at(names::written(destination)) }
}

/// A subscription is named by its link, up to a `|`.
fn link_name(shared: &Shared, name: &str, is_durable: bool, number: Option<u64>) -> Result<String> {
    if name.contains('|') {
        let description = format!("the broker ends a subscription's name at `|`; rename {name:?}");
        return Err(Error::new(ErrorKind::InvalidDestination, description));
    }
    let kind = match (shared.identity.client_id.is_some(), is_durable) {
        (true, true) => "",
        (true, false) => "volatile",
        (false, true) => "global",
        (false, false) => "global-volatile",
    };
    let number = number.map(|number| number.to_string()).unwrap_or_default();
    Ok(if kind.is_empty() && number.is_empty() {
        name.to_owned()
    } else {
        format!("{name}|{kind}{number}")
    })
}

pub(super) async fn subscribe(
    shared: &Shared,
    mut terms: Terms,
    on_other_terms: OnOtherTerms,
) -> Result<Subscribed> {
    let filter = filters::for_consumer(&terms).filter(|_| shared.broker == Broker::Artemis);
    let mut source = source_of(&terms.destination, filter);
    if let Some(name) = terms.name().filter(|_| terms.is_durable()).map(str::to_owned)
        && let Some((link, found)) = look_up(shared, &name, terms.is_shared()).await?
    {
        shared.detach(link, false).await?;
        let existing = terms_of(&found, &terms)?;
        if on_other_terms == OnOtherTerms::Refuse {
            terms = kept(terms, &existing)?;
        }
        if terms == existing && is_for_topic(shared, &found, &terms.destination).await? {
            // Other words for the same selector would make the broker replace the subscription.
            source.filter = found.filter;
        } else if on_other_terms == OnOtherTerms::Refuse {
            return Err(illegal_state(format!(
                "the subscription {name:?} exists for another topic; match that, or unsubscribe first"
            )));
        } else if on_other_terms == OnOtherTerms::SaveBacklog {
            // No link shows the messages whose delay is not over, so none can tell that it is empty.
            return Err(illegal_state(format!(
                "the subscription {name:?} exists on other terms, and the broker would delete its \
                 backlog; match those, or read it to its end and then unsubscribe or ask to discard it"
            )));
        }
    }
    if terms.is_durable() {
        (source.durable, source.expiry_policy) =
            (TerminusDurability::UnsettledState, TerminusExpiryPolicy::Never);
        source.distribution_mode = Some(DistributionMode::Copy);
    }
    if terms.is_shared() {
        let capabilities = [capability_of(&terms.destination), "shared", "global"];
        source.capabilities =
            symbols(&capabilities[..if shared.identity.client_id.is_some() { 2 } else { 3 }]);
    }
    let number = shared.with(|state| state.endpoint.next_link_number());
    let name = match terms.name() {
        Some(name) => {
            link_name(shared, name, terms.is_durable(), terms.is_shared().then_some(number))?
        }
        None => format!("consumer-{number}"),
    };
    match shared.attach(|_| protocol::receiver(name, Some(source))).await {
        Ok((link, _)) => Ok(Subscribed {
            link,
            terms,
            binding: None,
            queue: None,
            may_delay_returns: shared.broker == Broker::Artemis,
            prefetch: shared.identity.prefetch.unwrap_or(PREFETCH),
            gathers_returns: false,
            counts_failures: true,
        }),
        Err(error) if EXISTS_ON_OTHER_TERMS.iter().any(|code| error.to_string().contains(code)) => {
            let name = terms.name().unwrap_or_default();
            Err(illegal_state(format!(
                "the subscription {name:?} is in use on other terms; match those, or rename it"
            ))
            .with_source(error))
        }
        Err(error) => Err(error),
    }
}

/// Artemis names a subscription's queue and not its topic, so this looks for the one under the other.
async fn is_for_topic(shared: &Shared, found: &Source, topic: &Destination) -> Result<bool> {
    let source = source_of(topic, None);
    let address = source.address.as_ref().zip(found.address.as_ref());
    let address = address.map(|(topic, queue)| format!("{topic}::{queue}"));
    let probe = async |distribution_mode| {
        let source = Source { address: address.clone(), distribution_mode, ..source.clone() };
        shared.attach(|id| protocol::receiver(format!("probe-{}", id.0), Some(source))).await
    };
    // A browser does not count among the consumers, but not every user may browse.
    let attached = match probe(Some(DistributionMode::Copy)).await {
        Err(error) if error.kind() == ErrorKind::Security => probe(None).await,
        attached => attached,
    };
    match attached {
        Ok((link, _)) => shared.detach(link, false).await.map(|()| true),
        Err(error) if matches!(error.kind(), ErrorKind::ConnectionLost | ErrorKind::Security) => {
            Err(error)
        }
        Err(_) => Ok(false),
    }
}

/// Attaches to a durable subscription as it is, with no credit.
async fn look_up(shared: &Shared, name: &str, is_shared: bool) -> Result<Option<(LinkId, Source)>> {
    let number = is_shared.then(|| shared.with(|state| state.endpoint.next_link_number()));
    let is_global = shared.identity.client_id.is_none();
    let desired_capabilities = symbols(&["shared", "global"]).filter(|_| is_global);
    let attach = Attach {
        desired_capabilities,
        ..protocol::receiver(link_name(shared, name, true, number)?, None)
    };
    match shared.attach(|_| attach).await {
        Ok((link, remote)) => Ok(remote.source.map(|source| (link, *source))),
        Err(error) if error.kind() == ErrorKind::InvalidDestination => Ok(None),
        Err(error) => Err(error),
    }
}

fn filter_in(source: &Source) -> Option<&str> {
    let Value::Described(filter) = source.filter.as_ref()?.get(FOUND_SELECTOR)? else {
        return None;
    };
    if let Value::String(text) = &filter.value { Some(text.as_str()) } else { None }
}

/// The broker says neither a subscription's topic nor whether it is shared, so those are `wanted`'s.
fn terms_of(source: &Source, wanted: &Terms) -> Result<Terms> {
    let (no_local, text) = filters::terms_in(filter_in(source).unwrap_or_default());
    // That is how a Java client says it.
    let no_local =
        no_local || source.filter.as_ref().is_some_and(|all| all.get(FOUND_NO_LOCAL).is_some());
    let subscription = match wanted.subscription.clone() {
        Some(Subscription::Durable { name, .. }) => Some(Subscription::Durable { name, no_local }),
        other => other,
    };
    Ok(Terms {
        destination: wanted.destination.clone(),
        subscription,
        selector: stored_selector(&text)?,
    })
}

pub(super) async fn unsubscribe(shared: &Shared, name: &str) -> Result<()> {
    let (link, _) =
        look_up(shared, name, false).await?.ok_or_else(|| no_such_subscription(shared, name))?;
    shared.detach(link, true).await?;
    // Artemis agrees to delete a subscription that another connection reads, and keeps it.
    match look_up(shared, name, false).await? {
        Some((link, _)) => shared.detach(link, false).await.and(Err(in_use(name))),
        None => Ok(()),
    }
}

pub(super) async fn browse(
    shared: &Shared,
    queue: &Destination,
    selector: Option<&Selector>,
) -> Result<LinkId> {
    let source = Source {
        distribution_mode: Some(DistributionMode::Copy),
        ..source_of(queue, filters::if_plain(selector, true))
    };
    Ok(shared.attach(|id| protocol::receiver(format!("browser-{}", id.0), Some(source))).await?.0)
}

pub(super) async fn create_temporary(
    shared: &Shared,
    asked: &Destination,
) -> Result<(Destination, LinkId)> {
    let target = Target {
        dynamic: true,
        expiry_policy: TerminusExpiryPolicy::LinkDetach,
        dynamic_node_properties: Some(fields([(
            "lifetime-policy",
            described(DELETE_ON_CLOSE, Value::List(Vec::new())),
        )])),
        capabilities: symbols(&[capability_of(asked)]),
        ..Target::default()
    };
    let (link, remote) =
        shared.attach(|id| protocol::sender(format!("temporary-{}", id.0), target)).await?;
    let address = remote.target.and_then(|target| Target::try_from(*target).ok()?.address);
    Ok((
        Destination::new(
            asked.kind(),
            address.ok_or_else(|| violation("a temporary destination has no address"))?,
        )?,
        link,
    ))
}
