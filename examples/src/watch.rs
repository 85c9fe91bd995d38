//! Following one property of a resource in another process.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use jms_api::soap::{
    Client, Endpoint, Fault, Listener, Notification, NotificationConsumer, QName, Subscribe, Xml,
};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

/// The subscription of a watcher that was killed ends after this.
const LEASE: Duration = Duration::from_secs(60);
/// A renewal also shows that the resource is still there.
const RENEWAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(10);

/// A subscription to a resource property.
#[derive(Debug)]
pub struct Watch {
    client: Client,
    subscription: Endpoint,
    current: Option<Vec<Xml>>,
    changes: mpsc::Receiver<Vec<Xml>>,
    renewing: JoinSet<jms_api::Result<()>>,
    _consumer: NotificationConsumer,
}

impl Watch {
    /// Subscribes, with callbacks to a free port of loopback.
    pub async fn start(resource: &Endpoint, property: QName) -> Result<Self> {
        let (sender, changes) = mpsc::channel(16);
        let pass_on = move |notification: Notification| {
            let sender = sender.clone();
            async move {
                let change = notification.value_change().ok_or(Fault::sender("nothing changed"))?;
                sender.send(change.new).await.map_err(|_| Fault::receiver("nobody is watching"))
            }
        };
        let consumer = NotificationConsumer::start(Listener::bind("127.0.0.1:0").await?, pass_on)?;

        let client = Client::new().timeout(PATIENCE);
        let request = Subscribe::new(consumer.endpoint().clone()).topic(property.clone().into());
        let subscription = client.subscribe(resource, request.lifetime(LEASE)).await?;
        // Read after subscribing, so that no change falls between the two.
        let current = Some(client.property(resource, &property).await?);

        let mut renewing = JoinSet::new();
        renewing.spawn(renew(client.clone(), subscription.clone()));
        Ok(Self { client, subscription, current, changes, renewing, _consumer: consumer })
    }

    /// The property's elements: first as they are, and then after each change. It fails once the
    /// resource is out of reach, and is cancel safe.
    pub async fn next(&mut self) -> Result<Vec<Xml>> {
        if let Some(current) = self.current.take() {
            return Ok(current);
        }
        tokio::select! {
            change = self.changes.recv() => change.context("the consumer has stopped"),
            Some(Ok(Err(error))) = self.renewing.join_next() => {
                Err(error).context("the subscription cannot be renewed")
            }
        }
    }

    /// Unsubscribes. Should that fail, the lease runs out.
    pub async fn close(self) {
        _ = self.client.unsubscribe(&self.subscription).await;
    }
}

async fn renew(client: Client, subscription: Endpoint) -> jms_api::Result<()> {
    loop {
        tokio::time::sleep(RENEWAL).await;
        client.renew(&subscription, Some(SystemTime::now() + LEASE)).await?;
    }
}
