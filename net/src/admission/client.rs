//! The other end of a connection.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use jms_core::{Error, ErrorKind, Result};

use super::owner;
use crate::blocking;

/// The other end of one TCP connection. Clones share what has been found out about it.
#[derive(Clone, Debug)]
pub struct Client {
    address: SocketAddr,
    server: Option<SocketAddr>,
    is_same_user: Arc<OnceLock<bool>>,
}

impl Client {
    /// The client at `address`. Without the address that it connected to, finding its user takes a
    /// look through all the system's connections.
    pub fn new(address: SocketAddr, server: Option<SocketAddr>) -> Self {
        Self { address, server, is_same_user: Arc::default() }
    }

    /// Where it connected from.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) async fn is_same_user(&self) -> Result<bool> {
        if let Some(known) = self.is_same_user.get() {
            return Ok(*known);
        }
        let client = self.address;
        let found = match self.server {
            Some(server) => owner::is_ours(client, server),
            None => blocking(move || Ok(owner::are_all_ours(client))).await?,
        };
        let found = found.map_err(|error| {
            let description =
                format!("the server cannot find out whose connection this is: {error}");
            Error::new(ErrorKind::ResourceAllocation, description)
        })?;
        Ok(*self.is_same_user.get_or_init(|| found))
    }
}
