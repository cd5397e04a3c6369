//! BGP passwords go from a Juju secret to the agents, and nowhere else.

use calico_charm::juju::Bag;
use calico_charm::juju::State::Blocked;
use serde_json::{Value, json};

use crate::bgp::ROUTER;
use crate::model::Model;
use crate::model::archives::plugins;
use crate::operator::{deployed, deployed_on, fresh};
use crate::promises::PASSWORD_MARK;
use crate::service::with_a_service;

pub const SECRET: &str = "secret:cv2h5k7mp25c77tq0v3g";

impl Model {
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
        (with_a_service(), "on calico/0"),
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
