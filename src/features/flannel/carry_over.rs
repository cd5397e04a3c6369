//! Leases from etcd's v2 keyspace to its v3, which is all that Flannel reads from v0.18.
//!
//! A new flanneld that finds its address in a lease keeps that subnet, and routes to every other.
//! The copies have no time to live, so one that no node has taken goes when its original does.

use ipnet::Ipv4Net;

use super::lease::Lease;
use super::network_config::NetworkConfig;

/// What to put at each subnet's key in the v3 keyspace. `None` deletes.
pub fn changes(
    network: &NetworkConfig,
    v2: &[Lease],
    v3: &[Lease],
) -> Vec<(Ipv4Net, Option<Lease>)> {
    let (copies, taken): (Vec<_>, Vec<_>) = v3.iter().partition(|lease| lease.is_carried());
    let is_superseded = |old: &Lease| {
        let clashes = |new: &&Lease| new.subnet == old.subnet || new.public_ip == old.public_ip;
        taken.iter().any(clashes)
    };
    let wanted = v2
        .iter()
        .filter(|old| network.range.contains(&old.subnet) && !is_superseded(old));
    let wanted = Vec::from_iter(wanted.cloned().map(Lease::carried));
    let stale = copies
        .iter()
        .filter(|copy| wanted.iter().all(|lease| lease.subnet != copy.subnet))
        .map(|copy| (copy.subnet, None));
    let missing = wanted
        .iter()
        .filter(|lease| !copies.contains(lease))
        .map(|lease| (lease.subnet, Some(lease.clone())));
    stale.chain(missing).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(third: u8, host: u8) -> Lease {
        let value = format!(r#"{{"PublicIP":"10.0.0.{host}","BackendType":"vxlan"}}"#);
        let key = format!("/coreos.com/network/subnets/10.1.{third}.0-24");
        Lease::parse(&key, value.as_bytes()).unwrap()
    }

    fn changes(v2: &[Lease], v3: &[Lease]) -> Vec<(u8, Option<Lease>)> {
        let network = NetworkConfig::new("10.1.0.0/17".parse().unwrap());
        let changes = super::changes(&network, v2, v3).into_iter();
        Vec::from_iter(changes.map(|(subnet, lease)| (subnet.addr().octets()[2], lease)))
    }

    #[test]
    fn copies_follow_their_originals() {
        let copy = lease(7, 5).carried();
        assert_eq!(changes(&[lease(7, 5)], &[]), [(7, Some(copy.clone()))]);
        let v3 = [copy];
        assert_eq!(changes(&[lease(7, 5)], &v3), []);
        assert_eq!(
            changes(&[lease(7, 6)], &v3),
            [(7, Some(lease(7, 6).carried()))]
        );
        assert_eq!(changes(&[], &v3), [(7, None)]);
    }

    #[test]
    fn what_a_new_flanneld_holds_is_never_touched_or_doubled() {
        assert_eq!(changes(&[], &[lease(7, 5)]), []);
        assert_eq!(changes(&[lease(7, 6), lease(8, 5)], &[lease(7, 5)]), []);
        assert_eq!(changes(&[lease(200, 5)], &[]), []);
    }
}
