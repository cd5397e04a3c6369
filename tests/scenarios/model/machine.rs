//! A stand-in for a machine: files in memory, addresses, and the model's clock.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::Bound::{Included, Unbounded};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use calico_charm::features::backup::Backup;
use calico_charm::host::{Answer, Architecture, Command, Failure, Host, Interface, Ping, Stat};
use ipnet::IpNet;
use jiff::Timestamp;

use super::effect::{BETWEEN_HOOKS, Effect, Run};
use super::network::Traffic;
use super::recording::record;
use super::services::{CTR, Services};
use super::{Unit, api, cni, flannel};

pub const KUBECONFIG: &str = "/root/.kube/config";
/// Every machine has this address too, and an agent that has to guess picks it.
pub const BRIDGE: &str = "172.29.99.1/24";
/// containerd runs for as long as this is there.
pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
pub const NFT: &str = "/usr/sbin/nft";
pub const WIREGUARD_MODULE: &str = "/sys/module/wireguard/version";
const KUBELET_UNIT: &str = "/etc/systemd/system/snap.kubelet.daemon.service";
const CHARM_PROGRAM: &str = "/var/lib/juju/charm/bin/calico-charm";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    ControlPlane,
    Worker,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub contents: Arc<[u8]>,
    pub mode: u32,
    /// What `stat` says: the length of `contents`, but for a file restored from a record.
    pub size: u64,
    /// Stands for the time of its last change, which on a real disk is never the same twice.
    pub serial: i64,
}

#[derive(Clone)]
pub struct Machine {
    pub role: Role,
    pub hostname: String,
    pub node_name: String,
    /// What its `cni` endpoint is bound to.
    pub addresses: Vec<IpNet>,
    /// What Juju still gives for them, after they have changed under its agent.
    pub known_to_juju: Option<Vec<IpNet>>,
    /// A tunnel device whose address Juju 4 has noticed, and lists before `addresses`.
    pub tunnel: Option<(&'static str, IpNet)>,
    /// An address on `lo` that its routes prefer as their source.
    pub source: Option<IpAddr>,
    /// Of `eth0`.
    pub mtu: u32,
    /// The chains in each iptables backend, as `legacy filter cali-FORWARD`.
    pub chains: BTreeSet<&'static str>,
    /// Whether Felix has its table in nftables.
    pub has_nft_table: bool,
    /// Whether the agent's Felix is in nftables mode, once it has been in that mode at all.
    pub(super) felix_mode: Option<bool>,
    pub kernel: &'static str,
    /// The mode of the kube-proxy that answers.
    pub kube_proxy: Option<&'static str>,
    pub architecture: Architecture,
    pub up: bool,
    /// Whether a kubelet has registered the node. The kubelet's unit file is there before that.
    pub has_kubelet: bool,
    pub reaches_registry: bool,
    /// The images that the kubelet holds.
    pub pod_images: BTreeSet<String>,
    pub agent_crashes: bool,
    pub disk_is_full: bool,
    pub forwards: bool,
    /// The addresses of its pods under canal.
    pub pod_routes: BTreeSet<IpAddr>,
    /// Other nodes' subnets whose routes have been deleted since flanneld started.
    pub lost_routes: BTreeSet<IpNet>,
    /// What its firewall drops.
    pub drops: BTreeSet<Traffic>,
    /// A program that is not the agent's, by the port that it listens on.
    pub listeners: BTreeMap<u16, &'static str>,
    pub files: BTreeMap<PathBuf, File>,
    /// The folders that were made empty, each with its time. Others exist through their files.
    pub folders: BTreeMap<PathBuf, Timestamp>,
    pub active_services: BTreeSet<String>,
    pub services: Services,
    pub flanneld: Option<flannel::Daemon>,
    pub(super) subnets_drawn: usize,
    writes: i64,
}

impl Machine {
    pub fn new(number: Unit, role: Role) -> Self {
        let name = format!("node-{number}");
        let mut machine = Self {
            role,
            hostname: name.clone(),
            node_name: name,
            addresses: vec![format!("10.0.0.{}/24", 10 + number).parse().unwrap()],
            known_to_juju: None,
            source: None,
            tunnel: None,
            mtu: 1500,
            chains: BTreeSet::new(),
            has_nft_table: false,
            felix_mode: None,
            kernel: "6.8.0-51-generic",
            kube_proxy: Some("iptables"),
            architecture: Architecture::Amd64,
            up: true,
            has_kubelet: true,
            reaches_registry: true,
            pod_images: BTreeSet::new(),
            agent_crashes: false,
            disk_is_full: false,
            forwards: true,
            pod_routes: BTreeSet::new(),
            lost_routes: BTreeSet::new(),
            drops: BTreeSet::new(),
            listeners: BTreeMap::new(),
            files: BTreeMap::new(),
            active_services: BTreeSet::new(),
            folders: BTreeMap::new(),
            services: Services::default(),
            flanneld: None,
            subnets_drawn: 0,
            writes: 0,
        };
        machine.put(CHARM_PROGRAM, b"the charm", 0o755);
        machine.install_runtime();
        machine.put(KUBELET_UNIT, b"[Service]", 0o644);
        machine.put(NFT, b"nftables'", 0o755);
        machine.put(WIREGUARD_MODULE, b"1.0.0", 0o444);
        machine.put(CTR, b"containerd's", 0o755);
        machine.write_kubeconfig();
        machine
    }

    pub fn install_runtime(&mut self) {
        for plugin in cni::STANDARD_PLUGINS {
            self.put(format!("/opt/cni/bin/{plugin}"), b"the principal's", 0o755);
        }
        self.put(CONTAINERD_SOCKET, b"", 0o660);
    }

    pub(super) fn interfaces(&self) -> Vec<Interface> {
        let on = |name: &str, address| Interface {
            name: name.into(),
            address,
        };
        let bound = self.addresses.iter().map(|address| on("eth0", *address));
        let bridge = on("lxdbr0", BRIDGE.parse().unwrap());
        let source = self.source.map(|address| on("lo", address.into()));
        bound.chain([bridge]).chain(source).collect()
    }

    fn told_by_kernel(&self, path: &Path) -> Option<String> {
        match path.to_str()? {
            "/sys/class/net/eth0/mtu" => Some(format!("{}\n", self.mtu)),
            "/proc/sys/net/ipv4/ip_forward" => Some(format!("{}\n", u8::from(self.forwards))),
            "/proc/sys/kernel/osrelease" => Some(format!("{}\n", self.kernel)),
            "/proc/4242/environ" => Some("HOME=/root\0".into()),
            "/proc/net/ip_tables_names" => {
                let legacy = self
                    .chains
                    .iter()
                    .filter_map(|at| at.strip_prefix("legacy "));
                legacy
                    .map(|at| Some(format!("{}\n", at.split(' ').next()?)))
                    .collect()
            }
            _ => None,
        }
    }

    pub fn uninstall_kubelet(&mut self) {
        self.has_kubelet = false;
        self.remove(KUBELET_UNIT);
    }

    pub fn write_kubeconfig(&mut self) {
        let text = format!(
            "users:\n- name: admin\n  user:\n    token: {}\n",
            api::TOKEN
        );
        self.put(KUBECONFIG, text.as_bytes(), 0o600);
    }

    pub fn put(&mut self, path: impl AsRef<Path>, contents: &[u8], mode: u32) {
        self.writes += 1;
        let file = File {
            contents: contents.into(),
            mode,
            size: contents.len() as u64,
            serial: self.writes,
        };
        self.files.insert(path.as_ref().into(), file);
    }

    /// Puts a file back with the time that it had.
    pub fn restore(&mut self, path: &str, file: File) {
        self.writes = self.writes.max(file.serial);
        self.files.insert(path.into(), file);
    }

    pub fn remove(&mut self, path: impl AsRef<Path>) {
        self.files.retain(|at, _| !at.starts_with(&path));
        self.folders.retain(|at, _| !at.starts_with(&path));
    }

    pub fn file(&self, path: impl AsRef<Path>) -> Option<&File> {
        self.files.get(path.as_ref())
    }

    pub fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        Some(String::from_utf8_lossy(&self.file(path)?.contents).into_owned())
    }
}

impl Run {
    /// The disk takes no time, but is not asked once the time is up.
    fn wait_for_disk(&self) -> io::Result<()> {
        Ok(self.wait("disk", Duration::ZERO)?)
    }

    pub(super) fn on_machine<T>(&self, look: impl FnOnce(&Machine) -> T) -> T {
        look(&self.model.state().machines[&self.unit])
    }
}

fn first_under<'a, T>(all: &'a BTreeMap<PathBuf, T>, path: &Path) -> Option<(&'a PathBuf, &'a T)> {
    let mut onwards = all.range::<Path, _>((Included(path), Unbounded));
    onwards.next().filter(|at| at.0.starts_with(path))
}

fn disk_error() -> io::Error {
    io::Error::other("Input/output error (os error 5)")
}

impl Host for Run {
    fn open(&self, path: &Path) -> io::Result<Option<Box<dyn io::Read + '_>>> {
        self.wait_for_disk()?;
        let contents = self.on_machine(|machine| {
            let by_kernel = machine.told_by_kernel(path);
            let by_kernel =
                by_kernel.or_else(|| self.model.state().flannels_table(self.unit, path));
            let by_kernel = by_kernel.map(|text| text.as_bytes().into());
            by_kernel.or_else(|| Some(machine.file(path)?.contents.clone()))
        });
        Ok(contents.map(|contents| Box::new(io::Cursor::new(contents)) as _))
    }

    fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        self.wait_for_disk()?;
        Ok(self.on_machine(|machine| {
            if let Some((_, made)) = first_under(&machine.folders, path) {
                return Some(Stat {
                    size: 0,
                    mode: 0o755,
                    modified: *made,
                });
            }
            // Any other folder exists for as long as it holds a file.
            let (found, file) = first_under(&machine.files, path)?;
            Some(Stat {
                size: file.size,
                mode: if found == path { file.mode } else { 0o755 },
                modified: Timestamp::constant(1_700_000_000 + file.serial, 0),
            })
        }))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        Ok(self.on_machine(|machine| {
            let onwards = machine
                .files
                .range::<Path, _>((Included(folder), Unbounded));
            let inside = onwards.map_while(|(path, _)| path.strip_prefix(folder).ok());
            let names = inside.filter_map(|path| Some(path.iter().next()?.to_str()?.into()));
            Vec::from_iter(BTreeSet::from_iter(names))
        }))
    }

    fn write(&self, path: &Path, source: &mut dyn io::Read, mode: u32) -> io::Result<()> {
        self.wait_for_disk()?;
        let contents = &mut Vec::new();
        source.read_to_end(contents)?;
        record(|| {
            // A backup's bytes depend on the random uids in it.
            let text = match Backup::decode(&contents[..]) {
                Ok(backup) => Vec::from_iter(backup.entries.into_values()).join(" "),
                Err(_) => String::from_utf8_lossy(contents).into(),
            };
            format!("file write {} {mode:o} = {text}", path.display())
        });
        if self.on_machine(|machine| machine.disk_is_full) && !path.starts_with("/run") {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.perform(Effect::WriteFile(path.display().to_string()), |state| {
            state.machine(self.unit).put(path, contents, mode);
        })
        .ok_or_else(disk_error)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if self.stat(path)?.is_none() {
            return Ok(());
        }
        record(|| format!("file remove {}", path.display()));
        self.perform(Effect::RemoveFile(path.display().to_string()), |state| {
            state.machine(self.unit).remove(path);
        })
        .ok_or_else(disk_error)
    }

    fn run(&self, command: &Command) -> Result<String, Failure> {
        self.run_program(command)
    }

    fn ask(&self, socket: &Path, question: &str, is_last: fn(&str) -> bool) -> io::Result<String> {
        record(|| format!("read socket {} = {question}", socket.display()));
        let ipv6 = match socket.to_str() {
            Some("/var/run/calico/bird.ctl") => false,
            Some("/var/run/calico/bird6.ctl") => true,
            _ => return Err(io::ErrorKind::NotFound.into()),
        };
        self.wait("bird", self.delay_of("bird"))?;
        if question == "show route all\n" {
            return Ok(String::new());
        }
        // Its sessions have no details, so `all` adds nothing.
        let is_known = ["show protocols\n", "show protocols all\n"].contains(&question);
        assert!(is_known, "the stand-in lacks {question}");
        let answer = self.model.state().show_protocols(self.unit, ipv6);
        let answer = answer.ok_or(io::ErrorKind::ConnectionRefused)?;
        let lines = answer.split_inclusive('\n');
        Ok(lines.take_while(|line| !is_last(line)).collect())
    }

    fn http_get(&self, address: SocketAddr, path: &str) -> io::Result<Vec<u8>> {
        record(|| format!("read http {address}{path}"));
        if address.port() == 10249 {
            let mode =
                self.on_machine(|machine| machine.kube_proxy.filter(|_| machine.has_kubelet));
            let mode = mode.ok_or(io::ErrorKind::ConnectionRefused)?;
            return Ok(format!("HTTP/1.0 200 OK\r\n\r\n{mode}").into());
        }
        let status = self.model.state().http_status(self.unit, address)?;
        Ok(format!("HTTP/1.0 {status}\r\n\r\n").into())
    }

    fn ping(&self, pod: Option<IpAddr>, pings: &[Ping]) -> io::Result<Vec<Answer>> {
        record(|| format!("read {} pings from {pod:?}", pings.len()));
        let state = self.model.state();
        Ok(Vec::from_iter(
            pings
                .iter()
                .map(|ping| state.answer(self.unit, pod.is_some(), ping)),
        ))
    }

    fn hostname(&self) -> io::Result<String> {
        Ok(self.on_machine(|machine| machine.hostname.clone()))
    }

    fn interfaces(&self) -> io::Result<Vec<Interface>> {
        Ok(self.on_machine(Machine::interfaces))
    }

    fn architecture(&self) -> Architecture {
        self.on_machine(|machine| machine.architecture)
    }

    fn own_program(&self) -> io::Result<PathBuf> {
        Ok(CHARM_PROGRAM.into())
    }

    fn now(&self) -> Timestamp {
        self.model.state().now
    }

    /// Only the kubelet's work on a throwaway pod goes on meanwhile.
    fn sleep(&self, time: Duration) {
        if self.event == BETWEEN_HOOKS {
            let mut state = self.model.edit();
            state.now += time;
            *self.waited.lock().unwrap() += time;
            state.run_throwaway_pods();
        } else if self.event == "restore" {
            self.model.settle_kubernetes();
            self.model.edit().now += time;
            *self.waited.lock().unwrap() += time;
        }
    }
}
