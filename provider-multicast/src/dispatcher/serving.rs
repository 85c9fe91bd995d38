//! What this peer holds, as other peers' consumers see it.
//!
//! Each is an ordinary consumer of this engine, so it alone decides whether an acknowledgement
//! counts. A transfer has no timer: it ends with its session or its link.

use std::collections::BTreeMap;

use jms_core::backend::{Answer, Command, ConsumerId, EventSink, Fetch, Hello, SessionId, Tag};
use jms_core::{Error, ErrorKind, Priority, Result};
use jms_engine::ConnectionId;
use jms_engine::hosting::{Fetched, Progress};

use super::fetching::Holder;
use super::neighbours::{Caller, weight_of};
use super::{Dispatcher, Safeguard, gone};
use crate::wire::{
    Ask, ConnectionNo, ConsumerNo, Id, LinkNo, Notice, Response, SessionNo, Transferred, Want,
    Wanted, Whole,
};

const SESSION_WEIGHT: u64 = 1024;

/// One neighbour's connections that have wanted something here.
#[derive(Default)]
pub(super) struct RemoteConnections(BTreeMap<ConnectionNo, RemoteConnection>);

struct RemoteConnection {
    link: ConnectionId,
    sessions: BTreeMap<SessionId, BTreeMap<ConsumerId, RemoteConsumer>>,
}

struct RemoteConsumer {
    weight: u64,
    /// Its queue, if other peers forward that; or why it could not be attached.
    forwarded_queue: Result<Option<Id>>,
}

impl RemoteConnections {
    pub(super) fn links(&self) -> impl Iterator<Item = ConnectionId> {
        self.0.values().map(|remote| remote.link)
    }

    fn consumers(
        &mut self,
        session: SessionNo,
    ) -> Option<(ConnectionId, &mut BTreeMap<ConsumerId, RemoteConsumer>)> {
        let remote = self.0.get_mut(&session.0)?;
        Some((remote.link, remote.sessions.get_mut(&session.1)?))
    }
}

/// A consumer of this engine, which is this peer's own or a neighbour's.
#[derive(Clone, Copy)]
pub(super) struct ServedConsumer {
    pub(super) link: ConnectionId,
    pub(super) consumer_no: ConsumerNo,
    pub(super) neighbour: Option<LinkNo>,
    /// A queue to catch up on before saying that there is nothing.
    pub(super) forwarded_queue: Option<Id>,
}

type Then = Box<dyn FnOnce(&mut Dispatcher, Result<Fetched>) + Send>;

impl Dispatcher {
    pub(super) fn fetch_up_to(&mut self, mut served: ServedConsumer, ask: Ask, then: Then) {
        let ConsumerNo(SessionNo(connection, _), consumer) = served.consumer_no;
        let mut fetch = Fetch::new(consumer, ask.demand.max(1));
        (fetch.credit, fetch.last_attempts) = (ask.credit, ask.last_attempts);
        let fetched = self.with_engine(|engine| {
            let fetched = engine.fetch_up_to(served.link, &fetch, ask.up_to)?;
            let watches = ask.waits
                && matches!(fetched, Progress::Done(Fetched::Nothing | Fetched::BackingOff(_)));
            Ok((fetched, watches.then(|| engine.watch(served.link, consumer)).flatten()))
        });
        match fetched {
            Ok((Progress::AskAgainAfter(answer), _)) => {
                self.again_after(answer, move |this| this.fetch_up_to(served, ask, then));
            }
            Ok((Progress::Done(Fetched::Nothing), _))
                if !ask.waits && served.forwarded_queue.is_some() =>
            {
                self.catch_up(served.forwarded_queue.take(), move |this| {
                    this.fetch_up_to(served, ask, then)
                });
            }
            Ok((Progress::Done(fetched), watch)) => {
                if let Some(watch) = watch {
                    self.after(watch, move |this, _| match served.neighbour {
                        Some(link) => this.notify(link, &Notice::Ready { connection, consumer }),
                        None => this.stir_fetch(connection, consumer, Some(Holder::Here)),
                    });
                }
                then(self, Ok(fetched));
            }
            Err(error) => then(self, Err(error)),
        }
    }

    /// An answer that has come already means that the work has had its share of the lock.
    pub(super) fn again_after(
        &mut self,
        answer: Answer,
        job: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        match answer {
            Answer::Now(_) => self.next_turn.push(Box::new(job)),
            later => self.after(later, |this, _| job(this)),
        }
    }

    pub(super) fn admit_remote(
        &mut self,
        link: LinkNo,
        consumer_no: ConsumerNo,
        want: Want,
    ) -> Result<()> {
        let engine_connection = self.open_remote_session(link, consumer_no.0)?;
        self.detach_remote_if_refused(link, consumer_no);
        let neighbour = self.neighbours.get_mut(&link).ok_or_else(|| gone("link"))?;
        if neighbour
            .remotes
            .consumers(consumer_no.0)
            .is_some_and(|(_, all)| all.contains_key(&consumer_no.1))
        {
            return Ok(());
        }
        let weight = weight_of(&want);
        neighbour.charge(weight)?;
        let forwarded_queue = match want.source {
            Wanted::Durable(queue) => Some(queue),
            Wanted::Queue(..) | Wanted::Shared(_) => None,
        };
        let attached = self.attach_wanted(engine_connection, consumer_no, want);
        if let Some((_, consumers)) = self.remote_consumers(link, consumer_no.0) {
            consumers.insert(
                consumer_no.1,
                RemoteConsumer {
                    weight,
                    forwarded_queue: attached.clone().map(|()| forwarded_queue),
                },
            );
        }
        attached
    }

    /// A consumer can be announced before its subscription is, and then again after it.
    fn detach_remote_if_refused(&mut self, link: LinkNo, consumer_no: ConsumerNo) {
        let consumers = self.remote_consumers(link, consumer_no.0);
        if consumers.is_some_and(|(_, all)| {
            all.get(&consumer_no.1).is_some_and(|one| one.forwarded_queue.is_err())
        }) {
            self.detach_remote(link, consumer_no);
        }
    }

    fn remote_consumers(
        &mut self,
        link: LinkNo,
        session: SessionNo,
    ) -> Option<(ConnectionId, &mut BTreeMap<ConsumerId, RemoteConsumer>)> {
        self.neighbours.get_mut(&link)?.remotes.consumers(session)
    }

    pub(super) fn remote_connection(
        &mut self,
        link: LinkNo,
        session: SessionNo,
    ) -> Result<ConnectionId> {
        self.remote_consumers(link, session).map(|(link, _)| link).ok_or_else(|| gone("session"))
    }

    fn open_remote_session(&mut self, link: LinkNo, session: SessionNo) -> Result<ConnectionId> {
        if let Ok(engine_connection) = self.remote_connection(link, session) {
            return Ok(engine_connection);
        }
        let neighbour = self.neighbours.get_mut(&link).ok_or_else(|| gone("link"))?;
        neighbour.charge(SESSION_WEIGHT)?;
        let engine_connection = match neighbour.remotes.0.get(&session.0) {
            Some(remote) => remote.link,
            None => {
                let mut hello = Hello::default();
                hello.process = Some(format!("the peer {}", neighbour.identity.store));
                self.with_engine(|engine| engine.connect(hello, EventSink::default()))?
            }
        };
        self.command_now(engine_connection, Command::OpenSession { session: session.1 })?;
        if let Some(neighbour) = self.neighbours.get_mut(&link) {
            let remote = RemoteConnection { link: engine_connection, sessions: BTreeMap::new() };
            neighbour
                .remotes
                .0
                .entry(session.0)
                .or_insert(remote)
                .sessions
                .insert(session.1, BTreeMap::new());
        }
        Ok(engine_connection)
    }

    pub(super) fn detach_remote(
        &mut self,
        link: LinkNo,
        ConsumerNo(session, consumer): ConsumerNo,
    ) {
        let Some(neighbour) = self.neighbours.get_mut(&link) else { return };
        let Some((engine_connection, consumers)) = neighbour.remotes.consumers(session) else {
            return;
        };
        let Some(detached) = consumers.remove(&consumer) else { return };
        neighbour.refund(detached.weight);
        drop(
            self.with_engine(|engine| {
                engine.handle(engine_connection, Command::Detach { consumer })
            }),
        );
    }

    pub(super) fn serve_remote_fetch(&mut self, caller: Caller, consumer_no: ConsumerNo, ask: Ask) {
        let known =
            self.remote_consumers(caller.link, consumer_no.0).and_then(|(link, consumers)| {
                Some(
                    consumers
                        .get(&consumer_no.1)?
                        .forwarded_queue
                        .clone()
                        .map(|forwarded_queue| (link, forwarded_queue)),
                )
            });
        let unknown = "a peer that may hold messages for this consumer has no room for it; close some consumers";
        let (link, forwarded_queue) = match known
            .unwrap_or_else(|| Err(Error::new(ErrorKind::ResourceAllocation, unknown)))
        {
            Ok(known) => known,
            Err(error) => return self.answer(caller, Err(error)),
        };
        let served =
            ServedConsumer { link, consumer_no, neighbour: Some(caller.link), forwarded_queue };
        let then: Then =
            Box::new(move |this, fetched| this.answer(caller, fetched.map(response_of)));
        match ask.up_to {
            Some(_) => self.when_uncongested(
                caller.link,
                Box::new(move |this| this.fetch_up_to(served, ask, then)),
            ),
            None => self.fetch_up_to(served, ask, then),
        }
    }

    pub(super) fn lease_to_remote(
        &mut self,
        link: LinkNo,
        consumer_no: ConsumerNo,
        priority: Priority,
    ) -> Result<()> {
        self.remote_connection(link, consumer_no.0)
            .map(|own| self.lease_to(own, consumer_no, priority, Some(link)))
    }

    pub(super) fn command_for_remote(
        &mut self,
        caller: Caller,
        session: SessionNo,
        command: Command,
    ) {
        let answer = match self.remote_connection(caller.link, session) {
            Ok(link) => self.with_engine(|engine| engine.handle(link, command)),
            Err(error) => Answer::Now(Err(error)),
        };
        self.after(answer, move |this, reply| this.answer_done(caller, reply));
    }

    pub(super) fn end_remote_session(
        &mut self,
        caller: Caller,
        session: SessionNo,
        last_seen: Tag,
        has_died: bool,
    ) {
        let Some(neighbour) = self.neighbours.get_mut(&caller.link) else { return };
        let Some(remote) = neighbour.remotes.0.get_mut(&session.0) else {
            return self.answer_done(caller, Ok(()));
        };
        let (link, consumers) = (remote.link, remote.sessions.remove(&session.1));
        let was_last = remote.sessions.is_empty();
        if was_last {
            neighbour.remotes.0.remove(&session.0);
        }
        if let Some(consumers) = consumers {
            neighbour
                .refund(SESSION_WEIGHT + consumers.values().map(|one| one.weight).sum::<u64>());
        }
        let closed = self.with_engine(|engine| {
            engine.release_unseen(link, session.1, last_seen);
            if has_died {
                engine.abandon_session(link, session.1);
            }
            let closed = engine.handle(link, Command::CloseSession { session: session.1 });
            if was_last { engine.handle(link, Command::Close) } else { closed }
        });
        self.after(closed, move |this, reply| this.answer_done(caller, reply));
    }

    /// Their transfers go back to their places, flagged, since the application may have seen them.
    pub(super) fn dismiss_remotes(&mut self, store: Id, remotes: RemoteConnections) {
        for link in remotes.links() {
            drop(self.with_engine(|engine| engine.handle(link, Command::Close)));
        }
        if !self.has(Safeguard::Prepare) {
            self.abort_prepared_of(store);
        }
    }
}

fn response_of(fetched: Fetched) -> Response {
    let transferred = |transfer: jms_core::backend::Transfer| {
        let (delivery_count, last_attempt) = (transfer.delivery_count, transfer.last_attempt);
        Transferred {
            tag: transfer.tag,
            delivery_count,
            last_attempt,
            message: Whole(transfer.envelope),
        }
    };
    match fetched {
        Fetched::Transfers(transfers) => {
            Response::Transfers(transfers.into_items().map(transferred).collect())
        }
        Fetched::Next(place) => Response::Next(place),
        Fetched::BackingOff(place) => Response::BackingOff(place),
        Fetched::Nothing => Response::Nothing,
    }
}
