//! Metrics, through whichever recorder the application has installed.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use metrics::{Gauge, IntoF64, Label, Unit};
use parking_lot::RwLock;

use super::Kind;
use crate::Destination;

const OPEN_SESSIONS: &str = "jms.client.sessions";
const SENT: &str = "messaging.client.sent.messages";
const CONSUMED: &str = "messaging.client.consumed.messages";
const OPERATION_DURATION: &str = "messaging.client.operation.duration";
const PROCESS_DURATION: &str = "messaging.process.duration";

/// A recorder keeps every series for as long as the process lives.
const MOST_NAMES: usize = 1000;
static NAMES: Names = Names(RwLock::new(BTreeSet::new()));

/// Counts an open session, and knows whether a recorder took note of that.
pub(crate) struct SessionMeter(Option<Gauge>);

impl SessionMeter {
    pub(crate) fn open() -> Self {
        /// `metrics` does not say whether it has a recorder, but reads a value only if it has.
        struct One<'a>(&'a Cell<bool>);
        impl IntoF64 for One<'_> {
            fn into_f64(self) -> f64 {
                self.0.set(true);
                1.0
            }
        }

        let (sessions, was_read) = (metrics::gauge!(OPEN_SESSIONS), Cell::new(false));
        sessions.increment(One(&was_read));
        if was_read.get() {
            describe();
        }
        Self(was_read.get().then_some(sessions))
    }

    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        self.0.is_some()
    }
}

impl Drop for SessionMeter {
    fn drop(&mut self) {
        if let Some(sessions) = &self.0 {
            sessions.decrement(1);
        }
    }
}

fn describe() {
    use metrics::{describe_counter, describe_gauge, describe_histogram};
    describe_gauge!(OPEN_SESSIONS, "Sessions that this process holds");
    describe_counter!(SENT, "Sends that were attempted");
    describe_counter!(CONSUMED, "Messages that were handed to the application");
    describe_histogram!(OPERATION_DURATION, Unit::Seconds, "Time in a send, receive or settlement");
    describe_histogram!(PROCESS_DURATION, Unit::Seconds, "Time to handle and settle a message");
}

/// The destinations that have a label of their own.
struct Names(RwLock<BTreeSet<Arc<str>>>);

impl Names {
    fn label(&self, destination: &Destination) -> metrics::SharedString {
        if destination.is_temporary() {
            return "(temporary)".into();
        }
        if let Some(name) = self.0.read().get(destination.name()) {
            return name.clone().into();
        }
        let mut names = self.0.write();
        if names.len() >= MOST_NAMES {
            return "(other)".into();
        }
        let name: Arc<str> = destination.name().into();
        names.insert(name.clone());
        name.into()
    }
}

pub(super) struct Measurement {
    kind: Kind,
    labels: Vec<Label>,
    began: Instant,
}

impl Measurement {
    pub(super) fn begin(kind: Kind, destination: Option<&Destination>) -> Self {
        let fixed = [
            Label::from_static_parts("messaging.system", super::operation::SYSTEM),
            Label::from_static_parts("messaging.operation.name", kind.name()),
            Label::from_static_parts("messaging.operation.type", kind.type_name()),
        ];
        let named =
            destination.map(|one| Label::new("messaging.destination.name", NAMES.label(one)));
        Self { kind, labels: fixed.into_iter().chain(named).collect(), began: Instant::now() }
    }

    pub(super) fn end(mut self, messages: u64, error_type: Option<&str>) {
        let elapsed = self.began.elapsed();
        self.labels.extend(error_type.map(|name| Label::new("error.type", name.to_owned())));
        let (counter, histogram) = match self.kind {
            Kind::Send => (Some(SENT), OPERATION_DURATION),
            Kind::Receive => (Some(CONSUMED), OPERATION_DURATION),
            Kind::Process => (Some(CONSUMED), PROCESS_DURATION),
            Kind::Settle(_) => (None, OPERATION_DURATION),
        };
        if let Some(counter) = counter.filter(|_| messages > 0) {
            metrics::counter!(counter, self.labels.clone()).increment(messages);
        }
        metrics::histogram!(histogram, self.labels).record(elapsed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_past_the_bound_share_a_label_and_earlier_ones_keep_theirs() -> crate::Result<()> {
        let names = Names(RwLock::default());
        let label = |n: usize| Destination::queue(format!("q{n}")).map(|one| names.label(&one));
        for n in 0..MOST_NAMES {
            assert_eq!(*label(n)?, format!("q{n}"));
        }
        assert_eq!(&*label(MOST_NAMES)?, "(other)");
        assert_eq!(&*label(7)?, "q7");
        Ok(())
    }
}
