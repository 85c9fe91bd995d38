//! What a datagram holds under its seal.

use std::net::SocketAddrV4;

use serde::{Deserialize, Serialize};

use super::{Id, Identity, LONGEST_NAME_BYTES, Malformed, Raw, put, take};

/// With the headers of IP and UDP and of a tunnel, this fits an Ethernet frame.
pub(crate) const DATAGRAM_BYTES: usize = 1408;
/// The most that is sent until a probe shows that the path carries more. It fits an MTU of 1,228.
pub(crate) const SMALL_DATAGRAM_BYTES: usize = 1200;
/// The most blocks that a link may have unacknowledged.
pub(crate) const WIDEST_WINDOW: usize = 1024;
/// As many as fit a small datagram beside the longest name.
pub(crate) const MOST_INTRODUCED: usize = 44;

const DATA: u8 = 0;
const URGENT_DATA: u8 = 1;
const CONTROL: u8 = 2;
const ADDRESSEE_BYTES: usize = 8;

/// Random for each run. It picks the key that the run's datagrams are sealed under.
pub(crate) type SenderId = [u8; 12];

/// One end's name for a link. A run never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LinkNo(pub(crate) u32);

#[derive(Debug, PartialEq)]
pub(crate) enum Packet<'a> {
    Data(Data<'a>),
    Control(Control<'a>),
}

/// One block, for one link or for several.
#[derive(Debug, PartialEq)]
pub(crate) struct Data<'a> {
    /// Whether the sender is waiting for a status.
    pub(crate) is_urgent: bool,
    addressees: &'a [[u8; ADDRESSEE_BYTES]],
    pub(crate) block: &'a [u8],
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Control<'a> {
    Hello(Introduction),
    Open {
        to: SenderId,
        link: LinkNo,
        introduction: Introduction,
    },
    Accept {
        to: SenderId,
        link: LinkNo,
        your_link: LinkNo,
        introduction: Introduction,
    },
    /// The first on a link also ends its handshake.
    Status(#[serde(borrow)] Status<'a>),
    Reset {
        to: SenderId,
        your_link: LinkNo,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Introduction {
    pub(crate) identity: Identity,
    /// The peers that the sender is linked with, so that a mesh forms without multicast.
    pub(crate) others: Vec<(Id, SocketAddrV4)>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Status<'a> {
    pub(crate) link: LinkNo,
    pub(crate) your_link: LinkNo,
    /// Every block before this one has come.
    pub(crate) next: u64,
    /// A bit for each block from `next` on, lowest bit first, that is set if the block has come.
    #[serde(borrow)]
    pub(crate) held: Raw<'a>,
    /// How many blocks from `next` on may be sent.
    pub(crate) window: u32,
    /// The highest counters of your datagrams that have come by the group and by unicast.
    pub(crate) seen: [u64; 2],
    pub(crate) hears_group: bool,
    /// Whether your datagrams of the full size have come, by each path that yours come by.
    pub(crate) hears_full_size: bool,
}

impl<'a> Packet<'a> {
    pub(crate) fn read(bytes: &'a [u8]) -> Result<Self, Malformed> {
        match *bytes {
            [kind @ (DATA | URGENT_DATA), count, ref rest @ ..] => {
                let split = rest.split_at_checked(usize::from(count) * ADDRESSEE_BYTES);
                let (addressees, block) = split.ok_or(Malformed)?;
                let (is_urgent, addressees) = (kind == URGENT_DATA, addressees.as_chunks().0);
                Ok(Self::Data(Data { is_urgent, addressees, block }))
            }
            [CONTROL, ref rest @ ..] => {
                let mut rest = rest;
                let control: Control<'_> = take(&mut rest)?;
                let is_valid =
                    rest.is_empty() && control.introduction().is_none_or(Introduction::is_valid);
                if is_valid { Ok(Self::Control(control)) } else { Err(Malformed) }
            }
            _ => Err(Malformed),
        }
    }
}

impl Data<'_> {
    /// What a packet needs beside its block. It has a fixed size, so that a run of datagrams can
    /// be handed to the system as one.
    pub(crate) const fn overhead(addressees: usize) -> usize {
        2 + addressees * ADDRESSEE_BYTES
    }

    /// Each addressee is the sender's number for a link, and the block's number on that link.
    #[inline]
    pub(crate) fn write(
        out: &mut Vec<u8>,
        is_urgent: bool,
        addressees: &[(LinkNo, u64)],
        block: &[u8],
    ) {
        out.extend([if is_urgent { URGENT_DATA } else { DATA }, addressees.len() as u8]);
        for (link, number) in addressees {
            out.extend((u64::from(link.0) | (number << 32)).to_le_bytes());
        }
        out.extend_from_slice(block);
    }

    /// The low 32 bits of the block's number on that link, if it is addressed.
    pub(crate) fn number_on(&self, link: LinkNo) -> Option<u32> {
        let mut words = self.addressees.iter().copied().map(u64::from_le_bytes);
        words.find(|word| *word as u32 == link.0).map(|word| (word >> 32) as u32)
    }
}

impl Control<'_> {
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.push(CONTROL);
        put(out, self);
    }

    fn introduction(&self) -> Option<&Introduction> {
        match self {
            Self::Hello(introduction)
            | Self::Open { introduction, .. }
            | Self::Accept { introduction, .. } => Some(introduction),
            Self::Status(_) | Self::Reset { .. } => None,
        }
    }
}

impl Introduction {
    fn is_valid(&self) -> bool {
        self.others.len() <= MOST_INTRODUCED
            && self.identity.name.as_ref().is_none_or(|name| name.len() <= LONGEST_NAME_BYTES)
    }
}
