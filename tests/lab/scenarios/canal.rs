//! Under canal, pods on two nodes talk over VXLAN, and go on doing so through Flannel's faults.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use serde_json::{Value, json};
use xtask::lab::{Charm, Config, Lab, Machine, MachineSpec, Role, Workload};
use xtask::small_charm::SmallCharm;

use crate::support::flannel::{self, CONFIG_KEY, DEVICE, SUBNET_FILE};
use crate::support::silence::assert_silent;
use crate::support::{CONTROL_PLANE, WORKER, agents, calico, converge, deployed, juju, steps};

/// By machine.
const PODS: [&str; 2] = ["near", "far"];
const CNI_FILE: &str = "/etc/cni/net.d/10-canal.conflist";
const CHECKS_DIR: &str = "/etc/nagios/nrpe.d";
const DEFAULT_CIDR: &str = "10.1.0.0/16";
const NEW_CIDR: &str = "10.5.0.0/16";
/// The machines' 1500, less VXLAN's headers.
const POD_MTU: usize = 1450;
const PING_HEADERS: usize = 28;
const NOBODY: &str = "65534";

#[test]
fn pods_talk_over_vxlan_through_every_fault() -> Result<()> {
    let lab = start()?;
    steps!(
        &lab,
        [
            each_unit_tells_its_subnet,
            settled_hooks_write_nothing,
            after_flanneld_is_killed,
            after_its_lease_is_deleted,
            after_the_device_is_removed,
            after_a_reboot,
            after_another_node_took_the_subnet,
            on_another_interface,
        ]
    );
    Ok(())
}

#[test]
fn is_watched_by_nagios_moved_to_another_range_and_removed() -> Result<()> {
    let lab = start()?;
    steps!(
        &lab,
        [
            the_nrpe_checks_tell_the_truth,
            a_new_cidr_is_refused,
            until_the_operator_confirms_it,
            a_departing_unit_removes_only_its_own,
        ]
    );
    Ok(())
}

/// A router parts the two machines, and it has no route to any pod.
pub fn start() -> Result<Lab> {
    let config = Config {
        machines: vec![
            MachineSpec::control_plane(),
            MachineSpec::worker().on_subnet(1),
        ],
        ..Config::for_charm(Charm::Canal)
    };
    let lab = deployed(config, &[])?;
    for (machine, name) in PODS.into_iter().enumerate() {
        lab.start_pod(name, machine)?;
    }
    assert_pods_talk(&lab)?;
    Ok(lab)
}

fn each_unit_tells_its_subnet(lab: &Lab) -> Result<()> {
    assert_in_step(lab, DEFAULT_CIDR)?;
    let version = lab.juju().workload_version(lab.application())?;
    let flannel = flannel::release(lab.machine(WORKER))?;
    assert_eq!(version, format!("{flannel}/v3.10.1").replace('v', ""));
    for machine in lab.machines() {
        assert!(agents::runs(machine, Charm::Canal.default_release())?);
        assert!(!machine.has_file("/var/run/calico/bird.ctl")?);
    }
    Ok(())
}

fn settled_hooks_write_nothing(lab: &Lab) -> Result<()> {
    let before = agents::all(lab)?;
    assert_silent(lab, || juju::repeat_hooks(lab))?;
    assert_eq!(agents::all(lab)?, before);
    Ok(())
}

fn after_flanneld_is_killed(lab: &Lab) -> Result<()> {
    comes_back_without_juju(lab, || {
        let kill = "systemctl kill --signal=KILL flannel";
        lab.machine(WORKER).exec(kill).map(drop)
    })
}

fn after_its_lease_is_deleted(lab: &Lab) -> Result<()> {
    let key = flannel::lease_key(flannel::subnet(lab.machine(WORKER))?);
    comes_back_without_juju(lab, || lab.etcd().delete(&key))
}

fn after_the_device_is_removed(lab: &Lab) -> Result<()> {
    let subnets = flannel::subnets(lab)?;
    lab.machine(WORKER).exec(&format!("ip link del {DEVICE}"))?;
    assert!(ping(lab, CONTROL_PLANE, WORKER).is_err());

    juju::update_status(lab)?;
    converge(lab)?;
    assert!(lab.machine(WORKER).has_file(&device_path())?);
    assert!(flannel::are_held(lab, &subnets)?);
    assert_pods_talk(lab)
}

/// The subnet file and the device are lost, and the pod gets a new sandbox.
fn after_a_reboot(lab: &Lab) -> Result<()> {
    comes_back_without_juju(lab, || lab.reboot(WORKER))
}

fn after_another_node_took_the_subnet(lab: &Lab) -> Result<()> {
    let (unit, machine) = (lab.unit(WORKER)?, lab.machine(WORKER));
    let lost = flannel::subnet(machine)?;
    let stranger = json!({
        "PublicIP": "10.99.1.200",
        "BackendType": "vxlan",
        "BackendData": {"VNI": 1, "VtepMAC": "02:00:00:00:00:c8"},
    });
    lab.juju().pause_agent(&unit)?;
    machine.exec("systemctl stop flannel")?;
    (lab.etcd()).put(&flannel::lease_key(lost), &stranger.to_string())?;
    machine.exec("systemctl start flannel")?;
    lab.watch_for("flanneld has another subnet", || {
        Ok((flannel::subnet(machine)? != lost).then_some(()))
    })?;
    lab.juju().resume_agent(&unit)?;

    juju::update_status(lab)?;
    recreate_stranded_pod(lab, WORKER)?;
    juju::update_status(lab)?;
    converge(lab)?;
    assert_in_step(lab, DEFAULT_CIDR)?;
    assert_pods_talk(lab)
}

fn on_another_interface(lab: &Lab) -> Result<()> {
    let (subnets, before) = (flannel::subnets(lab)?, lab.etcd().revisions("/coreos.com")?);
    (lab.juju()).set_config(lab.application(), &[("iface", "eth1")])?;
    lab.wait_until_all(Workload::Blocked)?;
    juju::assert_all(lab, Workload::Blocked, &["eth1", "iface"])?;
    assert_eq!(lab.etcd().revisions("/coreos.com")?, before);

    let mut wanted = BTreeMap::new();
    for (number, machine) in lab.machines().enumerate() {
        let address = Ipv4Addr::from_bits(machine.address().to_bits() + 100);
        machine.exec(&format!(
            "ip link add eth1 link eth0 up type macvlan; ip address add {address}/24 dev eth1 metric 9
             ip route add default via 10.99.{number}.1 dev eth1 metric 9
             echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter"
        ))?;
        wanted.insert(flannel::lease_key(subnets[number]), address);
    }
    juju::update_status(lab)?;
    converge(lab)?;
    assert_eq!(flannel::leases(lab)?, wanted);
    assert_in_step(lab, DEFAULT_CIDR)?;
    assert_pods_talk(lab)
}

fn the_nrpe_checks_tell_the_truth(lab: &Lab) -> Result<()> {
    const CHECKS: [&str; 3] = ["flannel", "calico-node", "calico-datastore"];
    // The timer asks etcd once a minute.
    const SPARE_THE_WAIT: &str = "systemctl start calico-datastore-check.service";
    let (unit, machine) = (lab.unit(WORKER)?, lab.machine(WORKER));
    let expect = |codes: [i32; 3]| {
        lab.watch_for(&format!("the checks exit with {codes:?}"), || {
            let found = Result::<Vec<_>>::from_iter(CHECKS.map(|name| run_check(machine, name)))?;
            ensure!(found.iter().map(|(code, _)| code).eq(&codes), "{found:?}");
            Ok(Some(()))
        })
    };
    deploy_nrpe(lab)?;
    expect([0, 0, 0])?;

    lab.juju().pause_agent(&unit)?;
    machine.exec("systemctl stop flannel")?;
    lab.etcd().lock_datastore()?;
    machine.exec(SPARE_THE_WAIT)?;
    expect([2, 0, 2])?;
    machine.exec("systemctl start flannel; systemctl stop calico-node")?;
    lab.etcd().unlock_datastore()?;
    machine.exec(SPARE_THE_WAIT)?;
    expect([0, 2, 0])?;
    lab.juju().resume_agent(&unit)?;
    juju::update_status(lab)?;
    converge(lab)
}

fn a_new_cidr_is_refused(lab: &Lab) -> Result<()> {
    let before = lab.etcd().revisions("/coreos.com")?;
    (lab.juju()).set_config(lab.application(), &[("cidr", NEW_CIDR)])?;
    lab.wait_until_all(Workload::Blocked)?;
    juju::assert_all(lab, Workload::Blocked, &["cidr", "change-cidr"])?;

    let mistyped = json!({"cidr": "10.6.0.0/16"});
    juju::refusal(lab, &lab.unit(CONTROL_PLANE)?, "change-cidr", mistyped)?;
    assert_eq!(lab.etcd().revisions("/coreos.com")?, before);
    assert_eq!(juju::cni_data(lab, WORKER)?["cidr"], DEFAULT_CIDR);
    assert_pods_talk(lab)
}

fn until_the_operator_confirms_it(lab: &Lab) -> Result<()> {
    let leader = lab.unit(CONTROL_PLANE)?;
    let results = juju::run(lab, &leader, "change-cidr", json!({"cidr": NEW_CIDR}))?;
    for (machine, name) in PODS.into_iter().enumerate() {
        let listed = results["pods"].to_string();
        assert!(listed.contains(&format!("default/{name}")), "{results:?}");
        recreate_stranded_pod(lab, machine)?;
    }
    juju::update_status(lab)?;
    converge(lab)?;
    assert_in_step(lab, NEW_CIDR)?;
    assert!(flannel::are_held(lab, &flannel::subnets(lab)?)?);
    assert_pods_talk(lab)
}

fn a_departing_unit_removes_only_its_own(lab: &Lab) -> Result<()> {
    let (staying, machine) = (lab.machine(CONTROL_PLANE), lab.machine(WORKER));
    let (device, check) = (device_path(), format!("{CHECKS_DIR}/check_flannel.cfg"));
    let own = [
        "/opt/calicoctl/etcd-key",
        "/usr/local/bin/flanneld",
        CNI_FILE,
        SUBNET_FILE,
        &device,
        &check,
    ];
    machine.exec(&format!("ls {}", own.join(" ")))?;

    let relation = (lab.juju()).relation_between(lab.application(), Role::Worker.application())?;
    lab.juju().remove_relation(relation)?;
    lab.juju().settle()?;
    assert_eq!(lab.juju().units(lab.application()).len(), 1);

    for file in own {
        assert!(!machine.has_file(file)?, "{file} is left");
    }
    let left = "find /etc/systemd /var/lib/calico-charm ! -type d 2>/dev/null | grep -E 'calico|flannel'; \
                grep -lsx flanneld /proc/[0-9]*/comm; true";
    assert_eq!(machine.exec(&format!("set +e; {left}"))?, "");
    assert_eq!(agents::on(machine)?, []);
    machine.exec("cd /opt/cni/bin; ls host-local loopback portmap")?;

    let holders = Vec::from_iter(flannel::leases(lab)?.into_values());
    assert!(holders.contains(&staying.address()), "{holders:?}");
    assert!(lab.etcd().get(CONFIG_KEY)?.is_some());

    // For as long as it is a node, its pods get no network.
    juju::update_status(lab)?;
    let status = lab.juju().status(lab.application())?;
    assert!(status.message.contains(machine.node_name()), "{status}");
    machine.stop_kubelet()?;
    lab.kubernetes()
        .kubectl(&["delete", "node", machine.node_name()])?;
    juju::update_status(lab)?;
    lab.wait_until_all(Workload::Active)
}

/// Checks that the worker's flanneld starts anew and has its subnet again, with no hook's help.
fn comes_back_without_juju(lab: &Lab, disturb: impl FnOnce() -> Result<()>) -> Result<()> {
    let (unit, subnets) = (lab.unit(WORKER)?, flannel::subnets(lab)?);
    let key = flannel::lease_key(subnets[WORKER]);
    let written = lab.etcd().max_revision(&key)?;
    lab.juju().pause_agent(&unit)?;
    disturb()?;
    lab.watch_for("a new flanneld holds the same subnet", || {
        let is_new = lab.etcd().max_revision(&key)? > written;
        Ok((is_new && flannel::are_held(lab, &subnets)?).then_some(()))
    })?;
    assert_pods_talk(lab)?;

    lab.juju().resume_agent(&unit)?;
    juju::update_status(lab)?;
    converge(lab)?;
    assert_in_step(lab, DEFAULT_CIDR)
}

/// Checks that all that names the range or a machine's subnet agrees with flanneld.
fn assert_in_step(lab: &Lab, cidr: &str) -> Result<()> {
    assert_eq!(lab.etcd().get_json(CONFIG_KEY)?["Network"], cidr);
    assert!(calico::pool(lab, cidr)?.is_some_and(|pool| pool["disabled"] != true));
    for (number, machine) in lab.machines().enumerate() {
        let subnet = flannel::announced_subnet(machine)?;
        assert!(cidr.parse::<Ipv4Net>()?.contains(&subnet), "{subnet}");
        let status = lab.juju().status(&lab.unit(number)?)?;
        // A remark on the old pool can follow.
        let greeting = status.message.split(". ").next();
        assert_eq!(greeting, Some(&*format!("Flannel subnet {subnet}")));

        let cni: Value = serde_json::from_str(&machine.read_file(CNI_FILE)?)?;
        assert_eq!(cni["name"], "cdk-canal");
        let ipam = &cni["plugins"][0]["ipam"];
        assert_eq!(ipam["subnet"], subnet.trunc().to_string());
        let told = juju::cni_data(lab, number)?;
        assert_eq!(told["cidr"], cidr);
        assert_eq!(told["cni-conf-file"], "10-canal.conflist");
    }
    Ok(())
}

/// In both directions, with packets as large as the pods send.
pub fn assert_pods_talk(lab: &Lab) -> Result<()> {
    for (from, to) in [(CONTROL_PLANE, WORKER), (WORKER, CONTROL_PLANE)] {
        let what = format!("pod {} reaches pod {}", PODS[from], PODS[to]);
        lab.watch_for(&what, || ping(lab, from, to).map(Some))?;
        let mtu = lab.pod(PODS[from]).exec("cat /sys/class/net/eth0/mtu")?;
        assert_eq!(mtu.trim(), POD_MTU.to_string());
    }
    Ok(())
}

fn ping(lab: &Lab, from: usize, to: usize) -> Result<()> {
    let address = lab.pod(PODS[to]).address()?.context("it has no address")?;
    let size = POD_MTU - PING_HEADERS;
    let ping = format!("ping -c 1 -W 1 -s {size} {address}");
    lab.pod(PODS[from]).exec(&ping).map(drop)
}

/// Does so once the machine's unit has named it.
fn recreate_stranded_pod(lab: &Lab, machine: usize) -> Result<()> {
    let name = PODS[machine];
    lab.wait_until(&format!("a unit names the stranded pod {name}"), || {
        let status = lab.juju().status(&lab.unit(machine)?)?;
        Ok(status.state == Workload::Blocked && status.message.contains(name))
    })?;
    lab.kubernetes().kubectl(&["delete", "pod", name])?;
    lab.start_pod(name, machine)?.wait_for_address().map(drop)
}

/// A stand-in for the nrpe charm, which only makes the folders that its packages have.
fn deploy_nrpe(lab: &Lab) -> Result<()> {
    let endpoint = |interface| json!({"interface": interface, "scope": "container"});
    let metadata = json!({
        "name": "nrpe",
        "subordinate": true,
        "requires": {
            "general-info": endpoint("juju-info"),
            "nrpe-external-master": endpoint("nrpe-external-master"),
        },
    });
    let (script, archive) = (
        format!("mkdir -p {CHECKS_DIR} /var/lib/nagios/export"),
        lab.path("nrpe.charm"),
    );
    SmallCharm::new(&metadata, &script).write(&archive)?;
    lab.juju().deploy("nrpe", &archive)?;
    lab.juju()
        .relate("nrpe:general-info", Role::Worker.application())?;
    lab.juju().settle()?;
    let endpoint = format!("{}:nrpe-external-master", lab.application());
    lab.juju().relate("nrpe:nrpe-external-master", &endpoint)?;
    lab.juju().settle().map(drop)
}

/// Its exit code and its output. NRPE runs it through a shell, as a user with no privilege.
fn run_check(machine: &Machine, name: &str) -> Result<(i32, String)> {
    let file = machine.read_file(&format!("{CHECKS_DIR}/check_{name}.cfg"))?;
    let start = format!("command[check_{name}]=");
    let command = file.lines().find_map(|line| line.strip_prefix(&start));
    // Only root can ask systemd on a machine with no D-Bus, as the lab's are.
    let user = if name == "calico-datastore" {
        NOBODY
    } else {
        "0"
    };
    let mut check = machine.command("setpriv");
    check.args(["--reuid", user, "--regid", user, "--clear-groups"]);
    check.args(["sh", "-c"]);
    let output = check.arg(command.context("no command")?).output()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    Ok((output.status.code().context("it was killed")?, text))
}

fn device_path() -> String {
    format!("/sys/class/net/{DEVICE}")
}
