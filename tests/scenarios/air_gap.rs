//! A registry that wants a login, images pinned by digest, and the list of what to mirror.

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Active, Blocked, Maintenance};
use serde_json::{Value, json};

use crate::model::Model;
use crate::operator::{AGENT, deployed, deployed_on, deployed_on_kubernetes, fresh_as};
use crate::plan::assert_foretold;
use crate::promises::PASSWORD_MARK;

const HOST: &str = "mirror.example:5000";
const LOGIN: &str = "secret:cv2h5k7mp25c77tq0v40";

impl Model {
    /// Both the registry and the secret get this revision of the password.
    pub fn set_login(&self, revision: u32) {
        let password = format!("{PASSWORD_MARK}-registry-{revision}");
        self.edit()
            .pods
            .logins
            .insert(HOST, format!("robot:{password}"));
        self.put_login(&[
            ("username", "robot"),
            ("password", &format!("{password}\n")),
        ]);
    }

    fn put_login(&self, contents: &[(&str, &str)]) {
        let contents = contents
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()));
        self.edit().juju.put_secret(LOGIN, contents.collect());
        self.edit().juju.grant_secret(LOGIN);
    }

    fn docker_config(&self) -> Option<Value> {
        let text = self
            .state()
            .api
            .secret("calico-registry-login", ".dockerconfigjson")?;
        serde_json::from_str(&text).ok()
    }

    fn images_for(&self, release: &str) -> Vec<String> {
        let result = self.action(1, "list-images", json!({"release": release}));
        result
            .lines("images")
            .into_iter()
            .map(String::from)
            .collect()
    }
}

pub fn private_registry() -> Value {
    json!({"image-registry": format!("{HOST}/cdk"), "image-registry-secret": LOGIN})
}

#[test]
fn one_login_serves_the_pods_and_the_services_through_an_upgrade() {
    for (flavor, later) in [(Flavor::Calico, "v3.30.7"), (Flavor::Canal, "v3.27.4")] {
        let model = fresh_as(flavor, 3, 0, &[0, 1, 2]);
        if flavor == Flavor::Calico {
            model.edit().machine(2).uninstall_kubelet();
        }
        model.set_login(1);
        model.configure(private_registry());
        model.assert_active();

        model.assert_no_restart(|| {
            model.set_login(2);
            model.settle();
        });
        model.configure(json!({"release": later}));
        model.assert_releases(&[later; 3]);
        model.assert_active();
        model.assert_settled();
        let state = model.state();
        let mut files = state
            .machines
            .values()
            .flat_map(|machine| machine.files.keys());
        assert_eq!(
            files.find(|path| path.ends_with("registry/config.json")),
            None
        );
    }
}

#[test]
fn without_the_login_no_agent_is_stopped_and_with_it_each_once() {
    let model = deployed();
    model.set_login(1);
    model.assert_no_restart(|| model.configure(json!({"image-registry": format!("{HOST}/cdk")})));
    model.assert_status(0, Blocked, &["cannot prepare", HOST]);
    let restarts = model.restarts_of(|| model.configure(private_registry()));
    assert_eq!(restarts.iter().filter(|owner| *owner == AGENT).count(), 3);
    model.assert_active();
}

#[test]
fn the_login_goes_only_to_the_registries_meant_and_beside_the_accounts_own() {
    let model = deployed();
    let by_hand = json!({"imagePullSecrets": [{"name": "by-hand"}]});
    model
        .edit()
        .api
        .merge("ServiceAccount/calico-node", &by_hand);
    model.set_login(1);
    model.configure(private_registry());
    let hosts = || {
        Vec::from_iter(
            model.docker_config().unwrap()["auths"]
                .as_object()
                .unwrap()
                .keys()
                .cloned(),
        )
    };
    assert_eq!(hosts(), [HOST]);
    assert_eq!(
        model.object(AGENT)["spec"]["template"]["spec"]["imagePullSecrets"],
        json!([{"name": "by-hand"}, {"name": "calico-registry-login"}])
    );
    model.put_login(&[
        ("username", "u"),
        ("password", "p"),
        ("registry", "https://A.example/x, b.example"),
    ]);
    model.settle();
    assert_eq!(hosts(), ["a.example", "b.example"]);

    assert_foretold(&model, json!({"image-registry-secret": ""}));
    model.configure(json!({"image-registry-secret": ""}));
    assert_eq!(model.docker_config(), None);
    let last_hook =
        model.state().machines[&0].text("/var/lib/calico-charm/calico-0/last-hook.json");
    assert!(!last_hook.unwrap().contains("username"));
}

#[test]
fn the_last_registry_keeps_its_own_login_until_the_next_has_rolled_out() {
    const NEXT: &str = "next.example";
    const OTHER: &str = "secret:cv2h5k7mp25c77tq0v4g";
    let start = deployed();
    start.set_login(1);
    start.configure(private_registry());
    start.configure(json!({"pause-after-unit-refresh": "first"}));
    let other = [("username", "other"), ("password", "word")];
    start.edit().juju.put_secret(
        OTHER,
        other.map(|(key, value)| (key.into(), value.into())).into(),
    );
    start.edit().juju.grant_secret(OTHER);
    let login_of = |model: &Model, host: &str| model.docker_config()?["auths"].get(host).cloned();
    let last = login_of(&start, HOST);

    for secret in [LOGIN, OTHER, ""] {
        let model = start.fork();
        model.edit().pods.logins.insert(NEXT, "not:yet".into());
        model.assert_no_restart(|| {
            model.configure(json!({"image-registry": NEXT, "image-registry-secret": secret}))
        });
        model.assert_status(0, Blocked, &["cannot prepare"]);
        assert_eq!(login_of(&model, HOST), last);
        assert_eq!(login_of(&model, NEXT) == last, secret == LOGIN);
        model.add_unit(3);
        model.settle();
        model.assert_status(3, Active, &[]);

        model.edit().pods.logins.remove(NEXT);
        model.wait_minutes(10);
        model.assert_status(0, Maintenance, &["paused"]);
        assert_eq!(login_of(&model, HOST), last);
        model.resume();
        model.assert_active();
        model.assert_settled();
        assert_eq!(login_of(&model, HOST), None);
        assert_eq!(model.docker_config().is_none(), secret.is_empty());
    }

    start.configure(json!({"image-registry-secret": ""}));
    assert_eq!(login_of(&start, HOST), last);
    start.resume();
    assert_eq!(start.docker_config(), None);
}

#[test]
fn a_secret_that_is_no_login_changes_nothing() {
    let model = deployed();
    assert_eq!(model.writes_of(|| model.configure(private_registry())), []);
    model.assert_all(Blocked, &["image-registry-secret", "grant-secret"]);
    model.put_login(&[("username", "robot")]);
    assert_eq!(model.writes_of(|| model.idle(1)), []);
    model.assert_all(Blocked, &["image-registry-secret", "no key password"]);

    model.set_login(1);
    model.update_status();
    model.assert_active();
    let installed = model.docker_config();
    model.put_login(&[("password", "p")]);
    model.settle();
    model.assert_status(0, Blocked, &["image-registry-secret", "no key username"]);
    assert_eq!(model.docker_config(), installed);

    let old = deployed_on(2, 0);
    old.configure(private_registry());
    old.assert_all(Blocked, &["image-registry-secret", "Juju 2.9"]);
}

#[test]
fn both_secrets_are_known_between_hooks() {
    let model = deployed();
    model.set_login(1);
    model.set_passwords(&["default"], 1);
    model.configure(json!({"bgp-password-secret": crate::bgp_passwords::SECRET}));
    model.configure(private_registry());
    model.assert_active();
    assert!(!model.check_health());
}

#[test]
fn the_list_for_a_release_is_what_the_way_there_pulls() {
    let model = deployed_on_kubernetes();
    let listed = model.images_for(" 3.30.7 ");
    model.configure(json!({"typha": "on"}));
    model.configure(json!({"release": "v3.30.7"}));
    model.assert_active();
    let state = model.state();
    let mut pulled = Vec::from_iter(state.machines.values().flat_map(|it| it.pod_images.clone()));
    pulled.sort();
    pulled.dedup();
    assert_eq!(
        Vec::from_iter(std::collections::BTreeSet::from_iter(listed)),
        pulled
    );
    drop(state);

    for (release, words) in [
        ("v3.29.3", "older than v3.30.7"),
        ("latest", "not a known release"),
    ] {
        let failure = model
            .action(1, "list-images", json!({"release": release}))
            .failure;
        assert!(failure.unwrap().contains(words));
    }
}

#[test]
fn the_list_needs_no_cluster_but_fails_while_one_is_away() {
    let model = fresh_as(Flavor::Canal, 3, 0, &[0, 1, 2]);
    model.configure(json!({"release": "v3.10.1"}));
    let list = |model: &Model| model.action(1, "list-images", json!({"release": "v3.30.7"}));
    let (without_api, without_etcd) = (model.fork(), model.fork());
    without_api.edit().api.outage = Some(crate::status::down());
    without_etcd.edit().etcds[0].outage = Some(crate::status::down());
    assert!(list(&without_api).failure.unwrap().contains("API"));
    assert!(list(&without_etcd).failure.unwrap().contains("etcd"));

    let new = fresh_as(Flavor::Calico, 3, 0, &[0, 1, 2]);
    new.edit().etcds[0].outage = Some(crate::status::down());
    new.settle();
    assert_eq!(list(&new).lines("images").len(), 3);
}

#[test]
fn one_digest_for_two_images_or_releases_is_refused() {
    let model = deployed();
    for other in ["calico/cni:v3.29.3", "calico/node:v3.30.7"] {
        let pins = ["calico/node:v3.29.3", other]
            .map(|image| format!("{image}@sha256:{}", "1".repeat(64)));
        model.assert_options_refused(
            json!({"image-digests": pins.join(" ")}),
            &[other, "has the digest of"],
        );
    }
}

#[test]
fn once_any_image_is_pinned_none_is_pulled_by_its_tag() {
    let model = deployed();
    let pinned = |images: &[String]| {
        let pin = |(image, digit): (&String, u32)| match image.contains('@') {
            true => image.clone(),
            false => format!("{image}@sha256:{}", digit.to_string().repeat(64)),
        };
        Vec::from_iter(images.iter().zip(1..).map(pin))
    };
    let now = pinned(&model.images_for(""));
    assert_eq!(
        model.writes_of(|| model.configure(json!({"image-digests": now[0]}))),
        []
    );
    model.assert_all(
        Blocked,
        &["image-digests: it has none for", "calico/cni:v3.29.3"],
    );

    model.configure(json!({"image-digests": now.join("\n")}));
    model.assert_active();
    assert_eq!(model.images_for(""), now);
    assert_eq!(model.state().agent_on(1).unwrap().image(), now[0]);

    assert_eq!(
        model.writes_of(|| model.configure(json!({"release": "v3.30.7"}))),
        []
    );
    model.assert_all(
        Blocked,
        &["image-digests: it has none for", "calico/node:v3.30.7"],
    );
    let both = pinned(&model.images_for("v3.30.7"));
    model.configure(json!({"image-digests": both.join(" ")}));
    model.assert_active();
    assert_eq!(model.images_for(""), both[3..]);
}
