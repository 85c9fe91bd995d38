//! What the checks share.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jms_api::soap::{QName, Xml};

pub(crate) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub(crate) const EXAMPLE: &str = "urn:example:meters";
/// For what must happen. Nothing here is timed.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) fn name(local: &str) -> jms_api::Result<QName> {
    QName::new(EXAMPLE, local)
}

pub(crate) fn element(local: &str, text: &str) -> jms_api::Result<Xml> {
    Xml::element(&name(local)?, text)
}

/// The first moment of 2100.
pub(crate) fn later() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(4_102_444_800)
}
