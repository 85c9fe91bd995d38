//! Messages that are lent to clients of the API, each until it is settled or its time runs out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jms_core::{Delivery, Destination, Result, Session};
use jms_net::admission::{Account, Right};
use jms_net::listener::{Charge, Tasks};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::problem::{Answer, Problem};

const MOST_LEASES: usize = 10_000;

pub(crate) enum Settlement {
    Acknowledge,
    Release,
    Fail(String),
    DeadLetter(String),
    Extend(Duration),
}

type Order = (Settlement, oneshot::Sender<Result<()>>);

#[derive(Clone)]
struct Lease {
    user: Option<String>,
    queue: Destination,
    orders: mpsc::Sender<Order>,
}

/// A message, and all that is kept for it.
pub(crate) struct Loan {
    pub(crate) delivery: Delivery,
    pub(crate) session: Box<dyn Session>,
    pub(crate) _room: (OwnedSemaphorePermit, Charge),
}

pub(crate) struct Leases {
    open: Arc<Mutex<HashMap<String, Lease>>>,
    room: Arc<Semaphore>,
}

impl Default for Leases {
    fn default() -> Self {
        Self { open: Arc::default(), room: Arc::new(Semaphore::new(MOST_LEASES)) }
    }
}

impl Leases {
    pub(crate) fn reserve(&self) -> Answer<OwnedSemaphorePermit> {
        self.room
            .clone()
            .try_acquire_owned()
            .map_err(|_| Problem::busy("too many messages are lent"))
    }

    pub(crate) fn lend(
        &self,
        id: String,
        account: &Account,
        queue: Destination,
        loan: Loan,
        length: Duration,
        tasks: &Tasks,
    ) {
        let ((orders, mut inbox), open, stopping) =
            (mpsc::channel::<Order>(1), self.open.clone(), tasks.stopping.clone());
        let lease = Lease { user: account.user().map(Into::into), queue: queue.clone(), orders };
        open.lock().insert(id.clone(), lease);
        let account = account.clone();
        tasks.spawn(async move {
            let (Loan { delivery, session, _room }, mut until) = (loan, Instant::now() + length);
            let (settlement, asker) = loop {
                tokio::select! {
                    biased;
                    Some((settlement, asker)) = inbox.recv() => match settlement {
                        Settlement::Extend(length) => {
                            until = Instant::now() + length;
                            drop(asker.send(Ok(())));
                        }
                        settlement => break (Some(settlement), Some(asker)),
                    },
                    () = sleep_until(until) => break (Some(Settlement::Fail("its lease ran out".into())), None),
                    () = stopping.cancelled() => break (None, None),
                    _ = account.revoked_from(&queue) => break (None, None),
                }
            };
            open.lock().remove(&id);
            let settled = match settlement {
                Some(Settlement::Acknowledge) => delivery.ack().await,
                Some(Settlement::Release) => delivery.release().await,
                Some(Settlement::Fail(error)) => delivery.fail(error).await,
                Some(Settlement::DeadLetter(reason)) => {
                    let action = format!("dead-letter {} of {queue}", delivery.message_id());
                    let outcome = delivery.dead_letter(reason).await;
                    account.audit(&action, outcome.as_ref().map(|()| "done"));
                    outcome
                }
                Some(Settlement::Extend(_)) | None => delivery.retry().await,
            };
            let closed = session.close().await;
            drop(asker.map(|asker| asker.send(settled.and(closed))));
        });
    }

    pub(crate) async fn settle(
        &self,
        id: &str,
        account: &Account,
        settlement: Settlement,
    ) -> Answer<()> {
        let gone = || {
            Problem::not_found(
                "there is no such lease; it was settled, or it has run out and the message comes again",
            )
        };
        let lease = self
            .open
            .lock()
            .get(id)
            .filter(|one| one.user.as_deref() == account.user())
            .cloned()
            .ok_or_else(gone)?;
        account.permit(Right::Receive, &lease.queue)?;
        let (asker, answer) = oneshot::channel();
        lease.orders.send((settlement, asker)).await.map_err(|_| gone())?;
        Ok(answer.await.map_err(|_| gone())??)
    }
}
