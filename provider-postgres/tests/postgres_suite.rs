//! The conformance suite on PostgreSQL, which `.ci/postgres.sh` runs. Each case has a server to itself.
//!
//! With `JMS_REACH=apart` each connection is a process of its own, and with `JMS_REACH=pooler` they go
//! through PgBouncer.

#![cfg_attr(not(unix), no_main)]
#![cfg(unix)]

mod servers;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jms_conformance::{Fixture, Hook, Runner, Suite};
use jms_core::backend::{Backend, EventSink, Hello, Provider, Transport, factory};
use jms_core::{ConnectionFactory, ConnectionOptions, Metadata, Policies, Result, async_trait};
use jms_provider_postgres::PostgresProvider;
use parking_lot::Mutex;
use tokio::task::block_in_place;

use self::servers::{PROGRAMS, Pooler, Server};

static IDLE: Mutex<Vec<(Server, Option<Pooler>)>> = Mutex::new(Vec::new());

/// Opens each connection through a process of its own, or all through one.
struct Opener {
    url: String,
    policies: Policies,
    shared: Option<Arc<dyn Backend>>,
    /// The events of each connection, which end when it does.
    events: Mutex<Vec<(std::sync::Weak<dyn Transport>, EventSink)>>,
}

impl Opener {
    async fn open(&self) -> Result<Arc<dyn Backend>> {
        PostgresProvider::new().open(self.url.parse()?, self.policies.clone()).await
    }
}

#[async_trait]
impl Backend for Opener {
    async fn connect(
        &self,
        hello: Hello,
        events: EventSink,
    ) -> Result<(Arc<dyn Transport>, Metadata)> {
        let connected = match &self.shared {
            Some(backend) => backend.connect(hello, events.clone()).await?,
            None => self.open().await?.connect(hello, events.clone()).await?,
        };
        self.events.lock().push((Arc::downgrade(&connected.0), events));
        Ok(connected)
    }

    async fn close(&self) -> Result<()> {
        match &self.shared {
            Some(backend) => backend.close().await,
            None => Ok(()),
        }
    }
}

struct Store {
    servers: Vec<(Server, Option<Pooler>)>,
    schema: String,
    is_apart: bool,
    policies: Policies,
    opener: Option<Arc<Opener>>,
}

impl Store {
    async fn new(reach: String) -> Result<Self> {
        let idle = IDLE.lock().pop();
        let (server, pooler) = idle.unwrap_or_else(|| {
            let server = block_in_place(Server::start);
            let pooler = (reach == "pooler").then(|| Pooler::before(&server));
            (server, pooler)
        });
        let schema = format!("s{}", hex::encode(jms_core::internal::random_bytes::<8>()?));
        let (servers, is_apart) = (vec![(server, pooler)], reach == "apart");
        Ok(Self { servers, schema, is_apart, policies: Policies::new(), opener: None })
    }

    fn cycle(&self, mode: &str) {
        block_in_place(|| {
            self.servers[0].0.stop(mode);
            self.servers[0].0.up();
        });
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let (server, schema) = (&self.servers[0].0, &self.schema);
        server.cut();
        server.psql(&["\\c shop", &format!("DROP SCHEMA IF EXISTS {schema} CASCADE")]);
        IDLE.lock().append(&mut self.servers);
    }
}

#[async_trait]
impl Fixture for Store {
    async fn factory(&mut self) -> Result<Arc<dyn ConnectionFactory>> {
        let (server, pooler) = &self.servers[0];
        let base = pooler.as_ref().map_or(server.url(), Pooler::url);
        let url = format!("{base}?schema={}&reconnect-timeout=0s", self.schema);
        let mut opener =
            Opener { url, policies: self.policies.clone(), shared: None, events: Mutex::default() };
        if !self.is_apart {
            opener.shared = Some(opener.open().await?);
        }
        Ok(factory(self.opener.insert(Arc::new(opener)).clone(), ConnectionOptions::new()))
    }

    /// A pooler hides the end of an idle client's server, so a process would outlive the other hooks.
    fn hooks(&self) -> Vec<Hook> {
        match self.servers[0].1 {
            Some(_) => vec![Hook::SetPolicies],
            None => vec![Hook::SetPolicies, Hook::Restart, Hook::Crash, Hook::Cut],
        }
    }

    async fn restart(&mut self) -> Result<()> {
        self.cycle("fast");
        Ok(())
    }

    async fn crash(&mut self) -> Result<()> {
        self.cycle("immediate");
        Ok(())
    }

    async fn cut(&mut self) -> Result<()> {
        block_in_place(|| self.servers[0].0.cut());
        let open: Vec<_> =
            self.opener.iter().flat_map(|one| std::mem::take(&mut *one.events.lock())).collect();
        for (_, events) in open.into_iter().filter(|(transport, _)| transport.strong_count() > 0) {
            events.subscribe().count().await;
        }
        Ok(())
    }

    async fn set_policies(&mut self, policies: Policies) -> Result<()> {
        self.policies = policies;
        Ok(())
    }
}

fn main() -> ExitCode {
    if std::env::var_os(PROGRAMS).is_none() {
        println!("these cases need PostgreSQL; run them with .ci/postgres.sh");
        return ExitCode::SUCCESS;
    }
    let reach = std::env::var("JMS_REACH").unwrap_or_default();
    let own = reach.clone();
    // Some cases have the server recover from dozens of crashes.
    let suite = Suite::new(move || Store::new(own.clone())).patience(Duration::from_secs(120));
    let runner = Runner::new(suite);
    let outcome = match reach.as_str() {
        "pooler" => runner.skip_only_for([Hook::Restart, Hook::Crash, Hook::Cut].map(Into::into)),
        "apart" => runner.skip_only_for([]),
        _ => runner
            .skip_only_for([])
            .table(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/conformance.md"), "`postgres://`"),
    }
    .main();
    IDLE.lock().clear();
    outcome
}
