//! Peers, AS numbers, reflectors and passwords. No change of them restarts a pod.

use calico_charm::juju::Bag;
use calico_charm::juju::State::{Active, Blocked};
use serde_json::{Value, json};

use crate::model::archives::plugins;
use crate::model::{Model, Unit};
use crate::operator::{UNITS, deployed, deployed_on, fresh};
use crate::promises::PASSWORD_MARK;
use crate::service::without_kubelet;

pub const SECRET: &str = "secret:cv2h5k7mp25c77tq0v3g";
const ROUTER: &str = "[{address: 10.0.0.1, as-number: 65000}]";

impl Model {
    #[track_caller]
    pub fn configure_bgp(&self, options: Value) {
        self.assert_no_restart(|| self.configure(options));
    }

    /// The far ends of the node's sessions outside the mesh.
    pub fn peers_of(&self, unit: Unit) -> Vec<String> {
        let sessions = self.state().bgp_sessions(unit).into_iter();
        let explicit = sessions.filter(|at| at.origin != "Mesh");
        explicit.map(|at| at.peer.to_string()).collect()
    }

    pub fn set_passwords(&self, keys: &[&str], revision: u32) {
        let password = |key: &&str| (key.to_string(), format!("{PASSWORD_MARK}-{key}-{revision}"));
        let contents: Bag = keys.iter().map(password).collect();
        self.edit().juju.secrets.insert(SECRET.into(), contents);
    }

    /// What an agent reads for a `secretKeyRef`.
    fn password(&self, field: &Value) -> Option<String> {
        let reference = &field["secretKeyRef"];
        let (name, key) = (reference["name"].as_str()?, reference["key"].as_str()?);
        self.state().api.secret(name, key)
    }
}

#[test]
fn peers_and_as_numbers_go_by_cluster_subnet_and_unit() {
    let model = deployed();
    model.add_unit(10);
    model.edit().machine(10).addresses = vec!["10.0.1.10/24".parse().unwrap()];
    model.settle();
    model.configure_bgp(json!({
        "global-as-number": 64500,
        "subnet-as-numbers": "{10.0.0.0/24: 64600}",
        "unit-as-numbers": "{1: 64601}",
        "global-bgp-peers": ROUTER,
        "subnet-bgp-peers": "{10.0.1.0/24: [{address: 10.0.1.1, as-number: 65001}]}",
        "unit-bgp-peers": "{1: [{address: 10.0.0.2, as-number: 65002}]}",
    }));
    model.assert_active();
    model.assert_settled();
    assert_eq!(model.spec("BGPConfiguration", "default")["asNumber"], 64500);
    let numbers = [0, 1, 10].map(|unit| model.node_bgp(unit)["asNumber"].as_u64());
    assert_eq!(numbers, [Some(64600), Some(64601), None]);
    assert_eq!(model.peers_of(0), ["10.0.0.1"]);
    assert_eq!(model.peers_of(1), ["10.0.0.1", "10.0.0.2"]);
    assert_eq!(model.peers_of(10), ["10.0.0.1", "10.0.1.1"]);
    assert_eq!(
        model.spec("BGPPeer", "calico-1-10.0.0.2-65002"),
        json!({"node": "node-1", "peerIP": "10.0.0.2", "asNumber": 65002})
    );

    model.configure_bgp(json!({
        "subnet-as-numbers": "", "unit-as-numbers": null,
        "global-bgp-peers": "[]", "subnet-bgp-peers": "", "unit-bgp-peers": null,
    }));
    assert_eq!(model.names("BGPPeer"), [""; 0]);
    assert_eq!(model.node_bgp(1), json!({"ipv4Address": "10.0.0.11/24"}));
}

#[test]
fn the_old_charms_peers_are_adopted_and_hand_made_ones_left_alone() {
    let model = deployed();
    let peer = |address: &str| json!({"node": "node-1", "peerIP": address, "asNumber": 65000});
    model.calicoctl("BGPPeer", "calico-1-10.0.0.1-65000", peer("10.0.0.1"));
    model.calicoctl(
        "BGPPeer",
        "calico-1-10.0.0.1-65000",
        json!({"keepOriginalNextHop": true}),
    );
    model.calicoctl("BGPPeer", "calico-1-10.0.0.7-65000", peer("10.0.0.7"));
    model.calicoctl("BGPPeer", "calico-1-by-hand", peer("10.0.0.8"));
    model.calicoctl(
        "Node",
        "node-2",
        json!({"bgp": {"ipv4IPIPTunnelAddr": "192.168.7.0"}}),
    );
    model.configure_bgp(json!({"global-bgp-peers": ROUTER, "unit-as-numbers": "{2: 64602}"}));
    assert_eq!(model.peers_of(1), ["10.0.0.1", "10.0.0.8"]);
    assert_eq!(
        model.spec("BGPPeer", "calico-1-10.0.0.1-65000")["keepOriginalNextHop"],
        true
    );
    assert_eq!(model.node_bgp(2)["ipv4IPIPTunnelAddr"], "192.168.7.0");

    model.configure_bgp(json!({"global-bgp-peers": ""}));
    assert_eq!(model.names("BGPPeer"), ["calico-1-by-hand"]);
}

#[test]
fn an_entry_that_matches_no_unit_is_a_warning() {
    for (option, value) in [
        ("unit-as-numbers", "{7: 64607}"),
        ("route-reflector-cluster-ids", "{7: 224.0.0.1}"),
        (
            "subnet-bgp-peers",
            "{10.7.0.0/24: [{address: 10.7.0.1, as-number: 1}]}",
        ),
    ] {
        let model = deployed();
        model.configure_bgp(json!({option: value}));
        model.assert_status(0, Active, &[option]);
    }
}

#[test]
fn service_ranges_are_advertised_and_withdrawn() {
    let model = deployed();
    let before = model.spec("BGPConfiguration", "default");
    model.configure_bgp(json!({
        "bgp-service-cluster-ips": "10.152.183.0/24,fd00:2::/112",
        "bgp-service-loadbalancer-ips": "203.0.113.0/24",
    }));
    let global = model.spec("BGPConfiguration", "default");
    assert_eq!(
        global["serviceClusterIPs"],
        json!([{"cidr": "10.152.183.0/24"}, {"cidr": "fd00:2::/112"}])
    );
    assert_eq!(
        global["serviceLoadBalancerIPs"],
        json!([{"cidr": "203.0.113.0/24"}])
    );
    model.configure_bgp(json!({"bgp-service-cluster-ips": "", "bgp-service-loadbalancer-ips": ""}));
    assert_eq!(model.spec("BGPConfiguration", "default"), before);
}

#[test]
fn reflectors_are_chosen_by_label_and_follow_it() {
    let model = deployed();
    let reflectors =
        || UNITS.map(|unit| model.node_bgp(unit)["routeReflectorClusterID"].is_string());
    model.label_node(1, json!({"role": "reflector"}));
    model.label_node(2, json!({"role": "other"}));
    model.configure_bgp(json!({"route-reflector-label": "role=reflector"}));
    assert_eq!(reflectors(), [false, true, false]);
    assert_eq!(model.peers_of(2), ["10.0.0.11"]);

    model.label_node(1, json!({"role": null}));
    model.label_node(0, json!({"role": "reflector"}));
    model.assert_no_restart(|| model.update_status());
    assert_eq!(reflectors(), [true, false, false]);
    assert_eq!(model.peers_of(2), ["10.0.0.10"]);
    model.assert_settled();

    model.configure_bgp(json!({"route-reflector-label": ""}));
    assert_eq!(reflectors(), [false; 3]);
    assert_eq!(model.names("BGPPeer"), [""; 0]);
}

#[test]
fn passwords_reach_the_agents_and_nothing_else() {
    let model = deployed();
    model.set_passwords(&["default", "nodes", "edge"], 1);
    let peers = "[{address: 10.0.0.1, as-number: 1}, {address: 10.0.0.2, as-number: 2, password-key: edge}]";
    model.configure_bgp(json!({"bgp-password-secret": SECRET, "global-bgp-peers": peers}));
    model.assert_active();
    model.assert_settled();
    let of_peer = |name| model.password(&model.spec("BGPPeer", name)["password"]);
    let of_mesh = || model.password(&model.spec("BGPConfiguration", "default")["nodeMeshPassword"]);
    assert_eq!(
        of_peer("calico-2-10.0.0.1-1").unwrap(),
        format!("{PASSWORD_MARK}-default-1")
    );
    assert_eq!(
        of_peer("calico-2-10.0.0.2-2").unwrap(),
        format!("{PASSWORD_MARK}-edge-1")
    );
    assert_eq!(of_mesh().unwrap(), format!("{PASSWORD_MARK}-nodes-1"));

    model.set_passwords(&["default", "nodes", "edge"], 2);
    model.edit().juju.queue_for_all("secret-changed");
    model.assert_no_restart(|| model.settle());
    assert_eq!(of_mesh().unwrap(), format!("{PASSWORD_MARK}-nodes-2"));

    // The promises check each result for a password.
    for action in ["show-state", "plan", "list-resources", "sync-resources"] {
        assert_eq!(model.action(0, action, json!({})).failure, None);
    }

    model.configure_bgp(json!({"bgp-password-secret": "", "global-bgp-peers": ROUTER}));
    assert_eq!(of_mesh(), None);
    assert!(model.spec("BGPPeer", "calico-2-10.0.0.1-65000")["password"].is_null());
}

#[test]
fn passwords_are_refused_where_an_agent_is_a_service() {
    let old_release = fresh(3, 0, &[0, 1]);
    old_release.edit().juju.attach("calico", &plugins());
    old_release
        .edit()
        .juju
        .configure(&json!({"release": "v3.25.1"}));
    for (model, place) in [
        (without_kubelet(), "on calico/0"),
        (old_release, "at v3.25.1"),
    ] {
        model.settle();
        model.set_passwords(&["nodes"], 1);
        let options = json!({"bgp-password-secret": SECRET});
        assert_eq!(model.writes_of(|| model.configure(options)), []);
        model.assert_all(Blocked, &["bgp-password-secret", place, "is a service"]);
    }
}

#[test]
fn no_password_stays_on_a_disk_once_the_option_is_cleared() {
    let model = deployed();
    model.set_passwords(&["nodes"], 1);
    let is_kept = || {
        model.state().machines[&0]
            .files
            .values()
            .any(|file| String::from_utf8_lossy(&file.contents).contains(PASSWORD_MARK))
    };
    model.configure_bgp(json!({"bgp-password-secret": SECRET}));
    assert!(is_kept());
    model.configure_bgp(json!({"bgp-password-secret": ""}));
    assert!(!is_kept());
}

#[test]
fn a_change_of_options_is_not_logged_as_a_repair() {
    let model = deployed();
    model.configure_bgp(
        json!({"unit-as-numbers": "{1: 64601}", "route-reflector-cluster-ids": "{2: 0.0.0.1}"}),
    );
    let log = model.state().juju.log.join("\n");
    assert!(log.contains("Node") && !log.contains("repairing"), "{log}");
}

#[test]
fn a_secret_that_cannot_be_read_blocks_and_drops_no_password() {
    let model = deployed();
    model.set_passwords(&["default", "nodes"], 1);
    model.configure_bgp(json!({"bgp-password-secret": SECRET, "global-bgp-peers": ROUTER}));
    model.edit().juju.secrets.clear();
    assert_eq!(model.writes_of(|| model.update_status()), []);
    model.assert_status(0, Blocked, &["bgp-password-secret"]);
}

#[test]
fn no_session_is_made_without_the_password_that_was_asked_for() {
    let named = "[{address: 10.0.0.1, as-number: 1, password-key: absent}]";
    for (juju, secret, peers) in [
        (2, SECRET, ROUTER),
        (3, "secret:cv2h5k7mp25c77tq0000", ROUTER),
        (3, SECRET, named),
        (3, PASSWORD_MARK, ROUTER),
    ] {
        let model = deployed_on(juju, 0);
        model.set_passwords(&["default"], 1);
        let options = json!({"bgp-password-secret": secret, "global-bgp-peers": peers});
        assert_eq!(model.writes_of(|| model.configure(options)), []);
        model.assert_all(Blocked, &["password"]);
    }
}

#[test]
fn a_grant_is_noticed_though_it_brings_no_hook() {
    let model = deployed();
    let content = Bag::from([("nodes".into(), PASSWORD_MARK.into())]);
    model.edit().juju.put_secret(SECRET, content);
    model.configure(json!({"bgp-password-secret": SECRET}));
    model.assert_all(Blocked, &["bgp-password-secret", "grant-secret"]);

    model.edit().juju.grant_secret(SECRET);
    model.settle();
    model.assert_active();
}

#[test]
fn new_passwords_are_no_repair_however_often_they_come() {
    let model = deployed();
    model.set_passwords(&["nodes"], 0);
    model.configure(json!({"bgp-password-secret": SECRET}));
    for revision in 1..10 {
        let password = format!("{PASSWORD_MARK}-{revision}");
        model
            .edit()
            .juju
            .put_secret(SECRET, Bag::from([("nodes".into(), password.clone())]));
        model.settle();
        model.assert_active();
        let field = &model.spec("BGPConfiguration", "default")["nodeMeshPassword"];
        assert_eq!(model.password(field), Some(password));
    }
    assert!(!model.state().juju.log.join("\n").contains("repairing"));
}
