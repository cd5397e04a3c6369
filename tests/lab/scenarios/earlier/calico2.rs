//! The charm of Calico 2.6, whose data is in etcd's v2 keyspace.
//!
//! Its agent and policy controller only sleep. Its CNI plugin gives addresses from one block for
//! each machine, or under canal from Flannel's subnet, and [`start_pod`] records them as Calico
//! would. The real charm ran the agent under
//! Docker, which the lab lacks.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::lab::{Charm, Image, Lab, Machine};

use super::{Site, host, objects};
use crate::support::flannel;

pub const POLICY_CONTROLLER: &str = "calico-policy-controller";
const BLOCK_SIZE: usize = 64;

pub(super) fn install(site: &Site) -> Result<()> {
    let lab = site.lab;
    lab.load_host_image(site.text("calico-node-image"), &sleeper("calico/node"))?;
    let controller = sleeper("calico/kube-controllers");
    lab.load_image(site.text("calico-policy-image"), &controller)?;

    write_cluster(site)?;
    for (number, machine) in lab.machines().enumerate() {
        write_host(lab, machine)?;
        host::start_agent(site, machine, &[])?;
        if machine.has_kubelet() {
            install_plugin(site, number)?;
            host::write_cni_file(site, machine, "/root/cdk/kubeconfig")?;
        }
    }

    let rules = [objects::rule("", "pods namespaces", "watch list")];
    let mut manifest = objects::account(POLICY_CONTROLLER, &rules);
    let pod = objects::pod_with_host_credentials(site, POLICY_CONTROLLER);
    let deployment = objects::workload("Deployment", POLICY_CONTROLLER, "calico-policy", pod);
    manifest.push(deployment);
    objects::apply(lab, &[], &manifest)?;
    host::wait_for_agents(site, "ctr task list | grep 'calico-node.*RUNNING'")?;
    objects::wait_for(lab, &format!("deployment/{POLICY_CONTROLLER}"))
}

/// Starts a pod, and records its endpoint and its address.
pub fn start_pod(lab: &Lab, name: &str, machine: usize) -> Result<Ipv4Addr> {
    let address = lab.start_pod(name, machine)?.wait_for_address()?;
    let address: Ipv4Addr = address.to_string().parse()?;
    let (host, id) = (lab.machine(machine).hostname(), format!("default.{name}"));
    let route = lab
        .machine(machine)
        .exec(&format!("ip route show {address}"))?;
    let link = route.split(' ').nth(2).context("the pod has no route")?;
    let endpoint = json!({
        "state": "active",
        "name": link,
        "mac": "ee:ee:ee:ee:ee:ee",
        "profile_ids": ["k8s_ns.default"],
        "ipv4_nets": [format!("{address}/32")],
        "ipv6_nets": [],
        "labels": {"calico/k8s_ns": "default"},
    });
    let key = format!("/calico/v1/host/{host}/workload/k8s/{id}/endpoint/eth0");
    set(lab, &key, &endpoint.to_string())?;
    if lab.charm() == Charm::Calico {
        allocate(lab, machine, &id, usize::from(address.octets()[3]))?;
        // The stand-in gives the host's end an address, which Calico 3 would give to a pod.
        lab.machine(machine).exec(&format!(
            "ip -4 address flush dev {link}; ip route replace {address} dev {link}"
        ))?;
    }
    Ok(address)
}

fn allocate(lab: &Lab, machine: usize, handle: &str, ordinal: usize) -> Result<()> {
    let (host, cidr) = (lab.machine(machine).hostname(), block(machine));
    let in_key = cidr.replace('/', "-");
    let key = format!("/calico/ipam/v2/assignment/ipv4/block/{in_key}");
    let mut stored = match lab.etcd().v2(&["get", &key]) {
        Ok(text) => serde_json::from_str(&text)?,
        Err(_) => json!({
            "cidr": cidr,
            "affinity": format!("host:{host}"),
            "strictAffinity": false,
            "allocations": vec![Value::Null; BLOCK_SIZE],
            "attributes": [],
        }),
    };
    let attributes = stored["attributes"]
        .as_array_mut()
        .context("no attributes")?;
    attributes.push(json!({"handle_id": handle, "secondary": null}));
    stored["allocations"][ordinal] = (attributes.len() - 1).into();
    let free = (0..BLOCK_SIZE).filter(|&at| stored["allocations"][at].is_null());
    stored["unallocated"] = free.collect();
    set(lab, &key, &stored.to_string())?;

    let affinity = format!("/calico/ipam/v2/host/{host}/ipv4/block/{in_key}");
    set(lab, &affinity, "")?;
    let held = json!({"block": {cidr: 1}}).to_string();
    set(lab, &format!("/calico/ipam/v2/handle/{handle}"), &held)
}

fn write_cluster(site: &Site) -> Result<()> {
    let mut pool = json!({
        "cidr": site.cidr(),
        "masquerade": site.option("nat-outgoing") != false,
        "ipam": true,
        "disabled": false,
    });
    let ipip = site.option("ipip") == true;
    if ipip {
        pool["ipip"] = "tunl0".into();
    }
    let pool_key = format!("v1/ipam/v4/pool/{}", site.cidr().replace('/', "-"));
    for (key, value) in [
        ("v1/Ready", "true"),
        ("v1/config/CalicoVersion", site.release()),
        ("v1/config/ClusterGUID", "6d1f0c9a4b7e4f3a9c2d8e5b7a1f3c60"),
        ("v1/config/InterfacePrefix", "cali"),
        ("v1/config/IpInIpEnabled", &ipip.to_string()),
        ("bgp/v1/global/as_num", "64512"),
        ("bgp/v1/global/node_mesh", r#"{"enabled":true}"#),
        (&pool_key, &pool.to_string()),
    ] {
        set(site.lab, &format!("/calico/{key}"), value)?;
    }
    Ok(())
}

fn write_host(lab: &Lab, machine: &Machine) -> Result<()> {
    let (host, address) = (machine.hostname(), machine.address().to_string());
    if lab.charm() == Charm::Canal {
        return set(lab, &format!("/calico/v1/host/{host}/metadata"), "{}");
    }
    set(lab, &format!("/calico/v1/host/{host}/bird_ip"), &address)?;
    let key = format!("/calico/bgp/v1/host/{host}/ip_addr_v4");
    set(lab, &key, &address)
}

fn set(lab: &Lab, key: &str, value: &str) -> Result<()> {
    lab.etcd().v2(&["set", key, value]).map(drop)
}

fn block(machine: usize) -> String {
    format!("192.168.{machine}.0/26")
}

fn install_plugin(site: &Site, number: usize) -> Result<()> {
    let machine = site.lab.machine(number);
    let (program, name, subnet) = match site.is_canal() {
        true => (
            "flannel",
            host::CANAL_NETWORK,
            flannel::subnet(machine)?.to_string(),
        ),
        false => ("calico", "stand-in", block(number)),
    };
    let ipam = json!({"type": "host-local", "subnet": subnet, "routes": [{"dst": "0.0.0.0/0"}]});
    let network = json!({"cniVersion": "0.3.1", "name": name, "type": "ptp", "ipam": ipam});
    let script = format!(
        "#!/bin/sh\n# Stand-in for Calico 2's plugin.\necho '{network}' | /opt/cni/bin/ptp\n"
    );
    host::install_program(
        machine,
        &format!("/opt/cni/bin/{program}"),
        script.as_bytes(),
    )
}

fn sleeper(repository: &'static str) -> Image {
    let script = "trap exit TERM; while :; do sleep 1000 & wait; done";
    Image {
        repository,
        entries: Vec::new(),
        entrypoint: Vec::new(),
        cmd: ["sh", "-c", script].map(String::from).into(),
        user: String::new(),
        env: vec!["PATH=/bin".into()],
    }
}
