//! Metrics.

use jms_api::prelude::*;
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::container::support::{Broker, queue};

/// The sum of the series that have this name and these labels.
fn total(page: &str, name: &str, labels: &[&str]) -> f64 {
    let series = page.lines().filter_map(|line| line.rsplit_once(' ')).filter(|(key, _)| {
        key.split('{').next() == Some(name) && labels.iter().all(|label| key.contains(label))
    });
    series.map(|(_, value)| value.parse::<f64>().unwrap()).sum()
}

#[tokio::test]
async fn sends_deliveries_calls_and_failures_are_counted() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let broker = Broker::new().await;
    broker.fill("in", ["a", "b"]).await;
    let container = (broker.container().start(|message, context| async move {
        if message.text()? == "a" && !message.is_redelivered() {
            panic!("once more");
        }
        Ok(context.send(&queue("out"), message.to_message()).await.map(drop)?)
    }))
    .await
    .unwrap();
    broker.texts("out", 2).await;
    assert_eq!(total(&recorder.handle().render(), "jms_client_sessions", &[]), 1.0);
    container.shutdown().await.unwrap();

    let page = recorder.handle().render();
    let (input, output) = (r#"destination_name="in""#, r#"destination_name="out""#);
    for (name, labels, expected) in [
        ("messaging_client_sent_messages", &[input, r#"messaging_system="jms""#][..], 2.0),
        ("messaging_client_sent_messages", &[output], 2.0),
        ("messaging_client_consumed_messages", &[input], 3.0),
        ("messaging_client_consumed_messages", &[output], 2.0),
        ("messaging_process_duration_count", &[input], 3.0),
        ("messaging_process_duration_count", &[r#"error_type="panic""#], 1.0),
        ("messaging_client_operation_duration_count", &[r#"name="commit""#], 2.0),
        ("messaging_client_operation_duration_count", &[r#"name="rollback""#], 1.0),
        ("jms_client_sessions", &[], 0.0),
    ] {
        assert_eq!(total(&page, name, labels), expected, "{name} {labels:?} in\n{page}");
    }
}

#[tokio::test]
async fn temporary_destinations_share_a_label_and_a_message_counts_once() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let broker = Broker::new().await;
    let session = broker.direct.create_session(AckMode::Auto).await.unwrap();
    for _ in 0..3 {
        let temporary = session.create_temporary_queue().await.unwrap();
        broker.fill(&temporary.to_string(), ["a"]).await;
        let mut consumer = session.create_consumer(temporary.into()).await.unwrap();
        let delivery = consumer.receive().await.unwrap().unwrap();
        delivery.traced(async { delivery.text().map(drop) }).await.unwrap();
    }
    let page = recorder.handle().render();
    for name in ["client_sent_messages", "client_consumed_messages", "process_duration_count"] {
        assert_eq!(total(&page, &format!("messaging_{name}"), &["(temporary)"]), 3.0, "{name}");
    }
}
