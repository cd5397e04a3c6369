//! An hour of ordinary life, in which nothing may raise an alarm or be left behind.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use calico_standin::RealDir;
use serde_json::{Value, json};
use xtask::lab::{BUSYBOX_IMAGE, Charm, Config, Lab, PROBE_NAMESPACE, Workload};

use super::VXLAN;
use super::drill::{recovers, wait_until_active};
use crate::conformance::deployed_for_real;
use crate::support::{WORKER, calico, deployed, juju, workloads};

const LENGTH: Duration = Duration::from_hours(1);
const REBOOTED: usize = 2;

#[test]
#[ignore = "takes over an hour: run by cargo xtask test soak"]
fn no_healthy_unit_is_blocked_and_nothing_is_left_under_calico() -> Result<()> {
    soak(Charm::Calico, &[VXLAN])
}

#[test]
#[ignore = "takes over an hour: run by cargo xtask test soak"]
fn no_healthy_unit_is_blocked_and_nothing_is_left_under_canal() -> Result<()> {
    soak(Charm::Canal, &[])
}

fn soak(charm: Charm, options: &[(&str, &str)]) -> Result<()> {
    let config = Config {
        charm,
        ..Config::with_workers(2)
    };
    // The stand-ins enforce no policy.
    let lab = match RealDir::from_environment() {
        Some(_) => deployed_for_real(config, options)?,
        None => deployed(config, options)?,
    };
    let _hooks = lab.juju().run_unattended()?;
    deny_all(&lab, true)?;

    let (began, mark) = (Instant::now(), lab.kubernetes().audit_mark()?);
    let mut watch = Watch::default();
    let (drained, mut minute) = (lab.machine(WORKER).node_name(), 0);
    while began.elapsed() < LENGTH {
        // Every quarter of an hour has five idle minutes.
        if minute % 15 < 10 {
            lab.kubernetes()
                .apply(&deployment(minute, 1 + minute % 7))?;
        }
        let drain = ["drain", drained, "--ignore-daemonsets", "--timeout=60s"];
        match minute {
            20 => drop(lab.kubernetes().kubectl(&drain)?),
            25 => drop(lab.kubernetes().kubectl(&["uncordon", drained])?),
            35 => lab.reboot(REBOOTED)?,
            _ => {}
        }
        minute += 1;
        while began.elapsed() < Duration::from_mins(minute) {
            watch.look(&lab, minute)?;
            thread::sleep(Duration::from_secs(1));
        }
    }
    let tried = workloads::proofs(&mark)?;
    println!("{charm:?}: {} throwaway pods\n{watch:#?}", tried.len());
    ensure!(watch.blocked.is_empty(), "a healthy unit was blocked");

    lab.kubernetes()
        .kubectl(&["delete", "deployment", "web", "--cascade=foreground"])?;
    wait_until_active(&lab)?;
    lab.watch_for("nothing is left", || nothing_is_left(&lab).map(Some))?;
    deny_all(&lab, false)?;
    juju::assert_no_hook_failed(&lab);
    recovers(&lab)
}

/// Each status other than a plain active one, with the minutes in which it was seen.
#[derive(Debug, Default)]
struct Watch {
    blocked: BTreeMap<String, BTreeSet<u64>>,
    others: BTreeMap<String, BTreeSet<u64>>,
}

impl Watch {
    fn look(&mut self, lab: &Lab, minute: u64) -> Result<()> {
        for (index, status) in juju::statuses(lab)?.iter().enumerate() {
            let seen = match status.state {
                Workload::Active if !status.message.contains(". ") => continue,
                Workload::Active | Workload::Waiting => &mut self.others,
                _ => &mut self.blocked,
            };
            let minutes = seen.entry(format!("{index}: {status}")).or_default();
            minutes.insert(minute);
        }
        Ok(())
    }
}

fn deny_all(lab: &Lab, is_on: bool) -> Result<()> {
    let kubernetes = lab.kubernetes();
    if !is_on {
        return kubernetes
            .kubectl(&["delete", "networkpolicy", "deny-all"])
            .map(drop);
    }
    let names = ["get", "namespaces", "-o=jsonpath={.items[*].metadata.name}"];
    let names = kubernetes.kubectl(&names)?;
    ensure!(names.contains(PROBE_NAMESPACE), "{names}");
    names.split(' ').try_for_each(|namespace| {
        kubernetes.apply(&json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": "deny-all", "namespace": namespace},
            "spec": {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]},
        }))
    })
}

/// A new `generation` replaces every pod.
fn deployment(generation: u64, replicas: u64) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": "web"}},
            "template": {
                "metadata": {"labels": {"app": "web", "generation": generation.to_string()}},
                "spec": {
                    "automountServiceAccountToken": false,
                    "dnsPolicy": "Default",
                    "terminationGracePeriodSeconds": 1,
                    "containers": [{"name": "main", "image": BUSYBOX_IMAGE}],
                },
            },
        },
    })
}

fn nothing_is_left(lab: &Lab) -> Result<()> {
    let pods = [
        "get",
        "pods",
        "--output=name",
        "--namespace",
        PROBE_NAMESPACE,
    ];
    let mut left = lab.kubernetes().kubectl(&pods)?;
    for machine in lab.machines() {
        left += &machine.exec(
            "ls /sys/class/net | grep ^cali || :
             ls /var/lib/cni/networks/cdk-canal 2>/dev/null | grep '^[0-9]' || :",
        )?;
    }
    for (key, block) in lab.etcd().list("/calico/ipam/v2/assignment/")? {
        left.extend(block.contains("k8s-pod-network").then_some(key));
    }
    left.extend(lab.etcd().list(calico::ENDPOINTS)?.into_keys());
    ensure!(left.is_empty(), "{left}");
    Ok(())
}
