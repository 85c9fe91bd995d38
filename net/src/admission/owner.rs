//! Which user a TCP socket on this host belongs to, by Linux's `sock_diag`.

use std::io;
use std::net::SocketAddr;

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP, TCP_LISTEN};
use netlink_packet_sock_diag::inet::{
    ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags,
};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

const ANY_COOKIE: [u8; 8] = [0xFF; 8];

/// False in a sandbox or a kernel that has no `sock_diag`.
pub(super) fn can_tell() -> bool {
    ask(NLM_F_DUMP, StateFlags::empty(), SocketId::new_v4()).is_ok()
}

/// Whether this process's user has the client's end of a connection. The kernel looks it up in a
/// hash table and has answered when the request returns, so this does not block.
pub(super) fn is_ours(client: SocketAddr, server: SocketAddr) -> io::Result<bool> {
    let id = SocketId {
        source_address: client.ip().to_canonical(),
        source_port: client.port(),
        destination_address: server.ip().to_canonical(),
        destination_port: server.port(),
        interface_id: 0,
        cookie: ANY_COOKIE,
    };
    match ask(0, StateFlags::all(), id) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        // Where there is no such connection, the kernel gives whatever listens on its port.
        found => Ok(found?.first().is_some_and(|one| one.state != TCP_LISTEN && is_own(one))),
    }
}

/// Whether this user has accepted connections from `client`, and has the other end of each. There
/// can be several, since connections to different servers may share a port. This blocks.
pub(super) fn are_all_ours(client: SocketAddr) -> io::Result<bool> {
    let any = if client.is_ipv4() { SocketId::new_v4() } else { SocketId::new_v6() };
    let id = SocketId { destination_port: client.port(), ..any };
    let mut accepted = ask(NLM_F_DUMP, StateFlags::all() - StateFlags::TIME_WAIT, id)?;
    accepted.retain(|one| is_own(one) && one.socket_id.destination_address == client.ip());
    for InetResponseHeader { socket_id: id, .. } in &accepted {
        if !is_ours(client, SocketAddr::new(id.source_address, id.source_port))? {
            return Ok(false);
        }
    }
    Ok(!accepted.is_empty())
}

/// A socket that its process has closed has no inode, and may be shown as root's.
fn is_own(socket: &InetResponseHeader) -> bool {
    socket.inode != 0 && socket.uid == rustix::process::geteuid().as_raw()
}

fn ask(flags: u16, states: StateFlags, socket_id: SocketId) -> io::Result<Vec<InetResponseHeader>> {
    let family = if socket_id.source_address.is_ipv4() { AF_INET } else { AF_INET6 };
    let (protocol, extensions) = (IPPROTO_TCP, ExtensionFlags::empty());
    let request = InetRequest { family, protocol, extensions, states, socket_id };
    let mut request = NetlinkMessage::from(SockDiagMessage::InetRequest(request));
    request.header.flags = NLM_F_REQUEST | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);

    let (socket, mut found) = (Socket::new(NETLINK_SOCK_DIAG)?, Vec::new());
    socket.send_to(&bytes, &netlink_sys::SocketAddr::new(0, 0), 0)?;
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let message = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get(message.header.length as usize..).unwrap_or_default();
            match message.payload {
                NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(one)) => {
                    found.push(one.header);
                }
                NetlinkPayload::Error(error) => return Err(error.to_io()),
                NetlinkPayload::Done(done) if done.code < 0 => {
                    return Err(io::Error::from_raw_os_error(-done.code));
                }
                _ => return Ok(found),
            }
        }
        if flags & NLM_F_DUMP == 0 {
            return Ok(found);
        }
    }
}
