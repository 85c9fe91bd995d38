//! What is skipped, and what is checked in its place.

use std::sync::Arc;

use jms_conformance::{Case, Need, Outcome, Suite};
use jms_core::{
    AckMode, Capabilities, Capability, Connection, ConnectionFactory, ConnectionOptions, Events,
    Metadata, Result, Session, async_trait,
};

use crate::support::{Reach, Store, wrapped_suite};
use crate::tampering::declaring;
use crate::{case, run_all};

fn capabilities_of(needs: &[Need]) -> Capabilities {
    Capability::ALL.iter().copied().filter(|one| needs.contains(&Need::Capability(*one))).collect()
}

fn suite_declaring(declared: Capabilities) -> Suite {
    let store =
        if declared.has(Capability::Persistence) { Store::Directory } else { Store::Memory };
    wrapped_suite(store, Reach::InProcess, move |backend| declaring(backend, declared))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_provider_that_declares_nothing_skips_exactly_what_needs_something() {
    for (case, outcome) in run_all(|_| suite_declaring(Capabilities::default())).await {
        let lacking = match outcome {
            Outcome::Passed => Capabilities::default(),
            Outcome::Skipped(needs) => capabilities_of(&needs),
            other => panic!("{}: {other:?}", case.name()),
        };
        assert_eq!(lacking, capabilities_of(case.needs()), "{case:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_case_uses_only_the_capabilities_that_it_lists() {
    let exactly = |case: &Case| suite_declaring(capabilities_of(case.needs()));
    for (case, outcome) in run_all(exactly).await {
        assert_eq!(outcome, Outcome::Passed, "{case:?}");
    }
}

#[tokio::test]
async fn a_skip_says_what_is_lacking() {
    let suite = Suite::new(|| jms_api::factory("mem://"));
    let outcome = suite.run(&case("recovery::ids_stay_unique::crash")).await;
    assert_eq!(outcome.label(), "skipped");
    let reason = "the provider does not declare persistence; the fixture has no crash";
    assert_eq!(outcome.reason().as_deref(), Some(reason));
}

#[tokio::test]
async fn accepting_what_is_not_declared_fails_instead_of_skipping() {
    let suite = Suite::sharing(Arc::new(Secretive(jms_api::factory("mem://").await.unwrap())));
    let all = jms_conformance::cases();
    let settings = [Capability::Persistence, Capability::Pacing];
    for &capability in Capability::ALL.iter().filter(|one| !settings.contains(one)) {
        let needs_it = |case: &&Case| case.needs().contains(&capability.into());
        let case = all.iter().find(needs_it).expect("no case needs this capability");
        let outcome = suite.run(case).await;
        let is_caught = matches!(&outcome, Outcome::Failed(why) if why.contains("must be refused"));
        assert!(is_caught, "{capability}: {outcome:?}");
    }
}

/// Declares nothing, and refuses nothing.
#[derive(Debug)]
struct Secretive(Arc<dyn ConnectionFactory>);

#[async_trait]
impl ConnectionFactory for Secretive {
    async fn create_connection_with(
        &self,
        options: ConnectionOptions,
    ) -> Result<Arc<dyn Connection>> {
        let metadata = Metadata::new("secretive", "1", Capabilities::default());
        Ok(Arc::new(SecretiveConnection(self.0.create_connection_with(options).await?, metadata)))
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }
}

#[derive(Debug)]
struct SecretiveConnection(Arc<dyn Connection>, Metadata);

#[async_trait]
impl Connection for SecretiveConnection {
    fn admin(&self) -> Box<dyn jms_core::Admin> {
        self.0.admin()
    }

    async fn create_session(&self, mode: AckMode) -> Result<Box<dyn Session>> {
        self.0.create_session(mode).await
    }

    async fn start(&self) -> Result<()> {
        self.0.start().await
    }

    async fn stop(&self) -> Result<()> {
        self.0.stop().await
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }

    fn client_id(&self) -> Option<&str> {
        self.0.client_id()
    }

    fn metadata(&self) -> &Metadata {
        &self.1
    }

    fn events(&self) -> Events {
        self.0.events()
    }
}
