//! Shortens a recording to what a reviewer can read, with a checksum in place of what is left out.

use std::collections::BTreeMap;

use calico_charm::flavor::Flavor;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::model::schema::{Declared, defaults};
use crate::promises::TIMER_START;

/// Where a unit keeps its flag store and its other private files.
const PRIVATE: &str = "/var/lib/calico-charm/";

fn checksum(text: &str) -> String {
    format!("#{}", hex::encode(&Sha256::digest(text)[..3]))
}

/// Reads and logs may change freely, so they are not pinned.
fn effects(lines: &[String]) -> impl Iterator<Item = String> {
    let lines = lines.iter();
    let writes = lines.filter(|line| !line.starts_with("read ") && !line.starts_with("log "));
    writes.map(|line| without_default_options(line))
}

/// Two stored values list every option. Without the defaults, a new option changes no snapshot.
fn without_default_options(line: &str) -> String {
    if !line.contains("/charm/calico/config = ") && !line.contains("/last-hook.json") {
        return line.into();
    }
    let declared = [Flavor::Calico, Flavor::Canal].map(Declared::by);
    let options = declared.iter().flat_map(|charm| defaults(&charm.options));
    // With a comma before each closing brace, the last entry of a map looks like the others.
    options.fold(line.replace('}', ",}"), |line, (name, default)| {
        let pair = format!("\"{name}\":{default},").replace('}', ",}");
        line.replace(&pair, "")
    })
}

pub fn in_one_line(lines: &[String]) -> String {
    let effects = Vec::from_iter(effects(lines));
    format!("{} lines {}", effects.len(), checksum(&effects.join("\n")))
}

/// A line for each write, each new status and each newly stored flag, under its hook. The last line
/// covers the rest: the private files, the starts of the timer, and the hooks that changed nothing.
pub fn by_hook(lines: &[String]) -> String {
    let mut summary = Vec::new();
    let mut hook = None;
    let mut known = BTreeMap::new();
    let mut is_new =
        |name: String, value: &str| known.insert(name, value.to_owned()).as_deref() != Some(value);
    for line in &Vec::from_iter(effects(lines)) {
        let (what, contents) = line.split_once(" = ").unwrap_or((line, ""));
        let mut shown = Vec::new();
        if let Some(name) = line.strip_prefix("hook ") {
            hook = Some(name.to_owned());
        } else if line.starts_with("status ") {
            let (subject, status) = line.split_once(": ").unwrap();
            shown.extend(is_new(subject.into(), status).then(|| line.clone()));
        } else if what.starts_with("file write") && what.contains("/flags.json") {
            let store: Value = serde_json::from_str(contents).unwrap();
            for (flag, digest) in store["flags"].as_object().unwrap() {
                let digest = &digest.as_str().unwrap();
                shown.extend(
                    is_new(format!("{what} {flag}"), digest)
                        .then(|| format!("flag {flag} #{digest:.6}")),
                );
            }
        } else if line == "end ok"
            || what.contains(TIMER_START)
            || (what.starts_with("file ") && what.contains(PRIVATE))
        {
            continue;
        } else if contents.is_empty() || what == "juju leader-set" {
            shown.push(line.clone());
        } else {
            shown.push(format!("{what} {}", checksum(contents)));
        }
        if !shown.is_empty() {
            summary.extend(hook.take());
            summary.extend(shown.iter().map(|line| format!("  {line}")));
        }
    }
    summary.push(format!("in all: {}", in_one_line(lines)));
    summary.join("\n")
}
