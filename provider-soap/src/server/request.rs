//! What a request asks, by the name of its Body's first child.

use jms_core::backend::Hello;

use crate::link::{self, Attributes, Step, read_step};
use crate::pfjm;
use crate::reliable::{Control, Reliability};
use crate::soap::{Addressing, Endpoint, Envelope, Fault};
use crate::support::excerpt;
use crate::wsn::{
    Callback, Edition, Family, Notification, Operation, PropertyChange, Query, Terms,
};
use crate::xml::time::Time;
use crate::xml::{Node, NodeExt, QName, Xml, from_base64};

const MOST_PARTS: usize = 256;

pub(crate) enum Request {
    Notify(Vec<Notification>),
    Standard(Operation, Standard),
    Pfjm(Pfjm),
    Link(Link),
    Control(Control),
    /// Only headers.
    Empty,
    Other(Xml),
}

/// A termination time that has been asked for. Nil is `Ok(None)`.
pub(super) type Asked = Result<Option<Time>, String>;

pub(crate) enum Standard {
    Subscribe(Box<Terms>, Asked),
    GetCurrentMessage(Query),
    Pause(bool),
    CreatePullPoint,
    GetMessages(Option<u64>),
    RegisterPublisher(Box<Registering>),
    GetProperties(Vec<Result<QName, String>>),
    SetProperties(Vec<PropertyChange>),
    /// Renew or SetTerminationTime.
    SetTime(Asked),
    /// Unsubscribe, Destroy and their kin.
    End,
}

pub(crate) struct Registering {
    pub(super) publisher: Option<(Endpoint, Edition)>,
    pub(super) topics: Vec<Query>,
    pub(super) is_on_demand: bool,
    pub(super) termination: Asked,
}

pub(crate) enum Pfjm {
    CreatePublisher { topic: String },
    CreateSubscriber { topic: String, name: String },
    Publish(String),
    Subscribe(Box<Callback>),
    Unsubscribe,
}

pub(crate) enum Link {
    Connect(Hello),
    Call { connection: String, number: u64, steps: Vec<Step> },
    Poll { connection: String, number: u64 },
}

impl Request {
    pub(crate) fn read(envelope: &Envelope<'_, '_>) -> Result<Self, Fault> {
        let Some(body) = envelope.body else { return Ok(Self::Empty) };
        let known = match body.namespace() {
            link::NAMESPACE => read_link(body).map_err(Fault::sender)?.map(Self::Link),
            pfjm::NAMESPACE => read_pfjm(body, envelope).map_err(Fault::sender)?.map(Self::Pfjm),
            _ => match Operation::of(body) {
                Some(operation) => Some(
                    read_standard(operation, body, envelope)
                        .map_err(|fault| operation.failed(fault))?,
                ),
                None => Control::read(body)?.map(Self::Control),
            },
        };
        Ok(known.unwrap_or_else(|| Self::Other(Xml::of(body))))
    }

    pub(super) fn is_poll(&self) -> bool {
        matches!(self, Self::Link(Link::Poll { .. }))
    }

    pub(super) fn has_reply(&self) -> bool {
        !matches!(self, Self::Notify(_) | Self::Empty)
    }
}

fn bounded<'a, 'i: 'a>(
    parts: impl Iterator<Item = Node<'a, 'i>>,
) -> Result<Vec<Node<'a, 'i>>, Fault> {
    let parts: Vec<_> = parts.take(MOST_PARTS + 1).collect();
    if parts.len() > MOST_PARTS {
        return Err(Fault::sender(format!("the request passes the limit of {MOST_PARTS} parts")));
    }
    Ok(parts)
}

fn read_standard(
    operation: Operation,
    body: Node<'_, '_>,
    envelope: &Envelope<'_, '_>,
) -> Result<Request, Fault> {
    let edition = operation.edition;
    // An empty element is how some generators write an absent one.
    let given = |name| body.child(name).filter(|one| one.is_nil() || !one.token().is_empty());
    let initial_time = || given("InitialTerminationTime").map_or(Ok(None), Time::read);
    let name = |element: Node<'_, '_>| element.resolve(&element.content());
    let asked = match operation.name {
        "Notify" => {
            let notifications = Notification::read_all(body, edition)?;
            if notifications.is_empty() {
                return Err(Fault::sender("Notify has no NotificationMessage"));
            }
            return Ok(Request::Notify(notifications));
        }
        "Subscribe" => Standard::Subscribe(
            Box::new(Terms::read(body, envelope.version, edition)?),
            initial_time(),
        ),
        "GetCurrentMessage" => {
            let missing = |why| edition.fault(Family::Notification, "InvalidTopicExpression", why);
            Standard::GetCurrentMessage(Query::read(body.required("Topic").map_err(missing)?))
        }
        "PauseSubscription" => Standard::Pause(true),
        "ResumeSubscription" => Standard::Pause(false),
        "CreatePullPoint" => Standard::CreatePullPoint,
        "GetMessages" => {
            let count = |text: String| match text.trim_start_matches('+') {
                digits
                    if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) =>
                {
                    Ok(digits.parse().unwrap_or(u64::MAX))
                }
                _ => Err(Fault::sender(format!("MaximumNumber cannot be {}", excerpt(&text)))),
            };
            Standard::GetMessages(
                given("MaximumNumber")
                    .filter(|one| !one.is_nil())
                    .map(NodeExt::token)
                    .map(count)
                    .transpose()?,
            )
        }
        "RegisterPublisher" => {
            let publisher = |one| Ok::<_, String>((Endpoint::read(one)?, edition_of(one)));
            Standard::RegisterPublisher(Box::new(Registering {
                publisher: given("PublisherReference")
                    .filter(|one| !one.is_nil())
                    .map(publisher)
                    .transpose()
                    .map_err(Fault::sender)?,
                topics: bounded(body.all("Topic"))?.into_iter().map(Query::read).collect(),
                is_on_demand: given("Demand")
                    .map_or(Ok(false), NodeExt::boolean)
                    .map_err(Fault::sender)?,
                termination: initial_time(),
            }))
        }
        "GetResourceProperty" => Standard::GetProperties(vec![name(body)]),
        "GetMultipleResourceProperties" => {
            Standard::GetProperties(bounded(body.elements())?.into_iter().map(name).collect())
        }
        "SetResourceProperties" => {
            let changes = bounded(body.elements())?.into_iter().map(PropertyChange::read);
            let refuse = |why| super::wsrf::invalid_change(edition, why);
            Standard::SetProperties(changes.collect::<Result<_, _>>().map_err(refuse)?)
        }
        "Renew" | "SetTerminationTime" => {
            let time = ["TerminationTime", "RequestedTerminationTime", "RequestedLifetimeDuration"]
                .into_iter()
                .find_map(given);
            Standard::SetTime(
                time.ok_or_else(|| "the request has no time".to_owned()).and_then(Time::read),
            )
        }
        _ => Standard::End,
    };
    Ok(Request::Standard(operation, asked))
}

/// An endpoint that is written in the draft's addressing speaks the draft.
fn edition_of(reference: Node<'_, '_>) -> Edition {
    match Addressing::of_reference(reference) {
        Some(Addressing::March2004) => Edition::Draft,
        _ => Edition::Standard,
    }
}

fn read_pfjm(body: Node<'_, '_>, envelope: &Envelope<'_, '_>) -> Result<Option<Pfjm>, String> {
    let token = |name| body.required(name).map(NodeExt::token);
    let optional = |name| body.child(name).map(NodeExt::token).filter(|text| !text.is_empty());
    Ok(Some(match body.local() {
        "createJMSPublisherService" => Pfjm::CreatePublisher { topic: token("topic")? },
        "createJMSSubscriberService" => {
            Pfjm::CreateSubscriber { topic: token("topic")?, name: token("subscriptionName")? }
        }
        "publish" => {
            let message =
                body.child("encodedMessage").map_or_else(|| body.required("message"), Ok)?;
            if message.elements().next().is_some() {
                return Err("the message is text; escape its markup".into());
            }
            Pfjm::Publish(match message.local() {
                "message" => message.content().into_owned(),
                _ => String::from_utf8(from_base64(&message.content())?)
                    .map_err(|_| "the encodedMessage is not UTF-8")?,
            })
        }
        "subscribe" => {
            let reference = body.required("consumerReference")?;
            let edition = match optional("edition").as_deref() {
                None => edition_of(reference),
                Some("1.3") => Edition::Standard,
                Some("draft") => Edition::Draft,
                Some(other) => {
                    return Err(format!("the edition is 1.3 or draft, not {}", excerpt(other)));
                }
            };
            let protocol = |text: String| {
                Reliability::of(&text).ok_or_else(|| {
                    format!("{} is no reliable protocol's namespace", excerpt(&text))
                })
            };
            Pfjm::Subscribe(Box::new(Callback {
                consumer: Endpoint::read(reference)?,
                soap: envelope.version,
                addressing: edition.addressing(),
                edition,
                is_raw: false,
                reliability: optional("reliable").map(protocol).transpose()?,
            }))
        }
        "unsubscribe" => Pfjm::Unsubscribe,
        _ => return Ok(None),
    }))
}

fn read_link(body: Node<'_, '_>) -> Result<Option<Link>, String> {
    let given = Attributes(body);
    Ok(Some(match body.local() {
        "Connect" => {
            let revision = given.optional("revision")?.unwrap_or(link::REVISION);
            link::check_revisions(revision, link::REVISION)?;
            let mut hello = Hello::default();
            let key = |text: String| {
                u128::from_str_radix(&text, 16).map_err(|_| "the key is not 32 hexadecimal digits")
            };
            hello.key = given.optional("key")?.map(key).transpose()?;
            (hello.client_id, hello.attempt) =
                (given.optional("clientId")?, given.optional("attempt")?.unwrap_or(0));
            hello.process = given.optional("process")?;
            Link::Connect(hello)
        }
        "Call" if body.elements().count() > link::MOST_STEPS => {
            return Err(format!("a Call passes the limit of {} steps", link::MOST_STEPS));
        }
        "Call" => Link::Call {
            connection: given.get("connection")?,
            number: given.get("number")?,
            steps: body.elements().map(read_step).collect::<Result<_, _>>()?,
        },
        "Poll" => Link::Poll { connection: given.get("connection")?, number: given.get("number")? },
        _ => return Ok(None),
    }))
}
