//! What the charm accepts, the real calicoctl accepts too.
//!
//! The kubelets are stopped, so no agent runs and all that etcd holds is the charm's work.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::lab::{APPLICATION, CALICO_RELEASE, Config, Lab, MachineSpec};

use super::{calicoctl, cases, require};
use crate::support::{calico, juju, steps};

const REFERENCE: &str = include_str!("../../../../docs/options.md");
pub const DUAL_STACK: &str = "192.168.0.0/16,fd00:c00b:1::/112";

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn calicoctl_takes_back_all_that_the_charm_writes() -> Result<()> {
    let lab = start_without_agents()?;
    steps!(
        &lab,
        [
            every_accepted_case_is_taken_back,
            the_limits_of_pools_and_peers_are_taken_back,
        ]
    );
    Ok(())
}

/// No hook has run on return.
pub fn start_without_agents() -> Result<Lab> {
    require(&["calicoctl"])?;
    let lab = Lab::start(Config {
        machines: vec![
            MachineSpec::control_plane(),
            MachineSpec::worker().on_subnet(1),
        ],
        ..Config::default()
    })?;
    for machine in lab.machines() {
        machine.stop_kubelet()?;
        machine.add_ipv6_address()?;
    }
    lab.deploy()?;
    lab.attach(&lab.calico_resource(CALICO_RELEASE)?)?;
    Ok(lab)
}

fn every_accepted_case_is_taken_back(lab: &Lab) -> Result<()> {
    let mut cases = cases::accepted(lab.charm())?;
    // The charm goes back to no earlier release.
    cases.sort_by_key(|case| case["options"]["release"].is_null());
    let mut resources = 0;
    for case in &cases {
        let mut take = || {
            set_only(lab, &case["options"])?;
            if case["meaning"]["mesh"] == false {
                // It goes off in the leader's first hook after every unit has reported its peers.
                juju::update_status(lab)?;
            }
            assert_stored(lab, &case["meaning"])?;
            resources += calicoctl::round_trip(lab)?;
            anyhow::Ok(())
        };
        take().with_context(|| format!("case {}", case["id"]))?;
    }
    println!("{} cases, {resources} resources", cases.len());
    Ok(())
}

/// Enough to show that the case has reached etcd.
fn assert_stored(lab: &Lab, meaning: &Value) -> Result<()> {
    let pools = calico::specs(lab, "IPPool")?;
    for meant in meaning["pools"].as_array().context("no pools")? {
        let is_it = |pool: &Value| {
            pool["cidr"] == meant["cidr"]
                && pool["ipipMode"] == meant["ipip"]
                && pool["vxlanMode"] == meant["vxlan"]
                && pool["disabled"] != true
        };
        ensure!(pools.values().any(is_it), "no {meant} in {pools:?}");
    }
    let global = calico::spec(lab, "BGPConfiguration", "default")?;
    assert_eq!(global["asNumber"], meaning["global_asn"]);
    assert_eq!(global["nodeToNodeMeshEnabled"], meaning["mesh"]);
    let peers = calico::specs(lab, "BGPPeer")?;
    let of_first_unit = meaning["nodes"][0]["peers"].as_array();
    for meant in of_first_unit.into_iter().flatten() {
        let is_it =
            |peer: &Value| peer["peerIP"] == meant["address"] && peer["asNumber"] == meant["asn"];
        ensure!(peers.values().any(is_it), "no {meant} in {peers:?}");
    }
    Ok(())
}

fn the_limits_of_pools_and_peers_are_taken_back(lab: &Lab) -> Result<()> {
    let pools = json!([
        {"name": "one-block", "cidr": "10.60.0.0/26"},
        {"name": "large-blocks", "cidr": "10.61.0.0/20", "block-size": 20},
        {"name": "one-address", "cidr": "10.62.0.1/32", "block-size": 32},
        {"name": "large-blocks-6", "cidr": "fd00:60::/116", "block-size": 116},
        {"name": "one-address-6", "cidr": "fd00:61::1/128", "block-size": 128},
        {
            "name": "selected",
            "cidr": "10.63.0.0/16",
            "node-selector": "!has(a/b) && (c in {'d', \"e\"} || f starts with 'g') && h != 'i'",
        },
    ]);
    let peers = json!([
        {"address": "10.99.0.1", "as-number": 1},
        {"address": "fd99::1", "as-number": u32::MAX, "password-key": "six"},
    ]);
    let keys = ["default", "nodes", "six"].map(|key| (key, "a-password"));
    let secret = lab.juju().add_secret("bgp", &keys)?;
    lab.juju().grant_secret(&secret, APPLICATION)?;
    let options = json!({
        "cidr": DUAL_STACK,
        "extra-pools": pools.to_string(),
        "global-bgp-peers": peers.to_string(),
        "bgp-password-secret": secret,
        "bgp-service-external-ips": "192.0.2.1/32 2001:db8::/64",
        "route-reflector-label": "juju-application=kubernetes-control-plane",
    });
    set_only(lab, &options)?;
    calico::spec(lab, "IPPool", "selected")?;
    assert_eq!(calico::specs(lab, "BGPPeer")?.len(), 5);
    calicoctl::round_trip(lab).map(drop)
}

/// Each setting of the reference, with each of its choices and both ends of its range.
/// It has its own lab, since the cases leave theirs on an older release.
#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn calicoctl_takes_back_every_felix_setting() -> Result<()> {
    let lab = &start_without_agents()?;
    let mut settings = felix_settings();
    // The charm refuses this and `bpfEnabled` both on.
    settings.insert("bpfKubeProxyIptablesCleanupEnabled", vec!["false", "true"]);
    let rounds = settings.values().map(Vec::len).max();
    for round in 0..rounds.context("the reference lists no setting")? {
        let chosen = settings.iter();
        let chosen = chosen.map(|(name, values)| (*name, &values[round % values.len()]));
        let chosen = json!(BTreeMap::from_iter(chosen)).to_string();
        set_only(lab, &json!({"cidr": DUAL_STACK, "felix-settings": chosen}))?;
        let felix = calico::spec(lab, "FelixConfiguration", "default")?;
        for name in settings.keys() {
            ensure!(!felix[name].is_null(), "{name} was not written");
        }
        calicoctl::round_trip(lab).context(chosen)?;
    }
    println!("{} settings", settings.len());
    Ok(())
}

/// The rows of the reference's table of two columns that has this head.
fn table(head: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let rows = REFERENCE.lines().skip_while(move |line| *line != head);
    rows.skip(2)
        .map_while(|row| row.trim_matches(['|', ' ']).split_once(" | "))
}

fn names(cell: &str) -> impl Iterator<Item = &str> {
    cell.split(", ").map(|name| name.trim_matches('`'))
}

/// Sample values for each setting that the lab's release has.
fn felix_settings() -> BTreeMap<&'static str, Vec<&'static str>> {
    let minor = |release: &str| release.split('.').nth(1)?.parse::<u16>().ok();
    let later = table("| From | Capability, or Felix settings |")
        .filter(|(since, _)| minor(since) > minor(CALICO_RELEASE));
    let later = Vec::from_iter(later.flat_map(|(_, cell)| names(cell)));
    let mut settings = BTreeMap::new();
    for (cell, values) in table("| Settings | Values |") {
        let samples = match values {
            "true or false" => vec!["true", "false"],
            "32 bits, at least 8 of them set" => vec!["0xff", "0xffffffff"],
            "a time" => vec!["0", "500ms", "90s", "24h"],
            "an IPv4 address" => vec!["192.0.2.1"],
            "IPv4 ranges" => vec!["192.0.2.0/24 198.51.100.1"],
            "a regular expression" => vec![r"^(en|eth)\d{1,2}.*"],
            _ if values.starts_with("text that matches") => vec!["a", "a-b_c:0"],
            _ => values.split(", ").flat_map(|it| it.split(" to ")).collect(),
        };
        for name in names(cell).filter(|name| !later.contains(name)) {
            let mut samples = samples.clone();
            samples.retain(|value| !later.contains(&&*format!("{name}: {value}")));
            settings.insert(name, samples);
        }
    }
    settings
}

/// CI has no calicoctl, and would not otherwise notice that the reference's tables changed shape.
#[test]
fn the_reference_gives_the_settings_of_the_labs_release() {
    let settings = felix_settings();
    assert_eq!(settings["vxlanVNI"], ["1", "16777215"]);
    assert_eq!(settings["nftablesMode"], ["Enabled", "Disabled"]);
    assert!(!settings.contains_key("natOutgoingExclusions"));
}

/// Checks that the charm takes these options, with the others at their defaults.
fn set_only(lab: &Lab, options: &Value) -> Result<()> {
    cases::set_only(lab, options)?;
    for status in juju::statuses(lab)? {
        ensure!(!status.message.contains("Invalid config"), "{status}");
    }
    Ok(())
}
