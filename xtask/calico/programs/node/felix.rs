//! What shows of Felix from outside: its health endpoint and the MTU file.

use std::fs;

use anyhow::{Context, Result};

use super::MTU_FILE;
use crate::datastore::Datastore;
use crate::health;
use crate::process::{self, STAMP, var, var_or};
use crate::resources::cluster;
use crate::resources::node::Family;
use crate::resources::pool::Pool;

pub fn health_address() -> String {
    format!("127.0.0.1:{}", var_or("FELIX_HEALTHPORT", "9099"))
}

/// Like Felix, reports good health whether or not the datastore is locked.
pub fn serve_health() -> Result<()> {
    if var("FELIX_HEALTHENABLED").eq_ignore_ascii_case("true") {
        let status = |path: &str| match path {
            "/readiness" if STAMP.never_ready => health::UNAVAILABLE,
            "/readiness" | "/liveness" => health::OK,
            _ => health::NOT_FOUND,
        };
        health::serve(&health_address(), status).context("Felix health endpoint")?;
    }
    Ok(())
}

/// Tells the CNI plugin the smallest MTU among the encapsulations in use.
pub fn update_mtu_file(store: &Datastore) -> Result<()> {
    if !cluster::is_ready(&cluster::require(store)?) {
        return Ok(());
    }
    let host = host_mtu();
    let tunnel_mtu = |pool: &Pool| {
        let (variable, overhead) = match pool.family() {
            Family::V4 if pool.uses_ipip() => ("FELIX_IPINIPMTU", 20),
            Family::V4 if pool.uses_vxlan() => ("FELIX_VXLANMTU", 50),
            Family::V6 if pool.uses_vxlan() => ("FELIX_VXLANMTUV6", 70),
            _ => return None,
        };
        let given = var(variable).parse().ok().filter(|&mtu| mtu != 0);
        given.or(host.checked_sub(overhead))
    };
    let smallest = Pool::list(store)?.iter().filter_map(tunnel_mtu).min();
    let text = smallest.unwrap_or(host).to_string();
    if process::read(MTU_FILE).ok().as_ref() != Some(&text) {
        process::write(MTU_FILE, &text)?;
    }
    Ok(())
}

fn host_mtu() -> u32 {
    let interfaces = fs::read_dir("/sys/class/net").into_iter().flatten();
    let mtus = interfaces.flatten().filter_map(|interface| {
        let name = interface.file_name().into_string().ok()?;
        let is_physical = ["en", "eth", "wl"].iter().any(|p| name.starts_with(p));
        let mtu = fs::read_to_string(interface.path().join("mtu")).ok()?;
        mtu.trim().parse().ok().filter(|_| is_physical)
    });
    mtus.min().unwrap_or(1500)
}
