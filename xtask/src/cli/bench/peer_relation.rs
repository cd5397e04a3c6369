//! What the peer relation costs under a real Juju, as the application grows.

use std::time::Instant;

use anyhow::{Result, ensure};
use juju_standin::Endpoint;
use xtask::Charm;
use xtask::components::{JUJU_DIR_VARIABLE, RealJuju};
use xtask::lab::{APPLICATION, JujuAlone};

const MACHINES: usize = 4;
const PRINCIPAL: &str = "worker";

/// The units share a few machines and have no etcd, so their other hooks have little to do.
pub fn run(sizes: &[usize]) -> Result<()> {
    ensure!(RealJuju::get()?.is_some(), "this needs {JUJU_DIR_VARIABLE}");
    let alone = JujuAlone::in_namespaces(MACHINES)?;
    let juju = &alone.juju;
    let cni = Endpoint::provides("cni", "kubernetes-cni").container_scoped();
    juju.add_application(PRINCIPAL, &[cni])?;
    juju.deploy(APPLICATION, Charm::Calico.archive()?)?;
    juju.relate(APPLICATION, PRINCIPAL)?;

    println!("| Units | Peer hooks | Other hooks of the charm | Seconds |\n|---|---|---|---|");
    let (mut units, mut earlier_runs) = (0, 0);
    for &size in sizes {
        let started = Instant::now();
        for number in units..size {
            juju.add_unit(PRINCIPAL, Some(number % MACHINES))?;
        }
        // A wait gives up after two minutes, which a step can outlast.
        while juju.settle().is_err() || juju.units(APPLICATION).len() < size {
            ensure!(
                started.elapsed().as_secs() < 3600,
                "{}",
                juju.status_table()
            );
        }
        let mut runs = juju.runs().split_off(earlier_runs);
        earlier_runs += runs.len();
        runs.retain(|run| run.unit.starts_with(APPLICATION));
        let of_peers = runs
            .iter()
            .filter(|run| run.name.starts_with("peers-"))
            .count();
        let (others, seconds) = (runs.len() - of_peers, started.elapsed().as_secs());
        println!("| {units} to {size} | {of_peers} | {others} | {seconds} |");
        units = size;
    }
    Ok(())
}
