//! The flags that bound a server.

use std::time::Duration;

use clap::Args;
use jms_api::amqp;
use jms_api::soap::{RequestLimits, ServerOptions};

use crate::options;

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub(super) struct Limits {
    /// One request's body [default: 24MiB]
    #[arg(long, value_name = "SIZE", value_parser = options::size)]
    max_request_size: Option<usize>,
    /// The nesting of a request's elements [default: 128]
    #[arg(long, value_name = "N")]
    max_depth: Option<usize>,
    /// A request's elements, attributes and texts [default: 500000]
    #[arg(long, value_name = "N")]
    max_nodes: Option<usize>,
    /// Requests under way, and connections [default: 16384]
    #[arg(long, value_name = "N")]
    max_open_requests: Option<usize>,
    /// The memory for messages under way [default: 256MiB or one request's for HTTP, and 1GiB for AMQP]
    #[arg(long, value_name = "SIZE", value_parser = options::size)]
    max_buffered_size: Option<usize>,
    /// The longest silence in or between requests [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    read_timeout: Option<Duration>,
    /// One client's resources, connections and sequences [default: 10000]
    #[arg(long, value_name = "N")]
    max_resources: Option<usize>,
    /// The backlog at which a subscription is ended and a pull point is full [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = options::size)]
    max_backlog_size: Option<usize>,
    /// The longest wait between attempts at a callback [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    max_backoff: Option<Duration>,
    /// How long a silent soap:// client keeps its connection [default: 20s]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    lease: Option<Duration>,
    /// AMQP connections [default: 10000]
    #[arg(long, value_name = "N")]
    max_connections: Option<usize>,
    /// How long an AMQP client may be silent, or may not read [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    idle_timeout: Option<Duration>,
    /// How long an AMQP client may take to log in [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = options::duration)]
    handshake_timeout: Option<Duration>,
}

impl Limits {
    pub(super) fn for_amqp(&self, mut options: amqp::ServerOptions) -> amqp::ServerOptions {
        use amqp::ServerOptions as Options;
        options = self.max_connections.into_iter().fold(options, Options::max_connections);
        options = self.max_buffered_size.into_iter().fold(options, Options::max_buffered_bytes);
        options = self.idle_timeout.into_iter().fold(options, Options::idle_timeout);
        self.handshake_timeout.into_iter().fold(options, Options::handshake_timeout)
    }

    pub(super) fn for_http(&self, options: ServerOptions) -> ServerOptions {
        let mut limits = RequestLimits::default();
        limits.max_request_bytes = self.max_request_size.unwrap_or(limits.max_request_bytes);
        let buffered = limits.max_buffered_bytes.max(limits.max_request_bytes);
        limits.max_buffered_bytes = self.max_buffered_size.unwrap_or(buffered);
        limits.max_depth = self.max_depth.unwrap_or(limits.max_depth);
        limits.max_nodes = self.max_nodes.unwrap_or(limits.max_nodes);
        limits.max_open_requests = self.max_open_requests.unwrap_or(limits.max_open_requests);
        limits.read_timeout = self.read_timeout.unwrap_or(limits.read_timeout);
        let options = self
            .max_resources
            .into_iter()
            .fold(options.limits(limits), ServerOptions::max_resources);
        let options = self
            .max_backlog_size
            .into_iter()
            .fold(options, |all, bytes| all.max_backlog_bytes(bytes as u64));
        let options = self.max_backoff.into_iter().fold(options, ServerOptions::max_backoff);
        self.lease.into_iter().fold(options, ServerOptions::lease)
    }
}
