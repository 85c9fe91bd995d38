//! The three traits of the seam.

use std::sync::{Arc, Mutex, PoisonError};

use jms_core::backend::Reply;
use jms_core::backend::{
    Answer, Backend, Command, EventSink, Hello, Provider, ProviderUrl, Transport,
};
use jms_core::{Capability, Error, ErrorKind, Metadata, Policies, Result, async_trait};

use super::broker::{Broker, LinkId};

pub(super) const OFFERED: [Capability; 9] = [
    Capability::Transactions,
    Capability::QueueSelectors,
    Capability::TopicSelectors,
    Capability::NoLocal,
    Capability::Wildcards,
    Capability::TemporaryDestinations,
    Capability::Browsing,
    Capability::Priority,
    Capability::Forwarding,
];

/// Opens `tiny://`: a new broker in memory, with no bounds.
pub(super) struct TinyProvider;

#[async_trait]
impl Provider for TinyProvider {
    fn schemes(&self) -> &[&str] {
        &["tiny"]
    }

    async fn open(&self, mut url: ProviderUrl, policies: Policies) -> Result<Arc<dyn Backend>> {
        let max_deliveries = url.take_count("max-deliveries")?.unwrap_or(10);
        url.finish()?;
        if policies != Policies::new() {
            return Err(Error::new(ErrorKind::Unsupported, "tiny has no policies; give none"));
        }
        Ok(Arc::new(TinyBackend(Arc::new(Mutex::new(Broker::new(max_deliveries))))))
    }
}

#[derive(Clone)]
struct TinyBackend(Arc<Mutex<Broker>>);

impl TinyBackend {
    fn with<T>(&self, work: impl FnOnce(&mut Broker) -> T) -> T {
        let mut broker = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (outcome, woken) = (work(&mut broker), std::mem::take(&mut broker.woken));
        // A responder can call back into a link.
        drop(broker);
        woken.into_iter().for_each(|take| take.respond(Ok(Reply::AskAgain)));
        outcome
    }
}

#[async_trait]
impl Backend for TinyBackend {
    async fn connect(&self, hello: Hello, _: EventSink) -> Result<(Arc<dyn Transport>, Metadata)> {
        let id = self.with(|broker| broker.connect(hello.client_id))?;
        let link = TinyTransport { backend: self.clone(), id };
        Ok((Arc::new(link), Metadata::new("tiny", "1", OFFERED.into())))
    }
}

struct TinyTransport {
    backend: TinyBackend,
    id: LinkId,
}

impl Transport for TinyTransport {
    fn call(&self, command: Command) -> Answer {
        let answer = self.backend.with(|broker| broker.carry_out(self.id, command));
        answer.unwrap_or_else(|refusal| Answer::Now(Err(refusal)))
    }

    fn is_in_process(&self) -> bool {
        true
    }
}
