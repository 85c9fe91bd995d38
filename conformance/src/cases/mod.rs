//! The cases, by area.

mod queues;

use crate::Case;

pub(crate) fn all() -> Vec<Case> {
    queues::cases()
}
