//! What a `multicast:` URL says.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;
use std::time::Duration;

use jms_core::backend::ProviderUrl;
use jms_core::{Error, ErrorKind, Policies, Result};
use jms_engine::Settings;

use crate::carrier::MOST_LINKS;
use crate::dispatcher::PeerSettings;
use crate::time::micros;
use crate::wire::LONGEST_NAME_BYTES;

const DISCOVERY_WAIT: Duration = Duration::from_millis(300);
const PEER_TIMEOUT: Duration = Duration::from_secs(10);
/// Five statuses of a peer that has the default.
const SHORTEST_PEER_TIMEOUT: Duration = Duration::from_secs(1);
const STALL_LIMIT: Duration = Duration::from_millis(250);
const LINGER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Network {
    /// It names the domain even when nothing is sent to it.
    pub(crate) group: SocketAddrV4,
    /// The interface for the group, unless that is off.
    pub(crate) interface: Option<Ipv4Addr>,
    pub(crate) listen: SocketAddrV4,
    pub(crate) seeds: Vec<SocketAddrV4>,
    /// Without one, the key is the system user's own.
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) discovery_wait: u64,
    pub(crate) offload: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) directory: PathBuf,
    pub(crate) network: Network,
    pub(crate) peer: PeerSettings,
    pub(crate) engine: Settings,
}

fn invalid(description: impl Into<std::borrow::Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidConfiguration, description)
}

fn switch(text: &str) -> Result<bool, &'static str> {
    match text {
        "true" | "on" => Ok(true),
        "false" | "off" => Ok(false),
        _ => Err("expected true or false, or else on or off"),
    }
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.contains(|c: char| c == ',' || c.is_control()) && text.trim() == text;
    let fits = (1..=LONGEST_NAME_BYTES).contains(&text.len());
    (is_plain && fits)
        .then(|| text.to_owned())
        .ok_or("a name is 1 to 64 bytes, with no comma, control character or outer blank")
}

fn path(text: &str) -> Result<PathBuf, &'static str> {
    match text {
        "" => Err("expected a path"),
        _ if text.contains('\0') => Err("a path has no zero byte"),
        _ if text == "~" || text.starts_with("~/") => Err("only a shell expands ~; spell it out"),
        _ => Ok(text.into()),
    }
}

fn host(text: &str) -> Result<Ipv4Addr, &'static str> {
    let is_a_host =
        |ip: &Ipv4Addr| !(ip.is_multicast() || ip.is_broadcast() || ip.is_unspecified());
    text.parse()
        .ok()
        .filter(is_a_host)
        .ok_or("expected the IPv4 address of an interface, such as 10.0.0.5")
}

fn socket(text: &str) -> Result<SocketAddrV4, &'static str> {
    let is_unicast = |one: &SocketAddrV4| !(one.ip().is_multicast() || one.ip().is_broadcast());
    text.parse()
        .ok()
        .filter(is_unicast)
        .ok_or("expected an IPv4 address and a port, such as 10.0.0.5:7401")
}

fn seeds(text: &str) -> Result<Vec<SocketAddrV4>, &'static str> {
    let seeds = text.split(',').map(socket).collect::<Result<Vec<_>, _>>()?;
    if seeds.iter().any(|seed| seed.port() == 0 || seed.ip().is_unspecified()) {
        return Err("a peer's address needs a host and a port other than 0");
    }
    if seeds.len() > MOST_LINKS {
        Err("list at most 64; each tells of the others")
    } else {
        Ok(seeds)
    }
}

/// The directory that a `multicast:` URL names, or `None` for a URL of another scheme.
pub fn directory_of(url: &ProviderUrl) -> Result<Option<PathBuf>> {
    (url.scheme() == "multicast").then(|| take_directory(&mut url.clone())).transpose()
}

fn take_directory(url: &mut ProviderUrl) -> Result<PathBuf> {
    url.take_with("dir", path)?
        .ok_or_else(|| invalid("a peer needs a directory of its own; add dir=PATH to the URL"))
}

impl Options {
    pub(crate) fn of(mut url: ProviderUrl, policies: Policies) -> Result<Self> {
        let group =
            url.location().strip_prefix("//").map(|rest| rest.strip_suffix('/').unwrap_or(rest));
        let group = group.and_then(|text| text.parse::<SocketAddrV4>().ok());
        let group = group.filter(|group| group.ip().is_multicast() && group.port() != 0).ok_or_else(|| {
            invalid("a multicast URL names an IPv4 group and a port, such as multicast://239.255.77.1:7400?dir=PATH")
        })?;
        let directory = take_directory(&mut url);
        let network = take_network(&mut url, group)?;
        let peer = take_peer(&mut url)?;
        let engine = Settings::take_from(&mut url, policies, true)?;
        url.finish()?;
        let offered = jms_engine::hosted_capabilities();
        engine
            .store
            .iter()
            .try_for_each(|store| store.policies.check_offered("multicast://", offered))?;
        Ok(Self { directory: directory?, network, peer, engine })
    }
}

fn take_network(url: &mut ProviderUrl, group: SocketAddrV4) -> Result<Network> {
    let (has_group, interface) =
        (url.take_with("group", switch)?.unwrap_or(true), url.take_with("interface", host)?);
    let listen = url.take_with("listen", socket)?;
    let listen = listen.unwrap_or(SocketAddrV4::new(interface.unwrap_or(Ipv4Addr::LOCALHOST), 0));
    let interface = interface.unwrap_or(*listen.ip());
    let seeds = url.take_with("peers", seeds)?.unwrap_or_default();
    let key_file = url.take_with("key-file", path)?;

    if has_group && interface.is_unspecified() {
        return Err(invalid(
            "listen=0.0.0.0 does not say where the group is; add interface=IP, or group=off",
        ));
    }
    if !listen.ip().is_unspecified() && *listen.ip() != interface {
        return Err(invalid(
            "listen and interface name different addresses; give the same in both",
        ));
    }
    if listen.ip().is_loopback() && seeds.iter().any(|seed| !seed.ip().is_loopback()) {
        return Err(invalid(
            "a peer on loopback cannot reach other hosts; add interface=IP and key-file=PATH",
        ));
    }
    if !listen.ip().is_loopback() && key_file.is_none() {
        return Err(invalid(
            "off loopback, every host needs a copy of one key; add key-file=PATH, and make that file \
             with `head -c 32 /dev/urandom | base64`",
        ));
    }
    Ok(Network {
        group,
        interface: has_group.then_some(interface),
        listen,
        seeds,
        key_file,
        discovery_wait: micros(url.take_duration("discovery-wait")?.unwrap_or(DISCOVERY_WAIT)),
        offload: url.take_with("offload", switch)?.unwrap_or(true),
    })
}

fn take_peer(url: &mut ProviderUrl) -> Result<PeerSettings> {
    let (own_name, via) = (url.take_with("name", name)?, url.take_with("via", name)?);
    let required = url.take_with("require", |names| names.split(',').map(name).collect())?;
    let peer_timeout = url.take_duration("peer-timeout")?.unwrap_or(PEER_TIMEOUT);
    let stall_limit = url.take_duration("stall-limit")?.unwrap_or(STALL_LIMIT);
    if peer_timeout < SHORTEST_PEER_TIMEOUT || stall_limit.is_zero() {
        return Err(invalid(
            "peer-timeout is under 1s or stall-limit is 0, so no peer could keep up; raise it",
        ));
    }
    Ok(PeerSettings {
        // So that a relay can have the same URL as its senders.
        via: via.filter(|relay| Some(relay) != own_name.as_ref()),
        name: own_name,
        required: required.unwrap_or_default(),
        peer_timeout: micros(peer_timeout),
        stall_limit: micros(stall_limit),
        linger: micros(url.take_duration("linger")?.unwrap_or(LINGER)),
    })
}
