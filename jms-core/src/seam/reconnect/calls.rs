//! The calls that have no answer yet, what they have made, and what a break does to each.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;

use super::is_notice_of_silence;
use crate::seam::{
    Administer, Attach, Command, ConsumerId, Dedup, Fetch, Few, Outcome, Outgoing, Reply,
    Responder, ScheduleChange, SessionId, Tag,
};
use crate::{DeliveryMode, Destination, Error, ErrorKind, Result};

/// Far more than the session layer's windows allow, unless futures are dropped in a loop.
const MOST_CALLS: usize = 1 << 20;
/// A call that this many transports have failed to answer may be what breaks them.
const MOST_TRANSPORTS: u8 = 16;
const MOST_STREAMS: usize = 65_536;

/// Answers to give once the lock is free.
pub(super) type Answers = Vec<(Responder, Result<Reply>)>;

struct Call {
    command: Command,
    responder: Responder,
    /// When it was first handed to a transport.
    sent: Option<SystemTime>,
    transports: u8,
    /// It settles a message of an earlier transport too, which will come again.
    is_partly_stale: bool,
    may_arrive_twice: bool,
}

/// Something that the next transport needs too. Until it is confirmed, its call will make it.
struct Made<T> {
    what: T,
    is_confirmed: bool,
}

/// Numbers persistent sends, so that the provider can drop a repeat.
pub(super) struct Numbering {
    pub(super) prefix: u128,
    pub(super) window: Duration,
    pub(super) opened: u64,
    /// A stream for each destination, since only there are sends admitted in order. Sends that
    /// waited elsewhere would leave more gaps than a provider remembers.
    pub(super) streams: FxHashMap<Destination, (String, u64)>,
}

#[derive(Default)]
pub(super) struct Calls {
    pub(super) numbering: Option<Numbering>,
    pub(super) is_resending: bool,
    waiting: BTreeMap<u64, Call>,
    last_id: u64,
    /// Calls up to here have been handed to the present transport.
    handed: u64,
    /// Added to the present transport's tags, so a lower tag is an earlier transport's.
    tag_base: u64,
    next_tag_base: u64,
    sessions: BTreeMap<SessionId, Made<()>>,
    temporaries: BTreeMap<Destination, Made<()>>,
    consumers: BTreeMap<ConsumerId, Made<Attach>>,
    /// Consumers that could not be made again.
    broken: FxHashMap<ConsumerId, Error>,
    last_cause: String,
    /// Whether the provider has let calls wait as long as they may.
    is_silent: bool,
}

pub(super) fn interrupted() -> Error {
    let description = "the connection was interrupted after the message was received, so it may be \
                       delivered again; go on receiving";
    Error::new(ErrorKind::Interrupted, description)
}

fn in_doubt(cause: &str) -> Error {
    Error::new(
        ErrorKind::ConnectionLost,
        format!("the connection broke before the provider answered: {cause}"),
    )
}

fn without_its_message(outcome: &Outcome) -> Result<Reply> {
    match outcome {
        Outcome::Acknowledge | Outcome::DeadLetter(_) | Outcome::Snooze(_) => Err(interrupted()),
        Outcome::Release | Outcome::Retry | Outcome::RetryAfter(_) | Outcome::Failed(_) => {
            Ok(Reply::Done)
        }
    }
}

impl Numbering {
    fn number(&mut self, outgoing: &mut Outgoing) {
        let headers = outgoing.envelope.headers();
        if outgoing.dedup.is_some()
            || headers.delivery_mode != DeliveryMode::Persistent
            || headers.destination.is_temporary()
        {
            return;
        }
        if self.streams.len() >= MOST_STREAMS {
            self.streams.clear();
        }
        let (stream, last) = self.streams.entry(headers.destination.clone()).or_insert_with(|| {
            self.opened += 1;
            (format!("{:032x}-{}", self.prefix, self.opened), 0)
        });
        *last += 1;
        let (stream, number, window) = (stream.clone(), *last, self.window);
        outgoing.dedup = Some(Box::new(Dedup::Resend { stream, number, window }));
    }
}

impl Call {
    /// Whether handing it to another transport cannot make it take effect twice, or that is accepted.
    fn is_repeatable(&self) -> bool {
        let Some(sent) = self.sent else { return true };
        match &self.command {
            Command::Fetch(_) => true,
            // Its failure makes the consumer drop what it has prefetched, which will come again.
            Command::Lease { .. } => false,
            _ if self.transports >= MOST_TRANSPORTS => false,
            Command::Send { outgoing, .. } => match outgoing.dedup.as_deref() {
                Some(Dedup::Key { window, .. } | Dedup::Resend { window, .. }) => {
                    sent.elapsed().is_ok_and(|elapsed| elapsed < *window)
                }
                Some(Dedup::Sequence { .. }) => true,
                None => {
                    self.may_arrive_twice
                        && outgoing.envelope.headers().delivery_mode == DeliveryMode::Persistent
                }
            },
            Command::Commit(_) | Command::Unsubscribe { .. } => false,
            // A repeat would not find what the first had deleted, and would say so.
            Command::Reschedule { change, dry_run } => {
                *dry_run || matches!(**change, ScheduleChange::Put { .. })
            }
            Command::Administer(request) => match **request {
                Administer::BulkOperation(_) | Administer::CloseConnection { .. } => {
                    request.only_looks()
                }
                _ => true,
            },
            _ => true,
        }
    }

    /// Its answer if `ending` is carried out while there is no transport.
    fn ended_by(&self, ending: &Command, cause: &str) -> Option<Result<Reply>> {
        let is_ended = match (ending, &self.command) {
            (Command::Close, _) => true,
            (
                Command::StopFetching { consumer, .. } | Command::Detach { consumer },
                Command::Fetch(Fetch { consumer: own, .. }) | Command::Lease { consumer: own, .. },
            ) => return (own == consumer).then_some(Ok(Reply::AskAgain)),
            (Command::Detach { consumer }, Command::AwaitIdle { consumer: own }) => own == consumer,
            (Command::Detach { consumer }, Command::Attach(attach)) => attach.consumer == *consumer,
            (Command::Withdraw { session, operation }, _) => match &self.command {
                Command::Send { session: own, operation: id, .. } => {
                    (own, id) == (session, operation)
                }
                Command::Commit(own) => (own.session, own.transaction) == (*session, *operation),
                _ => false,
            },
            (Command::CloseSession { session }, _) => match &self.command {
                Command::Send { session: own, .. } | Command::OpenSession { session: own } => {
                    own == session
                }
                Command::Commit(commit) => commit.session == *session,
                Command::Attach(attach) => attach.session == *session,
                _ => false,
            },
            _ => false,
        };
        let description = "the call was closed or cancelled while the connection was interrupted";
        is_ended.then(|| {
            Err(self
                .sent
                .map_or(Error::new(ErrorKind::IllegalState, description), |_| in_doubt(cause)))
        })
    }
}

impl Calls {
    /// Takes a call from the session layer.
    pub(super) fn add(&mut self, mut command: Command, responder: Responder) -> Result<u64> {
        match &mut command {
            Command::OpenSession { session } => drop(self.sessions.insert(*session, made(()))),
            Command::CreateTemporary { destination } => {
                self.temporaries.insert(destination.clone(), made(()));
            }
            Command::Attach(attach) => {
                self.consumers.insert(attach.consumer, made(Attach::clone(attach)));
            }
            Command::CloseSession { session } => {
                self.sessions.remove(session);
                self.consumers.retain(|_, consumer| consumer.what.session != *session);
            }
            Command::Detach { consumer } => {
                self.consumers.remove(consumer);
                self.broken.remove(consumer);
            }
            Command::Send { .. }
            | Command::Browse(_)
            | Command::ReadRecords { .. }
            | Command::Reschedule { .. }
            | Command::ReadSchedules { .. }
            | Command::AwaitIdle { .. }
            | Command::Measure { .. }
            | Command::Administer(_)
            | Command::Unsubscribe { .. }
                if self.waiting.len() >= MOST_CALLS =>
            {
                let description = "too many calls wait for the provider; await some of them";
                return Err(Error::new(ErrorKind::ResourceAllocation, description));
            }
            Command::Send { outgoing, .. } => {
                self.numbering.iter_mut().for_each(|numbering| numbering.number(outgoing));
            }
            _ => {}
        }
        self.last_id += 1;
        let call = Call {
            command,
            responder,
            sent: None,
            transports: 0,
            is_partly_stale: false,
            may_arrive_twice: self.is_resending,
        };
        self.waiting.insert(self.last_id, call);
        Ok(self.last_id)
    }

    /// The next command for the transport. Calls that need no transport are answered on the way.
    pub(super) fn next_to_send(&mut self, answers: &mut Answers) -> Option<(u64, Command)> {
        loop {
            let (&id, call) = self.waiting.range_mut(self.handed + 1..).next()?;
            self.handed = id;
            let base = self.tag_base;
            let own = |tag: &Tag| tag.0.checked_sub(base).map(Tag);
            let mut command = call.command.clone();
            let refusal = match &mut command {
                _ if !call.is_repeatable() => Some(in_doubt(&self.last_cause)),
                Command::Fetch(fetch) => {
                    fetch.acknowledged = fetch.acknowledged.iter().filter_map(own).collect();
                    self.broken.get(&fetch.consumer).cloned()
                }
                Command::StopFetching { unseen_from, .. } => {
                    *unseen_from = own(unseen_from).unwrap_or(Tag(0));
                    None
                }
                Command::ExtendDeadline { tag, .. } => match own(tag) {
                    Some(fresh) => {
                        *tag = fresh;
                        None
                    }
                    None => Some(interrupted()),
                },
                Command::Settle { tags, .. } => {
                    call.is_partly_stale = tags.iter().any(|tag| own(tag).is_none());
                    *tags = tags.iter().filter_map(own).collect();
                    None
                }
                Command::Commit(commit) => {
                    let tags: Few<_> = commit.acknowledged.iter().filter_map(own).collect();
                    if tags.len() == commit.acknowledged.len() {
                        commit.acknowledged = tags.to_vec();
                    } else {
                        let (session, outcome) = (commit.session, Outcome::Retry);
                        command = Command::Settle { session, tags, outcome, lazy: true };
                        call.is_partly_stale = true;
                    }
                    None
                }
                _ => None,
            };
            match refusal {
                Some(error) => self.answer(id, Err(error), answers),
                None => {
                    call.sent.get_or_insert_with(SystemTime::now);
                    call.transports = call.transports.saturating_add(1);
                    return Some((id, command));
                }
            }
        }
    }

    /// Ends a call, with the present transport's reply or with one of our own.
    pub(super) fn answer(&mut self, id: u64, mut reply: Result<Reply>, answers: &mut Answers) {
        let Some(call) = self.waiting.remove(&id) else { return };
        let is_ok = reply.is_ok();
        match (&call.command, &mut reply) {
            (Command::OpenSession { session }, _) => conclude(&mut self.sessions, session, is_ok),
            (Command::Attach(attach), _) => conclude(&mut self.consumers, &attach.consumer, is_ok),
            (Command::CreateTemporary { destination }, Ok(Reply::Created(renamed))) => {
                self.temporaries.remove(destination);
                self.temporaries.insert(renamed.clone(), Made { what: (), is_confirmed: true });
            }
            (Command::CreateTemporary { destination }, _) => {
                conclude(&mut self.temporaries, destination, is_ok);
            }
            (Command::DeleteTemporary { destination }, Ok(_)) => {
                self.temporaries.remove(destination);
            }
            (_, Ok(Reply::Fetched(transfers))) => {
                for tag in transfers.iter_mut().map(|transfer| &mut transfer.tag) {
                    tag.0 = tag.0.wrapping_add(self.tag_base);
                    self.next_tag_base = self.next_tag_base.max(tag.0.saturating_add(1));
                }
            }
            (Command::Send { outgoing, .. }, Ok(Reply::Duplicate))
                if matches!(outgoing.dedup.as_deref(), Some(Dedup::Resend { .. })) =>
            {
                reply = Ok(Reply::Done);
            }
            (Command::Settle { outcome, .. }, Ok(_)) if call.is_partly_stale => {
                reply = without_its_message(outcome);
            }
            (Command::Commit(_), _) if call.is_partly_stale => reply = Err(interrupted()),
            _ => {}
        }
        answers.push((call.responder, reply));
    }

    /// The transport is gone, and with it every tag.
    pub(super) fn interrupt(&mut self, cause: &Error, answers: &mut Answers) {
        (self.handed, self.tag_base) = (0, self.next_tag_base);
        for (id, _) in confirmed(&self.consumers).filter(|(_, attach)| loses_its_place(attach)) {
            let description = "the connection was interrupted, and the subscription has lost its \
                               place; subscribe again after the last message, or make it durable";
            self.broken.insert(*id, Error::new(ErrorKind::ConnectionLost, description));
        }
        self.note_cause(cause, answers);
    }

    /// The transport has moved, and has carried out none of the calls that it left unanswered.
    pub(super) fn take_back(&mut self) {
        for (_, call) in self.waiting.range_mut(..=std::mem::take(&mut self.handed)) {
            call.transports = call.transports.saturating_sub(1);
            call.sent.take_if(|_| call.transports == 0);
        }
    }

    /// Notes why there is no transport, and answers the calls that need not wait for one.
    pub(super) fn note_cause(&mut self, cause: &Error, answers: &mut Answers) {
        (self.last_cause, self.is_silent) = (cause.to_string(), is_notice_of_silence(cause));
        for id in self.waiting.keys().copied().collect::<Vec<_>>() {
            self.answer_without_a_transport(id, answers);
        }
    }

    /// Answers a call unless it has to wait for the next transport.
    pub(super) fn answer_without_a_transport(&mut self, id: u64, answers: &mut Answers) {
        let Some(call) = self.waiting.get(&id) else { return };
        let reply = match &call.command {
            _ if !call.is_repeatable() => Err(in_doubt(&self.last_cause)),
            Command::Settle { tags, .. } if tags.is_empty() => Ok(Reply::Done),
            Command::Settle { outcome, .. } => without_its_message(outcome),
            Command::ExtendDeadline { .. } => Err(interrupted()),
            Command::Commit(commit) if !commit.acknowledged.is_empty() => Err(interrupted()),
            ending @ (Command::StopFetching { .. }
            | Command::Detach { .. }
            | Command::Withdraw { .. }
            | Command::CloseSession { .. }
            | Command::Close) => {
                let earlier = self.waiting.range(..id);
                let ended = earlier
                    .filter_map(|(id, call)| Some((*id, call.ended_by(ending, &self.last_cause)?)));
                for (id, reply) in ended.collect::<Vec<_>>() {
                    self.answer(id, reply, answers);
                }
                Ok(Reply::Done)
            }
            Command::Fetch(fetch) if fetch.waits() => return,
            Command::Lease { .. } => Err(interrupted()),
            _ if !self.is_silent => return,
            _ if call.sent.is_some() => Err(in_doubt(&self.last_cause)),
            _ => Err(Error::new(ErrorKind::PeerUnavailable, self.last_cause.clone())),
        };
        self.answer(id, reply, answers);
    }

    pub(super) fn fail_all(&mut self, cause: &Error, answers: &mut Answers) {
        for call in std::mem::take(&mut self.waiting).into_values() {
            answers.push((call.responder, Err(cause.clone())));
        }
    }

    /// The commands that bring a new transport to where the old one was.
    pub(super) fn restoration(&self) -> Vec<Command> {
        let sessions =
            confirmed(&self.sessions).map(|(&session, ())| Command::OpenSession { session });
        let temporaries = confirmed(&self.temporaries)
            .map(|(destination, ())| Command::CreateTemporary { destination: destination.clone() });
        // A subscription that someone has changed meanwhile is not ours to replace.
        let consumers = confirmed(&self.consumers)
            .filter(|(_, attach)| !loses_its_place(attach))
            .map(|(_, attach)| {
                Command::Attach(Box::new(Attach { keep_existing: true, ..attach.clone() }))
            });
        sessions.chain(temporaries).chain(consumers).collect()
    }

    /// Notes how a command of the restoration went. Gives what undoes it, if it has been closed
    /// meanwhile.
    pub(super) fn restored(
        &mut self,
        command: &Command,
        failure: Option<Error>,
    ) -> Option<Command> {
        match command {
            &Command::OpenSession { session } if !self.sessions.contains_key(&session) => {
                Some(Command::CloseSession { session })
            }
            Command::Attach(attach) if !self.consumers.contains_key(&attach.consumer) => {
                Some(Command::Detach { consumer: attach.consumer })
            }
            Command::Attach(attach) => {
                match failure {
                    Some(error) => self.broken.insert(attach.consumer, error),
                    None => self.broken.remove(&attach.consumer),
                };
                None
            }
            _ => None,
        }
    }
}

/// Made again, it would repeat its topic's past or leave a gap, and it has promised neither.
fn loses_its_place(attach: &Attach) -> bool {
    attach.start.is_some() && !attach.subscription.as_ref().is_some_and(|kind| kind.is_durable())
}

fn made<T>(what: T) -> Made<T> {
    Made { what, is_confirmed: false }
}

fn conclude<K: Ord, T>(all: &mut BTreeMap<K, Made<T>>, key: &K, is_ok: bool) {
    match all.get_mut(key) {
        Some(made) if is_ok => made.is_confirmed = true,
        _ => drop(all.remove(key)),
    }
}

fn confirmed<K, T>(all: &BTreeMap<K, Made<T>>) -> impl Iterator<Item = (&K, &T)> {
    all.iter().filter(|(_, made)| made.is_confirmed).map(|(key, made)| (key, &made.what))
}
