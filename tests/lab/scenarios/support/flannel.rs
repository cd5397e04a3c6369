//! Flannel's subnets, as the machines and etcd have them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use serde_json::Value;
use xtask::command::Run;
use xtask::lab::{Lab, Machine, Pod};

pub const CONFIG_KEY: &str = "/coreos.com/network/config";
pub const SUBNET_FILE: &str = "/run/flannel/subnet.env";
pub const DEVICE: &str = "flannel.1";
const LEASES: &str = "/coreos.com/network/subnets/";

/// As in the subnet file, with the first host's address.
pub fn announced_subnet(machine: &Machine) -> Result<Ipv4Net> {
    let text = machine.read_file(SUBNET_FILE)?;
    let value = (text.lines()).find_map(|line| line.strip_prefix("FLANNEL_SUBNET="));
    Ok(value.context("no subnet in Flannel's file")?.parse()?)
}

pub fn subnet(machine: &Machine) -> Result<Ipv4Net> {
    Ok(announced_subnet(machine)?.trunc())
}

/// By machine.
pub fn subnets(lab: &Lab) -> Result<Vec<Ipv4Net>> {
    lab.machines().map(subnet).collect()
}

pub fn lease_key(subnet: Ipv4Net) -> String {
    format!("{LEASES}{}", subnet.to_string().replace('/', "-"))
}

/// The holder of each key in etcd's v3 keyspace that expires, as those do that flanneld wrote.
pub fn leases(lab: &Lab) -> Result<BTreeMap<String, Ipv4Addr>> {
    let mut leases = BTreeMap::new();
    for (key, value) in lab.etcd().list(LEASES)? {
        let mut get = lab.etcd().etcdctl()?;
        let stored: Value = serde_json::from_str(&get.args(["get", "-w=json", &key]).read()?)?;
        if stored["kvs"][0]["lease"].is_number() {
            let holder = serde_json::from_str::<Value>(&value)?["PublicIP"].take();
            leases.insert(key, serde_json::from_value(holder)?);
        }
    }
    Ok(leases)
}

/// Whether each machine has this subnet, by its own file and by a lease, and there is no other.
pub fn are_held(lab: &Lab, wanted: &[Ipv4Net]) -> Result<bool> {
    let holders = wanted.iter().zip(lab.machines());
    let holders = holders.map(|(subnet, machine)| (lease_key(*subnet), machine.address()));
    Ok(subnets(lab)? == wanted && leases(lab)? == holders.collect())
}

/// The release of the flanneld that runs, which need not be the one on the disk.
pub fn release(machine: &Machine) -> Result<String> {
    let script = "pid=$(systemctl show --property=MainPID --value flannel); \
                  bash -c \"exec -a flanneld /proc/$pid/exe -version\" 2>&1";
    Ok(machine.exec(script)?.trim().into())
}

/// Waits until a machine reaches a pod of another. Only the overlay has a route there.
pub fn assert_reaches(lab: &Lab, machine: usize, pod: &Pod) -> Result<()> {
    let address = pod.wait_for_address()?;
    let script =
        format!("ip route get {address} | grep 'dev {DEVICE}'; busybox ping -c 1 -W 1 {address}");
    lab.watch_for(&format!("machine {machine} reaches {address}"), || {
        lab.machine(machine).exec(&script).map(|_| Some(()))
    })
}
