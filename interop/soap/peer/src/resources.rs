//! Makes every request that the client has, in each edition and version of SOAP, of `serve`.

use jms_api::soap::{
    Client, Edition, Endpoint, Notification, Payload, PropertyChange, QName, SoapVersion,
    Subscribe, Topic, pfjm,
};

use crate::support::{EXAMPLE, Outcome, element, later, name};

const BROKER: &str = "http://docs.oasis-open.org/wsn/br-2";
const LIFETIME: &str = "http://docs.oasis-open.org/wsrf/rl-2";
const DRAFT_LIFETIME: &str =
    "http://docs.oasis-open.org/wsrf/2004/06/wsrf-WS-ResourceLifetime-1.2-draft-01.xsd";

/// The standard properties of an edition: their namespace, a producer's, and a subscription's.
type Properties = [&'static str; 3];

const PROPERTIES: Properties = [
    "http://docs.oasis-open.org/wsn/b-2",
    "TopicExpression FixedTopicSet TopicExpressionDialect",
    "ConsumerReference Filter SubscriptionPolicy CreationTime",
];
const DRAFT_PROPERTIES: Properties = [
    "http://docs.oasis-open.org/wsn/2004/06/wsn-WS-BaseNotification-1.2-draft-01.xsd",
    "Topic FixedTopicSet TopicExpressionDialects",
    "ConsumerReference TopicExpression UseNotify Precondition Selector CreationTime",
];

pub(crate) async fn check(server: &str, consumer: &Endpoint) -> Outcome {
    let consumer = consumer.clone().with_parameter(element("Key", "7")?);
    for (edition, lifetime, properties) in [
        (Edition::Standard, LIFETIME, PROPERTIES),
        (Edition::Draft, DRAFT_LIFETIME, DRAFT_PROPERTIES),
    ] {
        for soap in [SoapVersion::V11, SoapVersion::V12] {
            let client = Client::new().edition(edition).soap_version(soap);
            let service = Endpoint::new(format!("{server}/services/meters"));
            use_pfjm(&client, server, &consumer).await?;
            use_meter(&client, &service, &consumer, lifetime).await?;
            use_broker(&client, &Endpoint::new(format!("{server}/broker")), &consumer, properties)
                .await?;
        }
    }
    Ok(())
}

/// The consumer gets four changes, to and from one value, several and none, and then the end.
async fn use_meter(
    client: &Client,
    service: &Endpoint,
    consumer: &Endpoint,
    lifetime: &str,
) -> Outcome {
    let made = client.call(service, "urn:example:meters/Create", element("Create", "")?).await?;
    let (meter, reading) =
        (Endpoint::from_xml(&made.ok_or("no meter was made")?)?, name("Reading")?);
    for topic in [reading.clone(), QName::new(lifetime, "ResourceTermination")?] {
        client.subscribe(&meter, Subscribe::new(consumer.clone()).topic(topic.into())).await?;
    }
    let values = [element("Reading", "1")?, element("Reading", "2")?];
    let changes = [
        PropertyChange::Update(values[..1].to_vec()),
        PropertyChange::Insert(values[1..].to_vec()),
    ];
    client.set_properties(&meter, &changes).await?;
    assert_eq!(client.property(&meter, &reading).await?, values);
    let current = client.current_message(&meter, &reading.clone().into()).await?;
    let change = Notification::raw(current).value_change().ok_or("no change is reported")?;
    assert_eq!((&change.old[..], &change.new[..]), (&values[..1], &values[..]));

    let changes =
        [PropertyChange::Delete(reading.clone()), PropertyChange::Insert(values[..1].to_vec())];
    client.set_properties(&meter, &changes).await?;
    assert_eq!(client.set_termination_time(&meter, Some(later())).await?, Some(later()));
    let names = [reading, QName::new(lifetime, "TerminationTime")?];
    assert_eq!(client.properties(&meter, &names).await?.len(), 2);
    Ok(client.destroy(&meter).await?)
}

/// Nothing is published while it subscribes, so the consumer gets nothing.
async fn use_pfjm(client: &Client, server: &str, consumer: &Endpoint) -> Outcome {
    let factory = pfjm::Factory::find(client.clone(), server).await?;
    let publisher = factory.create_publisher("readings").await?;
    publisher.publish("plain").await?;
    publisher.publish("\u{1}").await?;
    let subscriber = factory.create_subscriber("readings", "audit").await?;
    subscriber.subscribe(consumer).await?;
    subscriber.unsubscribe().await?;
    Ok(publisher.destroy().await?)
}

async fn read_each(client: &Client, resource: &Endpoint, namespace: &str, names: &str) -> Outcome {
    for local in names.split(' ') {
        let values = client.property(resource, &QName::new(namespace, local)?).await?;
        assert!(!values.is_empty(), "{local} has no value");
    }
    Ok(())
}

async fn use_broker(
    client: &Client,
    broker: &Endpoint,
    consumer: &Endpoint,
    [namespace, of_producer, of_subscription]: Properties,
) -> Outcome {
    let topic = Topic::new(EXAMPLE, "site/hall")?;
    let unmet = Subscribe::new(consumer.clone())
        .prefix("m", EXAMPLE)
        .topics("m:site//.")
        .message_content("/m:Never")
        .producer_properties("true()")
        .raw()
        .termination_time(later());
    let subscription = client.subscribe(broker, unmet).await?;
    read_each(client, &subscription, namespace, of_subscription).await?;
    client.pause(&subscription).await?;
    client.resume(&subscription).await?;
    assert_eq!(client.renew(&subscription, None).await?, None);
    client.unsubscribe(&subscription).await?;

    let payloads: [Payload; 4] = [
        element("Reading", "3")?.into(),
        "plain".into(),
        "\u{1}".into(),
        Payload::Bytes(vec![0, 255]),
    ];
    let mut notifications = payloads.map(|payload| Notification::new(topic.clone(), payload));
    notifications[0].producer = Some(consumer.clone());
    client.notify(broker, &notifications).await?;
    assert_eq!(client.current_message(broker, &topic).await?, notifications[3].payload);
    read_each(client, broker, namespace, of_producer).await?;
    read_each(client, broker, "http://docs.oasis-open.org/wsn/t-1", "TopicSet").await?;

    let pull_point = client.create_pull_point(broker).await?;
    client.notify(&pull_point, &notifications).await?;
    assert_eq!(client.pull(&pull_point, 9).await?, notifications);
    client.destroy_pull_point(&pull_point).await?;

    let registration = client.register_publisher(broker, &[topic], None).await?;
    read_each(client, &registration, BROKER, "Topic Demand CreationTime").await?;
    Ok(client.destroy_registration(&registration).await?)
}
