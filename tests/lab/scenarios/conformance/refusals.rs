//! The pools and peers that the charm calls invalid, the real calicoctl refuses for the same cause.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};
use xtask::lab::Lab;

use super::options::{DUAL_STACK, start_without_agents};
use super::{calicoctl, cases};
use crate::support::juju::{self, LEADER};
use crate::support::steps;

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn calicoctl_refuses_what_the_charm_does() -> Result<()> {
    let lab = start_without_agents()?;
    cases::set_only(&lab, &json!({"cidr": DUAL_STACK}))?;
    steps!(
        &lab,
        [both_refuse_the_same_pools, both_refuse_the_same_peers]
    );
    Ok(())
}

fn both_refuse_the_same_pools(lab: &Lab) -> Result<()> {
    let (v4, v6) = ("10.70.0.0/16", "fd00:70::/112");
    #[rustfmt::skip]
    let pools = [
        (json!({"cidr": "10.70.0.1/16"}), "host bits", "strictly masked"),
        (json!({"cidr": "10.70.0.0/27"}), "smaller than", "too small"),
        (json!({"cidr": "fd00:70::/123"}), "smaller than", "too small"),
        (json!({"cidr": "169.254.8.0/24"}), "link-local", "Link Local"),
        (json!({"cidr": "fe80::/112"}), "link-local", "Link Local"),
        (json!({"cidr": "192.168.8.0/24"}), "overlaps", "overlaps"),
        (json!({"cidr": v4, "blockSize": 19}), "block size", "block size"),
        (json!({"cidr": v4, "blockSize": 33}), "block size", "block size"),
        (json!({"cidr": v6, "blockSize": 115}), "block size", "block size"),
        (json!({"cidr": v6, "ipipMode": "Always"}), "IPv6", "IPv6"),
        (json!({"cidr": v4, "ipipMode": "Always", "vxlanMode": "Always"}), "both", "both VXLAN and IPIP"),
        (json!({"cidr": v4, "vxlanMode": "Sometimes"}), "not a mode", "VXLANMode"),
        (json!({"cidr": v4, "nodeSelector": "has(a"}), "column", "NodeSelector"),
        (json!({"cidr": v4, "nodeSelector": "a == 'b' &&"}), "column", "NodeSelector"),
    ];
    for (spec, ours, theirs) in pools {
        let mut entry = as_option(&spec);
        entry["name"] = "refused".into();
        let option = ("extra-pools", entry);
        assert_both_refuse(lab, option, ours, ("IPPool", spec), theirs)?;
    }
    Ok(())
}

/// The AS numbers are text: of a bare number out of range, calicoctl says only that it is no string.
fn both_refuse_the_same_peers(lab: &Lab) -> Result<()> {
    #[rustfmt::skip]
    let peers = [
        (json!({"peerIP": "router", "asNumber": 1}), "router", "PeerIP"),
        (json!({"peerIP": "10.99.0.1/24", "asNumber": 1}), "address alone", "PeerIP"),
        (json!({"peerIP": "10.99.0.256", "asNumber": 1}), "10.99.0.256", "PeerIP"),
        (json!({"peerIP": "10.99.0.1", "asNumber": "4294967296"}), "4294967295", "AS Number"),
        (json!({"peerIP": "10.99.0.1", "asNumber": "-1"}), "4294967295", "AS Number"),
        (json!({"peerIP": "10.99.0.1", "asNumber": "65536.1"}), "65536.1", "AS Number"),
    ];
    for (spec, ours, theirs) in peers {
        let option = ("global-bgp-peers", as_option(&spec));
        assert_both_refuse(lab, option, ours, ("BGPPeer", spec), theirs)?;
    }
    Ok(())
}

/// `ours` and `theirs` are parts of the two refusals, which show that the cause is the same.
fn assert_both_refuse(
    lab: &Lab,
    (option, entry): (&str, Value),
    ours: &str,
    (kind, spec): (&str, Value),
    theirs: &str,
) -> Result<()> {
    let options = json!({option: json!([entry]).to_string()}).to_string();
    let refusal = juju::refusal(lab, LEADER, "plan", json!({"options": options}))?;
    ensure!(refusal.contains(ours), "{spec}: {refusal}");
    let resource = json!({
        "apiVersion": "projectcalico.org/v3",
        "kind": kind,
        "metadata": {"name": "refused"},
        "spec": spec,
    });
    let refusal = calicoctl::feed(lab, "create", &resource).err();
    let refusal = refusal.with_context(|| format!("calicoctl takes {spec}"))?;
    ensure!(refusal.to_string().contains(theirs), "{spec}: {refusal}");
    Ok(())
}

/// A resource's spec in the words of the charm's options.
fn as_option(spec: &Value) -> Value {
    let words = [
        ("asNumber", "as-number"),
        ("blockSize", "block-size"),
        ("cidr", "cidr"),
        ("ipipMode", "ipip"),
        ("nodeSelector", "node-selector"),
        ("peerIP", "address"),
        ("vxlanMode", "vxlan"),
    ];
    let entry = |(field, key): (&str, &str)| Some((key.into(), spec.get(field)?.clone()));
    Map::from_iter(words.into_iter().filter_map(entry)).into()
}
