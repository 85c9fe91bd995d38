//! One link of the `soap://` provider, and the task that runs its two lanes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use jms_core::backend::remote::{self, Inbox, Outbox, Response};
use jms_core::backend::{Command, EventSink, Hello, Link};
use jms_core::{Error, ErrorKind, Metadata, Result};

use super::attributes::{Exact, Read};
use super::calls::write_steps;
use super::replies::read_response;
use super::{MOST_STEPS, NAMESPACE, Welcome, read_error};
use crate::http::{Answer, Http, REFUSED, Target};
use crate::soap::{Envelope, Fault, Outgoing};
use crate::support::{Backoff, runtime, sized};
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
) -> Result<(Arc<dyn Link>, Metadata)> {
    let request = Writer::build(|w| {
        super::open(w, "Connect")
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
    let metadata = welcome.metadata.clone();
    let (link, outbox, inbox) = remote::link(events);
    runtime()?.spawn(async move {
        let lanes = Lanes { http, target, welcome };
        let ended = tokio::select! {
            ended = lanes.call(outbox, &inbox) => ended,
            ended = lanes.poll(&inbox) => ended,
        };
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

struct Lanes {
    http: Arc<Http>,
    target: Target,
    welcome: Welcome,
}

/// A step, and at least as many nodes as the server will count in it.
struct Measured(Xml, usize);

impl Measured {
    fn new(step: Xml) -> Self {
        // Each element, text and attribute has its own `<` or pair of quotes.
        let nodes = memchr::memchr2_iter(b'<', b'=', step.as_str().as_bytes()).count();
        let nodes = match nodes {
            few @ ..1000 => few,
            _ => step.read(count_nodes).unwrap_or(nodes),
        };
        Self(step, nodes)
    }
}

fn count_nodes(root: Node<'_, '_>) -> usize {
    root.descendants().map(|node| 1 + node.attributes().len()).sum()
}

fn footprint(command: &Command) -> usize {
    match command {
        Command::Send { outgoing, .. } => outgoing.envelope.footprint(),
        Command::Commit(commit) => {
            let records = commit.records.iter().map(|change| change.footprint());
            commit.sends.iter().map(|one| one.envelope.footprint()).chain(records).sum()
        }
        _ => 64,
    }
}

impl Lanes {
    /// Returns once the link is closed.
    async fn call(&self, mut outbox: Outbox, inbox: &Inbox) -> Result<()> {
        let (mut steps, mut number, mut is_closing) = (VecDeque::new(), 0, false);
        while !(is_closing && steps.is_empty()) {
            if steps.is_empty() {
                let Some(first) = outbox.next().await else { break };
                let (mut bytes, mut calls) = (footprint(&first.1), vec![first]);
                while bytes < BATCH_BYTES
                    && let Some(next) = outbox.try_next()
                {
                    bytes += footprint(&next.1);
                    calls.push(next);
                }
                is_closing = calls.iter().any(|(_, command)| matches!(command, Command::Close));
                steps = self.encode(calls, bytes, inbox).await?;
            }
            number += 1;
            let request = Writer::build(|w| self.fill(self.open(w, "Call", number), &mut steps));
            self.exchange("Call", request, inbox).await?;
        }
        Ok(())
    }

    async fn poll(&self, inbox: &Inbox) -> Result<()> {
        for number in 1.. {
            self.exchange("Poll", Writer::build(|w| self.open(w, "Poll", number)), inbox).await?;
        }
        Ok(())
    }

    fn open<'w>(&self, w: &'w mut Writer, name: &str, number: u64) -> &'w mut Writer {
        super::open(w, name)
            .attribute("connection", &self.welcome.connection)
            .attribute("number", number)
    }

    fn room(&self) -> (usize, usize) {
        let Welcome { max_request_bytes, max_nodes, .. } = self.welcome;
        (max_request_bytes.saturating_sub(ENVELOPE_BYTES), max_nodes.saturating_sub(ENVELOPE_NODES))
    }

    /// A call that no request could hold fails here, and the link goes on.
    async fn encode(
        &self,
        calls: Vec<(u64, Command)>,
        bytes: usize,
        inbox: &Inbox,
    ) -> Result<VecDeque<Measured>> {
        let room = self.room();
        let (steps, refusals) = sized(bytes, move || {
            let (mut steps, mut refusals) = (VecDeque::new(), Vec::new());
            for (id, command) in calls {
                let error = match steps_within(id, &command, room) {
                    Ok(own) => {
                        steps.extend(own);
                        continue;
                    }
                    Err(error) => error,
                };
                refusals.push((id, error));
                if let Command::Commit(commit) = command {
                    steps.extend(
                        steps_within(id, &commit.into_rollback(), room).unwrap_or_default(),
                    );
                }
            }
            (steps, refusals)
        })
        .await?;
        refusals.into_iter().for_each(|(id, error)| _ = inbox.reply(id, Err(error)));
        Ok(steps)
    }

    fn fill<'w>(&self, w: &'w mut Writer, steps: &mut VecDeque<Measured>) -> &'w mut Writer {
        let (most_bytes, most_nodes) = self.room();
        let (most_bytes, mut nodes) = (most_bytes.min(2 * BATCH_BYTES), 0);
        for count in 0..MOST_STEPS {
            let Some(Measured(step, own)) = steps.front() else { break };
            nodes += own;
            if count > 0 && (w.len() + step.as_str().len() > most_bytes || nodes > most_nodes) {
                break;
            }
            w.xml(step);
            steps.pop_front();
        }
        w
    }

    async fn exchange(&self, operation: &str, request: Xml, inbox: &Inbox) -> Result<()> {
        let envelope = envelope(operation, request);
        let (bytes, mut target) = (envelope.to_bytes(), self.target.clone());
        target.timeout = self.welcome.lease;
        let (mut backoff, mut attempts) = (Backoff::up_to(Duration::from_secs(1)), 1);
        let responses = loop {
            let started = tokio::time::Instant::now();
            let answer = self.http.post(&target, envelope.version, &envelope.action, bytes.clone());
            let responses = async {
                let answer = answer.await?;
                let read = |body: Node<'_, '_>| {
                    body.elements().map(read_response).collect::<Read<Vec<_>>>()
                };
                sized(answer.body.len(), move || read_body(&answer, read)).await?
            };
            match responses.await {
                Ok(responses) => break responses,
                Err(error) => {
                    let is_over =
                        error.code() == Some(REFUSED) || started.elapsed() >= target.timeout;
                    if is_over || !error.is_retryable() || attempts == ATTEMPTS {
                        return Err(error);
                    }
                }
            }
            attempts += 1;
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

fn steps_within(
    id: u64,
    command: &Command,
    (bytes, nodes): (usize, usize),
) -> Result<Vec<Measured>> {
    let unknown =
        || Error::new(ErrorKind::Unsupported, "SOAP cannot carry this call; upgrade jms-api");
    let steps: Vec<_> =
        write_steps(id, command).ok_or_else(unknown)?.into_iter().map(Measured::new).collect();
    if steps.iter().any(|step| step.0.as_str().len() > bytes || step.1 > nodes) {
        let description = format!(
            "as XML the message passes the server's max-request-size ({bytes} bytes) or max-nodes \
             ({nodes}); split it, or raise those"
        );
        return Err(Error::new(ErrorKind::LimitExceeded, description));
    }
    Ok(steps)
}
