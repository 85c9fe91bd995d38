//! A datagram's header, and the AES-256-GCM that hides and vouches for the rest.
//!
//! Each run has a key of its own, so its counter never repeats a nonce.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Prk, Salt};
use ring::{digest, hmac};

use crate::wire::{DATAGRAM_BYTES, SMALL_DATAGRAM_BYTES, SenderId};

const MAGIC: u8 = b'J';
const VERSION: u8 = 2;
const HEADER_BYTES: usize = 26;
const TAG_BYTES: usize = 16;
pub(crate) const PACKET_BYTES: usize = DATAGRAM_BYTES - HEADER_BYTES - TAG_BYTES;
pub(crate) const SMALL_PACKET_BYTES: usize = SMALL_DATAGRAM_BYTES - HEADER_BYTES - TAG_BYTES;

/// The peers that share one group address and one key.
pub(crate) struct Domain {
    tag: [u8; 4],
    secret: Prk,
}

pub(super) enum Rejection {
    Malformed,
    /// With what to tell the user.
    Foreign(&'static str),
}

pub(super) struct Header {
    pub(super) sender: SenderId,
    pub(super) counter: u64,
}

impl Domain {
    pub(crate) fn new(group: std::net::SocketAddrV4, key: &[u8]) -> Self {
        let salt = format!("jms-api multicast {VERSION} {group}");
        let secret = Salt::new(HKDF_SHA256, salt.as_bytes()).extract(key);
        let named = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), salt.as_bytes());
        let mut tag = [0; 4];
        tag.copy_from_slice(&digest::digest(&digest::SHA256, named.as_ref()).as_ref()[..4]);
        Self { tag, secret }
    }

    /// `None` only if the cipher's key were too long for HKDF, which it is not.
    pub(super) fn key_of(&self, sender: &SenderId) -> Option<SenderKey> {
        let info = [&sender[..]];
        let material = self.secret.expand(&info, &AES_256_GCM).ok()?;
        Some(SenderKey(LessSafeKey::new(UnboundKey::from(material))))
    }

    pub(super) fn read_header(&self, datagram: &[u8]) -> Result<Header, Rejection> {
        let is_sized = (HEADER_BYTES + TAG_BYTES..=DATAGRAM_BYTES).contains(&datagram.len());
        let [MAGIC, version, rest @ ..] = datagram else { return Err(Rejection::Malformed) };
        let fields = || {
            let (tag, rest) = rest.split_first_chunk::<4>()?;
            let (sender, rest) = rest.split_first_chunk()?;
            Some((
                tag,
                Header { sender: *sender, counter: u64::from_le_bytes(*rest.first_chunk()?) },
            ))
        };
        let (tag, header) = fields().filter(|_| is_sized).ok_or(Rejection::Malformed)?;
        if *version != VERSION {
            Err(Rejection::Foreign(
                "it runs a release with another wire format; upgrade every peer",
            ))
        } else if *tag != self.tag {
            Err(Rejection::Foreign(
                "it has another key, as each user and container does unless they are given the same key-file",
            ))
        } else {
            Ok(header)
        }
    }
}

pub(super) struct SenderKey(LessSafeKey);

fn nonce(counter: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&counter.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

impl SenderKey {
    /// Opens, in place, the datagram that `header` was read from.
    pub(super) fn open<'a>(&self, header: &Header, datagram: &'a mut [u8]) -> Option<&'a [u8]> {
        let (clear, sealed) = datagram.split_at_mut_checked(HEADER_BYTES)?;
        Some(self.0.open_in_place(nonce(header.counter), Aad::from(&*clear), sealed).ok()?)
    }
}

/// Seals this run's datagrams.
pub(crate) struct Sealer {
    pub(super) id: SenderId,
    domain_tag: [u8; 4],
    key: SenderKey,
    counter: u64,
}

impl Sealer {
    pub(crate) fn new(domain: &Domain, id: SenderId) -> Option<Self> {
        Some(Self { id, domain_tag: domain.tag, key: domain.key_of(&id)?, counter: 0 })
    }

    /// Appends a datagram around the packet that `write` appends, and gives its counter.
    #[inline]
    pub(crate) fn seal(&mut self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> u64 {
        self.counter += 1;
        let start = out.len();
        out.extend([MAGIC, VERSION]);
        out.extend(self.domain_tag);
        out.extend(self.id);
        out.extend(self.counter.to_le_bytes());
        write(out);
        let (clear, packet) = out[start..].split_at_mut(HEADER_BYTES);
        match self.key.0.seal_in_place_separate_tag(nonce(self.counter), Aad::from(&*clear), packet)
        {
            Ok(tag) => out.extend_from_slice(tag.as_ref()),
            // Only gigabytes are refused. Even then, nothing leaves in the clear.
            Err(_) => out.truncate(start),
        }
        self.counter
    }
}
