//! What a settled unit asks of Juju and of the servers.

use calico_charm::flavor::Flavor;
use serde_json::json;

use crate::model::effect::Interruption;
use crate::model::recording::lines_of;
use crate::operator::{FLAVORS, JUJU_VERSIONS, UNITS, deployed, deployed_as, deployed_with};

fn count(lines: &[String], starts: &[&str]) -> usize {
    let counts = |line: &&String| starts.iter().any(|start| line.starts_with(start));
    lines.iter().filter(counts).count()
}

#[test]
fn a_settled_update_status_calls_at_most_eight_hook_tools() {
    for (flavor, juju) in FLAVORS
        .into_iter()
        .flat_map(|at| JUJU_VERSIONS.map(|juju| (at, juju)))
    {
        let model = deployed_as(flavor, juju, 0);
        model.edit().juju.relate("cos-agent", "collector");
        model.settle();
        for unit in [0, 1] {
            let lines = lines_of(|| drop(model.hook(unit, "update-status")));
            let calls = count(&lines, &["read juju", "status of", "log "]);
            assert!((4..=8).contains(&calls), "{lines:#?}");
        }
    }
}

#[test]
fn nothing_is_done_on_the_word_of_the_last_hook() {
    let model = deployed();
    let key = || model.state().machines[&1].text("/opt/calicoctl/etcd-key");
    model.edit().etcds[0].issue += 1;
    let bag = model.state().etcds[0].bag();
    model.publish_etcd(&bag);
    while model.skip_next_hook(1).is_some() {}
    model.edit().machine(1).remove("/opt/calicoctl/etcd-key");
    model.hook(1, "update-status");
    assert!(
        key().unwrap().starts_with("etcd-private-key-2"),
        "{:?}",
        key()
    );
}

#[test]
fn objects_that_were_read_ahead_are_read_again_after_an_effect() {
    let model = deployed();
    model.edit().machine(0).remove("/opt/calicoctl/etcd-key");
    let _trap = model.after_effect(
        |_| true,
        |model, _| {
            model.edit().api.delete("ConfigMap/calico-config");
            Interruption::None
        },
    );
    model.hook(0, "config-changed");
    assert!(!model.object("ConfigMap/calico-config").is_null());
}

#[test]
fn what_a_skipped_hook_would_have_told_is_seen_in_time() {
    let model = deployed();
    model.edit().etcds[0].issue += 1;
    let bag = model.state().etcds[0].bag();
    model.publish_etcd(&bag);
    for unit in UNITS {
        while model.skip_next_hook(unit).is_some() {}
    }
    for _ in 0..6 {
        model.wait_minutes(5);
    }
    let key = model.state().machines[&1].text("/opt/calicoctl/etcd-key");
    assert!(key.unwrap().starts_with("etcd-private-key-2"));
}

#[test]
fn options_that_change_with_no_hook_are_seen() {
    let model = deployed();
    model.edit().juju.configure(&json!({"nat-outgoing": false}));
    model
        .edit()
        .juju
        .agents
        .values_mut()
        .for_each(|agent| agent.queue.clear());
    model.hook(0, "update-status");
    assert!(model.spec("IPPool", "ipv4")["natOutgoing"].is_null());
}

#[test]
fn a_followers_round_asks_the_same_in_a_larger_cluster() {
    let requests = |size| {
        let model = deployed_with(Flavor::Calico, 3, 0, &Vec::from_iter(0..size));
        let lines = lines_of(|| assert!(model.check_health_of(1).is_none()));
        ["read etcd", "read kubernetes"].map(|server| count(&lines, &[server]))
    };
    assert_eq!([2, 8].map(requests), [[5, 4]; 2]);
}

#[test]
fn a_hook_does_not_take_the_caches_word_that_its_agent_is_ready() {
    let model = deployed();
    let lines = lines_of(|| drop(model.hook(1, "update-status")));
    let reads = count(&lines, &["read kubernetes Pod/calico-node-"]);
    assert_eq!(reads, 1, "{lines:#?}");
}
