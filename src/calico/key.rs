//! What a key of the datastore stands for.

use ipnet::IpNet;

use super::network::Family;
use crate::datastore::RECORDS;

/// The prefix of the keys of Calico's resources.
pub const RESOURCES: &str = "/calico/resources/v3/projectcalico.org/";

pub const IPAM: &str = "/calico/ipam/v2/";
pub const BLOCKS: &str = "/calico/ipam/v2/assignment/";
pub const AFFINITIES: &str = "/calico/ipam/v2/host/";
/// The claims to the blocks of load balancers' addresses.
pub const VIRTUAL_AFFINITIES: &str = "/calico/ipam/v2/virtual/";
pub const HANDLES: &str = "/calico/ipam/v2/handle/";
pub const RESERVATIONS: &str = "/calico/resources/v3/projectcalico.org/ipreservations/";
pub const CONFIG: &str = "/calico/ipam/v2/config";

pub const POLICIES: &str = "networkpolicies";
// The kinds of resource that Kubernetes has no CRD for, as keys name them.
pub const NODES: &str = "nodes";
pub const ENDPOINTS: &str = "workloadendpoints";
pub const PROFILES: &str = "profiles";

/// How the controller's translation of one of Kubernetes' policies is named, before that one's name.
pub const KUBERNETES_POLICY: &str = "knp.default.";
/// The same for the profiles of a namespace, and of a service account.
pub const NAMESPACE_PROFILE: &str = "kns.";
pub const ACCOUNT_PROFILE: &str = "ksa.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    Resource {
        plural: &'a str,
        namespace: Option<&'a str>,
        name: &'a str,
    },
    Block(IpNet),
    Affinity {
        /// `host`, or `virtual` for load balancers' blocks.
        r#type: &'a str,
        node: &'a str,
        block: IpNet,
    },
    Handle(&'a str),
    IpamConfig,
    /// One of the charm's own, without their prefix.
    Record(&'a str),
}

impl<'a> Key<'a> {
    /// `None` for a key that no Calico 3 on Kubernetes reads.
    pub fn parse(key: &'a str) -> Option<Self> {
        let parts = |prefix| Some(Vec::from_iter(key.strip_prefix(prefix)?.split('/')));
        if let Some(parts) = parts(RESOURCES) {
            let (plural, namespace, name) = match parts[..] {
                [plural, name] => (plural, None, name),
                [plural, namespace, name] => (plural, Some(namespace), name),
                _ => return None,
            };
            return Some(Self::Resource {
                plural,
                namespace,
                name,
            });
        }
        match parts(IPAM).as_deref() {
            _ if key == CONFIG => Some(Self::IpamConfig),
            _ if key.starts_with(BLOCKS) => range_in_key(key).map(Self::Block),
            Some(&[r#type @ ("host" | "virtual"), node, _, "block", _]) => {
                range_in_key(key).map(|block| Self::Affinity {
                    r#type,
                    node,
                    block,
                })
            }
            Some(_) => key.strip_prefix(HANDLES).map(Self::Handle),
            None => key.strip_prefix(RECORDS).map(Self::Record),
        }
    }

    /// Its kind, as `kubectl` names that.
    pub fn plural(self) -> String {
        match self {
            Self::Resource { plural, .. } => plural.into(),
            Self::Block(_) => "ipamblocks".into(),
            Self::Affinity { .. } => "blockaffinities".into(),
            Self::Handle(_) => "ipamhandles".into(),
            Self::IpamConfig => "ipamconfigs".into(),
            Self::Record(_) => "records of the charm's".into(),
        }
    }

    /// A key as an operator knows it, such as `networkpolicies/shop/default.web`.
    pub fn show(key: &str) -> String {
        key.strip_prefix(RESOURCES).unwrap_or(key).into()
    }

    /// Whether it comes and goes with pods.
    pub fn is_of_pods(self) -> bool {
        matches!(
            self,
            Self::Block(_) | Self::Affinity { .. } | Self::Handle(_)
        ) || self.name_among(ENDPOINTS).is_some()
    }

    /// The name, if it is a resource of this kind.
    pub fn name_among(self, kind: &str) -> Option<&'a str> {
        match self {
            Self::Resource { plural, name, .. } if plural == kind => Some(name),
            _ => None,
        }
    }

    /// Whether the policy controller makes it from one of Kubernetes' objects. It does only in etcd.
    pub fn is_controllers(self) -> bool {
        let starts = |kind, start| {
            self.name_among(kind)
                .is_some_and(|name| name.starts_with(start))
        };
        starts(POLICIES, KUBERNETES_POLICY)
            || starts(PROFILES, NAMESPACE_PROFILE)
            || starts(PROFILES, ACCOUNT_PROFILE)
    }
}

pub fn resource_key(plural: &str, namespace: Option<&str>, name: &str) -> String {
    match namespace {
        Some(namespace) => format!("{RESOURCES}{plural}/{namespace}/{name}"),
        None => format!("{RESOURCES}{plural}/{name}"),
    }
}

fn end_of_key(block: IpNet) -> String {
    let family = Family::of(block.addr()).to_string().to_lowercase();
    format!("{family}/block/{}-{}", block.network(), block.prefix_len())
}

pub fn block_key(block: IpNet) -> String {
    format!("{BLOCKS}{}", end_of_key(block))
}

pub fn affinity_key(r#type: &str, node: &str, block: IpNet) -> String {
    format!("{IPAM}{type}/{node}/{}", end_of_key(block))
}

/// The prefix of a node's claims to blocks.
pub fn affinities_of(node: &str) -> String {
    format!("{AFFINITIES}{node}/")
}

/// The range that the key of a block or an affinity ends in.
pub fn range_in_key(key: &str) -> Option<IpNet> {
    key.rsplit('/').next()?.replace('-', "/").parse().ok()
}
