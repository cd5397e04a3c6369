//! The lists that hold a range of keys. They select no more than they must, so that a follower reads
//! the same in any cluster.

use k8s_openapi::api::core::v1::{ConfigMap, Node};

use super::kinds::{AFFINITY, BLOCK, HANDLE, IPAM_CONFIG, KINDS};
use super::record::{self, FOLDER_LABEL, ORDER_LABEL};
use super::resource::{PEERS, UNIT_LABEL, unit_in};
use crate::calico::key::{AFFINITIES, BLOCKS, CONFIG, HANDLES, VIRTUAL_AFFINITIES, resource_key};
use crate::datastore::{RECORDS, Range};
use crate::kubernetes::{Kind, Query};
use crate::words::join;

pub struct Listing {
    /// It may select keys outside the range too.
    pub query: Query,
    /// It lists in the order of the keys, so the rest can be left once the range has its fill.
    pub is_ordered: bool,
}

pub fn listings(range: &Range) -> Vec<Listing> {
    let unordered = |query| Listing {
        query,
        is_ordered: false,
    };
    let ordered = |query| Listing {
        query,
        is_ordered: true,
    };
    if let Some(key) = range.only_key() {
        return Vec::from_iter(super::object_id(key).as_ref().map(Query::of).map(unordered));
    }
    let pairs = range.start.chars().zip(range.end.chars());
    let prefix = String::from_iter(pairs.map_while(|(a, b)| (a == b).then_some(a)));
    let overlaps = |other: &str| other.starts_with(&prefix) || prefix.starts_with(other);
    let all = |kind| Query::all(kind).everywhere();
    let mut queries = Vec::new();

    let resources = KINDS
        .iter()
        .filter(|custom| custom.is_resource)
        .map(|custom| custom.kind);
    for kind in resources.chain([Kind::of::<Node>()]) {
        let of_kind = resource_key(kind.plural, None, "");
        let unit = prefix.strip_prefix(&of_kind).and_then(unit_in);
        queries.push(match unit.filter(|_| kind.plural == PEERS) {
            _ if !overlaps(&of_kind) => continue,
            Some(unit) => ordered(all(kind).labelled(format!("{UNIT_LABEL}={unit}"))),
            None => ordered(all(kind)),
        });
    }

    if overlaps(AFFINITIES) || overlaps(VIRTUAL_AFFINITIES) {
        let node = prefix
            .strip_prefix(AFFINITIES)
            .and_then(|rest| rest.split_once('/'));
        let fields = node.map(|(node, _)| format!("spec.node={node}"));
        queries.push(unordered(Query {
            fields,
            ..all(AFFINITY)
        }));
    }
    let others = [(BLOCKS, BLOCK), (HANDLES, HANDLE), (CONFIG, IPAM_CONFIG)].into_iter();
    queries.extend(
        others
            .filter(|(keys, _)| overlaps(keys))
            .map(|(_, kind)| unordered(all(kind))),
    );
    queries.extend(overlaps(RECORDS).then(|| ordered(records(range, &prefix))));
    queries
}

fn records(range: &Range, prefix: &str) -> Query {
    let all = Query::all(Kind::of::<ConfigMap>());
    let Some(path) = prefix
        .strip_prefix(RECORDS)
        .filter(|path| path.contains('/'))
    else {
        return all.labelled(FOLDER_LABEL);
    };
    let mut terms = vec![format!("{FOLDER_LABEL}={}", record::folder(path))];
    let after = range.start.strip_suffix('\0').and_then(record::order);
    terms.extend(after.map(|order| format!("{ORDER_LABEL}>{order}")));
    terms.extend(record::order(&range.end).map(|order| format!("{ORDER_LABEL}<{order}")));
    all.labelled(join(terms, ","))
}
