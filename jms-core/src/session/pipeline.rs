//! One producer's unconfirmed sends: it bounds them, and completes them in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::shared::SessionCore;
use crate::seam::{Answer, OperationId, Reply, Responder};
use crate::{Error, Result};

/// Who waits for a command, which decides what closing the session does to it.
#[derive(Clone, Copy)]
pub(crate) enum Waiter {
    /// A call that is still under way. Close ends its wait for room.
    Caller(OperationId),
    /// The call has returned, so close sees the send through.
    Completion,
    /// The same, but it has no completion, so its failure is reported by the producer's next call.
    Nobody,
}

#[derive(Default)]
pub(crate) struct Pipeline {
    /// Zero only when nothing is unconfirmed, which lets the usual send take no lock.
    bytes: AtomicUsize,
    queue: Mutex<Queue>,
    advanced: Notify,
    /// The first failure whose completion was dropped.
    failure: Mutex<Option<Error>>,
    /// Whether that may be of a send that went ahead of its confirmation.
    has_late_refusal: AtomicBool,
}

#[derive(Default)]
struct Queue {
    completed: u64,
    unconfirmed: VecDeque<Unconfirmed>,
}

struct Unconfirmed {
    bytes: usize,
    waiter: Waiter,
    responder: Option<Responder>,
    /// Set when the reply has come ahead of an earlier send's.
    reply: Option<Result<Reply>>,
}

impl Queue {
    fn submitted(&self) -> u64 {
        self.completed + self.unconfirmed.len() as u64
    }
}

impl Pipeline {
    pub(crate) fn has_room(&self, window: usize) -> bool {
        self.bytes.load(Ordering::Acquire) < window
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.has_room(1)
    }

    pub(crate) async fn wait_for_room(&self, window: usize) {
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

    /// Follows a command's answer. `bytes` is at least 1.
    #[inline(always)]
    pub(crate) fn submit(self: &Arc<Self>, answer: Answer, bytes: usize, waiter: Waiter) -> Answer {
        match &answer {
            Answer::Now(Err(_)) => answer,
            Answer::Now(Ok(_)) if self.is_idle() => answer,
            _ => self.follow(answer, bytes, waiter),
        }
    }

    fn follow(self: &Arc<Self>, answer: Answer, bytes: usize, waiter: Waiter) -> Answer {
        let (responder, pending) =
            (!matches!(waiter, Waiter::Nobody)).then(Responder::pair).unzip();
        let place = {
            let mut queue = self.queue.lock();
            self.bytes.fetch_add(bytes, Ordering::AcqRel);
            queue.unconfirmed.push_back(Unconfirmed { bytes, waiter, responder, reply: None });
            queue.submitted() - 1
        };
        let pipeline = self.clone();
        answer
            .on_reply(move |reply| pipeline.resolve(place, reply.map_err(Error::into_unconfirmed)));
        pending.map_or(Answer::Now(Ok(Reply::Done)), Answer::Later)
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
            match (send.responder, reply) {
                (Some(responder), reply) => responder.respond(reply),
                (None, Err(refusal)) => self.note_late_refusal(refusal),
                (None, Ok(_)) => {}
            }
            queue.completed += 1;
            self.bytes.fetch_sub(send.bytes, Ordering::AcqRel);
        }
        drop(queue);
        self.advanced.notify_waiters();
    }

    pub(crate) async fn flush(&self) -> Result<()> {
        let submitted = self.queue.lock().submitted();
        self.wait_until(|| self.queue.lock().completed >= submitted).await;
        self.take_failure().map_or(Ok(()), Err)
    }

    /// Ends the calls that wait for room, and waits for the rest.
    pub(crate) async fn drain(&self, session: &SessionCore) {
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

    pub(crate) fn note_failure(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
    }

    fn note_late_refusal(&self, cause: Error) {
        let description = format!("an earlier non-persistent send has failed: {cause}");
        let error = Error::new(cause.kind(), description).with_retryable(cause.is_retryable());
        self.note_failure(error.with_source(cause));
        self.has_late_refusal.store(true, Ordering::Release);
    }

    pub(crate) fn take_late_refusal(&self) -> Option<Error> {
        let has_one = self.has_late_refusal.load(Ordering::Acquire)
            && self.has_late_refusal.swap(false, Ordering::AcqRel);
        has_one.then(|| self.take_failure()).flatten()
    }

    pub(crate) fn take_failure(&self) -> Option<Error> {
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
