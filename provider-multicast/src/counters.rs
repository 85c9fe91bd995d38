//! What a peer has sent, repaired and turned away.

/// Totals since the peer was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Datagrams sent. One that goes to the group counts once.
    pub datagrams_sent: u64,
    /// Their bytes, without the headers of UDP and IP.
    pub bytes_sent: u64,
    /// Datagrams from other peers that were accepted.
    pub datagrams_received: u64,
    /// Blocks that were sent again because a peer seemed to lack them.
    pub repairs: u64,
    /// Blocks that arrived more than once.
    pub repeats: u64,
    /// Rejected: not of this protocol, too short, or sealed around something that makes no sense.
    pub malformed: u64,
    /// Rejected: from another version of the protocol, another group or another key.
    pub foreign: u64,
    /// Rejected: the seal does not hold, so the datagram was cut short, damaged or made up.
    pub forged: u64,
    /// Rejected: it has been here before.
    pub replayed: u64,
}

impl Counters {
    /// Datagrams that were rejected, for any reason.
    pub fn rejected(&self) -> u64 {
        self.malformed + self.foreign + self.forged + self.replayed
    }
}
