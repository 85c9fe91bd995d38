//! How a session settles what it has received: acknowledge, recover, commit and roll back.

use std::fmt::Display;
use std::mem;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;

use super::ledger::OpenTransaction;
use super::lifecycle::{illegal_state, released};
use super::pipeline::Waiter;
use super::shared::SessionCore;
use crate::backend::dead_letters::{reason_at_the_limit, shortened_reason};
use crate::backend::{
    Answer, Command, Commit, Few, OperationId, Outcome, RecordChange, Reply, Tag,
};
use crate::{AckMode, Capability, Error, ErrorKind, ReceivedMessage, Result};

/// Awaits a command that changes something. If the link breaks meanwhile, nobody knows if it did.
pub(super) async fn confirmed(answer: Answer) -> Result<Reply> {
    match answer {
        Answer::Now(reply) => reply,
        Answer::Later(pending) => pending.await.map_err(Error::into_unconfirmed),
    }
}

impl SessionCore {
    pub(super) fn settle(&self, tags: Few<Tag>, outcome: Outcome, lazy: bool) -> Answer {
        self.call(Command::Settle { session: self.id, tags, outcome, lazy })
    }

    /// How to give back a message that has failed, so that the provider keeps the error if it can.
    /// A last attempt is dead-lettered even if it has expired meanwhile.
    pub(super) fn outcome_of_failure(&self, is_last_attempt: bool, error: impl Display) -> Outcome {
        if is_last_attempt && self.connection.offers(Capability::RedeliveryControl) {
            Outcome::DeadLetter(reason_at_the_limit(error))
        } else if self.connection.offers(Capability::OperatorBrowsing) {
            Outcome::Failed(shortened_reason(&error.to_string()).to_owned())
        } else {
            Outcome::Retry
        }
    }

    /// Settles, and waits for the answer.
    pub(super) async fn settle_observed(
        &self,
        tags: Few<Tag>,
        message: Option<&ReceivedMessage>,
        outcome: Outcome,
        lazy: bool,
    ) -> Result<()> {
        let name = match outcome {
            Outcome::Acknowledge => "ack",
            Outcome::DeadLetter(_) => "dead_letter",
            _ => "retry",
        };
        let settling = async { confirmed(self.settle(tags, outcome, lazy)).await.map(drop) };
        self.observe_settling(name, message, settling).await
    }

    /// Acknowledges what a receive is about to return. In `Auto` mode the next receive waits for a
    /// persistent message's acknowledgement, so a crash can repeat only the last.
    pub(super) fn acknowledge_on_receipt(&self, tags: Few<Tag>, persistent: bool) {
        let awaited = persistent && self.mode == AckMode::Auto;
        let answer = self.settle(tags, Outcome::Acknowledge, !awaited);
        if awaited && !matches!(answer, Answer::Now(Ok(_))) {
            self.has_awaited_acks.store(true, SeqCst);
            let ledger = self.ledger.clone();
            ledger.lock().ack_started();
            answer.on_reply(move |reply| {
                // The session outlives these, and the message comes again flagged.
                let failure = reply.err().filter(|error| {
                    !matches!(error.kind(), ErrorKind::PeerUnavailable | ErrorKind::Interrupted)
                });
                ledger.lock().ack_ended(failure.map(Error::into_unconfirmed));
            });
        }
    }

    /// Whether a receive has no acknowledgement to wait for, and no failure to report.
    #[inline]
    pub(super) fn are_acks_safe(&self) -> bool {
        !self.has_awaited_acks.load(SeqCst) || self.ledger.lock().are_acks_safe()
    }

    fn check_in_control(&self) -> Result<()> {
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

    pub(super) async fn acknowledge_all(&self) -> Result<()> {
        self.check_in_control()?;
        match self.mode {
            AckMode::Client => {
                let tags = self.ledger.lock().let_go_of_all().into_iter().collect();
                self.settle_observed(tags, None, Outcome::Acknowledge, false).await
            }
            AckMode::Individual => Err(illegal_state(
                "this session acknowledges messages one by one; call Delivery::ack",
            )),
            AckMode::Auto | AckMode::DupsOk | AckMode::Transacted => Ok(()),
        }
    }

    pub(super) async fn recover(&self) -> Result<()> {
        self.check_in_control()?;
        if self.mode == AckMode::Transacted {
            return Err(illegal_state("a transacted session cannot recover; roll back instead"));
        }
        let returning = async { returned(self.return_everything().await) };
        self.observe_settling("recover", None, returning).await
    }

    pub(super) async fn rollback(&self) -> Result<()> {
        self.check_transacted()?;
        let returning = async { returned(self.return_everything().await) };
        self.observe_settling("rollback", None, returning).await
    }

    pub(super) fn abandon_transaction(&self) {
        if self.check_transacted().is_ok() {
            self.return_everything();
        }
    }

    /// Discards the transaction, if there is one, and puts back what the session holds.
    pub(super) fn return_everything(&self) -> Answer {
        let (_, tags) = self.end_transaction(true);
        self.settle(tags.into_iter().collect(), Outcome::Retry, true)
    }

    fn end_transaction(&self, rewinds: bool) -> (OpenTransaction, Vec<Tag>) {
        let next = OpenTransaction::new(self.next_operation());
        let mut ledger = self.ledger.lock();
        ledger.rewinds += u64::from(rewinds);
        (mem::replace(&mut ledger.transaction, next), ledger.let_go_of_all())
    }

    pub(super) async fn commit(&self) -> Result<()> {
        self.check_transacted()?;
        self.observe_settling("commit", None, self.commit_transaction()).await
    }

    async fn commit_transaction(&self) -> Result<()> {
        let doomed = self.ledger.lock().transaction.take_doom(&self.connection);
        if let Some(cause) = doomed {
            // The rollback stands even if the link has broken, as that returns everything too.
            let _ = self.return_everything().await;
            return Err(cause.into_rolled_back());
        }
        let (OpenTransaction { id, sends, records, .. }, acknowledged) =
            self.end_transaction(false);
        let commit = Commit { sends, acknowledged, records, ..Commit::new(self.id, id) };
        let command = Command::Commit(Box::new(commit));
        let answer = self.own_pipeline.submit(self, command, 1, Waiter::Caller(id));

        let mut guard = WithdrawOnDrop(self, Some(id));
        let reply = answer.await;
        guard.1 = None;
        reply.map(drop).map_err(|error| {
            self.ledger.lock().rewinds += 1;
            match error.kind() {
                ErrorKind::OutcomeUnknown => error,
                _ => error.into_rolled_back(),
            }
        })
    }

    pub(super) fn withdraw(&self, operation: OperationId) {
        self.call(Command::Withdraw { session: self.id, operation });
    }

    /// The value of `JMSXProducerTXID` and `JMSXConsumerTXID`, if the connection wants them.
    pub(super) fn transaction_label(&self) -> Option<String> {
        let wanted = self.connection.options.transaction_ids == Some(true);
        (wanted && self.mode == AckMode::Transacted).then(|| {
            let OperationId(number) = self.ledger.lock().transaction.id;
            format!("TX:{:032x}-{number}", u128::from_be_bytes(self.key.0))
        })
    }

    pub(super) fn change_record(&self, key: &str, value: Option<Bytes>) -> Result<()> {
        self.check_transacted()?;
        let value_bytes = value.as_ref().map_or(0, Bytes::len);
        let change = RecordChange::new(key, value);
        let transaction = &mut self.ledger.lock().transaction;
        (self.connection.rules().check_record(key, value_bytes))
            .and_then(|()| transaction.charge(|size| size.with_change(&change), &self.connection))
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
