//! Shows a store as it is at one instant. It takes no lock and writes nothing, so it keeps no
//! other process from the store.

use jms_core::{Envelope, Error, ErrorKind, Result};

use crate::broker::Replay;
use crate::disk::{Access, Disk, FsDisk};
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
        let mut engine = with_snapshot(&disk, |snapshot| {
            let mut replay = Replay::new(now);
            view::replay(snapshot, &mut |location, payload| replay.apply(location, payload))?;
            replay.finish()
        })?;
        let size = |name: String| disk.open(&name, Access::Read).and_then(|file| file.len()).ok();
        engine.disk_bytes = disk
            .list()
            .into_iter()
            .flatten()
            .filter(|name| name.ends_with(".journal") || name.ends_with(".retained"))
            .filter_map(size)
            .sum();
        Ok((Self { disk, reader: Rereader::default() }, engine))
    }

    /// If an owner has since moved a message, the engine's connections are lost, and the next ones
    /// find the store as it is by then.
    pub(crate) fn work(&mut self, engine: &mut impl EngineAccess) {
        if self.load_messages(engine).and_then(|()| self.read_past(engine)).is_none() {
            engine.step(|engine| engine.fail(&self.changed()));
        }
    }

    fn changed(&self) -> Error {
        let description =
            format!("the store {} changed while it was read", self.disk.display_name());
        Error::new(ErrorKind::ConnectionLost, description)
    }

    fn load_messages(&mut self, engine: &mut impl EngineAccess) -> Option<()> {
        let Some(mut loading) = engine.step(Engine::begin_loading) else { return Some(()) };
        for (index, at) in loading.locations().into_iter().enumerate() {
            loading.add(index, |seq| self.load(seq, at).ok_or(())).ok()?;
        }
        engine.step(|engine| engine.end_loading(loading));
        Some(())
    }

    fn read_past(&mut self, engine: &mut impl EngineAccess) -> Option<()> {
        let Some(mut reading) = engine.step(Engine::begin_reading) else { return Some(()) };
        reading.add_chunks(|chunk| chunk.read(&self.disk)?.map_err(|_| self.changed())).ok()?;
        let read = reading.add_records(|locations, add| {
            (locations.iter().enumerate()).try_for_each(|(index, at)| {
                add(index, &self.reader.payload(&self.disk, *at).map_err(|_| self.changed())?)
            })
        });
        read.ok().map(|()| engine.step(|engine| engine.end_reading(reading)))
    }

    fn load(&mut self, seq: u64, location: Location) -> Option<Envelope> {
        let payload = self.reader.payload(&self.disk, location).ok()?;
        Record::read_envelope(&payload)
            .ok()
            .filter(|(found, _)| *found == seq)
            .map(|(_, envelope)| envelope)
    }
}
