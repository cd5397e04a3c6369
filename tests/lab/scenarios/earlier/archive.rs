//! The `.charm` of each generation. None has a peer endpoint.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Map, Value, json};
use xtask::lab::{IMAGE_REGISTRY, Lab};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::Generation;

pub const DEFAULT_CIDR: &str = "192.168.0.0/16";

pub fn write(lab: &Lab, generation: Generation) -> Result<PathBuf> {
    let path = lab.path(&format!("{generation:?}.charm"));
    let mut zip = ZipWriter::new(File::create(&path)?);
    let base = json!({"name": "ubuntu", "channel": "22.04"});
    for (name, content) in [
        ("metadata.yaml", metadata(generation).to_string()),
        ("config.yaml", config(generation).to_string()),
        ("manifest.yaml", json!({"bases": [base]}).to_string()),
        ("dispatch", dispatch(generation)),
    ] {
        zip.start_file(name, SimpleFileOptions::default().unix_permissions(0o755))?;
        zip.write_all(content.as_bytes())?;
    }
    zip.finish()?;
    Ok(path)
}

fn dispatch(generation: Generation) -> String {
    let data = match generation {
        Generation::Calico2 => format!("cidr={DEFAULT_CIDR}"),
        Generation::Migrated => r#"cidr="$(config-get cidr)""#.into(),
        _ => r#"cidr="$(config-get cidr)" cni-conf-file=10-calico.conflist"#.into(),
    };
    format!(
        "#!/bin/sh -e\n\
         for id in $(relation-ids cni); do relation-set -r \"$id\" {data}; done\n\
         status-set active 'Stand-in for an earlier charm'\n"
    )
}

fn metadata(generation: Generation) -> Value {
    let mut names = vec!["calico", "calico-arm64"];
    if matches!(generation, Generation::Migrated | Generation::Reactive) {
        names.extend([
            "calico-upgrade",
            "calico-upgrade-arm64",
            "calico-node-image",
        ]);
    }
    let resources = names.into_iter().map(|name| {
        let filename = format!("{}.tar.gz", name.trim_end_matches("-arm64"));
        (name.into(), json!({"type": "file", "filename": filename}))
    });
    json!({
        "name": "calico",
        "summary": "Stand-in",
        "description": "Stand-in for an earlier charm",
        "subordinate": true,
        "requires": {
            "etcd": {"interface": "etcd"},
            "cni": {"interface": "kubernetes-cni", "scope": "container"},
        },
        "resources": Map::from_iter(resources),
    })
}

fn config(generation: Generation) -> Value {
    let declare = |(name, default): (&str, Value)| {
        let kind = match default {
            Value::Bool(_) => "boolean",
            Value::Number(_) => "int",
            Value::Null if name == "veth-mtu" => "int",
            _ => "string",
        };
        (name.into(), json!({"type": kind, "default": default}))
    };
    json!({"options": Map::from_iter(defaults(generation).into_iter().map(declare))})
}

fn defaults(generation: Generation) -> Vec<(&'static str, Value)> {
    let images = |registry: &str, controllers: &str| {
        let node = format!("{registry}/calico/node:{}", generation.release());
        let policy = format!("{registry}/calico/kube-controllers:{controllers}");
        vec![
            ("calico-node-image", node.into()),
            ("calico-policy-image", policy.into()),
        ]
    };
    let nat = vec![("nat-outgoing", true.into())];
    let since_2019 = vec![
        ("cidr", DEFAULT_CIDR.into()),
        ("ipip", "Never".into()),
        ("manage-pools", true.into()),
        ("node-to-node-mesh", true.into()),
        ("global-as-number", 64512.into()),
        ("subnet-as-numbers", "{}".into()),
        ("unit-as-numbers", "{}".into()),
        ("global-bgp-peers", "[]".into()),
        ("subnet-bgp-peers", "{}".into()),
        ("unit-bgp-peers", "{}".into()),
        ("route-reflector-cluster-ids", "{}".into()),
    ];
    let since_2022 = vec![
        ("vxlan", "Never".into()),
        ("veth-mtu", Value::Null),
        ("ignore-loose-rpf", false.into()),
        ("disable-vxlan-tx-checksumming", true.into()),
        ("bgp-service-cluster-ips", "".into()),
        ("bgp-service-external-ips", "".into()),
        ("bgp-service-loadbalancer-ips", "".into()),
    ];
    let own = images(IMAGE_REGISTRY, generation.release());
    match generation {
        Generation::Calico2 => [
            nat,
            images("quay.io", "v1.0.5"),
            vec![("ipip", false.into())],
        ]
        .concat(),
        Generation::Migrated => [nat, since_2019, own].concat(),
        Generation::Reactive => [nat, since_2019, since_2022, own].concat(),
        Generation::Ops => {
            let own = vec![
                ("image-registry", IMAGE_REGISTRY.into()),
                ("release", Value::Null),
            ];
            [nat, since_2019, since_2022, own].concat()
        }
    }
}
