//! Whose fault a failure is, and whether trying again can mend it.

use std::error::Error as StdError;
use std::fmt;

use jms_core::backend::refusals;
use jms_core::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Source,
    Target,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Source => "source",
            Self::Target => "target",
        })
    }
}

pub(super) enum Fault {
    /// That side is connected again after a wait.
    Passing(Side, Error),
    Final(Error),
}

impl Side {
    /// What is not known to last is taken to pass: a bridge is there to outlive trouble.
    pub(super) fn failed(self, error: Error) -> Fault {
        use ErrorKind::*;

        let is_a_setting = matches!(
            cause_of(&error).kind(),
            InvalidConfiguration | InvalidDestination | InvalidSelector | Security | StoreDamaged
        );
        if (is_a_setting && !error.is_retryable()) || is_about_the_message(&error) {
            return self.failed_for_good(error);
        }
        Fault::Passing(self, error)
    }

    /// On a new connection, a wrong state is a closed factory or a subscription that differs.
    pub(super) fn failed_to_open(self, error: Error) -> Fault {
        if error.kind() == ErrorKind::IllegalState && !error.is_retryable() {
            return self.failed_for_good(error);
        }
        self.failed(error)
    }

    fn failed_for_good(self, error: Error) -> Fault {
        Fault::Final(Error::new(error.kind(), format!("at the {self}: {error}")).with_source(error))
    }
}

/// Whether the same message would be refused again, while others may pass.
pub(super) fn is_about_the_message(error: &Error) -> bool {
    use ErrorKind::*;

    let cause = cause_of(error);
    !error.is_retryable()
        && (matches!(cause.kind(), InvalidArgument | LimitExceeded | MessageFormat | Unsupported)
            || cause.code() == Some(refusals::REPLY_TO))
}

pub(super) fn lacks_room(outcome: &Result<()>) -> bool {
    outcome.as_ref().is_err_and(|error| cause_of(error).kind() == ErrorKind::ResourceAllocation)
}

/// For a transaction that was rolled back, what made it so.
fn cause_of(error: &Error) -> &Error {
    let cause = error.source().filter(|_| error.kind() == ErrorKind::TransactionRolledBack);
    cause.and_then(|cause| cause.downcast_ref()).unwrap_or(error)
}
