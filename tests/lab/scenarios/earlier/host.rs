//! What the earlier charms put on a machine.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::{Content, Entry, Machine};

use super::{Generation, Site};
use crate::support::flannel;

/// By the variable that names it: the file in `/opt/calicoctl`, and the key on the etcd relation.
pub const CREDENTIALS: [(&str, &str, &str); 3] = [
    ("ETCD_CA_CERT_FILE", "etcd-ca", "client_ca"),
    ("ETCD_CERT_FILE", "etcd-cert", "client_cert"),
    ("ETCD_KEY_FILE", "etcd-key", "client_key"),
];

/// host-local files the addresses that it has given under this name.
pub const CANAL_NETWORK: &str = "cdk-canal";

const MOUNTS: [&str; 5] = [
    "/lib/modules",
    "/opt/calicoctl",
    "/var/lib/calico",
    "/var/log/calico",
    "/var/run/calico",
];

pub fn install_credentials(site: &Site) -> Result<()> {
    for machine in site.lab.machines() {
        for (_, file, key) in CREDENTIALS {
            machine.write_file(&format!("/opt/calicoctl/{file}"), &site.etcd[key])?;
        }
        // The controllers read them as a user of their own.
        machine.exec("chmod 644 /opt/calicoctl/etcd-*")?;
    }
    Ok(())
}

pub fn etcd_environment(site: &Site) -> Vec<(&'static str, String)> {
    let files = CREDENTIALS.map(|(name, file, _)| (name, format!("/opt/calicoctl/{file}")));
    let endpoints = [("ETCD_ENDPOINTS", site.endpoints().to_owned())];
    files.into_iter().chain(endpoints).collect()
}

/// Unpacks the `calico` resource.
pub fn install_programs(machine: &Machine, resource: &[Entry]) -> Result<()> {
    for entry in resource {
        let folder = match entry.path.as_str() {
            "calicoctl" => "/opt/calicoctl",
            _ => "/opt/cni/bin",
        };
        if let Content::File(bytes) = &entry.content {
            install_program(machine, &format!("{folder}/{}", entry.path), bytes)?;
        }
    }
    Ok(())
}

pub fn install_program(machine: &Machine, path: &str, content: &[u8]) -> Result<()> {
    // It may be running.
    machine.write_file(&format!("{path}.new"), content)?;
    machine
        .exec(&format!("chmod 755 {path}.new; mv {path}.new {path}"))
        .map(drop)
}

pub fn install_calicoctl_wrapper(site: &Site, machine: &Machine) -> Result<()> {
    let exports = etcd_environment(site).into_iter();
    let exports = exports.map(|(name, value)| format!("export {name}={value}\n"));
    machine.write_file("/opt/calicoctl/calicoctl.env", exports.collect::<String>())?;
    let script =
        b"#!/bin/sh\n. /opt/calicoctl/calicoctl.env\nexec /opt/calicoctl/calicoctl \"$@\"\n";
    install_program(machine, "/usr/local/bin/calicoctl", script)
}

/// The network of the charms that ran the agent as a service.
pub fn write_cni_file(site: &Site, machine: &Machine, kubeconfig: &str) -> Result<()> {
    let mut calico = json!({
        "type": "calico",
        "policy": {"type": "k8s"},
        "kubernetes": {"kubeconfig": kubeconfig},
    });
    for (name, value) in etcd_environment(site) {
        calico[name.to_lowercase()] = Value::from(value);
    }
    let first = if !site.is_canal() {
        calico["ipam"] = json!({"type": "calico-ipam"});
        calico
    } else if site.generation == Generation::Calico2 {
        json!({"type": "flannel", "delegate": calico})
    } else {
        // The host bits were cleared from 2023 on. Debian's host-local would refuse them.
        calico["ipam"] =
            json!({"type": "host-local", "subnet": flannel::subnet(machine)?.to_string()});
        calico
    };
    let ports = json!({"type": "portmap", "snat": true, "capabilities": {"portMappings": true}});
    let (name, version) = match site.is_canal() {
        true => (CANAL_NETWORK, "0.3.0"),
        false => ("calico-k8s-network", "0.3.1"),
    };
    let network = json!({"name": name, "cniVersion": version, "plugins": [first, ports]});
    let path = format!("/etc/cni/net.d/10-{}.conflist", site.lab.charm().name());
    machine.write_file(&path, network.to_string())
}

/// Runs the agent's container from a service. It has no health port.
///
/// The real service removed the container through the charm's Python, which a refresh breaks. So
/// here too, the container outlives a stop.
pub fn start_agent(site: &Site, machine: &Machine, more: &[(&'static str, String)]) -> Result<()> {
    let backend = if site.is_canal() { "none" } else { "bird" };
    let mut environment = etcd_environment(site);
    environment.extend([
        ("NODENAME", machine.hostname().into()),
        ("IP", machine.address().to_string()),
        ("NO_DEFAULT_POOLS", "true".into()),
        ("CALICO_NETWORKING_BACKEND", backend.into()),
        ("FELIX_DEFAULTENDPOINTTOHOSTACTION", "ACCEPT".into()),
    ]);
    let variables = environment.iter().chain(more);
    let variables = variables.map(|(name, value)| format!(" --env {name}={value}"));
    let mounts =
        MOUNTS.map(|path| format!(" --mount type=bind,src={path},dst={path},options=rbind:rw"));
    let flags: String = variables.chain(mounts).collect();
    let (folders, image) = (MOUNTS.join(" "), site.text("calico-node-image"));
    let unit = format!(
        "[Unit]\n\
         Description=Stand-in for an earlier charm's agent\n\
         [Service]\n\
         ExecStartPre=-/usr/bin/ctr task delete --force calico-node\n\
         ExecStartPre=-/usr/bin/ctr container delete calico-node\n\
         ExecStartPre=/bin/mkdir -p {folders}\n\
         ExecStart=/usr/bin/ctr run --rm --net-host --privileged{flags} {image} calico-node\n\
         KillSignal=SIGKILL\n\
         Restart=always\n\
         RestartSec=10\n\
         [Install]\n\
         WantedBy=multi-user.target\n"
    );
    machine.write_file("/lib/systemd/system/calico-node.service", unit)?;
    machine.exec("systemctl enable --now calico-node").map(drop)
}

pub fn wait_for_agents(site: &Site, check: &str) -> Result<()> {
    let what = "the earlier charm's agents have started";
    site.lab.watch_for(what, || {
        let mut machines = site.lab.machines();
        machines.try_for_each(|machine| machine.exec(check).map(drop))?;
        Ok(Some(()))
    })
}
