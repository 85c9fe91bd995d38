//! The sending end, which has one message under way at a time.

use std::time::Duration;

use jms_core::{Error, ErrorKind, Result};

use super::Reliability;
use super::replies::about;
use super::requests::Name;
use crate::http::{Answer, Http, Target};
use crate::soap::{Addressing, Envelope, Fault, Outgoing};
use crate::support::{random_id, sized, uuid_of};
use crate::xml::time::Time;
use crate::xml::{Bounds, Node, NodeExt, Writer, Xml};

/// How long a receiver of WS-Reliability is asked to remember a message.
const EXPIRY: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) struct Source<'a> {
    pub(crate) http: &'a Http,
    pub(crate) target: &'a Target,
    pub(crate) protocol: Reliability,
    /// Its versions and its destination serve the protocol's own requests too.
    pub(crate) envelope: &'a Outgoing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Acknowledged,
    NotYet,
    /// The receiver has lost or ended the sequence.
    SequenceGone,
}

impl Source<'_> {
    fn name(&self, id: &str) -> Name {
        Name { protocol: self.protocol, id: id.to_owned() }
    }

    fn addressing(&self) -> Addressing {
        match (self.protocol, self.envelope.addressing) {
            (Reliability::WsReliability, Some(own)) => own,
            (Reliability::ReliableMessaging2005, Some(Addressing::August2004)) => {
                Addressing::August2004
            }
            _ => Addressing::W3c,
        }
    }

    fn request(&self, name: &str, headers: Vec<Xml>, body: Option<Xml>) -> Result<Outgoing> {
        Ok(Outgoing {
            version: self.envelope.version,
            addressing: Some(self.addressing()),
            action: self.protocol.action(name),
            to: self.envelope.to.clone(),
            message_id: Some(uuid_of(&random_id()?)),
            relates_to: None,
            wants_reply: body.is_some(),
            headers,
            body,
        })
    }

    /// Gives the identifier of a new sequence.
    pub(crate) async fn create(&self) -> Result<String> {
        if self.protocol == Reliability::WsReliability {
            return Ok(uuid_of(&random_id()?));
        }
        let version = self.addressing();
        let body = Writer::build(|w| {
            w.open_in("wsrm:CreateSequence", self.protocol.namespace()).open("wsrm:AcksTo");
            w.declare("wsa", version.namespace()).leaf("wsa:Address", version.anonymous())
        });
        let answer = self
            .http
            .send(self.target, &self.request("CreateSequence", Vec::new(), Some(body))?)
            .await?;
        let id = answer.read_success(Bounds::default(), |envelope| {
            Ok(envelope.and_then(|envelope| Some(envelope.body?.child("Identifier")?.token())))
        })?;
        id.filter(|id| (1..=1024).contains(&id.len())).ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, "the consumer does not speak WS-ReliableMessaging")
        })
    }

    /// Sends the envelope as this message of a sequence.
    pub(crate) async fn send(&self, id: &str, number: u64) -> Result<Verdict> {
        let soap = self.envelope.version;
        let mut message = Outgoing { addressing: Some(self.addressing()), ..self.envelope.clone() };
        if self.protocol == Reliability::WsReliability {
            message.headers.push(self.group_request(id, number));
            return self.judge(&message, id, number).await;
        }
        let sequence = Writer::build(|w| {
            soap.must_understand(w.open_in("wsrm:Sequence", self.protocol.namespace()))
                .leaf("wsrm:Identifier", id)
                .leaf("wsrm:MessageNumber", number)
        });
        message.headers.extend([sequence, self.inquiry(id)]);
        match self.judge(&message, id, number).await? {
            // Some acknowledge a one-way message only when asked apart from it.
            Verdict::NotYet => self.verdict_in(self.inquire(id).await?, id, number).await,
            verdict => Ok(verdict),
        }
    }

    /// Whether a sequence can go on after this message. A group need not, since what its receiver
    /// has acknowledged is already delivered.
    pub(crate) async fn can_follow(&self, id: &str, number: u64) -> Result<bool> {
        if self.protocol == Reliability::WsReliability {
            return Ok(false);
        }
        let verdict = self.verdict_in(self.inquire(id).await?, id, number).await;
        Ok(matches!(verdict, Ok(Verdict::Acknowledged)))
    }

    fn inquiry(&self, id: &str) -> Xml {
        Writer::build(|w| about(w, "wsrm:AckRequested", &self.name(id)))
    }

    async fn inquire(&self, id: &str) -> Result<Answer> {
        let request = self.request("AckRequested", vec![self.inquiry(id)], None)?;
        self.http.send(self.target, &request).await
    }

    fn group_request(&self, id: &str, number: u64) -> Xml {
        Writer::build(|w| {
            self.envelope
                .version
                .must_understand(w.open_in("wsrm:Request", self.protocol.namespace()));
            w.open("wsrm:MessageId").attribute("groupId", id);
            w.open("wsrm:SequenceNum").attribute("number", number - 1).close().close();
            w.leaf("wsrm:ExpiryTime", Time::now().after(EXPIRY));
            w.open("wsrm:ReplyPattern").leaf("wsrm:Value", "Response").close();
            let flags = ["wsrm:AckRequested", "wsrm:DuplicateElimination", "wsrm:MessageOrder"];
            w.each(flags, |w, flag| w.open(flag).close())
        })
    }

    async fn judge(&self, message: &Outgoing, id: &str, number: u64) -> Result<Verdict> {
        self.verdict_in(self.http.send(self.target, message).await?, id, number).await
    }

    async fn verdict_in(&self, answer: Answer, id: &str, number: u64) -> Result<Verdict> {
        let name = self.name(id);
        sized(answer.body.len(), move || {
            answer.read(Bounds::default(), |envelope| match envelope {
                Some(envelope) => verdict(envelope, &name, number),
                None if name.protocol == Reliability::WsReliability && number > 1 => {
                    Ok(Verdict::SequenceGone)
                }
                None => Ok(Verdict::NotYet),
            })
        })
        .await?
    }

    pub(crate) async fn terminate(&self, id: &str, last: u64) -> Result<()> {
        if self.protocol == Reliability::WsReliability {
            return Ok(());
        }
        let has_last = last > 0 && self.protocol == Reliability::ReliableMessaging;
        let body = Writer::build(|w| {
            about(w, "wsrm:TerminateSequence", &self.name(id))
                .when(has_last, |w| w.leaf("wsrm:LastMsgNumber", last))
        });
        self.http
            .send(self.target, &self.request("TerminateSequence", Vec::new(), Some(body))?)
            .await
            .map(drop)
    }
}

fn covers(range: Node<'_, '_>, [lower, upper]: [&str; 2], number: u64) -> bool {
    let bound = |name| range.attribute(name).and_then(|text| text.trim().parse::<u64>().ok());
    bound(lower).zip(bound(upper)).is_some_and(|(lower, upper)| (lower..=upper).contains(&number))
}

pub(crate) fn verdict(envelope: &Envelope<'_, '_>, name: &Name, number: u64) -> Result<Verdict> {
    let own = || {
        envelope.headers.iter().copied().filter(|one| one.namespace() == name.protocol.namespace())
    };
    let mut codes: Vec<_> =
        own().filter_map(|header| header.child("FaultCode")).map(NodeExt::token).collect();
    let mut is_acknowledged = false;
    let mut has_earlier = number == 1 || name.protocol != Reliability::WsReliability;
    for header in
        own().filter(|one| one.child("Identifier").is_some_and(|id| id.token() == name.id))
    {
        is_acknowledged |= header
            .all("AcknowledgementRange")
            .any(|range| covers(range, ["Lower", "Upper"], number));
    }
    let groups = own().flat_map(|header| header.all("SequenceReplies"));
    for range in groups
        .filter(|one| one.attribute("groupId") == Some(&name.id))
        .flat_map(|one| one.all("ReplyRange"))
    {
        has_earlier = true;
        match range.attribute("fault") {
            _ if !covers(range, ["from", "to"], number - 1) => {}
            Some(code) => codes.push(code.to_owned()),
            None => is_acknowledged = true,
        }
    }
    let failure = envelope.fault().map(Fault::to_error);
    codes.extend(failure.as_ref().and_then(Error::code).map(str::to_owned));
    let endings = [
        "UnknownSequence",
        "SequenceTerminated",
        "SequenceClosed",
        "MessageNumberRollover",
        "GroupAborted",
    ];
    if is_acknowledged {
        Ok(Verdict::Acknowledged)
    } else if codes.iter().any(|code| endings.iter().any(|ending| code.ends_with(ending))) {
        Ok(Verdict::SequenceGone)
    } else if let Some(error) = failure {
        Err(error)
    } else {
        // WS-Reliability has no word for a forgotten group: the receiver waits for its start.
        Ok(if has_earlier { Verdict::NotYet } else { Verdict::SequenceGone })
    }
}
