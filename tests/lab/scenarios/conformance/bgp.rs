//! With no tunnel, the routes come from Calico's BIRD, which also runs on a machine with no kubelet.

use anyhow::{Result, ensure};
use xtask::lab::{APPLICATION, Config, Lab, MachineSpec, Workload};

use super::{CALICO, NO_USAGE_REPORTS, node_image_name, require};
use crate::support::traffic;
use crate::support::workloads::PodHistory;
use crate::support::{WORKER, calico, juju, steps};

const PASSWORD: &str = "between-the-nodes";

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn routes_come_from_the_mesh_and_then_from_a_reflector() -> Result<()> {
    let mut config = Config::default();
    (config.machines).push(MachineSpec::control_plane().without_kubelet());
    let lab = start(config)?;
    steps!(
        &lab,
        [
            every_machine_has_a_route_to_the_server,
            a_password_is_refused_since_the_service_cannot_read_it,
            a_reflector_replaces_the_mesh,
            every_machine_has_a_route_to_the_server,
        ]
    );
    Ok(())
}

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn a_password_from_a_juju_secret_reaches_bird() -> Result<()> {
    let lab = start(Config::default())?;
    let pods = PodHistory::read(&lab)?;
    set_password(&lab)?;
    steps!(
        &lab,
        [
            every_session_has_the_password,
            every_machine_has_a_route_to_the_server,
            a_reflector_replaces_the_mesh,
            every_session_has_the_password,
            every_machine_has_a_route_to_the_server,
        ]
    );
    assert_eq!(PodHistory::read(&lab)?, pods);
    Ok(())
}

fn start(config: Config) -> Result<Lab> {
    let image = require(&CALICO)?.node_image()?;
    let lab = Lab::start(config)?;
    lab.load_image(&node_image_name(), &image)?;
    lab.load_host_image(&node_image_name(), &image)?;
    lab.deploy()?;
    lab.juju().set_config(APPLICATION, &[NO_USAGE_REPORTS])?;
    lab.wait_until_all(Workload::Active)?;
    traffic::start_pods(&lab)?;
    Ok(lab)
}

fn set_password(lab: &Lab) -> Result<()> {
    let juju = lab.juju();
    let secret = juju.add_secret("bgp", &[("nodes", PASSWORD)])?;
    juju.grant_secret(&secret, APPLICATION)?;
    juju.set_config(APPLICATION, &[("bgp-password-secret", &secret)])?;
    juju.settle().map(drop)
}

fn every_machine_has_a_route_to_the_server(lab: &Lab) -> Result<()> {
    let server = lab.pod(traffic::SERVER).wait_for_address()?;
    let via = lab.machine(WORKER).address();
    let reach = format!(
        "ip route show proto bird match {server} | grep 'via {via} dev eth0'
         busybox ping -c 1 -W 1 {server}"
    );
    for machine in lab.machines().filter(|it| it.address() != via) {
        lab.watch_for(&format!("{} has BIRD's route", machine.hostname()), || {
            machine.exec(&reach).map(Some)
        })?;
    }
    traffic::wait_until_open(lab, true)
}

/// Were only the pods to get it, the machine with no kubelet would lose every session.
fn a_password_is_refused_since_the_service_cannot_read_it(lab: &Lab) -> Result<()> {
    set_password(lab)?;
    juju::assert_all(lab, Workload::Blocked, &["cannot read passwords"])?;
    let global = calico::spec(lab, "BGPConfiguration", "default")?;
    assert!(global["nodeMeshPassword"].is_null(), "{global}");
    (lab.juju()).reset_config(APPLICATION, &["bgp-password-secret"])?;
    lab.wait_until_all(Workload::Active)
}

fn a_reflector_replaces_the_mesh(lab: &Lab) -> Result<()> {
    let pods = PodHistory::read(lab)?;
    let label = "juju-application=kubernetes-control-plane";
    let options = [
        ("route-reflector-label", label),
        ("node-to-node-mesh", "false"),
    ];
    lab.juju().set_config(APPLICATION, &options)?;
    // The charm turns it off only when it has read an established session from each BIRD.
    lab.wait_until("the mesh is off", || {
        let global = calico::spec(lab, "BGPConfiguration", "default")?;
        Ok(global["nodeToNodeMeshEnabled"] == false)
    })?;
    wait_for_sessions(lab, "none of the mesh", |sessions, _| {
        !sessions.contains("Mesh_")
    })?;
    lab.wait_until_all(Workload::Active)?;
    assert_eq!(PodHistory::read(lab)?, pods);
    Ok(())
}

fn every_session_has_the_password(lab: &Lab) -> Result<()> {
    wait_for_sessions(lab, "a password for each", |sessions, config| {
        config.matches(PASSWORD).count() == sessions.matches(" BGP ").count()
    })
}

/// Waits until each BIRD has a session established, and its sessions and configuration pass `check`.
fn wait_for_sessions(lab: &Lab, what: &str, check: fn(&str, &str) -> bool) -> Result<()> {
    for machine in lab.machines() {
        let what = format!("{} has sessions, and {what}", machine.hostname());
        lab.watch_for(&what, || {
            let root = "/proc/$(pidof -s bird)/root";
            let config = machine.exec(&format!("cat {root}/etc/calico/confd/config/bird.cfg"))?;
            let sessions = machine.exec(&format!(
                "{root}/usr/bin/birdcl -s /var/run/calico/bird.ctl show protocols"
            ))?;
            let holds = sessions.contains("Established") && check(&sessions, &config);
            ensure!(holds, "{sessions}{config}");
            Ok(Some(()))
        })?;
    }
    Ok(())
}
