//! Commands as XML.

use std::fmt::Write;

use jms_core::backend::{
    Attach, Browse, Command, Commit, ConsumerId, Credit, Fetch, LastAttempts, OperationId, Outcome,
    Outgoing, RecordChange, ScheduleChange, SessionId, Tag, Wait,
};
use jms_core::internal::{millis_of, time_of};
use jms_core::{Priority, RedeliveryPolicy, Selector, Start, Subscription};

use super::admin;
use super::attributes::{Attributes, Exact, Read, Seconds, flag};
use super::messages::{read_outgoing, write_outgoing};
use super::schedules::{read_change, write_change};
use crate::support::excerpt;
use crate::xml::{Node, NodeExt, Writer, Xml, from_base64};

/// One child of a `Call`. A transaction comes in parts, so that no request has to hold it whole.
pub(crate) enum Step {
    /// For the next commit.
    Add(Outgoing),
    /// For the next commit.
    Change(RecordChange),
    /// For the next commit.
    Reschedule(ScheduleChange),
    Command(u64, Command),
}

/// Gives nothing for a command that this version of the wire lacks.
pub(super) fn write_steps(id: u64, command: &Command) -> Option<Vec<Xml>> {
    let mut is_known = true;
    let mut step = |write: &dyn Fn(&mut Writer) -> Option<&mut Writer>| {
        Writer::build(|w| {
            is_known &= write(w).is_some();
            w
        })
    };
    let mut steps = Vec::new();
    if let Command::Commit(commit) = command {
        steps.extend(commit.sends.iter().map(|one| step(&|w| write_outgoing(w.open("Add"), one))));
        steps.extend(commit.records.iter().map(|RecordChange { key, value, .. }| {
            step(&|w| {
                w.open(if value.is_some() { "Put" } else { "Delete" }).attribute("key", Exact(key));
                Some(w.each(value, |w, value| w.base64(value)))
            })
        }));
        steps.extend(
            commit
                .rescheduled
                .iter()
                .map(|one| step(&|w| Some(write_change(w.open("Change"), one)))),
        );
    }
    steps.push(step(&|w| write_command(w, id, command)));
    is_known.then_some(steps)
}

fn tags_text(tags: &[Tag]) -> String {
    let mut text = String::new();
    tags.iter().for_each(|tag| _ = write!(text, "{} ", tag.0));
    text.pop();
    text
}

fn write_command<'w>(w: &'w mut Writer, id: u64, command: &Command) -> Option<&'w mut Writer> {
    let open = |w: &'w mut Writer, name| w.open(name).attribute("id", id);
    let of_session = |w, name, session: &SessionId| open(w, name).attribute("session", session.0);
    let of_consumer =
        |w, name, consumer: &ConsumerId| open(w, name).attribute("consumer", consumer.0);
    Some(match command {
        Command::OpenSession { session } => of_session(w, "OpenSession", session),
        Command::CloseSession { session } => of_session(w, "CloseSession", session),
        Command::Send { session, operation, outgoing } => write_outgoing(
            of_session(w, "Send", session)
                .attribute("operation", operation.0)
                .optional("wantsCredit", flag(outgoing.wants_credit)),
            outgoing,
        )?,
        Command::Commit(commit) => of_session(w, "Commit", &commit.session)
            .attribute("operation", commit.transaction.0)
            .text(tags_text(&commit.acknowledged)),
        Command::Withdraw { session, operation } => {
            of_session(w, "Withdraw", session).attribute("operation", operation.0)
        }
        Command::Attach(attach) => write_attach(of_session(w, "Attach", &attach.session), attach)?,
        Command::Detach { consumer } => of_consumer(w, "Detach", consumer),
        Command::Lease { consumer, priority } => {
            of_consumer(w, "Lease", consumer).attribute("priority", priority)
        }
        Command::StopFetching { consumer, unseen_from } => {
            of_consumer(w, "StopTaking", consumer).attribute("unseenFrom", unseen_from.0)
        }
        Command::Measure { consumer } => of_consumer(w, "Measure", consumer),
        Command::AwaitIdle { consumer } => of_consumer(w, "AwaitIdle", consumer),
        Command::Reschedule { change, dry_run } => {
            write_change(open(w, "Reschedule").optional("dryRun", flag(*dry_run)), change)
        }
        Command::ReadSchedules { after } => {
            open(w, "ReadSchedules").optional("after", after.as_ref().map(Exact))
        }
        Command::Fetch(fetch) => of_consumer(w, "Take", &fetch.consumer)
            .attribute("max", fetch.demand)
            .optional("wait", flag(fetch.waits()))
            .optional("notice", flag(fetch.wait == Wait::ForNotice))
            .when(fetch.credit.messages > 0, |w| write_credit(w, fetch.credit))
            .optional(
                "lastAttempts",
                match fetch.last_attempts {
                    LastAttempts::Mixed => None,
                    LastAttempts::Alone => Some("alone"),
                    LastAttempts::Withheld => Some("withheld"),
                },
            )
            .text(tags_text(&fetch.acknowledged)),
        Command::Settle { session, tags, outcome, lazy } => {
            let w = of_session(w, "Settle", session).optional("lazy", flag(*lazy));
            match outcome {
                Outcome::Acknowledge => w.attribute("outcome", "acknowledge"),
                Outcome::Release => w.attribute("outcome", "release"),
                Outcome::Retry => w.attribute("outcome", "retry"),
                Outcome::Failed(error) => {
                    w.attribute("outcome", "retry").attribute("reason", Exact(error))
                }
                Outcome::RetryAfter(wait) => {
                    w.attribute("outcome", "retry").attribute("after", Seconds(*wait))
                }
                Outcome::Snooze(wait) => {
                    w.attribute("outcome", "snooze").attribute("after", Seconds(*wait))
                }
                Outcome::DeadLetter(reason) => {
                    w.attribute("outcome", "deadLetter").attribute("reason", Exact(reason))
                }
                _ => return None,
            }
            .text(tags_text(tags))
        }
        Command::ExtendDeadline { session, tag, from_now } => {
            of_session(w, "ExtendDeadline", session)
                .attribute("tag", tag.0)
                .attribute("after", Seconds(*from_now))
        }
        Command::Browse(browse) => open(w, "Browse")
            .attribute("destination", Exact(&browse.queue))
            .optional("selector", browse.selector.as_ref().map(|one| Exact(one.as_str())))
            .optional("asOperator", flag(browse.as_operator))
            .optional("limit", Some(browse.limit).filter(|limit| *limit < u32::MAX))
            .optional("subscription", browse.subscription)
            .optional("retained", flag(browse.retained))
            .attribute("from", browse.from),
        Command::ReadRecords { prefix, after } => open(w, "ReadRecords")
            .attribute("prefix", Exact(prefix))
            .optional("after", after.as_ref().map(Exact)),
        Command::CreateTemporary { destination } => {
            open(w, "CreateTemporary").attribute("destination", Exact(destination))
        }
        Command::DeleteTemporary { destination } => {
            open(w, "DeleteTemporary").attribute("destination", Exact(destination))
        }
        Command::Unsubscribe { name } => open(w, "Unsubscribe").attribute("name", Exact(name)),
        Command::Administer(request) => admin::write_request(w, id, request)?,
        Command::Close => open(w, "Close"),
        _ => return None,
    })
}

pub(super) fn write_credit(w: &mut Writer, credit: Credit) -> &mut Writer {
    w.attribute("credit", credit.messages).attribute("creditBytes", credit.bytes)
}

pub(super) fn read_credit(given: Attributes<'_, '_>) -> Read<Credit> {
    let (messages, bytes) = (given.optional("credit")?, given.optional("creditBytes")?);
    Ok(Credit { messages: messages.unwrap_or(0), bytes: bytes.unwrap_or(u32::MAX) })
}

fn write_attach<'w>(w: &'w mut Writer, attach: &Attach) -> Option<&'w mut Writer> {
    match &attach.start {
        None => &mut *w,
        Some(Start::Beginning) => w.attribute("start", "beginning"),
        Some(Start::Last) => w.attribute("start", "last"),
        Some(Start::Time(time)) => w.attribute("start", "time").attribute("time", millis_of(*time)),
        Some(Start::After(id)) => w.attribute("start", "after").attribute("message", Exact(id)),
        Some(_) => return None,
    };
    let w = w
        .attribute("consumer", attach.consumer.0)
        .attribute("destination", Exact(&attach.destination))
        .optional("selector", attach.selector.as_ref().map(|one| Exact(one.as_str())))
        .optional("deadline", attach.deadline.map(Seconds))
        .optional("keepExisting", flag(attach.keep_existing))
        .optional("discardBacklog", flag(attach.discard_backlog))
        .optional("discardDeadLetters", flag(attach.discard_dead_letters))
        .each(&attach.subscription, write_subscription)
        .each(attach.redelivery, |w, policy| {
            w.open("Redelivery")
                .optional("maxDeliveries", policy.max_deliveries)
                .attribute("backoff", Seconds(policy.backoff))
                .attribute("maxBackoff", Seconds(policy.max_backoff))
                .optional("keepOrder", flag(policy.keep_order))
                .close()
        });
    Some(w)
}

pub(super) fn write_subscription<'w>(w: &'w mut Writer, kind: &Subscription) -> &'w mut Writer {
    w.open("Subscription")
        .optional("name", kind.name().map(Exact))
        .optional("durable", flag(kind.is_durable()))
        .optional("shared", flag(kind.is_shared()))
        .optional("noLocal", flag(kind.is_no_local()))
        .close()
}

pub(crate) fn read_step(element: Node<'_, '_>) -> Read<Step> {
    let given = Attributes(element);
    let change = |value| Ok(Step::Change(RecordChange::new(given.get::<String>("key")?, value)));
    match element.local() {
        "Add" => read_outgoing(element).map(Step::Add),
        "Put" => change(Some(from_base64(&element.content())?.into())),
        "Delete" => change(None),
        "Change" => read_change(element).map(Step::Reschedule),
        _ => Ok(Step::Command(given.get("id")?, read_command(element)?)),
    }
}

/// Within the widest limits that a client can have. The server's own refuse only that one command.
pub(super) fn read_selector(given: Attributes<'_, '_>) -> Read<Option<Selector>> {
    let parse =
        |text: String| Selector::parse_within(&text, Selector::MAX_BYTES, Selector::MAX_DEPTH);
    given.optional("selector")?.map(parse).transpose().map_err(|error| error.to_string())
}

fn read_tags<T: FromIterator<Tag>>(element: Node<'_, '_>) -> Read<T> {
    let tag =
        |text: &str| text.parse().map(Tag).map_err(|_| format!("{} is not a tag", excerpt(text)));
    element.content().split_ascii_whitespace().map(tag).collect()
}

fn read_command(element: Node<'_, '_>) -> Read<Command> {
    let given = Attributes(element);
    let session = || given.get("session").map(SessionId);
    let consumer = || given.get("consumer").map(ConsumerId);
    let operation = || given.get("operation").map(OperationId);
    Ok(match element.local() {
        "OpenSession" => Command::OpenSession { session: session()? },
        "CloseSession" => Command::CloseSession { session: session()? },
        "Send" => Command::Send {
            session: session()?,
            operation: operation()?,
            outgoing: read_outgoing(element)?,
        },
        "Commit" => {
            let mut commit = Commit::new(session()?, operation()?);
            commit.acknowledged = read_tags(element)?;
            Command::Commit(Box::new(commit))
        }
        "Withdraw" => Command::Withdraw { session: session()?, operation: operation()? },
        "Attach" => Command::Attach(Box::new(read_attach(element, session()?, consumer()?)?)),
        "Detach" => Command::Detach { consumer: consumer()? },
        "Lease" => Command::Lease {
            consumer: consumer()?,
            priority: Priority::new(given.get("priority")?).map_err(|error| error.to_string())?,
        },
        "StopTaking" => Command::StopFetching {
            consumer: consumer()?,
            unseen_from: Tag(given.optional("unseenFrom")?.unwrap_or(u64::MAX)),
        },
        "Measure" => Command::Measure { consumer: consumer()? },
        "AwaitIdle" => Command::AwaitIdle { consumer: consumer()? },
        "Reschedule" => Command::Reschedule {
            change: Box::new(read_change(element)?),
            dry_run: given.flag("dryRun")?,
        },
        "ReadSchedules" => Command::ReadSchedules { after: given.optional("after")? },
        "Take" => {
            let mut fetch = Fetch::new(consumer()?, given.get("max")?);
            fetch.wait = match (given.flag("wait")?, given.flag("notice")?) {
                (false, _) => Wait::No,
                (true, false) => Wait::ForMessages,
                (true, true) => Wait::ForNotice,
            };
            (fetch.credit, fetch.acknowledged) = (read_credit(given)?, read_tags(element)?);
            fetch.last_attempts = match element.attribute("lastAttempts") {
                None => LastAttempts::Mixed,
                Some("alone") => LastAttempts::Alone,
                Some("withheld") => LastAttempts::Withheld,
                Some(other) => return Err(format!("lastAttempts cannot be {}", excerpt(other))),
            };
            Command::Fetch(fetch)
        }
        "Settle" => {
            let outcome = match (element.attribute("outcome"), given.optional("after")?) {
                (Some("acknowledge"), _) => Outcome::Acknowledge,
                (Some("release"), _) => Outcome::Release,
                (Some("retry"), None) => {
                    given.optional("reason")?.map_or(Outcome::Retry, Outcome::Failed)
                }
                (Some("retry"), Some(Seconds(wait))) => Outcome::RetryAfter(wait),
                (Some("snooze"), _) => Outcome::Snooze(given.duration("after")?),
                (Some("deadLetter"), _) => Outcome::DeadLetter(given.get("reason")?),
                (other, _) => {
                    return Err(format!("{} is not an outcome", excerpt(other.unwrap_or(""))));
                }
            };
            let (tags, lazy) = (read_tags(element)?, given.flag("lazy")?);
            Command::Settle { session: session()?, tags, outcome, lazy }
        }
        "ExtendDeadline" => Command::ExtendDeadline {
            session: session()?,
            tag: Tag(given.get("tag")?),
            from_now: given.duration("after")?,
        },
        "Browse" => {
            let mut browse = Browse::new(given.get("destination")?);
            browse.selector = read_selector(given)?;
            (browse.as_operator, browse.from) = (given.flag("asOperator")?, given.get("from")?);
            browse.limit = given.optional("limit")?.unwrap_or(u32::MAX);
            (browse.subscription, browse.retained) =
                (given.optional("subscription")?, given.flag("retained")?);
            Command::Browse(Box::new(browse))
        }
        "ReadRecords" => {
            Command::ReadRecords { prefix: given.get("prefix")?, after: given.optional("after")? }
        }
        "CreateTemporary" => Command::CreateTemporary { destination: given.get("destination")? },
        "DeleteTemporary" => Command::DeleteTemporary { destination: given.get("destination")? },
        "Unsubscribe" => Command::Unsubscribe { name: given.get("name")? },
        "Close" => Command::Close,
        other => match admin::read_request(element)? {
            Some(request) => Command::Administer(Box::new(request)),
            None => {
                return Err(format!("the server knows no command {}; upgrade it", excerpt(other)));
            }
        },
    })
}

fn read_attach(element: Node<'_, '_>, session: SessionId, consumer: ConsumerId) -> Read<Attach> {
    let given = Attributes(element);
    let mut attach = Attach::new(session, consumer, given.get("destination")?);
    attach.selector = read_selector(given)?;
    attach.deadline = given.optional("deadline")?.map(|Seconds(deadline)| deadline);
    attach.keep_existing = given.flag("keepExisting")?;
    attach.discard_backlog = given.flag("discardBacklog")?;
    attach.discard_dead_letters = given.flag("discardDeadLetters")?;
    attach.subscription = read_subscription(element)?;
    attach.start = match element.attribute("start") {
        None => None,
        Some("beginning") => Some(Start::Beginning),
        Some("last") => Some(Start::Last),
        Some("time") => {
            Some(Start::Time(time_of(given.get("time")?).ok_or("the time is out of range")?))
        }
        Some("after") => Some(Start::After(given.get("message")?)),
        Some(other) => return Err(format!("start cannot be {}", excerpt(other))),
    };
    if let Some(given) = element.child("Redelivery").map(Attributes) {
        let mut policy = RedeliveryPolicy::new()
            .backoff(given.duration("backoff")?, given.duration("maxBackoff")?)
            .keep_order(given.flag("keepOrder")?);
        policy.max_deliveries = given.optional("maxDeliveries")?;
        attach.redelivery = Some(policy);
    }
    Ok(attach)
}

pub(super) fn read_subscription(parent: Node<'_, '_>) -> Read<Option<Subscription>> {
    let Some(given) = parent.child("Subscription").map(Attributes) else { return Ok(None) };
    let no_local = given.flag("noLocal")?;
    Ok(Some(match (given.flag("durable")?, given.flag("shared")?) {
        (false, false) => Subscription::Plain { no_local },
        (true, false) => Subscription::Durable { name: given.get("name")?, no_local },
        (false, true) => Subscription::Shared { name: given.get("name")? },
        (true, true) => Subscription::SharedDurable { name: given.get("name")? },
    }))
}
