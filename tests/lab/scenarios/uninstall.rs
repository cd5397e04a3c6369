//! A full removal leaves each machine and the cluster as they were before the deployment.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::command::Run;
use xtask::lab::{Charm, Config, Lab, Version, Workload};

use crate::manual;
use crate::support::manual::Block;
use crate::support::{juju, traffic};

const PAGE: &str = "docs/removal.md";

/// Leaves out what the kubelet, containerd, systemd and Juju keep, and the backup. iptables leaves its
/// tables in nftables once it has used them, so only their rules count. The kernel has anycast routes
/// wherever IPv6 forwarding is on.
const MACHINE: &str = r"
    find /etc /opt /root /run /usr/local /var -regextype egrep \
        -regex '/(run|var/lib|var/log)/(containerd|containers|juju|kubelet|log|mount|netns|pods|systemd|cni|xtables.lock)|/var/backups' -prune -o -print
    ip -o link | cut -d: -f2
    for family in -4 -6; do
        ip $family -o address | cut -d' ' -f2-7
        ip $family route show table all | grep -v ^anycast
        ip $family rule
    done
    for save in ip{,6}tables-{nft,legacy}-save; do $save | grep -E '^-A|^:\S+ - ' | sed 's/ \[.*//'; done
    if command -v ipset; then ipset list -name; fi
    if command -v nft; then nft list tables | grep -vE ' (filter|mangle|nat|raw)$'; fi
    cut -d' ' -f2 /proc/mounts | grep calico || true";

const CLUSTER: &str = "clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,configmaps,secrets,services,\
                       daemonsets,deployments,poddisruptionbudgets,customresourcedefinitions,namespaces";

/// Everything there is, a line for each thing.
pub struct Inventory(BTreeSet<String>);

impl Inventory {
    pub fn take(lab: &Lab) -> Result<Self> {
        let mut all = BTreeSet::new();
        for machine in lab.machines() {
            let listed = machine.command("bash").args(["-c", MACHINE]).read()?;
            all.extend(
                listed
                    .lines()
                    .map(|line| format!("{}: {line}", machine.hostname())),
            );
        }
        let objects =
            lab.kubernetes()
                .kubectl(&["get", CLUSTER, "--all-namespaces", "--output=name"])?;
        all.extend(objects.lines().map(String::from));
        let nodes = lab
            .kubernetes()
            .kubectl(&["get", "nodes", "--output=yaml"])?;
        // A node also lists its images, which stay.
        let is_ours =
            |line: &&str| line.to_lowercase().contains("calico") && !line.contains("/calico/");
        all.extend(nodes.lines().filter(is_ours).map(String::from));
        for prefix in ["/calico", "/charm", "/coreos.com"] {
            all.extend(lab.etcd().list(prefix)?.into_keys());
        }
        Ok(Self(all))
    }

    fn differences(&self, lab: &Lab) -> Result<Vec<String>> {
        Ok(Self::take(lab)?
            .0
            .symmetric_difference(&self.0)
            .cloned()
            .collect())
    }
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn canal_is_uninstalled_and_deployed_again() -> Result<()> {
    let lab = &Lab::start(Config::for_charm(Charm::Canal))?;
    let before = Inventory::take(lab)?;
    manual::deploy(lab, &[])?;
    traffic::start_pods(lab)?;
    leaves_nothing(lab, &before)?;
    manual::deploy(lab, &[])?;
    pods_talk_again(lab)
}

/// Uninstalls and removes the application, under the pods of `traffic`, and then deletes those.
pub fn leaves_nothing(lab: &Lab, before: &Inventory) -> Result<()> {
    assert!(before.differences(lab)?.len() > 50);
    let leader = format!("{}/leader", lab.application());
    let printed =
        Block(PAGE, "See what would go").run_replacing(lab, &[("calico/leader", &leader)])?;
    println!("{printed}");
    let told: Value = serde_yaml::from_str(&printed)?;
    traffic::wait_until_open(lab, true)?;

    let word = told["confirm"].as_str().context("no word")?;
    let printed = Block(PAGE, "Confirm it")
        .run_replacing(lab, &[("calico/leader", &leader), ("delete-3fa9c1", word)])?;
    let told: Value = serde_yaml::from_str(&printed)?;
    lab.wait_until("all say that Calico is uninstalled", || {
        let statuses = juju::statuses(lab)?;
        Ok(statuses.iter().all(|it| {
            it.state == Workload::Blocked && it.message.contains("Calico is uninstalled,")
        }))
    })?;
    let more = &["--no-prompt"][..usize::from(lab.juju().version() > Version::V2_9)];
    manual::removal(lab.charm()).run_with(lab, more)?;
    manual::assert_removed(lab)?;
    lab.wait_until("all is as before", || {
        let differences = before.differences(lab)?;
        ensure!(differences.is_empty(), "{differences:#?}");
        Ok(!lab
            .juju()
            .applications()
            .contains(&lab.application().into()))
    })?;
    let backup = told["backup"].as_str().context("no backup")?;
    assert!(
        lab.machines()
            .any(|it| it.has_file(backup).is_ok_and(|is_there| is_there))
    );
    juju::assert_no_hook_failed(lab);
    lab.kubernetes()
        .kubectl(&["delete", "pods", "--all"])
        .map(drop)
}

pub fn pods_talk_again(lab: &Lab) -> Result<()> {
    lab.kubernetes().kubectl(&["delete", "pods", "--all"])?;
    traffic::start_pods(lab)?;
    traffic::wait_until_open(lab, true)
}
