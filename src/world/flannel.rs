//! Flannel: its keys in etcd, and what it has made of them on this machine.

use std::net::IpAddr;
use std::path::Path;

use ipnet::Ipv4Net;

use super::{World, etcd_trouble};
use crate::datastore::{Entry, Write};
use crate::flannel::service::{self, Version};
use crate::flannel::{
    self, LEASES, Lease, NETWORK_KEY, Network, SUBNET_FILE, SubnetFile, carry_over,
};
use crate::health::{Condition, Reason, Seen};
use crate::host::Command;
use crate::reactive::Digest;

impl World {
    fn entry(&self, key: &str) -> Seen<Option<Entry>> {
        self.datastore()?.get(key).map_err(etcd_trouble)
    }

    fn v2_value(&self, key: &str) -> Seen<Option<Vec<u8>>> {
        let tree = self.v2(key)?;
        Ok(tree.and_then(|tree| Some(tree.get(key)?.clone().into())))
    }

    /// The write to one of Flannel's keys in the v3 keyspace, if it stays as it was read.
    pub fn flannel_write(&self, key: &str, value: Option<Vec<u8>>) -> Seen<Write> {
        Ok(Write {
            if_revision: self.entry(key)?.map_or(0, |entry| entry.revision),
            key: key.into(),
            value,
        })
    }

    /// As Flannel from v0.18 reads it.
    pub fn v3_network(&self) -> Seen<Option<Network>> {
        parse_network(self.entry(NETWORK_KEY)?.map(|entry| entry.value))
    }

    pub fn v2_network(&self) -> Seen<Option<Network>> {
        parse_network(self.v2_value(NETWORK_KEY)?)
    }

    pub fn flannel_network(&self) -> Seen<Option<Network>> {
        self.v3_network()?
            .map_or_else(|| self.v2_network(), |network| Ok(Some(network)))
    }

    /// Those of the v3 keyspace, which has a copy of each in the v2.
    pub fn flannel_leases(&self) -> Seen<Vec<Lease>> {
        let entries = self.datastore()?.list(LEASES).map_err(etcd_trouble)?;
        let parse = |entry: &Entry| Lease::parse(&entry.key, &entry.value);
        Ok(entries.iter().filter_map(parse).collect())
    }

    /// `None` where etcd does not serve its v2 API.
    fn v2_leases(&self) -> Seen<Option<Vec<Lease>>> {
        let parse = |(key, value): (&String, &String)| Lease::parse(key, value.as_bytes());
        let tree = self.v2(LEASES.trim_end_matches('/'))?;
        Ok(tree.map(|tree| tree.iter().filter_map(parse).collect()))
    }

    /// The range that nodes hold leases on. Until one does, it can change without harm.
    pub fn leased_range(&self) -> Seen<Option<Ipv4Net>> {
        let is_leased = !self.flannel_leases()?.is_empty()
            || self.v2_leases()?.is_some_and(|leases| !leases.is_empty());
        let range = match self.flannel_network()? {
            Some(network) => Some(network.range),
            // Deleting the key does not take the nodes off their network.
            None => self.subnet_file()?.map(|file| file.network),
        };
        Ok(range.filter(|_| is_leased))
    }

    /// Whether some node still renews a lease that no flanneld has taken in the v3 keyspace.
    pub fn has_old_flannel(&self) -> Seen<bool> {
        let (v2, v3) = (self.v2_leases()?, self.flannel_leases()?);
        let has_moved = |old: &Lease| {
            v3.iter()
                .any(|new| new.public_ip == old.public_ip && !new.is_carried())
        };
        Ok(!v2.unwrap_or_default().iter().all(has_moved))
    }

    /// What keeps the v3 keyspace in step with the leases of an old Flannel.
    pub fn leases_to_carry(&self, network: &Network) -> Seen<Vec<Write>> {
        let Some(v2) = self.v2_leases()? else {
            return Ok(Vec::new());
        };
        // From the one listing, so that a lease which flanneld has taken since is not overwritten.
        let entries = self.datastore()?.list(LEASES).map_err(etcd_trouble)?;
        let write = |(subnet, lease): (Ipv4Net, Option<Lease>)| {
            let key = Lease::key_of(subnet);
            let entry = entries.iter().find(|entry| entry.key == key);
            Write {
                if_revision: entry.map_or(0, |entry| entry.revision),
                value: lease.map(|lease| lease.encode()),
                key,
            }
        };
        let changes = carry_over::changes(network, &v2, &self.flannel_leases()?);
        Ok(changes.into_iter().map(write).collect())
    }

    /// With the size of its file. `None` if there is no such file.
    pub fn flanneld_at(&self, path: impl AsRef<Path>) -> Seen<Option<(Version, u64)>> {
        let path = path.as_ref().to_string_lossy();
        let Some(stat) = self.stat(path.as_ref())? else {
            return Ok(None);
        };
        let (memo, file) = (format!("version.{path}"), Digest::of(&stat));
        let remembered: Option<(Digest, Version)> = self.store.borrow().memo(&memo);
        if let Some((_, version)) = remembered.filter(|(of, _)| *of == file) {
            return Ok(Some((version, stat.size)));
        }
        let ask = Command::new(&path, ["-version"]).with_stderr();
        let printed = self.host().run(&ask);
        let printed = printed.map_err(|failure| Reason::HostFailure.with(failure))?;
        let version = Version::parse(&printed);
        self.store.borrow_mut().set_memo(&memo, &(file, &version));
        Ok(Some((version, stat.size)))
    }

    /// The interface of the `iface` option or else of the binding, if it can carry the traffic.
    pub fn flannel_interface(&self) -> Seen<String> {
        let asked = self.config()?.flannel.interface.clone();
        let bound = || {
            let first = self.binding()?.iter().find(|at| at.ip.is_ipv4());
            let first =
                first.ok_or(Reason::NoAddress.with("the cni binding has no IPv4 address"))?;
            // On some clouds Juju does not know the interface's name, or knows it by another.
            let holder = self.interfaces()?.into_iter();
            let mut holder = holder.filter(|at| at.address.addr() == first.ip);
            Seen::Ok(holder.next().map_or(first.interface.clone(), |at| at.name))
        };
        let interface = asked.map_or_else(bound, Ok)?;
        match self.ipv4_addresses_of(&interface)?.first() {
            None => Err(Reason::NoInterface.with(format!("{interface} has no IPv4 address here"))),
            // An alias such as eth0:1 is the label of an address, and no link that flanneld could find.
            Some(address) if interface.contains(':') => Ok(address.to_string()),
            Some(_) => Ok(interface),
        }
    }

    /// Like flanneld, it takes an address in place of a name.
    pub fn ipv4_addresses_of(&self, interface: &str) -> Seen<Vec<IpAddr>> {
        let interfaces = self.interfaces()?.into_iter();
        let named = interfaces
            .filter(|at| at.name == interface || at.address.addr().to_string() == interface);
        let addresses = named.map(|at| at.address.addr());
        Ok(addresses.filter(IpAddr::is_ipv4).collect())
    }

    pub fn subnet_file(&self) -> Seen<Option<SubnetFile>> {
        let text = self.read_text(SUBNET_FILE)?;
        Ok(text.as_deref().and_then(SubnetFile::parse))
    }

    fn flanneld_uses_v2(&self) -> Seen<bool> {
        let installed = self.flanneld_at(service::PROGRAM)?;
        Ok(installed.is_some_and(|(version, _)| version.uses_v2()))
    }

    /// In the keyspace that this machine's flanneld uses.
    pub fn lease_on(&self, subnet: Ipv4Net) -> Seen<Option<Lease>> {
        let key = Lease::key_of(subnet);
        let value = match self.flanneld_uses_v2()? {
            true => self.v2_value(&key)?,
            false => self.entry(&key)?.map(|entry| entry.value),
        };
        Ok(value.and_then(|value| Lease::parse(&key, &value)))
    }

    /// One attribute of a network device. `None` if there is no such device.
    pub fn device(&self, name: &str, attribute: &str) -> Seen<Option<String>> {
        let text = self.read_text(format!("/sys/class/net/{name}/{attribute}"))?;
        Ok(text.map(|text| text.trim().into()))
    }

    /// The subnet that this node may give to pods: flanneld's file, once etcd agrees with it.
    pub fn own_subnet(&self) -> Seen<(SubnetFile, Lease)> {
        let file = self.subnet_file()?;
        let file = file.ok_or_else(|| not_ready(format!("it has not written {SUBNET_FILE}")))?;
        let subnet = file.subnet();
        let lease = self.lease_on(subnet)?;
        let lease = lease.ok_or_else(|| not_ready(format!("etcd has no lease on {subnet}")))?;
        let holder = lease.public_ip;
        if self.ipv4_addresses_of(&holder.to_string())?.is_empty() {
            return Err(not_ready(format!("{subnet} is leased to {holder}")));
        }
        match self.flannel_network()?.map(|network| network.range) {
            Some(range) if range != file.network => Err(not_ready(format!(
                "it is on {}, and the network is {range}",
                file.network
            ))),
            _ => Ok((file, lease)),
        }
    }

    /// The same, once the other nodes can reach it.
    pub fn working_subnet(&self) -> Seen<SubnetFile> {
        if !self.is_unit_running(service::UNIT) {
            return Err(not_ready(format!("{} is not running", service::UNIT)));
        }
        let (file, lease) = self.own_subnet()?;
        if lease.is_carried() {
            return Err(not_ready("it has not taken its lease over yet"));
        }
        let Some((device, mac)) = lease.tunnel() else {
            return Ok(file);
        };
        let fault = match self.device(&device, "address")? {
            None => "is missing",
            Some(found) if !found.eq_ignore_ascii_case(mac) => "has another MAC than its lease",
            Some(_) if self.device(&device, "operstate")?.as_deref() == Some("down") => "is down",
            Some(_) if self.has_lost_routes(&device, &lease)? => "has no route to any other node",
            Some(_) => return Ok(file),
        };
        Err(not_ready(format!("{device} {fault}")))
    }

    /// They all go when the device goes down for a moment. While one is there, no lease is listed.
    fn has_lost_routes(&self, device: &str, own: &Lease) -> Seen<bool> {
        let Some(table) = self.read_text(flannel::ROUTE_TABLE)? else {
            return Ok(false);
        };
        let routes = flannel::routes(&table);
        if routes.iter().any(|(through, _)| *through == device) {
            return Ok(false);
        }
        let mut others = self.flannel_leases()?;
        others.retain(|lease| lease.subnet != own.subnet && lease.tunnel().is_some());
        // With `DirectRouting`, neighbours are reached without the device.
        let is_routed = |lease: &Lease| routes.iter().any(|(_, to)| *to == lease.subnet.network());
        Ok(!others.is_empty() && !others.iter().any(is_routed))
    }
}

fn not_ready(why: impl std::fmt::Display) -> Condition {
    Reason::FlannelNotReady.with(why)
}

/// What cannot be read is somebody's work all the same, and is not replaced.
fn parse_network(text: Option<Vec<u8>>) -> Seen<Option<Network>> {
    let unreadable =
        || Reason::BadFlannelNetwork.with(format!("{NETWORK_KEY} names no IPv4 range"));
    text.map(|text| Network::parse(&text).ok_or_else(unreadable))
        .transpose()
}
