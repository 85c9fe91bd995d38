//! Local transactions. A commit comes whole, so the broker's transaction is open only while it is
//! carried out.

use fe2o3_amqp_types::messaging::{Accepted, DeliveryState, Outcome};
use fe2o3_amqp_types::transaction::{
    Coordinator, Declare, Discharge, TransactionId, TransactionalState, TxnCapability,
};
use futures::channel::oneshot;
use jms_core::backend::{self, Answer, Commit, OperationId, Reply, SessionId};
use jms_core::{Envelope, Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde_amqp::primitives::Array;
use tokio::sync::OnceCell;

use super::settling::{Held, orphaned};
use super::state::{Shared, State};
use super::{gone, illegal_state};
use crate::mapping::{section, sections};
use crate::protocol::{self, LinkId, refusal_of, violation};

#[derive(Default)]
pub(super) struct Transactions {
    coordinator: OnceCell<LinkId>,
    /// Declared ahead, so that a commit need not wait for that.
    spare: Mutex<Vec<TransactionId>>,
    /// The count of settlements that the last barrier covered. It is held while one is under way.
    covered: tokio::sync::Mutex<u64>,
}

impl State {
    pub(super) fn commit(&mut self, commit: Commit) -> Result<Answer> {
        let Commit { session: id, transaction, sends, acknowledged, .. } = commit;
        let session = self.sessions.get_mut(&id).ok_or_else(|| gone("session"))?;
        if session.last_transaction >= Some(transaction) {
            self.settle(&acknowledged, &backend::Outcome::Retry, true);
            return Err(illegal_state("the transaction has ended already"));
        }
        // The caller of the one before may have stopped waiting for it.
        let (ended, committing) = oneshot::channel::<()>();
        let earlier = session.committing.replace(committing);
        session.last_transaction = Some(transaction);
        let held: Vec<_> = acknowledged.iter().filter_map(|tag| self.held.remove(tag)).collect();
        *self.unfinished.entry(id).or_default() += 1;
        Ok(self.answer_later(async move |shared| {
            futures::future::OptionFuture::from(earlier).await;
            let envelopes: Vec<_> = sends.into_iter().map(|outgoing| outgoing.envelope).collect();
            let committed = shared.transact(id, transaction, &envelopes, held).await;
            shared.with(|state| state.finish_work_of(id));
            drop(ended);
            committed.map(|()| Reply::Done)
        }))
    }
}

/// Whatever became of a send, a transaction that was never committed has no effect.
fn as_rolled_back(error: Error) -> Error {
    match error.kind() {
        ErrorKind::OutcomeUnknown => {
            let description = format!("the transaction was rolled back: {error}");
            Error::new(ErrorKind::TransactionRolledBack, description)
        }
        _ => error,
    }
}

impl Shared {
    async fn control(&self, request: &impl serde::Serialize) -> Result<DeliveryState> {
        let coordinator = self.transactions.coordinator.get_or_try_init(async || {
            let target =
                Coordinator { capabilities: Some(Array(vec![TxnCapability::LocalTransactions])) };
            self.attach(|_| protocol::sender("coordinator".into(), target)).await.map(|(id, _)| id)
        });
        let mut payload = Vec::new();
        section(&mut payload, sections::VALUE, request)?;
        match self.transfer(*coordinator.await?, payload, false).await? {
            DeliveryState::Rejected(rejected) => Err(refusal_of(rejected.error.as_ref())),
            outcome => Ok(outcome),
        }
    }

    async fn declare(&self) -> Result<TransactionId> {
        match self.control(&Declare { global_id: None }).await? {
            DeliveryState::Declared(declared) => Ok(declared.txn_id),
            _ => Err(violation("it declared no transaction")),
        }
    }

    pub(super) async fn begin(&self) -> Result<TransactionId> {
        let spare = self.transactions.spare.lock().pop();
        match spare {
            Some(id) => Ok(id),
            None => self.declare().await,
        }
    }

    pub(super) fn keep_unused(&self, txn_id: TransactionId) {
        self.transactions.spare.lock().push(txn_id);
    }

    pub(super) async fn discharge(&self, txn_id: TransactionId, fails: bool) -> Result<()> {
        let request = Discharge { txn_id, fail: Some(fails) };
        let (discharged, next) = tokio::join!(self.control(&request), self.declare());
        self.transactions.spare.lock().extend(next);
        match discharged? {
            DeliveryState::Accepted(_) => Ok(()),
            _ => Err(violation("it neither committed nor refused a transaction")),
        }
    }

    /// Sends and acknowledges as one. If that fails, the messages go back as failed.
    pub(super) async fn transact(
        &self,
        session: SessionId,
        operation: OperationId,
        sends: &[Envelope],
        held: Vec<Held>,
    ) -> Result<()> {
        if sends.is_empty() && held.is_empty() {
            return Ok(());
        }
        let mut links: Vec<_> = held.iter().map(|one| one.link).collect();
        links.dedup();
        let txn_id = match self.prepare(session, operation, sends, &held).await {
            Ok(txn_id) => txn_id,
            Err(error) => {
                self.with(|state| held.iter().for_each(|one| state.return_failed(one, operation)));
                return self.until_settled(&links).await.and(Err(as_rolled_back(error)));
            }
        };
        let committed = self.discharge(txn_id, false).await;
        self.with(|state| {
            held.iter().for_each(|one| state.conclude(one, committed.is_ok()));
            if committed.is_err() {
                // The broker has put them back, ahead of what was fetched.
                links.iter().for_each(|id| state.recall(*id));
            }
        });
        committed
    }

    /// The acknowledgements come last, since only until then can they be taken back in order.
    async fn prepare(
        &self,
        session: SessionId,
        operation: OperationId,
        sends: &[Envelope],
        held: &[Held],
    ) -> Result<TransactionId> {
        let txn_id = self.begin().await?;
        let prepared =
            self.send_all(session, operation, sends, Some(&txn_id)).await.and_then(|()| {
                self.with(|state| {
                    if !held.iter().all(|one| state.is_ours(one)) {
                        return Err(orphaned());
                    }
                    let accepted = TransactionalState {
                        txn_id: txn_id.clone(),
                        outcome: Some(Outcome::Accepted(Accepted {})),
                    };
                    state.endpoint.settle(
                        held.iter().map(|one| one.delivery).collect(),
                        &DeliveryState::TransactionalState(accepted),
                    );
                    Ok(())
                })
            });
        match prepared {
            Ok(()) => Ok(txn_id),
            Err(error) => {
                drop(self.discharge(txn_id, true).await);
                Err(error)
            }
        }
    }

    /// An empty commit, which Artemis answers once all that came before it is on disk. Callers
    /// that come during one share the next.
    pub(super) async fn barrier(&self) -> Result<()> {
        let needed = self.with(|state| state.settlements);
        let mut covered = self.transactions.covered.lock().await;
        if *covered < needed {
            let txn_id = self.begin().await?;
            let covering = self.with(|state| state.settlements);
            self.discharge(txn_id, false).await?;
            self.with(|state| state.unconfirmed.confirm(covering));
            *covered = covering;
        }
        Ok(())
    }
}
