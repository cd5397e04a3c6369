//! A refresh from archives that are not in this repository: this charm's releases, and Canonical's.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use juju_standin::Refresh;
use xtask::lab::{
    APPLICATION, AuditEvent, CALICO_RELEASE, Charm, Config, Lab, PROBE_NAMESPACE, Workload,
};

use super::{CALICO, require};
use crate::earlier::Generation;
use crate::support::bystander::Bystander;
use crate::support::manual::provide;
use crate::support::silence::finish_proofs;
use crate::support::traffic;
use crate::support::workloads::{self, PodHistory};
use crate::support::{CONTROL_PLANE, WORKER, agents, converge, juju};
use crate::{manual, takeover};

/// The default of both Canonical's charms and this one's first release.
const OLD_REGISTRY: &str = "rocks.canonical.com:443/cdk";

fn named_by(variable: &str) -> Result<PathBuf> {
    let path = env::var_os(variable).with_context(|| format!("{variable} is not set"))?;
    Ok(std::fs::canonicalize(path)?)
}

#[test]
#[ignore = "needs RELEASED_CHARMS"]
fn a_refresh_of_calico_from_the_last_release_restarts_nothing() -> Result<()> {
    [None, Some("mirror.example/cdk"), Some("")]
        .into_iter()
        .try_for_each(|registry| refresh_from_the_last_release(Charm::Calico, registry))
}

#[test]
#[ignore = "needs RELEASED_CHARMS"]
fn a_refresh_of_canal_from_the_last_release_restarts_nothing() -> Result<()> {
    refresh_from_the_last_release(Charm::Canal, None)
}

fn refresh_from_the_last_release(charm: Charm, registry: Option<&str>) -> Result<()> {
    let name = charm.archive()?.file_name().context("no name")?;
    let released = named_by("RELEASED_CHARMS")?.join(name);
    let lab = &Lab::start(Config::for_charm(charm))?;
    // The container runtime's default.
    let source = Some(registry.unwrap_or(OLD_REGISTRY)).filter(|it| !it.is_empty());
    lab.load_release(source.unwrap_or("docker.io"), charm.default_release())?;
    lab.deploy_archive(&released)?;
    let option = registry.map(|it| ("image-registry", it));
    lab.juju()
        .set_config(lab.application(), option.as_slice())?;
    lab.unit(WORKER)?;
    agents::wait_for(lab, charm.default_release())?;
    converge(lab)?;
    lab.wait_for_node_labels()?;
    for machine in [CONTROL_PLANE, WORKER] {
        let pod = lab.start_pod(&format!("pod-{machine}"), machine)?;
        pod.wait_for_address()?;
    }

    // The last release has no namespace for throwaway pods, a shorter report, and another digest of the controller.
    let state = || -> Result<_> {
        finish_proofs(lab)?;
        let mut keys = lab.etcd().revisions("/calico")?;
        // A throwaway pod borrows an address from its node's block. The other pods' handles and endpoints are compared.
        keys.retain(|key, _| !key.starts_with("/calico/ipam/v2/assignment/"));
        keys.extend(lab.etcd().revisions("/charm")?);
        keys.retain(|key, _| !key.contains(PROBE_NAMESPACE) && !key.contains("/units/"));
        let mut data = juju::leader_data(lab)?;
        let has_controller = data.remove("calico.npc.deployed").is_some();
        let running = (agents::all(lab)?, PodHistory::read(lab)?);
        Ok((running, keys, data, has_controller))
    };
    let (before, mark) = (state()?, lab.kubernetes().audit_mark()?);
    lab.juju()
        .refresh(lab.application(), charm.archive()?, &Refresh::default())?;
    let hooks = lab.juju().settle()?;
    assert_eq!(
        hooks.iter().filter(|it| it.name == "upgrade-charm").count(),
        2
    );
    juju::update_status(lab)?;

    assert_eq!(state()?, before);
    let mut writes = workloads::writes(&mark)?;
    writes.retain(|AuditEvent { object, .. }| {
        let is_for_proofs = object.namespace == PROBE_NAMESPACE || object.name == PROBE_NAMESPACE;
        !is_for_proofs && object.resource != "poddisruptionbudgets"
    });
    assert!(writes.is_empty(), "{writes:#?}");
    let told = Vec::from_iter(registry.is_none().then_some("retires"));
    juju::assert_all(lab, Workload::Active, &told)?;
    juju::assert_no_hook_failed(lab);
    Ok(())
}

#[test]
#[ignore = "needs OPS_CHARM and CALICO_BIN_DIR"]
fn canonicals_ops_charm_is_taken_over_and_given_back() -> Result<()> {
    let (ops, real) = (named_by("OPS_CHARM")?, require(&CALICO)?);
    let lab = &Lab::start(Config::default())?;
    // The programs of the one release that there is, under the names that the charm asks for.
    let release = Generation::Ops.release(Charm::Calico);
    lab.load_calico(OLD_REGISTRY, release)?;
    lab.load_image(
        &format!("{OLD_REGISTRY}/calico/node:{release}"),
        &real.node_image()?,
    )?;
    lab.deploy_archive(&ops)?;
    lab.attach(&lab.calico_resource(CALICO_RELEASE)?)?;
    lab.juju().set_leader(&lab.unit(CONTROL_PLANE)?)?;
    wait_for_ops_charm(lab)?;
    traffic::start_pods(lab)?;
    traffic::wait_until_open(lab, true)?;
    let (bystander, network) = (Bystander::start(lab, WORKER)?, takeover::network(lab)?);

    takeover::nothing_shared_changes_while_a_unit_lags(lab, WORKER, |unit| {
        lab.juju().pause_agent(unit)?;
        manual::takeover(Charm::Calico, Generation::Ops).run(lab)
    })?;
    println!("{}", lab.juju().status_table());
    lab.juju().resume_agent(&lab.unit(WORKER)?)?;
    converge(lab)?;
    println!("{}", lab.juju().status_table());
    assert_eq!(
        workloads::get(lab, workloads::AGENT)?["spec"]["updateStrategy"]["type"],
        "OnDelete"
    );
    assert_eq!(takeover::network(lab)?, network);
    traffic::wait_until_open(lab, true)?;

    provide(lab, "old.charm", &ops)?;
    manual::way_back(Charm::Calico).run(lab)?;
    manual::wait_until_nothing_of_ours_runs(lab)?;
    wait_for_ops_charm(lab)?;
    println!("{}", lab.juju().status_table());
    let agent = workloads::get(lab, workloads::AGENT)?;
    assert_eq!(agent["spec"]["updateStrategy"]["type"], "RollingUpdate");
    assert!(!agent.to_string().contains("calico.charm/"), "{agent}");
    assert_eq!(lab.etcd().list("/charm/")?, [].into());
    assert_eq!(takeover::network(lab)?, network);
    traffic::wait_until_open(lab, true)?;
    juju::assert_no_hook_failed(lab);
    bystander.assert_undisturbed(lab)
}

/// It goes on with deferred work only in a later hook.
fn wait_for_ops_charm(lab: &Lab) -> Result<()> {
    lab.unit(WORKER)?;
    lab.wait_until("the ops charm is active", || {
        lab.juju().update_status(APPLICATION)?;
        Ok(lab.are_all(Workload::Active)? && workloads::are_rolled_out(lab)?)
    })
}
