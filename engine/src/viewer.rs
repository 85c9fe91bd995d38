//! Shows a store as it is at one instant. It takes no lock and writes nothing, so it keeps no
//! other process from the store.

use jms_core::{Envelope, Error, ErrorKind, Result};

use crate::broker::Replay;
use crate::disk::{Disk, FsDisk};
use crate::format::Record;
use crate::journal::view::{self, Rereader};
use crate::journal::{Location, with_snapshot};
use crate::{Engine, EngineAccess, Now};

/// Loads the messages that its engine asks for.
pub(crate) struct Viewer {
    disk: FsDisk,
    reader: Rereader,
}

impl Viewer {
    pub(crate) fn open(disk: FsDisk, now: Now) -> Result<(Self, Engine)> {
        let engine = with_snapshot(&disk, |snapshot| {
            let mut replay = Replay::new(now);
            view::replay(snapshot, &mut |location, payload| replay.apply(location, payload))?;
            replay.finish()
        })?;
        Ok((Self { disk, reader: Rereader::default() }, engine))
    }

    /// If an owner has since moved a message, the engine's connections are lost, and the next ones
    /// find the store as it is by then.
    pub(crate) fn work(&mut self, engine: &mut impl EngineAccess) {
        let Some(mut loading) = engine.step(Engine::begin_loading) else { return };
        let mut locations = loading.locations().into_iter().enumerate();
        let mut add = |(index, at)| loading.add(index, |seq| self.load(seq, at).ok_or(()));
        match locations.try_for_each(&mut add) {
            Ok(()) => engine.step(|engine| engine.end_loading(loading)),
            Err(()) => {
                let description =
                    format!("the store {} changed while it was read", self.disk.display_name());
                engine.step(|engine| {
                    engine.fail(&Error::new(ErrorKind::ConnectionLost, description))
                });
            }
        }
    }

    fn load(&mut self, seq: u64, location: Location) -> Option<Envelope> {
        let payload = self.reader.payload(&self.disk, location).ok()?;
        Record::read_envelope(&payload)
            .ok()
            .filter(|(found, _)| *found == seq)
            .map(|(_, envelope)| envelope)
    }
}
