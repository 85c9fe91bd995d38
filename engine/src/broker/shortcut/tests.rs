//! Two engines get the same random program, and only one is offered the shortcuts.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Wake;

use jms_core::backend::{
    Answer, Attach, Command, EventSink, Hello, OperationId, Outcome, Outgoing, Presettle, Reply,
    Tag, Take,
};
use jms_core::{
    Destination, DestinationPolicy, Headers, Message, MessageId, Policies, Priority, Subscription,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;
use crate::Now;
use crate::broker::backlog::Usage;

const SESSION: SessionId = SessionId(1);
const DESTINATIONS: [&str; 5] = ["open", "bounded", "lossy", "topic:open", "topic:bounded"];
const CONSUMERS: u64 = 5;

#[derive(Clone, Debug)]
enum Step {
    Send { to: usize, twist: u8 },
    Attach { consumer: u64, to: usize, twist: u8 },
    Take { consumer: u64, wait: bool },
    Hold { consumer: u64 },
    Retry,
    StopTaking { consumer: u64 },
    PassTime,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let (consumer, to) = (|| 0..CONSUMERS, || 0..DESTINATIONS.len());
    let step = prop_oneof![
        12 => (to(), 0..20u8).prop_map(|(to, twist)| Step::Send { to, twist }),
        2 => (consumer(), to(), 0..6u8).prop_map(|(consumer, to, twist)| Step::Attach { consumer, to, twist }),
        16 => (consumer(), any::<bool>()).prop_map(|(consumer, wait)| Step::Take { consumer, wait }),
        1 => consumer().prop_map(|consumer| Step::Hold { consumer }),
        1 => Just(Step::Retry),
        1 => consumer().prop_map(|consumer| Step::StopTaking { consumer }),
        1 => Just(Step::PassTime),
    ];
    prop::collection::vec(step, 300)
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

struct Client {
    engine: Engine,
    link: LinkId,
    now: Now,
    tries_shortcuts: bool,
    shortcuts_taken: usize,
    /// Also numbers messages and consumers.
    steps: u64,
    consumers: [ConsumerId; CONSUMERS as usize],
    loans: HashMap<ConsumerId, Arc<Loan>>,
    held: Vec<Tag>,
    /// Whether each consumer's latest take, and then each send, has stopped waiting.
    waits: Vec<Arc<Flag>>,
}

impl Client {
    fn new(tries_shortcuts: bool) -> Self {
        let bounded = DestinationPolicy::new().max_messages(3);
        let policies = (Policies::new().with("bounded", bounded.clone()))
            .and_then(|all| all.with("topic:bounded", bounded.clone()))
            .and_then(|all| all.with("lossy", bounded.overflow(Overflow::DropOldest)));
        let mut settings = jms_core::StoreSettings::default();
        (settings.policies, settings.max_memory_bytes) = (policies.unwrap(), 8000);
        let mut engine = Engine::new(settings);
        let link = engine.connect(Hello::default(), EventSink::default()).unwrap();
        engine.handle(link, Command::OpenSession { session: SESSION });
        Self {
            engine,
            link,
            now: Now { wall: 1000, steady: 0 },
            tries_shortcuts,
            shortcuts_taken: 0,
            steps: 0,
            consumers: [ConsumerId(0); CONSUMERS as usize],
            loans: HashMap::new(),
            held: Vec::new(),
            waits: (0..CONSUMERS).map(|_| Arc::default()).collect(),
        }
    }

    fn call(&mut self, command: Command, waited: Arc<Flag>) -> String {
        let (answer, replies) =
            self.engine.step(self.now, |engine| engine.handle(self.link, command));
        replies.send();
        match answer {
            Answer::Now(Ok(Reply::Taken(offers))) if !offers.is_empty() => {
                self.held.extend(offers[0].tag);
                format!("{} #{}", offers[0].envelope.headers().message_id, offers[0].delivery_count)
            }
            Answer::Now(reply) => format!("{reply:?}"),
            Answer::Later(reply) => {
                reply.on_reply(move |_| waited.wake());
                "waits".into()
            }
        }
    }

    fn send(&mut self, to: usize, twist: u8) -> String {
        let id = MessageId::from_parts([0; 16], self.steps);
        let mut headers = Headers::new(id, DESTINATIONS[to].parse().unwrap(), self.now.wall);
        let mut message = Message::empty().with_property("odd", self.steps % 2 == 1).unwrap();
        match twist {
            0 => headers.expiration = self.now.wall + 60,
            1 => headers.delivery_time += 60,
            2 => message = message.with_group("g"),
            3 | 4 => headers.priority = Priority::HIGHEST,
            _ => {}
        }
        let (mut envelope, waited) = (Envelope::new(headers, message), Arc::<Flag>::default());
        self.waits.push(waited.clone());
        if self.tries_shortcuts {
            let mut sent = Sent::default();
            let Err(declined) = self.engine.try_send(self.link, SESSION, envelope, &mut sent)
            else {
                sent.wake();
                self.shortcuts_taken += 1;
                return "Ok(Done)".into();
            };
            envelope = declined;
        }
        let (operation, outgoing) = (OperationId(self.steps), Outgoing::from(envelope));
        self.call(Command::Send { session: SESSION, operation, outgoing }, waited)
    }

    fn take(&mut self, slot: usize, wait: bool, presettle: Presettle) -> String {
        let (consumer, waited) = (self.consumers[slot], Arc::<Flag>::default());
        self.waits[slot] = waited.clone();
        if self.tries_shortcuts && presettle != Presettle::Never {
            let waker = Waker::from(waited.clone());
            let (waker, loan) = (wait.then_some(&waker), self.loans.entry(consumer).or_default());
            let lend = || self.engine.lend_and_take(self.link, consumer, loan, waker);
            match loan.try_take(waker).unwrap_or_else(lend) {
                Poll::Pending => return "waits".into(),
                Poll::Ready(Some(envelope)) => {
                    self.shortcuts_taken += 1;
                    return format!("{} #1", envelope.headers().message_id);
                }
                Poll::Ready(None) => {}
            }
        }
        self.call(Command::StopTaking { consumer }, Arc::default());
        let mut take = Take::new(consumer, 1);
        (take.wait, take.presettle) = (wait, presettle);
        self.call(Command::Take(take), waited)
    }

    fn attach(&mut self, slot: usize, destination: Destination, twist: u8) -> String {
        self.call(Command::Detach { consumer: self.consumers[slot] }, Arc::default());
        self.consumers[slot] = ConsumerId(self.steps);
        let mut attach = Attach::new(SESSION, self.consumers[slot], destination);
        match (twist, &mut attach.subscription) {
            (0, _) => attach.selector = Some("odd".parse().unwrap()),
            (1, Some(kind)) => *kind = Subscription::Plain { no_local: true },
            _ => {}
        }
        self.call(Command::Attach(Box::new(attach)), Arc::default())
    }

    /// Gives all that a client could notice, and the engine's accounts.
    fn run(&mut self, step: &Step) -> (String, Vec<usize>, u64, u64) {
        self.steps += 1;
        let answer = match *step {
            Step::Send { to, twist } => self.send(to, twist),
            Step::Attach { consumer, to, twist } => {
                self.attach(consumer as usize, DESTINATIONS[to].parse().unwrap(), twist)
            }
            Step::Take { consumer, wait } => self.take(consumer as usize, wait, Presettle::Always),
            Step::Hold { consumer } => self.take(consumer as usize, false, Presettle::Never),
            Step::Retry => {
                let tags = self.held.drain(..).collect();
                let retry =
                    Command::Settle { session: SESSION, tags, outcome: Outcome::Retry, lazy: true };
                self.call(retry, Arc::default())
            }
            Step::StopTaking { consumer } => {
                let consumer = self.consumers[consumer as usize];
                self.call(Command::StopTaking { consumer }, Arc::default())
            }
            Step::PassTime => {
                self.now = Now { wall: self.now.wall + 50, steady: self.now.steady + 50 };
                self.engine.step(self.now, |_| ()).1.send();
                String::new()
            }
        };
        // As the timer thread would.
        while self.engine.next_timer().is_some_and(|due| due <= self.now.steady) {
            self.engine.step(self.now, |_| ()).1.send();
        }
        let waits = (0..self.waits.len()).filter(|at| self.waits[*at].0.load(SeqCst)).collect();
        let lent = self.loans.values().filter_map(|loan| Some(loan.0.lock().as_ref()?.taken));
        let Usage { messages, memory_bytes, .. } = self.engine.usage;
        let (messages, bytes) = lent.fold((messages, memory_bytes), |(messages, bytes), taken| {
            (messages - taken.messages, bytes - taken.memory_bytes)
        });
        (answer, waits, messages, bytes)
    }
}

#[test]
fn a_shortcut_cannot_be_told_from_its_command() {
    let config = Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let shortcuts_taken = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config).run(&steps(), |steps| {
        let (mut plain, mut quick) = (Client::new(false), Client::new(true));
        for step in &steps {
            prop_assert_eq!(plain.run(step), quick.run(step), "at {:?}", step);
        }
        shortcuts_taken.set(shortcuts_taken.get() + quick.shortcuts_taken);
        Ok(())
    });
    outcome.unwrap();
    assert!(shortcuts_taken.get() > 2000, "only {shortcuts_taken:?} shortcuts were taken");
}
