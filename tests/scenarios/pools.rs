//! Pools: the checks before the first, a change of range under pods, and other people's.

use calico_charm::juju::State::{Active, Blocked};
use serde_json::{Value, json};

use crate::model::Model;
use crate::model::effect::{Interruption, Record};
use crate::operator::{UNITS, deployed, deployed_on_kubernetes, fresh};
use crate::promises::{is_write, trace};

const OLD: &str = "192.168.0.0/16";
const NEW: &str = "10.42.0.0/16";

impl Model {
    /// Null when no pool has this range.
    fn pool(&self, cidr: &str) -> Value {
        let mut pools = self.specs("IPPool").into_values();
        pools.find(|pool| pool["cidr"] == cidr).unwrap_or_default()
    }

    fn leader_says(&self, word: &str) -> bool {
        let application = self.state().juju.status.clone().unwrap();
        self.status(0).message.contains(word) || application.message.contains(word)
    }
}

#[test]
fn a_first_range_that_overlaps_the_site_is_refused() {
    for (cidr, leader, word) in [
        ("10.0.0.0/22", 0, "10.0.0."),
        ("10.0.5.0/24", 0, "etcd"),
        ("10.152.0.0/16", 0, "service"),
        ("10.152.0.0/16", 1, "service"),
    ] {
        let model = fresh(3, leader, &[0, 1]);
        // How an API server from 1.33 on tells the range to a leader on a worker.
        let service_range = json!({"spec": {"cidrs": ["10.152.183.0/24"]}});
        if leader == 1 {
            model
                .edit()
                .api
                .merge("ServiceCIDR/kubernetes", &service_range);
        }
        model.configure(json!({"cidr": cidr}));
        model.assert_status(leader, Blocked, &["cidr", "overlap", word]);
        assert_eq!(model.names("IPPool"), [""; 0]);

        model.configure(json!({"cidr": NEW}));
        model.assert_active();
        assert_eq!(model.published(1, "cidr").unwrap(), NEW);
    }
}

#[test]
fn a_leader_on_a_worker_learns_the_service_range_from_a_report() {
    let model = fresh(3, 1, &[0, 1]);
    model
        .edit()
        .juju
        .configure(&json!({"cidr": "10.152.0.0/16"}));
    while model.next_hook(0).is_some() {}
    model.settle();
    model.assert_status(1, Blocked, &["overlap", "service"]);
    assert_eq!(model.names("IPPool"), [""; 0]);
}

#[test]
fn on_a_running_cluster_an_overlap_is_only_a_warning() {
    let model = deployed();
    model.add_unit(3);
    model.edit().machine(3).addresses = vec!["192.168.200.5/24".parse().unwrap()];
    model.settle();
    model.update_status();
    model.assert_active();
    assert!(model.leader_says("overlap") || model.status(3).message.contains("overlap"));
}

#[test]
fn the_range_changes_under_pods_and_the_old_pool_goes_once_empty() {
    let model = deployed();
    let pods = [1, 2].map(|unit| model.edit().network_a_pod(unit).unwrap());
    model.assert_no_restart(|| model.configure(json!({"cidr": NEW})));
    assert_eq!(model.pool(OLD)["disabled"], true);
    assert!(
        model
            .edit()
            .network_a_pod(1)
            .unwrap()
            .to_string()
            .starts_with("10.42.")
    );
    assert!(model.leader_says("2 pods"), "{}", trace(&model.state()));
    let report = model.action(1, "ipam-report", json!({}));
    let holders = Vec::from_iter(
        report
            .lines("old-pools")
            .iter()
            .map(|line| line.split(' ').next()?.parse().ok()),
    );
    assert_eq!(holders, pods.map(Some));
    assert!(
        UNITS
            .iter()
            .all(|unit| model.published(*unit, "cidr").unwrap() == NEW)
    );

    model.edit().etcds[0].release_address(pods[0]);
    model.wait_minutes(60);
    assert!(model.leader_says("1 pod") && !model.pool(OLD).is_null());

    model.edit().etcds[0].release_address(pods[1]);
    model.wait_minutes(5);
    assert_eq!(model.pool(OLD), Value::Null);
    model.assert_active();
    model.assert_settled();
}

#[test]
fn the_old_pool_goes_with_its_blocks_and_the_claims_to_them_on_either_datastore() {
    for model in [deployed(), deployed_on_kubernetes()] {
        let pod = model.edit().network_a_pod(1).unwrap();
        let of_old_range = || {
            model
                .state()
                .live()
                .entries
                .keys()
                .filter(|key| key.contains("/block/192.168."))
                .count()
        };
        model.edit_calico(|calico| calico.release_address(pod));
        assert_eq!(of_old_range(), 2);
        model.configure(json!({"cidr": NEW}));
        model.wait_minutes(5);
        assert_eq!((model.pool(OLD), of_old_range()), (Value::Null, 0));
        model.assert_settled();
    }
}

#[test]
fn a_pool_can_be_kept_out_of_bgp_only_with_vxlan() {
    let model = deployed();
    assert_eq!(
        model.writes_of(|| model.configure(json!({"disable-bgp-export": true}))),
        []
    );
    model.assert_all(Blocked, &["disable-bgp-export", "turn vxlan on"]);
    let tunnels =
        "[{name: ends, cidr: 10.61.0.0/24, allowed-uses: tunnel, disable-bgp-export: false}]";
    model.configure(json!({"vxlan": "Always", "extra-pools": tunnels}));
    model.assert_settled();
    assert_eq!(model.pool(OLD)["disableBGPExport"], true);
    let ends = model.pool("10.61.0.0/24");
    assert_eq!(
        (&ends["allowedUses"], &ends["disableBGPExport"]),
        (&json!(["Tunnel"]), &Value::Null)
    );
    model.configure(json!({"disable-bgp-export": false}));
    assert_eq!(model.pool(OLD)["disableBGPExport"], Value::Null);
}

#[test]
fn a_pool_for_load_balancers_needs_its_release_and_takes_nothing_from_the_pods() {
    const RANGE: &str = "203.0.113.0/28";
    let model = deployed();
    model.configure(json!({"vxlan": "Always", "node-to-node-mesh": false}));
    model.calicoctl(
        "KubeControllersConfiguration",
        "default",
        json!({"healthChecks": "Enabled"}),
    );
    let pool = |more: &str| json!({"extra-pools": format!("{{name: lb, cidr: {RANGE}, {more}}}")});
    assert_eq!(
        model.writes_of(|| model.configure(pool("allowed-uses: load-balancer"))),
        []
    );
    model.assert_all(Blocked, &["extra-pools", "needs Calico v3.30.0"]);
    model.configure(json!({"extra-pools": "", "release": "v3.30.7"}));
    model.configure(pool("allowed-uses: [LoadBalancer]"));
    model.assert_all(Active, &["bgp-service-loadbalancer-ips", "not advertised"]);
    model.configure(json!({"bgp-service-loadbalancer-ips": RANGE}));
    assert_eq!(model.status(0).message, "Ready");
    let spec = json!({
        "cidr": RANGE, "blockSize": 28, "allowedUses": ["LoadBalancer"], "assignmentMode": "Automatic",
        "ipipMode": "Never", "vxlanMode": "Never", "nodeSelector": "all()",
    });
    assert_eq!(model.pool(RANGE), spec);
    let settings = model.spec("KubeControllersConfiguration", "default");
    assert_eq!(
        settings["controllers"]["loadBalancer"]["assignIPs"],
        "AllServices"
    );

    for (more, words) in [
        ("allowed-uses: [load-balancer, workload]", "no other use"),
        ("allowed-uses: load-balancer, vxlan: Always", "no other use"),
        (
            "block-size: 28",
            "cannot change between pods and load balancers",
        ),
    ] {
        assert_eq!(model.writes_of(|| model.configure(pool(more))), []);
        model.assert_all(Blocked, &["extra-pools", words]);
    }
}

#[test]
#[ignore = "exhaustive: run by cargo xtask test"]
fn new_pods_get_an_address_at_every_point_of_a_change() {
    let start = deployed();
    start.edit().network_a_pod(1).unwrap();
    start.edit().juju.configure(&json!({"cidr": NEW}));
    let undisturbed = start.fork();
    let records = undisturbed.records_of(|| undisturbed.settle());
    let kill = |model: &Model, _: &Record| {
        model.edit().network_a_pod(2).unwrap();
        model.edit().juju.elect(1);
        Interruption::Kill
    };
    start.sweep(
        &records,
        |_, record| is_write(record),
        kill,
        |model| {
            model.settle();
            assert_eq!(model.specs("IPPool"), undisturbed.specs("IPPool"));
        },
    );
}

#[test]
fn going_back_enables_the_old_pool_again() {
    let model = deployed();
    let before = model.specs("IPPool");
    model.edit().network_a_pod(1).unwrap();
    model.configure(json!({"cidr": NEW}));
    model.configure(json!({"cidr": OLD}));
    model.wait_minutes(5);
    assert_eq!(model.specs("IPPool"), before);
}

#[test]
fn a_range_that_overlaps_the_old_one_blocks_and_says_how_to_get_there() {
    let model = deployed();
    model.edit().network_a_pod(1).unwrap();
    let writes = model.writes_of(|| model.configure(json!({"cidr": "192.168.0.0/15"})));
    assert_eq!(writes, []);
    model.assert_status(0, Blocked, &["cidr", "overlaps", "first"]);
}

#[test]
fn pools_and_fields_made_by_hand_are_left_alone() {
    let model = deployed();
    let by_hand = json!({"cidr": "172.16.0.0/24", "natOutgoing": true});
    model.calicoctl("IPPool", "my-pool", by_hand.clone());
    model.calicoctl("IPPool", "ipv4", json!({"disableBGPExport": true}));
    model.configure(json!({"ipip": "CrossSubnet", "nat-outgoing": false}));
    let ours = model.pool(OLD);
    assert_eq!(
        (&ours["ipipMode"], &ours["disableBGPExport"]),
        (&json!("CrossSubnet"), &json!(true))
    );
    assert_ne!(ours["natOutgoing"], true);

    model.configure(json!({"cidr": NEW}));
    model.wait_minutes(60);
    assert_eq!(model.spec("IPPool", "my-pool"), by_hand);
}

#[test]
fn with_manage_pools_off_no_pool_is_touched() {
    let model = deployed();
    let before = model.specs("IPPool");
    model.configure(json!({"manage-pools": false, "cidr": NEW, "vxlan": "Always"}));
    model.wait_minutes(60);
    assert_eq!(model.specs("IPPool"), before);
    assert_eq!(model.published(1, "cidr").unwrap(), NEW);
    model.assert_status(0, Active, &[]);
}

#[test]
fn an_extra_pool_comes_and_goes() {
    let model = deployed();
    let edge =
        "[{name: edge, cidr: 10.60.0.0/16, block-size: 24, node-selector: \"zone == 'edge'\"}]";
    model.assert_no_restart(|| model.configure(json!({"extra-pools": edge})));
    let pool = model.spec("IPPool", "edge");
    assert_eq!(pool["blockSize"], 24);
    assert!(
        pool["nodeSelector"]
            .as_str()
            .unwrap()
            .starts_with("zone == ")
    );
    assert_eq!(model.published(1, "cidr").unwrap(), OLD);

    model.configure(json!({"extra-pools": ""}));
    model.wait_minutes(5);
    assert_eq!(model.names("IPPool"), ["ipv4"]);
}

#[test]
fn a_second_family_is_added_to_a_running_cluster() {
    let model = deployed();
    for unit in UNITS {
        let address = format!("fd00:1::1{unit}/64").parse().unwrap();
        model.edit().machine(unit).addresses.push(address);
    }
    model.configure(json!({"cidr": "192.168.0.0/16, FD00:C00B:1::/112"}));
    model.assert_active();
    assert_eq!(model.names("IPPool"), ["ipv4", "ipv6"]);
    assert_eq!(
        model.published(1, "cidr").unwrap(),
        "192.168.0.0/16,fd00:c00b:1::/112"
    );
    assert_eq!(model.node_bgp(2)["ipv6Address"], "fd00:1::12/64");
    assert_eq!(
        model.state().agent_on(2).unwrap().var("FELIX_IPV6SUPPORT"),
        "true"
    );
}

#[test]
fn each_kind_of_tunnel_needs_a_pool_for_its_addresses() {
    for kind in ["vxlan", "ipip"] {
        let model = deployed();
        let edge =
            format!("{{name: edge, cidr: 10.60.0.0/16, {kind}: Always, allowed-uses: workload}}");
        model.assert_options_refused(
            json!({"extra-pools": format!("[{edge}]")}),
            &["add tunnel", "edge"],
        );
        let ends =
            format!("{{name: ends, cidr: 10.61.0.0/24, {kind}: Always, allowed-uses: tunnel}}");
        model.configure(json!({"extra-pools": format!("[{edge}, {ends}]")}));
        model.assert_active();

        let model = deployed();
        model.configure(json!({kind: "Always"}));
        model.edit().network_a_pod(1).unwrap();
        model.assert_options_refused(
            json!({"cidr": NEW, kind: "Never"}),
            &["would lose their", kind],
        );
    }
}
