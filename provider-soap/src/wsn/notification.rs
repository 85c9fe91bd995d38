//! One notification, in a Notify or on its own.

use jms_core::Body;
use serde::{Deserialize, Serialize};

use super::{
    Dialect, Edition, Family, NAMESPACE, Operation, Query, Topic, TopicExpression, ValueChange,
};
use crate::link::write_body;
use crate::soap::{Endpoint, Fault};
use crate::xml::{
    Node, NodeExt, QName, SCHEMA, SCHEMA_INSTANCE, Writer, Xml, from_base64, is_xml_text, trim,
};

/// Each may carry a copy of the namespace declarations around it.
const MOST_MESSAGES: usize = 1024;
/// Bounds what those copies and a topic's steps can add to a request.
const MOST_ADDED_BYTES: usize = 16 << 20;

/// What a notification carries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[serde(rename_all = "lowercase")]
pub enum Payload {
    /// An element.
    Xml(Xml),
    /// Any text. Where SOAP needs an element, it is wrapped in `{urn:jms-api:wsn:1}Text`.
    Text(String),
    /// Any bytes, which travel as base64 in `{urn:jms-api:wsn:1}Bytes`.
    Bytes(Vec<u8>),
}

impl Payload {
    /// The text, or all the text inside the element. Bytes have none.
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Xml(element) => Some(element.text()),
            Self::Text(text) => Some(text.clone()),
            Self::Bytes(_) => None,
        }
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Xml(element) => element.as_str().len(),
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    /// A JMS body that is not marked as XML.
    pub(crate) fn of_body(body: &Body) -> Self {
        match body {
            Body::Text(Some(text)) => Self::Text(text.clone()),
            Body::Bytes(bytes) => Self::Bytes(bytes.to_vec()),
            other => Self::Xml(Writer::build(|w| write_body(w, other, Some(NAMESPACE)))),
        }
    }

    pub(crate) fn of_element(element: Node<'_, '_>) -> Result<Self, String> {
        Ok(match (element.namespace(), element.local()) {
            (NAMESPACE, "Text") => Self::Text(Writer::read_exact_text(element)?),
            (NAMESPACE, "Bytes") => Self::Bytes(from_base64(&element.content())?),
            _ => Self::Xml(Xml::of(element)),
        })
    }

    /// The draft's Message can be anything. What is not one element or only text is kept whole.
    /// So is a value of an application's type, which Axis cannot read without its `xsi:type`.
    pub(crate) fn read(holder: Node<'_, '_>) -> Result<Self, String> {
        let has_text =
            || holder.children().any(|one| one.is_text() && !trim(&one.content()).is_empty());
        let is_typed = || {
            let name = holder.attribute((SCHEMA_INSTANCE, "type")).map(|one| holder.resolve(one));
            holder.namespace() == Edition::Draft.namespace(Family::Notification)
                && name.is_some_and(|name| name.is_ok_and(|name| name.namespace() != SCHEMA))
        };
        let mut elements = holder.elements();
        match (elements.next(), elements.next()) {
            (None, _) => Ok(Self::Text(holder.content().into_owned())),
            (Some(only), None) if !has_text() && !is_typed() => Self::of_element(only),
            _ => Ok(Self::Xml(Xml::of(holder))),
        }
    }

    /// A Message of the draft that [`read`](Self::read) kept whole.
    fn as_holder(&self) -> Option<&Xml> {
        let Self::Xml(element) = self else { return None };
        // This spares parsing every other payload.
        let tag = element.as_str().split([' ', '>', '/']).next()?;
        let holder = || QName::known(Edition::Draft.namespace(Family::Notification), "Message");
        (tag.ends_with("Message") && element.name() == holder()).then_some(element)
    }

    pub(crate) fn write<'w>(&self, w: &'w mut Writer, edition: Edition) -> &'w mut Writer {
        match self {
            Self::Xml(element) => match ValueChange::for_edition(element, edition) {
                Some(converted) => w.xml(&converted),
                None => w.xml(element),
            },
            Self::Text(text) => w.open_in("j:Text", NAMESPACE).exact_text(text).close(),
            Self::Bytes(bytes) => w.open_in("j:Bytes", NAMESPACE).base64(bytes).close(),
        }
    }

    pub(crate) fn to_element(&self, edition: Edition) -> Xml {
        Writer::build(|w| self.write(w, edition))
    }
}

impl From<Xml> for Payload {
    fn from(element: Xml) -> Self {
        Self::Xml(element)
    }
}

impl From<String> for Payload {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Payload {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Vec<u8>> for Payload {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes)
    }
}

/// A payload, and where it comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notification {
    /// What it carries.
    pub payload: Payload,
    /// Its topic. Raw delivery gives none.
    pub topic: Option<Topic>,
    /// Who produced it.
    pub producer: Option<Endpoint>,
    /// The subscription that it is delivered for.
    pub subscription: Option<Endpoint>,
    /// The `wsa:MessageID` of the request that brought it. A server of ours gives a repeated
    /// delivery the same one. Serialising leaves it out.
    #[serde(skip)]
    pub message_id: Option<String>,
}

impl Notification {
    /// A notification on a topic.
    pub fn new(topic: Topic, payload: impl Into<Payload>) -> Self {
        Self { topic: Some(topic), ..Self::raw(payload) }
    }

    /// A notification with no topic.
    pub fn raw(payload: impl Into<Payload>) -> Self {
        let (topic, producer, subscription, message_id) = Default::default();
        Self { payload: payload.into(), topic, producer, subscription, message_id }
    }

    /// The old and new value, if this reports the change of a resource property.
    pub fn value_change(&self) -> Option<ValueChange> {
        let Payload::Xml(element) = &self.payload else { return None };
        element.read(ValueChange::read)?
    }

    /// The NotificationMessage children of `parent`.
    pub(crate) fn read_all(parent: Node<'_, '_>, edition: Edition) -> Result<Vec<Self>, Fault> {
        let (mut all, mut room) = (Vec::new(), parent.range().len() + MOST_ADDED_BYTES);
        for holder in parent.all("NotificationMessage") {
            let is_passed_on =
                parent.local() != "Notify" || holder.child("SubscriptionReference").is_some();
            let one = Self::read(holder, edition, is_passed_on)?;
            let steps = one.topic.iter().flat_map(Topic::steps);
            let bytes = one.payload.len() + steps.map(|step| step.namespace().len()).sum::<usize>();
            all.push(one);
            if all.len() > MOST_MESSAGES || bytes > room {
                return Err(Fault::sender(format!(
                    "a Notify has at most {MOST_MESSAGES} messages, which may repeat namespaces of \
                     {MOST_ADDED_BYTES} bytes in all"
                )));
            }
            room -= bytes;
        }
        Ok(all)
    }

    fn read(holder: Node<'_, '_>, edition: Edition, is_passed_on: bool) -> Result<Self, Fault> {
        let endpoint = |name| {
            holder.child(name).filter(|one| one.has_children()).map(Endpoint::read).transpose()
        };
        // A published topic is one path, whatever dialect its sender names.
        let query = holder.child("Topic").map(Query::read).filter(|query| !query.text.is_empty());
        let topic = query.map_or(Ok(None), |query| read_topic(query, is_passed_on));
        let topic = topic
            .map_err(|why| edition.fault(Family::Notification, "InvalidTopicExpression", why))?;
        Ok(Self {
            payload: holder.required("Message").and_then(Payload::read).map_err(Fault::sender)?,
            topic,
            producer: endpoint("ProducerReference").map_err(Fault::sender)?,
            subscription: endpoint("SubscriptionReference").map_err(Fault::sender)?,
            message_id: None,
        })
    }

    /// Inside an element that binds `w` to the edition's namespace.
    pub(crate) fn write<'w>(&self, w: &'w mut Writer, edition: Edition) -> &'w mut Writer {
        let (is_draft, version) = (edition == Edition::Draft, edition.addressing());
        let reference = |w: &'w mut Writer, name, endpoint: Option<&Endpoint>| {
            w.each(endpoint, |w, endpoint| endpoint.write(w.open(name), version).close())
        };
        // The draft needs a topic.
        let untitled =
            (is_draft && self.topic.is_none()).then(|| QName::known(NAMESPACE, "NoTopic").into());
        let w = w.open("w:NotificationMessage");
        let w = reference(
            w,
            "w:SubscriptionReference",
            self.subscription.as_ref().filter(|_| !is_draft),
        );
        let w = w.each(self.topic.iter().chain(&untitled), |w, topic| {
            topic.to_query(edition).write(w, (edition.namespace(Family::Notification), "Topic"), "")
        });
        let w = reference(w, "w:ProducerReference", self.producer.as_ref());
        if let Some(holder) = self.payload.as_holder().filter(|_| is_draft) {
            return w.xml(holder).close();
        }
        let w = w.open("w:Message");
        match &self.payload {
            Payload::Text(text) if is_draft && is_xml_text(text) => w
                .declare("xsi", SCHEMA_INSTANCE)
                .declare("xsd", SCHEMA)
                .attribute("xsi:type", "xsd:string")
                .text(text),
            payload => payload.write(w, edition),
        }
        .close()
        .close()
    }

    pub(crate) fn notify(all: &[Self], edition: Edition) -> Xml {
        Operation::notify(edition).request(|w| w.each(all, |w, one| one.write(w, edition)))
    }
}

/// A publisher is told of a bad topic. To refuse what a broker passes on would only lose it, and
/// CXF's drops the declarations of a topic's prefixes, so that keeps its local names if it can.
fn read_topic(query: Query, is_passed_on: bool) -> Result<Option<Topic>, String> {
    let parse = |query: &Query| Ok(TopicExpression::parse(query, Dialect::Concrete)?.single());
    let exact = parse(&query);
    if exact.is_ok() || !is_passed_on {
        return exact;
    }
    let steps =
        query.text.split('/').map(|step| step.split_once(':').map_or(step, |(_, local)| local));
    let text = steps.collect::<Vec<_>>().join("/");
    Ok(parse(&Query { text, ..query }).unwrap_or_default())
}
