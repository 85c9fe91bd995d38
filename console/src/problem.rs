//! A failure, as the API answers it.

use std::fmt::Display;

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use jms_core::{Error, ErrorKind};
use serde_json::{Value, json};

pub(crate) type Answer<T = Json<Value>> = Result<T, Problem>;

#[derive(Clone)]
pub(crate) struct Problem {
    status: StatusCode,
    error: Error,
    challenge: Option<&'static str>,
}

impl Problem {
    fn new(kind: ErrorKind, description: impl Display) -> Self {
        Error::new(kind, description.to_string()).into()
    }

    pub(crate) fn invalid(description: impl Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, description)
    }

    pub(crate) fn busy(cause: &str) -> Self {
        Self::new(ErrorKind::ResourceAllocation, format_args!("{cause}; try again"))
    }

    pub(crate) fn not_found(description: impl Display) -> Self {
        Self { status: StatusCode::NOT_FOUND, ..Self::invalid(description) }
    }

    pub(crate) fn unauthorized(description: &str, challenge: &'static str) -> Self {
        Self {
            status: StatusCode::UNAUTHORIZED,
            challenge: Some(challenge),
            ..Self::new(ErrorKind::Security, description)
        }
    }

    pub(crate) fn as_json(&self) -> Value {
        let error = &self.error;
        json!({"error": error.to_string(), "kind": error.kind(), "retryable": error.is_retryable()})
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        use ErrorKind::*;

        let status = match error.kind() {
            InvalidArgument | InvalidConfiguration | InvalidDestination | InvalidSelector
            | MessageFormat | NumberFormat => StatusCode::BAD_REQUEST,
            Security => StatusCode::FORBIDDEN,
            IllegalState | Interrupted | DeadlineExceeded | TransactionRolledBack => {
                StatusCode::CONFLICT
            }
            LimitExceeded => StatusCode::PAYLOAD_TOO_LARGE,
            Unsupported => StatusCode::NOT_IMPLEMENTED,
            ResourceAllocation | ConnectionLost | PeerUnavailable | OutcomeUnknown => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, error, challenge: None }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.as_json())).into_response();
        let headers = response.headers_mut();
        headers.extend(self.challenge.map(|one| (WWW_AUTHENTICATE, HeaderValue::from_static(one))));
        headers.extend(self.error.is_retryable().then_some((RETRY_AFTER, HeaderValue::from(1))));
        response
    }
}
