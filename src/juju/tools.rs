//! The hook tools, as the processes that they are.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{
    Address, Bag, Error, Juju, Owner, RelationId, Result, Status, Subject, UnitName, Values,
};
use crate::host::Command;
use crate::secret::Secret;

/// Long enough for `resource-get` to download from the controller. Juju serves one tool at a
/// time, so giving up sooner would only move the wait to the next call.
const DEADLINE: Duration = Duration::from_secs(120);

/// Linux allows 128 KiB for one argument.
const MAX_ARGUMENT: usize = 120_000;

pub struct HookTools;

pub(super) fn run(tool: &'static str, args: &[&str], stdin: Option<Vec<u8>>) -> Result<String> {
    let args = args.iter().map(|arg| fit_for_argument(arg));
    let command = Command {
        stdin,
        ..Command::new(tool, args).within(DEADLINE)
    };
    command.spawn().map_err(|failure| Error {
        tool,
        cause: failure.cause.trim_start_matches("ERROR ").into(),
    })
}

fn fit_for_argument(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_ARGUMENT)];
    let ending = if kept.len() < text.len() {
        " [cut short]"
    } else {
        ""
    };
    kept.replace('\0', " ") + ending
}

fn read<T: DeserializeOwned + Default>(tool: &'static str, args: &[&str]) -> Result<T> {
    let output = run(tool, &[&["--format=json"], args].concat(), None)?;
    // The parser's own message can quote the input, which may be a key.
    let value = serde_json::from_str::<Option<T>>(&output).map_err(|error| Error {
        tool,
        cause: format!("unexpected output at column {}", error.column()),
    })?;
    Ok(value.unwrap_or_default())
}

fn read_names<T: FromStr<Err = String> + Ord>(tool: &'static str, args: &[&str]) -> Result<Vec<T>> {
    let names: Vec<String> = read(tool, args)?;
    let parse = |name: &String| name.parse().map_err(|cause| Error { tool, cause });
    let mut parsed = names.iter().map(parse).collect::<Result<Vec<T>>>()?;
    parsed.sort();
    Ok(parsed)
}

fn assign(tool: &'static str, bag: &Bag) -> Result<()> {
    let pairs: Vec<String> = bag
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    run(
        tool,
        &pairs.iter().map(String::as_str).collect::<Vec<_>>(),
        None,
    )
    .map(drop)
}

/// A relation that was removed by force answers with one of these errors.
fn empty_if_gone<T: Default>(result: Result<T>) -> Result<T> {
    let gone = |cause: &str| cause.contains("not found") || cause.contains("permission denied");
    match result {
        Err(error) if gone(&error.cause) => Ok(T::default()),
        other => other,
    }
}

impl Juju for HookTools {
    fn is_leader(&self) -> Result<bool> {
        read("is-leader", &[])
    }

    fn leader_get(&self) -> Result<Bag> {
        read("leader-get", &[])
    }

    fn leader_set(&self, changes: &Bag) -> Result<()> {
        assign("leader-set", changes)
    }

    fn config_get(&self) -> Result<Values> {
        read("config-get", &[])
    }

    fn relation_ids(&self, endpoint: &str) -> Result<Vec<RelationId>> {
        read_names("relation-ids", &[endpoint])
    }

    fn relation_list(&self, relation: &RelationId) -> Result<Vec<UnitName>> {
        empty_if_gone(read_names("relation-list", &["-r", &relation.to_string()]))
    }

    fn relation_get(&self, relation: &RelationId, owner: Owner<'_>) -> Result<Bag> {
        let id = relation.to_string();
        empty_if_gone(match owner {
            Owner::Unit(unit) => read("relation-get", &["-r", &id, "-", &unit.to_string()]),
            Owner::Application(name) => read("relation-get", &["-r", &id, "--app", "-", name]),
        })
    }

    fn relation_set(&self, relation: &RelationId, owner: Owner<'_>, changes: &Bag) -> Result<()> {
        let id = relation.to_string();
        let mut args = vec!["-r", &id, "--file", "-"];
        args.extend(matches!(owner, Owner::Application(_)).then_some("--app"));
        run(
            "relation-set",
            &args,
            Some(serde_json::json!(changes).to_string().into()),
        )
        .map(drop)
    }

    fn goal_state(&self) -> Result<Vec<UnitName>> {
        let goal: serde_json::Value = read("goal-state", &[])?;
        let units = goal["units"].as_object().into_iter().flatten();
        let staying =
            units.filter(|(_, unit)| unit["status"] != "dying" && unit["status"] != "dead");
        Ok(staying.filter_map(|(name, _)| name.parse().ok()).collect())
    }

    fn network_get(&self, endpoint: &str) -> Result<Vec<Address>> {
        match read::<Network>("network-get", &[endpoint]) {
            Err(error) if error.cause.contains("no network config found") => Ok(Vec::new()),
            network => Ok(network?.addresses()),
        }
    }

    fn resource_get(&self, name: &str) -> Result<Option<PathBuf>> {
        match run("resource-get", &[name], None) {
            Ok(path) => Ok(Some(path.trim_end().into())),
            Err(error) if error.cause.contains("not found") => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn secret_get(&self, uri: &str) -> Result<BTreeMap<String, Secret>> {
        let contents: Bag = read("secret-get", &["--refresh", uri])?;
        Ok(contents
            .into_iter()
            .map(|(key, value)| (key, Secret::new(value)))
            .collect())
    }

    fn status_set(&self, subject: Subject, status: &Status) -> Result<()> {
        let state = status.state.to_string();
        let mut args = Vec::from_iter((subject == Subject::Application).then_some("--application"));
        args.extend(["--", &state, &status.message]);
        run("status-set", &args, None).map(drop)
    }

    fn application_version_set(&self, version: &str) -> Result<()> {
        run("application-version-set", &["--", version], None).map(drop)
    }

    fn action_get(&self) -> Result<Values> {
        read("action-get", &[])
    }

    fn action_set(&self, results: &Bag) -> Result<()> {
        assign("action-set", results)
    }

    fn action_fail(&self, message: &str) -> Result<()> {
        run("action-fail", &["--", message], None).map(drop)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Network {
    bind_addresses: Vec<Interface>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Interface {
    interface_name: String,
    addresses: Option<Vec<InterfaceAddress>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InterfaceAddress {
    value: String,
    cidr: String,
}

impl Network {
    /// Leaves out the fan overlay, which carries containers' traffic and not the machine's.
    fn addresses(&self) -> Vec<Address> {
        let real = self
            .bind_addresses
            .iter()
            .filter(|at| !at.interface_name.starts_with("fan-"));
        real.flat_map(|interface| {
            interface.addresses.iter().flatten().filter_map(|address| {
                Some(Address {
                    interface: interface.interface_name.clone(),
                    ip: address.value.parse().ok()?,
                    subnet: address.cidr.parse().ok(),
                })
            })
        })
        .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_binding_skips_the_fan_and_what_is_no_address() {
        let network: Network = serde_json::from_str(
            r#"{"bind-addresses":[
                {"interface-name":"fan-252","addresses":[{"value":"252.0.5.1","cidr":"252.0.0.0/8"}]},
                {"interface-name":"eth1","addresses":null},
                {"interface-name":"eth0","addresses":[{"value":"host.maas"},{"value":"10.0.0.5","cidr":""}]}
            ]}"#,
        )
        .unwrap();
        let expected = Address {
            interface: "eth0".into(),
            ip: [10, 0, 0, 5].into(),
            subnet: None,
        };
        assert_eq!(network.addresses(), [expected]);
    }

    #[test]
    fn any_text_fits_in_an_argument() {
        let fitted = fit_for_argument(&"é\0".repeat(100_000));
        assert!(fitted.len() < 131_071 && !fitted.contains('\0') && fitted.ends_with("short]"));
    }
}
