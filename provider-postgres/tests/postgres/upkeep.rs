//! What the provider does to its tables by itself.

use jms_api::prelude::*;
use jms_api::{DestinationPolicy, FactoryOptions, Policies, Start};

use crate::servers::connect;
use crate::{App, count, ready, until_there_are};

const LARGE: &str = "jms.store WHERE pg_total_relation_size('jms.entries') > 1000000";

with_a_server! {
    async fn taking_a_policy_away_deletes_nothing_that_was_retained(server) {
        let with = |policy| format!("{}?{policy}", server.url());
        App::at(&with("retain=7d"), AckMode::Auto).await?.send("topic:prices", "a b").await?;
        // A pattern's start has every topic that it covers forget what is too old.
        let elsewhere = Policies::new().with("topic:other", DestinationPolicy::new().retain(crate::PATIENCE))?;
        let factory = jms_api::factory_with(&server.url(), FactoryOptions::new().policies(elsewhere)).await?;
        let session = factory.connect().await?.create_session(AckMode::Auto).await?;
        session.consumer(Source::topic(">")?.start(Start::Beginning)).await?.close().await?;
        let app = App::at(&with("retain=7d"), AckMode::Auto).await?;
        let mut latecomer = app.session.consumer(Source::topic("prices")?.start(Start::Beginning)).await?;
        assert_eq!(ready(&mut latecomer).await?, "a b");
    }

    async fn a_table_shrinks_although_its_last_row_stays(server) {
        let (app, client) = (App::at(&server.url(), AckMode::Auto).await?, connect(&server.url()).await);
        client.batch_execute("SELECT count(jms.send('queue:gone', repeat('x', 1000))) FROM generate_series(1, 20000)").await?;
        app.send("kept", "last").await?;
        assert_eq!(count(&client, LARGE).await?, 1);
        client.batch_execute("DELETE FROM jms.entries WHERE destination = 'queue:gone'").await?;
        drop(client);
        until_there_are(&connect(&server.url()).await, 0, LARGE).await?;
        assert_eq!(ready(&mut app.consumer("kept").await?).await?, "last");
    }
}
