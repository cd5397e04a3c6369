//! What `calico-upgrade` and the agent's start-up do to the lock and to the data.

use serde_json::{Value, json};

use crate::cluster::{AGENT_IMAGE, Cluster, FOLDER, credential_files};
use crate::model::calico::key;
use crate::model::migration::{V2_READY, V2_VERSION};
use crate::model::services::CTR;

const RANGE: &str = "192.168.0.0/16";

fn etcd_variables(cluster: &dyn Cluster, prefix: &str) -> Vec<(String, String)> {
    let [ca, certificate, key] = credential_files().map(|(path, _)| path);
    let variables = [
        ("ENDPOINTS", cluster.etcd_endpoint()),
        ("CA_CERT_FILE", ca),
        ("CERT_FILE", certificate),
        ("KEY_FILE", key),
    ];
    variables
        .map(|(name, value)| (format!("{prefix}ETCD_{name}"), value))
        .into()
}

fn run(cluster: &dyn Cluster, line: &str) -> Result<String, String> {
    let env = ["", "APIV1_"].map(|prefix| etcd_variables(cluster, prefix));
    let line = format!("{FOLDER}/{line}");
    cluster.run(&Vec::from_iter(line.split(' ')), &env.concat())
}

fn clear(cluster: &dyn Cluster) {
    assert!(cluster.purge("/calico/", "/absent", 0));
}

fn store(cluster: &dyn Cluster, kind: &str, name: &str, spec: Value) {
    let metadata = json!({
        "name": name,
        "uid": "00000000-0000-4000-8000-000000000000",
        "creationTimestamp": "2026-01-02T03:04:05Z",
    });
    let resource = json!({"kind": kind, "apiVersion": "projectcalico.org/v3", "metadata": metadata, "spec": spec});
    cluster.put(&key(kind, name), &resource.to_string());
}

fn information(cluster: &dyn Cluster) -> Value {
    cluster.json(&key("ClusterInformation", "default"))["spec"].clone()
}

fn lock(cluster: &dyn Cluster, version: &str) {
    let spec = json!({"calicoVersion": version, "datastoreReady": false});
    store(cluster, "ClusterInformation", "default", spec);
}

pub fn calico_upgrade_locks_at_start_and_unlocks_at_complete(cluster: &dyn Cluster) {
    const DRY_RUN: &str = "calico-upgrade dry-run --output-dir=/tmp/reports";
    const START: &str = "calico-upgrade start --no-prompts --output-dir=/tmp/reports";
    // Calico 2's flag, and Calico 3's.
    let flags = || {
        let old = cluster.etcd().read_v2(V2_READY).unwrap().unwrap();
        (
            old[V2_READY] == "true",
            information(cluster)["datastoreReady"].as_bool(),
        )
    };
    clear(cluster);
    let pool = json!({"cidr": RANGE, "masquerade": true, "ipam": true});
    cluster.put_v2("/calico/v1/ipam/v4/pool/192.168.0.0-16", &pool.to_string());
    cluster.put_v2(V2_READY, "true");
    cluster.put_v2(V2_VERSION, "v2.6.4");
    run(cluster, DRY_RUN).expect_err("that release is too old");
    cluster.put_v2(V2_VERSION, "v2.6.12");
    cluster.put("/calico/stray", "{}");
    run(cluster, START).expect_err("any key under /calico/ stops it");
    clear(cluster);
    run(cluster, DRY_RUN).unwrap();
    run(cluster, &START.replace(" --no-prompts", "")).expect_err("nobody said yes");
    assert_eq!(
        (flags(), cluster.entries("/calico/")),
        ((true, None), vec![])
    );

    run(cluster, START).unwrap();
    assert_eq!(flags(), (false, Some(false)));
    assert_eq!(information(cluster)["calicoVersion"], "v2.6.12");
    let pool = &cluster.json(&key("IPPool", "192-168-0-0-16"))["spec"];
    assert!(
        pool["cidr"] == RANGE && pool["natOutgoing"] == true,
        "{pool}"
    );

    run(cluster, "calico-upgrade complete --no-prompts").unwrap();
    assert_eq!(flags(), (false, Some(true)));

    clear(cluster);
    run(cluster, START).expect_err("Calico 2 is paused already");
    lock(cluster, "v2.6.12");
    run(cluster, "calico-upgrade abort --no-prompts").unwrap();
    assert_eq!(flags(), (true, Some(false)), "abort leaves Calico 3's data");
}

/// The charm counts the flag's writes to tell a later lock from the one that it set about lifting.
pub fn complete_lifts_any_lock_and_always_writes(cluster: &dyn Cluster) {
    clear(cluster);
    lock(cluster, "v3.29.3");
    for writes in [2, 3] {
        run(cluster, "calico-upgrade complete --no-prompts").unwrap();
        assert_eq!(information(cluster)["datastoreReady"], true);
        let flag = cluster.entry(&key("ClusterInformation", "default"));
        assert_eq!(flag.unwrap().version, writes);
    }
}

/// Runs the agent as the charm's service does, until it has started up.
fn start_agent_once(cluster: &dyn Cluster, backend: &str) {
    let mut env = etcd_variables(cluster, "");
    let others = [
        ("NODENAME", &*cluster.node()),
        ("CALICO_NETWORKING_BACKEND", backend),
        ("CALICO_MANAGE_CNI", "false"),
        ("NO_DEFAULT_POOLS", "true"),
        ("FELIX_USAGEREPORTINGENABLED", "false"),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()));
    env.extend(others);
    let mut line = format!("{CTR} run --detach --null-io --privileged --net-host");
    for (name, value) in env {
        line += &format!(" --env={name}={value}");
    }
    for folder in [
        FOLDER,
        "/var/lib/calico",
        "/var/log/calico",
        "/var/run/calico",
    ] {
        line += &format!(" --mount=type=bind,src={folder},dst={folder},options=rbind:rw");
    }
    let run = |line: String| cluster.run(&Vec::from_iter(line.split(' ')), &[]).unwrap();
    run(format!("{line} {AGENT_IMAGE} calico-node"));
    let last_write = key("FelixConfiguration", &format!("node.{}", cluster.node()));
    cluster.wait_until("the agent has started up", &|| {
        cluster.entry(&last_write).is_some()
    });
    run(format!("{CTR} tasks delete --force calico-node"));
    run(format!("{CTR} containers delete calico-node"));
}

pub fn the_first_agent_makes_the_datastore_ready(cluster: &dyn Cluster) {
    clear(cluster);
    start_agent_once(cluster, "none");
    assert_eq!(information(cluster)["datastoreReady"], true);
    assert_eq!(information(cluster)["calicoVersion"], "v3.29.3");
    assert_eq!(cluster.entries(&key("IPPool", "")), []);
}

/// The charm knows that an agent has started on migrated data by the version that it writes.
pub fn an_agent_leaves_a_lock_and_its_nodes_address(cluster: &dyn Cluster) {
    clear(cluster);
    lock(cluster, "v2.6.12");
    let bgp = json!({"ipv4Address": cluster.address(), "asNumber": 64601});
    store(cluster, "Node", &cluster.node(), json!({"bgp": bgp}));
    start_agent_once(cluster, "bird");
    assert_eq!(information(cluster)["datastoreReady"], false);
    assert_eq!(information(cluster)["calicoVersion"], "v3.29.3");
    assert_eq!(
        cluster.json(&key("Node", &cluster.node()))["spec"]["bgp"],
        bgp
    );
}
