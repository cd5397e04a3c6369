//! The `diagnose` action.

use serde_json::json;

use crate::operator::{UNITS, deployed};

#[test]
fn diagnose_lists_every_check_worst_first_and_changes_nothing() {
    let model = deployed();
    for unit in UNITS {
        let healthy = model.action(unit, "diagnose", json!({})).values;
        let mut results = healthy.iter().filter(|(key, _)| key.ends_with(".result"));
        assert!(
            results.clone().count() >= 11 && results.all(|(_, it)| it == "ok"),
            "{healthy:#?}"
        );
    }
    model.lock_datastore();
    model.edit().machine(1).agent_crashes = true;
    model.settle_kubernetes();
    let mut found = Default::default();
    assert!(
        model
            .records_of(|| found = model.action(1, "diagnose", json!({})).values)
            .is_empty()
    );
    let column = |field: &str| {
        [1, 2, 3].map(|place| {
            found
                .get(&format!("checks.0{place}.{field}"))
                .map_or("", String::as_str)
        })
    };
    assert_eq!(column("result"), ["blocked", "waiting", "unknown"]);
    assert_eq!(column("reason"), ["DatastoreLocked", "AgentNotReady", ""]);
    assert!(column("cure")[0].contains("juju run calico/leader upgrade-complete"));
    assert!(column("evidence")[1].contains("CrashLoopBackOff"));
}
