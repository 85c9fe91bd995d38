//! A limit on how often messages are delivered.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::{Error, ErrorKind, Result};

const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// So many messages in a period, evenly spaced. As text it is `10/1s`, or `10/s`.
///
/// ```
/// use std::time::Duration;
/// use jms_api::Rate;
///
/// assert_eq!("10/s".parse::<Rate>()?, Rate::new(10, Duration::from_secs(1))?);
/// # Ok::<(), jms_api::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate {
    messages: u32,
    period: Duration,
}

fn refuse(description: String) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, description)
}

impl Rate {
    /// It fails with `InvalidConfiguration` for no messages, or a period that is zero or longer than
    /// a year.
    pub fn new(messages: u32, period: Duration) -> Result<Self> {
        if messages == 0 {
            return Err(refuse(
                "its count is 0; allow at least 1 message, or pause the queue".into(),
            ));
        }
        if period.is_zero() || period > LONGEST_PERIOD {
            let period = humantime::format_duration(period);
            return Err(refuse(format!("its period is {period}; use more than 0, up to a year")));
        }
        Ok(Self { messages, period })
    }

    /// The least time from one delivery to the next.
    pub fn spacing(self) -> Duration {
        Duration::from_nanos((self.period.as_nanos() as u64).div_ceil(self.messages.into()))
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((count, period)) = text.split_once('/') else {
            return Err(refuse(
                "it has no period; write a count and a period, such as 10/1s".into(),
            ));
        };
        let (count, period) = (count.trim(), period.trim());
        let messages = count.parse().map_err(|_| {
            refuse(format!("its count {} is not a whole number up to {}", quoted(count), u32::MAX))
        })?;
        let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
        let length = humantime::parse_duration(&format!("{one}{period}")).map_err(|_| {
            refuse(format!("its period {} is not a time, such as 1s or 5m", quoted(period)))
        })?;
        Self::new(messages, length)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = humantime::format_duration(self.period).to_string().replace(' ', "");
        write!(f, "{}/{period}", self.messages)
    }
}

impl TryFrom<String> for Rate {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        rate.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_read_as_people_write_it() {
        for text in ["120/1m", "120/m", "120 / min", "120/minute", "120/60s"] {
            assert_eq!(
                text.parse::<Rate>().unwrap().spacing(),
                Duration::from_millis(500),
                "{text}"
            );
        }
    }

    #[test]
    fn an_error_names_the_part() {
        for (text, part) in [
            ("10", "no period"),
            ("ten/1s", "count \"ten\""),
            ("0.5/1s", "count \"0.5\""),
            ("0/1s", "count is 0"),
            ("10/fast", "period \"fast\""),
            ("10/1", "period \"1\""),
            ("10/0s", "period is 0s"),
        ] {
            let error = text.parse::<Rate>().unwrap_err().to_string();
            assert!(error.contains(part), "{text}: {error}");
        }
    }
}
