//! In-process links that can be broken like a socket.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use jms_core::backend::{Answer, Backend, Command, EventSink, Hello, Responder, Transport};
use jms_core::{ConnectionEvent, Error, ErrorKind, Metadata, Result, async_trait};
use parking_lot::Mutex;

pub(super) struct Cuttable {
    inner: Arc<dyn Backend>,
    links: Mutex<Vec<Weak<CuttableTransport>>>,
}

impl Cuttable {
    pub(super) fn new(inner: Arc<dyn Backend>) -> Self {
        Self { inner, links: Mutex::default() }
    }
}

#[async_trait]
impl Backend for Cuttable {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let (inner, metadata) = self.inner.connect(hello, events.clone()).await?;
        let link = Arc::new(CuttableTransport { inner, events, calls: Arc::default() });
        self.links.lock().push(Arc::downgrade(&link));
        Ok((link, metadata))
    }

    async fn close(&self) -> Result<()> {
        self.inner.close().await
    }
}

#[async_trait]
impl super::Cut for Cuttable {
    async fn cut(&self) -> Result<()> {
        let links: Vec<_> = self.links.lock().drain(..).filter_map(|link| link.upgrade()).collect();
        // All are broken before any is closed, so that none is handed what another gives back.
        links.iter().for_each(|link| link.sever());
        for link in links {
            // It fails only if the link was closed already.
            let _ = link.inner.call(Command::Close).await;
        }
        Ok(())
    }
}

struct CuttableTransport {
    inner: Arc<dyn Transport>,
    events: EventSink,
    calls: Arc<Mutex<Calls>>,
}

#[derive(Default)]
struct Calls {
    is_cut: bool,
    next_id: u64,
    waiting: HashMap<u64, Responder>,
}

fn lost() -> Error {
    Error::new(ErrorKind::ConnectionLost, "the connection was cut")
}

impl CuttableTransport {
    fn sever(&self) {
        let cut = Calls { is_cut: true, ..Calls::default() };
        let before = std::mem::replace(&mut *self.calls.lock(), cut);
        self.events.publish(ConnectionEvent::Lost(lost()));
        before.waiting.into_values().for_each(|responder| responder.respond(Err(lost())));
    }
}

impl Transport for CuttableTransport {
    fn call(&self, command: Command) -> Answer {
        if self.calls.lock().is_cut {
            return Answer::Now(Err(lost()));
        }
        let inner = match self.inner.call(command) {
            Answer::Later(inner) => inner,
            now => return now,
        };
        let (responder, pending) = Responder::pair();
        let mut calls = self.calls.lock();
        if !calls.is_cut {
            calls.next_id += 1;
            let id = calls.next_id;
            calls.waiting.insert(id, responder);
            drop(calls);
            let calls = self.calls.clone();
            inner.on_reply(move |reply| {
                let responder = calls.lock().waiting.remove(&id);
                responder.into_iter().for_each(|responder| responder.respond(reply.clone()));
            });
        }
        Answer::Later(pending)
    }

    fn is_in_process(&self) -> bool {
        self.inner.is_in_process()
    }
}
