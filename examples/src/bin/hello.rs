//! The README's program. A test keeps the two the same.

use jms_api::prelude::*;

#[tokio::main]
async fn main() -> jms_api::Result<()> {
    let connection = jms_api::connect("file:./jms-data").await?;
    let mut session = connection.create_session(AckMode::Transacted).await?;
    let producer = session.create_producer(&Destination::queue("orders")?).await?;
    let mut consumer = session.create_consumer(Source::queue("orders")?).await?;

    let mut tx = session.transaction();
    tx.send(&producer, Message::text("2 teas")).await?;
    tx.commit().await?; // on disk when this returns

    let mut tx = session.transaction(); // rolls back if dropped
    if let Some(order) = tx.receive(&mut consumer).await? {
        println!("received {}", order.text()?);
    }
    tx.commit().await?;
    connection.close().await
}
