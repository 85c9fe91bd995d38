//! The owner's end of the socket.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, sink, stream};
use jms_core::backend::remote::{self, Liveness};
use jms_core::backend::{Backend, EventSink, Hello, Transport};
use jms_core::{Error, ErrorKind, Metadata, Result, async_trait};
use jms_engine::disk::FsDisk;
use jms_engine::{Broker, Settings, Shareable, Syncing};
use parking_lot::Mutex;
use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::process::Process;
use super::wire::{self, FromOwner, Introduction, MOST_FRAME_BYTES, MOST_GREETING_BYTES, Needs};
use super::{handover, presence, socket};
use crate::metadata;

/// After a failure to accept, such as for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// For the last replies to leave. Only a stopped client whose socket is full needs any of it.
const TIME_TO_FLUSH: Duration = Duration::from_secs(3);
/// Between looks for the last owner's clients that have died before they could resume.
const ROLL_CALL_PAUSE: Duration = Duration::from_millis(50);
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(10);
/// The number of this process's own claim.
const OWN: u64 = 0;

/// A broker, and the task that serves it to other processes.
pub(super) struct Host {
    house: Arc<House>,
    broker: Arc<Broker>,
    disk: FsDisk,
    serving: Option<JoinHandle<()>>,
}

struct House {
    directory: PathBuf,
    phase: watch::Sender<Phase>,
    /// The weakest syncing that each connected process accepts. The store keeps the safest of them.
    claims: Mutex<BTreeMap<u64, Syncing>>,
}

#[derive(Clone)]
enum Phase {
    /// The store is being recovered or closed, and clients wait.
    Busy,
    Serving(Arc<Broker>),
    /// The store is unlocked.
    Gone,
}

impl Host {
    pub(super) fn open_blocking(
        directory: &Path,
        settings: Settings,
        runtime: &Handle,
    ) -> Result<Self> {
        let house = Arc::new(House {
            directory: directory.to_owned(),
            phase: watch::Sender::new(Phase::Busy),
            claims: Mutex::new([(OWN, settings.syncing())].into()),
        });
        let (disk, serving) = (FsDisk::new(directory), Arc::new(Mutex::new(None)));
        let (announced, slot, handle) = (house.clone(), serving.clone(), runtime.clone());
        let announce = move |locked: &FsDisk| {
            let bound = socket::bind(&announced.directory, locked);
            let (bound, listener) =
                bound.inspect_err(|error| announced.cannot_listen(error)).ok().unzip();
            *slot.lock() = listener.map(|listener| handle.spawn(announced.clone().serve(listener)));
            Box::new(bound) as _
        };
        let inherit = |locked: &FsDisk| {
            presence::take_roll(directory);
            handover::take(locked, directory)
        };
        let broker = Broker::open_shared(disk.clone(), settings, announce, inherit)
            .inspect_err(|_| drop(house.phase.send_replace(Phase::Gone)))?;

        house.phase.send_replace(Phase::Serving(broker.clone()));
        let ended = house.clone();
        broker.exit().answer().on_reply(move |_| drop(ended.phase.send_replace(Phase::Gone)));
        if house.call_roll() {
            let house = house.clone();
            runtime.spawn(async move {
                while house.call_roll() {
                    sleep(ROLL_CALL_PAUSE).await;
                }
            });
        }
        let serving = serving.lock().take();
        Ok(Self { house, broker, disk, serving })
    }

    pub(super) fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    /// Syncs at least this well from now on.
    pub(super) fn require(&self, syncing: Syncing) {
        self.house.set_claim(OWN, Some(syncing));
    }

    /// Closes the store, and leaves what is in memory for the clients, if there are any. It waits
    /// for none of them to settle or finish anything.
    pub(super) async fn hand_over(self) -> Result<()> {
        let Self { house, broker, disk, serving } = self;
        house.phase.send_if_modified(|phase| {
            let is_serving = matches!(phase, Phase::Serving(_));
            if is_serving {
                *phase = Phase::Busy;
            }
            is_serving
        });
        let clients = presence::take_roll(&house.directory);
        let has_clients = !clients.is_empty();
        broker.hand_over(has_clients.then_some(move |all| handover::save(&disk, &clients, &all)));
        let closed = broker.exit().answer().await.map(drop);
        if let Some(serving) = serving {
            // A task that has failed serves nobody either.
            let _ = serving.await;
        }
        closed
    }
}

impl House {
    fn broker(&self) -> Option<Arc<Broker>> {
        match &*self.phase.borrow() {
            Phase::Serving(broker) => Some(broker.clone()),
            Phase::Busy | Phase::Gone => None,
        }
    }

    /// Gives whether any of the last owner's clients is still to resume.
    fn call_roll(&self) -> bool {
        let is_alive = |key| presence::is_shown(&self.directory, key);
        self.broker().is_some_and(|broker| broker.await_only(is_alive))
    }

    fn set_claim(&self, id: u64, syncing: Option<Syncing>) {
        let mut claims = self.claims.lock();
        match syncing {
            Some(syncing) => claims.insert(id, syncing),
            None => claims.remove(&id),
        };
        if let Some((broker, safest)) = self.broker().zip(claims.values().min()) {
            broker.set_syncing(*safest);
        }
    }

    fn cannot_listen(&self, error: &io::Error) {
        let directory = self.directory.display();
        tracing::warn!(%error, %directory, "no socket can be made, so no other process can open the store");
    }

    async fn serve(self: Arc<Self>, listener: net::UnixListener) {
        // A descriptor to give up when there is no other, so that a client can be told so.
        let mut spare = listener.try_clone().map(Into::into).ok();
        let listener = match UnixListener::from_std(listener) {
            Ok(listener) => listener,
            Err(error) => return self.cannot_listen(&error),
        };
        let (mut clients, mut phase, mut last_id) = (JoinSet::new(), self.phase.subscribe(), OWN);
        loop {
            let accepted = tokio::select! {
                biased;
                () = phase.wait_for(|phase| matches!(phase, Phase::Gone)).map(drop) => break,
                Some(_) = clients.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok((stream, _)) => {
                    last_id += 1;
                    clients.spawn(self.clone().receive(stream, last_id));
                }
                Err(error) => self.turn_away(&listener, &mut spare, &error).await,
            }
        }
        drop((listener, spare));
        let _ =
            timeout(TIME_TO_FLUSH, async { while clients.join_next().await.is_some() {} }).await;
    }

    async fn turn_away(
        &self,
        listener: &UnixListener,
        spare: &mut Option<std::os::fd::OwnedFd>,
        cause: &io::Error,
    ) {
        *spare = None;
        if let Some(Ok((stream, _))) = listener.accept().now_or_never() {
            tracing::warn!(error = %cause, "another process cannot be let in to the store");
            let description = format!(
                "the store {} is owned by {}, which cannot take another connection: {cause}; raise \
                 its limits",
                self.directory.display(),
                Process(Some(std::process::id())),
            );
            let refusal =
                FromOwner::Refused(Error::new(ErrorKind::ResourceAllocation, description));
            let (_, mut writer) = wire::split(stream);
            let _ = writer.write(Introduction::own()).await.and(writer.write(refusal).await);
        }
        *spare = std::os::fd::AsFd::as_fd(listener).try_clone_to_owned().ok();
        sleep(ACCEPT_PAUSE).await;
    }

    async fn receive(self: Arc<Self>, stream: UnixStream, id: u64) {
        if let Err(error) = self.converse(stream, id).await {
            tracing::debug!(%error, "another process has left the store");
        }
        self.set_claim(id, None);
    }

    async fn converse(&self, stream: UnixStream, id: u64) -> io::Result<()> {
        if let Some(user) = socket::other_user(&stream)? {
            tracing::warn!(user, "a process of another user was refused the store");
            return Ok(());
        }
        let ((mut reader, mut writer), own) = (wire::split(stream), Introduction::own());
        let other: Introduction = reader.read(MOST_GREETING_BYTES).await?;
        writer.write(&own).await?;
        if !own.shares_a_version_with(&other) {
            return Ok(());
        }
        let needs: Needs = reader.read(MOST_GREETING_BYTES).await?;
        let writer = Arc::new(tokio::sync::Mutex::new(writer));
        let beat = async {
            let pause = needs.heartbeat.max(SHORTEST_HEARTBEAT);
            loop {
                sleep(pause).await;
                // The end of the socket is for the reader to find, after the calls before it.
                let _ = writer.lock().await.write(FromOwner::Heartbeat).await;
            }
        };
        let serve = async {
            let mut phase = self.phase.subscribe();
            drop(phase.wait_for(|phase| !matches!(phase, Phase::Busy)).await);
            let Some(broker) = self.broker() else { return Ok(()) };
            self.set_claim(id, Some(needs.syncing));
            writer.lock().await.write(FromOwner::Admitted).await?;
            let responses = sink::unfold(writer.clone(), |writer, frame| async {
                let written = writer.lock().await.write(FromOwner::Frame(frame)).await;
                written.map(|()| writer)
            });
            let requests = stream::unfold(reader, |mut reader| async {
                Some((wire::unless_ended(reader.read(MOST_FRAME_BYTES).await)?, reader))
            });
            let (responses, requests) = (Box::pin(responses), Box::pin(requests));
            let served =
                remote::serve(&Served(broker), responses, requests, Liveness::unlimited()).await;
            served.map_err(io::Error::other)
        };
        tokio::select! {
            ended = serve => ended,
            never = beat => never,
        }
    }
}

/// Makes transports to a broker. One that has just failed counts as a lost connection, since the next
/// attempt recovers its store.
pub(super) struct Served(pub(super) Arc<Broker>);

#[async_trait]
impl Backend for Served {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        match self.0.connect(hello, events) {
            Ok(transport) => Ok((transport, metadata(true))),
            Err(error) if self.0.is_healthy() => Err(error),
            Err(error) => Err(Error::new(ErrorKind::ConnectionLost, error.to_string())),
        }
    }
}

#[cfg(test)]
mod tests {
    use jms_engine::SyncMode;

    use super::super::attach::attach;
    use super::*;

    #[tokio::test]
    async fn the_store_syncs_as_well_as_its_most_careful_process_asks() {
        let directory = tempfile::tempdir().unwrap();
        let (mut careless, careful) = (Settings::default(), Settings::default().syncing());
        careless.sync = SyncMode::Never;
        let host = Host::open_blocking(directory.path(), careless.clone(), &Handle::current());
        let (host, patience) = (host.unwrap(), Duration::from_secs(600));

        let reader = attach(directory.path(), Syncing::WEAKEST, patience).await.ok().unwrap();
        assert_eq!(host.broker().syncing(), careless.syncing());
        let client = attach(directory.path(), careful, patience).await.ok().unwrap();
        assert_eq!(host.broker().syncing(), careful);
        drop((client, reader));
        while host.broker().syncing() != careless.syncing() {
            tokio::task::yield_now().await;
        }
        host.hand_over().await.unwrap();
    }
}
