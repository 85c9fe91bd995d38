//! Calling producers, brokers, subscriptions and resources.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jms_core::{Error, ErrorKind, Result};
use jms_net::tls::Trust;

use super::{
    Edition, Family, Notification, Operation, Payload, PropertyChange, Subscribe, Terms, Topic,
};
use crate::http::{Http, Target, basic_credentials};
use crate::soap::{Endpoint, Outgoing, SoapVersion};
use crate::support::{random_id, sized, uuid_of};
use crate::xml::time::{End, Time};
use crate::xml::{Bounds, Node, NodeExt, QName, Writer, Xml};

const LONGEST_ANSWER: usize = 64 << 20;
const ANSWER_BOUNDS: Bounds = Bounds { depth: 256, nodes: 2_000_000 };
/// An operation, the element that asks for a time, and the one that grants it.
const RENEW: [&str; 3] = ["Renew", "w:TerminationTime", "TerminationTime"];
const SET_TERMINATION_TIME: [&str; 3] =
    ["SetTerminationTime", "w:RequestedTerminationTime", "NewTerminationTime"];

/// A client of anyone's WS-Notification producer, broker or resource. Clones share connections.
///
/// A fault becomes an [`Error`] whose [`code`](Error::code) is the fault's name, such as
/// `ResourceUnknownFault`. No call is retried.
///
/// Cancel safety: a call that is dropped may still take effect.
///
/// ```
/// # use jms_provider_soap::*;
/// # use jms_core::{ConnectionOptions, Policies, backend::open_factory};
/// # #[tokio::main] async fn main() -> jms_core::Result<()> {
/// # let (provider, options) = (jms_provider_mem::MemProvider::new(), ConnectionOptions::new());
/// # let factory = open_factory(&provider, "mem://".parse()?, &options, Policies::new()).await?;
/// # let (server, listener) = (Server::start(factory, ServerOptions::new()).await?, Listener::bind("127.0.0.1:0").await?);
/// # let url = listener.url();
/// # server.listen(listener)?;
/// let (client, broker) = (Client::new(), Endpoint::new(format!("{url}/broker")));
/// let pull_point = client.create_pull_point(&broker).await?;
/// let acme = Topic::new("urn:market", "stock/acme")?;
/// client.notify(&pull_point, &[Notification::new(acme.clone(), "up 3")]).await?;
///
/// let pulled = client.pull(&pull_point, 10).await?;
/// assert_eq!((&pulled[0].topic, &pulled[0].payload), (&Some(acme), &"up 3".into()));
/// # server.close().await }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Client {
    http: Arc<Http>,
    edition: Edition,
    soap: SoapVersion,
    timeout: Duration,
    credentials: Option<String>,
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("edition", &self.edition)
            .field("soap", &self.soap)
            .finish_non_exhaustive()
    }
}

fn reference(response: Node<'_, '_>, name: &str) -> Result<Endpoint, String> {
    Endpoint::read(response.required(name)?)
}

fn time(response: Node<'_, '_>, name: &str) -> Result<Option<Time>, String> {
    Ok(response.child(name).map(Time::read).transpose()?.flatten())
}

/// How long a response says that a resource has left, by the clock of whoever keeps it. Where it
/// does not tell that clock, `now` stands in.
fn time_left(response: Node<'_, '_>, name: &str, now: Time) -> Result<Option<Duration>, String> {
    let now = time(response, "CurrentTime").ok().flatten().unwrap_or(now);
    Ok(time(response, name)?.map(|end| now.until(end)))
}

impl Client {
    /// Speaks 1.3 over SOAP 1.1, waits 30 s for an answer, and trusts the system's certificates.
    pub fn new() -> Self {
        Self::over(Arc::new(Http::new(None, Trust::default())))
    }

    pub(crate) fn over(http: Arc<Http>) -> Self {
        let (edition, soap, credentials) = Default::default();
        Self { http, edition, soap, timeout: Duration::from_secs(30), credentials }
    }

    /// Sets the edition. An operation that the draft lacks is always sent in 1.3.
    pub fn edition(self, edition: Edition) -> Self {
        Self { edition, ..self }
    }

    /// Sets the version of SOAP.
    pub fn soap_version(self, soap: SoapVersion) -> Self {
        Self { soap, ..self }
    }

    /// Sets how long a call may take.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sends HTTP Basic credentials to every endpoint that has none of its own.
    pub fn credentials(self, user: &str, password: &str) -> Self {
        Self { credentials: Some(format!("{user}:{password}")), ..self }
    }

    /// Trusts only these certificates, given as PEM.
    pub fn trust(self, certificates: impl AsRef<[u8]>) -> Result<Self> {
        Ok(Self { http: Arc::new(Http::new(None, Trust::only(certificates.as_ref())?)), ..self })
    }

    /// Subscribes at a producer or broker, and gives the subscription's reference.
    pub async fn subscribe(&self, producer: &Endpoint, request: Subscribe) -> Result<Endpoint> {
        let (terms, termination) = request.into_terms(self.soap, self.edition)?;
        Ok(self.subscribe_on(producer, &terms, termination).await?.0)
    }

    /// Also gives how long it lasts, if the producer tells it.
    pub(crate) async fn subscribe_on(
        &self,
        producer: &Endpoint,
        terms: &Terms,
        termination: Option<End>,
    ) -> Result<(Endpoint, Option<Duration>)> {
        let read = |response: Node<'_, '_>| {
            let left = time_left(response, "TerminationTime", Time::now())?;
            Ok((reference(response, "SubscriptionReference")?, left))
        };
        self.ask(producer, "Subscribe", |w| terms.write(w, self.edition, termination), read).await
    }

    /// Makes a subscription last until `time`, or for ever, and gives the time that was granted.
    pub async fn renew(
        &self,
        subscription: &Endpoint,
        time: Option<SystemTime>,
    ) -> Result<Option<SystemTime>> {
        match self.edition {
            Edition::Standard => self.set_time(subscription, RENEW, time).await,
            Edition::Draft => self.set_termination_time(subscription, time).await,
        }
    }

    /// Asks that a subscription last so much longer, and gives how long it will unless that is for ever.
    pub(crate) async fn extend(
        &self,
        subscription: &Endpoint,
        lifetime: Duration,
    ) -> Result<Option<Duration>> {
        let ([operation, asked, granted], now) = match self.edition {
            Edition::Standard => (RENEW, Time::now()),
            Edition::Draft => (SET_TERMINATION_TIME, self.clock_of(subscription).await),
        };
        let end = self.edition.end_after(lifetime, now);
        let read = move |response: Node<'_, '_>| time_left(response, granted, now);
        self.ask(subscription, operation, |w| w.leaf(asked, end), read).await
    }

    /// The resource's own time, or ours if it does not tell.
    async fn clock_of(&self, resource: &Endpoint) -> Time {
        let name = QName::known(self.edition.namespace(Family::Lifetime), "CurrentTime");
        let told = self.property(resource, &name).await.unwrap_or_default();
        told.first().and_then(|one| Time::parse(&one.text()).ok()).unwrap_or_else(Time::now)
    }

    /// Ends a subscription.
    pub async fn unsubscribe(&self, subscription: &Endpoint) -> Result<()> {
        self.tell(
            subscription,
            if self.edition == Edition::Draft { "Destroy" } else { "Unsubscribe" },
        )
        .await
    }

    /// Pauses a subscription.
    pub async fn pause(&self, subscription: &Endpoint) -> Result<()> {
        self.tell(subscription, "PauseSubscription").await
    }

    /// Resumes a subscription.
    pub async fn resume(&self, subscription: &Endpoint) -> Result<()> {
        self.tell(subscription, "ResumeSubscription").await
    }

    /// Sends one Notify to a broker, consumer or pull point.
    pub async fn notify(&self, consumer: &Endpoint, notifications: &[Notification]) -> Result<()> {
        let (action, body) = (
            Operation::notify(self.edition).action(false),
            Notification::notify(notifications, self.edition),
        );
        self.exchange(consumer, action, body, false, |_| Ok(())).await
    }

    /// The last payload on a topic.
    pub async fn current_message(&self, producer: &Endpoint, topic: &Topic) -> Result<Payload> {
        let (query, name) =
            (topic.to_query(self.edition), (self.edition.namespace(Family::Notification), "Topic"));
        self.ask(producer, "GetCurrentMessage", |w| query.write(w, name, ""), Payload::read).await
    }

    /// Makes a pull point, which keeps what is sent to it until it is asked.
    pub async fn create_pull_point(&self, broker: &Endpoint) -> Result<Endpoint> {
        self.ask(broker, "CreatePullPoint", |w| w, |response| reference(response, "PullPoint"))
            .await
    }

    /// Takes up to `max` messages out of a pull point, without waiting.
    pub async fn pull(&self, pull_point: &Endpoint, max: usize) -> Result<Vec<Notification>> {
        let read = |response: Node<'_, '_>| {
            Notification::read_all(response, Edition::Standard).map_err(|fault| fault.to_string())
        };
        self.ask(pull_point, "GetMessages", |w| w.leaf("w:MaximumNumber", max), read).await
    }

    /// Destroys a pull point and what it holds.
    pub async fn destroy_pull_point(&self, pull_point: &Endpoint) -> Result<()> {
        self.tell(pull_point, "DestroyPullPoint").await
    }

    /// Tells a broker of a publisher's topics, and gives the registration's reference. Given an
    /// `on_demand` producer, the broker subscribes to it while anyone listens.
    pub async fn register_publisher(
        &self,
        broker: &Endpoint,
        topics: &[Topic],
        on_demand: Option<&Endpoint>,
    ) -> Result<Endpoint> {
        let (standard, version) = (Edition::Standard, self.edition.addressing());
        let name = (standard.namespace(Family::Broker), "Topic");
        let request = |w: &mut Writer| {
            w.each(on_demand, |w, producer| {
                producer.write(w.open("w:PublisherReference"), version).close()
            })
            .each(topics, |w, topic| topic.to_query(standard).write(w, name, ""))
            .leaf("w:Demand", on_demand.is_some());
        };
        let read = |response: Node<'_, '_>| reference(response, "PublisherRegistrationReference");
        self.ask(
            broker,
            "RegisterPublisher",
            |w| {
                request(w);
                w
            },
            read,
        )
        .await
    }

    /// Ends a publisher's registration.
    pub async fn destroy_registration(&self, registration: &Endpoint) -> Result<()> {
        self.tell(registration, "DestroyRegistration").await
    }

    /// The elements of one resource property.
    pub async fn property(&self, resource: &Endpoint, name: &QName) -> Result<Vec<Xml>> {
        self.ask(resource, "GetResourceProperty", |w| w.qname_text(name), values).await
    }

    /// The elements of several resource properties.
    pub async fn properties(&self, resource: &Endpoint, names: &[QName]) -> Result<Vec<Xml>> {
        let operation = "GetMultipleResourceProperties";
        self.ask(
            resource,
            operation,
            |w| w.each(names, |w, name| w.open("w:ResourceProperty").qname_text(name).close()),
            values,
        )
        .await
    }

    /// Changes resource properties.
    pub async fn set_properties(
        &self,
        resource: &Endpoint,
        changes: &[PropertyChange],
    ) -> Result<()> {
        self.ask(
            resource,
            "SetResourceProperties",
            |w| w.each(changes, |w, one| one.write(w)),
            |_| Ok(()),
        )
        .await
    }

    /// Makes a resource last until `time`, or for ever, and gives the time that was granted.
    pub async fn set_termination_time(
        &self,
        resource: &Endpoint,
        time: Option<SystemTime>,
    ) -> Result<Option<SystemTime>> {
        self.set_time(resource, SET_TERMINATION_TIME, time).await
    }

    /// Destroys a resource.
    pub async fn destroy(&self, resource: &Endpoint) -> Result<()> {
        self.tell(resource, "Destroy").await
    }

    /// Calls any other operation, and gives the body of its response if it has one.
    pub async fn call(
        &self,
        endpoint: &Endpoint,
        action: &str,
        request: Xml,
    ) -> Result<Option<Xml>> {
        self.exchange(endpoint, action.to_owned(), request, true, |body| Ok(body.map(Xml::of)))
            .await
    }

    async fn set_time(
        &self,
        resource: &Endpoint,
        [operation, asked, granted]: [&'static str; 3],
        wanted: Option<SystemTime>,
    ) -> Result<Option<SystemTime>> {
        let read = move |response: Node<'_, '_>| Ok(time(response, granted)?.map(Into::into));
        self.ask(resource, operation, |w| w.open(asked).text_or_nil(wanted.map(Time::from)), read)
            .await
    }

    async fn tell(&self, endpoint: &Endpoint, name: &str) -> Result<()> {
        self.ask(endpoint, name, |w| w, |_| Ok(())).await
    }

    async fn ask<T: Send + 'static>(
        &self,
        endpoint: &Endpoint,
        name: &str,
        content: impl FnOnce(&mut Writer) -> &mut Writer,
        read: impl FnOnce(Node<'_, '_>) -> Result<T, String> + Send + 'static,
    ) -> Result<T> {
        let unknown = || Error::new(ErrorKind::Unsupported, format!("{name} is not an operation"));
        let operation = Operation::named(self.edition, name).ok_or_else(unknown)?;
        let read = |body: Option<Node<'_, '_>>| read(body.ok_or("it is empty")?);
        self.exchange(endpoint, operation.action(false), operation.request(content), true, read)
            .await
    }

    pub(crate) async fn exchange<T: Send + 'static>(
        &self,
        endpoint: &Endpoint,
        action: String,
        body: Xml,
        wants_reply: bool,
        read: impl FnOnce(Option<Node<'_, '_>>) -> Result<T, String> + Send + 'static,
    ) -> Result<T> {
        let mut target = Target::new(endpoint, self.timeout, LONGEST_ANSWER)?;
        if let Some(credentials) = self.credentials.as_ref().filter(|_| target.headers.is_empty()) {
            target
                .headers
                .insert(hyper::header::AUTHORIZATION, basic_credentials(credentials.as_bytes())?);
        }
        let request = Outgoing {
            version: self.soap,
            addressing: Some(self.edition.addressing()),
            action,
            to: Some(endpoint.clone()),
            message_id: Some(uuid_of(&random_id()?)),
            wants_reply,
            body: Some(body),
            ..Outgoing::default()
        };
        let answer =
            self.http.post(&target, self.soap, http_action(&request), request.to_bytes()).await?;
        sized(answer.body.len(), move || {
            answer.read_success(ANSWER_BOUNDS, |envelope| {
                read(envelope.and_then(|envelope| envelope.body)).map_err(|problem| {
                    let description = format!("the endpoint's response cannot be used: {problem}");
                    Error::new(ErrorKind::MessageFormat, description)
                })
            })
        })
        .await?
    }
}

/// 1.3 has no bindings, so stacks differ in an operation's SOAPAction, and CXF refuses any but its
/// own. WS-Addressing allows an empty one beside `wsa:Action`.
fn http_action(request: &Outgoing) -> &str {
    let specification = request.action.strip_prefix("http://docs.oasis-open.org/");
    let is_standard =
        specification.is_some_and(|path| path.starts_with("wsn/b") || path.starts_with("wsrf/r"));
    if is_standard && request.version == SoapVersion::V11 { "" } else { &request.action }
}

fn values(response: Node<'_, '_>) -> Result<Vec<Xml>, String> {
    Ok(response.elements().map(Xml::of).collect())
}
