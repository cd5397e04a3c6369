//! Canal's YAML files, generated from calico's and `canal/patch.yaml`.
//!
//! They are committed, because charmcraft and `include_str!` need them whole.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_yaml::{Mapping, Value};

use crate::{Charm, workspace};

const PATCH: &str = "patch.yaml";
/// Juju and charmcraft read YAML 1.1, in which these are booleans. `serde_yaml` does not quote them.
const OLD_BOOLEANS: [&str; 6] = ["y", "n", "yes", "no", "on", "off"];

/// Writes the files, and returns their paths.
pub fn write() -> Result<Vec<PathBuf>> {
    let write = |(path, text): (PathBuf, String)| {
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    };
    generate()?.into_iter().map(write).collect()
}

/// Each file's path, with the text that it should have.
fn generate() -> Result<Vec<(PathBuf, String)>> {
    let [calico, canal] = Charm::ALL.map(|charm| charm.folder(workspace::root()));
    let mut files = Vec::new();
    for (name, patch) in read(&canal.join(PATCH))? {
        let name = name.as_str().context("a file's name is not text")?;
        let mut content = Value::Mapping(read(&calico.join(name))?);
        merge(&mut content, patch).with_context(|| format!("cannot patch {name}"))?;
        let header = format!(
            "# Generated from ../{name} and {PATCH}. Edit those, then run `cargo xtask canal-yaml`."
        );
        files.push((
            canal.join(name),
            format!("{header}\n{}", to_yaml(&content)?),
        ));
    }
    Ok(files)
}

/// A merge patch: maps are merged, `null` removes a key, and any other value replaces the target.
fn merge(target: &mut Value, patch: Value) -> Result<()> {
    match (target, patch) {
        (Value::Mapping(target), Value::Mapping(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    let removed = target.shift_remove(&key);
                    ensure!(removed.is_some(), "there is no {key:?} to remove");
                } else {
                    merge(target.entry(key).or_insert(Value::Null), value)?;
                }
            }
        }
        (target, patch) => *target = patch,
    }
    Ok(())
}

fn to_yaml(content: &Value) -> Result<String> {
    let quote = |line: &str| match line.rsplit_once(' ') {
        Some((start, word))
            if start.ends_with([':', '-']) && OLD_BOOLEANS.contains(&&*word.to_lowercase()) =>
        {
            format!("{start} '{word}'\n")
        }
        _ => format!("{line}\n"),
    };
    let text: String = serde_yaml::to_string(content)?.lines().map(quote).collect();
    ensure!(
        serde_yaml::from_str::<Value>(&text)? == *content,
        "a line of a description ends as `default: off` does: wrap it elsewhere"
    );
    Ok(text)
}

fn read(path: &Path) -> Result<Mapping> {
    let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_yaml::from_slice(&text).with_context(|| format!("cannot parse {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn yaml(text: &str) -> Value {
        serde_yaml::from_str(text).unwrap()
    }

    #[test]
    fn the_committed_files_are_up_to_date() -> Result<()> {
        for (path, text) in generate()? {
            let is_current = fs::read_to_string(&path)? == text;
            let path = path.display();
            assert!(is_current, "{path} is stale: run `cargo xtask canal-yaml`");
        }
        Ok(())
    }

    #[test]
    fn a_patch_adds_replaces_and_removes_but_only_what_is_there() {
        let mut target = yaml("{a: {kept: 1, changed: 2}, gone: 3}");
        merge(
            &mut target,
            yaml("{a: {changed: 4}, gone: null, b: {c: 5}}"),
        )
        .unwrap();
        assert_eq!(target, yaml("{a: {kept: 1, changed: 4}, b: {c: 5}}"));
        assert!(merge(&mut target, yaml("gone: null")).is_err());
    }

    #[test]
    fn text_that_juju_would_take_for_a_boolean_is_quoted() {
        let text = to_yaml(&yaml("{default: 'Off', enum: ['on'], text: turn it on}")).unwrap();
        assert_eq!(text, "default: 'Off'\nenum:\n- 'on'\ntext: turn it on\n");
    }
}
