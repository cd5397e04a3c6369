//! The `.charm` of each generation. Each lists `series`, and none has a peer endpoint.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Map, Value, json};
use xtask::lab::{Charm, IMAGE_REGISTRY, Lab};
use xtask::small_charm::SmallCharm;

use super::Generation;

pub fn default_cidr(charm: Charm) -> &'static str {
    match charm {
        Charm::Calico => "192.168.0.0/16",
        Charm::Canal => "10.1.0.0/16",
    }
}

pub fn write(lab: &Lab, generation: Generation) -> Result<PathBuf> {
    let charm = lab.charm();
    let path = lab.path("earlier.charm");
    let code = match generation {
        Generation::Ops => "src/charm.py",
        _ => "reactive/calico.py",
    };
    SmallCharm::new(&metadata(charm, generation), &dispatch(charm, generation))
        .with(code, "")
        .with("config.yaml", config(charm, generation))
        .write(&path)?;
    Ok(path)
}

fn dispatch(charm: Charm, generation: Generation) -> String {
    let data = match (charm, generation) {
        (Charm::Calico, Generation::Calico2) => format!("cidr={}", default_cidr(charm)),
        (_, Generation::Calico2 | Generation::Migrated) => r#"cidr="$(config-get cidr)""#.into(),
        _ => format!(
            r#"cidr="$(config-get cidr)" cni-conf-file=10-{}.conflist"#,
            charm.name()
        ),
    };
    format!(
        "for id in $(relation-ids cni); do relation-set -r \"$id\" {data}; done\n\
         status-set active 'Stand-in for an earlier charm'\n"
    )
}

pub fn resources(charm: Charm, generation: Generation) -> Vec<&'static str> {
    let mut names = vec!["calico", "calico-arm64"];
    if charm == Charm::Canal {
        names.extend(["flannel", "flannel-arm64"]);
    }
    if matches!(generation, Generation::Migrated | Generation::Reactive) {
        names.push("calico-node-image");
    }
    if generation == Generation::Migrated {
        names.extend(["calico-upgrade", "calico-upgrade-arm64"]);
    }
    names
}

fn metadata(charm: Charm, generation: Generation) -> Value {
    let mut provides = json!({});
    if charm == Charm::Canal {
        provides["nrpe-external-master"] =
            json!({"interface": "nrpe-external-master", "scope": "container"});
    }
    let resources = resources(charm, generation).into_iter().map(|name| {
        let filename = format!("{}.tar.gz", name.trim_end_matches("-arm64"));
        (name.into(), json!({"type": "file", "filename": filename}))
    });
    json!({
        "name": charm.name(),
        "series": ["jammy", "focal"],
        "subordinate": true,
        "requires": {
            "etcd": {"interface": "etcd"},
            "cni": {"interface": "kubernetes-cni", "scope": "container"},
        },
        "provides": provides,
        "resources": Map::from_iter(resources),
    })
}

fn config(charm: Charm, generation: Generation) -> Value {
    let declare = |(name, default): (&str, Value)| {
        let kind = match default {
            Value::Bool(_) => "boolean",
            Value::Number(_) => "int",
            Value::Null if name == "veth-mtu" => "int",
            _ => "string",
        };
        (name.into(), json!({"type": kind, "default": default}))
    };
    json!({"options": Map::from_iter(defaults(charm, generation).into_iter().map(declare))})
}

fn defaults(charm: Charm, generation: Generation) -> Vec<(&'static str, Value)> {
    let images = |registry: &str, controllers: &str| {
        let node = format!("{registry}/calico/node:{}", generation.release(charm));
        let policy = format!("{registry}/calico/kube-controllers:{controllers}");
        vec![
            ("calico-node-image", node.into()),
            ("calico-policy-image", policy.into()),
        ]
    };
    let images = match generation {
        Generation::Calico2 => images("quay.io", "v1.0.5"),
        _ => images(IMAGE_REGISTRY, generation.release(charm)),
    };
    if charm == Charm::Canal {
        let mut own = vec![
            ("cidr", default_cidr(charm).into()),
            ("iface", "".into()),
            ("nagios_context", "juju".into()),
            ("nagios_servicegroups", "".into()),
        ];
        if generation == Generation::Reactive {
            own.push(("ignore-loose-rpf", false.into()));
        }
        return [images, own].concat();
    }
    let nat = vec![("nat-outgoing", true.into())];
    let since_2019 = vec![
        ("cidr", default_cidr(charm).into()),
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
    match generation {
        Generation::Calico2 => [nat, images, vec![("ipip", false.into())]].concat(),
        Generation::Migrated => [nat, since_2019, images].concat(),
        Generation::Reactive => [nat, since_2019, since_2022, images].concat(),
        Generation::Ops => {
            let own = vec![
                ("image-registry", IMAGE_REGISTRY.into()),
                ("release", Value::Null),
            ];
            [nat, since_2019, since_2022, own].concat()
        }
    }
}
