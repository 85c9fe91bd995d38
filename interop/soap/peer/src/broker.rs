//! Uses someone else's broker, which need offer no more than simple topics in 1.3.

use std::time::{Duration, UNIX_EPOCH};

use jms_api::soap::{
    Client, Endpoint, Fault, Listener, Notification, NotificationConsumer, Subscribe, Topic,
};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::support::{EXAMPLE, Outcome, PATIENCE, element, later};

pub(crate) async fn check(broker: &Endpoint, pull_points: &Endpoint) -> Outcome {
    let client = Client::new().timeout(PATIENCE);
    // CXF passes a topic on without the declaration of its prefix.
    for namespace in ["", EXAMPLE] {
        let topic = Topic::new(namespace, "readings")?;
        timeout(PATIENCE, be_called_back(&client, broker, &topic)).await??;
        timeout(PATIENCE, pull(&client, broker, pull_points, &topic)).await??;
    }
    Ok(())
}

async fn publish(client: &Client, broker: &Endpoint, topic: &Topic, text: &str) -> Outcome {
    let notification = Notification::new(topic.clone(), element("Reading", text)?);
    Ok(client.notify(broker, &[notification]).await?)
}

fn text(notification: &Notification) -> String {
    notification.payload.text().unwrap_or_default()
}

async fn be_called_back(client: &Client, broker: &Endpoint, topic: &Topic) -> Outcome {
    let (sender, mut inbox) = mpsc::unbounded_channel();
    let consumer = NotificationConsumer::start(Listener::bind("127.0.0.1:0").await?, move |one| {
        std::future::ready(sender.send(one).map_err(|_| Fault::receiver("the check is over")))
    })?;
    let request = Subscribe::new(consumer.endpoint().clone()).topic(topic.clone());
    let subscription = client.subscribe(broker, request).await?;
    publish(client, broker, topic, "1 < ñ").await?;
    let first = inbox.recv().await.ok_or("the consumer stopped")?;
    assert_eq!(text(&first), "1 < ñ");
    assert_eq!(
        first.topic.map(|one| one.steps()[0].local().to_owned()).as_deref(),
        Some("readings")
    );

    client.pause(&subscription).await?;
    client.resume(&subscription).await?;
    assert_eq!(client.renew(&subscription, Some(later())).await?, Some(later()));
    publish(client, broker, topic, "2").await?;
    assert_eq!(text(&inbox.recv().await.ok_or("the consumer stopped")?), "2");

    let refusal = client.renew(&subscription, Some(UNIX_EPOCH)).await.err();
    assert_eq!(
        refusal.as_ref().and_then(|one| one.code()),
        Some("UnacceptableTerminationTimeFault")
    );
    client.unsubscribe(&subscription).await?;
    assert!(client.pause(&subscription).await.is_err());
    consumer.close().await;
    Ok(())
}

async fn pull(client: &Client, broker: &Endpoint, maker: &Endpoint, topic: &Topic) -> Outcome {
    let pull_point = client.create_pull_point(maker).await?;
    let request = Subscribe::new(pull_point.clone()).topic(topic.clone());
    let subscription = client.subscribe(broker, request).await?;
    publish(client, broker, topic, "3").await?;
    let mut pulled = Vec::new();
    while pulled.is_empty() {
        sleep(Duration::from_millis(20)).await;
        pulled = client.pull(&pull_point, 10).await?;
    }
    assert_eq!(pulled.iter().map(text).collect::<Vec<_>>(), ["3"]);
    client.unsubscribe(&subscription).await?;
    Ok(client.destroy_pull_point(&pull_point).await?)
}
