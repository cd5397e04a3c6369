//! The two ends of a unit that come with no hook, and that the timer finds out about.
//!
//! Juju 4 may drop a unit before `stop` and `remove`. And a refresh back to an earlier charm
//! runs only that charm's hooks.

use jiff::SignedDuration;
use k8s_openapi::api::apps::v1::DaemonSet;
use log::info;

use super::agent::{self, systemctl_waiting};
use super::{monitoring, nrpe, removal};
use crate::calico::manifests::PULLER;
use crate::calico::service::{AGENT_UNIT, OLD_AGENT_UNIT_FILE, STAMPS};
use crate::datastore::records::{self, Report};
use crate::flannel;
use crate::health::{Reason, Seen};
use crate::host::paths;
use crate::host::systemd::unit_path;
use crate::kubernetes::Kind;
use crate::metadata::Metadata;
use crate::timer;
use crate::world::{Effect, World};

type Step = fn(&World) -> Seen<Vec<Effect>>;

/// How long a removal is tried again before the key goes, whatever is left in the cluster.
const PATIENCE: SignedDuration = SignedDuration::from_mins(10);
const GONE_SINCE_MEMO: &str = "gone-since";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Departure {
    /// The unit is gone, and no charm runs Calico here.
    Removed,
    /// The unit is gone, and Juju is unpacking a charm that may be its successor.
    Undecided,
    /// The unit is gone, and a new one of this charm has its machine.
    Succeeded,
    /// An earlier charm runs Calico here, in this unit or in its place.
    HandedBack { is_reactive: bool },
}

/// If the unit no longer runs this charm, clears up after it and says so. The timer is the last to
/// go, so after an error it tries again.
pub fn clear_up(world: &mut World) -> Seen<bool> {
    let Some(departure) = departure(world)? else {
        return Ok(false);
    };
    info!("{} no longer runs this charm: {departure:?}", world.unit());
    world.fall_back_on_installed_credentials();
    let steps: &[Step] = match departure {
        Departure::Removed | Departure::Undecided => {
            let is_last_chance = has_waited_enough(world);
            let may_leave = departure == Departure::Removed || is_last_chance;
            if !(may_leave && removal::leave_machine(world, is_last_chance)) {
                return Err(Reason::HostFailure.with("the unit has not been cleared away yet"));
            }
            &[]
        }
        Departure::Succeeded => &[monitoring::uninstall, removal::datastore_entries],
        Departure::HandedBack { is_reactive } => &[
            restore_flannel_credentials,
            monitoring::uninstall,
            nrpe::uninstall,
            agent::remove_fetch,
            forget_takeover,
            // The ops charm runs every agent as a pod.
            if is_reactive {
                restore_services
            } else {
                agent::remove_service
            },
        ],
    };
    for step in steps.iter().chain(&[timer::remove_files as Step]) {
        for effect in step(world)? {
            info!("clear up: {effect}");
            world.carry_out_on_any_unit(&effect)?;
        }
    }
    Ok(true)
}

fn has_waited_enough(world: &mut World) -> bool {
    let since = world.memo(GONE_SINCE_MEMO).unwrap_or(world.host().now());
    world.set_memo(GONE_SINCE_MEMO, &since);
    // With a full disk the wait would never end.
    world.save_store().is_err() || world.age_of(since).abs() >= PATIENCE
}

fn departure(world: &World) -> Seen<Option<Departure>> {
    let holds = |unit, name| world.has_file(paths::charm_folder(unit).join(name));
    let handed_back = |unit| {
        let is_reactive = holds(unit, "reactive")?;
        Ok(Some(Departure::HandedBack { is_reactive }))
    };
    let (own, units) = (world.unit(), world.units_here()?);
    if units.contains(own) {
        let is_earlier = |charm: Metadata| charm.flavor().is_some() && !charm.is_ours();
        return match !holds(own, paths::CHARM_PROGRAM)?
            && world.metadata_of(own)?.is_some_and(is_earlier)
        {
            true => handed_back(own),
            false => Ok(None),
        };
    }
    // With no agent at all to be seen, nothing says that the unit's has been removed.
    if world.list_files(paths::JUJU_AGENTS)?.is_empty() {
        return Ok(None);
    }
    let mut departure = Departure::Removed;
    for unit in &units {
        match world.metadata_of(unit)? {
            Some(charm) if charm.flavor() != Some(world.flavor()) => {}
            Some(charm) if charm.is_ours() => return Ok(Some(Departure::Succeeded)),
            Some(_) => return handed_back(unit),
            None => departure = Departure::Undecided,
        }
    }
    Ok(Some(departure))
}

/// Canonical's canal writes these once, and the takeover has removed them.
fn restore_flannel_credentials(world: &World) -> Seen<Vec<Effect>> {
    let mut effects = Vec::new();
    for (ours, name) in [
        (paths::ETCD_CA, "ca"),
        (paths::ETCD_CERT, "cert"),
        (paths::ETCD_KEY, "key"),
    ] {
        let theirs = format!("{}/client-{name}.pem", flannel::service::OLD_CREDENTIALS);
        if !world.flavor().is_calico()
            && !world.has_file(&theirs)?
            && let Some(contents) = world.read_file(ours)?
        {
            effects.extend(world.ensure_file(theirs, contents, 0o600)?);
        }
    }
    Ok(effects)
}

/// So that a later takeover starts from what it finds. No unit of this charm may be left to lead, so
/// each does it. The record of a locked upgrade stays, as it is the only licence to unlock.
fn forget_takeover(world: &World) -> Seen<Vec<Effect>> {
    let report = records::report_key(world.unit());
    let mut effects = Vec::new();
    for key in [
        &report,
        records::ROLLOUT,
        records::LAST_GOOD,
        records::CONDITIONS,
    ] {
        effects.extend(world.record_at::<Report>(key)?.delete().map(Effect::Record));
    }
    let puller = Kind::of::<DaemonSet>().named(PULLER);
    effects.extend(world.object(&puller)?.map(|_| Effect::DeleteObject(puller)));
    Ok(effects)
}

/// Our unit files hide the earlier charm's. Each stays until that charm has written its own again.
fn restore_services(world: &World) -> Seen<Vec<Effect>> {
    let mut effects = Vec::new();
    for (name, theirs, stamps) in [
        (
            flannel::service::UNIT,
            flannel::service::OLD_UNIT_FILE,
            flannel::service::STAMPS,
        ),
        (AGENT_UNIT, OLD_AGENT_UNIT_FILE, STAMPS),
    ] {
        let has_ours = world.has_file(unit_path(name))?;
        if !world.has_file(theirs)? {
            if has_ours {
                let cause =
                    format!("{name} stays as it is until the earlier charm writes {theirs}");
                return Err(Reason::OtherCharm.with(cause));
            }
            continue;
        }
        if has_ours {
            // Our unit knows how to end its container. Theirs does not always.
            effects.push(systemctl_waiting(["disable", "--now", name]));
            // With the stamps, a later takeover would take their service for ours.
            effects.extend(world.removals([stamps.into(), unit_path(name)])?);
        }
        // Also without ours, since the last try may have ended just after removing it.
        effects.push(Effect::systemctl(["daemon-reload"]));
        effects.push(Effect::systemctl(["enable", "--now", "--no-block", name]));
    }
    Ok(effects)
}
