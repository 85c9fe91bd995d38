//! From a publish, or the change of a property, to its callbacks.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use jms_api::soap::{
    Client, Endpoint, Listener, Notification, NotificationConsumer, PropertyChange, Subscribe, Xml,
    pfjm,
};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::mpsc::{self, UnboundedSender};

use crate::Result;
use crate::servers::property;

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Args)]
pub(crate) struct Arguments {
    /// The server that the publisher calls, or with --property, the resource
    publisher_at: String,
    /// The server that the subscribers call
    subscribers_at: String,
    #[arg(long)]
    property: bool,
    #[arg(long)]
    live: usize,
    /// Half of them refuse connections, and half never answer
    #[arg(long, default_value_t = 0)]
    dead: usize,
    #[arg(long)]
    bytes: usize,
    #[arg(long)]
    count: usize,
}

/// One letter, which follows the alphabet from message to message.
fn body(number: usize, bytes: usize) -> String {
    char::from(b'a' + (number % 26) as u8).to_string().repeat(bytes)
}

/// Reports when each callback comes, or nothing for one that is not the next.
async fn consumer(
    bytes: usize,
    arrivals: UnboundedSender<Option<Instant>>,
) -> Result<NotificationConsumer> {
    let seen = AtomicUsize::new(0);
    let check = move |notification: Notification| {
        let text = notification
            .value_change()
            .map_or(notification.payload.text(), |change| change.new.first().map(Xml::text));
        _ = arrivals
            .send((text == Some(body(seen.fetch_add(1, SeqCst), bytes))).then(Instant::now));
        std::future::ready(Ok(()))
    };
    Ok(NotificationConsumer::start(Listener::bind("127.0.0.1:0").await?, check)?)
}

/// Gives messages a second, each counted once however many get it.
pub(crate) async fn run(arguments: Arguments) -> Result<f64> {
    let Arguments { publisher_at, subscribers_at, property: by_property, live, dead, bytes, count } =
        arguments;
    let (client, (arrive, mut arrivals), mut consumers) =
        (Client::new(), mpsc::unbounded_channel(), Vec::new());
    for _ in 0..live {
        consumers.push(consumer(bytes, arrive.clone()).await?);
    }
    let (refusing, silent) = (TcpSocket::new_v4()?, TcpListener::bind("127.0.0.1:0").await?);
    refusing.bind("127.0.0.1:0".parse()?)?;
    let graves = [refusing.local_addr()?, silent.local_addr()?]
        .map(|address| Endpoint::new(format!("http://{address}/")));
    let endpoints: Vec<_> = consumers
        .iter()
        .map(NotificationConsumer::endpoint)
        .chain(graves.iter().cycle().take(dead))
        .cloned()
        .collect();

    let (board, topic) = (Endpoint::new(&publisher_at), format!("bench.{}", std::process::id()));
    let (mut subscriptions, mut subscribers, mut publisher) = (Vec::new(), Vec::new(), None);
    if by_property {
        for endpoint in endpoints {
            subscriptions.push(
                client
                    .subscribe(&board, Subscribe::new(endpoint).topic(property()?.into()))
                    .await?,
            );
        }
    } else {
        let factory = pfjm::Factory::find(client.clone(), &subscribers_at).await?;
        for (number, endpoint) in endpoints.iter().enumerate() {
            let subscriber =
                factory.create_subscriber(&topic, &format!("{topic}.{number}")).await?;
            subscriber.subscribe(endpoint).await?;
            subscribers.push(subscriber);
        }
        publisher = Some(
            pfjm::Factory::find(client.clone(), &publisher_at)
                .await?
                .create_publisher(&topic)
                .await?,
        );
    }

    for text in (0..count).map(|number| body(number, bytes)) {
        match &publisher {
            Some(publisher) => drop(publisher.publish(&text).await?),
            None => {
                client
                    .set_properties(
                        &board,
                        &[PropertyChange::Update(vec![Xml::element(&property()?, text)?])],
                    )
                    .await?
            }
        }
    }
    let mut times = Vec::new();
    while times.len() < count * live {
        let arrival = tokio::time::timeout(PATIENCE, arrivals.recv()).await?.flatten();
        times.push(arrival.ok_or("a callback was lost, repeated or out of order")?);
    }
    for subscription in subscriptions {
        client.unsubscribe(&subscription).await?;
    }
    stream::iter(subscribers).map(Ok).try_for_each(pfjm::Subscriber::unsubscribe).await?;
    let (first, last) =
        times.iter().min().zip(times.iter().max()).ok_or("there is no callback to time")?;
    Ok(count as f64 / last.duration_since(*first).as_secs_f64())
}
