//! What the owner's guests have asked for: whom it admits, and what it leaves to the next owner.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jms_core::{Error, ErrorKind, Result};
use jms_engine::{Broker, Settings};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::terms::{Syncing, Terms};

pub(super) struct Claims {
    directory: PathBuf,
    owner_gave_rules: bool,
    state: Mutex<State>,
    bequest: watch::Sender<Terms>,
}

struct State {
    in_force: Terms,
    guests: BTreeMap<u64, Wishes>,
    last_id: u64,
    is_frozen: bool,
}

struct Wishes {
    weakest_sync: Syncing,
    gave_rules: bool,
}

/// A guest's wishes count until this is dropped.
pub(super) struct Claim<'a> {
    claims: &'a Claims,
    id: u64,
}

impl Claims {
    pub(super) fn new(directory: &Path, settings: &Settings, asked: &Settings) -> Self {
        let owner_gave_rules = Terms::of(asked).rules.are_given();
        let in_force = Terms::of(settings);
        let bequest = watch::Sender::new(in_force.clone());
        let state = State { in_force, guests: BTreeMap::new(), last_id: 0, is_frozen: false };
        Self {
            directory: directory.to_owned(),
            owner_gave_rules,
            state: Mutex::new(state),
            bequest,
        }
    }

    pub(super) fn in_force(&self) -> Terms {
        self.state.lock().in_force.clone()
    }

    /// The guest's rules come into force, unless a process that is still here gave others.
    pub(super) fn admit(&self, wanted: Terms, broker: &Broker) -> Result<Claim<'_>> {
        let mut state = self.state.lock();
        let sync = state.in_force.sync;
        if sync > wanted.sync {
            return Err(self.refusal(&format!(
                "with {sync}, so a power cut can lose confirmed messages; to accept that, add \
                 {sync} to this URL"
            )));
        }
        let gave_rules = wanted.rules.are_given();
        if gave_rules && wanted.rules != state.in_force.rules {
            if self.owner_gave_rules || state.guests.values().any(|guest| guest.gave_rules) {
                let names = wanted.rules.differences(&state.in_force.rules).join(", ");
                return Err(self.refusal(&format!(
                    "with other settings ({names}); give the same ones everywhere, or none"
                )));
            }
            let mut settings = broker.settings().clone();
            wanted.rules.apply_to(&mut settings);
            broker.reconfigure(settings);
            state.in_force.rules = wanted.rules;
        }
        state.last_id += 1;
        let id = state.last_id;
        state.guests.insert(id, Wishes { weakest_sync: wanted.sync, gave_rules });
        self.revise_bequest(&state);
        Ok(Claim { claims: self, id })
    }

    fn refusal(&self, how: &str) -> Error {
        let (path, process) = (self.directory.display(), std::process::id());
        let description = format!("the store {path} is open in process {process} {how}");
        Error::new(ErrorKind::InvalidConfiguration, description)
    }

    /// Guests that leave from now on are on their way to the next owner, and still count.
    pub(super) fn freeze(&self) {
        self.state.lock().is_frozen = true;
    }

    /// Whichever guest takes over must sync well enough for all the others.
    fn revise_bequest(&self, state: &State) {
        let Some(sync) = state.guests.values().map(|guest| guest.weakest_sync).min() else {
            return;
        };
        let terms = Terms { sync, ..state.in_force.clone() };
        self.bequest.send_if_modified(|bequest| std::mem::replace(bequest, terms) != *bequest);
    }
}

impl Claim<'_> {
    pub(super) fn bequest(&self) -> watch::Receiver<Terms> {
        self.claims.bequest.subscribe()
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut state = self.claims.state.lock();
        if !state.is_frozen {
            state.guests.remove(&self.id);
            self.claims.revise_bequest(&state);
        }
    }
}
