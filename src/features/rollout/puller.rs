//! A DaemonSet that gets images onto the nodes and runs nothing, and how far it has come.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{
    DaemonSet, DaemonSetSpec, DaemonSetUpdateStrategy, RollingUpdateDaemonSet,
};
use k8s_openapi::api::core::v1::{LocalObjectReference, PodSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::calico::manifests::{Manifests, PULLER, pod};
use crate::calico::stage::Stage;
use crate::cluster::pods::admission;
use crate::cluster::records::Fetch;
use crate::cluster::{self, Machine};
use crate::condition::Seen;
use crate::kubernetes::views::Pod;
use crate::kubernetes::{Kind, Object};
use crate::reactive::Digest;
use crate::world::World;

/// How machines stand with the images of one stage.
pub struct Pulls<'a> {
    stage: Digest,
    /// The images that a kubelet must have.
    images: Vec<&'a str>,
    /// The images of the stage's puller, in the order of its containers.
    pulled: Vec<&'a str>,
    /// Why the puller has no pod.
    refusal: Option<String>,
    all_are_services: bool,
    /// The puller's pods, by node.
    pods: BTreeMap<String, Pod>,
}

impl<'a> Pulls<'a> {
    pub fn read(world: &World, stage: &'a Stage, images: Vec<&'a str>) -> Seen<Self> {
        let mut pods: Vec<Pod> = world.list(&cluster::pods_of(PULLER))?;
        pods.retain(|pod| !pod.is_being_deleted());
        let id = Kind::of::<DaemonSet>().named(PULLER);
        let is_stalled = pods.is_empty() && world.object(&id)?.is_some();
        Ok(Self {
            pulled: stage.pod_images(world.flavor()),
            refusal: if is_stalled {
                admission(world, &id)?
            } else {
                None
            },
            stage: Digest::of(stage),
            images,
            all_are_services: !cluster::uses_daemon_set(world, stage.release),
            pods: BTreeMap::from_iter(pods.into_iter().map(|pod| (pod.node().into(), pod))),
        })
    }

    /// The worst of what the kubelet says and, for a service, what the unit has reported.
    pub fn on(&self, machine: &Machine<'_>) -> Fetch {
        let by_kubelet = self.images.iter().filter(|_| machine.has_kubelet());
        let mut fetches = Vec::from_iter(by_kubelet.map(|image| self.pulled(machine, image)));
        if !machine.has_kubelet() || self.all_are_services {
            let reported = machine.report.and_then(|unit| unit.prepared.clone());
            let of_this_stage = reported.filter(|(stage, _)| *stage == self.stage);
            fetches.push(of_this_stage.map_or(Fetch::Pending, |(_, fetch)| fetch));
        }
        let worst = fetches.into_iter().min_by_key(|fetch| match fetch {
            Fetch::Failed(_) => 0,
            Fetch::Pending => 1,
            Fetch::Done => 2,
        });
        worst.unwrap_or(Fetch::Done)
    }

    fn pulled(&self, machine: &Machine<'_>, image: &str) -> Fetch {
        // A webhook may have rewritten a pod's images, so the puller's are known by their places.
        let is_for_stage = |pod: &&Pod| pod::is_made_for(pod, &Digest::of(&self.pulled));
        let place = self.pulled.iter().position(|each| *each == image);
        let puller = self.pods.get(machine.name).filter(is_for_stage).zip(place);
        match puller.and_then(|(pod, place)| pod.waiting(&container_name(place))) {
            _ if machine.agent_pod.is_some_and(|pod| pod.has_pulled(image)) => Fetch::Done,
            Some((pod::PULLED, _)) => Fetch::Done,
            Some((reason, why)) if reason.contains("Image") => {
                Fetch::Failed(format!("{image}: {why}"))
            }
            _ => match &self.refusal {
                Some(why) => Fetch::Failed(format!("the pod that pulls images is refused: {why}")),
                None => Fetch::Pending,
            },
        }
    }
}

fn container_name(place: usize) -> String {
    format!("image-{place}")
}

/// A pod gets its account's `secrets` only as it is made. In the template, a change remakes it.
pub fn daemon_set(
    manifests: &Manifests<'_>,
    account: &str,
    secrets: Option<Vec<LocalObjectReference>>,
    images: &[&str],
) -> Object {
    let container =
        |(index, image): (usize, &&str)| pod::only_pulled(&container_name(index), image);
    let spec = PodSpec {
        service_account_name: Some(account.into()),
        containers: images.iter().enumerate().map(container).collect(),
        image_pull_secrets: secrets.filter(|secrets| !secrets.is_empty()),
        automount_service_account_token: Some(false),
        priority_class_name: Some("system-node-critical".into()),
        termination_grace_period_seconds: Some(0),
        tolerations: Some(pod::on_every_node()),
        ..PodSpec::default()
    };
    let template = pod::template(manifests, PULLER, &Digest::of(images), spec);
    let all_at_once = RollingUpdateDaemonSet {
        max_unavailable: Some(IntOrString::String("100%".into())),
        max_surge: None,
    };
    Object::new(DaemonSet {
        metadata: manifests.metadata(PULLER),
        spec: Some(DaemonSetSpec {
            selector: pod::selector(PULLER),
            template,
            update_strategy: Some(DaemonSetUpdateStrategy {
                type_: Some("RollingUpdate".into()),
                rolling_update: Some(all_at_once),
            }),
            ..DaemonSetSpec::default()
        }),
        status: None,
    })
}
