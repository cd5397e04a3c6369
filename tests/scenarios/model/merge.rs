//! The API server's two ways of merging a change into an object.

use serde_json::{Value, json};

/// RFC 7386.
pub fn patch(target: &mut Value, changes: &Value) {
    let Value::Object(changes) = changes else {
        return target.clone_from(changes);
    };
    if !target.is_object() {
        *target = json!({});
    }
    for (field, change) in changes {
        match change {
            Value::Null => drop(target.as_object_mut().unwrap().remove(field)),
            _ => patch(&mut target[field], change),
        }
    }
}

/// A forced server-side apply by a manager that applied `before` last time. What it no longer
/// names goes, unless someone else has changed it since. What it never named stays.
pub fn apply(live: &mut Value, before: &Value, now: &Value) {
    apply_to("", live, before, now);
}

/// Other lists are replaced whole.
fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "env" | "volumes" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "ports" => Some("containerPort"),
        _ => None,
    }
}

/// Takes from `live` what the manager had set, and says whether anything of others' is left.
fn outlasts(live: &mut Value, applied: &Value) -> bool {
    match live {
        Value::Object(fields) if applied.is_object() => {
            fields.retain(|field, value| outlasts(value, &applied[field]));
            !fields.is_empty()
        }
        _ => live != applied,
    }
}

fn apply_to(field: &str, live: &mut Value, before: &Value, now: &Value) {
    match (live, now, merge_key(field)) {
        (Value::Object(live), Value::Object(now), _) => {
            live.retain(|field, value| now.contains_key(field) || outlasts(value, &before[field]));
            for (field, value) in now {
                let slot = live.entry(field).or_insert(Value::Null);
                apply_to(field, slot, &before[field], value);
            }
        }
        (Value::Array(live), Value::Array(now), Some(key)) => {
            let before = before.as_array().map_or(&[][..], Vec::as_slice);
            let find =
                |list: &[Value], item: &Value| list.iter().position(|at| at[key] == item[key]);
            live.retain(|item| find(now, item).is_some() || find(before, item).is_none());
            for (place, item) in now.iter().enumerate() {
                let earlier = find(before, item).map_or(&Value::Null, |index| &before[index]);
                match find(live, item) {
                    Some(index) => apply_to("", &mut live[index], earlier, item),
                    None => {
                        let next = now[place..].iter().find_map(|later| find(live, later));
                        live.insert(next.unwrap_or(live.len()), item.clone());
                    }
                }
            }
        }
        (live, _, _) => live.clone_from(now),
    }
}

#[test]
fn an_apply_takes_back_only_what_its_manager_set() {
    let before = json!({"a": 1, "b": 1, "env": [{"name": "OLD"}], "args": [1]});
    let mut live =
        json!({"a": 2, "b": 1, "c": 1, "env": [{"name": "OLD"}, {"name": "X"}], "args": [1, 2]});
    let now = json!({"a": 1, "env": [{"name": "NEW"}], "args": [1]});
    apply(&mut live, &before, &now);
    assert_eq!(
        live,
        json!({"a": 1, "c": 1, "env": [{"name": "X"}, {"name": "NEW"}], "args": [1]})
    );
}
