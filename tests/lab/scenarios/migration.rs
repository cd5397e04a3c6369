//! One `juju refresh` takes Calico 2's data from etcd's v2 keyspace to a working Calico 3.

use anyhow::Result;
use juju_standin::Refresh;
use xtask::lab::{
    APPLICATION, CALICO_RELEASE, Config, IMAGE_REGISTRY, Lab, START_DIES_AFTER, Version, Workload,
};

use crate::earlier::{self, Generation, calico2};
use crate::support::{CONTROL_PLANE, WORKER, agents, calico, juju, workloads};

const FIRST_RELEASE: &str = "v3.10.1";
const STEPPING_STONE: &str = "v3.27.4";
const V2_READY: &str = "/calico/v1/Ready";
const POD: &str = "bystander";

#[test]
fn led_from_a_control_plane_and_on_to_the_default_release() -> Result<()> {
    let lab = &Lab::start(Config::default())?;
    let pod = refresh_from_calico_2(lab, CONTROL_PLANE)?;
    attach_calico_upgrade(lab)?;
    assert_migrated(lab, &pod)?;
    lab.wait_until("the next step has finished", || {
        let record = lab.etcd().get_json(agents::ROLLOUT_RECORD)?;
        Ok(record["finished"]["release"] == STEPPING_STONE)
    })?;
    agents::wait_for(lab, CALICO_RELEASE)?;
    assert_eq!(pod_state(lab)?, pod);
    Ok(())
}

#[test]
fn led_from_a_worker_where_start_dies_half_way() -> Result<()> {
    let lab = &Lab::start(Config {
        juju: Version::V2_9,
        ..Config::default()
    })?;
    let pod = refresh_from_calico_2(lab, WORKER)?;
    lab.machine(WORKER)
        .exec(&format!("echo 6 >{START_DIES_AFTER}"))?;
    attach_calico_upgrade(lab)?;

    lab.wait_until("there is a partial copy", || {
        Ok(lab.etcd().list("/calico/")?.len() == 6)
    })?;
    lab.wait_until_all(Workload::Blocked)?;
    lab.wait_until("the copy is made again", || {
        Ok(!lab.etcd().list("/calico/ipam/v2/handle/")?.is_empty())
    })?;
    assert_migrated(lab, &pod)?;
    Ok(())
}

/// Returns when the charm asks for `calico-upgrade`, with the state of a pod from before.
fn refresh_from_calico_2(lab: &Lab, leader: usize) -> Result<String> {
    earlier::deploy(lab, Generation::Calico2, leader, &[])?;
    let address = calico2::start_pod(lab, POD, WORKER)?;
    // The stand-in for Calico 2's plugin gives the host's end an address. The real one does not.
    lab.machine(WORKER).exec(&format!(
        "set -- $(ip route show {address}); ip -4 address flush dev $3; ip route replace $1 dev $3"
    ))?;
    let pod = lab.watch_for("the pod runs", || pod_state(lab).map(Some))?;
    for release in [FIRST_RELEASE, STEPPING_STONE] {
        lab.load_calico(IMAGE_REGISTRY, release)?;
    }
    let name = format!("{IMAGE_REGISTRY}/calico/node:{FIRST_RELEASE}");
    lab.load_host_image(&name, &lab.calico().node_image(FIRST_RELEASE)?)?;
    let programs = lab.calico().calico_resource(FIRST_RELEASE)?;
    let programs = lab.tarball("calico.tar.gz", &programs)?;
    let refresh = Refresh {
        resources: Vec::from(["calico", "calico-arm64"].map(|at| (at.into(), programs.clone()))),
        ..Refresh::default()
    };
    lab.juju()
        .refresh(APPLICATION, xtask::packed_charm()?, &refresh)?;

    lab.wait_until("the leader asks for the resource", || {
        Ok(juju::leader_message(lab)?.contains("attach the calico-upgrade"))
    })?;
    assert_eq!(lab.etcd().v2(&["get", V2_READY])?.trim(), "true");
    assert!(lab.etcd().list("/calico/")?.is_empty());
    Ok(pod)
}

fn attach_calico_upgrade(lab: &Lab) -> Result<()> {
    let archive = lab.tarball("upgrade.tar.gz", &lab.calico().upgrade_resource()?)?;
    for name in ["calico-upgrade", "calico-upgrade-arm64"] {
        lab.juju().attach_resource(APPLICATION, name, &archive)?;
    }
    Ok(())
}

fn assert_migrated(lab: &Lab, pod: &str) -> Result<()> {
    lab.wait_until("the datastore is unlocked", || {
        Ok(lab.etcd().datastore_ready()? == Some(true))
    })?;
    for machine in lab.machines() {
        assert!(agents::runs(machine, FIRST_RELEASE)?);
    }
    let pools = calico::specs(lab, "IPPool")?;
    assert_eq!(Vec::from_iter(pools.keys()), ["192-168-0-0-16"]);
    let old_controller = format!("deployment/{}", calico2::POLICY_CONTROLLER);
    assert!(!workloads::exists(lab, &old_controller)?);

    let address = lab.start_pod("newcomer", WORKER)?.wait_for_address()?;
    assert_ne!(Some(address), lab.pod(POD).address()?);
    assert_eq!(pod_state(lab)?, pod);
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
