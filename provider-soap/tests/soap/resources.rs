//! An application's resources, whose properties are topics.

use jms_core::{Error, ErrorKind, async_trait};
use jms_provider_soap::{
    Call, Client, Edition, Endpoint, Fault, PropertyChange, QName, ServerOptions, Service,
    Subscribe, Topic, Xml,
};

use crate::support::*;

fn name(local: &str) -> QName {
    QName::new("urn:example:counter", local).unwrap()
}

fn value(local: &str, text: impl std::fmt::Display) -> Xml {
    Xml::element(&name(local), text).unwrap()
}

struct Counters;

#[async_trait]
impl Service for Counters {
    async fn call(&self, call: Call) -> Result<Option<Xml>, Fault> {
        match (call.request().name().local(), call.resource()) {
            ("createCounter", None) => {
                let counter =
                    call.create_resource(vec![value("Value", 0), value("Label", "none")]).await?;
                Ok(Some(counter.endpoint().to_xml(&name("counterReference"))))
            }
            ("add", Some(counter)) => {
                let number = |element: &Xml| {
                    element
                        .text()
                        .parse::<i64>()
                        .map_err(|_| Error::new(ErrorKind::NumberFormat, "no number"))
                };
                let more = call.request().clone();
                Ok(Some(
                    counter
                        .update(&name("Value"), move |old| {
                            Ok(value("Value", number(&old[0])? + number(&more)?))
                        })
                        .await?,
                ))
            }
            ("crash", _) => panic!("as asked"),
            _ => Err(call.unsupported()),
        }
    }

    fn is_writable(&self, property: &QName) -> bool {
        *property == name("Label")
    }

    fn topics(&self) -> Vec<Topic> {
        vec![name("Alarm").into()]
    }
}

async fn counter() -> (Rig, Endpoint) {
    let rig = Rig::with(ServerOptions::new().service("counters", Counters), "").await;
    let service = Endpoint::new(format!("{}/services/counters", rig.url));
    let created = Client::new()
        .call(&service, "urn:example:create", value("createCounter", ""))
        .await
        .unwrap();
    (rig, Endpoint::from_xml(&created.unwrap()).unwrap())
}

async fn add(counter: &Endpoint, number: impl std::fmt::Display) -> jms_core::Result<String> {
    Ok(Client::new().call(counter, "urn:example:add", value("add", number)).await?.unwrap().text())
}

async fn change(inbox: &mut Inbox) -> String {
    let change = inbox.next().await.value_change().unwrap();
    [change.old, change.new]
        .map(|all| all.iter().map(Xml::text).collect::<Vec<_>>().join(","))
        .join(">")
}

#[tokio::test]
async fn a_change_notifies_of_the_old_and_new_value_also_after_a_restart() {
    for client in [Client::new(), Client::new().edition(Edition::Draft)] {
        let ((mut rig, counter), mut inbox, mut brokers) =
            (counter().await, Inbox::new().await, Inbox::new().await);
        client
            .subscribe(&counter, Subscribe::new(inbox.endpoint()).topic(name("Value").into()))
            .await
            .unwrap();
        client.subscribe(&rig.broker(), Subscribe::new(brokers.endpoint())).await.unwrap();
        assert_eq!(add(&counter, 3).await.unwrap(), "3");
        assert_eq!(change(&mut inbox).await, "0>3");
        rig.restart().await;
        assert_eq!(add(&counter, "x").await.unwrap_err().kind(), ErrorKind::InvalidArgument);
        add(&counter, 4).await.unwrap();
        assert_eq!(change(&mut inbox).await, "3>7");
        assert_eq!(client.property(&counter, &name("Value")).await.unwrap()[0].text(), "7");
        client.notify(&rig.broker(), &[note("a", "end")]).await.unwrap();
        assert_eq!(brokers.until_end().await, "");
        client.destroy(&counter).await.unwrap();
        assert_eq!(code(add(&counter, 1).await), "ResourceUnknownFault");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn updates_from_many_clients_do_not_overwrite_each_other() {
    let (_rig, counter) = counter().await;
    futures::future::try_join_all((0..40).map(|_| add(&counter, 1))).await.unwrap();
    assert_eq!(add(&counter, 0).await.unwrap(), "40");
}

#[tokio::test]
async fn a_precondition_is_tested_against_the_properties_at_the_change() {
    let ((_rig, counter), mut inbox, client) = (counter().await, Inbox::new().await, Client::new());
    let request = Subscribe::new(inbox.endpoint())
        .prefix("c", "urn:example:counter")
        .producer_properties("c:Value > 10");
    let subscription = client.subscribe(&counter, request).await.unwrap();
    client.pause(&subscription).await.unwrap();
    for number in [5, 10, -14, 20, -21] {
        add(&counter, number).await.unwrap();
    }
    client.resume(&subscription).await.unwrap();
    assert_eq!([change(&mut inbox).await, change(&mut inbox).await], ["5>15", "1>21"]);
}

#[tokio::test]
async fn clients_change_only_writable_properties_and_all_or_none() {
    use PropertyChange::*;
    let ((_rig, counter), mut inbox, client) = (counter().await, Inbox::new().await, Client::new());
    client.subscribe(&counter, Subscribe::new(inbox.endpoint())).await.unwrap();
    let label = |text: &str| vec![value("Label", text)];
    for (refused, fault) in [
        (Update(vec![value("Value", 9)]), "UnableToModifyResourcePropertyFault"),
        (Delete(name("Missing")), "InvalidResourcePropertyQNameFault"),
        (Insert(vec![value("Label", 1), value("Value", 1)]), "InvalidModificationFault"),
        (Update(label(&"x".repeat(70_000))), "SetResourcePropertyRequestFailedFault"),
    ] {
        assert_eq!(
            code(client.set_properties(&counter, &[Update(label("undone")), refused]).await),
            fault
        );
    }
    client
        .set_properties(&counter, &[Update(label("a")), Insert(label("b")), Delete(name("Label"))])
        .await
        .unwrap();
    for wanted in ["none>a", "a>a,b", "a,b>"] {
        assert_eq!(change(&mut inbox).await, wanted);
    }
    assert_eq!(client.property(&counter, &name("Label")).await.unwrap(), []);
}

#[tokio::test]
async fn a_resource_has_its_own_topics_and_tells_of_its_end() {
    let ((rig, counter), mut inbox, client) = (counter().await, Inbox::new().await, Client::new());
    let on = |topic: QName| Subscribe::new(inbox.endpoint()).topic(topic.into());
    assert_eq!(code(client.subscribe(&counter, on(name("Other"))).await), "TopicNotSupportedFault");
    client.subscribe(&counter, on(name("Alarm"))).await.unwrap();
    client
        .subscribe(
            &counter,
            on(QName::new("http://docs.oasis-open.org/wsrf/rl-2", "ResourceTermination").unwrap()),
        )
        .await
        .unwrap();
    let resource = rig.server.resources("counters").remove(0);
    resource.notify(name("Alarm").into(), "ring").await.unwrap();
    let alarm = inbox.next().await;
    assert_eq!((alarm.payload, alarm.producer), ("ring".into(), Some(counter)));
    resource.destroy().await.unwrap();
    assert_eq!(inbox.next().await.topic.unwrap().steps()[0].local(), "ResourceTermination");
    assert_eq!(
        resource.set(value("Value", 1)).await.unwrap_err().kind(),
        ErrorKind::InvalidDestination
    );
}

#[tokio::test]
async fn a_service_can_be_a_resource_itself_and_survives_its_own_panic() {
    let ((mut rig, _), client) = (counter().await, Client::new());
    rig.server
        .service_resource("counters", vec![value("Value", 1)])
        .await
        .unwrap()
        .set(value("Value", 2))
        .await
        .unwrap();
    rig.restart().await;
    let own = rig.server.service_resource("counters", vec![value("Value", 1)]).await.unwrap();
    assert!(
        client
            .call(own.endpoint(), "urn:example:crash", value("crash", ""))
            .await
            .unwrap_err()
            .to_string()
            .contains("panicked")
    );
    assert_eq!(code(client.destroy(own.endpoint()).await), "ResourceNotDestroyedFault");
    assert_eq!(
        client.call(own.endpoint(), "", value("other", "")).await.unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    assert_eq!(add(own.endpoint(), 1).await.unwrap(), "3");
}
