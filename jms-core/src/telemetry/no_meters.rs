//! Without the feature `metrics`, nothing is measured.

use super::Kind;
use crate::Destination;

pub(crate) struct SessionMeter;

impl SessionMeter {
    pub(crate) fn open() -> Self {
        Self
    }

    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        false
    }
}

pub(super) struct Measurement;

impl Measurement {
    pub(super) fn begin(_: Kind, _: Option<&Destination>) -> Self {
        Self
    }

    pub(super) fn end(self, _messages: u64, _error_type: Option<&str>) {}
}
