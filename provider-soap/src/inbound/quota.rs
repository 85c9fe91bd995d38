//! How many lasting things each client may have.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::soap::Fault;

/// All clients together may have this many times the share of one.
const CLIENTS_AT_THEIR_LIMIT: usize = 10;

#[derive(Clone)]
pub(crate) struct Quota {
    per_client: usize,
    counts: Arc<Mutex<Counts>>,
}

#[derive(Default)]
struct Counts {
    by_client: HashMap<String, usize>,
    total: usize,
}

/// One thing, which counts until this is dropped.
pub(crate) struct Share {
    client: String,
    counts: Arc<Mutex<Counts>>,
}

impl Quota {
    pub(crate) fn new(per_client: usize) -> Self {
        Self { per_client, counts: Arc::default() }
    }

    pub(crate) fn take(&self, client: &str) -> Result<Share, Fault> {
        let (share, limit) = (self.take_regardless(client), self.per_client);
        let (own, total) = {
            let counts = self.counts.lock();
            (counts.by_client.get(client).copied().unwrap_or_default(), counts.total)
        };
        if own > limit || total > limit.saturating_mul(CLIENTS_AT_THEIR_LIMIT) {
            return Err(Fault::receiver(format!(
                "a client may have {limit} resources, connections and sequences (max-resources), and \
                 all clients {CLIENTS_AT_THEIR_LIMIT} times that; destroy some"
            )));
        }
        Ok(share)
    }

    /// For what exists already.
    pub(crate) fn take_regardless(&self, client: &str) -> Share {
        let mut counts = self.counts.lock();
        counts.total += 1;
        *counts.by_client.entry(client.to_owned()).or_default() += 1;
        Share { client: client.to_owned(), counts: self.counts.clone() }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        counts.total -= 1;
        match counts.by_client.get_mut(&self.client) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(counts.by_client.remove(&self.client)),
        }
    }
}
