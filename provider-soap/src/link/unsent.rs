//! The steps that the server has yet to take, and how they are given up if it will not.

use std::collections::VecDeque;

use jms_core::backend::Command;
use jms_core::backend::remote::Inbox;
use jms_core::{Error, ErrorKind, Result};

use super::MOST_STEPS;
use super::calls::write_steps;
use crate::xml::{Node, Writer, Xml};

/// The bytes and the nodes that one request may have.
pub(super) type Room = (usize, usize);

struct Step {
    xml: Xml,
    /// At least as many as the server will count in it.
    nodes: usize,
    /// The send or commit that it belongs to, if that can fail without harm to the link.
    call: Option<Refusable>,
    /// On the last step of a commit, what is sent in its place.
    rollback: Option<Command>,
}

#[derive(Clone, Copy)]
pub(super) struct Refusable {
    pub(super) id: u64,
    /// Whether the next link would carry it, if this one ended.
    pub(super) is_resent: bool,
}

impl Refusable {
    /// A send that was made up to the time `earlier_links_until` may have arrived on an earlier link,
    /// so nobody can say that it was refused.
    pub(super) fn of(id: u64, command: &Command, earlier_links_until: Option<u64>) -> Option<Self> {
        match command {
            Command::Commit(_) => Some(Self { id, is_resent: false }),
            Command::Send { outgoing, .. } => {
                let (is_resent, made) =
                    (outgoing.dedup.is_some(), outgoing.envelope.headers().timestamp);
                let may_be_a_repeat = is_resent && Some(made) <= earlier_links_until;
                (!may_be_a_repeat).then_some(Self { id, is_resent })
            }
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Unsent(VecDeque<Step>);

impl Unsent {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has_refusable(&self) -> bool {
        self.0.iter().any(|step| step.call.is_some())
    }

    /// Fails for a call that no request could hold. A commit then leaves its rollback.
    pub(super) fn add(
        &mut self,
        (id, command): (u64, Command),
        call: Option<Refusable>,
        room: Room,
    ) -> Result<()> {
        let steps = steps_within(id, &command, room);
        let rollback = match command {
            Command::Commit(commit) => Some(commit.into_rollback()),
            _ => None,
        };
        match steps {
            Ok(steps) => {
                self.0.extend(steps.into_iter().map(|step| Step { call, ..step }));
                if let Some(last) = self.0.back_mut() {
                    last.rollback = rollback;
                }
                Ok(())
            }
            Err(error) => {
                self.roll_back(id, rollback, room);
                Err(error)
            }
        }
    }

    fn roll_back(&mut self, id: u64, rollback: Option<Command>, room: Room) {
        let steps = rollback.and_then(|command| steps_within(id, &command, room).ok());
        self.0.extend(steps.into_iter().flatten());
    }

    /// Writes as many of the first steps as fit, and at least one. Gives how many.
    pub(super) fn write(&self, w: &mut Writer, (most_bytes, most_nodes): Room) -> usize {
        let (mut count, mut nodes) = (0, 0);
        for step in self.0.iter().take(MOST_STEPS) {
            nodes += step.nodes;
            if count > 0 && (w.len() + step.xml.as_str().len() > most_bytes || nodes > most_nodes) {
                break;
            }
            w.xml(&step.xml);
            count += 1;
        }
        count
    }

    pub(super) fn note_taken(&mut self, count: usize) {
        self.0.drain(..count);
    }

    /// Fails the sends and commits that `which` picks. None of the steps may have been carried out.
    pub(super) fn refuse(
        &mut self,
        which: impl Fn(&Refusable) -> bool,
        error: &Error,
        (inbox, room): (&Inbox, Room),
    ) {
        for step in std::mem::take(&mut self.0) {
            match step.call.filter(&which) {
                Some(Refusable { id, .. }) => {
                    inbox.reply(id, Err(error.clone()));
                    self.roll_back(id, step.rollback, room);
                }
                None => self.0.push_back(step),
            }
        }
    }
}

impl Step {
    fn new(xml: Xml) -> Self {
        // Each element, text and attribute has its own `<` or pair of quotes.
        let nodes = memchr::memchr2_iter(b'<', b'=', xml.as_str().as_bytes()).count();
        let nodes = match nodes {
            few @ ..1000 => few,
            _ => xml.read(count_nodes).unwrap_or(nodes),
        };
        Self { xml, nodes, call: None, rollback: None }
    }
}

fn count_nodes(root: Node<'_, '_>) -> usize {
    root.descendants().map(|node| 1 + node.attributes().len()).sum()
}

fn steps_within(id: u64, command: &Command, (bytes, nodes): Room) -> Result<Vec<Step>> {
    let unknown =
        || Error::new(ErrorKind::Unsupported, "SOAP cannot carry this call; upgrade jms-api");
    let steps: Vec<_> =
        write_steps(id, command).ok_or_else(unknown)?.into_iter().map(Step::new).collect();
    if steps.iter().any(|step| step.xml.as_str().len() > bytes || step.nodes > nodes) {
        let description = format!(
            "as XML the message passes the server's max-request-size ({bytes} bytes) or max-nodes \
             ({nodes}); split it, or raise those"
        );
        return Err(Error::new(ErrorKind::LimitExceeded, description));
    }
    Ok(steps)
}
