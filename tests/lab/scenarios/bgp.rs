//! The layout of Charmed Kubernetes' guide to BGP with several subnets: a subnet for each rack,
//! whose nodes peer with the rack's router.
//!
//! No BGP is spoken in the lab. These steps show what Calico is told, and what that restarts.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::{APPLICATION, Config, Lab, MachineSpec, Workload};

use crate::support::silence::assert_silent;
use crate::support::workloads::{self, AGENT, PodHistory};
use crate::support::{calico, configure, converge, juju, steps};

const RACK_ROUTERS: &str = "
10.99.0.0/24:
- address: 10.99.0.1
  as-number: 64512
10.99.1.0/24:
- address: 10.99.1.1
  as-number: 64512
";

#[test]
fn racks_peer_with_their_routers() -> Result<()> {
    let config = Config {
        machines: vec![
            MachineSpec::control_plane(),
            MachineSpec::worker().on_subnet(1),
            MachineSpec::worker().on_subnet(2),
        ],
        ..Config::default()
    };
    let options = [("vxlan", "Never"), ("subnet-bgp-peers", RACK_ROUTERS)];
    let lab = Lab::start(config)?;
    lab.deploy()?;
    lab.juju().set_leader(&lab.unit(0)?)?;
    lab.juju().set_config(APPLICATION, &options)?;
    lab.wait_until("the router has a route to each node's block", || {
        Ok(teach_the_router(&lab)? == lab.machines().len())
    })?;
    converge(&lab)?;
    steps!(
        &lab,
        [
            each_node_has_its_racks_address_and_router,
            a_change_restarts_no_pod,
            a_respelled_value_writes_nothing,
            a_wrong_value_blocks_and_writes_nothing,
            passwords_come_from_a_juju_secret,
            calicoctl_accepts_what_the_charm_wrote,
        ]
    );
    Ok(())
}

/// Gives it the routes that BGP would, and returns how many. A unit's first proof claims its block.
fn teach_the_router(lab: &Lab) -> Result<usize> {
    let mut count = 0;
    for machine in lab.machines() {
        let claims = format!("/calico/ipam/v2/host/{}/ipv4/block/", machine.hostname());
        for key in lab.etcd().list(&claims)?.keys() {
            let block = key[claims.len()..].replace('-', "/");
            lab.route(block.parse()?, machine)?;
            count += 1;
        }
    }
    Ok(count)
}

fn each_node_has_its_racks_address_and_router(lab: &Lab) -> Result<()> {
    for machine in lab.machines() {
        let node = calico::spec(lab, "Node", machine.hostname())?;
        let address = format!("{}/24", machine.address());
        assert_eq!(node["bgp"]["ipv4Address"], address);
    }
    assert_eq!(
        sessions(lab)?,
        [
            json!(["juju-lab-0", "10.99.0.1", 64512]),
            json!(["juju-lab-1", "10.99.1.1", 64512]),
        ]
    );
    let shared = workloads::get(lab, AGENT)?.to_string();
    assert!(
        !shared.contains("10.99."),
        "a node's own fact is in {shared}"
    );
    lab.start_pod("far", 2)?.wait_for_address().map(drop)
}

fn a_change_restarts_no_pod(lab: &Lab) -> Result<()> {
    let by_hand = json!({"node": "juju-lab-1", "peerIP": "10.99.3.9", "asNumber": 65009});
    calico::create(lab, "BGPPeer", "by-hand", by_hand)?;
    let (pods, mark) = (PodHistory::read(lab)?, lab.kubernetes().audit_mark()?);
    configure(
        lab,
        &[
            ("global-as-number", "64600"),
            ("subnet-as-numbers", "{10.99.1.0/24: 64601}"),
            (
                "unit-as-numbers",
                &format!("{{{}: 64602}}", number(lab, 2)?),
            ),
            (
                "subnet-bgp-peers",
                "{10.99.0.0/24: [{address: 10.99.0.1, as-number: 65000}], \
                  10.99.2.0/24: [{address: 10.99.2.1, as-number: 65002}]}",
            ),
            ("bgp-service-cluster-ips", "10.152.183.0/24"),
            ("bgp-service-external-ips", "192.0.2.0/24 198.51.100.0/24"),
        ],
    )?;

    let global = calico::spec(lab, "BGPConfiguration", "default")?;
    assert_eq!(global["asNumber"], 64600);
    assert_eq!(global["serviceClusterIPs"][0]["cidr"], "10.152.183.0/24");
    let nodes = calico::specs(lab, "Node")?.into_values();
    let numbers: Value = nodes.map(|node| node["bgp"]["asNumber"].clone()).collect();
    assert_eq!(numbers, json!([null, 64601, 64602]));
    assert_eq!(
        sessions(lab)?,
        [
            json!(["juju-lab-0", "10.99.0.1", 65000]),
            json!(["juju-lab-1", "10.99.3.9", 65009]),
            json!(["juju-lab-2", "10.99.2.1", 65002]),
        ]
    );
    let writes = workloads::writes(&mark)?;
    assert!(writes.is_empty(), "{writes:#?}");
    assert_eq!(PodHistory::read(lab)?, pods);
    Ok(())
}

fn a_respelled_value_writes_nothing(lab: &Lab) -> Result<()> {
    let quoted_unit = format!("'{}': \"64602\"", number(lab, 2)?);
    let respelled = [
        ("vxlan", "never"),
        ("cidr", " 192.168.0.0/16 "),
        ("global-bgp-peers", ""),
        ("subnet-as-numbers", "10.99.1.0/24: 64601\r\n"),
        ("unit-as-numbers", &quoted_unit),
        (
            "subnet-bgp-peers",
            "10.99.2.0/24:\n- {as-number: 65002, address: 10.99.2.1}\n\
             10.99.0.0/24:\n- {as-number: '65000', address: '10.99.0.1'}\n",
        ),
        ("bgp-service-external-ips", "198.51.100.0/24,192.0.2.0/24"),
    ];
    assert_silent(lab, || configure(lab, &respelled))
}

fn a_wrong_value_blocks_and_writes_nothing(lab: &Lab) -> Result<()> {
    let options = [
        ("global-as-number", "64700"),
        ("global-bgp-peers", "[{peerIP: 10.99.0.1, asNumber: 65000}]"),
    ];
    assert_silent(lab, || {
        lab.juju().set_config(APPLICATION, &options)?;
        lab.juju().settle()?;
        juju::assert_all(lab, Workload::Blocked, &["global-bgp-peers"])?;
        configure(
            lab,
            &[("global-as-number", "64600"), ("global-bgp-peers", "")],
        )
    })
}

fn passwords_come_from_a_juju_secret(lab: &Lab) -> Result<()> {
    let (first, second) = ("first-password", "second-password");
    let pods = PodHistory::read(lab)?;
    let uri = lab.juju().add_secret("bgp", &[("default", first)])?;
    lab.juju().grant_secret(&uri, APPLICATION)?;
    configure(lab, &[("bgp-password-secret", &uri)])?;
    assert_eq!(password_as_the_agent_reads_it(lab)?, first);

    lab.juju().update_secret(&uri, &[("default", second)])?;
    lab.juju().settle()?;
    assert_eq!(password_as_the_agent_reads_it(lab)?, second);
    assert_eq!(PodHistory::read(lab)?, pods);
    juju::assert_never_shown(lab, "the first password", first)?;
    juju::assert_never_shown(lab, "the second password", second)
}

fn calicoctl_accepts_what_the_charm_wrote(lab: &Lab) -> Result<()> {
    let edge = "[{name: edge, cidr: 10.60.0.0/16, block-size: 28, node-selector: has(edge)}]";
    let label = "juju-application=kubernetes-control-plane";
    configure(
        lab,
        &[("extra-pools", edge), ("route-reflector-label", label)],
    )?;
    calico::pass_through_calicoctl(lab)?;
    assert_silent(lab, || juju::update_status(lab))
}

/// Follows the reference in a follower's peer, with the rights of the agent's service account.
fn password_as_the_agent_reads_it(lab: &Lab) -> Result<String> {
    let name = format!("{APPLICATION}-{}-10.99.2.1-65002", number(lab, 2)?);
    let peer = calico::spec(lab, "BGPPeer", &name)?;
    let text = |field| peer["password"]["secretKeyRef"][field].as_str();
    let (Some(secret), Some(key)) = (text("name"), text("key")) else {
        panic!("{name} has no password: {peer}");
    };
    let decoded = format!("--output=go-template={{{{index .data {key:?} | base64decode}}}}");
    let agent = "--as=system:serviceaccount:kube-system:calico-node";
    workloads::kubectl(lab, &["get", "secret", secret, agent, &decoded])
}

/// The node, address and AS number of each BGPPeer, sorted.
fn sessions(lab: &Lab) -> Result<Vec<Value>> {
    let session = |peer: Value| json!([peer["node"], peer["peerIP"], peer["asNumber"]]);
    let peers = calico::specs(lab, "BGPPeer")?.into_values();
    let mut sessions: Vec<_> = peers.map(session).collect();
    sessions.sort_by_key(Value::to_string);
    Ok(sessions)
}

/// The number of the unit on a machine.
fn number(lab: &Lab, machine: usize) -> Result<String> {
    Ok(lab.unit(machine)?.replace("calico/", ""))
}
