//! The cases that the option parser is tested with, from `juju config` to the datastore.

#[path = "../options/cases.rs"]
#[expect(
    dead_code,
    reason = "ignore-loose-rpf has no effect on the releases that run here"
)]
mod cases;

use calico_charm::juju::State::{Active, Blocked};
use cases::{Advertised, Case, Meaning, Node, Peer, Pool, Verdict};
use ipnet::IpNet;
use serde_json::{Value, from_value, json};

use crate::model::Model;
use crate::operator::{deployed, fresh};

fn read<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    from_value(value.clone()).unwrap()
}

/// A machine with both families for each of the case's nodes, or one if it has none.
fn deploy(case: &Case, meaning: &Meaning, datastore: &str) -> Model {
    let mut nodes: Vec<_> = meaning
        .nodes
        .iter()
        .map(|at| (at.unit, at.address))
        .collect();
    if nodes.is_empty() {
        nodes.push((0, [10, 0, 0, 10].into()));
    }
    let units: Vec<_> = nodes.iter().map(|(unit, _)| *unit).collect();
    let model = fresh(3, units[0], &units);
    for (unit, address) in nodes {
        let ipv6 = format!("fd00:1::1{unit}/64").parse().unwrap();
        model.edit().machine(unit).addresses = vec![IpNet::new(address, 24).unwrap(), ipv6];
    }
    // Some published cases advertise the range that the stand-in's machines and etcd are in.
    if case
        .options
        .get("bgp-service-cluster-ips")
        .is_some_and(|range| format!("{range:?}").contains("10.0.0.0/"))
    {
        let state = &mut *model.edit();
        state.machine(0).addresses[0] = "10.99.0.10/24".parse().unwrap();
        state.etcds[0].endpoints = vec!["https://10.98.0.1:2379".into()];
        let relation = state.juju.relation_with("etcd");
        state
            .juju
            .set_bag(relation, "etcd/0", &state.etcds[0].bag());
    }
    let mut options = json!(case.options);
    options["datastore"] = datastore.into();
    model.configure(options);
    model
}

fn pools(model: &Model) -> Vec<Pool> {
    let mode = |value: &Value| value.as_str().unwrap_or("Never").to_owned();
    let pool = |spec: Value| Pool {
        cidr: read(&spec["cidr"]),
        ipip: mode(&spec["ipipMode"]),
        vxlan: mode(&spec["vxlanMode"]),
        nat_outgoing: spec["natOutgoing"] == true,
    };
    model.specs("IPPool").into_values().map(pool).collect()
}

fn node(model: &Model, unit: u32, global: &Value) -> Node {
    let (bgp, name) = (model.node_bgp(unit), model.state().calico_name(unit));
    let peer = |spec: Value| Peer {
        address: read(&spec["peerIP"]),
        asn: read(&spec["asNumber"]),
    };
    let peers = model.specs("BGPPeer").into_values();
    Node {
        unit,
        address: read::<IpNet>(&bgp["ipv4Address"]).addr(),
        asn: read(bgp.get("asNumber").unwrap_or(&global["asNumber"])),
        peers: peers
            .filter(|spec| spec["node"] == name)
            .map(peer)
            .collect(),
        reflector_id: read(&bgp["routeReflectorClusterID"]),
    }
}

fn assert_means(model: &Model, meaning: &Meaning) {
    assert_eq!(pools(model), meaning.pools);
    let global = model.spec("BGPConfiguration", "default");
    assert_eq!(global["asNumber"], meaning.global_asn);
    assert_eq!(global["nodeToNodeMeshEnabled"], meaning.mesh);
    let ranges = |field: &str| {
        let entries = global[field].as_array().into_iter().flatten();
        entries.map(|at| read(&at["cidr"])).collect()
    };
    let advertised = Advertised {
        cluster: ranges("serviceClusterIPs"),
        external: ranges("serviceExternalIPs"),
        loadbalancer: ranges("serviceLoadBalancerIPs"),
    };
    assert_eq!(advertised, meaning.advertise);
    for expected in &meaning.nodes {
        assert_eq!(node(model, expected.unit, &global), *expected);
    }

    let unit = model.live_units()[0];
    let agent = model.state().agent_on(unit).unwrap().clone();
    assert_eq!(
        agent.var("FELIX_VXLANMTU"),
        meaning.pod_mtu.unwrap_or(0).to_string()
    );
    assert!(
        agent
            .image()
            .ends_with(meaning.release.as_deref().unwrap_or("v3.29.3"))
    );
    let published = model.published(unit, "cidr").unwrap();
    let first: IpNet = published.split(',').next().unwrap().parse().unwrap();
    assert_eq!(first.addr().is_ipv6(), meaning.preferred_family == Some(6));
    if meaning.pools.iter().any(|pool| pool.vxlan != "Never") {
        let felix = model.spec("FelixConfiguration", "default");
        assert_eq!(
            felix["featureDetectOverride"].is_null(),
            meaning.leave_checksum_offload_alone
        );
    }
}

#[test]
fn accepted_options_are_deployed_as_they_were_meant() {
    assert_all_are_deployed_on("etcd");
}

#[test]
fn they_mean_the_same_on_the_kubernetes_datastore() {
    assert_all_are_deployed_on("kubernetes");
}

fn assert_all_are_deployed_on(datastore: &str) {
    for case in cases::all()
        .iter()
        .filter(|at| at.verdict != Verdict::Reject)
    {
        println!("case {}", case.id);
        let meaning = case.meaning.as_ref().unwrap();
        let model = deploy(case, meaning, datastore);
        assert_means(&model, meaning);
        model.assert_settled();
        // With no pool at all the cluster cannot be active.
        if !meaning.pools.is_empty() {
            let unit = model.live_units()[0];
            match &case.message {
                Some(warning) => model.assert_status(unit, Active, &[&warning.option]),
                None => {
                    model.assert_status(unit, Active, &[]);
                    // A case may name more units than it lists nodes, and only those are deployed.
                    let message = model.status(unit).message;
                    assert!(
                        message == "Ready" || message.contains("no unit matches"),
                        "{message}"
                    );
                }
            }
        }
    }
}

#[test]
fn refused_options_block_and_change_nothing() {
    for case in cases::all()
        .iter()
        .filter(|at| at.verdict == Verdict::Reject)
    {
        println!("case {}", case.id);
        let model = deployed();
        assert_eq!(model.writes_of(|| model.configure(json!(case.options))), []);
        let message = case.message.as_ref().unwrap();
        let words = message.says.iter().chain([&message.option]);
        model.assert_all(Blocked, &words.map(String::as_str).collect::<Vec<_>>());
    }
}
