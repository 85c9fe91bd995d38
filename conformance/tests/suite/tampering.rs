//! A backend with something between it and the session layer.

use std::sync::Arc;

use jms_core::backend::{Answer, Backend, Command, EventSink, Hello, Transport};
use jms_core::{Capabilities, Metadata, Result, async_trait};
use parking_lot::Mutex;

/// The honest end of one link.
pub(crate) struct Honest {
    link: Arc<dyn Transport>,
    pub(crate) hello: Hello,
    /// Room for a wrapper to hold a command back.
    pub(crate) withheld: Mutex<Option<Command>>,
}

impl Honest {
    pub(crate) fn call(&self, command: Command) -> Answer {
        self.link.call(command)
    }
}

type Intercept = Arc<dyn Fn(&Honest, Command) -> Answer + Send + Sync>;

/// Sends every command through `intercept`.
pub(crate) fn intercepted(
    inner: Arc<dyn Backend>,
    intercept: impl Fn(&Honest, Command) -> Answer + Send + Sync + 'static,
) -> Arc<dyn Backend> {
    Arc::new(Tampered { inner, intercept: Arc::new(intercept), declared: None })
}

/// Declares these capabilities and no others.
pub(crate) fn declaring(inner: Arc<dyn Backend>, declared: Capabilities) -> Arc<dyn Backend> {
    Arc::new(Tampered { inner, intercept: Arc::new(Honest::call), declared: Some(declared) })
}

struct Tampered {
    inner: Arc<dyn Backend>,
    intercept: Intercept,
    declared: Option<Capabilities>,
}

#[async_trait]
impl Backend for Tampered {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let (link, metadata) = self.inner.connect(hello.clone(), events).await?;
        let honest = Honest { link, hello, withheld: Mutex::default() };
        let metadata =
            Metadata::new("tampered", "1", self.declared.unwrap_or(metadata.capabilities()));
        Ok((Arc::new(TamperedTransport(honest, self.intercept.clone())), metadata))
    }

    async fn close(&self) -> Result<()> {
        self.inner.close().await
    }
}

struct TamperedTransport(Honest, Intercept);

impl Transport for TamperedTransport {
    fn call(&self, command: Command) -> Answer {
        self.1(&self.0, command)
    }
}
