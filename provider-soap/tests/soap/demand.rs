//! The broker's subscriptions at on-demand publishers that are not like our own server.

use axum::http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use jms_core::AckMode;
use jms_provider_soap::{Client, Edition, Endpoint, SoapVersion, Xml};
use tokio::sync::mpsc;

use crate::support::*;

const SOAP_12: &str = "http://www.w3.org/2003/05/soap-envelope";

/// A publisher that speaks only SOAP 1.2, has a clock of its own, and grants at most so many seconds.
/// It tells each operation that it carries out.
async fn publisher(ahead: i64, grants: i64) -> (Endpoint, mpsc::UnboundedReceiver<String>) {
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    let ((tell, told), own) = (mpsc::unbounded_channel(), url.clone());
    let answer = async move |request: String| {
        if !request.contains(SOAP_12) {
            return Err(StatusCode::UNSUPPORTED_MEDIA_TYPE);
        }
        let body = Xml::parse(&request).unwrap().child("Body").unwrap().children().remove(0);
        let now = Timestamp::now() + SignedDuration::from_secs(ahead);
        let end = now + SignedDuration::from_secs(grants);
        let asked = body.child("TerminationTime").or(body.child("RequestedTerminationTime"));
        let asked = asked.map(|one| one.text()).map(|text| {
            text.parse().unwrap_or_else(|_| now + text.parse::<SignedDuration>().unwrap())
        });
        let content = match body.name().local() {
            _ if asked.is_some_and(|asked| asked <= now || asked > end) => {
                "<e:Fault><e:Detail><n:UnacceptableTerminationTimeFault/></e:Detail></e:Fault>"
                    .into()
            }
            name => {
                _ = tell.send(name.to_owned());
                format!(
                    "<n:{name}Response><n:CurrentTime>{now}</n:CurrentTime><n:SubscriptionReference>\
                     <a:Address>{own}</a:Address></n:SubscriptionReference>\
                     <n:TerminationTime>{end}</n:TerminationTime></n:{name}Response>"
                )
            }
        };
        Ok(envelope("", &content).replace("http://schemas.xmlsoap.org/soap/envelope/", SOAP_12))
    };
    tokio::spawn(axum::serve(socket, axum::Router::new().fallback(answer)).into_future());
    (Endpoint::new(url), told)
}

async fn until_told(told: &mut mpsc::UnboundedReceiver<String>, operation: &str) {
    soon(async { while told.recv().await.unwrap() != operation {} }).await;
}

#[tokio::test]
async fn a_publisher_whose_clock_is_ahead_is_renewed_in_time_and_in_its_version_of_soap() {
    let rig = Rig::new().await;
    let renewed = async |client: Client, operation| {
        let (publisher, mut told) = publisher(600, 4).await;
        client.register_publisher(&rig.broker(), &[topic("a")], Some(&publisher)).await.unwrap();
        until_told(&mut told, operation).await;
    };
    tokio::join!(
        renewed(Client::new(), "Renew"),
        renewed(Client::new().soap_version(SoapVersion::V12), "Renew"),
        renewed(Client::new().edition(Edition::Draft), "SetTerminationTime"),
    );
}

#[tokio::test]
async fn a_publisher_whose_clock_is_behind_is_left_alone_for_half_of_what_it_granted() {
    let (rig, (publisher, mut told)) = (Rig::new().await, publisher(-7200, 3600).await);
    Client::new().register_publisher(&rig.broker(), &[topic("a")], Some(&publisher)).await.unwrap();
    until_told(&mut told, "PauseSubscription").await;
    let session = rig.direct().await.create_session(AckMode::Auto).await.unwrap();
    let (_, record) = session.records("soap/default/resource/").await.unwrap().remove(0);
    let record: serde_json::Value = serde_json::from_slice(&record).unwrap();
    let renew_at = record["kind"]["registration"]["demands"][0]["renew_at"].as_str().unwrap();
    let minutes = Timestamp::now().duration_until(renew_at.parse().unwrap()).as_mins();
    assert!((20..=30).contains(&minutes), "{minutes}");
}
