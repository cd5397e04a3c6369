//! IP pools: what Calico allows, and how to get from the pools there are to the ones wanted.

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::network::{Encapsulation, Family, Mode, overlap};
use super::resource::{Kind, Resource, fields};
use crate::flavor::Flavor;

/// Marks a pool that the charm has disabled in order to delete it, with the time.
const RETIRED_ANNOTATION: &str = "calico.charm/retired";

/// What the Python charms called their pools, which bear no other mark.
const INHERITED_NAMES: [&str; 2] = ["ipv4", "ipv6"];

const EVERY_NODE: &str = "all()";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Pool {
    pub name: String,
    pub cidr: IpNet,
    pub encapsulation: Encapsulation,
    pub nat_outgoing: bool,
    /// `None` leaves an existing pool's as it is, and gives a new one Calico's default.
    pub block_size: Option<u8>,
    /// Likewise.
    pub node_selector: Option<String>,
}

impl Pool {
    pub fn of(resource: &Resource) -> Option<Self> {
        let mode = |field| resource.get(field).unwrap_or_default();
        Some(Self {
            name: resource.name.clone(),
            cidr: resource.get("cidr")?,
            encapsulation: Encapsulation {
                ipip: mode("ipipMode"),
                vxlan: mode("vxlanMode"),
            },
            nat_outgoing: resource.get("natOutgoing").unwrap_or_default(),
            block_size: resource.get("blockSize").filter(|size| *size != 0),
            node_selector: resource.get("nodeSelector"),
        })
    }

    pub fn family(&self) -> Family {
        Family::of(self.cidr.addr())
    }

    /// By default a block has 64 addresses.
    pub fn effective_block_size(&self) -> u8 {
        self.block_size.unwrap_or(self.cidr.max_prefix_len() - 6)
    }

    /// Calico's rules for one pool, each with its fix.
    pub fn check(&self) -> Result<(), String> {
        let (cidr, block, longest) = (
            self.cidr,
            self.effective_block_size(),
            self.cidr.max_prefix_len(),
        );
        let link_local = ["169.254.0.0/16", "fe80::/10"]
            .into_iter()
            .flat_map(str::parse::<IpNet>);
        if cidr != cidr.trunc() {
            Err(format!(
                "{cidr} has host bits set; if you mean {}, write that",
                cidr.trunc()
            ))
        } else if !(longest - 12..=longest).contains(&block) {
            Err(format!(
                "the block size is {block}; use {} to {longest}",
                longest - 12
            ))
        } else if cidr.prefix_len() > block {
            Err(format!(
                "{cidr} is smaller than one /{block} block; use /{block} or larger"
            ))
        } else if let Some(reserved) = link_local.into_iter().find(|at| overlap(at, &cidr)) {
            Err(format!(
                "{cidr} overlaps the link-local range {reserved}; choose another"
            ))
        } else if self.encapsulation.is_contradictory() {
            Err("ipip and vxlan cannot both be on; set one to Never".into())
        } else if self.family() == Family::V6 && self.encapsulation.ipip != Mode::Never {
            Err("IP-in-IP does not exist for IPv6; set ipip to Never".into())
        } else {
            Ok(())
        }
    }

    fn write_into(&self, resource: &mut Resource) {
        if !resource.exists() {
            resource.set("cidr", json!(self.cidr));
            resource.set("blockSize", json!(self.effective_block_size()));
        }
        resource.manage(fields([
            ("ipipMode", json!(self.encapsulation.ipip)),
            ("vxlanMode", json!(self.encapsulation.vxlan)),
            ("nodeSelector", json!(self.node_selector)),
        ]));
        // Calico stores false as absent, and a missing selector as this one.
        resource.set("natOutgoing", json!(self.nat_outgoing.then_some(true)));
        if !resource.has("nodeSelector") {
            resource.set("nodeSelector", json!(EVERY_NODE));
        }
        // Only our own disabling is undone. An operator's stands.
        if resource.annotation(RETIRED_ANNOTATION).is_some() {
            resource.set_annotation(RETIRED_ANNOTATION, None);
            resource.set("disabled", json!(null));
        }
    }
}

fn is_ours(pool: &Resource) -> bool {
    INHERITED_NAMES.contains(&pool.name.as_str())
        || !pool.managed_fields().is_empty()
        || pool.annotation(RETIRED_ANNOTATION).is_some()
}

fn is_unwanted(pool: &Resource, wanted: &[Pool]) -> bool {
    is_ours(pool) && Pool::of(pool).is_some_and(|pool| wanted.iter().all(|at| at.cidr != pool.cidr))
}

pub fn is_disabled(pool: &Resource) -> bool {
    pool.get("disabled") == Some(true)
}

/// Parts the pools that can go at once from the others. Canal's hands out no address, and only has
/// Felix masquerade, so one that is in the way of its successor need not drain.
pub fn disposable(
    flavor: Flavor,
    wanted: &[Pool],
    existing: Vec<Resource>,
) -> (Vec<Resource>, Vec<Resource>) {
    existing.into_iter().partition(|resource| {
        let is_in_the_way = |pool: Pool| {
            let clashes = |at: &Pool| at.cidr != pool.cidr && overlap(&at.cidr, &pool.cidr);
            (is_ours(resource) || pool.name == "default") && wanted.iter().any(clashes)
        };
        flavor == Flavor::Canal && Pool::of(resource).is_some_and(is_in_the_way)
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
            None => Resource::new(Kind::IpPool, &free_name(pool, &names), None),
        };
        let by_operator =
            is_disabled(&resource) && resource.annotation(RETIRED_ANNOTATION).is_none();
        if by_operator
            && existing
                .iter()
                .any(|at| !is_disabled(at) && is_unwanted(at, wanted))
        {
            let cause = format!(
                "pool {} for {} was disabled by hand; enable it with calicoctl first",
                resource.name, pool.cidr
            );
            return Err(conflict(cause));
        }
        names.push(resource.name.clone());
        pool.write_into(&mut resource);
        kept.push(resource);
    }
    Ok(kept)
}

/// A pool is known by its range, whatever its name: that cannot change, and pods depend on it.
fn counterpart<'a>(
    wanted: &Pool,
    existing: &'a [Resource],
) -> Result<Option<&'a Resource>, String> {
    let pools = existing
        .iter()
        .filter_map(|resource| Some((resource, Pool::of(resource)?)));
    let Some((resource, found)) = pools
        .into_iter()
        .find(|(_, at)| overlap(&at.cidr, &wanted.cidr))
    else {
        return Ok(None);
    };
    let (name, range, size) = (&found.name, found.cidr, found.effective_block_size());
    let detour = format!("move to a range outside it first, and come back once {name} is deleted");
    if range != wanted.cidr {
        let way = if is_ours(resource) {
            &detour
        } else {
            "choose another range, or delete that pool"
        };
        return Err(format!(
            "{} overlaps pool {name} ({range}); {way}",
            wanted.cidr
        ));
    }
    if wanted.block_size.is_some_and(|wanted| wanted != size) {
        return Err(format!(
            "pool {name} has /{size} blocks, which cannot change; {detour}"
        ));
    }
    Ok(Some(resource))
}

/// The wanted name is still taken while the pool that it replaces drains.
fn free_name(pool: &Pool, taken: &[String]) -> String {
    let with_range = format!(
        "{}-{}",
        pool.name,
        pool.cidr.to_string().replace(['.', ':', '/'], "-")
    );
    let numbered = (2..).map(|number| format!("{with_range}-{number}"));
    let mut names = [pool.name.clone(), with_range.clone()]
        .into_iter()
        .chain(numbered);
    names.find(|name| !taken.contains(name)).unwrap_or_default()
}

/// A pool of ours that is no longer wanted.
pub struct Retiree {
    /// Edited to be disabled.
    pub resource: Resource,
    pub pool: Pool,
    pub since: Timestamp,
}

pub fn retired(wanted: &[Pool], existing: &[Resource], now: Timestamp) -> Vec<Retiree> {
    let retire = |resource: &Resource| {
        let pool = Pool::of(resource)?;
        let marked = resource
            .annotation(RETIRED_ANNOTATION)
            .and_then(|time| time.parse().ok());
        let since = marked.filter(|_| is_disabled(resource)).unwrap_or(now);
        let mut resource = resource.clone();
        resource.set("disabled", json!(true));
        resource.set_annotation(RETIRED_ANNOTATION, Some(&since.to_string()));
        Some(Retiree {
            resource,
            pool,
            since,
        })
    };
    existing
        .iter()
        .filter(|pool| is_unwanted(pool, wanted))
        .filter_map(retire)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calico::resource::tests::{reread, stored};

    fn existing(name: &str, cidr: &str) -> Resource {
        stored(Kind::IpPool, name, json!({"cidr": cidr}))
    }

    fn wanted(cidr: &str) -> [Pool; 1] {
        [Pool::of(&existing("ipv4", cidr)).unwrap()]
    }

    #[test]
    fn a_pool_is_adopted_by_its_range_and_keeps_what_an_operator_set() {
        let spec = json!({"cidr": "10.0.0.0/16", "blockSize": 24, "disabled": true, "nodeSelector": "has(a)"});
        let pools = kept(
            &wanted("10.0.0.0/16"),
            &[stored(Kind::IpPool, "10-0-0-0-16", spec)],
        )
        .unwrap();
        assert_eq!(pools[0].name, "10-0-0-0-16");
        assert_eq!(
            (pools[0].get("blockSize"), pools[0].get("disabled")),
            (Some(24), Some(true))
        );
        assert_eq!(pools[0].get::<String>("nodeSelector").unwrap(), "has(a)");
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
        let retirees = retired(&wanted("10.1.0.0/16"), &pools, Timestamp::UNIX_EPOCH);
        assert_eq!(
            retirees
                .iter()
                .map(|at| &at.resource.name)
                .collect::<Vec<_>>(),
            ["ipv4"]
        );
    }

    #[test]
    fn going_back_enables_the_old_pool_again() {
        let pools = [existing("ipv4", "10.0.0.0/16")];
        let old = reread(
            retired(&[], &pools, Timestamp::UNIX_EPOCH)
                .remove(0)
                .resource,
        );
        assert_eq!(old.get("disabled"), Some(true));
        assert!(!kept(&wanted("10.0.0.0/16"), &[old]).unwrap()[0].has("disabled"));
    }

    #[test]
    fn the_working_pool_is_not_given_up_for_one_that_an_operator_disabled() {
        let disabled = stored(
            Kind::IpPool,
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
}
