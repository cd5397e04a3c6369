//! An etcd that was restored or replaced may lack the addresses of running pods.

use calico_charm::juju::State::{Active, Blocked};
use serde_json::json;

use crate::model::etcd::Server;
use crate::operator::deployed;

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
    model.idle(1);
    model.assert_status(1, Blocked, &["not allocated", "default/web"]);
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
