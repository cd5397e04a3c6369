//! Options that are bad or only respelled change nothing, and the last good ones stay in force.

use calico_charm::juju::State::Blocked;
use serde_json::json;

use crate::model::calico::key;
use crate::operator::{AGENT, deployed};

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
        ("bgp-filters", json!("{rack: {export: [{action: drop}]}}")),
        ("bgp-communities", json!("{192.168.0.0/16: 70000:1}")),
        (
            "global-bgp-peers",
            json!("[{address: 10.0.0.1, as-number: 1, filters: none-such}]"),
        ),
        (
            "global-bgp-peers",
            json!("[{address: 10.0.0.1, as-number: 1, node-selector: rack = 1}]"),
        ),
        (
            "global-bgp-peers",
            json!("[{address: '10.0.0.1:180', as-number: 1, port: 181}]"),
        ),
        (
            "extra-pools",
            json!("[{name: a, cidr: 10.61.0.0/24, allowed-uses: pods}]"),
        ),
        ("refresh-batch-percent", json!("120%")),
        ("refresh-first-nodes", json!("kubernetes-worker/1")),
        (
            "pod-settings",
            json!("{calico-node: {resources: {limits: {memory: 600m}}}}"),
        ),
        ("image-registry-secret", json!("admin:hunter2")),
        ("image-digests", json!("calico/node:v3.29.3@sha256:abc")),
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
    model.use_jumbo_frames();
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
