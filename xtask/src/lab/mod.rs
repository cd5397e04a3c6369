//! A Charmed Kubernetes in namespaces: real etcd, Kubernetes, systemd and containerd, with
//! Juju and Calico's programs or their stand-ins. `docs/testing.md` describes it.
//!
//! ```no_run
//! use xtask::lab::{Config, Lab, Workload};
//!
//! let lab = Lab::start(Config::default())?;
//! lab.deploy()?;
//! lab.juju().set_leader(&lab.unit(1)?)?;
//! lab.wait_until_all(Workload::Active)?;
//! lab.start_pod("web", 1)?.wait_for_address()?;
//! # anyhow::Ok(())
//! ```

mod audit;
mod bgp;
mod bundle;
mod config;
mod etcd;
mod image;
mod juju;
mod kubernetes;
mod machine;
mod network;
mod pki;
mod pod;
mod poll;
mod registry;
mod resources;
mod sandbox;
mod wait;

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, thread};

use anyhow::Result;
use calico_standin::Programs;
pub use calico_standin::{AGENT_IS_HELD, Content, Entry, Image, START_DIES_AFTER};
use ipnet::Ipv4Net;
pub use juju_standin::{Version, Workload};

pub use crate::Charm;
use crate::components::Components;
pub use audit::{AuditEvent, AuditMark, AuditObject, AuditResponse, AuditUser, PROBE_NAMESPACE};
pub use bundle::{APPLICATION, ETCD_APPLICATION};
pub use config::{Config, JujuChoice, MachineSpec, Role};
pub use etcd::Etcd;
pub use image::BUSYBOX_IMAGE;
pub use juju::{Juju, JujuAlone};
pub use kubernetes::Kubernetes;
pub use machine::Machine;
pub use network::{API_ADDRESS, SERVICE_CIDR, SUBNETS};
pub use pki::Credentials;
pub use pod::Pod;
pub use registry::Registry;
pub use resources::{FLANNEL_RELEASE, Resources};
use sandbox::Sandbox;

/// The registry that the principals announce. It is only a name: nothing is ever pulled.
pub const IMAGE_REGISTRY: &str = "ghcr.io/canonical/cdk";
/// The release of Calico whose images the machines of the calico charm start with.
pub const CALICO_RELEASE: &str = Charm::Calico.default_release();

/// containerd keeps images and containers apart by namespace.
const KUBELET_NAMESPACE: &str = "k8s.io";
const HOST_NAMESPACE: &str = "default";

/// A running lab. Dropping it, or ending the process in any way, removes it.
///
/// Machines are named by their number. A method panics on a number that the lab does not have.
pub struct Lab {
    charm: Charm,
    application: &'static str,
    sandbox: Arc<Sandbox>,
    components: &'static Components,
    etcd: Etcd,
    kubernetes: Kubernetes,
    juju: Juju,
    machines: Vec<Arc<Machine>>,
    /// By machine.
    principal_units: Vec<String>,
    /// Every etcd unit there has been, in the order of their addresses.
    etcd_units: Mutex<Vec<String>>,
    /// The archives that a new machine imports, each with its namespace.
    images: Mutex<Vec<(&'static str, PathBuf)>>,
}

impl Lab {
    /// Returns when every kubelet has registered. Nodes are NotReady until they have a CNI plugin.
    pub fn start(config: Config) -> Result<Self> {
        let components = Components::get()?;
        let sandbox = Arc::new(Sandbox::create()?);
        network::start_router(&sandbox)?;
        pki::create(&sandbox)?;
        Machine::prepare(&sandbox)?;
        let mut lab = Self {
            charm: config.charm,
            application: config.application.unwrap_or(config.charm.name()),
            etcd: Etcd::start(&sandbox, &config)?,
            kubernetes: Kubernetes::launch(&sandbox)?,
            juju: Juju::start(&sandbox, config.juju)?,
            machines: Vec::new(),
            principal_units: Vec::new(),
            etcd_units: Mutex::default(),
            images: Mutex::default(),
            components,
            sandbox,
        };

        // The API server takes longest, and starts meanwhile.
        lab.machines = in_parallel(config.machines.into_iter().enumerate(), |(number, spec)| {
            Machine::create(&lab.sandbox, number, spec).map(Arc::new)
        })?;
        lab.load_image(BUSYBOX_IMAGE, &image::busybox())?;
        lab.load_release(IMAGE_REGISTRY, lab.charm.default_release())?;
        lab.kubernetes.start_controllers(config.node_grace)?;
        in_parallel(&lab.machines, |machine| machine.join(&lab.kubernetes))?;

        lab.add_principal_applications()?;
        for _ in 0..lab.machines.len() {
            lab.add_principal_unit()?;
        }
        lab.add_etcd(ETCD_APPLICATION, config.etcd_units)?;
        lab.juju.settle()?;
        Ok(lab)
    }

    pub fn charm(&self) -> Charm {
        self.charm
    }

    /// The name that the charm is deployed under.
    pub fn application(&self) -> &'static str {
        self.application
    }

    pub fn juju(&self) -> &Juju {
        &self.juju
    }

    pub fn etcd(&self) -> &Etcd {
        &self.etcd
    }

    pub fn kubernetes(&self) -> &Kubernetes {
        &self.kubernetes
    }

    /// Calico's programs, for [`Lab::load_image`] and [`Lab::tarball`].
    pub fn calico(&self) -> &Programs {
        &self.components.calico
    }

    pub fn machine(&self, number: usize) -> &Machine {
        &self.machines[number]
    }

    pub fn machines(&self) -> impl ExactSizeIterator<Item = &Machine> {
        self.machines.iter().map(Arc::as_ref)
    }

    /// A file of the lab's folder, which holds the servers' logs and goes with the lab.
    pub fn path(&self, name: &str) -> PathBuf {
        self.sandbox.path(name)
    }

    /// Adds a machine with its principal and every image loaded so far, and returns its number.
    pub fn add_machine(&mut self, spec: MachineSpec) -> Result<usize> {
        let number = self.machines.len();
        let machine = Machine::create(&self.sandbox, number, spec)?;
        for (namespace, archive) in lock(&self.images).iter() {
            machine.import_image(namespace, archive)?;
        }
        machine.join(&self.kubernetes)?;
        self.machines.push(Arc::new(machine));
        self.add_principal_unit()?;
        Ok(number)
    }

    /// Has the lab's router send a range to a machine.
    pub fn route(&self, range: Ipv4Net, to: &Machine) -> Result<()> {
        network::ip(
            &self.sandbox,
            &[],
            &format!("route replace {range} via {}\n", to.address()),
        )
    }

    /// Cuts a machine's power between two hooks, and returns when systemd is up again.
    pub fn reboot(&self, machine: usize) -> Result<()> {
        let id = self.juju.machine_of(&self.principal_units[machine])?;
        self.juju.reboot(id, || self.machine(machine).power_cycle())
    }

    /// Loads Calico's three images on every machine, as `REGISTRY/calico/NAME:RELEASE`.
    pub fn load_calico(&self, registry: &str, release: &str) -> Result<()> {
        for image in self.calico().images(release)? {
            let name = format!("{registry}/{}:{release}", image.repository);
            self.load_image(&name, &image)?;
        }
        Ok(())
    }

    /// Loads an image on every machine, under its full name.
    pub fn load_image(&self, name: &str, image: &Image) -> Result<()> {
        self.import_image(KUBELET_NAMESPACE, name, image)
    }

    /// Loads an image on every machine for a plain `ctr run`. The kubelet does not see it.
    pub fn load_host_image(&self, name: &str, image: &Image) -> Result<()> {
        self.import_image(HOST_NAMESPACE, name, image)
    }

    /// Writes an image as a gzipped `docker save` does, to attach as a resource.
    pub fn image_resource(&self, name: &str, image: &Image) -> Result<PathBuf> {
        let archive = image::write_image(&self.sandbox, name, image)?;
        let path = archive.with_extension("tar.gz");
        image::write_gzipped(&path, &fs::read(archive)?)?;
        Ok(path)
    }

    /// Writes a gzipped tar in the lab's folder, to attach as a resource.
    pub fn tarball(&self, name: &str, entries: &[Entry]) -> Result<PathBuf> {
        let path = self.path(name);
        image::write_tarball(&path, entries)?;
        Ok(path)
    }

    fn import_image(&self, namespace: &'static str, name: &str, image: &Image) -> Result<()> {
        let archive = image::write_image(&self.sandbox, name, image)?;
        let import = |machine: &Arc<Machine>| machine.import_image(namespace, &archive);
        in_parallel(&self.machines, import)?;
        lock(&self.images).push((namespace, archive));
        Ok(())
    }

    fn etcd_units(&self) -> MutexGuard<'_, Vec<String>> {
        lock(&self.etcd_units)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.diagnosis());
        }
        self.juju.shutdown();
        // A clone of the model may outlive the lab, and with it the machines.
        self.sandbox.remove();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    thread::scope(|scope| {
        let spawn = |item| scope.spawn(|| work(item));
        let threads: Vec<_> = items.into_iter().map(spawn).collect();
        let join = threads.into_iter().map(|thread| thread.join());
        join.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}
