//! The `jms` command and the example, from the directory `JMS_PROGRAMS`.

use std::path::Path;
use std::process::Command;

use jms_api::container::HandlerResult;

use crate::servers::connect;

fn printed(program: &str, arguments: &[&str], variables: &[(&str, &str)]) -> HandlerResult<String> {
    let mut command = Command::new(Path::new(&std::env::var("JMS_PROGRAMS")?).join(program));
    let output = command.args(arguments).env_clear().envs(variables.iter().copied()).output()?;
    assert!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

with_a_server! {
    async fn the_command_prints_the_schema_and_reads_libpqs_variables(server) {
        let port = server.port.to_string();
        let variables =
            [("JMS_URL", "postgres://?schema=mine"), ("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGUSER", "app"), ("PGDATABASE", "shop")];
        let (jms, client) = (|arguments: &[&str]| printed("jms", arguments, &variables), connect(&server.url()).await);
        client.batch_execute(&jms(&["schema", "mine"])?).await?;
        client.batch_execute("SELECT mine.send('orders', 'from SQL')").await?;
        jms(&["send", "orders", "from the shell"])?;
        assert!(jms(&["stats"])?.contains("queue:orders"));
        assert_eq!(jms(&["receive", "orders", "--count", "2"])?, "from SQL\nfrom the shell\n");
    }

    async fn the_books_balance_though_workers_are_killed(server) {
        let said = printed("books", &["--url", &server.url(), "--transfers", "1000"], &[])?;
        assert!(said.contains("receipts=1000 ") && said.ends_with("the books balance\n") && !said.contains("kills=0"), "{said}");
    }
}
