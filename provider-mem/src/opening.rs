//! How a URL asks for a directory to be opened.

use std::path::PathBuf;
use std::time::Duration;

use jms_core::backend::{Administer, Backend, Command, EventSink, Hello, ProviderUrl};
use jms_core::{Error, ErrorKind, Result, StoreSettings};
use jms_engine::Settings;

const OWNER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Opening {
    pub(crate) path: PathBuf,
    /// With no policies or bounds, so that a later recovery keeps whatever the store has by then.
    pub(crate) settings: Settings,
    /// How long another process that owns the store may be silent.
    #[cfg_attr(not(unix), expect(dead_code, reason = "no other process has the store"))]
    pub(crate) owner_timeout: Duration,
    pub(crate) is_read_only: bool,
}

impl Opening {
    pub(crate) fn take_from(
        url: &mut ProviderUrl,
        path: PathBuf,
        settings: Settings,
    ) -> Result<Self> {
        let owner_timeout = url.take_duration("owner-timeout")?.unwrap_or(OWNER_TIMEOUT);
        if owner_timeout.is_zero() {
            let description = "owner-timeout is 0, so no owner could answer in time; raise it";
            return Err(Error::new(ErrorKind::InvalidConfiguration, description));
        }
        let path = std::path::absolute(&path).unwrap_or(path);
        Ok(Self { path, settings, owner_timeout, is_read_only: url.is_read_only() })
    }

    /// A reader makes no store, and a mistyped path should not look like an empty one.
    pub(crate) fn check_exists(&self) -> Result<()> {
        if self.is_read_only && matches!(self.path.try_exists(), Ok(false)) {
            let description =
                format!("there is no store in {}; check the path", self.path.display());
            return Err(Error::new(ErrorKind::Storage, description));
        }
        Ok(())
    }
}

/// Replaces the store's settings, wherever its owner is.
pub(crate) async fn configure(backend: &dyn Backend, settings: StoreSettings) -> Result<()> {
    let (transport, _) = backend.connect(Hello::default(), EventSink::default()).await?;
    let set =
        transport.call(Command::Administer(Box::new(Administer::SetSettings(settings)))).await;
    transport.call(Command::Close).await.and(set).map(drop)
}
