//! `config.yaml`, the parser and the reference agree.

use std::collections::BTreeMap;

use calico_charm::config;
use calico_charm::juju::Values;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub struct Declaration {
    pub r#type: String,
    #[serde(default)]
    pub default: Value,
    description: String,
}

pub fn declared() -> BTreeMap<String, Declaration> {
    let mut file: BTreeMap<String, _> =
        serde_yaml::from_str(include_str!("../../config.yaml")).unwrap();
    file.remove("options").unwrap()
}

#[test]
fn the_declared_defaults_mean_the_same_as_no_options() {
    let defaults: Values = declared()
        .into_iter()
        .map(|(name, it)| (name, it.default))
        .collect();
    let parsed = crate::parse_values(&defaults).unwrap();
    assert_eq!(parsed.config, crate::parse(&[]).unwrap().config);
    assert_eq!(parsed.warnings, []);
}

#[test]
fn the_parser_reads_every_declared_option() {
    assert_eq!(crate::names(), Vec::from_iter(declared().into_keys()));
    for name in crate::names() {
        assert_eq!(
            crate::parse(&[(&name, "? ?!")]).expect_err(&name).option,
            name
        );
    }
}

#[test]
fn the_examples_in_the_descriptions_are_valid() {
    let mut examples = 0;
    for (name, declaration) in declared() {
        if let Some((_, example)) = declaration.description.split_once("Example:") {
            assert_eq!(crate::parse(&[(&name, example)]).unwrap().warnings, []);
            examples += 1;
        }
    }
    assert_ne!(examples, 0);
}

/// `juju refresh` keeps a value only if the option's name and type are the same, and a new default
/// would change every cluster that never set the option.
#[test]
fn the_python_charms_options_are_unchanged() {
    let inherited = [
        ("bgp-service-cluster-ips", "string", json!("")),
        ("bgp-service-external-ips", "string", json!("")),
        ("bgp-service-loadbalancer-ips", "string", json!("")),
        ("cidr", "string", json!("192.168.0.0/16")),
        ("disable-vxlan-tx-checksumming", "boolean", json!(true)),
        ("global-as-number", "int", json!(64512)),
        ("global-bgp-peers", "string", json!("[]")),
        ("ignore-loose-rpf", "boolean", json!(false)),
        // Its default was a registry that retires. Unset now means the one in use.
        ("image-registry", "string", Value::Null),
        ("ipip", "string", json!("Never")),
        ("manage-pools", "boolean", json!(true)),
        ("nat-outgoing", "boolean", json!(true)),
        ("node-to-node-mesh", "boolean", json!(true)),
        ("release", "string", Value::Null),
        ("route-reflector-cluster-ids", "string", json!("{}")),
        ("subnet-as-numbers", "string", json!("{}")),
        ("subnet-bgp-peers", "string", json!("{}")),
        ("unit-as-numbers", "string", json!("{}")),
        ("unit-bgp-peers", "string", json!("{}")),
        ("veth-mtu", "int", Value::Null),
        ("vxlan", "string", json!("Never")),
        // Only the reactive charm had these. Its defaults named v3.25.1, and would override `release`.
        ("calico-node-image", "string", json!("")),
        ("calico-policy-image", "string", json!("")),
    ];
    let declared = declared();
    for (name, kind, default) in inherited {
        let found = &declared[name];
        assert_eq!(
            (found.r#type.as_str(), &found.default),
            (kind, &default),
            "{name}"
        );
    }
}

#[test]
fn the_reference_has_every_option_with_its_type_and_default() {
    let row = |line: &str| match Vec::from_iter(line.split('|').map(str::trim))[..] {
        ["", name, kind, default, _meaning, _restarts, ""] if name.starts_with('`') => {
            Some([name, kind, default].map(str::to_owned))
        }
        _ => None,
    };
    let mut documented = Vec::from_iter(
        include_str!("../../docs/options.md")
            .lines()
            .filter_map(row),
    );
    documented.sort();
    let expected = declared().into_iter().map(|(name, it)| {
        let default = match it.default {
            Value::Null => "unset".into(),
            Value::String(text) if text.is_empty() => "empty".into(),
            Value::String(text) => format!("`{text}`"),
            other => format!("`{other}`"),
        };
        [format!("`{name}`"), it.r#type, default]
    });
    let mut expected = Vec::from_iter(expected);
    expected.sort();
    assert_eq!(documented, expected);
}

#[test]
fn the_commands_in_the_guides_are_accepted() {
    for guide in [
        include_str!("../../docs/bgp.md"),
        include_str!("../../docs/pod-range.md"),
    ] {
        let blocks = guide
            .split("```sh\n")
            .skip(1)
            .filter_map(|rest| rest.split("```").next());
        let commands =
            Vec::from_iter(blocks.flat_map(|block| block.split("juju config calico ").skip(1)));
        assert!(!commands.is_empty());
        for command in commands {
            let options = config::proposal(command.split("\njuju ").next().unwrap()).unwrap();
            assert!(
                options.keys().all(|name| crate::names().contains(name)),
                "{command}"
            );
            assert_eq!(crate::parse_values(&options).expect(command).warnings, []);
        }
    }
}
