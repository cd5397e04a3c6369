//! The BGP settings that the cluster shares.

use std::collections::BTreeSet;

use super::Plan;
use crate::calico::bgp::{self, Settings};
use crate::calico::readiness::Readiness;
use crate::calico::resource::Kind;
use crate::config::{Config, Problem};
use crate::health::{Reason, Seen, name_some};
use crate::reactive::Digest;
use crate::world::{Effect, World, admission};

pub fn configure(world: &World) -> Seen<Plan> {
    let config = world.config()?;
    let (settings, passwords) = (&config.bgp, world.installed_password_keys()?);

    let mut global = world.calico_global(Kind::BgpConfiguration)?;
    let is_leaving = !settings.mesh && bgp::mesh_is_on(&global);
    let reason_to_stay = if is_leaving {
        reason_to_keep_mesh(world, config)?
    } else {
        None
    };
    let mesh = settings.mesh || reason_to_stay.is_some();
    settings.write_global(&mut global, mesh, &passwords);

    let mut reflectors = world.calico(
        Kind::BgpPeer,
        &bgp::reflector_peer_name(&world.unit().application),
    )?;
    let (mut add, mut remove, mut lingering) = (None, None, None);
    if settings.reflector_label.is_some() || (mesh && !settings.reflector_ids.is_empty()) {
        bgp::write_reflector_peer(&mut reflectors, &passwords);
        add = Effect::save(reflectors)?;
    } else if !reflectors.managed_fields().is_empty() {
        // Until its unit has unmarked it, a reflector may have no other sessions.
        match world
            .bgp_nodes()?
            .into_iter()
            .find(|(_, labels)| bgp::is_labelled_reflector(labels))
        {
            Some((node, _)) => {
                lingering = Some(
                    Reason::BgpChanging.with(format!("{node} is still a reflector for every node")),
                )
            }
            None => remove = Some(Effect::Delete(reflectors)),
        }
    }

    let warnings = unmatched_entries(world, settings)?
        .into_iter()
        .map(|at| Reason::ConfigWarning.with(at));
    // New sessions are added before old ones go.
    Ok(Plan::for_inputs(&(settings, mesh, &passwords))
        .repair(add)
        .repair(Effect::save(global)?)
        .repair(remove)
        .note(reason_to_stay.map(|why| Reason::MeshStillOn.with(why)))
        .note(lingering)
        .note(warnings))
}

fn reason_to_keep_mesh(world: &World, config: &Config) -> Seen<Option<String>> {
    // Before any agent has started there are no routes to lose.
    if world.readiness()? == Readiness::Unset || admission::bgp_families(world, config)?.is_empty()
    {
        return Ok(None);
    }
    let (nodes, members) = (world.bgp_nodes()?, world.members()?);
    let has_reflector =
        config.bgp.reflector_label.is_some() && nodes.values().any(bgp::is_labelled_reflector);
    if let Some(label) = config
        .bgp
        .reflector_label
        .as_ref()
        .filter(|_| !has_reflector)
    {
        return Ok(Some(format!(
            "no node labelled {label} is a route reflector yet"
        )));
    }
    let wanted = Some(Digest::of(&config.bgp));
    let reports = world.reports()?;
    let mut peered: BTreeSet<&str> = reports
        .iter()
        .filter(|at| at.peered_for == wanted)
        .map(|at| at.calico_node.as_str())
        .collect();
    if !has_reflector {
        for (member, _) in admission::without_peers(world, config, &members)? {
            peered.remove(member.calico_node.as_str());
        }
    }
    let waiting: Vec<String> = nodes
        .into_keys()
        .filter(|node| !peered.contains(node.as_str()))
        .collect();
    Ok((!waiting.is_empty())
        .then(|| format!("no other BGP session yet on {}", name_some(&waiting))))
}

/// Not errors, since a unit may be yet to come.
fn unmatched_entries(world: &World, settings: &Settings) -> Seen<Vec<Problem>> {
    let by_unit = [
        (
            "unit-as-numbers",
            Vec::from_iter(settings.unit_as_numbers.keys()),
        ),
        ("unit-bgp-peers", Vec::from_iter(settings.unit_peers.keys())),
        (
            "route-reflector-cluster-ids",
            Vec::from_iter(settings.reflector_ids.keys()),
        ),
    ];
    let by_subnet = [
        (
            "subnet-as-numbers",
            Vec::from_iter(settings.subnet_as_numbers.keys()),
        ),
        (
            "subnet-bgp-peers",
            Vec::from_iter(settings.subnet_peers.keys()),
        ),
    ];
    let mut unmatched = Vec::new();
    if by_unit.iter().any(|(_, keys)| !keys.is_empty()) {
        let units: BTreeSet<u32> = world
            .known_units()?
            .iter()
            .map(|unit| unit.number)
            .collect();
        unmatched.extend(by_unit.map(|(option, keys)| {
            (
                option,
                Vec::from_iter(
                    keys.into_iter()
                        .filter(|key| !units.contains(key))
                        .map(u32::to_string),
                ),
            )
        }));
    }
    if by_subnet.iter().any(|(_, keys)| !keys.is_empty()) {
        let addresses: Vec<_> = world
            .members()?
            .into_iter()
            .flat_map(|member| member.addresses)
            .collect();
        unmatched.extend(by_subnet.map(|(option, keys)| {
            let empty = keys
                .into_iter()
                .filter(|subnet| !addresses.iter().any(|at| subnet.contains(&at.addr())));
            (option, Vec::from_iter(empty.map(ToString::to_string)))
        }));
    }
    if let Some(label) = &settings.reflector_label
        && !world.bgp_nodes()?.values().any(bgp::is_labelled_reflector)
    {
        unmatched.push(("route-reflector-label", vec![label.to_string()]));
    }
    let problems = unmatched.into_iter().filter(|(_, keys)| !keys.is_empty());
    Ok(problems
        .map(|(option, keys)| Problem::new(option, format!("no unit matches {}", name_some(&keys))))
        .collect())
}
