//! Keeps the manual in step with the code.

use std::path::Path;
use std::{env, fs};

use calico_charm::condition::Reason;
use calico_charm::juju::State;
use strum::IntoEnumIterator;

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// Each table of the page, in order, with the rows for one state's reasons.
fn with_generated_tables(page: &str) -> String {
    let mut states = [
        State::Blocked,
        State::Waiting,
        State::Maintenance,
        State::Active,
    ]
    .into_iter();
    let mut lines = Vec::new();
    for line in page.lines().filter(|line| !line.starts_with("| `")) {
        lines.push(line.to_owned());
        if line == "|---|---|" {
            let state = states.next().expect("a table for no state");
            let reasons = Reason::iter().filter(|reason| reason.state() == state);
            let row =
                |reason: Reason| format!("| `{}` | {} |", reason.headline(), reason.cure().full);
            lines.extend(reasons.map(row));
            // Some reasons share their words.
            lines.dedup();
        }
    }
    assert_eq!(states.next(), None, "this state has no table");
    lines.join("\n") + "\n"
}

#[test]
fn the_troubleshooting_page_has_every_reason_with_its_cure() {
    const PAGE: &str = "docs/troubleshooting.md";
    let generated = with_generated_tables(&read(PAGE));
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &generated).unwrap();
    }
    assert!(
        read(PAGE) == generated,
        "{PAGE} is out of date; run UPDATE_DOCS=1 cargo test --test docs"
    );
    for reason in Reason::iter() {
        let cure = reason.cure().full;
        assert!(cure.len() > 20, "{reason:?} has no cure");
        // `diagnose` shows it with no page around it.
        assert!(
            !cure.contains("](") && !cure.starts_with("The same"),
            "{reason:?}"
        );
    }
}

#[test]
fn every_action_of_either_charm_has_its_row() {
    let manual = read("docs/operating.md") + &read("docs/canal.md");
    for file in ["actions.yaml", "canal/actions.yaml"] {
        let actions: serde_yaml::Mapping = serde_yaml::from_str(&read(file)).unwrap();
        assert!(!actions.is_empty());
        for name in actions.keys().map(|name| name.as_str().unwrap()) {
            assert!(manual.contains(&format!("| `{name}` |")), "{name}");
        }
    }
}
