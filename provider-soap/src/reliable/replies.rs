//! What a reliable receiver says: acknowledgements and faults.

use super::Reliability;
use super::ranges::Ranges;
use super::requests::{Name, Place};
use crate::soap::{Fault, SoapVersion};
use crate::xml::{Writer, Xml};

/// Opens an element of the sequence's protocol, and identifies the sequence in it.
pub(crate) fn about<'w>(w: &'w mut Writer, element: &str, sequence: &Name) -> &'w mut Writer {
    w.open_in(element, sequence.protocol.namespace()).leaf("wsrm:Identifier", &sequence.id)
}

pub(crate) fn acknowledgement(sequence: &Name, accepted: &Ranges, is_final: bool) -> Xml {
    let is_2005 = sequence.protocol == Reliability::ReliableMessaging2005;
    // That version has no None, and stacks take this range for it.
    let runs = if is_2005 && accepted.runs().is_empty() { &[(0, 0)] } else { accepted.runs() };
    Writer::build(|w| {
        about(w, "wsrm:SequenceAcknowledgement", sequence)
            .each(runs, |w, (lower, upper)| {
                w.open("wsrm:AcknowledgementRange")
                    .attribute("Upper", upper)
                    .attribute("Lower", lower)
                    .close()
            })
            .when(runs.is_empty(), |w| w.open("wsrm:None").close())
            .when(is_final && !is_2005, |w| w.open("wsrm:Final"))
    })
}

pub(crate) fn sequence_fault(
    sequence: &Name,
    soap: SoapVersion,
    code: &str,
    reason: &str,
) -> Fault {
    let namespace = sequence.protocol.namespace();
    let identifier = Writer::build(|w| w.open_in("wsrm:Identifier", namespace).text(&sequence.id));
    let fault = protocol_fault(sequence.protocol, code, Fault::sender(reason));
    if soap == SoapVersion::V12 {
        return fault.with_detail(identifier);
    }
    // The later schema allows no element of its own in this header's Detail.
    let is_2005 = sequence.protocol == Reliability::ReliableMessaging2005;
    let fault = fault.with_header(Writer::build(|w| {
        w.open_in("wsrm:SequenceFault", namespace)
            .leaf("wsrm:FaultCode", format_args!("wsrm:{code}"))
            .when(is_2005, |w| w.xml(&identifier))
    }));
    if is_2005 { fault } else { fault.with_detail(identifier) }
}

pub(crate) fn protocol_fault(protocol: Reliability, code: &str, fault: Fault) -> Fault {
    let fault = fault.with_subcode(protocol.namespace(), code);
    if protocol == Reliability::ReliableMessaging {
        fault.with_action(protocol.action("fault"))
    } else {
        fault
    }
}

/// What WS-Reliability's Response says of one group.
pub(crate) struct GroupReply<'a> {
    pub(crate) group: &'a Name,
    pub(crate) is_alone: bool,
    pub(crate) runs: &'a [(u64, u64)],
    pub(crate) fault: Option<&'a str>,
}

/// Gives nothing if there is nothing to say.
pub(crate) fn group_response(replies: &[GroupReply<'_>]) -> Option<Xml> {
    let mut replies = replies.iter().filter(|reply| !reply.runs.is_empty()).peekable();
    replies.peek()?;
    Some(Writer::build(|w| {
        w.open_in("wsrm:Response", Reliability::WsReliability.namespace()).each(
            replies,
            |w, reply| {
                let fault = reply.fault.map(|code| format!("wsrm:{code}"));
                if reply.is_alone {
                    let w = w.open("wsrm:NonSequenceReply").attribute("groupId", &reply.group.id);
                    return w.optional("fault", fault).close();
                }
                w.open("wsrm:SequenceReplies").attribute("groupId", &reply.group.id);
                w.each(reply.runs, |w, (first, last)| {
                    w.open("wsrm:ReplyRange")
                        .attribute("from", first - 1)
                        .attribute("to", last - 1);
                    w.optional("fault", fault.as_ref()).close()
                })
                .close()
            },
        )
    }))
}

/// Adds the Response that says why this message was not delivered.
pub(crate) fn group_fault(place: &Place, code: &str, fault: Fault) -> Fault {
    let (group, runs) = (&place.sequence, &[(place.number, place.number)]);
    let response =
        group_response(&[GroupReply { group, is_alone: place.is_alone, runs, fault: Some(code) }]);
    response.into_iter().fold(fault, Fault::with_header)
}
