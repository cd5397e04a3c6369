//! `ipam-report`, and what `check-connectivity` decides before any pod runs. Its packets need the lab.

use calico_charm::flavor::Flavor;
use serde_json::{Value, json};

use crate::model::{Model, api};
use crate::operator::{deployed, deployed_as};

const BLOCK: &str = "/calico/ipam/v2/assignment/ipv4/block";

fn add_pod(model: &Model, name: &str, node: u32, address: &str, more: Value) {
    let pod = json!({
        "metadata": {"namespace": "kube-system"},
        "spec": {"nodeName": format!("node-{node}")},
        "status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]},
    });
    for part in [pod, more] {
        model.edit().api.merge(&format!("Pod/{name}"), &part);
    }
}

#[test]
fn the_report_tells_what_a_restored_datastore_has_wrong_and_nothing_else() {
    let model = deployed();
    let of = |pod: &str| json!({"secondary": {"namespace": "kube-system", "pod": pod}});
    let tunnel = json!({"secondary": {"node": "node-0", "type": "ipipTunnelAddress"}});
    let holders = [
        tunnel,
        of("fine"),
        of("gone"),
        of("ended"),
        of("moved"),
        of("starting"),
        json!({}),
        json!({}),
    ];
    let block = json!({"allocations": Vec::from_iter(0..holders.len()), "attributes": holders});
    model.edit().etcds[0].put(&format!("{BLOCK}/192.168.9.0-26"), block.to_string());
    model.edit().etcds[0].put(&format!("{BLOCK}/192.168.10.0-26"), "damaged");
    let pod =
        |name, address: &str, more| add_pod(&model, name, 1, &format!("192.168.{address}"), more);
    pod("fine", "9.1", json!({}));
    pod("twin", "9.1", json!({}));
    pod("on-the-tunnel", "9.0", json!({}));
    pod("ended", "9.3", json!({"status": {"phase": "Succeeded"}}));
    pod("moved", "9.20", json!({}));
    pod(
        "starting",
        "9.5",
        json!({"status": {"phase": "Pending", "podIP": null, "podIPs": null}}),
    );
    pod("ancient", "9.6", json!({}));
    pod(
        "leaving",
        "9.21",
        json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}),
    );
    pod("hosted", "9.22", json!({"spec": {"hostNetwork": true}}));
    pod("in-the-damaged-block", "10.1", json!({}));

    let mut result = Default::default();
    assert_eq!(
        model.writes_of(|| result = model.action(1, "ipam-report", json!({}))),
        []
    );
    assert_eq!(
        result.lines("leaked"),
        [
            "192.168.9.2 for kube-system/gone, which is gone or has ended",
            "192.168.9.3 for kube-system/ended, which is gone or has ended",
            "192.168.9.4 for kube-system/moved, which has another address",
            "192.168.9.7 for no pod",
        ]
    );
    assert_eq!(
        result.lines("unallocated"),
        [
            "192.168.9.1 kube-system/twin on node-1; it is allocated to kube-system/fine",
            "192.168.9.20 kube-system/moved on node-1",
        ]
    );
    assert_eq!(
        result.lines("duplicated"),
        [
            "192.168.9.0 kube-system/on-the-tunnel on node-1, Calico's ipipTunnelAddress",
            "192.168.9.1 kube-system/fine on node-1, kube-system/twin on node-1",
        ]
    );
    assert_eq!(
        result.lines("unchecked"),
        ["block 192.168.10.0/26 cannot be read"]
    );
    assert_eq!(
        result.lines("pools"),
        ["ipv4 192.168.0.0/16: 9 of 65536 addresses (0.0%), 2 of 1024 blocks"]
    );
}

#[test]
fn canals_report_judges_only_what_this_node_can_know() {
    let model = deployed_as(Flavor::Canal, 3, 0);
    let subnets = [0, 1].map(|unit| model.state().lease_of(unit).unwrap());
    let address = |unit: usize, host| subnets[unit].hosts().nth(host).unwrap().to_string();
    for host in [1, 2] {
        let path = format!("/var/lib/cni/networks/cdk-canal/{}", address(0, host));
        model.edit().machine(0).put(path, b"0f3a", 0o644);
    }
    add_pod(&model, "fine", 0, &address(0, 1), json!({}));
    add_pod(&model, "forgotten", 0, &address(0, 3), json!({}));
    add_pod(&model, "elsewhere", 1, &address(1, 1), json!({}));
    add_pod(&model, "stranded", 1, "172.31.0.9", json!({}));

    let result = model.action(0, "ipam-report", json!({}));
    assert_eq!(
        result.lines("leaked"),
        [format!("{} for no pod", address(0, 2))]
    );
    assert_eq!(
        result.lines("unallocated"),
        [
            format!("{} kube-system/forgotten on node-0", address(0, 3)),
            "172.31.0.9 kube-system/stranded on node-1".into(),
        ]
    );
    let own = format!("{}: 2 of 253 addresses", subnets[0]);
    assert!(result.lines("pools").contains(&own.as_str()));
}

#[test]
fn no_pod_is_made_for_a_node_that_is_unknown_or_down() {
    let model = deployed();
    model
        .edit()
        .api
        .merge("Node/node-1", &api::ready_condition("Unknown"));
    let failure = |nodes| {
        model
            .action(0, "check-connectivity", json!({"nodes": nodes}))
            .failure
    };
    let writes = model.writes_of(|| {
        assert_eq!(
            failure("node-0, nod-1").unwrap(),
            "No Linux node is named nod-1"
        );
        assert!(
            failure("node-1")
                .unwrap()
                .ends_with("node-1: its kubelet does not report")
        );
    });
    assert_eq!(writes, []);
}
