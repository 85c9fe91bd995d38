//! Everyone whom the server calls: its consumers, and a publisher on demand.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use axum::http::{StatusCode, Uri, header};
use jms_api::soap::{Endpoint, Reliability, Xml};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::support::until;

pub(super) const SEQUENCE: &str = "urn:example:sequence";

pub(super) struct Outside {
    pub(super) url: String,
    /// The path and the text of each request.
    heard: Arc<Mutex<Vec<(String, String)>>>,
    pub(super) takes_notifications: Arc<AtomicBool>,
    _serving: JoinSet<std::io::Result<()>>,
}

fn answer(url: &str, request: &str, takes_notifications: bool) -> Option<(String, String)> {
    let (body, rm) = (Xml::parse(request).unwrap(), Reliability::ReliableMessaging.namespace());
    let operation = body.child("Body").unwrap().children().remove(0);
    let identifier = format!("<Identifier>{SEQUENCE}</Identifier>");
    let asked = operation.name();
    let (name, content) = match asked.local() {
        "CreateSequence" => ("CreateSequence", identifier),
        "Subscribe" => (
            "Subscribe",
            format!(
                "<SubscriptionReference><Address xmlns='http://www.w3.org/2005/08/addressing'>\
                 {url}/subscription</Address></SubscriptionReference>"
            ),
        ),
        name @ ("PauseSubscription" | "ResumeSubscription") => (name, String::new()),
        _ => {
            let acknowledgement = format!(
                "<SequenceAcknowledgement xmlns='{rm}'>{identifier}\
                 <AcknowledgementRange Lower='1' Upper='2'/></SequenceAcknowledgement>"
            );
            return takes_notifications.then_some((acknowledgement, String::new()));
        }
    };
    let namespace = asked.namespace();
    Some((String::new(), format!("<{name}Response xmlns='{namespace}'>{content}</{name}Response>")))
}

impl Outside {
    pub(super) async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (heard, takes) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(true)));
        let (own, hearing, taking) = (url.clone(), heard.clone(), takes.clone());
        let handle = move |uri: Uri, request: String| async move {
            let answer = answer(&own, &request, taking.load(SeqCst));
            hearing.lock().push((uri.path().to_owned(), request));
            let (head, body) = answer.ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
            let envelope = format!(
                "<s:Envelope xmlns:s='http://schemas.xmlsoap.org/soap/envelope/'>\
                 <s:Header>{head}</s:Header><s:Body>{body}</s:Body></s:Envelope>"
            );
            Ok::<_, StatusCode>(([(header::CONTENT_TYPE, "text/xml")], envelope))
        };
        let mut serving = JoinSet::new();
        serving.spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        Self { url, heard, takes_notifications: takes, _serving: serving }
    }

    pub(super) fn at(&self, path: &str) -> Endpoint {
        Endpoint::new(format!("{}{path}", self.url))
    }

    pub(super) fn heard_at(&self, path: &str) -> Vec<String> {
        let heard = self.heard.lock();
        heard.iter().filter(|(at, _)| at == path).map(|(_, request)| request.clone()).collect()
    }

    /// The first request at this path that has this text.
    pub(super) async fn hears(&self, path: &str, text: &str) -> String {
        let found = || self.heard_at(path).into_iter().find(|request| request.contains(text));
        until(async || found().is_some()).await;
        found().unwrap()
    }
}
