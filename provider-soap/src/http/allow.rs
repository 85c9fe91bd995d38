//! The networks that a server may post to.

use std::net::IpAddr;

use ipnet::IpNet;
use jms_core::{Error, ErrorKind, Result};

use crate::support::excerpt;

/// Loopback, and whatever has been added.
#[derive(Clone, Debug, Default)]
pub(crate) struct AllowList(Vec<IpNet>);

impl AllowList {
    pub(crate) fn add(&mut self, network: &str) -> Result<()> {
        let single = || network.parse::<IpAddr>().map(|address| address.to_canonical().into());
        self.0.push(network.parse().or_else(|_| single()).map_err(|_| {
            let description = format!(
                "{} is not an IP address or a network such as 10.1.0.0/16",
                excerpt(network)
            );
            Error::new(ErrorKind::InvalidConfiguration, description)
        })?);
        Ok(())
    }

    pub(crate) fn allows(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        address.is_loopback() || self.0.iter().any(|network| network.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(list: &AllowList, addresses: &str) -> Vec<String> {
        let allows = |one: &&str| list.allows(one.parse().unwrap());
        addresses.split(' ').filter(allows).map(str::to_owned).collect()
    }

    #[test]
    fn only_loopback_is_allowed_by_default() {
        let all = "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 0.0.0.0 :: 10.0.0.1 169.254.169.254 \
                   ::ffff:169.254.169.254 ::127.0.0.1 fe80::1 224.0.0.1 192.0.2.1";
        let found = allowed(&AllowList::default(), all);
        assert_eq!(found, ["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1"]);
    }

    #[test]
    fn an_added_network_is_allowed_in_either_spelling() {
        let mut list = AllowList::default();
        ["10.1.0.0/16", "192.0.2.7", "2001:db8::/32"].iter().for_each(|one| list.add(one).unwrap());
        let all = "10.1.2.3 10.2.0.1 ::ffff:10.1.0.1 192.0.2.7 192.0.2.8 2001:db8::1 2001:db9::1";
        assert_eq!(
            allowed(&list, all),
            ["10.1.2.3", "::ffff:10.1.0.1", "192.0.2.7", "2001:db8::1"]
        );
    }

    #[test]
    fn a_host_name_is_no_network() {
        let error = AllowList::default().add("example.invalid").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidConfiguration);
    }
}
