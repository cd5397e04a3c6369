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
pub const COPIES: [&str; 2] = ["172.16.0.0/16", "10.136.0.0/13"];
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
    let name = lab.machine(FOLLOWER).node_name();
    let here = format!("--field-selector=spec.nodeName={name}");
    let selector = "--selector=k8s-app=calico-node";
    let mut pod = get(lab, &["pods", DAEMON_SET[0], selector, &here])?["items"][0].take();
    pod["metadata"]["name"] = format!("calico-node-{name}").into();
    let agent = format!(
        "/registry/pods/kube-system/calico-node-{name} {}\n",
        stored(pod)?
    );
    add_nodes(lab, nodes, &agent)?;
    count_agents(lab, nodes, nodes)
}

fn get(lab: &Lab, args: &[&str]) -> Result<Value> {
    lab.kubernetes()
        .get(&[args, &["--show-managed-fields"]].concat())
}

/// Takes lines of a key, a space and a value. The API server reads JSON from etcd as well as it
/// reads its own encoding.
pub fn put(lab: &Lab, lines: &str) -> Result<()> {
    let mut probe = lab.machine(FOLLOWER).command(meter::PROBE);
    probe.arg("put").feed(lines.as_bytes()).map(drop)
}

/// Copies the follower's node until there are so many. `more` are further lines of its to copy.
pub fn add_nodes(lab: &Lab, nodes: u16, more: &str) -> Result<()> {
    let (machine, unit) = (lab.machine(FOLLOWER), lab.unit(FOLLOWER)?);
    let name = machine.node_name();
    let (report_key, calico_key) = (
        format!("/charm/calico/units/{unit}"),
        format!("{CALICO_NODES}/{name}"),
    );
    let (mut node, calico_node) = (
        stored(get(lab, &["node", name])?)?,
        lab.etcd().get_json(&calico_key)?,
    );
    // The policy controller must not land on a copy.
    node["spec"]["unschedulable"] = true.into();
    let [uid, tunnel] = [
        &node["metadata"]["uid"],
        &calico_node["spec"]["ipv4VXLANTunnelAddr"],
    ]
    .map(|value| json!(value.as_str().unwrap_or("none")).to_string());
    let originals = [
        (format!("/registry/minions/{name}"), node),
        (calico_key, calico_node),
        (report_key.clone(), lab.etcd().get_json(&report_key)?),
    ];
    let original =
        String::from_iter(originals.map(|(key, value)| format!("{key} {value}\n"))) + more;

    let (mut lines, taken) = (String::new(), lab.etcd().revisions(BLOCKS)?);
    for index in lab.etcd().revisions(CALICO_NODES)?.len() as u32..nodes.into() {
        let (node, extra) = (
            format!("node-{index}"),
            lab.juju().stand_in()?.add_extra(lab.application())?,
        );
        let address = Ipv4Addr::from_bits(0xac10_0000 + index).to_string();
        lines += &original
            .replace(name, &node)
            .replace(&uid, &format!("\"{}\"", uid_of(index, u32::MAX)))
            .replace(&tunnel, &format!("\"{}\"", address_of(index, 63)))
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
    put(lab, &lines)?;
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

fn address_of(index: u32, place: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(block_start(index, 26).to_bits() + place)
}

fn uid_of(index: u32, place: u32) -> String {
    format!("{place:08x}-0000-4000-8000-{index:012x}")
}

/// Gives each address in the copies' blocks its pod, handle and endpoint. Returns how many there are.
pub fn add_pods(lab: &Lab) -> Result<usize> {
    let mut lines = Vec::new();
    for text in lab.etcd().list(BLOCKS)?.values() {
        let block: Value = serde_json::from_str(text)?;
        let affinity = block["affinity"].as_str().unwrap_or_default();
        if let Some(index) = affinity.strip_prefix("host:node-") {
            let index = index.parse()?;
            lines.extend((0..PODS_ON_A_NODE).map(|place| pod(index, place)));
        }
    }
    put(lab, &lines.concat())?;
    Ok(lines.len())
}

fn pod(index: u32, place: u32) -> String {
    let (name, node) = (format!("web-{index}-{place}"), format!("node-{index}"));
    let (address, sandbox) = (
        address_of(index, place),
        format!("{index:032x}{place:032x}"),
    );
    let mut metadata = json!({
        "name": name, "namespace": "default", "labels": {"app": format!("web-{place}")},
        "uid": uid_of(index, place), "creationTimestamp": "2026-01-02T03:04:05Z",
    });
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": metadata,
        "spec": {"nodeName": node, "serviceAccountName": "default", "containers": [{"name": "web", "image": "web"}]},
        "status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]},
    });
    let endpoint_name = format!("node--{index}-k8s-web--{index}--{place}-eth0");
    metadata["name"] = endpoint_name.as_str().into();
    for (label, value) in [
        ("namespace", "default"),
        ("orchestrator", "k8s"),
        ("serviceaccount", "default"),
    ] {
        metadata["labels"][format!("projectcalico.org/{label}")] = value.into();
    }
    let endpoint = json!({
        "apiVersion": "projectcalico.org/v3", "kind": "WorkloadEndpoint", "metadata": metadata,
        "spec": {
            "orchestrator": "k8s", "node": node, "pod": name, "endpoint": "eth0", "containerID": sandbox,
            "serviceAccountName": "default", "interfaceName": format!("cali{index:06x}{place:05x}"),
            "ipNetworks": [format!("{address}/32")], "profiles": ["kns.default", "ksa.default.default"],
        },
    });
    let handle = json!({"block": {format!("{}/26", block_start(index, 26)): 1}, "deleted": false});
    format!(
        "/registry/pods/default/{name} {pod}\n\
         /calico/resources/v3/projectcalico.org/workloadendpoints/default/{endpoint_name} {endpoint}\n\
         /calico/ipam/v2/handle/k8s-pod-network.{sandbox} {handle}\n"
    )
}
