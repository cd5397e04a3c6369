//! The agent that runs as a service on this machine, if one does.

use std::path::PathBuf;

use super::World;
use crate::calico::rollout::Fetch;
use crate::calico::service::{self, AGENT_UNIT, FETCH_LOG, FETCH_UNIT, OLD_AGENT_UNIT_FILE, Spec};
use crate::calico::steps::Stage;
use crate::calico::{Release, cni, network::Family};
use crate::flavor::Flavor;
use crate::health::{Reason, Seen};
use crate::host::runtime::Runtime;
use crate::host::systemd::unit_path;
use crate::host::{Command, archive, paths};
use crate::kubernetes::views::Node;
use crate::reactive::Digest;

pub const CALICO_RESOURCE: &str = "calico";
pub const CNI_PLUGINS: [&str; 2] = ["calico", "calico-ipam"];

const KUBELET_UNIT_FILES: [&str; 3] = [
    "/etc/systemd/system/snap.kubelet.daemon.service",
    "/etc/systemd/system/kubelet.service",
    "/lib/systemd/system/kubelet.service",
];

#[derive(Clone, Debug)]
pub struct AgentService {
    /// Not an earlier charm's.
    pub is_ours: bool,
    pub image: Option<String>,
}

impl AgentService {
    pub fn release(&self) -> Option<Release> {
        Release::of_image(self.image.as_ref()?)
    }
}

impl World {
    /// `None` on a machine that has no kubelet, as control planes had none until 2022.
    pub fn local_node(&self) -> Seen<Option<&Node>> {
        match self.kubernetes_node() {
            Err(missing)
                if missing.reason == Reason::NoKubernetesNode
                    && self.first_file(&KUBELET_UNIT_FILES)?.is_none() =>
            {
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    /// What the rollout calls this machine.
    pub fn seat_name(&self) -> Seen<String> {
        self.local_node()?
            .map_or_else(|| self.calico_node_name(), |node| Ok(node.name().into()))
    }

    pub fn needs_service(&self, stage: &Stage) -> Seen<bool> {
        Ok(!self.uses_daemon_set(stage.release) || self.local_node()?.is_none())
    }

    fn first_file(&self, paths: &[&str]) -> Seen<Option<String>> {
        let existing = |path: &&str| {
            self.has_file(path)
                .map(|has| has.then(|| (*path).to_owned()))
                .transpose()
        };
        paths.iter().find_map(existing).transpose()
    }

    pub fn runtime(&self) -> Seen<Option<Runtime>> {
        // Docker brings containerd along, so where it is in use it is the runtime.
        let in_use = [
            "/etc/systemd/system/multi-user.target.wants/docker.service",
            "/var/run/docker.sock",
        ];
        if self.first_file(&in_use)?.is_some()
            && let Some(docker) = self.first_file(&["/usr/bin/docker"])?
        {
            return Ok(Some(Runtime::Docker(docker)));
        }
        Ok(self
            .first_file(&["/usr/bin/ctr", "/usr/local/bin/ctr"])?
            .map(Runtime::Containerd))
    }

    pub fn required_runtime(&self) -> Seen<Runtime> {
        self.runtime()?.ok_or_else(|| Reason::NoRuntime.into())
    }

    fn finds(&self, command: &Command) -> Seen<bool> {
        let found = self
            .host()
            .run(command)
            .map_err(|failure| Reason::NoRuntime.with(failure))?;
        Ok(!found.trim().is_empty())
    }

    pub fn has_agent_container(&self) -> Seen<bool> {
        self.runtime()?
            .map_or(Ok(false), |runtime| self.finds(&runtime.find_container()))
    }

    pub fn has_image(&self, image: &str) -> Seen<bool> {
        self.finds(&self.required_runtime()?.find_image(image))
    }

    pub fn agent_service(&self) -> Seen<Option<AgentService>> {
        let (ours, old) = (
            self.read_text(unit_path(AGENT_UNIT))?,
            self.read_text(OLD_AGENT_UNIT_FILE)?,
        );
        let is_ours = ours.is_some();
        Ok(ours.or(old).map(|unit| AgentService {
            is_ours,
            image: service::image_in(&unit).map(Into::into),
        }))
    }

    pub fn old_agent(&self) -> Seen<Option<AgentService>> {
        Ok(self.agent_service()?.filter(|agent| !agent.is_ours))
    }

    fn unit_property(&self, unit: &str, name: &str) -> Option<String> {
        let shown = self
            .host()
            .run(&Command::new(
                "systemctl",
                ["show", "--property", name, unit],
            ))
            .ok()?;
        Some(shown.trim().split_once('=')?.1.into())
    }

    /// Running, or about to be started again by systemd.
    pub fn is_unit_started(&self, unit: &str) -> bool {
        self.unit_property(unit, "ActiveState")
            .is_some_and(|state| !["inactive", "failed"].contains(&state.as_str()))
    }

    pub fn is_unit_running(&self, unit: &str) -> bool {
        self.unit_property(unit, "ActiveState").as_deref() == Some("active")
    }

    /// The agent's own answer, since systemd knows only that the runtime's client is running.
    pub fn probe_service(&self, agent: &AgentService) -> Seen<()> {
        let probe = || {
            let not_ready = |why: &dyn std::fmt::Display| {
                Reason::AgentNotReady.with(format!("{AGENT_UNIT}: {why}"))
            };
            if agent.release().is_some_and(|release| release.major < 3) {
                return Err(not_ready(&"it still runs Calico 2"));
            }
            let has_ipv4 = self.config().map_or(true, |config| {
                config.network.families().contains(&Family::V4)
            });
            // An earlier charm's agent has Felix's health port off.
            let felix = agent.is_ours.then_some("-felix-ready");
            let own = match self.flavor() {
                Flavor::Calico if has_ipv4 => Some("-bird-ready"),
                Flavor::Calico => Some("-bird6-ready"),
                // With no BIRD to ask either, it can only be seen to run.
                Flavor::Canal => felix.is_none().then_some("-v"),
            };
            let words = Vec::from_iter(["/bin/calico-node"].into_iter().chain(own).chain(felix));
            let id = format!("probe-{}", self.host().now().as_millisecond());
            self.host()
                .run(&self.required_runtime()?.exec(&id, &words))
                .map(drop)
                .map_err(|failure| not_ready(&failure.cause))
        };
        self.facts.service_probe.get(probe).copied()
    }

    pub fn service_spec(&self, stage: &Stage) -> Seen<Spec> {
        let (config, access) = (self.config()?, self.etcd_access()?);
        Ok(Spec {
            flavor: self.flavor(),
            release: stage.release,
            image: stage.images.node.clone(),
            endpoints: access.connection_string(),
            credentials: service::credentials_digest(access),
            routed: self.routed_families()?,
            mtu: config.network.pod_mtu,
            advertises_services: [
                &config.bgp.cluster_ips,
                &config.bgp.external_ips,
                &config.bgp.load_balancer_ips,
            ]
            .iter()
            .any(|it| !it.is_empty()),
            ignore_loose_rpf: config.ignore_loose_rpf && service::minds_loose_rpf(stage.release),
        })
    }

    pub fn loose_rpf_obstacle(&self, release: Release) -> Seen<Option<String>> {
        let is_fatal = service::minds_loose_rpf(release)
            && self
                .read_text("/proc/sys/net/ipv4/conf/all/rp_filter")?
                .is_some_and(|value| value.trim() == "2")
            && !self.config()?.ignore_loose_rpf;
        let cure = "set ignore-loose-rpf=true, or net.ipv4.conf.all.rp_filter=1";
        Ok(is_fatal.then(|| format!("{release} stops where rp_filter is 2; {cure}")))
    }

    /// Whether the service could start here at this stage. Until then no agent is stopped.
    pub fn service_preparation(&self, stage: &Stage) -> Seen<Fetch> {
        if let Some(obstacle) = self.loose_rpf_obstacle(stage.release)? {
            return Ok(Fetch::Failed(obstacle));
        }
        if self.local_node()?.is_some() && !self.can_have_cni_plugins()? {
            return Ok(Fetch::Failed(format!(
                "attach a calico resource with the CNI plugins of {}",
                stage.release
            )));
        }
        if self.has_image(&stage.images.node)? {
            return Ok(Fetch::Done);
        }
        if self
            .unit_property(FETCH_UNIT, "ExecMainStatus")
            .is_none_or(|status| status == "0")
        {
            return Ok(Fetch::Pending);
        }
        let last_words = Command::new(
            "journalctl",
            ["--identifier", FETCH_LOG, "--lines=1", "--output=cat"],
        );
        let mut said = self.host().run(&last_words).unwrap_or_default();
        for (_, proxy) in &self.context.proxy {
            said = said.replace(proxy.expose(), "the proxy");
        }
        Ok(Fetch::Failed(format!(
            "{}: {}",
            stage.images.node,
            said.trim()
        )))
    }

    /// Those of an earlier Calico 3 go on working. Calico 2's do not.
    fn can_have_cni_plugins(&self) -> Seen<bool> {
        let on_calico_2 = self
            .old_agent()?
            .and_then(|agent| agent.release())
            .is_some_and(|release| release.major < 3);
        if !on_calico_2 && self.has_cni_plugins()? {
            return Ok(true);
        }
        let Some(path) = self.resource_with_cni_plugins()? else {
            return Ok(false);
        };
        // The resource that Calico 2 was deployed with survives a refresh.
        let attached = archive::program(
            &self.read_file(path)?.unwrap_or_default(),
            CNI_PLUGINS[0],
            self.host().architecture(),
        );
        Ok(
            attached.ok()
                != self.read_file(format!("{}/{}", paths::CNI_BIN_DIR, CNI_PLUGINS[0]))?,
        )
    }

    /// `None` also for a resource that holds only calicoctl. Looking takes unpacking, so it is done once.
    pub fn resource_with_cni_plugins(&self) -> Seen<Option<PathBuf>> {
        const MEMO: &str = "cni-plugins";
        let Some((path, stat)) = self.resource(CALICO_RESOURCE)? else {
            return Ok(None);
        };
        let remembered: Option<(Digest, bool)> = self.store.borrow().memo(MEMO);
        if let Some((_, holds)) = remembered.filter(|(of, _)| *of == Digest::of(&stat)) {
            return Ok(holds.then_some(path));
        }
        let bytes = self.read_file(&path)?.unwrap_or_default();
        let holds = CNI_PLUGINS
            .iter()
            .all(|name| archive::program(&bytes, name, self.host().architecture()).is_ok());
        self.store
            .borrow_mut()
            .set_memo(MEMO, &(Digest::of(&stat), holds));
        Ok(holds.then_some(path))
    }

    /// One that the installer in the agent's pod has written, and that has gone since.
    pub fn lost_cni_file(&self) -> Seen<Option<String>> {
        if self.agent_service()?.is_some() || !crate::health::agent_is_ready(self) {
            return Ok(None);
        }
        let plugins = CNI_PLUGINS.map(|name| format!("{}/{name}", paths::CNI_BIN_DIR));
        for path in
            plugins
                .into_iter()
                .chain([format!("{}/{}", paths::CNI_CONFIG_DIR, cni::CONF_FILE)])
        {
            if !self.has_file(&path)? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    pub fn has_cni_plugins(&self) -> Seen<bool> {
        let installed =
            CNI_PLUGINS.map(|name| self.has_file(format!("{}/{name}", paths::CNI_BIN_DIR)));
        installed
            .into_iter()
            .try_fold(true, |all, has| Ok(all && has?))
    }
}
