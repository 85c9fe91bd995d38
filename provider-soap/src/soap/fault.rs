//! SOAP faults, and how they map to and from the library's errors.

use std::fmt;

use jms_core::{Error, ErrorKind};

use super::SoapVersion;
use crate::support::shortened;
use crate::xml::{Node, NodeExt, QName, Writer, Xml};

/// Of the elements that no standard defines.
pub(crate) const OWN_NAMESPACE: &str = "urn:jms-api:wsn:1";
/// The detail of a fault, and the code of its error, when nothing of the request was carried out and
/// the same request may succeed later.
pub(crate) const TRY_AGAIN: &str = "TryAgain";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Sender,
    Receiver,
    MustUnderstand,
    VersionMismatch,
}

/// A SOAP fault, for a service or a consumer to answer with.
#[derive(Clone, Debug)]
pub struct Fault(pub(crate) Box<Parts>);

#[derive(Clone, Debug)]
pub(crate) struct Parts {
    pub(crate) blame: Blame,
    pub(crate) reason: String,
    pub(crate) subcode: Option<QName>,
    pub(crate) detail: Option<Xml>,
    pub(crate) headers: Vec<Xml>,
    pub(crate) action: Option<String>,
    /// For a request that HTTP itself has a status for.
    pub(crate) status: Option<u16>,
}

impl Fault {
    /// The request is wrong, and sending it again will not help.
    pub fn sender(reason: impl Into<String>) -> Self {
        Self::new(Blame::Sender, reason.into())
    }

    /// The request could not be carried out, and may succeed later.
    pub fn receiver(reason: impl Into<String>) -> Self {
        Self::new(Blame::Receiver, reason.into())
    }

    /// Sets the element that programs match on.
    #[must_use]
    pub fn with_detail(mut self, detail: Xml) -> Self {
        self.0.detail = Some(detail);
        self
    }

    pub(crate) fn new(blame: Blame, reason: String) -> Self {
        let (subcode, detail, headers, action, status) = Default::default();
        Self(Box::new(Parts { blame, reason, subcode, detail, headers, action, status }))
    }

    /// Marks a request that was turned away before any of it was carried out.
    pub(crate) fn try_again(self) -> Self {
        self.with_detail(Writer::build(|w| w.open(TRY_AGAIN).attribute("xmlns", OWN_NAMESPACE)))
    }

    pub(crate) fn with_subcode(mut self, namespace: &str, local: &str) -> Self {
        self.0.subcode = Some(QName::known(namespace, local));
        self
    }

    pub(crate) fn with_header(mut self, header: Xml) -> Self {
        self.0.headers.push(header);
        self
    }

    pub(crate) fn with_action(mut self, action: impl Into<String>) -> Self {
        self.0.action = Some(action.into());
        self
    }

    pub(crate) fn with_status(mut self, status: u16) -> Self {
        self.0.status = Some(status);
        self
    }

    pub(crate) fn status(&self, version: SoapVersion) -> u16 {
        let is_400 = version == SoapVersion::V12 && self.0.blame == Blame::Sender;
        self.0.status.unwrap_or(if is_400 { 400 } else { 500 })
    }

    pub(crate) fn to_xml(&self, version: SoapVersion) -> Xml {
        let Parts { blame, reason, subcode, detail, .. } = &*self.0;
        let code = match (blame, version) {
            (Blame::Sender, SoapVersion::V11) => "s:Client",
            (Blame::Sender, SoapVersion::V12) => "s:Sender",
            (Blame::Receiver, SoapVersion::V11) => "s:Server",
            (Blame::Receiver, SoapVersion::V12) => "s:Receiver",
            (Blame::MustUnderstand, _) => "s:MustUnderstand",
            (Blame::VersionMismatch, _) => "s:VersionMismatch",
        };
        Writer::build(|w| {
            w.open_in("s:Fault", version.namespace());
            if version == SoapVersion::V11 {
                match subcode {
                    Some(subcode) => w.open("faultcode").qname_text(subcode).close(),
                    None => w.leaf("faultcode", code),
                };
                return w
                    .leaf("faultstring", reason)
                    .each(detail, |w, one| w.open("detail").xml(one));
            }
            w.open("s:Code").leaf("s:Value", code);
            w.each(subcode, |w, one| {
                w.open("s:Subcode").open("s:Value").qname_text(one).close().close()
            });
            w.close().open("s:Reason").open("s:Text").attribute("xml:lang", "en").text(reason);
            w.close().close().each(detail, |w, one| w.open("s:Detail").xml(one))
        })
    }

    pub(crate) fn detail_of<'a, 'i>(fault: Node<'a, 'i>) -> Option<Node<'a, 'i>> {
        fault.child("detail").or(fault.child("Detail"))?.elements().next()
    }

    /// Someone else's fault. The error's code is the local name of its detail or its subcode.
    pub(crate) fn to_error(fault: Node<'_, '_>) -> Error {
        let local = |code: Node<'_, '_>| code.token().rsplit(':').next().map(shortened);
        let (code, detail) = (fault.child("Code"), Self::detail_of(fault));
        let top = code.and_then(|code| code.child("Value")).or(fault.child("faultcode"));
        let top = top.and_then(local).unwrap_or_default();
        let subcode = code.and_then(|code| code.child("Subcode")?.child("Value")).and_then(local);
        let named = detail.map(|detail| detail.local()).filter(|name| name.ends_with("Fault"));
        let name = (named.map(shortened).or(subcode))
            .or_else(|| {
                detail.map(|detail| shortened(detail.local())).filter(|name| name != "Identifier")
            })
            .unwrap_or_else(|| top.clone());
        let reason =
            fault.child("Reason").and_then(|one| one.child("Text")).or(fault.child("faultstring"));
        let reason = shortened(&reason.map(NodeExt::token).unwrap_or_default());
        let is_receivers = top.starts_with("Server") || top == "Receiver";
        let kind = match name.as_str() {
            "FailedAuthentication" | "InvalidSecurity" | "NotAuthorized" => ErrorKind::Security,
            "ResourceUnknownFault" => ErrorKind::InvalidDestination,
            TRY_AGAIN => ErrorKind::ResourceAllocation,
            "ActionNotSupported" => ErrorKind::Unsupported,
            _ if is_receivers => ErrorKind::Other,
            _ => ErrorKind::InvalidArgument,
        };
        Error::new(kind, format!("the endpoint answered with the fault {name}: {reason}"))
            .with_retryable(matches!(kind, ErrorKind::Other | ErrorKind::ResourceAllocation))
            .with_code(name)
    }
}

/// The sender is blamed for an invalid value, and the receiver for all else.
impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let cause =
            std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<Error>());
        match cause.filter(|_| error.kind() == TransactionRolledBack).unwrap_or(&error).kind() {
            InvalidArgument | InvalidDestination | InvalidSelector | LimitExceeded
            | MessageFormat | NumberFormat | Unsupported => Self::sender(error.to_string()),
            _ => Self::receiver(error.to_string()),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.reason)
    }
}

impl std::error::Error for Fault {}
