//! The CNI file that follows this node's lease, and whether Flannel can carry the node's pods.

use std::net::IpAddr;
use std::path::Path;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::subnet::{not_ready, own_subnet, working_subnet};
use crate::calico::cni;
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::features::agent;
use crate::flavor::Networking;
use crate::kubernetes::views::Pod;
use crate::paths::CNI_CONFIG_DIR;
use crate::words::name_some;
use crate::world::{Plan, World};

const NETWORK_NAME: &str = "cdk-canal";

/// Pods get their addresses from the node's subnet, and Calico's plugin only wires them up. It
/// waits for Calico 3, as the plugin and the agent must be of one generation.
pub fn write_cni_file(world: &World) -> Seen<Plan> {
    let has_agent = cluster::agent_service(world)?.is_some_and(|agent| !agent.is_calico_2());
    if !has_agent || !agent::has_cni_plugins(world)? {
        return Ok(Plan::default());
    }
    let (file, _) = own_subnet(world)?;
    let endpoints = world.etcd_access()?.connection_string();
    let ipam = json!({"type": "host-local", "subnet": file.subnet()});
    let plugins = cni::plugins(ipam, file.mtu, &cni::Places::on_host(&endpoints));
    let conflist = cni::conflist(NETWORK_NAME, &plugins);
    Ok(Plan::for_inputs(&conflist)
        .repair(world.ensure_file(cni::conf_path(Networking::Flannel), conflist, 0o644)?)
        // The first charms wrote this file, which sorts before ours.
        .repair(world.removals([Path::new(CNI_CONFIG_DIR).join("10-canal.conf")])?))
}

fn subnet_in(conflist: Vec<u8>) -> Option<Ipv4Net> {
    let conflist: Value = serde_json::from_slice(&conflist).ok()?;
    let ipam = &conflist["plugins"][0]["ipam"];
    ipam["subnet"].as_str()?.parse().ok()
}

/// flanneld runs, and its lease, its file, its device and the CNI file agree. Gives the words of a
/// healthy status, which people's scripts look for.
pub fn check(world: &World) -> Seen<String> {
    let (file, path) = (working_subnet(world)?, cni::conf_path(Networking::Flannel));
    let subnet = file.subnet();
    if cluster::local_node(world)?.is_some()
        && world.read_file(&path)?.and_then(subnet_in) != Some(subnet)
    {
        let path = path.display();
        return Err(not_ready(format!("{path} does not have {subnet} yet")));
    }
    // An earlier charm's agent has neither BIRD nor a health port.
    if cluster::old_agent_service(world)?.is_some() {
        let why = "it is still the earlier charm's, which cannot say whether it is ready";
        return Err(Reason::AgentNotReady.with(why));
    }
    Ok(format!("Flannel subnet {}", file.gateway))
}

/// Finds pods that kept an address which this node has lost. No other node routes it here.
pub fn check_pods(world: &World) -> Seen<String> {
    let Ok(subnet) = own_subnet(world).map(|(file, _)| file.subnet()) else {
        return Ok("this node has no subnet to compare with".into());
    };
    let is_outside = |address| matches!(address, IpAddr::V4(address) if !subnet.contains(&address));
    let stranded = cluster::pods_here(world)?.filter(|pod| pod.addresses().any(is_outside));
    match name_some(stranded.map(Pod::path)) {
        pods if pods.is_empty() => Ok(format!("no pod here has an address outside {subnet}")),
        pods => Err(Reason::PodsStranded.with(format!("{pods} (not in {subnet})"))),
    }
}
