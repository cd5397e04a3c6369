//! Whether the agent is to be a service on this machine, and what that takes.

use super::options::Options;
use super::service::Spec;
use crate::calico::Release;
use crate::calico::capability::Capability;
use crate::calico::stage::Stage;
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::config::PodNetwork;
use crate::datastore::Access;
use crate::features::bgp;
use crate::host::ReadOnly;
use crate::host::runtime::{CTR, DOCKER, Runtime};
use crate::world::World;

pub fn needs_service(world: &World, stage: &Stage) -> Seen<bool> {
    Ok(!cluster::uses_daemon_set(world, stage.release) || cluster::local_node(world)?.is_none())
}

pub fn service_spec(world: &World, stage: &Stage) -> Seen<Spec> {
    let (options, access) = (world.options::<Options>()?, world.agents_etcd()?);
    Ok(Spec {
        networking: world.networking(),
        release: stage.release,
        image: stage.images.node.clone(),
        endpoints: access.map(Access::connection_string).unwrap_or_default(),
        credentials: access.map(Access::digest).unwrap_or_default(),
        routed: cluster::routed_families(world)?,
        mtu: world.options::<PodNetwork>()?.pod_mtu,
        advertises_services: world.options::<bgp::Options>()?.advertises_services(),
        ignore_loose_rpf: options.ignore_loose_rpf && !stage.release.has(Capability::LooseRpf),
    })
}

/// Says so if this release's Felix would refuse to run with this machine's `rp_filter`.
pub fn loose_rpf_obstacle(world: &World, release: Release) -> Seen<Option<String>> {
    const RP_FILTER: &str = "/proc/sys/net/ipv4/conf/all/rp_filter";
    let is_fatal = !release.has(Capability::LooseRpf)
        && world.read_text(RP_FILTER)?.unwrap_or_default().trim() == "2"
        && !world.options::<Options>()?.ignore_loose_rpf;
    let cure = "set ignore-loose-rpf=true, or net.ipv4.conf.all.rp_filter=1";
    Ok(is_fatal.then(|| format!("{release} stops where rp_filter is 2; {cure}")))
}

pub fn find_runtime(world: &World) -> Seen<Option<Runtime>> {
    // Docker brings containerd along, so where it is in use it is the runtime.
    let in_use = [
        "/etc/systemd/system/multi-user.target.wants/docker.service",
        "/var/run/docker.sock",
    ];
    if world.first_file(&in_use)?.is_some() && world.has_file(DOCKER)? {
        return Ok(Some(Runtime::Docker(DOCKER)));
    }
    let ctr = world.first_file(&CTR)?;
    Ok(ctr.map(Runtime::Containerd))
}

pub fn runtime(world: &World) -> Seen<Runtime> {
    find_runtime(world)?.ok_or(Reason::NoRuntime.into())
}

/// Whether the container runtime prints anything for this query.
pub fn finds(world: &World, query: &ReadOnly) -> Seen<bool> {
    let found = world.query(query)?.map(|text| !text.trim().is_empty());
    found.map_err(|failure| Reason::NoRuntime.with(failure))
}
