//! A connection: starting, stopping and closing its sessions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures::future::join_all;

use super::lifecycle::{Children, Lifecycle, Phase, closed, released};
use super::rules::Rules;
use super::shared::SessionCore;
use crate::seam::{Backend, Backups, Command, EventSink, Hello, Transport};
use crate::{Capability, ConnectionOptions, ErrorKind, Limits, Metadata, Result};

pub(crate) struct ConnectionCore {
    pub(crate) transport: Arc<dyn Transport>,
    pub(crate) options: ConnectionOptions,
    pub(crate) limits: Limits,
    pub(crate) events: EventSink,
    pub(crate) life: Lifecycle,
    pub(crate) sessions: Children<SessionCore>,
    pub(crate) backups: Option<Arc<dyn Backups>>,
    pub(crate) metadata: Metadata,
    pub(crate) started: AtomicBool,
    last_id: AtomicU64,
}

impl ConnectionCore {
    pub(crate) async fn open(
        backend: &dyn Backend,
        options: ConnectionOptions,
    ) -> Result<Arc<Self>> {
        let limits = options.limits.clone().unwrap_or_default();
        limits.validate()?;
        if let Some(id) = &options.client_id {
            limits.check_name("client id", id, ErrorKind::InvalidClientId)?;
        }
        for (what, id) in [("app id", &options.app_id), ("user id", &options.user_id)] {
            if let Some(id) = id {
                limits.check_name(what, id, ErrorKind::InvalidConfiguration)?;
            }
        }
        let events = EventSink::default();
        let (client_id, process) = (options.client_id.clone(), Some(this_process(&options)));
        let (prefetch, is_unlisted) = (options.prefetch, options.is_unlisted);
        let hello = Hello { client_id, process, prefetch, is_unlisted, ..Hello::default() };
        let (transport, metadata) = backend.connect(hello, events.clone()).await?;
        Ok(Arc::new(Self {
            transport,
            options,
            limits,
            events,
            life: Lifecycle::default(),
            sessions: Children::default(),
            backups: backend.backups(),
            metadata,
            started: AtomicBool::new(false),
            last_id: AtomicU64::new(0),
        }))
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(crate) fn is_started(&self) -> bool {
        self.started.load(Ordering::SeqCst)
    }

    pub(crate) fn offers(&self, capability: Capability) -> bool {
        self.metadata.capabilities().has(capability)
    }

    pub(crate) fn rules(&self) -> Rules<'_> {
        let has_client_id = self.options.client_id.is_some();
        Rules { limits: &self.limits, metadata: &self.metadata, has_client_id }
    }

    pub(crate) fn require(&self, capability: Capability) -> Result<()> {
        self.rules().require(capability)
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        match self.life.phase() {
            Phase::Closed => Err(closed("connection")),
            Phase::Open | Phase::Closing => Ok(()),
        }
    }

    /// Makes every consumer look again at the phase and at whether it may deliver, and returns
    /// when no listener is running.
    pub(crate) async fn quiesce(&self) {
        let sessions = self.sessions.alive();
        sessions.iter().for_each(|session| session.interrupt_consumers());
        for session in sessions {
            session.wait_for_listener().await;
        }
    }

    pub(crate) async fn close(&self) -> Result<()> {
        self.life.advance_to(Phase::Closing);
        self.quiesce().await;
        self.life.advance_to(Phase::Closed);
        let sessions = self.sessions.alive();
        let finished = join_all(sessions.iter().map(|session| session.finish_closing())).await;
        let transport_closed = released(self.transport.call(Command::Close).await);
        self.events.close();
        finished.into_iter().collect::<Result<()>>().and(transport_closed)
    }
}

impl Drop for ConnectionCore {
    fn drop(&mut self) {
        self.transport.call(Command::Close);
        self.events.close();
    }
}

fn this_process(options: &ConnectionOptions) -> String {
    let program = options.app_id.clone().or_else(|| {
        let path = std::path::PathBuf::from(std::env::args_os().next()?);
        Some(path.file_name()?.to_string_lossy().into_owned())
    });
    format!("{} (pid {})", program.as_deref().unwrap_or("a program"), std::process::id())
}
