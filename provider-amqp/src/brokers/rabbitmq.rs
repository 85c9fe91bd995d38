//! JMS on RabbitMQ 4. A queue is a quorum queue, a topic is a routing key of `amq.topic`, and a
//! subscription is a queue that is bound to it and notes its terms in its arguments.

use jms_core::{Destination, DestinationKind, Error, ErrorKind, Result, Selector, Subscription};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_amqp::Value;

use super::management::{Response, field, object, request};
use super::{in_use, kept, no_such_subscription, source_at};
use crate::link::{Shared, Terms, illegal_state, random};
use crate::mapping::hex;
use crate::protocol::{self, LinkId};

const TOPICS: &str = "amq.topic";
const LONGEST_NAME: usize = 255;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const TOPIC: &str = "x-jms-topic";
const SELECTOR: &str = "x-jms-selector";
const KIND: &str = "x-jms-kind";

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn queue_path(name: &str) -> String {
    format!("/queues/{}", escaped(name))
}

pub(super) fn address_of(destination: &Destination) -> Result<String> {
    let name = destination.name();
    if name.len() > LONGEST_NAME
        || (destination.is_topic() && name.split('.').any(|level| level == "#"))
    {
        let description = format!(
            "the broker takes no name over {LONGEST_NAME} bytes, and no topic level `#`; rename {destination}"
        );
        return Err(Error::new(ErrorKind::InvalidDestination, description));
    }
    Ok(match destination.kind() {
        DestinationKind::Queue | DestinationKind::TemporaryQueue => queue_path(name),
        DestinationKind::Topic => format!("/exchanges/{TOPICS}/{}", escaped(name)),
        DestinationKind::TemporaryTopic => format!("/exchanges/{}", escaped(name)),
    })
}

pub(super) fn destination_at(address: &str, kind: Option<DestinationKind>) -> Option<Destination> {
    let is_temporary =
        matches!(kind, Some(DestinationKind::TemporaryQueue | DestinationKind::TemporaryTopic));
    let (kind, name) = match (&address.split('/').collect::<Vec<_>>()[..], is_temporary) {
        (["", "queues", name], false) => (DestinationKind::Queue, *name),
        (["", "queues", name], true) => (DestinationKind::TemporaryQueue, *name),
        (["", "exchanges", TOPICS, name], _) => (DestinationKind::Topic, *name),
        (["", "exchanges", name], true) => (DestinationKind::TemporaryTopic, *name),
        _ => return None,
    };
    Destination::new(kind, percent_decode_str(name).decode_utf8().ok()?).ok()
}

/// The name of one of our own queues. One that would be too long ends in a hash.
fn own_name(parts: &[&str]) -> String {
    let parts: Vec<_> =
        parts.iter().map(|part| part.replace('%', "%25").replace('/', "%2F")).collect();
    let name = format!("jms/{}", parts.join("/"));
    if name.len() <= LONGEST_NAME {
        return name;
    }
    let digest = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
    format!("{}%%{}", name.chars().take(40).collect::<String>(), hex(digest.as_ref()))
}

fn subscription_queue(shared: &Shared, name: &str, is_durable: bool) -> String {
    own_name(&[
        if is_durable { "durable" } else { "shared" },
        shared.identity.client_id.as_deref().unwrap_or_default(),
        name,
    ])
}

#[derive(Clone, Copy, PartialEq)]
enum Lifetime {
    Lasting,
    WhileConsumed,
    WhileConsumedHere,
    WhileConnected,
}

async fn put_queue(
    shared: &Shared,
    name: &str,
    lifetime: Lifetime,
    notes: Vec<(&str, Value)>,
) -> Result<Response> {
    let kind = match lifetime {
        // At its limit the broker would drop a message, and it counts those that were only fetched.
        Lifetime::Lasting => {
            vec![("x-queue-type", "quorum".into()), ("x-delivery-limit", Value::Int(-1))]
        }
        _ => vec![("x-queue-type", "classic".into())],
    };
    let is_exclusive = matches!(lifetime, Lifetime::WhileConsumedHere | Lifetime::WhileConnected);
    let body = object([
        ("durable", Value::Bool(!is_exclusive)),
        ("exclusive", Value::Bool(is_exclusive)),
        (
            "auto_delete",
            Value::Bool(matches!(lifetime, Lifetime::WhileConsumed | Lifetime::WhileConsumedHere)),
        ),
        (
            "arguments",
            Value::Map(
                kind.into_iter().chain(notes).map(|(name, value)| (name.into(), value)).collect(),
            ),
        ),
    ]);
    request(shared, "PUT", &queue_path(name), body).await
}

async fn get_queue(shared: &Shared, name: &str) -> Result<Option<Value>> {
    let response = request(shared, "GET", &queue_path(name), Value::Null).await?.or_fail(&[404])?;
    Ok((response.status != 404).then_some(response.body))
}

async fn delete_queue(shared: &Shared, name: &str) -> Result<()> {
    request(shared, "DELETE", &queue_path(name), Value::Null).await?.or_fail(&[404]).map(drop)
}

async fn bind(shared: &Shared, exchange: &str, key: &str, queue: &str) -> Result<()> {
    let body = object([
        ("source", exchange.into()),
        ("destination_queue", queue.into()),
        ("binding_key", key.into()),
        ("arguments", object([])),
    ]);
    request(shared, "POST", "/bindings", body).await?.or_fail(&[]).map(drop)
}

fn has_consumers(queue: &Value) -> bool {
    !matches!(field(queue, "consumer_count"), Some(Value::Uint(0) | Value::Ulong(0)))
}

/// A queue that exists is used as it is, so that needs no permission to configure.
pub(super) async fn declare(shared: &Shared, destination: &Destination) -> Result<()> {
    let name = destination.name();
    if destination.kind() == DestinationKind::Topic || get_queue(shared, name).await?.is_some() {
        return Ok(());
    }
    if destination.is_temporary() {
        let description =
            format!("{destination} does not exist; it was deleted, or its connection has closed");
        return Err(Error::new(ErrorKind::InvalidDestination, description));
    }
    put_queue(shared, name, Lifetime::Lasting, Vec::new()).await?.or_fail(&[409]).map(drop)
}

/// An exclusive queue is the lock.
pub(super) async fn claim_client_id(shared: &Shared) -> Result<()> {
    let Some(id) = &shared.identity.client_id else { return Ok(()) };
    let response =
        put_queue(shared, &own_name(&["client", id]), Lifetime::WhileConnected, Vec::new()).await?;
    if response.status == 400 && response.explanation().contains("exclusive") {
        let description =
            format!("another connection has the client id {id:?}; close it, or use another id");
        return Err(Error::new(ErrorKind::InvalidClientId, description));
    }
    shared.with(|state| state.has_claimed_client_id = response.status < 300);
    response.or_fail(&[]).map(drop)
}

pub(super) async fn release_client_id(shared: &Shared) -> Result<()> {
    match shared
        .identity
        .client_id
        .as_ref()
        .filter(|_| shared.with(|state| state.has_claimed_client_id))
    {
        Some(id) => delete_queue(shared, &own_name(&["client", id])).await,
        None => Ok(()),
    }
}

/// A temporary topic is an exchange, which goes when the last queue that is bound to it does. One
/// of its own name keeps it for as long as the connection lasts.
pub(super) async fn create_temporary(shared: &Shared, destination: &Destination) -> Result<()> {
    let name = destination.name();
    put_queue(shared, name, Lifetime::WhileConnected, Vec::new()).await?.or_fail(&[])?;
    if destination.is_topic() {
        let body = object([
            ("type", "direct".into()),
            ("durable", Value::Bool(true)),
            ("auto_delete", Value::Bool(true)),
        ]);
        request(shared, "PUT", &format!("/exchanges/{}", escaped(name)), body)
            .await?
            .or_fail(&[])?;
        bind(shared, name, "unused", name).await?;
    }
    Ok(())
}

pub(super) async fn delete_temporary(shared: &Shared, destination: &Destination) -> Result<()> {
    delete_queue(shared, destination.name()).await
}

fn kind_of(terms: &Terms) -> &'static str {
    match (terms.is_shared(), terms.is_no_local()) {
        (true, _) => "shared",
        (false, true) => "no-local",
        (false, false) => "unshared",
    }
}

fn terms_of(queue: &Value, name: &str, is_durable: bool) -> Result<Terms> {
    let note = |key| match field(queue, "arguments").and_then(|all| field(all, key)) {
        Some(Value::String(text)) => text.as_str(),
        _ => "",
    };
    let name = name.to_owned();
    let subscription = match (note(KIND), is_durable) {
        (_, false) => Subscription::Shared { name },
        ("shared", true) => Subscription::SharedDurable { name },
        (kind, true) => Subscription::Durable { name, no_local: kind == "no-local" },
    };
    let selector =
        Selector::parse_within(note(SELECTOR), Selector::MAX_BYTES, Selector::MAX_DEPTH)?;
    let selector = Some(selector).filter(|one| !one.selects_all());
    Ok(Terms { destination: note(TOPIC).parse()?, subscription: Some(subscription), selector })
}

/// Makes the queue of a named subscription, or agrees with the one that exists.
async fn named_queue(
    shared: &Shared,
    queue: &str,
    mut terms: Terms,
    keeps_existing: bool,
) -> Result<Terms> {
    let name = terms.name().unwrap_or_default().to_owned();
    if let Some(found) = get_queue(shared, queue).await? {
        let existing = terms_of(&found, &name, terms.is_durable())?;
        if keeps_existing {
            terms = kept(terms, &existing)?;
        }
        if terms == existing {
            return Ok(terms);
        }
        if has_consumers(&found) || terms.is_shared() != existing.is_shared() {
            let description = format!(
                "the subscription {name:?} is in use on other terms, or is of another kind; match it, or unsubscribe first"
            );
            return Err(illegal_state(description));
        }
        delete_queue(shared, queue).await?;
    }
    let notes = vec![
        (TOPIC, terms.destination.to_string().into()),
        (SELECTOR, terms.selector.as_ref().map_or("", Selector::as_str).into()),
        (KIND, kind_of(&terms).into()),
    ];
    let lifetime = if terms.is_durable() { Lifetime::Lasting } else { Lifetime::WhileConsumed };
    let made = put_queue(shared, queue, lifetime, notes).await?.or_fail(&[])?;
    // Another connection may have made it meanwhile.
    kept(terms.clone(), &terms_of(&made.body, &name, terms.is_durable())?)
}

pub(super) async fn subscribe(
    shared: &Shared,
    mut terms: Terms,
    keeps_existing: bool,
) -> Result<(LinkId, Terms)> {
    address_of(&terms.destination)?;
    let queue = match terms.name() {
        _ if terms.subscription.is_none() => terms.destination.name().to_owned(),
        Some(name) => subscription_queue(shared, name, terms.is_durable()),
        None => own_name(&["plain", &format!("{:032x}", random()?)]),
    };
    if terms.subscription.is_none() {
        declare(shared, &terms.destination).await?;
    } else {
        if terms.name().is_some() {
            terms = named_queue(shared, &queue, terms, keeps_existing).await?;
        } else {
            put_queue(shared, &queue, Lifetime::WhileConsumedHere, Vec::new())
                .await?
                .or_fail(&[])?;
        }
        let name = terms.destination.name();
        // Its `#` can match no level at all.
        let key = if name.rsplit('.').next() == Some(">") {
            format!("{}*.#", &name[..name.len() - 1])
        } else {
            name.to_owned()
        };
        let (exchange, key) =
            if terms.destination.is_temporary() { (name, "") } else { (TOPICS, &*key) };
        bind(shared, exchange, key, &queue).await?;
    }
    let source = source_at(queue_path(&queue));
    let (link, _) =
        shared.attach(|id| protocol::receiver(format!("consumer-{}", id.0), Some(source))).await?;
    Ok((link, terms))
}

pub(super) async fn unsubscribe(shared: &Shared, name: &str) -> Result<()> {
    let queue = subscription_queue(shared, name, true);
    if has_consumers(
        &get_queue(shared, &queue).await?.ok_or_else(|| no_such_subscription(shared, name))?,
    ) {
        return Err(in_use(name));
    }
    delete_queue(shared, &queue).await
}
