//! Assertions that fail a case instead of panicking.

use std::fmt::{self, Debug, Display};
use std::panic::Location;

use futures::TryFutureExt;
use jms_core::{Error, ErrorKind};

pub(crate) type Checked<T = ()> = Result<T, Failure>;

/// Why a case failed, and where.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    description: String,
    location: &'static Location<'static>,
}

impl Failure {
    #[track_caller]
    pub(crate) fn new(description: impl Into<String>) -> Self {
        Self { description: description.into(), location: Location::caller() }
    }
}

/// Blames the caller's line for a failure of `work`, since an `async fn` cannot track its caller.
#[track_caller]
pub(crate) fn here<T>(work: impl Future<Output = Checked<T>>) -> impl Future<Output = Checked<T>> {
    let location = Location::caller();
    work.map_err(move |failure| Failure { location, ..failure })
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}:{})", self.description, self.location.file(), self.location.line())
    }
}

impl<E: std::error::Error> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        Self::new(format!("unexpected error: {error:?}"))
    }
}

macro_rules! ensure {
    ($condition:expr, $($description:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::harness::Failure::new(format!($($description)+)));
        }
    };
}

macro_rules! ensure_eq {
    ($found:expr, $expected:expr $(,)?) => {
        match (&$found, &$expected) {
            (found, expected) => {
                let what = stringify!($found);
                ensure!(found == expected, "{what} is {found:?}, and should be {expected:?}");
            }
        }
    };
}

pub(crate) trait Refused {
    /// Checks that the call failed in this way, and gives the error.
    #[track_caller]
    fn refused(self, kind: ErrorKind) -> Checked<Error>;
}

impl<T: Debug> Refused for jms_core::Result<T> {
    fn refused(self, kind: ErrorKind) -> Checked<Error> {
        match self {
            Err(error) if error.kind() == kind => Ok(error),
            other => Err(Failure::new(format!("expected the error {kind:?}, and got {other:?}"))),
        }
    }
}

pub(crate) trait Present<T> {
    /// Checks that there is a value.
    #[track_caller]
    fn present(self, what: &str) -> Checked<T>;
}

impl<T> Present<T> for Option<T> {
    fn present(self, what: &str) -> Checked<T> {
        match self {
            Some(value) => Ok(value),
            None => Err(Failure::new(format!("{what} is missing"))),
        }
    }
}
