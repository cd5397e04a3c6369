//! A cluster that is on Kubernetes from the start.

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Active, Blocked, Waiting};
use serde_json::json;

use crate::inhabited::inhabited;
use crate::model::api::CRD;
use crate::model::datastore::{RECORD, Store};
use crate::model::effect::{Effect, Interruption};
use crate::model::machine::Role;
use crate::model::recording::lines_of;
use crate::model::{Model, etcd};
use crate::operator::*;
use crate::placement::{assert_same_end, end_state};
use crate::promises::is_write;
use crate::service::with_a_service;
use crate::status::down;

fn crd(plural: &str) -> String {
    format!("{CRD}{plural}.crd.projectcalico.org")
}

fn crds(model: &Model) -> usize {
    model.state().api.starting_with(CRD).count()
}

#[test]
fn it_needs_no_etcd_whoever_leads() {
    let expected = end_state(&deployed_on_kubernetes());
    for (juju, leader) in JUJU_VERSIONS.into_iter().zip([1, 2, 0]) {
        let model = fresh_on_kubernetes(juju, leader, &UNITS);
        model.edit().seed = Some(leader.into());
        model.settle();
        assert_same_end(&model, &expected);
        model.assert_settled();
        model.start_tenants("web");
    }
}

#[test]
fn a_related_etcd_is_left_alone() {
    let model = fresh(3, 0, &UNITS);
    model.configure(json!({"datastore": " Kubernetes\n"}));
    model.assert_all(Active, &["Ready"]);
    assert_eq!(model.state().etcds[0].entries.len(), 0);
    assert_eq!(model.holders_of_etcds_key(), [""; 0]);
    model.edit().etcds[0].outage = Some(down());
    model.assert_settled();
    model.assert_active();
}

#[test]
#[ignore = "exhaustive: run by cargo xtask test"]
fn a_deployment_killed_after_any_write_ends_the_same() {
    let start = fresh_on_kubernetes(3, 1, &[0, 1]);
    let whole = start.fork();
    whole.settle();
    let (records, expected) = (whole.state().journal.clone(), end_state(&whole));
    let is_shared =
        |_, at: &_| is_write(at) && matches!(at.effect, Effect::Apply(_) | Effect::Patch(_));
    start.sweep(
        &records,
        is_shared,
        |_, _| Interruption::Kill,
        |model| {
            model.settle();
            assert_same_end(model, &expected);
        },
    );
}

#[test]
fn what_cannot_run_on_it_is_refused_with_nothing_changed() {
    let old = fresh(3, 0, &[0, 1]);
    old.configure(json!({"release": "v3.25.1"}));
    for (model, why) in [
        (deployed_as(Flavor::Canal, 3, 0), "canal"),
        (old, "v3.27"),
        (with_a_service(), "kubelet"),
    ] {
        assert_eq!(
            model.writes_of(|| model.configure(json!({"datastore": "kubernetes"}))),
            []
        );
        model.assert_status(0, Blocked, &["datastore", why]);
    }
    let model = fresh_on_kubernetes(3, 0, &[0, 1]);
    model.configure(json!({"release": "v3.25.1"}));
    assert_eq!(model.object(AGENT), json!(null));
    model.assert_all(Blocked, &["v3.27"]);
}

#[test]
fn a_new_machine_without_a_kubelet_blocks_and_starts_no_agent() {
    let model = deployed_on_kubernetes();
    model.add_unit_on(3, Role::ControlPlane);
    model.edit().machine(3).uninstall_kubelet();
    model.settle();
    model.wait_minutes(10);
    model.assert_status(3, Blocked, &["kubelet"]);
    model.assert_status(1, Active, &[]);
    assert!(model.state().agent_on(3).is_none());
}

#[test]
fn a_lock_blocks_until_upgrade_complete() {
    let model = deployed_on_kubernetes();
    model.lock_datastore();
    model.wait_minutes(60);
    model.assert_all(Blocked, &["locked", "upgrade-complete"]);
    assert_eq!(model.action(0, "upgrade-complete", json!({})).failure, None);
    model.settle();
    model.assert_active();
}

#[test]
fn a_new_release_gets_its_crds_before_any_agent_and_the_old_ones_stay() {
    let model = deployed_on_kubernetes();
    assert_eq!(crds(&model), 20);
    let _trap = model.after_effect(
        |at| matches!(&at.effect, Effect::Delete(path) if path.starts_with("Pod/calico-node")),
        |model, _| {
            assert_eq!(crds(model), 24);
            Interruption::None
        },
    );
    model.configure(json!({"release": "v3.32.1"}));
    model.assert_active();
    model.assert_releases(&["v3.32.1"; 3]);
    assert_eq!(crds(&model), 24);
    let version = &model.object(&crd("kubecontrollersconfigurations"))["spec"]["versions"][0];
    assert_eq!(version["subresources"], json!({"status": {}}));
}

#[test]
fn somebody_elses_crd_is_never_written() {
    let model = fresh_on_kubernetes(3, 0, &UNITS);
    let names = json!({"spec": {"names": {"kind": "BlockAffinity"}, "versions": [{"name": "v1"}]}});
    model.edit().api.merge(&crd("blockaffinities"), &names);
    let theirs = model.object(&crd("blockaffinities"));
    model.settle();
    model.configure(json!({"release": "v3.30.7"}));
    model.assert_active();
    model.edit().remove_application();
    model.settle();
    assert_eq!(model.object(&crd("blockaffinities")), theirs);
}

#[test]
fn a_missing_crd_is_no_empty_list() {
    let model = deployed_on_kubernetes();
    model.edit().api.delete(&crd("bgppeers"));
    model.hook(1, "config-changed");
    model.assert_status(1, Waiting, &["CRD", "bgppeers"]);
    let failure = model.action(1, "create-backup", json!({})).failure.unwrap();
    assert!(failure.contains("bgppeers"), "{failure}");
    model.update_status();
    model.assert_active();
}

#[test]
fn an_outage_of_the_api_server_is_a_status_and_turns_nobody_to_etcd() {
    let model = deployed_on_kubernetes();
    model.add_etcd(etcd::Server::new("etcd", "https://10.0.5.1:2379"));
    model.edit().api.outage = Some(down());
    model.assert_no_restart(|| model.update_status());
    model.assert_all(Waiting, &["Kubernetes"]);
    model.edit().api.outage = None;
    model.assert_no_restart(|| model.update_status());
    model.assert_active();
    assert_eq!(model.state().etcds[0].entries.len(), 0);
}

#[test]
fn with_the_records_lost_and_the_option_unset_the_cluster_stays_where_it_runs() {
    let model = deployed_on_kubernetes();
    model.add_etcd(etcd::Server::new("etcd", "https://10.0.5.1:2379"));
    let records = Vec::from_iter(
        model
            .state()
            .api
            .starting_with(RECORD)
            .map(|(path, _)| path.clone()),
    );
    records
        .iter()
        .for_each(|path| model.edit().api.delete(path));
    model.assert_no_restart(|| model.configure(json!({"datastore": null})));
    model.assert_all(Active, &["move-datastore"]);
    assert_eq!(model.state().live_store(), Store::Kubernetes);
    assert_eq!(model.state().etcds[0].entries.len(), 0);
}

#[test]
fn a_unit_that_leaves_takes_its_peers_and_its_report() {
    let model = deployed_on_kubernetes();
    model.configure(json!({"unit-bgp-peers": "{2: [{address: 10.0.0.1, as-number: 65000}]}"}));
    assert_eq!(model.peers_of(2).len(), 1);
    model.edit().juju.remove_unit(2);
    model.settle();
    assert_eq!(model.names("BGPPeer"), [""; 0]);
    assert!(model.object(&format!("{RECORD}units.calico.2")).is_null());
    assert!(!model.object(&format!("{RECORD}units.calico.1")).is_null());
}

#[test]
fn a_follower_asks_the_same_in_a_larger_cluster_and_lists_nothing_that_grows() {
    let requests = |size| {
        let model = fresh_on_kubernetes(3, 0, &Vec::from_iter(0..size));
        model.settle();
        let mut lines = lines_of(|| {
            model.check_health_of(1);
            model.hook(1, "update-status");
        });
        lines.retain(|line| line.starts_with("read kubernetes"));
        for kind in [
            "Node",
            "IPAMBlock",
            "IPAMHandle",
            "BlockAffinity",
            "BGPPeer",
            "Pod",
        ] {
            let whole = format!("read kubernetes list {kind} = [null,null,null");
            assert!(
                !lines.iter().any(|line| line.starts_with(&whole)),
                "{lines:#?}"
            );
        }
        lines.len()
    };
    assert_eq!(requests(4), requests(9));
}

#[test]
fn the_actions_that_inspect_and_repair_work_on_it() {
    let model = inhabited(Store::Kubernetes, &UNITS);
    model.configure(json!({"typha": "on"}));
    let contents = model.contents();
    let actions = "ipam-report diagnose show-state list-resources scrub-resources sync-resources \
                   list-versions list-images pre-refresh-check plan";
    for name in actions.split_whitespace() {
        assert_eq!(model.action(0, name, json!({})).failure, None, "{name}");
    }
    model.settle();
    model.assert_whole(Store::Kubernetes, &contents);
}
