//! Tolerations and affinity: reading them, and whether they let a pod onto a node.

use k8s_openapi::api::core::v1::{Affinity, NodeSelectorRequirement, Toleration};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::label;
use crate::config::text::{self, fold, quote};
use crate::config::yaml;
use crate::difference::{self, Dropped};
use crate::kubernetes::views::{Node, Taint};

#[rustfmt::skip]
const AFFINITY_KEYS: [&str; 21] = [
    "nodeAffinity", "podAffinity", "podAntiAffinity", "requiredDuringSchedulingIgnoredDuringExecution",
    "preferredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms", "matchExpressions", "matchFields",
    "matchLabels", "matchLabelKeys", "mismatchLabelKeys", "labelSelector", "namespaceSelector", "namespaces",
    "podAffinityTerm", "preference", "topologyKey", "weight", "key", "operator", "values",
];
const OPERATORS: [&str; 6] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];

pub fn tolerations(list: &yaml::Node) -> Result<Vec<Toleration>, String> {
    let mut all = list
        .items()
        .iter()
        .map(toleration)
        .collect::<Result<Vec<_>, _>>()?;
    all.sort_by_cached_key(|each| json!(each).to_string());
    all.dedup();
    Ok(all)
}

fn toleration(entry: &yaml::Node) -> Result<Toleration, String> {
    let [key, operator, value, effect, seconds] =
        entry.record(["key", "operator", "value", "effect", "toleration-seconds"])?;
    // The API server drops empty texts.
    let given = |node: &&yaml::Node| node.text() != Ok("");
    let plain = |node: Option<&yaml::Node>| {
        node.filter(given)
            .map(|node| node.text().map(String::from))
            .transpose()
    };
    let one_of = |node: Option<&yaml::Node>, choices| {
        node.filter(given)
            .map(|node| node.read(|text| text::choice(text, choices).map(String::from)))
            .transpose()
    };
    let seconds = seconds.map(|node| node.read(|text| text::number(text, 0..=i64::MAX)));
    let toleration = Toleration {
        key: plain(key)?,
        operator: one_of(operator, &["Equal", "Exists"])?.filter(|operator| operator != "Equal"),
        value: plain(value)?,
        effect: one_of(effect, &["NoSchedule", "PreferNoSchedule", "NoExecute"])?,
        toleration_seconds: seconds.transpose()?,
    };
    let Toleration {
        key,
        operator,
        value,
        effect,
        toleration_seconds,
    } = &toleration;
    let fault = match (key, operator, value) {
        (None, None, _) => "it has no key; give one, or operator: Exists for every taint",
        (Some(key), ..) if !label::is_key(key) => "its key is no taint's; write [PREFIX/]NAME",
        (_, Some(_), Some(_)) => "it has a value and the operator Exists; remove one",
        (.., Some(value)) if !label::is_value(value) => {
            "its value is no taint's; use up to 63 letters, digits and -_."
        }
        _ if toleration_seconds.is_some() && effect.as_deref() != Some("NoExecute") => {
            "toleration-seconds needs effect: NoExecute; add that"
        }
        _ => return Ok(toleration),
    };
    Err(entry.fault(format!("in this toleration, {fault}")))
}

/// `None` for one that says nothing.
pub fn affinity(node: &yaml::Node) -> Result<Option<Affinity>, String> {
    let cure = "write affinity as in a pod's spec";
    let typed = affinity_json("", node)?;
    let affinity = Affinity::deserialize(&typed)
        .map_err(|error| node.fault(format!("affinity has an {error}; {cure}")))?;
    // Whether other pods leave room for it cannot be told beforehand.
    let requires =
        |kind: &&str| !typed[*kind]["requiredDuringSchedulingIgnoredDuringExecution"].is_null();
    if let Some(kind) = ["podAffinity", "podAntiAffinity"]
        .into_iter()
        .find(requires)
    {
        return Err(node.fault(format!(
            "a required {kind} could leave the pod no node; make it preferred"
        )));
    }
    // The type passes over a key that it does not know, and fills in one that it lacks.
    match difference::between(&typed, &json!(affinity), Dropped::Count).first() {
        Some(wrong) if wrong.before.is_null() => {
            Err(node.fault(format!("affinity lacks {}; {cure}", wrong.path)))
        }
        Some(wrong) => Err(node.fault(format!("{} is out of place; {cure}", wrong.path))),
        None => Ok(Some(affinity).filter(|affinity| *affinity != Affinity::default())),
    }
}

/// The value of the key `name`. Empty lists and labels are left out, as the API server does.
fn affinity_json(name: &str, node: &yaml::Node) -> Result<Value, String> {
    let text_of = |node: &yaml::Node| node.text().map(Value::from);
    Ok(match name {
        "weight" => node.read(|text| text::number(text, 1..=100))?.into(),
        "operator" => node.read(|text| text::choice(text, &OPERATORS))?.into(),
        "key" | "topologyKey" => text_of(node)?,
        "values" | "namespaces" | "matchLabelKeys" | "mismatchLabelKeys" => {
            node.items().iter().map(text_of).collect::<Result<_, _>>()?
        }
        "matchLabels" => {
            let label =
                |(key, value): &(yaml::Node, _)| Ok((key.text()?.to_owned(), text_of(value)?));
            Value::Object(
                node.entries()?
                    .iter()
                    .map(label)
                    .collect::<Result<_, String>>()?,
            )
        }
        _ if node.is_list() => {
            let items = node.items().iter().map(|item| affinity_json("", item));
            items.collect::<Result<_, _>>()?
        }
        _ => {
            let mut fields = serde_json::Map::new();
            for (key, value) in node.entries()? {
                let is_meant =
                    |known: &&str| key.text().is_ok_and(|typed| fold(typed) == fold(known));
                let unknown =
                    || key.fault(quote(&key.to_text()) + " is not a key of an affinity; mend it");
                let name = AFFINITY_KEYS
                    .into_iter()
                    .find(is_meant)
                    .ok_or_else(unknown)?;
                let value = affinity_json(name, value)?;
                if value != json!([]) && (name, &value) != ("matchLabels", &json!({})) {
                    fields.insert(name.into(), value);
                }
            }
            fields.into()
        }
    })
}

/// Whether the node meets what the affinity requires of nodes.
pub fn admits(affinity: &Affinity, node: &Node) -> bool {
    let of_nodes = affinity.node_affinity.as_ref();
    let Some(required) = of_nodes.and_then(|it| {
        it.required_during_scheduling_ignored_during_execution
            .as_ref()
    }) else {
        return true;
    };
    required.node_selector_terms.iter().any(|term| {
        let by_label = term
            .match_expressions
            .iter()
            .flatten()
            .map(|it| (it, node.metadata.labels.get(&it.key)));
        let by_name = term
            .match_fields
            .iter()
            .flatten()
            .map(|it| (it, Some(&node.metadata.name)));
        let all = Vec::from_iter(by_label.chain(by_name));
        !all.is_empty()
            && all
                .into_iter()
                .all(|(requirement, found)| meets(requirement, found))
    })
}

fn meets(requirement: &NodeSelectorRequirement, found: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(found).zip(number(values.first()));
    match requirement.operator.as_str() {
        "In" => found.is_some_and(|value| values.contains(value)),
        "NotIn" => found.is_none_or(|value| !values.contains(value)),
        "Exists" => found.is_some(),
        "Gt" => numbers.is_some_and(|(found, bound)| found > bound),
        "Lt" => numbers.is_some_and(|(found, bound)| found < bound),
        _ => found.is_none(),
    }
}

pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let fits =
        |wanted: &Option<String>, found| wanted.as_ref().is_none_or(|wanted| wanted == found);
    let takes_any_value = toleration.operator.as_deref() == Some("Exists");
    fits(&toleration.key, &taint.key)
        && fits(&toleration.effect, &taint.effect)
        && (takes_any_value || toleration.value.as_deref().unwrap_or_default() == taint.value)
}
