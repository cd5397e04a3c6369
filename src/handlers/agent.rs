//! The agent on this machine: the DaemonSet's pod or a service, and never both.

use std::path::Path;
use std::time::Duration;

use super::{Plan, node};
use crate::calico::cni;

use crate::calico::rollout::Fetch;
use crate::calico::service::{self, AGENT_UNIT, FETCH_UNIT, OLD_AGENT_UNIT_FILE};
use crate::calico::steps::Stage;
use crate::datastore::records::Rollout;
use crate::health::{Reason, Seen};
use crate::host::systemd::{quoted, unit_path};
use crate::host::{Command, paths};
use crate::world::{CALICO_RESOURCE, CNI_PLUGINS, Effect, World};

pub(super) const IMAGE_RESOURCE: &str = "calico-node-image";

/// Stopping the old container and clearing up after it.
const RESTART_DEADLINE: Duration = Duration::from_secs(15);

pub(super) fn systemctl_waiting<const N: usize>(args: [&str; N]) -> Effect {
    Effect::Run(Command::new("systemctl", args).within(RESTART_DEADLINE))
}

pub fn run(world: &World) -> Seen<Plan> {
    let rollout = world.rollout()?;
    let name = world.seat_name()?;
    // The leader gives a node its turn only when the new agent's images are on it.
    // A turn is for one change. If this unit has seen a later one first, it waits for the leader.
    let wanted = world.service_spec(&rollout.active)?.digest();
    let progress = rollout
        .progress
        .as_ref()
        .filter(|progress| progress.service == wanted);
    let has_turn = progress.is_some_and(|progress| progress.turn.contains(&name));
    // There is no going back to Calico 2, and the agents that have left it need this one as a peer.
    let missed_turn = (rollout.is_at_rest() || rollout.is_migration())
        && progress.is_some_and(|progress| progress.passed_over.contains(&name));
    match world.needs_service(&rollout.active)? {
        true => run_service(world, &rollout.active, has_turn || missed_turn),
        false => admit_pod(world, has_turn),
    }
}

fn is_admitted(world: &World) -> Seen<bool> {
    Ok(world.local_node()?.is_some_and(node::is_admitted))
}

/// Until its turn, the service that is there stays as it is, and running.
fn keep_service(world: &World) -> Seen<Plan> {
    let is_stopped = world.agent_service()?.is_some_and(|agent| agent.is_ours)
        && !world.is_unit_started(AGENT_UNIT);
    Ok(Plan::default().repair(is_stopped.then(|| systemctl_waiting(["start", AGENT_UNIT]))))
}

/// Lets the DaemonSet start its pod here, now that the agent will find its address.
fn admit_pod(world: &World, has_turn: bool) -> Seen<Plan> {
    let node = world.kubernetes_node()?.name();
    let (plan, is_admitted) = (Plan::for_inputs(node), is_admitted(world)?);
    match world.agent_service()? {
        Some(_) if !has_turn && !is_admitted => keep_service(world),
        Some(_) => Ok(plan.repair(remove_service(world)?)),
        None if is_admitted => Ok(plan),
        // Stopping the reactive charms' service does not always end its container.
        None if world.has_agent_container()? => Ok(plan.repair(remove_container(world)?)),
        None => Ok(plan.repair([node::admit(node)])),
    }
}

fn remove_container(world: &World) -> Seen<Vec<Effect>> {
    let steps = world
        .runtime()?
        .into_iter()
        .flat_map(|runtime| runtime.remove_container());
    Ok(steps
        .map(|step| Effect::Optional(vec![Effect::Run(step)]))
        .collect())
}

/// The unit files go last, since they are what shows that there is anything to remove.
pub fn remove_service(world: &World) -> Seen<Vec<Effect>> {
    if world.agent_service()?.is_none() {
        return Ok(Vec::new());
    }
    let mut effects = vec![
        Effect::systemctl(["disable", AGENT_UNIT]),
        systemctl_waiting(["stop", AGENT_UNIT]),
        Effect::forget_failure_of(AGENT_UNIT),
    ];
    effects.extend(if world.has_agent_container()? {
        remove_container(world)?
    } else {
        Vec::new()
    });
    let files = [
        service::STAMPS.into(),
        OLD_AGENT_UNIT_FILE.into(),
        unit_path(AGENT_UNIT),
    ];
    effects.extend(files.map(Effect::RemoveFile));
    effects.push(Effect::systemctl(["daemon-reload"]));
    Ok(effects)
}

fn run_service(world: &World, stage: &Stage, has_turn: bool) -> Seen<Plan> {
    let (spec, node) = (
        world.service_spec(stage)?,
        world.local_node()?.map(|node| node.name()),
    );
    let unit = spec.unit(&world.required_runtime()?, &world.calico_node_name()?, node);
    let (plan, write_unit) = (
        Plan::for_inputs(&unit),
        world.ensure_file(unit_path(AGENT_UNIT), unit, 0o644)?,
    );
    let is_current = world.has_file(service::stamp(&spec.digest()))?;
    let has_pod = node.is_some() && world.own_agent()?.is_some();
    if !is_current {
        let runs_another =
            is_admitted(world)? || (write_unit.is_some() && world.agent_service()?.is_some());
        if runs_another && !has_turn {
            return keep_service(world);
        }
        match world.service_preparation(stage)? {
            Fetch::Done => {}
            Fetch::Pending => {
                return Ok(plan
                    .hold(Reason::FetchingImages.with(format!("{} on this node", stage.release))));
            }
            Fetch::Failed(cause) => return Ok(plan.hold(Reason::ImageUnavailable.with(cause))),
        }
    }
    if let Some(node) = node.filter(|_| has_pod || is_admitted(world) == Ok(true)) {
        let waiting =
            Reason::AgentNotReady.with("the DaemonSet's pod must go before the service starts");
        return Ok(plan
            .repair(is_admitted(world)?.then(|| node::close(node)))
            .hold(waiting));
    }
    let load = [
        Effect::systemctl(["daemon-reload"]),
        Effect::systemctl(["reenable", AGENT_UNIT]),
    ];
    let old_unit = world
        .has_file(OLD_AGENT_UNIT_FILE)?
        .then(|| Effect::RemoveFile(OLD_AGENT_UNIT_FILE.into()));
    let plan = plan.repair(write_unit).repair(old_unit);
    if is_current && world.is_unit_started(AGENT_UNIT) {
        return Ok(plan.once(load));
    }
    Ok(plan
        .repair(load)
        .repair([systemctl_waiting(["restart", AGENT_UNIT])]))
}

/// What the DaemonSet's installer does elsewhere. It waits for our service: the plugins and the
/// agent must be of one generation.
pub fn install_cni(world: &World) -> Seen<Plan> {
    let rollout = world.rollout()?;
    // In the middle of a rollout, the next pod's images may not be here yet.
    if world.lost_cni_file()?.is_some() && rollout.is_at_rest() {
        let pod = world.own_agent()?.map(|pod| pod.metadata.name.clone());
        return Ok(Plan::default().repair(pod.map(Effect::RestartAgent)));
    }
    if world.local_node()?.is_none() || !world.agent_service()?.is_some_and(|agent| agent.is_ours) {
        return Ok(Plan::default());
    }
    let resource = world.resource_with_cni_plugins()?;
    let unpack = |name: &&str| {
        let (archive, to) = (resource.clone()?, Path::new(paths::CNI_BIN_DIR).join(name));
        Some(Effect::Unpack {
            resource: CALICO_RESOURCE.into(),
            archive,
            to,
        })
    };
    let plugins: Vec<Effect> = CNI_PLUGINS.iter().filter_map(unpack).collect();
    let conflist = calicos_cni_file(world, &rollout)?;
    let plan = Plan::for_inputs(&resource.map(|path| world.stat(path)).transpose()?);
    match world.has_cni_plugins()? {
        // A resource that holds only calicoctl leaves those that are installed.
        true => Ok(plan.repair(conflist).once(plugins)),
        false if plugins.is_empty() => Ok(plan
            .hold(Reason::ImageUnavailable.with("attach a calico resource with the CNI plugins"))),
        false => Ok(plan.repair(plugins).repair(conflist)),
    }
}

/// Canal's follows Flannel's lease instead.
fn calicos_cni_file(world: &World, rollout: &Rollout) -> Seen<Vec<Effect>> {
    if !world.flavor().is_calico() {
        return Ok(Vec::new());
    }
    let (config, endpoints) = (world.config()?, world.etcd_access()?.connection_string());
    let network = cni::Network {
        name: &rollout.cni_network,
        release: rollout.active.release,
        assigned: &config.network.families(),
        mtu: config.network.pod_mtu,
    };
    let (folder, conflist) = (
        Path::new(paths::CNI_CONFIG_DIR),
        network.conflist(&cni::Places::on_host(&endpoints)),
    );
    let write = world.ensure_file(folder.join(cni::CONF_FILE), conflist, 0o644)?;
    // The first charms wrote this file, which sorts before ours.
    let shadowing = world.removals([folder.join("10-calico.conf")])?;
    Ok(write.into_iter().chain(shadowing).collect())
}

/// Has systemd get the image of the stage that is coming, outside any hook.
pub fn fetch_image(world: &World) -> Seen<Plan> {
    let rollout = world.rollout()?;
    let stage = rollout.coming();
    if !world.needs_service(stage)? || world.has_image(&stage.images.node)? {
        // Or the next hook that asks Juju anew would write the store, only to forget it.
        world.forget_resource(IMAGE_RESOURCE);
        return Ok(Plan::default().repair(remove_fetch(world)?));
    }
    let archive = world
        .resource_named(IMAGE_RESOURCE)?
        .map(|(path, _)| path.to_string_lossy().into_owned());
    let fetch = world
        .required_runtime()?
        .fetch(&stage.images.node, archive.as_deref());
    let proxy_file = world.files().proxy();
    let proxy: String = world
        .context
        .proxy
        .iter()
        .map(|(name, value)| format!("{name}={}\n", quoted(value.expose())))
        .collect();
    let unit = service::fetch_unit(&fetch, &proxy_file.to_string_lossy());
    let start = [
        Effect::systemctl(["daemon-reload"]),
        Effect::systemctl(["restart", FETCH_UNIT]),
    ];
    let plan = Plan::for_inputs(&unit)
        .repair(world.ensure_file(proxy_file, proxy, 0o600)?)
        .repair(world.ensure_file(unit_path(FETCH_UNIT), unit, 0o644)?)
        .note([Reason::FetchingImages.with(format!("{} on this node", stage.release))]);
    Ok(if world.is_unit_started(FETCH_UNIT) {
        plan.once(start)
    } else {
        plan.repair(start)
    })
}

pub fn remove_fetch(world: &World) -> Seen<Vec<Effect>> {
    if !world.has_file(unit_path(FETCH_UNIT))? {
        return Ok(Vec::new());
    }
    Ok(vec![
        Effect::Optional(vec![Effect::systemctl(["stop", FETCH_UNIT])]),
        Effect::forget_failure_of(FETCH_UNIT),
        Effect::RemoveFile(world.files().proxy()),
        Effect::RemoveFile(unit_path(FETCH_UNIT)),
        Effect::systemctl(["daemon-reload"]),
    ])
}
