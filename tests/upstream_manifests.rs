//! The charm's manifests against upstream's `calico-etcd.yaml`, field by field, for every release
//! that runs as a DaemonSet. `docs/conformance.md` says where upstream's files go.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs};

use calico_charm::calico::Release;
use calico_charm::calico::cni::Origin;
use calico_charm::calico::manifests::{Manifests, settings};
use calico_charm::calico::network::Family;
use calico_charm::calico::stage::{AgentForm, Images};
use calico_charm::datastore::{Access, DatastoreType};
use calico_charm::features::{agent, controller};
use calico_charm::flavor::Networking;
use serde::Deserialize;
use serde_json::Value;

/// Fields that only the charm (`+`) or only upstream (`-`) has, under the reason for it.
struct Intended {
    reason: &'static str,
    applies: fn(Release, bool) -> bool,
    /// Each matches a part of a line of [`differences`], and `*` in it matches any text.
    fields: &'static [&'static str],
}

const ALWAYS: fn(Release, bool) -> bool = |_, _| true;

const INTENDED: &[Intended] = &[
    Intended {
        reason: "The charm marks what it owns, and what each pod was started with",
        applies: ALWAYS,
        fields: &[
            "+ *.metadata.labels.juju.io/",
            "+ *.metadata.labels.cdk-restart-on-ca-change = true",
            "+ *.metadata.annotations.calico.charm/",
        ],
    },
    Intended {
        reason: "Upstream leaves etcd's address and credentials to be filled in",
        applies: ALWAYS,
        fields: &[
            "ConfigMap/calico-config.data.etcd_",
            "+ Secret/calico-etcd-secrets.data.etcd-",
        ],
    },
    Intended {
        reason: "The charm supplies addresses and pools",
        applies: ALWAYS,
        fields: &[
            "+ DaemonSet/*.nodeSelector.calico.charm/agent = daemonset",
            "+ DaemonSet/*.env[NO_DEFAULT_POOLS].value = true",
            "- DaemonSet/*.env[IP].value = autodetect",
            "- DaemonSet/*.env[CALICO_IPV*POOL_",
        ],
    },
    Intended {
        reason: "The leader replaces the pods",
        applies: ALWAYS,
        fields: &[
            "+ DaemonSet/*.updateStrategy.type = OnDelete",
            "- DaemonSet/*.updateStrategy.",
        ],
    },
    Intended {
        reason: "LXD containers lack the BPF filesystem",
        applies: |_, bpf| !bpf,
        fields: &[
            "- DaemonSet/*.initContainers[*bpf*].",
            "- DaemonSet/*[bpffs].",
            "- DaemonSet/*.volumes[nodeproc].",
            "- DaemonSet/*.volumes[sys-fs].",
        ],
    },
    Intended {
        reason: "The init container may be pointed at the API server as the others may",
        applies: |_, bpf| bpf,
        fields: &["+ DaemonSet/*.initContainers[*bpf*].envFrom"],
    },
    Intended {
        reason: "IPv6, whose plain case is the plugin's default",
        applies: ALWAYS,
        fields: &[
            "+ DaemonSet/*.env[FELIX_VXLANMTUV6].",
            "+ ConfigMap/*.ipam.assign_ipv4 = true",
            "+ ConfigMap/*.ipam.assign_ipv6 = false",
        ],
    },
    Intended {
        reason: "The charm writes the MTU into the CNI configuration itself",
        applies: ALWAYS,
        fields: &["- DaemonSet/*.initContainers[install-cni].env[CNI_MTU]."],
    },
    Intended {
        reason: "A container that restarts must not take a new MTU or CNI configuration out of turn",
        applies: ALWAYS,
        fields: &[
            "+ DaemonSet/*.env[FELIX_*MTU].value = 0",
            "- DaemonSet/*.env[FELIX_*MTU].valueFrom.configMapKeyRef.",
            "+ DaemonSet/*.env[CNI_NETWORK_CONFIG].value = ",
            "- DaemonSet/*.env[CNI_NETWORK_CONFIG].valueFrom.configMapKeyRef.",
        ],
    },
    Intended {
        reason: "One second is too little on a busy node",
        applies: ALWAYS,
        fields: &["+ Deployment/*.readinessProbe.timeoutSeconds = 10"],
    },
    Intended {
        reason: "Kubernetes ignores a pod template's name, and nothing selects the budget",
        applies: ALWAYS,
        fields: &[
            "- Deployment/*.template.metadata.name",
            "- PodDisruptionBudget/*.metadata.labels.k8s-app",
        ],
    },
    Intended {
        reason: "Upstream has these folders made from v3.27.4 and v3.28.1",
        applies: |release, _| release < Release::v3(27, 4) || release == Release::v3(28, 0),
        fields: &["+ DaemonSet/*.hostPath.type = DirectoryOrCreate"],
    },
    Intended {
        reason: "Upstream starts the load balancer controller without its rights until v3.30.3",
        applies: |release, _| (Release::v3(30, 0)..Release::v3(30, 3)).contains(&release),
        fields: &["+ ClusterRole/calico-kube-controllers may * /services"],
    },
    Intended {
        reason: "Upstream has both changes in that release alone",
        applies: |release, _| release == Release::v3(31, 7),
        fields: &[
            "ConfigMap/*.cniVersion = ",
            "- DaemonSet/*[sys-kernel-security].",
        ],
    },
];

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn conformance_every_difference_is_intended() {
    let mut faults = Vec::new();
    for release in Release::supported().filter(|release| release.has_daemon_set()) {
        let upstream = upstream(release);
        for bpf in [false, true] {
            let found = differences(&ours(release, bpf), &upstream);
            let unexplained = unexplained(found, release, bpf).into_iter();
            faults.extend(unexplained.map(|fault| format!("{release}, BPF {bpf}: {fault}")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// The differences that have no reason, and the reasons that have no difference.
fn unexplained(mut found: Vec<String>, release: Release, bpf: bool) -> Vec<String> {
    for intended in INTENDED.iter().filter(|at| (at.applies)(release, bpf)) {
        for field in intended.fields {
            let before = found.len();
            found.retain(|line| !matches(field, line));
            if found.len() == before {
                found.push(format!("no longer so: {}", intended.reason));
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

fn ours(release: Release, bpf: bool) -> Vec<Value> {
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
        datastore: DatastoreType::Etcd,
        etcd: Some(&etcd),
        needs_crds: false,
        has_kubernetes_names: false,
        assigned: [Family::V4].into(),
        routed: [Family::V4].into(),
        origin: Origin::OpsOrLater,
        has_reactive_agents: false,
        may_go_back: false,
        pod_mtu: None,
    };
    let parts = [
        settings::objects(&manifests),
        agent::daemon_set::objects(&manifests, agent::daemon_set::Extras { bpf, typha: false }),
        controller::manifests::objects(&manifests),
        Vec::from_iter(controller::manifests::disruption_budget(&manifests, 26)),
    ];
    parts.concat().into_iter().map(|it| it.body).collect()
}

fn upstream(release: Release) -> Vec<Value> {
    let folder = env::var_os("CALICO_BIN_DIR").expect("CALICO_BIN_DIR is not set");
    let path = PathBuf::from(folder).join(format!("manifests/{release}.yaml"));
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
        (_, Value::Null) | ("readOnly", Value::Bool(false)) => Vec::new(),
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
            rights.extend(each("verbs").map(|verb| format!("{verb} {group}/{resource} {names}")));
        }
    }
    rights
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
