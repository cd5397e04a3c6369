//! The pod ranges, their encapsulation and the MTU.

use std::collections::BTreeSet;

use ipnet::{IpNet, Ipv4Net};

use super::text::{self, fold, quote};
use super::{MAX_ITEMS, Problem, Reader, selector, yaml};
use crate::calico::capability::{Capability, Need};
use crate::calico::network::{AllowedUse, Encapsulation, Family, TunnelMode, overlap};
use crate::calico::{Pool, is_name};
use crate::flavor::Networking;
use crate::words::join;

const CANAL_HAS_ONE_RANGE: &str = "canal takes one IPv4 range; give one, such as 10.1.0.0/16";

#[derive(Clone, Debug, PartialEq)]
pub struct PodNetwork {
    /// The pools of `cidr`: one per family, the preferred family first.
    pub main_pools: Vec<Pool>,
    /// The pools of `extra-pools`, sorted by name.
    pub extra_pools: Vec<Pool>,
    pub manage_pools: bool,
    /// Despite its name, `veth-mtu` is this: the MTU of the network between the machines.
    pub link_mtu: Option<u32>,
    pub pod_mtu: Option<u32>,
}

impl PodNetwork {
    /// With no MTU yet, since that depends on options that depend on the pools.
    pub fn read(reader: &Reader<'_>) -> Result<Self, Problem> {
        pools(reader)
    }

    /// `encryption` is the bytes that WireGuard adds to a packet, or 0.
    pub fn read_mtus(&mut self, reader: &Reader<'_>, encryption: u32) -> Result<(), Problem> {
        let mtus = reader.read("veth-mtu", |text| mtus(text, self, encryption))?;
        (self.link_mtu, self.pod_mtu) = mtus.unzip();
        Ok(())
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.main_pools.iter().chain(&self.extra_pools)
    }

    pub fn managed_pools(&self) -> Vec<Pool> {
        self.pools()
            .filter(|_| self.manage_pools)
            .cloned()
            .collect()
    }

    pub fn families(&self) -> BTreeSet<Family> {
        self.main_pools.iter().map(Pool::family).collect()
    }

    /// Canal's one range.
    pub fn ipv4_range(&self) -> Result<Ipv4Net, Problem> {
        match Vec::from_iter(self.main_pools.iter().map(|pool| pool.cidr))[..] {
            [IpNet::V4(range)] => Ok(range),
            _ => Err(Problem::new("cidr", CANAL_HAS_ONE_RANGE)),
        }
    }

    /// As the principal takes it: one range, or two with a comma.
    pub fn cluster_cidr(&self) -> String {
        join(self.main_pools.iter().map(|pool| pool.cidr), ",")
    }

    pub fn needs(&self) -> Vec<Need> {
        let only_ipv6 = !self.families().contains(&Family::V4);
        let mut needs = Vec::from_iter(only_ipv6.then(|| Need::of("cidr", Capability::OnlyIpv6)));
        for pool in self.managed_pools() {
            let tunnel = match (pool.encapsulation.vxlan, pool.family()) {
                (TunnelMode::Never, _) => None,
                (_, Family::V6) => Some(Capability::VxlanOverIpv6),
                (TunnelMode::CrossSubnet, _) => Some(Capability::VxlanCrossSubnet),
                (TunnelMode::Always, _) => Some(Capability::Vxlan),
            };
            let uses = match pool.is_for_load_balancers() {
                true => Some(Capability::LoadBalancerPool),
                false => pool.uses.first().map(|_| Capability::AllowedUses),
            };
            let export = pool
                .disable_bgp_export
                .then_some(Capability::DisableBgpExport);
            let is_main = self.main_pools.contains(&pool);
            for (option, capability) in [
                ("vxlan", tunnel),
                ("disable-bgp-export", export),
                ("extra-pools", uses),
            ] {
                let option = if is_main { option } else { "extra-pools" };
                needs.extend(capability.map(|capability| Need::of(option, capability)));
            }
        }
        needs
    }

    /// The option that a range came from.
    pub fn option_of(&self, range: IpNet) -> &'static str {
        if self.main_pools.iter().any(|pool| pool.cidr == range) {
            "cidr"
        } else {
            "extra-pools"
        }
    }
}

fn pools(reader: &Reader<'_>) -> Result<PodNetwork, Problem> {
    let encapsulation = Encapsulation {
        ipip: reader.read("ipip", |text| mode(text, "ipip", reader))?,
        vxlan: reader.read("vxlan", |text| mode(text, "vxlan", reader))?,
    };
    if encapsulation.is_contradictory() {
        let text = "it cannot be on with vxlan; to switch, set ipip=Never or vxlan=Never in the same command";
        return Err(Problem::new("ipip", text));
    }
    let nat_outgoing = reader.switch("nat-outgoing", true)?;
    let disable_bgp_export = reader.switch("disable-bgp-export", false)?;
    let like_main = |cidr: IpNet| {
        let family = Family::of(cidr.addr());
        let name = match reader.flavor.networking() {
            Networking::Calico => family.to_string().to_lowercase(),
            Networking::Flannel => "default".into(),
        };
        Pool {
            name,
            cidr,
            encapsulation: encapsulation.for_family(family),
            nat_outgoing,
            block_size: None,
            node_selector: None,
            disable_bgp_export,
            uses: BTreeSet::new(),
        }
    };
    let main_pools = match reader.flavor.networking() {
        Networking::Calico => {
            reader.read_or("cidr", "192.168.0.0/16", |text| main_pools(text, like_main))?
        }
        Networking::Flannel => reader.read_or("cidr", "10.1.0.0/16", |text| {
            let items = BTreeSet::from_iter(text::items(text)?);
            match items.len() == 1 && items.iter().all(|item| !item.contains(':')) {
                true => main_pools(text, like_main),
                false => Err(CANAL_HAS_ONE_RANGE.into()),
            }
        })?,
    };
    if encapsulation.ipip != TunnelMode::Never
        && main_pools.iter().any(|pool| pool.family() == Family::V6)
    {
        let text = "IP-in-IP does not exist for IPv6, so that pool is routed natively";
        reader.warn("ipip", text);
    }
    if let Some(Err(cause)) = main_pools.first().map(check_export) {
        return Err(Problem::new("disable-bgp-export", cause));
    }
    let manage_pools = reader.switch("manage-pools", true)?;
    let mut network = PodNetwork {
        main_pools,
        extra_pools: Vec::new(),
        manage_pools,
        link_mtu: None,
        pod_mtu: None,
    };
    reader.read("extra-pools", |text| {
        for entry in yaml::parse(text)?.items() {
            let pool = extra_pool(entry, like_main, reader)?;
            check_beside(&pool, &network).map_err(|cause| entry.fault(cause))?;
            network.extra_pools.push(pool);
        }
        Ok(())
    })?;
    network.extra_pools.sort_by(|a, b| a.name.cmp(&b.name));
    if !manage_pools && !network.extra_pools.is_empty() {
        let text = "it has no effect while manage-pools is false";
        reader.warn("extra-pools", text);
    }
    let managed = network.managed_pools();
    for pool in &managed {
        if let Some(kind) = pool.unaddressed_tunnel(&managed) {
            let (name, family) = (&pool.name, pool.family());
            let text = format!(
                "no {family} pool with {kind} gives nodes their tunnel's address; add tunnel to the allowed-uses of {name}"
            );
            reader.object("extra-pools", text);
        }
    }

    Ok(network)
}

fn mode(text: &str, option: &str, reader: &Reader<'_>) -> Result<TunnelMode, String> {
    match fold(text).as_str() {
        "always" => Ok(TunnelMode::Always),
        "crosssubnet" => Ok(TunnelMode::CrossSubnet),
        "never" | "" => Ok(TunnelMode::Never),
        _ => {
            let invalid = |_| quote(text) + " is not a mode; use Always, CrossSubnet or Never";
            let is_on = text::boolean(text).map_err(invalid)?;
            let mode = if is_on {
                TunnelMode::Always
            } else {
                TunnelMode::Never
            };
            let warning = format!("{} is an old spelling; write {mode}", quote(text));
            reader.warn(option, warning);
            Ok(mode)
        }
    }
}

fn pod_range(text: &str) -> Result<IpNet, String> {
    match text::range(text)? {
        range if range.addr().is_loopback() || range.addr().is_multicast() => Err(format!(
            "{range} is for loopback or multicast; choose another range"
        )),
        range => Ok(range),
    }
}

fn main_pools(text: &str, pool_for: impl Fn(IpNet) -> Pool) -> Result<Vec<Pool>, String> {
    let mut pools: Vec<Pool> = Vec::new();
    for item in text::items(text)? {
        let pool = pool_for(pod_range(&item)?);
        pool.check()?;
        match pools.iter().find(|other| other.family() == pool.family()) {
            None => pools.push(pool),
            Some(other) if other.cidr == pool.cidr => {}
            Some(_) => {
                let (range, family) = (pool.cidr, pool.family());
                return Err(format!(
                    "{range} is a second {family} range; move it to extra-pools"
                ));
            }
        }
    }
    if pools.is_empty() {
        return Err("it is empty; give the pods' range, such as 192.168.0.0/16".into());
    }
    Ok(pools)
}

fn extra_pool(
    entry: &yaml::Node,
    like_main: impl Fn(IpNet) -> Pool,
    reader: &Reader<'_>,
) -> Result<Pool, String> {
    let [
        name,
        cidr,
        block_size,
        node_selector,
        ipip,
        vxlan,
        nat_outgoing,
        disable_bgp_export,
        uses,
    ] = entry.record([
        "name",
        "cidr",
        "block-size",
        "node-selector",
        "ipip",
        "vxlan",
        "nat-outgoing",
        "disable-bgp-export",
        "allowed-uses",
    ])?;
    let (Some(name), Some(cidr)) = (name, cidr) else {
        return Err(entry.fault("this pool lacks its name or its cidr; give both"));
    };
    let mut pool = like_main(cidr.read(pod_range)?);
    pool.name = name.read(|name| match name.to_lowercase() {
        name if is_name(&name) && name.len() <= 63 => Ok(name),
        _ => Err(quote(name) + " is not a name; use up to 63 letters, digits and hyphens"),
    })?;
    let size = |text: &str| text::number(text.trim_start_matches('/'), 0..=128);
    pool.uses = uses.map_or(Ok(BTreeSet::new()), allowed_uses)?;
    if pool.is_for_load_balancers() {
        // The options for pods are not for it, and such a range is often smaller than a block.
        (
            pool.encapsulation,
            pool.nat_outgoing,
            pool.disable_bgp_export,
        ) = Default::default();
        pool.block_size =
            Some(pool.cidr.prefix_len()).filter(|size| *size > pool.effective_block_size());
    }
    if let Some(node) = block_size {
        pool.block_size = Some(node.read(size)?);
    }
    pool.node_selector = node_selector
        .map(|node| node.read(selector::canonical))
        .transpose()?;
    if ipip.is_some() || vxlan.is_some() {
        let read = |node: Option<&yaml::Node>| {
            node.map_or(Ok(TunnelMode::Never), |node| {
                node.read(|text| mode(text, "extra-pools", reader))
            })
        };
        pool.encapsulation = Encapsulation {
            ipip: read(ipip)?,
            vxlan: read(vxlan)?,
        };
    }
    if let Some(node) = nat_outgoing {
        pool.nat_outgoing = node.read(text::boolean)?;
    }
    if let Some(node) = disable_bgp_export {
        pool.disable_bgp_export = node.read(text::boolean)?;
    }
    Ok(pool)
}

fn allowed_uses(list: &yaml::Node) -> Result<BTreeSet<AllowedUse>, String> {
    let read = |word: &String| match text::choice(word, &["Workload", "Tunnel", "LoadBalancer"])? {
        "Workload" => Ok(AllowedUse::Workload),
        "Tunnel" => Ok(AllowedUse::Tunnel),
        _ => Ok(AllowedUse::LoadBalancer),
    };
    let uses: Result<_, String> = text::items(&list.to_text())?.iter().map(read).collect();
    uses.map_err(|cause| list.fault(cause))
}

/// Calico then keeps the pool's routes from the cluster's own nodes as well.
fn check_export(pool: &Pool) -> Result<(), String> {
    match pool.disable_bgp_export && pool.needs_bgp() {
        true => Err(format!(
            "without BGP no node would learn the routes of {}; turn vxlan on, or keep them from the routers with bgp-filters",
            pool.cidr
        )),
        false => Ok(()),
    }
}

fn check_beside(pool: &Pool, network: &PodNetwork) -> Result<(), String> {
    pool.check().and(check_export(pool))?;
    let (cidr, family) = (pool.cidr, pool.family());
    let mut ranges = network.pools().map(|other| other.cidr);
    if network.extra_pools.len() == MAX_ITEMS {
        Err(format!("there are more than {MAX_ITEMS} pools; use fewer"))
    } else if !network.families().contains(&pool.family()) {
        Err(format!(
            "{cidr} would go unused, as cidr has no {family} range; add one"
        ))
    } else if network.pools().any(|other| other.name == pool.name) {
        Err(format!("the name {} is taken; choose another", pool.name))
    } else if let Some(other) = ranges.find(|other| overlap(other, &cidr)) {
        Err(format!("{cidr} overlaps {other}; choose another range"))
    } else {
        Ok(())
    }
}

/// The links' and the pods'.
fn mtus(text: &str, network: &PodNetwork, encryption: u32) -> Result<Option<(u32, u32)>, String> {
    if text.is_empty() || text == "0" {
        return Ok(None);
    }
    // A pod has one interface for all pools, so the costliest tunnel decides.
    let tunnels = network
        .pools()
        .map(|pool| pool.encapsulation.overhead(pool.family()));
    let overhead = tunnels.fold(encryption, u32::max);
    let least = network.pools().map(|pool| pool.family().min_mtu()).max();
    let link_mtu = text::number(text, least.unwrap_or_default() + overhead..=65535)?;
    Ok(Some((link_mtu, link_mtu - overhead)))
}
