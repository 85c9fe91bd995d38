//! RabbitMQ's requests to declare, inspect and delete, which travel over AMQP itself.

use fe2o3_amqp_types::definitions::SenderSettleMode;
use fe2o3_amqp_types::messaging::{Source, Target, TerminusExpiryPolicy};
use fe2o3_amqp_types::performatives::Attach;
use jms_core::{Error, ErrorKind, Result};
use serde_amqp::Value;

use crate::mapping::{read_reply, section, sections};
use crate::protocol::{self, LinkId, fields, lost, violation};
use crate::transport::Shared;

const ADDRESS: &str = "/management";

/// The pair of links. One request is under way at a time.
#[derive(Clone, Copy)]
pub(crate) struct Management {
    requests: LinkId,
    replies: LinkId,
}

/// An HTTP status, and a value or an explanation.
pub(super) struct Response {
    pub(super) status: u16,
    pub(super) body: Value,
}

pub(super) fn object<const N: usize>(entries: [(&str, Value); N]) -> Value {
    Value::Map(entries.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

pub(super) fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let Value::Map(entries) = object else { return None };
    entries.get(&Value::from(name)).or_else(|| entries.get(&Value::Symbol(name.into())))
}

impl Response {
    pub(super) fn explanation(&self) -> &str {
        if let Value::String(text) = &self.body { text } else { "no explanation" }
    }

    /// Fails for any status but success and those that are `tolerated`.
    pub(super) fn or_fail(self, tolerated: &[u16]) -> Result<Self> {
        if (200..300).contains(&self.status) || tolerated.contains(&self.status) {
            return Ok(self);
        }
        let kind = match self.status {
            403 | 500.. => ErrorKind::ResourceAllocation,
            404 => ErrorKind::InvalidDestination,
            _ => ErrorKind::IllegalState,
        };
        let description =
            format!("the broker says {}: {}", self.status, self.explanation().escape_debug());
        Err(Error::new(kind, description).with_code(self.status.to_string()))
    }
}

async fn attach_pair(shared: &Shared) -> Result<Management> {
    let paired = |attach: Attach| {
        let (address, expiry_policy) = (Some(ADDRESS.to_owned()), TerminusExpiryPolicy::LinkDetach);
        let source = Source {
            address: address.clone(),
            expiry_policy: expiry_policy.clone(),
            ..Source::default()
        };
        Attach {
            snd_settle_mode: SenderSettleMode::Settled,
            source: Some(Box::new(source)),
            target: Some(Box::new(Target { address, expiry_policy, ..Target::default() }.into())),
            properties: Some(fields([("paired", Value::Bool(true))])),
            ..attach
        }
    };
    let (requests, replies) = tokio::try_join!(
        shared.attach(|_| paired(protocol::sender("management".into(), Target::default()))),
        shared.attach(|_| paired(protocol::receiver("management".into(), None))),
    )?;
    Ok(Management { requests: requests.0, replies: replies.0 })
}

pub(super) async fn request(
    shared: &Shared,
    method: &str,
    path: &str,
    body: Value,
) -> Result<Response> {
    let mut pair = shared.management.lock().await;
    if shared.with(|state| state.endpoint.is_blocked()) {
        let description = "the broker takes no sends or declarations while it is short of memory \
            or disk; consume from its queues, or give it more";
        return Err(Error::new(ErrorKind::ResourceAllocation, description));
    }
    let Management { requests, replies } = match *pair {
        Some(attached) => attached,
        None => *pair.insert(attach_pair(shared).await?),
    };
    let mut payload = Vec::new();
    let properties = vec![Value::Ulong(0), Value::Null, path.into(), method.into(), "$me".into()];
    section(&mut payload, sections::PROPERTIES, &Value::List(properties))?;
    section(&mut payload, sections::VALUE, &body)?;
    shared.with(|state| state.endpoint.grant(replies, 1, false));
    let exchanged = async {
        shared.transfer(requests, payload, true).await?;
        shared
            .until(|state| {
                state
                    .endpoint
                    .link(replies)
                    .filter(|link| !link.inbox.arrivals.is_empty())
                    .map(drop)
            })
            .await
    };
    if let Err(error) = exchanged.await {
        // A request that the user may not make ends the session.
        let cause = shared.with(|state| state.endpoint.failure.clone());
        return Err(cause
            .filter(|cause| cause.kind() == ErrorKind::Security)
            .unwrap_or_else(|| lost(error)));
    }
    let payload =
        shared.with(|state| state.endpoint.link_mut(replies)?.inbox.arrivals.pop_front()?.payload);
    let response = payload
        .and_then(|payload| read_reply(&payload))
        .and_then(|(status, body)| Some(Response { status: status.parse().ok()?, body }));
    response.ok_or_else(|| violation("a management reply is malformed"))
}
