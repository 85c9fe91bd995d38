//! Why a command failed, and its exit code.

use std::fmt::{self, Display};
use std::process::ExitCode;

use jms_api::{Error, ErrorKind};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// The exit codes other than 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Failed = 1,
    BadInput = 2,
    StillWaiting = 3,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

#[derive(Debug)]
pub(crate) struct Failure {
    status: Status,
    description: String,
}

impl Failure {
    pub(crate) fn failed(description: impl Display) -> Self {
        Self { status: Status::Failed, description: description.to_string() }
    }

    pub(crate) fn bad_input(description: impl Display) -> Self {
        Self { status: Status::BadInput, description: description.to_string() }
    }

    pub(crate) fn still_waiting(description: impl Display) -> Self {
        Self { status: Status::StillWaiting, description: description.to_string() }
    }

    pub(crate) fn interrupted() -> Self {
        Self::failed("interrupted")
    }

    /// Says where it happened: a line, say, or a field.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self { description: format!("{place}: {}", self.description), ..self }
    }

    /// Adds a line below the description.
    pub(crate) fn with_note(self, note: impl Display) -> Self {
        Self { description: format!("{}\n{note}", self.description), ..self }
    }

    pub(crate) fn status(&self) -> Status {
        self.status
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl std::error::Error for Failure {}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidArgument
            | ErrorKind::InvalidClientId
            | ErrorKind::InvalidConfiguration
            | ErrorKind::InvalidDestination
            | ErrorKind::InvalidSelector
            | ErrorKind::LimitExceeded
            | ErrorKind::MessageFormat
            | ErrorKind::NumberFormat => Self::bad_input(error),
            _ => Self::failed(error),
        }
    }
}
