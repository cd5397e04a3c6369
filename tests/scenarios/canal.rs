//! What only canal does: Flannel's lease, device and CNI file.

use calico_charm::flavor::Flavor::Canal;
use calico_charm::juju::State::{Active, Blocked};
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::model::archives::{AMD64, archive, program};
use crate::model::earlier::Earlier;
use crate::model::effect::{Effect, Interruption};
use crate::model::flannel::{self, CNI_FILE, CONFIG, DEVICE, LEASES, SUBNET_FILE};
use crate::model::{Model, State, Unit};
use crate::nrpe::monitored;
use crate::operator::{AGENT, UNITS, deployed_as, fresh_as};

pub const FLANNELD: &str = "/usr/local/bin/flanneld";

pub fn deployed() -> Model {
    deployed_as(Canal, 3, 0)
}

pub fn left_by(earlier: Earlier) -> Model {
    fresh_as(Canal, 3, 0, &[0, 1]).left_by(earlier)
}

/// Stuck, with the resource that it was deployed with, which a refresh keeps.
pub fn with_old_flannel() -> Model {
    let model = left_by(Earlier::Stuck);
    model.offer_flanneld(flannel::OLD_RELEASE);
    model
}

impl Model {
    pub fn subnets(&self) -> Vec<Option<IpNet>> {
        let state = self.state();
        Vec::from_iter(state.machines.keys().map(|unit| state.lease_of(*unit)))
    }

    pub fn subnet(&self, unit: Unit) -> IpNet {
        self.state().lease_of(unit).expect("no lease")
    }

    pub fn file(&self, unit: Unit, path: &str) -> Option<String> {
        self.state().machines[&unit].text(path)
    }

    pub fn offer_flanneld(&self, release: &str) {
        let resource = archive("flanneld", &program(AMD64, release));
        self.edit().juju.attach("flannel", &resource);
    }

    pub fn flannel_config(&self) -> Option<Value> {
        self.state().etcds[0].json(CONFIG)
    }

    /// A pod that Kubernetes knows of too.
    pub fn start_pod(&self, unit: Unit, name: &str) {
        let address = self.edit().network_a_pod(unit).unwrap();
        let pod = json!({
            "spec": {"nodeName": format!("node-{unit}")},
            "status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]},
        });
        self.edit().api.merge(&format!("Pod/{name}"), &pod);
    }

    /// The units that were told to restart flanneld during `act`.
    pub fn flannel_restarts(&self, act: impl FnOnce()) -> Vec<Unit> {
        let restart = Effect::Command("systemctl restart flannel.service".into());
        let records = self.records_of(act).into_iter();
        let mut units = Vec::from_iter(records.filter(|at| at.effect == restart).map(|at| at.unit));
        units.sort();
        units
    }

    #[track_caller]
    pub fn assert_pods_get_their_nodes_subnet(&self) {
        for unit in self.live_units() {
            let subnet = self.subnet(unit);
            let gateway = IpNet::new(subnet.hosts().next().unwrap(), subnet.prefix_len());
            let healthy = format!("Flannel subnet {}", gateway.unwrap());
            self.assert_status(unit, Active, &[]);
            // After a takeover it goes on to tell of the old registry.
            let message = self.status(unit).message;
            assert_eq!(
                message.split(". rocks.canonical.com").next(),
                Some(&*healthy)
            );
            assert!(subnet.contains(&self.edit().network_a_pod(unit).unwrap()));
        }
    }
}

#[test]
fn a_deployment_gives_each_node_a_subnet_and_calico_no_part_in_routing() {
    let model = deployed();
    model.assert_pods_get_their_nodes_subnet();
    let network = json!({"Network": "10.1.0.0/16", "Backend": {"Type": "vxlan"}});
    assert_eq!(model.flannel_config(), Some(network));
    assert_eq!(model.spec("IPPool", "default")["natOutgoing"], true);
    assert!(model.names("BGPConfiguration").is_empty() && model.object(AGENT).is_null());
    assert_eq!(model.published(1, "cidr").unwrap(), "10.1.0.0/16");
    assert_eq!(
        model.published(1, "cni-conf-file").unwrap(),
        "10-canal.conflist"
    );

    let file: Value = serde_json::from_str(&model.file(1, CNI_FILE).unwrap()).unwrap();
    assert_eq!(file["name"], "cdk-canal");
    assert_eq!(file["plugins"][0]["mtu"], 1450);
    let state = model.state();
    assert_eq!(
        state.juju.workload_version.as_deref(),
        Some("0.22.1/3.10.1")
    );
    assert_eq!(
        state.agent_on(1).unwrap().var("CALICO_NETWORKING_BACKEND"),
        "none"
    );
}

#[test]
fn release_moves_calico_on_as_a_service_and_leaves_flannel_alone() {
    let model = deployed();
    let restarts = model.flannel_restarts(|| model.configure(json!({"release": "v3.29.3"})));
    assert_eq!(restarts, [0; 0]);
    model.assert_releases(&["v3.29.3"; 3]);
    assert!(model.object(AGENT).is_null());
    model.configure(json!({"release": ""}));
    model.assert_releases(&["v3.29.3"; 3]);
    model.assert_pods_get_their_nodes_subnet();
    model.assert_settled();
}

#[test]
fn whatever_is_lost_is_rebuilt_on_the_same_subnet() {
    type Fault = fn(&mut State);
    let faults: [(&str, Fault); 10] = [
        ("flanneld", |state| state.kill_flanneld(1)),
        ("the service", |state| {
            drop(state.systemctl(1, &["stop", "flannel.service"]))
        }),
        ("the lease", |state| state.delete_lease(1)),
        ("the device", |state| state.lose_flannel_device(1)),
        ("its address", |state| {
            state
                .machine(1)
                .put(format!("{DEVICE}/address"), b"02:00:00:00:00:01\n", 0o444)
        }),
        ("the subnet file", |state| {
            state.machine(1).remove(SUBNET_FILE)
        }),
        ("the CNI file", |state| state.machine(1).remove(CNI_FILE)),
        ("the program", |state| state.machine(1).remove(FLANNELD)),
        ("its mode", |state| {
            state.machine(1).put(FLANNELD, b"half a program", 0o644)
        }),
        ("the machine", |state| state.reboot(1)),
    ];
    for (lost, fault) in faults {
        println!("{lost}");
        let model = deployed();
        let subnets = model.subnets();
        fault(&mut model.edit());
        model.wait_minutes(1);
        model.assert_pods_get_their_nodes_subnet();
        assert_eq!(model.subnets(), subnets);
        model.assert_settled();
    }
}

#[test]
fn a_node_that_has_lost_a_route_to_another_is_not_active_and_restarts_flanneld() {
    for others in [&[2][..], &[0, 2]] {
        let model = deployed();
        let lost = others.iter().map(|unit| model.subnet(*unit)).collect();
        model.edit().machine(1).lost_routes = lost;
        let status = model.assessed(1).to_string();
        assert!(
            status.starts_with("waiting") && status.contains(&model.subnet(2).addr().to_string()),
            "{status}"
        );
        assert_eq!(model.flannel_restarts(|| model.idle(1)), [1]);
        model.assert_active();
    }
}

#[test]
fn a_lost_flag_store_restarts_nothing() {
    let model = deployed();
    model.edit().machine(1).remove("/var/lib/calico-charm");
    assert_eq!(model.flannel_restarts(|| model.wait_minutes(1)), [0; 0]);
    model.assert_active();
}

#[test]
fn a_subnet_that_went_to_another_node_is_given_up_and_its_pods_are_named() {
    let model = deployed();
    model.start_pod(1, "web");
    model.start_pod(2, "elsewhere");
    let old = model.subnet(1);
    let other = json!({"PublicIP": "10.0.0.99", "BackendType": "vxlan"});
    model.edit().etcds[0].put(&format!("{LEASES}{}-24", old.addr()), other.to_string());
    model.wait_minutes(1);
    let new = model.subnet(1);
    assert!(new != old && new.contains(&model.edit().network_a_pod(1).unwrap()));
    assert_eq!(model.state().etcds[0].leases(false)[&old], other);
    model.assert_status(1, Blocked, &["stranded", "/web", &new.to_string()]);
    assert!(!model.status(1).message.contains("elsewhere"));
    model.assert_status(2, Active, &[]);

    model.edit().api.delete("Pod/web");
    model.update_status();
    model.assert_pods_get_their_nodes_subnet();
}

#[test]
#[ignore = "exhaustive: run by cargo xtask test"]
fn a_node_keeps_its_subnet_on_another_interface_whenever_it_is_killed() {
    let start = fresh_as(Canal, 3, 0, &[0]);
    start.settle();
    let subnet = start.subnet(0);
    start.edit().juju.configure(&json!({"iface": "lxdbr0"}));
    let undisturbed = start.fork();
    let records = undisturbed.records_of(|| undisturbed.settle());
    start.sweep(
        &records,
        |_, _| true,
        |_, _| Interruption::Kill,
        |model| {
            model.settle();
            model.wait_minutes(1);
            model.assert_active();
            let leases = model.state().etcds[0].leases(false);
            assert_eq!(Vec::from_iter(leases.keys()), [&subnet]);
            assert_eq!(leases[&subnet]["PublicIP"], "172.29.99.1");
        },
    );
}

#[test]
fn an_interface_that_is_missing_blocks_and_the_one_in_use_stays_in_repair() {
    let model = deployed();
    assert_eq!(
        model.flannel_restarts(|| model.configure(json!({"iface": "eth7"}))),
        [0; 0]
    );
    model.assert_all(Blocked, &["eth7", "iface"]);
    model.edit().lose_flannel_device(1);
    model.wait_minutes(1);
    assert!(model.state().flannel_works(1));
}

#[test]
fn a_resource_that_cannot_serve_is_named_and_replaces_nothing() {
    let bare = fresh_as(Canal, 3, 0, &[0]);
    bare.edit().juju.attach("flannel", b"");
    bare.settle();
    bare.assert_all(Blocked, &["attach the flannel resource"]);

    let model = deployed();
    let restarts = model.flannel_restarts(|| {
        model.offer_flanneld(flannel::OLD_RELEASE);
        model.settle();
        model.assert_all(Blocked, &["0.11.0", "v0.18 or later"]);
        model.edit().juju.attach("flannel", b"garbage");
        model.settle();
        model.assert_all(Blocked, &["flannel", "not an intact tar"]);
        model.edit().juju.attach("flannel", b"");
        model.settle();
    });
    assert_eq!(restarts, [0; 0]);
    model.assert_pods_get_their_nodes_subnet();

    model.offer_flanneld("v0.26.7");
    assert_eq!(model.flannel_restarts(|| model.settle()), UNITS);
    model.assert_pods_get_their_nodes_subnet();
}

#[test]
fn a_departing_unit_leaves_only_the_cni_plugins() {
    let (model, _) = monitored();
    model.edit().juju.remove_unit(1);
    model.settle();
    let mut state = model.edit();
    let machine = state.machine(1);
    assert!(machine.flanneld.is_none() && machine.services.container.is_none());
    assert!(machine.file(CNI_FILE).is_none() && machine.file("/opt/cni/bin/calico").is_some());
    machine.remove("/etc/nagios/nrpe.d/others");
    machine.remove("/var/lib/nagios/export/others");
    drop(state);
    model.assert_no_file_of(1);
}
