//! Fixtures over the embedded provider.

#![allow(dead_code, reason = "each test target uses a part")]

#[cfg(unix)]
mod attached;
mod cuttable;
mod directory;
pub(crate) mod peers;
mod served;
mod wire;

use std::sync::Arc;

use jms_conformance::{Fixture, Hook, Suite};
use jms_core::backend::{Backend, Provider, factory};
use jms_core::{
    ConnectionFactory, ConnectionOptions, Error, ErrorKind, Policies, Result, async_trait,
};
use jms_provider_mem::{MemProvider, file_url};
use tempfile::TempDir;

use self::cuttable::Cuttable;
use self::served::Served;
use self::wire::Wired;

pub(crate) const RULE_TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/conformance.md");

/// Where the provider keeps messages.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Store {
    Memory,
    Directory,
}

/// How the session layer reaches the provider.
#[derive(Clone, Copy)]
pub(crate) enum Reach {
    InProcess,
    OverWire,
    OverSoap,
    OverAmqp,
    /// As a process that finds the directory locked does.
    #[cfg(unix)]
    OverSocket,
}

/// A backend whose links can be broken.
#[async_trait]
trait Cut: Backend {
    async fn cut(&self) -> Result<()>;

    /// Lets go of the store, if closing the factory does not.
    async fn stop(&self) -> Result<()> {
        Ok(())
    }
}

type Wrap = Arc<dyn Fn(Arc<dyn Backend>) -> Arc<dyn Backend> + Send + Sync>;

pub(crate) fn suite(store: Store, reach: Reach) -> Suite {
    wrapped_suite(store, reach, |backend| backend)
}

/// The suite over whatever `wrap` makes of the embedded backend.
pub(crate) fn wrapped_suite(
    store: Store,
    reach: Reach,
    wrap: impl Fn(Arc<dyn Backend>) -> Arc<dyn Backend> + Send + Sync + 'static,
) -> Suite {
    let wrap: Wrap = Arc::new(wrap);
    Suite::new(move || {
        let wrap = wrap.clone();
        async move {
            let first = (store == Store::Directory).then(TempDir::new);
            let directories = first.transpose().map_err(storage)?.into_iter().collect();
            Ok(Embedded { reach, wrap, directories, policies: Policies::new(), backend: None })
        }
    })
}

fn storage(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Storage, error.to_string())
}

struct Embedded {
    reach: Reach,
    wrap: Wrap,
    /// The last is the store. Those before it are kept for the brokers that crashed on them.
    directories: Vec<TempDir>,
    policies: Policies,
    backend: Option<Arc<dyn Cut>>,
}

impl Embedded {
    async fn stop(&mut self) -> Result<()> {
        match self.backend.take() {
            Some(backend) => backend.stop().await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Fixture for Embedded {
    async fn factory(&mut self) -> Result<Arc<dyn ConnectionFactory>> {
        let url = self.directories.last().map_or("mem://".to_owned(), file_url);
        let opened = MemProvider::new().open(url.parse()?, self.policies.clone()).await?;
        let inner = (self.wrap)(opened);
        let backend: Arc<dyn Cut> = match self.reach {
            Reach::InProcess => Arc::new(Cuttable::new(inner)),
            Reach::OverWire => Arc::new(Wired::new(inner)),
            Reach::OverSoap => Arc::new(Served::new(inner, "soap").await?),
            Reach::OverAmqp => Arc::new(Served::new(inner, "amqp").await?),
            #[cfg(unix)]
            Reach::OverSocket => Arc::new(attached::Attached::new(inner, &url).await?),
        };
        self.backend = Some(backend.clone());
        Ok(factory(backend, ConnectionOptions::new()))
    }

    fn hooks(&self) -> Vec<Hook> {
        let stored =
            if self.directories.is_empty() { &[][..] } else { &[Hook::Restart, Hook::Crash] };
        [stored, &[Hook::Cut, Hook::SetPolicies]].concat()
    }

    /// Closing the factory has sealed the store. It moves, so that the next factory cannot join a
    /// broker that is still running, and finds the lock taken if one is.
    async fn restart(&mut self) -> Result<()> {
        self.stop().await?;
        if let Some(store) = self.directories.last() {
            let moved = TempDir::new().map_err(storage)?;
            directory::move_files(store.path(), moved.path()).map_err(storage)?;
            self.directories.push(moved);
        }
        Ok(())
    }

    async fn crash(&mut self) -> Result<()> {
        if let Some(live) = self.directories.last() {
            let copy = directory::snapshot(live.path()).map_err(storage)?;
            self.directories.push(copy);
        }
        self.stop().await
    }

    async fn cut(&mut self) -> Result<()> {
        if let Some(backend) = &self.backend {
            backend.cut().await?;
        }
        Ok(())
    }

    async fn set_policies(&mut self, policies: Policies) -> Result<()> {
        self.policies = policies;
        self.stop().await
    }
}
