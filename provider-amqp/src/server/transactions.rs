//! Local transactions. The provider takes a commit whole, so they are collected here.

use fe2o3_amqp_types::messaging::{Accepted, DeliveryState, Outcome as Verdict};
use fe2o3_amqp_types::transaction::{
    Declare, Declared, Discharge, TransactionId, TransactionalState,
};
use jms_core::backend::{Command, Commit, OperationId, Outcome, SessionId};
use jms_core::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use super::addresses::unsupported;
use super::connection::Connection;
use super::producing::{Order, Receipt};
use crate::mapping;
use crate::protocol::{Held, LinkId, MOST_SESSIONS};

#[derive(Default)]
pub(super) struct Transactions {
    open: FxHashMap<TransactionId, Transaction>,
    bytes: usize,
}

struct Transaction {
    coordinator: LinkId,
    orders: Vec<Order>,
    bytes: usize,
    acknowledged: Vec<(SessionId, LinkId, Held)>,
    /// Why it can only roll back.
    failure: Option<Error>,
}

impl Transactions {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    fn take(&mut self, id: &TransactionId) -> Option<Transaction> {
        self.open.remove(id).inspect(|transaction| self.bytes -= transaction.bytes)
    }

    /// False if there is no such transaction.
    pub(super) fn acknowledge(
        &mut self,
        id: &TransactionId,
        session: SessionId,
        held: &[(LinkId, Held)],
    ) -> bool {
        let all = held.iter().map(|(link, one)| (session, *link, *one));
        self.open.get_mut(id).map(|transaction| transaction.acknowledged.extend(all)).is_some()
    }
}

fn unknown() -> Error {
    Error::new(ErrorKind::IllegalState, "there is no such transaction")
        .with_code("amqp:transaction:unknown-id")
}

impl Connection<'_> {
    pub(super) fn on_control(
        &mut self,
        session: SessionId,
        receipt: Receipt,
        payload: &[u8],
    ) -> Result<()> {
        let request = mapping::value_of(payload).unwrap_or_default();
        let refusal = if let Ok(Discharge { txn_id, fail }) = serde_amqp::from_slice(request) {
            match self.transactions.take(&txn_id) {
                Some(transaction) if fail == Some(true) => {
                    self.roll_back(transaction)?;
                    self.tell(receipt, &Accepted {}.into());
                    return Ok(());
                }
                Some(transaction) => return self.commit(session, receipt, transaction),
                None => unknown(),
            }
        } else if !matches!(serde_amqp::from_slice(request), Ok(Declare { global_id: None })) {
            unsupported("only local transactions can be declared and discharged here")
        } else if self.transactions.open.len() >= 2 * usize::from(MOST_SESSIONS) {
            Error::new(
                ErrorKind::ResourceAllocation,
                "the connection has too many transactions; discharge some",
            )
        } else {
            let txn_id = TransactionId::from(self.next_number().to_be_bytes().to_vec());
            let (orders, bytes, acknowledged, failure) = Default::default();
            let transaction =
                Transaction { coordinator: receipt.link, orders, bytes, acknowledged, failure };
            self.transactions.open.insert(txn_id.clone(), transaction);
            self.tell(receipt, &DeliveryState::Declared(Declared { txn_id }));
            return Ok(());
        };
        self.reject(receipt, &refusal);
        Ok(())
    }

    /// After one refusal the transaction cannot commit, since few clients wait for its sends' outcomes.
    pub(super) fn add_to_transaction(
        &mut self,
        txn_id: TransactionId,
        receipt: Receipt,
        order: Result<Order>,
    ) {
        let (limit, all) = (self.core.limits.max_transaction_bytes, &mut self.transactions);
        let Some(transaction) = all.open.get_mut(&txn_id) else {
            return self.reject(receipt, &unknown());
        };
        let added = order.and_then(|order| {
            transaction.failure.clone().map_or(Ok(()), Err)?;
            let bytes = match &order {
                Order::Send(outgoing) => outgoing.envelope.footprint(),
                Order::Cancel(change) => change.footprint(),
            };
            if !transaction.orders.is_empty() && transaction.bytes + bytes > limit {
                let description = format!("the transaction would pass its limit of {limit} bytes; commit more often, or raise max-transaction-size");
                return Err(Error::new(ErrorKind::LimitExceeded, description));
            }
            transaction.orders.push(order);
            (transaction.bytes, all.bytes) = (transaction.bytes + bytes, all.bytes + bytes);
            Ok(())
        });
        let outcome = match added.map_err(|error| transaction.failure.get_or_insert(error).clone())
        {
            Ok(()) => Verdict::Accepted(Accepted {}),
            Err(error) => Verdict::Rejected(self.endpoint.rejection(&error)),
        };
        self.tell(
            receipt,
            &DeliveryState::TransactionalState(TransactionalState {
                txn_id,
                outcome: Some(outcome),
            }),
        );
    }

    fn commit(
        &mut self,
        own: SessionId,
        mut receipt: Receipt,
        mut transaction: Transaction,
    ) -> Result<()> {
        let session = transaction.acknowledged.first().map_or(own, |(session, ..)| *session);
        if transaction.acknowledged.iter().any(|(other, ..)| *other != session) {
            transaction.failure =
                Some(unsupported("a transaction can acknowledge the messages of one session only"));
        }
        if let Some(failure) = transaction.failure.take() {
            self.roll_back(transaction)?;
            self.reject(receipt, &failure.with_code("amqp:transaction:rollback"));
            return Ok(());
        }
        if transaction.orders.is_empty() && transaction.acknowledged.is_empty() {
            self.tell(receipt, &Accepted {}.into());
            return Ok(());
        }
        let mut commit = Commit::new(session, OperationId(self.next_number()));
        for order in transaction.orders {
            match order {
                Order::Send(outgoing) => commit.sends.push(outgoing),
                Order::Cancel(change) => commit.rescheduled.push(change),
            }
        }
        for (_, link, held) in transaction.acknowledged {
            commit.acknowledged.push(held.tag);
            self.let_go(link, held);
        }
        (receipt.bytes, receipt.is_commit) = (transaction.bytes, true);
        self.store(Command::Commit(Box::new(commit)), receipt)
    }

    fn roll_back(&mut self, transaction: Transaction) -> Result<()> {
        transaction.acknowledged.chunk_by(|one, next| one.0 == next.0).try_for_each(|run| {
            let held: Vec<_> = run.iter().map(|(_, link, held)| (*link, *held)).collect();
            self.settle(run[0].0, &held, Outcome::Retry, None)
        })
    }

    pub(super) fn roll_back_all_of(&mut self, coordinator: LinkId) -> Result<()> {
        let own = self.transactions.open.iter().filter(|(_, one)| one.coordinator == coordinator);
        for id in own.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.transactions
                .take(&id)
                .map_or(Ok(()), |transaction| self.roll_back(transaction))?;
        }
        Ok(())
    }
}
