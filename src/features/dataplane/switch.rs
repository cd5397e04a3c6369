//! After a change between iptables and nftables, clears the rules that Felix has left behind.
//!
//! Before v3.31 Felix does not. They know no pod that is made later, and drop its traffic.

use super::rules;
use crate::calico::ResourceKind::FelixConfiguration;
use crate::calico::capability::Capability;
use crate::calico::field::NFTABLES_MODE;
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::features::felix;
use crate::flag::Flag;
use crate::world::{Plan, World};

pub fn clear_old_rules(world: &World) -> Seen<Plan> {
    let rollout = cluster::rollout(world)?;
    let releases = Vec::from_iter(
        rollout
            .finished
            .iter()
            .chain([&rollout.active])
            .map(|stage| stage.release),
    );
    if !releases
        .iter()
        .any(|it| it.has(Capability::Nftables) && !it.has(Capability::ClearsOtherDataplane))
    {
        return Ok(Plan::for_inputs(&()));
    }
    let is_nftables = felix::setting_here(world, NFTABLES_MODE)?.as_deref() == Some("Enabled");
    // Listing all rules is costly, so it is done once for each write of Felix's settings. The mode
    // alone would not do, as it can go there and back between two hooks.
    let revisions = [
        world.calico_global(FelixConfiguration)?,
        felix::own_resource(world)?,
    ]
    .map(|it| it.revision);
    let plan = Plan::for_inputs(&revisions);
    if world.flag(Flag::OldRulesCleared).as_ref() == Some(&plan.inputs) || world.is_dry_run() {
        return Ok(plan);
    }
    let in_nftables = rules::remove_from_nftables(world)?;
    if !is_nftables && in_nftables.as_ref().is_none_or(Vec::is_empty) {
        return Ok(plan);
    }
    let in_iptables = rules::remove_from_iptables(world, &rules::FELIX)?;
    let (old, new, name) = match (is_nftables, in_nftables) {
        (true, _) if in_iptables.is_empty() => return Ok(plan),
        (true, Some(in_nftables)) => (in_iptables, in_nftables, "nftables"),
        (false, Some(in_nftables)) => (in_nftables, in_iptables, "iptables"),
        (_, None) => {
            let why = "Felix's old rules in iptables cannot be cleared safely without nft; install the package nftables";
            return Ok(plan.hold(Reason::HostUnfit.with(why)));
        }
    };
    // The old rules hold the policy until the new ones do.
    Ok(match new.is_empty() {
        true => plan.hold(Reason::OldRules.with(format!("Felix has none in {name} yet"))),
        false => plan.repair(old),
    })
}
