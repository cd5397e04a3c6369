//! Pods' workload endpoints. On etcd only the CNI plugin writes one, when its pod starts, and a pod
//! without one is cut off.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::Values;
use super::addresses::Addresses;
use crate::calico::Release;
use crate::calico::key::{ACCOUNT_PROFILE, ENDPOINTS, NAMESPACE_PROFILE, resource_key};
use crate::kubernetes::views::Pod;

const SOURCE_PREFIXES: &str = "cni.projectcalico.org/allowedSourcePrefixes";

/// The endpoints of these pods, each given with the name of its Calico node. A pod that shows no
/// address yet has those that are allocated to it.
pub fn endpoints<'a>(
    pods: impl IntoIterator<Item = (&'a Pod, &'a str)>,
    allocated: &Addresses,
    release: Release,
) -> Values {
    let mut held = BTreeMap::<_, Vec<_>>::new();
    for (address, owner) in allocated.owners() {
        held.entry(owner.pod()).or_default().push(address);
    }
    let endpoint = |(pod, node): (&Pod, &str)| {
        let (namespace, name) = (&*pod.metadata.namespace, &*pod.metadata.name);
        let addresses = match pod.lacks_sandbox() {
            true => held.get(&Some((namespace, name)))?.clone(),
            false => pod.addresses().collect(),
        };
        // The plugin's handle is `NETWORK.ID`. With the id, a late call for an earlier sandbox spares this one.
        let owner = allocated
            .owner(*addresses.first()?)
            .filter(|owner| owner.pod() == Some((namespace, name)));
        let handle = owner.and_then(|owner| owner.handle()?.rsplit_once('.'));
        let sandbox = handle
            .map(|(_, id)| id)
            .filter(|id| id.len() == 64 && *id != name);
        Some(endpoint(pod, node, &addresses, sandbox, release))
    };
    pods.into_iter().filter_map(endpoint).collect()
}

fn endpoint(
    pod: &Pod,
    node: &str,
    addresses: &[IpAddr],
    sandbox: Option<&str>,
    release: Release,
) -> (String, Vec<u8>) {
    let (metadata, account) = (&pod.metadata, pod.service_account());
    let namespace = &*metadata.namespace;
    let name = [node, "k8s", &metadata.name, "eth0"]
        .map(|part| part.replace('-', "--"))
        .join("-");

    let mut labels = metadata.labels.clone();
    let own = [
        ("namespace", namespace),
        ("orchestrator", "k8s"),
        ("serviceaccount", account),
    ];
    // A label's value has at most 63 characters.
    let own = own
        .into_iter()
        .filter(|(_, value)| (1..63).contains(&value.len()));
    labels.extend(own.map(|(name, value)| (format!("projectcalico.org/{name}"), value.into())));
    let mut profiles = vec![format!("{NAMESPACE_PROFILE}{namespace}")];
    profiles
        .extend((!account.is_empty()).then(|| format!("{ACCOUNT_PROFILE}{namespace}.{account}")));
    // Early releases refuse a port with no name.
    let ports = pod
        .ports()
        .filter(|port| !port.name.is_empty() || (port.host_port != 0 && release.has_daemon_set()));
    let ports = ports.map(|port| {
        json!({
            "name": port.name, "protocol": port.protocol.as_deref().unwrap_or("TCP"),
            "port": port.container_port, "hostPort": port.host_port, "hostIP": port.host_ip,
        })
    });
    let prefixes = metadata.annotations.get(SOURCE_PREFIXES);
    let prefixes = prefixes.and_then(|text| serde_json::from_str::<Vec<IpNet>>(text).ok());

    let resource = json!({
        "kind": "WorkloadEndpoint",
        "apiVersion": "projectcalico.org/v3",
        "metadata": {
            "name": name, "namespace": namespace, "labels": labels,
            "uid": metadata.uid, "creationTimestamp": metadata.creation_timestamp,
        },
        "spec": {
            "orchestrator": "k8s", "node": node, "pod": metadata.name, "endpoint": "eth0",
            "containerID": sandbox, "serviceAccountName": account, "interfaceName": pod.host_interface(),
            "ipNetworks": Vec::from_iter(addresses.iter().copied().map(IpNet::from)),
            "profiles": profiles, "ports": Value::from_iter(ports), "allowSpoofedSourcePrefixes": prefixes,
        },
    });
    (
        resource_key(ENDPOINTS, Some(namespace), &name),
        resource.to_string().into(),
    )
}
