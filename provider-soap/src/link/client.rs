//! One link of the `soap://` provider, and the task that runs its two channels.

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use jms_core::backend::remote::{self, Inbox, Outbox, Response};
use jms_core::backend::{Command, EventSink, Hello, Transport};
use jms_core::internal::epoch_millis;
use jms_core::internal::{Backoff, current_runtime};
use jms_core::{Error, ErrorKind, Metadata, Result};
use tokio::time::Instant;

use super::attributes::{Exact, Read};
use super::replies::read_response;
use super::unsent::{Refusable, Room, Unsent};
use super::{NAMESPACE, REVISION, Welcome, check_revisions, read_error};
use crate::http::{Answer, Http, REFUSED, Target};
use crate::soap::{Envelope, Fault, Outgoing, TRY_AGAIN};
use crate::support::sized;
use crate::xml::{Bounds, Node, NodeExt, Writer, Xml};

/// Enough to hide the round trip, and little enough for both ends to work at once.
const BATCH_BYTES: usize = 512 << 10;
/// What the envelope adds to a request's steps.
const ENVELOPE_BYTES: usize = 512;
const ENVELOPE_NODES: usize = 16;
/// A little over a second of retries. After that, the link is made again.
const ATTEMPTS: usize = 9;
const ANSWER_BOUNDS: Bounds = Bounds { depth: 16, nodes: 64 << 20 };

pub(super) async fn connect(
    http: Arc<Http>,
    target: Target,
    hello: Hello,
    events: EventSink,
) -> Result<(Arc<dyn Transport>, Metadata)> {
    let request = Writer::build(|w| {
        super::open(w, "Connect")
            .attribute("revision", REVISION)
            .optional("clientId", hello.client_id.as_ref().map(Exact))
            .optional("key", hello.key.map(|key| format!("{key:032x}")))
            .attribute("attempt", hello.attempt)
            .optional("process", hello.process.as_ref().map(Exact))
    });
    let answer = http.send(&target, &envelope("Connect", request)).await;
    let answer = answer.map_err(|error| match error.code() {
        Some(REFUSED) => {
            Error::new(error.kind(), format!("{error}; is `jms serve` running there?"))
                .with_code(REFUSED)
        }
        _ => error,
    })?;
    let welcome =
        read_body(&answer, Welcome::read).map_err(|error| unwelcome(&target, &answer, error))?;
    check_revisions(REVISION, welcome.revision)
        .map_err(|problem| Error::new(ErrorKind::Unsupported, problem))?;
    let metadata = welcome.metadata.clone();
    let (link, mut outbox, inbox) = remote::transport(events);
    let earlier_links_until = (hello.attempt > 0).then(epoch_millis);
    current_runtime()?.spawn(async move {
        let channels = Channels { http, target, welcome, earlier_links_until };
        let (mut unsent, mut turned_away) = Default::default();
        let ended = tokio::select! {
            ended = channels.call(&mut outbox, &inbox, &mut unsent, &mut turned_away) => ended,
            ended = channels.poll(&inbox) => ended,
        };
        if let Some(refusal) = turned_away {
            channels.refuse_the_rest(outbox, &inbox, unsent, &refusal);
        }
        if let Err(cause) = ended {
            inbox.end(Error::new(
                ErrorKind::ConnectionLost,
                format!("the connection broke: {cause}"),
            ));
        }
    });
    let (name, version) = (metadata.provider_name(), metadata.provider_version());
    Ok((link, Metadata::new(format!("{name} over SOAP"), version, metadata.capabilities())))
}

/// Says so if the URL leads to something other than this port type.
fn unwelcome(target: &Target, answer: &Answer, error: Error) -> Error {
    let remedy = match error.kind() {
        ErrorKind::InvalidArgument if answer.status == StatusCode::NOT_FOUND => {
            "has no jms server at the URL's path; leave the path out, unless the server is nested \
             under one"
                .to_owned()
        }
        ErrorKind::MessageFormat => {
            format!("is not a jms server ({error}); check that `jms serve` listens there")
        }
        _ => return error,
    };
    Error::new(ErrorKind::InvalidConfiguration, format!("{} {remedy}", target.host()))
}

fn envelope(operation: &str, body: Xml) -> Outgoing {
    Outgoing { action: format!("{NAMESPACE}/{operation}"), body: Some(body), ..Outgoing::default() }
}

fn read_body<T>(answer: &Answer, read: impl FnOnce(Node<'_, '_>) -> Read<T>) -> Result<T> {
    let malformed = |problem| {
        let description = format!("the answer is not a jms server's: {problem}");
        Error::new(ErrorKind::MessageFormat, description)
    };
    answer.read(ANSWER_BOUNDS, |envelope| {
        if let Some(fault) = envelope.and_then(Envelope::fault) {
            return Err(
                match Fault::detail_of(fault).filter(|one| one.has_tag_name((NAMESPACE, "Error"))) {
                    Some(own) => read_error(own).map_err(malformed)?,
                    None => Fault::to_error(fault),
                },
            );
        }
        let body =
            envelope.and_then(|envelope| envelope.body).filter(|one| one.namespace() == NAMESPACE);
        body.ok_or_else(|| "it has no body of ours".to_owned()).and_then(read).map_err(malformed)
    })
}

struct Channels {
    http: Arc<Http>,
    target: Target,
    welcome: Welcome,
    /// When this link was made, if it replaces another.
    earlier_links_until: Option<u64>,
}

fn footprint(command: &Command) -> usize {
    match command {
        Command::Send { outgoing, .. } => outgoing.envelope.footprint(),
        Command::Commit(commit) => {
            let records = commit.records.iter().map(|change| change.footprint());
            let changes = records.chain(commit.rescheduled.iter().map(|change| change.footprint()));
            commit.sends.iter().map(|one| one.envelope.footprint()).chain(changes).sum()
        }
        Command::Reschedule { change, .. } => change.footprint(),
        _ => 64,
    }
}

impl Channels {
    /// Returns once the link is closed. While the server is known to have turned away all that is
    /// unsent, `turned_away` says why.
    async fn call(
        &self,
        outbox: &mut Outbox,
        inbox: &Inbox,
        unsent: &mut Unsent,
        turned_away: &mut Option<Error>,
    ) -> Result<()> {
        let (mut number, mut is_closing, mut has_waited) = (1, false, false);
        while !(is_closing && unsent.is_empty()) {
            if unsent.is_empty() {
                let Some(first) = outbox.next().await else { break };
                let (mut bytes, mut calls) = (footprint(&first.1), vec![first]);
                while bytes < BATCH_BYTES
                    && let Some(next) = outbox.try_next()
                {
                    bytes += footprint(&next.1);
                    calls.push(next);
                }
                is_closing = calls.iter().any(|(_, command)| matches!(command, Command::Close));
                *unsent = self.encode(calls, bytes, inbox).await?;
            }
            let ((most_bytes, most_nodes), mut count) = (self.room(), 0);
            let request = Writer::build(|w| {
                let room = (most_bytes.min(2 * BATCH_BYTES), most_nodes);
                count = unsent.write(self.open(w, "Call", number), room);
                w
            });
            // Sends that queued behind refused ones have had their wait.
            let patience = match unsent.has_refusable() {
                true if has_waited => Duration::ZERO,
                true => self.welcome.lease / 2,
                false => self.welcome.lease,
            };
            let exchanged = self.exchange("Call", request, inbox, (patience, turned_away)).await;
            match (exchanged, &*turned_away) {
                (Ok(()), _) => {
                    unsent.note_taken(count);
                    (number, has_waited) = (number + 1, false);
                }
                (Err(error), Some(refusal)) if is_refusal(&error) && unsent.has_refusable() => {
                    unsent.refuse(|_| true, refusal, (inbox, self.room()));
                    has_waited = true;
                }
                (Err(error), _) => return Err(error),
            }
        }
        Ok(())
    }

    /// At the link's end, tells those who would otherwise be left in doubt.
    fn refuse_the_rest(&self, mut outbox: Outbox, inbox: &Inbox, mut unsent: Unsent, why: &Error) {
        unsent.refuse(|call| !call.is_resent, why, (inbox, self.room()));
        while let Some((id, command)) = outbox.try_next() {
            if Refusable::of(id, &command, None).is_some_and(|call| !call.is_resent) {
                inbox.reply(id, Err(why.clone()));
            }
        }
    }

    async fn poll(&self, inbox: &Inbox) -> Result<()> {
        for number in 1.. {
            let request = Writer::build(|w| self.open(w, "Poll", number));
            self.exchange("Poll", request, inbox, (Duration::MAX, &mut None)).await?;
        }
        Ok(())
    }

    fn open<'w>(&self, w: &'w mut Writer, name: &str, number: u64) -> &'w mut Writer {
        super::open(w, name)
            .attribute("connection", &self.welcome.connection)
            .attribute("number", number)
    }

    fn room(&self) -> Room {
        let Welcome { max_request_bytes, max_nodes, .. } = self.welcome;
        (max_request_bytes.saturating_sub(ENVELOPE_BYTES), max_nodes.saturating_sub(ENVELOPE_NODES))
    }

    /// A call that no request could hold fails here, and the link goes on.
    async fn encode(
        &self,
        calls: Vec<(u64, Command)>,
        bytes: usize,
        inbox: &Inbox,
    ) -> Result<Unsent> {
        let (room, earlier_links_until) = (self.room(), self.earlier_links_until);
        let (unsent, refusals) = sized(bytes, move || {
            let (mut unsent, mut refusals) = (Unsent::default(), Vec::new());
            for (id, command) in calls {
                let call = Refusable::of(id, &command, earlier_links_until);
                refusals
                    .extend(unsent.add((id, command), call, room).err().map(|error| (id, error)));
            }
            (unsent, refusals)
        })
        .await?;
        refusals.into_iter().for_each(|(id, error)| _ = inbox.reply(id, Err(error)));
        Ok(unsent)
    }

    /// A busy server is tried for as long as `patience`. Between attempts and after a failure,
    /// `turned_away` has its refusal unless some attempt may have been carried out.
    async fn exchange(
        &self,
        operation: &str,
        request: Xml,
        inbox: &Inbox,
        (mut patience, turned_away): (Duration, &mut Option<Error>),
    ) -> Result<()> {
        let envelope = envelope(operation, request);
        let (bytes, mut target) = (envelope.to_bytes(), self.target.clone());
        target.timeout = self.welcome.lease;
        let (mut backoff, mut attempts) = (Backoff::at_once_then_up_to(Duration::from_secs(1)), 1);
        let (first_started, mut is_in_doubt) = (Instant::now(), false);
        let responses = loop {
            let (started, earlier_refusal) = (Instant::now(), turned_away.take());
            let answer = self.http.post(&target, envelope.version, &envelope.action, bytes.clone());
            let responses = async {
                let answer = answer.await?;
                match answer.status {
                    StatusCode::PAYLOAD_TOO_LARGE => {
                        return Err(too_large_for_a_proxy(bytes.len()));
                    }
                    StatusCode::TOO_MANY_REQUESTS => return Err(too_many_for_a_proxy()),
                    _ => {}
                }
                let read = |body: Node<'_, '_>| {
                    body.elements().map(read_response).collect::<Read<Vec<_>>>()
                };
                sized(answer.body.len(), move || read_body(&answer, read)).await?
            };
            match responses.await {
                Ok(responses) => break responses,
                Err(error) if is_refusal(&error) => {
                    *turned_away = (!is_in_doubt).then(|| error.clone());
                    if !error.is_retryable() || first_started.elapsed() >= patience {
                        return Err(error);
                    }
                }
                Err(error) if error.code() == Some(REFUSED) => {
                    *turned_away = earlier_refusal;
                    return Err(error);
                }
                Err(error) => {
                    let is_over = started.elapsed() >= target.timeout || attempts == ATTEMPTS;
                    if is_over || !error.is_retryable() {
                        return Err(error);
                    }
                    // Only an answer can tell what became of it, so that is worth a longer wait.
                    (attempts, is_in_doubt) = (attempts + 1, true);
                    patience = patience.max(self.welcome.lease);
                }
            }
            backoff.wait().await;
        };
        for response in responses.into_iter().flatten() {
            match response {
                Response::Reply { id, reply } => _ = inbox.reply(id, reply),
                Response::Event(event) => inbox.publish(event),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Whether the attempt was turned away before any of it was carried out.
fn is_refusal(error: &Error) -> bool {
    error.code() == Some(TRY_AGAIN) || error.kind() == ErrorKind::LimitExceeded
}

fn too_many_for_a_proxy() -> Error {
    let description = "a proxy before the server refuses more requests for now; try again";
    Error::new(ErrorKind::ResourceAllocation, description).with_retryable(true).with_code(TRY_AGAIN)
}

fn too_large_for_a_proxy(bytes: usize) -> Error {
    let description = format!(
        "a proxy before the server refuses a request of {bytes} bytes as too large; raise its limit \
         to the server's max-request-size"
    );
    Error::new(ErrorKind::LimitExceeded, description)
}
