//! `kube-controllers` and its probe, `check-status`. Those for nodes, namespaces, accounts and policies
//! run, on etcd. The last three give what they write a name and no rules.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use crate::datastore::Datastore;
use crate::kubernetes::Api;
use crate::process::{self, STAMP, var_or};
use crate::resources::{Kind, NETWORK_POLICY, NODE, PROFILE, Resource, cluster, node};

const STATUS_FILE: &str = "/status/status.json";
const COPIED_LABELS: &str = "projectcalico.org/kube-labels";

/// Each controller, what it watches, what it writes, and how that one's name begins.
const TRANSLATED: [(&str, &str, Kind, &str); 3] = [
    ("namespace", "/api/v1/namespaces", PROFILE, "kns."),
    ("serviceaccount", "/api/v1/serviceaccounts", PROFILE, "ksa."),
    (
        "policy",
        "/apis/networking.k8s.io/v1/networkpolicies",
        NETWORK_POLICY,
        "knp.default.",
    ),
];

/// The labels of each Kubernetes node.
type Nodes = BTreeMap<String, Map<String, Value>>;

pub fn run() -> Result<()> {
    process::exit_on_sigterm()?;
    println!("Starting stand-in controllers, version {}", STAMP.version);
    let store = Datastore::from_environment().context("Failed to start")?;
    api().context("Failed to start")?;
    let controllers = var_or("ENABLED_CONTROLLERS", "node");
    let (mut known_nodes, mut seen) = (None, BTreeSet::new());
    loop {
        // Initializing succeeds on a locked datastore, so the pod stays ready.
        let datastore = cluster::ensure_initialized(&store, "", "k8s");
        let server = api().and_then(|api| api.get("/healthz")).map(drop);
        let status = json!({"Readiness": {
            "CalicoDatastore": condition(&datastore, "Error verifying datastore"),
            "KubeAPIServer": condition(&server, "Error reaching apiserver"),
        }});
        process::write(STATUS_FILE, &status.to_string())?;
        let healthy = datastore.and(server).is_ok();
        for (controller, path, kind, start) in TRANSLATED {
            if healthy && controllers.split(',').any(|name| name == controller) {
                let translated = translate(&store, path, kind, start, &mut seen);
                translated.unwrap_or_else(|error| eprintln!("Failed to sync {path}: {error:#}"));
            }
        }
        if healthy && store.is_etcd() && controllers.split(',').any(|name| name == "node") {
            match sync_nodes(&store, known_nodes.as_ref()) {
                Ok(nodes) => known_nodes = Some(nodes),
                Err(error) => eprintln!("Failed to sync nodes: {error:#}"),
            }
        }
        thread::sleep(Duration::from_secs(if healthy { 10 } else { 2 }));
    }
}

pub fn check_status(args: &[String]) -> ExitCode {
    let verdict = match args.first().map(String::as_str) {
        Some("-r" | "--ready" | "-l" | "--live") => process::read(STATUS_FILE)
            .context("Failed to read status file")
            .and_then(|text| judge(&text)),
        _ => Err(anyhow::anyhow!("No command specified to check-status")),
    };
    match verdict {
        Ok(()) => {
            println!("Ready");
            ExitCode::SUCCESS
        }
        Err(error) => {
            println!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn api() -> Result<Api> {
    Api::by(&process::var("KUBECONFIG"))
}

fn condition(outcome: &Result<()>, context: &str) -> Value {
    match outcome {
        Ok(()) => json!({"Ready": true, "Reason": ""}),
        Err(error) => {
            eprintln!("{context}: {error:#}");
            json!({"Ready": false, "Reason": format!("{context}: {error:#}")})
        }
    }
}

fn judge(status: &str) -> Result<()> {
    let status: Value = serde_json::from_str(status).context("Failed to read status file")?;
    let conditions = status["Readiness"].as_object().filter(|c| !c.is_empty());
    for condition in conditions.context("no conditions reported")?.values() {
        let reason = condition["Reason"].as_str().unwrap_or_default();
        ensure!(condition["Ready"] == true, "{reason}");
    }
    Ok(())
}

/// Writes for each object once. Calico too notices only after minutes that somebody has deleted that.
fn translate(
    store: &Datastore,
    path: &str,
    kind: Kind,
    start: &str,
    seen: &mut BTreeSet<String>,
) -> Result<()> {
    for item in api()?.get(path)?["items"].as_array().into_iter().flatten() {
        let text = |field: &str| item["metadata"][field].as_str().unwrap_or_default();
        let id = match (text("namespace"), text("name")) {
            _ if seen.contains(text("uid")) => continue,
            ("", name) => format!("{start}{name}"),
            (namespace, name) if kind == PROFILE => format!("{start}{namespace}.{name}"),
            (namespace, name) => format!("{namespace}/{start}{name}"),
        };
        kind.ensure(store, &id, |_| {})?;
        seen.insert(text("uid").into());
    }
    Ok(())
}

/// Like Calico, looks for stale Nodes only when Kubernetes loses a node.
fn sync_nodes(store: &Datastore, known: Option<&Nodes>) -> Result<Nodes> {
    let calico_nodes = NODE.list(store)?;
    let listing = api()?.get("/api/v1/nodes")?;
    let items = listing["items"].as_array().into_iter().flatten();
    let nodes = Nodes::from_iter(items.filter_map(|item| {
        let labels = item["metadata"]["labels"].as_object().cloned();
        let name = item["metadata"]["name"].as_str()?;
        Some((name.to_owned(), labels.unwrap_or_default()))
    }));
    let sweep = known.is_some_and(|known| known.keys().any(|name| !nodes.contains_key(name)));
    for before in calico_nodes {
        match node::kubernetes_name(&before).map(|name| nodes.get(name)) {
            Some(Some(labels)) => {
                let mut after = before.clone();
                copy_labels(&mut after, labels);
                if after.object != before.object {
                    after.save(store)?;
                }
            }
            Some(None) if sweep => node::delete(store, &before)?,
            _ => {}
        }
    }
    Ok(nodes)
}

/// An annotation remembers which labels were copied, so that those set in Calico survive.
fn copy_labels(node: &mut Resource, wanted: &Map<String, Value>) {
    let metadata = &mut node.object["metadata"];
    let copied = metadata["annotations"][COPIED_LABELS].as_str();
    let copied: Map<_, _> = serde_json::from_str(copied.unwrap_or_default()).unwrap_or_default();
    let mut labels = metadata["labels"].as_object().cloned().unwrap_or_default();
    labels.retain(|name, _| !copied.contains_key(name));
    labels.extend(wanted.clone());
    metadata["labels"] = labels.into();
    metadata["annotations"][COPIED_LABELS] = json!(wanted).to_string().into();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ready_needs_conditions_and_all_of_them_good() {
        assert!(judge(r#"{"Readiness":{"A":{"Ready":true}}}"#).is_ok());
        assert!(judge(r#"{"Readiness":{"A":{"Ready":true},"B":{"Ready":false}}}"#).is_err());
        assert!(judge(r#"{"Readiness":{}}"#).is_err());
        assert!(judge("").is_err());
    }

    #[test]
    fn only_copied_labels_are_ever_removed() {
        let mut node = NODE.blank("n1");
        node.object["metadata"]["labels"] = json!({"own": "1"});
        for labels in [json!({"old": "2"}), json!({"new": "3"})] {
            copy_labels(&mut node, labels.as_object().unwrap());
        }
        let expected = json!({"own": "1", "new": "3"});
        assert_eq!(node.object["metadata"]["labels"], expected);
    }
}
