//! What each machine's kernel, programs and kube-proxy allow.

use std::net::Ipv4Addr;

use super::options::Options;
use crate::calico::Release;
use crate::calico::capability::Capability;
use crate::cluster;
use crate::cluster::records::{Support, report_record};
use crate::condition::{Reason, Seen};
use crate::config::Problem;
use crate::juju::UnitName;
use crate::words::name_some;
use crate::world::World;

/// Where kube-proxy serves its metrics by default, and says which mode it is in.
const KUBE_PROXY_PORT: u16 = 10249;
/// The oldest kernel that upstream supports nftables on.
const NFTABLES_KERNEL: (u32, u32) = (5, 13);

fn kernel(world: &World) -> Seen<String> {
    let release = world.read_text("/proc/sys/kernel/osrelease")?;
    Ok(release.unwrap_or_default().trim().into())
}

/// Whether the module is loaded or built in, or is there to be loaded.
pub fn has_wireguard(world: &World) -> Seen<bool> {
    let modules = format!("/lib/modules/{}/kernel", kernel(world)?);
    // The second is where Ubuntu has it for kernels before 5.6.
    let [usual, backport] =
        ["drivers/net/wireguard", "wireguard"].map(|folder| format!("{modules}/{folder}"));
    Ok(world
        .first_file(&["/sys/module/wireguard", &usual, &backport])?
        .is_some())
}

fn kube_proxy_mode(world: &World) -> Option<String> {
    let answer = world.http_get((Ipv4Addr::LOCALHOST, KUBE_PROXY_PORT).into(), "/proxyMode");
    let answer = String::from_utf8(answer.ok()?).ok()?;
    let mode = answer.split_once("\r\n\r\n")?.1.trim();
    ["iptables", "ipvs", "nftables"]
        .contains(&mode)
        .then(|| mode.into())
}

/// This machine's. While kube-proxy restarts, its mode stays as it was last reported.
pub fn support(world: &World) -> Seen<Support> {
    let last = report_record(world, world.unit())?
        .contents
        .and_then(|report| report.support);
    Ok(Support {
        kernel: kernel(world)?,
        has_wireguard: has_wireguard(world)?,
        has_nft: world.first_file(&["/usr/sbin/nft", "/sbin/nft"])?.is_some(),
        kube_proxy: kube_proxy_mode(world).or(last.and_then(|last| last.kube_proxy)),
    })
}

fn is_older(kernel: &str, than: (u32, u32)) -> bool {
    let mut numbers = kernel
        .split(|c: char| !c.is_ascii_digit())
        .flat_map(str::parse);
    numbers
        .next()
        .zip(numbers.next())
        .is_some_and(|version| version < than)
}

/// A unit, whether it has a kubelet, and what it has said of its machine.
type Machine = (UnitName, bool, Option<Support>);

fn own_machine(world: &World) -> Seen<Machine> {
    let has_kubelet = !matches!(cluster::local_node(world), Ok(None));
    Ok((world.unit().clone(), has_kubelet, Some(support(world)?)))
}

/// `oldest` is the oldest release that runs or is about to.
pub fn objections(world: &World, options: &Options, oldest: Release) -> Seen<Vec<Problem>> {
    if options.encrypted.is_empty() && !options.nftables {
        return Ok(Vec::new());
    }
    let mut machines = vec![own_machine(world)?];
    let others = cluster::reports(world)?
        .into_iter()
        .filter(|report| report.unit != *world.unit());
    machines.extend(others.map(|report| (report.unit, !report.lacks_kubelet, report.support)));
    machines.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(problems(
        &machines,
        options,
        oldest,
        cluster::has_run(world)?,
    ))
}

/// For a machine that has joined or changed since the option was accepted.
pub fn check_nftables(world: &World) -> Seen<String> {
    let options = world.options::<Options>()?;
    if !options.nftables {
        return Ok("the option is off".into());
    }
    let (release, has_run) = (
        cluster::rollout(world)?.active.release,
        cluster::has_run(world)?,
    );
    let all = problems(&[own_machine(world)?], options, release, has_run);
    match all.iter().find(|problem| problem.option == "nftables") {
        Some(problem) => Err(Reason::ConfigWarning.with(problem)),
        None => Ok("the kernel and kube-proxy suit it".into()),
    }
}

fn problems(
    machines: &[Machine],
    options: &Options,
    oldest: Release,
    has_run: bool,
) -> Vec<Problem> {
    let (encrypts, nftables) = (!options.encrypted.is_empty(), options.nftables);
    let mut problems = Vec::new();
    let mut refuse =
        |option, applies: bool, lacks: &dyn Fn(bool, Option<&Support>) -> bool, text: &str| {
            let lacking = machines.iter().filter(|(_, has_kubelet, support)| {
                applies && lacks(*has_kubelet, support.as_ref())
            });
            let units = name_some(lacking.map(|(unit, ..)| unit));
            problems.extend(
                (!units.is_empty()).then(|| Problem::new(option, format!("on {units} {text}"))),
            );
        };
    let option = if encrypts { "wireguard" } else { "nftables" };
    refuse(
        option,
        true,
        &|_, it| it.is_none(),
        "the charm has yet to look at the kernel; finish the refresh",
    );
    refuse(
        "wireguard",
        encrypts,
        &|_, it| it.is_some_and(|it| !it.has_wireguard),
        "the kernel has no WireGuard, and would send plain text; install the module, or for LXD load it on the host",
    );
    let (major, minor) = NFTABLES_KERNEL;
    refuse(
        "nftables",
        nftables,
        &|_, it| it.is_some_and(|it| is_older(&it.kernel, NFTABLES_KERNEL)),
        &format!("the kernel is older than {major}.{minor}; upgrade it"),
    );
    refuse(
        "nftables",
        nftables && !oldest.has(Capability::ClearsOtherDataplane),
        &|_, it| it.is_some_and(|it| !it.has_nft),
        "there is no nft, which the charm needs to clear Felix's old rules; install the package nftables",
    );
    // On a new cluster the principal starts kube-proxy only once it has the pod range.
    refuse(
        "nftables",
        nftables,
        &|has_kubelet, it| {
            it.is_some_and(|it| {
                it.kube_proxy
                    .as_ref()
                    .map_or(has_kubelet && has_run, |mode| mode != "nftables")
            })
        },
        &format!(
            "kube-proxy does not say at port {KUBE_PROXY_PORT} that its mode is nftables; set proxy-extra-config='{{mode: nftables}}' on the principals first"
        ),
    );
    problems
}
