//! A large cluster, made of copies of what a real node has in etcd and in Kubernetes.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::command::Run;
use xtask::lab::Lab;

use super::{FOLLOWER, LEADER, meter};

/// Its second half has a block for each of 8,192 nodes.
pub const POD_RANGE: &str = "10.128.0.0/12";
pub const DAEMON_SET: [&str; 2] = ["--namespace=kube-system", "daemonset/calico-node"];

pub const BLOCKS: &str = "/calico/ipam/v2/assignment/ipv4/block/";
const CLAIMS: &str = "/calico/ipam/v2/host";
const CALICO_NODES: &str = "/calico/resources/v3/projectcalico.org/nodes";
/// The addresses of the copies, and of their pods.
const COPIES: [&str; 2] = ["172.16.0.0/16", "10.136.0.0/13"];
const PODS_ON_A_NODE: u32 = 30;

/// Stops all that would react to the copies, or compete for the processor. Every status stays.
pub fn hold_still(lab: &Lab) -> Result<()> {
    lab.kubernetes().freeze_controllers()?;
    // The leader's machine answers the probes of the copies, and its own.
    let (answering, asking) = (lab.machine(LEADER), lab.machine(FOLLOWER));
    for range in COPIES {
        answering.exec(&format!("ip route add local {range} dev lo"))?;
        asking.exec(&format!("ip route add {range} via {}", answering.address()))?;
    }
    lab.machines().try_for_each(|machine| {
        machine.stop_kubelet()?;
        let tasks = "ctr --namespace k8s.io tasks";
        let kill = format!("for task in $({tasks} list --quiet); do {tasks} kill --signal KILL $task || :; done");
        // The timer stays active, as the charm requires, and its service is passed over.
        let skip_checks = "for unit in /etc/systemd/system/calico-charm-*.service; do
            mkdir $unit.d; printf '[Unit]\\nConditionPathExists=/nowhere\\n' >$unit.d/off.conf; done";
        machine.exec(&format!("{kill}\n{skip_checks}\nsystemctl daemon-reload")).map(drop)
    })
}

pub fn grow(lab: &Lab, nodes: u16) -> Result<()> {
    let (machine, unit) = (lab.machine(FOLLOWER), lab.unit(FOLLOWER)?);
    let name = machine.node_name();
    let here = format!("--field-selector=spec.nodeName={name}");
    let get = |args: &[&str]| {
        lab.kubernetes()
            .get(&[args, &["--show-managed-fields"]].concat())
    };
    let mut pod = get(&[
        "pods",
        DAEMON_SET[0],
        "--selector=k8s-app=calico-node",
        &here,
    ])?["items"][0]
        .take();
    pod["metadata"]["name"] = format!("calico-node-{name}").into();
    let (report_key, calico_key) = (
        format!("/charm/calico/units/{unit}"),
        format!("{CALICO_NODES}/{name}"),
    );
    // The API server reads JSON from etcd as well as it reads its own encoding.
    let originals = [
        (
            format!("/registry/minions/{name}"),
            stored(get(&["node", name])?)?,
        ),
        (
            format!("/registry/pods/kube-system/calico-node-{name}"),
            stored(pod)?,
        ),
        (calico_key.clone(), lab.etcd().get_json(&calico_key)?),
        (report_key.clone(), lab.etcd().get_json(&report_key)?),
    ];
    let original = String::from_iter(originals.map(|(key, value)| format!("{key} {value}\n")));

    let (mut lines, taken) = (String::new(), lab.etcd().revisions(BLOCKS)?);
    for index in lab.etcd().revisions(CALICO_NODES)?.len() as u32..nodes.into() {
        let (node, extra) = (
            format!("node-{index}"),
            lab.juju().stand_in()?.add_extra(lab.application())?,
        );
        let address = Ipv4Addr::from_bits(0xac10_0000 + index).to_string();
        lines += &original
            .replace(name, &node)
            .replace(&format!("{unit} "), &format!("{extra} "))
            .replace(&format!("\"{unit}\""), &format!("\"{extra}\""))
            .replace(&machine.address().to_string(), &address);
        let range = block_start(index, 26);
        // A real node's block may lie anywhere.
        if !taken.contains_key(&format!("{BLOCKS}{range}-26")) {
            lines += &block(index, &node, 26, PODS_ON_A_NODE);
            lines +=
                &format!("{CLAIMS}/{node}/ipv4/block/{range}-26 {{\"state\":\"confirmed\"}}\n");
        }
    }
    machine
        .command(meter::PROBE)
        .arg("put")
        .feed(lines.as_bytes())?;
    count_agents(lab, nodes, nodes)?;
    lab.watch_for("the API server has every node", || {
        let names = lab
            .kubernetes()
            .kubectl(&["get", "nodes", "--output=name"])?;
        Ok((names.lines().count() >= nodes.into()).then_some(()))
    })
}

pub fn count_agents(lab: &Lab, all: u16, ready: u16) -> Result<()> {
    let status = json!({"status": {"desiredNumberScheduled": all, "updatedNumberScheduled": all, "numberReady": ready}});
    let patch = [
        "patch",
        "--subresource=status",
        "--type=merge",
        "--patch",
        &status.to_string(),
    ];
    lab.kubernetes()
        .kubectl(&[&patch[..], &DAEMON_SET].concat())
        .map(drop)
}

fn stored(mut object: Value) -> Result<Value> {
    let metadata = object["metadata"]
        .as_object_mut()
        .context("there is nothing to copy")?;
    metadata.remove("resourceVersion");
    Ok(object)
}

/// From the second half of the range.
fn block_start(index: u32, prefix: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a88_0000 + (index << (32 - prefix)))
}

pub fn block(index: u32, node: &str, prefix: u32, pods: u32) -> String {
    let size = 1 << (32 - prefix);
    let range = block_start(index, prefix);
    let holder = |pod| {
        let attributes = json!({"namespace": "default", "node": node, "pod": format!("web-{index}-{pod}"), "timestamp": "2026-01-02 03:04:05.678901234 +0000 UTC"});
        json!({"handle_id": format!("k8s-pod-network.{index:032x}{pod:032x}"), "secondary": attributes})
    };
    let block = json!({
        "cidr": format!("{range}/{prefix}"),
        "affinity": format!("host:{node}"),
        "allocations": Vec::from_iter((0..size).map(|at| (at < pods).then_some(at))),
        "unallocated": Vec::from_iter(pods..size),
        "attributes": Vec::from_iter((0..pods).map(holder)),
    });
    format!("{BLOCKS}{range}-{prefix} {block}\n")
}
