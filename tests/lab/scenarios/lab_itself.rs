//! The lab with no charm in it. If this fails, so may any other scenario, through no fault of the charm.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use xtask::lab::{Config, Lab, MachineSpec};

const WORKER_NODE: &str = "ip-10-99-1-11.ec2.internal";

/// One test, because each lab takes a while to start.
#[test]
fn the_lab_behaves_as_a_cluster() -> Result<()> {
    let lab = Lab::start(Config {
        machines: vec![
            MachineSpec::control_plane(),
            MachineSpec::worker()
                .on_subnet(1)
                .with_node_name(WORKER_NODE),
            MachineSpec::control_plane().without_kubelet(),
        ],
        ..Config::default()
    })?;
    nodes_register(&lab)?;
    the_audit_log_names_the_writer(&lab)?;
    etcd_shows_writes(&lab)?;
    frozen_servers_hang(&lab)?;
    a_pod_gets_an_address_and_reaches_the_api(&lab)?;
    an_image_that_is_not_loaded_cannot_be_pulled(&lab)?;
    a_reboot_keeps_only_the_disk(&lab)?;
    machines_cannot_touch_the_host(&lab)?;
    nothing_is_left(lab)
}

fn nodes_register(lab: &Lab) -> Result<()> {
    let columns = "--output=jsonpath={range .items[*]}{.metadata.name} \
                   {.status.addresses[0].address},{end}";
    let nodes = lab.kubernetes().kubectl(&["get", "nodes", columns])?;
    assert_eq!(
        nodes,
        format!("{WORKER_NODE} 10.99.1.11,juju-lab-0 10.99.0.10,")
    );
    assert_eq!(lab.machine(1).exec("uname -n")?, "juju-lab-1\n");

    let role = "node-role.kubernetes.io/control-plane";
    for (node, is_control_plane) in [("juju-lab-0", true), (WORKER_NODE, false)] {
        let node = lab.kubernetes().get(&["node", node])?;
        let labelled = node["metadata"]["labels"].get(role).is_some();
        let tainted = node["spec"]["taints"].to_string().contains(role);
        assert_eq!((labelled, tainted), (is_control_plane, is_control_plane));
    }
    let across_subnets = format!("busybox ping -c 1 {}", lab.machine(1).address());
    lab.machine(2).exec(&across_subnets).map(drop)
}

fn the_audit_log_names_the_writer(lab: &Lab) -> Result<()> {
    let mark = lab.kubernetes().audit_mark()?;
    lab.machine(2).exec(
        "kubectl create configmap rehearsed --dry-run=server
         kubectl create configmap written
         kubectl get configmap written",
    )?;
    let writes = mark.writes_by("kubectl/")?;
    let [write] = &writes[..] else {
        panic!("expected one write: {writes:?}");
    };
    assert_eq!(write.user.username, "admin");
    assert_eq!(write.verb, "create");
    assert_eq!(write.object.name, "written");
    Ok(())
}

fn etcd_shows_writes(lab: &Lab) -> Result<()> {
    let etcd = lab.etcd();
    let key = "/calico/resources/v3/projectcalico.org/clusterinformations/default";
    assert_eq!(etcd.max_revision("/calico")?, 0);
    etcd.put(key, r#"{"spec":{"clusterGUID":"1","datastoreReady":true}}"#)?;
    let revision = etcd.max_revision("/calico")?;

    etcd.lock_datastore()?;
    assert_eq!(etcd.datastore_ready()?, Some(false));
    assert_eq!(etcd.get_json(key)?["spec"]["clusterGUID"], "1");
    assert!(etcd.max_revision("/calico")? > revision);
    etcd.delete(key)?;
    assert_eq!(etcd.datastore_ready()?, None);
    Ok(())
}

fn frozen_servers_hang(lab: &Lab) -> Result<()> {
    let ask_api = ["get", "--raw=/livez/ping", "--request-timeout=2s"];
    lab.etcd().freeze()?;
    assert!(lab.etcd().get("/").is_err());
    lab.etcd().thaw()?;
    lab.etcd().get("/")?;

    lab.kubernetes().freeze()?;
    assert!(lab.kubernetes().kubectl(&ask_api).is_err());
    lab.kubernetes().thaw()?;
    lab.kubernetes().get(&["nodes"]).map(drop)
}

fn a_pod_gets_an_address_and_reaches_the_api(lab: &Lab) -> Result<()> {
    let network = json!({
        "cniVersion": "0.3.1",
        "name": "plain",
        "type": "ptp",
        "ipam": {"type": "host-local", "subnet": "192.168.7.0/24"},
    });
    let worker = lab.machine(1);
    worker.write_file("/etc/cni/net.d/10-plain.conf", network.to_string())?;
    lab.wait_until("the worker is Ready", || {
        let node = lab.kubernetes().kubectl(&["get", "node", WORKER_NODE])?;
        Ok(node.contains(" Ready "))
    })?;
    let pod = lab.start_pod("plain", 1)?;
    let address = pod.wait_for_address()?.to_string();
    assert!(address.starts_with("192.168.7."), "{address}");
    let interfaces = lab.watch_for("the pod runs", || pod.exec("ip address").map(Some))?;
    assert!(interfaces.contains(&address), "{interfaces}");

    let through_service = "kubectl --server=https://10.152.183.1 get --raw=/livez/ping";
    assert_eq!(worker.exec(through_service)?, "ok");
    Ok(())
}

fn an_image_that_is_not_loaded_cannot_be_pulled(lab: &Lab) -> Result<()> {
    let images = lab.machine(2).exec("ctr -n k8s.io images list --quiet")?;
    assert!(images.contains("/cdk/calico/node:v3.29.3"), "{images}");

    let datagrams = || lab.machine(2).exec("grep ^Udp: /proc/net/snmp");
    let before = datagrams()?;
    let pull = lab
        .machine(2)
        .exec("ctr images pull registry.invalid/node:1");
    let error = pull.expect_err("there is no registry").to_string();
    assert!(error.contains("failed to resolve"), "{error}");
    assert_eq!(datagrams()?, before, "it asked a name server");
    Ok(())
}

fn a_reboot_keeps_only_the_disk(lab: &Lab) -> Result<()> {
    let worker = lab.machine(1);
    worker.exec("touch /run/lost /opt/kept")?;
    lab.reboot(1)?;
    assert!(!worker.has_file("/run/lost")?);
    assert!(worker.has_file("/opt/kept")?);
    lab.start_pod("after-reboot", 1)?.wait_for_address()?;
    Ok(())
}

fn machines_cannot_touch_the_host(lab: &Lab) -> Result<()> {
    let machine = lab.machine(0);
    machine.exec("touch /usr/bin/only-in-the-lab")?;
    assert!(!Path::new("/usr/bin/only-in-the-lab").exists());
    machine.exec("findmnt --noheadings --options ro /proc/sys")?;
    Ok(())
}

fn nothing_is_left(lab: Lab) -> Result<()> {
    let dir = lab.path("");
    let cgroups = fs::read_to_string(lab.path("cgroups"))?;
    let cgroups = cgroups.lines().filter_map(|line| line.split(' ').next());
    let made: Vec<_> = cgroups.map(Path::new).chain([dir.as_path()]).collect();
    assert!(made.len() > 1 && made.iter().all(|path| path.exists()));
    drop(lab);
    // A cgroup cannot be removed while it has a process.
    assert!(!made.iter().any(|path| path.exists()), "{made:?}");
    Ok(())
}
