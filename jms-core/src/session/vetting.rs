//! A backend for commands that come from outside the process, where no session layer has checked
//! them.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::lifecycle::illegal_state;
use super::rules::Rules;
use crate::backend::dead_letters::LONGEST_REASON_BYTES;
use crate::backend::{
    Administer, Answer, Backend, Command, Commit, ConsumerId, EventSink, Hello, Link, Outcome,
    Outgoing, Reply, Responder, SessionId,
};
use crate::config::TransactionSize;
use crate::{Capability, Destination, Error, ErrorKind, Limits, Metadata, Result, Selector};

/// Of sessions, of consumers, and of temporary destinations.
const MOST_OPEN: usize = 65_536;
/// No session or consumer has it.
const UNKNOWN: u64 = 0;

pub(super) struct Vetted {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) limits: Limits,
}

#[async_trait]
impl Backend for Vetted {
    async fn connect(&self, hello: Hello, events: EventSink) -> Result<(Arc<dyn Link>, Metadata)> {
        if let Some(id) = &hello.client_id {
            self.limits.check_name("client id", id, ErrorKind::InvalidClientId)?;
        }
        let has_client_id = hello.client_id.is_some();
        let (inner, metadata) = self.backend.connect(hello, events).await?;
        let (limits, open) = (self.limits.clone(), Arc::default());
        let link = VettedLink { inner, limits, metadata: metadata.clone(), has_client_id, open };
        Ok((Arc::new(link), metadata))
    }
}

struct VettedLink {
    inner: Arc<dyn Link>,
    limits: Limits,
    metadata: Metadata,
    has_client_id: bool,
    open: Arc<Mutex<Open>>,
}

/// Backends rely on ids that are never used twice, so the caller's are replaced.
#[derive(Default)]
struct Open {
    last_id: u64,
    sessions: FxHashMap<SessionId, SessionId>,
    consumers: FxHashMap<ConsumerId, (SessionId, ConsumerId)>,
    temporaries: FxHashSet<Destination>,
}

impl Link for VettedLink {
    fn call(&self, mut command: Command) -> Answer {
        let renumbered = self.open.lock().renumber(&mut command);
        if let Err(refusal) = renumbered.and_then(|()| self.check(&mut command)) {
            if let Command::Commit(commit) = command {
                self.inner.call(commit.into_rollback());
            }
            return Answer::Now(Err(refusal));
        }
        let (Command::CreateTemporary { destination } | Command::DeleteTemporary { destination }) =
            &command
        else {
            return self.inner.call(command);
        };
        // It counts, under the name that it has, until it is really gone.
        let (open, destination) = (self.open.clone(), destination.clone());
        let deletes = matches!(command, Command::DeleteTemporary { .. });
        let (responder, pending) = Responder::pair();
        self.inner.call(command).on_reply(move |reply| {
            match &reply {
                Ok(Reply::Created(renamed)) => {
                    let temporaries = &mut open.lock().temporaries;
                    temporaries.remove(&destination);
                    temporaries.insert(renamed.clone());
                }
                Ok(_) if deletes => drop(open.lock().temporaries.remove(&destination)),
                _ => {}
            }
            responder.respond(reply);
        });
        Answer::Later(pending)
    }
}

impl VettedLink {
    fn rules(&self) -> Rules<'_> {
        Rules { limits: &self.limits, metadata: &self.metadata, has_client_id: self.has_client_id }
    }

    fn check(&self, command: &mut Command) -> Result<()> {
        let rules = self.rules();
        match command {
            Command::Send { outgoing, .. } => self.check_send(outgoing),
            Command::Commit(commit) => self.check_commit(commit),
            Command::Attach(attach) => {
                self.check_selector(attach.selector.as_ref())?;
                rules.check_attach(attach)
            }
            Command::Fetch(fetch) => {
                fetch.demand = fetch.demand.max(1);
                Ok(())
            }
            Command::Settle {
                outcome: Outcome::DeadLetter(reason) | Outcome::Failed(reason),
                ..
            } if reason.len() > LONGEST_REASON_BYTES => {
                Err(Error::new(ErrorKind::LimitExceeded, "the reason is too long; shorten it"))
            }
            Command::Browse(browse) if browse.queue.is_topic() => {
                Err(Error::new(ErrorKind::InvalidDestination, "only a queue can be browsed"))
            }
            Command::Browse(browse) => {
                rules.require(Capability::Browsing)?;
                self.check_selector(browse.selector.as_ref())?;
                self.limits.check_destination(&browse.queue)
            }
            Command::CreateTemporary { destination } | Command::DeleteTemporary { destination }
                if !destination.is_temporary() =>
            {
                let description = format!("{destination} is not temporary");
                Err(Error::new(ErrorKind::InvalidDestination, description))
            }
            Command::Unsubscribe { name } => rules.check_subscription_name(name),
            Command::Administer(request) => {
                if let Administer::Sweep(sweep) = &**request {
                    self.check_selector(sweep.selector.as_ref())?;
                }
                rules.check_administer(request)
            }
            _ => Ok(()),
        }
    }

    fn check_selector(&self, selector: Option<&Selector>) -> Result<()> {
        self.limits.parse_selector(selector.map(Selector::as_str)).map(drop)
    }

    fn check_send(&self, outgoing: &Outgoing) -> Result<()> {
        self.limits.check_message(outgoing.envelope.message())?;
        outgoing.dedup.iter().try_for_each(|dedup| self.rules().check_dedup(dedup))?;
        self.rules().check_target(&outgoing.envelope.headers().destination)
    }

    fn check_commit(&self, commit: &mut Commit) -> Result<()> {
        self.rules().require(Capability::Transactions)?;
        commit.acknowledged.sort_unstable();
        commit.acknowledged.dedup();
        let mut size = TransactionSize::default();
        for outgoing in &commit.sends {
            self.check_send(outgoing)?;
            size = size.with_send(&outgoing.envelope);
        }
        for change in &commit.records {
            self.rules().check_record(&change.key, change.value.as_ref().map_or(0, |v| v.len()))?;
            size = size.with_change(change);
        }
        self.limits.check_transaction(size)
    }
}

impl Open {
    fn renumber(&mut self, command: &mut Command) -> Result<()> {
        match command {
            Command::OpenSession { session } => {
                let fresh = self.admit(self.sessions.len(), self.sessions.contains_key(session))?;
                self.sessions
                    .insert(std::mem::replace(session, SessionId(fresh)), SessionId(fresh));
            }
            Command::CloseSession { session } => {
                *session = self.sessions.remove(session).unwrap_or(SessionId(UNKNOWN));
                self.consumers.retain(|_, (owner, _)| owner != session);
            }
            Command::Attach(attach) => {
                self.session(&mut attach.session);
                let is_used = self.consumers.contains_key(&attach.consumer);
                let fresh = ConsumerId(self.admit(self.consumers.len(), is_used)?);
                let given = std::mem::replace(&mut attach.consumer, fresh);
                self.consumers.insert(given, (attach.session, fresh));
            }
            Command::Detach { consumer } => {
                *consumer = self.consumers.remove(consumer).map_or(ConsumerId(UNKNOWN), |c| c.1);
            }
            Command::Send { session, .. }
            | Command::Withdraw { session, .. }
            | Command::Settle { session, .. }
            | Command::ExtendDeadline { session, .. } => self.session(session),
            Command::Commit(commit) => self.session(&mut commit.session),
            Command::Fetch(fetch) => self.consumer(&mut fetch.consumer),
            Command::Lease { consumer, .. }
            | Command::StopFetching { consumer, .. }
            | Command::Measure { consumer } => self.consumer(consumer),
            Command::CreateTemporary { destination } => {
                self.admit(self.temporaries.len(), false)?;
                self.temporaries.insert(destination.clone());
            }
            Command::DeleteTemporary { .. }
            | Command::Browse(_)
            | Command::ReadRecords { .. }
            | Command::Unsubscribe { .. }
            | Command::Administer(_)
            | Command::Close => {}
        }
        Ok(())
    }

    fn admit(&mut self, open: usize, is_used: bool) -> Result<u64> {
        if is_used {
            return Err(illegal_state("the id of this session or consumer is in use"));
        }
        if open >= MOST_OPEN {
            let description = format!(
                "a remote connection has at most {MOST_OPEN} each of sessions, consumers and \
                 temporary destinations; close some"
            );
            return Err(Error::new(ErrorKind::ResourceAllocation, description));
        }
        self.last_id += 1;
        Ok(self.last_id)
    }

    fn session(&self, id: &mut SessionId) {
        *id = self.sessions.get(id).copied().unwrap_or(SessionId(UNKNOWN));
    }

    fn consumer(&self, id: &mut ConsumerId) {
        *id = self.consumers.get(id).map_or(ConsumerId(UNKNOWN), |(_, own)| *own);
    }
}
