//! A connection: starting, stopping and closing its sessions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use async_trait::async_trait;
use futures::future::join_all;

use super::admin::AdminHandle;
use super::handle::SessionHandle;
use super::lifecycle::{Children, Lifecycle, Phase, closed, illegal_state, released};
use super::listener::is_inside_listener_of;
use super::rules::Rules;
use super::shared::SessionCore;
use crate::backend::{Backend, Backups, Command, EventSink, Hello, Link};
use crate::{
    AckMode, Admin, Capability, Connection, ConnectionOptions, ErrorKind, Events, Limits, Metadata,
    Result, Session,
};

pub(super) struct ConnectionCore {
    pub(super) link: Arc<dyn Link>,
    pub(super) options: ConnectionOptions,
    pub(super) limits: Limits,
    pub(super) events: EventSink,
    pub(super) life: Lifecycle,
    pub(super) sessions: Children<SessionCore>,
    pub(super) backups: Option<Arc<dyn Backups>>,
    metadata: Metadata,
    started: AtomicBool,
    last_id: AtomicU64,
}

impl ConnectionCore {
    pub(super) fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub(super) fn is_started(&self) -> bool {
        self.started.load(Ordering::SeqCst)
    }

    pub(super) fn offers(&self, capability: Capability) -> bool {
        self.metadata.capabilities().has(capability)
    }

    pub(super) fn rules(&self) -> Rules<'_> {
        let has_client_id = self.options.client_id.is_some();
        Rules { limits: &self.limits, metadata: &self.metadata, has_client_id }
    }

    pub(super) fn require(&self, capability: Capability) -> Result<()> {
        self.rules().require(capability)
    }

    pub(super) fn check_open(&self) -> Result<()> {
        match self.life.phase() {
            Phase::Closed => Err(closed("connection")),
            Phase::Open | Phase::Closing => Ok(()),
        }
    }

    /// Makes every consumer look again at the phase and at whether it may deliver, and returns
    /// when no listener is running.
    async fn quiesce(&self) {
        let sessions = self.sessions.alive();
        sessions.iter().for_each(|session| session.interrupt_consumers());
        for session in sessions {
            session.wait_for_listener().await;
        }
    }

    pub(super) async fn close(&self) -> Result<()> {
        self.life.advance_to(Phase::Closing);
        self.quiesce().await;
        self.life.advance_to(Phase::Closed);
        let sessions = self.sessions.alive();
        let finished = join_all(sessions.iter().map(|session| session.finish_closing())).await;
        let link_closed = released(self.link.call(Command::Close).await);
        self.events.close();
        finished.into_iter().collect::<Result<()>>().and(link_closed)
    }
}

impl Drop for ConnectionCore {
    fn drop(&mut self) {
        self.link.call(Command::Close);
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

pub(super) struct ConnectionHandle(Arc<ConnectionCore>);

impl ConnectionHandle {
    pub(super) async fn open(backend: &dyn Backend, options: ConnectionOptions) -> Result<Self> {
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
        let hello = Hello { client_id, process, prefetch: options.prefetch, ..Hello::default() };
        let (link, metadata) = backend.connect(hello, events.clone()).await?;
        Ok(Self(Arc::new(ConnectionCore {
            link,
            options,
            limits,
            events,
            life: Lifecycle::default(),
            sessions: Children::default(),
            backups: backend.backups(),
            metadata,
            started: AtomicBool::new(false),
            last_id: AtomicU64::new(0),
        })))
    }

    fn check_not_in_listener(&self) -> Result<()> {
        if is_inside_listener_of(&self.0) {
            return Err(illegal_state(
                "a listener cannot stop or close its own connection, which would wait for it; call \
                 ListenerContext::request_close, or do it from another task",
            ));
        }
        Ok(())
    }
}

#[async_trait]
impl Connection for ConnectionHandle {
    async fn create_session(&self, mode: AckMode) -> Result<Box<dyn Session>> {
        self.0.check_open()?;
        if mode == AckMode::Transacted {
            self.0.require(Capability::Transactions)?;
        }
        Ok(Box::new(SessionHandle(SessionCore::open(&self.0, mode).await?)))
    }

    async fn start(&self) -> Result<()> {
        self.0.check_open()?;
        if !self.0.started.swap(true, Ordering::SeqCst) {
            self.0.sessions.alive().iter().for_each(|session| session.interrupt_consumers());
        }
        Ok(())
    }

    async fn stop(&self) -> Result<()> {
        self.0.check_open()?;
        self.check_not_in_listener()?;
        self.0.started.store(false, Ordering::SeqCst);
        self.0.quiesce().await;
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.check_not_in_listener()?;
        self.0.close().await
    }

    fn client_id(&self) -> Option<&str> {
        self.0.options.client_id.as_deref()
    }

    fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    fn is_in_process(&self) -> bool {
        self.0.link.is_in_process()
    }

    fn events(&self) -> Events {
        self.0.events.subscribe()
    }

    fn admin(&self) -> Box<dyn Admin> {
        Box::new(AdminHandle(self.0.clone()))
    }
}

opaque_debug!(ConnectionHandle);
