//! `check-connectivity` and `ipam-report`, with real pods and real packets.

use std::thread;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use xtask::lab::Lab;

use crate::support::juju::{self, LEADER};
use crate::support::silence::finish_proofs;
use crate::support::{CONTROL_PLANE, WORKER, steps, workloads};

const CHECK: &str = "check-connectivity";
const BLOCKS: &str = "/calico/ipam/v2/assignment/";

/// `monitoring` runs this in its lab. No pod may have been started yet.
pub fn the_actions_find_broken_paths_and_stray_addresses(lab: &Lab) -> Result<()> {
    steps!(
        lab,
        [
            every_path_of_a_healthy_cluster_works,
            a_narrow_link_fails_only_full_size_packets_and_only_one_way,
            a_path_that_drops_udp_fails_though_tcp_works,
            a_pod_that_cannot_start_is_explained,
            addresses_agree_until_the_blocks_are_rewound,
            the_pods_of_a_killed_action_go_by_themselves,
        ]
    );
    Ok(())
}

fn probes(lab: &Lab) -> Result<String> {
    let all = [
        "get",
        "pods,jobs",
        "--selector=calico.charm/probe",
        "--output=name",
    ];
    workloads::kubectl(lab, &all)
}

fn lines<'a>(results: &'a Map<String, Value>, key: &str) -> Vec<&'a str> {
    let text = results.get(key).and_then(Value::as_str);
    text.unwrap_or_default().lines().collect()
}

/// The failure, if any, and the results. Checks that nothing is left behind.
fn check(lab: &Lab, params: Value) -> Result<(String, Map<String, Value>)> {
    let outcome = lab.juju().run_action(&lab.unit(WORKER)?, CHECK, params)?;
    println!("{:#?}", outcome.results);
    lab.watch_for("no probe is left", || {
        Ok(probes(lab)?.is_empty().then_some(()))
    })?;
    Ok((outcome.failure.unwrap_or_default(), outcome.results))
}

fn every_path_of_a_healthy_cluster_works(lab: &Lab) -> Result<()> {
    let (failure, results) = check(lab, Value::Null)?;
    assert_eq!(failure, "");
    let pairs = [
        "0 -> juju-lab-0",
        "0 -> juju-lab-1",
        "1 -> juju-lab-0",
        "1 -> juju-lab-1",
    ];
    let expected = pairs.map(|pair| format!("juju-lab-{pair} (IPv4, MTU 1500)"));
    assert_eq!(lines(&results, "passed"), expected);
    Ok(())
}

fn a_narrow_link_fails_only_full_size_packets_and_only_one_way(lab: &Lab) -> Result<()> {
    let worker = lab.machine(WORKER);
    // On the route and not the device, whose MTU new pods would take up.
    let route = format!(
        "192.168.0.0/16 via {} table 7",
        lab.machine(CONTROL_PLANE).address()
    );
    worker.exec(&format!(
        "ip route add {route} mtu lock 1499
         ip rule add priority 1 lookup main suppress_prefixlength 31
         ip rule add priority 2 lookup 7"
    ))?;
    let (failure, results) = check(lab, Value::Null)?;
    worker.exec("ip rule delete priority 1; ip rule delete priority 2")?;

    assert!(
        failure.starts_with("1 of 4 paths fail: juju-lab-1 -> juju-lab-0."),
        "{failure}"
    );
    assert!(failure.contains("MTU is too large"), "{failure}");
    let failed = lines(&results, "failed")[0];
    assert!(failed.contains("small TCP ok, small UDP ok"), "{failed}");
    assert!(
        failed.contains("full-size UDP Message too long"),
        "{failed}"
    );
    Ok(())
}

fn a_path_that_drops_udp_fails_though_tcp_works(lab: &Lab) -> Result<()> {
    let (machine, rule) = (lab.machine(CONTROL_PLANE), "iif eth0 ipproto 17 blackhole");
    machine.exec(&format!("ip rule add {rule}"))?;
    let (failure, results) = check(lab, json!({"nodes": "JUJU-LAB-0, juju-lab-1"}))?;
    machine.exec(&format!("ip rule delete {rule}"))?;

    // The answers to its own packets are dropped too.
    assert!(
        failure.starts_with("2 of 4 paths fail") && !failure.contains("MTU"),
        "{failure}"
    );
    for line in lines(&results, "failed") {
        assert!(line.contains("small TCP ok, small UDP no answer"), "{line}");
    }
    Ok(())
}

fn a_pod_that_cannot_start_is_explained(lab: &Lab) -> Result<()> {
    let params = json!({"nodes": "juju-lab-1", "image": "localhost/absent:1", "timeout": 8});
    let (failure, results) = check(lab, params)?;
    assert!(
        failure.contains("juju-lab-1") && failure.contains("localhost/absent:1"),
        "{failure}"
    );
    assert_eq!(lines(&results, "untested").len(), 1);
    Ok(())
}

fn addresses_agree_until_the_blocks_are_rewound(lab: &Lab) -> Result<()> {
    let report = || juju::run(lab, LEADER, "ipam-report", Value::Null);
    finish_proofs(lab)?;
    let before = lab.start_pod("before", WORKER)?.wait_for_address()?;
    // The probe pods, too, have given their addresses back.
    lab.watch_for("allocations and pods agree", || {
        Ok((report()?["result"] == "Allocations and pods agree").then_some(()))
    })?;
    let pools = report()?;
    assert_eq!(
        lines(&pools, "pools"),
        ["ipv4 192.168.0.0/16: 1 of 65536 addresses (0.0%), 2 of 1024 blocks"]
    );

    let snapshot = lab.etcd().list(BLOCKS)?;
    let after = lab.start_pod("after", WORKER)?.wait_for_address()?;
    lab.kubernetes().kubectl(&["delete", "pod", "before"])?;
    lab.watch_for("its address is released", || {
        let blocks = format!("{:?}", lab.etcd().list(BLOCKS)?);
        Ok((!blocks.contains("before")).then_some(()))
    })?;
    for (key, block) in &snapshot {
        lab.etcd().put(key, block)?;
    }
    let found = report()?;
    assert_eq!(
        lines(&found, "leaked"),
        [format!(
            "{before} for default/before, which is gone or has ended"
        )]
    );
    assert_eq!(
        lines(&found, "unallocated"),
        [format!("{after} default/after on juju-lab-1")]
    );
    Ok(())
}

fn the_pods_of_a_killed_action_go_by_themselves(lab: &Lab) -> Result<()> {
    let unit = lab.unit(WORKER)?;
    let params = json!({"image": "localhost/absent:1", "timeout": 30});
    thread::scope(|scope| {
        scope.spawn(|| lab.juju().run_action(&unit, CHECK, params));
        lab.watch_for("both pods are there", || {
            Ok((probes(lab)?.matches("pod/").count() == 2).then_some(()))
        })?;
        assert!(lab.juju().kill_hook(&unit));
        anyhow::Ok(())
    })?;
    let left = probes(lab)?;
    let keeper = left
        .lines()
        .find(|name| name.starts_with("job"))
        .context("no job")?;
    // Brings the deadline forward, to spare the wait.
    assert_eq!(
        workloads::get(lab, keeper)?["spec"]["activeDeadlineSeconds"],
        100
    );
    let sooner = r#"--patch={"spec":{"activeDeadlineSeconds":2}}"#;
    workloads::kubectl(lab, &["patch", keeper, sooner])?;
    lab.watch_for("no probe is left", || {
        Ok(probes(lab)?.is_empty().then_some(()))
    })
}
