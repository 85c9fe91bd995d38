//! An application's own services, and their resources, whose properties are topics.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use jms_core::{Error, ErrorKind, Result, async_trait};

use super::address::Address;
use super::dispatch::{Exchange, Failure};
use super::filter::all_hold;
use super::publishing::Publication;
use super::resources::{Entry, Gone, service_id};
use super::stored::{Application, Kind, Stored};
use super::{Core, mapping, properties};
use crate::inbound::Reply;
use crate::soap::{Blame, Endpoint, Fault};
use crate::support::{excerpt, random_id};
use crate::wsn::{Edition, Family, Notification, Payload, PropertyChange, Topic, ValueChange};
use crate::xml::time::Time;
use crate::xml::{QName, Writer, Xml};

/// The operations of an application's own, at `/services/NAME` and at each of its resources.
///
/// The server adds those of WS-Notification and WSRF. Every method has a default, so a service
/// that only shows properties is an empty `impl`.
///
/// ```
/// # use jms_provider_soap::*;
/// # use jms_core::async_trait;
/// struct Greeter;
///
/// #[async_trait]
/// impl Service for Greeter {
///     async fn call(&self, call: Call) -> Result<Option<Xml>, Fault> {
///         if call.request().name().local() != "greet" {
///             return Err(call.unsupported());
///         }
///         let greeting = format!("hello, {}", call.request().text());
///         Ok(Some(Xml::element(&"{urn:example}greeting".parse()?, greeting)?))
///     }
/// }
///
/// # use jms_core::{ConnectionOptions, Policies, backend::open_factory};
/// # #[tokio::main] async fn main() -> jms_core::Result<()> {
/// # let (provider, options) = (jms_provider_mem::MemProvider::new(), ConnectionOptions::new());
/// # let factory = open_factory(&provider, "mem://".parse()?, &options, Policies::new()).await?;
/// let server = Server::start(factory, ServerOptions::new().service("greeter", Greeter)).await?;
/// let listener = Listener::bind("127.0.0.1:0").await?;
/// let greeter = Endpoint::new(format!("{}/services/greeter", listener.url()));
/// server.listen(listener)?;
///
/// let request = Xml::element(&"{urn:example}greet".parse()?, "world")?;
/// let reply = Client::new().call(&greeter, "urn:example/greet", request).await?;
/// assert_eq!(reply.map(|greeting| greeting.text()).as_deref(), Some("hello, world"));
/// # server.close().await }
/// ```
#[async_trait]
pub trait Service: Send + Sync {
    /// Answers a request that is none of the standard ones. `None` is the answer to a one-way one.
    async fn call(&self, call: Call) -> Result<Option<Xml>, Fault> {
        Err(call.unsupported())
    }

    /// Whether clients may change this property with SetResourceProperties.
    fn is_writable(&self, _property: &QName) -> bool {
        false
    }

    /// The topics that its resources [notify](Resource::notify) on, beside their properties.
    fn topics(&self) -> Vec<Topic> {
        Vec::new()
    }

    /// What `?wsdl` gives at `address`, in place of a WSDL of the standard operations.
    fn wsdl(&self, _address: &str) -> Option<String> {
        None
    }
}

/// A request to a [`Service`].
pub struct Call {
    request: Xml,
    resource: Option<Resource>,
    exchange: Exchange,
    service: String,
}

impl Call {
    /// The Body's element.
    pub fn request(&self) -> &Xml {
        &self.request
    }

    /// The resource at the request's address. The service's own address has one only after
    /// [`Server::service_resource`](super::Server::service_resource).
    pub fn resource(&self) -> Option<&Resource> {
        self.resource.as_ref()
    }

    /// Who is calling, if the server has users.
    pub fn user(&self) -> Option<&str> {
        self.exchange.caller.user.as_deref()
    }

    /// Makes a resource of this service, which counts against the caller's quota.
    ///
    /// Cancel safety: once polled, it takes effect.
    pub async fn create_resource(&self, properties: Vec<Xml>) -> Result<Resource> {
        let Exchange { core, caller, base, .. } = &self.exchange;
        core.create_resource(&self.service, properties, &caller.client, base).await
    }

    /// The fault for an operation that the service does not have.
    pub fn unsupported(&self) -> Fault {
        self.exchange.unsupported_request(&self.request)
    }
}

/// A WS-Resource of a [`Service`]. Its properties are stored, up to 64 KiB in all, and each is a
/// topic: changing it notifies subscribers of the old and new value, in the same transaction.
///
/// Once it is destroyed, its methods fail with `InvalidDestination`.
///
/// Cancel safety: a change takes effect once polled.
#[derive(Clone)]
pub struct Resource {
    core: Arc<Core>,
    entry: Arc<Entry>,
    endpoint: Endpoint,
}

fn to_error(failure: impl Into<Failure>) -> Error {
    match failure.into() {
        Failure::Gone(Gone(reason)) => Error::new(ErrorKind::InvalidDestination, reason),
        Failure::Fault(fault) if fault.0.blame == Blame::Sender => {
            Error::new(ErrorKind::InvalidArgument, fault.0.reason)
        }
        Failure::Fault(fault) => Error::new(ErrorKind::Other, fault.0.reason),
    }
}

fn termination_topic(edition: Edition) -> Topic {
    QName::known(edition.namespace(Family::Lifetime), "ResourceTermination").into()
}

impl Resource {
    /// The reference that clients reach it by.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The elements of a property.
    pub fn get(&self, name: &QName) -> Result<Vec<Xml>> {
        let stored = self.entry.stored().map_err(to_error)?;
        Ok(self.core.resource_property(&stored, name).unwrap_or_default())
    }

    /// Gives the property of this element's name that one value.
    pub async fn set(&self, value: Xml) -> Result<()> {
        self.change(vec![PropertyChange::Update(vec![value])]).await
    }

    /// Makes all of these changes or none.
    pub async fn change(&self, changes: Vec<PropertyChange>) -> Result<()> {
        self.run(|core, entry| async move { core.change_properties(&entry, |_| Ok(changes)).await })
            .await
    }

    /// Sets a property to what `update` makes of its elements, with no other change between, and
    /// gives that value.
    pub async fn update(
        &self,
        name: &QName,
        update: impl FnOnce(&[Xml]) -> Result<Xml> + Send + 'static,
    ) -> Result<Xml> {
        let name = name.clone();
        self.run(|core, entry| async move {
            let mut outcome = None;
            let change = |all: &BTreeMap<QName, Vec<Xml>>| {
                let value = outcome.insert(update(all.get(&name).map_or(&[], Vec::as_slice)));
                Ok(value.iter().map(|value| PropertyChange::Update(vec![value.clone()])).collect())
            };
            core.change_properties(&entry, change).await?;
            outcome.ok_or_else(|| Gone("the resource has no properties".into()).into())
        })
        .await?
    }

    /// Notifies the subscribers of one of the service's [topics](Service::topics).
    pub async fn notify(&self, topic: Topic, payload: impl Into<Payload>) -> Result<()> {
        let notification = Notification::new(topic, payload);
        self.run(|core, entry| async move {
            let stored = entry.stored()?;
            core.publish(
                vec![from_resource(&entry, &stored, notification)],
                Vec::new(),
                Some(&stored),
            )
            .await?;
            Ok(())
        })
        .await
    }

    /// Destroys the resource. Its subscriptions have a minute to deliver what they hold.
    pub async fn destroy(&self) -> Result<()> {
        self.run(|core, entry| async move { core.remove_if(&entry, |_| true, None).await }).await
    }

    async fn run<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Arc<Core>, Arc<Entry>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        self.core
            .front
            .tasks
            .seen_through(work(self.core.clone(), self.entry.clone()))
            .await
            .map_err(to_error)
    }
}

fn from_resource(entry: &Entry, stored: &Stored, mut notification: Notification) -> Publication {
    notification.producer = stored.endpoint(&entry.id);
    Publication::Resource { id: entry.id.clone(), notification }
}

impl Core {
    fn handle_of(self: &Arc<Self>, entry: Arc<Entry>) -> Option<Resource> {
        let endpoint = entry.stored().ok()?.endpoint(&entry.id)?;
        Some(Resource { core: self.clone(), entry, endpoint })
    }

    pub(super) fn resources_of(self: &Arc<Self>, service: &str) -> Vec<Resource> {
        let is_its = |_: &Entry, stored: &Stored| matches!(&stored.kind, Kind::Application(one) if one.service == service);
        self.resources
            .matching(is_its)
            .into_iter()
            .filter_map(|entry| self.handle_of(entry))
            .collect()
    }

    pub(super) async fn create_resource(
        self: &Arc<Self>,
        service: &str,
        values: Vec<Xml>,
        client: &str,
        base: &str,
    ) -> Result<Resource> {
        let (core, stored) =
            (self.clone(), self.application(service, false, values, client, base)?);
        let id = random_id()?;
        let entry =
            self.front.tasks.seen_through(async move { core.create(&id, stored).await }).await;
        self.opened(entry)
    }

    pub(super) async fn service_resource(
        self: &Arc<Self>,
        service: &str,
        values: Vec<Xml>,
    ) -> Result<Resource> {
        let (core, id, fresh) = (
            self.clone(),
            service_id(service),
            self.application(service, true, values, "", self.base_url()?)?,
        );
        let opening = async move {
            let _naming = core.resources.naming.lock().await;
            let Some(entry) = core.resources.get(&id) else { return core.create(&id, fresh).await };
            let moved = |stored: &mut Stored| {
                stored.base = fresh.base;
                Ok(())
            };
            core.change(&entry, moved).await.map(|()| entry)
        };
        self.opened(self.front.tasks.seen_through(opening).await)
    }

    fn opened(self: &Arc<Self>, entry: Result<Arc<Entry>, Failure>) -> Result<Resource> {
        self.handle_of(entry.map_err(to_error)?)
            .ok_or_else(|| to_error(Gone("the resource was destroyed at once".into())))
    }

    fn application(
        &self,
        service: &str,
        is_own: bool,
        values: Vec<Xml>,
        client: &str,
        base: &str,
    ) -> Result<Stored> {
        if !self.options.services.contains_key(service) {
            let description =
                format!("the server has no service {}; add it to its options", excerpt(service));
            return Err(Error::new(ErrorKind::InvalidArgument, description));
        }
        let mut properties = BTreeMap::<_, Vec<_>>::new();
        values
            .into_iter()
            .for_each(|value| properties.entry(value.name()).or_default().push(value));
        Ok(Stored::new(
            client,
            base,
            None,
            Kind::Application(Application { service: service.to_owned(), is_own, properties }),
        ))
    }

    pub(super) fn topics_of(&self, stored: &Stored) -> BTreeSet<Topic> {
        let Kind::Application(application) = &stored.kind else { return BTreeSet::new() };
        let declared =
            self.options.services.get(&application.service).map(|service| service.topics());
        let own = application.properties.keys().cloned().map(Topic::from);
        own.chain(declared.unwrap_or_default())
            .chain([Edition::Standard, Edition::Draft].map(termination_topic))
            .collect()
    }

    pub(super) async fn change_properties(
        &self,
        entry: &Arc<Entry>,
        changes: impl FnOnce(&BTreeMap<QName, Vec<Xml>>) -> Result<Vec<PropertyChange>, Failure>,
    ) -> Result<(), Failure> {
        let apply = |stored: &mut Stored| {
            let Kind::Application(Application { properties, .. }) = &mut stored.kind else {
                return Ok(Vec::new());
            };
            let mut notifications = Vec::new();
            for change in changes(properties)? {
                let name = change
                    .property()
                    .ok_or_else(|| Fault::sender("a change holds elements of one name"))?;
                let values =
                    properties.entry(QName::new(name.namespace(), name.local())?).or_default();
                let old = values.clone();
                match change {
                    PropertyChange::Insert(more) => values.extend(more),
                    PropertyChange::Update(new) => *values = new,
                    PropertyChange::Delete(_) => values.clear(),
                }
                super::resources::check_size(
                    values.iter().map(|value| value.as_str().len()).sum(),
                )?;
                let report = ValueChange { old, new: values.clone() }.to_xml(Edition::Standard);
                notifications.push(Notification::new(name.into(), report));
            }
            Ok(notifications.into_iter().map(|one| from_resource(entry, stored, one)).collect())
        };
        self.change_and_publish(entry, apply).await
    }

    /// What a resource publishes as it ends.
    pub(super) fn farewell(&self, entry: &Entry, stored: &Stored) -> Vec<Publication> {
        let notice = |edition: Edition| {
            let payload = Writer::build(|w| {
                edition
                    .open(w, Family::Lifetime, "TerminationNotification")
                    .leaf("w:TerminationTime", Time::now())
            });
            from_resource(entry, stored, Notification::new(termination_topic(edition), payload))
        };
        let is_applications = matches!(stored.kind, Kind::Application(_));
        [Edition::Standard, Edition::Draft]
            .into_iter()
            .filter(|_| is_applications)
            .map(notice)
            .collect()
    }

    /// The subscriptions whose precondition is false now. Later, the properties may differ.
    pub(super) async fn withheld_from(
        &self,
        producer: &str,
        stored: Option<&Stored>,
    ) -> Option<String> {
        let Kind::Application(application) = &stored?.kind else { return None };
        let conditional =
            Some(self.resources.conditional_on(producer)).filter(|all| !all.is_empty())?;
        let (document, mut marks) =
            (properties::document(application.properties.values().flatten().cloned()), Vec::new());
        for subscription in conditional {
            if !all_hold(&subscription.matcher.preconditions, &document).await {
                marks.push(mapping::mark_of(&subscription.id));
            }
        }
        Some(marks.join(" "))
    }
}

impl Exchange {
    pub(super) fn service(&self) -> Option<&Arc<dyn Service>> {
        let Address::Service(name, _) = &self.address else { return None };
        self.core.options.services.get(name)
    }

    pub(super) async fn call_service(&self, request: Xml) -> Result<Reply, Failure> {
        let (Some(service), Address::Service(name, id)) = (self.service(), &self.address) else {
            return Err(self.unsupported_request(&request).into());
        };
        let resource = match self.core.resources.find(&self.address) {
            Err(gone) if id.is_some() => return Err(gone.into()),
            found => found.ok().and_then(|entry| self.core.handle_of(entry)),
        };
        let call = Call { request, resource, exchange: self.clone(), service: name.clone() };
        let answered = AssertUnwindSafe(service.call(call)).catch_unwind().await;
        let Some(body) = answered.map_err(|_| Fault::receiver("the service panicked"))?? else {
            return Ok(Reply::default());
        };
        let action = self.head.routing.action.as_deref().unwrap_or_default();
        Ok(Reply::new(format!("{}Response", action.trim_end_matches("Request")), body))
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("request", &self.request).finish_non_exhaustive()
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resource").finish_non_exhaustive()
    }
}
