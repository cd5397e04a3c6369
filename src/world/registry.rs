//! Where images come from while `image-registry` is unset.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};

use super::World;
use crate::calico::manifests::{AGENT, CONTROLLER};
use crate::config::{Config, ImageSources, Registry};
use crate::health::Seen;
use crate::kubernetes::Kind;

impl World {
    pub fn image_sources(&self, config: &Config) -> Seen<ImageSources> {
        let registry = match config.images.registry.clone() {
            Some(chosen) => chosen,
            None => self.default_registry()?,
        };
        Ok(config.images.sources(registry))
    }

    /// Goes by this unit's principal alone when the cluster cannot be asked.
    pub fn likely_image_sources(&self, config: &Config) -> ImageSources {
        self.image_sources(config).unwrap_or_else(|_| {
            let registry = self.announced_registry().unwrap_or_default();
            config.images.sources(registry)
        })
    }

    /// A running cluster never moves by itself: it may not be able to reach another registry.
    fn default_registry(&self) -> Seen<Registry> {
        if let Some(registry) = self.finished_registry()? {
            return Ok(registry);
        }
        if let Some(registry) = self.live_registry()? {
            return Ok(registry);
        }
        // Only control planes are told the services' range, and workers only repeat their registry.
        let mut reports = self.reports()?;
        reports.retain(|report| report.unit != *self.unit());
        let others = reports.into_iter();
        let announced = others
            .map(|report| (report.service_ranges, report.image_registry))
            .chain([(self.service_ranges(), self.announced_registry())])
            .filter_map(|(ranges, registry)| Some((ranges.is_empty(), registry?)));
        Ok(announced.min().map(|it| it.1).unwrap_or_default())
    }

    /// That of the last stage which reached every node.
    pub(super) fn finished_registry(&self) -> Seen<Option<Registry>> {
        let finished = self.rollout_record()?.contents.and_then(|it| it.finished);
        Ok(finished.and_then(|stage| {
            let images = [stage.images.cni, stage.images.node, stage.images.controller];
            images.iter().find_map(|image| Registry::of_image(image))
        }))
    }

    /// That of the workloads, once an agent has started from them. They may be an earlier charm's.
    fn live_registry(&self) -> Seen<Option<Registry>> {
        if self.last_started_release()?.is_none() && !self.has_calico_2()? {
            return Ok(None);
        }
        let mut images = Vec::new();
        for workload in [
            Kind::of::<DaemonSet>().named(AGENT),
            Kind::of::<Deployment>().named(CONTROLLER),
        ] {
            images.extend(self.image_of(&workload)?);
        }
        images.extend(self.agent_service()?.and_then(|agent| agent.image));
        Ok(images.iter().find_map(|image| Registry::of_image(image)))
    }

    /// What this unit's principal says that the cluster's own images come from.
    pub fn announced_registry(&self) -> Option<Registry> {
        let relations = self.cni_relations().ok()?.iter();
        let mut told = relations.filter_map(|relation| relation.theirs.get("image-registry"));
        told.find_map(|text| text.trim().parse().ok())
    }
}
