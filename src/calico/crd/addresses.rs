//! Blocks, affinities, handles and the settings of address management.

use data_encoding::BASE32_NOPAD;
use ipnet::IpNet;
use serde_json::{Map, Value, json};
use sha2::Sha256;
use sha3::{Digest, Sha3_256};

use super::kinds::{AFFINITY, BLOCK, HANDLE};
use super::{Contents, drop_nulls, fields};
use crate::calico::key::{CONFIG, HANDLES, Key, affinity_key, block_key};
use crate::kubernetes::Kind;

/// The fields that the two datastores spell differently: etcd's name, and Kubernetes'.
const CLAIM_TIME: (&str, &str) = ("affinity_claim_time", "affinityClaimTime");
const SWITCHES: [(&str, &str); 2] = [
    ("strict_affinity", "strictAffinity"),
    ("auto_allocate_blocks", "autoAllocateBlocks"),
];

pub fn dashed(range: IpNet) -> String {
    range.to_string().replace(['.', ':', '/'], "-")
}

/// Calico cuts a name that would be too long, and ends it with a digest.
pub fn affinity_name(node: &str, block: IpNet) -> String {
    const LONGEST: usize = 252;
    let block = dashed(block);
    if node.len() + 1 + block.len() <= LONGEST {
        return format!("{node}-{block}");
    }
    let digest = hex::encode(<Sha256 as sha2::Digest>::digest(format!("{node}+{block}")));
    let room = LONGEST - block.len() - 13;
    format!("{node:.room$}-{block}-{digest:.11}")
}

fn rename(spec: &mut Map<String, Value>, from: &str, to: &str) {
    let value = spec.remove(from);
    spec.extend(value.map(|value| (to.into(), value)));
}

pub fn read(kind: Kind, mut object: Value) -> Option<(String, String)> {
    let mut spec = fields(object["spec"].take());
    let text = |spec: &Map<_, _>, name| spec.get(name).and_then(Value::as_str).map(str::to_owned);
    let range = text(&spec, "cidr").and_then(|cidr| cidr.parse().ok());
    let key = match kind {
        BLOCK => {
            spec.remove("strictAffinity");
            rename(&mut spec, CLAIM_TIME.1, CLAIM_TIME.0);
            block_key(range?)
        }
        AFFINITY => {
            let r#type = text(&spec, "type").filter(|text| !text.is_empty());
            let key = affinity_key(
                r#type.as_deref().unwrap_or("host"),
                &text(&spec, "node")?,
                range?,
            );
            let is_deleted = text(&spec, "deleted").is_some_and(|text| text == "true");
            spec = fields(json!({"state": spec.get("state"), "deleted": is_deleted}));
            key
        }
        HANDLE => format!("{HANDLES}{}", spec.remove("handleID")?.as_str()?),
        _ => {
            SWITCHES
                .iter()
                .for_each(|(etcds, ours)| rename(&mut spec, ours, etcds));
            CONFIG.into()
        }
    };
    Some((key, Value::from(spec).to_string()))
}

pub(super) fn contents(key: Key<'_>, mut value: Value) -> Option<Contents> {
    drop_nulls(&mut value);
    let (mut spec, mut labels) = (fields(value), Map::new());
    // Upstream's schemas require fields that etcd may lack.
    let required = match key {
        Key::Block(_) => {
            rename(&mut spec, CLAIM_TIME.0, CLAIM_TIME.1);
            // The first releases named the node in a field of its own.
            if let Some(Value::String(node)) = spec.remove("hostAffinity") {
                spec.entry("affinity")
                    .or_insert(format!("host:{node}").into());
            }
            spec.insert("strictAffinity".into(), false.into());
            json!({"attributes": [], "unallocated": [], "sequenceNumber": 0, "deleted": false})
        }
        Key::Affinity {
            r#type,
            node,
            block,
        } => {
            // From v3.31 a node finds its claims by these.
            labels = fields(json!({
                "projectcalico.org/hostname-hash": BASE32_NOPAD.encode(&Sha3_256::digest(node)),
                "projectcalico.org/affinity-type": r#type,
                "projectcalico.org/ip-version": if block.addr().is_ipv4() { "4" } else { "6" },
            }));
            let is_deleted = spec.remove("deleted") == Some(true.into());
            json!({"node": node, "type": r#type, "cidr": block, "state": "", "deleted": is_deleted.to_string()})
        }
        Key::Handle(id) => json!({"handleID": id, "block": {}, "deleted": false}),
        Key::IpamConfig => {
            SWITCHES
                .iter()
                .for_each(|(etcds, ours)| rename(&mut spec, etcds, ours));
            json!({"strictAffinity": false, "autoAllocateBlocks": false})
        }
        Key::Resource { .. } | Key::Record(_) => return None,
    };
    let mut body = fields(required);
    body.extend(spec);
    Some(Contents {
        labels,
        body: body.into(),
        ..Contents::default()
    })
}
