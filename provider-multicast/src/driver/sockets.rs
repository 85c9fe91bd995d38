//! A peer's two sockets: the group's shared port, and a unicast port of its own.
//!
//! Everything is sent from the second, so that a reply reaches this peer and no other on its host.

use std::io::{self, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use jms_core::{Error, ErrorKind, Result};
use mio::net::UdpSocket;
use mio::{Interest, Registry, Token};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::{Domain, Protocol, SockRef, Socket, Type};

use crate::carrier::{Path, Run, Target};
use crate::options::Network;

const WANTED_BUFFER_BYTES: usize = 5 << 20;
/// The most that the system gives or takes as one, with offload.
const BURST_BYTES: usize = 65_507;
const BURSTS_PER_CALL: usize = if quinn_udp::BATCH_SIZE < 16 { quinn_udp::BATCH_SIZE } else { 16 };
/// A full send buffer is waited for this often in one turn. After that, repair takes over.
const MOST_WAITS: u32 = 50;
const BUFFER_WAIT: Duration = Duration::from_micros(200);

struct Port {
    socket: UdpSocket,
    state: UdpSocketState,
    buffer_bytes: usize,
}

pub(super) struct Sockets {
    unicast: Port,
    group: Option<Port>,
    group_address: SocketAddrV4,
    offload: bool,
    loops_back: Option<bool>,
    waits: u32,
    has_warned: bool,
    buffers: Vec<u8>,
}

impl Port {
    fn bind(
        address: SocketAddrV4,
        prepare: impl FnOnce(&Socket) -> io::Result<()>,
    ) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, Some(Protocol::UDP))?;
        // Linux grants what it allows, and others refuse what is too much.
        let sizes = || (0..6).map(|halvings| WANTED_BUFFER_BYTES >> halvings);
        sizes().find(|size| socket.set_recv_buffer_size(*size).is_ok());
        sizes().find(|size| socket.set_send_buffer_size(*size).is_ok());
        prepare(&socket)?;
        socket.bind(&address.into())?;
        let (state, buffer_bytes) =
            (UdpSocketState::new((&socket).into())?, socket.recv_buffer_size()?);
        Ok(Self { socket: UdpSocket::from_std(socket.into()), state, buffer_bytes })
    }
}

fn join(socket: &Socket, group: Ipv4Addr, interface: Ipv4Addr) -> io::Result<()> {
    socket.set_reuse_address(true)?;
    #[cfg(all(unix, not(any(target_os = "linux", target_os = "solaris", target_os = "illumos"))))]
    socket.set_reuse_port(true)?;
    // Otherwise it gets this group from every interface on which any socket has joined it.
    #[cfg(target_os = "linux")]
    socket.set_multicast_all_v4(false)?;
    socket.join_multicast_v4(&group, &interface)
}

fn cannot(what: String, remedy: &str, error: io::Error) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, format!("cannot {what}: {error}; {remedy}"))
        .with_source(error)
}

impl Sockets {
    pub(super) fn open(network: &Network, registry: &Registry) -> Result<Self> {
        let &Network { group, interface, listen, offload, .. } = network;
        let aim = |socket: &Socket| {
            let Some(interface) = interface else { return Ok(()) };
            socket.set_multicast_if_v4(&interface)?;
            socket.set_multicast_ttl_v4(u32::from(!interface.is_loopback()))
        };
        let listening =
            |error| cannot(format!("listen on {listen}"), "check interface and listen", error);
        let mut unicast = Port::bind(listen, aim).map_err(listening)?;
        registry.register(&mut unicast.socket, Token(0), Interest::READABLE).map_err(listening)?;

        let join_on = |interface| {
            // Windows cannot bind to a group, and elsewhere that keeps other groups out.
            let bound = SocketAddrV4::new(
                if cfg!(windows) { interface } else { *group.ip() },
                group.port(),
            );
            let mut port = Port::bind(bound, |socket| join(socket, *group.ip(), interface))?;
            registry.register(&mut port.socket, Token(0), Interest::READABLE).map(|()| port)
        };
        let joining = |error| {
            cannot(format!("join {group}"), "check interface, or use group=off and peers", error)
        };
        let sockets = Self {
            unicast,
            group: interface.map(join_on).transpose().map_err(joining)?,
            group_address: group,
            offload,
            loops_back: None,
            waits: 0,
            has_warned: false,
            buffers: vec![0; BURSTS_PER_CALL * BURST_BYTES],
        };
        let granted = sockets.buffer_bytes();
        if granted < WANTED_BUFFER_BYTES {
            tracing::info!(
                granted,
                "the receive buffer is small, so windows are too; raise net.core.rmem_max"
            );
        }
        Ok(sockets)
    }

    pub(super) fn buffer_bytes(&self) -> usize {
        self.group
            .iter()
            .fold(self.unicast.buffer_bytes, |least, port| least.min(port.buffer_bytes))
    }

    pub(super) fn address(&self) -> Option<SocketAddr> {
        self.unicast.socket.local_addr().ok()
    }

    /// Gives up to about `most` datagrams that wait on one path. True if more may be waiting.
    pub(super) fn receive(
        &mut self,
        path: Path,
        most: usize,
        mut each: impl FnMut(SocketAddrV4, &mut [u8]),
    ) -> bool {
        let port = match path {
            Path::Unicast => &self.unicast,
            Path::Group => match &self.group {
                Some(port) => port,
                None => return false,
            },
        };
        let mut received = 0;
        while received < most {
            let mut metas = [RecvMeta::default(); BURSTS_PER_CALL];
            let mut chunks = self.buffers.chunks_mut(BURST_BYTES);
            let mut buffers: [IoSliceMut<'_>; BURSTS_PER_CALL] =
                std::array::from_fn(|_| IoSliceMut::new(chunks.next().unwrap_or_default()));
            let filled = match port
                .socket
                .try_io(|| port.state.recv((&port.socket).into(), &mut buffers, &mut metas))
            {
                Ok(filled) => filled,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
                // Some systems report here that an earlier datagram could not be delivered.
                Err(_) => 0,
            };
            received += 1;
            for (meta, buffer) in metas.iter().zip(&mut buffers).take(filled) {
                let SocketAddr::V4(from) = meta.addr else { continue };
                let burst = &mut buffer[..meta.len];
                if burst.is_empty() {
                    each(from, &mut []);
                }
                for datagram in burst.chunks_mut(meta.stride.max(1)) {
                    each(from, datagram);
                    received += 1;
                }
            }
        }
        true
    }

    pub(super) fn begin_sending(&mut self) {
        self.waits = 0;
    }

    /// A datagram that cannot be sent is lost, and is repaired like any other.
    pub(super) fn send(&mut self, Run { target, datagram_bytes, mut bytes, is_probe }: Run<'_>) {
        let destination = match target {
            Target::Peer(address) => address,
            Target::Group { includes_this_host } => {
                if self.loops_back != Some(includes_this_host) {
                    let set = SockRef::from(&self.unicast.socket)
                        .set_multicast_loop_v4(includes_this_host);
                    self.loops_back = set.ok().map(|()| includes_this_host);
                }
                self.group_address
            }
        };
        while !bytes.is_empty() {
            let Port { socket, state, .. } = &self.unicast;
            let most = if self.offload {
                state.max_gso_segments().min(BURST_BYTES / datagram_bytes)
            } else {
                1
            };
            let (contents, rest) = bytes.split_at(bytes.len().min(most * datagram_bytes));
            let segment_size = (contents.len() > datagram_bytes).then_some(datagram_bytes);
            let transmit = Transmit {
                destination: destination.into(),
                ecn: None,
                contents,
                segment_size,
                src_ip: None,
            };
            match state.try_send(socket.into(), &transmit) {
                Ok(()) => {}
                Err(error)
                    if error.kind() == io::ErrorKind::WouldBlock && self.waits < MOST_WAITS =>
                {
                    self.waits += 1;
                    std::thread::sleep(BUFFER_WAIT);
                    continue;
                }
                Err(_) if is_probe => {}
                // The interface has just turned out to have no offload.
                Err(_) if segment_size.is_some() && state.max_gso_segments() == 1 => continue,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock && !self.has_warned => {
                    self.has_warned = true;
                    tracing::warn!(%error, %destination, "a datagram could not be sent");
                }
                Err(_) => {}
            }
            bytes = rest;
        }
    }
}
