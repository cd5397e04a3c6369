//! A status names the cause and its age, and the timer notices it with no hook.

use calico_charm::charm::verdict::assess;
use calico_charm::juju::State::{Active, Blocked, Waiting};
use calico_charm::remote::Fault;
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::model::calico::key;
use crate::model::etcd::Server;
use crate::model::{Model, Unit};
use crate::operator::{AGENT, FLAVORS, UNITS, deployed, deployed_as, fresh_as};
use crate::promises::concerns_only_the_timer;

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const SANDBOX: &str =
    r#"failed to setup network for sandbox "4f": plugin type="calico" failed (add): no IPs"#;

impl Model {
    /// No hook is fired: all that happens is the timer's doing.
    fn idle(&self, minutes: i64) {
        self.settle_kubernetes();
        self.edit().now += SignedDuration::from_mins(minutes);
        self.settle();
    }

    /// The time in a message.
    fn onset(message: &str) -> String {
        let since = message
            .split_once("(since ")
            .unwrap_or_else(|| panic!("no time in {message}"));
        since.1.split_once(')').unwrap().0.into()
    }

    fn add_pod(&self, name: &str, unit: Unit, status: Value) {
        let pod = json!({"metadata": {"namespace": "default"}, "spec": {"nodeName": format!("node-{unit}")}, "status": status});
        self.edit().api.merge(&format!("Pod/{name}"), &pod);
    }

    fn warn_about(&self, path: &str, reason: &str, message: &str) {
        let uid = self.object(path)["metadata"]["uid"].clone();
        let event = json!({"involvedObject": {"uid": uid}, "type": "Warning", "reason": reason, "message": message});
        self.edit().api.merge(&format!("Event/{reason}"), &event);
    }

    fn pod_named(&self, start: &str, unit: Option<Unit>) -> String {
        let state = self.state();
        let mut pods = state.pods.running.iter();
        let found = pods
            .find(|(name, pod)| name.starts_with(start) && unit.is_none_or(|at| at == pod.machine));
        format!("Pod/{}", found.unwrap().0)
    }

    /// Makes the policy controller unready, and gives its pod.
    fn unready_controller(&self) -> String {
        self.edit()
            .pods
            .unready_images
            .insert("kube-controllers".into());
        self.settle_kubernetes();
        self.pod_named("calico-kube-controllers", None)
    }

    fn application_status(&self) -> calico_charm::juju::Status {
        self.state().juju.status.clone().unwrap()
    }
}

#[test]
fn a_healthy_idle_unit_never_enters_the_charm() {
    for flavor in FLAVORS {
        let model = deployed_as(flavor, 3, 0);
        for _ in 0..3 {
            model.edit().now += SignedDuration::from_mins(20);
            assert!(!model.check_health(), "{flavor}");
        }
        model.lock_datastore();
        assert!(model.check_health(), "{flavor}: the timer was not running");
    }
}

#[test]
fn the_timer_notices_a_lock_and_its_end_and_enters_once_for_each() {
    let model = deployed();
    model.lock_datastore();
    assert!(model.check_health());
    model.assert_all(Blocked, &["datastore is locked", "since 2027-01-15 08:"]);
    model.settle();
    assert!(!model.check_health());

    model.edit().etcds[0].set_datastore_ready(true);
    model.check_health();
    model.assert_active();
}

#[test]
fn passing_trouble_turns_blocked_after_the_grace_period_and_keeps_its_time() {
    let model = deployed();
    model.configure(json!({"grace-period": "20 min"}));
    model.edit().machine(1).agent_crashes = true;
    model.idle(0);
    model.assert_status(1, Waiting, &["calico-node", "CrashLoopBackOff"]);
    let onset = Model::onset(&model.status(1).message);

    // Neither an outage that hides it nor a reboot starts the clock again.
    model.edit().api.outage = Some(Fault::Unreachable("refused".into()));
    model.idle(2);
    model.edit().api.outage = None;
    model.edit().reboot(1);
    model.idle(10);
    model.assert_status(1, Waiting, &[&onset]);
    model.idle(10);
    model.assert_status(1, Blocked, &[&onset, "diagnose"]);
    assert!(!model.alarm_is_set(1), "it now waits for a person");

    model.edit().machine(1).agent_crashes = false;
    model.idle(0);
    model.assert_active();
}

#[test]
fn a_new_leader_goes_on_with_the_applications_clock() {
    let model = deployed();
    model.edit().machine(2).agent_crashes = true;
    model.idle(0);
    let before = model.application_status();
    assert!(
        before.state == Waiting && before.message.contains("node-2"),
        "{before}"
    );

    model.edit().now += SignedDuration::from_mins(6);
    model.edit().juju.elect(1);
    model.settle();
    let after = model.application_status();
    assert_eq!(
        (after.state, Model::onset(&after.message)),
        (Blocked, Model::onset(&before.message))
    );
}

#[test]
fn a_lost_cni_file_is_named_and_put_back_by_a_new_pod() {
    for path in ["/etc/cni/net.d/10-calico.conflist", "/opt/cni/bin/calico"] {
        let model = deployed();
        model.edit().machine(1).remove(path);
        let status = assess(model.between_hooks(1).unwrap().world()).0.status();
        assert!(
            status.state == Waiting && status.message.contains(path),
            "{status}"
        );
        assert_eq!(model.restarts_of(|| model.idle(0)), [AGENT]);
        assert!(model.state().machines[&1].file(path).is_some());
        model.assert_active();
    }
}

#[test]
fn a_running_pod_that_lost_its_sandbox_counts_behind_any_number_of_older_ones() {
    let model = deployed();
    for index in 0..6 {
        model.add_pod(&format!("stuck-{index}"), 1, json!({"phase": "Pending"}));
    }
    let lost = json!([{"type": "PodReadyToStartContainers", "status": "False"}]);
    model.add_pod(
        "web",
        1,
        json!({"phase": "Running", "podIPs": [{"ip": "192.168.0.9"}], "conditions": lost}),
    );
    let made = json!({"metadata": {"creationTimestamp": "2027-01-15T08:00:00Z"}});
    model.edit().api.merge("Pod/web", &made);
    model.warn_about("Pod/web", "FailedCreatePodSandBox", SANDBOX);
    model.idle(0);
    model.assert_status(1, Waiting, &["default/web", "no IPs"]);
}

#[test]
fn a_crash_loop_gives_the_containers_last_error() {
    let model = deployed();
    model.edit().machine(1).agent_crashes = true;
    let log = "[INFO] starting\n[FATAL] startup.go 12: no route to the moon\nTerminating\n";
    model
        .edit()
        .api
        .logs
        .insert("calico-node".into(), log.into());
    model.settle_kubernetes();
    let crashed = json!({"name": "calico-node", "state": {"terminated": {"exitCode": 1}}});
    let pod = model.pod_named("calico-node", Some(1));
    model
        .edit()
        .api
        .merge(&pod, &json!({"status": {"containerStatuses": [crashed]}}));
    model.hook(1, "update-status");
    model.assert_status(1, Waiting, &["is crash-looping", "no route to the moon"]);
}

#[test]
fn a_pod_whose_status_says_nothing_is_explained_by_its_events() {
    let model = deployed();
    let pod = model.unready_controller();
    model.warn_about(&pod, "FailedMount", "secret \"x\" not found");
    model.idle(0);
    model.assert_all(
        Waiting,
        &[
            "calico-kube-controllers",
            "FailedMount: secret \"x\" not found",
        ],
    );
}

#[test]
fn the_cloud_controller_is_named_where_calico_only_stands_by() {
    let model = deployed();
    let pod = model.unready_controller();
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "message": "3 node(s) had untolerated taint(s)"});
    model
        .edit()
        .api
        .merge(&pod, &json!({"status": {"conditions": [unscheduled]}}));
    model.hook(0, "update-status");
    model.assert_status(0, Waiting, &["is not scheduled", "untolerated"]);

    model.edit().api.merge(
        "Node/node-0",
        &json!({"spec": {"taints": [{"key": UNINITIALIZED}]}}),
    );
    let crashed = json!({"name": "ccm", "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 255}}});
    model.add_pod(
        "openstack-cloud-controller-manager-x",
        2,
        json!({"containerStatuses": [crashed]}),
    );
    let log = "F0102 10:00:01.2 1 main.go:9] Unsupported LoadBalancer Provider: x";
    model.edit().api.logs.insert("openstack".into(), log.into());
    assert_eq!(model.writes_of(|| drop(model.hook(0, "update-status"))), []);
    model.assert_status(
        0,
        Waiting,
        &[
            "cloud provider",
            "manager-x",
            "Unsupported LoadBalancer",
            UNINITIALIZED,
        ],
    );
}

#[test]
fn a_pod_that_gets_no_network_counts_until_it_starts_or_goes() {
    for has_started in [true, false] {
        let model = deployed();
        model.add_pod("web", 1, json!({"phase": "Pending"}));
        model.warn_about("Pod/web", "FailedCreatePodSandBox", SANDBOX);
        model.idle(0);
        model.assert_status(
            1,
            Waiting,
            &["default/web: plugin type=\"calico\" failed (add): no IPs"],
        );
        model.assert_status(2, Active, &[]);
        match has_started {
            true => model.add_pod("web", 1, json!({"podIPs": [{"ip": "192.168.0.9"}]})),
            false => model.edit().api.delete("Pod/web"),
        }
        model.idle(0);
        model.assert_active();
    }
}

#[test]
fn a_bgp_session_that_is_down_is_named_unless_its_node_says_so_itself() {
    let model = deployed();
    model.edit().silent_routers.insert([10, 0, 0, 1].into());
    model.configure(json!({"unit-bgp-peers": "{1: [{address: 10.0.0.1, as-number: 65000}]}"}));
    model.assert_status(
        1,
        Waiting,
        &["10.0.0.1 (Active Socket: Connection refused); 2 of 3"],
    );
    model.edit().silent_routers = [[10, 0, 0, 12].into()].into();
    model.idle(0);
    model.assert_status(1, Waiting, &["BGP sessions are down: 10.0.0.12"]);

    model.edit().machine(2).agent_crashes = true;
    model.idle(0);
    model.assert_status(1, Active, &[]);
}

#[test]
fn a_pool_that_is_nearly_full_is_a_warning() {
    let model = deployed();
    let fill = |count: usize| {
        let block = json!({"allocations": vec![0; count], "attributes": [{}]});
        let key = "/calico/ipam/v2/assignment/ipv4/block/192.168.0.0-16";
        model.edit().etcds[0].put(key, block.to_string());
        model.idle(0);
        model.status(0)
    };
    assert_eq!(fill(58_000).message, "Ready");
    fill(60_000);
    model.assert_status(
        0,
        Active,
        &["Ready. A pool is nearly full: 192.168.0.0/16 has 600"],
    );
}

#[test]
fn a_restored_datastore_blocks_until_the_pods_that_it_lacks_are_gone() {
    let model = deployed();
    let snapshot = model.state().etcds[0].clone();
    let address = model.edit().network_a_pod(1).unwrap();
    model.add_pod(
        "web",
        1,
        json!({"phase": "Running", "podIPs": [{"ip": address}]}),
    );
    model.idle(0);
    model.edit().etcds[0] = snapshot;
    model.idle(0);
    model.assert_status(1, Blocked, &["restored", "default/web", "went back"]);
    model.assert_status(2, Active, &["replaced or rewound"]);

    model.idle(61);
    model.assert_status(1, Blocked, &["default/web"]);
    assert_eq!(model.status(2).message, "Ready");
    model.edit().api.delete("Pod/web");
    model.idle(0);
    model.assert_active();
}

#[test]
fn a_replaced_datastore_that_has_every_address_is_only_mentioned() {
    let model = deployed();
    let address = model.edit().network_a_pod(1).unwrap();
    model.add_pod(
        "web",
        1,
        json!({"phase": "Running", "podIPs": [{"ip": address}]}),
    );
    let mut copy = Server::new("new-etcd", "https://10.0.6.1:2379");
    copy.entries = model.state().etcds[0].entries.clone();
    copy.revision = model.state().etcds[0].revision + 100;
    model.add_etcd(copy);
    model.edit().juju.unrelate("etcd");
    model.settle();
    model.assert_all(Active, &["another etcd cluster"]);
}

#[test]
fn a_plugin_whose_file_comes_first_is_named() {
    let model = deployed();
    let put = |name: &str, plugin: &str| {
        let path = format!("/etc/cni/net.d/{name}");
        model
            .edit()
            .machine(1)
            .put(path, json!({"type": plugin}).to_string().as_bytes(), 0o644);
        model.idle(0);
    };
    model
        .edit()
        .machine(1)
        .put("/etc/cni/net.d/10-calico.conflist", b"{}", 0o644);
    put("00-multus.conf", "multus");
    put("99-loopback.conf", "loopback");
    put("05-cilium.conflist.bak", "cilium-cni");
    model.assert_active();
    put("05-cilium.conflist", "cilium-cni");
    model.assert_status(1, Blocked, &["Another CNI", "05-cilium.conflist"]);
}

#[test]
fn beside_the_other_charm_nothing_is_touched_not_even_at_removal() {
    for (flavor, theirs) in FLAVORS
        .into_iter()
        .zip(["10-canal.conflist", "10-calico.conflist"])
    {
        let model = fresh_as(flavor, 3, 0, &[0]);
        model
            .edit()
            .machine(0)
            .put(format!("/etc/cni/net.d/{theirs}"), b"{}", 0o644);
        model
            .edit()
            .machine(0)
            .put("/opt/calicoctl/etcd-key", b"theirs", 0o600);
        let mut writes = model.writes_of(|| {
            model.settle();
            model.assert_status(0, Blocked, &["Another charm", theirs]);
            model.edit().juju.remove_unit(0);
            model.settle();
        });
        writes.retain(|effect| !concerns_only_the_timer(effect));
        assert_eq!(writes, []);
    }
}

#[test]
fn a_datastore_that_the_other_charm_uses_is_left_to_it() {
    let model = fresh_as(FLAVORS[1], 3, 0, &[0]);
    let entries = deployed().state().etcds[0].entries.clone();
    model.edit().etcds[0].entries = entries.clone();
    model.settle();
    model.assert_status(0, Blocked, &["calico uses this etcd"]);
    assert_eq!(model.state().etcds[0].entries, entries);
}

#[test]
fn a_missing_bpf_filesystem_is_named_when_the_agent_fails() {
    let model = deployed();
    model.configure(json!({"felix-settings": "{bpfEnabled: true}"}));
    model
        .edit()
        .machine(1)
        .put("/proc/mounts", b"proc /proc proc rw 0 0\n", 0o444);
    model.idle(0);
    model.assert_active();
    model.edit().machine(1).agent_crashes = true;
    model.idle(0);
    model.assert_status(1, Blocked, &["cannot run the agent", "/sys/fs/bpf"]);
}

#[test]
fn a_stale_node_with_this_ones_address_is_named_until_it_is_deleted() {
    let model = deployed();
    model.calicoctl(
        "Node",
        "former",
        json!({"bgp": {"ipv4Address": "10.0.0.13/24"}}),
    );
    model.add_unit(3);
    model.settle();
    model.assert_status(3, Waiting, &["former holds 10.0.0.13"]);
    model.edit().etcds[0].delete(&key("Node", "former"));
    model.idle(0);
    model.assert_active();
}

#[test]
fn a_repair_needs_no_hook_is_logged_and_pauses_when_it_keeps_being_undone() {
    let model = deployed();
    let delete = |minutes| {
        model.edit().api.delete(AGENT);
        model.idle(minutes);
        !model.object(AGENT).is_null()
    };
    assert_eq!([0; 5].map(delete), [true, true, true, true, false]);
    assert!(
        model
            .state()
            .juju
            .log
            .iter()
            .any(|line| line.contains("deploy-agent: repairing"))
    );
    model.assert_status(
        0,
        Blocked,
        &["keeps being undone", "DaemonSet/kube-system/calico-node"],
    );
    assert!(delete(10));
    model.assert_active();
}

#[test]
fn the_leader_clears_what_a_unit_removed_by_force_has_left() {
    let model = deployed();
    model.configure(json!({"global-bgp-peers": "[{address: 10.0.0.1, as-number: 65000}]"}));
    model.edit().juju.forget_unit(2);
    model.edit().machine(2).up = false;
    model.update_status();
    let reports = Vec::from_iter(
        model.state().etcds[0]
            .under("/charm/calico/units/")
            .map(|at| at.key.clone()),
    );
    assert_eq!(
        reports,
        [0, 1].map(|unit| format!("/charm/calico/units/calico/{unit}"))
    );
    assert_eq!(model.names("BGPPeer").len(), 2);
}

#[test]
fn diagnose_lists_every_check_worst_first_and_changes_nothing() {
    let model = deployed();
    for unit in UNITS {
        let healthy = model.action(unit, "diagnose", json!({})).values;
        let mut results = healthy.iter().filter(|(key, _)| key.ends_with(".result"));
        assert!(
            results.clone().count() >= 11 && results.all(|(_, it)| it == "ok"),
            "{healthy:#?}"
        );
    }
    model.lock_datastore();
    model.edit().machine(1).agent_crashes = true;
    model.settle_kubernetes();
    let mut found = Default::default();
    assert!(
        model
            .records_of(|| found = model.action(1, "diagnose", json!({})).values)
            .is_empty()
    );
    let column = |field: &str| {
        [1, 2, 3].map(|place| {
            found
                .get(&format!("checks.0{place}.{field}"))
                .map_or("", String::as_str)
        })
    };
    assert_eq!(column("result"), ["blocked", "waiting", "ok"]);
    assert_eq!(column("reason"), ["DatastoreLocked", "AgentNotReady", ""]);
    assert!(column("cure")[0].contains("juju run calico/leader upgrade-complete"));
    assert!(column("evidence")[1].contains("CrashLoopBackOff"));
}
