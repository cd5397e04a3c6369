//! The overlays and the Terraform module name only what the charms have.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use calico_charm::charm::options;
use calico_charm::flavor::Flavor;
use serde_json::{Value, json};

/// Each charm with the folder of its YAML files.
const CHARMS: [(&str, Flavor, &str); 2] = [
    ("calico", Flavor::Calico, "."),
    ("canal", Flavor::Canal, "canal"),
];

/// As in Charmed Kubernetes 1.32.
const BUNDLES_RELATIONS: [[&str; 2]; 3] = [
    ["calico:etcd", "etcd:db"],
    ["calico:cni", "kubernetes-control-plane:cni"],
    ["calico:cni", "kubernetes-worker:cni"],
];

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn yaml(path: &str) -> Value {
    serde_yaml::from_str(&read(path)).unwrap()
}

fn keys(map: &Value) -> BTreeSet<String> {
    map.as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| key.clone())
        .collect()
}

#[test]
fn each_overlay_deploys_its_charm_with_what_that_declares() {
    for (name, flavor, folder) in CHARMS {
        let (overlay, metadata) = (
            yaml(&format!("overlays/{name}.yaml")),
            yaml(&format!("{folder}/metadata.yaml")),
        );
        let application = &overlay["applications"][name];
        assert_eq!(
            application["charm"],
            format!("../dist/{}_amd64.charm", metadata["name"].as_str().unwrap())
        );
        assert!(keys(&application["resources"]).is_subset(&keys(&metadata["resources"])));
        // Canonical's bundle has an application calico, which is either this one or must go.
        assert_eq!(
            overlay["applications"].get("calico").map(Value::is_null),
            Some(name != "calico")
        );

        let given = &application["options"];
        assert!(keys(given).is_subset(&keys(&yaml(&format!("{folder}/config.yaml"))["options"])));
        let values = serde_json::from_value::<Option<_>>(given.clone())
            .unwrap()
            .unwrap_or_default();
        assert_eq!(options::parse(&values, name, flavor).unwrap().warnings, []);

        let partners = |endpoint: &str| match metadata["requires"][endpoint]["interface"].as_str() {
            Some("etcd") => vec!["etcd:db"],
            Some("kubernetes-cni") => vec!["kubernetes-control-plane:cni", "kubernetes-worker:cni"],
            other => panic!("the bundle has nothing for {other:?}"),
        };
        let mut needed = BTreeSet::new();
        for endpoint in keys(&metadata["requires"]) {
            needed.extend(
                partners(&endpoint)
                    .iter()
                    .map(|other| json!([format!("{name}:{endpoint}"), other]).to_string()),
            );
        }
        // The bundle has calico's, and Juju refuses a relation that is given twice.
        let of_bundle = BUNDLES_RELATIONS
            .iter()
            .filter(|_| name == "calico")
            .map(|pair| json!(pair));
        let all = overlay["relations"]
            .as_array()
            .into_iter()
            .flatten()
            .cloned()
            .chain(of_bundle);
        let mut all = Vec::from_iter(all.map(|pair| pair.to_string()));
        all.sort();
        assert_eq!(all, Vec::from_iter(needed));
    }
}

#[test]
fn the_modules_outputs_are_the_endpoints_that_both_charms_have() {
    let outputs = read("terraform/outputs.tf");
    for role in ["requires", "provides"] {
        let [calico, canal] =
            CHARMS.map(|(_, _, folder)| keys(&yaml(&format!("{folder}/metadata.yaml"))[role]));
        let declared = calico
            .intersection(&canal)
            .map(|name| (name.replace('-', "_"), format!("{name:?}")));
        let (_, block) = outputs.split_once(&format!("output \"{role}\"")).unwrap();
        let map = block.split(['{', '}']).nth(2).unwrap();
        let given = map.lines().filter_map(|line| line.split_once('='));
        let given = given.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()));
        assert_eq!(BTreeMap::from_iter(given), BTreeMap::from_iter(declared));
    }
}
