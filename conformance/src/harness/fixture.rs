//! What a provider gives the suite.

use std::fmt;
use std::sync::Arc;

use jms_core::{
    Connection, ConnectionFactory, ConnectionOptions, Error, ErrorKind, Policies, Result,
    async_trait,
};

/// An optional method of a [`Fixture`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Hook {
    /// [`Fixture::restart`].
    Restart,
    /// [`Fixture::crash`].
    Crash,
    /// [`Fixture::cut`].
    Cut,
    /// [`Fixture::set_policies`].
    SetPolicies,
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Restart => "restart",
            Self::Crash => "crash",
            Self::Cut => "cut",
            Self::SetPolicies => "set_policies",
        })
    }
}

/// One case's access to a provider.
///
/// Cases run side by side, each on names of its own. Fixtures without [hooks](Self::hooks) can
/// therefore share a broker; one with hooks needs its own.
#[async_trait]
pub trait Fixture: Send {
    /// Opens a factory that sets no client id. The suite closes it before it asks for another,
    /// which it does after every hook but `cut`.
    async fn factory(&mut self) -> Result<Arc<dyn ConnectionFactory>>;

    /// The optional methods that this fixture implements.
    fn hooks(&self) -> Vec<Hook> {
        Vec::new()
    }

    /// Stops the provider in order, and starts it on the same data. Its connections and its
    /// factory are already closed.
    async fn restart(&mut self) -> Result<()> {
        Err(missing(Hook::Restart))
    }

    /// Stops the provider with no flush and no destructor, and starts it on what it left. Its
    /// connections are still open, and nothing that they do afterwards may reach the data.
    async fn crash(&mut self) -> Result<()> {
        Err(missing(Hook::Crash))
    }

    /// Breaks every open connection for good, and returns once the provider has noticed. The
    /// factory goes on working.
    async fn cut(&mut self) -> Result<()> {
        Err(missing(Hook::Cut))
    }

    /// Applies these policies from now on. Nothing has been sent yet, and the factory is closed.
    async fn set_policies(&mut self, policies: Policies) -> Result<()> {
        drop(policies);
        Err(missing(Hook::SetPolicies))
    }

    /// Returns once every confirmed send has reached its subscriptions. Only a provider that passes
    /// messages on after it has confirmed them needs this.
    async fn catch_up(&mut self) -> Result<()> {
        Ok(())
    }
}

fn missing(hook: Hook) -> Error {
    let description = format!("the fixture lists the hook `{hook}` but does not implement it");
    Error::new(ErrorKind::Unsupported, description)
}

/// A factory is a fixture with no hooks.
#[async_trait]
impl Fixture for Arc<dyn ConnectionFactory> {
    async fn factory(&mut self) -> Result<Arc<dyn ConnectionFactory>> {
        Ok(self.clone())
    }
}

/// A factory that outlives the case, since its owner closes it.
#[derive(Debug)]
pub(super) struct Lent(pub(super) Arc<dyn ConnectionFactory>);

#[async_trait]
impl ConnectionFactory for Lent {
    async fn create_connection_with(
        &self,
        options: ConnectionOptions,
    ) -> Result<Arc<dyn Connection>> {
        self.0.create_connection_with(options).await
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
