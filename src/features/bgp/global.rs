//! The BGP settings that the cluster shares. The leader writes them.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::options::Options;
use super::{filters, mesh, passwords, peer, peers};
use crate::calico::{Readiness, ResourceKind};
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::config::Problem;
use crate::reactive::Digest;
use crate::words::{name_some, texts};
use crate::world::{Effect, Plan, World};

pub fn configure(world: &World) -> Seen<Plan> {
    let options = world.options::<Options>()?;
    let passwords = passwords::installed_keys(world)?;
    let reason_to_stay = match !options.mesh && mesh::mesh_is_on(world)? {
        true => reason_to_keep_mesh(world, options)?,
        false => None,
    };
    let mesh = options.mesh || reason_to_stay.is_some();
    let mut global = world.calico_global(ResourceKind::BgpConfiguration)?;
    options.write_global(&mut global, mesh, &passwords);

    let mut reflectors = mesh::reflector_peer(world)?;
    let (mut add, mut remove, mut lingering) = (None, None, None);
    if options.reflector_label.is_some() || (mesh && !options.reflector_ids.is_empty()) {
        if reflectors.exists() && reflectors.managed_fields().is_empty() {
            return Err(Reason::NotOurs.with(reflectors));
        }
        peer::write_reflector_peer(&mut reflectors, &passwords);
        add = Effect::save(reflectors)?;
    } else if !reflectors.managed_fields().is_empty() {
        // Until its unit has taken the label off, a reflector may have no other sessions.
        match mesh::labelled_reflector(world)? {
            Some(node) => lingering = Some(format!("{node} is still a reflector for every node")),
            None => remove = Some(Effect::Delete(reflectors)),
        }
    }
    // Labels change after the options have been checked.
    let contradictions = peers::contradictions(world, options)?.into_iter().take(1);
    let warnings = contradictions.chain(unmatched_entries(world, options)?);
    // New sessions are added before old ones go.
    let inputs = Digest::of(&(options, mesh, &passwords));
    Ok(Plan {
        inputs,
        ..filters::configure(world, options)?
    }
    .repair(add)
    .repair(Effect::save(global)?)
    .repair(remove)
    .note(reason_to_stay.map(|why| Reason::MeshStillOn.with(why)))
    .note(lingering.map(|why| Reason::BgpChanging.with(why)))
    .note(warnings.map(|problem| Reason::ConfigWarning.with(problem))))
}

fn reason_to_keep_mesh(world: &World, options: &Options) -> Seen<Option<String>> {
    let network = world.options()?;
    // Before any agent has started there are no routes to lose.
    if cluster::readiness(world)? == Readiness::Unset
        || mesh::bgp_families(world, network)?.is_empty()
    {
        return Ok(None);
    }
    let (nodes, members) = (mesh::bgp_nodes(world)?, cluster::members(world)?);
    let mut reports = cluster::reports(world)?;
    let wanted = Some(Digest::of(options));
    reports.retain(|report| report.peered_for == wanted);
    let mut peered = BTreeSet::from_iter(reports.iter().map(|report| &report.calico_node));
    match &options.reflector_label {
        Some(_) if nodes.values().any(peer::is_labelled_reflector) => {}
        Some(label) => {
            return Ok(Some(format!(
                "no node labelled {label} is a route reflector yet"
            )));
        }
        None => {
            for (member, _) in mesh::without_peers(world, options, network, &members)? {
                peered.remove(&member.calico_node);
            }
        }
    }
    let waiting = name_some(nodes.keys().filter(|node| !peered.contains(node)));
    Ok((!waiting.is_empty()).then(|| format!("no other BGP session yet on {waiting}")))
}

/// Entries of the options that apply to no unit. They are no errors, since one may be yet to come.
fn unmatched_entries(world: &World, options: &Options) -> Seen<Vec<Problem>> {
    fn keys<K, V>(map: &BTreeMap<K, V>) -> Vec<&K> {
        map.keys().collect()
    }
    let by_unit = [
        ("unit-as-numbers", keys(&options.unit_as_numbers)),
        ("unit-bgp-peers", keys(&options.unit_peers)),
        ("route-reflector-cluster-ids", keys(&options.reflector_ids)),
    ];
    let by_subnet = [
        ("subnet-as-numbers", keys(&options.subnet_as_numbers)),
        ("subnet-bgp-peers", keys(&options.subnet_peers)),
    ];
    let mut unmatched = Vec::new();
    if by_unit.iter().any(|(_, numbers)| !numbers.is_empty()) {
        let units = BTreeSet::from_iter(world.known_units()?.iter().map(|unit| unit.number));
        for (option, mut numbers) in by_unit {
            numbers.retain(|number| !units.contains(number));
            unmatched.push((option, texts(numbers)));
        }
    }
    if by_subnet.iter().any(|(_, subnets)| !subnets.is_empty()) {
        let members = cluster::members(world)?;
        let addresses = members
            .iter()
            .flat_map(|member| &member.addresses)
            .map(IpNet::addr);
        for (option, mut subnets) in by_subnet {
            subnets.retain(|subnet| !addresses.clone().any(|own| subnet.contains(&own)));
            unmatched.push((option, texts(subnets)));
        }
    }
    if options.reflector_label.is_some() && mesh::labelled_reflector(world)?.is_none() {
        unmatched.push(("route-reflector-label", texts(&options.reflector_label)));
    }
    let mut selective = Vec::from_iter(
        options
            .peers
            .iter()
            .filter(|peer| peer.node_selector.is_some()),
    );
    if !selective.is_empty() {
        let nodes = cluster::nodes(world)?;
        selective.retain(|peer| !nodes.iter().any(|node| peer.is_for(&node.metadata.labels)));
        unmatched.push((
            "global-bgp-peers",
            texts(selective.iter().flat_map(|peer| &peer.node_selector)),
        ));
    }
    unmatched.retain(|(_, keys)| !keys.is_empty());
    let problem =
        |(option, keys)| Problem::new(option, format!("no unit matches {}", name_some(keys)));
    Ok(unmatched.into_iter().map(problem).collect())
}
