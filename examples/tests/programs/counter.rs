//! The counter service and its client.

use jms_api::soap::{Client, Endpoint, QName, Xml};

use crate::support::{Process, Shell, authority};

fn service() -> (Shell, Process, String) {
    let shell = Shell::new(env!("CARGO_BIN_EXE_counter"));
    let (service, url) = shell.start(&["service", "--listen", "127.0.0.1:0"]).when_serving();
    (shell, service, url)
}

fn name(local: &str) -> QName {
    QName::new("urn:example:counter", local).unwrap()
}

async fn assert_destroyed(printed: &str) {
    let counter = Endpoint::new(printed.lines().next().unwrap().strip_prefix("created ").unwrap());
    let error = Client::new().property(&counter, &name("Value")).await.unwrap_err();
    assert_eq!(error.code(), Some("ResourceUnknownFault"));
}

#[tokio::test]
async fn a_client_creates_subscribes_adds_reads_and_destroys() {
    let (shell, service, url) = service();
    let printed = shell.start(&["client", &url]).succeeds();
    assert_eq!(
        printed.split_once('\n').unwrap().1,
        "notified: Value went from 0 to 3\nread: Value is 3\ndestroyed\n"
    );
    assert_destroyed(&printed).await;

    let printed = shell.start(&["client", &url, "--add", "10", "--add", "-4"]).succeeds();
    assert!(printed.contains("0 to 10\nnotified: Value went from 10 to 6\nread: Value is 6\n"));
    service.stop();
}

#[tokio::test]
async fn mistakes_get_errors_and_leave_no_counter_behind() {
    let (shell, _service, url) = service();
    let overflow = ["client", &url, "--add", "9223372036854775807", "--add", "1"];
    assert_destroyed(&shell.start(&overflow).fails("overflows")).await;
    shell.start(&["client", &url, "--add", "three"]).fails("three");
    shell.start(&["client", &format!("{url}s")]).fails("createCounter failed");
    shell.start(&["service", "--listen", authority(&url)]).fails("cannot listen");
}

#[tokio::test]
async fn a_counter_refuses_what_is_no_number_and_survives_a_kill() {
    let (shell, service, url) = service();
    let call = async |at: &str, operation, text| {
        let request = Xml::element(&name(operation), text).unwrap();
        Client::new().call(&Endpoint::new(at), "", request).await.map(Option::unwrap)
    };
    let created = call(&url, "createCounter", "").await.unwrap();
    let counter = Endpoint::from_xml(&created.child("counterReference").unwrap()).unwrap();
    call(counter.address(), "add", "5").await.unwrap();
    let error = call(counter.address(), "add", "five").await.unwrap_err();
    assert!(error.to_string().contains("five is no 64-bit integer"), "{error}");

    service.kill();
    let (_service, moved) = shell.start(&["service", "--listen", "127.0.0.1:0"]).when_serving();
    let counter = counter.address().replace(&url, &moved);
    assert_eq!(call(&counter, "add", "2").await.unwrap().text(), "7");
}
