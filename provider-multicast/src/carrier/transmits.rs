//! Sealed datagrams on their way out, in runs that the system can take in one call.

use std::net::SocketAddrV4;

use super::seal::{PACKET_BYTES, Sealer};
use crate::wire::{Control, Data};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Peer(SocketAddrV4),
    /// A copy for this host costs the sender a receive, so it is made only if a peer here needs it.
    Group {
        includes_this_host: bool,
    },
}

/// Datagrams that lie end to end. All but the last have `datagram_bytes`, and that has no more.
#[derive(Debug)]
pub(crate) struct Run<'a> {
    pub(crate) target: Target,
    pub(crate) datagram_bytes: usize,
    pub(crate) bytes: &'a [u8],
    /// It is one datagram, which may well be too large for the interface.
    pub(crate) is_probe: bool,
}

struct Extent {
    target: Target,
    datagram_bytes: usize,
    start: usize,
    end: usize,
    is_probe: bool,
}

pub(crate) struct Transmits {
    sealer: Sealer,
    bytes: Vec<u8>,
    extents: Vec<Extent>,
    pub(super) total_datagrams: u64,
    pub(super) total_bytes: u64,
}

impl Transmits {
    pub(super) fn new(sealer: Sealer) -> Self {
        Self { sealer, bytes: Vec::new(), extents: Vec::new(), total_datagrams: 0, total_bytes: 0 }
    }

    /// Gives the datagram's counter.
    #[inline]
    pub(super) fn push(&mut self, target: Target, write: impl FnOnce(&mut Vec<u8>)) -> u64 {
        self.push_as(false, target, write)
    }

    /// A datagram of the full size that addresses no link. It shares no run, since the system refuses
    /// all of a run if one datagram is too large.
    pub(super) fn push_probe(&mut self, target: Target) {
        let padding = [0; PACKET_BYTES - Data::overhead(0)];
        self.push_as(true, target, |out| Data::write(out, false, &[], &padding));
    }

    #[inline]
    fn push_as(&mut self, is_probe: bool, target: Target, write: impl FnOnce(&mut Vec<u8>)) -> u64 {
        let start = self.bytes.len();
        let counter = self.sealer.seal(&mut self.bytes, write);
        let (end, datagram_bytes) = (self.bytes.len(), self.bytes.len() - start);
        match self.extents.last_mut() {
            _ if datagram_bytes == 0 => {}
            Some(last)
                if last.target == target
                    && !(is_probe || last.is_probe)
                    && datagram_bytes <= last.datagram_bytes
                    && (last.end - last.start) % last.datagram_bytes == 0 =>
            {
                last.end = end;
            }
            _ => self.extents.push(Extent { target, datagram_bytes, start, end, is_probe }),
        }
        self.total_datagrams += 1;
        self.total_bytes += datagram_bytes as u64;
        counter
    }

    pub(super) fn push_control(&mut self, to: SocketAddrV4, control: &Control<'_>) {
        self.push(Target::Peer(to), |out| control.write(out));
    }

    /// Gives every run to `send`, and forgets them.
    pub(crate) fn drain(&mut self, mut send: impl FnMut(Run<'_>)) {
        for Extent { target, datagram_bytes, start, end, is_probe } in self.extents.drain(..) {
            send(Run { target, datagram_bytes, bytes: &self.bytes[start..end], is_probe });
        }
        self.bytes.clear();
    }
}
