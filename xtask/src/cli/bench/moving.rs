//! A large cluster moves to Kubernetes and back. Then calicoctl migrates the same data.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use calico_standin::{REAL_DIR_VARIABLE, RealDir};
use jiff::Timestamp;
use juju_standin::RunKind;
use serde_json::{Value, json};
use xtask::command::Run;
use xtask::lab::{CALICO_RELEASE, Config, IMAGE_REGISTRY, Lab};

use super::{FOLLOWER, LEADER, crowd, meter, settle};

const OPTIONS: [(&str, &str); 5] = [
    ("cidr", crowd::POD_RANGE),
    ("vxlan", "Always"),
    ("node-to-node-mesh", "false"),
    ("felix-settings", "{usageReportingEnabled: false}"),
    // Its pods would land on nodes that are only objects.
    ("typha", "off"),
];
const LOCKS: &str = "/root/locks";
const PATIENCE: Duration = Duration::from_mins(20);

pub fn run(nodes: u16) -> Result<()> {
    let lab = &start()?;
    crowd::add_nodes(lab, nodes, "")?;
    let pods = crowd::add_pods(lab)?;
    let run = "systemd-run --quiet --property=StandardError=null --property=StandardOutput=append:";
    lab.machine(FOLLOWER).exec(&format!(
        "{run}/dev/null {0} kubelets; {run}{LOCKS} {0} locks",
        meter::PROBE
    ))?;
    wait_for_rest(lab, nodes)?;

    println!("\n{nodes} nodes and {pods} pods, in seconds\n");
    println!(
        "| Move to | Action | In all | Under lock | From the lock to the last restart | Longest hook |"
    );
    println!("|---|---|---|---|---|---|");
    let handles = || anyhow::Ok(lab.etcd().revisions("/calico/ipam/v2/handle/")?.len());
    time_move(lab, "kubernetes", nodes)?;
    ensure!(count(lab, "ipamhandles")? >= pods, "handles were lost");
    time_move(lab, "etcd", nodes)?;
    ensure!(handles()? >= pods, "handles were lost");

    let seconds = time_calicoctl(lab)?;
    ensure!(count(lab, "ipamhandles")? >= pods, "calicoctl lost handles");
    println!("\ncalicoctl's lock, export and import: {seconds:.1}");
    Ok(())
}

fn start() -> Result<Lab> {
    let real = RealDir::from_environment().context(format!("{REAL_DIR_VARIABLE} is not set"))?;
    real.require("calicoctl")?;
    let lab = Lab::start(Config {
        // The copies send no heartbeat.
        node_grace: Duration::from_hours(2),
        etcd_quota_mib: 2048,
        ..Config::default()
    })?;
    meter::install(&lab)?;
    let image = format!("{IMAGE_REGISTRY}/calico/node:{CALICO_RELEASE}");
    lab.load_image(&image, &real.node_image()?)?;
    lab.deploy()?;
    lab.juju().set_config(lab.application(), &OPTIONS)?;
    lab.attach(&lab.calico_resource(CALICO_RELEASE)?)?;
    settle(&lab)?;
    // Each real machine answers its own probes of the copies.
    for (machine, range) in lab
        .machines()
        .flat_map(|it| crowd::COPIES.map(|range| (it, range)))
    {
        machine.exec(&format!("ip route add local {range} dev lo"))?;
    }
    Ok(lab)
}

fn count(lab: &Lab, plural: &str) -> Result<usize> {
    let prefix = format!("/registry/crd.projectcalico.org/{plural}/");
    Ok(lab.etcd().revisions(&prefix)?.len())
}

/// It looks seldom, to leave the processor to what is measured.
fn wait_for_rest(lab: &Lab, nodes: u16) -> Result<()> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        sleep(Duration::from_secs(5));
        lab.juju().settle()?;
        let status = lab.juju().status(&lab.unit(LEADER)?)?;
        eprintln!("{:.0} s: {}", began.elapsed().as_secs_f64(), status.message);
        if status.message == "Ready" {
            let agents = lab.kubernetes().get(&crowd::DAEMON_SET)?;
            let counts =
                ["numberReady", "updatedNumberScheduled"].map(|name| &agents["status"][name]);
            if counts == [&json!(nodes); 2] {
                return Ok(());
            }
        }
    }
    bail!("the cluster has not come to rest\n{}", lab.diagnosis())
}

/// The copies have no unit to say that they reach the datastore `to`.
fn vouch_for_copies(lab: &Lab, to: &str) -> Result<()> {
    let vouched = |report: &str| {
        let mut report: Value = serde_json::from_str(report).ok()?;
        report["calico-node"].as_str()?.strip_prefix("node-")?;
        report["reaches"] = json!([to, "done"]);
        Some(report.to_string())
    };
    if to == "kubernetes" {
        for (key, report) in lab.etcd().list("/charm/calico/units/")? {
            vouched(&report).map_or(Ok(()), |report| lab.etcd().put(&key, &report))?;
        }
        return Ok(());
    }
    let selector = "--selector=calico.charm/record=units";
    let mut maps = lab
        .kubernetes()
        .get(&["configmaps", crowd::DAEMON_SET[0], selector])?;
    if let Some(items) = maps["items"].as_array_mut() {
        items.retain_mut(|map| {
            let new = map["data"]["record"].as_str().and_then(vouched);
            new.map(|new| map["data"]["record"] = new.into()).is_some()
        });
    }
    let mut kubectl = lab.kubernetes().kubectl_command()?;
    kubectl.args(["replace", "--validate=false", "--filename=-"]);
    kubectl.feed(maps.to_string().as_bytes()).map(drop)
}

fn time_move(lab: &Lab, to: &str, nodes: u16) -> Result<()> {
    let (juju, watcher) = (lab.juju(), lab.machine(FOLLOWER));
    vouch_for_copies(lab, to)?;
    juju.set_config(lab.application(), &[("datastore", to)])?;
    juju.settle()?;
    watcher.exec(&format!(": >{LOCKS}"))?;
    let (mark, earlier, began) = (
        lab.kubernetes().audit_mark()?,
        juju.runs().len(),
        Instant::now(),
    );
    let outcome = juju.run_action(&lab.unit(LEADER)?, "move-datastore", Value::Null)?;
    ensure!(outcome.failure.is_none(), "{:?}", outcome.failure);
    let action = began.elapsed().as_secs_f64();
    wait_for_rest(lab, nodes)?;
    let in_all = began.elapsed().as_secs_f64();

    let changes = watcher.read_file(LOCKS)?;
    let words = Vec::from_iter(changes.split_whitespace());
    let [locked, "0", unlocked, "1"] = words[..] else {
        bail!("there was not just one lock: {changes}")
    };
    let (locked, unlocked): (f64, f64) = (locked.parse()?, unlocked.parse()?);
    let mut restarts = mark.events()?;
    restarts.retain(|it| it.verb == "delete" && it.object.name.starts_with("calico-node-"));
    ensure!(
        restarts.len() >= nodes.into(),
        "only {} restarts",
        restarts.len()
    );
    let last = restarts.iter().map(|event| event.answered).max();
    let last = last
        .unwrap_or_default()
        .duration_since(Timestamp::UNIX_EPOCH);
    let hooks = juju.runs().split_off(earlier).into_iter();
    let longest = hooks
        .filter(|run| run.kind != RunKind::Action)
        .map(|run| run.duration)
        .max();
    println!(
        "| {to} | {action:.1} | {in_all:.0} | {:.1} | {:.1} | {:.1} |",
        unlocked - locked,
        last.as_secs_f64() - locked,
        longest.unwrap_or_default().as_secs_f64()
    );
    Ok(())
}

/// Upstream's guide keeps the lock on through the rollout of the agents, which is left out here.
fn time_calicoctl(lab: &Lab) -> Result<f64> {
    let mut etcdctl = lab.etcd().etcdctl()?;
    etcdctl
        .args(["del", "--prefix", "/registry/crd.projectcalico.org/"])
        .read()?;
    // Until the API server has seen those deletions, calicoctl would refuse to import.
    sleep(Duration::from_secs(20));
    let began = Instant::now();
    lab.machine(LEADER).exec(
        "set -e; calicoctl datastore migrate lock; calicoctl datastore migrate export >/root/export
        export DATASTORE_TYPE=kubernetes KUBECONFIG=/root/.kube/config
        /opt/calicoctl/calicoctl datastore migrate import --filename /root/export",
    )?;
    Ok(began.elapsed().as_secs_f64())
}
