//! `xsd:dateTime` and `xsd:duration`.

use std::time::{Duration, SystemTime};

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Node, NodeExt, trim};
use crate::support::excerpt;

/// An instant, which is written in UTC with a `Z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Time(Timestamp);

impl Time {
    pub(crate) fn now() -> Self {
        Self::from(SystemTime::now())
    }

    pub(crate) fn after(self, wait: Duration) -> Self {
        Self(self.0.checked_add(wait).unwrap_or(Timestamp::MAX))
    }

    /// Zero if `later` is not.
    pub(crate) fn until(self, later: Self) -> Duration {
        self.0.duration_until(later.0).try_into().unwrap_or_default()
    }

    /// A time with no zone is in UTC.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let text = trim(text);
        if let Some((date, zone)) = text.split_once("T24:00:00") {
            let midnight = Self::parse_clock(&format!("{date}T00:00:00{zone}"))?;
            return Ok(midnight.after(Duration::from_secs(24 * 3600)));
        }
        Self::parse_clock(text)
    }

    fn parse_clock(text: &str) -> Result<Self, String> {
        let in_utc = |_| text.parse::<DateTime>().and_then(|time| TimeZone::UTC.to_timestamp(time));
        match text.parse().or_else(in_utc) {
            Ok(time) if text.contains(['T', 't', ' ']) => Ok(Self(time)),
            // What .NET writes for never is a day past the library's range.
            _ if text.starts_with("9999-12-3") => Ok(Self(Timestamp::MAX)),
            _ => Err(format!("{} is not a time such as 2030-01-31T12:00:00Z", excerpt(text))),
        }
    }

    /// A time, or a duration from now.
    pub(crate) fn parse_relative(text: &str) -> Result<Self, String> {
        let text = trim(text);
        if !text.trim_start_matches('-').starts_with('P') {
            return Self::parse(text);
        }
        let span: Span = (text.parse())
            .map_err(|_| format!("{} is not a duration such as PT60S", excerpt(text)))?;
        let later = TimeZone::UTC.to_datetime(Self::now().0).checked_add(span);
        let beyond = if span.is_negative() { Timestamp::UNIX_EPOCH } else { Timestamp::MAX };
        Ok(Self(later.and_then(|time| TimeZone::UTC.to_timestamp(time)).unwrap_or(beyond)))
    }

    /// Gives nothing for nil.
    pub(crate) fn read(element: Node<'_, '_>) -> Result<Option<Self>, String> {
        (!element.is_nil()).then(|| Self::parse_relative(&element.content())).transpose()
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let beyond = if time < SystemTime::UNIX_EPOCH { Timestamp::MIN } else { Timestamp::MAX };
        Self(time.try_into().unwrap_or(beyond))
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        time.0.try_into().unwrap_or(Self::UNIX_EPOCH)
    }
}

impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// When something is asked to end.
#[derive(Clone, Copy, Debug)]
pub(crate) enum End {
    At(Time),
    /// It means the same whatever the other side's clock says.
    After(Duration),
}

impl std::fmt::Display for End {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::At(time) => time.fmt(f),
            Self::After(wait) => f.write_str(&duration_text(*wait)),
        }
    }
}

/// An `xsd:duration`, to the millisecond.
pub(crate) fn duration_text(duration: Duration) -> String {
    match duration.subsec_millis() {
        0 => format!("PT{}S", duration.as_secs()),
        millis => format!("PT{}.{millis:03}S", duration.as_secs()),
    }
}
