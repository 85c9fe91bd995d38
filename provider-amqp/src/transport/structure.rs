//! The commands that make and end things, carried out one at a time.

use std::sync::Arc;
use std::time::Duration;

use jms_core::backend::{Attach, Command, Reply, Responder, SessionId};
use jms_core::{Destination, Envelope, Error, ErrorKind, Result};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::consumer::Consumer;
use super::memory::Place;
use super::state::{Shared, State};
use super::{Terms, gone, illegal_state};
use crate::protocol::{LinkId, lost};
use crate::transport::brokers::{Broker, OnOtherTerms, in_use, until_deleted_or_read};

/// The broker has confirmed all that matters by then.
const LONGEST_FAREWELL: Duration = Duration::from_secs(10);

/// This connection's temporary destinations. Artemis names them itself, so one that is made again
/// after a break has a new address, and goes by its old name in the application.
#[derive(Default)]
pub(super) struct Temporaries {
    /// By address, with the link that keeps each alive at the broker, if it takes one.
    links: FxHashMap<Destination, Option<LinkId>>,
    addresses: FxHashMap<Destination, Destination>,
    /// The reverse, for those that are consumed under the name that was asked for.
    names: FxHashMap<Destination, Destination>,
}

fn renamed(envelope: &Envelope, names: &FxHashMap<Destination, Destination>) -> Option<Envelope> {
    let destination = names.get(&envelope.headers().destination);
    let reply_to = envelope.message().reply_to().and_then(|to| names.get(to));
    destination.or(reply_to)?;
    let (mut headers, message) = (envelope.headers().clone(), envelope.message().clone());
    headers.destination = destination.cloned().unwrap_or(headers.destination);
    Some(Envelope::new(
        headers,
        reply_to.cloned().into_iter().fold(message, |message, to| message.with_reply_to(to)),
    ))
}

impl Temporaries {
    pub(super) fn as_addressed(&self, envelope: &Envelope) -> Envelope {
        renamed(envelope, &self.addresses).unwrap_or_else(|| envelope.clone())
    }

    pub(super) fn as_known(&self, envelope: Envelope) -> Envelope {
        if self.names.is_empty() {
            envelope
        } else {
            renamed(&envelope, &self.names).unwrap_or(envelope)
        }
    }

    /// The address of a destination that this connection may read.
    pub(super) fn own(&mut self, destination: &Destination) -> Result<Destination> {
        if let Some(address) = self.addresses.get(destination) {
            self.names.insert(address.clone(), destination.clone());
            return Ok(address.clone());
        }
        if destination.is_temporary() && !self.links.contains_key(destination) {
            let description = format!(
                "{destination} is deleted, or belongs to another connection; others can only send to it"
            );
            return Err(Error::new(ErrorKind::InvalidDestination, description));
        }
        Ok(destination.clone())
    }
}

pub(super) async fn run(
    shared: Arc<Shared>,
    mut commands: UnboundedReceiver<(Command, Responder)>,
) {
    while let Some((command, responder)) = commands.recv().await {
        let done = |()| Reply::Done;
        let reply = match shared.until_closed_consumers_rest().await.map(|()| command) {
            Err(error) => Err(error),
            Ok(Command::Attach(attach)) => shared.attach_consumer(*attach).await.map(done),
            Ok(Command::Unsubscribe { name }) => shared.unsubscribe(&name).await.map(done),
            Ok(Command::CreateTemporary { destination }) => {
                shared.create_temporary(destination).await
            }
            Ok(Command::DeleteTemporary { destination }) => {
                shared.delete_temporary(&destination).await.map(done)
            }
            Ok(Command::CloseSession { session }) => {
                // A commit may wait for room that only another consumer can make.
                let own = shared.clone();
                shared.runtime.spawn(async move {
                    responder.respond(own.finish_session(Some(session)).await.map(done))
                });
                continue;
            }
            Ok(Command::Close) => shared.close().await.map(done),
            Ok(_) => shared.until_settled(&[]).await.map(done),
        };
        responder.respond(reply);
    }
    shared.with(|state| state.endpoint.fail(lost("it was dropped")));
}

impl State {
    /// An unshared durable subscription has one link, which a new consumer takes over from one that
    /// has closed and still holds messages.
    fn link_of_subscription(
        &self,
        wanted: &mut Terms,
        keeps_existing: bool,
    ) -> Result<Option<LinkId>> {
        let Some(name) = wanted.name() else { return Ok(None) };
        let is_namesake = |one: &Consumer| {
            one.terms.name() == Some(name) && one.terms.is_durable() == wanted.is_durable()
        };
        let Some((id, found)) = self.consumers.iter().find(|(_, one)| is_namesake(one)) else {
            return Ok(None);
        };
        let selector = wanted
            .selector
            .clone()
            .or_else(|| found.terms.selector.clone().filter(|_| keeps_existing));
        let problem = if found.terms != (Terms { selector, ..wanted.clone() }) {
            "is in use on other terms; match those, or rename it"
        } else if wanted.is_shared() {
            // Artemis compares the words.
            wanted.selector = found.terms.selector.clone();
            return Ok(None);
        } else if found.is_closed {
            return Ok(Some(*id));
        } else {
            "has a consumer already; close it, or use a shared subscription"
        };
        Err(illegal_state(format!("the subscription {name:?} {problem}")))
    }
}

impl Shared {
    /// Until closed consumers have given everything back, and those that hold nothing are detached.
    async fn until_closed_consumers_rest(&self) -> Result<()> {
        self.until(|state| {
            let rests = |(id, one): (&LinkId, &Consumer)| {
                !one.is_closed
                    || (one.is_recalled()
                        && (state.held.values().any(|held| held.link == *id)
                            || (one.claims > 0 && state.unfinished.contains_key(&one.session))))
            };
            state.consumers.iter().all(rests).then_some(())
        })
        .await?;
        for queue in self.with(|state| std::mem::take(&mut state.departed)) {
            until_deleted_or_read(self, &queue).await?;
        }
        Ok(())
    }

    async fn attach_consumer(self: &Arc<Self>, attach: Attach) -> Result<()> {
        let Attach {
            session,
            consumer,
            destination,
            subscription,
            selector,
            redelivery,
            keep_existing,
            discard_backlog,
            discard_dead_letters,
            ..
        } = attach;
        let mut policy =
            redelivery.unwrap_or(self.options.policies.for_destination(&destination).redelivery);
        if self.options.policies.is_dead_letter_queue(&destination) {
            // It retries for ever, so whatever waited for a retry would too.
            policy = policy.unlimited().keep_order(false);
        }
        let refusal = &self.identity.legacy.refusal;
        let attached = async {
            if let Some((_, error)) = refusal.lock().take_if(|(refused, _)| *refused == consumer) {
                return Err(error);
            }
            let destination = self.with(|state| state.temporaries.own(&destination))?;
            let mut wanted = Terms { destination, subscription, selector };
            let inherited = self.with(|state| {
                let id = state.link_of_subscription(&mut wanted, keep_existing)?;
                Ok::<_, Error>(id.filter(|id| state.reopen(*id)))
            })?;
            if let Some(id) = inherited {
                return Ok(id);
            }
            let on_other_terms = match (keep_existing, discard_backlog) {
                (true, _) => OnOtherTerms::Refuse,
                (false, false) => OnOtherTerms::SaveBacklog,
                (false, true) => OnOtherTerms::DiscardBacklog,
            };
            let subscribed = self.broker.subscribe(self, wanted, on_other_terms).await?;
            let id = subscribed.link;
            let place = Place::of(self, &subscribed.terms, id);
            self.with(|state| {
                state.consumers.insert(id, Consumer::new(subscribed, place, session, policy))
            });
            Ok::<_, Error>(id)
        };
        let attached = attached.await;
        self.with(|state| {
            let is_wanted = state.attaching.remove(&consumer).is_some();
            let id = attached.inspect_err(|error| {
                if state.endpoint.failure.is_some() && error.kind() != ErrorKind::ConnectionLost {
                    *refusal.lock() = Some((consumer, error.clone()));
                }
            })?;
            state.consumers.entry(id).and_modify(|made| {
                (made.session, made.redelivery) = (session, policy);
                made.discards_dead_letters = discard_dead_letters && destination.is_temporary();
            });
            state.open_consumers.insert(consumer, id);
            if !is_wanted {
                state.close_consumer(consumer);
                return Err(gone("consumer"));
            }
            Ok(())
        })
    }

    async fn unsubscribe(self: &Arc<Self>, name: &str) -> Result<()> {
        let is_in_use = self.with(|state| {
            state
                .consumers
                .values()
                .any(|one| one.terms.is_durable() && one.terms.name() == Some(name))
        });
        if is_in_use {
            return Err(in_use(name));
        }
        self.broker.unsubscribe(self, name).await
    }

    async fn create_temporary(self: &Arc<Self>, asked: Destination) -> Result<Reply> {
        let (address, link) = self.broker.create_temporary(self, &asked).await?;
        self.with(|state| {
            state.temporaries.links.insert(address.clone(), link);
            if address == asked {
                return Ok(Reply::Done);
            }
            state.temporaries.addresses.insert(asked, address.clone());
            Ok(Reply::Created(address))
        })
    }

    async fn delete_temporary(self: &Arc<Self>, destination: &Destination) -> Result<()> {
        let (address, link) = self.with(|state| {
            let address = state.temporaries.own(destination)?;
            if state
                .consumers
                .values()
                .any(|one| one.terms.destination == address && !one.is_closed)
            {
                return Err(illegal_state(format!(
                    "{destination} has consumers; close them first"
                )));
            }
            state.temporaries.addresses.retain(|_, other| *other != address);
            state.temporaries.names.remove(&address);
            state.drop_sender(&address);
            let link = state.temporaries.links.remove(&address).flatten();
            Ok((address, link))
        })?;
        self.broker.delete_temporary(self, &address, link).await
    }

    /// For one session, or for all.
    async fn finish_session(&self, session: Option<SessionId>) -> Result<()> {
        self.patiently_until(|state| {
            state.unfinished.keys().all(|one| session.is_some_and(|own| own != *one)).then_some(())
        })
        .await?;
        self.until_closed_consumers_rest().await?;
        self.until_settled(&[]).await
    }

    /// What the broker would free by itself is freed first, so that it is free when this returns.
    async fn close(self: &Arc<Self>) -> Result<()> {
        let finished = async {
            self.finish_session(None).await?;
            for (address, link) in self.with(|state| std::mem::take(&mut state.temporaries.links)) {
                self.broker.delete_temporary(self, &address, link).await?;
            }
            self.broker.release(self).await
        };
        let finished = finished.await;
        // Artemis answers first, then frees the client id, and then hangs up.
        let awaits_hang_up = self.broker == Broker::Artemis && self.identity.client_id.is_some();
        self.with(|state| state.endpoint.close(awaits_hang_up));
        drop(timeout(LONGEST_FAREWELL, self.until(|_| None::<()>)).await);
        self.with(|state| state.endpoint.fail(lost("it was closed")));
        finished
    }
}
