//! How a transport answers a command, at once or later.

use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::future::{Either, Ready, ready};

use super::Reply;
use crate::sync::Mutex;
use crate::{Error, ErrorKind, Result};

/// A transport's answer to a command. Await it for the reply; dropping it cancels nothing.
#[derive(Debug)]
pub enum Answer {
    /// The command is done.
    Now(Result<Reply>),
    /// The command is under way.
    Later(PendingReply),
}

impl Answer {
    /// Calls `then` with the reply: here if it is known, or else on the thread that responds.
    pub fn on_reply(self, then: impl FnOnce(Result<Reply>) + Send + 'static) {
        match self {
            Self::Now(reply) => then(reply),
            Self::Later(pending) => pending.on_reply(then),
        }
    }

    /// The same answer, whose reply `look` sees first.
    pub fn inspect(self, look: impl FnOnce(&Result<Reply>) + Send + 'static) -> Self {
        if let Self::Now(reply) = &self {
            look(reply);
            return self;
        }
        let (responder, pending) = Responder::pair();
        self.on_reply(|reply| {
            look(&reply);
            responder.respond(reply);
        });
        Self::Later(pending)
    }
}

impl IntoFuture for Answer {
    type Output = Result<Reply>;
    type IntoFuture = Either<Ready<Result<Reply>>, PendingReply>;

    fn into_future(self) -> Self::IntoFuture {
        match self {
            Self::Now(reply) => Either::Left(ready(reply)),
            Self::Later(pending) => Either::Right(pending),
        }
    }
}

enum Slot {
    Waiting(Option<Waker>),
    Callback(Box<dyn FnOnce(Result<Reply>) + Send>),
    Replied(Result<Reply>),
}

/// The backend's half of a later answer. Dropping it replies that the connection was lost.
pub struct Responder(Option<Arc<Mutex<Slot>>>);

/// The caller's half of a later answer.
pub struct PendingReply(Arc<Mutex<Slot>>);

impl Responder {
    /// Makes both halves.
    pub fn pair() -> (Self, PendingReply) {
        let slot = Arc::new(Mutex::new(Slot::Waiting(None)));
        (Self(Some(slot.clone())), PendingReply(slot))
    }

    /// Gives the reply. This can run the caller's code, so hold no lock.
    pub fn respond(mut self, reply: Result<Reply>) {
        if let Some(slot) = self.0.take() {
            fill(&slot, reply);
        }
    }
}

fn fill(slot: &Mutex<Slot>, reply: Result<Reply>) {
    let mut slot = slot.lock();
    match std::mem::replace(&mut *slot, Slot::Waiting(None)) {
        Slot::Callback(then) => {
            drop(slot);
            then(reply);
        }
        Slot::Waiting(waker) => {
            *slot = Slot::Replied(reply);
            drop(slot);
            if let Some(waker) = waker {
                waker.wake();
            }
        }
        replied @ Slot::Replied(_) => *slot = replied,
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if let Some(slot) = self.0.take() {
            let description = "the connection ended before the provider answered; connect again";
            fill(&slot, Err(Error::new(ErrorKind::ConnectionLost, description)));
        }
    }
}

impl PendingReply {
    /// Calls `then` with the reply: here if it is known, or else on the thread that responds.
    pub fn on_reply(self, then: impl FnOnce(Result<Reply>) + Send + 'static) {
        let mut slot = self.0.lock();
        match std::mem::replace(&mut *slot, Slot::Waiting(None)) {
            Slot::Replied(reply) => {
                drop(slot);
                then(reply);
            }
            _ => *slot = Slot::Callback(Box::new(then)),
        }
    }
}

impl Future for PendingReply {
    type Output = Result<Reply>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut slot = self.0.lock();
        match std::mem::replace(&mut *slot, Slot::Waiting(None)) {
            Slot::Replied(reply) => Poll::Ready(reply),
            _ => {
                *slot = Slot::Waiting(Some(cx.waker().clone()));
                Poll::Pending
            }
        }
    }
}

opaque_debug!(Responder, PendingReply);
