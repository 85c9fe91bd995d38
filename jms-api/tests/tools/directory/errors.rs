//! What is said about a wrong file, a wrong variable and a wrong name.

use jms_api::directory::Loader;
use jms_api::{Error, ErrorKind};

use super::{Folder, SHOP, assert_mentions, directory};

async fn refusal(contents: &str, variables: &[(&str, &str)]) -> Error {
    let Err(error) = Folder::with(contents).load(variables).await else {
        panic!("accepted with {variables:?}: {contents}");
    };
    assert_eq!(error.kind(), ErrorKind::InvalidConfiguration);
    error
}

#[tokio::test]
async fn a_wrong_key_or_value_is_told_with_its_file_and_line() {
    const FILE: &str = "[factories.a]\nurl = 'file:data'\n";
    const QUEUE: &str = "[destinations.q]\nmax-messages = 1\n";
    for (before, wrong, mention) in [
        ("\n\n", "strickt = true", "did you mean strict?"),
        ("\n\n", "strict = 'yes'", "true or false"),
        ("\n\n", "[factory.a]", "did you mean factories?"),
        ("\n\n", "[[factories]]", "[factories.NAME]"),
        ("\n\n", "factories.a = 3", "[factories.NAME]"),
        ("\n\n", "[factories.a]", "needs a url"),
        ("\n\n", "[destinations.a.b]", "[destinations.\"a.b\"]"),
        ("\n\n", "[destinations.'topic:t']", "key name"),
        ("factories.main = 'mem://'\n\n", "default-factory = 'mian'", "did you mean main?"),
        ("\n[factories.a]\n", "uri = 'mem://'", "did you mean url?"),
        ("\n[factories.a]\n", "url = './data'", "scheme"),
        ("\n[factories.a]\n", "url = 'file:'", "names no directory"),
        ("\n[factories.a]\n", "url = 'file:data?synk=never'", "did you mean sync?"),
        ("\n[factories.a]\n", "url = 'file:data?url=x'", "key of the factory"),
        ("[factories.a]\nurl = 'mem://?app-id=a'\n", "app-id = 'b'", "in the url too"),
        (
            "[factories.a]\nurl = 'mem://'\n",
            "max-total-stored-size = '1GB'",
            "mem: factory has no key",
        ),
        ("[factories.a]\nurl = 'remote://h'\n", "hartbeat = '1s'", "did you mean heartbeat?"),
        ("[factories.a]\nurl = 'remote://h'\n", "heartbeat = 5", "500ms"),
        (FILE, "client_id = 'a'", "did you mean client-id?"),
        (FILE, "strict = true", "no key \"strict\""),
        (FILE, "sync = 'sometimes'", "always, interval or never"),
        (FILE, "sync-interval = '1s'", "sync=interval"),
        (FILE, "max-message-size = 0", "from 1 to"),
        (FILE, "max-messages = 0", "nothing fits"),
        (FILE, "apply-policies = 'no'", "true or false"),
        (FILE, "url = 'mem://'", "duplicate key"),
        (FILE, "client-id = shop", "column 13"),
        (FILE, "client-id = ''", "client-id is empty"),
        (FILE, "client-id =\u{A0}'a'", "no-break space"),
        (FILE, "client-id = “a”", "curly quotes"),
        (FILE, "client-id = 2020-01-01", "takes text"),
        (QUEUE, "max-deliverys = 3", "did you mean max-deliveries?"),
        (QUEUE, "colour = 3", "use one of backoff, dead-letter-queue"),
        (QUEUE, "max-deliveries = 0", "at least 1"),
        (QUEUE, "max-deliveries = -1", "whole number"),
        (QUEUE, "max-deliveries = 2.5", "whole number"),
        (QUEUE, "backoff = ''", "duration"),
        (QUEUE, "max-memory-size = 'lots'", "64MiB"),
        (QUEUE, "overflow = 'drop'", "drop-oldest"),
        (QUEUE, "dead-letter-queue = 'topic:t'", "lasting queue"),
        (QUEUE, "name = 'topic:a..b'", "empty level"),
        (QUEUE, "name = 'temp-queue:a'", "temporary"),
        (QUEUE, "[destinations.r]\nname = 'q'\nbackoff = '1s'", "a policy already"),
    ] {
        let error = refusal(&format!("{before}{wrong}\n"), &[]).await;
        assert_mentions(&error, &["jms.toml, line 3: ", mention]);
    }
}

#[tokio::test]
async fn a_wrong_variable_is_told_by_its_name() {
    for (name, value, mention) in [
        ("JMS__STRIKT", "true", "did you mean strict?"),
        ("JMS__STRICT", "", "true or false"),
        ("JMS_STRICT", "true", "JMS__STRICT"),
        ("JMS_FACTORIES_MAIN_URL", "mem://", "JMS__FACTORIES__NAME__KEY"),
        ("JMS__FACTORIES_MAIN_URL", "mem://", "JMS__FACTORIES__NAME__KEY"),
        ("JMS__FACTORIES__MAIN", "mem://", "JMS__FACTORIES__NAME__KEY"),
        ("JMS__FACTORY__MAIN__URL", "mem://", "did you mean factories?"),
        ("JMS__FACTORIES__MIAN__URL", "mem://", "did you mean MAIN?"),
        ("JMS__FACTORIES__MAIN__URI", "mem://", "did you mean url?"),
        ("JMS__FACTORIES__MAIN__URL", "", "scheme"),
        ("JMS__FACTORIES__MAIN__CLIENTID", "", "did you mean client-id?"),
        ("JMS__FACTORIES__MAIN__SYNC", "rarely", "always"),
        ("JMS__DESTINATIONS__ORDER__BACKOFF", "1s", "did you mean ORDERS?"),
        ("JMS__DESTINATIONS__ORDERS__BAKOFF", "", "did you mean backoff?"),
        ("JMS__DESTINATIONS__ORDERS__BACKOFF", "soon", "duration"),
        ("JMS__DEFAULT_FACTORY", "none", "use one of spare, main"),
    ] {
        assert_mentions(&refusal(SHOP, &[(name, value)]).await, &[&format!("{name}: "), mention]);
    }
    let alike = "destinations = { 'a.b' = 'x', a-b = 'y' }";
    let error = refusal(alike, &[("JMS__DESTINATIONS__A_B__NAME", "z")]).await;
    assert_mentions(&error, &["\"a.b\" or \"a-b\""]);
}

#[tokio::test]
async fn a_password_never_shows() {
    const URL: &str = "remote://ann:hunter2@host?password=hunter2";
    let mut shown = Vec::new();
    for contents in [
        format!("[factories.a]\nurl = \"{URL}"),
        format!("[factories.a]\nurl = {URL}"),
        format!("[factories.a]\nurl = \"{URL}\\q\""),
        format!("[factories.a]\nurl = '{URL}' # \u{1}"),
        format!("[factories.a]\nuri = '{URL}'"),
        format!("[factories.a]\nurl = '{URL}&heartbeat=x'"),
        format!("[factories.a]\nurl = '{URL}'\npassword = 'hunter2'"),
        format!("[factories.a]\nurl = '{URL}'\npasword = 'hunter2'"),
        format!("[factories.a]\nurl = '{URL}'\n'{URL}' = 1"),
        format!("[factories.'{URL}']"),
        format!("default-factory = '{URL}'"),
        format!("strict = '{URL}'"),
        format!("[destinations.a]\nmax-messages = '{URL}'"),
        format!("[destinations.a]\nname = 'topic:.{URL}'"),
        format!("[factories.a]\nurl = 'mem://'\nmax-messages = '{URL}'"),
        "factories.a = 'remote://host?heartbeat=1s?password=hunter2'".to_owned(),
        "factories.a = 'remote://host?password=a&hunter2=b'".to_owned(),
        "factories.a = 'remote://ann:a?hunter2=b@host'".to_owned(),
        "default-factory = 'remote://ann:hunter2'".to_owned(),
        format!("factories = '{URL}'"),
    ] {
        let error = refusal(&contents, &[]).await;
        assert!(std::error::Error::source(&error).is_none());
        shown.push(format!("{error} {error:?}"));
    }
    shown.push(Loader::new().load(URL).await.unwrap_err().to_string());
    let variables = [("JMS__FACTORIES__MAIN__URI", URL)];
    shown.push(refusal(SHOP, &variables).await.to_string());
    shown.push(format!("{:?}", Loader::new().environment(variables).factory("a", URL)));
    let directory = directory(&format!("strict = true\nfactories.a = '{URL}'")).await;
    shown.push(format!("{directory:?} {:?}", directory.factory("a").await.unwrap()));
    shown.push(format!("{:?} {:?}", directory.factory(URL).await, directory.destination(URL)));
    for text in shown {
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[tokio::test]
async fn a_missing_file_factory_or_provider_is_named() {
    let folder = Folder::with("");
    let missing = Loader::new().load(folder.0.path().join("absent.toml")).await.unwrap_err();
    assert_mentions(&missing, &["absent.toml: it cannot be read"]);
    let empty = folder.load(&[]).await.unwrap();
    assert_mentions(&empty.default_factory().unwrap_err(), &["[factories.NAME]"]);

    // A provider that this program lacks matters only to whoever asks for it.
    let two = directory("[factories]\nlocal = 'mem://'\nfar = 'pigeon://loft'").await;
    two.connect("local").await.unwrap();
    assert_mentions(&two.factory("far").await.unwrap_err(), &["line 3", "no provider opens"]);
    assert_mentions(&two.factory("locl").await.unwrap_err(), &["did you mean local?"]);
    assert_mentions(&two.default_factory().unwrap_err(), &["local, far", "default-factory"]);
}
