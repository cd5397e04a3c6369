//! The charms' file resources, and the images that go with a release.

use std::path::PathBuf;

use anyhow::Result;

use super::{Charm, Entry, Lab};

/// The Flannel that the canal charm is published with.
pub const FLANNEL_RELEASE: &str = "v0.22.1";

/// Files by the name of their resource, as `juju refresh --resource` takes them.
pub type Resources = Vec<(String, PathBuf)>;

impl Lab {
    pub fn calico_resource(&self, release: &str) -> Result<Resources> {
        self.resource("calico", release, &self.calico().calico_resource(release)?)
    }

    pub fn flannel_resource(&self, release: &str) -> Result<Resources> {
        let entries = self.calico().flannel_resource(release)?;
        self.resource("flannel", release, &entries)
    }

    pub fn upgrade_resource(&self) -> Result<Resources> {
        self.resource("calico-upgrade", "any", &self.calico().upgrade_resource()?)
    }

    /// Runs no hook.
    pub fn attach(&self, resources: &Resources) -> Result<()> {
        resources.iter().try_for_each(|(name, file)| {
            self.juju().attach_resource(self.application(), name, file)
        })
    }

    /// Loads the images that the lab's charm needs for a release, as if they could be pulled.
    pub fn load_release(&self, registry: &str, release: &str) -> Result<()> {
        if self.charm == Charm::Calico {
            return self.load_calico(registry, release);
        }
        self.load_calico_for_services(registry, release)
    }

    /// The same, for a release whose agent is a service.
    pub fn load_calico_for_services(&self, registry: &str, release: &str) -> Result<()> {
        let name = |repository| format!("{registry}/{repository}:{release}");
        let agent = self.calico().node_image(release)?;
        self.load_host_image(&name(agent.repository), &agent)?;
        let controllers = self.calico().controllers_image(release)?;
        self.load_image(&name(controllers.repository), &controllers)
    }

    /// Under the name for each architecture, since the charm asks for its machine's.
    fn resource(&self, name: &str, release: &str, entries: &[Entry]) -> Result<Resources> {
        let file = self.tarball(&format!("{name}-{release}.tar.gz"), entries)?;
        let names = [name.to_owned(), format!("{name}-arm64")];
        Ok(names.map(|name| (name, file.clone())).into())
    }
}
