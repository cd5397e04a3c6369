//! `calicoctl`: `version`, `get`, `delete ippool`, and `datastore migrate lock` and `unlock`.

use anyhow::{Context, Result, bail, ensure};
use pico_args::Arguments;
use serde_json::{Value, json};

use crate::datastore::Datastore;
use crate::etcd::config;
use crate::process::{STAMP, is_at_least, var};
use crate::resources::{
    API_VERSION, BGP_CONFIGURATION, BGP_PEER, CLUSTER_INFORMATION, FELIX_CONFIGURATION, IP_POOL,
    Kind, NODE, Resource, cluster, pool,
};

const DEFAULT_CONFIG: &str = "/etc/calico/calicoctl.cfg";

/// The kinds that `get` knows, each with its short name.
const KINDS: [(Kind, &str); 6] = [
    (BGP_CONFIGURATION, "bgpconfig"),
    (BGP_PEER, "bgpp"),
    (CLUSTER_INFORMATION, "clusterinfo"),
    (FELIX_CONFIGURATION, "felixconfig"),
    (IP_POOL, "pool"),
    (NODE, "no"),
];

pub fn run(args: &[String]) -> Result<()> {
    if args == ["--help"] {
        println!("Usage:\n  calicoctl [options] <command> [<args>...]\n\nOptions:\n  -h --help");
        if is_at_least(3, 20) {
            println!("  --allow-version-mismatch");
        }
        return Ok(());
    }
    let mut parser = Arguments::from_vec(args.iter().map(Into::into).collect());
    let config_file: Option<String> = parser.opt_value_from_str(["-c", "--config"])?;
    let format: Option<String> = parser.opt_value_from_str(["-o", "--output"])?;
    let checks_version = is_at_least(3, 20) && !parser.contains("--allow-version-mismatch");
    let skip_missing = parser.contains(["-s", "--skip-not-exists"]);
    let rest = parser.finish();
    let words: Vec<_> = rest.iter().filter_map(|word| word.to_str()).collect();
    let lacking = || format!("the calicoctl stand-in lacks `{}`", args.join(" "));
    ensure!(!words.iter().any(|word| word.starts_with('-')), lacking());

    let open = || {
        Datastore::new(
            &config::V3.load(config_file.as_deref(), DEFAULT_CONFIG)?,
            &var("KUBECONFIG"),
        )
    };
    let open_checked = || {
        let store = open()?;
        if checks_version && let Some(information) = CLUSTER_INFORMATION.get(&store, "default")? {
            check_version(&STAMP.version, information.text("/spec/calicoVersion"))?;
        }
        anyhow::Ok(store)
    };
    match words[..] {
        ["version"] => {
            println!("Client Version:    {}", STAMP.version);
            println!("Git commit:        stand-in");
            open().map_or_else(
                |_| {
                    println!("Unable to detect installed Calico version");
                    Ok(())
                },
                |store| print_cluster_version(&store),
            )
        }
        ["get", kind, ref names @ ..] => {
            let kind = find_kind(kind).with_context(lacking)?;
            get(&open_checked()?, kind, names, format.as_deref())
        }
        ["delete", kind, name] if find_kind(kind) == Some(IP_POOL) => {
            delete_pool(&open_checked()?, name, skip_missing)
        }
        ["datastore", "migrate", verb @ ("lock" | "unlock")] if is_at_least(3, 15) => {
            set_lock(&open_checked()?, verb)
        }
        _ => bail!(lacking()),
    }
}

fn find_kind(word: &str) -> Option<Kind> {
    let word = word.to_lowercase();
    let singular = word.strip_suffix('s').unwrap_or(&word);
    let is_named = |(kind, short): &(Kind, &str)| {
        singular == *short || kind.name.eq_ignore_ascii_case(singular)
    };
    KINDS.into_iter().find(is_named).map(|(kind, _)| kind)
}

fn check_version(client: &str, cluster: &str) -> Result<()> {
    fn release(version: &str) -> &str {
        let version = version.strip_prefix('v').unwrap_or(version);
        version.split_once('-').map_or(version, |(start, _)| start)
    }
    let cluster = release(cluster);
    let capital = if is_at_least(3, 31) { 'v' } else { 'V' };
    ensure!(
        cluster.is_empty() || cluster == release(client),
        "{capital}ersion mismatch.\nClient Version:   {client}\nCluster Version:  {cluster}\n\
         Use --allow-version-mismatch to override."
    );
    Ok(())
}

fn print_cluster_version(store: &Datastore) -> Result<()> {
    let information =
        cluster::require(store).context("Unable to retrieve Cluster Version or Type")?;
    for (label, pointer) in [
        ("Cluster Version:", "/spec/calicoVersion"),
        ("Cluster Type:", "/spec/clusterType"),
    ] {
        let value = Some(information.text(pointer)).filter(|value| !value.is_empty());
        println!("{label:18} {}", value.unwrap_or("unknown"));
    }
    Ok(())
}

fn get(store: &Datastore, kind: Kind, names: &[&str], format: Option<&str>) -> Result<()> {
    let found = match names {
        [] => kind.list(store)?,
        _ => Result::from_iter(names.iter().map(|name| kind.require(store, name)))?,
    };
    let items = Vec::from_iter(found.iter().map(|resource| present(kind, resource.clone())));
    let document = match (names, &items[..]) {
        ([], _) => {
            json!({"kind": format!("{}List", kind.name), "apiVersion": API_VERSION, "items": items})
        }
        (_, [item]) => item.clone(),
        _ => json!(items),
    };
    match format {
        Some("json") => println!("{document:#}"),
        Some("yaml") => print!("{}", serde_yaml::to_string(&document)?),
        None => {
            println!("NAME");
            found.iter().for_each(|found| println!("{}", found.name()));
        }
        Some(other) => bail!("the calicoctl stand-in lacks the output format {other}"),
    }
    Ok(())
}

fn present(kind: Kind, mut resource: Resource) -> Value {
    if kind == IP_POOL {
        pool::apply_defaults(&mut resource);
    }
    resource.object["metadata"]["resourceVersion"] = resource.revision.to_string().into();
    resource.object
}

fn delete_pool(store: &Datastore, name: &str, skip_missing: bool) -> Result<()> {
    if !skip_missing || IP_POOL.get(store, name)?.is_some() {
        let pool = IP_POOL.require(store, name);
        pool.and_then(|pool| pool::delete(store, pool))
            .context("Failed to delete 'IPPool' resource")?;
    }
    println!("Successfully deleted 1 'IPPool' resource(s)");
    Ok(())
}

fn set_lock(store: &Datastore, verb: &str) -> Result<()> {
    if verb == "lock" {
        cluster::ensure_initialized(store, "", "")?;
    }
    let mut information = cluster::require(store)
        .with_context(|| format!("Error retrieving ClusterInformation for {verb}ing"))?;
    information.spec()["datastoreReady"] = (verb == "unlock").into();
    information
        .save(store)
        .with_context(|| format!("Error updating ClusterInformation for {verb}ing"))?;
    println!("Datastore {verb}ed.");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_must_match_to_the_patch_level_if_the_cluster_has_one() {
        assert!(check_version("v3.29.3", "3.29.3-12-gabc").is_ok());
        assert!(check_version("v3.29.3", "").is_ok());
        assert!(check_version("v3.29.3", "v3.29.2").is_err());
    }

    #[test]
    fn kinds_go_by_several_names() {
        for word in ["IPPool", "ippools", "pool"] {
            assert!(find_kind(word) == Some(IP_POOL), "{word}");
        }
        assert!(find_kind("profile").is_none());
    }
}
