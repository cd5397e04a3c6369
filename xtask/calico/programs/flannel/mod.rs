//! `flanneld` on etcd, with the VXLAN backend: a real device, and real routes over it.
//!
//! It follows v0.22, or v0.11 when stamped with a release before v0.18. It leaves out IPv6, direct
//! routing, the other backends and iptables rules.

mod flags;
mod lease;
mod network;
mod registry;
mod vxlan;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;

use crate::health;
use crate::process::{self, STAMP, var};
use flags::Flags;
use lease::Held;
use network::Network;
use registry::Registry;
use vxlan::{Device, Interface};

/// The stand-in polls where Flannel watches.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub fn run(args: &[String]) -> Result<()> {
    let flags = match Flags::parse(args) {
        Ok(flags) => flags,
        // Flannel's usage text ends the program with status 0.
        Err(error) => {
            eprintln!("{error}\nUsage: flanneld [OPTION]...");
            return Ok(());
        }
    };
    if flags.is_on("version") {
        eprintln!("{}", STAMP.version);
        return Ok(());
    }
    let margin = flags.renewal_margin()?;
    process::exit_on_sigterm()?;
    let registry = Registry::open(&flags).context("Failed to create SubnetManager")?;
    if let Some(address) = flags.health_address() {
        let status = |path: &str| match path {
            "/healthz" => health::OK,
            _ => health::NOT_FOUND,
        };
        health::serve(&address, status).context("Start healthz server")?;
    }

    let network = wait_for_network(&registry);
    let (mut device, mut held) = register(&flags, &registry, &network)?;
    match write_subnet_file(&flags, &network, held.subnet, device.mtu) {
        Ok(()) => println!("Wrote subnet file to {}", flags.get("subnet-file")),
        Err(error) => eprintln!("Failed to write subnet file: {error:#}"),
    }
    if let Err(error) = notify_systemd() {
        eprintln!("Failed to notify systemd the message READY=1 {error:#}");
    }

    loop {
        match registry.leases() {
            Ok(leases) if !held.follow(&registry, &leases, margin) => {
                eprintln!("Lease has been revoked. Shutting down daemon.");
                return Ok(());
            }
            Ok(leases) => device.follow(leases, held.subnet),
            Err(error) => eprintln!("Watch of subnet leases failed: {error:#}"),
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// It is read once, and never watched.
fn wait_for_network(registry: &Registry) -> Network {
    loop {
        match registry.network().and_then(|text| Network::parse(&text)) {
            Ok(network) => return network,
            Err(error) => eprintln!("Couldn't fetch network config: {error:#}"),
        }
        thread::sleep(Duration::from_secs(1));
    }
}

fn register(flags: &Flags, registry: &Registry, network: &Network) -> Result<(Device, Held)> {
    let interface = Interface::find(flags.all("iface"), flags.get("public-ip"))?;
    let backend = &network.backend;
    ensure!(
        backend.kind == "vxlan",
        "Error fetching backend: the flanneld stand-in lacks {}",
        backend.kind
    );
    let public = match flags.get("public-ip") {
        "" => interface.address,
        given => given.parse().context("invalid public IP address")?,
    };
    let device = Device::ensure(&interface, backend).context("Error registering network")?;
    let claim = lease::Claim::new(public, backend.vni, &device.mac);
    let held = Held::acquire(registry, network, claim, previous_subnet(flags))
        .context("Error registering network: failed to acquire lease")?;
    device.configure(held.subnet, network.range)?;
    Ok((device, held))
}

fn previous_subnet(flags: &Flags) -> Option<Ipv4Net> {
    let text = fs::read_to_string(flags.get("subnet-file")).ok()?;
    let value = (text.lines()).find_map(|line| line.strip_prefix("FLANNEL_SUBNET="))?;
    value.parse().ok().as_ref().map(Ipv4Net::trunc)
}

fn write_subnet_file(flags: &Flags, network: &Network, subnet: Ipv4Net, mtu: u32) -> Result<()> {
    let path = Path::new(flags.get("subnet-file"));
    let first = subnet.hosts().next().context("an empty subnet")?;
    let text = format!(
        "FLANNEL_NETWORK={}\nFLANNEL_SUBNET={first}/{}\nFLANNEL_MTU={mtu}\nFLANNEL_IPMASQ={}\n",
        network.range,
        subnet.prefix_len(),
        flags.is_on("ip-masq"),
    );
    path.parent().map(fs::create_dir_all).transpose()?;
    let staged = path.with_extension("tmp");
    fs::write(&staged, text)?;
    Ok(fs::rename(staged, path)?)
}

fn notify_systemd() -> Result<()> {
    let name = var("NOTIFY_SOCKET");
    let address = match name.strip_prefix('@') {
        _ if name.is_empty() => return Ok(()),
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(&name)?,
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address)?;
    Ok(())
}
