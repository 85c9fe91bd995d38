//! `soap://`: a real client and a real server, before a provider that follows a script.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use futures::StreamExt;
use jms_api::backend::{
    self, Answer, Backend, Command, EventSink, Hello, Link, Presettle, Provider,
};
use jms_api::soap::{Server, ServerOptions, Xml};
use jms_api::{ConnectionOptions, ErrorKind, Metadata, Policies, Result, async_trait};
use jms_provider_soap::SoapProvider;
use parking_lot::Mutex;

use super::conversation::{Exchange, errors, exchanges, hello, metadata, news};
use crate::support::{assert_golden, soon};

/// Serves the client from the script, and the server itself from memory.
struct Scripted {
    memory: Arc<dyn Backend>,
    script: Arc<Script>,
}

struct Script {
    left: Mutex<VecDeque<Exchange>>,
    heard: Mutex<Vec<Command>>,
    events: Mutex<Option<EventSink>>,
}

#[async_trait]
impl Backend for Scripted {
    async fn connect(&self, who: Hello, events: EventSink) -> Result<(Arc<dyn Link>, Metadata)> {
        if who.client_id != hello().client_id {
            return self.memory.connect(who, events).await;
        }
        *self.script.events.lock() = Some(events);
        Ok((self.script.clone(), metadata()))
    }
}

impl Link for Script {
    fn call(&self, command: Command) -> Answer {
        self.heard.lock().push(command);
        Answer::Now(self.left.lock().pop_front().map_or(Ok(backend::Reply::Done), |next| next.1))
    }
}

/// Nothing is presettled over a network. Errors that would end the link are left out.
fn script() -> Vec<Exchange> {
    let mut all = exchanges();
    for (command, _) in &mut all {
        if let Command::Take(take) = command {
            take.presettle = Presettle::Never;
        }
    }
    let errors = errors().into_iter().filter(|error| error.kind() != ErrorKind::ConnectionLost);
    all.splice(1..1, errors.map(|error| (Command::Unsubscribe { name: "x".into() }, Err(error))));
    all
}

type Transcript = Arc<Mutex<Vec<String>>>;

/// Notes the Body's element, with what is random in it starred.
async fn overhear(transcript: &Transcript, body: Body) -> Body {
    let bytes = to_bytes(body, usize::MAX).await.unwrap();
    let envelope = Xml::parse(str::from_utf8(&bytes).unwrap()).unwrap();
    let element = envelope.child("Body").unwrap().children().remove(0);
    let mut text = element.as_str().to_owned();
    for attribute in [" connection=\"", "link:1\" clientId=\"golden\" key=\""] {
        if let Some(start) = text.find(attribute).map(|at| at + attribute.len()) {
            text.replace_range(start..start + 32, "*");
        }
    }
    // How many polls there are depends on the clock.
    let is_certain = match element.name().local() {
        "Poll" => text.contains("number=\"1\""),
        "PollResponse" => !element.children().is_empty(),
        _ => true,
    };
    transcript.lock().extend(is_certain.then_some(text));
    bytes.into()
}

async fn record(State(transcript): State<Transcript>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, overhear(&transcript, body).await);
    let (head, body) = next.run(request).await.into_parts();
    Response::from_parts(head, overhear(&transcript, body).await)
}

#[tokio::test]
async fn every_command_reply_and_event_has_its_golden_xml() -> Result<()> {
    let (left, heard, events) = (Mutex::new(script().into()), Mutex::default(), Mutex::default());
    let provider = Arc::new(Script { left, heard, events });
    let memory = jms_api::factory("mem://").await?;
    let scripted = Scripted { memory: memory.backend().unwrap(), script: provider.clone() };
    let factory = backend::factory(Arc::new(scripted), ConnectionOptions::new());
    let server = Server::start(factory, ServerOptions::new()).await?;

    let transcript = Transcript::default();
    let router = server.router().layer(from_fn_with_state(transcript.clone(), record));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("soap://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());

    let client = SoapProvider::new().open(url.parse()?, Policies::new()).await?;
    let sink = EventSink::default();
    let mut events = sink.subscribe();
    let (link, offered) = client.connect(hello(), sink).await?;
    assert_eq!(offered.capabilities(), metadata().capabilities());
    for event in news() {
        provider.events.lock().as_ref().unwrap().publish(event.clone());
        assert_eq!(format!("{:?}", soon(events.next()).await), format!("{:?}", Some(event)));
    }
    for (command, reply) in script() {
        let answered = soon(link.call(command.clone()).into_future()).await;
        assert_eq!(
            format!("{:?}", provider.heard.lock().drain(..).next()),
            format!("{:?}", Some(command))
        );
        assert_eq!(format!("{answered:?}"), format!("{reply:?}"));
    }
    assert_golden("soap-link.txt", &transcript.lock());
    server.close().await
}
