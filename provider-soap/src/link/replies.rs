//! Replies, errors and events as XML.

use std::time::Duration;

use jms_core::backend::remote::Response;
use jms_core::backend::{Browsed, MessageState, Reply, Tag, Transfer};
use jms_core::{Backlog, Capability, ConnectionEvent, Error, ErrorKind, Metadata, PeerInfo};
use serde::de::{DeserializeOwned, IntoDeserializer};

use super::admin;
use super::attributes::{Attributes, Exact, Read, Seconds, flag};
use super::calls::{read_credit, write_credit};
use super::messages::{read_message, write_message};
use super::schedules::{read_stored, write_stored};
use crate::support::excerpt;
use crate::xml::{Node, NodeExt, Writer, from_base64};

/// The answer to `Connect`.
pub(crate) struct Welcome {
    pub(crate) revision: u32,
    pub(crate) connection: String,
    pub(crate) metadata: Metadata,
    pub(crate) lease: Duration,
    pub(crate) max_request_bytes: usize,
    pub(crate) max_nodes: usize,
}

/// The variant of this name, unless only a later version has it.
fn variant<T: DeserializeOwned>(name: &str) -> Option<T> {
    T::deserialize(IntoDeserializer::<serde::de::value::Error>::into_deserializer(name)).ok()
}

impl Welcome {
    pub(crate) fn write<'w>(&self, w: &'w mut Writer) -> &'w mut Writer {
        super::open(w, "ConnectResponse")
            .attribute("revision", self.revision)
            .attribute("connection", &self.connection)
            .attribute("provider", Exact(self.metadata.provider_name()))
            .attribute("version", Exact(self.metadata.provider_version()))
            .attribute("lease", Seconds(self.lease))
            .attribute("maxRequestSize", self.max_request_bytes)
            .attribute("maxNodes", self.max_nodes)
            .each(self.metadata.capabilities().iter(), |w, one| {
                w.leaf("Capability", format_args!("{one:?}"))
            })
    }

    pub(super) fn read(element: Node<'_, '_>) -> Read<Self> {
        let given = Attributes(element);
        let capabilities =
            element.all("Capability").filter_map(|one| variant::<Capability>(&one.token()));
        let (name, version) = (given.get::<String>("provider")?, given.get::<String>("version")?);
        Ok(Self {
            revision: given.optional("revision")?.unwrap_or(1),
            connection: given.get("connection")?,
            metadata: Metadata::new(name, version, capabilities.collect()),
            lease: given.duration("lease")?,
            max_request_bytes: given.get("maxRequestSize")?,
            max_nodes: given.get("maxNodes")?,
        })
    }
}

/// Fills an element that has no content yet.
pub(crate) fn write_error<'w>(w: &'w mut Writer, error: &Error) -> &'w mut Writer {
    w.attribute("kind", format_args!("{:?}", error.kind()))
        .optional("retryable", flag(error.is_retryable()))
        .optional("code", error.code().map(Exact))
        .text(error)
}

pub(crate) fn read_error(element: Node<'_, '_>) -> Read<Error> {
    let given = Attributes(element);
    let kind = variant(&given.get::<String>("kind")?).unwrap_or(ErrorKind::Other);
    let error =
        Error::new(kind, element.content().into_owned()).with_retryable(given.flag("retryable")?);
    Ok(given.optional::<String>("code")?.into_iter().fold(error, Error::with_code))
}

pub(crate) fn write_response<'w>(w: &'w mut Writer, response: &Response) -> &'w mut Writer {
    let peer = |w: &'w mut Writer, name, peer: &PeerInfo| {
        w.open(name)
            .attribute("store", Exact(peer.store_id()))
            .optional("name", peer.name().map(Exact))
            .close()
    };
    match response {
        Response::Reply { id, reply: Ok(reply) } => write_reply(w, *id, reply).close(),
        Response::Reply { id, reply: Err(error) } => {
            write_error(w.open("Failed").attribute("id", id), error).close()
        }
        Response::Event(ConnectionEvent::PeerJoined(other)) => peer(w, "PeerJoined", other),
        Response::Event(ConnectionEvent::PeerLeft(other)) => peer(w, "PeerLeft", other),
        Response::Event(ConnectionEvent::PeerLost(other)) => peer(w, "PeerLost", other),
        Response::Event(ConnectionEvent::Missed(count)) => {
            w.open("Missed").attribute("count", count).close()
        }
        _ => w,
    }
}

fn write_reply<'w>(w: &'w mut Writer, id: u64, reply: &Reply) -> &'w mut Writer {
    let open = |w: &'w mut Writer, name| w.open(name).attribute("id", id);
    match reply {
        Reply::Done => open(w, "Done"),
        Reply::Settings(settings) => open(w, "Settings").attribute("text", Exact(settings)),
        Reply::Duplicate => open(w, "Duplicate"),
        Reply::Replaced => open(w, "Replaced"),
        Reply::Absent => open(w, "Absent"),
        Reply::Schedules(all) => open(w, "Schedules").each(all, write_stored),
        Reply::Credit(credit) => write_credit(open(w, "Credit"), *credit),
        Reply::AskAgain => open(w, "AskAgain"),
        Reply::Fetched(offers) => open(w, "Taken").each(offers.iter(), |w, offer| {
            w.open("Offer")
                .attribute("tag", offer.tag.0)
                .attribute("deliveryCount", offer.delivery_count)
                .optional("lastAttempt", flag(offer.last_attempt))
                .optional("snoozes", Some(offer.snoozes).filter(|count| *count > 0));
            write_message(w, &offer.envelope).close()
        }),
        Reply::Page { messages, next } => {
            open(w, "Page").optional("next", *next).each(messages, |w, one| {
                w.open("Browsed")
                    .attribute("deliveryCount", one.delivery_count)
                    .attribute("state", format_args!("{:?}", one.state))
                    .optional("holder", one.holder.as_ref().map(Exact))
                    .optional("lastError", one.last_error.as_ref().map(Exact))
                    .optional("nextAttempt", one.next_attempt)
                    .optional("place", one.place);
                write_message(w, &one.envelope).close()
            })
        }
        Reply::Records(records) => open(w, "Records").each(records, |w, (key, value)| {
            w.open("Record").attribute("key", Exact(key)).base64(value).close()
        }),
        Reply::Backlog(backlog) => open(w, "Backlog")
            .attribute("messages", backlog.messages)
            .attribute("bytes", backlog.bytes)
            .optional("full", flag(backlog.is_full)),
        Reply::Stats { entries, next } => {
            open(w, "Stats").optional("next", *next).each(entries, admin::write_stats)
        }
        Reply::Created(destination) => {
            open(w, "Created").attribute("destination", Exact(destination))
        }
        Reply::Connections(all) => open(w, "Connections").each(all, admin::write_connection),
        Reply::DiskUsage(bytes) => open(w, "DiskUsage").attribute("bytes", bytes),
        Reply::Swept(step) => admin::write_step(open(w, "Swept"), step),
        _ => {
            let unknown =
                Error::new(ErrorKind::Unsupported, "SOAP cannot carry the provider's reply");
            write_error(open(w, "Failed"), &unknown)
        }
    }
}

/// Gives nothing for an event that only a later version knows.
pub(super) fn read_response(element: Node<'_, '_>) -> Read<Option<Response>> {
    let given = Attributes(element);
    if let Some(id) = given.optional("id")? {
        let reply = match element.local() {
            "Failed" => Err(read_error(element)?),
            _ => Ok(read_reply(element)?),
        };
        return Ok(Some(Response::Reply { id, reply }));
    }
    let peer = || Read::Ok(PeerInfo::new(given.get::<String>("store")?, given.optional("name")?));
    Ok(Some(Response::Event(match element.local() {
        "PeerJoined" => ConnectionEvent::PeerJoined(peer()?),
        "PeerLeft" => ConnectionEvent::PeerLeft(peer()?),
        "PeerLost" => ConnectionEvent::PeerLost(peer()?),
        "Missed" => ConnectionEvent::Missed(given.get("count")?),
        _ => return Ok(None),
    })))
}

fn read_reply(element: Node<'_, '_>) -> Read<Reply> {
    let offer = |element| {
        let given = Attributes(element);
        let tag = Tag(given.get("tag")?);
        let mut offer = Transfer::new(read_message(element)?, tag, given.get("deliveryCount")?);
        offer.last_attempt = given.flag("lastAttempt")?;
        offer.snoozes = given.optional("snoozes")?.unwrap_or(0);
        Ok(offer)
    };
    let browsed = |element| {
        let given = Attributes(element);
        let state = variant(&given.get::<String>("state")?).unwrap_or(MessageState::Waiting);
        let mut browsed = Browsed::new(read_message(element)?, given.get("deliveryCount")?, state);
        browsed.holder = given.optional("holder")?;
        browsed.last_error = given.optional("lastError")?;
        browsed.next_attempt = given.optional("nextAttempt")?;
        browsed.place = given.optional("place")?;
        Ok(browsed)
    };
    let record =
        |element| Ok((Attributes(element).get("key")?, from_base64(&element.content())?.into()));
    let given = Attributes(element);
    Ok(match element.local() {
        "Done" => Reply::Done,
        "Settings" => Reply::Settings(Box::new(given.get("text")?)),
        "Duplicate" => Reply::Duplicate,
        "Replaced" => Reply::Replaced,
        "Absent" => Reply::Absent,
        "Schedules" => Reply::Schedules(element.elements().map(read_stored).collect::<Read<_>>()?),
        "Credit" => Reply::Credit(read_credit(given)?),
        "AskAgain" => Reply::AskAgain,
        "Taken" => Reply::Fetched(element.elements().map(offer).collect::<Read<_>>()?),
        "Page" => Reply::Page {
            messages: element.elements().map(browsed).collect::<Read<_>>()?,
            next: given.optional("next")?,
        },
        "Records" => Reply::Records(element.elements().map(record).collect::<Read<_>>()?),
        "Backlog" => {
            let mut backlog = Backlog::default();
            (backlog.messages, backlog.bytes) = (given.get("messages")?, given.get("bytes")?);
            backlog.is_full = given.flag("full")?;
            Reply::Backlog(backlog)
        }
        "Stats" => Reply::Stats {
            entries: element.elements().map(admin::read_stats).collect::<Read<_>>()?,
            next: given.optional("next")?,
        },
        "Created" => Reply::Created(given.get("destination")?),
        "Connections" => {
            Reply::Connections(element.elements().map(admin::read_connection).collect::<Read<_>>()?)
        }
        "DiskUsage" => Reply::DiskUsage(given.get("bytes")?),
        "Swept" => admin::read_step(given)?,
        other => return Err(format!("{} is not a reply", excerpt(other))),
    })
}
