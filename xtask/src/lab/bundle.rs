//! The charm in its model. Its neighbours do nothing but publish their data.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use juju_standin::Endpoint;

use super::network::{SERVICE_CIDR, etcd_addresses};
use super::{Charm, Credentials, FLANNEL_RELEASE, IMAGE_REGISTRY, Lab, Role, pki};

/// [`Lab::application`] in a lab of the calico charm.
pub const APPLICATION: &str = "calico";
/// The etcd application that every lab has.
pub const ETCD_APPLICATION: &str = "etcd";

impl Lab {
    /// Packs the charm, once per process, and deploys it as [`Lab::deploy_archive`] does.
    pub fn deploy(&self) -> Result<()> {
        self.deploy_archive(self.charm.archive()?)
    }

    /// Deploys a charm, with the resources that it needs, and relates it to etcd and both principals.
    ///
    /// No hook has run on return, so the caller can still choose the leader and set options.
    pub fn deploy_archive(&self, archive: &Path) -> Result<()> {
        self.deploy_alone(archive)?;
        self.relate_etcd(ETCD_APPLICATION)
    }

    /// As [`Lab::deploy`], with no relation to etcd.
    pub fn deploy_without_etcd(&self) -> Result<()> {
        self.deploy_alone(self.charm.archive()?)
    }

    fn deploy_alone(&self, archive: &Path) -> Result<()> {
        self.juju().deploy(self.application(), archive)?;
        if self.charm == Charm::Canal {
            self.attach(&self.flannel_resource(FLANNEL_RELEASE)?)?;
            self.attach(&self.calico_resource(self.charm.default_release())?)?;
        }
        self.juju().hold_hooks()?;
        self.relate_principals()
    }

    /// The charm's unit on a machine.
    pub fn unit(&self, machine: usize) -> Result<String> {
        let principal = &self.principal_units[machine];
        self.juju().subordinate_of(principal, self.application())
    }

    /// Machine 0's comes first, so that its unit leads.
    fn relate_principals(&self) -> Result<()> {
        let mut roles = Role::ALL;
        roles.sort_by_key(|role| *role != self.machine(0).role());
        for role in roles {
            let endpoint = format!("{}:cni", role.application());
            self.juju().relate(self.application(), &endpoint)?;
            self.watch_for("a unit leads", || {
                Ok(self.juju().leader(self.application()))
            })?;
        }
        Ok(())
    }

    /// Adds an etcd application, such as the second one of a restore. All share the lab's server.
    pub fn add_etcd(&self, application: &str, units: usize) -> Result<()> {
        let endpoints = [Endpoint::provides("db", "etcd")];
        self.juju().add_application(application, &endpoints)?;
        (0..units).try_for_each(|_| self.add_etcd_unit(application).map(drop))?;
        self.renew_etcd_certificate(application).map(drop)
    }

    /// Adds a unit with a new address, which every unit of the application then publishes.
    pub fn add_etcd_unit(&self, application: &str) -> Result<String> {
        let unit = self.juju().add_unit(application, None)?;
        self.etcd_units().push(unit.clone());
        let members = self.etcd_connection_string(application)?;
        let version = self.etcd().version()?;
        let data = [("connection_string", &*members), ("version", &version)];
        self.juju().publish(application, "db", &data)?;
        Ok(unit)
    }

    pub fn relate_etcd(&self, application: &str) -> Result<()> {
        self.juju().relate(self.application(), application)
    }

    /// Issues a new client certificate and publishes it. The old one stays valid.
    pub fn renew_etcd_certificate(&self, application: &str) -> Result<Credentials> {
        let credentials = pki::issue_etcd_client(&self.sandbox)?;
        self.publish_etcd_credentials(application, &credentials)?;
        Ok(credentials)
    }

    /// A client certificate with no extensions, which etcd accepts and some TLS libraries refuse.
    pub fn issue_x509_v1_certificate(&self) -> Result<Credentials> {
        pki::issue_x509_v1_client(&self.sandbox)
    }

    pub fn publish_etcd_credentials(
        &self,
        application: &str,
        credentials: &Credentials,
    ) -> Result<()> {
        let data = [
            ("client_ca", credentials.ca.as_str()),
            ("client_cert", &credentials.certificate),
            ("client_key", &credentials.key),
        ];
        self.juju().publish(application, "db", &data)
    }

    /// The `connection_string` of an etcd application's present units.
    pub fn etcd_connection_string(&self, application: &str) -> Result<String> {
        let members = self.juju().units(application);
        let units = self.etcd_units();
        ensure!(
            units.len() <= etcd_addresses().count(),
            "the lab has run out of addresses for etcd units"
        );
        let urls: Vec<_> = (units.iter().zip(etcd_addresses()))
            .filter(|(unit, _)| members.contains(unit))
            .map(|(_, address)| format!("https://{address}:2379"))
            .collect();
        Ok(urls.join(","))
    }

    pub(super) fn add_principal_applications(&self) -> Result<()> {
        // Every machine has the same kubeconfig.
        let checksum = self.machine(0).exec("sha256sum /root/.kube/config")?;
        let hash = checksum.split(' ').next().context("no checksum")?;
        for role in Role::ALL {
            let endpoints = [Endpoint::provides("cni", "kubernetes-cni").container_scoped()];
            self.juju()
                .add_application(role.application(), &endpoints)?;
            let mut data = vec![
                ("kubeconfig-hash", hash),
                ("image-registry", IMAGE_REGISTRY),
            ];
            if role == Role::ControlPlane {
                data.push(("service-cidr", SERVICE_CIDR));
            }
            self.juju().publish(role.application(), "cni", &data)?;
        }
        Ok(())
    }

    /// Gives the next machine that has none its principal.
    pub(super) fn add_principal_unit(&mut self) -> Result<()> {
        let machine = Arc::clone(&self.machines[self.principal_units.len()]);
        let application = machine.role().application();
        let id = self.juju().add_machine(machine)?;
        let unit = self.juju().add_unit(application, Some(id))?;
        self.principal_units.push(unit);
        Ok(())
    }
}
