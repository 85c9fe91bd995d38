//! The steps of one call of `jms.exchange`, which commit together.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jms_core::backend::{Dedup, Outgoing, RecordChange, Reply, ScheduleChange, refusals};
use jms_core::{DeliveryMode, Destination, Envelope, Headers, MessageId, Result, Schedule};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::database::unreadable;
use crate::stored::{Place, encode, group_of, home_of, key_of, millis, state};

const STREAM_WINDOW: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// The queue to wake for work that belongs to no consumer: routing, and schedules.
pub(crate) const UPKEEP: Uuid = Uuid::nil();

/// Where a message goes.
#[derive(Clone, Default)]
pub(crate) struct Route {
    pub(crate) targets: Vec<Target>,
    /// Whether the one target is the topic itself, which routes the message when it is due.
    pub(crate) is_deferred: bool,
    /// The value of the last-value key, if the topic retains the message.
    pub(crate) retained: Option<Uuid>,
    /// The count of the subscriptions that were considered, and the highest of their numbers.
    pub(crate) basis: Option<(usize, i64)>,
}

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) queue: Uuid,
    /// What its policy goes by.
    pub(crate) destination: Destination,
    pub(crate) is_lasting: bool,
}

impl Target {
    pub(crate) fn is_volatile(&self, envelope: &Envelope) -> bool {
        !self.is_lasting || envelope.headers().delivery_mode == DeliveryMode::NonPersistent
    }
}

impl Route {
    /// The route that needs no knowledge of subscriptions.
    pub(crate) fn direct(destination: &Destination) -> Self {
        let (queue, is_lasting) = (home_of(destination), !destination.is_temporary());
        let targets = vec![Target { queue, destination: destination.clone(), is_lasting }];
        Self { targets, is_deferred: destination.is_topic(), ..Self::default() }
    }
}

/// Copies of the messages from `message` to `last`, which are alike in all else.
#[derive(PartialEq, Serialize)]
struct Copy {
    queue: Uuid,
    state: i16,
    rank: u8,
    since: i64,
    destination: Destination,
    message: usize,
    last: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    due: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grp: Option<i32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_volatile: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay_key: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sender: Option<Uuid>,
}

impl Copy {
    fn goes_on_with(&self, next: &Self) -> bool {
        let (message, last, destination) = (self.message, self.last, next.destination.clone());
        next.message == last + 1 && *self == Self { message, last, destination, ..*next }
    }
}

#[derive(Clone, Copy, Serialize)]
struct Seen {
    key: Uuid,
    window: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    first: Option<u64>,
    last: Option<u64>,
}

#[derive(Default, Serialize)]
struct Send {
    copies: Vec<Copy>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    retained: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seen: Option<Seen>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replaces: Option<(Uuid, Uuid)>,
}

#[derive(Serialize)]
#[serde(tag = "do", rename_all = "snake_case")]
enum Step {
    Send(Send),
    Number(Seen),
    Acknowledge {
        entries: Removal,
    },
    #[serde(untagged)]
    Other(Value),
}

/// The ids and the holders of entries, by what else they have in common.
#[derive(Default)]
struct Removal(BTreeMap<(Uuid, i16, i16, i32), [BTreeSet<i64>; 2]>);

impl Removal {
    fn add(&mut self, Place { queue, state, rank, id, holder, deliveries }: Place) {
        let [ids, holders] = self.0.entry((queue, state, rank, deliveries)).or_default();
        ids.insert(id);
        holders.insert(holder);
    }
}

impl Serialize for Removal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(
            |((queue, state, rank, deliveries), [ids, holders])| {
                json!({
                    "queue": queue, "state": state, "rank": rank, "deliveries": deliveries,
                    "ids": array(ids), "holders": array(holders),
                })
            },
        ))
    }
}

/// Numbers as PostgreSQL writes an array of them, which it reads faster than JSON.
pub(crate) fn array(numbers: &impl Serialize) -> String {
    serde_json::to_string(numbers).unwrap_or_default().replace('[', "{").replace(']', "}")
}

/// A held entry on its way back.
#[derive(Serialize)]
pub(crate) struct Return {
    #[serde(flatten)]
    pub(crate) place: Place,
    pub(crate) becomes: i16,
    pub(crate) wait: Option<i64>,
    pub(crate) was_seen: bool,
    pub(crate) failures: u32,
    pub(crate) snoozes: u16,
    pub(crate) error: Option<String>,
}

#[derive(Default)]
pub(crate) struct Request {
    steps: Vec<Step>,
    /// The steps that all of their kind are added to.
    acknowledgement: Option<usize>,
    plain_send: Option<usize>,
    streams: BTreeMap<String, usize>,
    is_hurried: bool,
    held_routes: BTreeSet<(Uuid, Option<(usize, i64)>)>,
    pub(crate) messages: Vec<String>,
    pub(crate) bytes: usize,
    /// The queues whose consumers may find something new.
    pub(crate) wakes: BTreeSet<Uuid>,
    /// How many entries it takes out of each queue.
    pub(crate) departures: BTreeMap<Uuid, i64>,
}

/// The reply for a step that has given this outcome.
pub(crate) fn reply_to(outcome: Option<&str>) -> Reply {
    match outcome {
        Some("duplicate") => Reply::Duplicate,
        Some("replaced") => Reply::Replaced,
        Some("absent") => Reply::Absent,
        _ => Reply::Done,
    }
}

/// Whether the send has a key that a send in an application's transaction can have too.
pub(crate) fn has_key(Outgoing { dedup, replaces, .. }: &Outgoing) -> bool {
    *replaces || dedup.as_deref().is_some_and(|dedup| !matches!(dedup, Dedup::Resend { .. }))
}

pub(crate) fn is_delayed(headers: &Headers) -> bool {
    headers.delivery_time > headers.timestamp
}

impl Request {
    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub(crate) fn steps(&self) -> Result<String> {
        serde_json::to_string(&self.steps).map_err(unreadable)
    }

    fn push(&mut self, step: Step) -> usize {
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// Adds a step as `exchange.sql` reads it, and gives its number.
    pub(crate) fn add(&mut self, step: Value) -> usize {
        self.plain_send = None;
        self.push(Step::Other(step))
    }

    /// Has the later steps give up on a lock at once. An application's transaction can hold a key for
    /// long, and all the connection's work would wait for it.
    fn hurry(&mut self) {
        if !std::mem::replace(&mut self.is_hurried, true) {
            self.add(json!({"do": "hurry"}));
        }
    }

    pub(crate) fn acknowledge(&mut self, place: Place) {
        *self.departures.entry(place.queue).or_default() += 1;
        let at = self
            .acknowledgement
            .unwrap_or_else(|| self.push(Step::Acknowledge { entries: Removal::default() }));
        self.acknowledgement = Some(at);
        if let Some(Step::Acknowledge { entries }) = self.steps.get_mut(at) {
            entries.add(place);
        }
    }

    /// Deletes entries that nobody holds, or has the whole request fail as outdated.
    pub(crate) fn remove(&mut self, entries: &[Place]) {
        self.wakes.extend(entries.iter().map(|entry| entry.queue));
        let mut removal = Removal::default();
        for entry in entries {
            removal.add(*entry);
            *self.departures.entry(entry.queue).or_default() += 1;
        }
        self.add(json!({"do": "remove", "entries": removal}));
    }

    pub(crate) fn give_back(&mut self, entries: &[Return]) {
        self.wakes.extend(entries.iter().map(|entry| entry.place.queue));
        self.add(json!({"do": "give_back", "entries": entries}));
    }

    /// Adds a send's number to a range. If any of the range is a repeat, the whole request fails.
    pub(crate) fn number(&mut self, stream: &str, number: u64, window: Duration) {
        if let Some(Step::Number(range)) =
            self.streams.get(stream).and_then(|at| self.steps.get_mut(*at))
            && range.last == number.checked_sub(1)
        {
            range.last = Some(number);
        } else {
            let at = self.push(Step::Number(Seen::of_stream(stream, number, window)));
            self.streams.insert(stream.to_owned(), at);
        }
    }

    /// Gives the number of the step whose outcome is the send's.
    pub(crate) fn send(
        &mut self,
        outgoing: &Outgoing,
        route: &Route,
        sender: Option<Uuid>,
    ) -> Result<usize> {
        let Outgoing { envelope, dedup, replaces, .. } = outgoing;
        let destination = &envelope.headers().destination;
        let key = envelope.message().delay_key().filter(|_| *replaces);
        if has_key(outgoing) {
            self.hurry();
        }
        let own = Send {
            seen: dedup.as_deref().and_then(|dedup| Seen::of(dedup, destination)),
            replaces: key.map(|key| (home_of(destination), key_of(&[key]))),
            ..Send::default()
        };
        self.send_as(own, envelope, route, sender, None)
    }

    /// For a message that the provider itself sends or moves.
    pub(crate) fn insert(
        &mut self,
        envelope: &Envelope,
        route: &Route,
        sender: Option<Uuid>,
    ) -> Result<()> {
        self.send_as(Send::default(), envelope, route, sender, None).map(drop)
    }

    /// For a message that is moved, and keeps its delay key.
    pub(crate) fn insert_under(
        &mut self,
        key: Option<&str>,
        envelope: &Envelope,
        route: &Route,
    ) -> Result<()> {
        let replaces = key.map(|key| (home_of(&envelope.headers().destination), key_of(&[key])));
        self.send_as(Send { replaces, ..Send::default() }, envelope, route, None, None).map(drop)
    }

    /// Puts a retained message in a subscription, ahead of its live ones.
    pub(crate) fn replay(&mut self, envelope: &Envelope, route: &Route, id: i64) -> Result<()> {
        self.send_as(Send::default(), envelope, route, None, Some(id)).map(drop)
    }

    fn send_as(
        &mut self,
        mut own: Send,
        envelope: &Envelope,
        route: &Route,
        sender: Option<Uuid>,
        id: Option<i64>,
    ) -> Result<usize> {
        let headers = envelope.headers();
        let destination = &headers.destination;
        self.hold_routes(destination, route);
        if !route.targets.is_empty() || route.retained.is_some() {
            self.messages.push(encode(envelope)?);
            self.bytes += envelope.stored_size() * route.targets.len().max(1);
        }
        let (message, is_delayed) = (self.messages.len(), is_delayed(headers) && id.is_none());
        let (state, due) = match (route.is_deferred, is_delayed) {
            (true, _) => {
                (state::UNROUTED, Some(if is_delayed { millis(headers.delivery_time) } else { 0 }))
            }
            (false, true) => (state::DELAYED, Some(millis(headers.delivery_time))),
            (false, false) => (if id.is_some() { state::RETURNED } else { state::FRESH }, None),
        };
        own.copies.extend(route.targets.iter().map(|target| Copy {
            queue: target.queue,
            state,
            // The past keeps its order.
            rank: if id.is_some() { 0 } else { 9 - headers.priority.level() },
            since: millis(headers.timestamp.max(headers.delivery_time)),
            destination: destination.clone(),
            message,
            last: message,
            id,
            due,
            expires: Some(millis(headers.expiration)).filter(|time| *time != 0),
            grp: group_of(envelope),
            is_volatile: target.is_volatile(envelope),
            delay_key: own.replaces.filter(|_| is_delayed).map(|(_, key)| key),
            sender: sender.filter(|_| route.is_deferred),
        }));
        own.retained.extend(route.retained.map(|key| {
            json!({
                "topic": home_of(destination), "key": key, "sender": sender,
                "message_id": key_of(&[&headers.message_id.to_string()]),
                "destination": destination, "message": message,
            })
        }));
        let woken = |target: &Target| if route.is_deferred { UPKEEP } else { target.queue };
        self.wakes.extend(route.targets.iter().map(woken));
        let is_plain = own.seen.is_none() && own.replaces.is_none();
        if let Some(at) = self.plain_send.filter(|_| is_plain)
            && let Some(Step::Send(all)) = self.steps.get_mut(at)
        {
            match (all.copies.last_mut(), &own.copies[..]) {
                (Some(run), [one]) if run.goes_on_with(one) => run.last = one.last,
                _ => all.copies.append(&mut own.copies),
            }
            all.retained.append(&mut own.retained);
            return Ok(at);
        }
        let at = self.push(Step::Send(own));
        self.plain_send = is_plain.then_some(at);
        Ok(at)
    }

    fn hold_routes(&mut self, destination: &Destination, route: &Route) {
        if route.basis.is_some() || destination.is_temporary() {
            let key = home_of(destination);
            if self.held_routes.insert((key, route.basis)) {
                let mut step = json!({"do": "hold_routes", "key": key, "destination": destination});
                if let Some((count, newest)) = route.basis {
                    (step["count"], step["newest"]) = (count.into(), newest.into());
                }
                self.add(step);
            }
        }
    }

    pub(crate) fn change_records(&mut self, changes: &[RecordChange]) {
        if !changes.is_empty() {
            let in_hex =
                |one: &RecordChange| (hex::encode(&one.key), one.value.as_ref().map(hex::encode));
            let mut values = BTreeMap::new();
            values.extend(changes.iter().map(in_hex));
            self.bytes += changes.iter().map(RecordChange::footprint).sum::<usize>();
            self.add(json!({"do": "records", "values": values}));
        }
    }

    /// In a commit, a cancellation that finds nothing fails the request.
    pub(crate) fn reschedule(
        &mut self,
        change: &ScheduleChange,
        is_commit: bool,
        now: u64,
    ) -> Result<usize> {
        let step = match change {
            ScheduleChange::Cancel { destination, key } => {
                self.hurry();
                let mut step =
                    json!({"do": "cancel", "queue": home_of(destination), "key": key_of(&[key])});
                if is_commit {
                    step["refusal"] =
                        refusals::cancelled_too_late(destination, key).to_string().into();
                }
                step
            }
            ScheduleChange::Remove { name } => json!({"do": "remove_schedule", "name": name}),
            ScheduleChange::Put { schedule, origin } => {
                self.wakes.insert(UPKEEP);
                put_schedule(schedule, *origin, now)?
            }
        };
        Ok(self.add(step))
    }
}

fn put_schedule(schedule: &Schedule, origin: [u8; 16], now: u64) -> Result<Value> {
    let Schedule { name, recurrence, destination, message, .. } = schedule;
    let mut headers = Headers::new(MessageId::from_parts([0; 16], 0), destination.clone(), 0);
    headers.priority = schedule.priority;
    let (cron, zone) = recurrence.line_and_zone().unzip();
    Ok(json!({
        "do": "put_schedule", "name": name, "cron": cron, "zone": zone,
        "every": recurrence.interval().map(|interval| millis(interval.as_millis())),
        "catch_up": schedule.catch_up.as_str(),
        "time_to_live": whole_millis(schedule.time_to_live),
        "origin": Uuid::from_bytes(origin),
        "next": millis(recurrence.millis_after(now).unwrap_or(u64::MAX)),
        "destination": destination,
        "message": encode(&Envelope::new(headers, message.clone()))?,
    }))
}

/// Rounds up, so that a short wait is never no wait.
pub(crate) fn whole_millis(wait: Duration) -> i64 {
    millis(wait.as_nanos().div_ceil(1_000_000))
}

impl Seen {
    fn of(dedup: &Dedup, destination: &Destination) -> Option<Self> {
        Some(match dedup {
            Dedup::Key { key, window } => Self {
                key: key_of(&[&destination.to_string(), key]),
                window: whole_millis(*window),
                first: None,
                last: None,
            },
            Dedup::Sequence { stream, number } => Self::of_stream(stream, *number, STREAM_WINDOW),
            Dedup::Resend { stream, number, window } => Self::of_stream(stream, *number, *window),
            _ => return None,
        })
    }

    fn of_stream(stream: &str, number: u64, window: Duration) -> Self {
        let (key, window) = (key_of(&[stream]), whole_millis(window.min(STREAM_WINDOW)));
        Self { key, window, first: Some(number), last: Some(number) }
    }
}
