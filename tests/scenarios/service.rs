//! Where no DaemonSet can run the agent, systemd does.

use calico_charm::juju::State::{Active, Blocked};
use serde_json::json;

use crate::model::Model;
use crate::model::archives::plugins;
use crate::model::services::HOST;
use crate::operator::{fresh, shared};

/// Led from a control plane that has no kubelet, with no hook run yet.
pub fn without_kubelet() -> Model {
    let model = fresh(3, 0, &[0, 1]);
    model.edit().machine(0).uninstall_kubelet();
    model.edit().api.delete("Node/node-0");
    model
}

/// The cluster of `without_kubelet`, deployed.
pub fn with_a_service() -> Model {
    shared("with a service".into(), || {
        let model = without_kubelet();
        model.settle();
        model
    })
}

#[test]
fn a_machine_with_no_kubelet_runs_a_service_that_starts_at_boot() {
    let model = with_a_service();
    model.assert_active();
    model.assert_settled();
    assert_eq!(model.state().agent_on(0).unwrap().workload, HOST);

    model.edit().reboot(0);
    assert!(!model.state().agent_on(0).unwrap().ready);
    model.settle_kubernetes();
    assert!(model.state().agent_on(0).unwrap().ready);
    assert_eq!(model.writes_of(|| model.update_status()), []);
    model.assert_status(0, Active, &["Unproved", "no kubelet"]);
}

#[test]
fn a_service_keeps_running_until_its_next_image_is_there() {
    let model = with_a_service();
    model.edit().machine(0).reaches_registry = false;
    model.assert_no_restart(|| model.configure(json!({"release": "v3.30.7"})));
    model.assert_status(0, Blocked, &["node:v3.30.7", "not found"]);

    let image = b"ghcr.io/canonical/cdk/calico/node:v3.30.7";
    model.edit().juju.attach("calico-node-image", image);
    model.settle();
    model.assert_releases(&["v3.30.7"; 2]);
    model.assert_active();
}

#[test]
fn an_early_release_needs_the_plugins_and_has_its_cni_file_from_the_charm() {
    let model = fresh(3, 0, &[0, 1]);
    model.configure(json!({"release": "v3.21.4"}));
    model.assert_all(Blocked, &["attach", "CNI plugins"]);

    model.edit().juju.attach("calico", &plugins());
    model.settle();
    model.assert_active();
    model.assert_releases(&["v3.21.4"; 2]);
    for machine in model.state().machines.values() {
        assert!(machine.file("/opt/cni/bin/calico-ipam").is_some());
        let network = machine.text("/etc/cni/net.d/10-calico.conflist").unwrap();
        assert!(network.contains("https://10.0.5.1:2379"), "{network}");
    }
}

#[test]
fn a_unit_that_leaves_takes_its_service_along() {
    let model = with_a_service();
    model.edit().juju.remove_unit(0);
    model.settle();
    model.edit().reboot(0);
    assert!(model.state().agent_on(0).is_none());
}
