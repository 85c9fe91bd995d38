//! Sending a message, and cancelling one that is delayed.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use jms_core::json::{Draft, read_message, read_priority, read_value};
use jms_core::{AckMode, Bytes, DeliveryMode, Message, PropertyValue, Result, SendOptions};
use jms_net::admission::Right;
use jms_net::blocking;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{Asked, Named, Nothing, Span, Subject, read_body, text_of};
use crate::caller::Caller;
use crate::problem::{Answer, Problem};

/// The type of a body that describes a whole message, as `jms send --jsonl` reads it.
const WHOLE_MESSAGE: &str = "application/vnd.jms-api.message+json";
const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(24 * 3600);

/// A form's type is what `curl` gives any body. No byte is lost if a body is not what its type says.
fn message_of(body: Bytes, content_type: Option<mime::Mime>, limit: usize) -> Result<Draft> {
    let is_textual = |kind: &mime::Mime| {
        kind.type_() == mime::TEXT
            || [Some(kind.subtype()), kind.suffix()]
                .into_iter()
                .flatten()
                .any(|name| [mime::JSON, mime::XML, mime::WWW_FORM_URLENCODED].contains(&name))
    };
    match (std::str::from_utf8(&body), content_type) {
        (_, Some(kind)) if kind.essence_str() == WHOLE_MESSAGE => {
            read_message(&text_of(&body)?, limit)
        }
        (Ok(text), Some(kind)) if is_textual(&kind) => Ok(Message::text(text).into()),
        _ => Ok(Message::bytes(body).into()),
    }
}

/// Applies one parameter of the query.
fn apply(
    name: &str,
    value: &str,
    (message, options): (Message, SendOptions),
) -> Answer<(Message, SendOptions)> {
    let span = || value.parse().map(|Span(span)| span).map_err(Problem::invalid);
    Ok(match name {
        "priority" => (message, options.priority(read_priority(value)?)),
        "ttl" => (message, options.time_to_live(span()?)),
        "delay" => (message, options.delivery_delay(span()?)),
        "delay_key" => (message, options.delay_key(value)),
        "persistent" => {
            match value.parse().map_err(|_| Problem::invalid("persistent is true or false"))? {
                true => (message, options.delivery_mode(DeliveryMode::Persistent)),
                false => (message, options.non_persistent()),
            }
        }
        "group" => (message.with_group(value), options),
        "correlation_id" => (message.with_correlation_id(value), options),
        "type" => (message.with_type(value), options),
        "reply_to" => (message.with_reply_to(value.parse()?), options),
        _ => {
            let unknown = || {
                Problem::invalid(format_args!(
                    "a send has no parameter {name:?}; for a property, write property.{name}"
                ))
            };
            let property = name.strip_prefix("property.").ok_or_else(unknown)?;
            let (property, type_name) = property.split_once(':').unwrap_or((property, "string"));
            (
                message.with_property(
                    property,
                    PropertyValue::try_from(read_value(type_name, value)?)?,
                )?,
                options,
            )
        }
    })
}

pub(super) async fn send(
    caller: Caller,
    Subject(destination): Subject,
    Asked(parameters): Asked<Vec<(String, String)>>,
    headers: HeaderMap,
    body: Body,
) -> Answer<(StatusCode, Json<Value>)> {
    // The connection would refuse it too, but only once the body had been read.
    caller.account.permit(Right::Send, &destination)?;
    let content_type =
        headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.parse::<mime::Mime>().ok());
    let limit = caller.shared.limits.max_message_bytes;
    let is_described =
        content_type.as_ref().is_some_and(|kind| kind.essence_str() == WHOLE_MESSAGE);
    let (body, charge) =
        read_body(&caller.shared, body, if is_described { limit.saturating_mul(2) } else { limit })
            .await?;
    let Draft { message, headers: given } =
        blocking(move || message_of(body, content_type, limit)).await?;

    let options =
        given.priority.into_iter().fold(SendOptions::new().to(&destination), SendOptions::priority);
    let mut options = given.delivery_mode.into_iter().fold(options, SendOptions::delivery_mode);
    if given.need_forwarding() {
        let spare_id = jms_core::MessageId::from_parts(jms_core::internal::random_bytes()?, 0);
        options = options.forward(&given.complete(spare_id, destination.clone()));
    }
    if let Some(key) = headers.get("idempotency-key") {
        let key = std::str::from_utf8(key.as_bytes())
            .map_err(|_| Problem::invalid("the Idempotency-Key is not UTF-8"))?;
        options = options.dedup_key(key, IDEMPOTENCY_WINDOW);
    }
    let (message, options) = parameters
        .iter()
        .try_fold((message, options), |both, (name, value)| apply(name, value, both))?;

    let span_of = |wanted| {
        let given = parameters.iter().rfind(|(name, _)| name == wanted);
        given.and_then(|(_, value)| value.parse().ok()).map(|Span(span)| span)
    };
    if span_of("ttl").is_some_and(|ttl| !ttl.is_zero() && Some(ttl) <= span_of("delay")) {
        return Err(Problem::invalid(
            "the message would expire before its delay is over, since both count from now; give a \
             longer ttl",
        ));
    }

    let receipt = caller.act(format!("send to {destination}"), async move |connection| {
        let (session, _charge) = (connection.create_session(AckMode::Auto).await?, charge);
        let receipt = session
            .create_producer_with(SendOptions::new())
            .await?
            .send_with(message, options)
            .await?;
        session.close().await?;
        let words = if receipt.is_duplicate() {
            "dropped as a repeat".into()
        } else {
            receipt.message_id.to_string()
        };
        Ok((receipt, words))
    });
    let receipt = receipt.await?;
    let (status, id) = if receipt.is_duplicate() {
        (StatusCode::OK, None)
    } else {
        (StatusCode::CREATED, Some(&receipt.message_id))
    };
    Ok((
        status,
        Json(
            json!({"id": id, "duplicate": receipt.is_duplicate(), "replaced": receipt.has_replaced()}),
        ),
    ))
}

#[derive(Deserialize)]
pub(super) struct Keyed {
    key: String,
}

pub(super) async fn cancel(
    caller: Caller,
    Subject(destination): Subject,
    Named(Keyed { key }): Named<Keyed>,
    _: Nothing,
) -> Answer<StatusCode> {
    let cancelling =
        caller.act(format!("cancel {key:?} in {destination}"), async move |connection| {
            let was_waiting = connection
                .create_session(AckMode::Auto)
                .await?
                .cancel_delayed(&destination, &key)
                .await?;
            Ok((was_waiting, if was_waiting { "done" } else { "none waits" }))
        });
    cancelling.await?.then_some(StatusCode::NO_CONTENT).ok_or_else(|| {
        Problem::not_found("no message waits under this key; it may have become due")
    })
}
