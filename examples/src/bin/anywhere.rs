//! One program for every provider: the build's features and the URL choose, and the code is the same.
//!
//! Usage: `anywhere URL`.

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use jms_api::prelude::*;

#[tokio::main]
async fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(|one| one.into_string()).collect();
    let [Ok(url)] = arguments.as_slice() else {
        eprintln!("Usage: anywhere URL");
        return ExitCode::from(2);
    };
    if let Err(error) = run(url).await {
        eprintln!("Error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn run(url: &str) -> Result<(), Box<dyn Error>> {
    let connection = jms_api::connect(url).await?;
    let outcome = round_trip(&connection).await;
    connection.close().await?;
    outcome
}

async fn round_trip(connection: &dyn Connection) -> Result<(), Box<dyn Error>> {
    let mut session = connection.create_session(AckMode::Client).await?;
    let queue = Destination::queue("example.greetings")?;
    let producer = session.create_producer(&queue).await?;
    let mut consumer = session.create_consumer(queue.into()).await?;

    producer.send(Message::text("hello")).await?;
    let received = consumer.receive_timeout(Duration::from_secs(30)).await?;
    let greeting = received.into_delivery().ok_or("the greeting did not come back in 30 s")?;
    println!("{} through {}", greeting.text()?, connection.metadata().provider_name());
    Ok(session.acknowledge().await?)
}
