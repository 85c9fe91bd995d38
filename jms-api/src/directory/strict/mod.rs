//! Holding a factory to the destinations that a strict directory lists.
//!
//! The provider's guard is what every path goes through, a listener's sends and a server's clients included.
//! Making a producer or a browser never reaches it, so the session is wrapped too.

mod provider;
mod session;

use std::sync::Arc;

use jms_core::{Destination, Error, ErrorKind, Result};

pub(super) use self::provider::StrictProvider;
pub(super) use self::session::StrictFactory;
use super::destinations::Destinations;
use super::setting::{Origin, nearest, shown};

const DEAD_LETTERS_OF_TEMPORARIES: &str = "DLQ.temporary";

#[derive(Clone)]
pub(super) struct Listing {
    file: Origin,
    listed: Arc<Destinations>,
    /// Those that factories name.
    dead_letter_queues: Arc<[Destination]>,
}

impl Listing {
    pub(super) fn new(
        file: &Origin,
        listed: &Arc<Destinations>,
        dead_letter_queues: impl Iterator<Item = Destination>,
    ) -> Self {
        let all = dead_letter_queues.chain(Destination::queue(DEAD_LETTERS_OF_TEMPORARIES));
        Self { file: file.clone(), listed: listed.clone(), dead_letter_queues: all.collect() }
    }

    fn allows(&self, destination: &Destination) -> bool {
        destination.is_temporary()
            || self.listed.has(destination)
            || self.dead_letter_queues.contains(destination)
    }

    pub(super) fn check(&self, destination: &Destination) -> Result<()> {
        if self.allows(destination) {
            return Ok(());
        }
        let alternative = nearest(destination.name(), self.listed.names())
            .and_then(|name| Some((name, self.listed.resolve(name).ok()?)))
            .map(|(name, listed)| format!(", or look up {name}, which is {listed}"))
            .unwrap_or_default();
        let kind = if destination.is_queue() { "queue" } else { "topic" };
        let (file, name) = (&self.file, shown(destination.name()));
        Err(Error::new(
            ErrorKind::InvalidDestination,
            format!("{file} is strict, and does not list the {kind} {name}; add it{alternative}"),
        ))
    }
}

impl std::fmt::Debug for Listing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Listing({})", self.file)
    }
}
