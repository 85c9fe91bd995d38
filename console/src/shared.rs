//! What all of a console's requests share.

use std::time::Duration;

use jms_core::{ConnectionFactory, Limits, Result};
use jms_net::admission::{Admission, Site};
use jms_net::listener::{Budget, Tasks};
use tokio::sync::Semaphore;

use crate::connections::Connections;
use crate::jobs::Jobs;
use crate::leases::Leases;
use crate::monitor::Monitor;
use crate::sign_ins::SignIns;

pub(crate) const MOST_REQUESTS: usize = 4096;
/// The longest silence in a request or a response.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
const BUFFERED_BYTES: usize = 256 << 20;

pub(crate) struct Shared {
    pub(crate) admission: Admission,
    pub(crate) site: Site,
    pub(crate) limits: Limits,
    pub(crate) tasks: Tasks,
    pub(crate) requests: Semaphore,
    /// For the bodies of requests, and the messages that are lent.
    pub(crate) budget: Budget,
    pub(crate) connections: Connections,
    pub(crate) monitor: Monitor,
    pub(crate) sign_ins: SignIns,
    pub(crate) jobs: Jobs,
    pub(crate) leases: Leases,
}

impl Shared {
    pub(crate) fn new(
        factory: &dyn ConnectionFactory,
        admission: Admission,
        site: Site,
    ) -> Result<Self> {
        let (limits, tasks) = (factory.limits(), Tasks::new()?);
        Ok(Self {
            requests: Semaphore::new(MOST_REQUESTS),
            budget: Budget::new(BUFFERED_BYTES.max(limits.max_message_bytes.saturating_mul(2))),
            connections: Connections::new(factory, tasks.clone())?,
            monitor: Monitor::default(),
            sign_ins: SignIns::default(),
            jobs: Jobs::default(),
            leases: Leases::default(),
            admission,
            site,
            limits,
            tasks,
        })
    }
}
