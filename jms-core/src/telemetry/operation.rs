//! One send, receive, call or settlement that is being watched.

use std::any::Any;
use std::borrow::Cow;
use std::fmt::{self, Display};

use tracing::field::{Empty, display};
use tracing::{Instrument, Span};

use super::meters::Measurement;
use super::otel;
use super::trace_context::TraceContext;
use crate::{Destination, Error, Limits, Message, MessageId, ReceivedMessage, Result};

pub(super) const SYSTEM: &str = "jms";

tokio::task_local! {
    /// That of the message which this task is processing.
    static INCOMING: Option<TraceContext>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Send,
    Receive,
    Process,
    /// With its name, such as `commit`.
    Settle(&'static str),
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        if let Self::Settle(name) = self { name } else { self.type_name() }
    }

    pub(super) fn type_name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Receive => "receive",
            Self::Process => "process",
            Self::Settle(_) => "settle",
        }
    }
}

/// Who does an operation, and where.
#[derive(Clone, Copy, Default)]
pub(crate) struct Subject<'a> {
    pub(crate) destination: Option<&'a Destination>,
    pub(crate) subscription: Option<&'a str>,
    pub(crate) client_id: Option<&'a str>,
    pub(crate) is_metered: bool,
}

pub(crate) struct Failure {
    /// One of a few names, since it is a label.
    error_type: Cow<'static, str>,
    description: String,
}

impl Failure {
    pub(crate) fn of(error: &Error) -> Self {
        // How a listener that catches panics itself tells of one. Other codes could be any text.
        if error.code() == Some("panic") {
            return Self::named("panic", error);
        }
        Self { error_type: format!("{:?}", error.kind()).into(), description: error.to_string() }
    }

    /// An application's error has a kind only if it is one of ours.
    pub(crate) fn of_any<E: Display + 'static>(error: &E) -> Self {
        let any: &dyn Any = error;
        let boxed = any.downcast_ref::<Box<dyn std::error::Error + Send + Sync>>();
        let ours = any.downcast_ref().or_else(|| boxed?.downcast_ref());
        ours.map_or_else(|| Self::named("_OTHER", error), Self::of)
    }

    pub(crate) fn named(error_type: &'static str, description: impl Display) -> Self {
        Self { error_type: error_type.into(), description: description.to_string() }
    }
}

/// One that is dropped before its end was cancelled.
pub(crate) struct Operation {
    kind: Kind,
    span: Span,
    measurement: Option<Measurement>,
    messages: u64,
    incoming: Option<TraceContext>,
    has_ended: bool,
}

impl Operation {
    /// Nothing, if neither a span nor a measurement is wanted after all.
    pub(crate) fn begin(kind: Kind, subject: Subject<'_>) -> Option<Self> {
        let span = new_span(kind, subject);
        let measurement = subject.is_metered.then(|| Measurement::begin(kind, subject.destination));
        let messages = u64::from(kind == Kind::Send);
        (!span.is_disabled() || measurement.is_some()).then(|| Self {
            kind,
            span,
            measurement,
            messages,
            incoming: None,
            has_ended: false,
        })
    }

    /// Begins a child of the span that sent `message`.
    pub(crate) fn processing(message: &ReceivedMessage, subject: Subject<'_>) -> Option<Self> {
        let subject = Subject { destination: Some(message.destination()), ..subject };
        let mut operation = Self::begin(Kind::Process, subject)?;
        operation.incoming = operation.note_received(message);
        if let Some(sender) = &operation.incoming {
            otel::set_parent(&operation.span, sender);
        }
        Some(operation)
    }

    /// Counts the message as handed over by this operation, and not by an earlier receive.
    pub(crate) fn handing_over(mut self) -> Self {
        self.messages = 1;
        self
    }

    /// Gives the message the context of this span, unless it has one. Where spans have no ids, that
    /// of the message which is being processed passes through. Without `limits`, it adds nothing.
    pub(crate) fn note_sending(&self, message: &mut Message, limits: Option<&Limits>) {
        if self.span.is_disabled() {
            return;
        }
        self.note_content(message);
        if let Some(own) = TraceContext::of(message) {
            return self.link(&own);
        }
        let inherited = || INCOMING.try_with(Clone::clone).ok().flatten();
        if let Some(limits) = limits
            && let Some(context) = otel::context_of(&self.span).or_else(inherited)
        {
            context.stamp(message, limits);
            self.span.record("traceparent", display(context));
        }
    }

    pub(crate) fn note_id(&self, id: &MessageId) {
        self.span.record("messaging.message.id", display(id));
    }

    pub(crate) fn note_delivered(&mut self, message: &ReceivedMessage) {
        self.messages = 1;
        self.note_received(message);
    }

    pub(crate) fn note_batch<'a>(&mut self, batch: impl Iterator<Item = &'a ReceivedMessage>) {
        for message in batch {
            self.messages += 1;
            if !self.span.is_disabled()
                && let Some(sender) = TraceContext::of(message.envelope().message())
            {
                otel::add_link(&self.span, &sender);
            }
        }
        self.span.record("messaging.batch.message_count", self.messages.cast_signed());
    }

    fn note_received(&self, message: &ReceivedMessage) -> Option<TraceContext> {
        if self.span.is_disabled() {
            return None;
        }
        self.note_id(message.message_id());
        self.span
            .record("messaging.jms.message.delivery_count", i64::from(message.delivery_count()));
        self.note_content(message.envelope().message());
        TraceContext::of(message.envelope().message()).inspect(|sender| self.link(sender))
    }

    fn note_content(&self, message: &Message) {
        if let Some(id) = message.correlation_id() {
            self.span.record("messaging.message.conversation_id", id);
        }
    }

    fn link(&self, creation: &TraceContext) {
        self.span.record("traceparent", display(creation));
        otel::add_link(&self.span, creation);
    }

    /// Runs `work` inside the span.
    pub(crate) fn around<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        INCOMING.scope(self.incoming.clone(), work).instrument(self.span.clone())
    }

    pub(crate) fn end(mut self, failure: Option<Failure>) {
        self.finish(failure);
    }

    pub(crate) fn end_with<T>(self, outcome: &Result<T>) {
        self.end(outcome.as_ref().err().map(Failure::of));
    }

    fn finish(&mut self, failure: Option<Failure>) {
        self.has_ended = true;
        // OpenTelemetry takes a span to end when it was last left.
        let _entered = self.span.enter();
        if let Some(Failure { error_type, description }) = &failure {
            self.span.record("error.type", &**error_type);
            self.span.record("otel.status_code", "ERROR");
            self.span.record("otel.status_description", description.as_str());
        }
        if let Some(measurement) = self.measurement.take() {
            measurement.end(self.messages, failure.as_ref().map(|failure| &*failure.error_type));
        }
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if !self.has_ended {
            // Giving up on a receive is routine.
            let cancelled = || Failure::named("cancelled", "the call was dropped before its end");
            self.finish((self.kind != Kind::Receive).then(cancelled));
        }
    }
}

fn new_span(kind: Kind, subject: Subject<'_>) -> Span {
    let Subject { destination, subscription, client_id, .. } = subject;
    macro_rules! span {
        ($name:literal, $span_kind:literal) => {
            tracing::info_span!(
                target: "jms_api::messaging",
                $name,
                "otel.name" = %SpanName(kind, destination),
                "otel.kind" = $span_kind,
                "otel.status_code" = Empty,
                "otel.status_description" = Empty,
                "messaging.system" = SYSTEM,
                "messaging.operation.name" = kind.name(),
                "messaging.operation.type" = kind.type_name(),
                "messaging.destination.name" = destination.map(Destination::name),
                "messaging.destination.temporary" =
                    destination.is_some_and(Destination::is_temporary).then_some(true),
                "messaging.destination.subscription.name" = subscription,
                "messaging.client.id" = client_id,
                "messaging.message.id" = Empty,
                "messaging.message.conversation_id" = Empty,
                "messaging.jms.message.delivery_count" = Empty,
                "messaging.batch.message_count" = Empty,
                "error.type" = Empty,
                "traceparent" = Empty,
            )
        };
    }
    match kind {
        Kind::Send => span!("send", "producer"),
        Kind::Receive => span!("receive", "client"),
        Kind::Process => span!("process", "consumer"),
        Kind::Settle(_) => span!("settle", "client"),
    }
}

struct SpanName<'a>(Kind, Option<&'a Destination>);

impl Display for SpanName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name())?;
        let lasting = self.1.filter(|destination| !destination.is_temporary());
        lasting.map_or(Ok(()), |destination| write!(f, " {}", destination.name()))
    }
}
