//! New endpoints and certificates reach every consumer, and two relations cause no confusion.

use calico_charm::juju::Bag;
use calico_charm::paths::{CALICOCTL_ENV, ETCD_CERT, ETCD_KEY};
use serde_json::json;

use crate::model::Model;
use crate::model::etcd::Server;
use crate::operator::{AGENT, UNITS, deployed, deployed_on, fresh};
use crate::promises::CONTROLLER;

impl Model {
    pub fn publish_etcd(&self, changes: &Bag) {
        let juju = &mut self.edit().juju;
        juju.set_bag(juju.relation_with("etcd"), "etcd/0", changes);
    }

    #[track_caller]
    pub fn assert_everything_uses(&self, etcd: usize) {
        let state = self.state();
        let bag = state.etcds[etcd].bag();
        for machine in state.machines.values() {
            assert_eq!(machine.text(ETCD_CERT).unwrap(), bag["client_cert"]);
            assert_eq!(machine.text(ETCD_KEY).unwrap(), bag["client_key"]);
        }
        for pod in state.pods.running.values() {
            assert_eq!(pod.certificate, bag["client_cert"]);
            assert_eq!(pod.var("ETCD_ENDPOINTS"), bag["connection_string"]);
        }
    }

    /// Relates a second etcd that was restored from a snapshot of the first.
    fn add_restored_etcd(&self) {
        let mut restored = Server::new("new-etcd", "https://10.0.4.1:2379");
        restored.entries = self.state().etcds[0].entries.clone();
        restored.revision = self.state().etcds[0].revision;
        self.add_etcd(restored);
    }
}

#[test]
fn a_new_certificate_restarts_each_consumer_once() {
    for old_one_is_revoked in [false, true] {
        let model = deployed();
        model.edit().etcds[0].issue = 2;
        model.edit().etcds[0]
            .revoked
            .extend(old_one_is_revoked.then_some(1));
        let bag = model.state().etcds[0].bag();
        model.publish_etcd(&bag);
        let restarts = model.restarts_of(|| model.settle());
        assert_eq!(restarts, [AGENT, AGENT, AGENT, CONTROLLER]);
        model.assert_everything_uses(0);
        model.assert_active();
        model.assert_settled();
    }
}

#[test]
fn new_endpoints_reach_the_pods_and_calicoctl_but_their_order_means_nothing() {
    let model = deployed();
    model.attach_program("calico", "calicoctl");
    model.edit().etcds[0]
        .endpoints
        .push("https://10.0.5.2:2379".into());
    let bag = model.state().etcds[0].bag();
    model.publish_etcd(&bag);
    model.settle();
    model.assert_everything_uses(0);
    for unit in UNITS {
        let env = model.state().machines[&unit].text(CALICOCTL_ENV).unwrap();
        assert!(env.contains(&bag["connection_string"]), "{env}");
    }

    let reversed = "https://10.0.5.2:2379,https://10.0.5.1:2379";
    model.publish_etcd(&Bag::from([("connection_string".into(), reversed.into())]));
    assert_eq!(model.writes_of(|| model.settle()), []);
}

#[test]
fn credentials_that_do_not_work_stop_no_agent() {
    for (field, value) in [
        ("client_cert", "not one that etcd issued"),
        ("client_key", ""),
        ("connection_string", "https://10.0.5.1:2379;reboot"),
    ] {
        let model = deployed();
        model.publish_etcd(&Bag::from([(field.into(), value.into())]));
        model.assert_no_restart(|| model.settle());
        model.assert_troubled(0, "etcd");
        assert!(model.edit().network_a_pod(1).is_ok());
    }
}

#[test]
fn every_unit_stays_on_the_etcd_in_use_until_it_is_removed() {
    for juju in [2, 4] {
        let model = deployed_on(juju, 1);
        model.add_restored_etcd();
        assert_eq!(model.writes_of(|| model.settle()), []);
        model.add_unit(3);
        model.settle();
        model.assert_everything_uses(0);
        model.assert_active();

        model.edit().juju.unrelate("etcd");
        model.settle();
        model.assert_everything_uses(1);
        model.assert_active();
    }
}

#[test]
fn an_outage_of_the_etcd_in_use_moves_nobody_to_the_other() {
    let model = deployed();
    model.add_restored_etcd();
    model.edit().etcds[0].outage = Some(crate::status::down());
    assert_eq!(model.writes_of(|| model.wait_minutes(60)), []);
    model.assert_everything_uses(0);
}

#[test]
fn an_empty_etcd_is_filled_again() {
    let model = fresh(3, 0, &[0, 1]);
    model.configure(json!({"global-bgp-peers": "[{address: 10.0.0.1, as-number: 65000}]"}));
    model.edit().juju.unrelate("etcd");
    model.add_etcd(Server::new("new-etcd", "https://10.0.4.1:2379"));
    model.settle();
    model.assert_active();
    let state = model.state();
    for kind in ["IPPool", "BGPPeer", "Node"] {
        let specs = state.etcds[1].resources(kind).into_iter();
        assert!(
            specs
                .map(|(name, at)| (name, at["spec"].clone()))
                .eq(model.specs(kind)),
            "{kind}"
        );
    }
}
