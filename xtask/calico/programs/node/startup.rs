//! `calico-node -startup`: registers the node and fills in the cluster's defaults. It never looks at
//! the ready flag.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use uuid::Uuid;

use super::{NODENAME_FILE, SHUTDOWN_FILE, addresses, has_networking, kubernetes_name};
use crate::datastore::Datastore;
use crate::kubernetes::Api;
use crate::process::{self, STAMP, is_at_least, var, var_or};
use crate::resources::node::Family;
use crate::resources::pool::{self, Pool};
use crate::resources::{BGP_CONFIGURATION, FELIX_CONFIGURATION, IP_POOL, NODE, Resource, cluster};

pub fn run(store: &Datastore, name: &str) -> Result<()> {
    let stored = NODE
        .get(store, name)
        .context("Unable to access datastore to query node configuration")?;
    let api = Api::in_cluster()?;
    if let Some(api) = &api {
        api.get(&format!("/api/v1/nodes/{}", kubernetes_name(name)))
            .context("Failed to read Node from datastore")?;
    }
    register(store, stored.unwrap_or_else(|| NODE.blank(name)))?;
    create_default_pools(store)?;
    ensure_default_config(store, name).context("Unable to set global default configuration")?;
    process::write(NODENAME_FILE, name)?;
    if let Some(api) = api.filter(|_| has_networking()) {
        api.set_network_unavailable(&kubernetes_name(name), false)
            .context("Unable to set NetworkUnavailable to False")?;
    }
    if fs::exists(SHUTDOWN_FILE)? {
        fs::remove_file(SHUTDOWN_FILE)?;
    }
    Ok(())
}

/// A setting from the environment causes a write even when the stored value is the same. Before
/// v3.27 there always is one.
fn register(store: &Datastore, mut node: Resource) -> Result<()> {
    let mut must_write = !is_at_least(3, 27);
    if has_networking() {
        let has_changed = addresses::configure(&mut node)?;
        must_write |= has_changed;
        if has_changed && var("DISABLE_NODE_IP_CHECK") != "true" {
            addresses::check_conflicts(&node, &NODE.list(store)?)?;
        }
        let text = var("AS");
        if !text.is_empty() {
            let number = as_number(&text).with_context(|| {
                format!("The AS number specified in the environment (AS={text}) is not valid")
            })?;
            node.spec()["bgp"]["asNumber"] = number.into();
            must_write = true;
        }
    }
    let reference = var("CALICO_K8S_NODE_REF");
    if !reference.is_empty() {
        node.spec()["orchRefs"] = json!([{"nodeName": reference, "orchestrator": "k8s"}]);
        must_write = true;
    }
    if !must_write {
        return Ok(());
    }
    if !node.is_stored() {
        cluster::ensure_initialized(store, "", "")?;
    }
    node.save(store)
        .context("Unable to set node resource configuration")
}

/// Plain or dotted notation.
fn as_number(text: &str) -> Option<u32> {
    let half = |text: &str| text.parse::<u16>().ok().map(u32::from);
    match text.split_once('.') {
        Some((high, low)) => Some(half(high)? << 16 | half(low)?),
        None => text.parse().ok(),
    }
}

fn create_default_pools(store: &Datastore) -> Result<()> {
    if var("NO_DEFAULT_POOLS").eq_ignore_ascii_case("true") {
        ensure!(
            var("CALICO_IPV4POOL_CIDR").is_empty() && var("CALICO_IPV6POOL_CIDR").is_empty(),
            "Invalid configuration with NO_DEFAULT_POOLS defined and CALICO_IPV4POOL_CIDR or \
             CALICO_IPV6POOL_CIDR defined."
        );
        return Ok(());
    }
    let existing = Pool::list(store)?;
    for family in Family::BOTH {
        let supported = family == Family::V4 || is_true(&var_or("FELIX_IPV6SUPPORT", "true"));
        let present = existing.iter().any(|pool| pool.family() == family);
        if supported
            && !present
            && let Some(pool) = default_pool(family)?
        {
            // Losing the race to another node is as good as winning it.
            store.commit(vec![pool.write()?])?;
        }
    }
    Ok(())
}

fn default_pool(family: Family) -> Result<Option<Resource>> {
    let number = family.number();
    let setting = |name: &str| var(&format!("CALICO_IPV{number}POOL_{name}"));
    let cidr = match (setting("CIDR").as_str(), family) {
        ("none", _) => return Ok(None),
        ("", Family::V4) => "192.168.0.0/16".into(),
        ("", Family::V6) => {
            let [a, b, c, d, e, ..] = Uuid::new_v4().into_bytes();
            format!("fd{a:02x}:{b:02x}{c:02x}:{d:02x}{e:02x}::/48")
        }
        (given, _) => given.into(),
    };
    let cidr = family
        .parse(&cidr)
        .with_context(|| format!("Invalid CIDR specified in CALICO_IPV{number}POOL_CIDR"))?;
    let mut pool = IP_POOL.blank(&format!("default-ipv{number}-ippool"));
    *pool.spec() = json!({
        "cidr": cidr.trunc(),
        "vxlanMode": encapsulation_mode(&setting("VXLAN"))?,
        "nodeSelector": setting("NODE_SELECTOR"),
    });
    if family == Family::V4 {
        pool.fill("ipipMode", encapsulation_mode(&setting("IPIP"))?);
    }
    let nat = setting("NAT_OUTGOING");
    if is_true(&nat) && (family == Family::V4 || !nat.is_empty()) {
        pool.fill("natOutgoing", true);
    }
    if !setting("BLOCK_SIZE").is_empty() {
        pool.fill("blockSize", setting("BLOCK_SIZE").parse::<u8>()?);
    }
    pool::apply_defaults(&mut pool);
    let parsed = Pool::parse(pool.clone())?;
    ensure!(
        !(parsed.uses_ipip() && parsed.uses_vxlan()),
        "IPIPMode and VXLANMode cannot be enabled on the same IP pool"
    );
    Ok(Some(pool))
}

fn encapsulation_mode(setting: &str) -> Result<&'static str> {
    Ok(match setting.to_lowercase().as_str() {
        "" | "off" | "never" => "Never",
        "crosssubnet" | "cross-subnet" => "CrossSubnet",
        "always" => "Always",
        _ => bail!("Unrecognized encapsulation mode '{setting}'"),
    })
}

fn is_true(setting: &str) -> bool {
    !["false", "0", "no", "n", "f"].contains(&setting.to_lowercase().as_str())
}

fn ensure_default_config(store: &Datastore, name: &str) -> Result<()> {
    cluster::ensure_initialized(store, &STAMP.version, &var("CLUSTER_TYPE"))?;
    let global = [("reportingInterval", "0s"), ("logSeverityScreen", "Info")];
    ensure_felix_config(store, "default", &global)?;
    let own = [("defaultEndpointToHostAction", "Return")];
    if store.is_etcd() {
        ensure_felix_config(store, &format!("node.{name}"), &own)?;
    }
    if is_at_least(3, 32) {
        BGP_CONFIGURATION.ensure(store, "default", |_| {})?;
    }
    Ok(())
}

fn ensure_felix_config(store: &Datastore, name: &str, wanted: &[(&str, &str)]) -> Result<()> {
    // The client library adds these to every FelixConfiguration that it writes.
    const ON_WRITE: [(&str, &str); 4] = [
        ("bpfLogLevel", ""),
        ("floatingIPs", "Disabled"),
        ("bpfConnectTimeLoadBalancing", "TCP"),
        ("bpfHostNetworkedNATWithoutCTLB", "Enabled"),
    ];
    FELIX_CONFIGURATION.ensure(store, name, |config| {
        let lacks = |(field, _): &(&str, &str)| config.text(&format!("/spec/{field}")).is_empty();
        if wanted.iter().any(lacks) {
            for (field, value) in wanted.iter().chain(&ON_WRITE) {
                config.fill(field, *value);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn as_numbers_are_plain_or_dotted() {
        assert_eq!(as_number("64512"), Some(64512));
        assert_eq!(as_number("1.10"), Some(65546));
        assert_eq!(as_number("65536.0"), None);
    }
}
