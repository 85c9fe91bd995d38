//! WS-Addressing: endpoint references, and the headers that say where a reply goes.

use std::borrow::Cow;
use std::fmt;

use jms_core::{Error, ErrorKind, Result};
use jms_net::credentials;
use serde::{Deserialize, Serialize};

use super::Envelope;
use crate::xml::{Node, NodeExt, QName, Writer, Xml};

const MOST_PARAMETERS: usize = 64;
/// An endpoint is stored, and is written into every message that goes to it.
const LONGEST_ENDPOINT_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Addressing {
    #[serde(rename = "2005/08")]
    W3c,
    /// Of the 2005 WS-ReliableMessaging.
    #[serde(rename = "2004/08")]
    August2004,
    /// Of the WS-Notification draft.
    #[serde(rename = "2004/03")]
    March2004,
}

impl Addressing {
    const ALL: [Self; 3] = [Self::W3c, Self::August2004, Self::March2004];

    pub(crate) fn of(namespace: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|version| version.namespace() == namespace)
    }

    pub(crate) fn namespace(self) -> &'static str {
        match self {
            Self::W3c => "http://www.w3.org/2005/08/addressing",
            Self::August2004 => "http://schemas.xmlsoap.org/ws/2004/08/addressing",
            Self::March2004 => "http://schemas.xmlsoap.org/ws/2004/03/addressing",
        }
    }

    pub(crate) fn anonymous(self) -> &'static str {
        match self {
            Self::W3c => "http://www.w3.org/2005/08/addressing/anonymous",
            Self::August2004 => "http://schemas.xmlsoap.org/ws/2004/08/addressing/role/anonymous",
            Self::March2004 => "http://schemas.xmlsoap.org/ws/2004/03/addressing/role/anonymous",
        }
    }

    /// The version that an endpoint reference is written in.
    pub(crate) fn of_reference(reference: Node<'_, '_>) -> Option<Self> {
        Self::of(reference.child("Address")?.namespace())
    }
}

/// An endpoint reference: an address, and the parameters that go as headers with every message to
/// it. `user:password@` in the address is sent as HTTP Basic credentials, and never shown.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    address: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parameters: Vec<Xml>,
}

impl Endpoint {
    /// The endpoint at this URL.
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), parameters: Vec::new() }
    }

    /// Adds a reference parameter.
    #[must_use]
    pub fn with_parameter(mut self, parameter: Xml) -> Self {
        self.parameters.push(parameter);
        self
    }

    /// The URL, with any `user:password@` that it was given.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The reference parameters.
    pub fn parameters(&self) -> &[Xml] {
        &self.parameters
    }

    /// The reference as an element of this name, in WS-Addressing 1.0.
    pub fn to_xml(&self, name: &QName) -> Xml {
        Writer::build(|w| self.write(w.open_named(name), Addressing::W3c))
    }

    /// Reads a reference in any version of WS-Addressing.
    pub fn from_xml(reference: &Xml) -> Result<Self> {
        (reference.read(Self::read).unwrap_or_else(|| Err("the reference cannot be read".into())))
            .map_err(|problem| Error::new(ErrorKind::MessageFormat, problem))
    }

    pub(crate) fn read(reference: Node<'_, '_>) -> Result<Self, String> {
        let address = reference.required("Address")?.token();
        let holders =
            ["ReferenceProperties", "ReferenceParameters"].map(|name| reference.child(name));
        let (mut bytes, mut parameters) = (address.len(), Vec::new());
        for parameter in holders.into_iter().flatten().flat_map(NodeExt::elements) {
            let parameter = Xml::of(parameter);
            bytes += parameter.as_str().len();
            parameters.push(parameter);
            if parameters.len() > MOST_PARAMETERS {
                break;
            }
        }
        if bytes > LONGEST_ENDPOINT_BYTES || parameters.len() > MOST_PARAMETERS {
            return Err(format!(
                "{} passes the limit of {LONGEST_ENDPOINT_BYTES} bytes or {MOST_PARAMETERS} parameters",
                reference.local()
            ));
        }
        Ok(Self { address, parameters })
    }

    /// Fills an element that has no content yet.
    pub(crate) fn write<'w>(&self, w: &'w mut Writer, version: Addressing) -> &'w mut Writer {
        let holder = match version {
            Addressing::March2004 => "wsa:ReferenceProperties",
            Addressing::W3c | Addressing::August2004 => "wsa:ReferenceParameters",
        };
        w.declare("wsa", version.namespace())
            .leaf("wsa:Address", &self.address)
            .when(!self.parameters.is_empty(), |w| {
                w.open(holder).each(&self.parameters, Writer::xml).close()
            })
    }

    /// The address without its credentials, and those.
    pub(crate) fn split_credentials(&self) -> (Cow<'_, str>, Option<&str>) {
        let split = self.address.split_once("://").and_then(|(scheme, rest)| {
            let authority = rest.split(['/', '?', '#']).next()?;
            let credentials = credentials::split(authority).0?;
            Some((format!("{scheme}://{}", &rest[credentials.len() + 1..]), credentials))
        });
        split.map_or((self.address.as_str().into(), None), |(bare, secret)| {
            (bare.into(), Some(secret))
        })
    }

    pub(crate) fn public_address(&self) -> Cow<'_, str> {
        self.split_credentials().0
    }

    /// The reference as others may see it.
    pub(crate) fn without_credentials(&self) -> Self {
        Self { address: self.public_address().into(), parameters: self.parameters.clone() }
    }

    /// Whether it stands for the HTTP response.
    pub(crate) fn is_anonymous(&self) -> bool {
        Addressing::ALL.iter().any(|version| version.anonymous() == self.address)
    }

    /// Whether what is sent to it is to be discarded.
    pub(crate) fn is_none(&self) -> bool {
        self.address == "http://www.w3.org/2005/08/addressing/none"
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A password that lacks an escape can reach past the authority.
        let address = self.public_address();
        f.debug_struct("Endpoint")
            .field("address", &credentials::split(&address).1)
            .field("parameters", &self.parameters)
            .finish()
    }
}

/// The addressing headers of a request. One that is sent twice counts once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Routing {
    pub(crate) version: Option<Addressing>,
    pub(crate) action: Option<String>,
    pub(crate) message_id: Option<String>,
    pub(crate) reply_to: Option<Endpoint>,
    pub(crate) fault_to: Option<Endpoint>,
}

impl Routing {
    pub(crate) fn read(envelope: &Envelope<'_, '_>) -> Result<Self, String> {
        let version = envelope.headers.iter().find_map(|header| Addressing::of(header.namespace()));
        let Some(namespace) = version.map(Addressing::namespace) else {
            return Ok(Self::default());
        };
        let token = |name| match envelope.header(namespace, name).map(NodeExt::token) {
            Some(text) if text.len() > LONGEST_ENDPOINT_BYTES => {
                Err(format!("{name} passes the limit of {LONGEST_ENDPOINT_BYTES} bytes"))
            }
            text => Ok(text.filter(|text| !text.is_empty())),
        };
        let endpoint = |name| envelope.header(namespace, name).map(Endpoint::read).transpose();
        Ok(Self {
            version,
            action: token("Action")?,
            message_id: token("MessageID")?,
            reply_to: endpoint("ReplyTo")?,
            fault_to: endpoint("FaultTo")?,
        })
    }
}
