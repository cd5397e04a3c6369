//! Stand-ins for flanneld, and for the `host-local` plugin that hands out its subnet's addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::calico::range_of;
use super::etcd::Server;
use super::programs::Exit;
use super::{State, Unit};

pub const CONFIG: &str = "/coreos.com/network/config";
pub const LEASES: &str = "/coreos.com/network/subnets/";
pub const SUBNET_FILE: &str = "/run/flannel/subnet.env";
pub const DEVICE: &str = "/sys/class/net/flannel.1";
pub const CNI_FILE: &str = "/etc/cni/net.d/10-canal.conflist";

/// The version of a flanneld is the text that its file ends with.
pub const RELEASE: &str = "v0.22.1";
/// Before v0.18 it keeps everything in the v2 keyspace.
pub const OLD_RELEASE: &str = "v0.11.0";

#[derive(Clone)]
pub struct Daemon {
    pub service: String,
    flags: BTreeMap<String, String>,
    /// Read as it starts, like the subnet of its last run.
    certificate: String,
    previous: Option<IpNet>,
    pub uses_v2: bool,
    pub subnet: Option<IpNet>,
}

impl Daemon {
    fn flag(&self, name: &str) -> &str {
        self.flags.get(name).map_or("", String::as_str)
    }
}

fn lease_key(subnet: IpNet) -> String {
    format!("{LEASES}{}-{}", subnet.addr(), subnet.prefix_len())
}

fn version_of(program: &str) -> &str {
    program.rfind("v0.").map_or(RELEASE, |at| &program[at..])
}

impl Server {
    fn flannel_value(&self, v2: bool, key: &str) -> Option<Value> {
        match v2 {
            true => serde_json::from_str(self.v2.get(key)?).ok(),
            false => self.json(key),
        }
    }

    pub(super) fn set_flannel_value(&mut self, v2: bool, key: &str, value: Option<Value>) {
        match (v2, value) {
            (true, Some(value)) => drop(self.v2.insert(key.into(), value.to_string())),
            (true, None) => drop(self.v2.remove(key)),
            (false, Some(value)) => self.put(key, value.to_string()),
            (false, None) => self.delete(key),
        }
    }

    /// Flannel's leases in the v2 keyspace, or in the v3 one.
    pub fn leases(&self, v2: bool) -> BTreeMap<IpNet, Value> {
        let keys: Vec<&String> = match v2 {
            true => self.v2.keys().collect(),
            false => self.under(LEASES).map(|at| &at.key).collect(),
        };
        let lease = |key: &String| {
            let subnet = key.strip_prefix(LEASES)?.replace('-', "/").parse().ok()?;
            Some((subnet, self.flannel_value(v2, key)?))
        };
        keys.into_iter().filter_map(lease).collect()
    }
}

impl State {
    pub(super) fn start_flanneld(&mut self, unit: Unit, service: &str, words: &[&str]) {
        let mut flags = BTreeMap::new();
        for word in words[1..].iter().filter(|word| !word.is_empty()) {
            assert!(word.starts_with('-'), "the stand-in lacks flanneld {word}");
            let flag = word.trim_start_matches('-');
            let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
            flags.insert(name.to_owned(), value.to_owned());
        }
        let machine = self.machine(unit);
        let Some(program) = machine.text(words[0]) else {
            return machine.fail_service(service, "No such file or directory");
        };
        let last_run = machine.text(SUBNET_FILE).unwrap_or_default();
        let mut lines = last_run.lines();
        let previous = lines.find_map(|line| line.strip_prefix("FLANNEL_SUBNET=")?.parse().ok());
        let certificate = flags.get("etcd-certfile").and_then(|at| machine.text(at));
        machine.flanneld = Some(Daemon {
            service: service.into(),
            flags,
            certificate: certificate.unwrap_or_default(),
            previous: previous.as_ref().map(IpNet::trunc),
            uses_v2: version_of(&program) == OLD_RELEASE,
            subnet: None,
        });
    }

    pub(super) fn flanneld_version(&mut self, unit: Unit, program: &str) -> Exit {
        let program = self.machine(unit).text(program).unwrap_or_default();
        Ok(format!("{}\n", version_of(&program)))
    }

    fn etcd_of_flanneld(&self, daemon: &Daemon) -> Option<usize> {
        let etcd = self.dial(daemon.flag("etcd-endpoints"), &daemon.certificate);
        etcd.ok()
            .filter(|at| !daemon.uses_v2 || self.etcds[*at].serves_v2)
    }

    /// One step of flanneld, which says whether anything moved. flanneld reads its network's config
    /// only until it has a lease, and does not notice the loss of its device.
    pub(super) fn run_flanneld(&mut self, unit: Unit) -> bool {
        let Some(daemon) = &self.machines[&unit].flanneld else {
            return false;
        };
        let Some(etcd) = self.etcd_of_flanneld(daemon) else {
            return false;
        };
        let Some(subnet) = daemon.subnet else {
            return self.acquire_lease(unit, &daemon.clone(), etcd).is_some();
        };
        let (server, key) = (&self.etcds[etcd], lease_key(subnet));
        let is_held = match daemon.uses_v2 {
            true => server.v2.contains_key(&key),
            false => server.entries.contains_key(&key),
        };
        // With its lease revoked, it exits with 0.
        if !is_held {
            self.end_flanneld(unit, true);
        }
        !is_held
    }

    fn acquire_lease(&mut self, unit: Unit, daemon: &Daemon, etcd: usize) -> Option<()> {
        let (machine, server) = (self.machines.get_mut(&unit)?, &mut self.etcds[etcd]);
        let iface = daemon.flag("iface");
        let is_named = |name: &str, address: &IpNet| {
            ["", name, &address.addr().to_string()].contains(&iface) && address.addr().is_ipv4()
        };
        let mut interfaces = machine.interfaces().into_iter();
        let Some(found) = interfaces.find(|at| is_named(&at.name, &at.address)) else {
            machine.fail_service(&daemon.service, "Failed to find any valid interface to use");
            return None;
        };
        let public_ip = json!(found.address.addr());

        let config = server.flannel_value(daemon.uses_v2, CONFIG)?;
        assert_eq!(config["Backend"]["Type"], "vxlan", "the stand-in lacks udp");
        let network = range_of(&config["Network"])?.trunc();
        let usual = (network.prefix_len() + 2).max(24);
        let size = config["SubnetLen"].as_u64().map_or(usual, |at| at as u8);
        let fits = |subnet: &IpNet| {
            network.contains(subnet)
                && subnet.prefix_len() == size
                && subnet.addr() != network.addr()
        };

        let leases = server.leases(daemon.uses_v2);
        let own = leases.iter().find(|at| at.1["PublicIP"] == public_ip);
        let own = own.map(|(subnet, _)| *subnet);
        if let Some(unfit) = own.filter(|at| !fits(at)) {
            server.set_flannel_value(daemon.uses_v2, &lease_key(unfit), None);
        }
        let is_free = |subnet: &IpNet| fits(subnet) && !leases.contains_key(subnet);
        // The real one draws lots. Here each draw on a machine gives another, whatever the timing.
        let draw = || {
            machine.subnets_drawn += 1;
            let lot = 10 * machine.subnets_drawn + unit as usize;
            let all = network.subnets(size).ok()?;
            all.skip(lot).chain(all).find(is_free)
        };
        let kept = own.filter(fits).or(daemon.previous.filter(is_free));
        let subnet = kept.or_else(draw)?;

        let address_file = format!("{DEVICE}/address");
        let fresh = format!("ee:00:00:00:{unit:02x}:{:02x}", server.revision % 256);
        let mac = machine.text(&address_file).unwrap_or(fresh);
        machine.put(&address_file, format!("{}\n", mac.trim()).as_bytes(), 0o444);
        machine.put(format!("{DEVICE}/mtu"), b"1450\n", 0o644);
        let data = json!({"VNI": 1, "VtepMAC": mac.trim()});
        let lease = json!({"PublicIP": public_ip, "BackendType": "vxlan", "BackendData": data});
        server.set_flannel_value(daemon.uses_v2, &lease_key(subnet), Some(lease));
        let text = format!(
            "FLANNEL_NETWORK={network}\nFLANNEL_SUBNET={}/{size}\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ={}\n",
            subnet.hosts().next()?,
            daemon.flag("ip-masq") == "true",
        );
        machine.put(SUBNET_FILE, text.as_bytes(), 0o644);
        machine.lost_routes.clear();
        machine.flanneld.as_mut()?.subnet = Some(subnet);
        Some(())
    }

    fn end_flanneld(&mut self, unit: Unit, cleanly: bool) {
        if let Some(daemon) = self.machine(unit).flanneld.take() {
            self.main_process_ended(unit, &daemon.service, cleanly);
        }
    }

    pub fn kill_flanneld(&mut self, unit: Unit) {
        self.end_flanneld(unit, false);
    }

    /// The subnet that the machine's flanneld holds.
    pub fn lease_of(&self, unit: Unit) -> Option<IpNet> {
        self.machines[&unit].flanneld.as_ref()?.subnet
    }

    pub fn delete_lease(&mut self, unit: Unit) {
        let daemon = self.machines[&unit].flanneld.as_ref().expect("no flanneld");
        let key = lease_key(daemon.subnet.expect("no lease"));
        self.etcds[0].set_flannel_value(daemon.uses_v2, &key, None);
    }

    pub fn lose_flannel_device(&mut self, unit: Unit) {
        self.machine(unit).remove(DEVICE);
    }

    /// Whether packets for the machine's subnet arrive: flanneld runs, and its lease names its device.
    pub fn flannel_works(&self, unit: Unit) -> bool {
        let machine = &self.machines[&unit];
        let agrees = |daemon: &Daemon| {
            // The kernel goes on forwarding while flanneld starts again.
            let key = lease_key(daemon.subnet.or(daemon.previous)?);
            let lease = self.etcds[0].flannel_value(daemon.uses_v2, &key)?;
            let mac = machine.text(format!("{DEVICE}/address"))?;
            Some(lease["BackendData"]["VtepMAC"] == mac.trim())
        };
        machine.flanneld.as_ref().and_then(agrees) == Some(true)
    }

    /// The kernel's routes or neighbours, as flanneld and the CNI plugin leave them.
    pub(super) fn flannels_table(&self, unit: Unit, path: &Path) -> Option<String> {
        let machine = &self.machines[&unit];
        let uses_v2 = machine.flanneld.as_ref()?.uses_v2;
        let others = || {
            self.etcds[0]
                .leases(uses_v2)
                .into_keys()
                .filter(|at| Some(*at) != self.lease_of(unit))
        };
        let number = |address| match address {
            IpAddr::V4(address) => u32::from_ne_bytes(address.octets()),
            IpAddr::V6(_) => panic!("the stand-in lacks IPv6"),
        };
        let route = |device, to: IpNet| {
            format!(
                "{device} {:08X} 0 0 0 0 0 {:08X}\n",
                number(to.addr()),
                number(to.netmask())
            )
        };
        Some(match path.to_str()? {
            "/proc/net/arp" => others()
                .map(|at| format!("{} 0x1 0x6 ee * flannel.1\n", at.addr()))
                .collect(),
            "/proc/net/route" => {
                let to_nodes = others().filter(|at| !machine.lost_routes.contains(at));
                let to_pods = machine
                    .pod_routes
                    .iter()
                    .map(|at| route("cali0", (*at).into()));
                to_nodes
                    .map(|at| route("flannel.1", at))
                    .chain(to_pods)
                    .chain([route("eth0", IpNet::default())])
                    .collect()
            }
            _ => return None,
        })
    }

    /// Canal's way to a pod's address: all from the CNI file, and nothing from flanneld.
    pub(super) fn network_a_canal_pod(&mut self, unit: Unit) -> Result<IpAddr, &'static str> {
        let machine = &self.machines[&unit];
        let file = machine.text(CNI_FILE).ok_or("no CNI file")?;
        let file: Value = serde_json::from_str(&file).map_err(|_| "a bad CNI file")?;
        machine.file("/opt/cni/bin/calico").ok_or("no CNI plugin")?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let plugin = &file["plugins"][0];
        let certificate = machine.text(text(&plugin["etcd_cert_file"]));
        let etcd = self.dial(
            &text(&plugin["etcd_endpoints"]),
            &certificate.unwrap_or_default(),
        );
        if self.etcds[etcd.map_err(|_| "etcd is unreachable")?].datastore_ready() != Some(true) {
            return Err("Calico is currently not ready to process requests");
        }
        let subnet = range_of(&plugin["ipam"]["subnet"]).ok_or("no IP ranges specified")?;
        if subnet != subnet.trunc() {
            return Err("the network has host bits set");
        }
        let path = |address| format!("/var/lib/cni/networks/{}/{address}", text(&file["name"]));
        // The first address is the gateway's.
        let mut addresses = subnet.hosts().skip(1);
        let address = addresses.find(|at| machine.file(path(*at)).is_none());
        let address = address.ok_or("no IP addresses available")?;
        self.machine(unit)
            .put(path(address), b"5ca1ab1e\r\neth0", 0o644);
        self.machine(unit).pod_routes.insert(address);
        Ok(address)
    }
}
