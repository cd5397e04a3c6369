//! One `juju refresh` from an earlier charm ends in a working cluster, with no pod disturbed.

use std::collections::BTreeMap;

use anyhow::Result;
use juju_standin::Refresh;
use serde_json::{Value, json};
use xtask::lab::{
    APPLICATION, CALICO_RELEASE, Config, IMAGE_REGISTRY, Lab, MachineSpec, Version, Workload,
};

use crate::earlier::{self, Generation, reactive};
use crate::support::bystander::Bystander;
use crate::support::workloads::{self, AGENT, CONTROLLER};
use crate::support::{CONTROL_PLANE, WORKER, agents, calico, converge, juju};

/// Calico goes no further than this in one step from a release before v3.15.
const STEPPING_STONE: &str = "v3.27.4";
const OLD_SERVICE: &str = "/lib/systemd/system/calico-node.service";
const ROUTER: &str = "10.99.0.250";
const OPERATORS_LABEL: &str = "example.com/team";

#[test]
fn of_a_migration_left_locked_by_a_leader_with_no_kubelet() -> Result<()> {
    from_an_unfinished_migration(CONTROL_PLANE)
}

#[test]
fn of_a_migration_left_locked_with_the_leader_now_on_a_worker() -> Result<()> {
    from_an_unfinished_migration(WORKER)
}

#[test]
fn of_the_reactive_charm_led_from_a_control_plane() -> Result<()> {
    with_a_lagging_unit(Generation::Reactive, CONTROL_PLANE)
}

#[test]
fn of_the_reactive_charm_led_from_a_worker() -> Result<()> {
    with_a_lagging_unit(Generation::Reactive, WORKER)
}

#[test]
fn of_the_ops_charm_led_from_a_control_plane() -> Result<()> {
    with_a_lagging_unit(Generation::Ops, CONTROL_PLANE)
}

#[test]
fn of_the_ops_charm_led_from_a_worker() -> Result<()> {
    with_a_lagging_unit(Generation::Ops, WORKER)
}

#[test]
fn waits_for_options_that_match_and_can_keep_the_old_release() -> Result<()> {
    let (lab, release) = (
        &Lab::start(Config::default())?,
        Generation::Reactive.release(),
    );
    earlier::deploy(lab, Generation::Reactive, WORKER, &[("ipip", "Always")])?;
    let bystander = Bystander::start(lab, WORKER)?;
    let (before, old_agents) = (network(lab)?, agents::all(lab)?);

    let charm = xtask::packed_charm()?;
    lab.juju()
        .refresh(APPLICATION, charm, &Refresh::default())?;
    let options = [("release", release), ("ipip", "Never")];
    lab.juju().set_config(APPLICATION, &options)?;
    lab.wait_until_all(Workload::Blocked)?;
    juju::assert_all(lab, Workload::Blocked, &["ipipMode"])?;
    assert_eq!(agents::all(lab)?, old_agents);

    lab.juju().set_config(APPLICATION, &[("ipip", "Always")])?;
    lab.wait_until("both agents are replaced", || {
        Ok(agents::disturbed_since(lab, &old_agents)?.len() == old_agents.len())
    })?;
    agents::wait_for(lab, release)?;
    for machine in lab.machines() {
        assert!(!machine.has_file(OLD_SERVICE)?);
        machine.exec("systemctl is-active calico-node")?;
    }
    assert_eq!(network(lab)?, before);
    juju::assert_no_hook_failed(lab);
    bystander.assert_undisturbed(lab)
}

fn from_an_unfinished_migration(leader: usize) -> Result<()> {
    let lab = &Lab::start(Config {
        juju: Version::V2_9,
        machines: vec![
            MachineSpec::control_plane().without_kubelet(),
            MachineSpec::worker(),
        ],
        ..Config::default()
    })?;
    earlier::deploy(lab, Generation::Migrated, leader, &[])?;
    let bystander = Bystander::start(lab, WORKER)?;
    let network = network(lab)?;

    reactive::leave_migration_unfinished(lab)?;
    let stranded = lab.start_pod("stranded", WORKER)?;
    let reason = stranded.wait_for_network_error()?;
    assert!(reason.contains("not ready"), "{reason}");

    // The lock goes without waiting for the other unit.
    let old_agents = agents::all(lab)?;
    let lagging = refresh_all_but(lab, other_than(leader))?;
    lab.wait_until("the datastore is unlocked", || {
        Ok(lab.etcd().datastore_ready()? == Some(true))
    })?;
    stranded.wait_for_address()?;

    lab.juju().release_refresh(&lagging)?;
    lab.wait_until("the leader says that an image cannot be had", || {
        let status = lab.juju().status(&lab.unit(leader)?)?;
        Ok(status.state == Workload::Blocked && status.message.contains(STEPPING_STONE))
    })?;
    assert_eq!(agents::all(lab)?, old_agents);

    lab.load_calico(IMAGE_REGISTRY, STEPPING_STONE)?;
    for release in [STEPPING_STONE, CALICO_RELEASE] {
        let name = format!("{IMAGE_REGISTRY}/calico/node:{release}");
        lab.load_host_image(&name, &lab.calico().node_image(release)?)?;
    }
    lab.wait_until("the first step has finished", || {
        let record = lab.etcd().get_json(agents::ROLLOUT_RECORD)?;
        Ok(record["finished"]["release"] == STEPPING_STONE)
    })?;
    assert_taken_over(lab, &network, &bystander)?;
    assert!(!juju::leader_data(lab)?.contains_key(reactive::COMPLETION_NEEDED));
    Ok(())
}

fn with_a_lagging_unit(generation: Generation, leader: usize) -> Result<()> {
    let lab = &Lab::start(Config::default())?;
    let peers = json!([{"address": ROUTER, "as-number": 65010}]).to_string();
    let options = [("ipip", "Always"), ("global-bgp-peers", &peers)];
    earlier::deploy(lab, generation, leader, &options)?;
    let bystander = Bystander::start(lab, WORKER)?;
    let label = format!("{OPERATORS_LABEL}=network");
    workloads::kubectl(lab, &["label", CONTROLLER, &label])?;
    let network = network(lab)?;

    let lagging = nothing_shared_changes_while_a_unit_lags(lab, other_than(leader))?;
    lab.juju().release_refresh(&lagging)?;
    assert_taken_over(lab, &network, &bystander)?;
    let peers = calico::specs(lab, "BGPPeer")?;
    for machine in lab.machines() {
        let applies = |peer: &&Value| peer["node"].is_null() || peer["node"] == machine.hostname();
        let routers = peers.values().filter(applies).map(|peer| &peer["peerIP"]);
        assert_eq!(Vec::from_iter(routers), [ROUTER], "{peers:?}");
    }
    adopted_workloads_equal_fresh_ones(lab)
}

/// Returns the unit that lags.
fn nothing_shared_changes_while_a_unit_lags(lab: &Lab, machine: usize) -> Result<String> {
    let mark = lab.kubernetes().audit_mark()?;
    let (resources, running) = (shared_resources(lab)?, agents::all(lab)?);

    let lagging = refresh_all_but(lab, machine)?;
    lab.wait_until("the leader names the unit that lags", || {
        Ok(juju::leader_message(lab)?.contains(&lagging))
    })?;
    juju::update_status(lab)?;

    let mut writes = workloads::writes(&mark)?;
    writes.retain(|write| write.object.resource != "nodes");
    assert!(writes.is_empty(), "written to Kubernetes: {writes:#?}");
    assert_eq!(shared_resources(lab)?, resources);
    assert_eq!(agents::all(lab)?, running);
    Ok(lagging)
}

fn assert_taken_over(lab: &Lab, before: &Value, bystander: &Bystander) -> Result<()> {
    agents::wait_for(lab, CALICO_RELEASE)?;
    assert_eq!(&network(lab)?, before);
    bystander.assert_undisturbed(lab)?;
    for machine in lab.machines() {
        assert!(!machine.has_file(OLD_SERVICE)?);
        let containers = machine.exec("ctr containers list --quiet")?;
        assert_eq!(containers.is_empty(), machine.has_kubelet(), "{containers}");
    }
    // An agent that starts beside the old one finds the BGP port taken, and exits.
    let counts = "--output=jsonpath={.items[*].status.containerStatuses[*].restartCount}";
    let counts = workloads::kubectl(lab, &["get", "pods", "-l", "k8s-app=calico-node", counts])?;
    assert!(counts.split(' ').all(|count| count == "0"), "{counts}");
    juju::assert_no_hook_failed(lab);
    Ok(())
}

fn adopted_workloads_equal_fresh_ones(lab: &Lab) -> Result<()> {
    let (agent, mut controller) = (declared(lab, AGENT)?, declared(lab, CONTROLLER)?);
    let labels = controller["labels"].as_object_mut();
    let operators = labels.and_then(|labels| labels.remove(OPERATORS_LABEL));
    assert_eq!(operators, Some("network".into()));

    workloads::kubectl(lab, &["delete", AGENT, CONTROLLER])?;
    juju::update_status(lab)?;
    converge(lab)?;
    assert_eq!(agent, declared(lab, AGENT)?);
    assert_eq!(controller, declared(lab, CONTROLLER)?);
    Ok(())
}

/// All of a workload but what Kubernetes counts or stamps.
fn declared(lab: &Lab, workload: &str) -> Result<Value> {
    let mut object = workloads::get(lab, workload)?;
    let mut annotations = object["metadata"]["annotations"].take();
    if let Some(annotations) = annotations.as_object_mut() {
        annotations.remove("deployment.kubernetes.io/revision");
        annotations.remove("deprecated.daemonset.template.generation");
    }
    Ok(json!({
        "labels": object["metadata"]["labels"],
        "annotations": annotations,
        "spec": object["spec"],
    }))
}

/// What running pods depend on.
fn network(lab: &Lab) -> Result<Value> {
    let mut network = json!({});
    for (name, pool) in calico::specs(lab, "IPPool")? {
        network["pools"][name] = json!([pool["cidr"], pool["ipipMode"], pool["natOutgoing"]]);
    }
    for (name, node) in calico::specs(lab, "Node")? {
        let address = node["bgp"]["ipv4Address"].as_str().unwrap_or_default();
        network["nodes"][name] = address.split('/').next().into();
    }
    let file = "/etc/cni/net.d/10-calico.conflist";
    let cni: Value = serde_json::from_str(&lab.machine(WORKER).read_file(file)?)?;
    network["name"] = cni["name"].clone();
    Ok(network)
}

/// The revision of each resource that is not one machine's own.
fn shared_resources(lab: &Lab) -> Result<BTreeMap<String, u64>> {
    let mut revisions = lab.etcd().revisions("/calico/resources")?;
    revisions.retain(|key, _| !key.contains("/nodes/"));
    Ok(revisions)
}

/// Returns the unit that is held back.
fn refresh_all_but(lab: &Lab, machine: usize) -> Result<String> {
    let unit = lab.unit(machine)?;
    let refresh = Refresh {
        held_units: vec![unit.clone()],
        ..Refresh::default()
    };
    let charm = xtask::packed_charm()?;
    lab.juju().refresh(APPLICATION, charm, &refresh)?;
    Ok(unit)
}

fn other_than(machine: usize) -> usize {
    CONTROL_PLANE + WORKER - machine
}
