//! The Kubernetes objects that the charm applies.

use calico_charm::calico::Release;
use calico_charm::calico::cni::Origin;
use calico_charm::calico::manifests::{Manifests, settings};
use calico_charm::calico::network::Family;
use calico_charm::calico::stage::{AgentForm, Images};
use calico_charm::datastore::{Access, DatastoreType};
use calico_charm::features::agent::daemon_set::{self, Extras};
use calico_charm::features::controller;
use calico_charm::flavor::{Flavor, Networking};
use calico_charm::kubernetes::Object;
use serde_json::Value;

fn access(key: &str) -> Access {
    Access::new("https://10.0.0.1:2379", "CA", "CERT", key).unwrap()
}

fn manifests(etcd: &Access, release: Release) -> Manifests<'_> {
    let image = |name| format!("registry.example/calico/{name}:{release}");
    Manifests {
        networking: Networking::Calico,
        agent_form: AgentForm::of(Flavor::Calico, release),
        application: "calico",
        release,
        images: Images {
            node: image("node"),
            cni: image("cni"),
            controller: image("kube-controllers"),
        },
        datastore: DatastoreType::Etcd,
        etcd: Some(etcd),
        needs_crds: false,
        has_kubernetes_names: false,
        assigned: [Family::V4].into(),
        routed: [Family::V4].into(),
        origin: Origin::OpsOrLater,
        has_reactive_agents: false,
        may_go_back: false,
        pod_mtu: None,
    }
}

fn everything(manifests: &Manifests<'_>, bpf: bool) -> Vec<Value> {
    let objects = [
        settings::objects(manifests),
        daemon_set::objects(manifests, Extras { bpf, typha: false }),
        controller::manifests::objects(manifests),
        Vec::from_iter(controller::manifests::disruption_budget(manifests, 34)),
    ]
    .concat();
    objects.into_iter().map(|object| object.body).collect()
}

/// Which of the agent and the controller a change restarts.
fn restarts(before: &Manifests<'_>, after: &Manifests<'_>) -> [bool; 2] {
    let template =
        |mut objects: Vec<Object>| objects.pop().unwrap().body["spec"]["template"].take();
    let agent: fn(&Manifests<'_>) -> Vec<Object> =
        |manifests| daemon_set::objects(manifests, Extras::default());
    [agent, controller::manifests::objects]
        .map(|part| template(part(before)) != template(part(after)))
}

/// Any change here restarts pods on every cluster at its next refresh.
#[test]
fn the_default_objects_are_as_recorded() {
    let objects = everything(&manifests(&access("KEY"), Release::DEFAULT), false);
    insta::assert_snapshot!(serde_yaml::to_string(&objects).unwrap());
}

#[test]
fn a_change_restarts_only_what_consumes_it() {
    let (old, new) = (access("KEY"), access("NEW KEY"));
    let base = || manifests(&old, Release::DEFAULT);
    assert_eq!(
        restarts(
            &base(),
            &Manifests {
                etcd: Some(&new),
                ..base()
            }
        ),
        [true, true]
    );
    assert_eq!(
        restarts(
            &base(),
            &Manifests {
                pod_mtu: Some(1450),
                ..base()
            }
        ),
        [true, false]
    );
    assert_eq!(
        restarts(
            &base(),
            &Manifests {
                application: "other",
                ..base()
            }
        ),
        [false, false]
    );
}

#[test]
fn each_release_gets_what_it_needs_and_earlier_ones_do_not() {
    let etcd = access("KEY");
    let text = |release| Value::from(everything(&manifests(&etcd, release), false)).to_string();
    let firsts = [
        ("runAsNonRoot", Release::v3(29, 0)),
        ("calico-tier-getter", Release::v3(29, 4)),
        ("loadbalancer", Release::v3(30, 0)),
        ("stagednetworkpolicies", Release::v3(32, 0)),
    ];
    for (needle, first) in firsts {
        assert_eq!(
            Release::supported().find(|release| text(*release).contains(needle)),
            Some(first)
        );
    }
}

#[test]
fn the_bpf_filesystem_is_mounted_only_for_the_dataplane_that_uses_it() {
    let etcd = access("KEY");
    let mounts_it = |bpf| {
        let objects = everything(&manifests(&etcd, Release::DEFAULT), bpf);
        Value::from(objects).to_string().contains("/sys/fs")
    };
    assert_eq!([false, true].map(mounts_it), [false, true]);
}
