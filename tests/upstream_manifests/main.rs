//! The charm's manifests against upstream's `calico-etcd.yaml` and `calico-typha.yaml`, field by field,
//! for every release that runs as a DaemonSet. `docs/conformance.md` says where upstream's files go.

mod intended;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs};

use calico_charm::calico::Release;
use calico_charm::calico::cni::Origin;
use calico_charm::calico::crd::{CustomKind, KINDS, definition};
use calico_charm::calico::manifests::{Manifests, TYPHA, labelled, pod, settings};
use calico_charm::calico::network::Family;
use calico_charm::calico::stage::{AgentForm, Images};
use calico_charm::datastore::{Access, DatastoreType};
use calico_charm::features::{agent, controller, typha};
use calico_charm::flavor::Networking;
use serde::Deserialize;
use serde_json::Value;

use intended::Intended;

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn conformance_every_difference_is_intended_on_etcd() {
    assert_all_are_intended(DatastoreType::Etcd, "", intended::ON_ETCD);
}

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn conformance_every_difference_is_intended_on_kubernetes() {
    assert_all_are_intended(DatastoreType::Kubernetes, "-typha", intended::ON_KUBERNETES);
}

fn assert_all_are_intended(datastore: DatastoreType, suffix: &str, only_here: &[Intended]) {
    let mut faults = Vec::new();
    for release in Release::supported().filter(|release| release.has_daemon_set()) {
        let upstream = upstream(&format!("{release}{suffix}"));
        for bpf in [false, true] {
            let found = differences(&ours(datastore, release, bpf), &upstream);
            let meant = intended::ON_BOTH.iter().chain(only_here);
            let meant = meant.filter(|each| (each.applies)(release, bpf));
            let unexplained = unexplained(found, meant).into_iter();
            faults.extend(unexplained.map(|fault| format!("{release}, BPF {bpf}: {fault}")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// The differences that have no reason, and the reasons that have no difference.
fn unexplained<'a>(
    mut found: Vec<String>,
    meant: impl Iterator<Item = &'a Intended>,
) -> Vec<String> {
    for intended in meant {
        for field in intended.fields {
            let before = found.len();
            found.retain(|line| !matches(field, line));
            if found.len() == before {
                found.push(format!("no longer so: {}: {field}", intended.reason));
            }
        }
    }
    found
}

fn matches(pattern: &str, line: &str) -> bool {
    let mut parts = pattern.split('*');
    parts
        .try_fold(line, |rest, part| Some(rest.split_once(part)?.1))
        .is_some()
}

fn ours(datastore: DatastoreType, release: Release, bpf: bool) -> Vec<Value> {
    let typha = datastore == DatastoreType::Kubernetes;
    let etcd = Access::new("https://10.0.0.1:2379", "CA", "CERT", "KEY").unwrap();
    let image = |name| format!("calico/{name}:{release}");
    let manifests = Manifests {
        networking: Networking::Calico,
        agent_form: AgentForm::DaemonSet,
        application: "calico",
        release,
        images: Images {
            node: image("node"),
            cni: image("cni"),
            controller: image("kube-controllers"),
        },
        datastore,
        etcd: (!typha).then_some(&etcd),
        needs_crds: typha,
        has_kubernetes_names: typha,
        assigned: [Family::V4].into(),
        routed: [Family::V4].into(),
        origin: Origin::OpsOrLater,
        has_reactive_agents: false,
        may_go_back: false,
        pod_mtu: None,
    };
    let mut parts = vec![
        settings::objects(&manifests),
        agent::daemon_set::objects(&manifests, agent::daemon_set::Extras { bpf, typha }),
        controller::manifests::objects(&manifests),
        Vec::from_iter(controller::manifests::disruption_budget(&manifests, 26)),
    ];
    if typha {
        let kinds = KINDS.iter().filter(|kind| kind.is_used_by(release));
        let crd = |kind: &CustomKind| {
            let metadata = labelled("calico", &kind.full_name());
            definition::object(kind, metadata, release, 30)
        };
        parts.push(kinds.map(crd).collect());
        parts.push(vec![
            typha::manifests::service(&manifests),
            typha::manifests::deployment(&manifests, &image("typha"), "CERT", 1),
            pod::disruption_budget(&manifests, TYPHA, 26),
        ]);
    }
    parts.concat().into_iter().map(|it| it.body).collect()
}

fn upstream(name: &str) -> Vec<Value> {
    let folder = env::var_os("CALICO_BIN_DIR").expect("CALICO_BIN_DIR is not set");
    let path = PathBuf::from(folder).join(format!("manifests/{name}.yaml"));
    let text = fs::read_to_string(&path).unwrap_or_else(|e| panic!("{}: {e}", path.display()));
    // Kubernetes reads YAML 1.1, where a leading zero means octal.
    let text = text
        .replace("defaultMode: 0", "defaultMode: 0o")
        .replace("__CNI_MTU__", "0")
        .replace("image: docker.io/", "image: ")
        .replace("image: quay.io/", "image: ");
    let documents = serde_yaml::Deserializer::from_str(&text);
    let objects = documents.map(|document| Value::deserialize(document).unwrap());
    objects.filter(|object| !object.is_null()).collect()
}

fn differences(ours: &[Value], upstream: &[Value]) -> Vec<String> {
    let [ours, upstream] = [ours, upstream].map(|objects| {
        let fields = objects.iter().flat_map(|object| {
            let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
            fields(&format!("{kind}/{name}"), object)
        });
        BTreeSet::from_iter(fields)
    });
    let added = ours.difference(&upstream).map(|line| format!("+ {line}"));
    let dropped = upstream.difference(&ours).map(|line| format!("- {line}"));
    added.chain(dropped).collect()
}

/// A line for each field, in a form that leaves out the orders that Kubernetes ignores.
fn fields(path: &str, value: &Value) -> Vec<String> {
    let key = path.rsplit('.').next().unwrap_or_default();
    match (key, value) {
        (_, Value::Null) | ("schema", _) | ("readOnly", Value::Bool(false)) => Vec::new(),
        ("cni_network_config", Value::String(json)) => {
            fields(path, &serde_json::from_str(json).unwrap())
        }
        ("rules", Value::Array(rules)) => {
            let role = path.trim_end_matches(".rules");
            let rights = rules.iter().flat_map(rights);
            rights.map(|right| format!("{role} may {right}")).collect()
        }
        ("tolerations" | "subjects", Value::Array(items)) => {
            let line = |item| format!("{path} has {}", fields("", item).join(" "));
            items.iter().map(line).collect()
        }
        (_, Value::Array(items)) => {
            let item = |(index, item): (usize, &Value)| match item["name"].as_str() {
                Some(name) => {
                    let mut lines = fields(&format!("{path}[{name}]"), item);
                    lines.retain(|line| *line != format!("{path}[{name}].name = {name}"));
                    lines
                }
                None => fields(&format!("{path}[{index}]"), item),
            };
            items.iter().enumerate().flat_map(item).collect()
        }
        (_, Value::Object(members)) => {
            let member = |(key, value)| fields(&format!("{path}.{key}"), value);
            BTreeSet::from_iter(members.iter().flat_map(member))
                .into_iter()
                .collect()
        }
        (_, scalar) => vec![format!("{path} = {}", text(scalar))],
    }
}

/// What a rule allows, as `VERB GROUP/RESOURCE NAMES`.
fn rights(rule: &Value) -> Vec<String> {
    let each = |key| rule[key].as_array().into_iter().flatten().map(text);
    let names = Vec::from_iter(each("resourceNames")).join(",");
    let mut rights = Vec::new();
    for group in each("apiGroups") {
        for resource in each("resources") {
            // In a pattern a star would match every resource.
            let resource = resource.replace('*', "ALL");
            rights.extend(each("verbs").map(|verb| format!("{verb} {group}/{resource} {names}")));
        }
    }
    rights
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
