//! Puts settings into a workload's template of pods.

use serde_json::{Value, json};

use super::options::Settings;
use super::quantity::Quantity;
use crate::kubernetes::Object;
use crate::reactive::Digest;

/// Shows that a setting has been taken out, which comparing cannot.
const DIGEST_ANNOTATION: &str = "calico.charm/pod-settings";

pub fn tailor(workload: Object, settings: &Settings) -> Object {
    let tolerant = workload.with_tolerations(&settings.tolerations);
    tolerant.edited(|body| {
        let template = &mut body["spec"]["template"];
        write_into(template, settings);
        template["metadata"]["annotations"][DIGEST_ANNOTATION] = json!(Digest::of(template));
    })
}

/// `pod` is a pod or a template of one. Its tolerations are left to the caller.
pub fn write_into(pod: &mut Value, settings: &Settings) {
    for (field, texts) in [
        ("labels", &settings.labels),
        ("annotations", &settings.annotations),
    ] {
        for (key, value) in texts {
            pod["metadata"][field][key] = json!(value);
        }
    }
    let spec = &mut pod["spec"];
    for (key, value) in &settings.node_selector {
        spec["nodeSelector"][key] = json!(value);
    }
    if let Some(affinity) = &settings.affinity {
        spec["affinity"] = json!(affinity);
    }
    if let Some(class) = &settings.priority_class {
        spec["priorityClassName"] = json!(class);
    }
    // A quota, and the class Guaranteed, ask the same of init containers.
    for list in ["initContainers", "containers"] {
        let containers = spec.get_mut(list).and_then(Value::as_array_mut);
        containers
            .into_iter()
            .flatten()
            .for_each(|container| set_resources(container, settings));
    }
    if let Some(Value::Array(variables)) = spec.pointer_mut("/containers/0/env") {
        for (name, value) in &settings.env {
            variables.retain(|own| own["name"] != **name);
            // The API server drops an empty value.
            variables.push(match value.is_empty() {
                true => json!({"name": name}),
                false => json!({"name": name, "value": value}),
            });
        }
    }
}

fn set_resources(container: &mut Value, settings: &Settings) {
    for (name, limit) in &settings.limits {
        let resources = &mut container["resources"];
        resources["limits"][name] = json!(limit.to_string());
        // The charm's own request gives way to a lower limit.
        let own = resources.get("requests").and_then(|all| all[name].as_str());
        if own.is_some_and(|own| Quantity::read(name, own).is_ok_and(|own| own > *limit)) {
            resources["requests"][name] = json!(limit.to_string());
        }
    }
    for (name, request) in &settings.requests {
        container["resources"]["requests"][name] = json!(request.to_string());
    }
}
