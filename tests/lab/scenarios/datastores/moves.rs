//! A move in either direction, while pods talk.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::lab::{ETCD_APPLICATION, Lab, Workload};

use super::{assert_addresses_agree, assert_no_key, delete_pod, pods, start_more};
use crate::support::calico::unlocked;
use crate::support::juju::{self, LEADER};
use crate::support::traffic::{CLIENT, SERVER};
use crate::support::workloads::{self, PodHistory};
use crate::support::{CONTROL_PLANE, WORKER, configure, converge};

/// What calicoctl lists of each kind, by name, without what a datastore or a node's name decides.
pub fn listed(lab: &Lab) -> Result<BTreeMap<String, Value>> {
    let mut kinds = vec![
        "ippool",
        "bgppeer",
        "bgpconfiguration",
        "felixconfiguration",
    ];
    if lab.calico().real_programs().contains(&"calicoctl") {
        kinds.extend([
            "globalnetworkpolicy",
            "networkpolicy -A",
            "globalnetworkset",
            "networkset -A",
        ]);
        kinds.extend([
            "tier",
            "bgpfilter",
            "ipreservation",
            "hostendpoint",
            "kubecontrollersconfiguration",
        ]);
    }
    let (machine, mut all) = (lab.machine(WORKER), BTreeMap::new());
    for kind in kinds {
        let text = machine.exec(&format!("calicoctl get {kind} -o json"))?;
        let list: Value =
            serde_json::from_str(&text.replace(machine.node_name(), machine.hostname()))?;
        for item in list["items"].as_array().into_iter().flatten() {
            let metadata = &item["metadata"];
            let mut labels = metadata["labels"].as_object().cloned().unwrap_or_default();
            labels.remove("charm.projectcalico.org/unit");
            let name = format!("{kind} {} {}", metadata["namespace"], metadata["name"]);
            let contents = json!([labels, metadata["annotations"], item["spec"]]);
            // On etcd an agent makes settings for its own node as it starts, and Kubernetes' policies
            // are the controller's translations.
            let is_programs = name.contains("\"node.") || name.contains("\"knp.default.");
            all.extend((!is_programs).then_some((name, contents)));
        }
    }
    Ok(all)
}

/// One TCP connection from the client to the server, which echoes five numbers a second.
struct Connection<'a>(&'a Lab, u16);

impl<'a> Connection<'a> {
    fn open(lab: &'a Lab, port: u16) -> Result<Self> {
        let (server, quiet) = (lab.pod(SERVER), "</dev/null >/dev/null 2>&1 &");
        server.exec(&format!("nc -l -p {port} -e cat {quiet}"))?;
        let numbers = "i=0; while echo $i; do i=$((i+1)); usleep 200000; done";
        let send = format!(
            "({numbers}) | nc {} {port} >/tmp/echoed-{port}",
            server.wait_for_address()?
        );
        lab.pod(CLIENT)
            .exec(&format!("sleep 1; ({send}) {quiet}"))?;
        let connection = Self(lab, port);
        connection.assert_alive()?;
        Ok(connection)
    }

    fn echoed(&self) -> Result<usize> {
        let text = self
            .0
            .pod(CLIENT)
            .exec(&format!("cat /tmp/echoed-{}", self.1))?;
        Ok(text.lines().count())
    }

    fn assert_alive(&self) -> Result<()> {
        let before = self
            .0
            .watch_for("it has begun", || self.echoed().map(Some))?;
        self.0.watch_for("the connection carries more", || {
            Ok((self.echoed()? > before + 5).then_some(()))
        })
    }
}

pub fn move_to_etcd(lab: &Lab) -> Result<()> {
    move_to(lab, "etcd", [true, false])
}

pub fn move_to_kubernetes(lab: &Lab) -> Result<()> {
    move_to(lab, "kubernetes", [false, true])?;
    lab.wait_until("etcd's key has left the machines", || {
        lab.machines().try_fold(true, |all, it| {
            Ok(all && !it.has_file("/opt/calicoctl/etcd-key")?)
        })
    })?;
    assert_no_key(lab)?;
    ensure!(
        !lab.etcd().list("/calico/ipam/")?.is_empty(),
        "etcd's data has gone"
    );
    Ok(())
}

fn move_to(lab: &Lab, datastore: &str, in_the_end: [bool; 2]) -> Result<()> {
    let old = format!("before-{datastore}");
    start_more(lab, &old)?;
    let (resources, mut running, history) = (listed(lab)?, pods(lab)?, PodHistory::read(lab)?);
    let connection = Connection::open(lab, 7000 + u16::from(in_the_end[0]))?;

    configure(lab, &[("datastore", datastore)])?;
    juju::assert_all(lab, Workload::Active, &["move-datastore"])?;
    assert_eq!(PodHistory::read(lab)?, history);
    let plan = juju::run(lab, LEADER, "plan", Value::Null)?;
    ensure!(
        plan["move"]["copies"].to_string().contains("1 ippools"),
        "{plan:?}"
    );
    ensure!(plan["move"]["obstacles"].is_null(), "{plan:?}");

    let begun = juju::run(lab, LEADER, "move-datastore", Value::Null)?;
    ensure!(
        lab.machine(0)
            .has_file(begun["backup"].as_str().unwrap_or_default())?,
        "{begun:?}"
    );
    ensure!(
        unlocked(lab)? != in_the_end,
        "the action has not returned at once"
    );
    let is_sound = || {
        let now = unlocked(lab)?;
        assert_ne!(now, [true; 2], "both datastores are unlocked");
        anyhow::Ok(now == in_the_end)
    };
    lab.wait_until("the datastore has switched", is_sound)?;
    // Its node's plugin still turns to the locked datastore, so the kubelet must try again.
    let caught = format!("{old}-{CONTROL_PLANE}");
    lab.kubernetes().kubectl(&["delete", "pod", &caught])?;
    running.remove(&caught);
    lab.wait_until("the move has ended", || {
        Ok(is_sound()? && lab.are_all(Workload::Active)? && workloads::are_rolled_out(lab)?)
    })?;
    converge(lab)?;

    assert_eq!(juju::leader_message(lab)?, "Ready");
    connection.assert_alive()?;
    assert_eq!(pods(lab)?, running);
    assert_eq!(listed(lab)?, resources);
    delete_pod(lab, &format!("{old}-{WORKER}"))?;
    start_more(lab, &format!("after-{datastore}"))?;
    assert_addresses_agree(lab)
}

pub fn remove_etcd(lab: &Lab) -> Result<()> {
    let history = PodHistory::read(lab)?;
    let relation = lab
        .juju()
        .relation_between(lab.application(), ETCD_APPLICATION)?;
    lab.juju().remove_relation(relation)?;
    lab.wait_until("the relation has gone", || {
        Ok(lab.juju().relations("calico:etcd").is_empty())
    })?;
    juju::update_status(lab)?;
    converge(lab)?;
    assert_eq!(PodHistory::read(lab)?, history);
    Ok(())
}
