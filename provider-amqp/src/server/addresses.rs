//! What a client's addresses, link names and filters stand for.

use std::time::{Duration, SystemTime};

use fe2o3_amqp_types::messaging::{Source, TerminusDurability};
use fe2o3_amqp_types::performatives::Open;
use jms_core::{
    Destination, DestinationKind, Error, ErrorKind, Limits, Result, Selector, Start, Subscription,
};
use serde_amqp::Value;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::primitives::{Array, Symbol};

use crate::mapping::{Dialect, Party};
use crate::protocol::has;

/// Qpid JMS puts it before topics' names and takes it off again, so other clients can reply to them.
pub(super) const TOPIC_PREFIX: &str = "topic://";

/// The dialect of the listener's clients.
pub(super) struct Clients;

impl Dialect for Clients {
    fn party(&self) -> Party {
        Party::Client
    }

    fn address_of(&self, destination: &Destination) -> Result<String> {
        let name = destination.name();
        Ok(match destination.kind() {
            DestinationKind::Topic => format!("{TOPIC_PREFIX}{name}"),
            DestinationKind::Queue if !has_prefix(name) => name.to_owned(),
            _ => destination.to_string(),
        })
    }

    fn destination_at(&self, address: &str, kind: Option<DestinationKind>) -> Option<Destination> {
        destination_at(address, kind).ok()
    }
}

fn has_prefix(address: &str) -> bool {
    let prefix = address.split_once(':').map_or("", |(prefix, _)| prefix);
    ["queue", "topic", "temp-queue", "temp-topic"]
        .iter()
        .any(|known| known.eq_ignore_ascii_case(prefix))
}

/// A prefix says more than a capability.
pub(super) fn destination_at(address: &str, kind: Option<DestinationKind>) -> Result<Destination> {
    match kind {
        Some(kind) if !has_prefix(address) => Destination::new(kind, address),
        _ => address.parse(),
    }
}

pub(super) fn kind_by(capabilities: Option<&Array<Symbol>>) -> Option<DestinationKind> {
    let kinds = [
        ("temporary-queue", DestinationKind::TemporaryQueue),
        ("temporary-topic", DestinationKind::TemporaryTopic),
        ("queue", DestinationKind::Queue),
        ("topic", DestinationKind::Topic),
    ];
    kinds.into_iter().find(|(name, _)| has(capabilities, name)).map(|(_, kind)| kind)
}

pub(super) fn unsupported(description: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, description.into())
}

/// What a source's filters ask for.
#[derive(Default)]
pub(super) struct Filters {
    pub(super) selector: Option<Selector>,
    pub(super) no_local: bool,
    pub(super) start: Option<Start>,
}

impl Filters {
    /// Clients differ in their keys, so only descriptors count. To ignore an unknown filter would give
    /// the client messages that it does not want.
    pub(super) fn of(source: &Source, limits: &Limits) -> Result<Self> {
        let mut filters = Self::default();
        for (key, filter) in
            source.filter.iter().flat_map(|all| all.iter()).filter(|(_, one)| **one != Value::Null)
        {
            let unknown = || {
                unsupported(format!(
                    "the filter {:?} is not known here; leave it out",
                    key.as_str()
                ))
            };
            let Value::Described(filter) = filter else { return Err(unknown()) };
            let name = match &filter.descriptor {
                Descriptor::Name(name) => name.as_str(),
                Descriptor::Code(0x468C_0000_0003) => "apache.org:no-local-filter:list",
                Descriptor::Code(0x468C_0000_0004) => "apache.org:selector-filter:string",
                Descriptor::Code(_) => "",
            };
            match (name, &filter.value) {
                ("apache.org:no-local-filter:list", _) => filters.no_local = true,
                ("apache.org:selector-filter:string", Value::String(text)) => {
                    let selector = Selector::parse_within(
                        text,
                        limits.max_selector_bytes,
                        limits.max_selector_depth,
                    )?;
                    filters.selector = Some(selector).filter(|one| !one.selects_all());
                }
                ("rabbitmq:stream-offset-spec", value) => filters.start = start_at(value)?,
                _ => return Err(unknown()),
            }
        }
        Ok(filters)
    }
}

fn start_at(value: &Value) -> Result<Option<Start>> {
    let text = match value {
        Value::String(text) => text,
        Value::Symbol(symbol) => symbol.as_str(),
        Value::Timestamp(time) => {
            let since_epoch = Duration::from_millis(time.milliseconds().try_into().unwrap_or(0));
            return Ok(SystemTime::UNIX_EPOCH.checked_add(since_epoch).map(Start::Time));
        }
        _ => "",
    };
    Ok(match text {
        "first" => Some(Start::Beginning),
        "last" => Some(Start::Last),
        "next" => None,
        id => Some(Start::After(id.parse().map_err(|_| {
            let description =
                "a subscription starts at first, last, next, a timestamp or a message id";
            Error::new(ErrorKind::InvalidArgument, description)
        })?)),
    })
}

/// Whose a connection's subscriptions are.
pub(super) struct Identity {
    container: String,
    /// Whether the container id is a client id in the sense of JMS, which one connection has at a time.
    is_client_id: bool,
}

impl Identity {
    pub(super) fn of(open: &Open) -> Self {
        let is_sole = has(open.desired_capabilities.as_ref(), "sole-connection-for-container");
        Self {
            container: open.container_id.clone(),
            is_client_id: is_sole && !is_made_up(&open.container_id),
        }
    }

    pub(super) fn client_id(&self) -> Option<String> {
        self.is_client_id.then(|| self.container.clone())
    }

    /// The name of the subscription that a link's name stands for. What follows a bar tells apart the
    /// links of one subscription.
    pub(super) fn subscription_name(&self, link: &str, is_global: bool) -> Result<String> {
        let (name, suffix) = link.split_once('|').unwrap_or((link, ""));
        match (is_global || suffix.starts_with("global"), self.is_client_id) {
            (true, true) => Err(unsupported(
                "a connection that has a client id cannot use a global subscription",
            )),
            (false, false) => Ok(format!("{}.{name}", self.container)),
            _ => Ok(name.to_owned()),
        }
    }

    pub(super) fn subscription(
        &self,
        link: &str,
        source: &Source,
        no_local: bool,
    ) -> Result<Subscription> {
        let capabilities = source.capabilities.as_ref();
        let (is_durable, is_shared) =
            (source.durable != TerminusDurability::None, has(capabilities, "shared"));
        if !is_durable && !is_shared {
            return Ok(Subscription::Plain { no_local });
        }
        let name = self.subscription_name(link, has(capabilities, "global"))?;
        Ok(match (is_durable, is_shared || !self.is_client_id) {
            (_, true) if no_local => {
                return Err(unsupported(
                    "no-local needs a subscription that is not shared, and a durable one a client id",
                ));
            }
            (true, false) => Subscription::Durable { name, no_local },
            (true, true) => Subscription::SharedDurable { name },
            (false, _) => Subscription::Shared { name },
        })
    }
}

/// Qpid JMS gives a connection that has no client id a container id that ends in a UUID and a count.
fn is_made_up(container: &str) -> bool {
    container.rsplit_once(':').is_some_and(|(rest, count)| {
        let uuid = rest.get(rest.len().saturating_sub(uuid::fmt::Hyphenated::LENGTH)..);
        count.parse::<u64>().is_ok()
            && uuid.is_some_and(|text| text.contains('-') && uuid::Uuid::try_parse(text).is_ok())
    })
}
