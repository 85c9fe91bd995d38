//! W3C Trace Context, in two properties of a message.

use std::fmt;

use crate::property_names::{TRACEPARENT, TRACESTATE};
use crate::{Limits, Message, PropertyValue};

/// What the standard asks everyone to carry.
const LONGEST_STATE_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct TraceContext {
    pub(super) trace_id: u128,
    pub(super) span_id: u64,
    pub(super) flags: u8,
    /// Empty if there is none.
    pub(super) state: String,
}

impl TraceContext {
    /// A malformed `traceparent` is as none, and so is a malformed `tracestate`.
    pub(super) fn of(message: &Message) -> Option<Self> {
        let text = |name| match message.property_value(name) {
            Some(PropertyValue::String(text)) => Some(text.trim_matches([' ', '\t'])),
            _ => None,
        };
        let mut fields = text(TRACEPARENT)?.split('-');
        let mut number = |digits: usize| {
            let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let field =
                fields.next().filter(|one| one.len() == digits && one.bytes().all(is_digit));
            u128::from_str_radix(field?, 16).ok()
        };
        let (version, trace_id, span_id, flags) =
            (number(2)?, number(32)?, number(16)?, number(2)?);
        // Later versions may add fields.
        let has_stray_field = version == 0 && fields.next().is_some();
        if version == 0xff || trace_id == 0 || span_id == 0 || has_stray_field {
            return None;
        }
        Some(Self {
            trace_id,
            span_id: span_id.try_into().ok()?,
            flags: flags.try_into().ok()?,
            state: text(TRACESTATE).filter(|state| can_carry(state)).unwrap_or_default().to_owned(),
        })
    }

    /// Does nothing to a message without room, since tracing must not make a send fail.
    pub(super) fn stamp(&self, message: &mut Message, limits: &Limits) {
        let parent = self.to_string();
        let state = Some(self.state.as_str()).filter(|state| !state.is_empty() && can_carry(state));
        let bytes = TRACEPARENT.len() + parent.len();
        let bytes = bytes + state.map_or(0, |state| TRACESTATE.len() + state.len());
        if message.size() + bytes > limits.max_message_bytes
            || message.properties().len() + 1 + usize::from(state.is_some()) > limits.max_properties
        {
            return;
        }
        message.stamp(TRACEPARENT, parent);
        match state {
            Some(state) => message.stamp(TRACESTATE, state),
            None => drop(message.remove_property(TRACESTATE)),
        }
    }
}

#[cfg(feature = "fuzzing")]
impl Message {
    /// The `traceparent` that would continue this message's trace.
    #[doc(hidden)]
    pub fn traceparent(&self) -> Option<String> {
        TraceContext::of(self).map(|context| context.to_string())
    }
}

fn can_carry(state: &str) -> bool {
    state.len() <= LONGEST_STATE_BYTES && state.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// The value of `traceparent`.
impl fmt::Display for TraceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, self.flags)
    }
}
