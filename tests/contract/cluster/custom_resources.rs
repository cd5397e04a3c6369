//! What the Kubernetes datastore needs of the API server, with the CRDs that the charm generates.

use calico_charm::calico::Release;
use calico_charm::calico::crd::{CustomKind, definition};
use calico_charm::kubernetes::{Change, Kind, ObjectId, Query};
use calico_charm::remote::Fault;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use crate::cluster::{Cluster, name_of, object};

fn install(cluster: &dyn Cluster, plural: &str) -> Kind {
    let custom = CustomKind::in_key(plural).unwrap();
    let metadata = ObjectMeta {
        name: Some(custom.full_name()),
        ..ObjectMeta::default()
    };
    let crd = definition::object(custom, metadata, Release::DEFAULT, 34);
    assert_eq!(cluster.api().change(&Change::Apply(crd)), Ok(true));
    let list = || cluster.api().list(&Query::all(custom.kind), None);
    cluster.wait_until("it is served", &|| matches!(list(), Ok(Some(_))));
    custom.kind
}

fn create(cluster: &dyn Cluster, id: &ObjectId, spec: Value) -> Result<bool, Fault> {
    cluster
        .api()
        .change(&Change::Create(object(id, json!({"spec": spec}))))
}

fn version(cluster: &dyn Cluster, id: &ObjectId) -> i64 {
    let object = cluster.object(id);
    object["metadata"]["resourceVersion"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap()
}

fn replace(cluster: &dyn Cluster, id: &ObjectId, at: i64, field: (&'static str, Value)) -> bool {
    let change = Change::Replace(id.clone(), at, vec![field]);
    cluster.api().change(&change).unwrap()
}

pub fn a_kind_with_no_crd_has_no_list_and_takes_no_object(cluster: &dyn Cluster) {
    let kind = CustomKind::in_key("bgpfilters").unwrap().kind;
    assert_eq!(cluster.api().list(&Query::all(kind), None), Ok(None));
    let made = create(cluster, &kind.named("early"), json!({}));
    assert!(matches!(made, Err(Fault::Rejected(_))), "{made:?}");
    assert_eq!(
        cluster
            .list(&Query::all(install(cluster, "bgpfilters")))
            .len(),
        0
    );
}

pub fn a_write_needs_the_version_that_was_read(cluster: &dyn Cluster) {
    let id = &install(cluster, "bgppeers").named("swapped");
    let spec = json!({"node": "a", "unknown": {"number": u64::MAX >> 1}});
    assert_eq!(create(cluster, id, spec.clone()), Ok(true));
    assert_eq!(create(cluster, id, json!({})), Ok(false));
    assert_eq!(cluster.object(id)["spec"], spec);

    let first = version(cluster, id);
    assert!(replace(
        cluster,
        id,
        first,
        ("/spec", json!({"asNumber": 1}))
    ));
    assert!(!replace(
        cluster,
        id,
        first,
        ("/spec", json!({"asNumber": 2}))
    ));
    assert_eq!(cluster.object(id)["spec"], json!({"asNumber": 1}));

    let delete = |at| cluster.api().change(&Change::DeleteAt(id.clone(), at));
    assert_eq!(delete(first), Ok(false));
    assert_eq!(delete(version(cluster, id)), Ok(true));
    assert!(!replace(cluster, id, first, ("/spec", json!({}))));
    assert!(cluster.object(id).is_null());
}

/// The charm tells a later lock from its own by the generation.
pub fn only_a_change_of_spec_counts_as_a_generation(cluster: &dyn Cluster) {
    let id = &install(cluster, "clusterinformations").named("counted");
    assert_eq!(
        create(cluster, id, json!({"datastoreReady": false})),
        Ok(true)
    );
    let generations = [
        ("/metadata/labels", json!({"a": "b"})),
        ("/spec", json!({"datastoreReady": true})),
        ("/spec", json!({"datastoreReady": true})),
        ("/spec", json!({"datastoreReady": false})),
    ]
    .map(|field| {
        assert!(replace(cluster, id, version(cluster, id), field));
        cluster.object(id)["metadata"]["generation"]
            .as_i64()
            .unwrap()
    });
    assert_eq!(generations, [1, 2, 2, 3]);
}

pub fn a_number_in_a_label_can_be_compared(cluster: &dyn Cluster) {
    let kind = Kind::of::<ConfigMap>();
    for (name, order) in [("x", "9"), ("y", "010"), ("z", "100000000001")] {
        cluster.apply(
            &kind.named(name),
            json!({"metadata": {"labels": {"order": order}}}),
        );
    }
    let names = |selector| String::from_iter(cluster.labelled(kind, selector).iter().map(name_of));
    assert_eq!(
        ["order>9", "order<10", "order>9,order<11"].map(names),
        ["yz", "x", "y"]
    );
}
