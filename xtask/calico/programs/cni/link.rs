//! The veth pair between a pod and its host.

use std::path::Path;

use anyhow::Result;
use duct::cmd;
use ipnet::IpNet;

use super::Request;
use crate::process::{self, output};

const HOST_MAC: &str = "ee:ee:ee:ee:ee:ee";

pub fn host_name(namespace: &str, pod: &str) -> String {
    let digest = sha1_smol::Sha1::from(format!("{namespace}.{pod}")).digest();
    format!("cali{:.11}", digest.to_string())
}

pub fn create(request: &Request, host: &str, mtu: u64, addresses: &[IpNet]) -> Result<()> {
    let (pod, netns) = (&request.interface, &request.netns);
    // An earlier sandbox of the same pod may have left its link behind.
    if ip(&[format!("link show {host}")], None).is_ok() {
        ip(&[format!("link del {host}")], None)?;
    }
    let mut outside = vec![
        format!(
            "link add {host} mtu {mtu} address {HOST_MAC} type veth \
             peer name {pod} mtu {mtu} netns {netns}"
        ),
        format!("link set {host} up"),
    ];
    let mut inside = vec![format!("link set {pod} up")];
    for address in addresses {
        let (gateway, flags) = match address {
            IpNet::V4(_) => ("169.254.1.1", ""),
            IpNet::V6(_) => ("fe80::ecee:eeff:feee:eeee", "nodad"),
        };
        outside.push(format!("route replace {address} dev {host}"));
        // Calico uses proxy ARP, which needs the default route that a lab machine may lack.
        inside.extend([
            format!("address add {address} dev {pod} {flags}"),
            format!("neighbour add {gateway} lladdr {HOST_MAC} dev {pod} nud permanent"),
            format!("route add default via {gateway} dev {pod} onlink"),
        ]);
    }
    ip(&outside, None)?;
    ip(&inside, Some(netns))?;
    process::write(&format!("/proc/sys/net/ipv4/conf/{host}/forwarding"), "1")
}

/// Removes the pair by its inner end, since the outer name may belong to a newer sandbox by now.
pub fn remove(request: &Request) -> Result<()> {
    let (pod, netns) = (&request.interface, Some(request.netns.as_str()));
    if Path::new(&request.netns).exists() && ip(&[format!("link show {pod}")], netns).is_ok() {
        ip(&[format!("link del {pod}")], netns)?;
    }
    Ok(())
}

fn ip(commands: &[String], netns: Option<&str>) -> Result<()> {
    let program = match netns {
        Some(netns) => cmd!("nsenter", format!("--net={netns}"), "ip", "-batch", "-"),
        None => cmd!("ip", "-batch", "-"),
    };
    output(&program.stdin_bytes(commands.join("\n") + "\n")).map(drop)
}
