//! Answering in the versions that a request came in, on its connection or at its ReplyTo.

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};

use super::{Charge, Front, Head};
use crate::http::Target;
use crate::soap::{Addressing, Endpoint, Fault, Outgoing};
use crate::support::{INLINE_BYTES, random_id, uuid_of};
use crate::xml::Xml;

const CALLBACK_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_CALLBACK_ANSWER: usize = 1 << 20;

/// With no body and no header, it is a bare 202.
#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub(crate) action: String,
    pub(crate) headers: Vec<Xml>,
    pub(crate) body: Option<Xml>,
}

impl Reply {
    pub(crate) fn new(action: String, body: Xml) -> Self {
        Self { action, headers: Vec::new(), body: Some(body) }
    }
}

fn accepted() -> Response {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::ACCEPTED;
    response
}

impl Head {
    /// The status, and the envelope unless there is none.
    pub(crate) fn answer(&self, outcome: Result<Reply, Fault>) -> (u16, Option<Outgoing>) {
        let (version, addressing) = (self.version, self.routing.version);
        let (status, reply) = match outcome {
            Ok(Reply { body: None, headers, .. }) if headers.is_empty() => return (202, None),
            Ok(reply) => (200, reply),
            Err(fault) => {
                let (status, body) = (fault.status(version), Some(fault.to_xml(version)));
                let action = fault.0.action.unwrap_or_else(|| match addressing {
                    Some(old @ (Addressing::March2004 | Addressing::August2004)) => {
                        format!("{}/fault", old.namespace())
                    }
                    _ => format!("{}/soap/fault", Addressing::W3c.namespace()),
                });
                (status, Reply { action, headers: fault.0.headers, body })
            }
        };
        let Reply { action, headers, body } = reply;
        // An acknowledgement alone is no reply to the message that it rides back on.
        let relates_to = self.routing.message_id.clone().filter(|_| body.is_some());
        // The submissions need one beside RelatesTo.
        let message_id = (addressing.filter(|one| *one != Addressing::W3c))
            .and_then(|_| Some(uuid_of(&random_id().ok()?)));
        (
            status,
            Some(Outgoing {
                version,
                addressing,
                action,
                message_id,
                relates_to,
                headers,
                body,
                ..Outgoing::default()
            }),
        )
    }
}

impl Front {
    pub(crate) fn callback_target(&self, endpoint: &Endpoint) -> jms_core::Result<Target> {
        Target::new(endpoint, CALLBACK_TIMEOUT, LONGEST_CALLBACK_ANSWER)
    }

    /// Fails unless the address may be posted to. That is checked again at each connection.
    pub(crate) async fn check_callback(&self, endpoint: &Endpoint) -> Result<(), Fault> {
        if endpoint.is_anonymous() || endpoint.is_none() {
            return Err(Fault::sender(
                "nothing can be posted to an anonymous address; use a pull point",
            ));
        }
        let checked = self.http.check(&self.callback_target(endpoint)?).await;
        checked.map_err(|error| Fault::sender(error.to_string()))
    }

    /// Fails unless the request's ReplyTo and FaultTo may be posted to. A one-way message's are
    /// dropped, since its bare 202 has to mean that it is safe.
    pub(crate) async fn check_reply_addresses(
        &self,
        head: &mut Head,
        has_reply: bool,
    ) -> Result<(), Fault> {
        if !has_reply {
            (head.routing.reply_to, head.routing.fault_to) = (None, None);
        }
        for endpoint in [&head.routing.reply_to, &head.routing.fault_to].into_iter().flatten() {
            if !endpoint.is_anonymous() && !endpoint.is_none() {
                self.check_callback(endpoint).await?;
            }
        }
        Ok(())
    }

    /// Posts once in the background, unless too many such posts are under way.
    pub(crate) fn post_aside(&self, envelope: Outgoing) {
        let target = envelope.to.as_ref().and_then(|endpoint| self.callback_target(endpoint).ok());
        let (Some(target), Ok(permit)) = (target, self.posts_aside.clone().try_acquire_owned())
        else {
            return tracing::warn!(
                "a reply or acknowledgement cannot be posted to the address that it was asked at"
            );
        };
        let http = self.http.clone();
        self.tasks.spawn(async move {
            if let Err(error) = http.send(&target, &envelope).await {
                tracing::warn!(%error, "a reply or acknowledgement was not delivered");
            }
            drop(permit);
        });
    }

    /// Answers on the request's own connection, whatever its ReplyTo.
    pub(crate) fn refuse(&self, head: &Head, fault: Fault) -> Response {
        let (status, envelope) = head.answer(Err(fault));
        envelope.map_or_else(accepted, |envelope| self.response(status, &envelope))
    }

    pub(crate) fn respond(&self, head: &Head, outcome: Result<Reply, Fault>) -> Response {
        let routing = &head.routing;
        let to = match &outcome {
            Ok(reply) => routing.reply_to.as_ref().filter(|_| reply.body.is_some()),
            // Even after `none`, since a bare 202 would say that all is well.
            Err(_) => {
                routing.fault_to.as_ref().or(routing.reply_to.as_ref()).filter(|one| !one.is_none())
            }
        };
        let (status, Some(mut envelope)) = head.answer(outcome) else { return accepted() };
        envelope.to = to.filter(|endpoint| !endpoint.is_none()).cloned();
        match to {
            Some(endpoint) if endpoint.is_none() && envelope.headers.is_empty() => accepted(),
            Some(endpoint) if !endpoint.is_anonymous() && !endpoint.is_none() => {
                self.post_aside(envelope);
                accepted()
            }
            _ => self.response(status, &envelope),
        }
    }

    fn response(&self, status: u16, envelope: &Outgoing) -> Response {
        let mut bytes = envelope.to_bytes();
        // A small one goes straight to the system's buffer.
        if bytes.len() > INLINE_BYTES {
            bytes = Bytes::from_owner(Unsent { _charge: self.buffered.charge(bytes.len()), bytes });
        }
        let mut response = Response::new(Body::from(bytes));
        *response.status_mut() =
            StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(envelope.version.content_type()));
        match status {
            401 => headers.insert(
                WWW_AUTHENTICATE,
                HeaderValue::from_static("Basic realm=\"jms\", charset=\"UTF-8\""),
            ),
            405 => headers.insert(ALLOW, HeaderValue::from_static("GET, POST")),
            _ => None,
        };
        response
    }
}

/// A response's body, which counts against `max-buffered-size` until it has been written.
struct Unsent {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
