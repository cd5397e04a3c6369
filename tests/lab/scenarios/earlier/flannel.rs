//! The part of each earlier canal charm that ran Flannel.

use anyhow::Result;
use serde_json::json;
use xtask::lab::{Content, FLANNEL_RELEASE, Machine};

use super::{Generation, Site, host};
use crate::support::flannel::{self, CONFIG_KEY};

/// The charms had it until 2023. It keeps its data in etcd's v2 keyspace.
pub const OLD_RELEASE: &str = "v0.11.0";
pub const SERVICE: &str = "/lib/systemd/system/flannel.service";
pub const CREDENTIALS_DIR: &str = "/etc/ssl/flannel";

/// Returns when every machine has its subnet.
pub(super) fn install(site: &Site) -> Result<()> {
    let lab = site.lab;
    let network = json!({"Network": site.cidr(), "Backend": {"Type": "vxlan"}}).to_string();
    let release = if site.generation == Generation::Reactive {
        lab.etcd().put(CONFIG_KEY, &network)?;
        FLANNEL_RELEASE
    } else {
        lab.etcd().v2(&["set", CONFIG_KEY, &network])?;
        OLD_RELEASE
    };
    lab.attach(&lab.flannel_resource(release)?)?;
    lab.juju().settle()?;

    let programs = lab.calico().flannel_resource(release)?;
    for machine in lab.machines() {
        for entry in &programs {
            if let Content::File(bytes) = &entry.content {
                host::install_program(machine, &format!("/usr/local/bin/{}", entry.path), bytes)?;
            }
        }
        start(site, machine)?;
    }
    let what = "the earlier charm's Flannel has its subnets";
    lab.watch_for(what, || flannel::subnets(lab).map(|_| Some(())))
}

fn start(site: &Site, machine: &Machine) -> Result<()> {
    let has_run = machine.has_file(flannel::SUBNET_FILE)?;
    let mut flags = format!("-iface=eth0 -etcd-endpoints={}", site.endpoints());
    for part in ["cert", "key", "ca"] {
        let path = format!("{CREDENTIALS_DIR}/client-{part}.pem");
        // That charm writes them once, and not again after a refresh.
        if !has_run {
            machine.write_file(&path, &site.etcd[&format!("client_{part}")])?;
        }
        flags += &format!(" -etcd-{part}file={path}");
    }
    if site.generation == Generation::Reactive {
        flags += " --ip-masq";
    }
    let unit = format!(
        "[Unit]\n\
         Description=Stand-in for an earlier charm's Flannel service\n\
         [Service]\n\
         ExecStart=/usr/local/bin/flanneld {flags}\n\
         Restart=on-failure\n\
         [Install]\n\
         WantedBy=multi-user.target\n"
    );
    machine.write_file(SERVICE, unit)?;
    machine.exec("systemctl enable --now flannel").map(drop)
}
