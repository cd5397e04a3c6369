//! The two ends of a unit that come with no hook, and that the timer finds out about.
//!
//! Juju 4 may drop a unit before `stop` and `remove`. And a refresh back to an earlier charm
//! runs only that charm's hooks.

use jiff::SignedDuration;

use log::info;

use super::removal::{self, Part};
use crate::condition::{Reason, Seen};
use crate::features::legacy::hand_back;
use crate::features::{agent, monitoring, nrpe, proof, report, timer};
use crate::juju::UnitName;
use crate::metadata::{self, Metadata};
use crate::paths;
use crate::world::{Executor, World};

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
pub fn clear_up(executor: &mut Executor) -> Seen<bool> {
    let unit = executor.world().unit();
    let Some(departure) = departure(executor.world())? else {
        return Ok(false);
    };
    info!("{unit} no longer runs this charm: {departure:?}");
    executor.fall_back_on_installed_credentials();
    let parts: &[Part] = match departure {
        Departure::Removed | Departure::Undecided => {
            let is_last_chance = has_waited_enough(executor);
            let may_leave = departure == Departure::Removed || is_last_chance;
            if !(may_leave && removal::leave_machine(executor, is_last_chance)) {
                return Err(Reason::HostFailure.with("the unit has not been cleared away yet"));
            }
            &[]
        }
        Departure::Succeeded => &[monitoring::uninstall, report::withdraw],
        Departure::HandedBack { is_reactive } => &[
            hand_back::restore_flannel_credentials,
            monitoring::uninstall,
            nrpe::uninstall,
            agent::remove_fetch,
            hand_back::forget_takeover,
            // The ops charm runs every agent as a pod.
            match is_reactive {
                true => hand_back::restore_services,
                false => agent::remove_service,
            },
            proof::remove_pods,
        ],
    };
    for part in parts.iter().chain(&[timer::remove_files as Part]) {
        for effect in part(executor.world())? {
            info!("clear up: {effect}");
            executor.perform_on_any_unit(&effect)?;
        }
    }
    Ok(true)
}

fn has_waited_enough(executor: &mut Executor) -> bool {
    let world = executor.world();
    let since = world.memo(GONE_SINCE_MEMO).unwrap_or(world.now());
    let is_overdue = world.age_of(since).abs() >= PATIENCE;
    executor.set_memo(GONE_SINCE_MEMO, &since);
    // With a full disk the wait would never end.
    executor.save_store().is_err() || is_overdue
}

/// The metadata of a unit's charm on this machine. `None` also while Juju is unpacking it.
fn metadata_of(world: &World, unit: &UnitName) -> Seen<Option<Metadata>> {
    let text = world.read_text(paths::charm_folder(unit).join(metadata::FILE))?;
    Ok(text.and_then(|text| Metadata::parse(&text).ok()))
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
            && metadata_of(world, own)?.is_some_and(is_earlier)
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
        match metadata_of(world, unit)? {
            Some(charm) if charm.flavor() != Some(world.flavor()) => {}
            Some(charm) if charm.is_ours() => return Ok(Some(Departure::Succeeded)),
            Some(_) => return handed_back(unit),
            None => departure = Departure::Undecided,
        }
    }
    Ok(Some(departure))
}
