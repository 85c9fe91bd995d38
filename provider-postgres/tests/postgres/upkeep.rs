//! What the provider does to its tables by itself.

use jms_api::prelude::*;

use crate::servers::connect;
use crate::{App, count, ready, until_there_are};

const LARGE: &str = "jms.store WHERE pg_total_relation_size('jms.entries') > 1000000";

with_a_server! {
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
