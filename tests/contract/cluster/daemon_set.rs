//! What a rollout relies on in a DaemonSet and its pods.

use calico_charm::kubernetes::{Kind, ObjectId};
use calico_charm::remote::Fault;
use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet};
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::{Value, json};

use crate::cluster::{Cluster, IDLE_IMAGE, MISSING_IMAGE, applying, name_of};

const HASH: &str = "controller-revision-hash";

/// Its pods run on the nodes that have a label of its name.
fn daemon_set(name: &str, image: &str, variable: &str) -> (ObjectId, Value) {
    let pod = json!({
        "nodeSelector": {name: "yes"},
        "hostNetwork": true,
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 0,
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": "main", "image": image, "env": [{"name": variable, "value": "1"}]}],
    });
    let spec = json!({
        "selector": {"matchLabels": {"app": name}},
        "updateStrategy": {"type": "OnDelete"},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
    });
    (Kind::of::<DaemonSet>().named(name), json!({"spec": spec}))
}

/// Returns once the controller has seen the change.
fn deploy(cluster: &dyn Cluster, name: &str, image: &str, variable: &str) -> ObjectId {
    let (id, body) = daemon_set(name, image, variable);
    cluster.apply(&id, body);
    cluster.wait_until("the DaemonSet is observed", &|| {
        let live = cluster.object(&id);
        live["status"]["observedGeneration"] == live["metadata"]["generation"]
    });
    id
}

fn label_node(cluster: &dyn Cluster, label: &str, value: Option<&str>) {
    let node = Kind::of::<Node>().named(&cluster.node());
    assert!(cluster.patch(&node, json!({"metadata": {"labels": {label: value}}})));
}

/// Null unless the DaemonSet has exactly one pod.
fn pod_of(cluster: &dyn Cluster, name: &str) -> Value {
    let pods = cluster.labelled(Kind::of::<Pod>(), &format!("app={name}"));
    <[Value; 1]>::try_from(pods).map_or(Value::Null, |[pod]| pod)
}

fn wait_for_pod(
    cluster: &dyn Cluster,
    name: &str,
    what: &str,
    is_so: impl Fn(&Value) -> bool,
) -> Value {
    cluster.wait_until(what, &|| {
        let pod = pod_of(cluster, name);
        !pod.is_null() && is_so(&pod)
    });
    pod_of(cluster, name)
}

fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

pub fn variables_merge_by_name_and_tolerations_do_not(cluster: &dyn Cluster) {
    let id = &deploy(cluster, "merged", IDLE_IMAGE, "OLD");
    cluster.edit(id, &|live| {
        let pod = &mut live["spec"]["template"]["spec"];
        let push = |list: &mut Value, item| list.as_array_mut().unwrap().push(item);
        push(&mut pod["containers"][0]["env"], json!({"name": "THEIRS"}));
        push(&mut pod["tolerations"], json!({"key": "gpu"}));
    });
    deploy(cluster, "merged", IDLE_IMAGE, "NEW");
    let pod = &cluster.object(id)["spec"]["template"]["spec"];
    let variables = pod["containers"][0]["env"].as_array().unwrap().iter();
    let mut names = Vec::from_iter(variables.map(|variable| variable["name"].as_str().unwrap()));
    names.sort();
    assert_eq!(names, ["NEW", "THEIRS"]);
    assert_eq!(pod["tolerations"], json!([{"operator": "Exists"}]));
}

/// So a template that is applied again has its hash again.
pub fn a_new_variable_takes_the_place_that_it_is_given(cluster: &dyn Cluster) {
    const VARIABLES: &str = "/spec/template/spec/containers/0/env";
    let (id, mut body) = daemon_set("ordered", IDLE_IMAGE, "A");
    for names in [["A", "B", "C"], ["X", "B", "Y"], ["A", "B", "C"]] {
        let variables = json!(names.map(|name| json!({"name": name, "value": "1"})));
        *body.pointer_mut(VARIABLES).unwrap() = variables.clone();
        cluster.apply(&id, body.clone());
        assert_eq!(cluster.object(&id).pointer(VARIABLES), Some(&variables));
    }
}

pub fn its_selector_cannot_change(cluster: &dyn Cluster) {
    let id = deploy(cluster, "fixed", IDLE_IMAGE, "A");
    let (_, other) = daemon_set("other", IDLE_IMAGE, "A");
    let answer = cluster.api().change(&applying(&id, other));
    assert!(
        matches!(&answer, Err(Fault::Rejected(why)) if why.contains("field is immutable")),
        "{answer:?}"
    );
}

/// The charm tells an outdated agent by the hash of the newest ControllerRevision.
pub fn on_delete_replaces_only_a_pod_that_is_deleted(cluster: &dyn Cluster) {
    const NAME: &str = "rolled";
    let hash = |object: &Value| object["metadata"]["labels"][HASH].clone();
    let newest = || {
        let all = cluster.labelled(Kind::of::<ControllerRevision>(), "app=rolled");
        hash(all.iter().max_by_key(|it| it["revision"].as_i64()).unwrap())
    };
    label_node(cluster, NAME, Some("yes"));
    let id = &deploy(cluster, NAME, IDLE_IMAGE, "A");
    let first = wait_for_pod(cluster, NAME, "there is a pod", |_| true);
    assert!(hash(&first).is_string() && hash(&first) == newest());

    deploy(cluster, NAME, IDLE_IMAGE, "B");
    assert_eq!(cluster.object(id)["metadata"]["generation"], 2);
    assert_ne!(newest(), hash(&first));
    let kept = pod_of(cluster, NAME);
    assert!(name_of(&kept) == name_of(&first) && kept["metadata"]["deletionTimestamp"].is_null());

    cluster.delete(&Kind::of::<Pod>().named(name_of(&first)));
    let is_new = |pod: &Value| name_of(pod) != name_of(&first);
    assert_eq!(
        hash(&wait_for_pod(cluster, NAME, "the pod is replaced", is_new)),
        newest()
    );

    deploy(cluster, NAME, IDLE_IMAGE, "A");
    assert_eq!(
        newest(),
        hash(&first),
        "a template that comes back keeps its hash"
    );
}

pub fn a_pod_follows_its_nodes_label_and_goes_with_its_owner(cluster: &dyn Cluster) {
    const NAME: &str = "placed";
    let id = &deploy(cluster, NAME, IDLE_IMAGE, "A");
    assert_eq!(cluster.object(id)["status"]["desiredNumberScheduled"], 0);
    let has_no_pod = || cluster.labelled(Kind::of::<Pod>(), "app=placed").is_empty();
    let place = || {
        label_node(cluster, NAME, Some("yes"));
        let is_placed = |pod: &Value| pod["spec"]["nodeName"] == cluster.node();
        wait_for_pod(cluster, NAME, "a pod is on the node", is_placed);
    };
    place();
    label_node(cluster, NAME, None);
    cluster.wait_until("the pod goes with the label", &has_no_pod);
    place();
    cluster.delete(id);
    cluster.wait_until("the pod goes with its owner", &has_no_pod);
}

/// The charm takes an `imageID` as proof that a node has an image.
pub fn an_image_that_cannot_be_pulled_has_no_id(cluster: &dyn Cluster) {
    for (name, image) in [("present", IDLE_IMAGE), ("missing", MISSING_IMAGE)] {
        label_node(cluster, name, Some("yes"));
        deploy(cluster, name, image, "A");
    }
    let has_id = |pod: &Value| {
        container(pod)["imageID"]
            .as_str()
            .is_some_and(|id| !id.is_empty())
    };
    wait_for_pod(cluster, "present", "the image has an id", has_id);
    // The kubelet alternates between these two reasons.
    let pod = wait_for_pod(cluster, "missing", "the pull has failed", |pod| {
        let reason = &container(pod)["state"]["waiting"]["reason"];
        reason == "ErrImagePull" || reason == "ImagePullBackOff"
    });
    assert!(!has_id(&pod));
}
