//! Runs a peer in this process, with the real clock, disk and network.
//!
//! Callers run commands on their own threads, under the dispatcher's lock. The carrier belongs to
//! the network thread, which seals, opens and decodes without that lock.

mod shared;
mod sockets;
mod threads;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use jms_core::internal::random_bytes;
use jms_core::{Error, ErrorKind, Result};
use jms_engine::disk::FsDisk;
use jms_engine::{Exit, JournalWriter, Shareable, journal};
use jms_net::key;

pub(crate) use self::shared::Shared;
use self::shared::{Clock, Networked};
use self::sockets::Sockets;
use crate::carrier::seal::Domain;
use crate::carrier::{Carrier, CarrierSettings};
use crate::dispatcher::Dispatcher;
use crate::options::{Network, Options};
use crate::wire::{Id, Identity};

/// A peer whose threads are running. It closes when the last owner lets go.
pub(crate) struct Running {
    pub(crate) shared: Arc<Shared>,
    pub(crate) options: Options,
    pub(crate) identity: Identity,
    pub(crate) address: SocketAddr,
}

fn system(what: &str, error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::ResourceAllocation, format!("the system gives no {what}: {error}"))
}

fn key_of(network: &Network) -> Result<Vec<u8>> {
    if let Some(file) = &network.key_file {
        return key::read(file);
    }
    let own = key::own_path()?;
    tracing::info!(key = %own.display(), "only peers with this user's key can link");
    key::read_or_make(&own)
}

impl Running {
    /// This blocks for as long as recovery takes.
    pub(crate) fn open_blocking(directory: &Path, options: Options) -> Result<Arc<Self>> {
        let Options { network, peer, engine: settings, .. } = &options;
        let key = key_of(network)?;
        let (disk, clock) = (Box::new(FsDisk::new(directory)), Clock(Instant::now()));
        let (mut writer, engine) = JournalWriter::open(
            disk,
            journal::Options::default(),
            settings.clone(),
            random_bytes()?,
            clock.now().into(),
        )?;
        let dispatcher = Dispatcher::open(
            engine,
            Id(writer.store_id()),
            peer.clone(),
            random_bytes()?,
            clock.now(),
        )?;
        let identity = dispatcher.identity().clone();

        let poll = mio::Poll::new().map_err(|error| system("way to wait for sockets", error))?;
        let bell = mio::Waker::new(poll.registry(), mio::Token(1))
            .map_err(|error| system("way to wake a thread", error))?;
        let sockets = Sockets::open(network, poll.registry())?;
        let address = sockets.address().unwrap_or(network.listen.into());
        let shared = Networked::start(dispatcher, clock, bell);
        // The run's number goes to disk before any datagram carries it.
        writer.work(&mut &shared)?;

        let carrier_settings = CarrierSettings {
            address: *network.listen.ip(),
            has_group: network.interface.is_some(),
            seeds: network.seeds.clone(),
            receive_buffer_bytes: sockets.buffer_bytes(),
            discovery_wait: network.discovery_wait,
            peer_timeout: peer.peer_timeout,
            stall_limit: peer.stall_limit,
        };
        let domain = Domain::new(network.group, &key);
        let carrier = Carrier::new(
            clock.steady(),
            random_bytes()?,
            identity.clone(),
            domain,
            carrier_settings,
        )
        .ok_or_else(|| Error::new(ErrorKind::Other, "a key cannot be derived"))?;
        threads::start(&shared, writer, threads::Network { carrier, sockets, poll })?;
        Ok(Arc::new(Self { shared, options, identity, address }))
    }
}

impl Shareable for Running {
    fn exit(&self) -> Arc<Exit> {
        self.shared.exit.clone()
    }

    fn is_healthy(&self) -> bool {
        self.shared.step(|dispatcher| dispatcher.check_running()).is_ok()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.step(Dispatcher::close);
    }
}
