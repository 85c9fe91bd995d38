//! The embedded provider of `jms-api`: a broker inside this process.
//!
//! | URL | Messages are | Shared with |
//! |---|---|---|
//! | `file:PATH` | journalled in that directory | whoever opens it, on Unix also in this user's other processes |
//! | `mem://NAME` | in memory, until the process ends | whoever names it in this process |
//! | `mem://` | in memory, until the factory and its connections end | nobody |

mod brokers;
#[cfg(not(unix))]
mod exclusive;
mod location;
mod opening;
mod paused;
#[cfg(unix)]
mod sharing;

use std::sync::Arc;

use jms_core::backend::{Backend, EventSink, Hello, Provider, ProviderUrl, Transport};
use jms_core::{Error, ErrorKind, Metadata, Policies, Result, async_trait};
use jms_engine::{Broker, Settings};
use parking_lot::Mutex;

#[cfg(not(unix))]
use self::exclusive::open as open_directory;
use self::location::Location;
pub use self::location::{directory_of, file_url};
use self::opening::Opening;
#[cfg(unix)]
use self::sharing::open as open_directory;

/// Opens `mem:` and `file:` URLs.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MemProvider;

impl MemProvider {
    /// The provider. It has no settings of its own.
    pub fn new() -> Self {
        Self
    }
}

#[async_trait]
impl Provider for MemProvider {
    fn schemes(&self) -> &[&str] {
        &["file", "mem"]
    }

    async fn open(&self, mut url: ProviderUrl, policies: Policies) -> Result<Arc<dyn Backend>> {
        let location = Location::of(&url)?;
        let is_durable = matches!(location, Location::Directory(_));
        let mut settings = Settings::take_from(&mut url, policies, is_durable)?;
        let given = settings.store.take();
        let broker = match location {
            Location::Private => {
                url.finish().map(|()| Broker::in_memory(given.unwrap_or_default()))
            }
            Location::Named(name) => url.finish().and_then(|()| brokers::named(name, given)),
            Location::Directory(path) => {
                let opening = Opening::take_from(&mut url, path, settings)?;
                url.finish()?;
                opening.check_exists()?;
                let opened = paused::open(open_directory(opening)).await?;
                if let Some(given) = given {
                    opening::configure(&*opened, given).await?;
                }
                return Ok(opened);
            }
        };
        Ok(Arc::new(InMemory(Mutex::new(Some(broker?)))))
    }
}

fn metadata(is_durable: bool) -> Metadata {
    let offered = jms_engine::capabilities(is_durable);
    Metadata::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"), offered)
}

fn factory_closed() -> Error {
    Error::new(ErrorKind::IllegalState, "the connection factory is closed; open a new one")
}

struct InMemory(Mutex<Option<Arc<Broker>>>);

#[async_trait]
impl Backend for InMemory {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let broker = self.0.lock().clone().ok_or_else(factory_closed)?;
        Ok((broker.connect(hello, events)?, metadata(false)))
    }

    async fn close(&self) -> Result<()> {
        self.0.lock().take();
        Ok(())
    }
}
