//! The support bundle has what there is to have, in bounded time, and no secret.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use k8s_openapi::ByteString;
use serde_json::json;

use crate::model::{Model, Unit, api, etcd};
use crate::operator::deployed;
use crate::promises::{PASSWORD_MARK, is_write};

impl Model {
    /// The files by name, without their folder.
    fn bundle_of(&self, unit: Unit) -> BTreeMap<String, String> {
        let mut result = None;
        let records =
            self.records_of(|| result = Some(self.action(unit, "support-bundle", json!({}))));
        assert!(!records.iter().any(is_write), "{records:?}");
        let result = result.unwrap();
        assert_eq!(result.failure, None);
        let file = self.state().machines[&unit]
            .file(&result.values["path"])
            .unwrap()
            .clone();
        assert_eq!(file.mode, 0o600);
        let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(&file.contents[..]));
        let read = |entry: std::io::Result<tar::Entry<'_, _>>| {
            let (mut entry, mut text) = (entry.unwrap(), String::new());
            entry.read_to_string(&mut text).unwrap();
            (
                entry
                    .path()
                    .unwrap()
                    .to_str()
                    .unwrap()
                    .split_once('/')
                    .unwrap()
                    .1
                    .into(),
                text,
            )
        };
        tar.entries().unwrap().map(read).collect()
    }
}

#[test]
fn it_has_the_units_account_and_the_clusters_and_only_the_last_is_kept() {
    let model = deployed();
    let log = "/var/log/pods/kube-system_calico-node-x_1/calico-node/0.log";
    model
        .edit()
        .machine(1)
        .put(log, b"Felix is in sync\n", 0o640);
    model.bundle_of(1);
    model.wait_minutes(1);
    let files = model.bundle_of(1);
    for (name, words) in [
        ("diagnose.yaml", "active: Ready"),
        ("state.yaml", "calico.agent.started: set"),
        ("options.yaml", "cidr: 192.168.0.0/16"),
        ("calico/ippools.txt", "192.168.0.0/16"),
        ("calico/charm-records.txt", "/charm/calico/rollout"),
        ("network/bgp-sessions.txt", "Established"),
        ("kubernetes/agent-pod.yaml", "nodeName: node-1"),
        ("logs/calico-node-x/calico-node.0.log", "Felix is in sync"),
    ] {
        assert!(files[name].contains(words), "{name}: {}", files[name]);
    }
    let state = model.state();
    assert_eq!(
        state.machines[&1]
            .files
            .keys()
            .filter(|path| path.to_string_lossy().contains("/support-"))
            .count(),
        1
    );
}

#[test]
fn no_secret_gets_in_though_a_log_quotes_it_and_both_servers_hang() {
    let model = deployed();
    model.set_login(1);
    model.set_passwords(&["default"], 1);
    model.configure(crate::air_gap::private_registry());
    let env = "{calico-kube-controllers: {env: {API_TOKEN: in-the-environment}}}";
    model.configure(
        json!({"bgp-password-secret": crate::bgp_passwords::SECRET, "pod-settings": env}),
    );
    model.configure(json!({"global-bgp-peers": "[{address: 10.0.0.1, md5: in-an-option}]", "release": "in-a-second"}));
    let key = model.state().machines[&1]
        .text("/opt/calicoctl/etcd-key")
        .unwrap();
    let secrets = [
        key.trim(),
        api::TOKEN,
        &format!("{PASSWORD_MARK}-default-1"),
        &format!("{PASSWORD_MARK}-registry-1"),
        "in-the-environment",
    ];
    let base64 = |text: &str| json!(ByteString(text.into())).as_str().unwrap().to_owned();
    let lines =
        secrets.map(|secret| format!("said {secret} and {}\n", base64(&format!("robot:{secret}"))));
    model.edit().machine(1).put(
        "/var/log/juju/unit-calico-1.log",
        lines.concat().as_bytes(),
        0o640,
    );

    for hangs in [false, true] {
        let delay = Duration::from_secs(if hangs { 3600 } else { 0 });
        model
            .edit()
            .delays
            .extend([("etcd", delay), ("api", delay)]);
        let files = model.bundle_of(1);
        assert_eq!(
            files["logs/juju.log"].matches("[removed]").count(),
            2 * secrets.len()
        );
        assert_eq!(
            files["missing.txt"].contains("calico/:")
                && files["missing.txt"].contains("kubernetes/:"),
            hangs
        );
        for (name, text) in &files {
            let marks = [
                PASSWORD_MARK,
                etcd::KEY_MARK,
                api::TOKEN,
                "in-the-environment",
                "in-an-option",
            ];
            assert_eq!(
                marks.iter().find(|mark| text.contains(*mark)),
                None,
                "{name}"
            );
        }
    }
}

#[test]
fn no_password_from_pod_settings_gets_in_however_it_is_quoted_or_though_it_is_replaced() {
    let model = deployed();
    let env = |password| format!("{{calico-node: {{env: {{DB_PASSWORD: {password}}}}}}}");
    model.configure(json!({"pod-settings": env("Tr0ub4dor-the-first")}));
    for password in [
        "Tr0ub4dor'horse",
        "'Tr0ub4dor''s horse'",
        r#""Tr0ub4dor\"horse""#,
    ] {
        model
            .configure(json!({"pod-settings": env(password), "pause-after-unit-refresh": "first"}));
        let files = model.bundle_of(2);
        assert!(files["kubernetes/agent-pod.yaml"].contains("DB_PASSWORD"));
        assert_eq!(
            files.iter().find(|(_, text)| text.contains("Tr0ub4dor")),
            None
        );
    }
}
