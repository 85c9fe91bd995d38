//! The cases, by area.

mod acknowledgement;
mod administration;
mod bodies;
mod bounds;
mod cancellation;
mod closing;
mod connections;
mod delay_keys;
mod durability;
mod faults;
mod groups;
mod headers;
mod idleness;
mod inspection;
mod kit;
mod limits;
mod listeners;
mod load;
mod once_only;
mod ordering;
mod pacing;
mod prefetch;
mod properties;
mod queues;
mod receiving;
mod recovery;
mod redelivery;
mod retention;
mod schedules;
mod selectors;
mod sending;
mod snoozing;
mod subscriptions;
mod temporary;
mod timing;
mod topics;
mod transactions;

use crate::Case;

pub(crate) fn all() -> Vec<Case> {
    let areas = [
        headers::cases,
        properties::cases,
        bodies::cases,
        selectors::cases,
        connections::cases,
        closing::cases,
        sending::cases,
        receiving::cases,
        listeners::cases,
        acknowledgement::cases,
        redelivery::cases,
        transactions::cases,
        ordering::cases,
        prefetch::cases,
        groups::cases,
        timing::cases,
        delay_keys::cases,
        schedules::cases,
        snoozing::cases,
        pacing::cases,
        retention::cases,
        idleness::cases,
        durability::cases,
        recovery::cases,
        faults::cases,
        queues::cases,
        topics::cases,
        subscriptions::cases,
        temporary::cases,
        bounds::cases,
        limits::cases,
        once_only::cases,
        administration::cases,
        inspection::cases,
        cancellation::cases,
        load::cases,
    ];
    areas.into_iter().flat_map(|cases| cases()).collect()
}
