//! What a subscriber asks for.

use std::time::{Duration, SystemTime};

use jms_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::query::XPATH_DIALECT;
use super::{Dialect, Edition, Family, NAMESPACE, Query, SELECTOR_DIALECT, Topic};
use crate::reliable::Reliability;
use crate::soap::{Addressing, Endpoint, Fault, SoapVersion};
use crate::xml::time::{End, Time};
use crate::xml::{Node, NodeExt, QName, Writer, is_xml_text};

const MOST_FILTERS: usize = 16;

/// Where and how notifications are posted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Callback {
    pub(crate) consumer: Endpoint,
    pub(crate) soap: SoapVersion,
    pub(crate) addressing: Addressing,
    pub(crate) edition: Edition,
    pub(crate) is_raw: bool,
    pub(crate) reliability: Option<Reliability>,
}

/// All of it must hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Filter {
    pub(crate) topics: Vec<Query>,
    pub(crate) content: Vec<Query>,
    pub(crate) preconditions: Vec<Query>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) callback: Callback,
    pub(crate) filter: Filter,
}

/// A request for a subscription, for [`Client::subscribe`](crate::Client::subscribe). With no
/// filter it takes every topic.
///
/// ```
/// # use jms_provider_soap::{Endpoint, Subscribe};
/// let dear_stocks = Subscribe::new(Endpoint::new("http://127.0.0.1:9000/quotes"))
///     .prefix("m", "urn:market")
///     .topics("m:stock//.")
///     .message_content("//m:price > 10");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Subscribe {
    consumer: Endpoint,
    topic: Option<Topic>,
    filter: Filter,
    prefixes: Vec<(String, String)>,
    is_raw: bool,
    reliability: Option<Reliability>,
    termination: Option<SystemTime>,
    lifetime: Option<Duration>,
}

fn query(dialect: Option<&str>, text: impl Into<String>) -> Query {
    Query { dialect: dialect.map(str::to_owned), text: text.into(), prefixes: Vec::new() }
}

impl Subscribe {
    /// Notifications go to `consumer`, which may be a pull point.
    pub fn new(consumer: Endpoint) -> Self {
        let (topic, filter, prefixes, is_raw, reliability, termination, lifetime) =
            Default::default();
        Self { consumer, topic, filter, prefixes, is_raw, reliability, termination, lifetime }
    }

    /// Takes only this topic.
    pub fn topic(mut self, topic: Topic) -> Self {
        self.topic = Some(topic);
        self
    }

    /// Takes the topics of an expression in the Full dialect.
    pub fn topics(mut self, expression: impl Into<String>) -> Self {
        self.filter.topics.push(query(None, expression));
        self
    }

    /// Takes the messages for whose payload this XPath 1.0 expression is true.
    pub fn message_content(mut self, xpath: impl Into<String>) -> Self {
        self.filter.content.push(query(Some(XPATH_DIALECT), xpath));
        self
    }

    /// Takes messages while this XPath 1.0 expression is true of the producer's properties.
    pub fn producer_properties(mut self, xpath: impl Into<String>) -> Self {
        self.filter.preconditions.push(query(Some(XPATH_DIALECT), xpath));
        self
    }

    /// Takes the messages that this JMS selector picks. Only our own server knows this dialect.
    pub fn selector(mut self, selector: impl Into<String>) -> Self {
        self.filter.content.push(query(Some(SELECTOR_DIALECT), selector));
        self
    }

    /// Binds a prefix for the expressions.
    pub fn prefix(mut self, prefix: impl Into<String>, namespace: impl Into<String>) -> Self {
        let prefix = prefix.into();
        self.prefixes.retain(|(earlier, _)| *earlier != prefix);
        self.prefixes.push((prefix, namespace.into()));
        self
    }

    /// Asks for each payload as a request of its own, with no Notify around it.
    pub fn raw(mut self) -> Self {
        self.is_raw = true;
        self
    }

    /// Asks for delivery once and only once. Only our own server knows this policy.
    pub fn reliable(mut self, protocol: Reliability) -> Self {
        self.reliability = Some(protocol);
        self
    }

    /// Ends the subscription this long after the request, by this machine's clock.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    /// Ends the subscription at this time.
    pub fn termination_time(mut self, time: SystemTime) -> Self {
        (self.termination, self.lifetime) = (Some(time), None);
        self
    }

    pub(super) fn into_terms(
        self,
        soap: SoapVersion,
        edition: Edition,
    ) -> Result<(Terms, Option<End>)> {
        let Self { consumer, mut filter, is_raw, reliability, .. } = self;
        let refuse = |description| Err(Error::new(ErrorKind::InvalidArgument, description));
        for (prefix, namespace) in &self.prefixes {
            QName::new(namespace, prefix)?;
            if namespace.is_empty() || prefix.to_ascii_lowercase().starts_with("xml") {
                return refuse("a prefix needs a namespace, and cannot begin with xml");
            }
        }
        for query in [&mut filter.topics, &mut filter.content, &mut filter.preconditions]
            .into_iter()
            .flatten()
        {
            if !is_xml_text(&query.text) {
                return refuse("an expression has a character that XML cannot carry; remove it");
            }
            query.prefixes = self.prefixes.clone();
        }
        filter.topics.extend(self.topic.map(|topic| topic.to_query(edition)));
        if edition == Edition::Draft
            && filter.topics.len().max(filter.content.len()).max(filter.preconditions.len()) > 1
        {
            return refuse("the draft takes one filter of each kind; join them");
        }
        let termination = self
            .lifetime
            .map(|wait| edition.end_after(wait, Time::now()))
            .or(self.termination.map(|time| End::At(time.into())));
        let addressing = edition.addressing();
        let callback = Callback { consumer, soap, addressing, edition, is_raw, reliability };
        Ok((Terms { callback, filter }, termination))
    }
}

impl Filter {
    /// The children of 1.3's Filter, or the draft's elements. `between` follows the topic.
    pub(crate) fn write<'w>(
        &self,
        w: &'w mut Writer,
        edition: Edition,
        between: impl FnOnce(&mut Writer) -> &mut Writer,
    ) -> &'w mut Writer {
        let (namespace, full) =
            (edition.namespace(Family::Notification), Dialect::Full.uri(edition));
        let [precondition, content] = match edition {
            Edition::Standard => ["ProducerProperties", "MessageContent"],
            Edition::Draft => ["Precondition", "Selector"],
        };
        let everything =
            (edition == Edition::Draft && self.topics.is_empty()).then(|| query(None, "//*"));
        w.each(self.topics.iter().chain(&everything), |w, one| {
            one.write(w, (namespace, "TopicExpression"), &full)
        })
        .with(between)
        .each(&self.preconditions, |w, one| one.write(w, (namespace, precondition), XPATH_DIALECT))
        .each(&self.content, |w, one| one.write(w, (namespace, content), XPATH_DIALECT))
    }
}

impl Terms {
    /// The children of a Subscribe, which are also a subscription's properties.
    pub(crate) fn write<'w>(
        &self,
        w: &'w mut Writer,
        edition: Edition,
        termination: Option<End>,
    ) -> &'w mut Writer {
        let Callback { consumer, is_raw, reliability, .. } = &self.callback;
        let is_standard = edition == Edition::Standard;
        let time = |w: &'w mut Writer| {
            w.each(termination, |w, time| w.leaf("w:InitialTerminationTime", time))
        };
        let policy = |w: &'w mut Writer| {
            w.when(reliability.is_some() || (*is_raw && is_standard), |w| {
                w.open("w:SubscriptionPolicy")
                    .when(*is_raw && is_standard, |w| w.open("w:UseRaw").close())
                    .each(reliability, |w, one| {
                        w.open_in("j:Reliable", NAMESPACE).text(one.namespace()).close()
                    })
                    .close()
            })
        };
        let w = consumer.write(w.open("w:ConsumerReference"), edition.addressing()).close();
        if is_standard {
            let has_filter = self.filter != Filter::default();
            policy(time(w.when(has_filter, |w| {
                self.filter.write(w.open("w:Filter"), edition, |w| w).close()
            })))
        } else {
            time(policy(self.filter.write(w, edition, |w| w.leaf("w:UseNotify", !is_raw))))
        }
    }

    /// Either edition's elements are understood in either's Subscribe.
    pub(crate) fn read(
        request: Node<'_, '_>,
        soap: SoapVersion,
        edition: Edition,
    ) -> Result<Self, Fault> {
        let reference = request.required("ConsumerReference").map_err(Fault::sender)?;
        let use_notify = request.child("UseNotify").filter(|one| !one.token().is_empty());
        let mut callback = Callback {
            consumer: Endpoint::read(reference).map_err(Fault::sender)?,
            soap,
            addressing: Addressing::of_reference(reference).unwrap_or(edition.addressing()),
            edition,
            is_raw: use_notify.map(NodeExt::boolean).transpose().map_err(Fault::sender)?
                == Some(false),
            reliability: None,
        };
        for policy in request.all("SubscriptionPolicy").flat_map(NodeExt::elements) {
            let refuse = |fault, child| {
                let name = policy.qname();
                listing(edition, fault, child, &name, format!("the policy {name} is not offered"))
            };
            match (policy.namespace(), policy.local()) {
                (_, "UseRaw") => callback.is_raw = true,
                (NAMESPACE, "Reliable") => {
                    let protocol = Reliability::requested(&policy.token());
                    let unsupported = || refuse("UnsupportedPolicyRequest", "w:UnsupportedPolicy");
                    callback.reliability = Some(protocol.ok_or_else(unsupported)?);
                }
                _ => return Err(refuse("UnrecognizedPolicyRequest", "w:UnrecognizedPolicy")),
            }
        }

        let (mut filter, inside) =
            (Filter::default(), request.all("Filter").flat_map(NodeExt::elements));
        let is_filter = |one: &Node<'_, '_>| {
            matches!(one.local(), "TopicExpression" | "Selector" | "Precondition")
        };
        for (count, element) in inside.chain(request.elements().filter(is_filter)).enumerate() {
            let refuse = |reason| {
                listing(edition, "InvalidFilter", "w:UnknownFilter", &element.qname(), reason)
            };
            match element.local() {
                _ if count == MOST_FILTERS => {
                    return Err(refuse(format!(
                        "a subscription has a limit of {MOST_FILTERS} filters"
                    )));
                }
                _ if element.is_nil() => {}
                "TopicExpression" => filter.topics.push(Query::read(element)),
                "MessageContent" | "Selector" => filter.content.push(Query::read(element)),
                "ProducerProperties" | "Precondition" => {
                    filter.preconditions.push(Query::read(element))
                }
                _ => return Err(refuse(format!("the filter {} is not known", element.qname()))),
            }
        }
        Ok(Self { callback, filter })
    }
}

/// A fault of 1.3 that names an element. The draft has only its general one.
fn listing(edition: Edition, fault: &str, child: &str, name: &QName, reason: String) -> Fault {
    let plain = Fault::sender(crate::support::shortened(&reason));
    match (edition, QName::new(name.namespace(), name.local())) {
        (Edition::Standard, Ok(name)) => {
            edition
                .detailed(plain, (Family::Notification, fault), |w| w.open(child).qname_text(&name))
        }
        _ => plain,
    }
}
