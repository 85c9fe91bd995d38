//! A message as the API gives it.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use jms_core::json::{write_map, write_message, write_stream};
use jms_core::property_names::{DEAD_LETTER_REASON, DELAY_KEY, HOLDER, LAST_ERROR, NEXT_ATTEMPT};
use jms_core::{Body, ReceivedMessage, Result};
use jms_net::blocking;
use serde_json::{Value, json};

use crate::diagnosis::Standing;

const PREVIEW_BYTES: usize = 200;

/// What a list shows of a message.
pub(super) fn summary(message: &ReceivedMessage) -> Value {
    let (headers, text) =
        (message.headers(), |name| message.property::<String>(name).ok().flatten());
    let (body, kind) = contents(message.body());
    let start = &body[..body.len().min(PREVIEW_BYTES)];
    let preview = match start.utf8_chunks().next() {
        // The cut can fall within a character.
        Some(chunk)
            if start.len() - chunk.valid().len() < 4 * usize::from(body.len() > start.len())
                || chunk.valid().len() == start.len() =>
        {
            chunk.valid().to_owned()
        }
        _ => hex::encode(&start[..start.len().min(32)]),
    };
    json!({
        "id": headers.message_id,
        "state": Standing::of(message),
        "timestamp": headers.timestamp,
        "delivery_time": headers.delivery_time,
        "priority": headers.priority.level(),
        "delivery_count": message.delivery_count(),
        "group": message.group(),
        "holder": text(HOLDER),
        "last_error": text(LAST_ERROR),
        "next_attempt": message.property::<i64>(NEXT_ATTEMPT).ok().flatten(),
        "dead_letter_reason": text(DEAD_LETTER_REASON),
        "delay_key": text(DELAY_KEY),
        "body_kind": kind,
        "body_bytes": body.len(),
        "preview": preview,
    })
}

/// A body's bytes, which for a map or a stream are JSON, and the name of its kind.
pub(super) fn contents(body: &Body) -> (std::borrow::Cow<'_, [u8]>, &'static str) {
    let written = |write: &dyn Fn(&mut Vec<u8>) -> Result<()>| {
        let mut json = Vec::new();
        write(&mut json).map(|()| json).unwrap_or_default().into()
    };
    match body {
        Body::Empty => (b"".into(), "empty"),
        Body::Text(text) => (text.as_deref().unwrap_or_default().as_bytes().into(), "text"),
        Body::Bytes(bytes) => (bytes[..].into(), "bytes"),
        Body::Object(object) => (object.data()[..].into(), "object"),
        Body::Map(map) => (written(&|json| write_map(json, map)), "map"),
        Body::Stream(stream) => (written(&|json| write_stream(json, stream)), "stream"),
    }
}

/// An object with the fields of `beside`, and the whole message as its `message`. That is not parsed
/// again, so its numbers stay as they were written.
pub(super) async fn whole(message: ReceivedMessage, beside: Value) -> Result<Response> {
    blocking(move || {
        let mut json = beside.to_string().into_bytes();
        json.pop();
        json.extend_from_slice(b",\"message\":");
        write_message(&mut json, &message)?;
        json.push(b'}');
        Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
    })
    .await
}
