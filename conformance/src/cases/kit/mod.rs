//! The words that cases are written in.

mod listener;
mod messages;
mod waiting;

pub(super) use std::time::Duration;

pub(super) use futures::{StreamExt, TryStreamExt, poll};
pub(super) use jms_core::AckMode::{Auto, Client, DupsOk, Individual, Transacted};
pub(super) use jms_core::Capability::*;
pub(super) use jms_core::ErrorKind::*;
pub(super) use jms_core::{Priority, *};

pub(super) use self::listener::Calls;
pub(super) use self::messages::{check_seen, numbers, send_all};
pub(super) use self::waiting::{AWAIT_POINTS, cancel_at, now, sleep_past};
pub(super) use crate::Case;
pub(super) use crate::Hook::*;
pub(super) use crate::harness::{Checked, Env, Failure, Present, Refused};

/// Short, for a wait that a case sits out.
pub(super) const A_MOMENT: Duration = Duration::from_millis(40);
/// Longer than any case runs.
pub(super) const AN_HOUR: Duration = Duration::from_secs(3600);

/// One case for each value, named `area::function::value`: `each!(function, rules, values, Need)`.
macro_rules! each {
    ($function:ident, $rules:expr, $values:expr $(, $need:expr)* $(,)?) => {
        $values.into_iter().map(|value| {
            let area = module_path!().rsplit("::").next().unwrap_or_default();
            let name = format!("{area}::{}::{}", stringify!($function), value.label());
            let case = Case::new(name, $rules, move |env| $function(env, value));
            value.with_needs(case)$(.needing($need))*
        })
    };
}
pub(super) use each;

/// Something that a case is repeated over.
pub(super) trait Variant: Copy + std::fmt::Debug {
    fn with_needs(self, case: Case) -> Case;

    fn label(self) -> String {
        let mut label = String::new();
        for letter in format!("{self:?}").chars().filter(|letter| letter.is_alphanumeric()) {
            if letter.is_uppercase() && !label.is_empty() {
                label.push('_');
            }
            label.push(letter.to_ascii_lowercase());
        }
        label
    }
}

impl<A: Variant, B: Variant> Variant for (A, B) {
    fn with_needs(self, case: Case) -> Case {
        self.1.with_needs(self.0.with_needs(case))
    }
}

/// Every pairing.
pub(super) fn pairs<A: Copy, B: Copy>(first: &[A], second: &[B]) -> Vec<(A, B)> {
    first.iter().flat_map(|a| second.iter().map(move |b| (*a, *b))).collect()
}

pub(super) const ALL_MODES: [AckMode; 5] = [Auto, Client, DupsOk, Transacted, Individual];
/// The modes in which a message stays unsettled after its receive.
pub(super) const HOLDING_MODES: [AckMode; 3] = [Client, Transacted, Individual];

impl Variant for AckMode {
    fn with_needs(self, case: Case) -> Case {
        if self == Transacted { case.needing(Transactions) } else { case }
    }
}

pub(super) const DELIVERY_MODES: [DeliveryMode; 2] =
    [DeliveryMode::Persistent, DeliveryMode::NonPersistent];

impl Variant for DeliveryMode {
    fn with_needs(self, case: Case) -> Case {
        case
    }
}

/// What holds messages for a consumer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Holder {
    Queue,
    Plain,
    Shared,
    Durable,
    SharedDurable,
}

impl Holder {
    pub(super) const LASTING: [Self; 3] = [Self::Queue, Self::Durable, Self::SharedDurable];
    pub(super) const COMPETED_FOR: [Self; 3] = [Self::Queue, Self::Shared, Self::SharedDurable];

    pub(super) fn source(self, env: &Env) -> Result<Source> {
        let (topic, name) = (env.name("t"), || env.subscription_name("s"));
        match self {
            Self::Queue => return env.queue("q").map(Source::from),
            _ => env.topic("t")?,
        };
        match self {
            Self::Shared => Source::shared(topic, name()),
            Self::Durable => Source::durable(topic, name()),
            Self::SharedDurable => Source::shared_durable(topic, name()),
            _ => Source::topic(topic),
        }
    }
}

impl Variant for Holder {
    fn with_needs(self, case: Case) -> Case {
        match self {
            Self::Queue | Self::Plain => case,
            Self::Shared => case.needing(SharedSubscriptions),
            Self::Durable => case.needing(DurableSubscriptions),
            Self::SharedDurable => case.needing(DurableSubscriptions).needing(SharedSubscriptions),
        }
    }
}

/// How every connection ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    Close,
    Cut,
    Restart,
    Crash,
}

impl Ending {
    pub(super) const OF_THE_PROVIDER: [Self; 2] = [Self::Restart, Self::Crash];

    pub(super) async fn happen(self, env: &Env) -> Result<()> {
        match self {
            Self::Close => env.close_connections().await,
            Self::Cut => env.cut().await,
            Self::Restart => env.restart().await,
            Self::Crash => env.crash().await,
        }
    }
}

impl Variant for Ending {
    fn with_needs(self, case: Case) -> Case {
        match self {
            Self::Close => case,
            Self::Cut => case.needing(Cut),
            Self::Restart => case.needing(Persistence).needing(Restart),
            Self::Crash => case.needing(Persistence).needing(Crash),
        }
    }
}

/// Consumes what the session has received, in the way of its mode.
pub(super) async fn settle(session: &mut dyn Session, received: Vec<Delivery>) -> Result<()> {
    match session.ack_mode() {
        Transacted => session.commit().await,
        Individual => {
            futures::future::try_join_all(received.into_iter().map(Delivery::ack)).await.map(drop)
        }
        _ => session.acknowledge().await,
    }
}

/// Gives back what the session holds, in the way of its mode.
pub(super) async fn give_back(session: &mut dyn Session) -> Result<()> {
    if session.ack_mode() == Transacted {
        session.rollback().await
    } else {
        session.recover().await
    }
}

/// The events, but for the news that a peer has joined.
pub(super) fn faults(events: Events) -> Events {
    use ConnectionEvent::{Interrupted, PeerJoined};
    let is_fault = |event: &_| std::future::ready(!matches!(event, PeerJoined(_) | Interrupted(_)));
    Events::new(events.filter(is_fault))
}
