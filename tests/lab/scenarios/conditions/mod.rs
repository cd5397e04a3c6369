//! Conditions whose evidence comes from a real kubelet, scheduler and BIRD, and the timer that
//! notices them. No step fires a hook to have a fault seen, or its end.

// Scenarios start in the order of their names. This one mostly sleeps, so it must not come last.
mod timer;

use std::time::{Duration, Instant};

use anyhow::Result;
use juju_standin::{RunKind, Status};
use serde_json::{Value, json};
use xtask::lab::{APPLICATION, BUSYBOX_IMAGE, Config, Lab, Machine, Workload};

use crate::support::juju::timer_service;
use crate::support::workloads::{self, AGENT};
use crate::support::{CONTROL_PLANE, WORKER, configure, converge, deployed, juju, steps};

const NOTICE: Duration = Duration::from_secs(60);
const GRACE: Duration = Duration::from_secs(15);
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

#[test]
fn the_status_names_the_cause_with_no_hook_fired() -> Result<()> {
    let lab = deployed(Config::default(), &[])?;
    configure(&lab, &[("grace-period", &format!("{}s", GRACE.as_secs()))])?;
    steps!(
        &lab,
        [
            a_healthy_idle_unit_never_enters_the_charm,
            a_deleted_daemon_set_is_put_back_within_a_minute,
            a_missing_plugin_is_named_and_blocks_after_the_grace_period,
            the_cloud_controller_is_blamed_and_nothing_is_restarted,
            a_session_that_a_real_bird_has_lost_is_named,
        ]
    );
    Ok(())
}

/// Starts the timer's service now, which spares up to half a minute.
fn hasten(lab: &Lab) -> Result<()> {
    for machine in [CONTROL_PLANE, WORKER] {
        let start = format!(
            "systemctl start --no-block {}",
            timer_service(lab, machine)?
        );
        lab.machine(machine).exec(&start)?;
    }
    Ok(())
}

/// Runs no hook.
fn wait_for_status(lab: &Lab, machine: usize, state: Workload, words: &[&str]) -> Result<Status> {
    let unit = lab.unit(machine)?;
    let status = lab.watch_for(&format!("{unit} is {state} with {words:?}"), || {
        let status = lab.juju().status(&unit)?;
        let has_words = words.iter().all(|word| status.message.contains(word));
        if status.state == Workload::Active {
            hasten(lab)?;
        }
        Ok((status.state == state && has_words).then_some(status))
    })?;
    println!("       {status}");
    Ok(status)
}

fn a_healthy_idle_unit_never_enters_the_charm(lab: &Lab) -> Result<()> {
    let run_on_both = || {
        [CONTROL_PLANE, WORKER].into_iter().try_for_each(|machine| {
            let start = format!("systemctl start {}", timer_service(lab, machine)?);
            lab.machine(machine).exec(&start).map(drop)
        })
    };
    // What the deployment left pending is done by now.
    run_on_both()?;
    lab.juju().settle()?;
    let (runs, mark) = (lab.juju().runs().len(), lab.kubernetes().audit_mark()?);
    for _ in 0..3 {
        run_on_both()?;
    }
    let events = mark.events()?;
    let lookers = Vec::from_iter(events.iter().map(workloads::unit_of));
    for unit in lab.juju().units(APPLICATION) {
        assert!(lookers.contains(&unit.as_str()), "{unit} did not look");
    }
    assert_eq!(lab.juju().runs().len(), runs);
    Ok(())
}

fn a_deleted_daemon_set_is_put_back_within_a_minute(lab: &Lab) -> Result<()> {
    let (runs, began) = (lab.juju().runs().len(), Instant::now());
    workloads::kubectl(lab, &["delete", AGENT])?;
    lab.watch_for("it is back", || {
        Ok(workloads::exists(lab, AGENT)?.then_some(()))
    })?;
    assert!(began.elapsed() < NOTICE, "{:?}", began.elapsed());
    let since = lab.juju().runs().split_off(runs);
    assert!(since.iter().all(|run| run.kind == RunKind::Exec));
    converge(lab)?;
    let log = lab.juju().debug_log(juju_standin::Level::Warning);
    let tells =
        |line: &&juju_standin::LogLine| line.message.contains("DaemonSet/kube-system/calico-node");
    assert!(
        log.iter().any(|line| tells(&line)),
        "the repair is not logged"
    );
    Ok(())
}

fn a_missing_plugin_is_named_and_blocks_after_the_grace_period(lab: &Lab) -> Result<()> {
    // The principal's, so the charm cannot put it back.
    let worker = lab.machine(WORKER);
    worker.exec("mv /opt/cni/bin/loopback /root/")?;
    let pod = lab.start_pod("web", WORKER)?;
    pod.wait_for_network_error()?;
    let status = lab.kubernetes().get(&["pod", "web"])?["status"].to_string();
    assert!(
        !status.contains("loopback"),
        "the cause is not only in the events"
    );

    let words = [
        "get no network",
        r#"failed to find plugin "loopback""#,
        "since",
    ];
    let waiting = wait_for_status(lab, WORKER, Workload::Waiting, &words)?;
    let blocked = wait_for_status(lab, WORKER, Workload::Blocked, &words)?;
    // The clock starts as the hook looks, a little before it sets the status.
    let waited = blocked.since.duration_since(waiting.since).unsigned_abs();
    assert!(waited > GRACE - Duration::from_secs(5), "{waited:?}");
    let other = lab.juju().status(&lab.unit(CONTROL_PLANE)?)?;
    assert_eq!(other.state, Workload::Active, "{other}");

    // The pod's old events stay, and no longer count.
    worker.exec("mv /root/loopback /opt/cni/bin/")?;
    pod.wait_for_address()?;
    converge(lab)
}

fn the_cloud_controller_is_blamed_and_nothing_is_restarted(lab: &Lab) -> Result<()> {
    const CLOUD_CONTROLLER: &str = "openstack-cloud-controller-manager-x7k2p";
    const ERROR: &str = "Unsupported LoadBalancer Provider: ovn2";
    let taint = |change: &str| {
        let taint = format!("{UNINITIALIZED}=true:NoSchedule{change}");
        lab.kubernetes()
            .kubectl(&["taint", "nodes", "--all", &taint])
    };
    let dying = format!(
        "echo 'F0102 10:00:01.000002 1 main.go:9] {ERROR}' >&2; echo 'goroutine 1 [running]:' >&2; exit 255"
    );
    taint("")?;
    lab.kubernetes().apply(&json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": CLOUD_CONTROLLER, "namespace": "kube-system"},
        "spec": {
            "hostNetwork": true,
            "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": "manager", "image": BUSYBOX_IMAGE, "command": ["sh", "-c", dying]}],
        },
    }))?;
    workloads::kubectl(
        lab,
        &[
            "delete",
            "pods",
            "--selector=k8s-app=calico-kube-controllers",
            "--now",
        ],
    )?;
    let mark = lab.kubernetes().audit_mark()?;

    let words = [
        "cloud provider",
        CLOUD_CONTROLLER,
        "crash-looping",
        ERROR,
        UNINITIALIZED,
    ];
    for machine in [CONTROL_PLANE, WORKER] {
        wait_for_status(lab, machine, Workload::Blocked, &words)?;
    }
    let diagnosis = Value::from(juju::run(lab, juju::LEADER, "diagnose", Value::Null)?);
    let first = &diagnosis["checks"]["01"];
    assert_eq!(first["reason"], "CloudProviderFault", "{diagnosis:#}");
    let writes = workloads::writes(&mark)?;
    assert!(writes.is_empty(), "{writes:#?}");

    taint("-")?;
    converge(lab)
}

/// Starts BIRD with the name that Calico gives a mesh session. The agent's stand-in has port 179.
fn start_bird(machine: &Machine, peer: &Machine) -> Result<()> {
    let (own, peer) = (machine.address(), peer.address());
    let name = peer.to_string().replace('.', "_");
    let config = format!(
        "router id {own};
         listen bgp port 1179;
         protocol device {{ }}
         protocol bgp Mesh_{name} {{
             local {own} as 64512;
             neighbor {peer} port 1179 as 64512;
             connect delay time 1; connect retry time 2; error wait time 1,2;
         }}"
    );
    machine.write_file("/root/bird.conf", config)?;
    machine
        .exec("systemd-run --collect --unit=bird bird -f -c /root/bird.conf -s /run/bird.ctl")?;
    Ok(())
}

fn a_session_that_a_real_bird_has_lost_is_named(lab: &Lab) -> Result<()> {
    let (worker, peer) = (lab.machine(WORKER), lab.machine(CONTROL_PLANE));
    start_bird(worker, peer)?;
    start_bird(peer, worker)?;
    // The agent's container does not see this mount, and goes on asking its own stand-in.
    lab.watch_for("BIRD's socket is in Calico's place", || {
        worker
            .exec("mount --bind /run/bird.ctl /var/run/calico/bird.ctl")
            .map(Some)
    })?;
    let unit = lab.unit(WORKER)?;
    lab.watch_for("the session is established", || {
        let diagnosis = Value::from(juju::run(lab, &unit, "diagnose", Value::Null)?);
        Ok(diagnosis
            .to_string()
            .contains("1 of 1 established")
            .then_some(()))
    })?;
    converge(lab)?;

    peer.exec("systemctl stop bird")?;
    let words = [
        "BGP sessions are down",
        &peer.address().to_string(),
        "Connection refused",
    ];
    wait_for_status(lab, WORKER, Workload::Blocked, &words)?;
    start_bird(peer, worker)?;
    converge(lab)
}
