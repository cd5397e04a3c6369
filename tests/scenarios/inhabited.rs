//! A cluster with pods, policies and peers, which is what a move or a restore must not harm.

use std::collections::{BTreeMap, BTreeSet};

use calico_charm::calico::crd::GROUP;
use serde_json::{Value, json};

use crate::model::api::CRD;
use crate::model::calico::RESOURCES;
use crate::model::datastore::Store;
use crate::model::{Model, State, Unit};
use crate::operator::{fresh, shared};
use crate::promises::trace;

pub const ETCD: Store = Store::Etcd(0);
pub const STORES: [Store; 2] = [ETCD, Store::Kubernetes];
/// The Kubernetes node of unit 1, whose host is `node-1`.
pub const CLOUD_NAME: &str = "ip-10-0-0-11.internal";
/// That of unit 3, if there is one. Its agent is the last to be replaced, as unit 1's is the first.
const LAST_CLOUD_NAME: &str = "vm-10-0-0-13.internal";

impl Store {
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd(_) => "etcd",
            Self::Kubernetes => "kubernetes",
        }
    }

    pub fn other(self) -> Self {
        STORES[usize::from(self == ETCD)]
    }
}

/// Deployed on `store` and led by unit 0. It has an etcd either way, to move to.
pub fn inhabited(store: Store, units: &[Unit]) -> Model {
    shared(format!("inhabited {units:?} on {}", store.name()), || {
        let model = fresh(3, 0, &[]);
        for &unit in units {
            model.add_unit(unit);
        }
        model.edit().machine(1).node_name = CLOUD_NAME.into();
        if units.contains(&3) {
            model.edit().machine(3).node_name = LAST_CLOUD_NAME.into();
        }
        model.settle_kubernetes();
        model.configure(json!({
            "datastore": store.name(),
            "vxlan": "Always",
            "unit-bgp-peers": "{1: [{address: 10.0.0.1, as-number: 65000}]}",
            "unit-as-numbers": "{1: 64601}",
        }));
        let web = json!({"spec": {"podSelector": {}}});
        model.edit().api.merge("NetworkPolicy.default/web", &web);
        let node = model.state().calico_name(1);
        for (kind, name, spec) in [
            ("GlobalNetworkPolicy", "default.deny", json!({"order": 10})),
            (
                "NetworkPolicy",
                "default/default.shop",
                json!({"order": 20}),
            ),
            (
                "BGPFilter",
                "quiet",
                json!({"exportV4": [{"action": "Reject"}]}),
            ),
            ("HostEndpoint", "uplink", json!({"node": node})),
            (
                "FelixConfiguration",
                "default",
                json!({"logFilePath": "/var/log/felix"}),
            ),
        ] {
            model.calicoctl(kind, name, spec);
        }
        model.start_tenants("old");
        model.update_status();
        model.assert_active();
        model
    })
}

/// The addresses of a node's VXLAN devices, as every Felix takes them to be.
fn fill_in_macs(spec: &mut Value, node: &str) {
    for (field, text) in [
        ("vxlanTunnelMACAddr", node.into()),
        ("vxlanTunnelMACAddrV6", format!("{node}-v6")),
    ] {
        let [a, b, c, d, e, ..] = sha1_smol::Sha1::from(text).digest().bytes();
        let derived = format!("66:{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}");
        spec[field] = spec[field].as_str().unwrap_or(&derived).into();
    }
}

impl State {
    /// The `spec` of each resource that an operator or the charm writes, whatever unit 1's node is called.
    pub fn contents(&self) -> BTreeMap<String, Value> {
        let calico = self.live();
        let is_programs = |key: &str| {
            [
                "workloadendpoints/",
                "profiles/",
                "clusterinformations/",
                "knp.default.",
            ]
            .iter()
            .any(|part| key.contains(part))
        };
        let resource = |key: &String| {
            let mut spec = calico.json(key)?["spec"].take();
            spec.as_object_mut()?.remove("orchRefs");
            // An agent on etcd makes these settings for its node as it starts.
            if spec == json!({"defaultEndpointToHostAction": "Return"}) {
                return None;
            }
            if let Some(name) = key.strip_prefix(&format!("{RESOURCES}nodes/")) {
                fill_in_macs(&mut spec, name);
            }
            let [name, spec] = [key.strip_prefix(RESOURCES)?, &spec.to_string()].map(|text| {
                text.replace(CLOUD_NAME, "node-1")
                    .replace(LAST_CLOUD_NAME, "node-3")
            });
            Some((name, serde_json::from_str(&spec).unwrap()))
        };
        let keys = calico.entries.keys().filter(|key| !is_programs(key));
        keys.filter_map(resource).collect()
    }

    #[track_caller]
    pub fn assert_no_address_is_shared(&self) {
        let tenants = self.tenants();
        let addresses = BTreeSet::from_iter(tenants.iter().map(|(_, address)| address));
        assert_eq!(
            addresses.len(),
            tenants.len(),
            "{tenants:?}\n{}",
            trace(self)
        );
    }

    /// All of Calico's data goes, and the charm's records stay.
    pub fn lose_calico(&mut self) {
        if self.live_store() == ETCD {
            return self.etcds[0]
                .entries
                .retain(|key, _| !key.starts_with("/calico/"));
        }
        let crds = self.api.starting_with(CRD).map(|(path, _)| path.clone());
        for path in Vec::from_iter(crds.filter(|path| path.ends_with(GROUP))) {
            self.api.delete(&path);
        }
    }
}

impl Model {
    pub fn contents(&self) -> BTreeMap<String, Value> {
        self.state().contents()
    }

    /// One on each node, named `NAME-UNIT`.
    #[track_caller]
    pub fn start_tenants(&self, name: &str) {
        for unit in self.live_units() {
            let started = self.edit().start_tenant(unit, &format!("{name}-{unit}"));
            assert!(started.is_ok(), "{started:?}\n{}", trace(&self.state()));
        }
    }

    /// The cluster is at rest on `store` with these `contents`, and pods can come and go.
    #[track_caller]
    pub fn assert_whole(&self, store: Store, contents: &BTreeMap<String, Value>) {
        self.assert_active();
        {
            let state = self.state();
            assert_eq!(state.live_store(), store, "{}", trace(&state));
            assert_eq!(state.ready_in(store), Some(true));
            assert_eq!(state.stray_tenant(), None);
            for unit in self.live_units() {
                assert_eq!(state.plugins_datastore(unit).unwrap().0, store);
            }
            let now = state.contents();
            for name in contents.keys().chain(now.keys()) {
                assert_eq!(now.get(name), contents.get(name), "{name}");
            }
        }
        let later = self.fork();
        later.start_tenants("next");
        let state = &mut *later.edit();
        state.assert_no_address_is_shared();
        let (_, address) = state
            .tenants()
            .into_iter()
            .find(|(name, _)| name == "old-1")
            .unwrap();
        state.delete_tenant(1, "old-1").unwrap();
        assert_eq!(
            state.live().holder_of(address),
            None,
            "the address is not freed"
        );
    }

    /// Takes a backup on unit 0, and gives its path.
    pub fn back_up(&self) -> String {
        let taken = self.action(0, "create-backup", json!({}));
        assert_eq!(taken.failure, None);
        taken.values["path"].clone()
    }
}
