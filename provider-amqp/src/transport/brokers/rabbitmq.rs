//! JMS on RabbitMQ 4. A queue is a quorum queue, a topic is a routing key of `amq.topic`, and a
//! subscription is a queue that is bound to it and notes its terms in its arguments.

use std::time::Duration;

use jms_core::{Destination, DestinationKind, Error, ErrorKind, Result, Selector, Subscription};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_amqp::Value;

use super::management::{Response, field, object, request};
use super::{
    OnOtherTerms, PREFETCH, Subscribed, in_use, kept, names, no_such_subscription, source_at,
    stored_selector,
};
use crate::mapping::to_property;
use crate::protocol::{self, LinkId};
use crate::transport::{Shared, Terms, illegal_state, random};

const TOPICS: &str = "amq.topic";
const EXCHANGES: &str = "/exchanges/";
/// Only the broker makes queues whose names begin so.
const RESERVED: &str = "amq.";
const LONGEST_NAME: usize = 255;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Milliseconds between looks at a queue that the broker deletes in the background.
const RETRIES: [u64; 4] = [10, 50, 200, 500];

/// A node saves the name of a new quorum queue up to a second late. If it is the only replica and
/// is killed before that, it never serves the queue again, whatever sends it has confirmed.
const UNTIL_SAVED: Duration = Duration::from_millis(1200);
const CREATED: u16 = 201;
const MESSAGES: &str = "message_count";
const CONSUMERS: &str = "consumer_count";

const DELIVERY_LIMIT: &str = "x-delivery-limit";
/// A delivery limit that fetching ahead does not reach.
const AMPLE_LIMIT: i64 = 100_000;

const TOPIC: &str = "x-jms-topic";
const SELECTOR: &str = "x-jms-selector";
const KIND: &str = "x-jms-kind";

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn queue_path(name: &str) -> String {
    format!("/queues/{}", escaped(&fitted(name)))
}

/// Someone else's exchange is read as a temporary topic, whose name is the whole address.
fn is_foreign_exchange(destination: &Destination) -> bool {
    destination.kind() == DestinationKind::TemporaryTopic
        && destination.name().starts_with(EXCHANGES)
}

pub(super) fn address_of(destination: &Destination) -> Result<String> {
    if is_foreign_exchange(destination) {
        return Ok(destination.name().to_owned());
    }
    let name = &if destination.is_queue() {
        destination.name().to_owned()
    } else {
        names::written(destination)
    };
    if destination.is_topic() && name.len() > LONGEST_NAME {
        let description = format!(
            "the broker takes no topic name over {LONGEST_NAME} bytes; shorten {destination}"
        );
        return Err(Error::new(ErrorKind::InvalidDestination, description));
    }
    Ok(match destination.kind() {
        DestinationKind::Queue | DestinationKind::TemporaryQueue => queue_path(name),
        DestinationKind::Topic => format!("/exchanges/{TOPICS}/{}", escaped(name)),
        DestinationKind::TemporaryTopic => format!("/exchanges/{}", escaped(name)),
    })
}

/// What no JMS program has named is temporary, since a send must not create it.
pub(super) fn destination_at(address: &str, kind: Option<DestinationKind>) -> Option<Destination> {
    use DestinationKind::{Queue, TemporaryQueue, TemporaryTopic, Topic};
    let decoded = |name| percent_decode_str(name).decode_utf8().ok();
    let known = match (&address.split('/').collect::<Vec<_>>()[..], kind) {
        (["", "queues", name], Some(Queue | Topic)) => Destination::new(Queue, decoded(name)?),
        (["", "queues", name], _) => Destination::new(TemporaryQueue, decoded(name)?),
        (["", "exchanges", TOPICS, key], _) => Destination::new(Topic, names::read(&decoded(key)?)),
        (["", "exchanges", name], Some(TemporaryTopic)) => {
            Destination::new(TemporaryTopic, decoded(name)?)
        }
        (["", "exchanges", _, ..], _) => Destination::new(TemporaryTopic, address),
        _ => Destination::new(kind.unwrap_or(TemporaryQueue), names::read(address)),
    };
    // Not every routing key is a topic's name.
    let foreign = || Destination::new(TemporaryTopic, address).ok().filter(is_foreign_exchange);
    known.ok().filter(|one| !one.is_wildcard()).or_else(foreign)
}

/// A queue's name that is too long for the broker ends in a hash instead.
fn fitted(name: &str) -> String {
    if name.len() <= LONGEST_NAME {
        return name.to_owned();
    }
    let digest = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
    format!("{}~{}", name.chars().take(40).collect::<String>(), hex::encode_upper(digest.as_ref()))
}

/// The name of one of our own queues.
fn own_name(parts: &[&str]) -> String {
    let parts: Vec<_> =
        parts.iter().map(|part| part.replace('%', "%25").replace('/', "%2F")).collect();
    fitted(&format!("jms/{}", parts.join("/")))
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
        // At a limit the broker would drop a message, and it counts those that were only fetched.
        // With none, it would put a returned message at the back.
        Lifetime::Lasting => {
            vec![("x-queue-type", "quorum".into()), (DELIVERY_LIMIT, Value::Int(i32::MAX))]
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
    let response = request(shared, "PUT", &queue_path(name), body).await?;
    if lifetime == Lifetime::Lasting && response.status == CREATED && is_lone(&response.body) {
        tokio::time::sleep(UNTIL_SAVED).await;
    }
    Ok(response)
}

fn is_lone(queue: &Value) -> bool {
    matches!(field(queue, "replicas"), Some(Value::Array(nodes)) if nodes.len() == 1)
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

fn count_of(queue: &Value, name: &str) -> Option<u64> {
    match field(queue, name)? {
        Value::Uint(count) => Some((*count).into()),
        Value::Ulong(count) => Some(*count),
        _ => None,
    }
}

fn has_consumers(queue: &Value) -> bool {
    count_of(queue, CONSUMERS) != Some(0)
}

/// A consumer that only stands by, for one that is active, is no rival.
pub(crate) async fn has_several_consumers(shared: &Shared, queue: &str) -> bool {
    let Ok(Some(found)) = get_queue(shared, queue).await else { return false };
    let single = field(&found, "arguments").and_then(|all| field(all, "x-single-active-consumer"));
    count_of(&found, CONSUMERS) > Some(1) && single != Some(&Value::Bool(true))
}

pub(super) async fn declare(shared: &Shared, destination: &Destination) -> Result<()> {
    if destination.kind() == DestinationKind::Topic || is_foreign_exchange(destination) {
        return Ok(());
    }
    find_or_make_queue(shared, destination).await.map(drop)
}

/// A queue that exists is used as it is, so that needs no permission to configure.
async fn find_or_make_queue(shared: &Shared, destination: &Destination) -> Result<Value> {
    let name = destination.name();
    if let Some(found) = get_queue(shared, name).await? {
        return Ok(found);
    }
    if destination.is_temporary() || name.starts_with(RESERVED) {
        let description =
            format!("{destination} does not exist; it was deleted, or its connection has closed");
        return Err(Error::new(ErrorKind::InvalidDestination, description));
    }
    let made = put_queue(shared, name, Lifetime::Lasting, Vec::new()).await?.or_fail(&[409])?;
    // Someone else has made it meanwhile, and in another way.
    if made.status == 409 {
        return Ok(get_queue(shared, name).await?.unwrap_or(Value::Null));
    }
    Ok(made.body)
}

/// An exclusive queue is the lock.
pub(super) async fn claim_client_id(shared: &Shared) -> Result<()> {
    let Some(id) = &shared.identity.client_id else { return Ok(()) };
    let is_locked = |response: &Response| {
        response.status == 400 && response.explanation().contains("exclusive")
    };
    let claim = async || {
        put_queue(shared, &own_name(&["client", id]), Lifetime::WhileConnected, Vec::new()).await
    };
    let mut response = claim().await?;
    for millis in RETRIES {
        if is_locked(&response) {
            tokio::time::sleep(Duration::from_millis(millis)).await;
            response = claim().await?;
        }
    }
    if is_locked(&response) {
        return Err(protocol::client_id_in_use(id));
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
/// of its own name keeps it for as long as the connection lasts, and shows senders that it does.
pub(super) async fn create_temporary(shared: &Shared, destination: &Destination) -> Result<()> {
    let name = destination.name();
    let keeps_nothing = destination.is_topic().then_some(("x-max-length", Value::Int(0)));
    put_queue(shared, name, Lifetime::WhileConnected, keeps_nothing.into_iter().collect())
        .await?
        .or_fail(&[])?;
    if destination.is_topic() {
        let body = object([
            ("type", "direct".into()),
            ("durable", Value::Bool(true)),
            ("auto_delete", Value::Bool(true)),
        ]);
        request(shared, "PUT", &format!("/exchanges/{}", escaped(name)), body)
            .await?
            .or_fail(&[])?;
        bind(shared, name, "", name).await?;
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
    let selector = stored_selector(note(SELECTOR))?;
    Ok(Terms { destination: note(TOPIC).parse()?, subscription: Some(subscription), selector })
}

/// The exchange and the key that a subscription's queue is bound to.
fn route_of(topic: &Destination) -> (&str, String) {
    if topic.is_temporary() {
        (topic.name(), String::new())
    } else {
        (TOPICS, names::written(topic))
    }
}

fn binding_path(topic: &Destination, queue: &str) -> String {
    let (exchange, key) = route_of(topic);
    let [exchange, queue, key] = [exchange, queue, &key].map(escaped);
    format!("/bindings/src={exchange};dstq={queue};key={key};args=")
}

async fn attach_to(shared: &Shared, queue: &str) -> Result<LinkId> {
    let source = Some(source_at(queue_path(queue)));
    Ok(shared.attach(|id| protocol::receiver(format!("consumer-{}", id.0), source)).await?.0)
}

/// Leaves a subscription's queue empty and unbound. If it fails, the subscription goes on.
async fn save_backlog(shared: &Shared, queue: &str, terms: &Terms, backlog: u64) -> Result<()> {
    let link = attach_to(shared, queue).await?;
    let swept = async {
        // It goes on collecting for as long as the work is likely to fail.
        shared.purge(link, terms, backlog).await?;
        unbind(shared, &binding_path(&terms.destination, queue)).await?;
        shared.purge(link, terms, u64::MAX).await
    };
    let swept = swept.await;
    shared.detach(link, true).await?;
    let name = terms.name().unwrap_or_default();
    // Another connection may have opened it meanwhile, or replaced it.
    let is_unused = |found: &Value| {
        !has_consumers(found)
            && count_of(found, MESSAGES) == Some(0)
            && terms_of(found, name, true).is_ok_and(|now| now == *terms)
    };
    let Some(found) = get_queue(shared, queue).await? else { return swept };
    if swept.is_ok() && is_unused(&found) {
        return Ok(());
    }
    let topic = terms_of(&found, name, true)?.destination;
    let (exchange, key) = route_of(&topic);
    bind(shared, exchange, &key, queue).await?;
    swept.and(Err(in_use(name)))
}

/// Makes the queue of a named subscription, or agrees with the one that exists.
async fn named_queue(
    shared: &Shared,
    queue: &str,
    mut terms: Terms,
    on_other_terms: OnOtherTerms,
) -> Result<Terms> {
    let name = terms.name().unwrap_or_default().to_owned();
    if let Some(found) = get_queue(shared, queue).await? {
        let existing = terms_of(&found, &name, terms.is_durable())?;
        if on_other_terms == OnOtherTerms::Refuse {
            terms = kept(terms, &existing)?;
        }
        if terms == existing {
            if !terms.is_durable() && !has_consumers(&found) {
                // The broker's own crash has left it behind.
                request(shared, "DELETE", &format!("{}/messages", queue_path(queue)), Value::Null)
                    .await?;
            }
            return Ok(terms);
        }
        if has_consumers(&found) || terms.is_shared() != existing.is_shared() {
            let description = format!(
                "the subscription {name:?} is in use on other terms, or is of another kind; match it, or unsubscribe first"
            );
            return Err(illegal_state(description));
        }
        if existing.is_durable() && on_other_terms == OnOtherTerms::SaveBacklog {
            let backlog = count_of(&found, MESSAGES).unwrap_or(0);
            save_backlog(shared, queue, &existing, backlog).await?;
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

/// How a queue treats the messages that a consumer gives back.
#[derive(Clone, Copy, PartialEq)]
enum QueueKind {
    Classic,
    Quorum,
    /// It counts a message that was only fetched towards a limit, 20 by default, and then drops it.
    LimitedQuorum,
    Unknown,
}

impl QueueKind {
    fn of(queue: &Value) -> Self {
        let limit = field(queue, "arguments").and_then(|all| field(all, DELIVERY_LIMIT));
        let limit = limit.cloned().and_then(to_property).and_then(|one| one.read::<i64>().ok());
        match field(queue, "type") {
            Some(Value::String(kind)) if kind == "classic" => Self::Classic,
            _ if limit >= Some(AMPLE_LIMIT) => Self::Quorum,
            _ => Self::LimitedQuorum,
        }
    }
}

pub(super) async fn subscribe(
    shared: &Shared,
    mut terms: Terms,
    on_other_terms: OnOtherTerms,
) -> Result<Subscribed> {
    address_of(&terms.destination)?;
    let queue = match terms.name() {
        _ if terms.subscription.is_none() => terms.destination.name().to_owned(),
        Some(name) => subscription_queue(shared, name, terms.is_durable()),
        None => own_name(&["plain", &format!("{:032x}", random()?)]),
    };
    let mut binding = None;
    let mut kind = if terms.is_durable() { QueueKind::Quorum } else { QueueKind::Classic };
    if terms.subscription.is_none() {
        // Consumers are what ends an alarm, so they must not wait for that.
        kind = if shared.with(|state| state.endpoint.is_blocked()) {
            QueueKind::Unknown
        } else {
            QueueKind::of(&find_or_make_queue(shared, &terms.destination).await?)
        };
    } else {
        if terms.name().is_some() {
            terms = named_queue(shared, &queue, terms, on_other_terms).await?;
        } else {
            put_queue(shared, &queue, Lifetime::WhileConsumedHere, Vec::new())
                .await?
                .or_fail(&[])?;
        }
        let (exchange, key) = route_of(&terms.destination);
        bind(shared, exchange, &key, &queue).await?;
        binding = terms.name().is_none().then(|| binding_path(&terms.destination, &queue));
    }
    let link = attach_to(shared, &queue).await?;
    let may_drop_returns = matches!(kind, QueueKind::LimitedQuorum | QueueKind::Unknown);
    let prefetch = shared.identity.prefetch.unwrap_or(if may_drop_returns { 0 } else { PREFETCH });
    Ok(Subscribed {
        link,
        terms,
        binding,
        queue: Some(queue),
        may_delay_returns: false,
        prefetch,
        gathers_returns: kind == QueueKind::Quorum || (may_drop_returns && prefetch > 0),
        counts_failures: matches!(kind, QueueKind::Quorum | QueueKind::LimitedQuorum),
    })
}

/// The broker rejects a send that meets a queue which is being deleted, so the binding goes first.
pub(crate) async fn unbind(shared: &Shared, binding: &str) -> Result<()> {
    request(shared, "DELETE", binding, Value::Null).await.map(drop)
}

/// So that a send which follows the last consumer's close does not meet the deletion.
pub(crate) async fn until_deleted_or_read(shared: &Shared, queue: &str) -> Result<()> {
    for millis in RETRIES {
        let response = request(shared, "GET", &queue_path(queue), Value::Null).await?;
        if response.status == 404 || (response.status == 200 && has_consumers(&response.body)) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }
    Ok(())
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
