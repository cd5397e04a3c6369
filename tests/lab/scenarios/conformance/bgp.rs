//! With no tunnel, the routes come from Calico's BIRD, which also runs on a machine with no kubelet.

use anyhow::{Result, ensure};
use xtask::lab::{APPLICATION, Config, Lab, MachineSpec, Workload};

use super::{CALICO, NO_USAGE_REPORTS, node_image_name, require, traffic};
use crate::support::workloads::PodHistory;
use crate::support::{CONTROL_PLANE, WORKER, calico, steps};

const WITHOUT_KUBELET: usize = 2;

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn routes_come_from_the_mesh_and_then_from_a_reflector() -> Result<()> {
    let image = require(&CALICO)?.node_image()?;
    let mut config = Config::default();
    (config.machines).push(MachineSpec::control_plane().without_kubelet());
    let lab = Lab::start(config)?;
    lab.load_image(&node_image_name(), &image)?;
    lab.load_host_image(&node_image_name(), &image)?;
    lab.deploy()?;
    lab.juju().set_config(APPLICATION, &[NO_USAGE_REPORTS])?;
    lab.wait_until_all(Workload::Active)?;
    traffic::start_pods(&lab)?;
    steps!(
        &lab,
        [
            every_machine_has_a_route_to_the_server,
            a_reflector_with_a_password_replaces_the_mesh,
            every_machine_has_a_route_to_the_server,
        ]
    );
    Ok(())
}

fn every_machine_has_a_route_to_the_server(lab: &Lab) -> Result<()> {
    let server = lab.pod(traffic::SERVER).wait_for_address()?;
    let via = lab.machine(WORKER).address();
    let reach = format!(
        "ip route show proto bird match {server} | grep 'via {via} dev eth0'
         busybox ping -c 1 -W 1 {server}"
    );
    for machine in [CONTROL_PLANE, WITHOUT_KUBELET] {
        lab.watch_for(&format!("machine {machine} has BIRD's route"), || {
            lab.machine(machine).exec(&reach).map(Some)
        })?;
    }
    traffic::wait_until_open(lab, true)
}

fn a_reflector_with_a_password_replaces_the_mesh(lab: &Lab) -> Result<()> {
    let pods = PodHistory::read(lab)?;
    let password = "between-the-nodes";
    let secret = lab.juju().add_secret("bgp", &[("nodes", password)])?;
    lab.juju().grant_secret(&secret, APPLICATION)?;
    let options = [
        ("bgp-password-secret", &*secret),
        (
            "route-reflector-label",
            "juju-application=kubernetes-control-plane",
        ),
        ("node-to-node-mesh", "false"),
    ];
    lab.juju().set_config(APPLICATION, &options)?;
    // The charm turns it off only when it has read an established session from each BIRD.
    lab.wait_until("the mesh is off", || {
        let global = calico::spec(lab, "BGPConfiguration", "default")?;
        Ok(global["nodeToNodeMeshEnabled"] == false)
    })?;
    for machine in lab.machines() {
        let what = format!("{} has a session with the password", machine.hostname());
        lab.watch_for(&what, || {
            let root = "/proc/$(pidof -s bird)/root";
            let config = machine.exec(&format!("cat {root}/etc/calico/confd/config/bird.cfg"))?;
            let sessions = machine.exec(&format!(
                "{root}/usr/bin/birdcl -s /var/run/calico/bird.ctl show protocols"
            ))?;
            let is_up = sessions.contains("Established") && !sessions.contains("Mesh_");
            ensure!(is_up && config.contains(password), "{sessions}{config}");
            Ok(Some(()))
        })?;
    }
    lab.wait_until_all(Workload::Active)?;
    assert_eq!(PodHistory::read(lab)?, pods);
    Ok(())
}
