//! Moves money between accounts in PostgreSQL, kills its workers at random, and checks the books.

use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use jms_api::container::{Context, HandlerResult};
use jms_api::postgres::ProducerExt;
use jms_api::prelude::*;
use jms_examples::{Stop, drain, exit_code};
use serde::{Deserialize, Serialize};
use sqlx::postgres::{PgConnectOptions, PgPool};
use sqlx::{Postgres, Transaction};
use tokio::process::{Child, Command};

const ACCOUNTS: i32 = 20;
const WORKERS: usize = 3;

/// Works in a new schema, which it drops at the end.
#[derive(Parser)]
struct Arguments {
    /// The database, such as postgres://USER:PASSWORD@HOST/DATABASE.
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    url: String,
    /// How many transfers are ordered.
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(i32).range(1..))]
    transfers: i32,
    /// Be a worker, in this schema.
    #[arg(long, hide = true)]
    work_in: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Transfer {
    from: i32,
    to: i32,
    cents: i32,
}

/// The tables and the queues share a schema here only so that one statement drops them all.
async fn open(url: &str, schema: &str) -> Result<(PgPool, std::sync::Arc<dyn ConnectionFactory>)> {
    let options = url.parse::<PgConnectOptions>()?.options([("search_path", schema)]);
    let separator = if url.contains('?') { '&' } else { '?' };
    let factory = jms_api::factory(&format!("{url}{separator}schema={schema}")).await?;
    Ok((PgPool::connect_with(options).await?, factory))
}

/// It has no check for repeats, and needs none.
async fn book(
    message: ReceivedMessage,
    context: Context,
    mut transaction: Transaction<'static, Postgres>,
) -> HandlerResult<Transaction<'static, Postgres>> {
    let Transfer { from, to, cents } = context.decode()?;
    let mut changes = [(from, -cents), (to, cents)];
    // Rows that are locked in one order cannot deadlock.
    changes.sort_unstable();
    for (account, change) in changes {
        let update = sqlx::query("UPDATE accounts SET cents = cents + $2 WHERE id = $1");
        update.bind(account).bind(change).execute(&mut *transaction).await?;
    }
    context.send(&Destination::queue("receipts")?, message.to_message()).await?;
    Ok(transaction)
}

async fn work(url: &str, schema: &str, stop: &Stop) -> Result<()> {
    let (pool, factory) = open(url, schema).await?;
    let builder = Container::builder(factory, Source::queue("transfers")?).concurrency(2);
    Ok(drain(builder.start_in_transaction(pool, book).await?, stop).await?)
}

/// Each order's row and its message commit together. Some are given up, and leave neither.
async fn order(pool: &PgPool, producer: &dyn Producer, transfers: i32) -> Result<()> {
    let mut ordered = 0;
    while ordered < transfers {
        let [from, to] = [(); 2].map(|()| fastrand::i32(1..=ACCOUNTS));
        let (cents, mut transaction) = (fastrand::i32(1..10_000), pool.begin().await?);
        let insert = sqlx::query("INSERT INTO orders VALUES ($1, $2, $3)");
        insert.bind(from).bind(to).bind(cents).execute(&mut *transaction).await?;
        producer.send_in(&mut transaction, Message::object(&Transfer { from, to, cents })?).await?;
        if fastrand::u8(..10) > 0 {
            transaction.commit().await?;
            ordered += 1;
        }
    }
    Ok(())
}

async fn depth(connection: &dyn Connection, queue: &str) -> Result<u64> {
    let stats = connection.admin().stats().await?;
    Ok(stats.iter().find(|one| one.destination.name() == queue).map_or(0, |one| one.depth))
}

async fn audit(
    arguments: &Arguments,
    schema: &str,
    pool: &PgPool,
    connection: &dyn Connection,
) -> Result<()> {
    let tables = format!(
        "CREATE TABLE accounts AS SELECT generate_series(1, {ACCOUNTS}) AS id, 0::bigint AS cents;
         CREATE TABLE orders (payer integer, payee integer, cents integer)"
    );
    sqlx::raw_sql(&tables).execute(pool).await?;
    let session = connection.create_session(AckMode::Auto).await?;
    order(
        pool,
        &session.create_producer(&Destination::queue("transfers")?).await?,
        arguments.transfers,
    )
    .await?;

    let start_worker = || {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--work-in", schema]).env("DATABASE_URL", &arguments.url);
        command.stdin(Stdio::null()).kill_on_drop(true).spawn()
    };
    let mut workers = (0..WORKERS).map(|_| start_worker()).collect::<Result<Vec<Child>, _>>()?;
    let (mut kills, mut before) = (0, depth(connection, "transfers").await?);
    while before > 0 {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(20..200))).await;
        let (victim, left) =
            (&mut workers[fastrand::usize(..WORKERS)], depth(connection, "transfers").await?);
        ensure!(victim.try_wait()?.is_none(), "a worker has failed by itself");
        if left < before {
            victim.kill().await?;
            (*victim, kills) = (start_worker()?, kills + 1);
        }
        before = left;
    }
    for mut worker in workers {
        worker.kill().await?;
    }

    let question = "SELECT count(*) FROM accounts WHERE cents <> (
        SELECT coalesce(sum(cents * ((payee = id)::integer - (payer = id)::integer)), 0) FROM orders)";
    let wrong: i64 = sqlx::query_scalar(question).fetch_one(pool).await?;
    let receipts = depth(connection, "receipts").await?;
    println!(
        "transfers={} kills={kills} receipts={receipts} wrong-accounts={wrong}",
        arguments.transfers
    );
    ensure!(wrong == 0 && receipts == arguments.transfers as u64, "the books do not balance");
    println!("the books balance");
    Ok(())
}

async fn run(arguments: Arguments) -> Result<()> {
    let stop = Stop::listen()?;
    if let Some(schema) = &arguments.work_in {
        return work(&arguments.url, schema, &stop).await;
    }
    let schema = format!("books_{:08x}", fastrand::u32(..));
    let (pool, factory) = open(&arguments.url, &schema).await?;
    let connection = factory.connect().await?;
    let outcome = stop.unless(audit(&arguments, &schema, &pool, &*connection)).await;
    connection.close().await?;
    factory.close().await?;
    sqlx::raw_sql(&format!("DROP SCHEMA {schema} CASCADE")).execute(&pool).await?;
    outcome
}

#[tokio::main]
async fn main() -> ExitCode {
    exit_code(run(Arguments::parse()).await)
}
