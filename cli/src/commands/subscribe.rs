//! `jms subscribe`.

use clap::Args;
use jms_api::AckMode;

use crate::failure::Result;
use crate::interrupt::Interrupt;
use crate::provider::Provider;
use crate::subscription;

#[derive(Args)]
pub(crate) struct Arguments {
    /// topic:NAME, where the level * stands for any one level and a final > for one or more
    topic: String,

    /// The subscription's name. If it exists with another topic or selector, it is replaced, and
    /// what it holds is discarded
    #[arg(long, value_name = "NAME")]
    durable: String,

    /// Let several receivers compete for it; give the same name as --durable
    #[arg(long, value_name = "NAME")]
    shared: Option<String>,

    /// Collect only the messages for which this condition is true
    #[arg(long, allow_hyphen_values = true)]
    selector: Option<String>,
}

pub(super) async fn run(
    arguments: Arguments,
    provider: &Provider,
    interrupt: &Interrupt,
) -> Result<()> {
    let subscription = subscription::named(Some(arguments.durable), arguments.shared)?;
    let client_id = subscription::default_client_id(subscription.as_ref());
    let topic = provider.destination(&arguments.topic)?;
    let source = subscription::source(&topic, subscription, arguments.selector)?;
    provider
        .with_connection(client_id, async |connection| {
            let subscribing = async {
                let session = connection.create_session(AckMode::Client).await?;
                session.create_consumer(source).await?.close().await
            };
            Ok(interrupt.or_give_up(subscribing).await??)
        })
        .await
}
