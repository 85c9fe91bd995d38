//! The ids of spans, which only `tracing-opentelemetry` knows.

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::trace_context::TraceContext;

/// Nothing, if the subscriber has no OpenTelemetry layer.
pub(super) fn context_of(span: &Span) -> Option<TraceContext> {
    let context = span.context();
    let own = context.span().span_context().clone();
    own.is_valid().then(|| TraceContext {
        trace_id: u128::from_be_bytes(own.trace_id().to_bytes()),
        span_id: u64::from_be_bytes(own.span_id().to_bytes()),
        flags: (own.trace_flags() & TraceFlags::SAMPLED).to_u8(),
        state: own.trace_state().header(),
    })
}

/// The span must not have been entered yet.
pub(super) fn set_parent(span: &Span, parent: &TraceContext) {
    // This fails only where there is no such layer.
    let _ = span.set_parent(Context::new().with_remote_span_context(remote(parent)));
}

pub(super) fn add_link(span: &Span, other: &TraceContext) {
    span.add_link(remote(other));
}

fn remote(context: &TraceContext) -> SpanContext {
    let flags = TraceFlags::new(context.flags) & TraceFlags::SAMPLED;
    let state = context.state.parse().unwrap_or_default();
    SpanContext::new(context.trace_id.into(), context.span_id.into(), flags, true, state)
}
