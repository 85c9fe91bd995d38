//! Fills a store with the traffic of a small shop, some of which goes wrong, and serves the console
//! to look at it with.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use clap::Parser;
use jms_api::console::{Console, ConsoleOptions};
use jms_api::prelude::*;
use jms_api::{DestinationPolicy, FactoryOptions, Policies, Recurrence, Schedule};
use jms_examples::Stop;
use serde_json::json;
use tokio::time::sleep;

const REGIONS: [&str; 4] = ["eu", "eu", "us", "asia"];
const TEAS: [&str; 4] = ["assam", "sencha", "oolong", "rooibos"];
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Arguments {
    /// The store. This replaces its policies, so give it one of its own
    #[arg(long, default_value = "mem://")]
    url: String,

    /// Where to serve the console, on loopback
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
}

fn policies() -> jms_api::Result<Policies> {
    let twice = RedeliveryPolicy::new().max_deliveries(2);
    let patiently = RedeliveryPolicy::new().backoff(MINUTE, 10 * MINUTE).keep_order(false);
    Policies::new()
        .with("queue:payments", DestinationPolicy::new().redelivery(twice))?
        .with("queue:webhooks", DestinationPolicy::new().redelivery(patiently))?
        .with("queue:emails", DestinationPolicy::new().rate("10/s".parse()?))?
        .with("topic:orders.placed", DestinationPolicy::new().retain_bytes(8 << 20))
}

fn pick(all: [&'static str; 4]) -> &'static str {
    all[fastrand::usize(..all.len())]
}

/// Takes orders for ever, in waves.
async fn take_orders(session: &dyn Session) -> jms_api::Result<()> {
    let (producer, began) =
        (session.create_producer_with(SendOptions::new()).await?, Instant::now());
    for number in 1000u64.. {
        let region = pick(REGIONS);
        let order = json!({"order": number, "tea": pick(TEAS), "grams": 50 * fastrand::u32(1..10)});
        let order = Message::object(&order)?.with_property("region", region)?;
        let now_and_then = [
            (1, "topic:orders.placed"),
            (1, "queue:payments"),
            (2, "queue:emails"),
            (3, "queue:shipping"),
            (9, "queue:webhooks"),
            (25, "queue:invoices"),
        ];
        for (_, to) in now_and_then.into_iter().filter(|(every, _)| number % every == 0) {
            // A queue that nobody reads must not fill up while this runs.
            let options = SendOptions::new().to(&to.parse()?).time_to_live(60 * MINUTE);
            producer.send_with(order.clone(), options).await?;
        }
        if number % 40 == 0 {
            let later =
                SendOptions::new().to(&Destination::queue("emails")?).delivery_delay(30 * MINUTE);
            producer.send_with(order, later.delay_key(format!("review-{number}"))).await?;
        }
        let seconds = began.elapsed().as_secs_f64();
        let per_second = 18. + 9. * (seconds / 23.).sin() + 4. * (seconds / 7.).sin();
        sleep(Duration::from_secs_f64(1. / per_second)).await;
    }
    Ok(())
}

/// Works on messages for ever, as a service of this name. One in `odds` fails with one of the errors.
async fn work(
    factory: &dyn ConnectionFactory,
    name: &str,
    source: Source,
    odds: u32,
    errors: &[&str],
) -> jms_api::Result<()> {
    loop {
        let connection =
            factory.create_connection_with(jms_api::ConnectionOptions::new().app_id(name)).await?;
        connection.start().await?;
        let mut consumer = connection
            .create_session(AckMode::Individual)
            .await?
            .create_consumer(source.clone())
            .await?;
        // An operator can close the connection.
        while let Ok(Some(message)) = consumer.receive().await {
            sleep(Duration::from_millis(fastrand::u64(5..40))).await;
            let number = message
                .decode::<serde_json::Value>()
                .ok()
                .and_then(|order| order["order"].as_u64());
            let error = number.filter(|number| number % u64::from(odds) == 0).and_then(|number| {
                errors.get(number as usize / odds as usize % errors.len().max(1))
            });
            drop(match error {
                Some(error) => message.fail(error).await,
                None => message.ack().await,
            });
        }
        sleep(Duration::from_secs(1)).await;
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (Arguments { url, listen }, stop) = (Arguments::parse(), Stop::listen()?);
    let factory = jms_api::factory_with(&url, FactoryOptions::new().policies(policies()?)).await?;
    let session = factory.connect().await?.create_session(AckMode::Auto).await?;
    let nightly = Recurrence::cron("0 2 * * *", "Europe/Berlin")?;
    session
        .put_schedule(Schedule::new(
            "sales-report",
            nightly,
            &Destination::queue("reports")?,
            Message::text("sales"),
        ))
        .await?;

    let console = Console::start(factory.clone(), ConsoleOptions::new())?;
    let application = console.router().into_make_service_with_connect_info::<SocketAddr>();
    let listener = tokio::net::TcpListener::bind(listen).await?;
    eprintln!("ready at http://{}", listener.local_addr()?);

    let services: [(_, _, _, &[&str]); 5] = [
        (
            "payments",
            Source::queue("payments")?,
            61,
            &["the card was declined", "the card has expired", "the card was declined"],
        ),
        ("mailer", Source::queue("emails")?, 1, &[]),
        ("warehouse", Source::queue("shipping")?.selector("region <> 'asia'"), 1, &[]),
        ("notifier", Source::queue("webhooks")?, 13, &["the partner's server answers 503"]),
        ("analytics", Source::shared_durable("orders.placed", "analytics")?, 1, &[]),
    ];
    let working =
        services.map(|(name, source, odds, errors)| work(&*factory, name, source, odds, errors));
    tokio::select! {
        served = axum::serve(listener, application).into_future() => served?,
        worked = futures::future::try_join_all(working) => drop(worked?),
        taken = take_orders(&*session) => taken?,
        () = stop.requested() => {}
    }
    console.close().await;
    Ok(())
}
