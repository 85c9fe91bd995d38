//! Installing the schema, passwords and TLS, and the connections that a process uses.

use futures::future::try_join_all;
use jms_api::ErrorKind;
use jms_api::prelude::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::servers::{Pooler, connect, hand_over};
use crate::{App, count, next, ready, until_there_are};

async fn refusal(url: &str) -> (ErrorKind, String) {
    jms_api::connect(url).await.map_or_else(
        |error| (error.kind(), error.to_string()),
        |_| (ErrorKind::Other, "it opened".into()),
    )
}

with_a_server! {
    async fn many_processes_install_one_store(server) {
        let pooler = Pooler::before(&server);
        for base in [server.url() + "?schema=direct", pooler.url() + "?schema=order"] {
            let apps = try_join_all((0..12).map(|_| App::at(&base, AckMode::Auto))).await?;
            try_join_all(apps.iter().map(|app| app.send("orders", "a"))).await?;
            assert_eq!(ready(&mut apps[0].consumer("orders").await?).await?, ["a"; 12].join(" "));
        }
        let outside = "pg_class WHERE relnamespace = 'public'::regnamespace";
        assert_eq!(count(&connect(&server.url()).await, outside).await?, 0);
    }

    async fn a_pooler_that_takes_its_servers_in_turn_is_noticed(server) {
        let pooler = Pooler::with(&server, "server_round_robin = 1\ndefault_pool_size = 2");
        let clients = [connect(&pooler.url()).await, connect(&pooler.url()).await];
        try_join_all(clients.iter().map(|one| one.batch_execute("SELECT pg_sleep(0.5)"))).await?;
        let app = App::at(&pooler.url(), AckMode::Auto).await?;
        app.send("orders", "a b").await?;
        assert_eq!(ready(&mut app.consumer("orders").await?).await?, "a b");
        assert_eq!(count(&clients[0], "jms.processes WHERE keeps_lock").await?, 0);
    }

    async fn it_works_in_a_database_that_publishes_its_changes_and_has_old_strings(server) {
        server.psql(&["ALTER DATABASE shop SET standard_conforming_strings = off", "\\c shop", "SET client_min_messages = error", "CREATE PUBLICATION cdc FOR ALL TABLES"]);
        let app = App::at(&(server.url() + "?max-deliveries=3"), AckMode::Auto).await?;
        let mut consumer = app.consumer("topic:orders.eu").await?;
        connect(&server.url()).await.batch_execute("SELECT jms.send('topic:orders.eu', 'a')").await?;
        assert_eq!(next(&mut consumer).await?.text()?, "a");
        assert!(app.session.records("").await?.is_empty());
    }

    async fn a_role_that_cannot_install_uses_what_was_migrated_by_hand(server) {
        server.psql(&["CREATE ROLE worker LOGIN"]);
        let url = server.url().replace("app@", "worker@") + "?schema=queues";
        let (kind, said) = refusal(&url).await;
        assert!(kind == ErrorKind::Security && said.contains("jms schema queues"), "{said}");
        let owner = connect(&server.url()).await;
        owner.batch_execute("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC").await?;
        owner.batch_execute(&jms_api::postgres::schema_sql("queues")?).await?;
        owner.batch_execute("GRANT USAGE ON SCHEMA queues TO worker; \
            GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA queues TO worker; \
            GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA queues TO worker; \
            GRANT USAGE ON ALL SEQUENCES IN SCHEMA queues TO worker").await?;
        let app = App::at(&url, AckMode::Auto).await?;
        app.send("orders", "a").await?;
        assert_eq!(ready(&mut app.consumer("orders").await?).await?, "a");
    }

    async fn a_look_creates_nothing_and_a_later_format_is_refused(server) {
        let (client, looking) = (connect(&server.url()).await, server.url() + "?read-only=true");
        assert!(refusal(&looking).await.1.contains("no store in the schema jms"));
        assert_eq!(count(&client, "pg_namespace WHERE nspname = 'jms'").await?, 0);
        let app = App::at(&server.url(), AckMode::Auto).await?;
        app.send("orders", "a").await?;
        let onlooker = jms_api::connect(&format!("{looking}&options=-c%20default_transaction_read_only%3Don")).await?;
        assert_eq!((onlooker.admin().stats().await?[0].depth, count(&client, "jms.processes").await?), (1, 1));
        client.batch_execute("UPDATE jms.store SET format = 2").await?;
        let (kind, said) = refusal(&server.url()).await;
        assert!(kind == ErrorKind::Storage && said.contains("format 2"), "{said}");
    }

    async fn a_thousand_consumers_share_a_few_connections(server) {
        let (factory, client) = (jms_api::factory(&server.url()).await?, connect(&server.url()).await);
        let mut tasks = tokio::task::JoinSet::new();
        for _ in 0..100 {
            let session = factory.connect().await?.create_session(AckMode::Auto).await?;
            for _ in 0..10 {
                let mut consumer = session.consumer(Source::queue("orders")?).await?;
                tasks.spawn(async move { next(&mut consumer).await.map(|one| one.message_id().clone()) });
            }
        }
        client.batch_execute("SELECT jms.send('orders', 'a') FROM generate_series(1, 1000)").await?;
        let ids = tasks.join_all().await.into_iter().collect::<Result<std::collections::HashSet<_>, _>>()?;
        assert_eq!(ids.len(), 1000);
        assert!(count(&client, "pg_stat_activity WHERE application_name = 'jms'").await? <= 5);
        factory.close().await?;
        drop(factory);
        until_there_are(&client, 0, "pg_stat_activity WHERE application_name = 'jms'").await?;
        assert_eq!(count(&client, "jms.processes").await?, 0);
    }

    async fn a_process_makes_do_with_the_connections_that_it_can_get(server) {
        server.psql(&["ALTER ROLE app CONNECTION LIMIT 5"]);
        let factory = jms_api::factory(&(server.url() + "?connections=20&reconnect-timeout=0s")).await?;
        let send = async || {
            let session = factory.connect().await?.create_session(AckMode::Auto).await?;
            session.create_producer(&"orders".parse()?).await?.send(Message::empty()).await
        };
        try_join_all((0..50).map(|_| send())).await?;
        assert_eq!(factory.connect().await?.admin().stats().await?[0].depth, 50);
    }

    async fn a_roles_own_defaults_weaken_nothing(server) {
        server.psql(&["ALTER ROLE app SET default_transaction_isolation = serializable", "ALTER ROLE app SET synchronous_commit = off"]);
        let (app, client) = (App::at(&server.url(), AckMode::Auto).await?, connect(&server.url()).await);
        client.batch_execute("CREATE TABLE seen AS SELECT '' AS terms LIMIT 0;
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO seen SELECT current_setting('transaction_isolation') || ' ' || current_setting('synchronous_commit');
                RETURN NULL;
            END $$;
            CREATE CONSTRAINT TRIGGER note AFTER INSERT ON jms.entries INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()").await?;
        app.send("orders", "a").await?;
        assert_eq!(count(&client, "seen WHERE terms = 'read committed on'").await?, 1);
        assert!(refusal(&Pooler::before(&server).url()).await.1.contains("ALTER ROLE"));
    }

    async fn passwords_and_the_modes_of_tls_are_libpqs(server) {
        let file = |name: &str, text: &str| {
            let path = server.home.path().join("data").join(name);
            std::fs::write(&path, text).unwrap();
            hand_over(&path, 0o600);
            path.display().to_string()
        };
        let authority = |name: &str| {
            let mut own = CertificateParams::default();
            own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            own.distinguished_name.push(DnType::CommonName, name);
            CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap()
        };
        let (ours, theirs) = (authority("ours"), authority("theirs"));
        let (root, wrong_root) = (file("root.crt", &ours.pem()), file("wrong.crt", &theirs.pem()));
        let [_, (certificate, key)] = [("server", "localhost"), ("client", "app")].map(|(role, name)| {
            let (mut own, key) = (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
            own.distinguished_name.push(DnType::CommonName, name);
            let signed = own.signed_by(&key, &ours).unwrap();
            (file(&format!("{role}.crt"), &signed.pem()), file(&format!("{role}.key"), &key.serialize_pem()))
        });
        assert_ne!(refusal(&(server.url() + "?sslmode=require")).await.1, "it opened");
        server.psql(&["CREATE DATABASE certified OWNER app"]);
        file("pg_hba.conf", "hostssl shop app all scram-sha-256\nhostssl certified app all cert\n");
        server.configure("ssl = on\nssl_ca_file = 'root.crt'");
        server.stop("fast");
        server.up();
        let passfile = file("pgpass", "\u{feff}# saved on Windows\r\n*:*:shop:app:se\\:cret\r\n");
        let by_host = file("by-host", "");
        std::fs::write(&by_host, b"# M\xfcller\n*:1:*:*:another\n*:*:*:*:se\\:cret\n")?;
        let (named, numbered) = (format!("localhost:{}", server.port), format!("127.0.0.1:{}", server.port));
        for (url, said) in [
            (format!("app:se:cret@{numbered}/shop"), "it opened"),
            (format!("app@{numbered}/shop?passfile={passfile}&channel_binding=require"), "it opened"),
            (format!("app@127.0.0.1:1,{numbered}/shop?passfile={by_host}"), "it opened"),
            (format!("app@/shop?hostaddr=127.0.0.1&port={}&passfile={passfile}", server.port), "it opened"),
            (format!("app:wrong@{numbered}/shop"), "password authentication failed"),
            (format!("app@{numbered}/shop?passfile=/nowhere"), "wants a password"),
            (format!("app:se:cret@{numbered}/shop?sslmode=disable"), "no encryption"),
            (format!("app:se:cret@{numbered}/shop?sslmode=verify-ca&sslrootcert={root}"), "it opened"),
            (format!("app:se:cret@{numbered}/shop?sslmode=require&sslrootcert={wrong_root}"), "sslrootcert"),
            (format!("app:se:cret@{numbered}/shop?sslmode=verify-full&sslrootcert={root}"), "a name that it has"),
            (format!("app:se:cret@{named}/shop?sslmode=verify-full&sslrootcert={root}"), "it opened"),
            (format!("app:se:cret@{named}/shop?sslmode=verify-full"), "certificate is refused"),
            (format!("app@{named}/certified?sslcert={certificate}&sslkey={key}"), "it opened"),
            (format!("app@{named}/certified"), "client certificate"),
        ] {
            let (_, outcome) = refusal(&format!("postgresql://{url}")).await;
            assert!(outcome.contains(said) && !outcome.contains("cret"), "{url}: {outcome}");
        }
    }
}
