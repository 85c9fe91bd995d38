//! From a JSON line to a message.

use crate::property_names::SET_ON_RECEIPT;
use crate::{Body, DeliveryMode, MapBody, Message, ObjectBody, PropertyValue, StreamBody, Value};

use super::draft::Draft;
use super::node::{Kind, Node};
use super::value;
use super::value::{CONTENT_TYPE, ORIGINAL};
use crate::error::quoted;
use crate::{Error, Result};

/// The most properties that any limit allows, and far more than any other object has fields.
const MOST_FIELDS: usize = 65_536;
/// The least that a value in a map or a stream adds to its message's size.
const VALUE_BYTES: usize = 8;
const BODIES: [&str; 5] = ["text", "bytes", "map", "stream", "object"];

/// Reads one JSON object.
pub fn read_message(line: &str, max_message_bytes: usize) -> Result<Draft> {
    draft_of(Node::parse(line)?.fields(MOST_FIELDS)?, max_message_bytes)
}

/// Reads a message that also has a `selector`, and may have the notes `expect` and `why`.
pub fn read_selector_case(line: &str, max_message_bytes: usize) -> Result<(String, Draft)> {
    let mut fields = Node::parse(line)?.fields(MOST_FIELDS)?;
    fields.retain(|(name, _)| !matches!(name.as_str(), "expect" | "why"));
    let selector = take(&mut fields, "selector")
        .ok_or_else(|| Error::invalid("there is no \"selector\" field; add one"))?;
    let selector = selector.string().map_err(|error| error.at("selector"))?;
    Ok((selector, draft_of(fields, max_message_bytes)?))
}

fn take<'a>(fields: &mut Vec<(String, Node<'a>)>, wanted: &str) -> Option<Node<'a>> {
    fields.iter().position(|(name, _)| name == wanted).map(|at| fields.remove(at).1)
}

fn draft_of(mut fields: Vec<(String, Node<'_>)>, max_message_bytes: usize) -> Result<Draft> {
    let (headers, properties) = (take(&mut fields, "headers"), take(&mut fields, "properties"));
    let original = take(&mut fields, ORIGINAL);
    let mut draft = Draft::from(Message::new(body_of(fields, max_message_bytes / VALUE_BYTES)?));
    if let Some(node) = original {
        let bytes = node.string().and_then(|text| value::from_base64(&text));
        draft.message.set_original(bytes.map_err(|error| error.at(ORIGINAL))?);
    }
    if let Some(headers) = headers {
        for (name, node) in headers.fields(MOST_FIELDS).map_err(|error| error.at("headers"))? {
            draft = with_header(draft, &name, node)
                .map_err(|error| error.at(format_args!("header {}", quoted(&name))))?;
        }
    }
    if let Some(properties) = properties {
        let fields = properties.fields(MOST_FIELDS).map_err(|error| error.at("properties"))?;
        for (name, node) in fields.into_iter().filter(|one| !SET_ON_RECEIPT.contains(&&*one.0)) {
            let value = value_of(node)
                .and_then(PropertyValue::try_from)
                .map_err(|error| error.at(format_args!("property {}", quoted(&name))))?;
            // A message that has been sent may have been made by other software.
            match draft.headers.message_id {
                Some(_) => draft.message.set_foreign_property(&name, value)?,
                None => draft.message.set_property(name, value)?,
            }
        }
    }
    Ok(draft)
}

fn body_of(mut fields: Vec<(String, Node<'_>)>, most_values: usize) -> Result<Body> {
    let content_type = take(&mut fields, CONTENT_TYPE);
    if let Some((name, _)) = fields.iter().find(|(name, _)| !BODIES.contains(&name.as_str())) {
        return Err(Error::invalid(format!(
            "unknown field {}; a message has headers, properties and one of {}",
            quoted(name),
            BODIES.join(", ")
        )));
    }
    if let [(one, _), (other, _), ..] = &fields[..] {
        let description = format!("there are two bodies, {one} and {other}; keep one");
        return Err(Error::invalid(description));
    }
    let body = fields.first().map(|(name, node)| (name.as_str(), *node));
    match (body, content_type) {
        (Some(("object", data)), Some(content_type)) => encoded_object(data, content_type),
        (_, Some(_)) => {
            Err(Error::invalid(format!("{CONTENT_TYPE} goes only with an object body; remove it")))
        }
        (Some((name, node)), None) => {
            named_body(name, node, most_values).map_err(|error| error.at(name))
        }
        (None, None) => Ok(Body::Empty),
    }
}

fn named_body(name: &str, node: Node<'_>, most_values: usize) -> Result<Body> {
    Ok(match name {
        "text" => Body::Text(node.nullable_string()?),
        "bytes" => Body::Bytes(value::from_base64(&node.string()?)?),
        "map" => {
            let mut map = MapBody::new();
            for (name, node) in node.fields(most_values)? {
                let value = value_of(node).map_err(|error| error.at(quoted(&name)))?;
                map.set(name, value)?;
            }
            Body::Map(map)
        }
        "stream" => {
            let values = node.elements(most_values)?.zip(1_u64..).map(|(node, number)| {
                value_of(node).map_err(|error| error.at(format_args!("value {number}")))
            });
            Body::Stream(values.collect::<Result<StreamBody>>()?)
        }
        _ => Body::Object(ObjectBody::new(ObjectBody::JSON, node.text().to_owned())),
    })
}

fn encoded_object(data: Node<'_>, content_type: Node<'_>) -> Result<Body> {
    let content_type = content_type.string().map_err(|error| error.at(CONTENT_TYPE))?;
    let data = (data.string().and_then(|text| value::from_base64(&text)))
        .map_err(|error| error.at(format_args!("object, which {CONTENT_TYPE} makes base64")))?;
    Ok(Body::Object(ObjectBody::new(content_type, data)))
}

fn value_of(node: Node<'_>) -> Result<Value> {
    match node.kind() {
        Kind::Null => Ok(Value::Null),
        Kind::String => node.string().map(Value::String),
        Kind::Boolean => value::parse("boolean", node.text()),
        Kind::Number if node.text().contains(['.', 'e', 'E']) => {
            value::parse("double", node.text())
        }
        Kind::Number => value::parse("long", node.text()),
        Kind::Object => typed_value_of(node),
        Kind::Array => Err(node.unexpected("a single value")),
    }
}

fn typed_value_of(node: Node<'_>) -> Result<Value> {
    let mut fields = node.fields(MOST_FIELDS)?;
    let (Some(type_name), Some(value), true) =
        (take(&mut fields, "type"), take(&mut fields, "value"), fields.is_empty())
    else {
        return Err(Error::invalid(
            r#"values do not nest; write a bare one, or such as {"type": "int", "value": 3}"#,
        ));
    };
    let type_name = type_name.string().map_err(|error| error.at("type"))?;
    let is_text = matches!(type_name.as_str(), "string" | "char" | "bytes");
    value::parse(&type_name, &if is_text { value.string()? } else { value.scalar()? })
}

fn with_header(draft: Draft, name: &str, node: Node<'_>) -> Result<Draft> {
    let Draft { mut message, mut headers } = draft;
    let time = || value::whole_number(&node.scalar()?, "a time in milliseconds", 0, u64::MAX);
    match name {
        "JMSCorrelationID" | "JMSReplyTo" | "JMSType" if node.kind() == Kind::Null => {}
        "JMSCorrelationID" => message = message.with_correlation_id(node.string()?),
        "JMSReplyTo" => message = message.with_reply_to(node.string()?.parse()?),
        "JMSType" => message = message.with_type(node.string()?),
        "JMSDeliveryMode" => headers.delivery_mode = Some(delivery_mode(&node.string()?)?),
        "JMSPriority" => headers.priority = Some(value::priority(&node.scalar()?)?),
        "JMSMessageID" => headers.message_id = Some(node.string()?.parse()?),
        "JMSTimestamp" => headers.timestamp = Some(time()?),
        "JMSExpiration" => headers.expiration = Some(time()?),
        "JMSDeliveryTime" => headers.delivery_time = Some(time()?),
        // These describe the message's last journey, and not its next.
        "JMSDestination" | "JMSRedelivered" => {}
        _ => {
            return Err(Error::invalid(
                "there is no such header; use JMSCorrelationID, JMSDeliveryMode, JMSDeliveryTime, \
                 JMSExpiration, JMSMessageID, JMSPriority, JMSReplyTo, JMSTimestamp or JMSType, or \
                 make it a property",
            ));
        }
    }
    Ok(Draft { message, headers })
}

fn delivery_mode(text: &str) -> Result<DeliveryMode> {
    let modes = [DeliveryMode::Persistent, DeliveryMode::NonPersistent];
    let mode = modes.into_iter().find(|mode| mode.as_str() == text);
    mode.ok_or_else(|| value::is_not(text, "a delivery mode", "PERSISTENT or NON_PERSISTENT"))
}
