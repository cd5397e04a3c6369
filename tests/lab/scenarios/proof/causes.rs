//! Faults that are easy to notice, and easy to give the wrong cause for.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::lab::{Lab, Workload};

use super::drill::{Fault, kill_agent, recovers, stay_active};
use crate::support::juju::{self, LEADER};
use crate::support::workloads::{self, AGENT};
use crate::support::{CONTROL_PLANE, WORKER};

pub fn the_holder_of_the_health_port_is_named(lab: &Lab) -> Result<()> {
    let worker = lab.machine(WORKER);
    // It takes the port as soon as the agent lets go of it.
    let squat = "systemd-run --unit=squatter --property=Restart=always --property=StartLimitIntervalSec=0 \
                 busybox httpd -f -p 127.0.0.1:9099";
    worker.exec(squat)?;
    kill_agent(lab)?;
    Fault::now(lab).is_named(&["9099", "busybox"])?;
    worker.exec("systemctl stop squatter")?;
    recovers(lab)
}

pub fn the_actions_agree_on_a_daemon_set_that_cannot_be_applied(lab: &Lab) -> Result<()> {
    let limit = [
        "--containers=calico-node",
        "--requests=cpu=100m",
        "--limits=cpu=200m",
    ];
    workloads::kubectl(lab, &[&["set", "resources", AGENT][..], &limit].concat())?;
    let status = Fault::now(lab).is_named_on(CONTROL_PLANE, &["calico-node", "cpu"])?;
    for action in ["diagnose", "show-state"] {
        let results = juju::run(lab, LEADER, action, Value::Null)?;
        assert_eq!(results["status"], status.to_string(), "{action}");
    }
    let refusal = juju::refusal(lab, LEADER, "pre-refresh-check", Value::Null)?;
    assert!(refusal.contains("cpu"), "{refusal}");
    let lift = r#"[{"op": "remove", "path": "/spec/template/spec/containers/0/resources/limits"}]"#;
    workloads::kubectl(lab, &["patch", AGENT, "--type=json", "--patch", lift])?;
    recovers(lab)
}

pub fn with_a_full_disk_a_fault_is_seen_and_the_timer_then_rests(lab: &Lab) -> Result<()> {
    const FOLDER: &str = "/var/lib/calico-charm";
    let (worker, unit) = (lab.machine(WORKER), lab.unit(WORKER)?);
    let fill = format!(
        "cp -a {FOLDER} /root/copy; mount -t tmpfs -o size=64m full {FOLDER}; cp -a /root/copy/. {FOLDER}
         ! cat /dev/zero >{FOLDER}/filler; mv /opt/cni/bin/loopback /root/"
    );
    Fault::on_worker(lab, &fill)?.is_named(&["loopback"])?;
    worker.exec("mv /root/loopback /opt/cni/bin/")?;
    lab.watch_for("the plugin is no longer named", || {
        let message = lab.juju().status(&unit)?.message;
        Ok((!message.contains("loopback") && !message.contains("Proving")).then_some(()))
    })?;
    lab.watch_for("the application is not held up by the unit", || {
        let message = lab.juju().status(lab.application())?.message;
        Ok((!message.contains(&unit)).then_some(()))
    })?;
    let hooks = || {
        lab.juju()
            .runs()
            .iter()
            .filter(|it| it.unit == unit)
            .count()
    };
    let before = hooks();
    stay_active(lab, &[CONTROL_PLANE])?;
    ensure!(hooks() <= before + 2, "{} hooks", hooks() - before);
    worker.exec(&format!("rm {FOLDER}/filler"))?;
    recovers(lab)
}

pub fn the_dead_node_that_ran_the_controller_is_named(lab: &Lab) -> Result<()> {
    let pods = ["get", "pods", "--selector=k8s-app=calico-kube-controllers"];
    let node = workloads::kubectl(
        lab,
        &[&pods[..], &["--output=jsonpath={.items[0].spec.nodeName}"]].concat(),
    )?;
    let mut machines = lab.machines();
    let dead = machines.position(|it| it.node_name() == node);
    let dead = dead.context("the controller is on no machine")?;
    let living = (dead + 1) % lab.machines().len();
    lab.machine(dead).exec("ip link set eth0 down")?;
    let status = Fault::now(lab).is_named_on(living, &["calico-kube-controllers", &node])?;
    assert_eq!(status.state, Workload::Waiting);
    lab.reboot(dead)?;
    lab.juju().settle()?;
    recovers(lab)
}
