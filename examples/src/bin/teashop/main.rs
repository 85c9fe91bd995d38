//! A shop that keeps its orders in SQLite, and uses reminders, a schedule, a rate and a retained topic.

mod outbox;
mod service;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use clap::{Parser, Subcommand};
use futures::future::try_join_all;
use jms_api::Start;
use jms_api::prelude::*;
use jms_examples::{Stop, drain};
use rusqlite::{OptionalExtension, Transaction};

use self::outbox::Database;
use self::service::{Event, Settings};

const ORDERS: &str = "CREATE TABLE IF NOT EXISTS orders
    (id INTEGER PRIMARY KEY AUTOINCREMENT, item TEXT NOT NULL, is_paid INTEGER NOT NULL DEFAULT 0)";

/// Takes orders, reminds those who do not pay, and ships to those who do.
#[derive(Parser)]
struct Arguments {
    /// The provider.
    #[arg(long, env = "JMS_URL", hide_env_values = true, default_value = "file:./jms-data")]
    url: String,
    /// The SQLite database.
    #[arg(long, value_name = "FILE", default_value = "teashop.db")]
    database: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Saves an order, and prints its number.
    Order { item: String },
    /// Saves that an order is paid.
    Pay { order: i64 },
    /// Runs the shop, and prints each email that it sends.
    Run {
        /// How long an order may stay unpaid.
        #[arg(long, value_name = "DURATION", default_value = "24h")]
        remind_after: humantime::Duration,
        /// How long an order for an item that is sold out waits before it is tried again.
        #[arg(long, value_name = "DURATION", default_value = "10m")]
        recheck_after: humantime::Duration,
        /// An item that cannot be shipped.
        #[arg(long, value_name = "ITEM")]
        sold_out: Vec<String>,
    },
    /// Prints the last week's orders as they now stand.
    Status,
}

#[tokio::main]
async fn main() -> ExitCode {
    jms_examples::exit_code(run().await)
}

async fn run() -> Result<()> {
    let Arguments { url, database, command } = Arguments::parse();
    let database = Database::open(database).await?;
    database.transact(|sql| Ok(sql.execute_batch(ORDERS)?)).await?;
    let open = async || jms_api::factory_with(&url, service::options()?).await;
    match command {
        Command::Order { item } => println!("{}", database.transact(|sql| place(sql, item)).await?),
        Command::Pay { order } => database.transact(move |sql| pay(sql, order)).await?,
        Command::Run { remind_after, recheck_after, sold_out } => {
            let (remind_after, recheck_after) = (remind_after.into(), recheck_after.into());
            let (stop, settings) =
                (Stop::listen()?, Settings { remind_after, recheck_after, sold_out });
            serve(open().await?, database, settings, &stop).await?;
        }
        Command::Status => print_status(open().await?).await?,
    }
    Ok(())
}

fn place(sql: &Transaction, item: String) -> Result<i64> {
    let insert = "INSERT INTO orders (item) VALUES (?1) RETURNING id";
    let order = sql.query_row(insert, [&item], |row| row.get(0))?;
    publish(sql, &Event { order, item, is_paid: false }).map(|()| order)
}

fn pay(sql: &Transaction, order: i64) -> Result<()> {
    let update = "UPDATE orders SET is_paid = 1 WHERE id = ?1 AND NOT is_paid RETURNING item";
    let item = sql.query_row(update, [order], |row| row.get(0)).optional()?;
    let item = item.with_context(|| format!("there is no unpaid order {order}"))?;
    publish(sql, &Event { order, item, is_paid: true })
}

fn publish(sql: &Transaction, event: &Event) -> Result<()> {
    outbox::add(sql, &format!("order-{}", event.order), &serde_json::to_string(event)?)
}

async fn serve(
    factory: Arc<dyn ConnectionFactory>,
    database: Database,
    settings: Settings,
    stop: &Stop,
) -> Result<()> {
    let [following, shipping] = service::start(factory.clone(), settings).await?;
    let mailing = Container::builder(factory.clone(), Source::queue("emails")?)
        .start(async |email: ReceivedMessage, _| {
            println!("email: {}", email.text()?);
            Ok(())
        })
        .await?;
    let connection = factory.connect().await?;
    let session = connection.create_session(AckMode::Auto).await?;
    let events = session.create_producer(&Destination::topic("events")?).await?;
    eprintln!("ready");

    let containers = try_join_all([following, shipping, mailing].map(|one| drain(one, stop)));
    tokio::try_join!(stop.or(outbox::relay(database, events)), async { Ok(containers.await?) })?;
    Ok(connection.close().await.and(factory.close().await)?)
}

async fn print_status(factory: Arc<dyn ConnectionFactory>) -> Result<()> {
    let connection = factory.connect().await?;
    let session = connection.create_session(AckMode::Auto).await?;
    let mut newest = session.consumer(Source::topic("events")?.start(Start::Last)).await?;
    while let Some(message) = newest.try_receive().await?.into_delivery() {
        let Event { order, item, is_paid } = message.decode()?;
        println!("order {order}: {item}, {}", if is_paid { "paid" } else { "unpaid" });
    }
    Ok(connection.close().await.and(factory.close().await)?)
}
