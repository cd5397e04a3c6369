//! One `juju refresh` from an earlier charm to the ordinary archive ends in a working cluster, with no
//! pod disturbed. `manual` has the archive for a takeover, and the leader on a control plane.

use std::collections::BTreeMap;

use anyhow::Result;
use juju_standin::Refresh;
use serde_json::{Value, json};
use xtask::lab::{
    APPLICATION, CALICO_RELEASE, Charm, Config, FLANNEL_RELEASE, IMAGE_REGISTRY, JujuChoice, Lab,
    MachineSpec, Version, Workload,
};

use crate::earlier::{self, Generation, reactive};
use crate::support::agents::Agent;
use crate::support::bystander::Bystander;
use crate::support::workloads::{self, AGENT, CONTROLLER};
use crate::support::{CONTROL_PLANE, WORKER, agents, calico, converge, flannel, juju};

/// Calico goes no further than this in one step from a release before v3.15.
const STEPPING_STONE: &str = "v3.27.4";
const OLD_SERVICE: &str = "/lib/systemd/system/calico-node.service";
const ROUTER: &str = "10.99.0.250";
const OPERATORS_LABEL: &str = "example.com/team";

#[test]
fn of_a_migration_left_locked_by_a_leader_with_no_kubelet() -> Result<()> {
    from_an_unfinished_migration(Charm::Calico, CONTROL_PLANE)
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn of_a_migration_left_locked_with_the_leader_now_on_a_worker() -> Result<()> {
    from_an_unfinished_migration(Charm::Calico, WORKER)
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn of_canals_migration_left_locked_by_a_leader_with_no_kubelet() -> Result<()> {
    from_an_unfinished_migration(Charm::Canal, CONTROL_PLANE)
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn of_canals_migration_left_locked_with_the_leader_now_on_a_worker() -> Result<()> {
    from_an_unfinished_migration(Charm::Canal, WORKER)
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn of_the_reactive_calico_led_from_a_worker() -> Result<()> {
    with_a_lagging_unit(Charm::Calico, Generation::Reactive, WORKER)
}

#[test]
fn of_the_reactive_canal_led_from_a_worker() -> Result<()> {
    with_a_lagging_unit(Charm::Canal, Generation::Reactive, WORKER)
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn of_the_ops_charm_led_from_a_worker() -> Result<()> {
    with_a_lagging_unit(Charm::Calico, Generation::Ops, WORKER)
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn waits_for_options_that_match_and_can_keep_the_old_release() -> Result<()> {
    let (lab, release) = (
        &Lab::start(Config::default())?,
        Generation::Reactive.release(Charm::Calico),
    );
    earlier::deploy(lab, Generation::Reactive, WORKER, &[("ipip", "Always")])?;
    let bystander = Bystander::start(lab, WORKER)?;
    let (before, old_agents) = (network(lab)?, agents::all(lab)?);

    earlier::refresh(lab, Generation::Reactive, Refresh::default())?;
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

fn from_an_unfinished_migration(charm: Charm, leader: usize) -> Result<()> {
    let lab = &Lab::start(Config {
        juju: JujuChoice::Version(Version::V2_9),
        machines: vec![
            MachineSpec::control_plane().without_kubelet(),
            MachineSpec::worker(),
        ],
        ..Config::for_charm(charm)
    })?;
    earlier::deploy(lab, Generation::Migrated, leader, &[])?;
    let bystander = Bystander::start(lab, WORKER)?;
    let network = network(lab)?;

    reactive::leave_migration_unfinished(lab)?;
    // As any object that was made before Kubernetes 1.18.
    let no_managers = r#"--patch={"metadata": {"managedFields": [{}]}}"#;
    workloads::kubectl(lab, &["patch", CONTROLLER, "--type=merge", no_managers])?;
    let stranded = lab.start_pod("stranded", WORKER)?;
    let reason = stranded.wait_for_network_error()?;
    assert!(reason.contains("not ready"), "{reason}");

    // The lock goes without waiting for the other unit.
    let old_agents = agents::all(lab)?;
    let lagging = lab.unit(other_than(leader))?;
    refresh_all_but(lab, Generation::Migrated, &lagging)?;
    lab.wait_until("the datastore is unlocked", || {
        Ok(lab.etcd().datastore_ready()? == Some(true))
    })?;
    stranded.wait_for_address()?;

    lab.juju().release_refresh(&lagging)?;
    match charm {
        Charm::Calico => the_next_release_waits_for_its_image(lab, leader, &old_agents)?,
        Charm::Canal => the_leases_move_with_a_new_flannel(lab, other_than(leader), &bystander)?,
    }
    assert_taken_over(lab, &network, &bystander)?;
    assert!(!juju::leader_data(lab)?.contains_key(reactive::COMPLETION_NEEDED));
    Ok(())
}

fn the_next_release_waits_for_its_image(
    lab: &Lab,
    leader: usize,
    old_agents: &[Vec<Agent>],
) -> Result<()> {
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
    })
}

/// The refresh left the old `flannel` resource attached, so the leases are still in the v2 keyspace.
fn the_leases_move_with_a_new_flannel(lab: &Lab, late: usize, bystander: &Bystander) -> Result<()> {
    let subnets = flannel::subnets(lab)?;
    wait_for_own_services(lab)?;
    agents::wait_for(lab, lab.charm().default_release())?;
    assert!(flannel::leases(lab)?.is_empty());

    // For a time the two keyspaces are both in use.
    let (unit, machine) = (lab.unit(late)?, lab.machine(late));
    lab.juju().pause_agent(&unit)?;
    lab.attach(&lab.flannel_resource(FLANNEL_RELEASE)?)?;
    lab.wait_until("the first new flanneld has a lease", || {
        Ok(flannel::leases(lab)?.len() == 1)
    })?;
    assert_eq!(flannel::release(machine)?, earlier::flannel::OLD_RELEASE);
    bystander.assert_reachable(lab)?;

    // A reboot would take it too. Only a lease can then give the machine its subnet.
    machine.exec(&format!("rm {}", flannel::SUBNET_FILE))?;
    lab.juju().resume_agent(&unit)?;
    lab.wait_until("every machine has its subnet from a new flanneld", || {
        flannel::are_held(lab, &subnets)
    })
}

fn with_a_lagging_unit(charm: Charm, generation: Generation, leader: usize) -> Result<()> {
    let lab = &Lab::start(Config::for_charm(charm))?;
    let peers = json!([{"address": ROUTER, "as-number": 65010}]).to_string();
    let (options, routers) = match charm {
        Charm::Calico => (
            vec![("ipip", "Always"), ("global-bgp-peers", &peers)],
            vec![ROUTER],
        ),
        Charm::Canal => (vec![("cidr", "10.42.0.0/16")], vec![]),
    };
    earlier::deploy(lab, generation, leader, &options)?;
    let bystander = Bystander::start(lab, WORKER)?;
    let label = format!("{OPERATORS_LABEL}=network");
    workloads::kubectl(lab, &["label", CONTROLLER, &label])?;
    let network = network(lab)?;

    let refresh = |unit: &str| refresh_all_but(lab, generation, unit);
    nothing_shared_changes_while_a_unit_lags(lab, other_than(leader), refresh)?;
    lab.juju().release_refresh(&lab.unit(other_than(leader))?)?;
    assert_taken_over(lab, &network, &bystander)?;
    let peers = calico::specs(lab, "BGPPeer")?;
    for machine in lab.machines() {
        let applies = |peer: &&Value| peer["node"].is_null() || peer["node"] == machine.hostname();
        let found = peers.values().filter(applies).map(|peer| &peer["peerIP"]);
        assert_eq!(Vec::from_iter(found), routers, "{peers:?}");
    }
    adopted_workloads_equal_fresh_ones(lab)
}

/// `refresh` is given the unit to hold back.
pub fn nothing_shared_changes_while_a_unit_lags(
    lab: &Lab,
    machine: usize,
    refresh: impl FnOnce(&str) -> Result<()>,
) -> Result<()> {
    let mark = lab.kubernetes().audit_mark()?;
    let (resources, running) = (shared_resources(lab)?, agents::all(lab)?);

    let lagging = lab.unit(machine)?;
    refresh(&lagging)?;
    lab.wait_until("the leader names the unit that lags", || {
        Ok(juju::leader_message(lab)?.contains(&lagging))
    })?;
    juju::update_status(lab)?;

    let mut writes = workloads::writes(&mark)?;
    writes.retain(|write| write.object.resource != "nodes");
    assert!(writes.is_empty(), "written to Kubernetes: {writes:#?}");
    assert_eq!(shared_resources(lab)?, resources);
    assert_eq!(agents::all(lab)?, running);
    Ok(())
}

fn assert_taken_over(lab: &Lab, before: &Value, bystander: &Bystander) -> Result<()> {
    wait_for_own_services(lab)?;
    agents::wait_for(lab, lab.charm().default_release())?;
    assert_eq!(&network(lab)?, before);
    bystander.assert_undisturbed(lab)?;
    for machine in lab.machines() {
        let containers = machine.exec("ctr containers list --quiet")?;
        let has_pod = machine.has_kubelet() && lab.charm() == Charm::Calico;
        assert_eq!(containers.is_empty(), has_pod, "{containers}");
    }
    if lab.charm() == Charm::Canal {
        assert!(flannel::are_held(lab, &flannel::subnets(lab)?)?);
    }
    // An agent that starts beside the old one finds the BGP port taken, and exits.
    let counts = "--output=jsonpath={.items[*].status.containerStatuses[*].restartCount}";
    let counts = workloads::kubectl(lab, &["get", "pods", "-l", "k8s-app=calico-node", counts])?;
    assert!(
        counts.split_whitespace().all(|count| count == "0"),
        "{counts}"
    );
    juju::assert_no_hook_failed(lab);
    Ok(())
}

fn wait_for_own_services(lab: &Lab) -> Result<()> {
    let old = [
        OLD_SERVICE,
        earlier::flannel::SERVICE,
        earlier::flannel::CREDENTIALS_DIR,
    ];
    for machine in lab.machines() {
        for file in old {
            lab.wait_until(&format!("{file} is gone"), || Ok(!machine.has_file(file)?))?;
        }
    }
    Ok(())
}

fn adopted_workloads_equal_fresh_ones(lab: &Lab) -> Result<()> {
    let names: &[&str] = match lab.charm() {
        Charm::Calico => &[CONTROLLER, AGENT],
        Charm::Canal => &[CONTROLLER],
    };
    let read = || Result::<Vec<_>>::from_iter(names.iter().map(|name| declared(lab, name)));
    let mut adopted = read()?;
    let labels = adopted[0]["labels"].as_object_mut();
    let operators = labels.and_then(|labels| labels.remove(OPERATORS_LABEL));
    assert_eq!(operators, Some("network".into()));

    workloads::kubectl(lab, &[&["delete"], names].concat())?;
    juju::update_status(lab)?;
    converge(lab)?;
    assert_eq!(adopted, read()?);
    Ok(())
}

/// All of a workload but what Kubernetes counts or stamps, and the mark of its adoption.
fn declared(lab: &Lab, workload: &str) -> Result<Value> {
    let mut object = workloads::get(lab, workload)?;
    let mut annotations = object["metadata"]["annotations"].take();
    if let Some(annotations) = annotations.as_object_mut() {
        annotations.remove("calico.charm/adopted");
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
pub fn network(lab: &Lab) -> Result<Value> {
    let mut network = json!({});
    for (name, pool) in calico::specs(lab, "IPPool")? {
        network["pools"][name] = json!([pool["cidr"], pool["ipipMode"], pool["natOutgoing"]]);
    }
    if lab.charm() == Charm::Canal {
        let subnets = flannel::subnets(lab)?;
        network["subnets"] = subnets.iter().map(ToString::to_string).collect();
    } else {
        for (name, node) in calico::specs(lab, "Node")? {
            let address = node["bgp"]["ipv4Address"].as_str().unwrap_or_default();
            network["nodes"][name] = address.split('/').next().into();
        }
    }
    let file = &format!("/etc/cni/net.d/10-{}.conflist", lab.charm().name());
    let cni: Value = serde_json::from_str(&lab.machine(WORKER).read_file(file)?)?;
    network["name"] = cni["name"].clone();
    Ok(network)
}

/// The revision of each resource that is not one machine's own.
fn shared_resources(lab: &Lab) -> Result<BTreeMap<String, u64>> {
    let mut revisions = calico::revisions(lab)?;
    revisions.retain(|key, _| !key.contains("/nodes/"));
    revisions.extend(lab.etcd().revisions(flannel::CONFIG_KEY)?);
    Ok(revisions)
}

fn refresh_all_but(lab: &Lab, from: Generation, unit: &str) -> Result<()> {
    let refresh = Refresh {
        held_units: vec![unit.into()],
        ..Refresh::default()
    };
    earlier::refresh(lab, from, refresh)
}

fn other_than(machine: usize) -> usize {
    CONTROL_PLANE + WORKER - machine
}
