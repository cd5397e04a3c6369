//! A refresh from each release opens all that it stored, restarts nothing, and changes nothing shared
//! but for the additions listed here.
//!
//! The folder `v1` holds what the release 71d86aa left in each cluster below. Never record it again:
//! a later format gets a folder of its own, by running these tests with `RECORD=v2` at that release.

mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::path::PathBuf;
use std::{env, fs};

use calico_charm::flavor::Flavor;
use serde_json::{Value, json};

use crate::bgp_passwords::SECRET;
use crate::model::Model;
use crate::model::earlier::Earlier;
use crate::operator::{fresh, fresh_as};
use crate::service::without_kubelet;
use stored::Stored;

const FORMATS: [&str; 1] = ["v1"];

/// A unit's notes to itself. They may gain fields, and must keep the others but for `MAY_DIFFER`.
const NOTES: [&str; 4] = [
    "flags.json",
    "last-hook.json",
    "conditions.json",
    "datastore.json",
];
/// The status may tell of the old registry, which is no longer a default. And Juju never gave units
/// in its goal state. The stand-in's principals had other names. The agent's flag follows `AGENT_UNIT`.
const MAY_DIFFER: [&str; 7] = [
    "/flags/calico.timer.installed",
    "/flags/calico.agent.started",
    "/epoch/revision",
    "/answers/relations/cni",
    "/reported",
    "/answers/options/image-registry",
    "/answers/goal",
];

/// The fields that records and peers in etcd may gain.
const GAINED: [&str; 13] = [
    "/support/kernel",
    "/support/has-wireguard",
    "/support/has-nft",
    "/support/kube-proxy",
    "/trouble",
    "/since/UnitsWithoutNetwork",
    "/flannel-address",
    "/has-had-agent",
    "/links/eth0",
    "/networks",
    "/other-addresses",
    "/has-marked-peers",
    "/metadata/annotations/calico.charm~1peer",
];
/// The budget gains `unhealthyPodEvictionPolicy`, and no longer counts towards this flag.
const CONTROLLER_FLAG: &str = "calico.npc.deployed";
const BUDGET: &str = "PodDisruptionBudget/calico-kube-controllers";

/// It gains a mount and two MTUs, for the service's next start.
const AGENT_UNIT: &str = "/etc/systemd/system/calico-node.service";

/// The default of `image-registry` in version 1.
const OLD_REGISTRY: &str = "rocks.canonical.com:443/cdk";

#[test]
fn calico_with_most_options_set() {
    let model = fresh(3, 1, &[0, 1]);
    model.set_link_mtu(9000);
    model.set_passwords(&["default", "nodes"], 1);
    model.edit().juju.relate("cos-agent", "collector");
    model.attach_program("calico", "calicoctl");
    model.configure(json!({
        "image-registry": "registry.example:5000/cdk",
        "vxlan": "CrossSubnet",
        "veth-mtu": 9000,
        "felix-settings": "{logSeverityScreen: Warning}",
        "bgp-password-secret": SECRET,
        "bgp-service-cluster-ips": "10.152.183.0/24",
        "global-bgp-peers": "[{address: 10.0.0.1, as-number: 65000}]",
        "unit-as-numbers": "{1: 64601}",
    }));
    // The release took an MTU that the links lack, which must stay in force.
    model.set_link_mtu(1500);
    refresh_from_each_release("calico-options", &model);
}

#[test]
fn calico_on_juju_4_with_an_empty_registry() {
    let model = fresh(4, 0, &[0, 1]);
    model.configure(json!({"image-registry": ""}));
    refresh_from_each_release("calico-juju-4", &model);
}

#[test]
fn calico_with_a_service_and_the_registry_unset() {
    refresh_with_the_registry_unset("calico-service", &without_kubelet(), json!({}));
}

#[test]
fn calico_in_a_paused_rollout() {
    let options = json!({"release": "v3.30.7", "pause-after-unit-refresh": "first"});
    refresh_with_the_registry_unset("calico-rollout", &fresh(3, 0, &[0, 1]), options);
}

#[test]
fn calico_leaving_the_mesh() {
    let options = json!({
        "node-to-node-mesh": false,
        "global-bgp-peers": "[{address: 10.0.0.1, as-number: 65000}]",
    });
    let model = fresh(3, 0, &[0, 1]);
    model.edit().silent_routers.insert([10, 0, 0, 1].into());
    refresh_with_the_registry_unset("calico-mesh", &model, options);
}

#[test]
fn calico_after_a_migration_from_calico_2() {
    let model = fresh(3, 0, &[0, 1]).left_by(Earlier::Calico2);
    refresh_with_the_registry_unset("calico-migrated", &model, json!({}));
}

#[test]
fn canal_with_nagios() {
    let model = fresh_as(Flavor::Canal, 3, 0, &[0, 1]);
    let mut state = model.edit();
    state
        .machine(1)
        .put("/etc/nagios/nrpe.d/others", b"", 0o644);
    state.juju.relate("nrpe-external-master", "nrpe");
    drop(state);
    refresh_with_the_registry_unset("canal", &model, json!({}));
}

/// Juju gives an unset option the default of whichever charm runs.
fn refresh_with_the_registry_unset(name: &str, model: &Model, options: Value) {
    model.configure(json!({"image-registry": OLD_REGISTRY}));
    model.configure(options);
    model
        .edit()
        .juju
        .configure(&json!({"image-registry": null}));
    refresh_from_each_release(name, model);
}

/// `model` gives the cluster its shape, and the record replaces all that today's charm stored in it.
fn refresh_from_each_release(name: &str, model: &Model) {
    let path = |format: &str| {
        let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/scenarios/released");
        folder.join(format).join(format!("{name}.json"))
    };
    if let Ok(format) = env::var("RECORD") {
        let record = serde_json::to_string_pretty(&Stored::of(&model.state())).unwrap();
        return fs::write(path(&format), record + "\n").unwrap();
    }
    for format in FORMATS {
        let (model, record) = (model.fork(), fs::read(path(format)).unwrap());
        let stored: Stored = serde_json::from_slice(&record).unwrap();
        stored.lay_over(&mut model.edit());
        let before = Stored::of(&model.state());
        for unit in model.live_units() {
            assert!(model.open(unit).is_some(), "the state files do not open");
        }
        let states = || Vec::from_iter(model.live_units().iter().map(|it| model.status(*it).state));
        let states_before = states();

        model.edit().juju.queue_for_all("upgrade-charm");
        model.edit().juju.queue_for_all("config-changed");
        model.assert_no_restart(|| model.settle());

        assert_eq!(states(), states_before);
        assert_unchanged(&before, &Stored::of(&model.state()));
    }
}

fn assert_unchanged(before: &Stored, after: &Stored) {
    let is_controllers = |flag: &str| flag == CONTROLLER_FLAG;
    assert_same(&before.leader_data, &after.leader_data, is_controllers);
    assert_same(&before.kubernetes, &after.kubernetes, |path| {
        path == BUDGET || path.contains("calico-probe")
    });
    let has_only_gained = |key: &str| {
        // Profiles are the policy controller's.
        if key.contains("calico-probe") || key.contains("/profiles/") {
            return true;
        }
        let json =
            |stored: &Stored| serde_json::from_str::<Value>(&stored.etcd.get(key)?.text).ok();
        let (Some(old), Some(new)) = (json(before), json(after)) else {
            return false;
        };
        let mut gains = Vec::new();
        find_gains(&old, &new, "", &mut gains);
        !gains.is_empty() && gains.iter().all(|at| GAINED.contains(&at.as_str()))
    };
    assert_same(&before.etcd, &after.etcd, has_only_gained);
    for (unit, files) in &before.files {
        let files_after = &after.files[unit];
        let is_note = |path: &str| NOTES.iter().any(|name| path.ends_with(name));
        // What the timer keeps in memory moves with the clock, and its period has gained a jitter.
        assert_same(files, files_after, |path| {
            let is_timers =
                path.starts_with("/run/calico-charm-calico-") || path.ends_with(".timer");
            is_note(path) || is_timers || path == AGENT_UNIT
        });
        for path in files.keys().filter(|path| is_note(path)) {
            let [mut old, new] = [files, files_after]
                .map(|it| serde_json::from_str::<Value>(&it[path].text).unwrap());
            for dropped in MAY_DIFFER {
                old.pointer_mut(dropped).map(Value::take);
            }
            assert_holds(&new, &old, path);
        }
    }
}

/// The JSON pointers of the fields that are new. Nothing else may differ.
fn find_gains(old: &Value, new: &Value, place: &str, gains: &mut Vec<String>) {
    assert_holds(new, old, place);
    match new {
        Value::Object(fields) => {
            for (name, field) in fields {
                let place = format!("{place}/{}", name.replace('/', "~1"));
                find_gains(&old[name], field, &place, gains);
            }
        }
        _ => gains.extend((old != new).then(|| place.into())),
    }
}

#[track_caller]
fn assert_holds(new: &Value, old: &Value, place: &str) {
    match old {
        Value::Null => {}
        Value::Object(fields) => {
            for (name, field) in fields.iter().filter(|(name, _)| *name != CONTROLLER_FLAG) {
                assert_holds(&new[name], field, &format!("{place}/{name}"));
            }
        }
        _ => assert_eq!(new, old, "{place}"),
    }
}

#[track_caller]
fn assert_same<T: PartialEq + Debug>(
    before: &BTreeMap<String, T>,
    after: &BTreeMap<String, T>,
    may_change: impl Fn(&str) -> bool,
) {
    for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
        if !may_change(name) {
            assert_eq!(after.get(name), before.get(name), "{name}");
        }
    }
}
