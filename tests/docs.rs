//! Keeps the operator's manual in step with the code.

use calico_charm::health::Reason;
use strum::IntoEnumIterator;

const MANUAL: &str = include_str!("../docs/operating.md");

#[test]
fn every_status_message_has_its_row() {
    for reason in Reason::iter() {
        assert!(
            MANUAL.contains(&format!("| `{}` |", reason.headline())),
            "{reason:?}"
        );
    }
}

#[test]
fn every_action_has_its_row() {
    let actions: serde_yaml::Mapping =
        serde_yaml::from_str(include_str!("../actions.yaml")).unwrap();
    assert!(!actions.is_empty());
    for name in actions.keys().map(|name| name.as_str().unwrap()) {
        assert!(MANUAL.contains(&format!("| `{name}` |")), "{name}");
    }
}
