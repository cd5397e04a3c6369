//! `plan` lists what the hooks then do, and does none of it.

use std::collections::BTreeSet;

use calico_charm::flavor::Flavor;
use serde_json::{Value, json};

use crate::model::calico::RESOURCES;
use crate::model::effect::Effect;
use crate::model::{ActionResult, Model, Unit};
use crate::operator::{PULLER, deployed, deployed_as};

const ROUTER: &str = "[{address: 10.0.0.1, as-number: 65000}]";

pub fn plan(model: &Model, unit: Unit, options: &str) -> ActionResult {
    let start = model.state().journal.len();
    let result = model.action(unit, "plan", json!({"options": options}));
    assert!(model.state().journal[start..].is_empty());
    result
}

/// What setting the options comes to: a result key, and the kind and name of what it is about.
fn outcome_of(start: &Model, options: &Value) -> BTreeSet<(&'static str, String, String)> {
    let model = start.fork();
    let mut writes = Vec::new();
    let restarts =
        model.restarts_of(|| writes = model.writes_of(|| model.configure(options.clone())));
    let describe = |effect: &Effect| {
        let (impact, subject) = match effect {
            // These take a change of the global resource to one node at a time.
            Effect::EtcdPut(key) if key.contains("felixconfigurations/node.") => return None,
            Effect::Command(line) if line.starts_with("systemctl restart ") => {
                let name = line.rsplit(' ').next()?.strip_suffix(".service")?;
                ("restart", format!("service/{name}"))
            }
            Effect::EtcdPut(key) | Effect::EtcdDelete(key) => {
                let exists = |model: &Model| model.state().etcds[0].entries.contains_key(key);
                let impact = match (exists(start), exists(&model)) {
                    (false, _) => "create",
                    (true, false) if matches!(effect, Effect::EtcdDelete(_)) => "delete",
                    _ => "change",
                };
                (impact, key.strip_prefix(RESOURCES)?.replacen("s/", "/", 1))
            }
            // These are the means of a restart.
            Effect::Delete(path) if path.starts_with("Pod/") => return None,
            Effect::Apply(path) | Effect::Delete(path) if path == PULLER => return None,
            Effect::Apply(path) if restarts.contains(path) => ("restart", path.clone()),
            Effect::Apply(path) if start.object(path).is_null() => ("create", path.clone()),
            Effect::Apply(path) | Effect::Patch(path) => ("change", path.clone()),
            Effect::Delete(path) => ("delete", path.clone()),
            Effect::RelationSet(..) => ("change", "publish/cni".into()),
            _ => return None,
        };
        let (kind, name) = subject.split_once('/')?;
        Some((impact, kind.to_lowercase(), name.to_owned()))
    };
    let mut done = BTreeSet::from_iter(writes.iter().filter_map(describe));
    done.retain(|(.., name)| name != "calico-image-fetch");
    if done.iter().any(|(_, kind, _)| kind == "felixconfiguration") {
        done.insert(("restart", "felix".into(), "agent".into()));
    }
    done
}

#[track_caller]
pub fn assert_foretold(start: &Model, options: Value) {
    let done = outcome_of(start, &options);
    assert!(!done.is_empty());
    for unit in [0, 1] {
        let result = plan(start, unit, &options.to_string());
        let lines = ["create", "change", "delete", "restart"].map(|impact| {
            result
                .lines(impact)
                .into_iter()
                .map(move |line| (impact, line))
        });
        let lines: Vec<_> = lines.into_iter().flatten().collect();
        let tells = |(impact, line): &(&str, &str), (was, kind, name): &(&str, String, String)| {
            let line = line.to_lowercase();
            let has = |word: &str| line.split([' ', '/', ':', ',']).any(|at| at == word);
            impact == was && has(kind) && has(name)
        };
        let untold: Vec<_> = done
            .iter()
            .filter(|did| !lines.iter().any(|at| tells(at, did)))
            .collect();
        let undone: Vec<_> = lines
            .iter()
            .filter(|at| !done.iter().any(|did| tells(at, did)))
            // That waits for the pool's pods to go.
            .filter(|(_, line)| !line.ends_with("once it is empty"))
            .collect();
        assert!(
            untold.is_empty() && undone.is_empty(),
            "{options} on unit {unit}\nnot planned: {untold:?}\nnot done: {undone:?}\n{result:#?}"
        );
    }
}

#[test]
fn it_foretells_a_change_of_bgp() {
    let model = deployed();
    let options = json!({"global-bgp-peers": ROUTER, "unit-as-numbers": "{2: 64602}"});
    assert_foretold(&model, options.clone());
    model.configure(options);
    assert_foretold(
        &model,
        json!({"global-bgp-peers": "", "global-as-number": 65001}),
    );
    model.label_node(2, json!({"reflector": "yes"}));
    assert_foretold(&model, json!({"route-reflector-label": "reflector"}));
}

#[test]
fn it_foretells_leaving_the_mesh() {
    assert_foretold(
        &deployed(),
        json!({"global-bgp-peers": ROUTER, "node-to-node-mesh": false}),
    );
}

#[test]
fn it_foretells_restarts() {
    let model = deployed();
    assert_foretold(&model, json!({"vxlan": "Always", "veth-mtu": 1500}));
    assert_foretold(&model, json!({"release": "v3.30.7"}));
    assert_foretold(
        &model,
        json!({"felix-settings": "{bpfEnabled: true, bpfKubeProxyIptablesCleanupEnabled: false}"}),
    );
}

#[test]
fn it_foretells_the_restarts_of_services() {
    let canal = deployed_as(Flavor::Canal, 3, 0);
    assert_foretold(
        &canal,
        json!({"calico-node-image": "registry.example/node:v3.10.1"}),
    );
    assert_foretold(&canal, json!({"release": "v3.29.3"}));
    assert_foretold(&crate::service::with_a_service(), json!({"veth-mtu": 1400}));
    let result = plan(&canal, 1, "release=v3.29.3");
    assert_eq!(result.lines("release"), ["v3.10.1 -> v3.27.4 -> v3.29.3"]);
    assert!(
        result.values["restart"].contains("node:v3.27.4, and again for"),
        "{result:#?}"
    );
    let result = plan(&canal, 1, "iface=lxdbr0");
    assert!(
        result.values["restart"].contains("flannel on every node"),
        "{result:#?}"
    );
    assert!(result.values["interruption"].contains("new interface"));
}

#[test]
fn it_gives_the_values_before_and_after_and_warns_of_lost_traffic() {
    let said = |options, key: &str| {
        plan(&deployed(), 1, options)
            .values
            .remove(key)
            .unwrap_or_default()
    };
    for (options, key, words) in [
        ("veth-mtu=1400", "change", "data.veth_mtu: 0 -> 1400"),
        (
            "veth-mtu=1400",
            "restart",
            "FELIX_VXLANMTU.value: 0 -> 1400",
        ),
        ("nat-outgoing=false", "change", "natOutgoing: true -> false"),
        ("release=v3.30.7", "release", "v3.29.3 -> v3.30.7"),
        ("vxlan=Always", "interruption", "new tunnel"),
        ("global-as-number=65001", "interruption", "BGP sessions"),
    ] {
        assert!(
            said(options, key).contains(words),
            "{options}: {}",
            said(options, key)
        );
    }
    for options in ["nat-outgoing=false", "release=v3.30.7", "cidr=10.42.0.0/16"] {
        assert_eq!(said(options, "interruption"), "");
    }
}

#[test]
fn it_gives_the_turns_when_they_change_or_a_rollout_would_follow() {
    let model = deployed();
    let turns = [
        "first node-2, node-1",
        "one of 3 nodes alone, then 2 at a time",
    ];
    let options = json!({"refresh-first-nodes": "node-2 calico/1", "refresh-batch-percent": "50%"});
    assert_eq!(
        plan(&model, 1, &options.to_string()).lines("rollout"),
        turns
    );
    model.configure(options);
    assert_eq!(plan(&model, 1, "release=v3.30.7").lines("rollout"), turns);
    assert!(
        !plan(&model, 1, "nat-outgoing=false")
            .values
            .contains_key("rollout")
    );
}

#[test]
fn it_foretells_a_change_of_range() {
    let model = deployed();
    model.edit().network_a_pod(1).unwrap();
    assert_foretold(&model, json!({"cidr": "10.42.0.0/16"}));
}

#[test]
fn it_says_that_an_empty_pool_will_be_deleted() {
    let result = plan(&deployed(), 0, "cidr=10.42.0.0/16");
    let said = [result.lines("delete"), result.lines("notes")]
        .concat()
        .join("\n");
    assert!(
        said.contains("ipv4") && said.contains("delet"),
        "{result:#?}"
    );
}

#[test]
fn it_finds_nothing_to_do_for_a_respelling() {
    for options in [
        "",
        "vxlan=never release=3.29.3 nat-outgoing=True global-as-number=64512",
    ] {
        let result = plan(&deployed(), 1, options);
        assert!(result.values.keys().eq(["summary"]), "{result:?}");
    }
}

#[test]
fn it_refuses_what_the_hooks_or_juju_would() {
    for (options, word) in [
        ("cidr=192.168.0.1/16", "cidr"),
        ("cidr=192.168.0.0/15", "overlaps"),
        ("node-to-node-mesh=false", "node-to-node-mesh"),
        ("no-such-option=1", "no-such-option"),
        ("veth-mtu=large", "veth-mtu"),
    ] {
        let failure = plan(&deployed(), 0, options).failure;
        assert!(
            failure.as_ref().is_some_and(|at| at.contains(word)),
            "{options}: {failure:?}"
        );
    }
}
