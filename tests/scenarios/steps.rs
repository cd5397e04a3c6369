//! Which releases a cluster goes through, and what the actions around a refresh say of them.

use calico_charm::juju::State::Blocked;
use serde_json::json;

use crate::model::Model;
use crate::operator::{deployed, fresh};
use crate::takeover::left_by_reactive_charm;

impl Model {
    fn listed_tags(&self) -> Vec<String> {
        let result = self.action(1, "list-images", json!({}));
        let images = result.lines("images").into_iter();
        let agents = images.filter_map(|image| image.split_once("/calico/node:"));
        agents.map(|(_, tag)| tag.into()).collect()
    }
}

#[test]
fn an_old_release_goes_by_way_of_the_bridge() {
    let model = left_by_reactive_charm(0, "v3.10.1");
    model.edit().pods.missing_images.insert("v3.27.4".into());
    model.settle();
    model.assert_releases(&["v3.10.1"; 2]);
    assert_eq!(model.listed_tags(), ["v3.10.1", "v3.27.4", "v3.29.3"]);

    model.edit().pods.missing_images = ["v3.29.3".into()].into();
    model.wait_minutes(1);
    model.assert_releases(&["v3.27.4"; 2]);

    model.edit().pods.missing_images.clear();
    model.wait_minutes(1);
    model.assert_releases(&["v3.29.3"; 2]);
    model.assert_active();
}

#[test]
fn the_default_goes_only_as_far_as_kubernetes_allows() {
    let model = fresh(3, 0, &[0, 1]);
    model.edit().api.minor_version = Some(27);
    model.settle();
    model.assert_releases(&["v3.27.4"; 2]);
    model.assert_no_restart(|| model.configure(json!({"release": "v3.29.3"})));
    model.assert_status(0, Blocked, &["Kubernetes 1.29", "use v3.27.4 to"]);

    model.edit().api.minor_version = Some(29);
    model.configure(json!({"release": ""}));
    model.assert_releases(&["v3.29.3"; 2]);
    model.assert_active();
}

#[test]
fn nothing_goes_below_a_release_that_has_rolled_out() {
    let model = deployed();
    model.configure(json!({"release": "v3.30.7"}));
    model.assert_no_restart(|| {
        model.configure(json!({"release": "v3.29.3"}));
        model.assert_status(0, Blocked, &["older", "use v3.30.7 to"]);
        model.configure(json!({"release": ""}));
    });
    model.assert_active();
    assert_eq!(model.listed_tags(), ["v3.30.7"]);
}

#[test]
fn the_check_before_a_refresh_changes_nothing_and_names_what_is_wrong() {
    let model = deployed();
    let check = || model.action(0, "pre-refresh-check", json!({}));
    let records = model.records_of(|| assert!(check().lines("result")[0].contains("v3.29.3")));
    assert!(records.is_empty(), "{records:?}");

    model.edit().machine(2).agent_crashes = true;
    model.settle_kubernetes();
    assert!(check().failure.unwrap().contains("node-2"));
    model.lock_datastore();
    assert!(check().failure.unwrap().contains("locked"));
}
