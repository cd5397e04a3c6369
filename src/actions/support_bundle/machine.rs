//! What a bundle has from the machine itself, and so also while etcd and the API server are down.

use std::path::{Path, PathBuf};

use super::archive::{Bundle, MAX_FILE};
use crate::calico::cni::conf_path;
use crate::condition::Seen;
use crate::features::bgp;
use crate::features::dataplane::rules;
use crate::host::ReadOnly;
use crate::paths::{CNI_BIN_DIR, CNI_CONFIG_DIR};
use crate::world::World;

const JOURNAL_LINES: usize = 3000;
/// With room for what scrubbing adds, as a file's end is what would be cut.
const LOG_BYTES: usize = MAX_FILE / 2;
/// The kubelet keeps the logs of each pod's containers here.
const POD_LOGS: &str = "/var/log/pods";
const MAX_POD_LOGS: usize = 16;

pub fn collect(world: &World, bundle: &mut Bundle) {
    let files = world.files();
    let [conditions, _] = files.conditions();
    let kernel = PathBuf::from("/proc/version");
    for path in [
        files.store(),
        conditions,
        files.evidence(),
        conf_path(world.networking()),
        kernel,
    ] {
        let name = format!("machine/{}", path.file_name().unwrap_or_default().display());
        let text = world.read_text(&path).map_err(|why| why.summary());
        bundle.add(
            &name,
            text.and_then(|text| text.ok_or("there is no such file".into())),
        );
    }
    let listing = |folder| {
        Ok(format!(
            "{folder}: {}\n",
            world.list_files(folder)?.join(" ")
        ))
    };
    let listings: Seen<String> = [CNI_CONFIG_DIR, CNI_BIN_DIR]
        .into_iter()
        .map(listing)
        .collect();
    bundle.add("machine/cni-files.txt", listings);
    if world.networking().is_calico() {
        bundle.add(
            "network/bgp-sessions.txt",
            bgp::ask_bird(world, "protocols all"),
        );
        bundle.add("network/bgp-routes.txt", bgp::ask_bird(world, "route all"));
    }
    for (name, query) in [
        ("network/interfaces.txt", ReadOnly::interfaces()),
        (
            "network/routes-ipv4.txt",
            ReadOnly::routes("-4", &["table", "all"]),
        ),
        (
            "network/routes-ipv6.txt",
            ReadOnly::routes("-6", &["table", "all"]),
        ),
        ("network/rules-ipv4.txt", ReadOnly::routing_rules("-4")),
        ("network/rules-ipv6.txt", ReadOnly::routing_rules("-6")),
        (
            "logs/calico-services.log",
            ReadOnly::journal("calico*", JOURNAL_LINES),
        ),
        (
            "logs/flannel.log",
            ReadOnly::journal("flannel.service", JOURNAL_LINES),
        ),
    ] {
        bundle.add(name, printed(world, &query));
    }
    for (save, _) in rules::IPTABLES {
        bundle.add(
            &format!("network/{save}.txt"),
            printed(world, &ReadOnly::all_iptables_rules(save)),
        );
    }
    let tables = printed(world, &ReadOnly::nftables_tables()).unwrap_or_default();
    for family in ["ip", "ip6"] {
        if tables.contains(&format!("{family} calico")) {
            let table = printed(world, &ReadOnly::nftables_table(family, "calico"));
            bundle.add(&format!("network/nftables-{family}.txt"), table);
        }
    }
    let of_unit = format!("/var/log/juju/unit-{}.log", world.unit().slug());
    let logs = [
        ("juju", &*of_unit),
        ("cni", "/var/log/calico/cni/cni.log"),
        ("felix", "/var/log/calico/felix/current"),
    ];
    let logs = logs.map(|(name, path)| (format!("{name}.log"), PathBuf::from(path)));
    for (name, path) in logs.into_iter().chain(pod_logs(world)) {
        if world.has_file(&path) != Ok(false) {
            bundle.add(
                &format!("logs/{name}"),
                printed(world, &ReadOnly::tail(&path, LOG_BYTES)).map(whole_lines),
            );
        }
    }
}

fn printed(world: &World, query: &ReadOnly) -> Result<String, String> {
    world
        .query(query)
        .map_err(|why| why.summary())?
        .map_err(|failure| failure.to_string())
}

/// A line that was cut may begin in the middle of a secret, which would then not be known.
fn whole_lines(tail: String) -> String {
    match tail.len() < LOG_BYTES {
        true => tail,
        false => tail.split_once('\n').unwrap_or_default().1.into(),
    }
}

/// Those of Calico's containers, of their present run and the one before.
fn pod_logs(world: &World) -> Vec<(String, PathBuf)> {
    let (mut logs, list) = (Vec::new(), |folder: &Path| {
        world.list_files(folder).unwrap_or_default()
    });
    for pod in list(POD_LOGS.as_ref())
        .iter()
        .filter(|pod| pod.starts_with("kube-system_calico-"))
    {
        let (folder, name) = (
            Path::new(POD_LOGS).join(pod),
            pod.split('_').nth(1).unwrap_or(pod),
        );
        for container in list(&folder) {
            let folder = folder.join(&container);
            let runs = list(&folder)
                .into_iter()
                .filter(|file| file.ends_with(".log"));
            logs.extend(runs.map(|run| (format!("{name}/{container}.{run}"), folder.join(run))));
        }
    }
    logs.truncate(MAX_POD_LOGS);
    logs
}
