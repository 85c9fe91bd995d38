//! Takes each step on a provider and on the reference model together, and writes down what it did.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use futures::future::poll_fn;
use jms_core::{
    AckMode, Capability, Connection, Consumer, Delivery, Message, Priority, Producer,
    RedeliveryPolicy, SendOptions, Session, Source, Subscription,
};

use super::program::{Interest, Letter, Name, Origin, Step};
use super::reference::{Id, Order, Reference};
use crate::harness::{Checked, Env};

/// More would spread a program too thinly for its steps to meet.
const MOST_SESSIONS: usize = 3;

pub(super) struct Driver<'a> {
    env: &'a Env,
    transcript: &'a mut Vec<String>,
    reference: Reference,
    connection: Arc<dyn Connection>,
    sessions: Vec<OpenSession>,
    consumers: Vec<OpenConsumer>,
}

struct OpenSession {
    id: Id,
    session: Box<dyn Session>,
    producer: Box<dyn Producer>,
    /// In `Individual` mode, what it holds, by queue and message.
    deliveries: Vec<((Id, Id), Delivery)>,
}

struct OpenConsumer {
    id: Id,
    session: Id,
    consumer: Box<dyn Consumer>,
}

fn picked<T>(among: &[T], pick: usize) -> Option<usize> {
    pick.checked_rem(among.len())
}

fn verdict<T>(result: &jms_core::Result<T>, is_allowed: bool) -> Checked {
    match result {
        Ok(_) => {
            ensure!(is_allowed, "that should have been refused");
        }
        Err(error) => {
            ensure!(!is_allowed, "that was refused: {error}");
        }
    }
    Ok(())
}

impl<'a> Driver<'a> {
    /// Runs the program, and then receives all that it has left.
    pub(super) async fn run(
        env: &'a Env,
        program: &[Step],
        order: Order,
        transcript: &'a mut Vec<String>,
    ) -> Checked {
        let connection = env.connect_as("client").await?;
        let backs_off = !env.capabilities().has(Capability::RedeliveryControl);
        let reference = Reference::new(order, backs_off);
        let mut driver =
            Self { env, transcript, reference, connection, sessions: vec![], consumers: vec![] };
        for &step in program {
            driver.step(step).await?;
        }
        driver.drain().await
    }

    fn note(&mut self, line: String) {
        self.transcript.push(line);
    }

    async fn step(&mut self, step: Step) -> Checked {
        let (sessions, consumers) = (&self.sessions, &self.consumers);
        let subject = match step {
            Step::OpenSession(_) => (sessions.len() < MOST_SESSIONS).then_some(0),
            Step::Restart | Step::Crash => Some(0),
            Step::CloseConsumer(pick) | Step::Receive(pick) | Step::Cancel(pick, ..) => {
                picked(consumers, pick)
            }
            Step::CloseSession(pick)
            | Step::Consume(pick, _)
            | Step::Unsubscribe(pick, _)
            | Step::Send(pick, _)
            | Step::Confirm(pick, _)
            | Step::GiveBack(pick, _) => picked(sessions, pick),
        };
        let Some(at) = subject else { return Ok(()) };
        match step {
            Step::OpenSession(mode) => self.open_session(mode).await,
            Step::CloseSession(_) => self.close_session(at).await,
            Step::Consume(_, interest) => self.consume(at, interest).await,
            Step::CloseConsumer(_) => self.close_consumer(at).await,
            Step::Unsubscribe(_, name) => self.unsubscribe(at, name).await,
            Step::Send(_, letter) => self.send(at, letter).await,
            Step::Receive(_) => self.receive(at).await.map(drop),
            Step::Cancel(_, sender, letter) => self.cancel(at, sender, letter).await,
            Step::Confirm(_, which) => self.confirm(at, which).await,
            Step::GiveBack(_, which) => self.give_back(at, which).await,
            Step::Restart => {
                self.note("the provider restarts".into());
                self.reference.restart();
                self.env.restart().await?;
                self.reconnect().await
            }
            Step::Crash => {
                self.note("the provider crashes".into());
                self.reference.crash();
                self.env.crash().await?;
                self.reconnect().await
            }
        }
    }

    async fn reconnect(&mut self) -> Checked {
        (self.sessions, self.consumers) = (vec![], vec![]);
        self.connection = self.env.connect_as("client").await?;
        Ok(())
    }

    async fn open_session(&mut self, mode: AckMode) -> Checked {
        let id = self.reference.open_session(mode);
        self.note(format!("session {id} opens in {mode:?} mode"));
        let session = self.connection.create_session(mode).await?;
        let producer = session.create_producer_with(SendOptions::new()).await?;
        self.sessions.push(OpenSession { id, session, producer, deliveries: vec![] });
        Ok(())
    }

    async fn close_session(&mut self, at: usize) -> Checked {
        let closing = self.sessions.remove(at);
        self.note(format!("session {} closes", closing.id));
        self.reference.close_session(closing.id);
        closing.session.close().await?;
        self.consumers.retain(|consumer| consumer.session != closing.id);
        Ok(())
    }

    fn subscription_name(&self, name: Name) -> String {
        self.env.subscription_name(&name.to_string())
    }

    fn controls_redelivery(&self) -> bool {
        self.env.capabilities().has(Capability::RedeliveryControl)
    }

    fn source(&self, interest: Interest) -> Checked<Source> {
        let topic = self.env.topic("topic")?;
        let named = |name| self.subscription_name(name);
        let subscribed = |subscription| Source::subscription(&topic, subscription);
        let mut source = match interest.origin {
            Origin::Queue(name) => self.env.queue(&name.to_string())?.into(),
            Origin::Topic => Source::from(&topic),
            Origin::Shared(name) => subscribed(Subscription::Shared { name: named(name) }),
            Origin::Durable(name) => Source::durable(topic.name(), named(name))?,
            Origin::SharedDurable(name) => Source::shared_durable(topic.name(), named(name))?,
        };
        // The reference keeps no dead letters, and some providers refuse to replace otherwise.
        if interest.origin.durable_name().is_some() {
            source = source.discard_backlog();
        }
        if let Some(colour) = interest.colour {
            source = source.selector(format!("colour = {colour}"));
        }
        if self.controls_redelivery() {
            let at_once = RedeliveryPolicy::new().backoff(Duration::ZERO, Duration::ZERO);
            source = source.redelivery(at_once.unlimited());
        }
        Ok(source)
    }

    async fn consume(&mut self, at: usize, interest: Interest) -> Checked {
        let session = self.sessions[at].id;
        let id = self.reference.consume(session, interest);
        self.note(match id {
            Some(id) => format!("session {session} opens consumer {id} of {interest}"),
            None => format!("session {session} tries to consume {interest}"),
        });
        let made = self.sessions[at].session.create_consumer(self.source(interest)?).await;
        verdict(&made, id.is_some())?;
        let opened = id.zip(made.ok()).map(|(id, consumer)| OpenConsumer { id, session, consumer });
        self.consumers.extend(opened);
        Ok(())
    }

    async fn close_consumer(&mut self, at: usize) -> Checked {
        let mut closing = self.consumers.remove(at);
        self.note(format!("consumer {} closes", closing.id));
        self.reference.close_consumer(closing.id);
        Ok(closing.consumer.close().await?)
    }

    async fn unsubscribe(&mut self, at: usize, name: Name) -> Checked {
        self.note(format!("session {} tries to unsubscribe {name}", self.sessions[at].id));
        let removed = self.sessions[at].session.unsubscribe(&self.subscription_name(name)).await;
        verdict(&removed, self.reference.unsubscribe(name))
    }

    async fn send(&mut self, at: usize, letter: Letter) -> Checked {
        let sender = self.sessions[at].id;
        let number = self.reference.send(sender, letter);
        self.note(format!("session {sender} sends message {number} {letter}"));
        let to = match letter.queue {
            Some(name) => self.env.queue(&name.to_string())?,
            None => self.env.topic("topic")?,
        };
        let options = SendOptions::new().to(&to).priority(Priority::new(letter.priority)?);
        let options = if letter.persistent { options } else { options.non_persistent() };
        let message =
            Message::text(number.to_string()).with_property("colour", i32::from(letter.colour))?;
        self.sessions[at].producer.send_with(message, options).await?;
        Ok(())
    }

    /// Says whether a message came.
    async fn receive(&mut self, at: usize) -> Checked<bool> {
        // Only a provider's own backoff excuses a message that is owed from being ready.
        let may_wait =
            !self.controls_redelivery() && self.reference.owed(self.consumers[at].id).is_some();
        let wait = if may_wait { self.env.patience() } else { Duration::ZERO };
        let delivery = self.consumers[at].consumer.receive_timeout(wait).await?.into_delivery();
        self.judge(at, delivery)
    }

    fn judge(&mut self, at: usize, delivery: Option<Delivery>) -> Checked<bool> {
        let OpenConsumer { id, session, .. } = self.consumers[at];
        let Some(delivery) = delivery else {
            self.note(format!("consumer {id} receives nothing"));
            return self.reference.receive_nothing(id).map(|()| false);
        };
        let (message, count) = (delivery.text()?.parse()?, delivery.delivery_count());
        self.note(format!("consumer {id} receives message {message} with the count {count}"));
        let queue = self.reference.receive(id, message, count)?;
        if let Some(holder) = self.sessions.iter_mut().find(|one| one.id == session)
            && holder.session.ack_mode() == AckMode::Individual
        {
            holder.deliveries.push(((queue, message), delivery));
        }
        Ok(true)
    }

    async fn cancel(&mut self, at: usize, sender: usize, letter: Letter) -> Checked {
        let mut open = self.consumers.remove(at);
        let mut receive = open.consumer.receive();
        let first_poll = poll_fn(|cx| Poll::Ready(receive.poll_unpin(cx))).await;
        if first_poll.is_pending()
            && let Some(sender) = picked(&self.sessions, sender)
        {
            self.note(format!("consumer {} starts a receive", open.id));
            self.send(sender, letter).await?;
            self.note(format!("consumer {} drops its receive", open.id));
        }
        drop(receive);
        self.consumers.insert(at, open);
        match first_poll {
            Poll::Ready(delivery) => self.judge(at, delivery?).map(drop),
            // What the dropped receive was given may be on its way back, which only this consumer's
            // next receive waits for.
            Poll::Pending => self.receive(at).await.map(drop),
        }
    }

    async fn confirm(&mut self, at: usize, which: usize) -> Checked {
        let OpenSession { id, session, deliveries, .. } = &mut self.sessions[at];
        if let Some(which) = picked(deliveries, which) {
            let (copy, delivery) = deliveries.remove(which);
            self.transcript.push(format!("session {id} acknowledges message {}", copy.1));
            self.reference.confirm(*id, Some(copy));
            return Ok(delivery.ack().await?);
        }
        let (verb, confirming) = match session.ack_mode() {
            AckMode::Individual => return Ok(()),
            AckMode::Transacted => ("commits", session.commit()),
            _ => ("acknowledges", session.acknowledge()),
        };
        self.transcript.push(format!("session {id} {verb}"));
        self.reference.confirm(*id, None);
        Ok(confirming.await?)
    }

    async fn give_back(&mut self, at: usize, which: usize) -> Checked {
        let OpenSession { id, session, deliveries, .. } = &mut self.sessions[at];
        if let Some(which) = picked(deliveries, which / 2).filter(|_| which.is_multiple_of(2)) {
            let (copy, delivery) = deliveries.remove(which);
            self.transcript.push(format!("session {id} retries message {}", copy.1));
            self.reference.give_back(*id, Some(copy));
            return Ok(delivery.retry().await?);
        }
        let (verb, returning) = match session.ack_mode() {
            AckMode::Transacted => ("rolls back", session.rollback()),
            _ => ("recovers", session.recover()),
        };
        self.transcript.push(format!("session {id} {verb}"));
        self.reference.give_back(*id, None);
        returning.await?;
        deliveries.clear();
        Ok(())
    }

    async fn drain(&mut self) -> Checked {
        self.note("the connection closes".into());
        self.reference.close_all_sessions();
        self.env.close_connections().await?;
        self.reconnect().await?;
        self.open_session(AckMode::DupsOk).await?;
        for interest in self.reference.interests() {
            self.consume(0, interest).await?;
            while self.receive(0).await? {}
            self.close_consumer(0).await?;
        }
        Ok(())
    }
}
