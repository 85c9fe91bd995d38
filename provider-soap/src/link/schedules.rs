//! Schedules and cancellations as XML.

use jms_core::backend::ScheduleChange;
use jms_core::{Envelope, Headers, MessageId, Recurrence, Schedule, StoredSchedule};

use super::attributes::{Attributes, Exact, Read, Seconds};
use super::messages::{read_message, write_message};
use crate::support::excerpt;
use crate::xml::{Node, NodeExt, Writer};

/// Writes the change as a whole element.
pub(super) fn write_change<'w>(w: &'w mut Writer, change: &ScheduleChange) -> &'w mut Writer {
    match change {
        ScheduleChange::Cancel { destination, key } => w
            .open("Cancel")
            .attribute("destination", Exact(destination))
            .attribute("key", Exact(key)),
        ScheduleChange::Put { schedule, origin } => {
            write_schedule(w.open("Schedule"), schedule, *origin)
        }
        ScheduleChange::Remove { name } => w.open("Unschedule").attribute("name", Exact(name)),
    }
    .close()
}

/// Reads the change that is inside an element.
pub(super) fn read_change(parent: Node<'_, '_>) -> Read<ScheduleChange> {
    let element =
        parent.elements().next().ok_or("a Cancel, a Schedule or an Unschedule is missing")?;
    let given = Attributes(element);
    Ok(match element.local() {
        "Cancel" => ScheduleChange::Cancel {
            destination: given.get("destination")?,
            key: given.get("key")?,
        },
        "Schedule" => {
            let (schedule, id) = read_schedule(element)?;
            let origin =
                id.parts().map_or_else(jms_core::internal::random_bytes, |(origin, _)| Ok(origin));
            ScheduleChange::Put {
                schedule: Box::new(schedule),
                origin: origin.map_err(|error| error.to_string())?,
            }
        }
        "Unschedule" => ScheduleChange::Remove { name: given.get("name")? },
        other => return Err(format!("{} is not a change to what is sent later", excerpt(other))),
    })
}

pub(super) fn write_stored<'w>(w: &'w mut Writer, stored: &StoredSchedule) -> &'w mut Writer {
    write_schedule(w.open("Schedule").attribute("next", stored.next), &stored.schedule, [0; 16])
        .close()
}

pub(super) fn read_stored(element: Node<'_, '_>) -> Read<StoredSchedule> {
    Ok(StoredSchedule::new(read_schedule(element)?.0, Attributes(element).get("next")?))
}

/// Its `Message` has the destination and the priority, and the origin in its id.
fn write_schedule<'w>(w: &'w mut Writer, schedule: &Schedule, origin: [u8; 16]) -> &'w mut Writer {
    let (line, zone) = schedule.recurrence.line_and_zone().unzip();
    let mut headers =
        Headers::new(MessageId::from_parts(origin, 0), schedule.destination.clone(), 0);
    headers.priority = schedule.priority;
    w.attribute("name", Exact(&schedule.name))
        .optional("cron", line.map(Exact))
        .optional("zone", zone.map(Exact))
        .optional("every", schedule.recurrence.interval().map(Seconds))
        .attribute("catchUp", schedule.catch_up.as_str())
        .attribute("timeToLive", Seconds(schedule.time_to_live));
    write_message(w, &Envelope::new(headers, schedule.message.clone()))
}

fn read_schedule(element: Node<'_, '_>) -> Read<(Schedule, MessageId)> {
    let (given, envelope) = (Attributes(element), read_message(element)?);
    let recurrence = match given.optional::<String>("cron")? {
        Some(line) => Recurrence::cron(&line, &given.get::<String>("zone")?),
        None => Recurrence::every(given.duration("every")?),
    };
    let (headers, recurrence) =
        (envelope.headers(), recurrence.map_err(|error| error.to_string())?);
    let schedule = Schedule::new(
        given.get::<String>("name")?,
        recurrence,
        &headers.destination,
        envelope.message().clone(),
    )
    .catch_up(given.optional("catchUp")?.unwrap_or_default())
    .priority(headers.priority)
    .time_to_live(
        given.optional("timeToLive")?.map(|Seconds(lifetime)| lifetime).unwrap_or_default(),
    );
    Ok((schedule, headers.message_id.clone()))
}
