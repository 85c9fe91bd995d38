//! What a reliable sender says, in headers and in requests of its own.

use super::Reliability;
use super::replies::{group_fault, sequence_fault};
use crate::soap::{Endpoint, Envelope, Fault, SoapVersion};
use crate::support::excerpt;
use crate::xml::time::Time;
use crate::xml::{Node, NodeExt, trim};

const LONGEST_ID_BYTES: usize = 1024;
const MOST_INQUIRIES: usize = 64;
const HIGHEST_NUMBER: u64 = i64::MAX.unsigned_abs();

/// A sequence, or a group of WS-Reliability.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Name {
    pub(crate) protocol: Reliability,
    pub(crate) id: String,
}

/// A message's place in its sequence.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) sequence: Name,
    pub(crate) number: u64,
    pub(crate) is_last: bool,
    pub(crate) is_ordered: bool,
    /// A group of one, whose message has no number on the wire.
    pub(crate) is_alone: bool,
    /// Until when the sender may repeat it.
    pub(crate) expires: Option<Time>,
}

impl Place {
    pub(crate) fn check_expiry(&self) -> Result<(), Fault> {
        if self.expires.is_some_and(|time| time <= Time::now()) {
            let fault = Fault::sender("the message has expired");
            return Err(group_fault(self, "InvalidExpiryTime", fault));
        }
        Ok(())
    }
}

/// How WS-Reliability's acknowledgements are wanted.
#[derive(Clone, Debug, Default)]
pub(crate) enum Pattern {
    #[default]
    Response,
    Callback(Endpoint),
    Poll,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Headers {
    pub(crate) place: Option<Place>,
    /// Sequences whose acknowledgement is asked for.
    pub(crate) inquiries: Vec<Name>,
    pub(crate) pattern: Pattern,
    /// CXF ends a sequence of 2005 with the action LastMessage alone, and names no sequence.
    is_farewell: bool,
}

fn name(protocol: Reliability, id: Option<&str>) -> Result<Name, String> {
    match id.map(trim).filter(|id| (1..=LONGEST_ID_BYTES).contains(&id.len())) {
        Some(id) => Ok(Name { protocol, id: id.to_owned() }),
        None => Err(format!(
            "a sequence or group needs an identifier of up to {LONGEST_ID_BYTES} bytes"
        )),
    }
}

fn identifier(protocol: Reliability, parent: Node<'_, '_>) -> Result<Name, Fault> {
    name(protocol, parent.child("Identifier").map(NodeExt::content).as_deref())
        .map_err(Fault::sender)
}

/// The address in a ReplyTo of WS-Reliability, which wraps a BareURI or an endpoint reference.
fn reply_to(parent: Node<'_, '_>) -> Option<Endpoint> {
    let holder = parent.child("ReplyTo")?;
    let reference = holder.elements().find_map(|one| Endpoint::read(one).ok());
    Some(reference.unwrap_or_else(|| Endpoint::new(holder.token())))
}

impl Headers {
    pub(crate) fn is_empty(&self) -> bool {
        self.place.is_none() && self.inquiries.is_empty() && !self.is_farewell
    }

    pub(crate) fn is_numbered(&self) -> bool {
        self.place.is_some()
    }

    pub(crate) fn read(envelope: &Envelope<'_, '_>) -> Result<Self, Fault> {
        let mut read = Self::default();
        for &header in &envelope.headers {
            read.is_farewell |= envelope.body.is_none()
                && header.local() == "Action"
                && header.token() == Reliability::ReliableMessaging2005.action("LastMessage");
            let Some(protocol) = Reliability::of(header.namespace()) else { continue };
            match (protocol == Reliability::WsReliability, header.local()) {
                (false, "Sequence") | (true, "Request") if read.place.is_some() => {
                    return Err(Fault::sender("a message belongs to only one sequence"));
                }
                (false, "Sequence") => {
                    read.place = Some(in_sequence(protocol, header, envelope.version)?)
                }
                (false, "AckRequested") => read.inquiries.push(identifier(protocol, header)?),
                (true, "Request") => {
                    let (place, pattern) = in_group(header)?;
                    (read.place, read.pattern) = (Some(place), pattern);
                }
                (true, "PollRequest") => {
                    for group in header.all("RefToMessageIds").take(MOST_INQUIRIES + 1) {
                        let refuse = |why| {
                            Fault::sender(why)
                                .with_subcode(protocol.namespace(), "InvalidPollRequest")
                        };
                        read.inquiries
                            .push(name(protocol, group.attribute("groupId")).map_err(refuse)?);
                    }
                    read.pattern = reply_to(header).map_or(Pattern::Response, Pattern::Callback);
                }
                _ => {}
            }
            if read.inquiries.len() > MOST_INQUIRIES {
                return Err(Fault::sender(format!(
                    "a request may ask about {MOST_INQUIRIES} sequences"
                )));
            }
        }
        Ok(read)
    }
}

fn in_sequence(
    protocol: Reliability,
    header: Node<'_, '_>,
    soap: SoapVersion,
) -> Result<Place, Fault> {
    let sequence = identifier(protocol, header)?;
    let text = header.required("MessageNumber").map_err(Fault::sender)?.token();
    let number = match text.parse::<u128>() {
        Ok(0) | Err(_) => {
            return Err(Fault::sender(format!("{} is not a message number", excerpt(&text))));
        }
        Ok(number) => u64::try_from(number).ok().filter(|number| *number <= HIGHEST_NUMBER),
    };
    let rollover =
        || sequence_fault(&sequence, soap, "MessageNumberRollover", "the number is too high");
    let (number, is_last) = (number.ok_or_else(rollover)?, header.child("LastMessage").is_some());
    Ok(Place { sequence, number, is_last, is_ordered: true, is_alone: false, expires: None })
}

fn in_group(header: Node<'_, '_>) -> Result<(Place, Pattern), Fault> {
    let protocol = Reliability::WsReliability;
    let unnamed = |why| Fault::sender(why).with_subcode(protocol.namespace(), "InvalidMessageId");
    let id = header.required("MessageId").map_err(unnamed)?;
    let numbering = id.child("SequenceNum");
    let number =
        numbering.map_or(Some(0), |one| trim(one.attribute("number")?).parse::<u64>().ok());
    let mut place = Place {
        sequence: name(protocol, id.attribute("groupId")).map_err(unnamed)?,
        number: (number.filter(|number| *number < HIGHEST_NUMBER))
            .ok_or_else(|| unnamed("SequenceNum has no valid number".into()))?
            + 1,
        is_last: numbering
            .is_none_or(|one| matches!(one.attribute("last").map(trim), Some("true" | "1"))),
        is_ordered: header.child("MessageOrder").is_some(),
        is_alone: numbering.is_none(),
        expires: None,
    };
    let expires = header.required("ExpiryTime").and_then(|time| Time::parse(&time.content()));
    let invalid = |why| group_fault(&place, "InvalidExpiryTime", Fault::sender(why));
    place.expires = Some(expires.map_err(invalid)?);
    place.check_expiry()?;
    let wanted = header.child("ReplyPattern");
    let value = wanted.map(|one| one.child("Value").unwrap_or(one).token().to_ascii_lowercase());
    let pattern = match (value.as_deref(), wanted.and_then(reply_to)) {
        (Some("response") | None, _) => Pattern::Response,
        (Some("poll"), _) => Pattern::Poll,
        (Some("callback"), Some(endpoint)) => Pattern::Callback(endpoint),
        _ => {
            let fault =
                Fault::sender("the ReplyPattern is Response, Poll, or Callback with a ReplyTo");
            return Err(group_fault(&place, "InvalidReplyPattern", fault));
        }
    };
    Ok((place, pattern))
}

/// A request of WS-ReliableMessaging itself.
#[derive(Debug)]
pub(crate) enum Control {
    Create { protocol: Reliability, acks_to: Endpoint, expires: Option<Time> },
    Close(Name),
    Terminate(Name),
}

impl Control {
    /// Gives nothing for any other request.
    pub(crate) fn read(body: Node<'_, '_>) -> Result<Option<Self>, Fault> {
        let protocol =
            Reliability::of(body.namespace()).filter(|one| *one != Reliability::WsReliability);
        let Some(protocol) = protocol else { return Ok(None) };
        Ok(Some(match body.local() {
            "CreateSequence" => {
                let acks_to =
                    body.required("AcksTo").and_then(Endpoint::read).map_err(Fault::sender)?;
                // A duration of zero means for ever.
                let text = body.child("Expires").map(NodeExt::token);
                let text = text.filter(|text| text.contains(|c| matches!(c, '1'..='9')));
                let expires =
                    text.as_deref().map(Time::parse_relative).transpose().map_err(Fault::sender)?;
                Self::Create { protocol, acks_to, expires }
            }
            "CloseSequence" => Self::Close(identifier(protocol, body)?),
            "TerminateSequence" => Self::Terminate(identifier(protocol, body)?),
            _ => return Ok(None),
        }))
    }
}
