//! The suite on a broker that holds real data.

use std::collections::BTreeSet;
use std::sync::Arc;

use jms_conformance::{Outcome, Suite};
use jms_core::backend::{Command, Hello, Provider, factory};
use jms_core::{
    AckMode, BrowseOptions, ConnectionOptions, Destination, ErrorKind, Message, Policies, Result,
};
use jms_provider_mem::MemProvider;
use parking_lot::Mutex;

use crate::run_all;
use crate::tampering::intercepted;

/// Everywhere that a link was asked to keep something.
#[derive(Default)]
struct Touched {
    destinations: BTreeSet<Destination>,
    subscriptions: BTreeSet<(Option<String>, String)>,
}

impl Touched {
    fn note(&mut self, hello: &Hello, command: &Command) {
        let sends = match command {
            Command::Send { outgoing, .. } => std::slice::from_ref(outgoing),
            Command::Commit(commit) => &commit.sends,
            Command::Attach(attach) => {
                let durable = attach.subscription.iter().filter(|one| one.is_durable());
                let names = durable.filter_map(|one| one.name());
                self.subscriptions.extend(names.map(|name| (hello.client_id.clone(), name.into())));
                return;
            }
            _ => return,
        };
        self.destinations
            .extend(sends.iter().map(|one| one.envelope.headers().destination.clone()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn cases_run_side_by_side_and_leave_the_broker_as_it_was() -> Result<()> {
    let backend = MemProvider::new().open("mem://".parse()?, Policies::new()).await?;
    let unwatched = factory(backend.clone(), ConnectionOptions::new());
    let session = unwatched.create_connection().await?.create_session(AckMode::Auto).await?;
    let orders = Destination::queue("orders")?;
    let order = session.create_producer(&orders).await?.send(Message::text("real")).await?;

    let touched = Arc::new(Mutex::new(Touched::default()));
    let notes = touched.clone();
    let watched = intercepted(backend, move |honest, command| {
        notes.lock().note(&honest.hello, &command);
        honest.call(command)
    });
    let suite = Suite::sharing(factory(watched, ConnectionOptions::new()));
    for (case, outcome) in run_all(|_| suite.clone()).await {
        assert!(!matches!(outcome, Outcome::Failed(_)), "{}: {outcome:?}", case.name());
    }

    let Touched { destinations, subscriptions } = std::mem::take(&mut *touched.lock());
    assert!(destinations.len() > 200 && subscriptions.len() > 20, "the watch missed the cases");
    for destination in destinations {
        assert!(destination.is_temporary() || destination.name().contains("conformance."));
        let lasting =
            (destination.is_queue() && !destination.is_temporary()).then_some(&destination);
        for queue in lasting.into_iter().chain([&destination.dead_letter_queue()]) {
            let everything = BrowseOptions::new().operator_view();
            let left = session.create_browser_with(queue, everything).await?.next().await?;
            assert!(left.is_none(), "{left:?} was left behind");
        }
    }
    for (client_id, name) in subscriptions {
        let options =
            client_id.into_iter().fold(ConnectionOptions::new(), ConnectionOptions::client_id);
        let connection = unwatched.create_connection_with(options).await?;
        let removed = connection.create_session(AckMode::Auto).await?.unsubscribe(&name).await;
        assert_eq!(removed.map_err(|error| error.kind()), Err(ErrorKind::InvalidDestination));
        connection.close().await?;
    }
    assert_eq!(session.records("").await?, []);
    assert_eq!(session.schedules().await?, []);
    let kept = session.create_browser(&orders).await?.next().await?.unwrap();
    assert_eq!((kept.headers(), kept.delivery_count()), (order.headers(), 1));
    Ok(())
}
