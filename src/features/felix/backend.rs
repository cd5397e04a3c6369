//! Keeps Felix on the iptables backend that holds its rules.
//!
//! No release clears the backend that it does not use. Felix's old chains end in a DROP, so after
//! a change of backend new pods get no traffic until the machine reboots.

use crate::calico::capability::Capability;
use crate::calico::field::IPTABLES_BACKEND;
use crate::calico::{Release, ResourceKind};
use crate::cluster::records::{Backend, Iptables};
use crate::condition::{Reason, Seen};
use crate::host::ReadOnly;
use crate::world::{Effect, World};

/// Whether a table has a chain whose name begins with one of these. Without the backend's program,
/// or if that fails, none is known.
fn has_chain(world: &World, backend: Backend, table: &str, starts: &[&str]) -> Seen<bool> {
    // Merely listing a legacy table creates it.
    let legacy_tables = || world.read_text("/proc/net/ip_tables_names");
    let program = match backend {
        Backend::Legacy if !legacy_tables()?.unwrap_or_default().contains(table) => {
            return Ok(false);
        }
        Backend::Legacy => "iptables-legacy-save",
        Backend::Nft => "iptables-nft-save",
    };
    let rules = world.query(&ReadOnly::iptables_rules(program, table))?;
    let rules = match rules {
        Err(failure) if failure.timeout.is_some() => {
            return Err(Reason::HostFailure.with(failure));
        }
        rules => rules.unwrap_or_default(),
    };
    let mut chains = rules.lines().filter_map(|line| line.strip_prefix(':'));
    Ok(chains.any(|chain| starts.iter().any(|start| chain.starts_with(start))))
}

/// The backends that have such a chain, in the order that Felix looks.
fn with_chain(world: &World, table: &str, starts: &[&str]) -> Seen<Vec<Backend>> {
    let mut found = Vec::new();
    for backend in [Backend::Nft, Backend::Legacy] {
        found.extend(has_chain(world, backend, table, starts)?.then_some(backend));
    }
    Ok(found)
}

/// This machine's. `None` unless exactly one backend holds Felix's rules.
pub fn iptables(world: &World) -> Seen<Option<Iptables>> {
    let [felix] = with_chain(world, "filter", &["cali-"])?[..] else {
        return Ok(None);
    };
    let hints = ["KUBE-IPTABLES-HINT", "KUBE-KUBELET-CANARY"];
    let kubelet = with_chain(world, "mangle", &hints)?.first().copied();
    Ok(Some(Iptables { felix, kubelet }))
}

/// As `iptables`, for a node whose agent is ready. Only a reboot clears a backend.
pub fn iptables_since_boot(world: &World) -> Seen<Option<Iptables>> {
    let boot = world.read_text("/proc/sys/kernel/random/boot_id")?;
    let found = world.memoized("iptables", |last| match last {
        Some((then, found)) if then == boot => Ok((then, found)),
        _ => Ok((boot, iptables(world)?)),
    });
    Ok(found?.1)
}

/// The backend that holds Felix's rules, if this release with this `iptablesBackend` might use the
/// other.
pub fn left_behind(found: Iptables, setting: Option<String>, release: Release) -> Option<Backend> {
    let stays = match setting.filter(|setting| setting != "Auto") {
        Some(setting) => setting == found.felix.to_string(),
        None if release.has(Capability::KubeletsBackend) => found.kubelet == Some(found.felix),
        // Earlier releases use the legacy backend, or prefer it once it holds their rules.
        None => found.felix == Backend::Legacy,
    };
    (!stays).then_some(found.felix)
}

/// Sets the backend for this node alone, if its agent is about to go from the release `running` to
/// one that chooses otherwise.
pub fn pin_backend(world: &World, running: Release, coming: Release) -> Seen<Option<Effect>> {
    if running == coming || running.has(Capability::KubeletsBackend) {
        return Ok(None);
    }
    let mut own = super::staging::own_resource(world)?;
    let global = world.calico_global(ResourceKind::FelixConfiguration)?;
    let setting = own.get(IPTABLES_BACKEND).or(global.get(IPTABLES_BACKEND));
    // A backend that an operator has named is the same for both releases.
    if setting.as_ref().is_some_and(|setting| setting != "Auto") {
        return Ok(None);
    }
    let Some(held) = iptables(world)?.and_then(|found| left_behind(found, setting, coming)) else {
        return Ok(None);
    };
    own.set(IPTABLES_BACKEND, Some(held.to_string()));
    Effect::save(own)
}
