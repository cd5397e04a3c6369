//! Stored flags are a cache: what is lost is rebuilt, and what has drifted is put right.

use calico_charm::juju::State::Blocked;
use calico_charm::paths::{ETCD_KEY, UnitFiles};
use serde_json::json;

use crate::model::calico::key;
use crate::model::effect::Effect;
use crate::model::juju::unit_name;
use crate::model::{Model, Unit};
use crate::operator::{AGENT, JUJU_VERSIONS, UNITS, deployed, deployed_on};
use crate::promises::{CONTROLLER, concerns_only_the_timer};

fn store(unit: Unit) -> std::path::PathBuf {
    UnitFiles::of(&unit_name(unit).parse().unwrap()).store()
}

impl Model {
    fn replace_stores(&self, contents: Option<&[u8]>) {
        for unit in UNITS {
            match contents {
                Some(contents) => self.edit().machine(unit).put(store(unit), contents, 0o600),
                None => self.edit().machine(unit).remove(store(unit)),
            }
        }
    }
}

#[test]
fn a_lost_or_unreadable_store_is_rebuilt_and_nothing_restarts() {
    let whole = deployed().state().machines[&0].text(store(0)).unwrap();
    let newer = br#"{"version":99,"flags":{"calico.cni.configured":{"other":"meaning"}}}"#;
    let truncated = &whole.as_bytes()[..whole.len() / 2];
    for contents in [
        None,
        Some(&b""[..]),
        Some(b"\xff\0garbage"),
        Some(truncated),
        Some(newer),
    ] {
        let model = deployed();
        model.replace_stores(contents);
        let mut writes = model.writes_of(|| model.update_status());
        // Juju has no way to read the workload version back.
        writes.retain(|at| !matches!(at, Effect::WorkloadVersion(_)));
        writes.retain(|effect| !concerns_only_the_timer(effect));
        assert_eq!(writes, []);
        model.assert_active();
        model.assert_settled();
    }
}

#[test]
fn a_new_leader_does_not_redeploy_the_controller_but_repairs_it() {
    for juju in JUJU_VERSIONS {
        let model = deployed_on(juju, 1);
        model.edit().juju.elect(0);
        let mut writes = model.writes_of(|| model.settle());
        writes.retain(|at| !matches!(at, Effect::WorkloadVersion(_)));
        assert_eq!(writes, []);

        model.edit().api.delete(CONTROLLER);
        assert_eq!(model.restarts_of(|| model.update_status()), [CONTROLLER]);
        model.assert_active();
    }
}

#[test]
fn lost_leader_data_is_rebuilt_from_the_cluster() {
    let model = deployed();
    let before = std::mem::take(&mut model.edit().juju.leader_settings);
    let writes = model.writes_of(|| model.update_status());
    assert!(
        writes.iter().all(|at| matches!(at, Effect::LeaderSet(_))),
        "{writes:?}"
    );
    assert_eq!(model.state().juju.leader_data(), before);
}

#[test]
fn any_deleted_object_comes_back() {
    let start = deployed();
    let paths: Vec<String> = start.state().api.paths().cloned().collect();
    let made_by_kubernetes = ["Pod/", "Node/", "ControllerRevision/"];
    let is_ours = |path: &&String| !made_by_kubernetes.iter().any(|at| path.starts_with(at));
    for path in paths.iter().filter(is_ours) {
        let model = start.fork();
        model.edit().api.delete(path);
        let writes = model.writes_of(|| drop(model.hook(0, "update-status")));
        let applied = writes.iter().filter(|at| matches!(at, Effect::Apply(_)));
        assert!(
            applied.eq([&Effect::Apply(path.clone())]),
            "{path}: {writes:?}"
        );
    }
}

#[test]
fn an_edit_is_undone_and_an_addition_survives() {
    let model = deployed();
    let image = model.object(AGENT)["spec"]["template"]["spec"]["containers"][0]["image"].clone();
    let (variable, toleration) = (json!({"name": "TZ", "value": "UTC"}), json!({"key": "gpu"}));
    model.edit().api.update(AGENT, |object| {
        let pod = &mut object["spec"]["template"]["spec"];
        pod["containers"][0]["image"] = "elsewhere/node:v3.20.0".into();
        pod["containers"][0]["env"]
            .as_array_mut()
            .unwrap()
            .push(variable.clone());
        pod["tolerations"]
            .as_array_mut()
            .unwrap()
            .push(toleration.clone());
    });
    model.hook(0, "update-status");
    let pod = &model.object(AGENT)["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["image"], image);
    assert!(
        pod["containers"][0]["env"]
            .as_array()
            .unwrap()
            .contains(&variable)
    );
    assert!(pod["tolerations"].as_array().unwrap().contains(&toleration));
    model.settle();
    model.assert_settled();
}

#[test]
fn a_unit_puts_back_its_own_key_node_and_label() {
    let model = deployed();
    let key_before = model.state().machines[&1].text(ETCD_KEY);
    model.edit().machine(1).put(ETCD_KEY, b"damaged", 0o644);
    model.edit().etcds[0].delete(&key("Node", "node-1"));
    model.label_node(1, json!({"calico.charm/agent": null}));
    model.update_status();
    model.assert_active();
    assert_eq!(model.state().machines[&1].text(ETCD_KEY), key_before);
    assert_eq!(model.node_bgp(1)["ipv4Address"], "10.0.0.11/24");
}

#[test]
fn bad_options_change_nothing_not_even_the_good_ones_beside_them() {
    for (option, value) in [
        ("cidr", json!("10.42.0.1/16")),
        ("vxlan", json!("sometimes")),
        ("release", json!("v9.9.9")),
        ("veth-mtu", json!(12)),
        (
            "global-bgp-peers",
            json!("[{peerIP: 10.0.0.1, asNumber: 65000}]"),
        ),
        ("felix-settings", json!("{logSeverityScreen: Loud}")),
    ] {
        let model = deployed();
        let options = json!({option: value, "nat-outgoing": false, "global-as-number": 65001});
        assert_eq!(model.writes_of(|| model.configure(options)), []);
        model.assert_all(Blocked, &[option]);
        model.assert_troubled(1, option);
        assert!(!model.alarm_is_set(0));
    }
}

#[test]
fn under_bad_options_the_last_good_ones_are_kept_in_repair() {
    let model = deployed();
    let peers = "[{address: 10.0.0.1, as-number: 65000}]";
    model.configure(json!({"vxlan": "Always", "veth-mtu": 9000, "global-bgp-peers": peers}));
    let good = (model.specs("IPPool"), model.object(AGENT)["spec"].clone());
    model.configure(json!({"cidr": "nonsense", "vxlan": "Never", "global-bgp-peers": ""}));

    model.replace_stores(None);
    model.edit().juju.elect(2);
    model.edit().api.delete(AGENT);
    model.edit().etcds[0].delete(&key("IPPool", "ipv4"));
    model.add_unit(3);
    model.update_status();
    assert_eq!(
        (model.specs("IPPool"), model.object(AGENT)["spec"].clone()),
        good
    );
    assert_eq!(model.published(3, "cidr").unwrap(), "192.168.0.0/16");
    assert_eq!(model.names("BGPPeer").len(), 4);
    assert!(model.edit().network_a_pod(3).is_ok());
    model.assert_all(Blocked, &["cidr"]);
}

#[test]
fn respelled_options_write_nothing() {
    let model = deployed();
    model.configure(json!({
        "vxlan": "CrossSubnet",
        "release": "v3.29.3",
        "global-bgp-peers": "[{address: 10.0.0.1, as-number: 65546}, {address: 10.0.0.2, as-number: 1}]",
        "unit-as-numbers": "{1: 64601}",
        "bgp-service-external-ips": "203.0.113.0/24 2001:db8::/64",
        "felix-settings": "{logSeverityScreen: Warning}",
    }));
    model.assert_active();
    let respelled = json!({
        "cidr": " 192.168.0.0/16\n",
        "vxlan": "crosssubnet",
        "ipip": "NEVER",
        "release": "3.29.3",
        "global-bgp-peers": "- as-number: '1'\r\n  address: 10.0.0.2\r\n- address: 10.0.0.1\r\n  as-number: 1.10\r\n",
        "unit-as-numbers": r#"{"1": "64601"}"#,
        "subnet-bgp-peers": "",
        "bgp-service-external-ips": "2001:0DB8:0::/64, 203.0.113.0/24",
        "felix-settings": "logSeverityScreen: 'Warning'\n",
    });
    assert_eq!(model.writes_of(|| model.configure(respelled)), []);
    model.assert_active();
}
