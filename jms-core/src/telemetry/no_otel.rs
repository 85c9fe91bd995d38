//! Without the feature `opentelemetry`, spans have no ids that another process could name.

use tracing::Span;

use super::trace_context::TraceContext;

pub(super) fn context_of(_: &Span) -> Option<TraceContext> {
    None
}

pub(super) fn set_parent(_: &Span, _: &TraceContext) {}

pub(super) fn add_link(_: &Span, _: &TraceContext) {}
