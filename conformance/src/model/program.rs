//! The steps of a program, and how they are drawn.
//!
//! Any list of steps is a program, so any step can be left out. A number picks among the things
//! that exist when its step is reached, and a step with nothing to pick does nothing.

use std::fmt;

use jms_core::{AckMode, Capabilities, Capability};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::{Checked, Failure};

const STEPS: usize = 100;
const COLOURS: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    OpenSession(AckMode),
    CloseSession(usize),
    /// Makes a consumer on a session.
    Consume(usize, Interest),
    CloseConsumer(usize),
    Unsubscribe(usize, Name),
    Send(usize, Letter),
    Receive(usize),
    /// Starts a consumer's receive, lets a session send while it waits, and drops it.
    Cancel(usize, usize, Letter),
    /// Acknowledges or commits. The second number picks a message, where the mode settles by one.
    Confirm(usize, usize),
    /// Recovers, rolls back or retries.
    GiveBack(usize, usize),
    Restart,
    Crash,
}

pub(super) type Name = char;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Queue(Name),
    Topic,
    Shared(Name),
    Durable(Name),
    SharedDurable(Name),
}

/// What a consumer reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Interest {
    pub(super) origin: Origin,
    /// Selects this colour.
    pub(super) colour: Option<u8>,
}

/// How a message is sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Letter {
    /// `None` is the topic.
    pub(super) queue: Option<Name>,
    pub(super) priority: u8,
    pub(super) persistent: bool,
    pub(super) colour: u8,
}

impl Origin {
    /// Shared and unshared durable subscriptions have one set of names.
    pub(super) fn durable_name(self) -> Option<Name> {
        match self {
            Self::Durable(name) | Self::SharedDurable(name) => Some(name),
            Self::Queue(_) | Self::Topic | Self::Shared(_) => None,
        }
    }

    pub(super) fn is_queue(self) -> bool {
        matches!(self, Self::Queue(_))
    }

    /// Whether it keeps messages while it has no consumer.
    pub(super) fn is_lasting(self) -> bool {
        self.is_queue() || self.durable_name().is_some()
    }
}

impl Interest {
    pub(super) fn selects(self, letter: Letter) -> bool {
        self.colour.is_none_or(|colour| colour == letter.colour)
    }
}

impl fmt::Display for Interest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin {
            Origin::Queue(name) => write!(f, "queue {name}"),
            Origin::Topic => write!(f, "the topic"),
            Origin::Shared(name) => write!(f, "shared subscription {name}"),
            Origin::Durable(name) => write!(f, "durable subscription {name}"),
            Origin::SharedDurable(name) => write!(f, "shared durable subscription {name}"),
        }?;
        self.colour.iter().try_for_each(|colour| write!(f, " where colour = {colour}"))
    }
}

impl fmt::Display for Letter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, priority, persistent, colour } = *self;
        let to = Interest { origin: queue.map_or(Origin::Topic, Origin::Queue), colour: None };
        let mode = if persistent { "persistent" } else { "non-persistent" };
        write!(f, "to {to} ({mode}, priority {priority}, colour {colour})")
    }
}

/// What a provider and its fixture allow a program to do.
pub(super) struct Vocabulary {
    /// Whether a shared and an unshared durable subscription can want one name.
    pub(super) has_clashing_names: bool,
    pub(super) capabilities: Capabilities,
    pub(super) interruptions: Vec<Step>,
}

impl Vocabulary {
    pub(super) fn programs(&self, seed: u64, count: usize) -> Checked<Vec<Vec<Step>>> {
        let config = Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() };
        let (mut runner, program) = (TestRunner::new(config), vec(self.step(), STEPS));
        let drawn = (0..count).map(|_| program.new_tree(&mut runner).map(|tree| tree.current()));
        drawn.collect::<Result<_, _>>().map_err(|reason| Failure::new(reason.to_string()))
    }

    /// A choice among those items whose needs the provider meets.
    fn offered<T: Copy + fmt::Debug + 'static>(
        &self,
        items: &[(T, &[Capability])],
    ) -> BoxedStrategy<T> {
        let is_met = |needs: &[Capability]| needs.iter().all(|need| self.capabilities.has(*need));
        let met = items.iter().filter(|(_, needs)| is_met(needs)).map(|(item, _)| *item);
        select(met.collect::<Vec<_>>()).boxed()
    }

    fn interest(&self) -> BoxedStrategy<Interest> {
        use Capability::{DurableSubscriptions as Durable, SharedSubscriptions as Shared, *};
        let origin = self.offered(&[
            (Origin::Queue('a'), &[]),
            (Origin::Queue('a'), &[]),
            (Origin::Queue('a'), &[]),
            (Origin::Queue('b'), &[]),
            (Origin::Topic, &[]),
            (Origin::Shared('x'), &[Shared]),
            (Origin::Durable('x'), &[Durable]),
            (Origin::Durable('y'), &[Durable]),
            (
                Origin::SharedDurable(if self.has_clashing_names { 'y' } else { 'z' }),
                &[Shared, Durable],
            ),
            (Origin::SharedDurable('z'), &[Shared, Durable]),
        ]);
        let capabilities = self.capabilities;
        let fitted = move |(origin, colour): (Origin, Option<u8>)| {
            let needed = if origin.is_queue() { QueueSelectors } else { TopicSelectors };
            Interest { origin, colour: colour.filter(|_| capabilities.has(needed)) }
        };
        (origin, prop::option::weighted(0.3, 0..COLOURS)).prop_map(fitted).boxed()
    }

    fn letter(&self) -> BoxedStrategy<Letter> {
        let queue = select(vec![Some('a'), Some('a'), Some('b'), None, None]);
        let unusual: &[_] = &[Capability::Priority];
        let priority = self.offered(&[(4, &[]), (4, &[]), (4, &[]), (0, unusual), (9, unusual)]);
        (queue, priority, prop::bool::weighted(0.75), 0..COLOURS)
            .prop_map(|(queue, priority, persistent, colour)| Letter {
                queue,
                priority,
                persistent,
                colour,
            })
            .boxed()
    }

    fn step(&self) -> BoxedStrategy<Step> {
        let mode = self.offered(&[
            (AckMode::Auto, &[]),
            (AckMode::DupsOk, &[]),
            (AckMode::Client, &[]),
            (AckMode::Individual, &[]),
            (AckMode::Transacted, &[Capability::Transactions]),
        ]);
        let pick = || 0..60usize;
        let mut steps = vec![
            (8, mode.prop_map(Step::OpenSession).boxed()),
            (2, pick().prop_map(Step::CloseSession).boxed()),
            (14, (pick(), self.interest()).prop_map(|(on, what)| Step::Consume(on, what)).boxed()),
            (4, pick().prop_map(Step::CloseConsumer).boxed()),
            (24, (pick(), self.letter()).prop_map(|(on, what)| Step::Send(on, what)).boxed()),
            (28, pick().prop_map(Step::Receive).boxed()),
            (
                3,
                (pick(), pick(), self.letter()).prop_map(|(a, b, c)| Step::Cancel(a, b, c)).boxed(),
            ),
            (8, (pick(), pick()).prop_map(|(on, which)| Step::Confirm(on, which)).boxed()),
            (6, (pick(), pick()).prop_map(|(on, which)| Step::GiveBack(on, which)).boxed()),
        ];
        if self.capabilities.has(Capability::DurableSubscriptions) {
            let unsubscribe = (pick(), select(vec!['x', 'y', 'z']));
            steps.push((2, unsubscribe.prop_map(|(on, name)| Step::Unsubscribe(on, name)).boxed()));
        }
        if !self.interruptions.is_empty() {
            steps.push((2, select(self.interruptions.clone()).boxed()));
        }
        prop::strategy::Union::new_weighted(steps).boxed()
    }
}
