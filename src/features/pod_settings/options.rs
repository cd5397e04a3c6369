//! The option, read into settings that are written as the API server stores them. Otherwise an
//! applied workload would never be found to be as wanted.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, Toleration};

use super::quantity::{self, Quantity};
use super::{environment, scheduling};
use crate::calico::is_name;
use crate::calico::manifests::{AGENT, CONTROLLER, POD_LABEL, TYPHA};
use crate::config::text::{fold, quote};
use crate::config::yaml::{self, Node};
use crate::config::{Problem, Reader, label};

pub const OPTION: &str = "pod-settings";

/// Kubernetes' limit for all annotations of one object.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// Workloads find their pods, and the charm their revisions, by these.
const OWN_LABELS: [&str; 4] = [
    POD_LABEL,
    "controller-revision-hash",
    "pod-template-generation",
    "pod-template-hash",
];

type Texts = BTreeMap<String, String>;
pub type Amounts = BTreeMap<&'static str, Quantity>;

/// By workload. None is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options(pub(super) BTreeMap<&'static str, Settings>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub requests: Amounts,
    pub limits: Amounts,
    pub tolerations: Vec<Toleration>,
    pub node_selector: Texts,
    pub affinity: Option<Affinity>,
    pub priority_class: Option<String>,
    pub labels: Texts,
    pub annotations: Texts,
    pub env: Texts,
}

impl Options {
    pub fn read(reader: &Reader<'_>) -> Result<Self, Problem> {
        reader.read(OPTION, |text| {
            let mut all = BTreeMap::new();
            for (key, value) in yaml::parse(text)?.entries()? {
                let name = key.read(workload)?;
                let settings = settings(name, value).map_err(|cause| format!("{name}: {cause}"))?;
                if all.insert(name, settings).is_some() {
                    return Err(key.fault(format!("{name} is given twice; join the two")));
                }
            }
            all.retain(|_, settings| *settings != Settings::default());
            Ok(Self(all))
        })
    }

    /// The values of variables and annotations, which may be anything.
    pub fn free_texts(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0
            .values()
            .flat_map(|each| each.env.iter().chain(&each.annotations))
    }
}

fn workload(text: &str) -> Result<&'static str, String> {
    let is_meant =
        |name: &&str| [fold(text), format!("calico{}", fold(text))].contains(&fold(name));
    let found = [AGENT, CONTROLLER, TYPHA].into_iter().find(is_meant);
    found.ok_or_else(|| {
        format!(
            "{} is not a workload; use {AGENT}, {CONTROLLER} or {TYPHA}",
            quote(text)
        )
    })
}

fn settings(workload: &str, node: &Node) -> Result<Settings, String> {
    let [
        resources,
        tolerations,
        node_selector,
        affinity,
        priority_class,
        labels,
        annotations,
        env,
    ] = node.record([
        "resources",
        "tolerations",
        "node-selector",
        "affinity",
        "priority-class-name",
        "labels",
        "annotations",
        "env",
    ])?;
    let (requests, limits) = resources.map_or(Ok(Default::default()), amounts)?;
    let settings = Settings {
        requests,
        limits,
        tolerations: tolerations.map_or(Ok(Vec::new()), scheduling::tolerations)?,
        node_selector: texts(node_selector, selected_label)?,
        affinity: affinity.map_or(Ok(None), scheduling::affinity)?,
        priority_class: priority_class
            .map(|node| node.read(class_name))
            .transpose()?,
        labels: texts(labels, pod_label)?,
        annotations: texts(annotations, annotation)?,
        env: env.map_or(Ok(Texts::new()), environment::read)?,
    };
    let placing = [
        (
            "node-selector",
            node_selector.filter(|_| !settings.node_selector.is_empty()),
        ),
        ("affinity", affinity.filter(|_| settings.affinity.is_some())),
    ];
    match placing
        .into_iter()
        .find_map(|(name, node)| Some((name, node?)))
    {
        Some((name, node)) if workload == AGENT => Err(node.fault(format!(
            "{name} could leave a node with no network, as the agent must run on each; remove it"
        ))),
        _ => Ok(settings),
    }
}

fn amounts(node: &Node) -> Result<(Amounts, Amounts), String> {
    let read = |node: Option<&Node>| {
        let given = node.map_or(Ok([None; 3]), |node| node.record(quantity::RESOURCES))?;
        let given = quantity::RESOURCES.into_iter().zip(given);
        let given = given.filter_map(|(name, node)| Some((name, node?)));
        given
            .map(|(name, node)| Ok((name, node.read(|text| Quantity::read(name, text))?)))
            .collect::<Result<Amounts, String>>()
    };
    let [requests, limits] = node.record(["requests", "limits"])?;
    let (requests, limits) = (read(requests)?, read(limits)?);
    let is_over = |(name, request): &(&&str, &Quantity)| {
        limits.get(**name).is_some_and(|limit| *request > limit)
    };
    match requests.iter().find(is_over) {
        Some((name, _)) => Err(node.fault(format!(
            "the request for {name} is above its limit; lower it"
        ))),
        None => Ok((requests, limits)),
    }
}

fn texts(
    node: Option<&Node>,
    check: fn(&str, &str) -> Result<(), String>,
) -> Result<Texts, String> {
    let mut all = Texts::new();
    for (key, value) in node.map_or(Ok(&[][..]), Node::entries)? {
        let (name, value) = (key.text()?, value.text()?);
        if !label::is_key(name) {
            return Err(
                key.fault(quote(name) + " is not a key that Kubernetes takes; write [PREFIX/]NAME")
            );
        }
        check(name, value).map_err(|cause| key.fault(cause))?;
        if all.insert(name.into(), value.into()).is_some() {
            return Err(key.fault(format!("{name} is given twice; keep one")));
        }
    }
    Ok(all)
}

fn not_own(name: &str, others: &[&str]) -> Result<(), String> {
    match name.starts_with("calico.charm/") || others.contains(&name) {
        true => Err(format!("the charm decides {name} itself; remove it")),
        false => Ok(()),
    }
}

fn label_value(name: &str, value: &str) -> Result<(), String> {
    match label::is_value(value) {
        true => Ok(()),
        false => Err(format!(
            "the value of {name} is no label's; use up to 63 letters, digits and -_."
        )),
    }
}

fn selected_label(name: &str, value: &str) -> Result<(), String> {
    match (name, value) {
        ("kubernetes.io/os", os) if os != "linux" => not_own(name, &[name]),
        _ => label_value(name, value),
    }
}

fn pod_label(name: &str, value: &str) -> Result<(), String> {
    not_own(name, &OWN_LABELS).and(label_value(name, value))
}

fn annotation(name: &str, value: &str) -> Result<(), String> {
    // `kubectl rollout restart` sets this one, and the charm would put it back and restart again.
    not_own(name, &["kubectl.kubernetes.io/restartedAt"])?;
    match value.len() < MAX_ANNOTATION_BYTES {
        true => Ok(()),
        false => Err(format!(
            "{name} has over {MAX_ANNOTATION_BYTES} bytes; shorten it"
        )),
    }
}

fn class_name(text: &str) -> Result<String, String> {
    Some(text.to_lowercase())
        .filter(|name| is_name(name))
        .ok_or_else(|| quote(text) + " is not a name; give that of a PriorityClass")
}
