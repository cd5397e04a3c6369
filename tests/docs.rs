//! Keeps the operator's manual in step with the code.

use std::collections::BTreeSet;

use calico_charm::condition::Reason;
use strum::IntoEnumIterator;

const MANUAL: &str = include_str!("../docs/operating.md");
const TROUBLESHOOTING: &str = include_str!("../docs/troubleshooting.md");

#[test]
fn the_status_messages_are_those_with_a_row_and_each_is_under_its_state() {
    let mut rows = BTreeSet::new();
    for section in TROUBLESHOOTING.split("\n## ").skip(1) {
        let state = section
            .lines()
            .next()
            .unwrap()
            .to_lowercase()
            .replace("after `ready`", "active");
        for row in section.lines().filter_map(|line| line.strip_prefix("| `")) {
            let (headline, cure) = row.split_once("` | ").unwrap();
            assert!(cure.len() > 20, "{headline} has no cure");
            rows.insert((state.clone(), headline));
        }
    }
    let reasons =
        BTreeSet::from_iter(Reason::iter().map(|it| (it.state().to_string(), it.headline())));
    assert_eq!(
        Vec::from_iter(rows.symmetric_difference(&reasons)),
        Vec::<&(String, &str)>::new()
    );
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
