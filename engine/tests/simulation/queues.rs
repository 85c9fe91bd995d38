//! The queues, topics and subscriptions that every run uses.

use jms_core::backend::{Attach, ConsumerId, SessionId};
use jms_core::property_names::{DEAD_LETTER_ORIGIN, DEAD_LETTER_SUBSCRIPTION};
use jms_core::{Destination, Envelope, Selector, Subscription};

/// A queue or a subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Queue {
    /// A queue with no bound.
    Open,
    /// A queue that blocks when full.
    Bounded,
    /// A queue that drops its oldest message when full.
    Lossy,
    /// Durable, on both topics.
    Wide,
    /// Durable.
    Narrow,
    /// Shared, durable and bounded.
    Pool,
    /// Shared and bounded.
    Shared,
    Plain,
    /// Every other queue's dead letters.
    Dead,
}

/// Where a send goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Queue(Queue),
    News,
    Sport,
}

/// A consumer's or a subscription's selector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filter {
    All,
    Red,
}

impl Queue {
    pub(crate) const QUEUES: [Self; 4] = [Self::Open, Self::Bounded, Self::Lossy, Self::Dead];
    pub(crate) const DURABLE: [Self; 3] = [Self::Wide, Self::Narrow, Self::Pool];
    pub(crate) const FLEETING: [Self; 2] = [Self::Shared, Self::Plain];

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Self::DURABLE.into_iter().chain(Self::FLEETING).chain(Self::QUEUES)
    }

    pub(crate) fn is_queue(self) -> bool {
        Self::QUEUES.contains(&self)
    }

    pub(crate) fn is_lasting(self) -> bool {
        !Self::FLEETING.contains(&self)
    }

    pub(crate) fn name(self) -> String {
        format!("{self:?}")
    }

    pub(crate) fn destination(self) -> Destination {
        match self {
            Self::Wide => Destination::topic("t.>").unwrap(),
            Self::Narrow | Self::Plain => Target::News.destination(),
            Self::Pool | Self::Shared => Target::Sport.destination(),
            queue => Destination::queue(queue.name()).unwrap(),
        }
    }

    pub(crate) fn takes_from(self, target: Target) -> bool {
        match target {
            Target::Queue(queue) => queue == self,
            Target::News => matches!(self, Self::Wide | Self::Narrow | Self::Plain),
            Target::Sport => matches!(self, Self::Wide | Self::Pool | Self::Shared),
        }
    }

    pub(crate) fn attach(self, session: SessionId, consumer: ConsumerId, filter: Filter) -> Attach {
        let (mut attach, name) = (Attach::new(session, consumer, self.destination()), self.name());
        attach.subscription = match self {
            Self::Wide | Self::Narrow => Some(Subscription::Durable { name, no_local: false }),
            Self::Pool => Some(Subscription::SharedDurable { name }),
            Self::Shared => Some(Subscription::Shared { name }),
            _ => attach.subscription,
        };
        attach.selector = (filter == Filter::Red).then(|| Selector::parse("red").unwrap());
        attach.discard_backlog = true;
        attach
    }

    /// The queue that a dead letter says it comes from.
    pub(crate) fn origin_of(letter: &Envelope) -> Self {
        let text = |name| letter.message().property::<String>(name).unwrap();
        let origin = text(DEAD_LETTER_ORIGIN).expect("a dead letter names its origin");
        let name = text(DEAD_LETTER_SUBSCRIPTION);
        let Some(name) = name.as_deref().or(origin.strip_prefix("queue:")) else {
            return Self::Plain;
        };
        Self::all().find(|queue| queue.name() == name).expect("a dead letter's origin exists")
    }
}

impl Target {
    pub(crate) fn destination(self) -> Destination {
        match self {
            Self::Queue(queue) => queue.destination(),
            Self::News => Destination::topic("t.news").unwrap(),
            Self::Sport => Destination::topic("t.sport").unwrap(),
        }
    }
}

impl Filter {
    pub(crate) fn passes(self, red: bool) -> bool {
        self == Self::All || red
    }
}
