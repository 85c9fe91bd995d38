//! The hand-written wakers, under every interleaving of two threads. The source of the prefetch
//! buffer and of answers is compiled here with `loom`'s lock. A lost wake-up is a deadlock, which
//! `loom` reports.

#![allow(clippy::unwrap_used, clippy::panic, reason = "tests fail loudly")]
#![allow(
    dead_code,
    unreachable_pub,
    missing_debug_implementations,
    reason = "two files of a crate"
)]

macro_rules! opaque_debug {
    ($($name:ident),*) => {$(
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    )*};
}

#[path = "../src/seam/answer.rs"]
mod answer;
#[path = "../src/session/prefetch.rs"]
mod prefetch;

mod seam {
    pub(crate) use jms_core::backend::*;

    pub(crate) use crate::answer::{Answer, Responder};
}

mod sync {
    pub(crate) use loom::sync::MutexGuard;

    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }
}

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use jms_core::{
    Destination, Envelope, Error, ErrorKind, Headers, Message, MessageId, Priority, Result,
};
use loom::future::block_on;
use loom::thread;

use self::prefetch::{Caller, Demand, Polled, PrefetchBuffer};
use self::seam::*;

const ONE: Demand =
    Demand { messages: 1, wait: Wait::ForMessages, last_attempts: LastAttempts::Mixed };

/// Leaves every fetch and lease for the test to answer.
#[derive(Default)]
struct Provider(std::sync::Mutex<Calls>);

#[derive(Default)]
struct Calls {
    fetch: Option<Responder>,
    lease: Option<Responder>,
    acknowledged: Vec<u64>,
    /// The first unseen tag that each stop has named.
    stops: Vec<u64>,
}

impl Caller for Provider {
    fn id(&self) -> SessionId {
        SessionId(1)
    }

    fn call(&self, command: Command) -> Answer {
        let (responder, pending) = Responder::pair();
        let mut calls = self.0.lock().unwrap();
        // Dropped with no lock held, since that answers it.
        let _replaced = match command {
            Command::Fetch(fetch) => {
                calls.acknowledged.extend(fetch.acknowledged.iter().map(|tag| tag.0));
                calls.fetch.replace(responder)
            }
            Command::Lease { .. } => calls.lease.replace(responder),
            Command::Settle { tags, .. } => {
                calls.acknowledged.extend(tags.iter().map(|tag| tag.0));
                Some(responder)
            }
            Command::StopFetching { unseen_from, .. } => {
                calls.stops.push(unseen_from.0);
                Some(responder)
            }
            other => panic!("{other:?}"),
        };
        drop(calls);
        Answer::Later(pending)
    }
}

struct Rig(Arc<PrefetchBuffer<Provider>>);

impl Rig {
    /// A buffer that waits for the reply to its first fetch.
    fn asking() -> Self {
        let credit = Credit { messages: 100, bytes: u32::MAX };
        let rig = Self(PrefetchBuffer::new(Arc::default(), ConsumerId(1), credit));
        assert!(rig.0.poll(Waker::noop(), ONE).is_pending());
        rig
    }

    /// A buffer under a lease. The application has had the tags below 16, and it holds the rest.
    fn leased(end: u64) -> Self {
        let rig = Self::asking();
        rig.fetch().respond(fetched(0..end));
        (0..16).for_each(|tag| assert_eq!(rig.receive(), Some(tag)));
        assert!(rig.calls().lease.is_some());
        rig
    }

    fn calls(&self) -> std::sync::MutexGuard<'_, Calls> {
        self.0.session.0.lock().unwrap()
    }

    fn fetch(&self) -> Responder {
        self.calls().fetch.take().unwrap()
    }

    fn answer_lease(&self, reply: Reply) -> thread::JoinHandle<()> {
        let lease = self.calls().lease.take().unwrap();
        thread::spawn(|| lease.respond(Ok(reply)))
    }

    fn receive(&self) -> Option<u64> {
        tag_of(block_on(poll_fn(|cx| self.0.poll(cx.waker(), ONE))))
    }
}

fn tag_of(polled: Result<Polled>) -> Option<u64> {
    match polled.unwrap() {
        Polled::One { transfer, .. } => Some(transfer.tag.0),
        _ => None,
    }
}

fn fetched(tags: Range<u64>) -> Result<Reply> {
    let headers = Headers::new(MessageId::from_parts([0; 16], 1), Destination::queue("q")?, 0);
    let envelope = Envelope::new(headers, Message::empty());
    Ok(Reply::Fetched(tags.map(|tag| Transfer::new(envelope.clone(), Tag(tag), 1)).collect()))
}

#[test]
fn a_reply_wakes_whoever_awaits_it() {
    for is_dropped in [false, true] {
        loom::model(move || {
            let (responder, pending) = Responder::pair();
            thread::spawn(move || match is_dropped {
                true => drop(responder),
                false => responder.respond(Ok(Reply::Done)),
            });
            assert_eq!(
                block_on(Answer::Later(pending).inspect(|_| ()).into_future()).is_err(),
                is_dropped
            );
        });
    }
}

#[test]
fn fetched_messages_wake_the_receive() {
    loom::model(|| {
        let rig = Rig::asking();
        let fetch = rig.fetch();
        thread::spawn(|| fetch.respond(fetched(0..2)));
        assert_eq!([rig.receive(), rig.receive()], [Some(0), Some(1)]);
    });
}

#[test]
fn what_comes_for_a_cancelled_receive_goes_back() {
    loom::model(|| {
        let rig = Rig::asking();
        let fetch = rig.fetch();
        let provider = thread::spawn(|| fetch.respond(fetched(0..2)));
        rig.0.cancel();
        provider.join().unwrap();
        assert_eq!(rig.calls().stops, [0]);
        assert!(rig.0.poll(Waker::noop(), ONE).is_pending());
    });
}

#[test]
fn a_recall_returns_exactly_the_unseen_and_reports_every_acknowledgement() {
    loom::model(|| {
        let rig = Rig::leased(20);
        let provider = rig.answer_lease(Reply::Done);
        let is_kept = rig.0.acknowledge_later([Tag(15)]);
        let seen = match rig.0.poll(Waker::noop(), ONE) {
            std::task::Poll::Ready(polled) => tag_of(polled),
            std::task::Poll::Pending => None,
        };
        provider.join().unwrap();
        let calls = rig.calls();
        assert_eq!(calls.stops, [seen.map_or(16, |tag| tag + 1)]);
        assert_eq!(calls.acknowledged == [15], is_kept);
    });
}

#[test]
fn a_recall_lets_the_message_that_is_due_through() {
    loom::model(|| {
        let rig = Rig::leased(16);
        assert!(rig.0.poll(Waker::noop(), ONE).is_pending());
        let (fetch, provider) = (rig.fetch(), rig.answer_lease(Reply::Done));
        let answering = thread::spawn(|| fetch.respond(fetched(16..20)));
        assert_eq!(rig.receive(), Some(16));
        [provider, answering].into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(rig.calls().stops, [17]);
    });
}

#[test]
fn a_call_for_acknowledgements_keeps_the_buffer() {
    loom::model(|| {
        let rig = Rig::leased(20);
        assert!(rig.0.acknowledge_later([Tag(15)]));
        let provider = rig.answer_lease(Reply::AskAgain);
        assert_eq!(rig.receive(), Some(16));
        provider.join().unwrap();
        let calls = rig.calls();
        assert!(calls.acknowledged == [15] && calls.stops.is_empty() && calls.lease.is_some());
    });
}
