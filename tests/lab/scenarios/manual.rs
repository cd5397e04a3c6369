//! The manual's commands for deploying, taking over, going back and removing, run as written.

use std::fs::File;
use std::io::Write;

use anyhow::Result;
use xtask::lab::{Charm, Config, JujuChoice, Lab, Version, Workload};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::earlier::{self, Generation};
use crate::support::bystander::Bystander;
use crate::support::manual::{Block, provide, provide_programs};
use crate::support::{CONTROL_PLANE, WORKER, agents, calico, converge, juju};
use crate::takeover;

const UPGRADING: &str = "docs/upgrading.md";
const CANAL: &str = "docs/canal.md";

pub fn deployment(charm: Charm) -> Block {
    match charm {
        Charm::Calico => Block("README.md", "Deploy"),
        Charm::Canal => Block(CANAL, "Canal"),
    }
}

pub fn takeover(charm: Charm, from: Generation) -> Block {
    match (charm, from) {
        (Charm::Canal, Generation::Calico2) => Block(CANAL, "From Calico 2"),
        (Charm::Canal, _) => Block(CANAL, "From Canonical's canal charm"),
        (_, Generation::Calico2) => Block(UPGRADING, "From Calico 2"),
        (_, Generation::Ops) => Block(UPGRADING, "From the ops charm"),
        (_, _) => Block(UPGRADING, "From a reactive charm"),
    }
}

pub fn way_back(charm: Charm) -> Block {
    match charm {
        Charm::Calico => Block(UPGRADING, "Go back"),
        Charm::Canal => Block(CANAL, "Go back"),
    }
}

pub fn finish(charm: Charm) -> Block {
    match charm {
        Charm::Calico => Block(UPGRADING, "Finish"),
        Charm::Canal => Block(CANAL, "Finish"),
    }
}

pub fn removal(charm: Charm) -> Block {
    match charm {
        Charm::Calico => Block("docs/removal.md", "Remove the application"),
        Charm::Canal => Block(CANAL, "Removal"),
    }
}

#[test]
fn calico_is_deployed_and_removed() -> Result<()> {
    deploy_and_remove(&Lab::start(Config::default())?)
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn canal_is_deployed_and_removed() -> Result<()> {
    deploy_and_remove(&Lab::start(Config::for_charm(Charm::Canal))?)
}

pub fn deploy(lab: &Lab, more: &[&str]) -> Result<()> {
    provide_programs(lab, lab.charm().default_release())?;
    deployment(lab.charm()).run_with(lab, more)?;
    lab.unit(WORKER)?;
    converge(lab)
}

fn deploy_and_remove(lab: &Lab) -> Result<()> {
    deploy(lab, &[])?;
    assert_serves_both_principals(lab)?;
    for line in lab.juju().debug_log(juju_standin::Level::Warning) {
        let is_ours = line.unit.starts_with(lab.application());
        let is_alarming =
            line.message.contains("repairing") || line.message.contains("Missing relation");
        // The README relates etcd first.
        assert!(!(is_ours && is_alarming), "{line}");
    }
    removal(lab.charm()).run_with(
        lab,
        &["--no-prompt"][..usize::from(lab.juju().version() > Version::V2_9)],
    )?;
    assert_removed(lab)
}

fn assert_serves_both_principals(lab: &Lab) -> Result<()> {
    for machine in [CONTROL_PLANE, WORKER] {
        let told = juju::cni_data(lab, machine)?;
        assert_eq!(
            told["cni-conf-file"],
            format!("10-{}.conflist", lab.charm().name())
        );
        assert_eq!(told["cidr"], lab.juju().config(lab.application())?["cidr"]);
    }
    Bystander::start(lab, WORKER)?.assert_reachable(lab)?;
    juju::assert_no_hook_failed(lab);
    Ok(())
}

pub fn assert_removed(lab: &Lab) -> Result<()> {
    wait_until_nothing_of_ours_runs(lab)?;
    for machine in lab.machines() {
        assert!(!machine.has_file("/opt/calicoctl/etcd-key")?);
        lab.watch_for("the agent has stopped", || {
            Ok(agents::on(machine)?.is_empty().then_some(()))
        })?;
    }
    Ok(())
}

/// No unit of systemd's is left, not even a failed one, and no file of the charm's own.
pub fn wait_until_nothing_of_ours_runs(lab: &Lab) -> Result<()> {
    let list =
        "systemctl list-units --all --no-legend 'calico-charm*' 'calico-datastore*' 'calico-image*'
        systemctl list-units --failed --no-legend 'calico*' 'flannel*'
        find /etc/systemd/system '(' -type f -o -xtype l ')' '(' -name 'calico*' -o -name 'flannel*' ')'
        find /run -maxdepth 1 -name 'calico-charm*'
        find /var/lib -maxdepth 2 -path '/var/lib/calico-charm/*'";
    for machine in lab.machines() {
        lab.wait_until("nothing of the charm's is left", || {
            let left = machine.exec(list)?;
            anyhow::ensure!(left.is_empty(), "{left}");
            Ok(true)
        })?;
    }
    assert_eq!(lab.etcd().list("/charm/calico/units/")?, [].into());
    Ok(())
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn on_juju_4_canal_is_deployed_and_removed_under_other_names() -> Result<()> {
    let lab = &Lab::start(Config {
        juju: JujuChoice::Version(Version::V4_0),
        application: Some("pod-net2"),
        ..Config::for_charm(Charm::Canal)
    })?;
    let (path, mut packed) = (
        lab.path("renamed.charm"),
        ZipArchive::new(File::open(lab.charm().archive()?)?)?,
    );
    let mut renamed = ZipWriter::new(File::create(&path)?);
    for index in 0..packed.len() {
        let file = packed.by_index_raw(index)?;
        if file.name()? != "metadata.yaml" {
            renamed.raw_copy_file(file)?;
        }
    }
    let metadata =
        include_str!("../../../canal/metadata.yaml").replace("name: canal", "name: acme-overlay");
    renamed.start_file("metadata.yaml", SimpleFileOptions::default())?;
    renamed.write_all(metadata.as_bytes())?;
    renamed.finish()?;

    lab.deploy_archive(&path)?;
    lab.unit(WORKER)?;
    converge(lab)?;
    assert_serves_both_principals(lab)?;
    lab.juju().remove_application(lab.application())?;
    assert_removed(lab)
}

#[test]
fn the_ops_charm_is_taken_over_given_back_and_taken_over_for_good() -> Result<()> {
    let lab = &Lab::start(Config::default())?;
    let bystander = there_and_back(lab, Generation::Ops)?;
    take_over(lab, Generation::Ops)?;
    finish(lab.charm()).run(lab)?;
    agents::wait_for(lab, lab.charm().default_release())?;
    assert!(
        way_back(lab.charm()).run(lab).is_err(),
        "the way back is still open"
    );
    bystander.assert_undisturbed(lab)
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn on_juju_4_the_ops_charm_is_removed_and_this_one_deployed() -> Result<()> {
    let lab = &Lab::start(Config {
        juju: JujuChoice::Version(Version::V4_0),
        ..Config::default()
    })?;
    let peers = "[{\"address\": \"10.99.0.250\", \"as-number\": 65010}]";
    let options = [("vxlan", "Always"), ("global-bgp-peers", peers)];
    earlier::deploy(lab, Generation::Ops, CONTROL_PLANE, &options)?;
    let (bystander, network) = (Bystander::start(lab, WORKER)?, takeover::network(lab)?);
    assert!(
        takeover(lab.charm(), Generation::Ops).run(lab).is_err(),
        "Juju took the refresh"
    );

    Block(UPGRADING, "On Juju 4").run_with(lab, &["--no-prompt"])?;
    lab.wait_until("the application has gone", || {
        Ok(!lab
            .juju()
            .applications()
            .contains(&lab.application().into()))
    })?;
    deploy(lab, &["--config", &format!("global-bgp-peers={peers}")])?;
    agents::wait_for(lab, lab.charm().default_release())?;
    assert_eq!(takeover::network(lab)?, network);
    assert_eq!(calico::specs(lab, "BGPPeer")?.len(), lab.machines().len());
    bystander.assert_undisturbed(lab)
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn the_reactive_calico_is_taken_over_and_given_back() -> Result<()> {
    let lab = &Lab::start(Config::default())?;
    there_and_back(lab, Generation::Reactive)?.assert_undisturbed(lab)
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn canal_is_taken_over_given_back_and_taken_over_again() -> Result<()> {
    let lab = &Lab::start(Config::for_charm(Charm::Canal))?;
    let bystander = there_and_back(lab, Generation::Reactive)?;
    take_over(lab, Generation::Reactive)?;
    bystander.assert_undisturbed(lab)
}

fn there_and_back(lab: &Lab, generation: Generation) -> Result<Bystander> {
    earlier::deploy(lab, generation, CONTROL_PLANE, &[])?;
    let (bystander, network) = (Bystander::start(lab, WORKER)?, takeover::network(lab)?);
    take_over(lab, generation)?;
    assert_eq!(takeover::network(lab)?, network);

    provide(lab, "old.charm", &earlier::archive(lab, generation)?)?;
    way_back(lab.charm()).run(lab)?;
    lab.juju().settle()?;
    earlier::install(lab, generation)?;
    wait_until_nothing_of_ours_runs(lab)?;
    assert_eq!(lab.etcd().list("/charm/")?, [].into());
    for machine in lab.machines() {
        let release = generation.release(lab.charm());
        lab.watch_for("the earlier charm's agent runs", || {
            Ok(agents::runs(machine, release)?.then_some(()))
        })?;
    }
    if lab.charm() == Charm::Canal {
        let flanneld = "sleep 2; systemctl is-active flannel";
        lab.machines()
            .try_for_each(|it| it.exec(flanneld).map(drop))?;
    }
    assert_eq!(takeover::network(lab)?, network);
    lab.wait_until_all(Workload::Active)?;
    juju::assert_no_hook_failed(lab);
    Ok(bystander)
}

/// With the worker's unit held back for a time.
fn take_over(lab: &Lab, generation: Generation) -> Result<()> {
    let old_agents = agents::all(lab)?;
    takeover::nothing_shared_changes_while_a_unit_lags(lab, WORKER, |unit| {
        lab.juju().pause_agent(unit)?;
        takeover(lab.charm(), generation).run(lab)
    })?;
    lab.juju().resume_agent(&lab.unit(WORKER)?)?;
    lab.wait_until("both agents are replaced", || {
        Ok(agents::disturbed_since(lab, &old_agents)?.len() == old_agents.len())
    })?;
    agents::wait_for(lab, generation.release(lab.charm()))
}
