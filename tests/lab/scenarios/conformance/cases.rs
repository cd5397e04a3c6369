//! The option values that the parser is tested with.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::lab::{Charm, Lab};

const CALICO: &str = include_str!("../../../options/cases.yaml");
const CANAL: &str = include_str!("../../../options/canal.yaml");

/// The cases' subnets, and the lab's that play them.
const SUBNETS: [(&str, &str); 3] = [
    ("10.0.0.0/24", "10.99.0.0/24"),
    ("10.0.0.10/24", "10.99.0.10/24"),
    ("10.0.1.0/24", "10.99.1.0/24"),
];

/// Those that the charm applies, with a warning or without.
pub fn accepted(charm: Charm) -> Result<Vec<Value>> {
    let mut cases: Vec<Value> = serde_yaml::from_str(match charm {
        Charm::Calico => CALICO,
        Charm::Canal => CANAL,
    })?;
    cases.retain(|case| case["verdict"] != "reject");
    ensure!(!cases.is_empty(), "there is no case for {charm:?}");
    Ok(cases)
}

/// Sets these options, resets the others, and runs the hooks.
pub fn set_only(lab: &Lab, options: &Value) -> Result<()> {
    let (juju, application) = (lab.juju(), lab.application());
    let all = juju.config(application)?;
    juju.reset_config(application, &Vec::from_iter(all.keys().map(String::as_str)))?;
    for (name, value) in options.as_object().context("not a map")? {
        let mut text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        if name.starts_with("subnet-") {
            for (theirs, ours) in SUBNETS {
                text = text.replace(theirs, ours);
            }
        }
        juju.set_config(application, &[(name, &text)])?;
    }
    juju.settle().map(drop)
}
