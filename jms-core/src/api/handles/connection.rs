//! A connection as its owners hold it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use async_trait::async_trait;

use super::admin::AdminHandle;
use super::session::SessionHandle;
use crate::runtime::time_of;
use crate::session::connection::ConnectionCore;
use crate::session::lifecycle::illegal_state;
use crate::session::shared::{SessionCore, is_inside_listener_of};
use crate::{AckMode, Admin, Capability, Connection, Events, Metadata, Result, Session};

pub(super) struct ConnectionHandle(pub(super) Arc<ConnectionCore>);

impl ConnectionHandle {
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
        self.0.transport.is_in_process()
    }

    fn now(&self) -> SystemTime {
        time_of(self.0.transport.wall_clock()).unwrap_or_else(SystemTime::now)
    }

    fn events(&self) -> Events {
        self.0.events.subscribe()
    }

    fn admin(&self) -> Box<dyn Admin> {
        Box::new(AdminHandle(self.0.clone()))
    }
}

opaque_debug!(ConnectionHandle);
