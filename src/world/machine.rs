//! This machine's files and addresses, and the charm's resources.

use std::io;
use std::path::{Path, PathBuf};

use ipnet::IpNet;

use super::{Effect, World};
use crate::calico::bird::{self, Session};
use crate::datastore::Access;
use crate::health::{Condition, Reason, Seen};
use crate::host::{Interface, Stat, archive, paths};

/// Devices that hold pods' or services' addresses, which are not the machine's own.
const OVERLAY_DEVICES: [&str; 9] = [
    "cali",
    "tunl",
    "vxlan.calico",
    "vxlan-v6.calico",
    "wireguard.cali",
    "wg-v6.cali",
    "flannel",
    "cni",
    "kube-ipvs",
];

pub(super) fn is_overlay(device: &str) -> bool {
    OVERLAY_DEVICES
        .iter()
        .any(|prefix| device.starts_with(prefix))
}

pub(super) fn file_trouble(verb: &str, path: &Path, error: &io::Error) -> Condition {
    Reason::HostFailure.with(format!("cannot {verb} {}: {error}", path.display()))
}

impl World {
    pub fn read_file(&self, path: impl AsRef<Path>) -> Seen<Option<Vec<u8>>> {
        let path = path.as_ref();
        self.host()
            .read(path)
            .map_err(|error| file_trouble("read", path, &error))
    }

    pub fn read_text(&self, path: impl AsRef<Path>) -> Seen<Option<String>> {
        Ok(self
            .read_file(path)?
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn stat(&self, path: impl AsRef<Path>) -> Seen<Option<Stat>> {
        let path = path.as_ref();
        self.host()
            .stat(path)
            .map_err(|error| file_trouble("look at", path, &error))
    }

    pub fn list_files(&self, folder: impl AsRef<Path>) -> Seen<Vec<String>> {
        let folder = folder.as_ref();
        self.host()
            .list(folder)
            .map_err(|error| file_trouble("list", folder, &error))
    }

    pub fn has_file(&self, path: impl AsRef<Path>) -> Seen<bool> {
        Ok(self.stat(path)?.is_some())
    }

    /// The write that would make a file so. `None` if it is so already.
    pub fn ensure_file(
        &self,
        path: impl AsRef<Path>,
        contents: impl Into<Vec<u8>>,
        mode: u32,
    ) -> Seen<Option<Effect>> {
        let (path, contents) = (path.as_ref(), contents.into());
        let alike = self
            .stat(path)?
            .is_some_and(|stat| (stat.mode, stat.size) == (mode, contents.len() as u64));
        let in_place = alike && self.read_file(path)?.as_ref() == Some(&contents);
        Ok((!in_place).then(|| Effect::WriteFile {
            path: path.into(),
            contents,
            mode,
        }))
    }

    /// What would remove those of these files that are there.
    pub fn removals(
        &self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Seen<Vec<Effect>> {
        let removal = |path: PathBuf| Ok(self.has_file(&path)?.then_some(Effect::RemoveFile(path)));
        let removals = paths.into_iter().map(Into::into).map(removal);
        removals.filter_map(Result::transpose).collect()
    }

    pub(super) fn write_file(&self, path: &Path, contents: &[u8], mode: u32) -> Seen<()> {
        self.host()
            .write(path, contents, mode)
            .map_err(|error| file_trouble("write", path, &error))
    }

    pub fn hostname(&self) -> Seen<String> {
        let unknown =
            |error| Reason::HostFailure.with(format!("cannot read the host name: {error}"));
        Ok(self.host().hostname().map_err(unknown)?.to_lowercase())
    }

    pub fn interfaces(&self) -> Seen<Vec<Interface>> {
        let unknown =
            |error| Reason::HostFailure.with(format!("cannot list network interfaces: {error}"));
        let mut interfaces = self.host().interfaces().map_err(unknown)?;
        interfaces.retain(|at| !is_overlay(&at.name));
        Ok(interfaces)
    }

    /// The addresses of the `cni` binding with their prefix lengths, the preferred first. After
    /// them come the IPv6 addresses of the same interfaces, which Juju often does not list.
    pub fn bound_addresses(&self) -> Seen<Vec<IpNet>> {
        let (binding, interfaces) = (self.binding()?, self.interfaces()?);
        let listed = binding.iter().map(|bound| {
            let on_machine = interfaces
                .iter()
                .map(|at| at.address)
                .find(|at| at.addr() == bound.ip);
            let from_juju = bound
                .subnet
                .and_then(|subnet| IpNet::new(bound.ip, subnet.prefix_len()).ok());
            from_juju.or(on_machine).unwrap_or(bound.ip.into())
        });
        let unlisted = interfaces.iter().filter(|at| {
            at.address.addr().is_ipv6()
                && binding.iter().any(|bound| bound.interface == at.name)
                && binding.iter().all(|bound| bound.ip != at.address.addr())
        });
        Ok(listed.chain(unlisted.map(|at| at.address)).collect())
    }

    /// A BIRD that does not answer has none.
    pub fn bgp_sessions(&self) -> Vec<Session> {
        let ask = |socket| {
            self.host()
                .ask(Path::new(socket), bird::QUESTION, bird::ends_answer)
                .ok()
        };
        bird::SOCKETS
            .into_iter()
            .filter_map(ask)
            .flat_map(|answer| bird::sessions(&answer))
            .collect()
    }

    /// What calicoctl needs in order to reach etcd with the installed credentials.
    pub fn calicoctl_env(&self) -> Seen<Vec<(String, String)>> {
        let endpoints = self.etcd_access()?.connection_string();
        let pairs = [
            ("DATASTORE_TYPE", "etcdv3"),
            ("ETCD_CA_CERT_FILE", paths::ETCD_CA),
            ("ETCD_CERT_FILE", paths::ETCD_CERT),
            (Access::ENDPOINTS_VARIABLE, &endpoints),
            ("ETCD_KEY_FILE", paths::ETCD_KEY),
        ];
        Ok(pairs
            .map(|(name, value)| (name.into(), value.into()))
            .into())
    }

    /// The file of this architecture's variant of a resource. `None` for none, or a placeholder.
    ///
    /// Juju checks the whole file against the controller's on each `resource-get`, so its answer
    /// is kept until `forget_resource`.
    pub fn resource(&self, base: &str) -> Seen<Option<(PathBuf, Stat)>> {
        self.fetch_resource(base, &self.host().architecture().resource(base))
    }

    /// The same, for a resource that has no variants.
    pub fn resource_named(&self, name: &str) -> Seen<Option<(PathBuf, Stat)>> {
        self.fetch_resource(name, name)
    }

    fn fetch_resource(&self, base: &str, name: &str) -> Seen<Option<(PathBuf, Stat)>> {
        let remembered: Option<Option<PathBuf>> = self.store.borrow().memo(&resource_memo(base));
        let path = match remembered {
            Some(None) => None,
            Some(Some(path)) if self.has_file(&path)? => Some(path),
            _ => {
                let fetched = self.juju().resource_get(name);
                let path = fetched.map_err(|error| Reason::ResourceUnavailable.with(error))?;
                self.store
                    .borrow_mut()
                    .set_memo(&resource_memo(base), &path);
                path
            }
        };
        let Some(path) = path else { return Ok(None) };
        let Some(stat) = self.stat(&path)? else {
            return Ok(None);
        };
        let is_placeholder = stat.size <= archive::MAX_PLACEHOLDER
            && archive::is_placeholder(&self.read_file(&path)?.unwrap_or_default());
        Ok((!is_placeholder).then_some((path, stat)))
    }

    pub fn forget_resource(&self, base: &str) {
        self.store.borrow_mut().forget(&resource_memo(base));
    }
}

fn resource_memo(base: &str) -> String {
    format!("resource.{base}")
}
