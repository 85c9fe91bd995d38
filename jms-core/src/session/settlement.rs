//! How a session settles what it has received: acknowledge, recover, commit and roll back.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;

use super::joining::no_database;
use super::lifecycle::{illegal_state, released};
use super::pipeline::Waiter;
use super::shared::{Buffer, SessionCore};
use super::unsettled::OpenTransaction;
use crate::seam::dead_letters::{reason_at_the_limit, shortened_reason};
use crate::seam::{
    Answer, Command, Commit, ConsumerId, Few, Opaque, OperationId, Outcome, RecordChange, Reply,
    Tag, Transfer,
};
use crate::{AckMode, Capability, DeliveryMode, Error, ErrorKind, ReceivedMessage, Result};

/// Awaits a command that changes something. If the transport breaks meanwhile, nobody knows if it did.
pub(crate) async fn confirmed(answer: Answer) -> Result<Reply> {
    match answer {
        Answer::Now(reply) => reply,
        Answer::Later(pending) => pending.await.map_err(Error::into_unconfirmed),
    }
}

impl SessionCore {
    pub(crate) fn settle(&self, tags: Few<Tag>, outcome: Outcome, lazy: bool) -> Answer {
        let goes_back = !matches!(outcome, Outcome::Acknowledge | Outcome::DeadLetter(_));
        let answer = self.call(Command::Settle { session: self.id, tags, outcome, lazy });
        if goes_back {
            self.unsettled.lock().returns += 1;
        }
        answer
    }

    pub(crate) fn is_stored(&self, transfer: &Transfer) -> bool {
        !transfer.is_volatile
            && transfer.envelope.headers().delivery_mode == DeliveryMode::Persistent
    }

    /// Whether the message's acknowledgement may wait for its consumer's next fetch. One that the
    /// application asks for is safe when its call returns, so it waits only where nobody could tell.
    pub(crate) fn may_acknowledge_later(&self, transfer: &Transfer) -> bool {
        let is_automatic = matches!(self.mode, AckMode::Auto | AckMode::DupsOk);
        transfer.is_volatile || (is_automatic && !self.is_stored(transfer))
    }

    /// Leaves the acknowledgement of a held message, or with `None` of all, to its consumer's next
    /// fetch. False if that cannot be, and the caller has to settle it.
    pub(crate) fn acknowledge_later(&self, tag: Option<Tag>) -> bool {
        !self.is_observed() && self.unsettled.lock().acknowledge_later(tag)
    }

    /// How to give back a message that has failed, so that the provider keeps the error if it can.
    /// A last attempt is dead-lettered even if it has expired meanwhile.
    pub(crate) fn outcome_of_failure(&self, is_last_attempt: bool, error: impl Display) -> Outcome {
        if is_last_attempt && self.connection.offers(Capability::RedeliveryControl) {
            Outcome::DeadLetter(reason_at_the_limit(error))
        } else if self.connection.offers(Capability::OperatorBrowsing) {
            Outcome::Failed(shortened_reason(&error.to_string()).to_owned())
        } else {
            Outcome::Retry
        }
    }

    /// Settles one held message, or with `None` all, and waits for the answer. False if the one was
    /// settled already.
    pub(crate) async fn settle_held(
        &self,
        tag: Option<Tag>,
        message: Option<&ReceivedMessage>,
        outcome: Outcome,
        lazy: bool,
    ) -> Result<bool> {
        let mut was_held = true;
        let name = match outcome {
            Outcome::Acknowledge => "ack",
            Outcome::DeadLetter(_) => "dead_letter",
            Outcome::Snooze(_) => "snooze",
            _ => "retry",
        };
        let settling = async {
            let tags = {
                let mut unsettled = self.unsettled.lock();
                match tag {
                    _ if outcome == Outcome::Acknowledge && unsettled.acknowledge_later(tag) => {
                        return Ok(());
                    }
                    Some(tag) if unsettled.let_go(tag) => Few::one(tag),
                    Some(_) => {
                        was_held = false;
                        return Ok(());
                    }
                    None => unsettled.let_go_of_all(),
                }
            };
            confirmed(self.settle(tags, outcome, lazy)).await.map(drop)
        };
        self.observe_settling(name, message, settling).await?;
        Ok(was_held)
    }

    /// Acknowledges what a receive is about to return. In `Auto` mode the next receive waits for a
    /// persistent message's acknowledgement, so a crash can repeat only the last.
    #[inline(always)]
    pub(crate) fn acknowledge_on_receipt(
        &self,
        buffer: &Buffer,
        tags: impl Iterator<Item = Tag> + Clone,
        is_stored: bool,
    ) {
        if is_stored || !buffer.acknowledge_later(tags.clone()) {
            self.acknowledge_now(tags.collect(), is_stored);
        }
    }

    fn acknowledge_now(&self, tags: Few<Tag>, is_stored: bool) {
        let awaited = is_stored && self.mode == AckMode::Auto;
        let answer = self.settle(tags, Outcome::Acknowledge, !awaited);
        if awaited && !matches!(answer, Answer::Now(Ok(_))) {
            let unsettled = self.unsettled.clone();
            unsettled.lock().ack_started();
            answer.on_reply(move |reply| {
                // The session outlives these, and the message comes again flagged.
                let failure = reply.err().filter(|error| {
                    !matches!(error.kind(), ErrorKind::PeerUnavailable | ErrorKind::Interrupted)
                });
                unsettled.lock().ack_ended(failure.map(Error::into_unconfirmed));
            });
        }
    }

    pub(super) fn check_in_control(&self) -> Result<()> {
        self.check_open()?;
        self.check_not_owned_by_listeners()
    }

    fn check_transacted(&self) -> Result<()> {
        self.check_in_control()?;
        if self.mode != AckMode::Transacted {
            return Err(illegal_state(
                "the session has no transactions; open it with AckMode::Transacted",
            ));
        }
        Ok(())
    }

    pub(crate) async fn acknowledge_all(&self) -> Result<()> {
        self.check_in_control()?;
        match self.mode {
            AckMode::Client => {
                self.settle_held(None, None, Outcome::Acknowledge, false).await.map(drop)
            }
            AckMode::Individual => Err(illegal_state(
                "this session acknowledges messages one by one; call Delivery::ack",
            )),
            AckMode::Auto | AckMode::DupsOk | AckMode::Transacted => Ok(()),
        }
    }

    pub(crate) async fn recover(&self) -> Result<()> {
        self.check_in_control()?;
        if self.mode == AckMode::Transacted {
            return Err(illegal_state("a transacted session cannot recover; roll back instead"));
        }
        let returning = async { returned(self.return_everything().await) };
        self.observe_settling("recover", None, returning).await
    }

    pub(crate) async fn rollback(&self) -> Result<()> {
        self.check_transacted()?;
        let returning = async { returned(self.return_everything().await) };
        self.observe_settling("rollback", None, returning).await
    }

    pub(crate) fn abandon_transaction(&self) {
        if self.check_transacted().is_ok() {
            self.return_everything();
        }
    }

    /// Discards the transaction, if there is one, and puts back what the session holds.
    pub(crate) fn return_everything(&self) -> Answer {
        let (_, tags) = self.unsettled.lock().end_transaction(self.next_operation());
        self.settle(tags, Outcome::Retry, true)
    }

    /// Discards the transaction, if there is one, and snoozes what the session holds.
    pub(crate) async fn snooze_everything(&self, wait: Duration) -> Result<()> {
        self.check_in_control()?;
        self.connection.require(Capability::Snoozing)?;
        let snoozing = async {
            let (_, tags) = self.unsettled.lock().end_transaction(self.next_operation());
            confirmed(self.settle(tags, Outcome::Snooze(wait), false)).await.map(drop)
        };
        self.observe_settling("snooze", None, snoozing).await
    }

    pub(crate) async fn commit(&self, fetches_next: Option<ConsumerId>) -> Result<()> {
        self.check_transacted()?;
        if !self.is_observed() && self.commit_later() {
            return Ok(());
        }
        Box::pin(self.observe_settling("commit", None, self.commit_transaction(fetches_next))).await
    }

    /// As [`acknowledge_later`](Self::acknowledge_later), for a transaction that has only received.
    fn commit_later(&self) -> bool {
        let mut unsettled = self.unsettled.lock();
        let is_kept = unsettled.transaction.is_blank() && unsettled.acknowledge_later(None);
        if is_kept {
            unsettled.transaction.id = self.next_operation();
        }
        is_kept
    }

    async fn commit_transaction(&self, fetches_next: Option<ConsumerId>) -> Result<()> {
        if self.is_observed() && self.commit_later() {
            return Ok(());
        }
        let ended = {
            let mut unsettled = self.unsettled.lock();
            match unsettled.transaction.take_doom(&self.connection) {
                Some(cause) => Err(cause),
                None => Ok(unsettled.end_transaction(self.next_operation())),
            }
        };
        let (transaction, tags) = match ended {
            Ok(ended) => ended,
            Err(cause) => {
                // The rollback stands even if the transport has broken, as that returns everything too.
                let _ = self.return_everything().await;
                return Err(cause.into_rolled_back());
            }
        };
        let OpenTransaction { id, sends, records, rescheduled, enlisted, .. } = transaction;
        let commit = Commit {
            sends,
            acknowledged: tags.into(),
            records,
            rescheduled,
            enlisted,
            fetches_next,
            ..Commit::new(self.id, id)
        };
        let command = Command::Commit(Box::new(commit));
        let answer = self.own_pipeline.submit(self.call(command), 1, Waiter::Caller(id));

        let mut guard = WithdrawOnDrop(self, Some(id));
        let reply = answer.await;
        guard.1 = None;
        reply.map(drop).map_err(|error| {
            self.unsettled.lock().returns += 1;
            match error.kind() {
                ErrorKind::OutcomeUnknown => error,
                _ => error.into_rolled_back(),
            }
        })
    }

    pub(crate) fn withdraw(&self, operation: OperationId) {
        self.call(Command::Withdraw { session: self.id, operation });
    }

    /// The value of `JMSXProducerTXID` and `JMSXConsumerTXID`, if the connection wants them.
    pub(crate) fn transaction_label(&self) -> Option<String> {
        let wanted = self.connection.options.transaction_ids == Some(true);
        (wanted && self.mode == AckMode::Transacted).then(|| {
            let OperationId(number) = self.unsettled.lock().transaction.id;
            format!("TX:{:032x}-{number}", u128::from_be_bytes(self.key.0))
        })
    }

    pub(crate) fn enlist(&self, sql: Opaque) -> Result<()> {
        self.check_transacted()?;
        self.connection.transport.database().ok_or_else(no_database)?;
        self.unsettled.lock().transaction.enlisted = Some(sql);
        Ok(())
    }

    pub(crate) fn change_record(&self, key: &str, value: Option<Bytes>) -> Result<()> {
        self.check_transacted()?;
        let value_bytes = value.as_ref().map_or(0, Bytes::len);
        let change = RecordChange::new(key, value);
        let transaction = &mut self.unsettled.lock().transaction;
        (self.connection.rules().check_record(key, value_bytes))
            .and_then(|()| {
                transaction.charge(|size| size.with_change(change.footprint()), &self.connection)
            })
            .inspect_err(|error| transaction.doom(error))?;
        transaction.records.push(change);
        Ok(())
    }
}

/// A message whose deadline has passed is back already, which is all that a return asks for.
fn returned(reply: Result<Reply>) -> Result<()> {
    match reply {
        Err(error) if error.kind() == ErrorKind::DeadlineExceeded => Ok(()),
        reply => released(reply),
    }
}

/// Keeps a cancelled commit that waits for room from landing after later ones.
struct WithdrawOnDrop<'a>(&'a SessionCore, Option<OperationId>);

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(operation) = self.1 {
            self.0.withdraw(operation);
        }
    }
}
