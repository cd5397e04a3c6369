//! The manual's pages for a running site, as they are written, ending in a full removal.

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::lab::{APPLICATION, CALICO_RELEASE, Config, Lab, Workload};

use crate::support::manual::Block;
use crate::support::silence::assert_silent;
use crate::support::workloads::{self, CONTROLLER};
use crate::support::{
    CONTROL_PLANE, WORKER, agents, calico, configure, converge, juju, steps, traffic,
};
use crate::uninstall::{self, Inventory};
use crate::{manual, support_bundle};

const BGP: &str = "docs/bgp.md";
pub const DATAPLANE: &str = "docs/dataplane.md";

#[test]
fn a_site_is_tuned_looked_into_and_uninstalled() -> Result<()> {
    let lab = &Lab::start(Config::default())?;
    let before = Inventory::take(lab)?;
    manual::deploy(lab, &[])?;
    traffic::start_pods(lab)?;
    steps!(
        lab,
        [
            pod_settings_reach_the_chosen_node_first,
            wrong_values_are_refused_by_name,
            wireguard_is_refused_on_a_kernel_without_it,
            nftables_is_refused_without_kube_proxy,
            racks_get_peers_and_filters,
            a_support_bundle_has_no_secret,
        ]
    );
    uninstall::leaves_nothing(lab, &before)?;
    manual::deploy(lab, &[])?;
    uninstall::pods_talk_again(lab)
}

fn pod_settings_reach_the_chosen_node_first(lab: &Lab) -> Result<()> {
    // By name, the control plane's node would go first.
    let (worker, canary) = (lab.unit(WORKER)?, lab.machine(CONTROL_PLANE).node_name());
    lab.kubernetes()
        .kubectl(&["label", "node", canary, "example.com/canary=true"])?;
    Block("docs/upgrading.md", "Choose the order and the pace")
        .run_replacing(lab, &[("calico/1", &worker)])?;
    let before = agents::all(lab)?;
    Block("docs/pod-settings.md", "Set them").run(lab)?;
    lab.wait_until("an agent stops", || {
        Ok(!agents::disturbed_since(lab, &before)?.is_empty())
    })?;
    assert_eq!(agents::disturbed_since(lab, &before)?, [WORKER]);
    converge(lab)?;
    agents::wait_for(lab, CALICO_RELEASE)?;

    let fields = "--output=jsonpath={.items[*].spec.containers[0].resources.limits.memory}";
    assert_eq!(
        workloads::kubectl(lab, &["get", "pods", "--selector=team=network", fields])?,
        "600Mi 600Mi"
    );
    let controller = workloads::get(lab, CONTROLLER)?["spec"]["template"]["spec"].take();
    assert!(
        controller["tolerations"]
            .to_string()
            .contains("example.com/infra")
            && controller["affinity"].is_object()
    );
    assert_silent(lab, || juju::update_status(lab))
}

/// Checks that every unit names the option and has these words, and that nothing is written.
fn assert_refused(
    lab: &Lab,
    option: &str,
    words: &str,
    set: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let was = lab.juju().config(APPLICATION)?[option].clone();
    let (resources, agents) = (calico::revisions(lab)?, agents::all(lab)?);
    let mark = lab.kubernetes().audit_mark()?;
    set()?;
    lab.juju().settle()?;
    juju::assert_all(
        lab,
        Workload::Blocked,
        &[&format!("Invalid config: {option}"), words],
    )?;
    assert_eq!(
        (calico::revisions(lab)?, agents::all(lab)?),
        (resources, agents)
    );
    let writes = workloads::writes(&mark)?;
    assert!(writes.is_empty(), "{writes:#?}");
    configure(
        lab,
        &[(option, &was.as_str().map_or(was.to_string(), String::from))],
    )
}

/// Those that it takes a real API server to see through.
fn wrong_values_are_refused_by_name(lab: &Lab) -> Result<()> {
    for (option, value, words) in [
        (
            "pod-settings",
            "{calico-node: {priority-class-name: no-such-class}}",
            "no-such-class",
        ),
        (
            "pod-settings",
            "{calico-kube-controllers: {node-selector: {no: such-label}}}",
            "calico-kube-controllers",
        ),
        ("refresh-first-nodes", "no-such-node", "no-such-node"),
    ] {
        assert_refused(lab, option, words, || {
            lab.juju().set_config(APPLICATION, &[(option, value)])
        })?;
    }
    Ok(())
}

pub fn wireguard_is_refused_on_a_kernel_without_it(lab: &Lab) -> Result<()> {
    // A machine has no modules of its own, but sees those that the host has loaded.
    for machine in lab.machines() {
        machine.exec("[ ! -e /sys/module/wireguard ] || mount -t tmpfs none /sys/module")?;
    }
    assert_refused(lab, "wireguard", "the kernel has no WireGuard", || {
        Block(DATAPLANE, "WireGuard").run(lab)
    })
}

pub fn nftables_is_refused_without_kube_proxy(lab: &Lab) -> Result<()> {
    assert_refused(lab, "nftables", "calico/0", || {
        Block(DATAPLANE, "nftables").run(lab)
    })?;
    Block(DATAPLANE, "Back to iptables").run(lab)
}

fn racks_get_peers_and_filters(lab: &Lab) -> Result<()> {
    let node = lab.machine(WORKER).node_name();
    lab.kubernetes()
        .kubectl(&["label", "node", node, "rack=b"])?;
    Block(BGP, "Racks by label").run(lab)?;
    lab.juju().settle()?;
    let expected = json!({"node": node, "peerIP": "10.0.2.1:1179", "asNumber": 64602, "keepOriginalNextHop": true});
    assert_eq!(
        Vec::from_iter(calico::specs(lab, "BGPPeer")?.into_values()),
        [expected]
    );

    Block(BGP, "Filters and communities").run(lab)?;
    lab.wait_until("each node's peer has the filter", || {
        let peers = calico::specs(lab, "BGPPeer")?;
        ensure!(
            peers
                .values()
                .map(|peer| &peer["filters"][0])
                .eq(["calico-rack"; 2]),
            "{peers:?}"
        );
        Ok(calico::spec(lab, "BGPFilter", "calico-rack")?["importV4"][1]["action"] == "Reject")
    })?;
    // The agent's stand-in has sessions only in the mesh.
    let other = lab.machine(WORKER).address().to_string();
    let printed = Block(BGP, "See the sessions").run_replacing(lab, &[("10.0.1.1", &other)])?;
    assert!(printed.contains("1 of 1 established"), "{printed}");
    lab.juju().reset_config(
        APPLICATION,
        &["global-bgp-peers", "bgp-filters", "bgp-communities"],
    )?;
    lab.wait_until("the filter has gone", || {
        Ok(calico::specs(lab, "BGPFilter")?.is_empty())
    })?;
    converge(lab)
}

pub fn a_support_bundle_has_no_secret(lab: &Lab) -> Result<()> {
    const PASSWORD: &str = "between-the-nodes";
    let secret = lab.juju().add_secret("bgp", &[("nodes", PASSWORD)])?;
    lab.juju().grant_secret(&secret, APPLICATION)?;
    configure(lab, &[("bgp-password-secret", &secret)])?;
    support_bundle::has_no_secret(lab, &[PASSWORD])?;
    juju::update_status(lab)?;
    converge(lab)
}
