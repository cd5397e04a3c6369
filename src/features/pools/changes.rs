//! How to get from the pools there are to the ones wanted.

use ipnet::IpNet;
use jiff::Timestamp;

use crate::calico::field::*;
use crate::calico::network::overlap;
use crate::calico::{Pool, Resource, ResourceKind};
use crate::flavor::Networking;

/// Marks a pool that the charm has disabled in order to delete it, with the time.
const RETIRED_ANNOTATION: &str = "calico.charm/retired";

const EVERY_NODE: &str = "all()";

fn write_into(pool: &Pool, resource: &mut Resource) {
    if !resource.exists() {
        resource.set(CIDR, Some(pool.cidr));
        resource.set(BLOCK_SIZE, Some(pool.effective_block_size()));
    }
    resource.manage([
        IPIP_MODE.is(Some(pool.encapsulation.ipip)),
        VXLAN_MODE.is(Some(pool.encapsulation.vxlan)),
        NODE_SELECTOR.is(pool.node_selector.clone()),
        DISABLE_BGP_EXPORT.is(pool.disable_bgp_export.then_some(true)),
        ALLOWED_USES.is(Some(pool.uses.clone()).filter(|uses| !uses.is_empty())),
    ]);
    // The controller of load balancers takes it for granted that calicoctl has filled this in.
    if pool.is_for_load_balancers() && !resource.has(ASSIGNMENT_MODE) {
        resource.set(ASSIGNMENT_MODE, Some("Automatic".into()));
    }
    // Calico stores false as absent, and a missing selector as this one.
    resource.set(NAT_OUTGOING, pool.nat_outgoing.then_some(true));
    if !resource.has(NODE_SELECTOR) {
        resource.set(NODE_SELECTOR, Some(EVERY_NODE.into()));
    }
    // Only our own disabling is undone. An operator's stands.
    if is_retired(resource) {
        resource.set_annotation(RETIRED_ANNOTATION, None);
        resource.set(DISABLED, None);
    }
}

fn is_ours(pool: &Resource) -> bool {
    !pool.managed_fields().is_empty() || is_retired(pool)
}

fn is_in_the_way(pool: &Pool, wanted: &[Pool]) -> bool {
    let clashes = |new: &Pool| new.cidr != pool.cidr && overlap(&new.cidr, &pool.cidr);
    wanted.iter().any(clashes)
}

/// Marks a pool as ours if it has a name that the Python charms gave theirs, which bear no mark.
/// Canal's may be a leftover on another range, and is touched only if that is in the way.
pub fn inherit(networking: Networking, wanted: &[Pool], resource: &mut Resource) {
    let Some(pool) = Pool::of(resource).filter(|_| !is_ours(resource)) else {
        return;
    };
    let is_inherited = match networking {
        Networking::Calico => ["ipv4", "ipv6"].contains(&pool.name.as_str()),
        Networking::Flannel => pool.name == "default" && is_in_the_way(&pool, wanted),
    };
    if is_inherited {
        resource.manage([
            IPIP_MODE.is(Some(pool.encapsulation.ipip)),
            VXLAN_MODE.is(Some(pool.encapsulation.vxlan)),
        ]);
    }
}

fn is_unwanted(pool: &Resource, wanted: &[Pool]) -> bool {
    let is_wanted = |pool: Pool| wanted.iter().any(|other| other.cidr == pool.cidr);
    is_ours(pool) && !Pool::of(pool).is_none_or(is_wanted)
}

pub fn is_retired(pool: &Resource) -> bool {
    pool.annotation(RETIRED_ANNOTATION).is_some()
}

pub fn is_disabled(pool: &Resource) -> bool {
    pool.get(DISABLED) == Some(true)
}

/// The pools that can be deleted at once, and the others. Under Flannel a pool hands out no address
/// and only has Felix masquerade, so one that is in the way of its successor need not drain.
pub fn disposable(
    networking: Networking,
    wanted: &[Pool],
    existing: Vec<Resource>,
) -> (Vec<Resource>, Vec<Resource>) {
    existing.into_iter().partition(|resource| {
        networking == Networking::Flannel
            && is_ours(resource)
            && Pool::of(resource).is_some_and(|pool| is_in_the_way(&pool, wanted))
    })
}

/// Why a wanted pool cannot be had.
#[derive(Debug, PartialEq, Eq)]
pub struct Conflict {
    pub wanted: IpNet,
    pub cause: String,
}

/// The pools to keep, edited to be as wanted.
pub fn kept(wanted: &[Pool], existing: &[Resource]) -> Result<Vec<Resource>, Conflict> {
    let mut names: Vec<String> = existing.iter().map(|pool| pool.name.clone()).collect();
    let mut kept = Vec::new();
    for pool in wanted {
        let conflict = |cause| Conflict {
            wanted: pool.cidr,
            cause,
        };
        let mut resource = match counterpart(pool, existing).map_err(conflict)? {
            Some(resource) => resource.clone(),
            None => Resource::new(ResourceKind::IpPool, &free_name(pool, &names), None),
        };
        let by_operator = is_disabled(&resource) && !is_retired(&resource);
        let is_given_up = |old: &Resource| !is_disabled(old) && is_unwanted(old, wanted);
        if by_operator && existing.iter().any(is_given_up) {
            let cause = format!(
                "pool {} for {} was disabled by hand; enable it with calicoctl first",
                resource.name, pool.cidr
            );
            return Err(conflict(cause));
        }
        names.push(resource.name.clone());
        write_into(pool, &mut resource);
        kept.push(resource);
    }
    Ok(kept)
}

/// A pool is known by its range, whatever its name: that cannot change, and pods depend on it.
fn counterpart<'a>(
    wanted: &Pool,
    existing: &'a [Resource],
) -> Result<Option<&'a Resource>, String> {
    let mut pools = existing
        .iter()
        .filter_map(|resource| Some((resource, Pool::of(resource)?)));
    let Some((resource, found)) = pools.find(|(_, pool)| overlap(&pool.cidr, &wanted.cidr)) else {
        return Ok(None);
    };
    let (name, range, size) = (&found.name, found.cidr, found.effective_block_size());
    let detour = format!("move to a range outside it first, and come back once {name} is deleted");
    if range != wanted.cidr {
        let way = match is_ours(resource) {
            true => &detour,
            false => "choose another range, or delete that pool",
        };
        let cidr = wanted.cidr;
        return Err(format!("{cidr} overlaps pool {name} ({range}); {way}"));
    }
    if wanted.block_size.is_some_and(|wanted| wanted != size) {
        return Err(format!(
            "pool {name} has /{size} blocks, which cannot change; {detour}"
        ));
    }
    if wanted.is_for_load_balancers() != found.is_for_load_balancers() {
        return Err(format!(
            "pool {name} cannot change between pods and load balancers; {detour}"
        ));
    }
    Ok(Some(resource))
}

/// The wanted name is still taken while the pool that it replaces drains.
fn free_name(pool: &Pool, taken: &[String]) -> String {
    let range = pool.cidr.to_string().replace(['.', ':', '/'], "-");
    let with_range = format!("{}-{range}", pool.name);
    let numbered = (2..).map(|number| format!("{with_range}-{number}"));
    let mut names = [pool.name.clone(), with_range.clone()]
        .into_iter()
        .chain(numbered);
    names.find(|name| !taken.contains(name)).unwrap_or_default()
}

/// A pool of ours that is no longer wanted.
pub struct OldPool {
    /// Edited to be disabled.
    pub resource: Resource,
    pub pool: Pool,
    pub since: Timestamp,
}

pub fn old_pools(wanted: &[Pool], existing: &[Resource], now: Timestamp) -> Vec<OldPool> {
    let retire = |resource: &Resource| {
        let pool = Pool::of(resource)?;
        let marked = resource
            .annotation(RETIRED_ANNOTATION)
            .and_then(|time| time.parse().ok());
        let since = marked.filter(|_| is_disabled(resource)).unwrap_or(now);
        let mut resource = resource.clone();
        resource.set(DISABLED, Some(true));
        resource.set_annotation(RETIRED_ANNOTATION, Some(&since.to_string()));
        Some(OldPool {
            resource,
            pool,
            since,
        })
    };
    let unwanted = existing.iter().filter(|pool| is_unwanted(pool, wanted));
    unwanted.filter_map(retire).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::calico::{reread, stored};

    fn existing(name: &str, cidr: &str) -> Resource {
        let mut pool = stored(ResourceKind::IpPool, name, json!({"cidr": cidr}));
        inherit(Networking::Calico, &[], &mut pool);
        pool
    }

    fn wanted(cidr: &str) -> [Pool; 1] {
        [Pool::of(&existing("ipv4", cidr)).unwrap()]
    }

    #[test]
    fn a_pool_is_adopted_by_its_range_and_keeps_what_an_operator_set() {
        let spec = json!({"cidr": "10.0.0.0/16", "blockSize": 24, "disabled": true, "nodeSelector": "has(a)"});
        let pools = kept(
            &wanted("10.0.0.0/16"),
            &[stored(ResourceKind::IpPool, "10-0-0-0-16", spec)],
        )
        .unwrap();
        assert_eq!(pools[0].name, "10-0-0-0-16");
        assert_eq!(
            (pools[0].get(BLOCK_SIZE), pools[0].get(DISABLED)),
            (Some(24), Some(true))
        );
        assert_eq!(pools[0].get(NODE_SELECTOR).unwrap(), "has(a)");
    }

    #[test]
    fn a_new_range_gets_a_new_pool_and_only_ours_is_retired() {
        let pools = [
            existing("ipv4", "10.0.0.0/16"),
            existing("by-hand", "10.9.0.0/16"),
        ];
        assert_eq!(
            kept(&wanted("10.1.0.0/16"), &pools).unwrap()[0].name,
            "ipv4-10-1-0-0-16"
        );
        let old = old_pools(&wanted("10.1.0.0/16"), &pools, Timestamp::UNIX_EPOCH);
        assert_eq!(
            old.iter().map(|old| &old.resource.name).collect::<Vec<_>>(),
            ["ipv4"]
        );
    }

    #[test]
    fn going_back_enables_the_old_pool_again() {
        let pools = [existing("ipv4", "10.0.0.0/16")];
        let old = reread(
            old_pools(&[], &pools, Timestamp::UNIX_EPOCH)
                .remove(0)
                .resource,
        );
        assert_eq!(old.get(DISABLED), Some(true));
        assert!(!kept(&wanted("10.0.0.0/16"), &[old]).unwrap()[0].has(DISABLED));
    }

    #[test]
    fn the_working_pool_is_not_given_up_for_one_that_an_operator_disabled() {
        let disabled = stored(
            ResourceKind::IpPool,
            "old",
            json!({"cidr": "10.1.0.0/16", "disabled": true}),
        );
        let conflict = kept(
            &wanted("10.1.0.0/16"),
            &[existing("ipv4", "10.0.0.0/16"), disabled],
        )
        .unwrap_err();
        assert!(conflict.cause.contains("disabled by hand"));
    }

    #[test]
    fn an_overlap_is_refused_with_the_way_there() {
        let conflict =
            kept(&wanted("10.0.0.0/15"), &[existing("ipv4", "10.0.0.0/16")]).unwrap_err();
        assert!(
            conflict
                .cause
                .starts_with("10.0.0.0/15 overlaps pool ipv4 (10.0.0.0/16); move")
        );
    }

    #[test]
    fn an_operators_pool_stays_disabled_beside_one_that_is_not_given_up() {
        let spec = json!({"cidr": "10.1.0.0/16", "disabled": true});
        let disabled = stored(ResourceKind::IpPool, "old", spec);
        let pools = [existing("by-hand", "10.0.0.0/16"), disabled];
        assert!(is_disabled(
            &kept(&wanted("10.1.0.0/16"), &pools).unwrap()[0]
        ));
    }

    #[test]
    fn the_size_of_a_pools_blocks_cannot_change() {
        let with_blocks = |size| {
            let mut wanted = wanted("10.0.0.0/16");
            wanted[0].block_size = Some(size);
            kept(&wanted, &[existing("ipv4", "10.0.0.0/16")])
        };
        assert!(with_blocks(26).is_ok());
        assert!(
            with_blocks(24)
                .unwrap_err()
                .cause
                .contains("has /26 blocks")
        );
    }

    #[test]
    fn under_flannel_only_our_pool_or_an_inherited_one_is_deleted_to_make_way() {
        for (name, is_takeover, is_deleted) in [
            ("ipv4", false, true),
            ("default", true, true),
            ("default", false, false),
            ("by-hand", true, false),
        ] {
            let (mut pool, wanted) = (existing(name, "10.0.0.0/16"), wanted("10.0.0.0/15"));
            if is_takeover {
                inherit(Networking::Flannel, &wanted, &mut pool);
            }
            let (deleted, _) = disposable(Networking::Flannel, &wanted, vec![pool]);
            assert_eq!(deleted.len(), usize::from(is_deleted), "{name}");
        }
    }
}
