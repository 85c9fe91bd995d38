//! A group of peers that no other test meets.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jms_core::backend::open_factory;
use jms_core::{
    AckMode, Connection, ConnectionEvent, ConnectionOptions, Consumer, Destination, Events,
    Message, Policies, Received, Result, Source,
};
use jms_provider_multicast::{MulticastProvider, Peer};
use tempfile::TempDir;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Group {
    pub(crate) address: String,
    root: TempDir,
}

/// A peer, and a started connection to it whose client id is the peer's name.
pub(crate) struct Member {
    pub(crate) peer: Peer,
    pub(crate) connection: Arc<dyn Connection>,
}

impl Group {
    pub(crate) fn new() -> Self {
        let address = format!(
            "239.254.{}.{}:{}",
            fastrand::u8(..),
            fastrand::u8(..),
            fastrand::u16(20_000..21_000)
        );
        let root = TempDir::new().unwrap();
        std::fs::write(root.path().join("key"), "the key of this group").unwrap();
        Self { address, root }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// A peer is sure to have met only those that `parameters` requires.
    pub(crate) fn url(&self, name: &str, parameters: &str) -> String {
        let url = self.bare_url(name, parameters);
        match parameters.contains("key-file") {
            true => url,
            false => format!("{url}&key-file={}", self.path("key").display()),
        }
    }

    /// Without the group's key. A peer that opened so would keep one in the home directory.
    pub(crate) fn bare_url(&self, name: &str, parameters: &str) -> String {
        let (directory, own) =
            (self.path(name), format!("name={name}&client-id={name}&discovery-wait=0s"));
        format!(
            "multicast://{}?dir={}&{own}&stall-limit=60s&{parameters}",
            self.address,
            directory.display()
        )
    }

    pub(crate) async fn try_join(&self, name: &str, parameters: &str) -> Result<Member> {
        let url = self.url(name, parameters);
        let peer = Peer::open(&url).await?;
        let (provider, options) = (MulticastProvider::new(), ConnectionOptions::new());
        let factory = open_factory(&provider, url.parse()?, &options, Policies::new()).await?;
        let connection = factory.create_connection().await?;
        connection.start().await?;
        Ok(Member { peer, connection })
    }

    pub(crate) async fn join(&self, name: &str, parameters: &str) -> Member {
        self.try_join(name, parameters).await.unwrap()
    }
}

impl Member {
    pub(crate) async fn send(&self, to: &str, list: &str) {
        let session = self.connection.create_session(AckMode::Auto).await.unwrap();
        let producer = session.create_producer(&to.parse::<Destination>().unwrap()).await.unwrap();
        for text in list.split_whitespace() {
            producer.send(Message::text(text)).await.unwrap();
        }
    }

    pub(crate) async fn consumer(&self, source: Source) -> Box<dyn Consumer> {
        let session = self.connection.create_session(AckMode::Auto).await.unwrap();
        session.create_consumer(source).await.unwrap()
    }

    /// Gives the closed peer, and how many messages it was left with.
    pub(crate) async fn leave(self) -> (Peer, u64) {
        self.connection.close().await.unwrap();
        self.peer.close().await.unwrap();
        let left = self.peer.holdings().iter().map(|holding| holding.messages).sum();
        (self.peer, left)
    }
}

/// Receives the list, in which `a+` is a redelivery of `a` and `a?` any delivery, and no more.
pub(crate) async fn expect(consumer: &mut dyn Consumer, list: &str) {
    for word in list.split_whitespace() {
        let message = consumer.receive_timeout(PATIENCE).await.unwrap().into_delivery().unwrap();
        assert_eq!(message.text().unwrap(), word.trim_end_matches(['+', '?']));
        assert!(word.ends_with('?') || message.is_redelivered() == word.ends_with('+'), "{word}");
    }
    let more = consumer.try_receive().await.unwrap();
    assert!(matches!(more, Received::TimedOut), "{more:?}");
}

/// The next event, in words.
pub(crate) async fn next(events: &mut Events) -> String {
    match tokio::time::timeout(PATIENCE, events.next()).await.unwrap().unwrap() {
        ConnectionEvent::PeerJoined(peer) => format!("joined {}", peer.name().unwrap()),
        ConnectionEvent::PeerLeft(peer) => format!("left {}", peer.name().unwrap()),
        ConnectionEvent::PeerLost(peer) => format!("lost {}", peer.name().unwrap()),
        ConnectionEvent::Lost(error) => format!("{:?}", error.kind()),
        other => panic!("{other:?}"),
    }
}

pub(crate) async fn until(is_so: impl Fn() -> bool) {
    let waiting = async {
        while !is_so() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.unwrap();
}
