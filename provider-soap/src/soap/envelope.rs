//! The envelope around a request or a reply.

use bytes::Bytes;
use roxmltree::Document;
use serde::{Deserialize, Serialize};

use super::{Addressing, Blame, Endpoint, Fault};
use crate::support::excerpt;
use crate::xml::{Node, NodeExt, Writer, Xml, trim};

/// A version of SOAP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum SoapVersion {
    /// SOAP 1.1.
    #[default]
    #[serde(rename = "1.1")]
    V11,
    /// SOAP 1.2.
    #[serde(rename = "1.2")]
    V12,
}

impl SoapVersion {
    pub(crate) fn namespace(self) -> &'static str {
        match self {
            Self::V11 => "http://schemas.xmlsoap.org/soap/envelope/",
            Self::V12 => "http://www.w3.org/2003/05/soap-envelope",
        }
    }

    pub(crate) fn content_type(self) -> &'static str {
        match self {
            Self::V11 => "text/xml; charset=utf-8",
            Self::V12 => "application/soap+xml; charset=utf-8",
        }
    }

    /// Marks the open header.
    pub(crate) fn must_understand(self, w: &mut Writer) -> &mut Writer {
        w.declare("s", self.namespace()).attribute("s:mustUnderstand", 1)
    }

    fn is_for_us(self, header: Node<'_, '_>) -> bool {
        let attribute = if self == Self::V11 { "actor" } else { "role" };
        header.attribute((self.namespace(), attribute)).map(trim).is_none_or(|role| {
            matches!(
                role,
                "" | "http://schemas.xmlsoap.org/soap/actor/next"
                    | "http://www.w3.org/2003/05/soap-envelope/role/next"
                    | "http://www.w3.org/2003/05/soap-envelope/role/ultimateReceiver"
            )
        })
    }
}

/// An envelope that has been read.
pub(crate) struct Envelope<'a, 'i> {
    pub(crate) version: SoapVersion,
    /// Those that are aimed at us.
    pub(crate) headers: Vec<Node<'a, 'i>>,
    /// The Body's first child.
    pub(crate) body: Option<Node<'a, 'i>>,
    /// Whether the Body has more than that.
    pub(crate) has_more: bool,
}

impl<'a, 'i> Envelope<'a, 'i> {
    pub(crate) fn read(document: &'a Document<'i>) -> Result<Self, Fault> {
        let root = document.root_element();
        let versions = [SoapVersion::V11, SoapVersion::V12];
        let version =
            versions.into_iter().find(|one| root.has_tag_name((one.namespace(), "Envelope")));
        let Some(version) = version else {
            let name = excerpt(&root.qname().to_string());
            let reason = format!("{name} is not the Envelope of SOAP 1.1 or 1.2");
            return Err(Fault::new(Blame::VersionMismatch, reason));
        };
        let parts = |name| root.all(name).filter(move |one| one.namespace() == version.namespace());
        let mut bodies = parts("Body");
        let (Some(body), None) = (bodies.next(), bodies.next()) else {
            return Err(Fault::sender("an Envelope has exactly one Body, in its own namespace"));
        };
        let headers = parts("Header").flat_map(NodeExt::elements);
        let headers = headers.filter(|one| version.is_for_us(*one)).collect();
        let mut children = body.elements();
        Ok(Self { version, headers, body: children.next(), has_more: children.next().is_some() })
    }

    pub(crate) fn header(&self, namespace: &str, local: &str) -> Option<Node<'a, 'i>> {
        self.headers.iter().copied().find(|one| one.has_tag_name((namespace, local)))
    }

    pub(crate) fn fault(&self) -> Option<Node<'a, 'i>> {
        self.body.filter(|body| body.has_tag_name((self.version.namespace(), "Fault")))
    }

    /// Fails for a mandatory header in a namespace that is not `known`.
    pub(crate) fn check_understood(&self, known: impl Fn(&str) -> bool) -> Result<(), Fault> {
        let soap = self.version.namespace();
        let is_known = |namespace| Addressing::of(namespace).is_some() || known(namespace);
        let mut mandatory = self.headers.iter().filter(|one| one.is_set(soap, "mustUnderstand"));
        let Some(header) = mandatory.find(|one| !is_known(one.namespace())) else { return Ok(()) };
        let name = header.qname();
        let reason =
            format!("the mandatory header {} is not understood", excerpt(&name.to_string()));
        let fault = Fault::new(Blame::MustUnderstand, reason);
        if self.version == SoapVersion::V11 || name.namespace() == roxmltree::NS_XML_URI {
            return Err(fault);
        }
        Err(fault.with_header(Writer::build(|w| {
            let name = w.open_in("s:NotUnderstood", soap).prefixed(&name);
            w.attribute("qname", name)
        })))
    }
}

/// An envelope to be written.
#[derive(Clone, Default)]
pub(crate) struct Outgoing {
    pub(crate) version: SoapVersion,
    /// With none, no addressing header is written.
    pub(crate) addressing: Option<Addressing>,
    pub(crate) action: String,
    pub(crate) to: Option<Endpoint>,
    pub(crate) message_id: Option<String>,
    pub(crate) relates_to: Option<String>,
    pub(crate) wants_reply: bool,
    pub(crate) headers: Vec<Xml>,
    pub(crate) body: Option<Xml>,
}

impl Outgoing {
    pub(crate) fn to_bytes(&self) -> Bytes {
        let has_header = self.addressing.is_some() || !self.headers.is_empty();
        let envelope = Writer::build(|w| {
            w.open_in("s:Envelope", self.version.namespace())
                .when(has_header, |w| {
                    w.open("s:Header")
                        .each(self.addressing, |w, version| self.write_addressing(w, version))
                        .each(&self.headers, Writer::xml)
                        .close()
                })
                .open("s:Body")
                .each(&self.body, Writer::xml)
        });
        String::from(envelope).into()
    }

    fn write_addressing<'w>(&self, w: &'w mut Writer, version: Addressing) -> &'w mut Writer {
        let to = self.to.as_ref().map_or(version.anonymous().into(), Endpoint::public_address);
        w.declare("wsa", version.namespace())
            .leaf("wsa:Action", &self.action)
            .each(&self.message_id, |w, id| w.leaf("wsa:MessageID", id))
            .leaf("wsa:To", to)
            .each(&self.relates_to, |w, id| w.leaf("wsa:RelatesTo", id))
            .when(self.wants_reply, |w| {
                w.open("wsa:ReplyTo").leaf("wsa:Address", version.anonymous()).close()
            })
            .each(self.to.iter().flat_map(Endpoint::parameters), |w, parameter| match version {
                Addressing::W3c => {
                    w.xml(&parameter.marked(version.namespace(), "IsReferenceParameter"))
                }
                Addressing::March2004 | Addressing::August2004 => w.xml(parameter),
            })
    }
}
