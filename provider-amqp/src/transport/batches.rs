//! Persistent sends that Artemis stores once, though they are repeated after a break.
//!
//! Artemis knows a repeat only by a property of the message. On the application's messages, that
//! would make it drop every copy that another client sends on. So sends go in transactions, one at a
//! time for each destination, and the property goes on a *mark*: an extra message, to a topic that
//! nobody reads. If a commit has no answer, the next link commits the same mark alone. Artemis
//! refuses that exactly if the batch is stored.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use fe2o3_amqp_types::messaging::{Accepted, DeliveryState};
use fe2o3_amqp_types::transaction::TransactionId;
use futures::future::join_all;
use jms_core::backend::{OperationId, SessionId};
use jms_core::{Destination, Error, ErrorKind, Result};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::time::Instant;

use super::producing::judge;
use super::settling::Lettering;
use super::state::{LONGEST_WAIT, Shared, outcome_channel};
use crate::mapping;
use crate::protocol::{Confirm, Grouping, LinkId, Outbound, Ticket};

const MARKS: &str = "jms-api.marks";
/// What Artemis says of a transaction that has an id which it remembers.
const REPEAT: &str = "Duplicate message detected";
/// Far more than can be unconfirmed at one break.
const MOST_STORED: usize = 1 << 18;

type SendId = (SessionId, OperationId);

/// The sends that a connection's links have left unconfirmed.
#[derive(Default)]
pub(super) struct Doubts {
    last_mark: AtomicU64,
    /// The batches whose outcome the application may not have heard, by their marks.
    batches: Mutex<FxHashMap<u64, Vec<SendId>>>,
    /// Sends that are stored, and may yet be repeated.
    stored: Mutex<FxHashSet<SendId>>,
}

pub(super) struct Batches {
    doubts: Arc<Doubts>,
    /// The marks of earlier links. No batch begins before their fate is known.
    inherited: tokio::sync::Mutex<Vec<u64>>,
    are_marks_refused: AtomicBool,
}

impl Batches {
    pub(super) fn new(doubts: Arc<Doubts>) -> Self {
        let inherited = doubts.batches.lock().keys().copied().collect::<Vec<_>>().into();
        Self { doubts, inherited, are_marks_refused: AtomicBool::new(false) }
    }

    pub(super) fn are_possible(&self) -> bool {
        !self.are_marks_refused.load(Relaxed)
    }
}

fn is_repeat(error: &Error) -> bool {
    error.to_string().contains(REPEAT)
}

fn id_of(outbound: &Outbound) -> Option<SendId> {
    outbound.ticket.map(|ticket| (ticket.session, ticket.operation))
}

fn answer(confirm: Confirm, outcome: Result<()>) {
    confirm(outcome.map(|()| DeliveryState::Accepted(Accepted {})));
}

impl Shared {
    /// Runs for as long as sends on the link wait for a batch.
    pub(super) async fn send_batches(&self, link: LinkId, destination: &Destination) {
        while self
            .patiently_until(|state| state.endpoint.is_batch_due(link).then_some(()))
            .await
            .is_ok()
            && !self.with(|state| state.endpoint.end_batching_if_idle(link))
        {
            if let Err(error) = self.send_batch(link, destination).await {
                let failed = self.with(|state| state.endpoint.take_batch(link));
                failed
                    .into_iter()
                    .for_each(|outbound| answer(outbound.confirm, Err(error.clone())));
            }
        }
    }

    /// An error means that it could not begin.
    async fn send_batch(&self, link: LinkId, destination: &Destination) -> Result<()> {
        self.resolve_doubts().await?;
        let (doubts, txn_id) = (&self.batches.doubts, self.begin().await?);
        let (mut sends, mut outcomes, mut has_own_id) = (Vec::new(), Vec::new(), false);
        let repeats = self.with(|state| {
            let stored = doubts.stored.lock();
            let is_stored =
                |outbound: &Outbound| id_of(outbound).is_some_and(|id| stored.contains(&id));
            let (repeats, mut batch): (Vec<_>, Vec<_>) =
                state.endpoint.take_batch(link).into_iter().partition(is_stored);
            for outbound in &mut batch {
                let (confirm, outcome) = outcome_channel();
                has_own_id |= outbound.grouping == Grouping::Alone;
                sends.push((id_of(outbound), std::mem::replace(&mut outbound.confirm, confirm)));
                outcomes.push(async { judge(outcome.await, destination) });
            }
            state.endpoint.send_batch(link, batch, &txn_id);
            repeats
        });
        repeats.into_iter().for_each(|outbound| answer(outbound.confirm, Ok(())));
        if sends.is_empty() {
            self.keep_unused(txn_id);
            return Ok(());
        }

        let mark = doubts.last_mark.fetch_add(1, Relaxed);
        let (outcomes, is_marked) = tokio::join!(join_all(outcomes), self.send_mark(mark, &txn_id));
        let (mut taken, mut refusal) = (Vec::new(), None);
        for ((id, confirm), outcome) in sends.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => taken.push((id, confirm)),
                Err(error) => answer(confirm, Err(refusal.insert(error).clone())),
            }
        }
        if is_marked && !taken.is_empty() {
            doubts.batches.lock().insert(mark, taken.iter().filter_map(|(id, _)| *id).collect());
        }
        let committed = match self.discharge(txn_id, taken.is_empty()).await {
            Err(error) if has_own_id && is_repeat(&error) => Ok(()),
            // A refusal can doom the transaction, and says better why.
            Err(error) if error.kind() != ErrorKind::ConnectionLost => {
                Err(refusal.unwrap_or(error))
            }
            committed => committed,
        };
        taken.into_iter().for_each(|(_, confirm)| answer(confirm, committed.clone()));
        // An answer that comes as the link breaks is not heard.
        if self.with(|state| state.endpoint.failure.is_none()) {
            doubts.batches.lock().remove(&mark);
        }
        Ok(())
    }

    /// Gives whether the transaction has the mark.
    async fn send_mark(&self, mark: u64, txn_id: &TransactionId) -> bool {
        let sent = async {
            let (topic, (confirm, outcome)) = (Destination::topic(MARKS)?, outcome_channel());
            let (session, operation) = (SessionId(u64::MAX), Lettering::OPERATION);
            let outbound = Outbound {
                transaction: Some(txn_id.clone()),
                ticket: Some(Ticket {
                    session,
                    operation,
                    deadline: Instant::now() + LONGEST_WAIT,
                }),
                ..Outbound::new(
                    mapping::mark(&format!("{}-{mark}", self.identity.prefix))?,
                    confirm,
                )
            };
            self.with(|state| {
                state.sender_for(&topic).map(|id| state.endpoint.send(id, outbound))
            })?;
            judge(outcome.await, &topic)
        };
        let Err(error) = sent.await else { return true };
        let is_passing = matches!(
            error.kind(),
            ErrorKind::ConnectionLost | ErrorKind::ResourceAllocation | ErrorKind::OutcomeUnknown
        );
        if !is_passing && !self.batches.are_marks_refused.swap(true, Relaxed) {
            tracing::warn!(%error, "the broker refuses sends to the topic {MARKS}, so a send that is repeated after a break may arrive twice");
        }
        false
    }

    async fn resolve_doubts(&self) -> Result<()> {
        let (doubts, mut inherited) = (&self.batches.doubts, self.batches.inherited.lock().await);
        while let Some(&mark) = inherited.last() {
            let txn_id = self.begin().await?;
            self.send_mark(mark, &txn_id).await;
            self.with(|state| state.endpoint.check_open())?;
            // This commit can store the mark, which then proves nothing. So there is no second try.
            let sends = doubts.batches.lock().remove(&mark).unwrap_or_default();
            inherited.pop();
            if self.discharge(txn_id, false).await.is_err_and(|error| is_repeat(&error)) {
                let mut stored = doubts.stored.lock();
                if stored.len() > MOST_STORED {
                    stored.clear();
                }
                stored.extend(sends);
            }
        }
        Ok(())
    }
}
