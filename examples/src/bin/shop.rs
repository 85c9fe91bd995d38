//! An axum service that takes orders durably, and bills them in a container.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use axum::extract::{Json, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use clap::Parser;
use jms_api::container::{Container, Context, HandlerResult, reject};
use jms_api::prelude::*;
use jms_api::property_names::DEAD_LETTER_REASON;
use jms_api::{ReceivedMessage, RedeliveryPolicy};
use jms_examples::{GRACE, Stop, drain};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// How long a repeat of an order's key is recognised.
const KEY_MEMORY: Duration = Duration::from_secs(24 * 3600);
const MOST_LISTED: usize = 1000;

/// Serves `POST /orders`, `GET /invoices` and `GET /dead-letters`.
#[derive(Parser)]
struct Arguments {
    /// The provider.
    #[arg(long, env = "JMS_URL", hide_env_values = true, default_value = "file:./jms-data")]
    url: String,
    /// Port 0 takes any free one.
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: String,
    /// Cents by item, such as {"tea": 250}. It is read anew for each attempt at an order.
    #[arg(long, value_name = "FILE", default_value = "prices.json")]
    prices: PathBuf,
    /// How often an order is tried before it becomes a dead letter.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    attempts: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    item: String,
    quantity: u32,
}

struct Shop {
    connection: Arc<dyn Connection>,
    orders: Destination,
    invoices: Destination,
    producer: Box<dyn Producer>,
    prices: PathBuf,
}

#[tokio::main]
async fn main() -> ExitCode {
    jms_examples::exit_code(run().await)
}

async fn run() -> Result<()> {
    let Arguments { url, listen, prices, attempts } = Arguments::parse();
    let stop = Stop::listen()?;
    read_prices(&prices).await?;
    let listener = tokio::net::TcpListener::bind(&listen).await;
    let listener = listener.with_context(|| format!("cannot listen at {listen}"))?;

    let factory = jms_api::factory(&url).await?;
    let connection = factory.create_connection().await?;
    let (orders, invoices) =
        (Destination::queue("shop.orders")?, Destination::queue("shop.invoices")?);
    let producer = connection.create_session(AckMode::Auto).await?.create_producer(&orders).await?;
    let shop = Arc::new(Shop { connection, orders, invoices, producer, prices });

    // Good orders pass one that is waiting for its retry.
    let retries = RedeliveryPolicy::new().max_deliveries(attempts).keep_order(false);
    let billing_shop = shop.clone();
    let billing =
        Container::builder(factory.clone(), Source::from(&shop.orders).redelivery(retries))
            .concurrency(4)
            .start_typed(|order, context| async move {
                bill(&billing_shop, order, &context).await.inspect_err(|error| {
                    let (attempt, key) =
                        (context.message().delivery_count(), key_of(context.message()));
                    eprintln!("attempt {attempt} at {key} failed: {error}");
                })
            })
            .await?;

    let routes = axum::Router::new()
        .route("/orders", post(take_order))
        .route("/invoices", get(list_invoices))
        .route("/dead-letters", get(list_dead_letters))
        .with_state(shop.clone());
    eprintln!("ready at http://{}", listener.local_addr()?);
    let serving = tokio::spawn(
        axum::serve(listener, routes).with_graceful_shutdown(stop.requested()).into_future(),
    );

    let drained = drain(billing, &stop).await;
    // A request that is cut off has not been confirmed, so its client sends it again.
    _ = tokio::time::timeout(GRACE, serving).await;
    Ok(drained.and(shop.connection.close().await).and(factory.close().await)?)
}

/// Any error of the provider's. The order may have been taken, and the same key finds that out.
struct Unavailable(jms_api::Error);

impl From<jms_api::Error> for Unavailable {
    fn from(error: jms_api::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Unavailable {
    fn into_response(self) -> Response {
        eprintln!("a request failed: {}", self.0);
        (StatusCode::SERVICE_UNAVAILABLE, "try again later, with the same Idempotency-Key\n")
            .into_response()
    }
}

async fn take_order(
    State(shop): State<Arc<Shop>>,
    headers: HeaderMap,
    Json(order): Json<Order>,
) -> Result<Response, Unavailable> {
    let key = headers.get("Idempotency-Key").and_then(|key| key.to_str().ok());
    let Some(key) = key.filter(|key| (1..=100).contains(&key.len())) else {
        let advice = "give each order an Idempotency-Key of 1 to 100 ASCII characters\n";
        return Ok((StatusCode::BAD_REQUEST, advice).into_response());
    };
    if order.quantity == 0 || !(1..=100).contains(&order.item.len()) {
        let advice = "give an item of 1 to 100 bytes, and a quantity of at least 1\n";
        return Ok((StatusCode::UNPROCESSABLE_ENTITY, advice).into_response());
    }
    let message = Message::object(&order)?.with_correlation_id(key);
    let once = SendOptions::new().dedup_key(format!("shop/{key}"), KEY_MEMORY);
    // This returns once the order and its key are on disk.
    let repeat = shop.producer.send_with(message, once).await?.is_duplicate();
    let status = if repeat { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((status, Json(json!({ "order": key, "repeat": repeat }))).into_response())
}

fn key_of(message: &ReceivedMessage) -> &str {
    message.correlation_id().unwrap_or("an order with no key")
}

async fn read_prices(path: &Path) -> Result<HashMap<String, u64>> {
    let read = async { anyhow::Ok(serde_json::from_slice(&tokio::fs::read(path).await?)?) };
    read.await.with_context(|| format!(r#"{} must be like {{"tea": 250}}"#, path.display()))
}

/// The invoice commits together with the order's receipt, so each order is billed once.
async fn bill(shop: &Shop, order: Order, context: &Context) -> HandlerResult {
    let Order { item, quantity } = order;
    // These errors are retried, since someone may mend the list.
    let prices = read_prices(&shop.prices).await?;
    let price = prices.get(&item).ok_or_else(|| format!("{item:?} has no price"))?;
    // This one goes to the dead-letter queue at once.
    let cents = price.checked_mul(quantity.into()).ok_or_else(|| reject("the total overflows"))?;

    let invoice = json!({ "order": key_of(context.message()), "item": item, "cents": cents });
    context.send(&shop.invoices, Message::object(&invoice)?).await?;
    Ok(())
}

async fn list_invoices(State(shop): State<Arc<Shop>>) -> Result<Json<Vec<Value>>, Unavailable> {
    list(&shop, &shop.invoices, ReceivedMessage::object).await
}

async fn list_dead_letters(State(shop): State<Arc<Shop>>) -> Result<Json<Vec<Value>>, Unavailable> {
    list(&shop, &shop.orders.dead_letter_queue(), |letter| {
        let reason: Option<String> = letter.property(DEAD_LETTER_REASON)?;
        Ok(json!({ "order": key_of(letter), "reason": reason }))
    })
    .await
}

/// The oldest messages of a queue, which stay in it.
async fn list(
    shop: &Shop,
    queue: &Destination,
    show: fn(&ReceivedMessage) -> jms_api::Result<Value>,
) -> Result<Json<Vec<Value>>, Unavailable> {
    let session = shop.connection.create_session(AckMode::Auto).await?;
    let (mut browser, mut listed) = (session.create_browser(queue).await?, Vec::new());
    while listed.len() < MOST_LISTED
        && let Some(message) = browser.next().await?
    {
        listed.push(show(&message)?);
    }
    session.close().await?;
    Ok(Json(listed))
}
