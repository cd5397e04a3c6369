//! What the DaemonSet's pods and the CNI plugin may do in Kubernetes. Typha has the agent's account.

use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::calico::crd::{GROUP, KINDS, POLICY_GROUP};
use crate::calico::manifests::rbac::{
    self, ADDRESSES, CALICO, CHANGE, CORE, FOLLOW, GET, MANAGE, READ, allow,
};
use crate::calico::manifests::{AGENT, Manifests};
use crate::kubernetes::Object;

/// The service account that the CNI plugin has a token of.
pub const CNI_PLUGIN: &str = "calico-cni-plugin";

pub fn permissions(manifests: &Manifests<'_>) -> Vec<Object> {
    let tokens = allow(&["create"], CORE, &["serviceaccounts/token"]);
    let mut agent = vec![
        allow(GET, CORE, &["configmaps", "namespaces", "nodes", "pods"]),
        allow(FOLLOW, CORE, &["endpoints", "services"]),
        allow(FOLLOW, &["discovery.k8s.io"], &["endpointslices"]),
        allow(&["patch"], CORE, &["nodes/status"]),
        // The agent keeps the CNI plugin's token fresh.
        rbac::only(CNI_PLUGIN, tokens),
    ];
    let mut plugin = vec![allow(GET, CORE, &["namespaces", "nodes", "pods"])];
    if manifests.needs_crds {
        agent.extend(agent_on_kubernetes(manifests));
        plugin.extend(plugin_on_kubernetes(manifests));
    }
    let old_user = Some(rbac::user("system:calico-node")).filter(|_| manifests.has_reactive_agents);
    let mut objects = rbac::identity(manifests, AGENT, old_user, agent);
    objects.extend(rbac::identity(manifests, CNI_PLUGIN, None, plugin));
    objects
}

/// With the kinds that the release has dropped, since the agents of the last one may still run.
fn agent_on_kubernetes(manifests: &Manifests<'_>) -> Vec<PolicyRule> {
    let known = KINDS
        .iter()
        .filter(|kind| kind.is_known_to(manifests.release));
    let of_group = |group| {
        let kinds = known.clone().filter(|kind| kind.group() == group);
        Vec::from_iter(kinds.map(|custom| custom.kind.plural))
    };
    // The agent looks for the last two at each start, to convert what Calico 2 stored in them.
    let calicos = [
        of_group(GROUP),
        vec!["globalbgpconfigs", "globalfelixconfigs"],
    ]
    .concat();
    let settings = [
        "bgpconfigurations",
        "bgppeers",
        "clusterinformations",
        "felixconfigurations",
        "ippools",
    ];
    let mut rules = vec![
        allow(
            FOLLOW,
            CORE,
            &["namespaces", "nodes", "pods", "serviceaccounts"],
        ),
        allow(GET, CORE, &["endpoints", "services"]),
        allow(GET, &["apps"], &["daemonsets"]),
        allow(&["update"], CORE, &["nodes/status"]),
        allow(&["patch"], CORE, &["pods/status"]),
        allow(FOLLOW, &["networking.k8s.io"], &["networkpolicies"]),
        allow(READ, CALICO, &calicos),
        allow(MANAGE, CALICO, ADDRESSES),
        allow(CHANGE, CALICO, &settings),
        allow(&["create"], CALICO, &["ipamconfigs", "tiers"]),
        allow(&["update"], CALICO, &["caliconodestatuses"]),
    ];
    if manifests.at_least(29, 0) {
        rules.push(allow(FOLLOW, &[POLICY_GROUP], &of_group(POLICY_GROUP)));
    }
    if manifests.at_least(32, 0) {
        rules.push(allow(
            READ,
            &["kubevirt.io"],
            &["virtualmachineinstancemigrations"],
        ));
    }
    rules
}

fn plugin_on_kubernetes(manifests: &Manifests<'_>) -> Vec<PolicyRule> {
    let mut rules = vec![
        allow(&["patch"], CORE, &["pods/status"]),
        allow(MANAGE, CALICO, ADDRESSES),
        allow(&["get", "create"], CALICO, &["ipamconfigs"]),
        allow(
            &["get", "list"],
            CALICO,
            &["clusterinformations", "ippools", "ipreservations"],
        ),
    ];
    if manifests.at_least(32, 1) {
        rules.push(allow(
            GET,
            &["kubevirt.io"],
            &["virtualmachineinstances", "virtualmachines"],
        ));
    }
    rules
}
