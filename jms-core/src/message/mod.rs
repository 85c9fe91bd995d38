//! Messages: their headers, properties and bodies.

mod body;
mod envelope;
mod floating;
mod headers;
mod id;
mod memory;
mod object;
mod outgoing;
mod properties;
mod received;
mod value;

pub use body::{Body, FromBody, MapBody, Object, StreamBody, StreamReader};
pub use envelope::Envelope;
pub use headers::{DeliveryMode, Headers, Priority};
pub use id::MessageId;
pub(crate) use memory::trim_bytes;
pub use object::ObjectBody;
pub use outgoing::Message;
pub use properties::property_names;
pub use received::ReceivedMessage;
pub use value::{FromValue, PropertyValue, Value};
