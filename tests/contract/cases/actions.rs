//! Actions: their parameters and their results.

use juju_standin::Version::{V2_9, V4_0};
use serde_json::{Value, json};

use crate::on_machines::{OnMachines, assert_refused};
use crate::subject::LEADER;

pub fn an_action_gets_defaults_and_returns_nested_results(juju: &OnMachines) {
    juju.on(
        LEADER,
        "act",
        r#"action-set "got=$(action-get --format=json)" a.b=' 1' a.c=2"#,
    );
    let done = juju
        .run_action("calico/leader", "act", json!({"text": "x"}))
        .unwrap();
    assert_eq!(done.failure, None);
    assert_eq!(done.results["got"], r#"{"force":false,"text":"x"}"#);
    assert_eq!(done.results["a"], json!({"b": " 1", "c": "2"}));

    for (script, failure) in [
        ("action-fail sorry", "sorry"),
        ("action-set Bad_Key=1", "exit status"),
    ] {
        juju.on(LEADER, "act", script);
        let done = juju.run_action("calico/0", "act", Value::Null).unwrap();
        assert!(
            done.failure.as_ref().is_some_and(|it| it.contains(failure)),
            "{:?}",
            done.failure
        );
    }
}

pub fn parameters_are_validated_and_a_map_needs_string_args(juju: &OnMachines) {
    juju.on(LEADER, "act", r#"action-set "got=$(action-get text)""#);
    let run = |params| juju.run_action("calico/0", "act", params);
    assert_eq!(run(json!({"force": "x"})).is_ok(), juju.version() >= V4_0);
    assert!(juju.run_action("calico/0", "other", Value::Null).is_err());
    assert!(run(json!({"extra": 1})).is_ok());

    // Before Juju 3 the command has another name.
    if juju.version() > V2_9 {
        let command = "run calico/0 act text='{a: b}'";
        assert_refused(juju.typed(command), "unsupported type");
        let printed = juju.typed(&format!("{command} --string-args")).unwrap();
        assert!(printed.contains("{a: b}"), "{printed}");
    }
}

pub fn a_megabyte_of_results_arrives(juju: &OnMachines) {
    let script =
        r#"for key in a b c d e f g h i j; do action-set "$key=$(printf %0100000d 0)"; done"#;
    juju.on(LEADER, "act", script);
    let done = juju.run_action("calico/0", "act", Value::Null).unwrap();
    let lengths = done
        .results
        .values()
        .filter_map(|it| Some(it.as_str()?.len()));
    assert_eq!(lengths.filter(|length| *length == 100_000).count(), 10);
}
