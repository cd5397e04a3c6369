use super::*;
use crate::calico::key::resource_key;

/// The object that is made for a key, and what is read from that.
fn round_trip(key: &str, value: &Value) -> (Value, Entry) {
    let write = Write {
        key: key.into(),
        value: Some(value.to_string().into()),
        if_revision: 0,
    };
    let Ok(Change::Create(Object { id, mut body })) = change(&write) else {
        panic!("{key} is not created")
    };
    body["metadata"]["resourceVersion"] = "7".into();
    body["metadata"]["namespace"] = json!(id.namespace);
    let read = entry(id.kind, body.clone()).unwrap();
    assert_eq!(read.key, key);
    assert_eq!(
        meaning(key, Some(&read.value)),
        meaning(key, write.value.as_deref())
    );
    (body, read)
}

#[test]
fn address_data_has_the_names_and_fields_that_calico_looks_for() {
    let block = json!({"cidr": "fd00::/122", "allocations": [null, 0], "attributes": null, "sequenceNumber": 1_767_323_045_678_901_234_u64, "affinity_claim_time": "then"});
    for (key, value, name, spec) in [
        (
            "assignment/ipv6/block/fd00::-122",
            block,
            "fd00---122",
            json!({
                "cidr": "fd00::/122", "allocations": [null, 0], "attributes": [], "unallocated": [], "strictAffinity": false,
                "sequenceNumber": 1_767_323_045_678_901_234_u64, "affinityClaimTime": "then", "deleted": false,
            }),
        ),
        (
            "virtual/load-balancer/ipv4/block/10.1.0.0-26",
            json!({"state": "confirmed", "deleted": false}),
            "load-balancer-10-1-0-0-26",
            json!({"node": "load-balancer", "type": "virtual", "cidr": "10.1.0.0/26", "state": "confirmed", "deleted": "false"}),
        ),
        (
            "handle/Net.ABC",
            json!({"block": {"10.1.0.0/26": 1}}),
            "net.abc",
            json!({"handleID": "Net.ABC", "block": {"10.1.0.0/26": 1}, "deleted": false}),
        ),
        (
            "config",
            json!({"strict_affinity": true, "auto_allocate_blocks": true, "maxBlocksPerHost": 4}),
            "default",
            json!({"strictAffinity": true, "autoAllocateBlocks": true, "maxBlocksPerHost": 4}),
        ),
    ] {
        let (object, _) = round_trip(&format!("/calico/ipam/v2/{key}"), &value);
        assert_eq!(
            (&object["metadata"]["name"], &object["spec"]),
            (&json!(name), &spec)
        );
    }
}

#[test]
fn a_claim_has_the_labels_by_which_its_node_finds_it() {
    let key = "/calico/ipam/v2/host/worker-1/ipv4/block/10.1.0.0-26";
    let labels = json!({
        "projectcalico.org/hostname-hash": "CPU5J3TPSNHFA66J45DG4Z5C3PSJAZ36LD46JZLYEGZSTAWBUCUA",
        "projectcalico.org/affinity-type": "host",
        "projectcalico.org/ip-version": "4",
    });
    assert_eq!(round_trip(key, &json!({})).0["metadata"]["labels"], labels);
}

#[test]
fn a_policy_keeps_its_stored_name_and_the_one_that_its_author_gave() {
    let annotations = json!({"projectcalico.org/metadata": r#"{"name":"web"}"#, "note": "kept"});
    let policy = json!({"metadata": {"labels": {"team": "shop"}, "annotations": annotations}, "spec": {"order": 1.5}});
    let (_, read) = round_trip(
        &resource_key("networkpolicies", Some("shop"), "default.web"),
        &policy,
    );
    let read: Value = serde_json::from_slice(&read.value).unwrap();
    for field in ["/metadata/labels", "/metadata/annotations", "/spec"] {
        assert_eq!(read.pointer(field), policy.pointer(field));
    }
}

#[test]
fn what_calico_has_moved_into_its_annotation_wins() {
    let inner = json!({"annotations": {"calico.charm/pool": "inner"}}).to_string();
    let annotations = json!({"projectcalico.org/metadata": inner, "calico.charm/pool": "outer"});
    let object =
        json!({"metadata": {"name": "a", "resourceVersion": "1", "annotations": annotations}});
    let read = entry(CustomKind::in_key("ippools").unwrap().kind, object).unwrap();
    let read: Value = serde_json::from_slice(&read.value).unwrap();
    assert_eq!(
        read["metadata"]["annotations"],
        json!({"calico.charm/pool": "inner"})
    );
}

#[test]
fn records_are_numbered_in_the_order_of_their_keys() {
    let paths = ["0", "1", "10", "100", "11", "2", "4294967295", "9"];
    assert!(paths.is_sorted());
    let orders = paths.map(|path| record::order(path).unwrap().parse::<i64>().unwrap());
    assert!(orders.is_sorted_by(|a, b| a < b), "{orders:?}");
}
