//! The `calico` plugin.

use std::fs;

use anyhow::{Context, Result, anyhow, ensure};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Command, Request, link};
use crate::datastore::Datastore;
use crate::kubernetes::Api;
use crate::node::MTU_FILE;
use crate::resources::{WORKLOAD_ENDPOINT, cluster};

pub fn run(request: &Request) -> Result<Option<Value>> {
    if request.config["nodename_file_optional"] != true {
        let path = request.nodename_file();
        fs::metadata(path).map_err(|error| {
            anyhow!(
                "stat {path}: {error}: check that the calico/node container is running and has \
                 mounted /var/lib/calico/"
            )
        })?;
    }
    let store = request.store()?;
    let information = cluster::require(&store).context("error getting ClusterInformation")?;
    ensure!(
        cluster::is_ready(&information),
        "Calico is currently not ready to process requests"
    );
    let node = request.node_name()?;
    match request.command {
        Command::Add => add(&store, request, &node).map(Some),
        Command::Del => delete(&store, request, &node).map(|()| None),
    }
}

fn add(store: &Datastore, request: &Request, node: &str) -> Result<Value> {
    let labels = pod_labels(request)?;
    let addresses = request.call_ipam(Command::Add)?;
    ensure!(
        !addresses.is_empty(),
        "IPAM plugin returned missing IP config"
    );
    let host = link::host_name(&request.namespace, &request.pod);
    let spec = json!({
        "orchestrator": "k8s",
        "node": node,
        "containerID": request.container,
        "pod": request.pod,
        "endpoint": request.interface,
        "ipNetworks": addresses,
        "profiles": [format!("kns.{}", request.namespace)],
        "interfaceName": host,
    });
    let connected = link::create(request, &host, mtu(request), &addresses).and_then(|()| {
        if !store.is_etcd() {
            return annotate_pod(request, &addresses);
        }
        WORKLOAD_ENDPOINT.ensure(store, &endpoint_id(request, node), |endpoint| {
            endpoint.object["metadata"]["labels"] = labels.clone();
            *endpoint.spec() = spec.clone();
        })
    });
    if let Err(error) = connected {
        return request.call_ipam(Command::Del).and(Err(error));
    }
    let mut result = request.result(&addresses);
    result["interfaces"] = json!([{"name": host}]);
    Ok(result)
}

/// On Kubernetes the pod is the endpoint.
fn annotate_pod(request: &Request, addresses: &[IpNet]) -> Result<()> {
    let addresses = Vec::from_iter(addresses.iter().map(IpNet::to_string)).join(",");
    let annotations = json!({"cni.projectcalico.org/podIPs": addresses, "cni.projectcalico.org/containerID": request.container});
    let path = format!(
        "/api/v1/namespaces/{}/pods/{}/status",
        request.namespace, request.pod
    );
    let api = Api::from_kubeconfig(request.setting("/kubernetes/kubeconfig"))?;
    api.request(
        "PATCH",
        &path,
        &json!({"metadata": {"annotations": annotations}}),
        &[],
    )
    .map(drop)
}

fn delete(store: &Datastore, request: &Request, node: &str) -> Result<()> {
    store.transact(|| {
        if !store.is_etcd() {
            return Ok((Vec::new(), ()));
        }
        let endpoint = WORKLOAD_ENDPOINT.get(store, &endpoint_id(request, node))?;
        // It may belong to a newer sandbox of the same pod.
        let ours =
            endpoint.filter(|e| ["", &request.container].contains(&e.text("/spec/containerID")));
        Ok((ours.iter().map(|e| e.removal()).collect(), ()))
    })?;
    link::remove(request)?;
    request.call_ipam(Command::Del).map(drop)
}

/// Under Kubernetes policy these come from the API, so a bad kubeconfig or missing RBAC fails ADD.
fn pod_labels(request: &Request) -> Result<Value> {
    let mut labels = json!({
        "projectcalico.org/namespace": request.namespace,
        "projectcalico.org/orchestrator": "k8s",
    });
    if request.setting("/policy/type") == "k8s" {
        let api = Api::from_kubeconfig(request.setting("/kubernetes/kubeconfig"))?;
        let namespace = format!("/api/v1/namespaces/{}", request.namespace);
        api.get(&namespace)?;
        let pod = api.get(&format!("{namespace}/pods/{}", request.pod))?;
        for (name, value) in pod["metadata"]["labels"].as_object().into_iter().flatten() {
            labels[name] = value.clone();
        }
    }
    Ok(labels)
}

fn mtu(request: &Request) -> u64 {
    let from_felix = || fs::read_to_string(MTU_FILE).ok()?.trim().parse().ok();
    let configured = request.config["mtu"].as_u64().filter(|&mtu| mtu != 0);
    configured.or_else(from_felix).unwrap_or(1500)
}

/// Dashes join the parts of the name, so those inside a part are doubled.
fn endpoint_id(request: &Request, node: &str) -> String {
    let parts = [node, "k8s", &request.pod, &request.interface];
    let name = parts.map(|part| part.replace('-', "--")).join("-");
    format!("{}/{name}", request.namespace)
}
