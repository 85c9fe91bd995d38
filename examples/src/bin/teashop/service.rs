//! What the shop does about its orders.

use std::sync::Arc;
use std::time::Duration;

use jms_api::container::{Context, HandlerResult, reject, snooze};
use jms_api::prelude::*;
use jms_api::{DestinationPolicy, FactoryOptions, Policies, Recurrence, Schedule, Start};
use serde::{Deserialize, Serialize};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// What is published to `topic:events` when an order is placed or paid.
#[derive(Serialize, Deserialize)]
pub(crate) struct Event {
    pub(crate) order: i64,
    pub(crate) item: String,
    pub(crate) is_paid: bool,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) remind_after: Duration,
    pub(crate) recheck_after: Duration,
    pub(crate) sold_out: Vec<String>,
}

pub(crate) fn options() -> jms_api::Result<FactoryOptions> {
    let events = DestinationPolicy::new().retain(7 * DAY).last_value_key("subject");
    let emails = DestinationPolicy::new().rate("10/1s".parse()?);
    let policies = Policies::new().with("topic:events", events)?.with("queue:emails", emails)?;
    Ok(FactoryOptions::new().policies(policies))
}

/// Gives the containers that follow up on orders, and that ship them.
pub(crate) async fn start(
    factory: Arc<dyn ConnectionFactory>,
    Settings { remind_after, recheck_after, sold_out }: Settings,
) -> jms_api::Result<[Container; 2]> {
    let nightly = Recurrence::cron("30 2 * * *", "Europe/Berlin")?;
    let (emails, text) = (Destination::queue("emails")?, Message::text("count the stock"));
    let session = factory.connect().await?.create_session(AckMode::Auto).await?;
    session.put_schedule(Schedule::new("stocktaking", nightly, &emails, text)).await?;

    let events = Source::shared_durable("events", "follow-up")?.start(Start::Beginning);
    let following = Container::builder(factory.clone(), events)
        .start_typed(move |event, context| follow_up(event, context, remind_after))
        .await?;
    let shipping = Container::builder(factory, Source::queue("shipping")?)
        .start_typed(move |event: Event, context| async move {
            if !event.is_paid {
                return Err(reject("the order is not paid"));
            }
            if sold_out.contains(&event.item) {
                return Err(snooze(recheck_after)); // spends no attempt, and other orders pass
            }
            context
                .send(&emails, Message::text(format!("order {} has shipped", event.order)))
                .await?;
            Ok(())
        })
        .await?;
    Ok([following, shipping])
}

async fn follow_up(event: Event, context: Context, remind_after: Duration) -> HandlerResult {
    let (emails, key) = (Destination::queue("emails")?, format!("reminder-{}", event.order));
    if event.is_paid {
        context.cancel_delayed(&emails, &key).await?;
        context.send(&Destination::queue("shipping")?, Message::object(&event)?).await?;
    } else {
        let reminder = Message::text(format!("please pay for order {}", event.order));
        let later = SendOptions::new().to(&emails).delivery_delay(remind_after).delay_key(key);
        context.send_with(reminder, later).await?;
    }
    Ok(()) // all of this commits together with the event's acknowledgement
}

#[tokio::test(start_paused = true)]
async fn only_the_unpaid_order_gets_a_reminder() -> jms_api::Result<()> {
    let factory = jms_api::factory_with("mem://", options()?).await?;
    let settings = Settings { remind_after: DAY, recheck_after: DAY, sold_out: vec![] };
    let [following, shipping] = start(factory.clone(), settings).await?;
    let session = factory.connect().await?.create_session(AckMode::Auto).await?;
    let events = session.create_producer(&Destination::topic("events")?).await?;
    for (order, is_paid) in [(1, false), (2, false), (2, true)] {
        events.send(Message::object(&Event { order, item: "tea".into(), is_paid })?).await?;
    }
    let not_nightly = Source::queue("emails")?.selector("JMS_Schedule IS NULL");
    let mut emails = session.consumer(not_nightly).await?;
    following.idle().await?;
    shipping.idle().await?;
    assert_eq!(emails.try_receive().await?.into_delivery().unwrap().text()?, "order 2 has shipped");

    let reminder = emails.receive_timeout(2 * DAY).await?; // takes no time
    assert_eq!(reminder.into_delivery().unwrap().text()?, "please pay for order 1");
    assert!(emails.receive_timeout(2 * DAY).await?.into_delivery().is_none());
    Ok(())
}
