//! The resources that a configuration puts in an empty datastore.

use std::collections::BTreeSet;
use std::net::IpAddr;

use calico_charm::calico::network::Family;
use calico_charm::calico::{Resource, ResourceKind as Kind, node};
use calico_charm::charm::options::Config;
use calico_charm::features::{felix, pools};
use ipnet::IpNet;

fn passwords(config: &Config) -> BTreeSet<String> {
    let keys = config.bgp.all_peers().map(|peer| peer.password_key.clone());
    keys.flatten().collect()
}

pub fn pools(config: &Config) -> Vec<Resource> {
    pools::changes::kept(&config.network.managed_pools(), &[]).unwrap()
}

pub fn bgp(config: &Config) -> Resource {
    let mut global = Resource::new(Kind::BgpConfiguration, "default", None);
    config
        .bgp
        .write_global(&mut global, config.bgp.mesh, &passwords(config));
    global
}

pub fn felix(config: &Config) -> Resource {
    let mut felix = Resource::new(Kind::FelixConfiguration, "default", None);
    felix.manage(config.felix.settings.clone());
    felix::override_checksum(&mut felix, config.felix.disable_vxlan_checksum);
    felix
}

/// A unit's Node, and its BGPPeers.
pub fn unit(config: &Config, number: u32, address: IpAddr) -> (Resource, Vec<Resource>) {
    let unit = format!("calico/{number}").parse().unwrap();
    let addresses = [IpNet::from(address)];
    let mut node = Resource::new(Kind::Node, &format!("node-{number}"), None);
    node::bind(&mut node, Family::of(address), &addresses, &addresses);
    config
        .bgp
        .write_node(&mut node, number, &Default::default(), config.bgp.mesh);
    let peers = config
        .bgp
        .peers_of(number, &addresses, &Default::default())
        .into_iter()
        .map(|peer| {
            let mut resource = Resource::new(Kind::BgpPeer, &peer.name(&unit), None);
            peer.write_into(&mut resource, "calico", &node.name, &passwords(config));
            resource
        });
    let peers = peers.collect();
    (node, peers)
}

/// For four units, on 10.0.0.0/24 to 10.0.3.0/24. Panics if one breaks Calico's rules.
pub fn everything(config: &Config) -> Vec<Resource> {
    let mut all = pools(config);
    all.extend([bgp(config), felix(config)]);
    for number in 0..4 {
        let (node, peers) = unit(config, number.into(), [10, 0, number, 10].into());
        all.push(node);
        all.extend(peers);
    }
    for resource in &all {
        resource.clone().save().unwrap();
    }
    all
}
