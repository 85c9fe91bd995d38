//! When a schedule's occurrences are.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::runtime::{millis_after, millis_of, time_of};
use crate::{Error, Result};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const LONGEST_INTERVAL: Duration = Duration::from_secs(100 * 366 * 24 * 60 * 60);
const LONGEST_LINE_BYTES: usize = 512;

/// The name of each field of a cron line, and what it takes.
const FIELDS: [(&str, &str); 6] = [
    ("second", "0 to 59"),
    ("minute", "0 to 59"),
    ("hour", "0 to 23"),
    ("day of the month", "1 to 31, or L for the last"),
    ("month", "1 to 12, or JAN to DEC"),
    ("day of the week", "0 to 7, or SUN to SAT"),
];

/// The times at which a [`Schedule`](crate::Schedule) sends its message.
///
/// ```
/// use std::time::Duration;
/// use jms_api::Recurrence;
///
/// let weekday_mornings = Recurrence::cron("30 6 * * MON-FRI", "Europe/Berlin")?;
/// let often = Recurrence::every(Duration::from_secs(300))?;
/// assert_eq!(often.to_string(), "every 5m");
/// # Ok::<(), jms_api::Error>(())
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Recurrence(Rule);

#[derive(Clone)]
enum Rule {
    Every { millis: u64 },
    Cron(Arc<Calendar>),
}

struct Calendar {
    line: String,
    zone_name: String,
    cron: Cron,
    zone: TimeZone,
}

#[derive(Serialize, Deserialize)]
enum Written {
    Every { millis: u64 },
    Cron { line: String, zone: String },
}

impl Recurrence {
    /// A cron line, read in an IANA time zone such as `Europe/Berlin` or `UTC`.
    ///
    /// The line has the five fields minute, hour, day of the month, month and day of the week, and
    /// may have a second before them. It can also be a name such as `@daily`.
    ///
    /// A time of day that the clocks skip comes as soon as they have changed, and one that they
    /// repeat comes once. A line with `*` in its time of day keeps its rhythm through both.
    ///
    /// It fails with `InvalidArgument`, and names the field or the zone that is wrong.
    pub fn cron(line: &str, zone: &str) -> Result<Self> {
        let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
        let (cron, (zone_name, zone)) = (parse_line(&line)?, find_zone(zone.trim())?);
        let recurrence = Self(Rule::Cron(Arc::new(Calendar { line, zone_name, cron, zone })));
        if recurrence.millis_after(0).is_none() {
            return Err(Error::invalid(format!(
                "{recurrence} never comes; give a day of the month that its month has"
            )));
        }
        Ok(recurrence)
    }

    /// A fixed interval, which begins when the schedule is first stored.
    ///
    /// It fails with `InvalidArgument` for less than 10 ms or more than 100 years.
    pub fn every(interval: Duration) -> Result<Self> {
        if !(SHORTEST_INTERVAL..=LONGEST_INTERVAL).contains(&interval) {
            let interval = humantime::format_duration(interval);
            let description =
                format!("the interval {interval} is out of range; use 10ms to 100years");
            return Err(Error::invalid(description));
        }
        Ok(Self(Rule::Every { millis: millis_after(0, interval) }))
    }

    /// The interval, unless this is a cron line.
    pub fn interval(&self) -> Option<Duration> {
        match self.0 {
            Rule::Every { millis } => Some(Duration::from_millis(millis)),
            Rule::Cron(_) => None,
        }
    }

    /// The cron line and its zone, unless this is an interval.
    pub fn line_and_zone(&self) -> Option<(&str, &str)> {
        match &self.0 {
            Rule::Every { .. } => None,
            Rule::Cron(calendar) => Some((&calendar.line, &calendar.zone_name)),
        }
    }

    /// The first occurrence after this time. For an interval, that is one interval later.
    pub fn next_after(&self, time: SystemTime) -> Option<SystemTime> {
        self.millis_after(millis_of(time)).and_then(time_of)
    }

    /// As [`next_after`](Self::next_after), in milliseconds since the Unix epoch.
    #[doc(hidden)]
    pub fn millis_after(&self, time: u64) -> Option<u64> {
        match &self.0 {
            Rule::Every { millis } => time.checked_add(*millis),
            Rule::Cron(calendar) => {
                let next = calendar.cron.find_next_occurrence(&calendar.second_of(time)?, false);
                u64::try_from(next.ok()?.timestamp().as_millisecond()).ok().filter(|at| *at > time)
            }
        }
    }

    /// The last occurrence up to `time`, given that `first` is one.
    pub(crate) fn latest_millis(&self, first: u64, time: u64) -> u64 {
        // Searching forwards alone keeps to one reading of the hours in which the clocks change.
        let has_next = |after| self.millis_after(after).filter(|next| *next <= time);
        if let Rule::Every { millis } = self.0 {
            return first + time.saturating_sub(first) / millis * millis;
        }
        let (mut latest, mut none_after) = (first, time);
        while latest < none_after {
            let middle = latest + (none_after - latest) / 2;
            match has_next(middle) {
                Some(next) => latest = next,
                None => none_after = middle,
            }
        }
        latest
    }
}

impl Calendar {
    fn second_of(&self, millis: u64) -> Option<ZonedDateTime> {
        let second = Timestamp::from_second(i64::try_from(millis / 1000).ok()?).ok()?;
        Some(second.to_zoned_datetime(self.zone.clone()))
    }
}

fn parse_line(line: &str) -> Result<Cron> {
    let parser = CronParser::builder().year(Year::Disallowed);
    let parser = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build();
    let refuse = |problem| Error::invalid(format!("the cron line {} {problem}", quoted(line)));
    let fields: Vec<_> = line.split_whitespace().collect();
    if line.len() > LONGEST_LINE_BYTES {
        return Err(refuse(format!("is too long; keep it within {LONGEST_LINE_BYTES} bytes")));
    }
    if line.starts_with('@') {
        let names = "is not one of @yearly, @monthly, @weekly, @daily and @hourly";
        return parser.parse(line).map_err(|_| refuse(names.to_owned()));
    }
    if !(5..=6).contains(&fields.len()) {
        return Err(refuse(format!(
            "has {} field{}; give the minute, the hour, the day of the month, the month and the day \
             of the week, as in \"30 6 * * MON-FRI\"",
            fields.len(),
            if fields.len() == 1 { "" } else { "s" }
        )));
    }
    // The parser does not say which field is wrong, so each is tried alone.
    for (at, field) in (FIELDS.len() - fields.len()..).zip(&fields) {
        let (mut alone, (name, range)) = (["*"; FIELDS.len()], FIELDS[at]);
        alone[at] = field;
        if parser.parse(&alone.join(" ")).is_err() {
            return Err(refuse(format!(
                "has {} as its {name}; use {range}, or *, a list, a range or a step such as */5",
                quoted(field)
            )));
        }
    }
    parser.parse(line).map_err(|error| refuse(format!("cannot be read: {error}")))
}

/// Only a name that the library itself knows is sure to be known wherever the store is opened. The
/// system's rules for it may be newer.
fn find_zone(name: &str) -> Result<(String, TimeZone)> {
    let known = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown());
    let known = known.ok_or_else(|| {
        Error::invalid(format!(
            "the time zone {} is not known; use an IANA name, such as Europe/Berlin or UTC",
            quoted(name)
        ))
    })?;
    let name = known.iana_name().unwrap_or(name).to_owned();
    let zone = TimeZone::get(&name).unwrap_or(known);
    Ok((name, zone))
}

impl PartialEq for Recurrence {
    fn eq(&self, other: &Self) -> bool {
        (self.interval(), self.line_and_zone()) == (other.interval(), other.line_and_zone())
    }
}

impl Eq for Recurrence {}

impl fmt::Display for Recurrence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Rule::Every { millis } => {
                write!(f, "every {}", humantime::format_duration(Duration::from_millis(*millis)))
            }
            Rule::Cron(calendar) => write!(f, "{:?} in {}", calendar.line, calendar.zone_name),
        }
    }
}

impl fmt::Debug for Recurrence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl TryFrom<Written> for Recurrence {
    type Error = Error;

    fn try_from(written: Written) -> Result<Self> {
        match written {
            Written::Every { millis } => Self::every(Duration::from_millis(millis)),
            Written::Cron { line, zone } => Self::cron(&line, &zone),
        }
    }
}

impl From<Recurrence> for Written {
    fn from(Recurrence(rule): Recurrence) -> Self {
        match rule {
            Rule::Every { millis } => Self::Every { millis },
            Rule::Cron(one) => Self::Cron { line: one.line.clone(), zone: one.zone_name.clone() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(time: &str) -> u64 {
        time.parse::<Timestamp>().unwrap().as_millisecond() as u64
    }

    fn occurrences(line: &str, zone: &str, from: &str, count: usize) -> Vec<String> {
        let recurrence = Recurrence::cron(line, zone).unwrap();
        let all = std::iter::successors(Some(millis(from)), |at| recurrence.millis_after(*at));
        let shown = |at| Timestamp::from_millisecond(at as i64).unwrap().strftime("%d %H:%M");
        all.skip(1).take(count).map(|at| shown(at).to_string()).collect()
    }

    #[test]
    fn a_daily_time_is_neither_skipped_nor_doubled_when_the_clocks_change() {
        let daily = |line, from| occurrences(line, "Europe/Berlin", from, 3);
        assert_eq!(daily("30 2 * * *", "2026-03-28T00:00Z"), ["28 01:30", "29 01:00", "30 00:30"]);
        assert_eq!(daily("30 2 * * *", "2026-10-24T00:00Z"), ["24 00:30", "25 00:30", "26 01:30"]);
        assert_eq!(
            daily("30 2,14 * * *", "2026-10-25T00:00Z"),
            ["25 00:30", "25 13:30", "26 01:30"]
        );
        // From inside the repeated hour, as after a restart.
        assert_eq!(daily("30 2 * * *", "2026-10-25T01:10Z")[0], "26 01:30");
    }

    #[test]
    fn every_zone_has_one_occurrence_for_each_day_of_a_year() {
        for zone in ["America/New_York", "America/Santiago", "Australia/Lord_Howe", "Africa/Cairo"]
        {
            for line in ["0 0 * * *", "30 1 * * *", "15 2 * * *", "59 23 * * *"] {
                let recurrence = Recurrence::cron(line, zone).unwrap();
                let first = recurrence.millis_after(millis("2026-01-01T00:00Z"));
                let all = std::iter::successors(first, |at| recurrence.millis_after(*at));
                let all: Vec<_> = all.take(366).collect();
                assert_eq!(all[365] - all[0], 365 * 86_400_000, "{line} in {zone}");
                for pair in all.windows(2) {
                    assert_eq!(recurrence.latest_millis(all[0], pair[1] - 1), pair[0]);
                    assert_eq!(recurrence.latest_millis(all[0], pair[1]), pair[1]);
                }
            }
        }
    }

    #[test]
    fn a_rhythm_goes_on_through_the_repeated_hour() {
        let halves = occurrences("*/30 * * * *", "Europe/Berlin", "2026-10-25T00:00Z", 4);
        assert_eq!(halves, ["25 00:30", "25 01:00", "25 01:30", "25 02:00"]);
    }

    #[test]
    fn spacing_and_the_case_of_a_zone_make_no_difference() {
        let typed = Recurrence::cron(" 0  9\t* * * \r\n", "europe/berlin ").unwrap();
        assert_eq!(typed, Recurrence::cron("0 9 * * *", "Europe/Berlin").unwrap());
    }

    #[test]
    fn an_error_names_the_part() {
        for (line, zone, part) in [
            ("61 * * * *", "UTC", "\"61\" as its minute"),
            ("0 24 * * *", "UTC", "\"24\" as its hour"),
            ("0 0 32 * *", "UTC", "\"32\" as its day of the month"),
            ("0 0 1 JUNE *", "UTC", "\"JUNE\" as its month"),
            ("0 0 * * FUN", "UTC", "\"FUN\" as its day of the week"),
            ("60 0 0 * * *", "UTC", "\"60\" as its second"),
            ("*/0 * * * *", "UTC", "\"*/0\" as its minute"),
            ("0 0 * *", "UTC", "has 4 fields"),
            ("", "UTC", "has 0 fields"),
            ("@reboot", "UTC", "@daily"),
            ("0 0 30 2 *", "UTC", "never comes"),
            ("0 0 * * *", "Europe/Berlim", "time zone \"Europe/Berlim\""),
            ("0 0 * * *", "../../etc/passwd", "time zone"),
        ] {
            let error = Recurrence::cron(line, zone).unwrap_err().to_string();
            assert!(error.contains(part), "{line}: {error}");
        }
    }
}
