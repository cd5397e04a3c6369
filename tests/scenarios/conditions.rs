//! A status names the cause of trouble, from what Kubernetes, BIRD and the machine say.

use calico_charm::juju::State::{Active, Blocked, Waiting};
use calico_charm::kubernetes::views::Pod;
use serde_json::{Value, json};

use crate::model::calico::key;
use crate::model::{Model, Unit};
use crate::operator::deployed;

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const SANDBOX: &str =
    r#"failed to setup network for sandbox "4f": plugin type="calico" failed (add): no IPs"#;

impl Model {
    pub fn add_pod(&self, name: &str, unit: Unit, status: Value) {
        let pod = json!({"metadata": {"namespace": "default"}, "spec": {"nodeName": format!("node-{unit}")}, "status": status});
        let link = serde_json::from_value::<Pod>(
            json!({"metadata": {"namespace": "default", "name": name}}),
        );
        let mtu = format!("/sys/class/net/{}/mtu", link.unwrap().host_interface());
        self.edit().machine(unit).put(mtu, b"1500\n", 0o644);
        self.edit().api.merge(&format!("Pod/{name}"), &pod);
    }

    pub fn warn_about(&self, path: &str, reason: &str, message: &str) {
        let metadata = &self.object(path)["metadata"];
        let uid = &metadata["uid"];
        let kind = if metadata["namespace"] == "default" {
            "Event.default"
        } else {
            "Event"
        };
        let event = json!({"involvedObject": {"uid": uid}, "type": "Warning", "reason": reason, "message": message});
        self.edit().api.merge(&format!("{kind}/{reason}"), &event);
    }

    pub fn pod_named(&self, start: &str, unit: Option<Unit>) -> String {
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
    model.assert_status(
        1,
        Active,
        &["though a new one does", "default/web", "no IPs"],
    );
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
fn unproved_a_pod_that_gets_no_network_counts_until_it_starts_or_goes() {
    for has_started in [true, false] {
        let model = deployed();
        model.configure(json!({"prove-network": false}));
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
fn a_missing_bpf_filesystem_is_named_when_the_agent_fails() {
    let model = deployed();
    model.configure(
        json!({"felix-settings": "{bpfEnabled: true, bpfKubeProxyIptablesCleanupEnabled: false}"}),
    );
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
