//! Three multicast peers, since no one alone can have every kind of lane and note. They meet by
//! unicast, on loopback.

mod generator;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use jms_api::multicast::Peer;
use jms_api::prelude::*;
use jms_api::{ErrorKind, Result, Subscription, file_url};

use crate::support::{copy_of, create_store, drain, fixture, offer, payloads, soon, until};

#[derive(Clone, Copy)]
pub(crate) struct Who {
    pub(crate) name: &'static str,
    id: u8,
}

/// The sender's relay, with a message that the coordinator's transaction has frozen.
pub(crate) const HOLDER: Who = Who { name: "holder", id: 1 };
/// The home of a durable subscription, with messages that wait for its relay.
const SENDER: Who = Who { name: "sender", id: 2 };
const COORDINATOR: Who = Who { name: "coordinator", id: 3 };
const FORGOTTEN: Who = Who { name: "forgotten", id: 4 };

struct Member {
    peer: Peer,
    connection: Arc<dyn Connection>,
    session: Box<dyn Session>,
}

impl Who {
    fn store_id(self) -> String {
        format!("{:02x}", self.id).repeat(16)
    }

    async fn open(self, root: &Path, meeting: Option<&Member>) -> Result<Member> {
        let (name, directory) = (self.name, file_url(root.join(self.name)));
        let mut url = format!(
            "multicast://239.255.77.1:7400?group=off&interface=127.0.0.1&discovery-wait=0s\
             &linger=0s&stall-limit=60s&peer-timeout=60s&name={name}&client-id={name}&dir={}",
            directory.trim_start_matches("file:")
        );
        let key = root.join("key");
        std::fs::write(&key, "the key of these peers").unwrap();
        url += &format!("&key-file={}", file_url(key).trim_start_matches("file:"));
        if name == SENDER.name {
            url += "&via=holder";
        }
        if let Some(Member { peer, .. }) = meeting {
            url += &format!("&peers={}&require={}", peer.address(), peer.info().name().unwrap());
        }
        let (peer, connection) = (Peer::open(&url).await?, jms_api::connect(&url).await?);
        Ok(Member { peer, session: connection.create_session(AckMode::Auto).await?, connection })
    }
}

impl Member {
    async fn send(&self, to: &str, text: &str) -> Result<()> {
        let producer = self.session.create_producer(&to.parse()?).await?;
        producer.send(Message::text(text)).await.map(drop)
    }

    async fn expect(&self, source: Source, texts: &[&str]) -> Result<()> {
        let mut consumer = self.session.create_consumer(source).await?;
        for text in texts {
            assert_eq!(soon(consumer.receive()).await?.unwrap().text()?, *text);
        }
        consumer.close().await
    }

    fn holdings(&self) -> Vec<String> {
        let mut all = Vec::new();
        for one in self.peer.holdings() {
            let name = one.name.or(one.destination.map(|queue| queue.name().to_owned()));
            all.push(format!("{} {}", name.unwrap(), one.messages));
        }
        all.sort();
        all
    }

    async fn close(self) -> Result<()> {
        self.connection.close().await?;
        self.peer.close().await
    }
}

fn audit() -> Source {
    let kind = Subscription::Durable { name: "audit".into(), no_local: true };
    Source::subscription(&Destination::topic("news").unwrap(), kind).selector("JMSPriority = 4")
}

fn shared() -> Source {
    Source::shared_durable("news", "shared").unwrap()
}

async fn assert_open_whole(root: &Path) -> Result<()> {
    let sender = SENDER.open(root, None).await?;
    assert!(sender.holdings().contains(&"holder 2".into()), "{:?}", sender.holdings());
    sender.close().await?;

    let holder = HOLDER.open(root, None).await?;
    assert_eq!(holder.peer.info().store_id(), HOLDER.store_id());
    assert_eq!(holder.holdings(), ["audit 1", "orders 1", "shared 2", "work 1"]);
    assert_eq!(holder.peer.frozen_by(), [COORDINATOR.store_id()]);
    assert!(drain(&*holder.session, Source::queue("orders")?).await.is_empty());
    let ended = holder.session.unsubscribe("gone").await.unwrap_err();
    assert_eq!(ended.kind(), ErrorKind::InvalidDestination);

    create_store(&root.join(FORGOTTEN.name), FORGOTTEN.id);
    let barred = FORGOTTEN.open(root, Some(&holder)).await.err().unwrap();
    assert_eq!(barred.kind(), ErrorKind::Security, "{barred}");

    // Had the coordinator lost its note, the order would be back beside its invoice.
    let coordinator = COORDINATOR.open(root, Some(&holder)).await?;
    until(async || holder.peer.frozen_by().is_empty()).await;
    assert_eq!(holder.holdings(), ["audit 1", "shared 2", "work 1"]);
    coordinator.expect(Source::queue("invoices")?, &["invoice"]).await?;

    // Had the holder lost its watermark, the first of these would come twice.
    let sender = SENDER.open(root, Some(&holder)).await?;
    holder.expect(Source::queue("work")?, &["kept", "waiting"]).await?;
    sender.expect(audit(), &["passed on", "owed"]).await?;
    holder.expect(shared(), &["passed on", "owed"]).await?;

    for member in [&sender, &coordinator, &holder] {
        until(async || member.holdings().is_empty()).await;
    }
    for member in [sender, coordinator, holder] {
        member.close().await?;
    }
    Ok(())
}

/// The first step of the key of each note that is set, and not deleted later.
fn kinds_of_note(root: &Path) -> BTreeSet<String> {
    const NOTE: u8 = 11;
    let mut live = BTreeSet::new();
    for who in [HOLDER, SENDER, COORDINATOR] {
        for payload in payloads(&root.join(who.name)) {
            if let [NOTE, length, rest @ ..] = &payload[..] {
                let (key, value) = rest.split_at(usize::from(*length));
                let note = (who.name, String::from_utf8(key.to_vec()).unwrap());
                _ = if value == [0] { live.remove(&note) } else { live.insert(note) };
            }
        }
    }
    live.iter().map(|(_, key)| key.split('/').next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn the_fixture_opens_whole() -> Result<()> {
    let kinds = "committed forgotten keeper pin run subscribed unsubscribed watermark";
    assert_eq!(kinds_of_note(&fixture("peers")), kinds.split(' ').map(String::from).collect());
    assert_open_whole(copy_of("peers").path()).await?;
    assert_open_whole(copy_of("version-2/peers").path()).await
}

#[tokio::test]
async fn peers_that_are_written_today_hold_the_same() -> Result<()> {
    let root = tempfile::tempdir().unwrap();
    generator::write_peers(root.path()).await?;
    offer("peers", root.path());
    assert_eq!(kinds_of_note(root.path()), kinds_of_note(&fixture("peers")));
    assert_open_whole(root.path()).await
}
