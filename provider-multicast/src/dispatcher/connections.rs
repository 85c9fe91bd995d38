//! The application's connections and sessions, their client ids, and where each command leads.

use std::collections::BTreeMap;

use jms_core::backend::{
    Answer, Command, ConsumerId, EventSink, Hello, Outgoing, Reply, Responder, SessionId, Tag,
};
use jms_core::{Backlog, ConnectionEvent, Destination, Error, ErrorKind, Result};
use jms_engine::ConnectionId;

use super::consumers::{Consumer, Reach};
use super::requests::{Patience, first_refusal};
use super::settlement::RemoteTag;
use super::transactions::Preparing;
use super::{Dispatcher, gone};
use crate::wire::{ConnectionNo, Id, Interest, LinkNo, Request, SessionNo};

/// The default limit on a message, and what the library itself may add to one.
const LARGEST_MESSAGE_BYTES: usize = (16 << 20) + (64 << 10);

pub(super) struct Connection {
    pub(super) link: ConnectionId,
    pub(super) client_id: Option<String>,
    /// Whether every peer has agreed to its client id.
    is_admitted: bool,
    /// Why it was ended from outside.
    failure: Option<Error>,
    pub(super) events: EventSink,
    pub(super) sessions: BTreeMap<SessionId, Session>,
    pub(super) consumers: BTreeMap<ConsumerId, Consumer>,
    pub(super) temporaries: BTreeMap<Destination, Id>,
}

#[derive(Default)]
pub(super) struct Session {
    /// The peers that know of it, each with the highest tag that has come from there.
    pub(super) holders: BTreeMap<LinkNo, Tag>,
    /// By the tags that the application has for them.
    pub(super) remote_tags: BTreeMap<Tag, RemoteTag>,
    pub(super) preparing: Option<Preparing>,
}

fn client_id_in_use(id: &str) -> Error {
    let description = format!(
        "a connection at another peer has the client id {id:?}; close it, or use another id"
    );
    Error::new(ErrorKind::InvalidClientId, description)
}

pub(super) fn check_size(outgoing: &Outgoing) -> Result<()> {
    let envelope = &outgoing.envelope;
    if envelope.footprint() <= LARGEST_MESSAGE_BYTES
        || envelope.message().size() <= LARGEST_MESSAGE_BYTES
    {
        return Ok(());
    }
    let description = format!(
        "the message is {} bytes, and peers carry at most 16 MiB; split it",
        envelope.message().size()
    );
    Err(Error::new(ErrorKind::LimitExceeded, description))
}

impl Dispatcher {
    /// The connection can be used once the answer has come, and must be closed whatever that says.
    pub(crate) fn connect(
        &mut self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(ConnectionNo, Answer)> {
        self.check_running()?;
        let client_id = hello.client_id.clone();
        let link = self.with_engine(|engine| engine.connect(hello, events.clone()))?;
        let number = ConnectionNo(self.next_number());
        let connection = Connection {
            link,
            client_id: client_id.clone(),
            is_admitted: false,
            failure: None,
            events,
            sessions: BTreeMap::new(),
            consumers: BTreeMap::new(),
            temporaries: BTreeMap::new(),
        };
        self.connections.insert(number, connection);
        let Some(client_id) = client_id else {
            return Ok((number, Answer::Now(Ok(Reply::Done))));
        };
        let (responder, pending) = Responder::pair();
        self.barrier(self.to_everyone(&Request::Claim(client_id)), move |this, agreed| {
            let admitted = agreed.and(this.connection(number).map(|one| one.is_admitted = true));
            this.respond(responder, admitted.map(|()| Reply::Done));
        });
        Ok((number, Answer::Later(pending)))
    }

    pub(super) fn connection(&mut self, number: ConnectionNo) -> Result<&mut Connection> {
        let connection = self.connections.get_mut(&number).ok_or_else(|| gone("connection"))?;
        connection.failure.clone().map_or(Ok(connection), Err)
    }

    pub(super) fn session(&mut self, SessionNo(connection, id): SessionNo) -> Result<&mut Session> {
        self.connection(connection)?.sessions.get_mut(&id).ok_or_else(|| gone("session"))
    }

    fn holder_of(&self, client_id: &str) -> Option<(ConnectionNo, &Connection)> {
        let mut live = self.connections.iter().filter(|(_, one)| one.failure.is_none());
        live.find(|(_, one)| one.client_id.as_deref() == Some(client_id))
            .map(|(number, one)| (*number, one))
    }

    pub(super) fn client_ids(&self) -> Vec<String> {
        let live = self.connections.values().filter(|one| one.failure.is_none());
        live.filter_map(|one| one.client_id.clone()).collect()
    }

    /// Of two claims that are under way, that of the lower store id wins. The other is ended here,
    /// since its rival's peer may have granted it before making its own.
    pub(super) fn judge_claim(&mut self, link: LinkNo, client_id: &str) -> Result<()> {
        let outranks = self.store_at(link).is_none_or(|store| self.me.store < store);
        match self.holder_of(client_id) {
            Some((_, own)) if own.is_admitted || outranks => Err(client_id_in_use(client_id)),
            Some((number, _)) => {
                self.take_away_client_id(number, client_id);
                Ok(())
            }
            None => Ok(()),
        }
    }

    /// A partition can hide that two peers have one client id. The higher store id gives it up.
    pub(super) fn resolve_clashes(&mut self, store: Id, client_ids: &[String]) {
        for id in client_ids {
            if let Some((number, _)) = self.holder_of(id).filter(|_| store < self.me.store) {
                self.take_away_client_id(number, id);
            }
        }
    }

    fn take_away_client_id(&mut self, number: ConnectionNo, id: &str) {
        drop(self.close_connection(number));
        if let Some(connection) = self.connections.get_mut(&number) {
            let mut error = client_id_in_use(id);
            if connection.is_admitted {
                error = Error::new(ErrorKind::ConnectionLost, error.to_string());
            }
            connection.events.publish(ConnectionEvent::Lost(error.clone()));
            connection.failure = Some(error);
        }
    }

    /// Carries out a command, as [`Transport::call`](jms_core::backend::Transport::call) does.
    pub(crate) fn command(&mut self, connection: ConnectionNo, command: Command) -> Answer {
        self.try_command(connection, command).unwrap_or_else(|error| Answer::Now(Err(error)))
    }

    fn try_command(&mut self, number: ConnectionNo, command: Command) -> Result<Answer> {
        if matches!(command, Command::Close) {
            let closed = self.close_connection(number);
            self.connections.remove(&number);
            return Ok(closed);
        }
        self.engine.check_healthy()?;
        let connection = self.connection(number)?;
        let (link, session) = (connection.link, |id| SessionNo(number, id));
        let command = match command {
            Command::Send { session, operation, mut outgoing } => {
                self.prepare_send(number, &mut outgoing)?;
                return Ok(self.send(link, session, operation, outgoing));
            }
            Command::Fetch(fetch) => return self.fetch(number, fetch),
            Command::Lease { consumer, priority } => return self.lease(number, consumer, priority),
            Command::StopFetching { consumer, unseen_from } => {
                self.stop_fetching(number, consumer, unseen_from);
                command
            }
            Command::Settle { session: id, tags, outcome, lazy } => {
                return self.settle(session(id), &tags, outcome, lazy);
            }
            Command::ExtendDeadline { session: id, tag, from_now } => {
                return self.extend_deadline(session(id), tag, from_now);
            }
            Command::Commit(commit) => return self.commit(number, *commit),
            Command::Withdraw { session: id, operation } => {
                self.withdraw_commit(session(id), Some(operation));
                command
            }
            Command::Attach(attach) => return self.attach(number, *attach),
            Command::Detach { consumer } => {
                let requests = self.detach(number, consumer);
                return Ok(self.let_go(requests, Answer::Now(Ok(Reply::Done))));
            }
            Command::Measure { consumer }
                if (connection.consumers.get(&consumer))
                    .is_some_and(|one| matches!(one.reach, Reach::Owner { .. })) =>
            {
                return Ok(Answer::Now(Ok(Reply::Backlog(Backlog::default()))));
            }
            Command::Unsubscribe { name } => return self.unsubscribe(number, &name),
            Command::Browse(browse) if !browse.queue.is_temporary() => {
                return Ok(self.browse(*browse));
            }
            Command::Browse(browse) => {
                let queue = connection.temporaries.get(&browse.queue).copied();
                return Ok(self.after_catching_up(queue, move |this| {
                    this.with_engine(|engine| engine.handle(link, Command::Browse(browse)))
                }));
            }
            Command::CreateTemporary { destination } => {
                return self.create_temporary(number, destination);
            }
            Command::DeleteTemporary { destination } => {
                return self.delete_temporary(number, destination);
            }
            Command::OpenSession { session } => {
                connection.sessions.entry(session).or_default();
                command
            }
            Command::CloseSession { session: id } => {
                let requests = self.end_session(session(id), false);
                let closed = self.with_engine(|engine| engine.handle(link, command));
                return Ok(self.let_go(requests, closed));
            }
            command => command,
        };
        Ok(self.forward(link, command))
    }

    pub(super) fn prepare_send(
        &mut self,
        from: ConnectionNo,
        outgoing: &mut Outgoing,
    ) -> Result<()> {
        check_size(outgoing)?;
        self.name_sender_for_relay(from, outgoing)
    }

    /// Has the engine carry out a command, and answer the application.
    pub(super) fn forward(&mut self, link: ConnectionId, command: Command) -> Answer {
        let answer = self.with_engine(|engine| engine.handle(link, command));
        self.pass_on(answer)
    }

    /// Answers once the engine has, and the peers have heard that something here has ended. A
    /// silent peer is not waited for, since it learns that in order or with the end of its link.
    pub(super) fn let_go(&mut self, requests: Vec<(LinkNo, Request)>, own: Answer) -> Answer {
        if requests.is_empty() {
            return self.pass_on(own);
        }
        let (responder, pending) = Responder::pair();
        self.gather(requests, Patience::Brief, |this, replies| {
            this.after(own, |this, own| this.respond(responder, first_refusal(replies).and(own)));
        });
        Answer::Later(pending)
    }

    /// Gives what other peers must be told.
    fn end_session(&mut self, number: SessionNo, has_died: bool) -> Vec<(LinkNo, Request)> {
        self.withdraw_commit(number, None);
        let Some(connection) = self.connections.get_mut(&number.0) else { return Vec::new() };
        let of_session = connection.consumers.iter().filter(|(_, one)| one.session == number.1);
        let consumers: Vec<_> = of_session.map(|(id, _)| *id).collect();
        let holders = connection.sessions.remove(&number.1).unwrap_or_default().holders;
        let end = |(link, last_seen)| {
            (link, Request::EndSession { session: number, last_seen, has_died })
        };
        let mut requests: Vec<_> =
            consumers.into_iter().flat_map(|id| self.detach(number.0, id)).collect();
        requests.extend(holders.into_iter().map(end));
        requests
    }

    fn close_connection(&mut self, number: ConnectionNo) -> Answer {
        let Some(connection) = self.connections.get_mut(&number) else {
            return Answer::Now(Ok(Reply::Done));
        };
        let (link, temporaries) = (connection.link, std::mem::take(&mut connection.temporaries));
        let sessions: Vec<_> =
            connection.sessions.keys().map(|id| SessionNo(number, *id)).collect();
        let mut requests: Vec<_> =
            sessions.into_iter().flat_map(|one| self.end_session(one, true)).collect();
        for id in temporaries.into_values() {
            requests.extend(self.withdraw_interest(id));
        }
        let closed = self.with_engine(|engine| engine.handle(link, Command::Close));
        self.let_go(requests, closed)
    }

    fn create_temporary(
        &mut self,
        number: ConnectionNo,
        destination: Destination,
    ) -> Result<Answer> {
        let (link, id) = (self.connection(number)?.link, self.new_id());
        let create = Command::CreateTemporary { destination: destination.clone() };
        self.command_now(link, create)?;
        self.connection(number)?.temporaries.insert(destination.clone(), id);
        self.declare_interest(id, Interest::Temporary(destination), Some(link));
        let requests = self.announce_interest(id);
        let (responder, pending) = Responder::pair();
        self.barrier(requests, |this, agreed| {
            this.respond(responder, agreed.map(|()| Reply::Done))
        });
        Ok(Answer::Later(pending))
    }

    fn delete_temporary(
        &mut self,
        number: ConnectionNo,
        destination: Destination,
    ) -> Result<Answer> {
        let link = self.connection(number)?.link;
        self.command_now(link, Command::DeleteTemporary { destination: destination.clone() })?;
        let id = self.connection(number)?.temporaries.remove(&destination);
        let requests = id.map(|id| self.withdraw_interest(id)).unwrap_or_default();
        Ok(self.let_go(requests, Answer::Now(Ok(Reply::Done))))
    }

    /// For a command whose outcome the engine knows at once.
    pub(super) fn command_now(&mut self, link: ConnectionId, command: Command) -> Result<()> {
        match self.with_engine(|engine| engine.handle(link, command)) {
            Answer::Now(reply) => reply.map(drop),
            Answer::Later(_) => Ok(()),
        }
    }
}
