//! Canal's options, and that what the two charms both declare stays the same.

use calico_charm::calico::stage::default_release;
use calico_charm::charm::options::{self, Parsed};
use calico_charm::config::{self, Problem};
use calico_charm::flavor::Flavor::Canal;
use calico_charm::juju::Values;
use ipnet::Ipv4Net;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::cases::Verdict;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    id: String,
    options: Values,
    verdict: Verdict,
    network: Option<Ipv4Net>,
    interface: Option<String>,
    #[serde(default)]
    ignore_loose_rpf: bool,
    says: Option<String>,
}

fn parse(options: &Values) -> Result<Parsed, Problem> {
    options::parse(options, "canal", Canal)
}

/// What lies at `pointer` in calico's file, and in canal's.
fn declared(file: &str, pointer: &str) -> [Map<String, Value>; 2] {
    ["", "canal/"].map(|folder| {
        let path = format!("{}/{folder}{file}", env!("CARGO_MANIFEST_DIR"));
        let whole: Value = serde_yaml::from_slice(&std::fs::read(path).unwrap()).unwrap();
        whole.pointer(pointer).unwrap().as_object().unwrap().clone()
    })
}

#[test]
fn each_case_means_what_it_says() {
    let cases: Vec<Case> = serde_yaml::from_str(include_str!("canal.yaml")).unwrap();
    for case in cases {
        let (id, outcome) = (&case.id, parse(&case.options));
        if case.verdict == Verdict::Reject {
            let refusal = outcome.expect_err(id).to_string();
            assert!(refusal.contains(&case.says.unwrap()), "{id}: {refusal}");
            continue;
        }
        let Parsed {
            config, warnings, ..
        } = outcome.expect(id);
        assert_eq!(warnings, [], "{id}");
        assert_eq!(config.network.ipv4_range().ok(), case.network, "{id}");
        assert_eq!(config.flannel.interface, case.interface, "{id}");
        assert_eq!(config.agent.ignore_loose_rpf, case.ignore_loose_rpf, "{id}");
    }
}

/// The options in the section of the manual that is said to hold for both charms.
fn shared_in_manual() -> Vec<&'static str> {
    let mut sections = include_str!("../../docs/options.md").split("\n## ");
    let shared = sections.find(|text| text.starts_with("Release, images and Felix"));
    let name = |row: &'static str| row.strip_prefix("| `")?.split('`').next();
    shared.unwrap().lines().filter_map(name).collect()
}

#[test]
fn canal_has_every_option_that_the_manual_says_it_shares() {
    let [_, options] = declared("config.yaml", "/options");
    let mut shared = shared_in_manual().into_iter();
    assert_eq!(shared.find(|name| !options.contains_key(*name)), None);
}

#[test]
fn every_declared_option_is_read_documented_and_has_the_parsers_default() {
    let [_, options] = declared("config.yaml", "/options");
    let default = |(name, it): (&String, &Value)| (name.clone(), it["default"].clone());
    let defaults = Values::from_iter(options.iter().map(default));
    let unset = parse(&Values::new()).unwrap().config;
    assert_eq!(parse(&defaults).unwrap().config, unset);
    for name in options.keys() {
        let refusal = parse(&crate::values(&[(name, "? ?!")])).expect_err(name);
        assert_eq!(refusal.option, *name);
        let is_own = include_str!("../../docs/canal.md").contains(&format!("`{name}`"));
        assert!(
            is_own || shared_in_manual().contains(&name.as_str()),
            "{name}"
        );
        let proposal = config::proposal(&format!("{}=x", name.to_uppercase())).unwrap();
        assert!(proposal.contains_key(name), "{name}");
    }
}

/// A refresh keeps a value only under the same name and type, and a relation only under the same
/// name and interface.
#[test]
fn what_the_python_charm_declared_is_still_there() {
    let [_, options] = declared("config.yaml", "/options");
    for (name, kind, default) in [
        ("cidr", "string", json!("10.1.0.0/16")),
        ("iface", "string", json!("")),
        ("ignore-loose-rpf", "boolean", json!(false)),
        ("nagios_context", "string", json!("juju")),
        ("nagios_servicegroups", "string", json!("")),
    ] {
        assert_eq!(
            (&options[name]["type"], &options[name]["default"]),
            (&json!(kind), &default)
        );
    }
    let config = parse(&Values::new()).unwrap().config;
    let images = config
        .images
        .sources(Default::default())
        .stage(default_release(Canal))
        .images;
    assert_eq!(images.node, "ghcr.io/canonical/cdk/calico/node:v3.10.1");
    assert_eq!(
        images.controller,
        "ghcr.io/canonical/cdk/calico/kube-controllers:v3.10.1"
    );
    let [_, provides] = declared("metadata.yaml", "/provides");
    let nrpe = json!({"interface": "nrpe-external-master", "scope": "container"});
    assert_eq!(provides["nrpe-external-master"], nrpe);
}

#[test]
fn what_both_charms_declare_does_not_drift() {
    // Canal has all of calico's, and may have these as well or otherwise.
    for (file, pointer, own) in [
        ("actions.yaml", "", &["change-cidr"][..]),
        ("metadata.yaml", "/requires", &[]),
        ("metadata.yaml", "/peers", &[]),
        ("metadata.yaml", "/provides", &["nrpe-external-master"]),
        (
            "metadata.yaml",
            "/resources",
            &["flannel", "flannel-arm64", "calico", "calico-arm64"],
        ),
    ] {
        let [mut calico, mut canal] = declared(file, pointer);
        for name in own {
            calico.remove(*name);
            assert!(canal.remove(*name).is_some(), "{name}");
        }
        // Canal runs only on etcd, and has no BGP.
        calico.remove("move-datastore");
        calico.remove("bgp-sessions");
        assert_eq!(canal, calico, "{file}{pointer}");
    }

    let [calico, mut canal] = declared("config.yaml", "/options");
    for own in [
        "cidr",
        "datastore",
        "release",
        "iface",
        "nagios_context",
        "nagios_servicegroups",
    ] {
        assert!(canal.remove(own).is_some(), "{own}");
    }
    for (name, declaration) in &canal {
        assert_eq!(Some(declaration), calico.get(name), "{name}");
    }
}
