//! The guard of commands that come from outside the process, where no session layer has checked
//! them.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::lifecycle::illegal_state;
use super::rules::Rules;
use crate::config::TransactionSize;
use crate::seam::dead_letters::LONGEST_REASON_BYTES;
use crate::seam::{
    Action, Administer, Answer, Command, ConsumerId, Guard, Hello, Outcome, RecordChange, Reply,
    ScheduleChange, SessionId, Transport,
};
use crate::{Capability, Destination, Error, ErrorKind, Limits, Metadata, Result, Selector};

/// Of sessions, of consumers, and of temporary destinations.
const MOST_OPEN: usize = 65_536;
/// No session or consumer has it.
const UNKNOWN: u64 = 0;

pub(crate) struct Validation {
    limits: Limits,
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

impl Validation {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, has_client_id: false, open: Arc::default() }
    }

    fn check_selector(&self, selector: Option<&Selector>) -> Result<()> {
        self.limits.parse_selector(selector.map(Selector::as_str)).map(drop)
    }
}

impl Guard for Validation {
    fn admit(&self, hello: &mut Hello) -> Result<Self> {
        if let Some(id) = &hello.client_id {
            self.limits.check_name("client id", id, ErrorKind::InvalidClientId)?;
        }
        Ok(Self { has_client_id: hello.client_id.is_some(), ..Self::new(self.limits.clone()) })
    }

    fn permit(&self, action: Action<'_>, metadata: &Metadata) -> Result<()> {
        let rules = Rules { limits: &self.limits, metadata, has_client_id: self.has_client_id };
        match action {
            Action::Send(outgoing) => {
                self.limits.check_message(outgoing.envelope.message())?;
                outgoing.dedup.iter().try_for_each(|dedup| rules.check_dedup(dedup))?;
                if outgoing.replaces {
                    rules.check_delay_key(
                        outgoing.envelope.message().delay_key().unwrap_or_default(),
                    )?;
                }
                rules.check_target(&outgoing.envelope.headers().destination)
            }
            Action::Commit(commit) => {
                rules.require(Capability::Transactions)?;
                let size = (commit.sends.iter())
                    .fold(TransactionSize::default(), |size, one| size.with_send(&one.envelope));
                let records = commit.records.iter().map(RecordChange::footprint);
                let changes =
                    records.chain(commit.rescheduled.iter().map(ScheduleChange::footprint));
                self.limits.check_transaction(changes.fold(size, TransactionSize::with_change))
            }
            Action::Reschedule(change) => rules.check_schedule_change(change),
            Action::ReadSchedules => rules.require(Capability::Schedules),
            Action::Settle(Outcome::Snooze(_)) => rules.require(Capability::Snoozing),
            Action::ChangeRecord(change) => rules
                .check_record(&change.key, change.value.as_ref().map_or(0, |value| value.len())),
            Action::Receive(attach) => {
                self.check_selector(attach.selector.as_ref())?;
                rules.check_attach(attach)
            }
            Action::Settle(Outcome::DeadLetter(reason) | Outcome::Failed(reason))
                if reason.len() > LONGEST_REASON_BYTES =>
            {
                Err(Error::new(ErrorKind::LimitExceeded, "the reason is too long; shorten it"))
            }
            Action::Browse(browse) => {
                self.check_selector(browse.selector.as_ref())?;
                rules.check_browse(browse)
            }
            Action::ChangeTemporary(destination) if !destination.is_temporary() => {
                let description = format!("{destination} is not temporary");
                Err(Error::new(ErrorKind::InvalidDestination, description))
            }
            Action::Unsubscribe(name) => rules.check_subscription_name(name),
            Action::Administer(request) => {
                if let Administer::BulkOperation(bulk) = request {
                    self.check_selector(bulk.selector.as_ref())?;
                }
                rules.check_administer(request)
            }
            Action::Settle(_) | Action::ChangeTemporary(_) | Action::ReadRecords => Ok(()),
        }
    }

    fn pass(&self, mut command: Command, to: &Arc<dyn Transport>) -> Answer {
        if let Err(refusal) = self.open.lock().normalise(&mut command) {
            return Answer::Now(Err(refusal));
        }
        let (Command::CreateTemporary { destination } | Command::DeleteTemporary { destination }) =
            &command
        else {
            return to.call(command);
        };
        // It counts, under the name that it has, until it is really gone.
        let (open, destination) = (self.open.clone(), destination.clone());
        let deletes = matches!(command, Command::DeleteTemporary { .. });
        to.call(command).inspect(move |reply| match reply {
            Ok(Reply::Created(renamed)) => {
                let temporaries = &mut open.lock().temporaries;
                temporaries.remove(&destination);
                temporaries.insert(renamed.clone());
            }
            Ok(_) if deletes => drop(open.lock().temporaries.remove(&destination)),
            _ => {}
        })
    }
}

impl Open {
    fn normalise(&mut self, command: &mut Command) -> Result<()> {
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
            Command::Commit(commit) => {
                self.session(&mut commit.session);
                commit.acknowledged.sort_unstable();
                commit.acknowledged.dedup();
            }
            Command::Fetch(fetch) => {
                self.consumer(&mut fetch.consumer);
                fetch.demand = fetch.demand.max(1);
            }
            Command::Lease { consumer, .. }
            | Command::StopFetching { consumer, .. }
            | Command::AwaitIdle { consumer }
            | Command::Measure { consumer } => self.consumer(consumer),
            Command::CreateTemporary { destination } => {
                self.admit(self.temporaries.len(), false)?;
                self.temporaries.insert(destination.clone());
            }
            Command::DeleteTemporary { .. }
            | Command::Browse(_)
            | Command::ReadRecords { .. }
            | Command::Reschedule { .. }
            | Command::ReadSchedules { .. }
            | Command::AwaitDisk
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
