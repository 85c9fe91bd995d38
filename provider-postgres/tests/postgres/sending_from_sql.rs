//! The function `jms.send`, and rows that were changed by hand.

use jms_api::prelude::*;
use jms_api::{PropertyValue, property_names};
use tokio_postgres::error::SqlState;

use crate::servers::connect;
use crate::{App, count, next, ready};

with_a_server! {
    async fn a_trigger_sends_with_typed_properties(server) {
        let (app, client) = (App::at(&server.url(), AckMode::Auto).await?, connect(&server.url()).await);
        let mut european = app.session.consumer(Source::topic("orders.>")?.selector("region = 'eu' AND n = 2")).await?;
        client.batch_execute(r#"
            CREATE TABLE orders (region text, n integer, price numeric, is_paid boolean, note text);
            CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                PERFORM jms.send('topic:orders.new', E'"é" \\ \n', to_jsonb(NEW), type => 'order', priority => 7);
                RETURN NULL;
            END $$;
            CREATE TRIGGER announce AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION announce();
            INSERT INTO orders VALUES ('us', 2, 1, false, NULL), ('eu', 2, 2.50, true, NULL)"#).await?;
        let order = next(&mut european).await?;
        assert_eq!((order.text()?, order.message_type(), order.priority().level()), ("\"é\" \\ \n", Some("order"), 7));
        let values = ["n", "price", "is_paid", "note"].map(|name| order.property(name).unwrap());
        assert_eq!(values, [Some(PropertyValue::Long(2)), Some(2.5.into()), Some(true.into()), None]);
        assert_eq!(ready(&mut european).await?, "");
    }

    async fn it_shares_queues_groups_and_keys_with_rust(server) {
        let (app, client) = (App::at(&server.url(), AckMode::Individual).await?, connect(&server.url()).await);
        let (producer, hour) = (app.producer("größe").await?, std::time::Duration::from_secs(3600));
        producer.send_with(Message::text("g1").with_group("ü"), SendOptions::new().dedup_key("k", hour)).await?;
        client.batch_execute(r#"
            SELECT jms.send('QUEUE://größe', 'g2', '{"JMSXGroupID": "ü"}'), jms.send('größe', 'repeat', dedup_key => 'k'),
                jms.send('größe', 'late', delay => '1 hour'), jms.send('größe', 'free', time_to_live => '1 hour')"#).await?;
        let (mut first, mut second) = (app.consumer("größe").await?, app.consumer("größe").await?);
        let _held = next(&mut first).await?;
        let free = next(&mut second).await?;
        assert_eq!((free.text()?, free.headers().expiration - free.headers().timestamp), ("free", 3_600_000));
        let grouped = next(&mut first).await?;
        assert_eq!((grouped.text()?, ready(&mut first).await?.as_str()), ("g2", ""));
    }

    async fn bad_input_names_its_cause_and_sends_nothing(server) {
        let (_app, client) = (App::at(&server.url(), AckMode::Auto).await?, connect(&server.url()).await);
        for (arguments, cause) in [
            ("NULL, 'a'", "is empty"),
            ("'queue:', 'a'", "is empty"),
            ("'orders ', 'a'", "blank"),
            ("E'a\\tb', 'a'", "control"),
            ("repeat('x', 256), 'a'", "255"),
            ("'temp-queue:x', 'a'", "temporary"),
            ("'topic:a..b', 'a'", "empty level"),
            ("'topic:a.*', 'a'", "wildcard"),
            ("'q', repeat('x', 16777217)", "16 MiB"),
            ("'q', 'a', '[1]'", "not an object"),
            (r#"'q', 'a', '{"a b": 1}'"#, "\"a b\" has no name"),
            (r#"'q', 'a', '{"null": 1}'"#, "has no name"),
            (r#"'q', 'a', '{"JMSPriority": 1}'"#, "reserved"),
            (r#"'q', 'a', '{"JMSXGroupID": 1}'"#, "not a string"),
            (r#"'q', 'a', '{"a": {"b": 1}}'"#, "not a string, a number"),
            (r#"'q', 'a', '{"a": 9223372036854775808}'"#, "too large"),
            ("'q', 'a', priority => 10", "0 to 9"),
            ("'q', 'a', delay => '-1 s'", "negative"),
            ("'q', 'a', delay => '1 h', time_to_live => '1 s'", "before it is due"),
        ] {
            let error = client.batch_execute(&format!("SELECT jms.send({arguments})")).await.unwrap_err();
            let said = error.as_db_error().ok_or("no answer")?;
            assert!(*said.code() == SqlState::INVALID_PARAMETER_VALUE && said.message().contains(cause), "{arguments}: {said}");
        }
        assert_eq!(count(&client, "jms.entries").await?, 0);
    }

    async fn another_role_needs_a_grant_and_then_can_only_send(server) {
        server.psql(&["CREATE ROLE web LOGIN"]);
        let (app, owner) = (App::at(&server.url(), AckMode::Auto).await?, connect(&server.url()).await);
        let web = connect(&server.url().replace("app@", "web@")).await;
        owner.batch_execute("GRANT USAGE ON SCHEMA jms TO web").await?;
        web.batch_execute("SELECT jms.send('orders', 'early')").await.unwrap_err();
        owner.batch_execute("GRANT EXECUTE ON FUNCTION jms.send TO web").await?;
        web.batch_execute("SELECT jms.send('orders', 'granted')").await?;
        for more in ["SELECT * FROM jms.entries", "SELECT jms.reap(1)"] {
            assert_eq!(web.batch_execute(more).await.unwrap_err().code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE));
        }
        assert_eq!(ready(&mut app.consumer("orders").await?).await?, "granted");
    }

    async fn a_row_that_holds_no_message_is_dead_lettered_whole(server) {
        let (app, client) = (App::at(&server.url(), AckMode::Auto).await?, connect(&server.url()).await);
        for selector in ["", "JMSPriority = 4"] {
            app.send("orders", "spoilt good").await?;
            client.batch_execute("UPDATE jms.entries SET message = '{oops' WHERE message LIKE '%spoilt%'").await?;
            assert_eq!(ready(&mut app.session.consumer(Source::queue("orders")?.selector(selector)).await?).await?, "good");
            let letter = next(&mut app.consumer("DLQ.orders").await?).await?;
            let reason: String = letter.property(property_names::DEAD_LETTER_REASON)?.ok_or("no reason")?;
            assert!(letter.text()? == "{oops" && reason.contains("holds no message"), "{letter:?}");
        }
    }

    async fn names_and_selectors_stay_text(server) {
        let name = "x'); DROP SCHEMA jms CASCADE; -- \" $1 \\ jms.";
        let connection = jms_api::factory(&server.url()).await?.create_connection_with(jms_api::ConnectionOptions::new().client_id(name)).await?;
        connection.start().await?;
        let (session, topic) = (connection.create_session(AckMode::Individual).await?, format!("{name}t"));
        let selector = format!("p = '{}\0'", name.replace('\'', "''"));
        for source in [Source::queue(name)?, Source::durable(&topic, name)?] {
            let producer = session.create_producer(source.destination()).await?;
            let mut consumer = session.consumer(source.selector(&selector)).await?;
            producer.send(Message::text("\0").with_property("p", format!("{name}\0"))?).await?;
            next(&mut consumer).await?.fail("\0").await?;
            assert_eq!(next(&mut consumer).await?.text()?, "\0");
        }
        let stats = connection.admin().stats().await?;
        assert_eq!((stats[0].destination.name(), stats[1].selector.as_ref()), (name, Some(&selector)));
    }
}
