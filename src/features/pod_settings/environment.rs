//! Extra variables for a workload's main container.

use std::collections::BTreeMap;

use crate::config::text::quote;
use crate::config::yaml::Node;

/// What the charm sets, or sets in the datastore where a variable would win. A name that ends in
/// `_` stands for all that begin so. The first that fits gives the cure.
#[rustfmt::skip]
const RESERVED: &[(&str, &[&str])] = &[
    ("use the option felix-settings", &["FELIX_"]),
    ("use the options cidr and extra-pools", &["CALICO_IPV4POOL_", "CALICO_IPV6POOL_", "NO_DEFAULT_POOLS"]),
    ("bind the endpoint cni to a space", &["IP", "IP6", "IP_AUTODETECTION_METHOD", "IP6_AUTODETECTION_METHOD"]),
    ("use the option global-as-number", &["AS"]),
    ("use the option bgp-service-cluster-ips", &["CALICO_ADVERTISE_CLUSTER_IPS"]),
    ("make the ConfigMap kubernetes-services-endpoint", &["KUBERNETES_SERVICE_"]),
    ("use the option datastore", &[
        "CALICO_API_GROUP", "CALICO_DATASTORE_TYPE", "CALICO_ETCD_", "CALICO_KUBECONFIG", "CALICO_USE_POD_CIDR",
        "DATASTORE_TYPE", "ETCD_", "K8S_", "KUBECONFIG", "TYPHA_DATASTORETYPE", "USE_POD_CIDR", "WAIT_FOR_DATASTORE",
    ]),
    ("remove it", &[
        "CALICO_CNI_SERVICE_ACCOUNT", "CALICO_DISABLE_FELIX", "CALICO_DISABLE_FILE_LOGGING", "CALICO_K8S_",
        "CALICO_MANAGE_CNI", "CALICO_NETWORKING", "CALICO_NETWORKING_BACKEND", "CALICO_NODENAME_FILE",
        "CALICO_ROUTER_ID", "CLUSTER_TYPE", "CNI_CONF_NAME", "ENABLED_CONTROLLERS", "FV_TEST", "HEALTH_ENABLED",
        "HOSTNAME", "NAMESPACE", "NODENAME", "PATH", "TYPHA_CAFILE", "TYPHA_CLIENTCN",
        "TYPHA_CONNECTIONREBALANCINGMODE", "TYPHA_HEALTHENABLED", "TYPHA_HEALTHHOST", "TYPHA_HEALTHPORT",
        "TYPHA_LOGFILEPATH", "TYPHA_SERVERCERTFILE", "TYPHA_SERVERKEYFILE", "TYPHA_SERVERPORT",
        "TYPHA_SHUTDOWNTIMEOUTSECS",
    ]),
];

/// A map, or a list of `name` and `value` as in a pod.
pub fn read(node: &Node) -> Result<BTreeMap<String, String>, String> {
    let listed = |item| match Node::record(item, ["name", "value"])? {
        [Some(name), Some(value)] => Ok((name, value)),
        _ => Err(item.fault("this variable lacks its name or its value; give both")),
    };
    let pairs: Vec<_> = match node.entries() {
        Ok(entries) if node.record(["name", "value"]).is_err() => {
            entries.iter().map(|(name, value)| (name, value)).collect()
        }
        _ => node
            .items()
            .iter()
            .map(listed)
            .collect::<Result<_, String>>()?,
    };
    let mut all = BTreeMap::new();
    for (key, value) in pairs {
        let name = key.read(variable)?;
        if all.insert(name.clone(), value.text()?.into()).is_some() {
            return Err(key.fault(format!("{name} is given twice; keep one")));
        }
    }
    Ok(all)
}

fn variable(name: &str) -> Result<String, String> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_plain
        || name
            .chars()
            .next()
            .is_none_or(|first| first.is_ascii_digit())
    {
        return Err(quote(name) + " is not a variable's name; use letters, digits and _");
    }
    // Felix and Typha read their variables in any case.
    let upper = name.to_uppercase();
    let covers = |own: &&str| upper == *own || (own.ends_with('_') && upper.starts_with(own));
    match RESERVED.iter().find(|(_, names)| names.iter().any(covers)) {
        Some((cure, _)) => Err(format!("the charm decides {name} itself; {cure}")),
        None => Ok(name.into()),
    }
}
