//! A cluster from its first hook to the removal of a unit.

use anyhow::{Context, Result};
use juju_standin::Level;
use serde_json::{Value, json};
use xtask::lab::{APPLICATION, CALICO_RELEASE, Config, Lab, MachineSpec};

use crate::support::juju::{self, CONTROLLER_DEPLOYED, LEADER};
use crate::support::silence::assert_silent;
use crate::support::workloads::{self, AGENT, CONTROLLER, PodHistory};
use crate::support::{CONTROL_PLANE, WORKER, calico, configure, converge, steps};

/// As on AWS, this is not the machine's host name.
const WORKER_NODE: &str = "ip-10-99-0-11.ec2.internal";
const KEY_FILE: &str = "/opt/calicoctl/etcd-key";

#[test]
fn the_charm_deploys_calico_and_keeps_it() -> Result<()> {
    let lab = Lab::start(Config {
        machines: vec![
            MachineSpec::control_plane(),
            MachineSpec::worker().with_node_name(WORKER_NODE),
        ],
        etcd_units: 3,
        ..Config::default()
    })?;
    steps!(
        &lab,
        [
            only_the_leader_writes_what_is_shared,
            principals_and_juju_are_told,
            each_node_has_its_own_address_and_name,
            settled_hooks_write_nothing,
            settled_hooks_call_few_tools,
            pods_on_two_nodes_reach_each_other,
            a_new_leader_does_not_deploy_again,
            the_leader_of_the_moment_replaces_a_deleted_controller,
            an_operators_fields_survive,
            the_resource_actions_list_restore_and_scrub,
            show_state_shows_flags_of_each_kind,
            logs_have_their_levels,
            keys_and_tokens_stay_secret,
            a_departing_unit_removes_only_its_own,
        ]
    );
    Ok(())
}

fn only_the_leader_writes_what_is_shared(lab: &Lab) -> Result<()> {
    let mark = lab.kubernetes().audit_mark()?;
    lab.deploy()?;
    let (leader, follower) = (lab.unit(CONTROL_PLANE)?, lab.unit(WORKER)?);
    lab.juju().set_leader(&leader)?;
    converge(lab)?;

    assert_eq!(workloads::writers_of(&mark, "daemonsets")?, [&*leader]);
    assert_eq!(workloads::writers_of(&mark, "deployments")?, [&*leader]);
    let mut others = workloads::writes(&mark)?;
    others.retain(|write| workloads::unit_of(write) != leader);
    assert!(!others.is_empty(), "the follower has to label its node");
    for write in &others {
        let (unit, object) = (workloads::unit_of(write), &write.object);
        assert_eq!(
            (unit, &*object.resource, &*object.name),
            (&*follower, "nodes", WORKER_NODE)
        );
    }
    let proofs = workloads::proofs(&mark)?;
    for unit in [leader, follower] {
        assert!(proofs.iter().any(|it| workloads::unit_of(it) == unit));
    }
    assert!(juju::leader_data(lab)?.contains_key(CONTROLLER_DEPLOYED));
    Ok(())
}

fn principals_and_juju_are_told(lab: &Lab) -> Result<()> {
    for machine in [CONTROL_PLANE, WORKER] {
        let data = juju::cni_data(lab, machine)?;
        assert_eq!(data["cidr"], "192.168.0.0/16");
        let config = format!("/etc/cni/net.d/{}", data["cni-conf-file"]);
        assert!(lab.machine(machine).has_file(&config)?, "{config}");
    }
    let version = lab.juju().workload_version(APPLICATION)?;
    assert!(version.ends_with(&CALICO_RELEASE[1..]), "{version}");
    Ok(())
}

fn each_node_has_its_own_address_and_name(lab: &Lab) -> Result<()> {
    let nodes = calico::specs(lab, "Node")?;
    assert_eq!(nodes.len(), lab.machines().len(), "{nodes:?}");
    for machine in lab.machines() {
        let node = &nodes[machine.read_file("/var/lib/calico/nodename")?.trim()];
        let address = format!("{}/24", machine.address());
        assert_eq!(node["bgp"]["ipv4Address"], address);
        let reference = json!({"nodeName": machine.node_name(), "orchestrator": "k8s"});
        assert_eq!(node["orchRefs"], json!([reference]));
    }
    Ok(())
}

fn settled_hooks_write_nothing(lab: &Lab) -> Result<()> {
    assert_silent(lab, || juju::repeat_hooks(lab))
}

fn settled_hooks_call_few_tools(lab: &Lab) -> Result<()> {
    for unit in lab.juju().units(lab.application()) {
        for (hook, most) in [("hooks/update-status", 8), ("hooks/config-changed", 20)] {
            let calls = lab.juju().exec(&unit, hook)?.calls;
            assert!(
                (1..=most).contains(&calls.len()),
                "{hook} on {unit}: {calls:#?}"
            );
        }
    }
    Ok(())
}

fn pods_on_two_nodes_reach_each_other(lab: &Lab) -> Result<()> {
    let client = lab.start_pod("client", CONTROL_PLANE)?;
    let address = lab.start_pod("server", WORKER)?.wait_for_address()?;
    assert!(address.to_string().starts_with("192.168."), "{address}");
    let ping = format!("ping -c 1 -W 1 {address}");
    lab.watch_for("the server answers", || client.exec(&ping).map(Some))?;
    Ok(())
}

fn a_new_leader_does_not_deploy_again(lab: &Lab) -> Result<()> {
    assert_silent(lab, || {
        lab.juju().set_leader(&lab.unit(WORKER)?)?;
        juju::update_status(lab)
    })
}

fn the_leader_of_the_moment_replaces_a_deleted_controller(lab: &Lab) -> Result<()> {
    let mark = lab.kubernetes().audit_mark()?;
    workloads::delete(lab, CONTROLLER)?;
    lab.juju().update_status(APPLICATION)?;
    converge(lab)?;
    let writers = workloads::writers_of(&mark, "deployments")?;
    assert_eq!(writers, [lab.unit(WORKER)?]);
    Ok(())
}

fn an_operators_fields_survive(lab: &Lab) -> Result<()> {
    workloads::kubectl(lab, &["annotate", AGENT, "example.com/owner=networks"])?;
    workloads::kubectl(lab, &["set", "env", AGENT, "-c=calico-node", "TZ=UTC"])?;
    calico::set_field(lab, "IPPool", "ipv4", "disableBGPExport", json!(true))?;

    let mark = lab.kubernetes().audit_mark()?;
    configure(lab, &[("veth-mtu", "1400"), ("nat-outgoing", "false")])?;
    assert_eq!(workloads::writers_of(&mark, "daemonsets")?.len(), 1);
    assert_eq!(workloads::writers_of(&mark, "deployments")?.len(), 0);

    let annotations = &workloads::get(lab, AGENT)?["metadata"]["annotations"];
    assert_eq!(annotations["example.com/owner"], "networks");
    let variables = workloads::kubectl(lab, &["set", "env", AGENT, "--list"])?;
    assert!(variables.contains("\nTZ=UTC\n"), "{variables}");
    let pool = calico::spec(lab, "IPPool", "ipv4")?;
    assert_ne!(pool["natOutgoing"], true);
    assert_eq!(pool["disableBGPExport"], true);
    assert_silent(lab, || juju::update_status(lab))
}

fn the_resource_actions_list_restore_and_scrub(lab: &Lab) -> Result<()> {
    let run = |action, kinds| juju::run(lab, LEADER, action, json!({"resources": kinds}));
    let budget = "poddisruptionbudget/calico-kube-controllers";
    let labels = &workloads::get(lab, "configmap/calico-config")?["metadata"]["labels"];
    for (name, labels) in [("left-over", labels), ("by-hand", &json!({}))] {
        let metadata = json!({"name": name, "namespace": "kube-system", "labels": labels});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        lab.kubernetes().apply(&object)?;
    }
    workloads::delete(lab, budget)?;

    let listed = run("list-resources", "")?;
    assert_eq!(
        listed["calico-missing"],
        "PodDisruptionBudget/kube-system/calico-kube-controllers"
    );
    assert_eq!(listed["calico-extra"], "ConfigMap/kube-system/left-over");
    assert_eq!(
        run("list-resources", "DaemonSet")?["calico-correct"],
        "DaemonSet/kube-system/calico-node"
    );

    run("sync-resources", "")?;
    assert!(workloads::exists(lab, budget)?);
    run("scrub-resources", "Secret")?;
    assert!(workloads::exists(lab, "configmap/left-over")?);
    run("scrub-resources", "")?;
    assert!(!workloads::exists(lab, "configmap/left-over")?);
    assert!(workloads::exists(lab, "configmap/by-hand")?);
    assert!(workloads::are_rolled_out(lab)?);
    Ok(())
}

fn show_state_shows_flags_of_each_kind(lab: &Lab) -> Result<()> {
    assert_silent(lab, || {
        let state = juju::run(lab, &lab.unit(CONTROL_PLANE)?, "show-state", Value::Null)?;
        let state = Value::from(state).to_string();
        let of_the_unit = "calico.etcd-credentials.installed";
        for flag in ["etcd.available", of_the_unit, CONTROLLER_DEPLOYED] {
            assert!(state.contains(flag), "no {flag} in {state}");
        }
        Ok(())
    })
}

fn logs_have_their_levels(lab: &Lab) -> Result<()> {
    let has = |level, text| {
        let mut lines = lab.juju().debug_log(level).into_iter();
        lines.any(|line| line.level == level && line.message.contains(text))
    };
    assert!(has(Level::Info, CONTROLLER_DEPLOYED) || has(Level::Debug, CONTROLLER_DEPLOYED));
    assert!(has(Level::Info, "calico-node"), "a write goes unreported");
    for line in lab.juju().debug_log(Level::Warning) {
        assert_eq!(line.source, "juju-log", "stray output: {line}");
        assert_eq!(line.level, Level::Warning, "nothing went wrong: {line}");
    }
    for run in lab.juju().runs() {
        let logs = run.calls.iter().filter(|call| call.tool == "juju-log");
        let debug = logs.filter(|call| call.args.iter().any(|arg| arg == "DEBUG"));
        assert!(
            debug.count() <= 1,
            "debug lines cost {} a process each",
            run.name
        );
    }

    lab.juju().set_config(APPLICATION, &[("vxlan", "Often")])?;
    lab.juju().settle()?;
    assert!(has(Level::Warning, "vxlan") || has(Level::Error, "vxlan"));
    lab.juju().reset_config(APPLICATION, &["vxlan"])?;
    converge(lab)
}

fn keys_and_tokens_stay_secret(lab: &Lab) -> Result<()> {
    for machine in lab.machines() {
        assert_eq!(machine.exec(&format!("stat -c %a {KEY_FILE}"))?, "600\n");
        let key = machine.read_file(KEY_FILE)?;
        let line = key.lines().nth(2).context("the key is too short")?;
        let token = machine.exec("sed -n 's/.*token: .*:://p' /root/.kube/config")?;
        let encoded = machine.exec(&format!("base64 {KEY_FILE} | sed -n 3p"))?;
        for (what, secret) in [("key", line), ("token", &token), ("encoded key", &encoded)] {
            let secret = secret.trim();
            juju::assert_never_shown(lab, what, secret)?;
            let exposed = machine.exec(&format!(
                "find /etc /opt/calicoctl /usr/local/bin/calicoctl* /var/lib/calico-charm \
                 -type f -perm /077 -exec grep -lF -e '{secret}' {{}} + || true"
            ))?;
            assert_eq!(exposed, "", "others can read the {what}");
        }
    }
    Ok(())
}

fn a_departing_unit_removes_only_its_own(lab: &Lab) -> Result<()> {
    let peers = "[{address: 10.99.0.1, as-number: 65000}]";
    configure(lab, &[("global-bgp-peers", peers)])?;
    juju::attach_calicoctl(lab)?;
    let (staying, machine) = (lab.unit(CONTROL_PLANE)?, lab.machine(WORKER));
    let files = [
        KEY_FILE,
        "/opt/calicoctl/calicoctl",
        "/usr/local/bin/calicoctl",
    ];
    machine.exec(&format!("ls {}", files.join(" ")))?;
    assert_eq!(calico::specs(lab, "BGPPeer")?.len(), 2);
    let (pods, mark) = (PodHistory::read(lab)?, lab.kubernetes().audit_mark()?);

    // It is the leader, which could do the most harm.
    lab.juju().remove_unit("kubernetes-worker/0")?;
    lab.juju().settle()?;
    assert_eq!(lab.juju().units(APPLICATION), [&*staying]);

    for file in files {
        assert!(!machine.has_file(file)?, "{file} is left");
    }
    let left = "find /etc/systemd /run/systemd/transient /var/lib/calico-charm \
                ! -type d -path '*calico*' 2>/dev/null || true";
    assert_eq!(machine.exec(left)?, "");
    assert!(machine.has_file("/root/.kube/config")?);
    let peers = Vec::from_iter(calico::specs(lab, "BGPPeer")?.into_keys());
    assert_eq!(peers, [staying.replace('/', "-") + "-10.99.0.1-65000"]);
    let reports = Vec::from_iter(lab.etcd().list("/charm/calico/units/")?.into_keys());
    assert_eq!(reports, [format!("/charm/calico/units/{staying}")]);

    assert!(calico::pool(lab, "192.168.0.0/16")?.is_some());
    for write in workloads::writes(&mark)? {
        assert_eq!(write.object.name, WORKER_NODE, "{write:?}");
        assert_ne!(write.verb, "delete");
    }
    let now = PodHistory::read(lab)?;
    assert!(now.present().all(|pod| pods.present().any(|at| at == pod)));
    Ok(())
}
