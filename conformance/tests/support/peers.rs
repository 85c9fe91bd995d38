//! A fixture over multicast peers on loopback, in a group that no other case has.

use std::sync::{Arc, Weak};

use futures::future::{join_all, try_join_all};
use jms_conformance::{Fixture, Hook, Need, Runner, Suite};
use jms_core::backend::{Answer, Backend, Command, EventSink, Hello, Transport, factory};
use jms_core::{
    Capability, ConnectionFactory, ConnectionOptions, Metadata, Policies, Result, async_trait,
};
use jms_provider_multicast::Peer;
use tempfile::{NamedTempFile, TempDir};
use tokio::sync::Mutex;

use super::Cut;
use super::cuttable::Cuttable;

/// A busy machine must not be taken for a silent peer. The peers to expect are known by name.
const PATIENT: &str = "peer-timeout=60s&stall-limit=60s&discovery-wait=0s";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    OnePeer,
    /// Each connection is given the first peer that has none.
    PeerPerConnection {
        multicast: bool,
    },
}

pub(crate) fn runner(layout: Layout) -> Runner {
    let suite = Suite::new(move || async move {
        let [a, b, c, d] = jms_core::internal::random_bytes()?;
        let group = format!("239.{}.{b}.{c}:{}", 193 + a % 60, 20_000 + u16::from(d));
        let key = NamedTempFile::new().map_err(super::storage)?;
        std::fs::write(&key, "the key of this case").map_err(super::storage)?;
        let pool = Pool { layout, group, key, state: Mutex::default() };
        Ok(Peers { pool: Arc::new(pool), backend: None })
    });
    use Capability::*;
    let lacking =
        [MessageGroups, DelayKeys, Schedules, Snoozing, Pacing, Retention, IdleWaiting, Inspection];
    Runner::new(suite).skip_only_for(lacking.map(Need::Capability))
}

struct Pool {
    layout: Layout,
    group: String,
    key: NamedTempFile,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each peer, and whether it has a connection. They go before their directories.
    peers: Vec<(Peer, Weak<()>)>,
    directories: Vec<TempDir>,
    policies: Policies,
}

impl Pool {
    async fn start_peer(&self, state: &mut State) -> Result<()> {
        let number = state.peers.len();
        if state.directories.len() == number {
            state.directories.push(TempDir::new().map_err(super::storage)?);
        }
        let directory = state.directories[number].path().display();
        let mut url = format!(
            "multicast://{}?dir={directory}&name=p{number}&{PATIENT}&linger=0s&key-file={}",
            self.group,
            self.key.path().display()
        );
        let earlier: Vec<_> = (0..number).map(|other| format!("p{other}")).collect();
        if number > 0 {
            url += &format!("&require={}", earlier.join(","));
        }
        if self.layout == (Layout::PeerPerConnection { multicast: false }) {
            url += "&group=off";
            url.extend(state.peers.first().map(|(seed, _)| format!("&peers={}", seed.address())));
        }
        state.peers.push((Peer::open_with(&url, state.policies.clone()).await?, Weak::new()));
        Ok(())
    }

    async fn stop_peers(&self, state: &mut State) -> Result<()> {
        try_join_all(std::mem::take(&mut state.peers).iter().map(|(peer, _)| peer.close()))
            .await
            .map(drop)
    }

    async fn start_peers_again(&self, state: &mut State) -> Result<()> {
        while state.peers.len() < state.directories.len() {
            self.start_peer(state).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Backend for Pool {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let mut state = self.state.lock().await;
        let is_free = |(_, lease): &(Peer, Weak<()>)| {
            self.layout == Layout::OnePeer || lease.strong_count() == 0
        };
        let number = state.peers.iter().position(is_free).unwrap_or(state.peers.len());
        if number == state.peers.len() {
            self.start_peer(&mut state).await?;
        }
        let (peer, leased) = &mut state.peers[number];
        let (link, metadata) = peer.connect(hello, events).await?;
        let lease = Arc::new(());
        *leased = Arc::downgrade(&lease);
        Ok((Arc::new(Leased { link, lease: parking_lot::Mutex::new(Some(lease)) }), metadata))
    }
}

/// Frees its peer for another connection when it is closed.
struct Leased {
    link: Arc<dyn Transport>,
    lease: parking_lot::Mutex<Option<Arc<()>>>,
}

impl Transport for Leased {
    fn call(&self, command: Command) -> Answer {
        let _lease = matches!(command, Command::Close).then(|| self.lease.lock().take());
        self.link.call(command)
    }

    fn is_in_process(&self) -> bool {
        self.link.is_in_process()
    }
}

struct Peers {
    pool: Arc<Pool>,
    backend: Option<Arc<Cuttable>>,
}

#[async_trait]
impl Fixture for Peers {
    async fn factory(&mut self) -> Result<Arc<dyn ConnectionFactory>> {
        let backend = self.backend.insert(Arc::new(Cuttable::new(self.pool.clone())));
        Ok(factory(backend.clone(), ConnectionOptions::new()))
    }

    fn hooks(&self) -> Vec<Hook> {
        vec![Hook::Restart, Hook::Crash, Hook::Cut, Hook::SetPolicies]
    }

    async fn restart(&mut self) -> Result<()> {
        let state = &mut *self.pool.state.lock().await;
        self.pool.stop_peers(state).await?;
        self.pool.start_peers_again(state).await
    }

    async fn crash(&mut self) -> Result<()> {
        let state = &mut *self.pool.state.lock().await;
        join_all(std::mem::take(&mut state.peers).iter().map(|(peer, _)| peer.kill())).await;
        self.pool.start_peers_again(state).await
    }

    async fn cut(&mut self) -> Result<()> {
        if let Some(backend) = &self.backend {
            backend.cut().await?;
        }
        Ok(())
    }

    async fn set_policies(&mut self, policies: Policies) -> Result<()> {
        self.pool.state.lock().await.policies = policies;
        self.restart().await
    }

    async fn catch_up(&mut self) -> Result<()> {
        let state = self.pool.state.lock().await;
        try_join_all(state.peers.iter().map(|(peer, _)| peer.catch_up())).await.map(drop)
    }
}
