//! Looking up factories and destinations, and what a directory makes of them.

mod errors;
mod strict;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jms_api::backend::{Backend, Provider, ProviderUrl};
use jms_api::directory::{Directory, Loader};
use jms_api::prelude::*;
use jms_api::{Error, ErrorKind, Overflow, Policies, Registry, Result, async_trait, file_url};
use tempfile::TempDir;

/// A folder with a `jms.toml`.
struct Folder(TempDir);

impl Folder {
    fn with(contents: impl AsRef<[u8]>) -> Self {
        let folder = tempfile::Builder::new().prefix("50% of a?b&c ").tempdir().unwrap();
        std::fs::write(folder.path().join("jms.toml"), contents).unwrap();
        Self(folder)
    }

    async fn load(&self, variables: &[(&str, &str)]) -> Result<Directory> {
        self.load_by(Loader::new().registry(Registry::new().with(Remote::default())), variables)
            .await
    }

    async fn load_by(&self, loader: Loader, variables: &[(&str, &str)]) -> Result<Directory> {
        loader.environment(variables.iter().copied()).load(self.0.path().join("jms.toml")).await
    }
}

async fn directory(contents: &str) -> Directory {
    Folder::with(contents).load(&[]).await.unwrap()
}

/// An outside provider, whose policies are set elsewhere. It notes the key files that it opens with.
#[derive(Clone, Default)]
struct Remote(Arc<Mutex<Vec<Option<String>>>>);

#[async_trait]
impl Provider for Remote {
    fn schemes(&self) -> &[&str] {
        &["remote"]
    }

    async fn open(&self, mut url: ProviderUrl, policies: Policies) -> Result<Arc<dyn Backend>> {
        let key_file = url.take("key-file")?;
        let _: Option<String> = url.take("password")?;
        let _: Option<String> = url.take("hosts")?;
        url.take_duration("heartbeat")?;
        url.finish()?;
        if policies != Policies::new() {
            return Err(Error::new(ErrorKind::InvalidConfiguration, "policies are the server's"));
        }
        self.0.lock().unwrap().push(key_file);
        Ok(jms_api::factory("mem://").await?.backend().unwrap())
    }
}

fn named(text: &str) -> Destination {
    text.parse().unwrap()
}

#[track_caller]
fn assert_mentions(error: &Error, mentions: &[&str]) {
    let text = error.to_string();
    assert!(mentions.iter().all(|mention| text.contains(mention)), "no {mentions:?} in: {text}");
}

const SHOP: &str = r#"
default-factory = "main"

[factories]
spare = "mem://"

[factories.main]
url = "file:data?cache-size=1MiB"
client-id = "shop"
send-timeout = "7s"
max-deliveries = 0x10

[destinations]
failed = "shop.failed"
all-prices = { name = "topic:prices.>", max-messages = 1_000, overflow = "drop-oldest" }
gold = { name = "topic:prices.gold", max-memory-size = "1MiB", backoff = "1m" }

[destinations.orders]
name = "queue:shop.orders"
max-deliveries = 1
dead-letter-queue = "failed"

[destinations."audit.log"]
"#;

#[tokio::test]
async fn code_finds_its_provider_destinations_and_policies_by_name() {
    let folder = Folder::with(SHOP);
    let directory = folder.load(&[]).await.unwrap();
    assert!(!folder.0.path().join("data").exists(), "loading opened the store");
    assert_eq!(directory.factory_names().collect::<Vec<_>>(), ["spare", "main"]);
    for (name, expected) in [
        ("orders", "queue:shop.orders"),
        ("queue:orders", "queue:orders"),
        ("audit.log", "queue:audit.log"),
        ("gold", "topic:prices.gold"),
        ("unlisted", "queue:unlisted"),
    ] {
        assert_eq!(directory.destination(name).unwrap(), named(expected));
    }

    let connection = directory.connect(directory.default_factory().unwrap()).await.unwrap();
    assert_eq!(connection.client_id(), Some("shop"));
    let session = connection.create_session(AckMode::Individual).await.unwrap();
    let orders = directory.destination("orders").unwrap();
    session.create_producer(&orders).await.unwrap().send(Message::text("a")).await.unwrap();
    let mut consumer = session.create_consumer(orders.into()).await.unwrap();
    consumer.receive().await.unwrap().unwrap().retry().await.unwrap();
    let failed = directory.destination("failed").unwrap();
    assert!(session.create_browser(&failed).await.unwrap().next().await.unwrap().is_some());
    connection.close().await.unwrap();
    assert!(folder.0.path().join("data").join("store").exists());
}

#[tokio::test]
async fn a_name_wins_over_a_pattern_and_both_start_from_the_factory() {
    let policies = directory(SHOP).await.policies("main").unwrap();
    let tin = policies.for_destination(&named("topic:prices.tin"));
    assert_eq!((tin.max_messages, tin.overflow), (Some(1000), Overflow::DropOldest));
    let gold = policies.for_destination(&named("topic:prices.gold"));
    assert_eq!((gold.max_messages, gold.max_memory_bytes), (None, 1 << 20));
    assert_eq!(gold.redelivery.max_backoff, Duration::from_secs(60));
    for policy in [tin, gold] {
        assert_eq!(
            (policy.send_timeout.as_secs(), policy.redelivery.max_deliveries),
            (7, Some(16))
        );
    }
}

#[tokio::test]
async fn the_environment_sets_replaces_and_removes_keys() {
    let variables = [
        ("JMS__DEFAULT_FACTORY", "spare"),
        ("JMS__STRICT", "true"),
        ("JMS__FACTORIES__MAIN__URL", "mem://other?client-id=night&app-id=a"),
        ("JMS__FACTORIES__MAIN__APP_ID", "b&c"),
        ("JMS__FACTORIES__MAIN__SEND_TIMEOUT", ""),
        ("JMS__DESTINATIONS__AUDIT_LOG__NAME", "topic:audit"),
        ("JMS__DESTINATIONS__ALL_PRICES__MAX_MESSAGES", ""),
        ("JMS__DESTINATIONS__ORDERS__MAX_DELIVERIES", "unlimited"),
        ("JMS_URL", "belongs to the command"),
        ("PATH", "/bin"),
    ];
    let directory = Folder::with(SHOP).load(&variables).await.unwrap();
    assert_eq!(directory.default_factory().unwrap(), "spare");
    let url = "mem://other?client-id=night&app-id=b%26c&max-deliveries=16";
    assert_eq!(directory.url("main").unwrap(), url);
    assert_eq!(directory.destination("audit.log").unwrap(), named("topic:audit"));
    assert!(directory.destination("unlisted").is_err());
    let policies = directory.policies("main").unwrap();
    assert_eq!(policies.for_destination(&named("topic:prices.tin")).max_messages, None);
    assert_eq!(policies.for_destination(&named("shop.orders")).redelivery.max_deliveries, None);
}

#[tokio::test]
async fn relative_paths_start_at_the_file_and_an_outside_provider_is_opened_only_when_asked() {
    let folder = Folder::with(
        r#"[factories]
        beside = "remote://host?key-file=keys/a%26b"
        rooted = { url = "remote://host", key-file = "/etc/key", hosts = ["a", "b"] }
        store = "file:../data""#,
    );
    let remote = Remote::default();
    let loader = Loader::new().registry(Registry::new().with(remote.clone()));
    let directory = folder.load_by(loader.factory("typed", "file:here"), &[]).await.unwrap();
    assert!(remote.0.lock().unwrap().is_empty());
    for name in ["beside", "rooted"] {
        directory.connect(name).await.unwrap().close().await.unwrap();
    }
    let beside = folder.0.path().join("keys/a&b").to_str().unwrap().to_owned();
    assert_eq!(*remote.0.lock().unwrap(), [Some(beside), Some("/etc/key".to_owned())]);
    assert!(directory.url("rooted").unwrap().ends_with("hosts=a,b"));
    let store = file_url(folder.0.path().join("../data")).replace('&', "%26");
    assert_eq!(directory.url("store").unwrap(), store);
    assert_eq!(directory.url("typed").unwrap(), "file:here");
}

#[tokio::test]
async fn a_policy_that_a_provider_cannot_honour_is_an_error_until_it_is_waived() {
    let folder = Folder::with(
        "[factories]\nfar = 'remote://host'\nnear = 'mem://'\n\
         [destinations.orders]\nmax-deliveries = 3\nmax-stored-size = '1GB'",
    );
    let directory = folder.load(&[]).await.unwrap();
    let far = directory.factory("far").await.unwrap_err();
    assert_mentions(&far, &["line 5", "\"far\"", "the server's", "apply-policies = false"]);
    assert_mentions(&directory.factory("near").await.unwrap_err(), &["line 6", "max-stored-size"]);

    let waived = folder.load(&[("JMS__FACTORIES__FAR__APPLY_POLICIES", "false")]).await.unwrap();
    waived.connect("far").await.unwrap();
}

#[tokio::test]
async fn a_file_is_read_as_any_editor_saves_it() {
    let text = "# Bücher\n[factories]\nmain = 'mem://'\n[destinations]\n'bücher' = 'topic:bücher'";
    let windows = text.replace('\n', "\r\n") + "\r\n\r\n";
    let units = || "\u{FEFF}".encode_utf16().chain(windows.encode_utf16());
    for bytes in [
        format!("\u{FEFF}{windows}").into_bytes(),
        units().flat_map(u16::to_le_bytes).collect(),
        units().flat_map(u16::to_be_bytes).collect(),
    ] {
        let directory = Folder::with(bytes).load(&[]).await.unwrap();
        assert_eq!(directory.destination("bücher").unwrap(), named("topic:bücher"));
        assert_eq!(directory.default_factory().unwrap(), "main");
    }
    let unmarked: Vec<_> = "strict = true".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, line) in [(&b"strict = true\n# B\xFCcher"[..], "line 2"), (&unmarked, "line 1")] {
        assert_mentions(&Folder::with(bytes).load(&[]).await.unwrap_err(), &[line, "as UTF-8"]);
    }
}

/// The runtime has one thread, and the file has no contents until another task has run on it.
#[cfg(unix)]
#[tokio::test]
async fn loading_leaves_the_runtime_free() {
    let folder = Folder(TempDir::new().unwrap());
    let pipe = folder.0.path().join("jms.toml");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let writer = tokio::spawn(async move {
        std::thread::spawn(move || std::fs::write(pipe, "factories.main = 'mem://'").unwrap())
    });
    assert_eq!(folder.load(&[]).await.unwrap().default_factory().unwrap(), "main");
    writer.await.unwrap().join().unwrap();
}
