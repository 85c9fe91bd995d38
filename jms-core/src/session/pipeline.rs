//! One producer's unconfirmed sends: it bounds them, and completes them in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::shared::SessionCore;
use crate::backend::{Answer, Command, OperationId, Reply, Responder};
use crate::{Error, Result};

/// Who waits for a command, which decides what closing the session does to it.
#[derive(Clone, Copy)]
pub(super) enum Waiter {
    /// A call that is still under way. Close ends its wait for room.
    Caller(OperationId),
    /// The call has returned, so close sees the send through.
    Completion,
}

#[derive(Default)]
pub(super) struct Pipeline {
    /// Zero only when nothing is unconfirmed, which lets the usual send take no lock.
    bytes: AtomicUsize,
    queue: Mutex<Queue>,
    advanced: Notify,
    /// The first failure whose completion was dropped.
    failure: Mutex<Option<Error>>,
}

#[derive(Default)]
struct Queue {
    completed: u64,
    unconfirmed: VecDeque<Unconfirmed>,
}

struct Unconfirmed {
    bytes: usize,
    waiter: Waiter,
    responder: Responder,
    /// Set when the reply has come ahead of an earlier send's.
    reply: Option<Result<Reply>>,
}

impl Queue {
    fn submitted(&self) -> u64 {
        self.completed + self.unconfirmed.len() as u64
    }
}

impl Pipeline {
    pub(super) fn has_room(&self, window: usize) -> bool {
        self.bytes.load(Ordering::Acquire) < window
    }

    pub(super) fn is_idle(&self) -> bool {
        self.has_room(1)
    }

    pub(super) async fn wait_for_room(&self, window: usize) {
        self.wait_until(|| self.has_room(window)).await;
    }

    async fn wait_until(&self, done: impl Fn() -> bool) {
        loop {
            let advanced = self.advanced.notified();
            if done() {
                return;
            }
            advanced.await;
        }
    }

    /// Calls the link. `bytes` is at least 1.
    pub(super) fn submit(
        self: &Arc<Self>,
        session: &SessionCore,
        command: Command,
        bytes: usize,
        waiter: Waiter,
    ) -> Answer {
        let answer = session.call(command);
        match &answer {
            Answer::Now(Err(_)) => return answer,
            Answer::Now(Ok(_)) if self.is_idle() => return answer,
            _ => {}
        }
        let (responder, pending) = Responder::pair();
        let place = {
            let mut queue = self.queue.lock();
            self.bytes.fetch_add(bytes, Ordering::AcqRel);
            queue.unconfirmed.push_back(Unconfirmed { bytes, waiter, responder, reply: None });
            queue.submitted() - 1
        };
        let pipeline = self.clone();
        answer
            .on_reply(move |reply| pipeline.resolve(place, reply.map_err(Error::into_unconfirmed)));
        Answer::Later(pending)
    }

    fn resolve(&self, place: u64, reply: Result<Reply>) {
        let mut queue = self.queue.lock();
        let index = (place - queue.completed) as usize;
        if let Some(send) = queue.unconfirmed.get_mut(index) {
            send.reply = Some(reply);
        }
        while let Some(reply) = queue.unconfirmed.front_mut().and_then(|send| send.reply.take())
            && let Some(send) = queue.unconfirmed.pop_front()
        {
            // Under the lock, which is what keeps the order. Only `note_failure` can run here.
            send.responder.respond(reply);
            queue.completed += 1;
            self.bytes.fetch_sub(send.bytes, Ordering::AcqRel);
        }
        drop(queue);
        self.advanced.notify_waiters();
    }

    pub(super) async fn flush(&self) -> Result<()> {
        let submitted = self.queue.lock().submitted();
        self.wait_until(|| self.queue.lock().completed >= submitted).await;
        self.take_failure().map_or(Ok(()), Err)
    }

    /// Ends the calls that wait for room, and waits for the rest.
    pub(super) async fn drain(&self, session: &SessionCore) {
        let (submitted, waiters): (_, Vec<_>) = {
            let queue = self.queue.lock();
            (queue.submitted(), queue.unconfirmed.iter().map(|send| send.waiter).collect())
        };
        for waiter in waiters {
            if let Waiter::Caller(operation) = waiter {
                session.withdraw(operation);
            }
        }
        self.wait_until(|| self.queue.lock().completed >= submitted).await;
    }

    pub(super) fn note_failure(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
    }

    pub(super) fn take_failure(&self) -> Option<Error> {
        self.failure.lock().take()
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if let Some(error) = self.failure.get_mut() {
            tracing::warn!(%error, "a send failed after its completion and its producer were dropped");
        }
    }
}
