//! One `juju refresh` takes Calico 2's data from etcd's v2 keyspace to a working Calico 3.

use anyhow::Result;
use ipnet::Ipv4Net;
use xtask::lab::{
    CALICO_RELEASE, Charm, Config, JujuChoice, Lab, START_DIES_AFTER, Version, Workload,
};
use xtask::pack::empty_resource;

use crate::earlier::{self, Generation, calico2};
use crate::manual;
use crate::support::manual::{provide, provide_programs};
use crate::support::{CONTROL_PLANE, WORKER, agents, calico, flannel, juju, workloads};

/// Where Calico 2 came from, and so where the cluster stays.
const REGISTRY: &str = "quay.io";
const FIRST_RELEASE: &str = "v3.10.1";
const STEPPING_STONE: &str = "v3.27.4";
const V2_READY: &str = "/calico/v1/Ready";
const POD: &str = "bystander";
const PARTIAL_COPY: usize = 6;

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn calico_is_led_from_a_control_plane_and_on_to_a_recent_release() -> Result<()> {
    led_from_a_control_plane_and_on_to_a_recent_release(Charm::Calico)
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn canal_is_led_from_a_control_plane_and_on_to_a_recent_release() -> Result<()> {
    led_from_a_control_plane_and_on_to_a_recent_release(Charm::Canal)
}

fn led_from_a_control_plane_and_on_to_a_recent_release(charm: Charm) -> Result<()> {
    let lab = &Lab::start(Config::for_charm(charm))?;
    let before = refresh_from_calico_2(lab, CONTROL_PLANE)?;
    lab.attach(&lab.upgrade_resource()?)?;
    assert_migrated(lab, &before)?;

    agents::wait_for(lab, FIRST_RELEASE)?;
    for release in [STEPPING_STONE, CALICO_RELEASE] {
        lab.load_release(REGISTRY, release)?;
    }
    manual::finish(charm).run(lab)?;
    if charm == Charm::Canal {
        lab.attach(&lab.calico_resource(CALICO_RELEASE)?)?;
        (lab.juju()).set_config(lab.application(), &[("release", CALICO_RELEASE)])?;
    }
    lab.wait_until("the next step has finished", || {
        let record = lab.etcd().get_json(agents::ROLLOUT_RECORD)?;
        Ok(record["finished"]["release"] == STEPPING_STONE)
    })?;
    agents::wait_for(lab, CALICO_RELEASE)?;
    assert_eq!(pod_state(lab)?, before.pod);
    Ok(())
}

#[test]
fn canal_is_led_from_a_worker_where_start_dies_half_way() -> Result<()> {
    let lab = &Lab::start(Config {
        juju: JujuChoice::Version(Version::V2_9),
        ..Config::for_charm(Charm::Canal)
    })?;
    let before = refresh_from_calico_2(lab, WORKER)?;
    lab.machine(WORKER)
        .exec(&format!("echo {PARTIAL_COPY} >{START_DIES_AFTER}"))?;
    lab.attach(&lab.upgrade_resource()?)?;

    lab.wait_until("there is a partial copy", || {
        Ok(lab.etcd().list("/calico/")?.len() == PARTIAL_COPY)
    })?;
    lab.wait_until_all(Workload::Blocked)?;
    lab.wait_until("the copy is made again", || {
        Ok(lab.etcd().list("/calico/")?.len() > PARTIAL_COPY)
    })?;
    assert_migrated(lab, &before)
}

/// What a migration must keep.
pub struct Before {
    pod: String,
    /// Flannel's, by machine.
    subnets: Option<Vec<Ipv4Net>>,
}

/// Returns when the charm asks for `calico-upgrade`.
pub fn refresh_from_calico_2(lab: &Lab, leader: usize) -> Result<Before> {
    earlier::deploy(lab, Generation::Calico2, leader, &[])?;
    calico2::start_pod(lab, POD, WORKER)?;
    let mut before = Before {
        pod: lab.watch_for("the pod runs", || pod_state(lab).map(Some))?,
        subnets: None,
    };
    if lab.charm() == Charm::Canal {
        before.subnets = Some(flannel::subnets(lab)?);
    }
    lab.load_calico_for_services(REGISTRY, FIRST_RELEASE)?;
    provide_programs(lab, FIRST_RELEASE)?;
    provide(
        lab,
        "calico-upgrade.tar.gz",
        &empty_resource(lab.charm().archive()?),
    )?;
    manual::takeover(lab.charm(), Generation::Calico2).run(lab)?;

    lab.wait_until("the leader asks for the resource", || {
        Ok(juju::leader_message(lab)?.contains("attach the calico-upgrade"))
    })?;
    assert_eq!(lab.etcd().v2(&["get", V2_READY])?.trim(), "true");
    assert!(lab.etcd().list("/calico/")?.is_empty());
    Ok(before)
}

pub fn assert_migrated(lab: &Lab, before: &Before) -> Result<()> {
    lab.wait_until("the datastore is unlocked", || {
        Ok(lab.etcd().datastore_ready()? == Some(true))
    })?;
    for machine in lab.machines() {
        assert!(agents::runs(machine, FIRST_RELEASE)?);
    }
    let pools = calico::specs(lab, "IPPool")?;
    let converted = match lab.charm() {
        Charm::Calico => "192-168-0-0-16",
        Charm::Canal => "10-1-0-0-16",
    };
    assert_eq!(Vec::from_iter(pools.keys()), [converted]);
    let old_controller = format!("deployment/{}", calico2::POLICY_CONTROLLER);
    assert!(!workloads::exists(lab, &old_controller)?);

    let address = lab.start_pod("newcomer", WORKER)?.wait_for_address()?;
    assert_ne!(Some(address), lab.pod(POD).address()?);
    assert_eq!(pod_state(lab)?, before.pod);
    if let Some(subnets) = &before.subnets {
        lab.wait_until("every lease has moved to the v3 keyspace", || {
            flannel::are_held(lab, subnets)
        })?;
        flannel::assert_reaches(lab, CONTROL_PLANE, &lab.pod(POD))?;
    }
    juju::assert_no_hook_failed(lab);
    Ok(())
}

/// Its address, and which container it has.
fn pod_state(lab: &Lab) -> Result<String> {
    let interface = lab.pod(POD).exec("ip -4 -o address show eth0")?;
    let pod = lab.kubernetes().get(&["pod", POD])?;
    let container = &pod["status"]["containerStatuses"][0];
    Ok(format!("{interface} {}", container["containerID"]))
}
