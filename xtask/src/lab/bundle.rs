//! The charm in its model. Its neighbours have no charm here: they are the data they publish.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use juju_standin::{Endpoint, RelationId};

use super::network::{SERVICE_CIDR, etcd_addresses};
use super::{Charm, Credentials, FLANNEL_RELEASE, IMAGE_REGISTRY, Lab, Role, pki};

/// [`Lab::application`] in a lab of the calico charm.
pub const APPLICATION: &str = "calico";
/// The etcd application that every lab has.
pub const ETCD_APPLICATION: &str = "etcd";
const UBUNTU_RELEASE: &str = "22.04";

impl Lab {
    /// Packs the charm, once per process, and deploys it as [`Lab::deploy_archive`] does.
    pub fn deploy(&self) -> Result<()> {
        self.deploy_archive(self.charm.archive()?)
    }

    /// Deploys a charm, with the resources that it needs, and relates it to etcd and both principals.
    ///
    /// No hook has run on return, so the caller can still choose the leader and set options.
    pub fn deploy_archive(&self, archive: &Path) -> Result<()> {
        self.juju().deploy(self.application(), archive)?;
        if self.charm == Charm::Canal {
            self.attach(&self.flannel_resource(FLANNEL_RELEASE)?)?;
            self.attach(&self.calico_resource(self.charm.default_release())?)?;
        }
        self.relate_principals()?;
        self.relate_etcd(ETCD_APPLICATION).map(drop)
    }

    /// The charm's unit on a machine.
    pub fn unit(&self, machine: usize) -> Result<String> {
        let principal = &self.principal_units[machine];
        self.juju().subordinate_of(principal, self.application())
    }

    pub fn relate_principals(&self) -> Result<()> {
        for role in Role::ALL {
            let endpoint = format!("{}:cni", role.application());
            self.juju().relate(self.application(), &endpoint)?;
        }
        (0..self.machines.len()).try_for_each(|machine| self.publish_principal(machine))
    }

    /// Adds an etcd application, such as the second one of a restore. All share the lab's server.
    pub fn add_etcd(&self, application: &str, units: usize) -> Result<()> {
        let endpoints = [Endpoint::provides("db", "etcd")];
        self.juju().add_application(application, &endpoints)?;
        (0..units).try_for_each(|_| self.add_etcd_unit(application).map(drop))
    }

    /// Adds a unit with a new address, which every unit of the application then publishes.
    pub fn add_etcd_unit(&self, application: &str) -> Result<String> {
        let unit = self.juju().add_unit(application, None)?;
        self.etcd_units().push(unit.clone());
        self.publish_etcd_members(application)?;
        if let Some(relation) = self.etcd_relations(application).first() {
            let units = self.juju().units(application);
            let data = self.juju().relation_data(*relation, &units[0])?;
            let data: Vec<_> = data.iter().map(|(k, v)| (k.as_str(), v.as_str())).collect();
            self.juju().set_relation_data(*relation, &unit, &data)?;
        }
        Ok(unit)
    }

    pub fn relate_etcd(&self, application: &str) -> Result<RelationId> {
        let relation = self.juju().relate(self.application(), application)?;
        self.publish_etcd_members(application)?;
        self.renew_etcd_certificate(application)?;
        Ok(relation)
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
        self.publish_etcd(application, &data)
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
        Role::ALL.into_iter().try_for_each(|role| {
            let endpoints = [Endpoint::provides("cni", "kubernetes-cni").container_scoped()];
            self.juju().add_application(role.application(), &endpoints)
        })
    }

    /// Gives the next machine that has none its principal.
    pub(super) fn add_principal_unit(&mut self) -> Result<()> {
        let number = self.principal_units.len();
        let machine = Arc::clone(&self.machines[number]);
        let application = machine.role().application();
        let id = self.juju().add_machine(machine, UBUNTU_RELEASE)?;
        let unit = self.juju().add_unit(application, Some(id))?;
        self.principal_units.push(unit);
        self.publish_principal(number)
    }

    fn publish_principal(&self, number: usize) -> Result<()> {
        let (machine, unit) = (self.machine(number), &self.principal_units[number]);
        let checksum = machine.exec("sha256sum /root/.kube/config")?;
        let hash = checksum.split(' ').next().context("no checksum")?;
        let mut data = vec![
            ("kubeconfig-hash", hash),
            ("image-registry", IMAGE_REGISTRY),
        ];
        if machine.role() == Role::ControlPlane {
            data.push(("service-cidr", SERVICE_CIDR));
        }
        let endpoint = format!("{}:cni", machine.role().application());
        for relation in self.juju().relations(&endpoint) {
            self.juju().set_relation_data(relation, unit, &data)?;
        }
        Ok(())
    }

    fn publish_etcd_members(&self, application: &str) -> Result<()> {
        let members = self.etcd_connection_string(application)?;
        let version = self.etcd().version()?;
        let data = [("connection_string", &*members), ("version", &version)];
        self.publish_etcd(application, &data)
    }

    fn publish_etcd(&self, application: &str, data: &[(&str, &str)]) -> Result<()> {
        for relation in self.etcd_relations(application) {
            for unit in self.juju().units(application) {
                self.juju().set_relation_data(relation, &unit, data)?;
            }
        }
        Ok(())
    }

    fn etcd_relations(&self, application: &str) -> Vec<RelationId> {
        self.juju().relations(&format!("{application}:db"))
    }
}
