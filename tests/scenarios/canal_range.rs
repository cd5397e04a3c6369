//! A change of canal's pod range, which costs pods their addresses and so needs confirming.

use calico_charm::flavor::Flavor::Canal;
use calico_charm::juju::State::Blocked;
use serde_json::json;

use crate::canal::deployed;
use crate::model::flannel::CONFIG;
use crate::operator::fresh_as;

#[test]
fn a_new_range_is_refused_until_it_is_confirmed() {
    let model = deployed();
    model.start_pod(1, "web");
    let writes = model.writes_of(|| model.configure(json!({"cidr": "10.5.0.0/16"})));
    assert_eq!(writes, []);
    model.assert_all(Blocked, &["cidr", "10.1.0.0/16", "change-cidr"]);
    for (unit, cidr, says) in [
        (1, "10.5.0.0/16", "leader"),
        (0, "10.6.0.0/16", "The cidr option is 10.5.0.0/16"),
        (0, "soon", "Invalid cidr"),
    ] {
        let refusal = model
            .action(unit, "change-cidr", json!({"cidr": cidr}))
            .failure;
        assert!(refusal.as_ref().unwrap().contains(says), "{refusal:?}");
        assert_eq!(model.flannel_config().unwrap()["Network"], "10.1.0.0/16");
    }

    let result = model.action(0, "change-cidr", json!({"cidr": " '10.5.0.0/16'"}));
    assert_eq!(result.failure, None);
    assert!(result.values["pods"].ends_with("/web") && !result.values["pods"].contains('\n'));
    model.wait_minutes(1);
    model.assert_status(1, Blocked, &["stranded", "/web"]);
    model.edit().api.delete("Pod/web");
    model.wait_minutes(1);
    model.assert_pods_get_their_nodes_subnet();
    assert!(model.subnet(2).to_string().starts_with("10.5."));
    assert_eq!(model.published(2, "cidr").unwrap(), "10.5.0.0/16");
    let pools = model.specs("IPPool");
    assert_eq!(
        Vec::from_iter(pools.values().map(|it| &it["cidr"])),
        ["10.5.0.0/16"]
    );
}

#[test]
fn deleting_the_networks_key_does_not_confirm_a_new_range() {
    let model = deployed();
    model.configure(json!({"cidr": "10.5.0.0/16"}));
    model.edit().etcds[0].delete(CONFIG);
    model.wait_minutes(1);
    assert_eq!(model.flannel_config().unwrap()["Network"], "10.1.0.0/16");
    model.assert_all(Blocked, &["change-cidr"]);
}

#[test]
fn one_change_of_range_after_another_is_no_repair() {
    let model = fresh_as(Canal, 3, 0, &[0]);
    model.settle();
    for cidr in ["10.5.0.0/16", "10.6.0.0/16"] {
        model.configure(json!({"cidr": cidr}));
        assert_eq!(
            model
                .action(0, "change-cidr", json!({"cidr": cidr}))
                .failure,
            None
        );
        model.edit().now += jiff::SignedDuration::from_secs(21);
        model.hook(0, "update-status");
        model.settle_kubernetes();
    }
    model.wait_minutes(1);
    model.assert_pods_get_their_nodes_subnet();
    let log = model.state().juju.log.join("\n");
    assert!(!log.contains("run-flanneld: repairing"), "{log}");
}

#[test]
fn a_wider_range_costs_no_pod_and_one_that_holds_the_machines_is_refused() {
    let model = fresh_as(Canal, 3, 0, &[0, 1]);
    model.configure(json!({"cidr": "10.3.0.0/16"}));
    model.start_pod(1, "web");
    let subnets = model.subnets();
    let confirm = |cidr: &str| {
        model.configure(json!({"cidr": cidr}));
        model.action(0, "change-cidr", json!({"cidr": cidr}))
    };
    assert!(confirm("10.0.0.0/14").failure.unwrap().contains("overlaps"));
    let result = confirm("10.2.0.0/15");
    assert_eq!((result.failure, result.values.get("pods")), (None, None));
    model.wait_minutes(1);
    model.assert_pods_get_their_nodes_subnet();
    assert_eq!(model.subnets(), subnets);
    assert_eq!(model.spec("IPPool", "default")["cidr"], "10.2.0.0/15");
}

#[test]
fn a_range_that_no_node_is_on_changes_unasked() {
    let model = fresh_as(Canal, 3, 0, &[0]);
    model.edit().juju.attach("flannel", b"");
    model.settle();
    model.configure(json!({"cidr": "10.5.0.0/16"}));
    assert_eq!(model.flannel_config().unwrap()["Network"], "10.5.0.0/16");
}
