//! Commits that acknowledge other peers' transfers: two phases, with presumed abort.
//!
//! 1. Each holder prepares their acknowledgement, on disk.
//! 2. The session's peer writes one record: the sends, its own acknowledgements, and a note that
//!    names the holders. That is the commit.
//! 3. It tells each holder until that has confirmed, and then drops the note. A transaction that is
//!    neither under way nor noted did not commit.

use jms_core::backend::{Answer, Command, Commit, OperationId, Outcome, Responder, Tag};
use jms_core::{Error, ErrorKind, Result};
use jms_engine::hosting::HostsPart;

use super::neighbours::Caller;
use super::requests::{Patience, is_unanswered};
use super::settlement::{Split, holder_lost};
use super::{Dispatcher, read_note};
use crate::wire::{ConnectionNo, Id, LinkNo, Request, SessionNo, TransactionId, to_bytes};

pub(super) const COMMITTED: &str = "committed/";

/// A commit in its first phase.
pub(super) struct Preparing {
    transaction: TransactionId,
    holders: Vec<Id>,
    commit: Commit,
    responder: Responder,
}

impl TransactionId {
    fn text(self) -> String {
        format!("{:x}-{:x}", self.0, self.1)
    }

    fn parse(text: &str) -> Option<Self> {
        let (run, number) = text.split_once('-')?;
        Some(Self(u64::from_str_radix(run, 16).ok()?, u64::from_str_radix(number, 16).ok()?))
    }

    fn note_key(self) -> String {
        format!("{COMMITTED}{}", self.text())
    }

    fn prepared_name(self, coordinator: Id) -> String {
        format!("{coordinator}/{}", self.text())
    }
}

/// The coordinator's side.
impl Dispatcher {
    pub(super) fn commit(
        &mut self,
        connection: ConnectionNo,
        mut commit: Commit,
    ) -> Result<Answer> {
        let (link, session) =
            (self.connection(connection)?.link, SessionNo(connection, commit.session));
        self.withdraw_commit(session, None);
        if let Err(error) =
            commit.sends.iter_mut().try_for_each(|one| self.prepare_send(connection, one))
        {
            let (returned, (responder, pending)) = (
                self.settle(session, &commit.acknowledged, Outcome::Retry, true)?,
                Responder::pair(),
            );
            returned.on_reply(|_| responder.respond(Err(error)));
            return Ok(Answer::Later(pending));
        }
        let Split { own, remote_tags } = self.split_tags(session, &commit.acknowledged)?;
        if remote_tags.is_empty() {
            return Ok(self.forward(link, Command::Commit(Box::new(commit))));
        }
        commit.acknowledged = own;

        let transaction = TransactionId(self.me.run, self.next_number());
        let holders = remote_tags.keys().filter_map(|link| self.store_at(*link)).collect();
        let (responder, pending) = Responder::pair();
        self.session(session)?.preparing =
            Some(Preparing { transaction, holders, commit, responder });
        self.undecided.insert(transaction);
        let prepare = |(link, tags): (LinkNo, Vec<Tag>)| {
            (link, Request::Prepare { session, tags, transaction })
        };
        self.gather(
            remote_tags.into_iter().map(prepare).collect(),
            Patience::Full,
            move |this, replies| {
                let own = this.session(session).ok();
                let Some(preparing) =
                    own.and_then(|one| one.preparing.take_if(|one| one.transaction == transaction))
                else {
                    return;
                };
                match replies.into_iter().find_map(|(_, reply)| reply.err()) {
                    Some(error) if is_unanswered(&error) => {
                        this.roll_back(session, preparing, holder_lost())
                    }
                    Some(error) => this.roll_back(session, preparing, error),
                    None => this.decide(link, preparing),
                }
            },
        );
        Ok(Answer::Later(pending))
    }

    /// Rolls back the session's commit if it is still in its first phase.
    pub(super) fn withdraw_commit(&mut self, session: SessionNo, only: Option<OperationId>) {
        let is_it = |preparing: &mut Preparing| {
            only.is_none_or(|operation| operation == preparing.commit.transaction)
        };
        if let Some(preparing) =
            self.session(session).ok().and_then(|one| one.preparing.take_if(is_it))
        {
            let description = "the commit was closed or cancelled while it waited for other peers";
            self.roll_back(session, preparing, Error::new(ErrorKind::IllegalState, description));
        }
    }

    fn roll_back(&mut self, session: SessionNo, preparing: Preparing, cause: Error) {
        let Preparing { transaction, holders, commit, responder } = preparing;
        drop(self.settle(session, &commit.acknowledged, Outcome::Retry, true));
        self.abort(transaction, &holders, responder, cause);
    }

    fn abort(
        &mut self,
        transaction: TransactionId,
        holders: &[Id],
        responder: Responder,
        cause: Error,
    ) {
        self.undecided.remove(&transaction);
        let links = holders.iter().filter_map(|holder| self.link_to(*holder));
        let requests = links.map(|link| (link, Request::Outcome { transaction, committed: false }));
        self.gather(requests.collect(), Patience::Brief, |this, _| {
            this.respond(responder, Err(cause))
        });
    }

    fn decide(
        &mut self,
        link: jms_engine::ConnectionId,
        Preparing { transaction, holders, commit, responder }: Preparing,
    ) {
        let part = HostsPart {
            note_key: transaction.note_key(),
            note: to_bytes(&holders),
            // The uplink may be stuck behind the very queue that this commit takes from, whose
            // messages at the relay come only after the older ones elsewhere.
            relieves_uplink: self
                .lasting_owner_of(Id::UPLINK)
                .is_some_and(|relay| self.link_to(relay).is_some()),
        };
        let answer = self.with_engine(|engine| engine.commit_with(link, commit, part));
        self.after(answer, move |this, reply| match reply {
            Ok(reply) => {
                this.undecided.remove(&transaction);
                holders.into_iter().for_each(|holder| this.send_commit(transaction, holder));
                this.respond(responder, Ok(reply));
            }
            // The record may be on disk, and only the next run can tell.
            Err(error) if this.engine.check_healthy().is_err() => {
                this.respond(responder, Err(error))
            }
            Err(error) => this.abort(transaction, &holders, responder, error),
        });
    }

    fn send_commit(&mut self, transaction: TransactionId, holder: Id) {
        if self.registry.is_forgotten(holder) {
            return self.strike_holder(transaction, holder);
        }
        let Some(link) = self.link_to(holder) else { return };
        let request = Request::Outcome { transaction, committed: true };
        self.gather(vec![(link, request)], Patience::Full, move |this, replies| {
            if replies.iter().all(|(_, reply)| reply.is_ok()) {
                this.strike_holder(transaction, holder);
            }
        });
    }

    /// The holders that have yet to confirm a transaction, if it committed.
    fn unconfirmed_holders(&self, transaction: TransactionId) -> Option<Vec<Id>> {
        let key = transaction.note_key();
        let (_, note) = self.engine.notes(&key).next().filter(|(rest, _)| rest.is_empty())?;
        Some(read_note(note).unwrap_or_default())
    }

    fn strike_holder(&mut self, transaction: TransactionId, holder: Id) {
        let Some(mut holders) = self.unconfirmed_holders(transaction) else { return };
        holders.retain(|other| *other != holder);
        let note = (!holders.is_empty()).then(|| to_bytes(&holders));
        self.with_engine(|engine| engine.put_note(&transaction.note_key(), note.as_deref()));
    }

    /// The committed transactions that this holder has yet to confirm.
    pub(super) fn outcomes_owed_to(&self, holder: Id) -> Vec<TransactionId> {
        let noted = self.engine.notes(COMMITTED).filter_map(|(text, _)| TransactionId::parse(text));
        let names_holder = |one: &TransactionId| {
            self.unconfirmed_holders(*one).is_some_and(|all| all.contains(&holder))
        };
        noted.filter(|one| !self.undecided.contains(one)).filter(names_holder).collect()
    }

    pub(super) fn resend_outcomes(&mut self, link: LinkNo) {
        let Some(holder) = self.store_at(link) else { return };
        self.outcomes_owed_to(holder).into_iter().for_each(|one| self.send_commit(one, holder));
    }

    /// Those that are under way or that committed are told of anyway.
    pub(super) fn settle_doubts(&mut self, link: LinkNo, doubts: Vec<TransactionId>) {
        for transaction in doubts {
            if !self.undecided.contains(&transaction)
                && self.unconfirmed_holders(transaction).is_none()
            {
                self.tell(link, Request::Outcome { transaction, committed: false });
            }
        }
    }

    pub(super) fn forget_transactions_with(&mut self, store: Id) {
        self.outcomes_owed_to(store).into_iter().for_each(|one| self.strike_holder(one, store));
        self.abort_prepared_of(store);
    }
}

/// The holder's side.
impl Dispatcher {
    pub(super) fn prepare(
        &mut self,
        caller: Caller,
        session: SessionNo,
        tags: &[Tag],
        transaction: TransactionId,
    ) {
        let Some(coordinator) = self.store_at(caller.link) else { return };
        let prepared = self.remote_connection(caller.link, session).and_then(|link| match tags {
            [] => Ok(()),
            tags => self.with_engine(|engine| {
                engine.prepare(link, session.1, tags, &transaction.prepared_name(coordinator))
            }),
        });
        self.answer_when_safe(caller, prepared);
    }

    pub(super) fn resolve_prepared(
        &mut self,
        caller: Caller,
        transaction: TransactionId,
        committed: bool,
    ) {
        let Some(coordinator) = self.store_at(caller.link) else { return };
        self.with_engine(|engine| {
            engine.resolve_prepared(&transaction.prepared_name(coordinator), committed)
        });
        self.answer_when_safe(caller, Ok(()));
    }

    /// Every prepared acknowledgement here, with its coordinator.
    pub(super) fn prepared(&self) -> Vec<(Id, TransactionId)> {
        let parse = |name: &str| {
            let (coordinator, transaction) = name.split_once('/')?;
            Some((coordinator.parse().ok()?, TransactionId::parse(transaction)?))
        };
        self.engine.prepared().filter_map(parse).collect()
    }

    pub(super) fn doubts_about(&self, coordinator: Id) -> Vec<TransactionId> {
        self.prepared()
            .into_iter()
            .filter(|(store, _)| *store == coordinator)
            .map(|(_, one)| one)
            .collect()
    }

    pub(super) fn abort_prepared_of(&mut self, coordinator: Id) {
        for transaction in self.doubts_about(coordinator) {
            self.with_engine(|engine| {
                engine.resolve_prepared(&transaction.prepared_name(coordinator), false)
            });
        }
    }
}
