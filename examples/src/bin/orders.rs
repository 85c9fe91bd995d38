//! Sends durable orders, reopens the store, and turns each order into an invoice in a transaction.
//!
//! Usage: `orders [URL]`. The default is `file:./jms-data`.

use jms_api::Result;
use jms_api::prelude::*;
use serde::{Deserialize, Serialize};

const ORDERS: u32 = 1000;

#[derive(Serialize, Deserialize)]
struct Order {
    number: u32,
    quantity: u32,
    unit_cents: u32,
}

#[derive(Serialize, Deserialize)]
struct Invoice {
    order: u32,
    cents: u64,
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "file:./jms-data".to_owned());
    take_orders(&url).await?;
    bill_orders(&url).await?;
    collect_invoices(&url).await
}

async fn take_orders(url: &str) -> Result<()> {
    let connection = jms_api::connect(url).await?;
    let session = connection.create_session(AckMode::Auto).await?;
    let orders = session.create_producer(&Destination::queue("example.orders")?).await?;

    // Pipelined, so that many orders share each sync of the disk.
    let mut confirmations = Vec::new();
    for number in 1..=ORDERS {
        let order = Order { number, quantity: 1 + number % 5, unit_cents: 250 };
        confirmations.push(orders.start_send(Message::object(&order)?).await?);
    }
    for confirmation in confirmations {
        confirmation.await?;
    }
    println!("sent {ORDERS} orders, and closed the store");
    connection.close().await
}

async fn bill_orders(url: &str) -> Result<()> {
    let connection = jms_api::connect(url).await?;
    let mut session = connection.create_session(AckMode::Transacted).await?;
    let mut orders = session.create_consumer(Source::queue("example.orders")?).await?;
    let invoices = session.create_producer(&Destination::queue("example.invoices")?).await?;

    let mut billed = 0;
    loop {
        // Killed at any point, this leaves either the order or its invoice, and never both.
        let mut tx = session.transaction();
        let Received::Message(delivery) = tx.try_receive(&mut orders).await? else { break };
        let order: Order = delivery.object()?;
        let cents = u64::from(order.quantity) * u64::from(order.unit_cents);
        tx.send(&invoices, Message::object(&Invoice { order: order.number, cents })?).await?;
        tx.commit().await?;
        billed += 1;
    }
    println!("reopened it, and billed {billed} orders, each in a transaction");
    connection.close().await
}

async fn collect_invoices(url: &str) -> Result<()> {
    let connection = jms_api::connect(url).await?;
    let mut session = connection.create_session(AckMode::Client).await?;
    let mut invoices = session.create_consumer(Source::queue("example.invoices")?).await?;

    let (mut count, mut cents) = (0, 0);
    while let Received::Message(delivery) = invoices.try_receive().await? {
        count += 1;
        cents += delivery.object::<Invoice>()?.cents;
    }
    println!("reopened it, and found {count} invoices for {}.{:02}", cents / 100, cents % 100);
    session.acknowledge().await?;
    connection.close().await
}
