//! Mends what is the charm's on the way to a pod's network, by the mildest means that will do.

use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use serde_json::Value;

use super::evidence::Evidence;
use super::suspects::kubeconfig_fault;
use crate::calico::cni::{self as conflist, KUBECONFIG, Needs};
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::datastore::Access;
use crate::features::agent::{CNI_PLUGIN, daemon_set::CNI_TEMPLATE};
use crate::features::cni::{self, Defect};
use crate::features::{agent, node, rollout};
use crate::host::Command;
use crate::kubernetes::Kind;
use crate::paths::CNI_BIN_DIR;
use crate::remote::Fault;
use crate::world::{Effect, Plan, World};

pub fn repair(world: &World) -> Seen<Plan> {
    let mut repairs = node::turn_forwarding_on(world)?;
    repairs.extend(in_place(world)?);
    if repairs.is_empty() && need_for_restart(world)?.is_some() {
        repairs.extend(rollout::restart_own_agent(world)?);
    }
    Ok(Plan::of(repairs))
}

pub fn claim_restart(world: &World) -> Seen<Plan> {
    rollout::claim_restart(world, need_for_restart(world)?)
}

/// A fault that only the installer in the agent's pod can mend, as it has the plugins.
fn need_for_restart(world: &World) -> Seen<Option<String>> {
    if cluster::agent_service(world)?.is_some() || !in_place(world)?.is_empty() {
        return Ok(None);
    }
    let unusable = || {
        let is_garbled =
            |fault| matches!(fault, Fault::Refused(why) if why.starts_with("the kubeconfig"));
        Seen::Ok(
            suspected_fault(world)?
                .is_some_and(is_garbled)
                .then(|| format!("{KUBECONFIG} is unusable")),
        )
    };
    match cni::defect(world)? {
        Some(defect) if is_of_chained_plugin(world, &defect)? => Ok(None),
        Some(defect) => Ok(Some(defect.to_string())),
        None => unusable(),
    }
}

/// The installer would only drop such a plugin from the CNI file, which is not the charm's to do.
fn is_of_chained_plugin(world: &World, defect: &Defect) -> Seen<bool> {
    let ours = template(world)?.and_then(|template| Needs::of(template.as_bytes()).ok());
    let is_ours = |ours: Needs| {
        ours.plugins
            .iter()
            .any(|name| agent::plugin_path(name) == *defect.path())
    };
    Ok(defect.path().starts_with(CNI_BIN_DIR) && !ours.is_none_or(is_ours))
}

/// It takes a connection of its own, so it is looked for only where the timer has found it.
fn suspected_fault(world: &World) -> Seen<Option<Fault>> {
    let suspects = Evidence::read(world).suspects;
    match suspects
        .iter()
        .any(|suspect| suspect.reason == Reason::PodsGetNoNetwork)
    {
        true => kubeconfig_fault(world),
        false => Ok(None),
    }
}

/// The repairs that stop nothing.
fn in_place(world: &World) -> Seen<Vec<Effect>> {
    let defect = cni::defect(world)?;
    if let Some(Defect::NotExecutable(path)) = &defect
        && agent::PLUGINS.map(agent::plugin_path).contains(path)
    {
        return Ok(vec![Effect::Run(Command::new(
            "chmod",
            ["755", &path.to_string_lossy()],
        ))]);
    }
    let mut repairs = Vec::new();
    // An edit by hand stays for as long as pods get a working network.
    let has_failed = Evidence::read(world).failure().is_some();
    if (defect.is_some() || has_failed) && cluster::agent_service(world)?.is_none() {
        repairs = installers_files(world)?;
    }
    if matches!(suspected_fault(world)?, Some(Fault::Refused(why)) if why.contains("Unauthorized"))
    {
        let account = Kind::of::<ServiceAccount>().named(CNI_PLUGIN);
        // The leader makes a lost account again.
        let exists = world.object(&account)?.is_some();
        repairs.extend(exists.then(|| Effect::RenewToken {
            account,
            kubeconfig: KUBECONFIG.into(),
        }));
    }
    Ok(repairs)
}

/// Writes the files as the installer of the pod that runs did, so that no change comes out of turn.
fn installers_files(world: &World) -> Seen<Vec<Effect>> {
    let Some(template) = template(world)? else {
        return Ok(Vec::new());
    };
    let access = world
        .etcd_if_involved()?
        .filter(|_| template.contains(conflist::PLACEHOLDERS.key));
    let endpoints = access.map(Access::connection_string).unwrap_or_default();
    let (places, mut files) = (conflist::installed(&endpoints), Vec::new());
    if let Some(access) = access {
        files.extend([
            (places.ca.into(), access.ca.clone()),
            (places.certificate.into(), access.certificate.clone()),
            (places.key.into(), access.key.expose().into()),
        ]);
    }
    let node = cluster::kubernetes_node(world)?.name();
    let text = places
        .fill_in(&template)
        .replace(conflist::NODE_PLACEHOLDER, node);
    files.push((
        conflist::conf_path(world.networking()),
        mended(world, text)?,
    ));
    let mut writes = Vec::new();
    for (path, text) in files {
        if world.read_text(&path)?.as_ref() != Some(&text) {
            writes.extend(world.ensure_file(path, text, 0o600)?);
        }
    }
    Ok(writes)
}

/// The CNI file as it was `installed`, with the plugins that other products have chained since.
fn mended(world: &World, installed: String) -> Seen<String> {
    let present = world
        .read_text(conflist::conf_path(world.networking()))?
        .unwrap_or_default();
    let exists = |plugin: &str| world.has_file(agent::plugin_path(plugin)) != Ok(false);
    Ok(conflist::keeping_chained(installed, present, exists))
}

/// `None` for an earlier charm's pod, which takes it from a ConfigMap that may have changed since.
fn template(world: &World) -> Seen<Option<String>> {
    let Some(pod) = cluster::own_agent_pod(world)? else {
        return Ok(None);
    };
    let pod = world
        .object(&Kind::of::<Pod>().named(&pod.metadata.name))?
        .unwrap_or_default();
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let mut variables =
        items(&pod["spec"]["initContainers"]).flat_map(|container| items(&container["env"]));
    let variable = variables.find(|variable| variable["name"] == CNI_TEMPLATE);
    Ok(variable.and_then(|variable| Some(variable["value"].as_str()?.into())))
}
